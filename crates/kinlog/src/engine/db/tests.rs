use kinlog_core::{Command, DeviceIndex, GroupId, Source};

use super::memory::index_orphan;
use super::records::{LocalRecord, ORPHAN_RECORD};
use super::tables::is_about_group;
use super::*;
use crate::engine::testing::{TestNode, UNIX_MILLIS, founder, founding, id, link};
use crate::types::{Change, Error, Settings};

fn events(db: &Db) -> Vec<StoredEvent> {
    db.events_from(Default::default(), 100).unwrap().into_iter().map(|event| event.2).collect()
}

#[test]
fn a_write_returns_what_it_changed_and_nothing_else() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    node.engine.writer().publish(group, &[b"hello"]).unwrap();
    let changes = node.engine.db.finish_write(0).unwrap();
    let [(changed, what)] = &changes.groups().collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!((*changed, what.membership, what.first_newcomer), (group, false, None));
    assert_eq!(what.grown, [(Some(id(1)), true)].into());

    node.engine.command(group, &Command::add(vec![id(3)])).unwrap();
    let changes = node.engine.db.finish_write(0).unwrap();
    let (_, what) = changes.groups().next().unwrap();
    assert_eq!((what.membership, what.first_newcomer), (true, Some(DeviceIndex::new(2))));
    assert_eq!(what.grown, [(None, true)].into());
    assert_eq!(node.engine.db.finish_write(0).unwrap().groups().count(), 0);
}

#[test]
fn a_returning_member_is_a_newcomer_and_to_a_new_member_everyone_is() {
    let first_newcomer = |node: &mut TestNode| {
        node.engine.db.finish_write(0).unwrap().groups().next().unwrap().1.first_newcomer
    };
    let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
    let mut bob = TestNode::open(2, &Settings::default());
    bob.copy_from(&alice, group);
    alice.engine.command(group, &Command::exclude(vec![id(2)])).unwrap();
    assert_eq!(first_newcomer(&mut alice), None);
    alice.engine.command(group, &Command::add(vec![id(2)])).unwrap();
    assert_eq!(first_newcomer(&mut alice), Some(DeviceIndex::new(1)));

    let source = Source { peer: id(1), introducer: true, is_old: false };
    bob.engine.receive(group, alice.entries(group), source).unwrap();
    assert_eq!(first_newcomer(&mut bob), Some(DeviceIndex::new(0)));
}

#[test]
fn reloading_drops_all_that_was_not_committed() {
    let (mut node, kept) = founder(&Settings::default(), &[2]);
    let before = events(&node.engine.db);
    let engine = &mut node.engine;
    let dropped = engine.writer().create("dropped", &founding()).unwrap();
    engine.command(kept, &Command::exclude(vec![id(2)])).unwrap();
    engine.db.set(CONTACTS, &"bob".to_owned(), Some(&id(2))).unwrap();
    crate::engine::invites::offers::join_through(&mut engine.db, dropped, id(2)).unwrap();

    let mut changes = ChangeSet::default();
    engine.db.reload(&mut engine.keys, None, &mut changes).unwrap();
    let mut both = [kept, dropped];
    both.sort();
    assert_eq!(Vec::from_iter(changes.membership()), both);
    let db = &mut engine.db;
    assert!(db.find(dropped).is_none() && db.offers().is_empty());
    assert_eq!(db.list(CONTACTS).unwrap(), []);
    assert_eq!(events(db), before);
    assert_eq!(db.finish_write(0).unwrap().groups().count(), 0);
    assert!(node.is_settled(kept) && node.member_count(kept) == 2);
}

#[test]
fn a_checkpoint_and_a_replay_load_the_same_state() {
    let (mut node, group) = founder(&Settings::default(), &[2, 3]);
    node.publish(group, "hello");
    node.command(group, Command::exclude(vec![id(3)]));
    let state = |db: &Db| {
        let group = db.group(group).unwrap();
        (events(db), group.digest(), group.entry_count(), group.unconfirmed_exclusions())
    };
    let engine = &mut node.engine;
    let expected = state(&engine.db);
    engine.db.checkpoint().unwrap();
    for rebuild in [None, Some("a test")] {
        engine.db.reload(&mut engine.keys, rebuild, &mut ChangeSet::default()).unwrap();
        assert_eq!(engine.db.store().unindexed().0 > 0, rebuild.is_some());
        assert_eq!(state(&engine.db), expected);
    }
}

