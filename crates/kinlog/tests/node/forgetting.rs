//! Erasing a group that this identity is out of.

use std::fs;
use std::path::Path;

use kinlog::{
    Cursor, Error, Event, EventOptions, ExportOptions, Group, InviteOptions, Node, StorageErrorKind,
};

use crate::machine::Machine;
use crate::support::*;

const NAME: &str = "a group to forget";

/// Gives a node a group that it has left, and then one that it keeps, with their records interleaved.
async fn two_groups(node: &Node) -> (Group, Group) {
    let left = node.create_group(NAME).await.unwrap();
    let kept = club(node).await;
    left.add_admins([id(BOB)]).await.unwrap();
    for text in ["one", "two"] {
        left.publish_once(text, text).await.unwrap();
        kept.publish(text).await.unwrap();
    }
    // This stores what Bob holds, and confirms the messages.
    hand(&joined(&left, BOB).await, node).await;
    left.leave().await.unwrap();
    (left, kept)
}

async fn events(node: &Node, options: EventOptions) -> Vec<Event> {
    let mut stream = node.events_with(options).await.unwrap();
    let mut events = Vec::new();
    while let Some(event) = stream.next_ready().await.unwrap() {
        events.push(event);
    }
    events
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|some| some == part)
}

fn folder_has(dir: &Path, part: &[u8]) -> bool {
    let in_one = |path: &Path| {
        if path.is_dir() { folder_has(path, part) } else { has(&fs::read(path).unwrap(), part) }
    };
    fs::read_dir(dir).unwrap().any(|file| in_one(&file.unwrap().path()))
}

#[tokio::test]
async fn nothing_of_a_forgotten_group_stays_in_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let open = async || {
        Node::builder(dir.path())
            .identity(identity(ALICE))
            .advertise("a.example:1")
            .open()
            .await
            .unwrap()
    };
    let node = open().await;
    let invited = node.create_group(NAME).await.unwrap();
    invited.invite(InviteOptions::new()).await.unwrap();
    invited.leave().await.unwrap();
    let (left, kept) = two_groups(&node).await;
    assert!(matches!(node.forget(kept.id()).await, Err(Error::StillInGroup(_))));
    node.close().await;
    let traces =
        [&left.id().as_bytes()[..], invited.id().as_bytes(), NAME.as_bytes()].map(Vec::from);
    assert!(traces.iter().all(|trace| folder_has(dir.path(), trace)));

    let node = open().await;
    for group in [left.id(), invited.id()] {
        node.forget(group).await.unwrap();
        assert!(matches!(node.forget(group).await, Err(Error::UnknownGroup(_))));
    }
    assert!(!traces.iter().any(|trace| folder_has(dir.path(), trace)));
    only_group(&node).await.publish("three").await.unwrap();
    node.close().await;

    // A crash in the middle of a later rewrite leaves such a file.
    fs::write(dir.path().join("log.new"), NAME).unwrap();
    let node = open().await;
    assert_eq!(texts(&only_group(&node).await).await, ["one", "two", "three"]);
    assert!(node.verify().await.is_ok() && !folder_has(dir.path(), NAME.as_bytes()));
    node.close().await;
}

#[tokio::test]
async fn every_cursor_resumes_where_it_did() {
    let machine = Machine::new(ALICE);
    let node = machine.open().await;
    let (left, kept) = two_groups(&node).await;
    let before = events(&node, EventOptions::new()).await;
    let last = before.last().unwrap();
    assert_eq!(last.group, left.id());
    node.ack("ui", last.cursor).await.unwrap();
    node.forget(left.id()).await.unwrap();

    let crashed = machine.cut_at(machine.durable());
    for node in [crashed.open().await, node] {
        let after = |cursor: Cursor| before.iter().filter(move |event| event.cursor > cursor);
        for event in &before {
            let expected = Vec::from_iter(
                after(event.cursor).filter(|event| event.group == kept.id()).cloned(),
            );
            assert_eq!(events(&node, EventOptions::new().after(event.cursor)).await, expected);
        }
        only_group(&node).await.publish("new").await.unwrap();
        assert_eq!(events(&node, EventOptions::new().consumer("ui")).await.len(), 1);
    }
}

