//! Each way in which an entry is malformed, and damage to every kind.

use kinlog_core::cbor::{self, CborError};
use kinlog_core::crypto::{EncryptedKey, Nonce};
use kinlog_core::entry::{
    Body, Excluded, Extensions, Header, HistoryPolicy, Kind, ReAdd, RejectKey, SeatRef, Tip,
    Verifier, sign_envelope,
};
use kinlog_core::{
    ApplyError, Command, Entry, EntryId, EpochId, IdentityId, Malformed, Proposal, limits,
};
use serde_bytes::ByteBuf;

use crate::compare::compare;
use crate::forge::{LATER_KIND, exclusion, pool, seat, undecryptable_message, verify};
use crate::peer::{BOB, CAROL, DAVE, Peer, id, identity, ids, trio};
use kinlog_core::model::Model;

#[track_caller]
fn assert_breaks(result: Result<Entry, Malformed>, rule: &str) {
    let error = result.expect_err(rule).to_string();
    assert!(error.contains(rule), "refused because {error}");
}

/// Asserts that an entry is well formed on its own, and that the peer refuses it and is unchanged.
#[track_caller]
fn assert_refused(peer: &mut Peer, entry: Result<Entry, Malformed>, rule: &str) {
    let entry = entry.unwrap();
    let listed = entry.body().listed();
    let devices = |peer: &Peer| listed.iter().map(|id| peer.group.device(id)).collect::<Vec<_>>();
    let before = (devices(peer), peer.group.membership_len(), peer.group.clocks().clone());
    let Err(ApplyError::Malformed(error)) = peer.take(&entry) else { panic!("it was taken") };
    assert_breaks(Err(error), rule);
    assert!(!peer.holds(&entry));
    assert_eq!((devices(peer), peer.group.membership_len(), peer.group.clocks().clone()), before);
    compare(&Model::of(&peer.log.clone()), peer);
}

fn entry_id(n: u16) -> EntryId {
    let mut bytes = [0; 32];
    bytes[..2].copy_from_slice(&n.to_be_bytes());
    EntryId::from_bytes(bytes)
}

fn readd(epoch: EpochId, to: Vec<IdentityId>) -> Body {
    let keys = to.into_iter().map(|id| (id, EncryptedKey(1, vec![0; 48]))).collect();
    Body::ReAdd(ReAdd { epoch, nonce: Nonce([0; 24]), keys })
}

type Edit = fn(&mut Header);

#[test]
fn a_header_must_agree_with_itself() {
    let [mut alice, ..] = trio();
    let membership: [(Edit, &str); 10] = [
        (|h| h.version = 2, "format 2"),
        (|h| h.seq = 0, "sequence number"),
        (|h| h.seq = 1, "sequence number"),
        (|h| h.prev = None, "sequence number"),
        (|h| h.group = None, "its group id"),
        (|h| h.seat = None, "its proof of membership"),
        (|h| h.deps = (0..257).map(entry_id).collect(), "more than 256"),
        (|h| h.deps = vec![entry_id(2), entry_id(1)], "ascending"),
        (|h| h.deps = vec![entry_id(1), entry_id(1)], "ascending"),
        (|h| h.author = id(BOB), "signature"),
    ];
    let messages: [(Edit, &str); 4] = [
        (|h| h.deps = vec![entry_id(1)], "lists dependencies"),
        (|h| h.stamp = None, "other log"),
        (|h| h.stamp.as_mut().unwrap().count = 0, "1 to 1,024"),
        (|h| h.stamp.as_mut().unwrap().count = 1025, "1 to 1,024"),
    ];
    let founding: [(Edit, &str); 2] = [
        (|h| h.deps = vec![entry_id(1)], "it creates a group"),
        (|h| (h.seq, h.prev) = (2, Some(entry_id(1))), "it creates a group"),
    ];
    let create = alice.log[0].clone();
    for (header, body, edits) in [
        (alice.header(Kind::MERGE), &Body::Merge, &membership[..]),
        (alice.message_header(Kind::MESSAGE), &undecryptable_message(), &messages),
        (create.header().clone(), create.body(), &founding),
    ] {
        alice.forge(header.clone(), body).unwrap();
        for (edit, rule) in edits {
            let mut header = header.clone();
            edit(&mut header);
            assert_breaks(alice.forge(header, body), rule);
        }
    }
    let stamped = alice.message_header(Kind::MERGE);
    assert_breaks(alice.forge(stamped, &Body::Merge), "other log");
}

