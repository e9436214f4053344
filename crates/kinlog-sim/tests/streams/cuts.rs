//! The sync before an exclusion, and what the exclusion says that it withdraws.

use kinlog::{ExcludeOptions, GroupId};
use kinlog_sim::world::World;

use crate::support::*;

const PHONE: usize = 2;

/// The phone's three messages are on a replica, which nobody else has synced with since.
async fn confirmed_by_a_replica(world: &mut World) -> (GroupId, usize) {
    let group = world.found_with(3, |settings| settings.auto_dial(false)).await;
    let replica = add_replica(world, |settings| settings).await;
    name_pool(world, group, &[replica], 1).await;
    world.sync(0, replica).await;
    carry(world, group, 0, PHONE).await;
    for _ in 0..3 {
        world.publish(PHONE, group, vec![b'x'; 100_000]).await;
    }
    world.sync(PHONE, replica).await;
    (group, replica)
}

fn syncing() -> ExcludeOptions {
    ExcludeOptions::new().sync_first(3 * SECOND)
}

#[test]
fn what_a_replica_has_confirmed_is_kept() {
    for from_all in [false, true] {
        World::run(1, async |world| {
            let (id, _) = confirmed_by_a_replica(world).await;
            let (group, phone) = (world.group(0, id).await, [world.id(PHONE)]);
            let (withdrawn, unreached) = if from_all {
                let done =
                    world.node(0).exclude_from_all(phone, syncing()).await.unwrap().remove(0);
                (done.withdrawn, done.unreached)
            } else {
                let done = group.exclude_and_report(phone, syncing()).await.unwrap();
                (done.withdrawn, done.unreached)
            };
            assert_eq!((withdrawn, unreached), (0, Vec::new()));
            assert_eq!((member_count(world, 0, id).await, world.texts(0, id).await.len()), (2, 3));
        });
    }
}

#[test]
fn what_has_not_arrived_in_time_is_reported() {
    World::run(2, async |world| {
        let (id, replica) = confirmed_by_a_replica(world).await;
        world.net.set(replica, 0, |faults| faults.bytes_per_second = Some(10_000));
        let began = world.net.now();
        let group = world.group(0, id).await;
        let done = group.exclude_and_report([world.id(PHONE)], syncing()).await.unwrap();
        assert_eq!(world.net.now() - began, 3 * SECOND);
        assert_eq!((done.withdrawn, done.unreached), (3, vec![world.id(replica)]));
    });
}

#[test]
fn members_are_synced_with_and_the_target_is_not() {
    World::run(3, async |world| {
        let id = world.found_with(3, |settings| settings.auto_dial(false)).await;
        for other in [1, PHONE] {
            world.connect(0, other).await;
        }
        world.restart(0).await;
        world.publish(PHONE, id, "honest").await;
        carry(world, id, PHONE, 1).await;
        world.publish(PHONE, id, "a thief's").await;
        let dials = world.net.traffic(0, PHONE).dials;
        world.group(0, id).await.exclude_with([world.id(PHONE)], syncing()).await.unwrap();
        assert_eq!(world.texts(0, id).await, ["honest"]);
        assert_eq!(world.net.traffic(0, PHONE).dials, dials);
    });
}

#[test]
fn what_a_full_disk_could_not_fetch_is_reported() {
    World::run(4, async |world| {
        let (id, replica) = confirmed_by_a_replica(world).await;
        world.machines[0].disk.set_reserve(20_000);
        world.machines[0].disk.leave_room(Some(0));
        let group = world.group(0, id).await;
        let done = group.exclude_and_report([world.id(PHONE)], syncing()).await.unwrap();
        assert_eq!((done.withdrawn, done.unreached), (3, vec![world.id(replica)]));
    });
}
