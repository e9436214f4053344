//! Expiring epochs and the device keys that receive them, over weeks of virtual time.

use std::time::Duration;

use kinlog::{
    EpochId, Error, EventKind, EventOptions, GroupId, GroupOptions, InviteOptions, Unreadable,
};
use kinlog_core::entry::{Body, Kind};
use kinlog_sim::world::{VirtualDisk, World};

use crate::support::{events, log, secs};

const ANN: usize = 0;
const BOB: usize = 1;
const CY: usize = 2;
const DAY_MILLIS: i64 = 86_400_000;

const fn days(n: u64) -> Duration {
    secs(n * 86_400)
}

fn run(test: impl AsyncFnOnce(&mut World)) {
    World::run_within(days(400), 1, test);
}

/// Starts three machines that keep no link. Ann founds a group, and adds Bob.
async fn found(world: &mut World, retention: Option<Duration>) -> GroupId {
    world.add_friends(3, |settings| settings.watcher(true).auto_dial(false)).await;
    let options = retention.map_or(GroupOptions::new(), |it| GroupOptions::new().retention(it));
    let group = world.node(ANN).create_group_with("club", options).await.unwrap();
    group.add([world.id(BOB)]).await.unwrap();
    meet(world, BOB).await;
    group.id()
}

/// Has a machine sync with Ann until their watchers have had time to answer each other.
async fn meet(world: &World, at: usize) {
    for _ in 0..3 {
        world.sync(at, ANN).await;
        world.pass(secs(31)).await;
    }
    world.sync(at, ANN).await;
}

/// Lets a day go by, in steps that are short enough for no node to take them for a jump of its clock.
async fn pass_day(world: &World) {
    for _ in 0..4 {
        world.skip(days(1) / 4).await;
        world.pass(secs(61)).await;
    }
}

/// Has Ann publish each day's number, and meet some machines.
async fn chat(world: &World, id: GroupId, numbers: std::ops::Range<u64>, with: &[usize]) {
    for day in numbers {
        world.publish(ANN, id, day.to_string()).await;
        for &at in with {
            meet(world, at).await;
        }
        pass_day(world).await;
    }
}

fn count(world: &World, at: usize, kind: Kind) -> usize {
    log(world, at).iter().filter(|entry| entry.header().kind == kind).count()
}

fn resets(world: &World, at: usize) -> usize {
    let is_reset = |body: &Body| matches!(body, Body::DeviceKey(key) if key.reset);
    log(world, at).iter().filter(|entry| is_reset(entry.body())).count()
}

async fn assert_healthy(world: &World, at: usize) {
    let faults = world.node(at).faults().await.unwrap();
    assert!(faults.is_empty(), "{faults:?}");
}

async fn why_no_key(world: &World, at: usize, id: GroupId, epoch: EpochId) -> Option<Unreadable> {
    match world.group(at, id).await.read_key(epoch, "files").await {
        Ok(_) => None,
        Err(Error::NoKey { reason, .. }) => Some(reason),
        Err(other) => panic!("{other}"),
    }
}

/// Reads and acknowledges Bob's new events, and returns the messages.
async fn consume(world: &World) -> Vec<String> {
    let options = EventOptions::new().consumer("app");
    let mut events = world.node(BOB).events_with(options).await.unwrap();
    let mut texts = Vec::new();
    while let Some(event) = events.next_ready().await.unwrap() {
        events.ack(event.cursor).await.unwrap();
        if let EventKind::Message(message) = event.kind {
            texts.push(String::from_utf8(message.body).unwrap());
        }
    }
    texts
}

#[test]
fn a_key_is_erased_and_an_idle_group_falls_silent_and_stays_healthy() {
    run(async |world| {
        let id = found(world, Some(days(4))).await;
        let (first, _) = world.group(ANN, id).await.write_key("files").await.unwrap();
        chat(world, id, 0..3, &[BOB]).await;
        assert_eq!(why_no_key(world, BOB, id, first).await, None);
        let mut sizes = Vec::new();
        for _ in 0..10 {
            meet(world, BOB).await;
            pass_day(world).await;
            sizes.push(world.node(BOB).heights().await.unwrap()[0].membership);
        }
        assert_eq!(sizes[3], sizes[9], "{sizes:?}");
        assert_eq!((count(world, BOB, Kind::EPOCH_INIT), resets(world, BOB)), (3, 0));

        world.kill(BOB).await;
        world.machines[BOB].set_clock_skew(-13 * DAY_MILLIS);
        world.restart(BOB).await;
        assert_eq!(why_no_key(world, BOB, id, first).await, Some(Unreadable::Expired));
        let status = world.group(ANN, id).await.status().await.unwrap();
        assert!(status.settled && status.has_key && status.owed.is_none());
        assert_healthy(world, ANN).await;

        let (next, _) = world.group(ANN, id).await.write_key("files").await.unwrap();
        assert_ne!(Some(next), status.epoch);
    });
}

#[test]
fn a_watcher_starts_the_next_epoch_early_only_if_the_present_one_has_messages() {
    run(async |world| {
        let id = found(world, Some(days(4))).await;
        world.publish(ANN, id, "hello").await;
        for epochs in [2, 2] {
            let to_midnight = DAY_MILLIS as u64 - world.machines[ANN].clock() % DAY_MILLIS as u64;
            world.pass(Duration::from_millis(to_midnight) - secs(1800)).await;
            assert_eq!(count(world, ANN, Kind::EPOCH_INIT), epochs);
            world.pass(secs(3600)).await;
        }
    });
}

