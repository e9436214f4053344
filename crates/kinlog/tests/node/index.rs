//! An index that fails costs a rebuild, and nothing else.

use kinlog::StorageErrorKind;

use crate::machine::Machine;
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
