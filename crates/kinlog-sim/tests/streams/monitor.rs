//! How the monitor judges replicas, replaces them, and spreads its work.

use std::collections::BTreeMap;

use kinlog::{GroupId, ReplicaFault};
use kinlog_sim::world::World;

use crate::support::*;

async fn comes_to_use(world: &World, group: GroupId, expected: &[usize]) {
    let chosen = async || in_use(world, 0, group).await == expected;
    world.within(25 * SECOND, &format!("{expected:?} are in use"), chosen).await;
}

async fn keeps_using(world: &World, group: GroupId, expected: &[usize], passes: u32) {
    for _ in 0..passes * 2 {
        assert_eq!(in_use(world, 0, group).await, expected, "at {:?}", world.net.now());
        world.pass(PASS / 2).await;
    }
}

#[test]
fn a_killed_replica_is_replaced_and_taken_back_when_it_returns() {
    for seed in 0..3 {
        World::run(seed, async |world| {
            let (group, ranked) = pooled(world, 1, 3, 2).await;
            world.kill(ranked[0]).await;
            comes_to_use(world, group, &ranked[1..]).await;
            let seen = view(world, 0, group).await;
            assert_eq!(seen.pool[0].fault, Some(ReplicaFault::Unreachable));
            assert!(!seen.pool[0].healthy && !seen.too_few());
            assert_eq!(world.node(0).metrics().await.unwrap().unhealthy_replicas, 1);
            world.publish(0, group, "meanwhile").await;
            keeps_using(world, group, &ranked[1..], 40).await;
            assert_eq!(world.held(ranked[2]), world.held(0));

            world.restart(ranked[0]).await;
            keeps_using(world, group, &ranked[1..], 1).await;
            comes_to_use(world, group, &ranked[..2]).await;
            keeps_using(world, group, &ranked[..2], 40).await;
            assert_eq!(world.held(ranked[0]), world.held(0));
            assert_eq!(world.node(0).metrics().await.unwrap().unhealthy_replicas, 0);
        });
    }
}

#[test]
fn a_replica_that_misses_a_pass_now_and_then_stays_in_use() {
    World::run(4, async |world| {
        let (group, ranked) = pooled(world, 1, 2, 1).await;
        for _ in 0..4 {
            world.kill(ranked[0]).await;
            let missed = async || view(world, 0, group).await.pool[0].fault.is_some();
            world.within(10 * SECOND, "a pass finds it gone", missed).await;
            world.restart(ranked[0]).await;
            keeps_using(world, group, &ranked[..1], 20).await;
        }
    });
}

#[test]
fn a_busy_group_on_a_slow_network_makes_no_replica_unhealthy() {
    World::run(5, async |world| {
        let (group, ranked) = pooled(world, 2, 3, 2).await;
        world.net.set_all(|faults| faults.delay = SECOND / 10);
        for number in 0..200 {
            world.publish(number % 2, group, "busy").await;
            world.pass(SECOND / 10).await;
            assert!(view(world, 0, group).await.pool.iter().all(|replica| replica.healthy));
        }
        assert_eq!(in_use(world, 0, group).await, ranked[..2]);
    });
}

#[test]
fn a_replica_over_its_quota_is_replaced() {
    World::run(6, async |world| {
        let (group, ranked) = pooled(world, 1, 2, 1).await;
        let machine = &mut world.machines[ranked[0]];
        machine.settings = machine.settings.clone().quota(10_000);
        world.restart(ranked[0]).await;
        keeps_using(world, group, &ranked[..1], 20).await;
        world.publish(0, group, [7; 20_000]).await;
        comes_to_use(world, group, &ranked[1..]).await;
        let full = view(world, 0, group).await.pool.remove(0);
        assert_eq!((full.fault, full.lag), (Some(ReplicaFault::OverQuota), Some(1)));
        keeps_using(world, group, &ranked[1..], 40).await;
    });
}

