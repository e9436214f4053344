//! What a replica takes, serves and sees, and how members find it.

use kinlog::{Error, EventType, PeerState, Refusal, Unreadable};
use kinlog_sim::world::World;

use crate::support::*;

async fn catches_up(world: &World, at: usize, with: usize) {
    let same = async || world.held(at) == world.held(with);
    world.within(10 * SECOND, &format!("{at} holds what {with} does"), same).await;
}

/// The replicas to which a machine keeps a link, sampled between two passes of its monitor.
async fn linked(world: &World, at: usize, pool: &[usize]) -> Vec<usize> {
    world.pass(PASS / 3).await;
    let mut connections = world.node(at).connections().await.unwrap();
    connections.retain(|connection| connection.state == PeerState::Connected);
    let is_linked = |&replica: &usize| connections.iter().any(|to| to.peer == world.id(replica));
    pool.iter().copied().filter(is_linked).collect()
}

#[test]
fn members_dial_the_same_first_replicas_by_themselves() {
    World::run(1, async |world| {
        let (group, ranked) = pooled(world, 3, 4, 2).await;
        world.restart(2).await;
        for member in 0..3 {
            assert_eq!(in_use(world, member, group).await, ranked[..2]);
            assert_eq!(linked(world, member, &ranked).await, ranked[..2]);
            assert_eq!(world.node(member).remembered().await.unwrap(), []);
        }
        world.publish(1, group, "hello").await;
        arrives(world, 2, group, "hello").await;
        assert_eq!(of_type(world, 1, EventType::Confirmed).await.len(), 1);
    });
}

#[test]
fn two_members_who_are_never_online_together_meet_though_replicas_die() {
    World::run(2, async |world| {
        let (group, ranked) = pooled(world, 2, 3, 2).await;
        world.kill(1).await;
        for (turn, dead) in [None, Some(ranked[0]), Some(ranked[1])].into_iter().enumerate() {
            let writer = turn % 2;
            let reader = 1 - turn % 2;
            let text = format!("turn {turn}");
            world.publish(writer, group, &text).await;
            world.group(writer, group).await.confirmed().await.unwrap();
            world.pass(SECOND).await;
            world.kill(writer).await;
            if let Some(dead) = dead {
                world.kill(dead).await;
            }
            world.restart(reader).await;
            arrives(world, reader, group, &text).await;
        }
    });
}

#[test]
fn replicas_pass_entries_among_themselves() {
    World::run(3, async |world| {
        let (group, ranked) = pooled(world, 2, 2, 1).await;
        world.net.set_both(0, ranked[1], |faults| faults.partitioned = true);
        world.net.set_both(1, ranked[0], |faults| faults.partitioned = true);
        world.pass(25 * SECOND).await;
        assert_eq!(in_use(world, 0, group).await, [ranked[0]]);
        assert_eq!(in_use(world, 1, group).await, [ranked[1]]);
        for (writer, text) in [(0, "there"), (1, "back")] {
            world.publish(writer, group, text).await;
            arrives(world, 1 - writer, group, text).await;
        }
    });
}

#[test]
fn a_replica_that_no_member_reaches_gets_the_group_from_another() {
    World::run(4, async |world| {
        let group = members(world, 1).await;
        let near = add_replica(world, |settings| settings).await;
        let far = add_replica(world, |settings| settings).await;
        world.net.set_both(0, far, |faults| faults.partitioned = true);
        name_pool(world, group, &[near, far], 2).await;
        world.publish(0, group, "hello").await;
        catches_up(world, far, 0).await;
    });
}

