//! `confirmed`, and who holds a message.

use std::collections::BTreeSet;

use kinlog::{Confirmed, Error, EventKind, EventType, GroupId, MessageId};
use kinlog_core::entry::Kind;
use kinlog_sim::world::World;
use tokio::time::timeout;

use crate::support::*;

async fn confirmations(world: &World, at: usize) -> Vec<Confirmed> {
    let what = |kind| match kind {
        EventKind::Confirmed(what) => what,
        other => panic!("{other:?}"),
    };
    let mut all =
        Vec::from_iter(of_type(world, at, EventType::Confirmed).await.into_iter().map(what));
    // Membership entries are sent first, so an exclusion may be confirmed before an earlier message.
    all.sort_by_key(|confirmed| matches!(confirmed, Confirmed::Exclusion(_)));
    all
}

/// Whether a call that waits for confirmation returns.
async fn wait_ends(world: &World, at: usize, group: GroupId) -> bool {
    timeout(5 * SECOND, world.group(at, group).await.confirmed()).await.map(Result::unwrap).is_ok()
}

fn last_exclusion(world: &World, at: usize) -> Confirmed {
    let entries = world.machines[at].disk.entries().unwrap();
    let exclusion = entries.iter().rfind(|entry| entry.header().kind == Kind::EXCLUDE_MEMBER);
    Confirmed::Exclusion(exclusion.unwrap().id())
}

/// Has machine 0 write two messages in one entry, and exclude machine 3.
async fn write(world: &World, group: GroupId) -> Vec<Confirmed> {
    let ids = world.group(0, group).await.publish_batch(["one", "two"]).await.unwrap();
    exclude(world, group, 0, 3).await;
    ids.into_iter().map(Confirmed::Message).chain([last_exclusion(world, 0)]).collect()
}

async fn holders(world: &World, at: usize, group: GroupId, id: MessageId) -> Vec<usize> {
    let holders = world.group(at, group).await.holders(id).await.unwrap();
    let peers = BTreeSet::from_iter(holders.peers());
    assert_eq!(peers.len(), holders.peers().len());
    (0..world.machines.len()).filter(|&peer| peers.contains(&world.id(peer))).collect()
}

#[test]
fn own_messages_and_exclusions_are_confirmed_once() {
    World::run(1, async |world| {
        let group = world.found(4).await;
        let written = write(world, group).await;
        world.sync(0, 3).await;
        assert!(!wait_ends(world, 0, group).await, "the excluded confirms nothing");
        assert_eq!(confirmations(world, 0).await, []);
        let (ended, ()) = tokio::join!(wait_ends(world, 0, group), world.sync(0, 1));
        assert!(ended);
        let events = history(world, 0).await;
        for peer in [2, 1, 2, 1] {
            if peer == 1 {
                world.node(0).close().await;
            }
            world.restart(0).await;
            assert!(wait_ends(world, 0, group).await);
            world.sync(0, peer).await;
            assert_eq!(confirmations(world, 0).await, written);
        }
        assert_eq!(history(world, 0).await, events);
        assert_eq!(confirmations(world, 1).await, []);
    });
}

#[test]
fn two_peers_confirm_though_they_are_never_there_together() {
    World::run(2, async |world| {
        let group = world.found_with(4, |settings| settings.confirm_after(2)).await;
        world.connect(1, 0).await;
        world.pass(SECOND).await;
        let written = write(world, group).await;
        assert!(!wait_ends(world, 0, group).await, "one peer counts once");
        // The link is not closed cleanly, so the node must have stored what the peer holds as soon
        // as it heard.
        world.kill(0).await;
        world.kill(1).await;
        world.restart(0).await;
        assert_eq!(confirmations(world, 0).await, []);
        world.publish(0, group, "on one peer only").await;
        world.sync(0, 2).await;
        assert_eq!(confirmations(world, 0).await, written);
        assert!(!wait_ends(world, 0, group).await);
    });
}

#[test]
fn a_bundle_confirms_what_its_exporter_holds() {
    World::run(3, async |world| {
        let group = world.found(4).await;
        let written = write(world, group).await;
        carry(world, group, 0, 0).await;
        carry(world, group, 1, 0).await;
        carry(world, group, 0, 1).await;
        assert_eq!(confirmations(world, 0).await, []);
        world.publish(0, group, "not carried").await;
        carry(world, group, 1, 0).await;
        assert_eq!(confirmations(world, 0).await, written);
    });
}

#[test]
fn a_peer_whose_disk_fails_confirms_nothing() {
    World::run(4, async |world| {
        let group = world.found(4).await;
        world.connect(0, 1).await;
        world.pass(SECOND).await;
        world.machines[1].disk.fail_syncs();
        write(world, group).await;
        assert!(!wait_ends(world, 0, group).await);
        assert_eq!(confirmations(world, 0).await, []);
    });
}

