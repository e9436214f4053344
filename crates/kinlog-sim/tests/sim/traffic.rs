//! Which frames and entries are sent over a link, and how many.

use kinlog::PeerState;
use kinlog_core::sync::frame::Message;
use kinlog_sim::world::World;

use crate::support::{carried, fill, link, millis, only_heartbeats, said, secs, state};

#[test]
fn only_what_is_missing_travels_and_membership_goes_first() {
    World::run(1, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 20, 1).await;
        world.sync(0, 1).await;
        for at in [0, 1, 0] {
            fill(world, at, group, 3, 1).await;
            world.group(at, group).await.rotate().await.unwrap();
        }
        let held = [world.held(0), world.held(1)];
        world.net.record();
        world.sync(1, 0).await;
        for (from, to) in [(0, 1), (1, 0)] {
            let carried = carried(world, from, to);
            assert!(carried.is_sorted_by_key(|entry| entry.is_message()));
            let mut ids = Vec::from_iter(carried.iter().map(|entry| entry.id()));
            ids.sort();
            assert_eq!(ids, Vec::from_iter(held[from].difference(&held[to]).copied()));
        }
    });
}

#[test]
fn one_link_carries_every_shared_group_and_no_other() {
    World::run(2, async |world| {
        let first = world.found(2).await;
        let second = world.found_among(1, [0]).await;
        let private = world.found_among(0, []).await;
        for group in [first, second, private] {
            world.publish(0, group, "text").await;
        }
        world.net.record();
        link(world, &[(1, 0)]).await;
        assert_eq!(world.texts(1, first).await, ["text"]);
        assert_eq!(world.texts(1, second).await, ["text"]);
        assert_eq!(world.net.total().dials, 1);
        let names_it = |bytes: &[u8]| bytes.windows(32).any(|some| some == private.as_bytes());
        assert!(!world.net.transcript(0, 1).iter().any(|frame| names_it(&frame.bytes)));
    });
}

#[test]
fn a_full_mesh_carries_each_entry_to_each_node_about_once() {
    const NODES: usize = 8;
    World::run(3, async |world| {
        let group = world.found(NODES).await;
        world.net.set_all(|route| (route.delay, route.jitter) = (millis(10), millis(80)));
        let mesh = Vec::from_iter((0..NODES).flat_map(|a| (0..a).map(move |b| (a, b))));
        link(world, &mesh).await;
        let before = world.held(0).len();
        world.net.record();
        for step in 0..200 {
            fill(world, step % NODES, group, 1, 1).await;
            if step % 21 == 0 {
                world.group(step % NODES, group).await.rotate().await.unwrap();
            }
            world.pass(millis(25)).await;
        }
        world.pass(secs(2)).await;
        assert!((1..NODES).all(|at| world.held(at) == world.held(0)));
        let needed = (world.held(0).len() - before) * (NODES - 1);
        let total = world.net.total();
        println!("{needed} deliveries were needed: {total:?}");
        assert!(total.entries * 10 <= needed * 11, "{total:?} for {needed}");
    });
}

#[test]
fn a_newcomer_to_a_mesh_takes_the_history_once() {
    World::run(4, async |world| {
        let group = world.found(5).await;
        for at in 0..4 {
            fill(world, at, group, 25, 1).await;
        }
        link(world, &[(0, 1), (1, 2), (2, 3)]).await;
        world.net.set_all(|route| (route.delay, route.jitter) = (millis(10), millis(20)));
        world.net.record();
        link(world, &[(4, 0), (4, 1), (4, 2), (4, 3)]).await;
        assert_eq!((world.texts(4, group).await.len(), world.net.total().entries), (100, 100));
    });
}

#[test]
fn reconnecting_with_nothing_new_costs_one_round_trip_whatever_the_history() {
    let bytes = [1, 200].map(|history| {
        World::run(5, async |world| {
            let group = world.found(2).await;
            fill(world, 0, group, history, 1).await;
            for _ in 0..history / 10 {
                world.group(0, group).await.rotate().await.unwrap();
            }
            world.sync(0, 1).await;
            world.net.set_all(|route| route.delay = millis(100));
            world.net.record();
            world.connect(0, 1).await;
            // The transport's own handshake takes the first round trip.
            world.pass(millis(401)).await;
            assert_eq!(state(world, 0, group, 1).await, Some(PeerState::Connected));
            assert_eq!(state(world, 1, group, 0).await, Some(PeerState::Connected));
            let total = world.net.total();
            world.net.record();
            world.pass(secs(3)).await;
            assert!(only_heartbeats(&said(world, 0, 1)) && only_heartbeats(&said(world, 1, 0)));
            assert_eq!(total.entries, 0);
            total.bytes
        })
    });
    assert!(bytes[1] <= bytes[0] + 16 && bytes[1] < 1024, "{bytes:?}");
}

#[test]
fn an_idle_network_writes_nothing_and_sends_only_heartbeats() {
    World::run(6, async |world| {
        let group = world.found_with(4, |settings| settings.watcher(true)).await;
        let ring = [(0, 1), (1, 2), (2, 0)];
        link(world, &ring).await;
        link(world, &[(0, 3)]).await;
        world.kill(3).await;
        world.publish(1, group, "text").await;
        // What peers hold is stored some minutes after it changes.
        world.pass(secs(700)).await;
        let disks = || [0, 1, 2].map(|at| world.machines[at].disk.durable_len());
        let before = disks();
        world.net.record();
        world.pass(secs(1800)).await;
        assert_eq!(disks(), before);
        for (from, to) in ring.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
            let said = said(world, from, to);
            assert!(only_heartbeats(&said) && said.len() <= 1800, "{} frames", said.len());
        }
        assert_eq!(world.net.total().dials, 0);
    });
}

#[test]
fn what_was_turned_away_is_not_asked_for_again_however_long_it_is() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        fill(world, 1, group, 12, 900).await;
        world.net.set_all(|route| route.delay = millis(50));
        link(world, &[(1, 0)]).await;
        world.pass(secs(3)).await;
        world.net.record();
        world.pass(secs(3)).await;
        assert!(!said(world, 0, 1).iter().any(|message| matches!(message, Message::Want(_))));
        assert!(world.texts(0, group).await.is_empty());
    });
}

#[test]
fn a_hub_passes_a_new_key_on_at_once_and_to_each_spoke_once() {
    World::run(8, async |world| {
        let group = world.found(3).await;
        link(world, &[(1, 0), (2, 0)]).await;
        world.pass(secs(1)).await;
        world.net.set_all(|route| route.delay = millis(100));
        world.net.record();
        world.group(1, group).await.rotate().await.unwrap();
        world.pass(millis(201)).await;
        assert_eq!(world.held(2), world.held(1));
        world.pass(secs(2)).await;
        assert_eq!(world.net.total().entries, 4, "an epoch-init and a re-add, on two links");
    });
}

#[test]
fn concurrent_entries_are_pushed_once() {
    World::run(20, async |world| {
        let group = world.found(4).await;
        for at in [1, 2] {
            world.group(at, group).await.rotate().await.unwrap();
        }
        link(world, &[(3, 0)]).await;
        // Machine 3 hears nothing meanwhile, so machine 0 must remember both branches that it has pushed.
        world.net.set(0, 3, |route| route.stalled = true);
        world.net.record();
        link(world, &[(1, 0), (2, 0)]).await;
        assert_eq!(world.net.traffic(0, 3).entries, 4);
    });
}
