//! Replacing a real folder's log and index leaves nothing of the old ones, whenever the process is killed.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use kinlog_store::{Error, Folder, Rebuild, Record, Store};
use tempfile::{TempDir, tempdir};

use crate::files::{copy_tree, open};
use crate::support::*;

/// Its drop says that it has begun, and then waits to be released.
struct SlowToDrop(mpsc::Sender<()>, mpsc::Receiver<()>);

impl Drop for SlowToDrop {
    fn drop(&mut self) {
        self.0.send(()).unwrap();
        self.1.recv().unwrap();
    }
}

/// Copies all but one record to a draft, and indexes that.
fn draft_without(store: &mut Store, text: &str) -> Rebuild {
    let mut draft = Rebuild::of_log(store).unwrap();
    let rewrite = |it: Record| Ok::<_, Error>(Some(it.data).filter(|data| data != text.as_bytes()));
    while !draft.copy(store, 1 << 20, rewrite).unwrap() {}
    draft.preview(store, |store| {
        drain(store);
        store.checkpoint().unwrap();
    });
    draft
}

/// What a process that is killed now leaves, after that has been opened. Also says whether its index was kept.
fn killed(root: &Path) -> (TempDir, bool) {
    let copy = tempdir().unwrap();
    copy_tree(root, copy.path());
    let mut store = open(copy.path());
    let mut names = Vec::from_iter(fs::read_dir(&copy).unwrap().map(|it| it.unwrap().file_name()));
    names.sort();
    assert_eq!(names, ["index", "lock", "log"]);
    assert!(!store.has_shrunk());
    let is_kept = drain(&mut store).is_empty();
    (copy, is_kept)
}

fn holds(root: &Path, text: &str) -> bool {
    let log = fs::read(root.join("log")).unwrap();
    log[..1000].windows(text.len()).any(|bytes| bytes == text.as_bytes())
}

#[test]
fn a_kill_before_or_after_installing_leaves_one_log_and_its_index() {
    let root = tempdir().unwrap();
    let mut store = open(root.path());
    // An index that was left open is kept only beside a long log.
    commit(&mut store, &["first secret", "second secret", &"x".repeat(8 << 20)]);
    store.checkpoint().unwrap();
    // The second draft of the index is made under the first one's name.
    for secret in ["first secret", "second secret"] {
        let draft = draft_without(&mut store, secret);
        let (copy, is_kept) = killed(root.path());
        assert!(holds(copy.path(), secret) && is_kept);

        draft.install(&mut store).unwrap();
        store.finish_clearing_up();
        let (copy, is_kept) = killed(root.path());
        assert!(!holds(copy.path(), secret) && is_kept);
        assert_ne!(root.path().join("index").exists(), root.path().join("index.new").exists());
    }
}

/// Whether a file that is open can be replaced depends on the file system, so either outcome is right.
#[test]
fn a_reader_of_the_log_keeps_the_old_one_and_never_stops_the_store() {
    let root = tempdir().unwrap();
    let mut store = open(root.path());
    commit(&mut store, &["kept", "dropped"]);
    store.put(b"row".to_vec(), Vec::new());
    let before = fs::read(root.path().join("log")).unwrap();
    let reader = fs::File::open(root.path().join("log")).unwrap();
    let outcome = draft_without(&mut store, "dropped").install(&mut store);
    assert_eq!(Vec::from_iter(io::BufReader::new(reader).bytes().map(Result::unwrap)), before);
    if let Err(error) = outcome {
        assert!(matches!(error, Error::Io { kind: io::ErrorKind::ResourceBusy, .. }), "{error}");
        assert!(store.get(b"row").unwrap().is_some() && !root.path().join("log.new").exists());
        store.reset_index().unwrap();
        assert_eq!(drain(&mut store), ["kept", "dropped"]);
        draft_without(&mut store, "dropped").install(&mut store).unwrap();
    }
    commit(&mut store, &["later"]);
    drop(store);
    let mut store = open(root.path());
    store.reset_index().unwrap();
    assert_eq!(drain(&mut store), ["kept", "later"]);
}

#[test]
fn closing_right_after_installing_keeps_the_new_index() {
    let root = tempdir().unwrap();
    for _ in 0..10 {
        let mut store = open(root.path());
        assert!(drain(&mut store).is_empty());
        commit(&mut store, &["kept", "dropped"]);
        draft_without(&mut store, "dropped").install(&mut store).unwrap();
        drop(store);
        assert!(!root.path().join("index.new").exists());
    }
}

#[test]
fn the_folder_stays_locked_until_it_has_been_cleared_up() {
    let root = tempdir().unwrap();
    let store = open(root.path());
    let ((begun, has_begun), (release, released)) = (mpsc::channel(), mpsc::channel());
    store.clear_away(SlowToDrop(begun, released));
    has_begun.recv().unwrap();
    assert!(store.is_clearing_up());
    let closing = thread::spawn(|| drop(store));
    // A store that did not wait would have closed in the time that it takes to close a few others.
    (0..5).for_each(|_| drop(open(tempdir().unwrap().path())));
    let opened = Folder::open(root.path());
    release.send(()).unwrap();
    assert!(matches!(opened, Err(Error::Locked { .. })));
    closing.join().unwrap();
    Folder::open(root.path()).unwrap();
}