#[test]
fn a_body_must_keep_to_its_limits() {
    let [mut alice, ..] = trio();
    let bob = id(BOB);
    let epoch = alice.epochs()[0];
    let mut far = pool(vec![bob]);
    far.replicas[0].1 = "h".repeat(limits::HOST_BYTES + 1);
    for (body, rule) in [
        (Body::AddMember(Vec::new()), "1 to 100,000"),
        (Body::Demote(Vec::new()), "1 to 100,000"),
        (Body::Demote(vec![bob; limits::LISTED + 1]), "1 to 100,000"),
        (Body::ExcludeMember(Vec::new()), "1 to 100,000"),
        (Body::ExcludeMember(vec![Excluded { identity: bob, cut: None }; 2]), "twice"),
        (exclusion(bob, Some(vec![Tip { seq: 1, id: entry_id(1) }; 17])), "over 16"),
        (readd(epoch, Vec::new()), "1 and 256"),
        (readd(epoch, vec![bob; 257]), "1 and 256"),
        (Body::SetReplicas(pool(vec![bob; 65])), "over 64"),
        (Body::SetReplicas(far), "over 300"),
    ] {
        let header = alice.header(body.kind());
        assert_breaks(alice.forge(header, &body), rule);
    }
    let Body::Create(mut create) = alice.log[0].body().clone() else { unreachable!() };
    create.name = "n".repeat(limits::NAME_BYTES + 1);
    assert_breaks(alice.forge(alice.log[0].header().clone(), &Body::Create(create)), "over 256");
    let header = alice.header(LATER_KIND);
    assert_breaks(alice.forge_raw(header, &vec![0; limits::ENTRY_BYTES]), "over the limit");
}

#[test]
fn every_identity_must_be_a_usable_key() {
    let [mut alice, ..] = trio();
    let epoch = alice.epochs()[0];
    // The neutral point, one that is off the curve, and a second encoding of y = 3.
    for (fill, low, high) in [(0, 1, 0), (0, 2, 0), (0xff, 0xf0, 0x7f)] {
        let mut bytes = [fill; 32];
        (bytes[0], bytes[31]) = (low, high);
        let bad = IdentityId::from_bytes(bytes);
        for body in [
            Body::AddMember(vec![seat(id(DAVE), false), seat(bad, false)]),
            Body::Demote(vec![bad]),
            exclusion(bad, None),
            readd(epoch, vec![bad]),
            Body::RejectKey(RejectKey { epoch, sealer: bad }),
            Body::SetReplicas(pool(vec![bad])),
        ] {
            let header = alice.header(body.kind());
            assert_eq!(alice.forge(header, &body).err(), Some(Malformed::Identity(bad)));
        }
        let header = Header { author: bad, ..alice.header(Kind::MERGE) };
        assert_eq!(alice.forge(header, &Body::Merge).err(), Some(Malformed::Identity(bad)));
    }
}

#[test]
fn only_the_canonical_encoding_is_taken() {
    let [mut alice, ..] = trio();
    let header = alice.header(Kind::MERGE);
    let payload = Body::Merge.encode(&Extensions::new());
    let (_, _, bytes) = sign_envelope(header.clone(), &payload, &identity(0));
    verify(bytes.clone()).unwrap();

    // Gives the length of a short array or map a byte of its own.
    let widen = |value: &[u8]| [&[value[0] & 0xe0 | 24, value[0] & 31], &value[1..]].concat();
    let mut parts: [ByteBuf; 3] = cbor::decode(&bytes, bytes.len()).unwrap();
    parts[0] = ByteBuf::from(widen(&parts[0]));
    for result in [
        verify(widen(&bytes)),
        verify(cbor::encode(&parts)),
        alice.forge_raw(header, &widen(&payload)),
    ] {
        assert_eq!(result.err(), Some(CborError::NotCanonical.into()));
    }
    assert_eq!(verify([bytes, vec![0]].concat()).err(), Some(CborError::WrongShape.into()));
}

#[test]
fn the_previous_entry_must_be_the_one_before_in_the_same_log() {
    let [mut alice, mut bob, _] = trio();
    let theirs = bob.force_write(&Body::Merge);
    let their_message = bob.publish(b"b").unwrap();
    alice.pull(&bob.log);
    let create = alice.log[0].id();
    let message = alice.publish(b"a").unwrap().id();
    for (seq, prev, rule) in [
        (2, theirs.id(), "previous entry"),
        (3, create, "previous entry"),
        (2, message, "not held"),
        (2, entry_id(1), "not held"),
    ] {
        let header = Header { seq, prev: Some(prev), ..alice.header(Kind::MERGE) };
        let entry = alice.forge(header, &Body::Merge);
        assert_refused(&mut alice, entry, rule);
    }
    for (seq, prev) in [(2, their_message.id()), (3, message), (2, create), (u64::MAX, message)] {
        let header = Header { seq, prev: Some(prev), ..alice.message_header(Kind::MESSAGE) };
        let entry = alice.forge(header, &undecryptable_message());
        assert_refused(&mut alice, entry, "not held");
    }
    let header = Header { deps: vec![message], ..alice.header(Kind::MERGE) };
    let entry = alice.forge(header, &Body::Merge);
    assert_refused(&mut alice, entry, "not held");
}

