//! How opening treats a log that is cut short, has holes, or has flipped bits.

use kinlog_store::{Error, Location, MemoryIndex, Store};

use crate::support::*;

const TEXTS: [&str; 4] = ["one", "two", "three", ""];

/// A log of `TEXTS` in three commits, with the end of each batch and the records so far.
fn sample() -> (Vec<u8>, Vec<(usize, usize)>) {
    let disk = TestDisk::default();
    let mut store = disk.open().unwrap();
    let ends = [0..2, 2..3, 3..4].map(|range| {
        commit(&mut store, &TEXTS[range.clone()]);
        (disk.bytes().len() - COMMIT_MARKER, range.end)
    });
    (disk.bytes(), ends.to_vec())
}

fn damaged_at<T>(result: Result<T, Error>) -> usize {
    match result.err() {
        Some(Error::Damaged { offset, .. }) => offset as usize,
        other => panic!("expected damage, got {other:?}"),
    }
}

#[test]
fn a_log_cut_anywhere_keeps_its_whole_batches_and_takes_more() {
    let (bytes, ends) = sample();
    for cut in 0..=bytes.len() {
        let disk = TestDisk::holding(&bytes[..cut]);
        let (store, warned) = warnings(|| disk.open());
        let mut store = store.unwrap();
        let kept = ends.iter().rfind(|(end, _)| *end <= cut).map_or(0, |(_, records)| *records);
        assert_eq!(drain(&mut store), TEXTS[..kept], "cut at {cut}");

        let between = ends.iter().any(|(end, _)| cut == *end || cut == end + COMMIT_MARKER);
        assert_eq!(warned.is_empty(), between || cut == 0 || cut == FILE_HEADER, "cut at {cut}");

        commit(&mut store, &["more"]);
        assert_eq!(store.last_number(), kept as u64 + 1);
        assert_eq!(drain(&mut disk.open().unwrap()), [&TEXTS[..kept], &["more"]].concat());
    }
}

#[test]
fn a_flipped_bit_is_named_and_left_alone_unless_it_is_in_the_last_commit_marker() {
    let (bytes, _) = sample();
    for bit in 0..bytes.len() * 8 {
        let at = bit / 8;
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (bit % 8);
        let disk = TestDisk::holding(&flipped);
        if at >= bytes.len() - COMMIT_MARKER {
            assert_eq!(drain(&mut disk.open().unwrap()), TEXTS);
            assert_eq!(disk.bytes(), bytes, "the commit marker is written again");
        } else {
            let offset = damaged_at(disk.open());
            assert!((offset..offset + FILE_HEADER).contains(&at), "byte {at} blamed on {offset}");
            assert_eq!(disk.bytes(), flipped);
        }
    }
}

#[test]
fn a_hole_in_unsynced_writes_drops_them_from_there_on() {
    let disk = TestDisk::default();
    let mut store = disk.open().unwrap();
    commit(&mut store, &["durable"]);
    let synced = disk.state().durable.len();
    let mut ends = Vec::new();
    for text in TEXTS {
        store.stage(1, text.as_bytes());
        store.end_batch();
        ends.push(synced + COMMIT_MARKER + store.staged_bytes());
    }
    store.commit().unwrap();
    // The file just before the sync: the first commit marker, then four batches.
    let unsynced = disk.state().durable.clone();

    for start in synced..unsynced.len() {
        for len in [1, 16, 100] {
            let mut bytes = unsynced.clone();
            bytes.iter_mut().skip(start).take(len).for_each(|byte| *byte = !*byte);
            let kept = ends.iter().filter(|end| **end <= start).count();
            let texts = drain(&mut TestDisk::holding(&bytes).open().unwrap());
            assert_eq!(texts, [&["durable"], &TEXTS[..kept]].concat(), "hole at {start}");
        }
    }
}

#[test]
fn opening_syncs_what_a_killed_process_left_and_then_adds_a_commit_marker() {
    let (bytes, _) = sample();
    let without_marker = &bytes[..bytes.len() - COMMIT_MARKER];
    let disk = TestDisk::holding(without_marker);
    disk.open().unwrap();
    assert_eq!(disk.state().durable, without_marker);
    assert_eq!(disk.bytes(), bytes);
    disk.open().unwrap();
    assert_eq!(disk.bytes(), bytes, "one commit marker is enough");
}

