//! Every context string in the source is in the specification, and the other way round.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::files::in_repository;

/// The strings between `quote`s that start with `kinlog` and carry a version.
fn contexts(text: &str, quote: char) -> BTreeSet<String> {
    let version = |word: &str| word.trim_start_matches('v').parse::<u32>().is_ok();
    let opening = format!("{quote}kinlog ");
    let quoted =
        text.match_indices(&opening).filter_map(|(at, _)| text[at + 1..].split(quote).next());
    quoted.filter(|found| found.split(' ').take(3).any(version)).map(String::from).collect()
}

fn in_sources(dir: &Path) -> BTreeSet<String> {
    let in_one = |path: &Path| match path.is_dir() {
        true => in_sources(path),
        false => contexts(&fs::read_to_string(path).unwrap(), '"'),
    };
    fs::read_dir(dir).unwrap().flat_map(|file| in_one(&file.unwrap().path())).collect()
}

#[test]
fn the_specification_lists_exactly_the_context_strings_in_the_source() {
    let sources = ["kinlog", "kinlog-core", "kinlog-store"]
        .map(|name| in_sources(&in_repository(&format!("crates/{name}/src"))));
    let used: BTreeSet<_> = sources.into_iter().flatten().collect();
    let page = fs::read_to_string(in_repository("spec/cryptography.md")).unwrap();
    assert!(used.contains("kinlog 1 entry signature") && used.contains("kinlog log v1 batch"));
    assert_eq!(used, contexts(&page, '`'));
}
