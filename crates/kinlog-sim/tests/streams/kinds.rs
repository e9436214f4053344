//! Each type of event, with its fields, and the same again after any restart.

use kinlog::seams::ENTRY_RECORD;
use kinlog::{
    Cause, Event, EventKind, EventType, Events, ExcludeOptions, HistoryPolicy, IdentityId, Role,
    Unreadable,
};
use kinlog_core::entry::{Header, Kind, sign_envelope};
use kinlog_sim::world::{VirtualDisk, World};
use kinlog_store::{Disk, MemoryIndex, Store};

use crate::support::*;

/// Describes an event as text, with machine numbers in place of identities.
fn describe(world: &World, event: &Event) -> String {
    let n = |id: &IdentityId| (0..world.machines.len()).find(|&at| world.id(at) == *id).unwrap();
    let fields = match &event.kind {
        EventKind::MemberAdded { who, by, role, .. }
        | EventKind::RoleChanged { who, by, role, .. } => {
            format!(" {} by {} as {role:?}", n(who), n(by))
        }
        EventKind::MemberExcluded { who, by, .. } => format!(" {} by {}", n(who), n(by)),
        EventKind::ExclusionOverturned { who, .. }
        | EventKind::LogForked { who, .. }
        | EventKind::UpgradeNeeded { who, .. } => format!(" {}", n(who)),
        EventKind::Message(message) => {
            format!(" {} by {}", String::from_utf8_lossy(&message.body), n(&message.author))
        }
        _ => String::new(),
    };
    format!("{}{fields}", event.kind.event_type())
}

/// The events since the last call, without those for epochs and confirmations.
async fn news(world: &World, events: &mut Events) -> Vec<String> {
    use EventType::{Confirmed, EpochChanged, Settled, Unsettled};
    let mut events = drain(events).await;
    events.retain(|event| {
        ![EpochChanged, Settled, Unsettled, Confirmed].contains(&event.kind.event_type())
    });
    events.iter().map(|event| describe(world, event)).collect()
}

/// A restart keeps the index half of the time, and only a close saves it.
async fn assert_same_after_restarts(world: &mut World, at: usize) {
    let before = history(world, at).await;
    assert!(before.is_sorted_by(|a, b| a.cursor < b.cursor));
    for round in 0..6 {
        if round % 2 == 0 {
            world.node(at).close().await;
        }
        world.restart(at).await;
        assert_eq!(history(world, at).await, before);
    }
    world.node(at).verify().await.unwrap();
    assert_eq!(history(world, at).await, before);
}

#[test]
fn changes_of_roster_name_who_and_by_whom() {
    World::run(1, async |world| {
        let id = world.found(3).await;
        let group = world.group(0, id).await;
        group.promote([world.id(1)]).await.unwrap();
        group.demote([world.id(1)]).await.unwrap();
        group.exclude([world.id(2)]).await.unwrap();
        group.add_admins([world.id(2)]).await.unwrap();
        carry(world, id, 0, 1).await;
        world.group(1, id).await.leave().await.unwrap();
        carry(world, id, 1, 0).await;
        carry(world, id, 0, 2).await;
        for at in 0..3 {
            let mut told = news(world, &mut world.node(at).events("ui").await.unwrap()).await;
            told[1..3].sort();
            let expected = [
                "member-added 0 by 0 as Admin",
                "member-added 1 by 0 as Member",
                "member-added 2 by 0 as Member",
                "role-changed 1 by 0 as Admin",
                "role-changed 1 by 0 as Member",
                "member-excluded 2 by 0",
                "member-added 2 by 0 as Admin",
                "member-excluded 1 by 1",
            ];
            assert_eq!(told, expected);
            assert_same_after_restarts(world, at).await;
        }
    });
}

#[test]
fn work_falls_due_and_is_done_under_a_new_epoch() {
    World::run(2, async |world| {
        let id = world.found(3).await;
        let group = world.group(0, id).await;
        let mut events = from_now(world, 0).await;
        group.exclude_with([world.id(2)], ExcludeOptions::new().defer(true)).await.unwrap();
        let due = drain(&mut events).await;
        assert!(
            matches!(due[1..], [Event { kind: EventKind::Unsettled { cause, by, .. }, group, .. }]
                if (cause, by, group) == (Cause::Excluded(world.id(2)), world.id(0), id)),
            "{due:?}"
        );
        group.repair().await.unwrap();
        let new = group.status().await.unwrap().epoch.unwrap();
        let done: Vec<_> = drain(&mut events).await.into_iter().map(|event| event.kind).collect();
        assert!(
            matches!(done[..], [EventKind::EpochChanged { epoch: a, .. }, EventKind::Settled { epoch: b, .. }]
                if a == new && b == new),
            "{done:?}"
        );
        assert_same_after_restarts(world, 0).await;
    });
}

#[test]
fn a_message_event_is_the_message_that_pages_list() {
    World::run(3, async |world| {
        let group = world.found(2).await;
        world.group(0, group).await.publish_batch(["one", "two"]).await.unwrap();
        carry(world, group, 0, 1).await;
        world.publish(1, group, "own").await;
        let listed = world.messages(1, group).await.into_iter().map(EventKind::Message);
        assert_eq!(of_type(world, 1, EventType::Message).await, Vec::from_iter(listed));
        assert_eq!(texts(&history(world, 1).await), ["one", "two", "own"]);
    });
}