#[tokio::test]
async fn calls_and_walks_beside_a_forgetting_lose_nothing() {
    let node = Machine::new(ALICE).open().await;
    let (left, kept) = two_groups(&node).await;
    for _ in 0..600 {
        kept.publish("more").await.unwrap();
    }
    let mut pages = kept.messages();
    let first = pages.next_page().await.unwrap().unwrap().messages.len();
    let (verified, earlier, forgotten, later) = tokio::join!(biased; node.verify(), kept.publish("earlier"), node.forget(left.id()), kept.publish("later"));
    assert!(verified.is_ok() && earlier.is_ok() && forgotten.is_ok() && later.is_ok());
    assert!(first < 602 && first + walk(pages).await.len() == 602);
    assert_eq!(texts(&kept).await[602..], ["earlier", "later"]);
}

#[tokio::test]
async fn a_forgetting_that_fails_at_any_point_leaves_the_group_whole() {
    let original = Machine::new(ALICE);
    let (left, _) = two_groups(&original.open().await).await;
    let mut failures = 0;
    for room in (0..).step_by(400) {
        let machine = original.cut_at(original.durable());
        let node = machine.open().await;
        machine.leave_room(room);
        let outcome = node.forget(left.id()).await;
        for node in [machine.cut_at(machine.durable()).open().await, node] {
            assert_eq!(node.groups().await.unwrap().len(), if outcome.is_ok() { 1 } else { 2 });
        }
        if outcome.is_ok() {
            break;
        }
        assert_eq!(storage_error(outcome), StorageErrorKind::Full);
        failures += 1;
    }
    assert!(failures > 5);

    let node = original.open().await;
    original.state().install_fails = true;
    assert_eq!(storage_error(node.forget(left.id()).await), StorageErrorKind::SyncFailed);
    assert_eq!(texts(&original.open().await.group(left.id()).await.unwrap()).await, ["one", "two"]);
}

#[tokio::test]
async fn own_entries_are_undelivered_until_a_peer_shows_that_it_holds_them() {
    let node = Machine::new(ALICE).open().await;
    let (left, _) = two_groups(&node).await;
    assert_eq!(left.undelivered().await.unwrap(), 1, "the leaving itself");
    hand(&joined(&left, BOB).await, &node).await;
    assert_eq!(node.forget(left.id()).await.unwrap().undelivered, 0);

    // Carol is sent only her exclusion. Its cut shows her that her first message arrived.
    let (_, alice, alices) = alices_club().await;
    let carol = Machine::new(CAROL).open().await;
    let carols = hand(&alices, &carol).await;
    carols.publish("heard").await.unwrap();
    hand(&carols, &alice).await;
    carols.publish("unheard").await.unwrap();
    alices.exclude([id(CAROL)]).await.unwrap();
    let notice =
        alices.export(Vec::new(), ExportOptions::new().for_peer(id(CAROL))).await.unwrap().0;
    import(&carol, &notice).await.unwrap();
    assert_eq!(carol.forget(carols.id()).await.unwrap().undelivered, 1);
}

#[tokio::test]
async fn a_walk_ends_though_the_last_event_has_been_forgotten() {
    let node = Machine::new(ALICE).open().await;
    let (left, kept) = two_groups(&node).await;
    let mut pages = kept.messages();
    assert_eq!(pages.next_page().await.unwrap().unwrap().messages.len(), 2);
    node.forget(left.id()).await.unwrap();
    // A reader that waited for the forgotten event would query the node in an endless loop.
    let patience = async {
        for _ in 0..1000 {
            node.groups().await.unwrap();
        }
    };
    tokio::select! {
        page = pages.next_page() => assert!(page.unwrap().is_none()),
        () = patience => panic!("the walk does not end"),
    }
}

#[tokio::test]
async fn damage_to_the_end_of_a_rewritten_log_costs_no_old_record() {
    let machine = Machine::new(ALICE);
    let node = machine.open().await;
    node.forget(two_groups(&node).await.0.id()).await.unwrap();
    let torn = machine.cut_at(machine.durable() - 10).open().await;
    assert_eq!(texts(&only_group(&torn).await).await, ["one", "two"]);
}

#[tokio::test]
async fn a_replica_forgets_a_group_only_once_every_member_has_gone() {
    let alice = Machine::new(ALICE).open().await;
    let replica = Machine::new(DAVE).open().await;
    let group = alice.create_group(NAME).await.unwrap();
    group.set_replicas([kinlog::Address::new(id(DAVE), "127.0.0.1:1").unwrap()], 1).await.unwrap();
    hand(&group, &replica).await;
    assert!(matches!(replica.forget(group.id()).await, Err(Error::StillInGroup(_))));
    group.leave().await.unwrap();
    hand(&group, &replica).await;
    replica.forget(group.id()).await.unwrap();
}
