//! More tips than an entry can name, chains of epochs, and entries from a later release.

use kinlog_core::entry::{Body, Create, Extensions, Header, Kind, NewSeat, RejectKey, SUITE};
use kinlog_core::model::Step;
use kinlog_core::{Access, Command, Entry, Plan, Proposal, Refusal, Unreadable, limits, plan};

use crate::forge::{LATER_KIND, extension, seat, verify};
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, id, identity, ids, trio};
use kinlog_core::model::{Flood, Flooder, Model, seating};

/// ```text
/// trio ─┬─ one of Bob's many forks
///       ├─ Alice adds Dave
///       └─ another of Bob's forks
/// ```
#[test]
fn a_writer_with_too_many_tips_merges_them_first() {
    for (tips, merges) in [(256, 0), (257, 1), (511, 1), (512, 2)] {
        let [mut alice, mut bob, _] = trio();
        let fork = |_| {
            let header = bob.header(Kind::MERGE);
            bob.forge(header, &Body::Merge).unwrap()
        };
        let forks: Vec<_> = (1..tips).map(fork).collect();
        let mut dave = alice.copy(DAVE);
        // His seat is on the tip that he takes last, where the first 256 would miss it.
        dave.pull(&forks);
        dave.pull(&alice.begin(Command::add(ids([DAVE]))).unwrap());
        let before = dave.log.len();
        let written = dave.write(Proposal::EpochInit).unwrap();

        let model = Model::of(&dave.log);
        assert_eq!(dave.log.len() - before - 1, merges, "with {tips} tips");
        assert_eq!(model.past(written.id()).len(), dave.log.len() - 1);
        for entry in &dave.log[before..] {
            verify(entry.bytes().to_vec()).unwrap();
            let deps = &entry.header().deps;
            assert!(
                deps.iter()
                    .any(|&tip| tip == seating(entry) || model.past(tip).contains(&seating(entry)))
            );
            assert!(entry.id() == written.id() || deps.len() == limits::DEPENDENCIES);
        }
    }
}

/// Carol hands Alice more keys than one entry can wrap. Alice must still be able to exclude her, and
/// Bob must still get every key, the oldest of which is the group's own.
#[test]
fn an_exclusion_is_finished_with_more_keys_than_an_entry_can_wrap() {
    const EPOCHS: usize = limits::ENTRY_BYTES / 87 + 1;
    let [mut alice, mut bob, mut carol] = trio();
    let flooder =
        Flooder::new((&carol.group, &carol.keys), identity(CAROL), id(ALICE), &mut carol.rng);
    alice.pull(&flooder.sign(Flood::HandedEpochs, EPOCHS));

    alice.begin(Command::exclude(ids([CAROL]))).unwrap();
    let mut repair = Plan::default();
    while let Some(step) = repair.next_step(&alice.group, &alice.keys, id(ALICE)) {
        for proposal in step.proposals(&alice.group, id(ALICE), kinlog_core::Shape::default()) {
            let entry = alice.write(proposal).unwrap();
            verify(entry.bytes().to_vec()).unwrap();
        }
    }
    bob.pull(&alice.log);
    assert!(bob.group.is_settled());
    assert!(bob.epochs().iter().all(|&epoch| bob.keys.key(&bob.group, epoch).is_some()));

    let next = alice.write(Proposal::EpochInit).unwrap();
    assert_eq!(next.body().epochs().len(), 1 + (1 + EPOCHS - limits::WRAPPED_KEYS));
}

/// The planner skips the epochs that a held one wraps. That would be wrong once the wrapped key, or
/// the key that wraps it, has been rejected.
///
/// ```text
/// oldest <── middle <── newest, the only one that Alice hands to Dave
/// ```
#[test]
fn a_rejection_makes_a_wrapped_epoch_owed() {
    for (rejected, owed, by) in [(0, 0, BOB), (1, 1, BOB), (1, 0, ALICE), (2, 1, ALICE)] {
        let [mut alice, ..] = trio();
        let epochs = [Command::Repair, Command::Rotate, Command::Rotate].map(|command| {
            alice.run(command).unwrap();
            alice.group.preferred().unwrap()
        });
        alice.run(Command::add(ids([DAVE]))).unwrap();
        let mut dave = alice.copy(DAVE);
        let reject = RejectKey { epoch: epochs[rejected], sealer: id(ALICE) };
        dave.write(Proposal::Plain(Body::RejectKey(reject))).unwrap();

        let peer = dave.copy(by);
        let step = plan(&peer.group, &peer.keys, id(by)).map(|step| Step::of(step, &peer.group));
        assert_eq!(step, Some(Step::ReAdd(epochs[owed], ids([DAVE]))), "epoch {rejected} rejected");
    }
}

