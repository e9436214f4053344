//! Calls that are dropped or fail halfway, and nodes that are dropped or panic.

use std::sync::{Mutex, mpsc};
use std::task::{Context, Waker};

use kinlog::{Error, ExcludeOptions, Node, StorageErrorKind, Task};

use crate::machine::{Machine, pass};
use crate::support::*;

/// Polls a call once, which starts it, and drops it.
fn start_and_drop(call: impl Future) {
    assert!(Box::pin(call).as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_exclusion_from_all_groups_reaches_every_one_even_if_the_node_is_closed() {
    let machine = Machine::new(ALICE);
    let node = machine.open().await;
    for _ in 0..20 {
        club(&node).await;
    }
    start_and_drop(node.exclude_from_all([id(CAROL)], ExcludeOptions::new()));
    node.close().await;
    for group in machine.open().await.groups().await.unwrap() {
        assert!(group.members().await.unwrap().len() == 2 && settled(&group).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_of_several_steps_runs_to_its_end() {
    let (_, node, group) = alices_club().await;
    let second = std::time::Duration::from_secs(1);
    start_and_drop(
        group.exclude_with([id(BOB), id(CAROL)], ExcludeOptions::new().sync_first(second)),
    );
    pass(second).await;
    assert_eq!(group.members().await.unwrap().len(), 1);

    group.publish_batch(vec![vec![0; 200_000]; 5]).await.unwrap();
    group.leave().await.unwrap();
    start_and_drop(node.forget(group.id()));
    pass(second).await;
    assert!(node.groups().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_exclusion_that_fails_halfway_says_whether_it_is_written() {
    for (room, is_written) in [(10, false), (500, true)] {
        let (machine, _node, group) = alices_club().await;
        machine.leave_room(room);
        let Err(Error::Storage(error)) = group.exclude([id(CAROL)]).await else { panic!("{room}") };
        assert_eq!((error.kind(), error.change_is_written()), (StorageErrorKind::Full, is_written));
        assert_eq!(error.to_string().contains("is written"), is_written);
        assert_eq!(group.members().await.unwrap().len() == 2, is_written);
    }
}

#[tokio::test]
async fn a_panic_in_the_engine_is_not_a_clean_close() {
    let dir = tempfile::tempdir().unwrap();
    let node = Node::open(dir.path()).await.unwrap();
    let group = club(&node).await;
    let mut events = node.events_with(kinlog::EventOptions::new().from_now()).await.unwrap();
    let errors = [
        node.change_policy(|_| panic!("on purpose")).await.err(),
        Some(node.stopped().await),
        group.publish("hello").await.err(),
        events.next().await.err(),
    ];
    assert!(errors.iter().all(|error| matches!(error, Some(Error::Panicked))), "{errors:?}");
    assert_eq!(Node::open(dir.path()).await.unwrap().groups().await.unwrap().len(), 1);
}

#[tokio::test]
async fn dropping_the_last_handle_does_not_wait_for_the_node_and_the_folder_opens_again() {
    let dir = tempfile::tempdir().unwrap();
    let node = Node::open(dir.path()).await.unwrap();
    let (entered, has_entered) = tokio::sync::oneshot::channel();
    let (release, released) = mpsc::channel::<()>();
    start_and_drop(node.change_policy(move |_| {
        entered.send(()).unwrap();
        released.recv_timeout(std::time::Duration::from_secs(60)).expect("the drop has blocked");
    }));
    has_entered.await.unwrap();
    drop(node);
    release.send(()).unwrap();
    Node::open(dir.path()).await.unwrap().close().await;
}

#[tokio::test]
async fn an_index_that_was_rebuilt_while_the_node_ran_is_kept() {
    let dir = tempfile::tempdir().unwrap();
    for rebuilds in 1..=2 {
        let node = Node::open(dir.path()).await.unwrap();
        club(&node).await.publish_batch(vec![vec![0; 200_000]; 5]).await.unwrap();
        for _ in 0..rebuilds {
            node.verify().await.unwrap();
        }
        node.close().await;
        assert!(!dir.path().join("index.new").exists());

        let tasks = std::sync::Arc::new(Mutex::new(Vec::<Task>::new()));
        let seen = tasks.clone();
        let builder =
            Node::builder(dir.path()).on_progress(move |at| seen.lock().unwrap().push(at.task));
        builder.open().await.unwrap().close().await;
        assert_eq!(*tasks.lock().unwrap(), []);
    }
}