#[test]
fn a_commit_marker_is_found_at_any_distance_from_the_damage() {
    for len in (65_400..65_560).chain([300_000]) {
        let disk = TestDisk::default();
        commit(&mut disk.open().unwrap(), &[&"x".repeat(len)]);
        disk.state().bytes[FILE_HEADER] ^= 1;
        assert_eq!(damaged_at(disk.open()), FILE_HEADER, "{len} bytes of data");
    }
}

#[test]
fn a_commit_marker_inside_a_record_does_not_pass_for_one() {
    let (bytes, _) = sample();
    let disk = TestDisk::default();
    let mut store = disk.open().unwrap();
    // These are real commit markers under the same id, at other offsets.
    store.stage(1, &bytes);
    store.commit().unwrap();
    let durable = disk.state().durable.clone();
    let torn = TestDisk::holding(&durable[..durable.len() - 1]);
    assert_eq!(torn.open().unwrap().last_number(), 0);
}

#[test]
fn the_batches_of_another_log_are_not_taken() {
    let disk = TestDisk::default();
    Store::open(Box::new(disk.clone()), Box::new(MemoryIndex::default()), [8; 32]).unwrap();
    disk.state().bytes.extend(&sample().0[FILE_HEADER..]);
    let store = disk.open().unwrap();
    assert_eq!((store.id(), store.last_number()), ([8; 32], 0));
}

#[test]
fn parts_of_two_copies_of_a_log_do_not_join() {
    let [ours, theirs] = ["a", "b"].map(|text| {
        let disk = TestDisk::default();
        let mut store = disk.open().unwrap();
        commit(&mut store, &[text]);
        commit(&mut store, &["same"]);
        disk.bytes()
    });
    let record = FILE_HEADER + BATCH_HEADER;
    let marker = record + 22;
    for (joint, blamed) in [(record, FILE_HEADER), (marker, marker)] {
        let joined = [&ours[..joint], &theirs[joint..]].concat();
        assert_eq!(damaged_at(TestDisk::holding(&joined).open()), blamed);

        let disk = TestDisk::holding(&ours);
        let store = disk.open().unwrap();
        disk.state().bytes = joined;
        assert_eq!(damaged_at(store.read_batch(None)), blamed);
    }
}

#[test]
fn other_files_and_later_formats_are_refused_untouched() {
    let mut newer = sample().0;
    newer[8] = 2;
    let checksum = blake3::hash(&newer[..44]);
    newer[44..FILE_HEADER].copy_from_slice(&checksum.as_bytes()[..8]);
    let disk = TestDisk::holding(&newer);
    assert!(matches!(disk.open(), Err(Error::NewerFormat { found: 2, supported: 1 })));
    assert_eq!(disk.bytes(), newer);

    let disk = TestDisk::holding(&[b'x'; 500]);
    assert!(matches!(disk.open(), Err(Error::NotALog { .. })));
    assert_eq!(disk.bytes(), [b'x'; 500]);
}

#[test]
fn damage_under_the_watermark_blames_the_index_and_then_the_log() {
    let disk = TestDisk::default();
    let index = SharedIndex::default();
    let mut store = disk.open_with(&index).unwrap();
    let (_, location) = store.stage(1, b"old");
    store.commit().unwrap();
    store.checkpoint().unwrap();
    let record = FILE_HEADER + BATCH_HEADER;
    disk.state().bytes[record + 22] ^= 1;

    let mut store = disk.open_with(&index).unwrap();
    assert!(matches!(store.read(location), Err(Error::Index { .. })));
    assert_eq!(damaged_at(store.read_batch(None)), record);
    store.reset_index().unwrap();
    let message = store.next_unindexed().unwrap_err().to_string();
    assert!(message.contains(&format!("byte {record}")), "{message}");
    assert!(message.contains("must be salvaged") && !message.contains("--"), "{message}");
}

#[test]
fn a_wrong_location_reads_nothing() {
    let mut store = TestDisk::default().open().unwrap();
    let committed = store.stage(1, b"committed").1;
    store.commit().unwrap();
    let staged = store.stage(1, b"staged").1;
    for location in [committed, staged] {
        assert_eq!(
            store.read(Location::from_bytes(&location.to_bytes())).unwrap().location,
            location
        );
        for bit in 0..Location::LEN * 8 {
            let mut bytes = location.to_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(store.read(Location::from_bytes(&bytes)), Err(Error::Index { .. })));
        }
    }
}
