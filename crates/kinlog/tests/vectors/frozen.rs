//! No vector or fixture that has been released may change or go.
//!
//! The other tests read these files, and would pass if a file and the code were changed together. So
//! `tests/frozen.b3` has the BLAKE3 hash of each, in the form that `b3sum --check` reads.

use std::collections::BTreeSet;
use std::fs;

use crate::files::in_repository;

const LIST: &str = "tests/frozen.b3";
const FOLDERS: [&str; 2] = ["spec/vectors", "tests/fixtures"];

#[test]
fn every_vector_and_fixture_is_as_it_was_released() {
    let list = fs::read_to_string(in_repository(LIST)).unwrap();
    let listed = BTreeSet::from_iter(list.lines().map(str::to_owned));
    let found = BTreeSet::from_iter(FOLDERS.into_iter().flat_map(lines_for));
    let changed = Vec::from_iter(listed.difference(&found));
    assert!(changed.is_empty(), "these files have changed or gone, so restore them: {changed:#?}");
    let new = String::from_iter(found.difference(&listed).map(|line| format!("{line}\n")));
    assert!(new.is_empty(), "if these files are meant to stay, add their lines to {LIST}:\n{new}");
}

/// The line of a file, or those of all the files in a folder. Pages and hidden files have none.
fn lines_for(path: &str) -> Vec<String> {
    let Ok(folder) = fs::read_dir(in_repository(path)) else {
        let hash = blake3::hash(&fs::read(in_repository(path)).unwrap());
        return vec![format!("{hash}  {path}")];
    };
    let names = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let frozen = names.filter(|name| name != "README.md" && !name.starts_with('.'));
    frozen.flat_map(|name| lines_for(&format!("{path}/{name}"))).collect()
}
