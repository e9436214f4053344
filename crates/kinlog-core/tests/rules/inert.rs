//! Entries that format 2 holds and passes on, but gives no effect, and its few new faults.

use kinlog_core::entry::{
    AddDevice, Body, Extensions, Header, HistoryPolicy, Invite, Kind, KnownExtension, NewSeat,
    RemoveDevice, SeatRef, Settings,
};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::{Card, Command, Entry, Format, Founding, Proposal, Role, limits};

use crate::cast::*;
use crate::cheat::NOT_A_KEY;
use crate::forge::{exclusion, extension, seat, undecryptable_message};
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, id, identity, ids, trio};

fn rename() -> Body {
    Body::SetSettings(Settings { name: Some("other".into()) })
}

fn spoiled(card: Card) -> Card {
    Card { consent: card.holder.signature, ..card }
}

/// Has a peer take an entry, which must be inert.
#[track_caller]
fn is_inert(peer: &mut Peer, entry: &Entry) {
    let before = (peer.group.roster(), peer.group.name().to_owned());
    peer.pull([entry]);
    assert!(peer.group.is_without_effect(&entry.id()), "{:?} has an effect", entry.body());
    assert_ne!(peer.group.stands(&entry.id()), Some(false), "it is void");
    assert_eq!((peer.group.roster(), peer.group.name().to_owned()), before);
    peer.check();
}

/// Has a peer write a body under its first place, which must be inert.
#[track_caller]
fn writes_in_vain(peer: &mut Peer, body: &Body) {
    let header = peer.header(body.kind());
    let entry = peer.forge(header, body).unwrap();
    is_inert(peer, &entry);
}

#[test]
fn an_admins_act_under_a_members_seat_is_malformed_only_before_the_upgrade() {
    let [mut alice, _, mut carol] = trio();
    let body = Body::AddMember(vec![seat(id(DAVE), true)]);
    let early = carol.header(body.kind());
    carol.pull([&alice.does(Command::Upgrade)]);
    assert!(carol.take(&carol.forge(early, &body).unwrap()).is_err());
    for body in [body, exclusion(id(BOB), None), removal(BOB, BOB), rename(), Body::Upgrade] {
        writes_in_vain(&mut carol, &body);
    }
}

#[test]
fn those_whom_an_inert_add_member_lists_may_name_their_places_to_no_effect() {
    let [mut alice, ..] = three_people();
    let bad = NewSeat::new(&spoiled(card(BOBS_TABLET)).into(), Role::Admin);
    writes_in_vain(&mut alice, &Body::AddMember(vec![bad, seat(id(DAVE), true)]));
    let mut dave = alice.copy(DAVE);
    writes_in_vain(&mut dave, &exclusion(id(ALICES_KEY), None));
    let header = dave.message_header(Kind::MESSAGE);
    let message = dave.keep(dave.forge(header, &undecryptable_message()).unwrap());
    assert!(!dave.shows(&message));

    let header = dave.header(Kind::MERGE);
    let anothers = header.seat.map(|place| SeatRef { index: 0, ..place });
    assert!(
        dave.take(&dave.forge(Header { seat: anothers, ..header }, &Body::Merge).unwrap()).is_err()
    );
}

#[test]
fn before_the_upgrade_a_new_kind_is_an_unknown_one() {
    for critical in [false, true] {
        let [mut alice, mut bob, mut carol] = trio();
        let [by_member, by_admin] = [&mut carol, &mut bob].map(|peer| {
            let header = Header { critical, ..peer.header(Kind::REMOVE_DEVICE) };
            peer.forge(header, &removal(peer.who, peer.who)).unwrap()
        });
        alice.does(Command::Upgrade);
        is_inert(&mut alice, &by_member);
        assert_eq!(
            (alice.group.stands(&by_member.id()), alice.group.needs_upgrade()),
            (None, false)
        );
        is_inert(&mut alice, &by_admin);
        assert_eq!(alice.group.stands(&by_admin.id()), Some(true));
        assert_eq!(alice.group.needs_upgrade(), critical);
    }
}

