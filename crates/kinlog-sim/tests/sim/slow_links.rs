//! What goes first on a slow link, and what survives when it breaks.

use kinlog::{GroupId, Identity, PeerState};
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::{EntryHash, Message, Part};
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;
use crate::support::{fill, link, log, millis, secs, state, throttle};

/// Waits until machine 1 has the same epoch as machine 0, and its key.
async fn epoch_arrives(world: &World, group: GroupId, seconds: u64) {
    let epoch = world.group(0, group).await.status().await.unwrap().epoch;
    let has_key = async || {
        let status = world.group(1, group).await.status().await.unwrap();
        status.epoch == epoch && status.has_key
    };
    world.within(secs(seconds), "the exclusion and its key arrive", has_key).await;
}

#[test]
fn an_exclusion_overtakes_a_backlog_of_any_sizes_in_any_group() {
    for (entries, kib) in [(1500, 1), (80, 16), (20, 100), (2, 1000)] {
        for is_same_group in [true, false] {
            World::run(1, async |world| {
                let group = world.found(3).await;
                let busy = if is_same_group { group } else { world.found_among(0, [1]).await };
                fill(world, 0, busy, entries, kib).await;
                throttle(world, 0, 1, 256);
                world.connect(1, 0).await;
                world.pass(secs(10)).await;
                world.group(0, group).await.exclude([world.id(2)]).await.unwrap();
                epoch_arrives(world, group, 2).await;
                assert!(world.texts(1, busy).await.len() < entries / 2, "there was no backlog");
            });
        }
    }
}

#[test]
fn an_exclusion_overtakes_the_backlogs_of_many_links_on_one_uplink() {
    for (entries, kib) in [(300, 1), (20, 15), (1, 300)] {
        World::run(10, async |world| {
            let group = world.found(12).await;
            fill(world, 0, group, entries, kib).await;
            for at in 1..=10 {
                throttle(world, 0, at, 256);
                world.net.set(0, at, |route| route.shares_uplink = true);
                world.connect(at, 0).await;
                world.pass(secs(2)).await;
            }
            world.group(0, group).await.exclude([world.id(11)]).await.unwrap();
            world.pass(secs(5)).await;
            let epoch = world.group(0, group).await.status().await.unwrap().epoch;
            for at in 1..=10 {
                let status = world.group(at, group).await.status().await.unwrap();
                assert!(status.epoch == epoch && status.has_key, "machine {at}, {kib} KiB");
            }
            assert!(world.texts(10, group).await.len() <= entries / 2, "there was no backlog");
        });
    }
}

#[test]
fn an_exclusion_is_relayed_past_backlogs_in_both_directions() {
    World::run(2, async |world| {
        let group = world.found(4).await;
        fill(world, 1, group, 2, 1000).await;
        fill(world, 2, group, 2, 1000).await;
        throttle(world, 1, 2, 256);
        link(world, &[(1, 2)]).await;
        world.pass(secs(8)).await;
        world.group(0, group).await.exclude([world.id(3)]).await.unwrap();
        world.connect(0, 2).await;
        epoch_arrives(world, group, 4).await;
    });
}

#[test]
fn a_small_message_does_not_wait_for_other_groups_large_ones() {
    World::run(3, async |world| {
        let chat = world.found(2).await;
        let mut busy = Vec::new();
        for _ in 0..6 {
            busy.push(world.found_among(0, [1]).await);
        }
        for &group in &busy {
            fill(world, 0, group, 1, 1000).await;
        }
        throttle(world, 0, 1, 256);
        world.connect(1, 0).await;
        world.pass(secs(10)).await;
        world.publish(0, chat, "hello").await;
        world.within(secs(4), "it arrives", async || world.texts(1, chat).await == ["hello"]).await;
        world.within(secs(220), "the rest does", async || world.held(1) == world.held(0)).await;
    });
}

#[test]
fn groups_share_a_link_equally_and_fill_it() {
    World::run(4, async |world| {
        let groups = [world.found(2).await, world.found_among(0, [1]).await];
        fill(world, 0, groups[0], 30, 50).await;
        fill(world, 0, groups[1], 300, 5).await;
        throttle(world, 0, 1, 256);
        world.connect(1, 0).await;
        world.pass(secs(60)).await;
        let large = 50 * world.texts(1, groups[0]).await.len();
        let small = 5 * world.texts(1, groups[1]).await.len();
        assert!(large.max(small) < 2 * large.min(small), "{large} and {small} KiB");
        assert!(large + small > 1600, "{large} and {small} KiB of 1,875");
    });
}

#[test]
fn a_large_message_crosses_outages_without_starting_again() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 1, 1000).await;
        throttle(world, 0, 1, 256);
        world.net.record();
        world.connect(1, 0).await;
        for (is_out, seconds) in [(false, 15), (true, 20), (false, 15), (true, 20), (false, 15)] {
            world.net.set_all(|route| (route.stalled, route.partitioned) = (is_out, is_out));
            world.pass(secs(seconds)).await;
        }
        assert!(world.held(1) == world.held(0));
        let traffic = world.net.traffic(0, 1);
        assert!(traffic.resumed == 2 && traffic.bytes < 1_150_000, "{traffic:?}");
    });
}

#[test]
fn a_link_with_a_long_queue_is_not_taken_for_dead() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 3, 16).await;
        throttle(world, 0, 1, 8);
        world.net.set_all(|route| route.delay = millis(1500));
        world.net.record();
        world.connect(1, 0).await;
        world.within(secs(90), "it all arrives", async || world.held(1) == world.held(0)).await;
        assert_eq!(world.net.total().dials, 1);
    });
}

#[test]
fn the_rest_of_a_large_message_is_not_sent_to_someone_who_has_been_excluded() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 1, 1000).await;
        throttle(world, 0, 1, 256);
        world.connect(1, 0).await;
        world.pass(secs(5)).await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.net.record();
        world.pass(secs(40)).await;
        assert!(world.net.traffic(0, 1).bytes < 2000, "{:?}", world.net.traffic(0, 1));
        assert_eq!(state(world, 1, group, 0).await, Some(PeerState::Refused));
    });
}

#[test]
fn a_large_membership_entry_goes_in_parts_too() {
    World::run(8, async |world| {
        let group = world.found(2).await;
        throttle(world, 0, 1, 256);
        link(world, &[(1, 0)]).await;
        let id = |n: u32| Identity::from_seed(blake3::hash(&n.to_be_bytes()).into()).id();
        world.group(0, group).await.add((0..1000).map(id)).await.unwrap();
        assert!(log(world, 0).iter().any(|entry| entry.bytes().len() > 32_000));
        world.within(secs(8), "it all arrives", async || world.held(1) == world.held(0)).await;
    });
}

#[test]
fn parts_that_do_not_fit_together_end_the_link() {
    let cases = [
        (100, 0, 101, CloseReason::Protocol),
        (u32::MAX, 0, 1, CloseReason::Protocol),
        (100, 1, 1, CloseReason::FrameLost),
    ];
    World::run(9, async |world| {
        let group = world.found(2).await;
        for (length, offset, bytes, reason) in cases {
            let mut peer = ScriptedPeer::open(world, world.id(1), 0).await;
            let (entry, bytes) = (EntryHash([0; 32]), vec![0; bytes].into());
            peer.say(Message::Part(Part { group, entry, length, offset, bytes })).await;
            assert_eq!(peer.close_reason().await, Some(reason));
        }
    });
}
