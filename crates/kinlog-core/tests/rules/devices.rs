//! What the commands on devices write, drop and refuse, and which cards a removal disowns.

use kinlog_core::entry::{Body, HistoryPolicy};
use kinlog_core::invitation::TokenRefusal;
use kinlog_core::{
    Card, Command, Format, Founding, Keep, Newcomer, Proposal, Refusal, Role, limits,
};

use crate::cast::*;
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, id, identity, ids};

/// Three people, of whom Bob has a laptop and a tablet as well as his phone.
fn with_bobs_devices() -> Peer {
    let [mut alice, ..] = three_people();
    alice.sees(BOB, add_devices(BOB, &[BOBS_LAPTOP, BOBS_TABLET]));
    alice
}

/// Bob has joined with a bare id, and has added nothing yet.
fn with_bare_bob() -> Peer {
    let mut alice = founder();
    alice.does(Command::add(ids([BOB])));
    alice
}

#[test]
fn adding_devices_drops_members_and_refuses_strangers_and_the_removed() {
    let [_, mut bob, _] = three_people();
    let added = bob.does(add_devices(BOB, &[BOB, BOBS_LAPTOP, BOBS_LAPTOP]));
    assert_eq!(added.body().listed(), ids([BOBS_LAPTOP]));
    bob.drops(add_devices(BOB, &[BOBS_LAPTOP]));
    let stranger = add_devices(BOB, &[BOBS_TABLET, CAROLS_LAPTOP]);
    assert_eq!(bob.refuses(stranger), Refusal::NotOwnDevice(id(CAROLS_LAPTOP)));
    bob.does(remove(&[BOBS_LAPTOP]));
    assert_eq!(
        bob.refuses(add_devices(BOB, &[BOBS_LAPTOP])),
        Refusal::RemovedDevice(id(BOBS_LAPTOP))
    );

    let crowd = (100..).map(|who| Card::first(&identity(BOBS_KEY), &identity(who)));
    let crowd = crowd.take(limits::ADDED_DEVICES + 1).collect();
    let refusal = bob.refuses(Command::AddDevices(Some(Box::new(card(BOB))), crowd));
    assert!(matches!(refusal, Refusal::TooLarge { limit: limits::ADDED_DEVICES, .. }));
}

#[test]
fn a_removal_under_another_person_does_not_bar_a_device() {
    let [_, mut bob, mut carol] = three_people();
    bob.keep(carol.write(Proposal::Plain(removal(CAROLS_KEY, BOBS_LAPTOP))).unwrap());
    bob.does(add_devices(BOB, &[BOBS_LAPTOP]));
    assert_eq!(bob.role(BOBS_LAPTOP), Some(Role::Admin));
}

#[test]
fn the_recovery_key_is_seated_even_if_no_device_is_left_and_is_no_member() {
    let mut alice = with_bare_bob();
    let digest = alice.group.digest();
    alice.sees(BOB, add_devices(BOB, &[]));
    assert_eq!(alice.group.people().recovered_by(&id(BOBS_KEY)), Some(id(BOB)));
    assert_eq!((alice.role(BOBS_KEY), alice.group.digest()), (None, digest));
    alice.copy(BOB).drops(add_devices(BOB, &[]));

    // Unlike one that is its person's id it can be removed, and then stays out.
    alice.sees(BOB, remove(&[BOBS_KEY]));
    alice.copy(BOB).drops(add_devices(BOB, &[]));
}

#[test]
fn removing_devices_drops_those_that_are_out_and_leaves_a_person_something() {
    let mut alice = with_bobs_devices();
    let mut carol = alice.copy(CAROL);
    assert_eq!(carol.refuses(remove(&[BOB])), Refusal::NotAdmin);
    assert_eq!(alice.refuses(remove(&[BOB, DAVE])), Refusal::NeverSeated(id(DAVE)));
    assert_eq!(alice.refuses(remove(&[BOBS_KEY])), Refusal::NotADevice(id(BOBS_KEY)));
    alice.does(remove(&[BOB]));
    alice.drops(remove(&[BOB]));
    assert_eq!(alice.does(remove(&[BOB, BOBS_LAPTOP])).body().listed(), ids([BOBS_LAPTOP]));

    // Carol's recovery key is left when her phone goes. Dave would have nothing.
    carol.does(remove(&[CAROL]));
    alice.does(add(&[DAVE], Role::Member));
    assert_eq!(alice.refuses(remove(&[DAVE])), Refusal::LastDevice(id(DAVE)));
}

