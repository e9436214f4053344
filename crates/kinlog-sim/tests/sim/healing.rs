//! Device keys on machines whose file `keys` is lost, cannot be written, or belongs to a second copy.

use kinlog::{
    Change, Error, EventKind, EventOptions, GroupId, GroupOptions, HistoryPolicy, StorageErrorKind,
    seams,
};
use kinlog_core::entry::Kind;
use kinlog_sim::world::World;
use kinlog_sim::{Sim, SimError};

use crate::support::{drain, log, secs};

const FOUNDER: usize = 0;
const LAPTOP: usize = 1;

/// Founds a group of two machines that are not linked. The laptop has healed once.
async fn healed_pair(world: &mut World, history: HistoryPolicy) -> GroupId {
    world.add_friends(2, |settings| settings.watcher(true).auto_dial(false)).await;
    let options = GroupOptions::new().history(history);
    let group = world.node(FOUNDER).create_group_with("club", options).await.unwrap();
    group.add([world.id(LAPTOP)]).await.unwrap();
    world.sync(LAPTOP, FOUNDER).await;
    world.group(LAPTOP, group.id()).await.heal().await.unwrap();
    world.sync(LAPTOP, FOUNDER).await;
    group.id()
}

async fn restart_with_keys(world: &mut World, keys: Vec<u8>) {
    world.kill(LAPTOP).await;
    let disk = world.machines[LAPTOP].disk.copy().with_keys(keys);
    world.machines[LAPTOP].restart_on(disk).await.unwrap();
}

/// Reads and acknowledges the laptop's new events. Returns the messages, the names of the group, and a word
/// for each withdrawal.
async fn consume(world: &World) -> Vec<String> {
    let options = EventOptions::new().consumer("app");
    let mut events = world.node(LAPTOP).events_with(options).await.unwrap();
    let mut texts = Vec::new();
    while let Some(event) = events.next_ready().await.unwrap() {
        events.ack(event.cursor).await.unwrap();
        match event.kind {
            EventKind::Message(message) => texts.push(String::from_utf8(message.body).unwrap()),
            EventKind::Renamed { name, .. } => texts.push(name),
            EventKind::MessageWithdrawn { .. } => texts.push("withdrawal".into()),
            _ => {}
        }
    }
    texts
}

fn resets(world: &World, at: usize) -> usize {
    log(world, at).iter().filter(|entry| entry.header().kind == Kind::DEVICE_KEY).count()
}

#[test]
fn a_lost_file_loses_no_message_and_no_event() {
    for (seed, history) in (0..4).zip([HistoryPolicy::Shared, HistoryPolicy::FromJoin].repeat(2)) {
        World::run(seed, async |world| {
            let id = healed_pair(world, history).await;
            let group = world.group(FOUNDER, id).await;
            group.publish("consumed").await.unwrap();
            world.sync(LAPTOP, FOUNDER).await;
            assert_eq!(consume(world).await, ["consumed"]);
            group.rotate().await.unwrap();
            group.publish("held").await.unwrap();
            group.rename("renamed").await.unwrap();
            world.sync(LAPTOP, FOUNDER).await;

            restart_with_keys(world, Vec::new()).await;
            assert_eq!(world.texts(LAPTOP, id).await, [""; 0]);
            assert_eq!(consume(world).await, ["renamed"]);
            group.rotate().await.unwrap();
            group.publish("meanwhile").await.unwrap();
            world.connect(LAPTOP, FOUNDER).await;
            world.pass(secs(120)).await;

            assert_eq!(world.texts(LAPTOP, id).await, ["consumed", "held", "meanwhile"]);
            let mut again = consume(world).await;
            again.sort();
            assert_eq!(again, ["consumed", "held", "meanwhile"]);
            assert_eq!(resets(world, FOUNDER), 2);
        });
    }
}

#[test]
fn a_file_that_is_put_back_brings_the_messages_that_a_consumer_has_passed() {
    for seed in 0..4 {
        World::run(seed, async |world| {
            let id = healed_pair(world, HistoryPolicy::Shared).await;
            let group = world.group(FOUNDER, id).await;
            group.publish("held").await.unwrap();
            group.rename("renamed").await.unwrap();
            world.sync(LAPTOP, FOUNDER).await;
            let keys = world.machines[LAPTOP].disk.keys();

            restart_with_keys(world, Vec::new()).await;
            assert_eq!(consume(world).await, ["renamed"]);
            restart_with_keys(world, keys).await;
            assert_eq!(consume(world).await, ["renamed", "held"]);
            world.restart(LAPTOP).await;
            assert_eq!(consume(world).await, [""; 0]);
        });
    }
}

