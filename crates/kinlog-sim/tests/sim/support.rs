//! Helpers that many of these tests share.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog::{
    Account, Change, Changes, Connection, Error, EventKind, EventOptions, GroupId, PeerState,
    Phrase, Role, StorageErrorKind,
};
use kinlog_core::sync::frame::Message;
use kinlog_core::{Entry, UnverifiedEntry};
use kinlog_sim::world::{Sent, World};

pub(crate) const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

pub(crate) const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// `KINLOG_SEEDS=N` runs the seeded tests under N seeds each.
pub(crate) fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("KINLOG_SEEDS").map_or(default, |n| n.parse().unwrap())
}

/// Checks that a call failed because its node could not sync the log, and has stopped.
#[track_caller]
pub(crate) fn assert_sync_failed<T: std::fmt::Debug>(result: Result<T, Error>) {
    match result {
        Err(Error::Storage(error)) => assert_eq!(error.kind(), StorageErrorKind::SyncFailed),
        other => panic!("expected a failed sync, found {other:?}"),
    }
}

/// Publishes entries of one message each, of this many KiB.
pub(crate) async fn fill(world: &World, at: usize, group: GroupId, entries: usize, kib: usize) {
    for _ in 0..entries {
        world.publish(at, group, vec![b'.'; kib << 10]).await;
    }
}

/// Links machines, and waits until the links are idle.
pub(crate) async fn link(world: &World, pairs: &[(usize, usize)]) {
    for &(from, to) in pairs {
        world.connect(from, to).await;
    }
    world.pass(secs(2)).await;
}

pub(crate) async fn state(
    world: &World,
    at: usize,
    group: GroupId,
    of: usize,
) -> Option<PeerState> {
    world.peer(at, group, of).await.map(|peer| peer.state)
}

pub(crate) async fn connection(world: &World, at: usize, to: usize) -> Option<Connection> {
    let connections = world.node(at).connections().await.unwrap();
    connections.into_iter().find(|connection| connection.peer == world.id(to))
}

pub(crate) async fn role(world: &World, at: usize, group: GroupId) -> Option<Role> {
    world.node(at).group(group).await.ok()?.status().await.unwrap().role
}

/// The machines that machine `at` reports as online.
pub(crate) async fn online(world: &World, at: usize, group: GroupId) -> BTreeSet<usize> {
    let members = world.group(at, group).await.members().await.unwrap();
    let shown = |&n: &usize| members.iter().any(|m| m.online && m.id == world.id(n));
    (0..world.machines.len()).filter(shown).collect()
}

/// The changes that have been reported and not yet read.
pub(crate) async fn drain(changes: &mut Changes) -> Vec<Change> {
    let mut all = Vec::new();
    while let Ok(Some(change)) = tokio::time::timeout(millis(1), changes.next()).await {
        all.push(change);
    }
    all
}

/// The entries on a machine's disk, in the order in which it took them.
pub(crate) fn log(world: &World, at: usize) -> Vec<Entry> {
    world.machines[at].disk.entries().unwrap()
}

/// The entries that one route has carried, in order.
pub(crate) fn carried(world: &World, from: usize, to: usize) -> Vec<Entry> {
    let frames = world.net.transcript(from, to);
    frames
        .iter()
        .flat_map(Sent::entries)
        .map(|bytes| UnverifiedEntry::decode(bytes).map(UnverifiedEntry::assume_verified).unwrap())
        .collect()
}

/// The messages that were sent on one route, without the greetings.
pub(crate) fn said(world: &World, from: usize, to: usize) -> Vec<Message> {
    let frames = world.net.transcript(from, to);
    frames.iter().filter_map(|frame| Some(frame.message()?.1)).collect()
}

pub(crate) fn only_heartbeats(messages: &[Message]) -> bool {
    !messages.is_empty() && messages.iter().all(Message::is_ack)
}

/// Gives both routes between two machines this rate, a round trip of 200 ms, and a deep queue.
pub(crate) fn throttle(world: &World, a: usize, b: usize, kbit: usize) {
    world.net.set_both(a, b, |route| {
        route.delay = millis(100);
        route.bytes_per_second = Some(kbit * 125);
        route.queue_bytes = Some(8 << 20);
    });
}

/// The machines that are members of a group, in the view of machine `at`.
pub(crate) async fn members(world: &World, at: usize, group: GroupId) -> Vec<usize> {
    let members = world.group(at, group).await.members().await.unwrap();
    (0..world.machines.len()).filter(|&n| members.iter().any(|it| it.id == world.id(n))).collect()
}

/// The phrase of the tests' account.
pub(crate) fn phrase() -> Phrase {
    Phrase::from_entropy([7; 16])
}

pub(crate) async fn account(world: &World, at: usize) -> Account {
    world.node(at).account().await.unwrap().unwrap()
}

/// Links machine `new` to the account of machine `old`, and waits until the link has closed.
pub(crate) async fn link_device(world: &World, old: usize, new: usize) {
    let token = account(world, old).await.invite().await.unwrap();
    world.node(new).join_account(&token.expose().parse().unwrap()).await.unwrap();
    world.pass(millis(1)).await;
}

/// Starts machines that trust nobody, and keep no link.
pub(crate) async fn strangers<const N: usize>(world: &mut World) -> [usize; N] {
    let mut all = [0; N];
    for machine in &mut all {
        *machine = world.add(|settings| settings.auto_dial(false)).await;
    }
    all
}

/// Every event that a machine has had so far.
pub(crate) async fn events(world: &World, at: usize) -> Vec<EventKind> {
    let mut events = world.node(at).events_with(EventOptions::new()).await.unwrap();
    let mut all = Vec::new();
    while let Some(event) = events.next_ready().await.unwrap() {
        all.push(event.kind);
    }
    all
}