#[test]
fn before_the_upgrade_a_new_extension_is_an_unknown_one() {
    let [mut alice, ..] = trio();
    let mut seat = NewSeat::new(&newcomer(BOBS_TABLET), Role::Reader);
    alice.force_write(&Body::AddMember(vec![seat.clone()]));
    assert_eq!(alice.role(BOBS_TABLET), Some(Role::Member));
    assert_eq!(alice.group.people().person_of(&id(BOBS_TABLET)), Some(id(BOBS_TABLET)));

    seat.extensions.values_mut().for_each(|one| one.critical = true);
    for (upgrades, stops) in [(true, false), (false, true)] {
        let mut peer = alice.copy(ALICE);
        if upgrades {
            peer.does(Command::Upgrade);
        }
        peer.force_write(&Body::AddMember(vec![seat.clone()]));
        assert_eq!(peer.group.needs_upgrade(), stops);
    }
}

#[test]
fn an_upgrade_needs_the_critical_mark_and_an_admins_seat() {
    let [mut alice, mut bob, mut carol] = trio();
    writes_in_vain(&mut alice, &Body::Upgrade);
    let header = Header { critical: true, ..carol.header(Kind::UPGRADE) };
    is_inert(&mut alice, &carol.forge(header, &Body::Upgrade).unwrap());
    assert_eq!(alice.group.format(), Format::V1);

    // A void one changes the format, and an admin then writes another.
    alice.does(Command::demote(ids([BOB])));
    alice.keep(bob.does(Command::Upgrade));
    assert_eq!((alice.group.format(), alice.group.is_upgraded()), (Format::V2, false));
    alice.does(Command::Upgrade);
    assert!(alice.group.is_upgraded() && !alice.group.needs_upgrade());
    assert!(alice.run(Command::Upgrade).unwrap().is_none());
}

#[test]
fn a_message_has_dependencies_only_for_its_extensions_and_only_in_format_2() {
    let [mut alice, ..] = trio();
    let ordinary = alice.message_header(Kind::MESSAGE);
    let mut decree = ordinary.clone();
    KnownExtension::AsAdmin.flag(&mut decree.extensions, true);
    let before = vec![alice.log.last().unwrap().id()];
    let after = vec![alice.does(Command::Upgrade).id()];
    let forge = |alice: &Peer, header: &Header, deps: &Vec<_>| {
        alice.forge(Header { deps: deps.clone(), ..header.clone() }, &undecryptable_message())
    };
    assert!(forge(&alice, &ordinary, &after).is_err());
    assert!(alice.take(&forge(&alice, &decree, &before).unwrap()).is_err());
    assert!(alice.take(&forge(&alice, &decree, &after).unwrap()).is_ok());

    // A writer names only what its epoch does not already follow.
    let deps = |peer: &mut Peer, role| peer.publish_as(role, b"hi").unwrap().header().deps.clone();
    assert_eq!([Role::Member, Role::Admin].map(|role| deps(&mut alice, role)), [Vec::new(), after]);
    alice.does(Command::Rotate);
    assert_eq!(deps(&mut alice, Role::Admin), []);
    alice.does(add(&[CAROLS_LAPTOP], Role::Reader));
    let promotion = alice.does(Command::Promote(ids([CAROLS_LAPTOP]), Role::Member));
    assert_eq!(deps(&mut alice.copy(CAROLS_LAPTOP), Role::Member), [promotion.id()]);
}

