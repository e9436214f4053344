//! Calls that are cancelled, or whose process dies.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use kinlog::ExcludeOptions;

use crate::machine::{Machine, pass};
use crate::support::*;

/// Drops a call once it has been polled this many times, and then waits until the node is idle.
async fn cancel_after<T>(mut polls: usize, call: impl Future<Output = T>) -> Option<T> {
    let result = {
        let mut call = pin!(call);
        poll_fn(|context| {
            polls -= 1;
            match call.as_mut().poll(context) {
                Poll::Ready(value) => Poll::Ready(Some(value)),
                Poll::Pending if polls == 0 => Poll::Ready(None),
                Poll::Pending => Poll::Pending,
            }
        })
        .await
    };
    pass(Duration::from_secs(1)).await;
    result
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_exclusion_runs_to_its_end() {
    let mut members_left = Vec::new();
    for polls in 1.. {
        let (machine, _, group) = alices_club().await;
        if cancel_after(polls, group.exclude([id(CAROL)])).await.is_some() {
            break;
        }
        let status = group.status().await.unwrap();
        assert!(status.settled, "cancelled after {polls} polls");
        assert_eq!(group_at(&machine, machine.durable()).await.status().await.unwrap(), status);
        members_left.push(status.members);
    }
    members_left.dedup();
    assert_eq!(members_left, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_publish_leaves_others_their_own_ids() {
    let (_, _, group) = alices_club().await;
    let cancelled = cancel_after(1, group.publish_batch(["one", "two"]));
    let (cancelled, kept) = tokio::join!(biased; cancelled, group.publish("three"));
    assert!(cancelled.is_none());
    assert_eq!(texts(&group).await, ["one", "two", "three"]);
    assert_eq!(walk(group.messages()).await[2].id, kept.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_import_runs_to_its_end() {
    let (_, _, alices) = alices_club().await;
    alices.publish_batch(["one", "two"]).await.unwrap();
    let bob = Machine::new(BOB).open().await;
    assert!(cancel_after(1, import(&bob, &bundle(&alices).await)).await.is_none());
    let bobs = only_group(&bob).await;
    assert_eq!(kinds(&bobs).await, kinds(&alices).await);
    assert_eq!(texts(&bobs).await, ["one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_export_runs_to_its_end() {
    let (_, _, group) = alices_club().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let export = group.export(file.reopen().unwrap(), kinlog::ExportOptions::new());
    assert!(cancel_after(1, export).await.is_none());
    assert_eq!(std::fs::read(file).unwrap(), bundle(&group).await);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_read_loses_no_page() {
    let (_, _, group) = alices_club().await;
    group.publish("hello").await.unwrap();
    let mut pages = group.messages();
    assert!(cancel_after(1, pages.next_page()).await.is_none());
    assert_eq!(walk(pages).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_does_not_keep_a_dropped_node_open() {
    let dir = tempfile::tempdir().unwrap();
    let open = || kinlog::Node::builder(&dir).identity(identity(ALICE)).open();
    let many = Vec::from_iter((100..2100).map(id));
    let group = club(&open().await.unwrap()).await;
    {
        let mut add = pin!(group.add(many));
        poll_fn(|context| Poll::Ready(add.as_mut().poll(context).is_ready())).await;
    }
    drop(group);
    open().await.unwrap();
}

#[tokio::test]
async fn closing_lets_the_calls_already_made_finish() {
    let (machine, node, group) = alices_club().await;
    let (excluded, published, ()) =
        tokio::join!(biased; group.exclude([id(CAROL)]), group.publish("last"), node.close());
    excluded.unwrap();
    published.unwrap();
    let group = only_group(&machine.open().await).await;
    assert_eq!((group.members().await.unwrap().len(), settled(&group).await), (2, true));
    assert_eq!(texts(&group).await, ["last"]);
    assert!(texts(&joined(&group, CAROL).await).await.is_empty(), "the calls ran out of order");
}

#[tokio::test]
async fn repeating_an_exclusion_finishes_it_after_a_crash_at_any_write() {
    repeat_an_exclusion_after_each_write(kinlog::Format::V1, "re-add").await;
    repeat_an_exclusion_after_each_write(kinlog::Format::V2, "tree-nodes").await;
}

/// `third` is the kind of entry that follows the `epoch-init`, and does not finish the exclusion.
async fn repeat_an_exclusion_after_each_write(format: kinlog::Format, third: &str) {
    let machine = Machine::new(ALICE);
    let options = kinlog::GroupOptions::new().format(format);
    let group = machine.open().await.create_group_with("club", options).await.unwrap();
    // There are enough members for a tree or for several `re-add` entries, with Dave's key in the last.
    group.add([BOB, CAROL].into_iter().chain(100..400).map(id)).await.unwrap();
    group.add([id(DAVE)]).await.unwrap();
    let before = machine.state().appends.len();
    group.exclude([id(CAROL)]).await.unwrap();
    let whole = kinds(&group).await;
    let ends = machine.state().appends[before..].to_vec();

    let mut dangling = Vec::new();
    for len in ends.into_iter().flat_map(|end| [end - 1, end]) {
        let group = group_at(&machine, len).await;
        if !settled(&group).await {
            dangling.extend(kinds(&group).await.pop());
        }
        group.exclude([id(CAROL)]).await.unwrap();
        assert!(settled(&group).await);
        assert_eq!(kinds(&group).await, whole, "cut at {len}");
        group.publish("next").await.unwrap();
        assert_eq!(texts(&joined(&group, DAVE).await).await, ["next"]);
    }
    dangling.dedup();
    assert_eq!(dangling, ["exclude-member", "epoch-init", third]);
}

#[tokio::test]
async fn publishing_into_a_dangling_exclusion_first_finishes_it() {
    let (_, alice, alices) = alices_club().await;
    alices.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    let bobs = joined(&alices, BOB).await;
    assert!(!settled(&bobs).await);
    bobs.publish("not for Carol").await.unwrap();
    assert_eq!(count(&bobs, "epoch-init").await, 2);
    assert_eq!(texts(&hand(&bobs, &alice).await).await, ["not for Carol"]);
    assert!(texts(&joined(&bobs, CAROL).await).await.is_empty());
}
