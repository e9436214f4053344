use std::time::Duration;

use kinlog_core::{Command, GroupId, Timeouts};

use crate::engine::testing::{TestNode, founder, id};
use crate::types::Settings;

/// Alice, who has written an exclusion and no more, and Bob, who has heard of it.
fn dangling(bobs: &Settings) -> (TestNode, TestNode, GroupId) {
    let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
    alice.command(group, Command::exclude(vec![id(3)]));
    let mut bob = TestNode::open(2, bobs);
    bob.commit();
    bob.copy_from(&alice, group);
    (alice, bob, group)
}

/// How many timers have been armed, and how many repairs made, called off and failed.
fn counts(node: &TestNode) -> [u64; 4] {
    let m = node.engine.metrics().unwrap();
    [m.repairs_armed, m.repairs_made, m.repairs_called_off, m.repairs_failed]
}

#[test]
fn a_member_repairs_when_its_timer_expires_and_not_before() {
    let (_, mut bob, group) = dangling(&Settings::default());
    let wait = bob.engine.repair_deadline().unwrap();
    let Timeouts { low, high } = Timeouts::default();
    assert!((low..=high).contains(&wait));
    bob.advance(wait - Duration::from_nanos(1));
    assert!(!bob.is_settled(group));
    bob.advance(Duration::from_nanos(1));
    assert!(bob.is_settled(group));
    assert_eq!((counts(&bob), bob.engine.repair_deadline()), ([1, 1, 0, 0], None));
}

#[test]
fn another_members_repair_disarms_the_timer() {
    let (mut alice, mut bob, group) = dangling(&Settings::default());
    alice.repair(group);
    bob.copy_from(&alice, group);
    assert_eq!((counts(&bob), bob.engine.repair_deadline()), ([1, 0, 1, 0], None));
}

#[test]
fn a_repair_that_cannot_be_written_is_tried_again() {
    let (_, mut bob, group) = dangling(&Settings::default());
    bob.disk.fill_after(0);
    bob.advance(Timeouts::default().high);
    assert_eq!((bob.is_settled(group), counts(&bob)), (false, [1, 0, 0, 1]));
    bob.disk.fill_after(usize::MAX);
    bob.advance(Duration::from_secs(1));
    assert_eq!((bob.is_settled(group), counts(&bob)), (true, [1, 1, 0, 1]));
}

#[test]
fn a_writer_that_restarts_finishes_its_own_exclusion_at_once() {
    let (alice, _, group) = dangling(&Settings::default());
    let mut restarted = TestNode::open_on(alice.disk, 1, &Settings::default()).unwrap();
    restarted.commit();
    assert!(restarted.is_settled(group));
}

#[test]
fn switching_the_watcher_on_finds_the_work_that_is_owed() {
    let (_, mut bob, _) = dangling(&Settings { watcher: false, ..Settings::default() });
    assert_eq!(bob.engine.repair_deadline(), None);
    bob.engine.watchers.switch(Some(Timeouts::default()));
    bob.commit();
    assert!(bob.engine.repair_deadline() >= Some(Timeouts::default().low));
}