#[test]
fn each_erased_key_is_reported_once_even_if_the_log_missed_its_erasure() {
    run(async |world| {
        let id = found(world, Some(days(4))).await;
        let (first, _) = world.group(BOB, id).await.write_key("files").await.unwrap();
        let before = world.backup(BOB);
        for _ in 0..6 {
            pass_day(world).await;
        }
        for has_crashed in [false, true] {
            if has_crashed {
                let keys = world.machines[BOB].disk.keys();
                world.kill(BOB).await;
                let disk = VirtualDisk::holding(before.clone()).with_keys(keys);
                world.machines[BOB].restart_on(disk).await.unwrap();
            }
            world.restart(BOB).await;
            world.pass(secs(1)).await;
            let mut events = events(world, BOB).await;
            events.retain(|event| matches!(event, EventKind::KeyExpired { .. }));
            assert!(matches!(events[..], [EventKind::KeyExpired { epoch, .. }] if epoch == first));
        }
    });
}

#[test]
fn a_group_that_is_forgotten_leaves_no_secret() {
    run(async |world| {
        let id = found(world, Some(days(28))).await;
        world.group(BOB, id).await.leave().await.unwrap();
        world.sync(BOB, ANN).await;
        assert_eq!(world.node(BOB).verify().await.unwrap().device_keys, 1);
        world.node(BOB).forget(id).await.unwrap();
        world.restart(BOB).await;
        assert_eq!(world.node(BOB).verify().await.unwrap().device_keys, 0);
    });
}

#[test]
fn erasing_moves_no_event_and_keeps_what_lasts_for_good() {
    run(async |world| {
        let id = found(world, None).await;
        world.group(BOB, id).await.heal().await.unwrap();
        meet(world, BOB).await;
        world.publish(ANN, id, "lasting").await;
        world.group(ANN, id).await.history().set_retention(Some(days(4))).await.unwrap();
        meet(world, BOB).await;
        assert_eq!(consume(world).await, ["lasting"]);
        for day in 0..9 {
            chat(world, id, day..day + 1, &[BOB]).await;
            world.node(BOB).verify().await.unwrap();
            assert_eq!(consume(world).await, [day.to_string()]);
        }
        world.restart(BOB).await;
        assert_eq!(consume(world).await, [""; 0]);
        let texts = world.texts(BOB, id).await;
        assert_eq!([texts.first().unwrap(), texts.last().unwrap()], ["lasting", "8"]);
        assert_eq!(resets(world, BOB), 1);
        assert_healthy(world, BOB).await;
    });
}

#[test]
fn a_newcomer_with_a_token_reads_every_unexpired_epoch_at_once() {
    run(async |world| {
        let id = found(world, Some(days(8))).await;
        chat(world, id, 0..6, &[]).await;
        let token = world.group(ANN, id).await.invite(InviteOptions::new()).await.unwrap();
        world.node(CY).join(&token.expose().parse().unwrap()).await.unwrap();
        assert_eq!(world.texts(CY, id).await, ["0", "1", "2", "3", "4", "5"]);
        let is_own = |entry: &kinlog_core::Entry| entry.header().author == world.id(CY);
        assert!(!log(world, CY).iter().any(is_own));
    });
}

#[test]
fn a_device_that_is_off_is_sealed_to_for_a_month_and_catches_up_when_it_returns() {
    run(async |world| {
        let id = found(world, Some(days(90))).await;
        world.kill(BOB).await;
        for week in 0..8 {
            world.publish(ANN, id, week.to_string()).await;
            world.skip(days(7)).await;
        }
        let handed = count(world, ANN, Kind::RE_ADD_BY_KEY);
        assert_eq!((handed, count(world, ANN, Kind::EPOCH_INIT) >= 8), (6, true));
        assert!(world.group(ANN, id).await.status().await.unwrap().settled);

        world.restart(BOB).await;
        meet(world, BOB).await;
        assert_eq!((world.texts(BOB, id).await.len(), resets(world, BOB)), (8, 0));
    });
}

#[test]
fn what_is_sealed_to_an_erased_key_alone_is_handed_over_again_after_one_reset() {
    run(async |world| {
        let id = found(world, Some(days(4))).await;
        chat(world, id, 0..10, &[]).await;
        meet(world, BOB).await;
        assert_eq!(world.texts(BOB, id).await.last().unwrap(), "9");
        assert_eq!(resets(world, BOB), 1);
        assert_healthy(world, BOB).await;
    });
}

#[test]
fn members_whose_clocks_are_a_year_apart_do_not_answer_each_other() {
    for skew in [365, -365] {
        run(async |world| {
            let id = found(world, Some(days(4))).await;
            world.machines[BOB].set_clock_skew(skew * DAY_MILLIS);
            world.connect(BOB, ANN).await;
            let mut sizes = Vec::new();
            for _ in 0..4 {
                world.publish(ANN, id, "from Ann").await;
                world.publish(BOB, id, "from Bob").await;
                world.pass(secs(300)).await;
                sizes.push(world.node(ANN).heights().await.unwrap()[0].membership);
            }
            assert!(sizes[1] == sizes[3] && sizes[3] < 25, "{sizes:?}");
            assert!(world.group(ANN, id).await.status().await.unwrap().settled);
        });
    }
}