#[test]
fn the_seat_must_be_the_authors_and_in_the_past() {
    let [mut alice, bob, mut carol] = trio();
    let own = carol.seats()[0].0;
    let init = alice.epochs()[0].entry();
    for wrong in [
        bob.seats()[0].0,
        SeatRef { index: 1, ..own },
        SeatRef { index: u32::MAX, ..own },
        SeatRef { entry: init, ..own },
        SeatRef { entry: entry_id(1), ..own },
    ] {
        let header = Header { seat: Some(wrong), ..carol.header(Kind::MERGE) };
        assert_refused(&mut alice, carol.forge(header, &Body::Merge), "its seat");
        let header = Header { seat: Some(wrong), ..carol.message_header(Kind::MESSAGE) };
        assert_refused(&mut alice, carol.forge(header, &undecryptable_message()), "its seat");
    }
    for deps in [Vec::new(), vec![alice.log[0].id()]] {
        let header = Header { deps, ..carol.header(Kind::MERGE) };
        assert_refused(&mut alice, carol.forge(header, &Body::Merge), "its seat");
    }
}

#[test]
fn an_admins_act_needs_an_admin_seat() {
    let [mut alice, _, mut carol] = trio();
    // Her second seat does not help an entry that names her first.
    alice.run(Command::promote(ids([CAROL]))).unwrap();
    carol.pull(&alice.log);
    let both = ids([CAROL, BOB]).into_iter().map(|identity| Excluded { identity, cut: None });
    for body in [
        Body::AddMember(vec![seat(id(DAVE), false)]),
        Body::Demote(ids([CAROL])),
        Body::ExcludeMember(both.collect()),
        Body::SetReplicas(pool(ids([DAVE]))),
    ] {
        let header = carol.header(body.kind());
        assert_refused(&mut alice, carol.forge(header, &body), "admin's act");
    }
    alice.take(&carol.force_write(&exclusion(id(CAROL), None))).unwrap();
}

#[test]
fn every_epoch_must_be_in_the_past() {
    let [mut alice, mut bob, _] = trio();
    let init = alice.begin(Command::Rotate).unwrap().unwrap();
    let Body::EpochInit(mut wrapping) = init.body().clone() else { unreachable!() };
    for (entry, held) in [(init.id(), true), (alice.log[0].id(), false), (entry_id(1), false)] {
        let epoch = EpochId::from_bytes(*entry.as_bytes());
        wrapping.wrapped_keys[0].0 = epoch;
        for body in [
            readd(epoch, ids([DAVE])),
            Body::RejectKey(RejectKey { epoch, sealer: id(DAVE) }),
            Body::EpochInit(wrapping.clone()),
        ] {
            let header = bob.header(body.kind());
            assert_refused(&mut alice, bob.forge(header, &body), "an epoch");
        }
        // Naming an epoch is what puts it in a message's past.
        if !held {
            let mut header = bob.message_header(Kind::MESSAGE);
            header.stamp.as_mut().unwrap().epoch = epoch;
            assert_refused(&mut alice, bob.forge(header, &undecryptable_message()), "an epoch");
        }
    }
}

#[test]
fn an_entry_of_another_group_is_refused() {
    let [mut alice, ..] = trio();
    let other = Peer::create_group(HistoryPolicy::Shared, 1);
    assert_refused(&mut alice, Ok(other.log[0].clone()), "another group");
    let header = Header { group: Some(other.group.id()), ..alice.header(Kind::MERGE) };
    let entry = alice.forge(header, &Body::Merge);
    assert_refused(&mut alice, entry, "another group");
}

#[test]
fn every_flipped_bit_and_truncation_of_every_kind_is_refused() {
    let [mut alice, ..] = trio();
    let reject = RejectKey { epoch: alice.epochs()[0], sealer: id(BOB) };
    alice.publish(b"hello").unwrap();
    alice.write(Proposal::Plain(Body::RejectKey(reject))).unwrap();
    alice.force_write(&Body::Merge);
    alice.force_write(&Body::Unknown(LATER_KIND));
    for command in [
        Command::demote(ids([BOB])),
        Command::SetReplicas(pool(ids([DAVE]))),
        Command::exclude(ids([CAROL])),
    ] {
        alice.run(command).unwrap();
    }
    let verifier = Verifier::default();
    for kind in (0..=9).map(Kind).chain([LATER_KIND]) {
        let bytes = alice.log.iter().rfind(|entry| entry.header().kind == kind).unwrap().bytes();
        verify(bytes.to_vec()).unwrap();
        let flipped = (0..bytes.len() * 8).map(|bit| {
            let mut copy = bytes.to_vec();
            copy[bit / 8] ^= 1 << (bit % 8);
            copy
        });
        let damaged = flipped.chain((0..bytes.len()).map(|len| bytes[..len].to_vec()));
        let taken = verifier.verify(damaged.collect()).iter().position(Result::is_ok);
        assert_eq!(taken, None, "a damaged {kind} passed");
    }
}