/// An act of Bob's with something unknown in each place that has room for it.
fn entries_with_unknown_parts(bob: &mut Peer, critical: bool) -> [Entry; 4] {
    let add = bob.header(Kind::ADD_MEMBER);
    let unknown = extension(critical);
    let plain = Body::AddMember(vec![seat(id(DAVE), false)]);
    let in_seat = NewSeat { extensions: unknown.clone(), ..seat(id(DAVE), false) };
    [
        bob.forge(Header { extensions: unknown.clone(), ..add.clone() }, &plain),
        bob.forge(add.clone(), &Body::AddMember(vec![in_seat])),
        bob.forge_raw(add.clone(), &plain.encode(&unknown)),
        bob.forge_raw(Header { kind: LATER_KIND, critical, ..add }, b"not even CBOR"),
    ]
    .map(Result::unwrap)
}

#[test]
fn what_is_unknown_is_kept_passed_on_and_ignored() {
    let [mut alice, mut bob, _] = trio();
    for entry in entries_with_unknown_parts(&mut bob, false) {
        let mut peer = alice.copy(ALICE);
        peer.take(&entry).unwrap();
        peer.restart();
        assert_eq!(peer.group.stands(&entry.id()), Some(true));
        assert_eq!(peer.group.tips(&Access::Everything).membership[0].tip, entry.tip());
        assert_eq!(peer.run(Command::Rotate).unwrap().unwrap().header().deps, [entry.id()]);
    }
}

#[test]
fn a_critical_act_stops_all_writing_while_it_stands() {
    let [mut alice, mut bob, _] = trio();
    let exclusion = alice.copy(ALICE).begin(Command::exclude(ids([BOB]))).unwrap().unwrap();
    for entry in entries_with_unknown_parts(&mut bob, true) {
        let mut peer = alice.copy(ALICE);
        peer.take(&entry).unwrap();
        assert_eq!(peer.run(Command::Rotate).err(), Some(Refusal::UpgradeNeeded));
        assert!(!peer.step() && peer.publish(b"hello").is_none());
        assert_eq!(peer.group.access(&id(BOB)), Access::Everything);

        peer.take(&exclusion).unwrap();
        peer.run(Command::Repair).unwrap();
        assert!(peer.publish(b"hello").is_some());
    }
}

#[test]
fn only_an_admins_act_can_be_critical() {
    let [mut alice, mut bob, mut carol] = trio();
    let header = Header { critical: true, ..carol.header(LATER_KIND) };
    let by_member = alice.keep(carol.forge_raw(header, b"").unwrap());
    let header = Header { extensions: extension(true), ..bob.header(Kind::MERGE) };
    alice.keep(bob.forge(header, &Body::Merge).unwrap());
    let header = Header { critical: true, ..bob.message_header(LATER_KIND) };
    let message = alice.keep(bob.forge_raw(header, b"").unwrap());

    assert!(!alice.group.needs_upgrade());
    assert_eq!(alice.group.stands(&by_member.id()), None);
    assert_eq!(alice.keys.read(&alice.group, id(ALICE), &message), Err(Unreadable::UnknownKind));
}

#[test]
fn a_create_from_a_later_release_needs_an_upgrade() {
    let [alice, ..] = trio();
    let (header, Body::Create(create)) = (alice.log[0].header(), alice.log[0].body()) else {
        unreachable!()
    };
    for (suite, extensions, stops) in [
        (SUITE, extension(false), false),
        (SUITE, extension(true), true),
        (SUITE + 1, Extensions::new(), true),
    ] {
        let body = Body::Create(Create { suite, ..create.clone() });
        let entry = alice.forge_raw(header.clone(), &body.encode(&extensions)).unwrap();
        let mut peer = Peer::new(ALICE, entry.group(), 0);
        peer.take(&entry).unwrap();
        assert_eq!((peer.group.needs_upgrade(), peer.step()), (stops, !stops));
    }
}

#[test]
fn a_key_sealed_in_an_unknown_way_is_rejected_and_handed_over_again() {
    let [mut alice, mut bob, mut carol] = trio();
    alice.begin(Command::Rotate).unwrap();
    let epoch = alice.group.preferred().unwrap();
    let mut twin = alice.copy(ALICE);
    twin.repair();
    let Body::ReAdd(mut readd) = twin.log.last().unwrap().body().clone() else { unreachable!() };
    readd.keys[1].1.0 += 1;
    alice.force_write(&Body::ReAdd(readd));

    carol.pull(&alice.log);
    carol.step();
    assert_eq!(carol.log.last().unwrap().header().kind, Kind::REJECT_KEY);
    bob.pull(&carol.log);
    bob.repair();
    carol.pull(&bob.log);
    assert_eq!(carol.keys.writing_epoch(&carol.group), Some(epoch));
}
