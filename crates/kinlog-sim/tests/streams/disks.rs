//! A disk that is full, or cannot be read.

use std::io::Cursor;

use kinlog::{Error, ExportOptions, GroupId, Identity, RefusalReason, StorageErrorKind};
use kinlog_sim::world::World;

use crate::support::*;

/// Machine 1 has room for a few of the 1 MB of messages that machine 0 holds, and has tried to fetch them.
async fn filled(world: &mut World, reserve: usize) -> GroupId {
    let group = world.found(3).await;
    for _ in 0..100 {
        world.publish(0, group, vec![b'x'; 10_000]).await;
    }
    world.machines[1].disk.set_reserve(reserve);
    world.machines[1].disk.leave_room(Some(30_000));
    world.connect(1, 0).await;
    world.pass(5 * SECOND).await;
    world.machines[1].disk.leave_room(Some(0));
    group
}

#[test]
fn a_full_disk_stops_fetching_lets_an_exclusion_in_and_resumes_by_itself() {
    World::run(1, async |world| {
        let group = filled(world, 20_000).await;
        let before = (world.net.traffic(0, 1).bytes, world.net.total().dials);
        for _ in 0..6 {
            world.pass(10 * SECOND).await;
            let refused = world.group(1, group).await.publish("no room").await;
            assert!(
                matches!(refused, Err(Error::Storage(e)) if e.kind() == StorageErrorKind::Full)
            );
        }
        assert!(world.net.traffic(0, 1).bytes - before.0 < 2000, "it fetches what it cannot store");
        assert_eq!(faults(world, 1).await, ["the disk is full, so no messages are fetched"]);
        assert!(world.node(1).metrics().await.unwrap().disk_full);
        assert!(world.node(1).sync(&world.address(0)).await.is_err());
        let refusal = async || world.peer(0, group, 1).await.unwrap().refusal;
        assert_eq!(refusal().await, Some(RefusalReason::OverQuota));

        exclude(world, group, 0, 2).await;
        world.pass(SECOND).await;
        assert_eq!(member_count(world, 1, group).await, 2);

        world.machines[1].disk.leave_room(None);
        world.pass(5 * SECOND).await;
        assert_eq!(world.held(1), world.held(0));
        assert!(faults(world, 1).await.is_empty());
        assert_eq!(refusal().await, None);
        assert_eq!(world.net.total().dials, before.1, "all of it went over one link");
    });
}

#[test]
fn with_the_reserve_used_up_a_node_asks_again_once_a_minute() {
    World::run(2, async |world| {
        let group = filled(world, 0).await;
        exclude(world, group, 0, 2).await;
        world.pass(SECOND).await;
        assert_eq!(faults(world, 1).await, ["the disk is full, so no entries are fetched"]);
        let dials = world.net.total().dials;
        world.pass(200 * SECOND).await;
        assert!(world.net.total().dials - dials <= 4);

        // That is too little for the messages.
        world.machines[1].disk.leave_room(Some(5000));
        world.pass(65 * SECOND).await;
        assert_eq!(member_count(world, 1, group).await, 2);
    });
}

#[test]
fn a_log_that_cannot_be_read_is_a_fault_until_it_is_verified() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        world.publish(0, group, "hello").await;
        world.machines[0].disk.fail_reads(true);
        let read = world.group(0, group).await.messages().next().await.unwrap_err();
        assert!(read.to_string().starts_with("cannot read the log"), "{read}");
        assert!(world.node(0).verify().await.is_err());

        world.machines[0].disk.fail_reads(false);
        assert_eq!(faults(world, 0).await, [read.to_string()]);
        assert!(world.node(0).metrics().await.unwrap().storage_failed);
        world.node(0).verify().await.unwrap();
        assert!(faults(world, 0).await.is_empty());
    });
}

