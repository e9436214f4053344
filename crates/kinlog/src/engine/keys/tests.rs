use std::time::Duration;

use kinlog_core::entry::HistoryPolicy;
use kinlog_core::{Command, DeviceIndex, Format, Founding, Unreadable};

use super::Precomputer;
use crate::engine::db::GroupRef;
use crate::engine::testing::{TestNode, founder, id};
use crate::types::{Error, Settings};

#[test]
fn secrets_are_precomputed_after_a_wait_and_only_for_members_in_format_1() {
    let (mut node, with_tree) = founder(&Settings::default(), &[2]);
    node.command(with_tree, Command::add(vec![id(5)]));
    let format_1 = Founding::new(HistoryPolicy::Shared, Format::V1);
    let group = node.engine.writer().create("old", &format_1).unwrap();
    node.command(group, Command::add(vec![id(3), id(4)]));
    node.command(group, Command::exclude(vec![id(4)]));
    let (db, keys) = (&node.engine.db, &mut node.engine.keys);
    let find = |id| db.find(id).map(GroupRef::rules);
    let mut precomputer = Precomputer::default();
    precomputer.schedule(Duration::ZERO, group, DeviceIndex::new(0));
    precomputer.schedule(Duration::ZERO, with_tree, DeviceIndex::new(0));

    precomputer.run_slice(Duration::from_millis(999), keys, find);
    assert!(!keys.is_precomputed(&id(3)));
    precomputer.run_slice(precomputer.deadline().unwrap(), keys, find);
    assert!(
        keys.is_precomputed(&id(3)) && !keys.is_precomputed(&id(4)) && !keys.is_precomputed(&id(5))
    );
    assert_eq!(precomputer.deadline(), None);
}

#[test]
fn members_share_an_application_key_and_the_excluded_lack_the_next() {
    let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
    alice.command(group, Command::exclude(vec![id(3)]));
    let epoch = alice.engine.writer().writing_epoch(group).unwrap();
    let key = |node: &TestNode, label: &[u8]| {
        let group = node.engine.db.group(group).unwrap();
        group.keys().application_key(&group, epoch, label, 0).map(|key| *key.expose())
    };
    let [bob, carol] = [2, 3].map(|number| {
        let mut node = TestNode::open(number, &Settings::default());
        node.copy_from(&alice, group);
        node
    });
    assert_eq!(key(&alice, b"photos").unwrap(), key(&bob, b"photos").unwrap());
    assert_ne!(key(&bob, b"photos").unwrap(), key(&bob, b"notes").unwrap());
    let refused = key(&carol, b"photos");
    assert!(matches!(refused, Err(Error::NoKey { reason: Unreadable::NotEntitled, .. })));
}
