//! Malformed entries, other versions, strangers and the excluded.

use kinlog::{Change, GroupId, Identity, PeerState, RefusalReason, Role};
use kinlog_core::entry::Kind;
use kinlog_core::sync::frame::{Announce, LogWant, Message, Want};
use kinlog_core::sync::{CloseReason, VERSION};
use kinlog_core::{Entry, LogTip};
use kinlog_sim::world::World;

use crate::script::{ScriptedPeer, batch};
use crate::support::{
    carried, drain, fill, link, log, millis, online, only_heartbeats, role, said, secs, state,
};

fn want_everything(group: GroupId, entries: &[Entry]) -> Message {
    let log = |entry: &Entry| LogWant {
        author: entry.header().author,
        targets: vec![entry.tip()],
        known: Vec::new(),
    };
    let messages = entries.iter().filter(|entry| entry.is_message()).map(log).collect();
    Message::Want(Want { group, guess: true, membership: Some(Vec::new()), messages })
}

#[test]
fn a_malformed_entry_is_refused_once_and_blocks_no_other_log_or_group() {
    World::run(1, async |world| {
        let group = world.found(3).await;
        let other = world.found_among(0, [1]).await;
        for text in ["sound", "spoilt", "behind it"] {
            world.publish(0, group, text).await;
        }
        let spoilt = log(world, 0).iter().rev().nth(1).unwrap().id();
        world.publish(2, group, "another log").await;
        world.publish(0, other, "another group").await;
        world.sync(2, 0).await;
        world.net.set(0, 1, |route| route.spoil = Some(spoilt));
        world.net.record();
        link(world, &[(1, 0)]).await;
        let mut texts = world.texts(1, group).await;
        texts.sort();
        assert_eq!(texts, ["another log", "sound"]);
        assert_eq!(world.texts(1, other).await, ["another group"]);
        let Some(RefusalReason::TurnedAway(why)) = world.peer(0, group, 1).await.unwrap().refusal
        else {
            panic!("the sender is not told");
        };
        assert!(why.contains("malformed") && why.contains("payload"), "{why}");

        world.publish(0, group, "later").await;
        world.pass(secs(60)).await;
        world.restart(0).await;
        world.pass(secs(60)).await;
        assert_eq!(world.net.total().dials, 2);
        assert_eq!(carried(world, 0, 1).iter().filter(|entry| entry.id() == spoilt).count(), 1);
        let complaint = |message: &&Message| matches!(message, Message::TurnedAway(..));
        assert_eq!(said(world, 1, 0).iter().filter(complaint).count(), 1);

        // The node does not blacklist the entry's id, so it accepts an undamaged copy.
        link(world, &[(2, 0), (1, 2)]).await;
        assert_eq!(world.texts(1, group).await.len(), 5);
    });
}

/// With the first size the answer is cut short. With the second, more entries wait than the limit
/// allows.
#[test]
fn a_malformed_entry_with_much_behind_it_blocks_no_other_log() {
    for behind in [10, 40] {
        World::run(2, async |world| {
            let group = world.found(3).await;
            // Logs are served in the order of their authors' ids.
            let (bad, good) = if world.id(0) < world.id(2) { (0, 2) } else { (2, 0) };
            world.publish(bad, group, "spoilt").await;
            let spoilt = log(world, bad).pop().unwrap().id();
            fill(world, bad, group, behind, 900).await;
            world.publish(good, group, "sound").await;
            world.sync(good, bad).await;
            world.net.set(bad, 1, |route| (route.spoil, route.delay) = (Some(spoilt), millis(50)));
            world.connect(1, bad).await;
            world.pass(secs(30)).await;
            assert_eq!(world.texts(1, group).await, ["sound"], "{behind} behind it");
            let before = world.net.total();
            world.pass(secs(30)).await;
            assert_eq!(world.net.total().entries, before.entries, "{behind} behind it");
        });
    }
}

#[test]
fn a_malformed_membership_entry_blocks_no_messages() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        world.publish(0, group, "text").await;
        world.group(0, group).await.promote([world.id(1)]).await.unwrap();
        let spoilt = log(world, 0).pop().unwrap().id();
        world.net.set(0, 1, |route| route.spoil = Some(spoilt));
        world.net.record();
        link(world, &[(1, 0)]).await;
        world.pass(secs(60)).await;
        assert_eq!(world.texts(1, group).await, ["text"]);
        assert_eq!(role(world, 1, group).await, Some(Role::Member));
        assert_eq!(world.net.total().entries, 2);
    });
}

#[test]
fn a_peer_of_another_version_is_told_both_versions() {
    World::run(4, async |world| {
        world.found(2).await;
        let mut newer = ScriptedPeer::silent(world, world.id(1), 0);
        newer.greet(VERSION + 1, VERSION + 2).await;
        assert_eq!(newer.close_reason().await, Some(CloseReason::Version(VERSION, VERSION + 2)));

        let mut lenient = ScriptedPeer::silent(world, world.id(1), 0);
        lenient.greet(VERSION, VERSION + 2).await;
        assert_eq!(lenient.close_reason().await, None);
    });
}

