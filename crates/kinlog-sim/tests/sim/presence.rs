//! Who is online.

use kinlog::Change;
use kinlog_sim::world::World;

use crate::support::{drain, link, millis, online, secs, seeds};

#[test]
fn presence_crosses_a_line_and_changes_no_entry() {
    World::run(1, async |world| {
        let group = world.found(5).await;
        let held = world.held(0);
        let mut changes = world.node(0).changes().await.unwrap();
        assert_eq!(online(world, 0, group).await, [0].into());
        link(world, &[(0, 1), (1, 2), (2, 3)]).await;
        for at in 0..4 {
            assert_eq!(online(world, at, group).await, [0, 1, 2, 3].into());
        }
        world.kill(2).await;
        world.pass(secs(20)).await;
        assert_eq!(online(world, 0, group).await, [0, 1].into());
        assert_eq!(online(world, 3, group).await, [3].into());

        let of_the_far_end =
            drain(&mut changes).await.into_iter().filter_map(|change| match change {
                Change::Presence { who, online, .. } if who == world.id(3) => Some(online),
                _ => None,
            });
        assert_eq!(Vec::from_iter(of_the_far_end), [true, false]);
        assert!(world.held(0) == held);
        assert_eq!(world.group(0, group).await.members().await.unwrap().len(), 5);
    });
}

/// ```text
/// 4 - 0 - 1
///     | x |
///     3 - 2
/// ```
#[test]
fn a_member_that_has_gone_is_not_kept_online_by_a_cycle() {
    for seed in seeds(6) {
        World::run(seed, async |world| {
            let group = world.found(5).await;
            world.net.set_all(|route| (route.delay, route.jitter) = (millis(5), millis(60)));
            link(world, &[(4, 0), (0, 1), (1, 2), (2, 3), (3, 0)]).await;
            if seed % 2 == 1 {
                link(world, &[(0, 2), (1, 3)]).await;
            }
            assert_eq!(online(world, 2, group).await.len(), 5);
            let mut changes = world.node(2).changes().await.unwrap();
            world.kill(4).await;
            world.pass(secs(20)).await;
            for at in 0..4 {
                assert_eq!(online(world, at, group).await, [0, 1, 2, 3].into(), "seed {seed}");
            }
            let changes = drain(&mut changes).await;
            assert!(
                matches!(changes[..], [Change::Presence { online: false, .. }]),
                "seed {seed}: {changes:?}"
            );
        });
    }
}

#[test]
fn a_member_stays_online_when_one_way_round_a_ring_breaks() {
    World::run(2, async |world| {
        let group = world.found(4).await;
        link(world, &[(0, 1), (1, 2), (2, 3), (3, 0)]).await;
        world.net.set_both(0, 1, |route| route.partitioned = true);
        world.pass(secs(20)).await;
        for at in 0..4 {
            assert_eq!(online(world, at, group).await.len(), 4);
        }
    });
}

#[test]
fn presence_does_not_pass_through_someone_who_is_out() {
    World::run(3, async |world| {
        let group = world.found(3).await;
        link(world, &[(0, 1), (1, 2)]).await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.pass(secs(1)).await;
        assert_eq!(online(world, 0, group).await, [0].into());

        world.group(0, group).await.add([world.id(1)]).await.unwrap();
        world.pass(secs(1)).await;
        for at in 0..3 {
            assert_eq!(online(world, at, group).await, [0, 1, 2].into(), "at {at}");
        }
    });
}
