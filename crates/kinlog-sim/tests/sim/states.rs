//! A peer counts as connected only once it has been caught up with, and the watcher waits for that.

use kinlog::PeerState::{CatchingUp, Connected, Connecting, Offline, Refused};
use kinlog::{Change, Changes, ExcludeOptions, GroupId, PeerState, RefusalReason, Role};
use kinlog_core::LogTip;
use kinlog_core::sync::VERSION;
use kinlog_core::sync::frame::{Announce, Message};
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;
use crate::support::{drain, fill, link, log, millis, role, secs, state};

/// The states reported of connections, and of peers in groups.
async fn reported(changes: &mut Changes) -> (Vec<PeerState>, Vec<PeerState>) {
    let mut connections = Vec::new();
    let mut groups = Vec::new();
    for change in drain(changes).await {
        match change {
            Change::Connection { state, .. } => connections.push(state),
            Change::Group { state, .. } => groups.push(state),
            _ => {}
        }
    }
    (connections, groups)
}

async fn epochs(world: &World, at: usize, group: GroupId) -> usize {
    world.group(at, group).await.status().await.unwrap().epochs
}

/// Machine 0 writes an `exclude-member` of the last machine, and nothing more.
async fn dangle(world: &World, group: GroupId) {
    let last = world.id(world.machines.len() - 1);
    let defer = ExcludeOptions::new().defer(true);
    world.group(0, group).await.exclude_with([last], defer).await.unwrap();
}

#[test]
fn a_peer_goes_through_all_five_states() {
    World::run(1, async |world| {
        let group = world.found(2).await;
        world.group(0, group).await.rotate().await.unwrap();
        world.net.set_all(|route| route.delay = millis(50));
        let mut changes = world.node(1).changes().await.unwrap();
        link(world, &[(1, 0)]).await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.pass(secs(1)).await;
        world.kill(0).await;
        world.pass(secs(20)).await;
        let all = vec![Connecting, CatchingUp, Connected, Refused, Offline];
        assert_eq!(reported(&mut changes).await, (all.clone(), all));
        assert_eq!(world.peer(1, group, 0).await.unwrap().refusal, Some(RefusalReason::WeAreOut));
    });
}

#[test]
fn a_seat_that_arrived_before_the_link_counts() {
    World::run(2, async |world| {
        let group = world.found(3).await;
        let mut changes = world.node(1).changes().await.unwrap();
        link(world, &[(1, 2)]).await;
        assert_eq!(reported(&mut changes).await.1.last(), Some(&Connected));
        assert_eq!(state(world, 2, group, 1).await, Some(Connected));
    });
}

#[test]
fn a_seat_that_arrives_after_the_link_is_seen_before_the_peer_is_connected() {
    World::run(3, async |world| {
        world.add_friends(2, |settings| settings).await;
        let group = world.found_among(0, []).await;
        world.net.set_all(|route| route.delay = millis(50));
        link(world, &[(1, 0)]).await;
        let mut changes = world.node(1).changes().await.unwrap();
        world.group(0, group).await.add([world.id(1)]).await.unwrap();
        while !matches!(changes.next().await, Some(Change::Group { state: Connected, .. })) {}
        assert_eq!(role(world, 1, group).await, Some(Role::Member));
        assert!(world.held(1) == world.held(0));
        world.pass(secs(1)).await;
        assert_eq!(state(world, 0, group, 1).await, Some(Connected));
    });
}

#[test]
fn traffic_since_the_opening_does_not_move_the_point_of_being_caught_up() {
    World::run(4, async |world| {
        let group = world.found(2).await;
        world.group(0, group).await.rotate().await.unwrap();
        world.net.set_all(|route| route.delay = millis(100));
        let mut changes = world.node(1).changes().await.unwrap();
        world.connect(1, 0).await;
        for step in 0..40 {
            world.group(0, group).await.rotate().await.unwrap();
            world.publish(0, group, "text").await;
            world.pass(millis(50)).await;
            if step >= 11 {
                assert_eq!(state(world, 1, group, 0).await, Some(Connected));
                assert!(epochs(world, 1, group).await < epochs(world, 0, group).await);
            }
        }
        assert_eq!(reported(&mut changes).await.1, [Connecting, CatchingUp, Connected]);
        assert!(!world.texts(1, group).await.is_empty(), "membership has starved the messages");
    });
}