#[test]
fn a_stranger_hears_the_same_whether_or_not_the_group_is_held() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        let empty = world.add(|settings| settings).await;
        world.publish(1, group, "held").await;
        world.sync(0, 1).await;
        world.publish(1, group, "not yet held").await;
        let entries = log(world, 1);
        let me = Identity::from_seed([9; 32]).id();
        let tip = |entry: &Entry| LogTip { author: entry.header().author, tip: entry.tip() };
        let last = entries.last().unwrap();
        let unheld = LogTip { author: me, tip: last.tip() };

        let mut transcripts = Vec::new();
        for at in [0, empty] {
            let mut stranger = ScriptedPeer::open(world, me, at).await;
            let mut heard = Vec::new();
            let messages = vec![(world.id(1), vec![last.tip()])];
            let membership = Some(vec![tip(&entries[0]), unheld]);
            for probe in [
                Message::Announce(Announce {
                    group,
                    welcome: true,
                    fresh: true,
                    membership,
                    messages,
                }),
                Message::Mark(2),
                Message::Refresh(group),
                want_everything(group, &entries),
                batch(group, [&b"not an entry"[..]]),
                batch(group, entries.iter().map(Entry::bytes)),
                Message::Presence(group, vec![(world.id(1), 1)]),
                Message::TurnedAway(group, "why".into()),
                Message::Redeem(group, kinlog_core::cbor::decode(&SECRET, 34).unwrap()),
                Message::Mark(3),
            ] {
                stranger.say(probe).await;
                heard.push(stranger.hear().await);
            }
            assert!(matches!(heard[9][..], [_, (_, Message::Reached(3)), _]), "{heard:?}");
            transcripts.push(format!("{heard:?}"));
        }
        assert_eq!(transcripts[0], transcripts[1]);
        assert_eq!(online(world, 0, group).await, [0].into());
    });
}

/// A token's secret of all zeros, as CBOR.
const SECRET: [u8; 34] = {
    let mut bytes = [0; 34];
    (bytes[0], bytes[1]) = (0x58, 32);
    bytes
};

#[test]
fn an_excluded_peer_that_is_still_connected_is_told_and_then_gets_nothing() {
    World::run(6, async |world| {
        let group = world.found(4).await;
        link(world, &[(0, 1), (2, 0), (2, 1)]).await;
        world.net.record();
        world.group(0, group).await.exclude([world.id(2)]).await.unwrap();
        world.pass(secs(2)).await;
        assert_eq!(role(world, 2, group).await, Some(Role::Former));
        let told = [carried(world, 0, 2), carried(world, 1, 2)].concat();
        assert!(told.iter().all(|entry| entry.header().kind == Kind::EXCLUDE_MEMBER));
        for member in [0, 1] {
            let ours = world.peer(member, group, 2).await;
            let theirs = world.peer(2, group, member).await;
            let [ours, theirs] = [ours, theirs].map(|peer| peer.map(|p| (p.state, p.refusal)));
            assert_eq!(ours, Some((PeerState::Refused, Some(RefusalReason::PeerIsOut))));
            assert_eq!(theirs, Some((PeerState::Refused, Some(RefusalReason::WeAreOut))));
        }

        let mut changes = world.node(2).changes().await.unwrap();
        world.net.record();
        world.publish(1, group, "secret").await;
        world.group(0, group).await.rotate().await.unwrap();
        link(world, &[(3, 0)]).await;
        assert_eq!(world.texts(3, group).await, ["secret"]);
        assert!(only_heartbeats(&said(world, 0, 2)) && only_heartbeats(&said(world, 1, 2)));
        assert_eq!(drain(&mut changes).await, [] as [Change; 0]);
        assert!(online(world, 2, group).await.is_empty());
    });
}

#[test]
fn an_excluded_peer_that_asks_for_everything_gets_only_its_notice() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        world.publish(0, group, "before").await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.publish(0, group, "after").await;
        let entries = log(world, 0);
        let mut out = ScriptedPeer::open(world, world.id(1), 0).await;
        out.say(want_everything(group, &entries)).await;
        let batches = Vec::from_iter(out.hear().await.into_iter().filter_map(|(_, message)| {
            matches!(message, Message::Batch(..)).then(|| format!("{message:?}"))
        }));
        let ender = entries.iter().position(|e| e.header().kind == Kind::EXCLUDE_MEMBER).unwrap();
        let notice = entries[..=ender].iter().filter(|entry| !entry.is_message());
        assert!(batches == [format!("{:?}", batch(group, notice.map(Entry::bytes)))]);
    });
}

#[test]
fn an_answer_under_way_stops_when_its_asker_is_excluded() {
    World::run(8, async |world| {
        let group = world.found(2).await;
        fill(world, 0, group, 60, 100).await;
        world.net.set(0, 1, |route| route.bytes_per_second = Some(1 << 20));
        world.connect(1, 0).await;
        world.pass(secs(1)).await;
        assert!((1..60).contains(&world.net.traffic(0, 1).entries));
        world.net.record();
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.pass(secs(10)).await;
        let kinds = Vec::from_iter(carried(world, 0, 1).iter().map(|entry| entry.header().kind));
        assert_eq!(kinds, [Kind::EXCLUDE_MEMBER]);
        assert_eq!(state(world, 1, group, 0).await, Some(PeerState::Refused));
    });
}

#[test]
fn members_finish_an_exclusion_whose_admin_died_halfway() {
    World::run(9, async |world| {
        let group = world.found_with(4, |settings| settings.watcher(true)).await;
        link(world, &[(0, 1), (1, 2), (3, 1), (3, 2)]).await;
        let defer = kinlog::ExcludeOptions::new().defer(true);
        world.group(0, group).await.exclude_with([world.id(3)], defer).await.unwrap();
        world.pass(millis(1)).await;
        world.kill(0).await;
        let status = async |at| world.group(at, group).await.status().await.unwrap();
        assert!(!status(1).await.settled);
        world.pass(secs(31)).await;
        for at in [1, 2] {
            assert!(status(at).await.settled && status(at).await.epochs == 2);
        }
        assert_eq!((status(3).await.role, status(3).await.epochs), (Some(Role::Former), 1));
    });
}
