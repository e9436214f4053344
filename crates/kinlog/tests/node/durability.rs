//! When a node syncs its log, that it answers no call before then, and what it does when the disk
//! fails.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use kinlog::StorageErrorKind::{Full, SyncFailed};
use kinlog::{ExcludeOptions, Group};

use crate::machine::Machine;
use crate::support::*;

/// Notes how much of the log is durable at the very moment when a caller is woken.
struct DurabilityWaker {
    machine: Machine,
    durable: Arc<AtomicUsize>,
    caller: Waker,
}

impl Wake for DurabilityWaker {
    fn wake(self: Arc<Self>) {
        self.durable.store(self.machine.durable(), Ordering::SeqCst);
        self.caller.wake_by_ref();
    }
}

/// A call's result, and the group as a power cut at the moment of its answer would leave it.
async fn cut_at_answer<T>(machine: &Machine, call: impl Future<Output = T>) -> (T, Group) {
    let mut call = pin!(call);
    let durable = Arc::new(AtomicUsize::new(0));
    let answer = poll_fn(|context| {
        let caller = context.waker().clone();
        let witness =
            DurabilityWaker { machine: machine.clone(), durable: durable.clone(), caller };
        call.as_mut().poll(&mut Context::from_waker(&Arc::new(witness).into()))
    });
    (answer.await, group_at(machine, durable.load(Ordering::SeqCst)).await)
}

#[tokio::test]
async fn nothing_is_acknowledged_before_its_sync() {
    let (machine, alice, group) = alices_club().await;
    let (_, survivor) = cut_at_answer(&machine, group.publish("mine")).await;
    assert_eq!(texts(&survivor).await, ["mine"]);

    let (_, survivor) = cut_at_answer(&machine, group.exclude([id(CAROL)])).await;
    let status = survivor.status().await.unwrap();
    assert_eq!((status.members, status.settled), (2, true));

    let bobs = joined(&group, BOB).await;
    bobs.publish("his").await.unwrap();
    let (_, survivor) = cut_at_answer(&machine, import(&alice, &bundle(&bobs).await)).await;
    assert_eq!(texts(&survivor).await, ["mine", "his"]);
}

#[tokio::test]
async fn a_reader_sees_nothing_before_its_sync() {
    let (machine, _, group) = alices_club().await;
    let mut pages = group.messages();
    let read = cut_at_answer(&machine, pages.next_page());
    let (_, (page, survivor)) = tokio::join!(biased; group.publish("hello"), read);
    assert_eq!(page.unwrap().unwrap().messages.len(), 1);
    assert_eq!(texts(&survivor).await, ["hello"]);
}

#[tokio::test]
async fn a_lone_publish_costs_one_sync_and_a_query_none() {
    let (machine, _, group) = alices_club().await;
    let before = syncs(&machine);
    group.publish("hello").await.unwrap();
    assert_eq!(texts(&group).await, ["hello"]);
    assert!(settled(&group).await);
    assert_eq!(syncs(&machine), before + 1);
}

#[tokio::test]
async fn a_calls_own_entry_is_durable_before_the_rest() {
    let (machine, _, group) = alices_club().await;
    let before = syncs(&machine);
    group.exclude([id(CAROL)]).await.unwrap();
    let [first, second] = machine.state().syncs[before..].try_into().unwrap();
    assert_eq!(kinds(&group_at(&machine, first).await).await.last().unwrap(), "exclude-member");
    assert!(settled(&group_at(&machine, second).await).await);
}

#[tokio::test]
async fn a_full_disk_loses_nothing_wherever_it_strikes() {
    let mut untouched = 0;
    let mut dangling = 0;
    for room in (0..).step_by(61) {
        let (machine, _, group) = alices_club().await;
        group.publish("kept").await.unwrap();
        machine.leave_room(room);
        let result = group.exclude([id(CAROL)]).await;
        if result.is_ok() {
            break;
        }
        assert_eq!(storage_error(result), Full);
        let status = group.status().await.unwrap();
        let on_disk = group_at(&machine, machine.durable()).await;
        assert_eq!(status, on_disk.status().await.unwrap(), "memory is ahead of the disk");
        assert_eq!(kinds(&group).await, kinds(&on_disk).await);
        *if status.settled { &mut untouched } else { &mut dangling } += 1;

        machine.state().capacity = None;
        group.exclude([id(CAROL)]).await.unwrap();
        group.publish("next").await.unwrap();
        let bobs = joined(&group_at(&machine, machine.durable()).await, BOB).await;
        assert_eq!(texts(&bobs).await, ["kept", "next"]);
        let status = bobs.status().await.unwrap();
        assert_eq!((status.members, status.settled, status.forked), (2, true, vec![]));
    }
    assert!(untouched > 0 && dangling > 0, "both of the call's commits must have failed");
}

#[tokio::test]
async fn a_message_that_did_not_fit_is_never_seen() {
    let (machine, _, group) = alices_club().await;
    machine.leave_room(20);
    let (published, seen) = tokio::join!(biased; group.publish("too much"), texts(&group));
    assert_eq!(storage_error(published), Full);
    assert!(seen.is_empty());

    machine.state().capacity = None;
    group.publish("fits").await.unwrap();
    assert_eq!(texts(&joined(&group, BOB).await).await, ["fits"]);
}

#[tokio::test]
async fn an_import_that_did_not_fit_can_be_repeated() {
    let (_, _, alices) = alices_club().await;
    alices.publish("hello").await.unwrap();
    let bundle = bundle(&alices).await;
    let machine = Machine::new(BOB);
    let bob = machine.open().await;
    machine.leave_room(bundle.len() / 2);
    assert_eq!(storage_error(import(&bob, &bundle).await), Full);
    assert!(bob.groups().await.unwrap().is_empty());

    machine.state().capacity = None;
    import(&bob, &bundle).await.unwrap();
    assert_eq!(texts(&only_group(&bob).await).await, ["hello"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_stops_the_node_for_good() {
    let (machine, node, group) = alices_club().await;
    group.publish("kept").await.unwrap();
    machine.state().sync_fails = true;
    let deferred = group.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true));
    assert_eq!(storage_error(deferred.await), SyncFailed);

    // A disk that has failed one sync may well report success for the next.
    machine.state().sync_fails = false;
    let log = machine.state().log.clone();
    assert_eq!(storage_error(group.status().await), SyncFailed);
    assert_eq!(storage_error(group.publish("refused").await), SyncFailed);
    assert_eq!(storage_error(Err::<(), _>(node.stopped().await)), SyncFailed);
    node.close().await;
    assert_eq!(machine.state().log, log);

    let group = only_group(&machine.open().await).await;
    assert_eq!(texts(&group).await, ["kept"]);
    assert_eq!(group.members().await.unwrap().len(), 3);
}
