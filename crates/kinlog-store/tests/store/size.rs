//! sled's files stay within a small multiple of what they hold, however they were written.

use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use crate::files::open;

/// The room that sled takes however little it holds.
const FLOOR: u64 = 400_000;

#[test]
fn small_checkpoints_and_restarts_leave_little_garbage() {
    const WRITERS: u8 = 40;
    const ROWS: u32 = 12_000;
    const VALUE: usize = 30;
    let root = tempdir().unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    let mut store = open(root.path());
    for row in 1..=ROWS {
        let key = [&[1, rng.random_range(0..WRITERS)][..], &row.to_be_bytes()].concat();
        store.put(key, rng.random::<[u8; VALUE]>().to_vec());
        if row % 20 == 0 {
            store.checkpoint().unwrap();
        }
        if row % 1000 == 0 {
            drop(store);
            store = open(root.path());
        }
    }
    let (held, taken) = (u64::from(ROWS) * VALUE as u64, store.disk_bytes());
    assert!(held < taken && taken < FLOOR + 3 * held, "{taken} bytes hold {held}");
}

#[test]
fn a_large_row_that_changes_before_each_restart_leaves_no_copies() {
    let root = tempdir().unwrap();
    for round in 1..=30 {
        let mut store = open(root.path());
        assert_eq!(store.get(b"row").unwrap(), (round > 1).then(|| vec![round - 1; 50_000]));
        store.put(b"row".to_vec(), vec![round; 50_000]);
        store.checkpoint().unwrap();
    }
    assert_eq!(fs::read_dir(root.path().join("index/blobs")).unwrap().count(), 0);
    let taken = open(root.path()).disk_bytes();
    assert!(taken < 2 * FLOOR, "{taken} bytes");
}