#[test]
fn the_phrase_removes_only_its_own_persons_other_devices() {
    let mut key = with_bobs_devices().copy(BOBS_KEY);
    for (target, refusal) in [
        (BOBS_TABLET, Refusal::RemovesSelf),
        (BOBS_KEY, Refusal::NotADevice(id(BOBS_KEY))),
        (CAROL, Refusal::NotOwnDevice(id(CAROL))),
        (DAVE, Refusal::NeverSeated(id(DAVE))),
    ] {
        assert_eq!(key.refuses(remove_with_phrase(BOBS_TABLET, &[BOB, target])), refusal);
    }
    let mut alice = with_bare_bob();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let refusal = alice.copy(BOBS_KEY).refuses(remove_with_phrase(BOBS_TABLET, &[BOB]));
    assert_eq!(refusal, Refusal::JoinedWithoutAccount);
}

#[test]
fn the_phrase_also_lists_what_others_have_removed_but_nothing_twice() {
    let mut alice = with_bobs_devices();
    alice.does(remove(&[BOB]));
    let mut key = alice.copy(BOBS_KEY);
    let binding = key.copy(BOBS_KEY).does(remove_with_phrase(BOBS_TABLET, &[BOB]));
    assert_eq!(binding.body().listed(), ids([BOB]));
    let removal = key.does(remove_with_phrase(BOBS_TABLET, &[BOBS_LAPTOP]));
    assert_eq!(removal.body().listed(), ids([BOBS_LAPTOP, BOB]));
    key.drops(remove_with_phrase(BOBS_TABLET, &[BOB, BOBS_LAPTOP]));
    key.drops(Command::RemoveWithPhrase { holder: id(BOBS_TABLET), devices: None });
}

#[test]
fn a_removal_withdraws_the_messages_that_it_missed_unless_it_keeps_them() {
    for messages in [false, true] {
        let mut alice = with_bobs_devices();
        let mut phone = alice.copy(BOB);
        let heard = alice.keep(phone.publish(b"heard").unwrap());
        alice.does(Command::RemoveDevices(ids([BOB]), Keep { messages, invitations: false }));
        let late = [Role::Member, Role::Admin].map(|role| phone.publish_as(role, b"late").unwrap());
        alice.pull(&phone.log);
        assert_eq!([&heard, &late[0], &late[1]].map(|it| alice.shows(it)), [true, messages, false]);
    }
}

#[test]
fn a_removal_disowns_a_card_by_the_last_device_on_it_that_it_knows() {
    let is_disowned = |peer: &Peer, who| peer.group.people().is_disowned(&newcomer(who));
    let [mut alice, ..] = three_people();
    alice.does(remove(&[BOB]));
    let cards = [BOB, BOBS_LAPTOP, BOBS_TABLET];
    assert_eq!(cards.map(|who| is_disowned(&alice, who)), [true, true, false]);

    let mut alice = with_bobs_devices();
    alice.does(remove(&[BOB]));
    assert_eq!(cards.map(|who| is_disowned(&alice, who)), [true, false, false]);
}

/// Otherwise a thief would link a device that is a member in its own right, and escape the removal.
#[test]
fn a_device_seat_under_another_person_does_not_save_a_card() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Member));
    let token = alice.invite(1, false).unwrap();
    let mut thief = alice.copy(BOB);
    alice.sees(BOBS_KEY, remove_with_phrase(BOBS_TABLET, &[BOB]));
    let request = token.request(DAVE, link(&card(BOB), BOB, DAVE), &mut thief.rng);
    let admit = alice.keep(thief.write(Proposal::Plain(Body::Admit(request))).unwrap());
    assert_eq!(alice.group.stands(&admit.id()), Some(false));
}