#[test]
fn a_replica_takes_only_the_groups_of_those_it_serves() {
    World::run(5, async |world| {
        let served = members(world, 3).await;
        let replica = add_replica(world, |settings| settings).await;
        let shared = world.found_among(1, [0]).await;
        let foreign = world.found_among(1, [2]).await;
        let unnamed = world.found_among(0, []).await;
        for group in [shared, foreign] {
            world.group(1, group).await.set_replicas([world.address(replica)], 1).await.unwrap();
        }
        world.pass(5 * SECOND).await;
        assert_eq!(world.held(replica), [].into());
        assert_eq!(world.node(replica).offers().await.unwrap(), []);
        assert_eq!(
            view(world, 1, foreign).await.pool[0].fault,
            Some(kinlog::ReplicaFault::Refusing)
        );

        // The served identity wrote this pool, and another member brings it.
        world.net.set_both(0, replica, |faults| faults.partitioned = true);
        name_pool(world, served, &[replica], 1).await;
        carry(world, served, 0, 2).await;
        let taken = async || holds_group(world, replica, served).await;
        world.within(10 * SECOND, "it is taken through a member", taken).await;

        // Another admin wrote this pool, and the served identity brings it.
        world.net.set_both(0, replica, |faults| faults.partitioned = false);
        carry(world, shared, 1, 0).await;
        let taken = async || holds_group(world, replica, shared).await;
        world.within(10 * SECOND, "it is taken through the served identity", taken).await;
        let healthy = async || view(world, 1, shared).await.pool[0].healthy;
        world.within(25 * SECOND, "the other admin is served too", healthy).await;
        assert!(!holds_group(world, replica, foreign).await);
        assert!(!holds_group(world, replica, unnamed).await);
    });
}

#[test]
fn an_excluded_member_is_served_only_the_news_that_it_is_out() {
    World::run(6, async |world| {
        let (group, pool) = pooled(world, 3, 1, 1).await;
        world.publish(0, group, "before").await;
        arrives(world, 2, group, "before").await;
        let mut allowed = world.held(0);
        exclude(world, group, 0, 2).await;
        world.publish(0, group, "after").await;
        arrives(world, 1, group, "after").await;
        world.sync(2, pool[0]).await;
        let entries = world.machines[0].disk.entries().unwrap();
        allowed.insert(entries[allowed.len()].id());
        assert_eq!(world.held(2), allowed);
        assert_eq!(in_use(world, 2, group).await, [0; 0]);
    });
}

#[test]
fn a_replica_holds_every_entry_and_never_a_key() {
    World::run(7, async |world| {
        let (id, pool) = pooled(world, 2, 1, 1).await;
        world.publish(1, id, "a secret").await;
        arrives(world, 0, id, "a secret").await;
        world.group(0, id).await.rotate().await.unwrap();
        catches_up(world, pool[0], 0).await;
        let group = world.group(pool[0], id).await;
        let status = group.status().await.unwrap();
        assert_eq!((status.role, status.has_key, status.settled), (None, false, true));
        let page = group.messages().next_page().await.unwrap().unwrap();
        assert_eq!((page.messages.len(), page.unreadable[0].reason), (0, Unreadable::NotEntitled));
        assert_eq!(of_type(world, pool[0], EventType::Message).await, []);
        assert!(matches!(group.publish("x").await, Err(Error::Refused(Refusal::NotMember))));
        assert!(!world.backup(pool[0]).windows(8).any(|bytes| bytes == b"a secret"));
        let verified = world.node(pool[0]).verify().await.unwrap();
        assert_eq!(verified.entries as usize, world.held(0).len());
    });
}

#[test]
fn a_full_replica_stays_within_its_quota_and_still_hears_of_exclusions() {
    const QUOTA: u64 = 40_000;
    World::run(8, async |world| {
        let group = members(world, 3).await;
        let replica = add_replica(world, |settings| settings.quota(QUOTA)).await;
        name_pool(world, group, &[replica], 1).await;
        for _ in 0..60 {
            world.publish(0, group, [7; 1000]).await;
        }
        world.pass(5 * SECOND).await;
        world.restart(replica).await;
        world.pass(10 * SECOND).await;
        let second = world.found_among(0, []).await;
        name_pool(world, second, &[replica], 1).await;
        exclude(world, group, 0, 2).await;
        world.pass(10 * SECOND).await;

        let entries = world.machines[replica].disk.entries().unwrap();
        let stored = entries.iter().map(|entry| entry.bytes().len() as u64).sum();
        assert!((QUOTA * 3 / 4..=QUOTA).contains(&stored), "{stored}");
        let metrics = world.node(replica).metrics().await.unwrap();
        assert_eq!(
            (metrics.replicated_bytes, metrics.over_quota, metrics.groups),
            (stored, true, 1)
        );
        assert_eq!(world.group(replica, group).await.members().await.unwrap().len(), 2);
        for group in [group, second] {
            let seen = view(world, 0, group).await;
            assert_eq!(seen.pool[0].fault, Some(kinlog::ReplicaFault::OverQuota));
        }

        let machine = &mut world.machines[replica];
        machine.settings = machine.settings.clone().quota(10 * QUOTA);
        world.restart(replica).await;
        catches_up(world, replica, 0).await;
    });
}