#[test]
fn a_replica_that_answers_but_stays_behind_is_replaced() {
    World::run(7, async |world| {
        let (group, ranked) = pooled(world, 1, 2, 1).await;
        for other in [0, ranked[1]] {
            world.net.set(other, ranked[0], |faults| faults.bytes_per_second = Some(4000));
        }
        world.publish(0, group, vec![7; 500_000]).await;
        comes_to_use(world, group, &ranked[1..]).await;
        let slow = view(world, 0, group).await.pool.remove(0);
        assert_eq!((slow.fault, slow.lag), (Some(ReplicaFault::Behind), Some(1)));
        keeps_using(world, group, &ranked[1..], 40).await;
    });
}

#[test]
fn too_few_healthy_replicas_are_reported_and_the_monitor_goes_on() {
    World::run(8, async |world| {
        let (group, ranked) = pooled(world, 1, 2, 2).await;
        assert!(!view(world, 0, group).await.too_few());
        for (dead, left) in [(ranked[0], &ranked[1..]), (ranked[1], &[])] {
            world.kill(dead).await;
            comes_to_use(world, group, left).await;
            assert!(view(world, 0, group).await.too_few());
        }
        for &replica in &ranked {
            world.restart(replica).await;
        }
        comes_to_use(world, group, &ranked).await;
        assert!(!view(world, 0, group).await.too_few());
    });
}

#[test]
fn a_pass_leaves_a_trace_of_what_it_found_and_decided() {
    World::run(9, async |world| {
        let (group, ranked) = pooled(world, 1, 2, 1).await;
        let trace = view(world, 0, group).await.trace.unwrap();
        let names: Vec<_> = trace.stages.iter().map(|stage| stage.name).collect();
        assert_eq!(names, ["select", "probe", "compare", "sync", "decide"]);
        assert_eq!(trace.stages[1].found, "2 answered");
        assert_eq!(trace.stages[4].decided, "no change");

        world.kill(ranked[0]).await;
        comes_to_use(world, group, &ranked[1..]).await;
        let last = view(world, 0, group).await.trace.unwrap();
        let dead = world.id(ranked[0]);
        assert!(last.pass > trace.pass && last.began > trace.began);
        assert_eq!(last.stages[1].found, format!("1 answered; {dead} took over 3 s"));
        assert_eq!(last.stages[1].took.as_secs(), 3);
        let replaced = format!("{dead} is unreachable, and is replaced for {group}");
        assert_eq!(last.stages[4].decided, replaced);
    });
}

#[test]
fn many_groups_are_taken_a_slice_at_a_time_and_each_peer_is_probed_once_a_pass() {
    World::run(10, async |world| {
        let mut groups = vec![members(world, 1).await];
        let replica = add_replica(world, |settings| settings).await;
        for _ in 1..250 {
            groups.push(world.found_among(0, []).await);
        }
        // An unhealthy replica is not dialled, so each dial that reaches it is a probe.
        let unwilling = world.add(|settings| settings).await;
        for &group in &groups {
            name_pool(world, group, &[replica, unwilling], 1).await;
        }
        world.pass(30 * PASS + PASS / 2).await;
        assert_eq!(world.held(replica), world.held(0));
        world.net.record();
        world.pass(6 * PASS).await;
        assert_eq!(world.net.traffic(0, unwilling).dials, 6);
        assert_eq!(world.net.traffic(0, replica).dials, 0);

        let mut slices: BTreeMap<u64, usize> = BTreeMap::new();
        for &group in &groups {
            let pass = view(world, 0, group).await.trace.unwrap().pass;
            assert_eq!(pass % 3, u64::from_be_bytes(*group.as_bytes().first_chunk().unwrap()) % 3);
            *slices.entry(pass).or_default() += 1;
        }
        assert!(slices.len() == 3 && slices.values().all(|&size| size > 60), "{slices:?}");
    });
}

#[test]
fn an_idle_group_makes_nobodys_log_grow() {
    World::run(11, async |world| {
        let (group, _) = pooled(world, 2, 3, 1).await;
        world.publish(1, group, "hello").await;
        let sizes = |world: &World| Vec::from_iter((0..5).map(|at| world.backup(at).len()));
        world.pass(10 * SECOND).await;
        let before = sizes(world);
        let pass = view(world, 0, group).await.trace.unwrap().pass;
        world.pass(100 * PASS).await;
        assert_eq!(sizes(world), before);
        assert!(view(world, 0, group).await.trace.unwrap().pass >= pass + 99);
    });
}
