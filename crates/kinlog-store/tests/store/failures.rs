//! What a commit does to the disk, and what is left when the disk refuses.

use kinlog_store::{Direction, Error, Store, records_in};

use crate::support::*;

fn stage_two_batches(store: &mut Store) {
    store.stage(1, b"two");
    store.end_batch();
    store.stage(1, b"three");
}

#[test]
fn many_batches_take_one_append_each_and_one_sync() {
    let disk = TestDisk::default();
    let mut store = disk.open().unwrap();
    let syncs = disk.state().syncs;
    let mut staged = Vec::new();
    for kinds in [&[1, 2, 1][..], &[], &[2], &[1]] {
        staged.extend(kinds.iter().map(|kind| store.stage(*kind, b"data")));
        store.end_batch();
    }
    assert_eq!(disk.bytes().len(), FILE_HEADER, "staging writes nothing");
    store.commit().unwrap();
    store.commit().unwrap();

    let state = disk.state();
    let counts: Vec<_> = state
        .appends
        .iter()
        .map(|bytes| records_in(bytes).filter(|record| record.0 == 1).count())
        .collect();
    assert_eq!(counts, [0, 2, 0, 1, 0], "the header, three batches and a commit marker");
    assert_eq!(state.syncs, syncs + 1);
    assert_eq!(state.durable.len(), state.bytes.len() - COMMIT_MARKER);
    drop(state);

    let mut from = None;
    let mut batches = Vec::new();
    while let Some((records, next)) = store.read_batch(from).unwrap() {
        batches.push(records.iter().map(|r| (r.number, r.location)).collect::<Vec<_>>());
        from = Some(next);
    }
    assert_eq!(batches, [&staged[..3], &staged[3..4], &staged[4..]]);
}

#[test]
fn a_disk_that_fills_at_any_byte_loses_nothing() {
    for room in 0..=170 {
        let disk = TestDisk::default();
        let mut store = disk.open().unwrap();
        commit(&mut store, &["one"]);
        let before = disk.bytes();
        disk.state().capacity = Some(before.len() + room);
        stage_two_batches(&mut store);
        store.put(b"row".to_vec(), Vec::new());

        let mut expected = vec!["one"];
        if room >= store.staged_bytes() {
            store.commit().expect("a commit marker that does not fit is no failure");
            expected.extend(["two", "three"]);
        } else {
            assert!(matches!(store.commit(), Err(Error::Full { .. })));
            assert_eq!((disk.bytes(), disk.state().durable.clone()), (before.clone(), before));
            store.rewind().unwrap();
            assert_eq!((store.get(b"row").unwrap(), store.last_number()), (None, 1));
            assert_eq!(drain(&mut store), ["one"]);
        }

        disk.state().capacity = None;
        commit(&mut store, &["four"]);
        expected.push("four");
        assert_eq!(drain(&mut disk.open().unwrap()), expected, "room for {room} bytes");
    }
}

#[test]
fn a_log_with_no_commit_marker_opens_on_a_full_disk() {
    let disk = TestDisk::default();
    commit(&mut disk.open().unwrap(), &["one"]);
    let full = TestDisk::holding(&disk.state().durable);
    full.state().capacity = Some(0);
    assert_eq!(drain(&mut full.open().unwrap()), ["one"]);
}

#[test]
fn a_failed_sync_or_truncate_stops_the_store() {
    let faults: [fn(&mut DiskState); 2] = [
        |disk| disk.fail_sync = true,
        |disk| (disk.capacity, disk.fail_truncate) = (Some(disk.bytes.len() + 9), true),
    ];
    for fault in faults {
        let disk = TestDisk::default();
        let mut store = disk.open().unwrap();
        let (_, location) = store.stage(1, b"one");
        store.commit().unwrap();
        fault(&mut disk.state());
        stage_two_batches(&mut store);
        assert!(matches!(store.commit(), Err(Error::SyncFailed { .. })));

        let bytes = disk.bytes();
        *disk.state() = DiskState { bytes, ..DiskState::default() };
        let errors = [
            store.commit().err(),
            store.rewind().err(),
            store.reset_index().err(),
            store.checkpoint().err(),
            store.next_unindexed().err(),
            store.read(location).err(),
            store.read_batch(None).err(),
            store.get(b"a").err(),
            store.scan(b"a", b"b", Direction::Forward, 1).err(),
        ];
        for (call, error) in errors.iter().enumerate() {
            assert!(matches!(error, Some(Error::SyncFailed { .. })), "call {call}: {error:?}");
        }
        assert_eq!(drain(&mut disk.open().unwrap()), ["one"]);
    }
}

#[test]
fn a_log_that_cannot_be_synced_does_not_open() {
    let disk = TestDisk::default();
    commit(&mut disk.open().unwrap(), &["one"]);
    disk.state().fail_sync = true;
    assert!(matches!(disk.open(), Err(Error::SyncFailed { .. })));
}

#[test]
#[should_panic(expected = "commit or rewind before a checkpoint")]
fn the_index_cannot_get_ahead_of_the_log() {
    let mut store = TestDisk::default().open().unwrap();
    store.stage(1, b"one");
    let _ = store.checkpoint();
}

#[test]
fn what_a_failed_sync_leaves_in_doubt_at_opening_is_written_again() {
    let disk = TestDisk::default();
    let mut store = disk.open().unwrap();
    commit(&mut store, &["one"]);
    let marked = disk.bytes().len();
    commit(&mut store, &["two"]);
    let killed = TestDisk::holding(&disk.state().durable);
    killed.state().fail_sync = true;
    assert!(matches!(killed.open(), Err(Error::SyncFailed { .. })));
    assert_eq!(killed.state().appends, [&disk.state().durable[marked - COMMIT_MARKER..]]);

    killed.state().fail_sync = false;
    assert_eq!(drain(&mut killed.open().unwrap()), ["one", "two"]);
}

#[test]
fn a_folders_reserve_takes_real_room_until_it_is_released() {
    let folder = tempfile::tempdir().unwrap();
    let size = || std::fs::metadata(folder.path().join("log.reserve")).map_or(0, |file| file.len());
    let mut store = kinlog_store::Folder::open(folder.path()).unwrap().into_store(ID).unwrap();
    for spare in [0, 5000] {
        store.keep_reserve(spare).unwrap();
        assert_eq!(size(), 1 << 20);
        assert!(store.release_reserve(1000));
        assert_eq!(size(), (1 << 20) - 1000);
        assert_eq!([(); 2].map(|()| store.release_reserve(1 << 20)), [true, false]);
        assert_eq!(size(), 0);
    }
}