#[test]
fn a_changed_pool_moves_the_links_and_an_empty_one_ends_them() {
    World::run(9, async |world| {
        let (group, old) = pooled(world, 2, 2, 1).await;
        let dropped = old[0];
        let kept = old[1];
        let new = add_replica(world, |settings| settings).await;
        let before = world.held(dropped);
        let ranked = name_pool(world, group, &[kept, new], 1).await;
        world.publish(0, group, "moved").await;
        arrives(world, 1, group, "moved").await;
        catches_up(world, new, 0).await;
        world.pass(5 * SECOND).await;
        for member in 0..2 {
            assert_eq!(linked(world, member, &[dropped, kept, new]).await, ranked[..1]);
        }
        assert_eq!(world.held(dropped).len(), before.len() + 1, "it is told, and gets no more");

        name_pool(world, group, &[], 0).await;
        carry(world, group, 0, 1).await;
        world.pass(5 * SECOND).await;
        world.net.record();
        world.pass(10 * SECOND).await;
        for (member, replica) in [0, 1].into_iter().flat_map(|at| [(at, kept), (at, new)]) {
            assert_eq!(world.net.traffic(member, replica).frames, 0);
        }
        assert!(!view(world, 1, group).await.too_few());
    });
}

#[test]
fn a_dropped_replica_sends_its_members_on_to_a_wholly_new_pool() {
    World::run(10, async |world| {
        let (group, _) = pooled(world, 3, 1, 1).await;
        let new = add_replica(world, |settings| settings).await;
        name_pool(world, group, &[new], 1).await;
        exclude(world, group, 0, 2).await;
        catches_up(world, 1, 0).await;
    });
}

#[test]
fn entries_that_are_not_taken_use_up_no_quota() {
    World::run(11, async |world| {
        let group = members(world, 2).await;
        let replica = add_replica(world, |settings| settings.quota(200_000)).await;
        // The message must go whole, since its author hangs up once it hears that it is out.
        world.net.set_both(1, replica, |faults| faults.version_1 = true);
        name_pool(world, group, &[replica], 1).await;
        carry(world, group, 0, 1).await;
        world.pass(5 * SECOND).await;
        world.net.set_both(1, replica, |faults| faults.stalled = true);
        exclude(world, group, 0, 1).await;
        catches_up(world, replica, 0).await;
        world.publish(1, group, vec![0; 300_000]).await;
        world.net.set(1, replica, |faults| faults.stalled = false);
        world.net.set(replica, 1, |faults| faults.stalled = false);
        let handed = async || world.node(replica).metrics().await.unwrap().waiting_entries > 0;
        world.within(10 * SECOND, "the message is turned away", handed).await;
        assert!(!world.node(replica).metrics().await.unwrap().over_quota);
    });
}

#[test]
fn only_an_admin_names_a_pool_and_it_must_make_sense() {
    World::run(10, async |world| {
        let group = members(world, 3).await;
        let address = world.address(2);
        let log = world.backup(0);
        let refused = world.group(1, group).await.set_replicas([address.clone()], 1).await;
        assert!(matches!(refused, Err(Error::Refused(kinlog::Refusal::NotAdmin))));
        for copies in [0, 2] {
            let refused = world.group(0, group).await.set_replicas([address.clone()], copies).await;
            assert!(matches!(refused, Err(Error::InvalidArgument(_))));
        }
        assert_eq!(world.backup(0), log);
    });
}