#[test]
fn a_removed_bare_id_is_neither_admitted_nor_added_again() {
    let mut alice = with_bare_bob();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let token = alice.invite(1, false).unwrap();
    let mut thief = alice.copy(BOB);
    alice.sees(BOBS_TABLET, remove(&[BOB]));
    let request = token.request(BOB, None, &mut thief.rng);
    assert_eq!(alice.group.invites().judge(&request.claim, 0), Err(TokenRefusal::DeviceRemoved));
    let again = Command::Add(vec![Newcomer::Id(id(BOB))], Role::Member);
    assert_eq!(alice.refuses(again), Refusal::RemovedDevice(id(BOB)));

    alice.keep(thief.write(Proposal::Plain(Body::Admit(request))).unwrap());
    assert_eq!(alice.role(BOB), Some(Role::Former));
    // Nor does a promotion of the person bring the device back.
    alice.does(Command::promote(ids([BOBS_TABLET])));
    assert_eq!([BOB, BOBS_TABLET].map(|who| alice.role(who).unwrap()), [Role::Former, Role::Admin]);
}

#[test]
fn a_command_on_people_takes_any_of_their_devices() {
    let mut alice = with_bobs_devices();
    alice.does(add_devices(ALICE, &[ALICES_LAPTOP]));
    alice.drops(add(&[BOB, CAROLS_LAPTOP], Role::Member));
    alice.drops(Command::promote(ids([BOBS_LAPTOP])));
    assert_eq!(alice.refuses(Command::add(ids([BOBS_KEY]))), Refusal::NotADevice(id(BOBS_KEY)));
    assert_eq!(alice.refuses(Command::exclude(ids([ALICES_LAPTOP]))), Refusal::ExcludesSelf);
    let demotion = alice.does(Command::demote(ids([BOBS_LAPTOP, BOBS_TABLET])));
    assert_eq!(demotion.body().listed(), ids([BOBS_KEY]));

    // Alice's two devices are one admin.
    assert_eq!(alice.refuses(Command::demote(ids([ALICES_LAPTOP]))), Refusal::LastAdmin);
    assert_eq!(alice.refuses(Command::Leave), Refusal::LastAdmin);
    alice.does(Command::exclude(ids([BOBS_TABLET])));
    alice.drops(Command::exclude(ids([BOB])));
    assert!(!alice.group.people().can_sign(&id(BOBS_KEY)) && alice.group.member_count() == 3);
}

#[test]
fn an_admin_adds_a_disowned_card_of_a_person_who_has_no_member() {
    let [mut alice, ..] = three_people();
    alice.does(remove(&[CAROL]));
    assert!(alice.group.people().is_disowned(&newcomer(CAROLS_LAPTOP)));
    alice.does(add(&[CAROLS_LAPTOP], Role::Member));
    assert_eq!(alice.role(CAROLS_LAPTOP), Some(Role::Member));
}

#[test]
fn a_device_that_a_removed_one_has_added_shows_no_message() {
    let [mut alice, mut bob, _] = three_people();
    alice.does(remove(&[BOB]));
    bob.does(add_devices(BOB, &[BOBS_LAPTOP]));
    let mut laptop = bob.copy(BOBS_LAPTOP);
    let message = laptop.publish(b"hello").unwrap();
    alice.pull(&laptop.log);
    assert!(laptop.shows(&message) && !alice.shows(&message));
}

#[test]
fn a_new_device_owes_no_new_epoch_even_if_history_is_not_shared() {
    let founding = Founding::new(HistoryPolicy::FromJoin, Format::V2);
    let mut alice = Peer::found(&Founding { card: Some(card(ALICE)), ..founding }, 0);
    alice.begin(add(&[DAVE], Role::Member)).unwrap();
    alice.step();
    let epoch = alice.group.preferred().expect("the first step starts an epoch");
    alice.does(add_devices(ALICE, &[ALICES_LAPTOP]));
    let laptop = alice.copy(ALICES_LAPTOP);
    assert_eq!(laptop.keys.writing_epoch(&laptop.group), Some(epoch));
}