#[test]
fn an_import_on_a_full_disk_takes_the_exclusion_and_then_fails() {
    World::run(4, async |world| {
        let group = world.found(3).await;
        world.publish(0, group, vec![b'x'; 10_000]).await;
        exclude(world, group, 0, 2).await;
        let (bundle, _) =
            world.group(0, group).await.export(Vec::new(), ExportOptions::new()).await.unwrap();
        let import = async || world.node(1).import(Cursor::new(bundle.clone())).await;
        world.machines[1].disk.set_reserve(5000);
        world.machines[1].disk.leave_room(Some(0));
        assert!(
            matches!(import().await, Err(Error::Storage(e)) if e.kind() == StorageErrorKind::Full)
        );
        assert_eq!(member_count(world, 1, group).await, 2);

        world.machines[1].disk.leave_room(None);
        assert_eq!(import().await.unwrap().taken, 1);
    });
}

#[test]
fn one_groups_membership_entries_do_not_use_up_the_reserve() {
    World::run(5, async |world| {
        let quiet = world.found(3).await;
        let flooded = world.found_among(0, [1]).await;
        world.sync(1, 0).await;
        // With no tree, each rotation seals a key for the whole crowd.
        world.machines[0].set_fan_out(256);
        let crowd = (0..250).map(|seed| Identity::from_seed([seed; 32]).id());
        world.group(0, flooded).await.add(crowd).await.unwrap();
        world.machines[1].disk.set_reserve(1 << 20);
        world.machines[1].disk.leave_room(Some(0));
        world.connect(1, 0).await;
        for _ in 0..50 {
            world.group(0, flooded).await.rotate().await.unwrap();
            world.pass(SECOND).await;
        }
        exclude(world, quiet, 0, 2).await;
        world.pass(SECOND).await;
        assert_eq!(member_count(world, 1, quiet).await, 2);
        assert_eq!(faults(world, 1).await, ["the disk is full, so no entries are fetched"]);
        let (sent, written) = (world.net.traffic(0, 1).bytes, world.backup(0).len());
        assert!(sent < written + 100_000, "it fetches again what it could not store");

        world.machines[1].disk.leave_room(None);
        world.pass(70 * SECOND).await;
        assert_eq!(world.held(1), world.held(0));
    });
}

#[test]
fn a_group_that_is_offered_while_nothing_fits_is_taken_once_there_is_room() {
    World::run(6, async |world| {
        let group = filled(world, 0).await;
        exclude(world, group, 0, 2).await;
        world.pass(5 * SECOND).await;
        let offered = world.node(0).create_group("later").await.unwrap();
        offered.add([world.id(1)]).await.unwrap();
        world.pass(SECOND).await;
        world.machines[1].disk.leave_room(None);
        world.pass(5 * SECOND).await;
        assert!(holds_group(world, 1, offered.id()).await);
    });
}

#[test]
fn a_group_that_has_used_its_ration_publishes_nothing_until_it_has_caught_up() {
    World::run(7, async |world| {
        let group = world.found(3).await;
        // With no tree, each rotation seals a key for the whole crowd.
        world.machines[0].set_fan_out(256);
        let crowd = (0..250).map(|seed| Identity::from_seed([seed; 32]).id());
        world.group(0, group).await.add(crowd).await.unwrap();
        world.sync(1, 0).await;
        world.publish(0, group, vec![b'x'; 900_000]).await;
        world.machines[1].disk.set_reserve(1 << 20);
        world.machines[1].disk.leave_room(Some(0));
        world.connect(1, 0).await;
        for _ in 0..50 {
            world.pass(SECOND).await;
            world.group(0, group).await.rotate().await.unwrap();
        }
        let before = member_count(world, 1, group).await;
        exclude(world, group, 0, 2).await;
        world.pass(SECOND).await;

        // That is enough for the rest of the membership entries, and not for the message.
        world.machines[1].disk.leave_room(Some(500_000));
        assert!(world.group(1, group).await.publish("under the old key").await.is_err());
        world.pass(5 * SECOND).await;
        assert_eq!(member_count(world, 1, group).await, before - 1);
        assert_eq!(faults(world, 1).await, ["the disk is full, so no messages are fetched"]);
    });
}
