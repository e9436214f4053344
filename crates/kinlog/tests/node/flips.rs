//! A flipped bit in a real folder gives the right answer or a named error, and never a wrong answer.

use std::fs;
use std::path::Path;

use kinlog::{Error, StorageErrorKind};
use rand::RngExt;

use crate::specimen::*;
use crate::support::*;

async fn look(dir: &Path) -> Result<Snapshot, Error> {
    let node = alice(dir).open().await?;
    let snapshot = snapshot(&node).await;
    node.close().await;
    snapshot
}

#[tokio::test]
async fn with_no_index_a_flip_in_the_log_is_named_unless_it_is_in_the_last_commit_marker() {
    let specimen = Specimen::new().await;
    for flip in specimen.flips() {
        let damaged = flip.of(&specimen.log);
        let dir = specimen.with_log(&damaged);
        fs::remove_dir_all(dir.path().join("index")).unwrap();
        let seen = look(dir.path()).await;
        if flip.byte >= specimen.log.len() - 40 {
            assert_eq!(seen.unwrap(), specimen.snapshot);
        } else {
            assert_eq!(storage_error(seen), StorageErrorKind::Damaged, "{flip:?}");
            assert!(fs::read(dir.path().join("log")).unwrap() == damaged, "{flip:?}");
        }
    }
}

#[tokio::test]
async fn behind_an_index_a_flip_in_the_log_changes_no_answer_and_verify_finds_it() {
    let specimen = Specimen::new().await;
    let mut answered = 0;
    for flip in specimen.flips().into_iter().filter(|flip| flip.byte < specimen.log.len() - 40) {
        let damaged = flip.of(&specimen.log);
        let dir = specimen.with_log(&damaged);
        let verified = async {
            let node = alice(&dir).open().await?;
            assert_eq!(snapshot(&node).await?, specimen.snapshot, "{flip:?}");
            answered += 1;
            node.verify().await
        };
        assert_eq!(storage_error(verified.await), StorageErrorKind::Damaged, "{flip:?}");
        assert!(fs::read(dir.path().join("log")).unwrap() == damaged, "{flip:?}");
    }
    assert!(answered > 0, "the index was never used");
}

#[tokio::test]
async fn a_flip_in_the_index_changes_no_answer_whether_it_was_closed_or_left_open() {
    let specimen = Specimen::new().await;
    let mut rng = seeded();
    let dir = specimen.with_log(&specimen.log);
    fs::remove_dir_all(dir.path().join("index")).unwrap();
    // Closing writes the rows. Putting back the state file of an open index then gives what a
    // killed process leaves.
    let node = alice(&dir).open().await.unwrap();
    let open_marker = fs::read(dir.path().join("index/state")).unwrap();
    node.close().await;

    for trial in 0..40 {
        let copy = copy_of(dir.path());
        let index = copy.path().join("index");
        if trial % 2 == 0 {
            fs::write(index.join("state"), &open_marker).unwrap();
        }
        let mut files = files(&index);
        files.sort();
        files.extend(std::iter::repeat_n(index.join("db"), 8));
        let file = &files[rng.random_range(0..files.len())];
        let mut bytes = fs::read(file).unwrap();
        // Most of sled's file is unused, and zero.
        let used = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
        let at = used[rng.random_range(0..used.len())];
        bytes[at] ^= 1 << rng.random_range(0..8);
        fs::write(file, bytes).unwrap();
        assert_eq!(look(copy.path()).await.unwrap(), specimen.snapshot, "byte {at} of {file:?}");
    }
}
