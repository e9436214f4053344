//! A peer that is past a limit, or talks nonsense, is dropped with a reason, and nobody else is.

use kinlog::{EntryId, GroupId, IdentityId, LinkErrorKind, PeerState};
use kinlog_core::entry::Tip;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::{Announce, LogWant, Message, Served, Want};
use kinlog_core::{Entry, LogTip, cbor, limits};
use kinlog_sim::world::World;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use crate::script::{ScriptedPeer, batch};
use crate::support::{connection, fill, link, log, millis, secs, seeds, state};

/// Runs a test against machine 0, whose link to machine 1 must outlast it. Machine 2 is a member.
fn beside_a_bystander(seed: u64, test: impl AsyncFnOnce(&mut World, GroupId)) {
    World::run(seed, async |world| {
        let group = world.found(3).await;
        link(world, &[(1, 0)]).await;
        let dials = world.net.traffic(1, 0).dials;
        test(world, group).await;
        world.publish(0, group, "still here").await;
        world.pass(millis(100)).await;
        assert!(world.texts(1, group).await.contains(&"still here".into()), "seed {seed}");
        assert_eq!(world.net.traffic(1, 0).dials, dials, "seed {seed}");
    });
}

fn numbered(number: usize) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&(number as u64).to_be_bytes());
    bytes
}

fn stranger(number: usize) -> IdentityId {
    IdentityId::from_bytes(numbered(number))
}

#[test]
fn a_frame_over_the_limit() {
    beside_a_bystander(1, async |world, _| {
        let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
        peer.bytes(&(limits::FRAME_BYTES as u32 + 1).to_be_bytes()).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::FrameTooLarge));
    });
}

#[test]
fn too_many_strangers_push_out_the_oldest_and_keep_out_no_member() {
    beside_a_bystander(2, async |world, group| {
        let mut strangers = Vec::new();
        for number in 0..=limits::STRANGER_LINKS {
            strangers.push(ScriptedPeer::open(world, stranger(number), 0).await);
        }
        assert_eq!(strangers[0].close_reason().await, Some(CloseReason::TooManyLinks));
        link(world, &[(2, 0)]).await;
        assert_eq!(strangers[1].close_reason().await, None);
        assert_eq!(state(world, 2, group, 0).await, Some(PeerState::Connected));
    });
}

#[test]
fn a_link_past_the_limit_is_refused_and_its_dialler_is_told_why() {
    beside_a_bystander(3, async |world, _| {
        // The node would drop strangers to make room, so all these links are from members.
        let member = |n| kinlog::Identity::from_seed(numbered(n)).id();
        let crowd = Vec::from_iter((1..limits::LINKS).map(member));
        world.node(0).create_group("crowd").await.unwrap().add(crowd.clone()).await.unwrap();
        let mut links = Vec::from_iter(crowd.iter().map(|&id| ScriptedPeer::silent(world, id, 0)));
        world.pass(millis(1)).await;
        world.connect(2, 0).await;
        assert_eq!(links[0].close_reason().await, None);
        let refused = connection(world, 2, 0).await.unwrap();
        assert_eq!(refused.state, PeerState::Refused);
        assert_eq!(refused.failure.unwrap().kind(), LinkErrorKind::Limit);
    });
}

#[test]
fn too_many_groups_tips_or_logs_in_a_want() {
    beside_a_bystander(4, async |world, group| {
        let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
        for number in 0..limits::LINK_GROUPS {
            peer.say(Message::Refresh(GroupId::from_bytes(numbered(number)))).await;
        }
        assert_eq!(peer.close_reason().await, Some(CloseReason::Overloaded));

        let mut peer = ScriptedPeer::open(world, stranger(1), 0).await;
        let members = (0..=2 * limits::STRANGER_TIPS).map(|number| (stranger(number), 1));
        peer.say(Message::Presence(group, members.collect())).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::Overloaded));

        let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
        let log = |_| LogWant { author: world.id(0), targets: Vec::new(), known: Vec::new() };
        let messages = (0..=limits::WANT_LOGS).map(log).collect();
        peer.say(Message::Want(Want { group, guess: true, membership: None, messages })).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::Overloaded));
    });
}

