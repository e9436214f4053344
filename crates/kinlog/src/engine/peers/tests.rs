use std::time::Duration;

use kinlog_core::sync::PeerState;

use crate::engine::Effect;
use crate::engine::testing::{TestNode, address, exchange, founder, id, link};
use crate::types::{LinkError, LinkFailure, Retry, Settings};

fn no_answer() -> LinkError {
    LinkError::failed(Some(id(2)), LinkFailure::NoAddress)
}

#[test]
#[should_panic = "nothing is sent before it is durable"]
fn polling_while_something_is_staged_is_a_bug() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    node.engine.writer().publish(group, &[b"hello"]).unwrap();
    let _ = node.engine.peers.poll(Duration::ZERO, &node.engine.db);
}

#[test]
fn a_round_ends_with_the_number_of_entries_taken() {
    let (mut alice, group) = founder(&Settings::default(), &[2]);
    let mut bob = TestNode::open(2, &Settings::default());
    bob.copy_from(&alice, group);
    alice.publish(group, "one");
    link(&mut alice, &mut bob, 7);
    alice.publish(group, "two");

    let (link, round) = bob.engine.peers.start_round(id(1)).unwrap();
    exchange(&mut alice, &mut bob);
    let last = bob.effects.iter().rev().find_map(|effect| match *effect {
        Effect::RoundEnded { link, round, received } => Some((link, round, received)),
        _ => None,
    });
    assert_eq!((link, last), (7, Some((7, round, 2))));
    assert_eq!(bob.engine.peers.states()[&id(1)], PeerState::Connected);
}

#[test]
fn a_new_dialler_replaces_the_old_one_whose_reports_are_then_ignored() {
    let mut node = TestNode::open(1, &Settings::default());
    let [old, new] = [(); 2].map(|()| node.engine.dial(address(2), Retry::forever()).id);
    node.engine.peers.dial_failed(id(2), old, no_answer(), true);
    node.commit();
    assert!(matches!(node.effects[0], Effect::DialStopped(stopped) if stopped == old));
    assert_eq!(node.engine.peers.states()[&id(2)], PeerState::Connecting);

    node.effects.clear();
    node.engine.peers.dial_failed(id(2), new, no_answer(), true);
    node.commit();
    assert!(matches!(node.effects[0], Effect::DialGaveUp(gave_up, _) if gave_up == new));
    assert_eq!(node.engine.peers.states()[&id(2)], PeerState::Offline);
    assert!(!node.engine.peers.is_dialled(id(2)));
}

#[test]
fn a_group_is_catching_up_until_its_dialled_members_have_been_tried() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    let engine = &mut node.engine;
    engine.dial(address(9), Retry::forever());
    assert!(!engine.peers.is_catching_up(&engine.db, group), "a stranger brings nothing");
    let dial = engine.dial(address(2), Retry::forever()).id;
    assert!(engine.peers.is_catching_up(&engine.db, group));
    engine.peers.dial_failed(id(2), dial, no_answer(), false);
    assert!(!engine.peers.is_catching_up(&engine.db, group));
}

#[test]
fn choosing_replicas_leaves_the_applications_own_dials_alone() {
    let engine = &mut TestNode::open(1, &Settings::default()).engine;
    engine.dial(address(2), Retry::forever());
    for (wanted, dialled) in [(3, [true, true, false]), (4, [true, false, true])] {
        let wanted = [(id(wanted), address(wanted))].into();
        engine.peers.dial_replicas(Duration::ZERO, wanted, &mut *engine.rng);
        assert_eq!([2, 3, 4].map(|peer| engine.peers.is_dialled(id(peer))), dialled);
    }
}
