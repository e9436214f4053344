//! Salvage keeps every record that is not damaged, and peers supply the lost entries again.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kinlog::{
    Error, Event, EventKind, EventOptions, Format, GroupOptions, InviteOptions, Node, Salvaged,
    TokenRefusal,
};

use crate::machine::Machine;
use crate::specimen::*;
use crate::support::*;

/// Flips a bit in the first such part of a folder's log, and returns the damaged bytes.
fn damage(dir: &Path, target: Part) -> Vec<u8> {
    let mut log = fs::read(dir.join("log")).unwrap();
    let (_, range) = parts(&log).into_iter().find(|(part, _)| *part == target).unwrap();
    log[range.end - 1] ^= 1;
    fs::write(dir.join("log"), &log).unwrap();
    log
}

fn total(salvaged: &Salvaged) -> usize {
    (salvaged.kept + salvaged.waiting) as usize
}

async fn reads_all(node: &Node) -> bool {
    match &node.groups().await.unwrap()[..] {
        [group] => texts(group).await == TEXTS,
        _ => false,
    }
}

#[tokio::test]
async fn after_any_flip_all_but_the_damaged_record_is_kept_and_a_bundle_refills_that() {
    let specimen = Specimen::new().await;
    let entries = specimen.entries();
    let before = &specimen.snapshot;
    let mut waited = 0;
    for flip in specimen.flips() {
        let damaged = flip.of(&specimen.log);
        let dir = specimen.with_log(&damaged);
        let salvaged = alice(&dir).salvage().await.unwrap();
        let lost = if let Part::Entry(place) = flip.part { Some(place) } else { None };
        let (_, part) =
            parts(&specimen.log).into_iter().rfind(|(_, at)| at.start <= flip.byte).unwrap();
        assert_eq!(salvaged.damaged_bytes as usize, part.len(), "{flip:?}");
        assert_eq!(total(&salvaged), entries - lost.iter().count(), "{flip:?}");
        assert!(fs::read(salvaged.set_aside.unwrap()).unwrap() == damaged, "{flip:?}");
        waited += salvaged.waiting;

        let node = alice(&dir).open().await.unwrap();
        let after = events(&node, EventOptions::new()).await.unwrap();
        if lost.is_none() {
            // A confirmation is kept in a local record, so it is the only thing that may be lost
            // with one.
            let stays = |event: &&Event| {
                flip.part != Part::Local || !matches!(event.kind, EventKind::Confirmed(_))
            };
            assert!(after.iter().filter(stays).eq(before.events.iter().filter(stays)), "{flip:?}");
            assert_eq!(salvaged.waiting, 0, "{flip:?}");
        }
        // The entries before the damage are what a log that ended there would hold.
        let machine = Machine::new(ALICE);
        machine.state().log = specimen.log[..part.start].to_vec();
        let earlier = events(&machine.open().await, EventOptions::new()).await.unwrap();
        assert!(after.starts_with(&earlier), "{flip:?}");
        if let Some(last) = earlier.last() {
            let resumed = events(&node, EventOptions::new().after(last.cursor)).await.unwrap();
            assert_eq!(resumed, after[earlier.len()..], "{flip:?}");
        }

        // Only a message that no peer had is gone, and with it the one that follows it.
        let gone = lost.map(|place| entries - place).filter(|&gone| gone <= 2).unwrap_or(0);
        assert!(matches!(node.verify().await, Err(Error::EntriesLost { .. })), "{flip:?}");
        let group = hand(&specimen.bob, &node).await;
        assert_eq!(node.accept_loss().await.unwrap().len(), gone.min(1), "{flip:?}");
        assert_eq!(texts(&group).await, TEXTS[..TEXTS.len() - gone], "{flip:?}");
        assert_eq!(group.status().await.unwrap(), before.status, "{flip:?}");
        assert_eq!(node.verify().await.unwrap().entries as usize, entries - gone, "{flip:?}");
    }
    assert!(waited > 0, "no entry ever waited for its past");
}

