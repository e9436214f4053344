//! Rows read through the overlay match a plain map, over either index.

use std::collections::BTreeMap;

use kinlog_store::{Direction, Folder, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

fn random_key(rng: &mut StdRng) -> Vec<u8> {
    (0..rng.random_range(1..=4)).map(|_| rng.random_range(1..=7)).collect()
}

fn compare_with_a_map(open: impl Fn() -> Store) {
    let mut rng = StdRng::seed_from_u64(1);
    let mut model = BTreeMap::new();
    let mut saved = BTreeMap::new();
    let mut store = open();
    for round in 0..120_u8 {
        // Long runs of removals make sled merge its pages.
        let puts = if round % 40 < 25 { 0.8 } else { 0.05 };
        let changes = [3, 60, 900][rng.random_range(0..3)];
        for _ in 0..changes {
            let key = random_key(&mut rng);
            if rng.random_bool(puts) {
                let value = vec![round; rng.random_range(0..9)];
                model.insert(key.clone(), value.clone());
                store.put(key, value);
            } else {
                model.remove(&key);
                store.delete(key);
            }
        }
        match rng.random_range(0..8) {
            0 => {
                drop(store);
                store = open();
                model = saved.clone();
            }
            1..=4 => {
                store.checkpoint().unwrap();
                saved = model.clone();
            }
            _ => {}
        }
        for _ in 0..30 {
            let mut from = random_key(&mut rng);
            let to = random_key(&mut rng);
            assert_eq!(store.get(&from).unwrap().as_ref(), model.get(&from));
            from.truncate(rng.random_range(0..5));
            let limit = [0, 1, 20, usize::MAX][rng.random_range(0..4)];
            let within = model.iter().filter(|(key, _)| from <= **key && **key < to);
            let within = within.map(|(key, value)| (key.clone(), value.clone()));
            let forward: Vec<_> = within.clone().take(limit).collect();
            let backward: Vec<_> = within.rev().take(limit).collect();
            assert_eq!(store.scan(&from, &to, Direction::Forward, limit).unwrap(), forward);
            assert_eq!(store.scan(&from, &to, Direction::Backward, limit).unwrap(), backward);
        }
    }
}

#[test]
fn in_memory() {
    let disk = TestDisk::default();
    let index = SharedIndex::default();
    compare_with_a_map(|| disk.open_with(&index).unwrap());
}

#[test]
fn in_sled() {
    let folder = tempfile::tempdir().unwrap();
    compare_with_a_map(|| Folder::open(folder.path()).unwrap().into_store(ID).unwrap());
}
