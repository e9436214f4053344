//! Opening a link costs in proportion to the difference between the two nodes.

use std::collections::BTreeSet;

use kinlog::{ExcludeOptions, GroupId, PeerState};
use kinlog_core::crypto::Identity;
use kinlog_core::entry::{Header, Tip};
use kinlog_core::sync::frame::{Announce, Expand, Message, Range, Scope, Served, Summary};
use kinlog_core::{Entry, cbor};
use kinlog_sim::world::World;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::script::{ScriptedPeer, batch};
use crate::support::{connection, link, log, secs, seeds, throttle};

/// Adds members to a group of machines 0 and 1, and returns a message by each, which nobody holds yet.
async fn authors(world: &World, group: GroupId, count: u32) -> Vec<Entry> {
    let identity = |n: u32| Identity::from_seed(&blake3::hash(&n.to_be_bytes()).into());
    let identities = Vec::from_iter((0..count).map(identity));
    world.group(0, group).await.add(identities.iter().map(Identity::id)).await.unwrap();
    let is_addition = |entry: &Entry| entry.body().listed().contains(&identities[0].id());
    let addition = log(world, 0).into_iter().find(is_addition).unwrap();
    world.publish(0, group, "a pattern").await;
    world.sync(0, 1).await;
    let pattern = log(world, 0).pop().unwrap();
    let sign = |author: &Identity| {
        let at = addition.body().listed().iter().position(|id| *id == author.id()).unwrap();
        let seat = Some(kinlog_core::entry::SeatRef { entry: addition.id(), index: at as u32 });
        let header =
            Header { author: author.id(), seq: 1, prev: None, seat, ..pattern.header().clone() };
        Entry::sign(header, pattern.body().clone(), author).unwrap()
    };
    identities.iter().map(sign).collect()
}

async fn hand(world: &World, to: usize, group: GroupId, entries: &[Entry]) {
    let mut peer = ScriptedPeer::open(world, world.id(1 - to), to).await;
    for some in entries.chunks(1000) {
        peer.say(batch(group, some.iter().map(Entry::bytes))).await;
    }
    assert_eq!(peer.close_reason().await, None);
    drop(peer);
    world.pass(secs(1)).await;
    assert!(BTreeSet::from_iter(entries.iter().map(Entry::id)).is_subset(&world.held(to)));
}

/// Opens a link at 64 kbit/s after one new message, and returns the bytes of its frames.
async fn cost(world: &World, group: GroupId) -> usize {
    world.publish(0, group, "new").await;
    throttle(world, 0, 1, 64);
    world.net.record();
    world.connect(1, 0).await;
    world.pass(secs(5)).await;
    assert!(world.held(0) == world.held(1));
    assert_eq!(connection(world, 1, 0).await.unwrap().state, PeerState::Connected);
    assert_eq!(world.peer(0, group, 1).await.unwrap().lag, Some(0));
    world.net.total().bytes
}

#[test]
fn three_thousand_authors_cost_a_few_kilobytes() {
    World::run(1, async |world| {
        let group = world.found(2).await;
        let messages = authors(world, group, 3000).await;
        hand(world, 0, group, &messages).await;
        hand(world, 1, group, &messages).await;
        let bytes = cost(world, group).await;
        assert!(bytes < 5000, "{bytes}");
    });
}

#[test]
fn two_hundred_groups_cost_a_few_kilobytes() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        for _ in 0..200 {
            let other = world.node(0).create_group("other").await.unwrap();
            other.add([world.id(1)]).await.unwrap();
            other.publish("old").await.unwrap();
        }
        world.sync(0, 1).await;
        world.sync(0, 1).await;
        let bytes = cost(world, group).await;
        assert!(bytes < 6000, "{bytes}");
    });
}

#[test]
fn one_round_finds_every_difference_among_many_authors_and_groups() {
    for seed in seeds(6) {
        World::run(seed, async |world| {
            let mut groups = vec![world.found(2).await];
            for _ in 0..[0, 12, 150][seed as usize % 3] {
                groups.push(world.found_among(0, [1]).await);
            }
            let messages = authors(world, groups[0], 300).await;
            for at in [0, 1] {
                let share = *[0.0, 0.5, 0.98].choose(&mut world.rng).unwrap();
                let some = messages.iter().filter(|_| world.rng.random_bool(share)).cloned();
                let some = Vec::from_iter(some);
                hand(world, at, groups[0], &some).await;
                for _ in 0..3 {
                    let [written, rotated] =
                        [(); 2].map(|()| *groups.choose(&mut world.rng).unwrap());
                    world.publish(at, written, "apart").await;
                    world.group(at, rotated).await.rotate().await.unwrap();
                }
            }
            let all = &world.held(0) | &world.held(1);
            world.net.record();
            throttle(world, 0, 1, 1000);
            world.sync(1, 0).await;
            assert!(world.held(0) == all && world.held(1) == all, "seed {seed}");
        });
    }
}

