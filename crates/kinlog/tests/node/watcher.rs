//! The watcher, on paused time.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog::{Builder, Error, ExcludeOptions, Group, Node};

use crate::machine::{Machine, pass};
use crate::support::*;

const TICK: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Alice's group, in which she has excluded Carol but has not started the new epoch.
async fn abandoned() -> (Machine, Node, Group) {
    let (machine, node, group) = alices_club().await;
    group.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    (machine, node, group)
}

/// Bob's node, which has just heard of the exclusion.
async fn told(
    alices: &Group,
    machine: &Machine,
    settings: fn(Builder) -> Builder,
) -> (Node, Group) {
    let bob = machine.open_with(settings).await.unwrap();
    let group = hand(alices, &bob).await;
    (bob, group)
}

/// The seconds until the node next syncs its log. No call is made on it meanwhile, so only a timer
/// can wake it.
async fn seconds_until_it_writes(machine: &Machine) -> u32 {
    let before = machine.durable();
    for seconds in 1..100 {
        pass(SECOND).await;
        if machine.durable() != before {
            return seconds;
        }
    }
    panic!("the watcher never fired");
}

fn ten_seconds(builder: Builder) -> Builder {
    builder.watcher_timeouts(10 * SECOND, 10 * SECOND)
}

#[tokio::test(start_paused = true)]
async fn a_plain_member_finishes_at_a_random_time_within_the_bounds() {
    let (_, _, alices) = abandoned().await;
    let settings: [fn(Builder) -> Builder; 2] =
        [|b| b, |b| b.watcher_timeouts(40 * SECOND, 50 * SECOND)];
    for (settings, bounds) in settings.into_iter().zip([6..=30, 41..=50]) {
        let mut waits = BTreeSet::new();
        for seed in 0..20 {
            let machine = Machine::new(BOB);
            machine.state().seed = seed;
            let (_bob, bobs) = told(&alices, &machine, settings).await;
            waits.insert(seconds_until_it_writes(&machine).await);
            assert!(settled(&bobs).await);
        }
        assert!(waits.iter().all(|wait| bounds.contains(wait)), "{waits:?}");
        assert!(waits.len() > 3, "the wait is hardly random: {waits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_is_off_or_excluded_writes_nothing() {
    let (_, _, alices) = abandoned().await;
    let (_, bobs) = told(&alices, &Machine::new(BOB), |builder| builder.watcher(false)).await;
    let (_, carols) = told(&alices, &Machine::new(CAROL), |builder| builder).await;
    let before = kinds(&bobs).await;
    pass(DAY).await;
    assert_eq!([kinds(&bobs).await, kinds(&carols).await], [before.clone(), before]);
    assert!(bobs.repair().await.unwrap() > 0);
    assert!(settled(&bobs).await);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_stands_down_when_another_member_finishes() {
    let (_, _, alices) = abandoned().await;
    let (bob, bobs) = told(&alices, &Machine::new(BOB), ten_seconds).await;
    pass(9 * SECOND).await;
    alices.repair().await.unwrap();
    hand(&alices, &bob).await;

    // The next exclusion gets a whole wait of its own, not the rest of the last one.
    alices.add([id(DAVE)]).await.unwrap();
    alices.exclude_with([id(DAVE)], ExcludeOptions::new().defer(true)).await.unwrap();
    hand(&alices, &bob).await;
    pass(10 * SECOND - TICK).await;
    assert_eq!(kinds(&bobs).await, kinds(&alices).await);
    pass(2 * TICK).await;
    assert!(settled(&bobs).await);
}

#[tokio::test(start_paused = true)]
async fn further_exclusions_do_not_postpone_the_watcher() {
    let (_, _, alices) = alices_club().await;
    alices.add((100..110).map(id)).await.unwrap();
    let (bob, bobs) = told(&alices, &Machine::new(BOB), ten_seconds).await;
    for who in 100..110 {
        alices.exclude_with([id(who)], ExcludeOptions::new().defer(true)).await.unwrap();
        assert!(!settled(&hand(&alices, &bob).await).await);
        pass(SECOND).await;
    }
    pass(TICK).await;
    assert!(settled(&bobs).await);
}

#[tokio::test(start_paused = true)]
async fn a_failed_repair_is_retried_with_back_off() {
    let (_, _, alices) = abandoned().await;
    let machine = Machine::new(BOB);
    let (_, bobs) = told(&alices, &machine, ten_seconds).await;
    machine.leave_room(0);
    pass(600 * SECOND).await;
    assert!(!settled(&bobs).await);
    let tries = machine.state().refusals.clone();
    let gaps = Vec::from_iter(tries.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()));
    assert_eq!(gaps[..4], [250, 500, 1000, 2000]);
    assert_eq!(gaps.last(), Some(&60_000));

    machine.state().capacity = None;
    assert!(seconds_until_it_writes(&machine).await <= 60);
    let status = bobs.status().await.unwrap();
    assert_eq!((status.settled, status.epochs), (true, 2));
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_the_interrupted_writer_does_not_wait() {
    let (alices_machine, alice, alices) = abandoned().await;
    let bobs_machine = Machine::new(BOB);
    let (bob, _) = told(&alices, &bobs_machine, ten_seconds).await;
    alice.close().await;
    bob.close().await;

    let alice = alices_machine.open_with(ten_seconds).await.unwrap();
    let bob = bobs_machine.open_with(ten_seconds).await.unwrap();
    pass(TICK).await;
    assert!(settled(&group_at(&alices_machine, alices_machine.durable()).await).await);
    assert_eq!(seconds_until_it_writes(&bobs_machine).await, 10);
    drop((alice, bob));
}

#[tokio::test(start_paused = true)]
async fn a_deferred_exclusion_waits_for_its_writers_own_watcher() {
    let machine = Machine::new(ALICE);
    let group = club(&machine.open_with(ten_seconds).await.unwrap()).await;
    group.exclude_with([id(CAROL)], ExcludeOptions::new().defer(true)).await.unwrap();
    pass(TICK).await;
    assert_eq!(seconds_until_it_writes(&machine).await, 10);
    assert!(settled(&group).await);
}

#[tokio::test]
async fn bounds_that_make_no_sense_are_refused() {
    for (low, high) in [(2 * SECOND, SECOND), (SECOND, Duration::MAX)] {
        let opened =
            Machine::new(BOB).open_with(|builder| builder.watcher_timeouts(low, high)).await;
        assert!(matches!(opened, Err(Error::InvalidArgument(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_watching_node_prepares_its_secrets_unasked_in_format_1() {
    let dir = tempfile::tempdir().unwrap();
    let node = kinlog::Node::open(dir.path()).await.unwrap();
    let format_1 = kinlog::GroupOptions::new().format(kinlog::Format::V1);
    let group = node.create_group_with("club", format_1).await.unwrap();
    group.add((8..110).map(id)).await.unwrap();
    node.close().await;

    for (watcher, left) in [(false, 102), (true, 0)] {
        let node = kinlog::Node::builder(dir.path()).watcher(watcher).open().await.unwrap();
        assert_eq!(kinlog::seams::cold_members(&node, group.id()).await.unwrap(), 102);
        pass(Duration::from_secs(2)).await;
        assert_eq!(kinlog::seams::cold_members(&node, group.id()).await.unwrap(), left);
        node.close().await;
    }
}
