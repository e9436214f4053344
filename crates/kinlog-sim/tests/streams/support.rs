//! Helpers that read events, carry bundles and set up a pool of replicas.

use std::io::Cursor as Bytes;
use std::time::Duration;

use kinlog::{
    Builder, Event, EventKind, EventOptions, EventType, Events, ExportOptions, GroupId, History,
    MessageId, Replicas,
};
use kinlog_core::entry::Kind;
use kinlog_sim::world::World;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const DAY: Duration = Duration::from_secs(86_400);
/// The monitor's period, wherever there is a pool.
pub(crate) const PASS: Duration = Duration::from_millis(500);

/// Reads every event that is ready.
pub(crate) async fn drain(events: &mut Events) -> Vec<Event> {
    let mut all = Vec::new();
    while let Some(event) = events.next_ready().await.unwrap() {
        all.push(event);
    }
    all
}

pub(crate) async fn read(world: &World, at: usize, options: EventOptions) -> Vec<Event> {
    drain(&mut world.node(at).events_with(options).await.unwrap()).await
}

pub(crate) async fn history(world: &World, at: usize) -> Vec<Event> {
    read(world, at, EventOptions::new()).await
}

pub(crate) async fn of_type(world: &World, at: usize, wanted: EventType) -> Vec<EventKind> {
    let events = read(world, at, EventOptions::new().types([wanted])).await;
    events.into_iter().map(|event| event.kind).collect()
}

pub(crate) async fn from_now(world: &World, at: usize) -> Events {
    world.node(at).events_with(EventOptions::new().from_now()).await.unwrap()
}

/// The bodies of those events that are messages.
pub(crate) fn texts(events: &[Event]) -> Vec<String> {
    let text = |event: &Event| match &event.kind {
        EventKind::Message(message) => Some(String::from_utf8_lossy(&message.body).into()),
        _ => None,
    };
    events.iter().filter_map(text).collect()
}

pub(crate) fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// Carries a bundle in one direction only, so that its exporter learns nothing.
pub(crate) async fn carry(world: &World, group: GroupId, from: usize, to: usize) {
    let group = world.group(from, group).await;
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    world.node(to).import(Bytes::new(bundle)).await.unwrap();
}

/// Four members, of whom 0 and 1 are admins and 0 is the senior.
pub(crate) async fn two_admins(world: &mut World) -> GroupId {
    let group = world.found(4).await;
    world.group(0, group).await.promote([world.id(1)]).await.unwrap();
    for other in 1..4 {
        carry(world, group, 0, other).await;
    }
    group
}

/// Member 1 holds the message "late", which arrived after it had excluded its author. Only 0 knows of the
/// entry that makes that exclusion void.
pub(crate) async fn with_a_message_that_has_never_shown(world: &mut World) -> GroupId {
    let group = two_admins(world).await;
    world.publish(2, group, "late").await;
    exclude(world, group, 1, 2).await;
    exclude(world, group, 0, 1).await;
    carry(world, group, 2, 3).await;
    carry(world, group, 3, 1).await;
    group
}

pub(crate) async fn exclude(world: &World, group: GroupId, by: usize, who: usize) {
    world.group(by, group).await.exclude([world.id(who)]).await.unwrap();
}

/// Members that monitor quickly, and have no links. Machine 0 is the only admin.
pub(crate) async fn members(world: &mut World, count: usize) -> GroupId {
    world.found_with(count, |settings| settings.monitor_every(PASS)).await
}

/// Starts a replica that serves machine 0.
pub(crate) async fn add_replica(world: &mut World, set: impl FnOnce(Builder) -> Builder) -> usize {
    let served = world.id(0);
    world.add(|settings| set(settings.replica_for([served]).monitor_every(PASS))).await
}