// 2 writes "late" ──┐
// 1 excludes 2 ─────┼── 3 hears all three, in this order
// 0 excludes 1 ─────┘
#[test]
fn an_overturned_exclusion_restores_what_it_withdrew() {
    World::run(4, async |world| {
        let group = two_admins(world).await;
        let mut events = from_now(world, 3).await;
        let late = world.group(2, group).await.publish("late").await.unwrap();
        exclude(world, group, 1, 2).await;
        exclude(world, group, 0, 1).await;
        carry(world, group, 2, 3).await;
        assert_eq!(news(world, &mut events).await, ["message late by 2"]);
        carry(world, group, 1, 3).await;
        assert_eq!(news(world, &mut events).await, ["member-excluded 2 by 1", "message-withdrawn"]);
        assert_same_after_restarts(world, 3).await;

        let mut events = from_now(world, 3).await;
        carry(world, group, 0, 3).await;
        let mut told = news(world, &mut events).await;
        told.sort();
        assert_eq!(told, ["exclusion-overturned 2", "member-excluded 1 by 0", "message-restored"]);
        let withdrawn = of_type(world, 3, EventType::MessageWithdrawn).await;
        assert!(matches!(withdrawn[..], [EventKind::MessageWithdrawn { id, .. }] if id == late));
        let restored = of_type(world, 3, EventType::MessageRestored).await;
        assert!(matches!(restored[..], [EventKind::MessageRestored { id, .. }] if id == late));
        assert_same_after_restarts(world, 3).await;
    });
}

#[test]
fn a_message_that_never_showed_is_delivered_rather_than_restored() {
    World::run(5, async |world| {
        let group = with_a_message_that_has_never_shown(world).await;
        assert_eq!(texts(&history(world, 1).await), [""; 0]);
        carry(world, group, 0, 3).await;
        carry(world, group, 3, 1).await;
        assert_eq!(texts(&history(world, 1).await), ["late"]);
        assert_eq!(of_type(world, 1, EventType::MessageRestored).await, []);
        assert_same_after_restarts(world, 1).await;
    });
}

#[test]
fn a_forked_log_is_reported_and_both_branches_are_delivered() {
    World::run(6, async |world| {
        let group = world.found(2).await;
        let backup = world.backup(1);
        let mut events = from_now(world, 0).await;
        world.publish(1, group, "first").await;
        carry(world, group, 1, 0).await;
        world.restore(1, backup).await;
        world.publish(1, group, "second").await;
        carry(world, group, 1, 0).await;
        let expected = ["message first by 1", "log-forked 1", "message second by 1"];
        assert_eq!(news(world, &mut events).await, expected);
        assert_same_after_restarts(world, 0).await;
    });
}

#[test]
fn a_critical_entry_of_an_unknown_kind_asks_for_an_upgrade() {
    World::run(7, async |world| {
        let group = world.found(2).await;
        let last = world.machines[0].disk.entries().unwrap().pop().unwrap();
        let header = Header {
            kind: Kind(77),
            critical: true,
            seq: last.header().seq + 1,
            prev: Some(last.id()),
            deps: vec![last.id()],
            ..last.header().clone()
        };
        let (_, _, entry) = sign_envelope(header, &[], &world.machines[0].identity());
        let mut disk = VirtualDisk::default();
        disk.append(&world.backup(0)).unwrap();
        let index = Box::new(MemoryIndex::default());
        let mut store = Store::open(Box::new(disk.clone()), index, [0; 32]).unwrap();
        while store.next_unindexed().unwrap().is_some() {}
        store.stage(ENTRY_RECORD, &entry);
        store.commit().unwrap();
        world.restore(0, disk.durable()).await;

        let mut events = from_now(world, 1).await;
        carry(world, group, 0, 1).await;
        assert_eq!(news(world, &mut events).await, ["upgrade-needed 0"]);
        assert_same_after_restarts(world, 1).await;
    });
}

async fn reasons(world: &World, at: usize, group: kinlog::GroupId) -> Vec<Unreadable> {
    let page = world.group(at, group).await.messages().next_page().await.unwrap().unwrap();
    page.unreadable.iter().map(|message| message.reason).collect()
}

#[test]
fn a_message_whose_key_comes_late_is_delivered_then() {
    World::run(8, async |world| {
        world.add_friends(2, |settings| settings).await;
        let group = world.found_among(0, []).await;
        world.publish(0, group, "early").await;
        world.machines[0].disk.die_after(1);
        let _ = world.group(0, group).await.add([world.id(1)]).await;
        world.restart(0).await;
        carry(world, group, 0, 1).await;
        let seen = drain(&mut world.node(1).events("ui").await.unwrap()).await;
        assert_eq!(texts(&seen), [""; 0]);
        assert_eq!(reasons(world, 1, group).await, [Unreadable::KeyPending]);
        world.node(1).ack("ui", seen.last().unwrap().cursor).await.unwrap();
        assert_same_after_restarts(world, 1).await;

        world.group(0, group).await.repair().await.unwrap();
        carry(world, group, 0, 1).await;
        assert_eq!(texts(&drain(&mut world.node(1).events("ui").await.unwrap()).await), ["early"]);
        assert_eq!(reasons(world, 1, group).await, []);
        assert_same_after_restarts(world, 1).await;
    });
}

#[test]
fn a_message_from_before_joining_gives_no_event_and_says_why() {
    World::run(9, async |world| {
        world.add_friends(2, |settings| settings).await;
        let group = world
            .node(0)
            .create_group_with("club", kinlog::GroupOptions::new().history(HistoryPolicy::FromJoin))
            .await
            .unwrap();
        group.publish("before").await.unwrap();
        group.add([world.id(1)]).await.unwrap();
        group.publish("after").await.unwrap();
        carry(world, group.id(), 0, 1).await;
        assert_eq!(
            world.group(1, group.id()).await.status().await.unwrap().role,
            Some(Role::Member)
        );
        assert_eq!(texts(&history(world, 1).await), ["after"]);
        assert_eq!(reasons(world, 1, group.id()).await, [Unreadable::NotEntitled]);
    });
}
