//! How far the index is trusted, and for which log.

use kinlog_store::{MemoryIndex, Store};

use crate::support::*;

/// A log with one commit for each text, and an index that covers all of it and has a row.
fn indexed(texts: &[&str]) -> (TestDisk, SharedIndex) {
    let disk = TestDisk::default();
    let index = SharedIndex::default();
    let mut store = disk.open_with(&index).unwrap();
    texts.iter().for_each(|text| commit(&mut store, &[text]));
    store.put(b"row".to_vec(), Vec::new());
    store.checkpoint().unwrap();
    (disk, index)
}

#[test]
fn opening_reads_only_what_is_past_the_watermark() {
    let bytes_read = [3, 300].map(|commits| {
        let (disk, index) = indexed(&vec!["old"; commits]);
        commit(&mut disk.open_with(&index).unwrap(), &["new"]);
        disk.state().bytes_read = 0;
        let mut store = disk.open_with(&index).unwrap();
        assert_eq!(drain(&mut store), ["new"]);
        assert_eq!(store.last_number(), commits as u64 + 1);
        disk.state().bytes_read
    });
    assert_eq!(bytes_read[0], bytes_read[1]);
}

#[test]
fn a_checkpoint_covers_only_the_batches_that_were_handed_out() {
    let disk = indexed(&["one", "two"]).0;
    let index = SharedIndex::default();
    let mut store = disk.open_with(&index).unwrap();
    assert_eq!(store.unindexed(), (0, 0));
    store.next_unindexed().unwrap();
    assert_eq!(store.unindexed(), (0, 64));
    commit(&mut store, &["three"]);
    store.checkpoint().unwrap();
    assert_eq!(store.unindexed(), (0, 0));
    assert_eq!(drain(&mut store), ["two", "three"]);
    store.rewind().unwrap();
    assert_eq!(drain(&mut store), ["two", "three"]);
    assert_eq!(drain(&mut disk.open_with(&index).unwrap()), ["two", "three"]);
    store.reset_index().unwrap();
    assert_eq!(drain(&mut store), ["one", "two", "three"]);
}

#[test]
fn the_index_outlives_the_loss_of_the_last_commit_marker() {
    let (disk, index) = indexed(&["one"]);
    let after_power_cut = TestDisk::holding(&disk.state().durable);
    let mut store = after_power_cut.open_with(&index).unwrap();
    assert!(drain(&mut store).is_empty());
    assert!(store.get(b"row").unwrap().is_some());
    assert_eq!(after_power_cut.bytes(), disk.bytes());
}

#[test]
fn an_index_of_any_other_log_is_reset() {
    let foreign = TestDisk::default();
    let other = Store::open(Box::new(foreign.clone()), Box::new(MemoryIndex::default()), [8; 32]);
    commit(&mut other.unwrap(), &["one"]);
    let whole = indexed(&["one", "two"]).0.bytes();
    let cases = [
        (indexed(&["one"]).0, &["one"][..], "shorter"),
        (TestDisk::holding(&whole[..whole.len() - COMMIT_MARKER - 1]), &["one"], "shorter"),
        // This one differs only before its last batch.
        (indexed(&["uno", "two"]).0, &["uno", "two"], "another copy"),
        (foreign, &["one"], "another log"),
    ];
    for (disk, texts, warning) in cases {
        let (_, index) = indexed(&["one", "two"]);
        let (store, warned) = warnings(|| disk.open_with(&index));
        let mut store = store.unwrap();
        assert!(warned.contains(warning), "{warned}");
        assert_eq!(store.get(b"row").unwrap(), None);
        assert_eq!(drain(&mut store), texts);
    }
}