#[test]
fn a_round_does_not_put_thousands_of_announcements_ahead_of_an_exclusion() {
    World::run(4, async |world| {
        let group = world.found(3).await;
        let messages = authors(world, group, 3000).await;
        throttle(world, 0, 1, 256);
        link(world, &[(1, 0)]).await;
        let mut writer = ScriptedPeer::open(world, world.id(2), 0).await;
        for some in messages.chunks(1000) {
            writer.say(batch(group, some.iter().map(Entry::bytes))).await;
        }
        writer.hear().await;
        let (node, address) = (world.node(1).clone(), world.address(0));
        let round = tokio::spawn(async move { node.sync(&address).await });
        world.pass(secs(1)).await;

        let own = world.group(0, group).await;
        own.exclude_with([world.id(2)], ExcludeOptions::new().defer(true)).await.unwrap();
        let other = world.group(1, group).await;
        let is_out = async || !other.status().await.unwrap().settled;
        world.within(secs(3), "the exclusion arrives", is_out).await;
        round.await.unwrap().unwrap();
        assert!(BTreeSet::from_iter(messages.iter().map(Entry::id)).is_subset(&world.held(1)));
    });
}

#[test]
fn an_exclusion_keeps_the_messages_that_an_unfinished_comparison_has_shown() {
    World::run(5, async |world| {
        let group = world.found(3).await;
        world.publish(2, group, "announced").await;
        let message = log(world, 2).pop().unwrap();
        let mut peer = ScriptedPeer::open(world, world.id(1), 0).await;
        let Some((_, Message::Announce(own))) =
            peer.hear().await.into_iter().find(|(_, it)| matches!(it, Message::Announce(_)))
        else {
            panic!("no announcement")
        };
        let tip = Tip { seq: message.header().seq, id: message.id() };
        let messages = vec![(world.id(2), vec![tip])];
        peer.say(Message::Announce(Announce { messages, ..own })).await;
        let parts = [Some(cbor::decode(&[&[0x50][..], &[7; 16]].concat(), 17).unwrap()); 16];
        let summary = Summary { scope: Scope::Logs(group), range: Range::ALL, parts };
        peer.say(Message::Summary(Box::new(summary))).await;
        peer.hear().await;

        world.group(0, group).await.exclude([world.id(2)]).await.unwrap();
        peer.say(batch(group, [message.bytes()])).await;
        peer.hear().await;
        assert_eq!(world.texts(0, group).await, ["announced"]);
    });
}

#[test]
fn a_round_does_not_wait_for_a_group_that_has_been_withdrawn() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        let mut peer = ScriptedPeer::silent(world, world.id(1), 0);
        peer.greet(2, 2).await;
        let Some((_, Message::Announce(own))) =
            peer.hear().await.into_iter().find(|(_, it)| matches!(it, Message::Announce(_)))
        else {
            panic!("no announcement")
        };
        let tip = Tip { seq: 1, id: kinlog::EntryId::from_bytes([7; 32]) };
        let messages = vec![(world.id(1), vec![tip])];
        peer.say(Message::Announce(Announce { messages, ..own })).await;
        peer.say(Message::Mark(1)).await;
        let has_reached =
            |heard: Vec<(u64, Message)>| heard.iter().any(|it| matches!(it.1, Message::Reached(1)));
        assert!(!has_reached(peer.hear().await));

        let (membership, messages) = (Some(Vec::new()), Vec::new());
        let withdrawal = Announce { group, welcome: true, fresh: true, membership, messages };
        peer.say(Message::Announce(withdrawal)).await;
        peer.say(Message::Served(group, Served::Part)).await;
        assert!(has_reached(peer.hear().await));
    });
}

#[test]
fn expanding_shows_nothing_to_a_stranger_or_to_someone_who_is_out() {
    World::run(3, async |world| {
        let group = world.found(3).await;
        world.group(0, group).await.exclude([world.id(2)]).await.unwrap();
        world.publish(0, group, "after").await;
        let after = log(world, 0).pop().unwrap().id().to_string();
        let stranger = Identity::from_seed(&[9; 32]).id();
        for (who, is_shown) in [(stranger, false), (world.id(2), false), (world.id(1), true)] {
            let mut peer = ScriptedPeer::open(world, who, 0).await;
            peer.hear().await;
            for scope in [Scope::Memberships, Scope::Messages, Scope::Logs(group)] {
                let all = Expand { scope, range: Range::ALL, differing: 0, empty: u16::MAX };
                peer.say(Message::Expand(all)).await;
            }
            let heard = peer.hear().await;
            let is_empty = |said: &Message| said.is_ack() || matches!(said, Message::Expanded(_));
            assert_eq!(heard.iter().all(|(_, said)| is_empty(said)), !is_shown, "{heard:?}");
            assert_eq!(format!("{heard:?}").contains(&after), is_shown);
        }
    });
}
