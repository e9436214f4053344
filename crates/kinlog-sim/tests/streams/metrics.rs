//! The gauges and counters that an operator sees.

use kinlog::{ExcludeOptions, LinkErrorKind, Metrics, PeerState};
use kinlog_sim::world::World;

use crate::support::*;

async fn metrics(world: &World, at: usize) -> Metrics {
    world.node(at).metrics().await.unwrap()
}

#[test]
fn a_dangling_exclusion_ages_until_one_watcher_repairs_and_the_other_stands_down() {
    World::run(1, async |world| {
        let group = world.found(4).await;
        for (at, wait) in [(1, 10), (2, 100)] {
            let machine = &mut world.machines[at];
            machine.settings = machine
                .settings
                .clone()
                .watcher(true)
                .watcher_timeouts(wait * SECOND, wait * SECOND);
            world.restart(at).await;
            world.connect(at, 0).await;
        }
        world.pass(SECOND).await;
        let defer = ExcludeOptions::new().defer(true);
        world.group(0, group).await.exclude_with([world.id(3)], defer).await.unwrap();
        world.pass(7 * SECOND).await;
        let due = metrics(world, 0).await;
        assert_eq!((due.groups, due.unsettled_groups, due.oldest_unsettled.as_secs()), (1, 1, 7));

        world.pass(7 * SECOND).await;
        for (at, expected) in [(0, (0, 0, 0)), (1, (1, 1, 0)), (2, (1, 0, 1))] {
            let now = metrics(world, at).await;
            assert_eq!((now.repairs_armed, now.repairs_made, now.repairs_called_off), expected);
            assert!(now.unsettled_groups == 0 && now.oldest_unsettled.is_zero());
        }
    });
}

#[test]
fn lag_and_redials_follow_a_peer() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        world.connect(0, 1).await;
        world.pass(SECOND).await;
        let linked = metrics(world, 0).await;
        assert_eq!(linked.peers, [(PeerState::Connected, 1)].into());
        assert_eq!((linked.greatest_lag, linked.redials.values().sum::<u64>()), (0, 0));

        world.kill(1).await;
        for text in numbers(0..3) {
            world.publish(0, group, text).await;
        }
        let behind = metrics(world, 0).await;
        assert_eq!((behind.greatest_lag, behind.disk_syncs), (3, linked.disk_syncs + 3));
        world.pass(30 * SECOND).await;
        let gone = metrics(world, 0).await;
        assert_eq!(gone.peers, [(PeerState::Offline, 1)].into());
        assert!(gone.redials[&LinkErrorKind::Unreachable] >= 3, "{:?}", gone.redials);
    });
}

#[test]
fn entries_that_no_member_vouches_for_are_counted_as_waiting() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        exclude(world, group, 0, 1).await;
        world.publish(1, group, "too late").await;
        assert_eq!(metrics(world, 0).await.waiting_entries, 0);
        carry(world, group, 1, 0).await;
        assert_eq!(metrics(world, 0).await.waiting_entries, 1);
    });
}

#[test]
fn heights_count_entries() {
    World::run(4, async |world| {
        let group = world.found(2).await;
        let membership = world.held(0).len() as u64;
        world.group(0, group).await.publish_batch(numbers(0..3)).await.unwrap();
        let [heights] = world.node(0).heights().await.unwrap()[..] else { panic!() };
        assert_eq!((heights.group, heights.membership, heights.messages), (group, membership, 1));
    });
}