#[test]
fn the_seat_in_a_header_must_be_the_same_persons_and_in_the_past() {
    let [mut alice, _, mut carol] = three_people();
    let promotion = alice.does(Command::promote(ids([CAROL])));
    let early = carol.header(Kind::SET_SETTINGS);
    carol.pull(&alice.log);
    let late = carol.header(Kind::SET_SETTINGS);
    let name_seat = |mut header: Header, entry: &Entry| {
        KnownExtension::Seat
            .write(&mut header.extensions, &SeatRef { entry: entry.id(), index: 0 });
        carol.forge(header, &rename()).unwrap()
    };
    let founders = name_seat(late.clone(), &alice.log[0]);
    is_inert(&mut alice, &founders);
    is_inert(&mut alice, &name_seat(early, &promotion));
    alice.keep(name_seat(late, &promotion));
    assert_eq!(alice.group.name(), "other");
}

#[test]
fn a_message_shows_only_under_a_seat_with_the_role_that_it_is_published_as() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Reader));
    for (who, as_admin, shows) in
        [(DAVE, false, false), (CAROL, false, true), (CAROL, true, false), (BOB, true, true)]
    {
        let mut peer = alice.copy(who);
        let mut header = peer.message_header(Kind::MESSAGE);
        KnownExtension::AsAdmin.flag(&mut header.extensions, as_admin);
        let message = peer.keep(peer.forge(header, &undecryptable_message()).unwrap());
        assert_eq!(peer.shows(&message), shows);
    }
}

#[test]
fn an_add_device_needs_good_cards_of_its_authors_account() {
    let [_, mut bob, _] = three_people();
    let good = card(BOBS_TABLET);
    for (own, cards) in [
        (Some(card(BOB)), vec![spoiled(good.clone())]),
        (Some(spoiled(card(BOB))), vec![good.clone()]),
        (Some(card(BOB)), vec![good.clone(), card(CAROLS_LAPTOP)]),
        (Some(card(CAROL)), vec![card(CAROLS_LAPTOP)]),
        (None, vec![good.clone()]),
        (Some(card(BOB)), Vec::new()),
        (Some(card(BOB)), vec![good; limits::ADDED_DEVICES + 1]),
    ] {
        let added = AddDevice { own: own.map(Box::new), cards, seats_recovery_key: false };
        writes_in_vain(&mut bob, &Body::AddDevice(added));
    }
}

#[test]
fn a_body_of_format_2_that_is_past_a_limit_or_does_not_decode_is_inert() {
    let [mut alice, ..] = three_people();
    let long = vec![(id(BOB), vec![alice.log[0].tip(); limits::CUT_TIPS + 1])];
    let bobs = (id(BOBS_KEY), id(BOB));
    let removal =
        |devices, cuts| Body::RemoveDevice(RemoveDevice { devices, cuts, keeps_messages: false });
    for body in [
        removal(Vec::new(), Vec::new()),
        removal(vec![bobs, (id(BOBS_KEY), NOT_A_KEY)], Vec::new()),
        removal(vec![bobs], long.clone()),
        Body::RestoreMessages(long.clone()),
        Body::RestoreMessages(vec![(NOT_A_KEY, Vec::new())]),
        Body::Invite(Invite { key: id(DAVE), reader: false, uses: 0, expires: EXPIRY }),
        Body::RevokeInvite(alice.log[0].id()),
        Body::SetSettings(Settings { name: Some("n".repeat(limits::NAME_BYTES + 1)) }),
        Body::AddMember(vec![NewSeat {
            identity: id(DAVE),
            ..NewSeat::new(&newcomer(BOB), Role::Admin)
        }]),
        Body::Unknown(Kind::REMOVE_DEVICE),
    ] {
        writes_in_vain(&mut alice, &body);
    }
    let mut extensions = Extensions::new();
    KnownExtension::Cuts.write(&mut extensions, &long);
    let header = alice.header(Kind::DEMOTE);
    let demotion = alice.forge_raw(header, &Body::Demote(ids([BOBS_KEY])).encode(&extensions));
    is_inert(&mut alice, &demotion.unwrap());
}