#[test]
fn the_time_that_a_group_fell_unsettled_is_kept_until_it_settles() {
    let (mut node, group) = founder(&Settings::default(), &[2, 3]);
    node.command(group, Command::exclude(vec![id(3)]));
    node.engine.command(group, &Command::exclude(vec![id(2)])).unwrap();
    node.engine.db.finish_write(UNIX_MILLIS + 5).unwrap();
    assert_eq!(node.engine.db.get(UNSETTLED_SINCE, &group).unwrap(), Some(UNIX_MILLIS));
    node.repair(group);
    assert_eq!(node.engine.db.get(UNSETTLED_SINCE, &group).unwrap(), None);
}

#[test]
fn an_entry_waits_in_the_inbox_for_its_past() {
    let (alice, group) = founder(&Settings::default(), &[2]);
    let mut bob = TestNode::open(2, &Settings::default());
    let mut early = alice.entries(group);
    let late = early.split_off(2);
    let total = (early.len() + late.len()) as u64;
    let source = Source { peer: id(1), introducer: true, is_old: false };
    let (db, keys) = (&mut bob.engine.db, &mut bob.engine.keys);

    assert_eq!(receive(db, keys, group, late, source).unwrap().taken, 0);
    assert_eq!(obstacle(db, group, id(1), false), Some(Obstacle::MissingPast));
    assert_eq!(receive(db, keys, group, early, source).unwrap().taken, total);
    assert_eq!(obstacle(db, group, id(1), false), None);
    let changes = db.finish_write(0).unwrap();
    assert!(changes.notifications.contains(&Change::KeyArrived { group }));
}

#[test]
fn an_adopted_orphan_is_durable_before_the_round_is_reported() {
    let (mut alice, group) = founder(&Settings::default(), &[2]);
    let [mut bob, mut salvaged] = [2, 2].map(|number| TestNode::open(number, &Settings::default()));
    bob.copy_from(&alice, group);
    salvaged.copy_from(&alice, group);
    bob.publish(group, "lost, but Alice has it");
    alice.copy_from(&bob, group);
    bob.publish(group, "an orphan");
    let orphan = bob.entries(group).pop().unwrap().unwrap();
    let store = &mut salvaged.engine.db.store;
    let (number, location) = store.stage(ORPHAN_RECORD, orphan.bytes());
    index_orphan(store, number, location);
    salvaged.commit();

    link(&mut alice, &mut salvaged, 1);
    let after = TestNode::open_on(salvaged.disk_after_round.unwrap(), 2, &Settings::default());
    assert_eq!(after.unwrap().engine.db.group(group).unwrap().message_entry_count(), 2);
}

#[test]
fn setting_the_same_value_again_stages_nothing() {
    let db = &mut TestNode::open(1, &Settings::default()).engine.db;
    assert!(db.set(LAST_SEEN, &id(2), Some(&7)).unwrap());
    let last = db.store().last_number();
    assert!(!db.set(LAST_SEEN, &id(2), Some(&7)).unwrap());
    assert!(!db.set(LAST_SEEN, &id(3), None).unwrap());
    assert_eq!(db.store().last_number(), last);
}

#[test]
fn only_a_groups_own_records_go_when_it_is_forgotten() {
    let group = GroupId::from_bytes(*id(2).as_bytes());
    let other = GroupId::from_bytes([0; 32]);
    let goes = |record: LocalRecord| is_about_group(&record, group);
    assert!(goes(ACKS.record(&(group, id(3)), None)));
    assert!(goes(UNSETTLED_SINCE.record(&group, Some(&1))));
    assert!(!goes(ACKS.record(&(other, id(2)), None)));
    assert!(!goes(LAST_SEEN.record(&id(2), Some(&1))), "its key only looks like the group's id");
}

#[test]
fn another_identitys_log_is_refused() {
    let disk = TestNode::open(1, &Settings::default()).disk;
    let Err(Error::Identity(why)) = TestNode::open_on(disk, 2, &Settings::default()) else {
        panic!()
    };
    assert!(why.starts_with(&format!("the folder belongs to {}, not to {}", id(1), id(2))));
}