#[test]
fn leaving_is_confirmed_by_the_peer_that_takes_it() {
    World::run(5, async |world| {
        let group = world.found(2).await;
        world.group(1, group).await.leave().await.unwrap();
        assert!(!wait_ends(world, 1, group).await);
        world.sync(1, 0).await;
        assert_eq!(confirmations(world, 1).await, [last_exclusion(world, 1)]);
    });
}

// 0: backup ─┬─ a1 ── a2    held by 1
//            └─ b1          held by nobody else
#[test]
fn a_peer_further_along_another_branch_confirms_nothing_of_this_one() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        let backup = world.backup(0);
        world.publish(0, group, "a1").await;
        world.publish(0, group, "a2").await;
        world.sync(0, 1).await;
        world.restore(0, backup).await;
        let b1 = world.group(0, group).await.publish("b1").await.unwrap();
        carry(world, group, 1, 0).await;
        assert_eq!(world.texts(0, group).await.len(), 3);
        assert!(!confirmations(world, 0).await.contains(&Confirmed::Message(b1)));
        assert_eq!(holders(world, 0, group, b1).await, [0; 0]);
        assert!(!wait_ends(world, 0, group).await);

        world.sync(0, 1).await;
        let confirmed = confirmations(world, 0).await;
        assert_eq!((confirmed.len(), confirmed[2]), (3, Confirmed::Message(b1)));
    });
}

#[test]
fn a_wait_is_not_prolonged_by_later_messages() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        world.publish(0, group, "first").await;
        carry(world, group, 0, 1).await;
        let later = async {
            world.pass(SECOND).await;
            world.publish(0, group, "second").await;
            carry(world, group, 1, 0).await;
        };
        assert!(tokio::join!(wait_ends(world, 0, group), later).0);
    });
}

#[test]
fn holders_rise_live_and_fall_with_an_exclusion() {
    World::run(8, async |world| {
        let id = world.found(4).await;
        let group = world.group(0, id).await;
        let message = group.publish("hello").await.unwrap();
        let mut followed = group.holders(message).await.unwrap();
        assert_eq!(followed.peers(), []);
        for peer in 1..4 {
            let (now, _) = tokio::join!(followed.changed(), world.connect(peer, 0));
            assert_eq!(now.unwrap().len(), peer);
            assert!(followed.peers().contains(&world.id(peer)));
        }
        let (now, ()) = tokio::join!(followed.changed(), exclude(world, id, 0, 2));
        assert_eq!(now.unwrap().len(), 2);
        assert_eq!(holders(world, 0, id, message).await, [1, 3]);
    });
}

#[test]
fn an_exclusion_wakes_a_follower_of_holders_that_has_no_link() {
    World::run(9, async |world| {
        let id = world.found(2).await;
        let group = world.group(0, id).await;
        let message = group.publish("hello").await.unwrap();
        world.sync(0, 1).await;
        let mut followed = group.holders(message).await.unwrap();
        let later = async {
            world.pass(SECOND).await;
            exclude(world, id, 0, 1).await;
        };
        let (now, ()) = tokio::join!(timeout(5 * SECOND, followed.changed()), later);
        assert_eq!(now.unwrap().unwrap(), []);
    });
}

#[test]
fn holders_of_others_messages_are_remembered_while_they_are_offline() {
    World::run(10, async |world| {
        let group = world.found(3).await;
        let first = world.group(1, group).await.publish("first").await.unwrap();
        world.sync(0, 1).await;
        world.sync(0, 2).await;
        let second = world.group(1, group).await.publish("second").await.unwrap();
        let unheld = world.group(0, group).await.holders(second).await;
        assert!(matches!(unheld, Err(Error::UnknownMessage(_))));
        world.sync(0, 1).await;
        for _ in 0..3 {
            assert_eq!(holders(world, 0, group, first).await, [1, 2]);
            assert_eq!(holders(world, 0, group, second).await, [1]);
            world.restart(0).await;
        }
    });
}

#[test]
fn a_holder_that_was_restored_from_a_backup_drops_out() {
    World::run(11, async |world| {
        let group = world.found(2).await;
        let backup = world.backup(1);
        let message = world.group(0, group).await.publish("hello").await.unwrap();
        world.sync(0, 1).await;
        assert_eq!(holders(world, 0, group, message).await, [1]);
        world.restore(1, backup).await;
        carry(world, group, 1, 0).await;
        assert_eq!(holders(world, 0, group, message).await, [0; 0]);
    });
}
