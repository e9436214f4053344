//! Calls that are made at the same time.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use kinlog::{Error, MAX_MESSAGE_BYTES, Refusal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::machine::Machine;
use crate::support::*;

/// Queues a call, without letting the node run yet.
fn begin<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    call
}

#[tokio::test]
async fn concurrent_publishes_share_a_sync_and_an_entry() {
    let (machine, _, group) = alices_club().await;
    let before = (syncs(&machine), kinds(&group).await.len());
    let publish = |n: u8| {
        let group = group.clone();
        async move { (group.publish([n]).await.unwrap(), vec![n]) }
    };
    let mut sent = JoinSet::from_iter((0..50).map(publish)).join_all().await;
    assert_eq!((syncs(&machine), kinds(&group).await.len()), (before.0 + 1, before.1 + 1));
    sent.sort();
    assert!(walk(group.messages()).await.into_iter().map(|m| (m.id, m.body)).eq(sent));
}

#[tokio::test]
async fn unlike_calls_share_a_sync_and_one_refusal_spoils_none() {
    let (machine, node, group) = alices_club().await;
    let other = club(&node).await;
    let left = node.create_group("left").await.unwrap();
    left.leave().await.unwrap();
    let before = syncs(&machine);
    let (one, refused, two, contact) = tokio::join!(
        group.publish("one"),
        left.publish("refused"),
        other.publish("two"),
        node.set_contact("bob", id(BOB))
    );
    assert!(one.is_ok() && two.is_ok() && contact.is_ok());
    assert!(matches!(refused, Err(Error::Refused(Refusal::NotMember))));
    assert_eq!(syncs(&machine), before + 1);
    assert_eq!([texts(&group).await, texts(&other).await], [["one"], ["two"]]);
}

#[tokio::test]
async fn each_caller_gets_the_ids_of_its_own_messages() {
    let (_, _, group) = alices_club().await;
    let shapes = [(1, 0), (0, 9), (3, 5), (1020, 1), (2, 2), (1, MAX_MESSAGE_BYTES), (1500, 200)];
    let publish = |(n, (count, size)): (u8, (usize, usize))| {
        let group = group.clone();
        let bodies = vec![vec![n; size]; count];
        async move {
            let ids = group.publish_batch(&bodies).await.unwrap();
            assert!(ids.len() == count && ids.is_sorted());
            Vec::from_iter(ids.into_iter().zip(bodies))
        }
    };
    let calls = JoinSet::from_iter((0..).zip(shapes.repeat(2)).map(publish));
    let mut sent = calls.join_all().await.concat();
    sent.sort();
    assert!(walk(group.messages()).await.into_iter().map(|m| (m.id, m.body)).eq(sent));
}

#[tokio::test]
async fn a_message_does_not_overtake_an_exclusion() {
    let (_, _, group) = alices_club().await;
    let carol = Machine::new(CAROL).open().await;
    let before = begin(group.publish("before"));
    let exclusion = begin(group.exclude([id(CAROL)]));
    let after = begin(group.publish("after"));
    tokio::try_join!(before, exclusion, after).unwrap();
    assert_eq!(texts(&group).await, ["before", "after"]);
    assert_eq!(texts(&hand(&group, &carol).await).await, ["before"]);
}

#[tokio::test]
async fn a_caller_who_gives_up_holds_nobody_back() {
    let (_, _, group) = alices_club().await;
    let first = begin(group.publish("one"));
    let second = begin(group.publish("two"));
    drop(first);
    let id = second.await.unwrap();
    assert_eq!(group.message(id).await.unwrap().body, b"two");
}

#[tokio::test]
async fn callers_hear_of_a_node_that_closes_before_their_turn() {
    let (machine, node, group) = alices_club().await;
    let closing = begin(node.close());
    // The first step lets earlier calls finish, and the second frees the folder.
    group.status().await.unwrap();
    let ((), one, two) = tokio::join!(biased; closing, group.publish("one"), group.publish("two"));
    assert!(matches!((one, two), (Err(Error::Closed), Err(Error::Closed))));
    assert!(texts(&only_group(&machine.open().await).await).await.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn no_caller_on_another_thread_is_left_waiting_by_a_close() {
    for _ in 0..100 {
        let (_, node, group) = alices_club().await;
        node.close().await;
        // The first call to arrive ends the node's task, while other threads are still queueing
        // theirs.
        let publish = |_| {
            let group = group.clone();
            async move { group.publish(vec![0; MAX_MESSAGE_BYTES]).await }
        };
        let calls = JoinSet::from_iter((0..16).map(publish)).join_all();
        let answers = timeout(Duration::from_secs(60), calls).await.expect("a call hangs");
        assert!(answers.iter().all(|answer| matches!(answer, Err(Error::Closed))));
    }
}