#[test]
fn a_one_off_sync_ends_while_traffic_pours_in() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        world.net.set_all(|route| route.delay = millis(100));
        world.publish(0, group, "first").await;
        let pour = async {
            for _ in 0..100 {
                world.group(0, group).await.rotate().await.unwrap();
                world.publish(0, group, "more").await;
                world.pass(millis(50)).await;
            }
        };
        tokio::select! {
            biased;
            () = world.sync(1, 0) => assert_eq!(world.texts(1, group).await[0], "first"),
            () = pour => panic!("the sync outlasted the traffic"),
        }
    });
}

#[test]
fn a_one_off_sync_ends_though_the_peer_takes_nothing() {
    World::run(6, async |world| {
        let host = world.add(|s| s).await;
        let guest = world.add(|s| s).await;
        let group = world.found_among(host, [guest]).await;
        assert!(world.net.now() < secs(1) && world.held(guest).is_empty());
        assert_eq!(
            world.peer(host, group, guest).await.unwrap().refusal,
            Some(RefusalReason::NotShared)
        );
    });
}

#[test]
fn a_due_watcher_waits_for_the_repair_that_is_on_its_way() {
    World::run(7, async |world| {
        let group = world.found(3).await;
        dangle(world, group).await;
        world.sync(0, 1).await;
        world.group(0, group).await.repair().await.unwrap();

        world.net.set_all(|route| route.delay = secs(1));
        let settings = world.machines[1].settings.clone().watcher(true).peer(world.address(0));
        world.machines[1].settings = settings.watcher_timeouts(secs(0), secs(6));
        // The timeout is random, and in most of these starts it is over before the repair arrives.
        let backup = world.backup(1);
        for _ in 0..8 {
            world.restore(1, backup.clone()).await;
            world.pass(secs(15)).await;
            assert!(world.held(1) == world.held(0));
            assert_eq!(epochs(world, 1, group).await, 2);
        }
    });
}

#[test]
fn a_due_watcher_waits_at_most_high_for_a_peer_that_never_delivers() {
    World::run(8, async |world| {
        let group =
            world.found_with(3, |s| s.watcher(true).watcher_timeouts(secs(4), secs(4))).await;
        world.group(1, group).await.rotate().await.unwrap();
        let unheld = log(world, 1).pop().unwrap();
        let membership = Some(vec![LogTip { author: world.id(1), tip: unheld.tip() }]);
        let opening = Announce { group, welcome: true, fresh: true, membership, messages: vec![] };
        let mut peer = ScriptedPeer::silent(world, world.id(1), 0);
        peer.greet(VERSION, VERSION).await;
        peer.say(Message::Announce(opening)).await;
        peer.say(Message::Mark(1)).await;
        dangle(world, group).await;
        world.pass(millis(7900)).await;
        assert_eq!(
            (epochs(world, 0, group).await, state(world, 0, group, 1).await),
            (1, Some(CatchingUp))
        );
        world.pass(millis(200)).await;
        assert_eq!(epochs(world, 0, group).await, 2);
    });
}

#[test]
fn an_interrupted_writer_waits_only_until_it_has_failed_to_reach_its_peers() {
    World::run(9, async |world| {
        let group =
            world.found_with(3, |s| s.watcher(true).watcher_timeouts(secs(20), secs(30))).await;
        link(world, &[(0, 1)]).await;
        world.kill(1).await;
        dangle(world, group).await;
        world.restart(0).await;
        world.pass(millis(4900)).await;
        assert_eq!(epochs(world, 0, group).await, 1);
        world.pass(millis(200)).await;
        assert_eq!(epochs(world, 0, group).await, 2);
    });
}

#[test]
fn lag_and_last_seen_outlive_the_link_and_a_restart() {
    World::run(10, async |world| {
        let group = world.found(2).await;
        link(world, &[(0, 1)]).await;
        let peer = async |world: &World| world.peer(0, group, 1).await.unwrap();
        let first = peer(world).await;
        assert_eq!(first.lag, Some(0));

        world.net.set(0, 1, |route| route.stalled = true);
        fill(world, 0, group, 3, 1).await;
        assert_eq!(peer(world).await.lag, Some(3));
        world.net.set(0, 1, |route| route.stalled = false);
        world.pass(secs(60)).await;
        assert_eq!(peer(world).await.lag, Some(0));

        world.kill(1).await;
        fill(world, 0, group, 2, 1).await;
        world.pass(secs(300)).await;
        world.restart(0).await;
        world.group(0, group).await.rotate().await.unwrap();
        let last = peer(world).await;
        let seen_after = last.last_seen.unwrap().duration_since(first.last_seen.unwrap()).unwrap();
        assert!((secs(58)..secs(62)).contains(&seen_after), "{seen_after:?}");
        assert_eq!(last.lag, Some(4));
    });
}
