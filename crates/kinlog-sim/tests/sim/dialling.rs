//! Links that end with no goodbye, and the diallers that replace them.

use kinlog::{Address, Error, LinkErrorKind, PeerState, Retry, seams};
use kinlog_core::sync::frame::Message;
use kinlog_core::sync::{CloseReason, VERSION};
use kinlog_sim::world::World;
use rand::RngExt;

use crate::script::ScriptedPeer;
use crate::support::{connection, link, millis, online, secs, seeds, state};

#[test]
fn two_peers_that_dial_each_other_at_once_end_with_one_link() {
    for seed in seeds(30) {
        World::run(seed, async |world| {
            let group = world.found(2).await;
            for (from, to) in [(0, 1), (1, 0)] {
                let delay = millis(world.rng.random_range(10..60));
                world.net.set(from, to, |route| (route.delay, route.jitter) = (delay, delay));
            }
            world.publish(0, group, "text").await;
            world.net.record();
            link(world, &[(0, 1), (1, 0)]).await;
            world.pass(secs(20)).await;
            assert_eq!(world.net.total().dials, 2, "seed {seed}");
            for (at, other) in [(0, 1), (1, 0)] {
                assert_eq!(seams::link_count(world.node(at)).await.unwrap(), 1, "seed {seed}");
                assert_eq!(state(world, at, group, other).await, Some(PeerState::Connected));
            }
            assert_eq!(world.texts(1, group).await, ["text"]);
        });
    }
}

#[test]
fn a_silent_peer_shows_as_offline_within_20_s() {
    for (dialler, listener) in [(0, 1), (1, 0)] {
        World::run(1, async |world| {
            let group = world.found(2).await;
            link(world, &[(dialler, listener)]).await;
            world.kill(1).await;
            world.pass(secs(2)).await;
            assert_eq!(state(world, 0, group, 1).await, Some(PeerState::Connected));
            let offline = async || state(world, 0, group, 1).await == Some(PeerState::Offline);
            world.within(secs(18), "offline", offline).await;
            assert_eq!(online(world, 0, group).await, [0].into());
        });
    }
}

#[test]
fn a_peer_that_says_goodbye_is_offline_at_once() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        link(world, &[(0, 1)]).await;
        world.node(1).close().await;
        world.pass(millis(1)).await;
        assert_eq!(state(world, 0, group, 1).await, Some(PeerState::Offline));
    });
}

#[test]
fn a_restarted_peer_is_in_step_within_3_s() {
    for seed in seeds(100) {
        World::run(seed, async |world| {
            let group = world.found(2).await;
            world.net.set_all(|route| route.delay = millis(10));
            link(world, &[if seed % 4 == 0 { (1, 0) } else { (0, 1) }]).await;
            let up = millis(world.rng.random_range(0..1000));
            let down = millis(if seed % 2 == 1 { 0 } else { world.rng.random_range(0..60_000) });
            world.pass(up).await;
            world.kill(1).await;
            world.publish(0, group, "text").await;
            world.pass(down).await;
            world.restart(1).await;
            world
                .within(secs(3), "in step", async || world.texts(1, group).await == ["text"])
                .await;
        });
    }
}

#[test]
fn a_bounded_retry_gives_up_and_says_why() {
    World::run(3, async |world| {
        world.found(3).await;
        world.kill(1).await;
        let impostor = Address::new(world.id(1), world.address(2).host()).unwrap();
        for (address, kind) in [
            (world.address(1), LinkErrorKind::Unreachable),
            (impostor, LinkErrorKind::WrongIdentity),
        ] {
            let dial = world.node(0).connect_with(address, Retry::at_most(3)).await.unwrap();
            let Error::Link(why) = dial.gave_up().await else { panic!("no reason") };
            assert_eq!((why.kind(), why.attempts()), (kind, 3));
            assert_eq!(connection(world, 0, 1).await.unwrap().failure, Some(why));
        }
        world.net.record();
        world.restart(1).await;
        world.pass(secs(60)).await;
        assert_eq!(world.net.total().dials, 0);
    });
}

#[test]
fn pauses_between_dials_grow_to_the_cap_and_are_jittered() {
    World::run(4, async |world| {
        world.found(2).await;
        world.net.set(1, 0, |route| route.cut_off = 1.0);
        world.net.record();
        let retry = Retry::forever().pauses(secs(1), secs(8));
        world.node(0).connect_with(world.address(1), retry).await.unwrap();
        world.pass(secs(120)).await;
        let frames = world.net.transcript(1, 0);
        let greetings = Vec::from_iter(frames.iter().filter(|frame| frame.message().is_none()));
        let pauses = Vec::from_iter(greetings.windows(2).map(|pair| pair[1].at - pair[0].at));
        for (pause, most) in pauses.iter().zip([1, 2, 4].into_iter().chain([8; 99]).map(secs)) {
            assert!((most / 2..=most + millis(1)).contains(pause), "{pauses:?}");
        }
        assert!(pauses.len() > 10 && pauses[8] != pauses[9], "{pauses:?}");
    });
}

#[test]
fn a_link_whose_opening_does_not_come_within_5_s_is_dropped() {
    World::run(5, async |world| {
        world.found(2).await;
        let mut peer = ScriptedPeer::silent(world, world.id(1), 0);
        peer.greet(VERSION, VERSION).await;
        for _ in 0..4 {
            world.pass(secs(1)).await;
            peer.say(Message::Ack(0)).await;
            assert_eq!(peer.close_reason().await, None);
        }
        world.pass(millis(700)).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::NoOpening));
    });
}

#[test]
fn a_dialler_that_hears_no_opening_dials_again() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        world.net.set(1, 0, |route| route.lose = 1.0);
        world.net.record();
        world.connect(0, 1).await;
        world.pass(millis(4900)).await;
        assert_eq!(world.net.total().dials, 1);
        world.pass(millis(300)).await;
        assert_eq!(world.net.total().dials, 2);
        let why = connection(world, 0, 1).await.unwrap().failure.unwrap().to_string();
        assert!(why.contains("stopped for 5 s"), "{why}");
        world.net.set(1, 0, |route| route.lose = 0.0);
        let connected = async || state(world, 0, group, 1).await == Some(PeerState::Connected);
        world.within(secs(2), "connected", connected).await;
    });
}

#[test]
fn an_address_is_dialled_after_a_restart_until_it_is_disconnected() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        link(world, &[(0, 1)]).await;
        world.restart(0).await;
        world.pass(millis(100)).await;
        assert_eq!(state(world, 0, group, 1).await, Some(PeerState::Connected));
        assert!(world.node(0).disconnect(world.id(1)).await.unwrap());
        world.net.record();
        world.pass(secs(30)).await;
        world.restart(0).await;
        world.pass(secs(30)).await;
        assert_eq!(world.net.total().dials, 0);
        assert_eq!(state(world, 1, group, 0).await, Some(PeerState::Offline));
    });
}
