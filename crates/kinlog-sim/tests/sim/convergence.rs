//! Any connected graph ends with the same entries everywhere, whatever happened on the way.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{GroupId, Role};
use kinlog_sim::world::{Faults, World};
use rand::RngExt;

use crate::support::{carried, fill, link, log, millis, role, secs, seeds};

/// A line, a ring or a random connected graph, by turns.
fn graph(world: &mut World, seed: u64) -> Vec<(usize, usize)> {
    let count = world.machines.len();
    let mut random = |below| world.rng.random_range(0..below);
    let mut edges: Vec<_> = match seed % 3 {
        0 => (1..count).map(|n| (n - 1, n)).collect(),
        1 => (0..count).map(|n| (n, (n + 1) % count)).collect(),
        _ => (1..count).flat_map(|n| [(n, random(n)), (random(n), n)]).collect(),
    };
    edges.dedup();
    edges
}

/// Returns what each machine published, in order.
async fn storm(world: &mut World, group: GroupId, edges: &[(usize, usize)]) -> Vec<Vec<String>> {
    let count = world.machines.len();
    let mut published = vec![Vec::new(); count];
    let mut down = BTreeSet::new();
    let faults = Faults {
        delay: millis(world.rng.random_range(0..40)),
        jitter: millis(world.rng.random_range(0..150)),
        lose: 0.02,
        repeat: 0.1,
        cut_off: 0.01,
        ..Faults::default()
    };
    world.net.set_all(|route| *route = faults);
    for &(from, to) in edges {
        world.connect(from, to).await;
    }
    for step in 0..80 {
        let at = world.rng.random_range(0..count);
        let (a, b) = edges[world.rng.random_range(0..edges.len())];
        let (from, to) = if world.rng.random() { (a, b) } else { (b, a) };
        match world.rng.random_range(0..16) {
            _ if down.remove(&at) => world.restart(at).await,
            0 => {
                world.kill(at).await;
                down.insert(at);
            }
            1 => world.net.set(from, to, |route| route.partitioned = true),
            2..5 => world.net.set_both(from, to, |route| route.partitioned = false),
            5 => world.group(at, group).await.rotate().await.unwrap(),
            _ => {
                world.publish(at, group, format!("{at}:{step}")).await;
                published[at].push(format!("{at}:{step}"));
            }
        }
        let pause = millis(world.rng.random_range(0..700));
        world.pass(pause).await;
    }
    for at in down {
        world.restart(at).await;
    }
    published
}

#[test]
fn lines_rings_and_random_graphs_converge_after_faults_and_kills() {
    for seed in seeds(24) {
        World::run(seed, async |world| {
            let count = world.rng.random_range(3..7);
            let group = world.found(count).await;
            let edges = graph(world, seed);
            let published = storm(world, group, &edges).await;
            assert!(world.net.total().mishaps > 0, "seed {seed}");

            world.net.set_all(|route| *route = Faults::default());
            world.pass(secs(20)).await;
            for at in 0..count {
                assert!(world.held(at) == world.held(0), "seed {seed}: {at} differs from 0");
                let mut listed = vec![Vec::new(); count];
                for text in world.texts(at, group).await {
                    listed[text[..1].parse::<usize>().unwrap()].push(text);
                }
                assert_eq!(listed, published, "seed {seed}, at {at}");
                let mut heights = BTreeMap::new();
                for entry in log(world, at) {
                    let height = heights.entry((entry.header().author, entry.is_message()));
                    let height = *height.and_modify(|height| *height += 1).or_insert(1);
                    assert_eq!(entry.header().seq, height, "seed {seed}: out of order at {at}");
                }
            }
        });
    }
}

#[test]
fn one_seed_gives_one_run() {
    let run = |seed| {
        World::run(seed, async |world| {
            let group = world.found(4).await;
            world.net.record();
            let edges = graph(world, 2);
            storm(world, group, &edges).await;
            let frames = Vec::from_iter((0..16).map(|n| world.net.transcript(n / 4, n % 4)));
            (frames, Vec::from_iter((0..4).map(|at| world.backup(at))))
        })
    };
    assert!(run(5) == run(5));
    assert!(run(5) != run(6));
}

