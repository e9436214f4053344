use kinlog_core::{Command, GroupId};

use super::entries::EntryWalk;
use super::events;
use super::messages::MessageWalk;
use super::page::PAGE_ENTRIES;
use crate::engine::testing::{TestNode, founder, id};
use crate::types::{CursorError, Error, EventFilter, EventStart, EventType, Settings};

fn rest_of(walk: &mut MessageWalk, node: &TestNode, group: GroupId) -> Vec<String> {
    let mut bodies = Vec::new();
    while !walk.is_finished() {
        let messages = walk.next_page(&node.engine.db, group).unwrap().messages;
        bodies.extend(messages.into_iter().map(|message| String::from_utf8(message.body).unwrap()));
    }
    bodies
}

#[test]
fn a_walk_leaves_what_changes_meanwhile_to_the_events_after_its_cursor() {
    let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
    let [mut bob, mut carol] = [2, 3].map(|number| TestNode::open(number, &Settings::default()));
    bob.copy_from(&alice, group);
    carol.copy_from(&alice, group);
    carol.publish(group, "by Carol");
    bob.copy_from(&carol, group);
    for _ in 0..PAGE_ENTRIES {
        bob.publish(group, "first page");
    }
    let mut walk = MessageWalk::default();
    walk.newest_first = true;
    let first = walk.next_page(&bob.engine.db, group).unwrap();
    assert_eq!(first.messages.len(), PAGE_ENTRIES);

    // Alice has not heard of Carol's message, so her exclusion withdraws it.
    alice.command(group, Command::exclude(vec![id(3)]));
    bob.copy_from(&alice, group);
    bob.publish(group, "too late");
    assert_eq!(rest_of(&mut walk, &bob, group), ["by Carol"]);
    let (events, _) =
        events::next_page(&bob.engine.db, first.cursor, &EventFilter::default()).unwrap();
    let types = Vec::from_iter(events.iter().map(|event| event.kind.event_type()));
    assert!(types.contains(&EventType::MessageWithdrawn) && types.ends_with(&[EventType::Message]));
}

#[test]
fn the_audit_trail_has_membership_entries_and_then_messages() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    node.publish(group, "hello");
    node.command(group, Command::exclude(vec![id(2)]));
    let mut walk = EntryWalk::default();
    let mut last_kind =
        || walk.next_page(&node.engine.db, group).unwrap().pop().map(|info| info.kind);
    let kinds = [last_kind(), last_kind(), last_kind()];
    assert_eq!(kinds, [Some("exclude-member".into()), Some("message".into()), None]);
}

#[test]
fn a_consumer_only_moves_forward_and_only_on_its_own_log() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    let early = events::subscribe(&mut node.engine.db, Some("app"), EventStart::Now).unwrap();
    node.publish(group, "hello");
    let db = &mut node.engine.db;
    let late = events::last_cursor(db);
    events::ack(db, "app", late).unwrap();
    events::ack(db, "app", early).unwrap();
    assert!(early < late);
    assert_eq!(events::subscribe(db, Some("app"), EventStart::Acked).unwrap(), late);

    let other = &mut TestNode::open(2, &Settings::default()).engine.db;
    assert!(matches!(events::ack(other, "app", late), Err(Error::Cursor(CursorError::Foreign))));
}
