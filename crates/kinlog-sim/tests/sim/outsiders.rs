//! What someone who is out, or was never in, can learn from a node or make it keep.

use kinlog::{EntryId, GroupId, Identity, IdentityId};
use kinlog_core::entry::Tip;
use kinlog_core::sync::CloseReason;
use kinlog_core::sync::frame::{Announce, Message, Served};
use kinlog_core::{LogTip, limits};
use kinlog_sim::world::World;

use crate::script::ScriptedPeer;
use crate::support::{log, secs};

fn numbered(number: usize) -> [u8; 32] {
    blake3::hash(&number.to_be_bytes()).into()
}

fn false_tip(number: usize) -> Tip {
    Tip { seq: 99, id: EntryId::from_bytes(numbered(number)) }
}

fn announce(
    group: GroupId,
    author: IdentityId,
    tips: impl Iterator<Item = Tip>,
    welcome: bool,
) -> Message {
    let tips: Vec<Tip> = tips.collect();
    let membership = Some(tips.iter().map(|&tip| LogTip { author, tip }).collect());
    let messages = if tips.len() == 1 { vec![(author, tips)] } else { Vec::new() };
    Message::Announce(Announce { group, welcome, fresh: false, membership, messages })
}

#[test]
fn false_tips_from_the_excluded_draw_out_nothing_that_came_after() {
    World::run(1, async |world| {
        let group = world.found(2).await;
        let before = log(world, 0).len() + 1;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        world.publish(0, group, "after").await;
        let later: Vec<String> =
            log(world, 0)[before..].iter().map(|e| e.id().to_string()).collect();

        let mut out = ScriptedPeer::open(world, world.id(1), 0).await;
        out.say(announce(group, world.id(0), [false_tip(0)].into_iter(), true)).await;
        let mut heard = out.hear().await;
        out.say(Message::MembershipServed(group, Served::All)).await;
        heard.extend(out.hear().await);
        assert_eq!(heard.iter().filter(|(_, said)| matches!(said, Message::Want(_))).count(), 2);
        let heard = format!("{heard:?}");
        assert!(later.len() == 2 && !later.iter().any(|id| heard.contains(id)), "{heard}");
    });
}

#[test]
fn the_excluded_cannot_make_the_log_grow() {
    World::run(2, async |world| {
        let group = world.found(2).await;
        world.group(0, group).await.exclude([world.id(1)]).await.unwrap();
        let mut lengths = Vec::new();
        for round in 0..6 {
            let mut out = ScriptedPeer::open(world, world.id(1), 0).await;
            out.say(announce(group, world.id(0), [false_tip(round)].into_iter(), round % 2 == 0))
                .await;
            out.say(Message::TurnedAway(group, round.to_string())).await;
            world.pass(secs(20)).await;
            lengths.push(world.machines[0].disk.durable_len());
        }
        assert_eq!(lengths[0], lengths[5]);
    });
}

#[test]
fn a_stranger_is_dropped_before_it_has_named_many_groups_or_tips() {
    World::run(3, async |world| {
        world.found(2).await;
        let stranger = Identity::from_seed([9; 32]).id();
        let made_up = |number| GroupId::from_bytes(numbered(number));
        let mut peer = ScriptedPeer::open(world, stranger, 0).await;
        for number in 0..=limits::STRANGER_GROUPS {
            peer.say(Message::Refresh(made_up(number))).await;
        }
        assert_eq!(peer.close_reason().await, Some(CloseReason::Overloaded));

        // The node keeps the tips of the peer's opening announcement even if the peer replaces them
        // at once.
        let mut peer = ScriptedPeer::open(world, stranger, 0).await;
        for number in 0..=2 * limits::STRANGER_TIPS / 3000 {
            peer.say(announce(made_up(number), stranger, (0..3000).map(false_tip), true)).await;
            peer.say(announce(made_up(number), stranger, [].into_iter(), true)).await;
        }
        assert_eq!(peer.close_reason().await, Some(CloseReason::Overloaded));
    });
}