#[test]
fn entries_go_round_a_one_way_partition_and_through_it_once_it_heals() {
    World::run(1, async |world| {
        let group = world.found(3).await;
        link(world, &[(0, 1), (1, 2), (2, 0)]).await;
        world.net.set(0, 1, |route| route.partitioned = true);
        world.publish(0, group, "round").await;
        world.within(secs(1), "round", async || world.texts(1, group).await == ["round"]).await;

        world.kill(2).await;
        world.publish(0, group, "through").await;
        world.pass(secs(30)).await;
        assert_eq!(world.texts(1, group).await, ["round"]);
        world.net.set(0, 1, |route| route.partitioned = false);
        world.within(secs(4), "through", async || world.held(1) == world.held(0)).await;
    });
}

#[test]
fn a_restored_peer_is_sent_what_it_lost_and_takes_its_own_entries_back() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        link(world, &[(0, 1)]).await;
        let backup = world.backup(1);
        let before = world.held(1).len();
        world.publish(0, group, "theirs").await;
        world.pass(secs(1)).await;
        world.publish(1, group, "own").await;
        world.group(1, group).await.rotate().await.unwrap();
        world.pass(secs(700)).await;
        assert_eq!(world.peer(0, group, 1).await.unwrap().lag, Some(0));

        world.net.record();
        world.restore(1, backup).await;
        assert!(world.texts(1, group).await.is_empty());
        // The link was idle, so its next heartbeat is missed only after 5 s.
        world.pass(secs(9)).await;
        assert_eq!(world.texts(1, group).await, ["theirs", "own"]);
        assert_eq!(world.net.total().entries, world.held(0).len() - before);

        world.publish(1, group, "after").await;
        world.pass(secs(1)).await;
        assert_eq!(world.texts(0, group).await, ["theirs", "own", "after"]);
        assert_eq!(world.group(0, group).await.status().await.unwrap().forked, []);
    });
}

/// Machine 1 restores a backup and goes on writing, so each of its two logs forks:
///
/// ```text
/// shared ... shared -+- lost ... lost     held by 0
///                    +- new ... new       held by 1
/// ```
#[test]
fn forked_logs_are_reconciled_without_sending_their_shared_past() {
    for (lost, new) in [(1, 1), (2, 7), (7, 2), (5, 5)] {
        World::run(3, async |world| {
            let group = world.found(3).await;
            let write = async |world: &World, count: usize| {
                for _ in 0..count {
                    world.publish(1, group, "text").await;
                    world.group(1, group).await.rotate().await.unwrap();
                }
            };
            write(world, 30).await;
            let backup = world.backup(1);
            write(world, lost).await;
            world.sync(1, 0).await;
            world.restore(1, backup).await;
            write(world, new).await;

            let missing = world.held(0).symmetric_difference(&world.held(1)).count();
            world.net.record();
            world.sync(0, 1).await;
            assert!(world.held(0) == world.held(1), "{lost} lost, {new} new");
            let sent = world.net.total().entries;
            assert!(sent <= 2 * missing, "{sent} entries sent for {missing}");
            world.sync(2, 0).await;
            for at in 0..3 {
                assert_eq!(world.texts(at, group).await.len(), 30 + lost + new);
                let status = world.group(at, group).await.status().await.unwrap();
                assert_eq!(status.forked, [world.id(1)]);
            }
        });
    }
}

/// The entries that the asker names from its own branch are so far from the fork that one answer
/// cannot cover the gap.
#[test]
fn a_fork_far_behind_both_tips_is_reconciled() {
    World::run(4, async |world| {
        let group = world.found(2).await;
        fill(world, 1, group, 12, 900).await;
        let backup = world.backup(1);
        fill(world, 1, group, 16, 1).await;
        world.sync(1, 0).await;
        world.restore(1, backup).await;
        world.publish(1, group, "new").await;
        world.net.set_all(|route| route.delay = millis(50));
        world.connect(0, 1).await;
        world.pass(secs(5)).await;
        assert!(world.held(0) == world.held(1));
    });
}

#[test]
fn a_member_that_the_peer_has_not_heard_of_introduces_itself() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        let late = world.add_friends(1, |settings| settings).await.start;
        world.group(0, group).await.add([world.id(late)]).await.unwrap();
        world.sync(0, late).await;
        world.publish(1, group, "old hand").await;
        world.publish(late, group, "newcomer").await;
        world.net.record();
        world.sync(1, late).await;
        assert!(world.held(1) == world.held(late));
        assert_eq!(role(world, late, group).await, Some(Role::Member));
        assert_eq!(carried(world, 1, late).len(), 1);
    });
}