#[tokio::test]
async fn a_link_refills_any_entry_and_then_carries_what_no_peer_had() {
    let specimen = Specimen::new().await;
    for place in 0..specimen.entries() - 2 {
        let dir = specimen.with_log(&specimen.log);
        damage(dir.path(), Part::Entry(place));
        alice(&dir).salvage().await.unwrap();
        let node = alice(&dir).open().await.unwrap();
        let bob = Machine::new(BOB).open().await;
        hand(&specimen.bob, &bob).await;
        let (near, far) = tokio::io::duplex(1 << 16);
        for (node, stream) in [(node.clone(), near), (bob.clone(), far)] {
            tokio::spawn(async move { node.sync_over(stream).await });
        }
        let refilled = async {
            while !(reads_all(&node).await && reads_all(&bob).await) {
                // A node that has lost its own seat is asked whether it wants the group.
                for invite in node.offers().await.unwrap() {
                    assert_eq!(place, 0);
                    node.accept(invite.group).await.unwrap();
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        // The deadline only keeps a failure from hanging.
        let refilled = tokio::time::timeout(Duration::from_secs(30), refilled).await;
        assert!(refilled.is_ok(), "entry {place} was never refilled");
        assert_eq!(only_group(&node).await.status().await.unwrap(), specimen.snapshot.status);
        tokio::join!(node.close(), bob.close());
    }
}

#[tokio::test]
async fn a_salvaged_backup_writes_again_once_a_member_has_been_heard() {
    let specimen = Specimen::new().await;
    for by_link in [false, true] {
        // A backup has no tally.
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("log"), &specimen.log).unwrap();
        damage(dir.path(), Part::CommitMarker);
        alice(&dir).salvage().await.unwrap();
        let node = alice(&dir).open().await.unwrap();
        let group = only_group(&node).await;
        hand(&group, &node).await;
        assert!(matches!(group.publish("too early").await, Err(Error::IncompleteGroup(_))));

        let bob = Machine::new(BOB).open().await;
        let bobs = hand(&specimen.bob, &bob).await;
        if by_link {
            let (near, far) = tokio::io::duplex(1 << 16);
            let refilled = async {
                while !node.faults().await.unwrap().is_empty() {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            };
            let link = async { tokio::join!(node.sync_over(near), bob.sync_over(far)) };
            tokio::select! {
                _ = tokio::time::timeout(Duration::from_secs(30), link) => panic!("never refilled"),
                () = refilled => {}
            }
        } else {
            hand(&bobs, &node).await;
        }
        group.publish("in time").await.unwrap();
    }
}

#[tokio::test]
async fn an_entry_that_waits_for_an_orphan_is_taken_when_that_is_adopted() {
    let (_, _node, group) = alices_club().await;
    let dir = tempfile::tempdir().unwrap();
    let bob = || Node::builder(dir.path()).identity(identity(BOB));
    let first_message = Part::Entry(kinds(&group).await.len());
    group.publish("one").await.unwrap();
    let first = bundle(&group).await;
    group.publish("two").await.unwrap();
    let both = bundle(&group).await;
    group.publish("three").await.unwrap();
    let since = kinlog::ExportOptions::new().since(kinlog::Inventory::read(&both[..]).unwrap());
    let (third, _) = group.export(Vec::new(), since).await.unwrap();

    let node = bob().open().await.unwrap();
    import(&node, &both).await.unwrap();
    node.close().await;
    damage(dir.path(), first_message);
    assert_eq!(bob().salvage().await.unwrap().waiting, 1);
    let node = bob().open().await.unwrap();
    for bundle in [third, first] {
        import(&node, &bundle).await.unwrap();
    }
    assert_eq!(texts(&only_group(&node).await).await, ["one", "two", "three"]);
}

#[tokio::test]
async fn a_zeroed_first_sector_costs_only_the_entries_in_it() {
    let specimen = Specimen::new().await;
    // A misread header claims a very long record. Only in a long log would that record fit.
    let node = alice(&specimen.dir).open().await.unwrap();
    node.create_group("filler").await.unwrap().publish(vec![0; 1 << 20]).await.unwrap();
    node.close().await;
    let log = fs::read(specimen.dir.path().join("log")).unwrap();
    let starts = parts(&log).into_iter().filter(|(part, _)| matches!(part, Part::Entry(_)));
    let starts = Vec::from_iter(starts.map(|(_, range)| range.start));

    for zeroed in [512, starts[2] - 1, starts[3] + 30] {
        let mut damaged = log.clone();
        damaged[..zeroed].fill(0);
        let dir = specimen.with_log(&damaged);
        assert_eq!(storage_error(alice(&dir).open().await), kinlog::StorageErrorKind::Damaged);
        let salvaged = alice(&dir).salvage().await.unwrap();
        assert_eq!(total(&salvaged), starts.iter().filter(|&&start| start >= zeroed).count());
        let node = alice(&dir).open().await.unwrap();
        assert_eq!(texts(&hand(&specimen.bob, &node).await).await, TEXTS);
    }
}

#[tokio::test]
async fn a_salvage_that_was_interrupted_is_run_again() {
    let specimen = Specimen::new().await;
    let whole = specimen.with_log(&specimen.log);
    let damaged = damage(whole.path(), Part::Entry(3));
    let expected = alice(&whole).salvage().await.unwrap();
    let draft = fs::read(whole.path().join("log")).unwrap();

    // The process dies while writing the draft, after writing it, or after setting the damaged log
    // aside.
    for (written, set_aside) in
        [(draft.len() / 2, false), (draft.len(), false), (draft.len(), true)]
    {
        let dir = specimen.with_log(&damaged);
        let path = |name| dir.path().join(name);
        fs::write(path("log.new"), &draft[..written]).unwrap();
        if set_aside {
            fs::hard_link(path("log"), path("log.damaged-1")).unwrap();
            fs::remove_file(path("index/db")).unwrap();
        }
        let salvaged = alice(&dir).salvage().await.unwrap();
        assert_eq!((salvaged.kept, salvaged.waiting), (expected.kept, expected.waiting));
        assert!(fs::read(salvaged.set_aside.unwrap()).unwrap() == damaged);
        assert!(fs::read(path("log")).unwrap() == draft && !path("log.new").exists());
    }
}

#[tokio::test]
async fn a_salvaged_log_is_sound_and_can_be_salvaged_again() {
    let specimen = Specimen::new().await;
    let dir = specimen.dir.path();
    let entries = specimen.entries();
    damage(dir, Part::Entry(1));
    let first = alice(dir).salvage().await.unwrap();
    hand(&specimen.bob, &alice(dir).open().await.unwrap()).await;

    let log = fs::read(dir.join("log")).unwrap();
    let sound = alice(dir).salvage().await.unwrap();
    assert_eq!((sound.kept as usize, sound.waiting, sound.set_aside), (entries, 0, None));
    assert!(fs::read(dir.join("log")).unwrap() == log && !dir.join("log.new").exists());

    damage(dir, Part::Entry(0));
    let second = alice(dir).salvage().await.unwrap();
    assert_eq!((second.kept, total(&second)), (0, entries - 1));
    assert_ne!(second.set_aside, first.set_aside);
    let node = alice(dir).open().await.unwrap();
    assert_eq!(texts(&hand(&specimen.bob, &node).await).await, TEXTS);
    let events = events(&node, EventOptions::new()).await.unwrap();
    let messages = events.iter().filter(|event| matches!(event.kind, EventKind::Message(_)));
    assert_eq!(messages.count(), TEXTS.len());
}

#[tokio::test]
async fn another_identity_or_a_second_owner_changes_nothing() {
    let specimen = Specimen::new().await;
    let dir = specimen.dir.path();
    let node = alice(dir).open().await.unwrap();
    assert!(matches!(alice(dir).salvage().await, Err(Error::Locked { .. })));
    node.close().await;

    let damaged = damage(dir, Part::Entry(3));
    for builder in [Node::builder(dir).identity(identity(DAVE)), Node::builder(dir)] {
        assert!(matches!(builder.salvage().await, Err(Error::Identity(_))));
        assert!(fs::read(dir.join("log")).unwrap() == damaged);
        assert!(!dir.join("log.new").exists() && !dir.join("log.damaged-1").exists());
    }
}

#[tokio::test]
async fn invitations_of_format_1_are_revoked_but_only_if_there_was_damage() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let node = alice(dir).open().await.unwrap();
    node.create_group_with("club", GroupOptions::new().format(Format::V1)).await.unwrap();
    node.close().await;
    let group =
        async || only_group(&alice(dir).advertise("127.0.0.1:1").open().await.unwrap()).await;
    group().await.invite(InviteOptions::new()).await.unwrap();
    let ended = async || group().await.invitations().await.unwrap()[0].ended;

    alice(dir).salvage().await.unwrap();
    assert_eq!(ended().await, None);
    damage(dir, Part::CommitMarker);
    alice(dir).salvage().await.unwrap();
    assert_eq!(ended().await, Some(TokenRefusal::Revoked));
}
