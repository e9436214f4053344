//! An index that fails costs a rebuild, and nothing else. One that works takes little room.

use std::fs;

use kinlog::{ExportOptions, Inventory, Node, StorageErrorKind};

use crate::machine::Machine;
use crate::specimen::files;
use crate::support::*;

/// Uses the index in every way. It restarts the node in between, so that rows are read from the
/// index and not from memory.
async fn story(machine: &Machine) {
    let node = machine.open().await;
    let group = club(&node).await;
    group.publish("one").await.unwrap();
    node.set_contact("bob", id(BOB)).await.unwrap();
    let bobs = joined(&group, BOB).await;
    bobs.publish("two").await.unwrap();
    node.close().await;

    let node = machine.open().await;
    let imported = import(&node, &bundle(&bobs).await).await.unwrap();
    assert_eq!((imported.taken, imported.turned_away), (1, 0));
    let group = only_group(&node).await;
    // If the fault hits this read, it does so while the message is staged and not yet durable.
    let (published, read) = tokio::join!(biased; group.publish("three"), texts(&group));
    published.unwrap();
    assert_eq!(read, ["one", "two", "three"]);
    group.exclude([id(CAROL)]).await.unwrap();
    assert_eq!(node.verify().await.unwrap().groups, 1);
    group.publish("four").await.unwrap();
    node.close().await;

    let node = machine.open().await;
    let group = only_group(&node).await;
    assert_eq!(node.contacts().await.unwrap().len(), 1);
    for group in [joined(&group, BOB).await, group] {
        assert_eq!(texts(&group).await, ["one", "two", "three", "four"]);
        let status = group.status().await.unwrap();
        assert_eq!((status.members, status.epochs, status.settled), (2, 2, true));
        assert_eq!(status.forked, []);
    }
}

#[tokio::test]
async fn an_index_that_fails_at_any_one_point_changes_no_answer() {
    let sound = Machine::new(ALICE);
    story(&sound).await;
    let uses = sound.state().index_uses;
    let mut failed = Vec::new();
    for fault in 1..=uses {
        let machine = Machine::new(ALICE);
        machine.state().index_fault = Some(fault);
        let faulty = machine.clone();
        failed.extend(tokio::spawn(async move { story(&faulty).await }).await.err().map(|_| fault));
        assert!(machine.state().index_uses >= fault, "the fault was never reached");
    }
    assert_eq!(failed, [0; 0], "these of the {uses} uses of the index must not fail");
}

#[tokio::test]
async fn an_index_that_always_fails_is_an_error_and_loses_nothing() {
    let (machine, node, group) = alices_club().await;
    group.publish("kept").await.unwrap();
    machine.state().index_dead = true;
    assert_eq!(storage_error(node.contacts().await), StorageErrorKind::Other);

    machine.state().index_dead = false;
    assert_eq!(texts(&only_group(&machine.open().await).await).await, ["kept"]);
}

#[tokio::test]
async fn two_checks_at_once_both_pass() {
    let (_, node, group) = alices_club().await;
    let (first, second) = tokio::join!(node.verify(), node.verify());
    assert_eq!(first.unwrap().entries, kinds(&group).await.len() as u64);
    assert_eq!(second.unwrap().groups, 1);
}

#[tokio::test]
async fn the_index_grows_by_under_a_third_of_what_the_log_does() {
    const VISITS: usize = 40;
    let dir = tempfile::tempdir().unwrap();
    let (_, _alice, alices) = alices_club().await;
    let (mut options, mut sizes) = (ExportOptions::new(), Vec::new());
    for _ in 0..VISITS {
        for _ in 0..150 {
            alices.publish([0; 100]).await.unwrap();
        }
        let (news, _) = alices.export(Vec::new(), options).await.unwrap();
        options = ExportOptions::new().since(Inventory::read(&news[..]).unwrap());
        let node = Node::builder(dir.path()).identity(identity(BOB)).open().await.unwrap();
        import(&node, &news).await.unwrap();
        only_group(&node).await.publish([0; 100]).await.unwrap();
        node.close().await;
        let index = files(&dir.path().join("index"));
        let index: u64 = index.iter().map(|file| file.metadata().unwrap().len()).sum();
        sizes.push((fs::metadata(dir.path().join("log")).unwrap().len(), index));
    }
    // By then the index has taken the room that it needs however little it holds.
    let ((log_before, before), (log, index)) = (sizes[VISITS / 4], sizes[VISITS - 1]);
    assert!(log > 2_000_000 && before < 400_000, "{sizes:?}");
    assert!(index - before < (log - log_before) / 3, "{sizes:?}");
}