#[test]
fn nobody_removes_a_recovery_key_that_is_its_persons_id() {
    let [mut alice, mut bob, _] = three_people();
    writes_in_vain(&mut bob, &removal(BOBS_KEY, BOBS_KEY));
    writes_in_vain(&mut alice, &removal(BOBS_KEY, BOBS_KEY));
}

/// Dave's phone, whose id he has, would otherwise become a key that nobody can remove.
#[test]
fn a_bare_id_cannot_seat_itself_as_its_own_recovery_key() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Member));
    let mut dave = alice.copy(DAVE);
    let added = AddDevice { own: None, cards: Vec::new(), seats_recovery_key: true };
    writes_in_vain(&mut dave, &Body::AddDevice(added));
    dave.force_write(&removal(DAVE, DAVE));
    assert!(!dave.group.people().can_sign(&id(DAVE)));
}

#[test]
fn an_accounts_group_seats_and_revokes_no_person() {
    let founding = Founding::new(HistoryPolicy::Shared, Format::V2);
    let mut alice =
        Peer::found(&Founding { card: Some(card(ALICE)), is_account: true, ..founding }, 0);
    for body in [
        Body::AddMember(vec![seat(id(DAVE), true)]),
        Body::Demote(ids([ALICES_KEY])),
        exclusion(id(ALICES_KEY), None),
        Body::Invite(Invite { key: id(DAVE), reader: false, uses: 1, expires: EXPIRY }),
    ] {
        writes_in_vain(&mut alice, &body);
    }
    alice.does(add_devices(ALICE, &[ALICES_LAPTOP]));
    assert_eq!(alice.role(ALICES_LAPTOP), Some(Role::Admin));
}

#[test]
fn a_create_with_a_bad_card_seats_a_bare_id() {
    for card in [spoiled(card(ALICE)), card(BOB)] {
        let founding =
            Founding { card: Some(card), ..Founding::new(HistoryPolicy::Shared, Format::V2) };
        let mut alice = Peer::found(&founding, 0);
        assert_eq!(alice.group.people().person_of(&id(ALICE)), Some(id(ALICE)));
        assert_eq!((alice.role(ALICE), alice.group.format()), (Some(Role::Admin), Format::V2));
        alice.check();
    }
}

#[test]
fn an_admit_needs_its_invitations_key_its_bearers_signature_and_a_use() {
    let [mut alice, _, mut carol] = three_people();
    let token = alice.invite(1, false).unwrap();
    let early = carol.header(Kind::ADMIT);
    carol.pull(&alice.log);
    let rng = &mut alice.rng;
    let good = token.request(DAVE, None, rng);
    let guessed = Token { secret: TokenSecret::random(rng), ..token.clone() };
    let mut unsigned = [good.clone(), good.clone()];
    unsigned[0].by_bearer = good.by_token;
    unsigned[1].by_token = good.by_bearer;
    let others = [
        guessed.request(DAVE, None, rng),
        Token { group: trio()[0].group.id(), ..token.clone() }.request(DAVE, None, rng),
        token.request(BOBS_TABLET, Some(spoiled(card(BOBS_TABLET))), rng),
    ];
    for request in unsigned.into_iter().chain(others) {
        writes_in_vain(&mut carol, &Body::Admit(request));
    }
    let without_invite = carol.forge(early, &Body::Admit(good.clone())).unwrap();
    is_inert(&mut carol, &without_invite);

    carol.force_write(&Body::Admit(good));
    assert_eq!(carol.role(DAVE), Some(Role::Member));
    writes_in_vain(&mut carol, &Body::Admit(token.request(ERIN, None, rng)));
}

#[test]
fn an_admit_is_never_critical() {
    let [mut alice, _, mut carol] = three_people();
    let token = alice.invite(1, false).unwrap();
    carol.pull(&alice.log);
    let body = Body::Admit(token.request(DAVE, None, &mut alice.rng));
    carol.write(Proposal::Extended(body, extension(true))).unwrap();
    assert_eq!((carol.role(DAVE), carol.group.needs_upgrade()), (Some(Role::Member), false));
}