#[test]
fn a_message_that_is_withdrawn_while_its_key_is_lost_is_reported_as_withdrawn() {
    const GUEST: usize = 2;
    World::run(1, async |world| {
        let id = healed_pair(world, HistoryPolicy::Shared).await;
        world.add_friends(1, |settings| settings.watcher(false).auto_dial(false)).await;
        let group = world.group(FOUNDER, id).await;
        group.add([world.id(GUEST)]).await.unwrap();
        seams::join_through(world.node(GUEST), id, world.id(FOUNDER)).await.unwrap();
        world.sync(GUEST, FOUNDER).await;
        world.group(GUEST, id).await.publish("late").await.unwrap();
        world.sync(LAPTOP, FOUNDER).await;
        world.sync(LAPTOP, GUEST).await;
        assert_eq!(consume(world).await, ["late"]);

        restart_with_keys(world, Vec::new()).await;
        group.exclude([world.id(GUEST)]).await.unwrap();
        world.connect(LAPTOP, FOUNDER).await;
        world.pass(secs(120)).await;
        assert_eq!(consume(world).await, ["withdrawal"]);
    });
}

#[test]
fn a_full_disk_refuses_a_healing_and_keeps_the_old_secrets() {
    World::run(1, async |world| {
        let id = healed_pair(world, HistoryPolicy::FromJoin).await;
        let (group, disk) = (world.group(LAPTOP, id).await, world.machines[LAPTOP].disk.clone());
        let keys = disk.keys();
        disk.leave_room(Some(keys.len()));
        let refused = group.heal().await;
        assert!(matches!(&refused, Err(Error::Storage(it)) if it.kind() == StorageErrorKind::Full));
        assert_eq!((disk.keys(), resets(world, LAPTOP)), (keys, 1));

        disk.leave_room(None);
        group.heal().await.unwrap();
        group.publish("healed").await.unwrap();
        world.restart(LAPTOP).await;
        world.pass(secs(60)).await;
        assert_eq!(world.texts(LAPTOP, id).await, ["healed"]);
        assert_eq!(resets(world, LAPTOP), 2);
    });
}

/// Each reset reaches the other copy at once. Links are not kept, so that a day needs no heartbeats.
#[test]
fn two_copies_of_one_identity_back_off_and_say_so() {
    const COPY: usize = 2;
    const HOURS: u64 = 23;
    World::run(1, async |world| {
        let group = healed_pair(world, HistoryPolicy::Shared).await;
        let laptop = &world.machines[LAPTOP];
        let (disk, settings) = (laptop.disk.copy(), laptop.settings.clone());
        world.start_on(disk, *laptop.identity().expose_seed(), settings).await.unwrap();
        let mut changes = Vec::new();
        for at in [LAPTOP, COPY] {
            changes.push(world.node(at).changes().await.unwrap());
        }
        let mut warnings = [0, 0];
        world.group(LAPTOP, group).await.heal().await.unwrap();

        // A copy waits 0, 1, 2 and so on up to 32 minutes, and then an hour each time.
        let most = 2 + 2 * 7 + HOURS as usize;
        while world.net.now() < secs(HOURS * 3600) {
            for copy in [LAPTOP, COPY, LAPTOP] {
                world.sync(copy, FOUNDER).await;
            }
            let mut waits = Vec::new();
            for at in [FOUNDER, LAPTOP, COPY] {
                waits.extend(seams::next_repair(world.node(at)).await.unwrap());
            }
            for (changes, count) in changes.iter_mut().zip(&mut warnings) {
                let is_warning = |it: &Change| matches!(it, Change::KeyContested { group: id, .. } if *id == group);
                *count += drain(changes).await.into_iter().filter(is_warning).count();
            }
            assert!(resets(world, FOUNDER) <= most);
            let wait = waits.into_iter().min().expect("one of the copies always owes a reset");
            world.pass(wait.min(secs(HOURS * 3600) - world.net.now())).await;
        }
        assert!(resets(world, FOUNDER) > HOURS as usize, "{}", resets(world, FOUNDER));
        assert!(warnings.iter().all(|&count| count > 10), "{warnings:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn an_applications_peer_keeps_its_device_keys_across_a_restart() -> Result<(), SimError> {
    let mut sim = Sim::new(1)?;
    let [alone] = sim.peers().await?;
    let group = alone.create_group("diary").await?;
    group.heal().await?;
    group.publish("healed").await?;
    let group = sim.restart(&alone).await?.group(group.id()).await?;
    let page = group.messages().next_page().await?.expect("there is a message");
    assert_eq!((page.messages.len(), page.unreadable.len()), (1, 0));
    assert_eq!(group.repair().await?, 0);
    Ok(())
}
