//! Learning through a replica who holds a message.

use kinlog::{Builder, GroupId, Identity, MessageId, Role};
use kinlog_core::sync::frame::Message;
use kinlog_sim::world::World;

use crate::support::*;

/// Links exist only while a test syncs.
fn phone(settings: Builder) -> Builder {
    settings.receipts(true).auto_dial(false)
}

/// Members who sign receipts, and a replica with which each has synced.
async fn team(world: &mut World, count: usize) -> (GroupId, usize) {
    let group = world.found_with(count, phone).await;
    let replica = add_replica(world, |settings| settings.auto_dial(false)).await;
    name_pool(world, group, &[replica], 1).await;
    world.sync(0, replica).await;
    for member in 1..count {
        world.sync(member, 0).await;
        world.sync(member, replica).await;
    }
    (group, replica)
}

/// The machines that machine 0 takes for holders of a message.
async fn holders(world: &World, group: GroupId, message: MessageId) -> Vec<usize> {
    let holders = world.group(0, group).await.holders(message).await.unwrap();
    (0..world.machines.len()).filter(|&at| holders.peers().contains(&world.id(at))).collect()
}

fn receipts_sent(world: &World, from: usize, to: usize) -> usize {
    let in_frame = |(_, message)| match message {
        Message::Receipts(_, receipts) => receipts.len(),
        _ => 0,
    };
    world.net.transcript(from, to).iter().filter_map(|sent| sent.message()).map(in_frame).sum()
}

#[test]
fn one_sync_on_each_side_tells_the_author_though_every_machine_restarts() {
    World::run(1, async |world| {
        let (group, replica) = team(world, 3).await;
        world.group(0, group).await.demote_to([world.id(1)], Role::Reader).await.unwrap();
        let [first, second] = [say(world, 0, group, "1").await, say(world, 0, group, "2").await];
        world.sync(0, replica).await;
        world.sync(1, replica).await;
        let third = say(world, 0, group, "3").await;
        assert_eq!(holders(world, group, first).await, [replica]);

        world.restart(replica).await;
        world.sync(0, replica).await;
        world.restart(0).await;
        for (message, expected) in
            [(first, &[1, replica][..]), (second, &[1, replica]), (third, &[replica])]
        {
            assert_eq!(holders(world, group, message).await, expected);
        }

        exclude(world, group, 0, 1).await;
        assert_eq!(holders(world, group, first).await, [replica]);
    });
}

#[test]
fn a_waiting_author_is_told_at_once_and_only_of_those_who_sign() {
    World::run(2, async |world| {
        let (group, replica) = team(world, 2).await;
        let silent = newcomer(world, group, 0).await;
        world.connect(0, replica).await;
        let message = say(world, 0, group, "hello").await;
        world.pass(SECOND).await;
        let mut watched = world.group(0, group).await.holders(message).await.unwrap();
        for member in [silent, 1] {
            world.sync(member, replica).await;
        }
        assert!(watched.changed().await.unwrap().contains(&world.id(1)));
        world.pass(5 * SECOND).await;
        assert_eq!(world.texts(silent, group).await, ["hello"]);
        assert_eq!(holders(world, group, message).await, [1, replica]);
    });
}

#[test]
fn a_receipt_from_someone_who_joined_while_the_author_was_away_counts() {
    World::run(3, async |world| {
        let (group, replica) = team(world, 2).await;
        world.group(0, group).await.promote([world.id(1)]).await.unwrap();
        let message = say(world, 0, group, "hello").await;
        world.sync(0, replica).await;
        world.sync(1, replica).await;
        let new = world.add_friends(1, phone).await.start;
        world.group(1, group).await.add([world.id(new)]).await.unwrap();
        world.sync(new, 1).await;
        world.sync(1, replica).await;
        world.sync(new, replica).await;

        world.sync(0, replica).await;
        assert_eq!(holders(world, group, message).await, [1, replica, new]);
    });
}

#[test]
fn a_receipt_crosses_each_link_once() {
    World::run(4, async |world| {
        let (group, replica) = team(world, 3).await;
        world.net.record();
        say(world, 0, group, "hello").await;
        for _ in 0..3 {
            for member in [0, 1, 2] {
                world.sync(member, replica).await;
                world.pass(SECOND).await;
            }
            for at in 0..=replica {
                world.restart(at).await;
            }
        }
        let routes = [(0, replica), (1, replica), (2, replica), (replica, 0), (replica, 1)];
        assert_eq!(routes.map(|(from, to)| receipts_sent(world, from, to)), [0, 1, 1, 2, 0]);
    });
}

#[test]
fn one_sync_over_a_slow_link_carries_more_receipts_than_fit_in_its_window() {
    World::run(5, async |world| {
        let (_, replica) = team(world, 2).await;
        let mut groups = Vec::new();
        for _ in 0..300 {
            let group = world.node(0).create_group("one of many").await.unwrap();
            group.add([world.id(1)]).await.unwrap();
            group.set_replicas([world.address(replica)], 1).await.unwrap();
            groups.push(group.id());
        }
        world.sync(1, 0).await;
        let mut published = Vec::new();
        for group in groups {
            published.push((group, say(world, 0, group, "hello").await));
        }
        world.sync(0, replica).await;
        world.sync(1, replica).await;

        world.net.set_both(0, replica, |faults| faults.bytes_per_second = Some(4000));
        world.sync(0, replica).await;
        for (group, message) in published {
            assert_eq!(holders(world, group, message).await, [1, replica]);
        }
    });
}

#[test]
fn a_receipt_for_which_there_is_no_room_is_sent_again() {
    for (seed, is_replica_full) in [(6, true), (7, false)] {
        World::run(seed, async |world| {
            let (group, replica) = team(world, 2).await;
            let message = say(world, 0, group, "hello").await;
            world.sync(0, replica).await;
            let full = if is_replica_full { replica } else { 0 };
            world.machines[full].disk.leave_room(Some(0));
            for round in 0..4 {
                if round == 3 {
                    assert_eq!(holders(world, group, message).await, [replica]);
                    world.machines[full].disk.leave_room(None);
                    world.pass(120 * SECOND).await;
                }
                for member in [1, 0] {
                    _ = world.node(member).sync(&world.address(replica)).await;
                    world.pass(SECOND).await;
                }
            }
            assert_eq!(holders(world, group, message).await, [1, replica]);
        });
    }
}

#[test]
fn a_group_past_the_limit_has_no_receipts() {
    for (devices, expected) in [(256, 2), (257, 1)] {
        World::run(8, async |world| {
            let (group, replica) = team(world, 2).await;
            let others = (2..devices)
                .map(|n: u32| Identity::from_seed(blake3::hash(&n.to_be_bytes()).into()).id());
            world.group(0, group).await.add(others).await.unwrap();
            let message = say(world, 0, group, "hello").await;
            for member in [0, 1, 0] {
                world.sync(member, replica).await;
            }
            assert_eq!(holders(world, group, message).await.len(), expected);
        });
    }
}