#[test]
fn too_many_entries_that_wait_for_their_past() {
    beside_a_bystander(5, async |world, group| {
        fill(world, 2, group, 2 + (limits::WAITING_BYTES >> 20), 1024).await;
        let messages = Vec::from_iter(log(world, 2).into_iter().filter(Entry::is_message));
        let [_first, some @ .., last_but_one, last] = &messages[..] else { unreachable!() };
        let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
        for entry in some {
            peer.say(batch(group, [entry.bytes()])).await;
        }
        assert_eq!(peer.close_reason().await, None);
        peer.say(batch(group, [last_but_one.bytes(), last.bytes()])).await;
        assert_eq!(peer.close_reason().await, Some(CloseReason::TooManyWaiting));
    });
}

#[test]
fn random_bytes_end_the_link_that_they_came_on() {
    beside_a_bystander(6, async |world, _| {
        for round in 0..100 {
            let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
            let length = world.rng.random_range(0..200);
            let noise = Vec::from_iter((0..length).map(|_| world.rng.random::<u8>()));
            if round % 2 == 0 {
                peer.frame(&noise).await;
                assert_eq!(peer.close_reason().await, Some(CloseReason::Protocol));
            } else {
                peer.bytes(&noise).await;
                world.pass(secs(13)).await;
                // The first four bytes are taken for a frame's length. If that is within the limit, the
                // node waits in vain for the rest of the frame.
                let length = noise.first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
                let too_large = length > Some(kinlog_core::limits::FRAME_BYTES);
                let expected =
                    if too_large { CloseReason::FrameTooLarge } else { CloseReason::Silent };
                assert_eq!(peer.close_reason().await, Some(expected));
            }
        }
    });
}

/// Well-formed frames about real entries, with extreme numbers in them, exercise more code than
/// random bytes do.
fn nonsense(rng: &mut ChaCha8Rng, group: GroupId, entries: &[Entry]) -> Message {
    let some_tips = |rng: &mut ChaCha8Rng| {
        let tip = |_| {
            let entry = entries.choose(rng).unwrap();
            let Tip { seq, id } = entry.tip();
            let seq = *[seq, seq, seq, 0, seq + 1, u64::MAX].choose(rng).unwrap();
            let id = if rng.random_bool(0.8) { id } else { EntryId::from_bytes(rng.random()) };
            LogTip { author: entries.choose(rng).unwrap().header().author, tip: Tip { seq, id } }
        };
        Vec::from_iter((0..4).map(tip))
    };
    let bare = |tips: Vec<LogTip>| Vec::from_iter(tips.iter().map(|log| log.tip));
    let targets = bare(some_tips(rng));
    let known = bare(some_tips(rng));
    let author = some_tips(rng)[0].author;
    let membership = Some(some_tips(rng)).filter(|_| rng.random());
    let yes = rng.random();
    let fresh = rng.random();
    match rng.random_range(0..16) {
        0..5 => {
            let messages = vec![(author, targets)];
            Message::Announce(Announce { group, welcome: yes, fresh, membership, messages })
        }
        5..9 => {
            let messages = vec![LogWant { author, targets, known }];
            Message::Want(Want { group, guess: yes, membership, messages })
        }
        9 | 10 => batch(group, entries.sample(rng, 3).map(Entry::bytes)),
        11 => Message::Served(
            group,
            *[Served::All, Served::Part, Served::Guessed].choose(rng).unwrap(),
        ),
        12 => Message::Presence(group, vec![(author, rng.random())]),
        13 => Message::Refresh(group),
        14 => Message::Reached(if yes { u64::MAX } else { 1 }),
        _ => Message::Mark(rng.random_range(1..4)),
    }
}

#[test]
fn nonsense_from_a_member_never_stops_the_node() {
    for seed in seeds(4) {
        beside_a_bystander(seed, async |world, group| {
            for at in [0, 2, 0, 2] {
                fill(world, at, group, 2, 1).await;
                world.group(at, group).await.rotate().await.unwrap();
            }
            let entries = [log(world, 0), log(world, 2)].concat();
            let mut peer = ScriptedPeer::open(world, world.id(2), 0).await;
            for _ in 0..500 {
                peer.sent += 1;
                let mut frame =
                    cbor::encode(&(peer.sent, nonsense(&mut world.rng, group, &entries)));
                if world.rng.random_bool(0.2) {
                    let at = world.rng.random_range(0..frame.len());
                    frame[at] ^= 1 << world.rng.random_range(0..8);
                }
                peer.frame(&frame).await;
                let close_reason = peer.close_reason().await;
                assert_ne!(close_reason, Some(CloseReason::Storage), "seed {seed}");
                world.peer(0, group, 2).await;
                if close_reason.is_some() {
                    peer = ScriptedPeer::open(world, world.id(2), 0).await;
                }
            }
        });
    }
}
