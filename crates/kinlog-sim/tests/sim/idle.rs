//! What a node spends on a link that is idle, and on a peer that is away.

use std::time::Duration;

use kinlog::{Address, PeerState};
use kinlog_sim::world::World;

use crate::support::{link, millis, secs, state};

const HOUR: Duration = secs(3600);
/// Over QUIC and IPv6, about what a small frame and its acknowledgement take, and the start of a dial.
const FRAME_BYTES: usize = 150;
const FIRST_PACKET_BYTES: usize = 1250;

/// Two members, of which those listed are at low power.
async fn pair(world: &mut World, low_power: &[usize]) -> kinlog::GroupId {
    for at in 0..2 {
        world.add_friends(1, |settings| settings.low_power(low_power.contains(&at))).await;
    }
    world.found_among(0, [1]).await
}

/// Megabytes a day, as measured over some hours.
async fn daily_cost(world: &World, hours: u32) -> f64 {
    world.net.record();
    world.pass(hours * HOUR).await;
    let traffic = world.net.total();
    let bytes = traffic.frames * FRAME_BYTES
        + (traffic.unanswered + 6 * traffic.dials) * FIRST_PACKET_BYTES;
    assert!(bytes > 0);
    bytes as f64 * 24.0 / f64::from(hours) / 1e6
}

#[test]
fn an_idle_link_is_cheap_and_still_delivers_at_once() {
    for (low_power, most) in [(&[][..], 15.0), (&[0], 1.0), (&[1], 1.0)] {
        World::run(1, async |world| {
            let group = pair(world, low_power).await;
            world.net.set_all(|route| route.delay = millis(25));
            link(world, &[(0, 1)]).await;
            world.pass(secs(60)).await;
            let cost = daily_cost(world, 1).await;
            assert!(cost < most && world.net.total().dials == 0, "{cost} MB at {low_power:?}");
            for from in [0, 1] {
                world.pass(secs(100)).await;
                world.publish(from, group, "wake up").await;
                world.pass(millis(200)).await;
                assert!(world.held(0) == world.held(1));
            }
        });
    }
}

#[test]
fn an_unreachable_peer_is_cheap_at_any_number_of_addresses_and_is_found_again() {
    for (low_power, most, back) in [(&[][..], 15.0, 240), (&[0], 1.0, 5000), (&[1], 1.0, 5000)] {
        World::run(2, async |world| {
            let group = pair(world, low_power).await;
            for other in world.add_friends(3, |settings| settings).await {
                world.kill(other).await;
                let stale = Address::new(world.id(1), world.address(other).host()).unwrap();
                world.node(0).connect(stale).await.unwrap();
            }
            link(world, &[(0, 1)]).await;
            world.kill(1).await;
            world.pass(secs(120)).await;
            let cost = daily_cost(world, 6).await;
            assert!(cost < most, "{cost} MB at {low_power:?}");
            world.restart(1).await;
            let connected = async || state(world, 0, group, 1).await == Some(PeerState::Connected);
            world.within(secs(back), "connected", connected).await;
        });
    }
}

#[test]
fn a_peer_at_low_power_is_spared_after_a_restart_and_by_discovery() {
    for is_given in [true, false] {
        World::run(7, async |world| {
            world.add_friends(1, |settings| settings.discovery(true)).await;
            world.add_friends(1, |settings| settings.discovery(true).low_power(true)).await;
            let group = world.found_among(0, [1]).await;
            link(world, &[if is_given { (0, 1) } else { (1, 0) }]).await;
            world.kill(1).await;
            world.restart(0).await;
            world.pass(HOUR).await;
            let cost = daily_cost(world, 6).await;
            assert!(cost < 1.0, "{cost} MB, given: {is_given}");

            world.net.set_both(0, 1, |route| route.partitioned = true);
            world.restart(1).await;
            world.pass(HOUR).await;
            world.net.set_both(0, 1, |route| route.partitioned = false);
            world.node(0).network_changed().await.unwrap();
            let connected = async || state(world, 0, group, 1).await == Some(PeerState::Connected);
            world.within(secs(1), "connected", connected).await;
        });
    }
}

#[test]
fn a_peer_that_refuses_is_cheap_too() {
    for (low_power, most) in [(&[][..], 15.0), (&[0], 1.0)] {
        World::run(3, async |world| {
            pair(world, low_power).await;
            let other = world.add(|settings| settings).await;
            let impostor = Address::new(world.id(1), world.address(other).host()).unwrap();
            world.node(0).connect(impostor).await.unwrap();
            world.pass(HOUR).await;
            let before = world.node(0).metrics().await.unwrap().redials.values().sum::<u64>();
            world.pass(6 * HOUR).await;
            let after = world.node(0).metrics().await.unwrap().redials.values().sum::<u64>();
            let cost = ((after - before) * 4 * 6) as f64 * FIRST_PACKET_BYTES as f64 / 1e6;
            assert!(cost > 0.0 && cost < most, "{cost} MB at {low_power:?}");
        });
    }
}

#[test]
fn at_low_power_a_dead_link_is_noticed_as_soon_as_there_is_something_to_send() {
    World::run(4, async |world| {
        let group = pair(world, &[0]).await;
        link(world, &[(0, 1)]).await;
        world.pass(secs(60)).await;
        world.restart(1).await;
        world.publish(0, group, "text").await;
        world.within(secs(3), "it arrives", async || world.held(0) == world.held(1)).await;
    });
}

#[test]
fn a_change_of_network_ends_the_longest_pause_and_replaces_a_dead_link() {
    World::run(5, async |world| {
        let group = pair(world, &[0]).await;
        link(world, &[(0, 1)]).await;
        for away in [secs(5), 3 * HOUR] {
            world.kill(1).await;
            world.pass(away).await;
            world.restart(1).await;
            world.publish(1, group, "text").await;
            world.node(0).network_changed().await.unwrap();
            world.within(millis(100), "it arrives", async || world.held(0) == world.held(1)).await;
            world.pass(secs(5)).await;
        }
    });
}

#[test]
fn at_low_power_the_monitor_rests_until_a_replica_fails() {
    World::run(6, async |world| {
        let group = world.found_with(1, |settings| settings.low_power(true)).await;
        let member = world.id(0);
        let mut pool = Vec::new();
        for _ in 0..2 {
            pool.push(world.add(|settings| settings.low_power(true).replica_for([member])).await);
        }
        let group = world.group(0, group).await;
        group.set_replicas(pool.iter().map(|&at| world.address(at)), 1).await.unwrap();
        let in_use = async || {
            let replicas = group.replicas().await.unwrap().pool;
            replicas.into_iter().find(|replica| replica.in_use).map(|replica| replica.address)
        };
        world.pass(HOUR).await;
        let first = in_use().await.unwrap();
        pool.sort_by_key(|&at| world.address(at) != first);
        world.net.record();
        world.pass(2 * HOUR).await;
        assert!((5..=7).contains(&world.net.traffic(0, pool[1]).dials));

        world.kill(pool[0]).await;
        let replaced = async || in_use().await == Some(world.address(pool[1]));
        world.within(secs(150), "the other replica is used", replaced).await;
    });
}