#[test]
fn a_create_is_in_format_2_only_if_a_critical_extension_says_2() {
    let alice = founder();
    let create = &alice.log[0];
    for (critical, number, format) in
        [(true, 2_u16, Format::V2), (false, 2, Format::V1), (true, 3, Format::V1)]
    {
        let mut extensions = Extensions::new();
        KnownExtension::Format.write(&mut extensions, &number);
        extensions.values_mut().for_each(|one| one.critical = critical);
        KnownExtension::Account.flag(&mut extensions, true);
        let entry =
            alice.forge_raw(create.header().clone(), &create.body().encode(&extensions)).unwrap();
        let mut peer = Peer::new(ALICE, entry.group(), 0);
        peer.keep(entry);
        assert_eq!((peer.group.format(), peer.group.is_account()), (format, format == Format::V2));
        assert_eq!(peer.group.needs_upgrade(), number == 3);
    }
}

#[test]
fn before_the_upgrade_a_message_is_never_an_admins() {
    let [_, _, mut carol] = trio();
    let mut header = carol.message_header(Kind::MESSAGE);
    KnownExtension::AsAdmin.flag(&mut header.extensions, true);
    let message = carol.keep(carol.forge(header, &undecryptable_message()).unwrap());
    assert!(carol.shows(&message));
}

#[test]
fn a_card_needs_a_short_chain_of_good_links_to_a_device() {
    let [_, mut bob, _] = three_people();
    let laptop = card(BOBS_LAPTOP);
    let mut forged = laptop.clone();
    forged.holder.signature = forged.consent;
    let there_and_back = [laptop.holder, link(&laptop, BOBS_LAPTOP, BOB).unwrap().holder];
    let mut long = link(&laptop, BOBS_LAPTOP, BOBS_TABLET).unwrap();
    long.through.truncate(1);
    long.through.extend(there_and_back.into_iter().cycle().take(limits::CARD_DEVICES - 1));
    for card in [forged, long, Card::first(&identity(BOBS_KEY), &identity(BOBS_KEY))] {
        let own = Some(Box::new(self::card(BOB)));
        let added = AddDevice { own, cards: vec![card], seats_recovery_key: false };
        writes_in_vain(&mut bob, &Body::AddDevice(added));
    }
}

#[test]
fn only_an_entrys_own_past_makes_it_inert() {
    let mut alice = founder();
    let token = alice.invite(2, false).unwrap();
    let [mut early, mut apart] = [alice.copy(ALICE), alice.copy(ALICE)];
    let admissions = [BOB, CAROL].map(|who| alice.admission(&token, who));
    admissions.into_iter().for_each(|admission| _ = alice.does(admission));
    let removal = alice.keep(early.force_write(&removal(BOBS_KEY, BOBS_KEY)));
    assert_eq!(alice.group.stands(&removal.id()), Some(true));

    // Two admits of one person are one use.
    for who in [DAVE, DAVE, ERIN] {
        let admission = apart.admission(&token, who);
        apart.does(admission);
    }
    alice.pull(&apart.log);
    assert_eq!(alice.role(ERIN), Some(Role::Member));
}

/// Any member can copy a request out of its `admit`, and needs no token for that.
#[test]
fn a_replayed_request_undoes_neither_a_demotion_nor_a_leaving() {
    let [mut alice, ..] = three_people();
    let token = alice.invite(2, false).unwrap();
    let admission = alice.admission(&token, DAVE);
    let admit = alice.does(admission);
    alice.does(Command::Demote(ids([DAVE]), Role::Reader));
    writes_in_vain(&mut alice.copy(CAROL), admit.body());
    alice.sees(DAVE, Command::Leave);
    writes_in_vain(&mut alice.copy(CAROL), admit.body());
}
