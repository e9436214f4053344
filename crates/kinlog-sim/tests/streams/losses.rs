//! A log that has lost entries: the node writes nothing until they are back.

use kinlog::{
    Error, ExcludeOptions, Format, GroupId, GroupOptions, Identity, InviteOptions, TokenRefusal,
};
use kinlog_sim::world::World;

use crate::support::*;

const LOST: [&str; 1] = ["the log has lost entries"];

/// Machine 0 excludes machine 2, which only machine 1 hears of. Its log is then cut inside the exclusion.
async fn cut_inside_an_exclusion(world: &mut World, group: GroupId) {
    let before = world.backup(0).len();
    exclude(world, group, 0, 2).await;
    carry(world, group, 0, 1).await;
    let cut = world.backup(0)[..before + 100].to_vec();
    world.machines[0].restart_with_damage(cut).await.unwrap();
    assert_eq!(member_count(world, 0, group).await, 3);
}

async fn assert_writes_nothing(world: &World, id: GroupId) {
    let (group, held) = (world.group(0, id).await, world.held(0));
    let refusals = [
        group.publish("secret").await.err(),
        group.write_key("files").await.err(),
        group.rotate().await.err(),
        group.repair().await.err(),
        group.exclude([world.id(1)]).await.err(),
        group.leave().await.err(),
    ];
    for (call, refusal) in refusals.iter().enumerate() {
        assert!(matches!(refusal, Some(Error::IncompleteGroup(_))), "call {call}: {refusal:?}");
    }
    let verified = world.node(0).verify().await;
    assert!(matches!(&verified, Err(Error::EntriesLost { groups, .. }) if *groups == [id]));
    assert_eq!(faults(world, 0).await, LOST);
    assert_eq!(world.node(0).metrics().await.unwrap().incomplete_groups, 1);
    assert_eq!(world.held(0), held);
}

#[test]
fn a_lost_exclusion_is_a_fault_until_a_member_brings_it_back() {
    World::run(1, async |world| {
        let group = world.found(3).await;
        let untouched = world.found_among(0, [1]).await;
        cut_inside_an_exclusion(world, group).await;
        assert_writes_nothing(world, group).await;
        world.publish(0, untouched, "this group has lost nothing").await;

        world.restart(0).await;
        assert_writes_nothing(world, group).await;

        world.sync(0, 1).await;
        assert!(faults(world, 0).await.is_empty());
        assert_eq!(member_count(world, 0, group).await, 2);
        world.publish(0, group, "secret").await;
        world.node(0).verify().await.unwrap();
    });
}

#[test]
fn the_excluded_cannot_make_up_for_its_exclusion_with_other_entries() {
    World::run(2, async |world| {
        let group = world.found(4).await;
        world.group(3, group).await.leave().await.unwrap();
        carry(world, group, 3, 2).await;
        for _ in 0..3 {
            world.group(2, group).await.rotate().await.unwrap();
        }
        let before = world.backup(0);
        exclude(world, group, 0, 2).await;
        world.machines[0].restart_with_damage(before).await.unwrap();
        world.sync(2, 0).await;
        assert_writes_nothing(world, group).await;
    });
}

#[test]
fn a_loss_that_is_accepted_is_over_for_good() {
    World::run(3, async |world| {
        let group = world.found(3).await;
        cut_inside_an_exclusion(world, group).await;
        assert_eq!(world.node(0).accept_loss().await.unwrap(), [group]);
        world.restart(0).await;
        assert!(faults(world, 0).await.is_empty());
        world.publish(0, group, "as things stand").await;
    });
}

#[test]
fn a_group_that_is_gone_is_taken_again_without_asking() {
    World::run(4, async |world| {
        let founder = world.add(|settings| settings).await;
        let other = world.add(|settings| settings).await;
        let group = world.found_among(founder, [other]).await;
        carry(world, group, founder, other).await;
        world.machines[other].restart_with_damage(Vec::new()).await.unwrap();
        assert_eq!(faults(world, other).await, LOST);
        assert!(matches!(world.node(other).verify().await, Err(Error::EntriesLost { .. })));

        world.sync(other, founder).await;
        assert!(faults(world, other).await.is_empty());
        world.publish(other, group, "back again").await;
    });
}

#[test]
fn the_watcher_waits_for_the_last_lost_entry() {
    World::run(5, async |world| {
        let group = world.found(3).await;
        world.publish(1, group, "lost").await;
        let deferred = ExcludeOptions::new().defer(true);
        world.group(0, group).await.exclude_with([world.id(2)], deferred).await.unwrap();
        let before = world.backup(0);
        carry(world, group, 1, 0).await;
        world.machines[0].settings = world.machines[0].settings.clone().watcher(true);
        world.machines[0].restart_with_damage(before).await.unwrap();

        world.pass(100 * SECOND).await;
        let metrics = world.node(0).metrics().await.unwrap();
        assert_eq!((metrics.unsettled_groups, metrics.repairs_armed), (1, 0));
        carry(world, group, 1, 0).await;
        world.pass(100 * SECOND).await;
        assert!(world.group(0, group).await.status().await.unwrap().settled);
    });
}

#[test]
fn a_demoted_admin_cannot_make_up_for_its_demotion_with_other_entries() {
    World::run(6, async |world| {
        let group = two_admins(world).await;
        let before = world.backup(0);
        world.group(0, group).await.demote([world.id(1)]).await.unwrap();
        world.machines[0].restart_with_damage(before).await.unwrap();
        world.group(1, group).await.add([Identity::generate().id()]).await.unwrap();
        carry(world, group, 1, 0).await;
        assert_writes_nothing(world, group).await;
    });
}

#[test]
fn a_token_whose_use_may_have_been_lost_admits_nobody() {
    // In format 2 a use is an entry, which comes back with the rest.
    let cases = [
        (Format::V1, [TokenRefusal::Revoked, TokenRefusal::Revoked]),
        (Format::V2, [TokenRefusal::Unavailable, TokenRefusal::Spent]),
    ];
    for (format, refusals) in cases {
        World::run(7, async |world| {
            world.add(|node| node).await;
            let options = GroupOptions::new().format(format);
            let group = world.node(0).create_group_with("club", options).await.unwrap().id();
            let [first, second] = [world.add(|node| node).await, world.add(|node| node).await];
            let invite = async |world: &World| {
                world.group(0, group).await.invite(InviteOptions::new()).await
            };
            let token = invite(world).await.unwrap();
            let before = world.backup(0);
            world.node(first).join(&token).await.unwrap();
            world.node(first).disconnect(world.id(0)).await.unwrap();
            world.machines[0].restart_with_damage(before).await.unwrap();
            assert!(matches!(invite(world).await, Err(Error::IncompleteGroup(_))));

            for (is_refilled, expected) in [false, true].into_iter().zip(refusals) {
                assert_eq!(faults(world, 0).await.is_empty(), is_refilled);
                let refused = world.node(second).join(&token).await;
                assert!(
                    matches!(refused, Err(Error::Token(why)) if why == expected),
                    "{refused:?}"
                );
                carry(world, group, first, 0).await;
            }
        });
    }
}

#[test]
fn excluding_from_all_groups_fails_for_a_group_that_is_gone() {
    World::run(8, async |world| {
        let group = world.found(2).await;
        world.machines[0].restart_with_damage(Vec::new()).await.unwrap();
        let outcomes = world.node(0).exclude_from_all([world.id(1)], ExcludeOptions::new()).await;
        let [outcome] = &outcomes.unwrap()[..] else { panic!("one group is concerned") };
        assert!(matches!(outcome.outcome, Err(Error::IncompleteGroup(id)) if id == group));
    });
}