/// Makes machine 0 set a pool. Returns the replicas in the group's order of preference.
pub(crate) async fn name_pool(
    world: &World,
    group: GroupId,
    pool: &[usize],
    copies: u16,
) -> Vec<usize> {
    let addresses = pool.iter().map(|&replica| world.address(replica));
    world.group(0, group).await.set_replicas(addresses, copies).await.unwrap();
    let ranked = view(world, 0, group).await.pool;
    ranked.iter().map(|replica| number_of(world, replica)).collect()
}

/// Members with a pool of new replicas, of which all have heard. The members have no link.
pub(crate) async fn pooled(
    world: &mut World,
    count: usize,
    replicas: usize,
    copies: u16,
) -> (GroupId, Vec<usize>) {
    let group = members(world, count).await;
    let mut pool = Vec::new();
    for _ in 0..replicas {
        pool.push(add_replica(world, |settings| settings).await);
    }
    let ranked = name_pool(world, group, &pool, copies).await;
    for member in 1..count {
        carry(world, group, 0, member).await;
    }
    world.pass(5 * SECOND).await;
    (group, ranked)
}

pub(crate) async fn view(world: &World, at: usize, group: GroupId) -> Replicas {
    world.group(at, group).await.replicas().await.unwrap()
}

/// The replicas that a machine has chosen, in order.
pub(crate) async fn in_use(world: &World, at: usize, group: GroupId) -> Vec<usize> {
    let pool = view(world, at, group).await.pool;
    pool.iter().filter(|replica| replica.in_use).map(|replica| number_of(world, replica)).collect()
}

/// Waits until a machine lists a message.
pub(crate) async fn arrives(world: &World, at: usize, group: GroupId, text: &str) {
    let listed = async || world.texts(at, group).await.iter().any(|listed| listed == text);
    world.within(10 * SECOND, &format!("`{text}` reaches {at}"), listed).await;
}

/// What a machine says of each of its faults.
pub(crate) async fn faults(world: &World, at: usize) -> Vec<String> {
    world.node(at).faults().await.unwrap().iter().map(ToString::to_string).collect()
}

pub(crate) async fn member_count(world: &World, at: usize, group: GroupId) -> usize {
    world.group(at, group).await.status().await.unwrap().members
}

pub(crate) async fn holds_group(world: &World, at: usize, group: GroupId) -> bool {
    world.node(at).group(group).await.is_ok()
}

/// As [`World::run`], for a story that takes up to some years.
pub(crate) fn run_for_years(seed: u64, test: impl AsyncFnOnce(&mut World)) {
    World::run_within(2000 * DAY, seed, test);
}

pub(crate) async fn ends(world: &World, at: usize, group: GroupId) -> History {
    world.group(at, group).await.history()
}

pub(crate) async fn say(world: &World, at: usize, group: GroupId, text: &str) -> MessageId {
    world.group(at, group).await.publish(text).await.unwrap()
}

/// How many message entries a machine's log has with a payload, and how many without.
pub(crate) fn stored(world: &World, at: usize) -> (usize, usize) {
    let entries = world.machines[at].disk.entries().unwrap();
    let messages = entries.iter().filter(|entry| entry.header().kind == Kind::MESSAGE);
    let (stubs, whole): (Vec<_>, Vec<_>) = messages.partition(|entry| entry.is_stub());
    (whole.len(), stubs.len())
}

pub(crate) async fn missing(world: &World, at: usize, group: GroupId) -> u64 {
    world.group(at, group).await.status().await.unwrap().missing_entries
}

/// Starts a machine, has machine 0 add it, and hands it the group through machine `from`.
pub(crate) async fn newcomer(world: &mut World, group: GroupId, from: usize) -> usize {
    let new = world.add_friends(1, |settings| settings).await.start;
    world.group(0, group).await.add([world.id(new)]).await.unwrap();
    if from != 0 {
        world.sync(0, from).await;
    }
    world.sync(new, from).await;
    new
}

fn number_of(world: &World, replica: &kinlog::Replica) -> usize {
    (0..world.machines.len()).find(|&at| world.id(at) == replica.address.id()).unwrap()
}
