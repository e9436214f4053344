//! Real folders, with sled as the index.

use std::fs;
use std::path::Path;

use kinlog_store::{Direction, Error, Folder, Row, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use crate::support::*;

pub(crate) fn open(path: &Path) -> Store {
    Folder::open(path).unwrap().into_store(ID).unwrap()
}

fn write_and_index(store: &mut Store, text: &str) {
    commit(store, &[text]);
    store.put(text.into(), Vec::new());
    store.checkpoint().unwrap();
}

pub(crate) fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

#[cfg(unix)]
fn assert_private(path: &Path) {
    use std::os::unix::fs::PermissionsExt;
    let mode = fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
}

#[cfg(windows)]
fn assert_private(path: &Path) {
    use windows_permissions::constants::{SeObjectType, SecurityInformation};
    use windows_permissions::{utilities, wrappers};
    let (kind, part) = (SeObjectType::SE_FILE_OBJECT, SecurityInformation::Dacl);
    let descriptor = wrappers::GetNamedSecurityInfo(path, kind, part).unwrap();
    let list = descriptor.dacl().unwrap();
    let users = (0..list.len()).map(|at| list.get_ace(at).unwrap().sid().unwrap().to_string());
    // Wine keeps only a Unix mode, and adds the system's own account when it makes a list of that.
    let users = Vec::from_iter(users.filter(|user| user != "S-1-5-18"));
    assert_eq!(
        users,
        [utilities::current_process_sid().unwrap().to_string()],
        "{}",
        path.display()
    );
}

#[test]
fn a_folder_has_one_owner_until_its_store_is_dropped() {
    let root = tempdir().unwrap();
    let locked = || matches!(Folder::open(root.path()), Err(Error::Locked { .. }));
    let folder = Folder::open(root.path()).unwrap();
    assert!(locked() && !folder.has_log());
    let store = folder.into_store(ID).unwrap();
    assert!(locked());
    drop(store);
    assert!(Folder::open(root.path()).unwrap().has_log());
}

#[test]
fn the_identity_is_replaced_whole_and_all_is_private() {
    let root = tempdir().unwrap();
    fs::remove_dir(&root).unwrap();
    let path = root.path().join("node");
    let folder = Folder::open(&path).unwrap();
    assert!(folder.read_identity().unwrap().is_none());
    folder.write_identity(b"the first").unwrap();
    fs::write(path.join("identity.new"), b"left by a crash").unwrap();
    folder.write_identity(b"second").unwrap();
    assert_eq!(**folder.read_identity().unwrap().unwrap(), *b"second");

    fs::write(path.join("identity"), vec![0; 1 << 20]).unwrap();
    assert!(matches!(folder.read_identity(), Err(Error::NotASecret { .. })));

    folder.into_store(ID).unwrap();
    for name in ["..", ".", "index", "identity", "log"] {
        assert_private(&path.join(name));
    }
}

#[test]
fn reopening_never_costs_the_index() {
    let root = tempdir().unwrap();
    for round in 0..200 {
        let mut store = open(root.path());
        assert!(drain(&mut store).is_empty(), "round {round}");
        assert_eq!(store.scan(b"0", b"a", Direction::Forward, 999).unwrap().len(), round);
        write_and_index(&mut store, &round.to_string());
    }
}

#[test]
#[cfg_attr(windows, ignore = "Windows does not always let open files be deleted")]
fn the_index_may_be_deleted_while_it_is_open() {
    let root = tempdir().unwrap();
    let mut store = open(root.path());
    write_and_index(&mut store, "one");
    fs::remove_dir_all(root.path().join("index")).unwrap();
    write_and_index(&mut store, "two");
    assert!(store.get(b"one").unwrap().is_some());
    drop(store);

    let mut store = open(root.path());
    assert_eq!(drain(&mut store), ["one", "two"]);
    write_and_index(&mut store, "three");
    fs::remove_dir_all(root.path().join("index")).unwrap();
    store.reset_index().unwrap();
    assert_eq!(store.get(b"three").unwrap(), None);
    assert_eq!(drain(&mut store), ["one", "two", "three"]);
    store.checkpoint().unwrap();
    drop(store);
    assert!(drain(&mut open(root.path())).is_empty(), "the new index is on disk");
}

#[test]
fn an_index_left_open_is_kept_only_if_the_log_is_long_and_the_machine_stayed_up() {
    let root = tempdir().unwrap();
    let mut store = open(root.path());
    write_and_index(&mut store, "one");
    let kept = |state: Option<&str>| {
        // A copy of an open folder is what a killed process leaves.
        let copy = tempdir().unwrap();
        copy_tree(root.path(), copy.path());
        if let Some(state) = state {
            fs::write(copy.path().join("index/state"), format!("{state:64}")).unwrap();
        }
        drain(&mut open(copy.path())).is_empty()
    };
    assert!(!kept(None));
    commit(&mut store, &[&"x".repeat(8 << 20)]);
    store.checkpoint().unwrap();
    assert!(kept(None));
    assert!(!kept(Some("open 4 an-earlier-boot")));
    let state = fs::read_to_string(root.path().join("index/state")).unwrap();
    assert!(!kept(Some(&state.replace("open 4 ", "open "))), "that is what release 0.1.0 writes");
    assert!(!kept(Some("suspect")));
    assert!(!kept(Some("")));
}

/// The changes that one record stands for. Records overwrite and remove each other's rows.
fn put_rows(store: &mut Store, number: u64) {
    for row in (0..1200_u64).filter(|row| row % number == 0) {
        let key = [&[1], &blake3::hash(&row.to_le_bytes()).as_bytes()[..8]].concat();
        if number == 5 {
            store.delete(key);
        } else {
            store.put(key, vec![number as u8; 500]);
        }
    }
}

fn replay_and_scan(store: &mut Store) -> Result<Vec<Row>, Error> {
    while let Some(batch) = store.next_unindexed()? {
        put_rows(store, batch[0].number);
    }
    store.scan(&[1], &[2], Direction::Forward, usize::MAX)
}

#[test]
fn a_damaged_index_gives_the_right_rows_or_says_that_it_is_damaged() {
    let root = tempdir().unwrap();
    for numbers in [1..=1, 2..=8] {
        let mut store = open(root.path());
        for number in numbers {
            commit(&mut store, &[""]);
            put_rows(&mut store, number);
            store.checkpoint().unwrap();
        }
    }
    let copy = || {
        let copy = tempdir().unwrap();
        copy_tree(root.path(), copy.path());
        copy
    };
    let expected = replay_and_scan(&mut open(copy().path())).unwrap();

    let mut noticed = 0;
    for seed in 0..60 {
        let mut rng = StdRng::seed_from_u64(seed);
        let copy = copy();
        let index = copy.path().join("index");
        let files = fs::read_dir(&index).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = files.filter(|path| path.is_file()).collect();
        files.sort();
        files.extend(std::iter::repeat_n(index.join("db"), 8));
        let file = &files[rng.random_range(0..files.len())];
        let mut bytes = fs::read(file).unwrap();
        let at = rng.random_range(0..bytes.len());
        match seed % 4 {
            0 => bytes.truncate(at),
            // The header of one of sled's segments.
            1 => bytes[(at >> 16 << 16) + at % 20] ^= 1,
            _ => bytes[at] ^= 1 << rng.random_range(0..8),
        }
        fs::write(file, bytes).unwrap();

        let mut store = open(copy.path());
        let rows = replay_and_scan(&mut store).unwrap_or_else(|error| {
            assert!(matches!(error, Error::Index { .. }), "seed {seed}: {error}");
            store.reset_index().unwrap();
            replay_and_scan(&mut store).unwrap()
        });
        assert!(rows == expected, "seed {seed}: byte {at} of {}", file.display());
        noticed += usize::from(store.unindexed() != (0, 0));
    }
    assert!(noticed > 10, "only {noticed} faults led to a repair");
}
