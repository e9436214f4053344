//! One member, or one group, cannot use up a node for the rest.

use kinlog::{Error, ForgetOptions, GroupId, Identity, ReplicaFault};
use kinlog_sim::world::World;

use crate::support::*;

const OVER_QUOTA: [&str; 1] = ["over the quota"];

/// A new group of machine 0's, whose pool is one replica.
async fn pooled_group(world: &World, replica: usize) -> GroupId {
    let group = world.found_among(0, []).await;
    name_pool(world, group, &[replica], 1).await;
    world.pass(SECOND).await;
    group
}

/// Adds identities one at a time, until the group is larger than 40 kB.
async fn flood_with_members(world: &World, group: GroupId) {
    for number in 100..200 {
        let stranger = Identity::from_seed([number; 32]).id();
        world.group(0, group).await.add([stranger]).await.unwrap();
        world.pass(SECOND / 10).await;
    }
}

async fn fault_of_replica(world: &World, group: GroupId) -> (bool, Option<ReplicaFault>) {
    let replica = view(world, 0, group).await.pool.remove(0);
    (replica.healthy, replica.fault)
}

#[test]
fn an_exclusion_crosses_a_replica_that_another_group_has_filled() {
    World::run(1, async |world| {
        let group = members(world, 3).await;
        let replica = add_replica(world, |settings| settings.quota(40_000)).await;
        name_pool(world, group, &[replica], 1).await;
        let other = pooled_group(world, replica).await;
        // A restart does not give the other group a second reserve.
        for _ in 0..3 {
            flood_with_members(world, other).await;
            assert_eq!(faults(world, replica).await, OVER_QUOTA);
            world.restart(replica).await;
        }
        exclude(world, group, 0, 2).await;
        world.pass(20 * SECOND).await;
        world.sync(1, replica).await;
        assert_eq!(member_count(world, 1, group).await, 2);
        assert!(world.group(1, group).await.status().await.unwrap().settled);
        assert!(world.node(replica).metrics().await.unwrap().replicated_bytes <= 40_000);
    });
}

#[test]
fn a_group_that_is_evicted_makes_room_at_once_and_stays_out() {
    World::run(2, async |world| {
        members(world, 1).await;
        let replica = add_replica(world, |settings| settings.quota(40_000)).await;
        let hog = pooled_group(world, replica).await;
        flood_with_members(world, hog).await;
        let next = pooled_group(world, replica).await;
        assert_eq!(fault_of_replica(world, next).await, (false, Some(ReplicaFault::OverQuota)));

        assert!(matches!(world.node(replica).forget(hog).await, Err(Error::StillInGroup(_))));
        let force = ForgetOptions::new().force(true);
        assert!(matches!(
            world.node(0).forget_with(hog, force.clone()).await,
            Err(Error::StillInGroup(_))
        ));
        world.node(replica).forget_with(hog, force).await.unwrap();
        world.pass(5 * SECOND).await;
        assert!(holds_group(world, replica, next).await && faults(world, replica).await.is_empty());
        assert_eq!(fault_of_replica(world, next).await, (true, None));
        assert_eq!(fault_of_replica(world, hog).await, (false, Some(ReplicaFault::Refusing)));

        world.restart(replica).await;
        world.sync(0, replica).await;
        assert!(!holds_group(world, replica, hog).await);
    });
}

#[test]
fn a_member_keeps_only_so_much_of_one_groups_messages() {
    World::run(3, async |world| {
        let flooded = world.found_with(3, |settings| settings.group_quota(25_000)).await;
        let quiet = world.found_among(0, [1]).await;
        world.connect(1, 0).await;
        for _ in 0..20 {
            world.publish(0, flooded, vec![b'x'; 10_000]).await;
            world.pass(SECOND).await;
        }
        world.publish(0, quiet, "hello").await;
        exclude(world, flooded, 0, 2).await;
        arrives(world, 1, quiet, "hello").await;
        assert_eq!(
            (world.texts(1, flooded).await.len(), member_count(world, 1, flooded).await),
            (2, 2)
        );
        assert_eq!(faults(world, 1).await, OVER_QUOTA);
        assert!(world.net.traffic(0, 1).bytes < 50_000, "it fetches what it cannot store");
    });
}

