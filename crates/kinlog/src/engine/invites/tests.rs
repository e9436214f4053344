use std::time::Duration;

use kinlog_core::invitation::TokenRefusal;
use kinlog_core::sync::Decision;
use kinlog_core::{EntryId, GroupId};

use super::offers::{self, IncomingOffer, PENDING_FROM_ONE};
use super::policy::OfferPolicy;
use super::tokens;
use crate::engine::db::{Db, OfferAnswer};
use crate::engine::testing::{TestNode, founder, id};
use crate::types::{Change, Policy, Settings};

/// An offer by a peer, of the group with a number, through the entry with a number.
fn offer(peer: u8, group: u8, entry: u8) -> IncomingOffer {
    IncomingOffer {
        group: GroupId::from_bytes([group; 32]),
        name: "test".into(),
        adding_entry: EntryId::from_bytes([entry; 32]),
        by: id(peer),
        as_replica: false,
        is_account: false,
        peer: id(peer),
        address: None,
    }
}

/// A node that accepts groups from node 2, and is a replica for node 3.
fn setup() -> (Db, OfferPolicy) {
    let db = TestNode::open(1, &Settings::default()).engine.db;
    let (accept_from, replica_for) = ([id(2)].into(), [id(3)].into());
    (db, OfferPolicy::new(Policy { accept_from, replica_for, ..Policy::default() }))
}

#[test]
fn a_token_admits_as_many_as_it_has_uses_and_a_member_costs_none() {
    let (mut node, group) = founder(&Settings::default(), &[2]);
    let hosts = ["127.0.0.1:7400".to_owned()];
    let token = tokens::issue_own(node.engine.writer(), group, &hosts, Duration::MAX, 1).unwrap();
    let mut redeem =
        |who| tokens::redeem(node.engine.writer(), group, &token.secret, id(who)).unwrap();
    assert_eq!([2, 3, 3].map(&mut redeem), [Decision::Admitted; 3]);
    assert_eq!(redeem(4), Decision::Refused(TokenRefusal::Spent));
    assert!(node.is_settled(group) && node.member_count(group) == 3);
}

#[test]
fn only_trusted_offers_are_accepted_without_asking() {
    let (mut db, mut policy) = setup();
    let cases = [
        (2, false, Some(OfferAnswer::Accepted)),
        (3, false, Some(OfferAnswer::Pending)),
        (3, true, Some(OfferAnswer::Accepted)),
        (2, true, None),
    ];
    for (number, (peer, as_replica, expected)) in (0..).zip(cases) {
        let offer = IncomingOffer { as_replica, ..offer(peer, number, 0) };
        let group = offer.group;
        policy.handle_offer(Duration::ZERO, &mut db, 0, offer).unwrap();
        assert_eq!(db.offers().get(&group).map(|offer| offer.answer), expected, "case {number}");
    }
}

#[test]
fn a_declined_offer_comes_back_only_through_another_entry() {
    let (mut db, mut policy) = setup();
    let group = offer(9, 1, 1).group;
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(9, 1, 1)).unwrap();
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(8, 1, 1)).unwrap();
    offers::decline(&mut db, group).unwrap();
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(9, 1, 1)).unwrap();
    assert_eq!(offers::pending(&db), []);
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(9, 1, 2)).unwrap();
    assert_eq!(offers::pending(&db).len(), 1);
    assert_eq!(db.finish_write(0).unwrap().notifications, vec![Change::Offered { group }; 2]);

    offers::decline(&mut db, group).unwrap();
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(8, 1, 1)).unwrap();
    assert_eq!(offers::pending(&db), []);
}

#[test]
fn one_stranger_cannot_crowd_out_anothers_offer() {
    let (mut db, mut policy) = setup();
    for group in 0..200 {
        policy.handle_offer(Duration::ZERO, &mut db, 0, offer(9, group, 0)).unwrap();
    }
    policy.handle_offer(Duration::ZERO, &mut db, 0, offer(8, 200, 0)).unwrap();
    assert_eq!(offers::pending(&db).len(), PENDING_FROM_ONE + 1);
}
