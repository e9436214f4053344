use kinlog_core::{Access, Command, GroupId};

use super::*;
use crate::engine::testing::{TestNode, founder, id};
use crate::types::Settings;

/// Node `peer` takes all that `node` holds, and acknowledges it as a bundle would.
fn acknowledge(node: &mut TestNode, peer: u8, group: GroupId) {
    let mut other = TestNode::open(peer, &Settings::default());
    other.copy_from(node, group);
    let tips = other.engine.db.group(group).unwrap().bundle_tips(&Access::Everything);
    node.engine.finish_import(group, id(peer), &tips).unwrap();
    node.commit();
}

#[test]
fn an_entry_is_confirmed_by_the_last_of_the_peers_that_are_needed() {
    let (mut node, group) =
        founder(&Settings { confirm_after: 2, ..Settings::default() }, &[2, 3, 4]);
    node.command(group, Command::exclude(vec![id(4)]));
    node.publish(group, "hello");
    let all = Unconfirmed::of(node.engine.db.group(group).unwrap());
    let confirmed = |node: &TestNode| {
        let group = node.engine.db.group(group).unwrap();
        [all.clone(), all.clone().only_exclusions()].map(|some| some.are_now_confirmed(group))
    };
    acknowledge(&mut node, 2, group);
    acknowledge(&mut node, 2, group);
    acknowledge(&mut node, 4, group);
    assert_eq!(confirmed(&node), [false; 2], "a repeat and the excluded count for nothing");
    acknowledge(&mut node, 3, group);
    node.publish(group, "later");
    assert_eq!(confirmed(&node), [true; 2]);
}

#[test]
fn holders_and_lag_follow_what_was_acknowledged() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    let early = node.publish(group, "early");
    acknowledge(&mut node, 2, group);
    let late = node.publish(group, "late");
    let (db, peers) = (&node.engine.db, &node.engine.peers);
    assert_eq!(holders(db, peers, group, early).unwrap(), [id(2)]);
    assert_eq!(holders(db, peers, group, late).unwrap(), []);
    assert_eq!(undelivered(db, peers, group).unwrap(), 1);
    assert_eq!(group_peers(db, peers, group).unwrap()[0].lag, Some(1));

    node.command(group, Command::exclude(vec![id(2)]));
    assert_eq!(holders(&node.engine.db, &node.engine.peers, group, early).unwrap(), []);
}

#[test]
fn a_tip_counts_as_announced_until_it_arrives() {
    let (mut alice, group) = founder(&Settings::default(), &[2]);
    let mut bob = TestNode::open(2, &Settings::default());
    bob.copy_from(&alice, group);
    bob.publish(group, "hello");
    let tips = bob.engine.db.group(group).unwrap().bundle_tips(&Access::Everything);
    alice.engine.finish_import(group, id(2), &tips).unwrap();
    let by_bob = |node: &TestNode| {
        announced(&node.engine.db, &node.engine.peers, group).unwrap()[&id(2)].clone()
    };
    assert_eq!(by_bob(&alice), tips.messages);
    alice.copy_from(&bob, group);
    assert_eq!(by_bob(&alice), []);
}
