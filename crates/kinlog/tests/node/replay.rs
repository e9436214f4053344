//! Replay rebuilds what a node holds, from its log or a bundle, and only reads.

use std::fs::{self, File};
use std::io::Cursor;

use kinlog::{Cause, Error, Replay, Status, StorageErrorKind};
use kinlog_core::crypto::{Identity, Purpose};

use crate::specimen::*;
use crate::support::*;

/// The kind of each entry, with the state after it.
fn steps(mut replay: Replay) -> Result<Vec<(String, Status)>, Error> {
    let mut steps = Vec::new();
    while let Some((group, entry)) = replay.step()? {
        steps.push((entry.kind, replay.status(group)?));
    }
    Ok(steps)
}

fn play(bytes: &[u8]) -> Result<Vec<(String, Status)>, Error> {
    steps(Replay::open(Cursor::new(bytes.to_vec()))?)
}

/// A bundle of Bob's with its entries changed, and signed again.
fn rearranged(bundle: &[u8], change: impl FnOnce(&mut Vec<&[u8]>)) -> Vec<u8> {
    let (start, mut rest) = bundle[..bundle.len() - 68].split_at(16);
    let mut frames = Vec::new();
    while let Some(length) = rest.first_chunk() {
        frames.push(rest.split_off(..4 + u32::from_be_bytes(*length) as usize).unwrap());
    }
    let opening = frames.remove(0);
    change(&mut frames);
    let signed = [start, opening, &frames.concat(), &[0; 4]].concat();
    let bob = Identity::from_seed(identity(BOB).expose_seed());
    [&signed[..], &bob.sign(Purpose::Bundle, blake3::hash(&signed).as_bytes()).0].concat()
}

#[tokio::test]
async fn entries_in_any_order_or_repeated_give_the_same_state() {
    let bundle = bundle(&Specimen::new().await.bob).await;
    let in_order = play(&bundle).unwrap();
    for turn in 0..in_order.len() {
        for reversed in [false, true] {
            let steps = play(&rearranged(&bundle, |entries| {
                entries.rotate_left(turn);
                if reversed {
                    entries.reverse();
                }
                *entries = entries.iter().flat_map(|&entry| [entry; 2]).collect();
            }));
            let steps = steps.unwrap();
            assert_eq!(steps.len(), in_order.len());
            assert_eq!(steps.last().unwrap().1, in_order.last().unwrap().1);
        }
    }
}

#[tokio::test]
async fn an_entry_whose_past_never_comes_is_named_at_the_end() {
    let bundle = bundle(&Specimen::new().await.bob).await;
    for (left_out, words) in [(0, "`create` is not in the file"), (1, "is missing")] {
        match play(&rearranged(&bundle, |entries| _ = entries.remove(left_out))) {
            Err(Error::BadEntry { number, reason, .. }) => {
                assert!(number == left_out as u64 + 1 && reason.contains(words), "{reason}");
            }
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_bundle_and_a_log_in_use_end_in_the_live_state() {
    let specimen = Specimen::new().await;
    let group = only_group(&alice(&specimen.dir).open().await.unwrap()).await;
    let log = specimen.dir.path().join("log");
    let file = specimen.dir.path().join("bundle");
    fs::write(&file, bundle(&group).await).unwrap();
    let mut live = group.status().await.unwrap();
    live.has_key = false;

    for path in [log, file] {
        let replay = Replay::open(File::open(path).unwrap()).unwrap();
        assert_eq!(replay.owner(), Some(id(ALICE)));
        let steps = steps(replay).unwrap();
        assert_eq!((steps.len(), &steps.last().unwrap().1), (specimen.entries(), &live));
    }
}

#[tokio::test]
async fn steps_show_an_exclusion_dangling_and_then_settled() {
    let steps = play(&Specimen::new().await.log).unwrap();
    let at = steps.iter().position(|(kind, _)| kind == "exclude-member").unwrap();
    let around = &steps[at - 1..at + 3];
    let seen = Vec::from_iter(around.iter().map(|(_, status)| (status.members, status.settled)));
    assert_eq!(seen, [(3, true), (2, false), (2, false), (2, true)]);
    assert_eq!(steps[at].1.owed.as_ref().unwrap().cause, Cause::Excluded(id(CAROL)));
}

#[tokio::test]
async fn a_torn_log_gives_its_whole_batches_and_is_left_as_it_is() {
    let specimen = Specimen::new().await;
    let whole = play(&specimen.log).unwrap();
    let path = specimen.dir.path().join("log");
    for (cut, entries) in [(1, whole.len()), (40, whole.len()), (41, whole.len() - 1)] {
        let torn = &specimen.log[..specimen.log.len() - cut];
        fs::write(&path, torn).unwrap();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        assert_eq!(steps(Replay::open(file).unwrap()).unwrap(), whole[..entries]);
        assert!(fs::read(&path).unwrap() == torn);
    }
}

#[tokio::test]
async fn a_flip_in_any_byte_of_a_log_or_a_bundle_is_named_or_harmless() {
    let specimen = Specimen::new().await;
    let log = &specimen.log;
    let bundle = bundle(&specimen.bob).await;
    let flipped = |bytes: &[u8], at: usize| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << (at % 8);
        play(&bytes)
    };
    println!("{} bytes of log, and {} of bundle", log.len(), bundle.len());
    let last_marker = log.len() - 40;
    let whole = play(log).unwrap();
    for at in 0..last_marker {
        assert_eq!(storage_error(flipped(log, at)), StorageErrorKind::Damaged, "byte {at}");
    }
    for at in last_marker..log.len() {
        assert_eq!(flipped(log, at).unwrap(), whole);
    }
    for at in 0..bundle.len() {
        let result = flipped(&bundle, at);
        let expected = match at {
            // Without its magic bytes, the file is taken for neither a bundle nor a log.
            0..14 => matches!(result, Err(Error::InvalidArgument(_))),
            14..16 => matches!(result, Err(Error::Bundle(kinlog::BundleError::NewerFormat(_)))),
            _ => matches!(result, Err(Error::Bundle(kinlog::BundleError::Damaged(_)))),
        };
        assert!(expected, "byte {at}: {result:?}");
    }
}