#[test]
fn a_replica_serves_whoever_is_a_member_of_a_group_at_the_time() {
    World::run(4, async |world| {
        let staff = members(world, 2).await;
        let newcomer = world.add(|settings| settings).await;
        let replica = world.add(|settings| settings.replica_for_members_of([staff])).await;
        name_pool(world, staff, &[replica], 1).await;
        let is_served = async |founder| {
            let group = world.node(founder).create_group("own").await.unwrap();
            group.set_replicas([world.address(replica)], 1).await.unwrap();
            world.pass(SECOND).await;
            (holds_group(world, replica, group.id()).await, group.id())
        };
        assert!(is_served(1).await.0);
        let (served, early) = is_served(newcomer).await;
        assert!(!served);

        world.group(0, staff).await.add([world.id(newcomer)]).await.unwrap();
        exclude(world, staff, 0, 1).await;
        world.pass(SECOND).await;
        assert!(holds_group(world, replica, early).await && !is_served(1).await.0);
    });
}

#[test]
fn whom_a_node_serves_and_accepts_changes_while_it_runs() {
    World::run(5, async |world| {
        members(world, 1).await;
        let (founder, other) = (world.id(0), world.add(|settings| settings).await);
        let replicated = pooled_group(world, other).await;
        let joined = world.found_among(0, [other]).await;
        assert_eq!(
            fault_of_replica(world, replicated).await,
            (false, Some(ReplicaFault::Refusing))
        );
        assert!(!holds_group(world, other, joined).await);

        let change = world.node(other).change_policy(move |policy| {
            policy.accept_from.insert(founder);
            policy.replica_for.insert(founder);
        });
        change.await.unwrap();
        world.pass(SECOND).await;
        assert!(
            holds_group(world, other, replicated).await && holds_group(world, other, joined).await
        );

        world.node(other).change_policy(|policy| policy.replica_for.clear()).await.unwrap();
        let later = pooled_group(world, other).await;
        assert!(!holds_group(world, other, later).await);
    });
}

#[test]
fn a_groups_reserve_does_not_shrink_as_other_groups_come() {
    World::run(6, async |world| {
        let group = members(world, 2).await;
        let strangers = Vec::from_iter((100..220).map(|seed| Identity::from_seed([seed; 32]).id()));
        world.group(0, group).await.add(strangers.clone()).await.unwrap();
        let replica = add_replica(world, |settings| settings.quota(1_000_000)).await;
        name_pool(world, group, &[replica], 1).await;
        for _ in 0..20 {
            let other = pooled_group(world, replica).await;
            world.group(0, other).await.add(strangers.clone()).await.unwrap();
            for size in [100_000, 10_000, 1000] {
                world.publish(0, other, vec![b'x'; size]).await;
            }
        }
        assert!(!faults(world, replica).await.is_empty());
        for &stranger in &strangers[..3] {
            world.group(0, group).await.exclude([stranger]).await.unwrap();
        }
        world.pass(20 * SECOND).await;
        world.sync(0, replica).await;
        assert_eq!(member_count(world, replica, group).await, 119);
        assert!(world.group(replica, group).await.status().await.unwrap().settled);
    });
}

#[test]
fn any_number_of_groups_that_find_no_room_are_one_fault() {
    World::run(7, async |world| {
        members(world, 1).await;
        let replica = add_replica(world, |settings| settings.quota(1000)).await;
        for _ in 0..5 {
            pooled_group(world, replica).await;
        }
        assert_eq!(faults(world, replica).await, OVER_QUOTA);
    });
}

#[test]
fn a_seat_does_not_free_a_group_from_the_quota_or_from_eviction() {
    for is_excluded in [false, true] {
        World::run(8, async |world| {
            members(world, 1).await;
            let replica = add_replica(world, |settings| settings.quota(100_000)).await;
            let group = pooled_group(world, replica).await;
            world.group(0, group).await.add([world.id(replica)]).await.unwrap();
            if is_excluded {
                exclude(world, group, 0, replica).await;
            }
            for _ in 0..30 {
                world.publish(0, group, vec![b'x'; 10_000]).await;
                world.pass(SECOND).await;
            }
            assert_eq!(faults(world, replica).await, OVER_QUOTA);
            assert!(world.backup(replica).len() < 110_000);
            world.node(replica).forget_with(group, ForgetOptions::new().force(true)).await.unwrap();
            world.pass(5 * SECOND).await;
            assert!(!holds_group(world, replica, group).await);
        });
    }
}
