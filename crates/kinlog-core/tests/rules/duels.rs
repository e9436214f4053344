//! The smallest attacks on recovery and on seniority, each of which some rule exists to stop.

use kinlog_core::entry::{Body, Header, HistoryPolicy, Kind, NewSeat};
use kinlog_core::model::Released;
use kinlog_core::{Command, Entry, Proposal, Role};

use crate::cast::*;
use crate::forge::exclusion;
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, Who, id, ids};

/// A holder of Bob's phone signs a card for a puppet, and admits that.
fn admit_puppet(writer: &mut Peer, token: &Token) -> Entry {
    let request = token.request(PUPPET, link(&card(BOB), BOB, PUPPET), &mut writer.rng);
    writer.begin(Command::Admit(request)).unwrap().unwrap()
}

/// An admin admits a puppet with a bare id, and gives it an admin's seat with no further device seat.
fn admit_as_admin(admin: &mut Peer, token: &Token) {
    let admission = admin.admission(token, PUPPET);
    admin.begin(admission).unwrap();
    let promotion = Body::AddMember(vec![NewSeat::alone(id(PUPPET), Role::Admin)]);
    admin.write(Proposal::Plain(promotion)).unwrap();
}

/// Has an identity write one entry on what a peer holds, with no repair.
fn begin_as(peer: &mut Peer, who: Who, command: Command) -> Entry {
    let entry = peer.copy(who).begin(command).unwrap().unwrap();
    peer.keep(entry)
}

/// Checks the roles that some devices have once a peer has taken what another holds.
#[track_caller]
fn expect(peer: &mut Peer, other: &Peer, roles: &[(Who, Role)]) {
    peer.pull(&other.log);
    peer.check();
    let actual = roles.iter().map(|&(who, _)| (who, peer.role(who).unwrap()));
    assert_eq!(Vec::from_iter(actual), roles);
}

/// The `admit` is made under Alice's seat, which is the most senior. It must not win with that.
///
/// ```text
/// Alice invites ─┬─ the phrase removes Bob's phone
///                └─ the phone admits a card ── that adds an admin ── who excludes Bob
/// ```
#[test]
fn an_admit_of_a_thiefs_card_does_not_beat_the_phrase() {
    let [mut alice, ..] = three_people();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let token = alice.invite(1, false).unwrap();
    let mut thief = alice.copy(BOB);
    alice.sees(BOBS_KEY, remove_with_phrase(BOBS_TABLET, &[BOB]));

    admit_puppet(&mut thief, &token);
    begin_as(&mut thief, PUPPET, add(&[OTHER_PUPPET], Role::Admin));
    begin_as(&mut thief, OTHER_PUPPET, Command::exclude(ids([BOB])));
    let roles = [(BOBS_TABLET, Role::Admin), (BOB, Role::Former), (PUPPET, Role::Former)];
    expect(&mut alice, &thief, &roles);
}

/// Each removal disowns the card in the `admit` that the other needs.
///
/// ```text
/// Alice invites ─┬─ … ── Bob is admitted ── the phrase removes his phone
///                └─ a card that the phone signed is admitted ── it removes the phone
/// ```
#[test]
fn a_thief_cannot_disown_the_admit_that_seated_the_recovery_key() {
    let mut alice = founder();
    let token = alice.invite(1, false).unwrap();
    let mut misled = alice.copy(ALICE);
    alice.does(Command::Rotate);
    let admission = alice.admission(&token, BOB);
    alice.does(admission);
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    alice.sees(BOBS_KEY, remove_with_phrase(BOBS_TABLET, &[BOB]));

    admit_puppet(&mut misled, &token);
    let removal = misled.copy(PUPPET).write(Proposal::Plain(removal(BOBS_KEY, BOB))).unwrap();
    misled.keep(removal);
    expect(&mut alice, &misled, &[(BOBS_TABLET, Role::Member), (PUPPET, Role::Former)]);
}

/// Both the `admit` and Alice's exclusion are made under her own seat, and the `admit` is the earlier.
///
/// ```text
/// Alice invites ─┬─ … ── Alice excludes Bob
///                └─ Bob admits a puppet ── he makes it an admin ── it excludes Alice
/// ```
#[test]
fn a_token_lends_its_bearer_none_of_its_issuers_seniority() {
    let [mut alice, ..] = three_people();
    let token = alice.invite(2, false).unwrap();
    let mut bob = alice.copy(BOB);
    alice.does(Command::Rotate);
    alice.does(Command::exclude(ids([BOB])));

    admit_as_admin(&mut bob, &token);
    begin_as(&mut bob, PUPPET, Command::exclude(ids([ALICE])));
    expect(&mut alice, &bob, &[(ALICE, Role::Admin), (BOB, Role::Former), (PUPPET, Role::Former)]);
}

/// Carol was a member before Bob joined, and became an admin after him. Her own removal is made under
/// her first seat, and must not win the duel for her.
///
/// ```text
/// Carol is promoted ─┬─ Bob demotes her
///                    ├─ her phone excludes Bob
///                    └─ her laptop removes her phone
/// ```
#[test]
fn a_members_seat_wins_no_duel_against_an_admins() {
    let mut alice = founder();
    alice.does(add(&[CAROL], Role::Member));
    alice.does(add(&[BOB], Role::Admin));
    alice.sees(CAROL, add_devices(CAROL, &[CAROLS_LAPTOP]));
    alice.does(Command::promote(ids([CAROL])));
    let [mut phone, mut laptop] = [CAROL, CAROLS_LAPTOP].map(|who| alice.copy(who));
    alice.sees(BOB, Command::demote(ids([CAROL])));

    phone.begin(Command::exclude(ids([BOB]))).unwrap();
    phone.pull(&laptop.begin(remove(&[CAROL])).unwrap());
    expect(&mut alice, &phone, &[(BOB, Role::Admin), (CAROL, Role::Member)]);
}

/// Bob's demotion cannot win until the entry that seated his laptop stands. That entry wins for him.
///
/// ```text
/// Bob and then Dave are admins ─┬─ Bob adds his laptop ── which demotes Dave
///                               └─ Dave excludes Bob
/// ```
#[test]
fn a_senior_admin_wins_from_a_device_that_it_has_just_added() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Admin));
    let mut dave = alice.copy(DAVE);
    alice.sees(BOB, add_devices(BOB, &[BOBS_LAPTOP]));
    alice.sees(BOBS_LAPTOP, Command::demote(ids([DAVE])));
    dave.begin(Command::exclude(ids([BOB]))).unwrap();
    expect(&mut alice, &dave, &[(BOBS_LAPTOP, Role::Admin), (DAVE, Role::Member)]);
}

/// The thief's exclusion needs Alice's void invitation, and attacks what voids that. So all are in one
/// duel, in which her invitation is the most senior act.
///
/// ```text
/// three admins ─┬─ Bob demotes Alice ── the phrase removes Carol's phone
///               └─ Alice invites ── the phone admits and promotes a puppet ── it excludes Bob and Carol
/// ```
#[test]
fn a_thief_cannot_reopen_a_conflict_between_others() {
    let [mut alice, ..] = three_people();
    alice.does(Command::promote(ids([CAROL])));
    let mut bob = alice.copy(BOB);
    let token = alice.invite(1, false).unwrap();
    bob.does(Command::demote(ids([ALICE])));
    bob.sees(CAROLS_KEY, remove_with_phrase(CAROLS_LAPTOP, &[CAROL]));

    let mut thief = alice.copy(CAROL);
    admit_as_admin(&mut thief, &token);
    begin_as(&mut thief, PUPPET, Command::exclude(ids([BOB, CAROL])));
    expect(&mut bob, &thief, &[(ALICE, Role::Member), (BOB, Role::Admin), (CAROL, Role::Former)]);
}

/// The remover knows the puppet, so only a removal that lists it disowns its card.
///
/// ```text
/// Alice invites twice ─┬─ she revokes the first ──────────┬─ the phrase removes Bob's phone
///                      └─ a puppet is admitted with that ─┘
///                      └─ it is admitted with the second
/// ```
#[test]
fn the_phrase_also_removes_a_device_whose_seat_is_void() {
    let [mut alice, ..] = three_people();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let [revoked, open] = [1, 1].map(|uses| alice.invite(uses, false).unwrap());
    let mut thief = alice.copy(BOB);
    alice.does(Command::RevokeInvite(revoked.invite));
    alice.keep(admit_puppet(&mut thief, &revoked));
    alice.sees(BOBS_KEY, remove_with_phrase(BOBS_TABLET, &[BOB]));

    admit_puppet(&mut thief, &open);
    expect(&mut alice, &thief, &[(BOB, Role::Former), (PUPPET, Role::Former)]);
}

/// Dave holds a card that Bob's stolen phone has signed for him. Other cards are public.
///
/// ```text
/// Dave is added ─┬─ … ── Bob is added ── he adds his tablet
///                └─ Dave adds that tablet and Bob's recovery key as his own
/// ```
#[test]
fn a_backdated_add_device_takes_no_device_from_its_account() {
    let mut alice = founder();
    alice.does(add(&[DAVE], Role::Member));
    let mut dave = alice.copy(DAVE);
    alice.does(Command::Rotate);
    alice.does(add(&[BOB], Role::Admin));
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));

    let own = link(&card(BOB), BOB, DAVE).map(Box::new);
    dave.begin(Command::AddDevices(own, vec![card(BOBS_TABLET)])).unwrap().unwrap();
    expect(&mut alice, &dave, &[(BOBS_TABLET, Role::Admin)]);
    alice.sees(BOBS_KEY, remove_with_phrase(BOBS_TABLET, &[BOB]));
    assert_eq!(alice.role(BOB), Some(Role::Former));
}

/// ```text
/// Bob has two devices ─┬─ the phone removes the tablet
///                      ├─ the tablet removes the phone
///                      └─ the phrase removes the phone
/// ```
#[test]
fn the_senior_device_wins_unless_the_phrase_takes_part() {
    let [mut alice, ..] = three_people();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let [mut phone, mut tablet, mut key] = [BOB, BOBS_TABLET, BOBS_KEY].map(|who| alice.copy(who));
    phone.does(Command::Rotate);
    phone.begin(remove(&[BOBS_TABLET])).unwrap();
    alice.pull(&tablet.begin(remove(&[BOB])).unwrap());
    expect(&mut alice, &phone, &[(BOB, Role::Admin), (BOBS_TABLET, Role::Former)]);
    key.begin(remove_with_phrase(BOBS_TABLET, &[BOB])).unwrap();
    expect(&mut alice, &key, &[(BOB, Role::Former), (BOBS_TABLET, Role::Admin)]);
}

/// One entry has seated both the phone and the recovery key, and the phone's act is the earlier.
///
/// ```text
/// Bob is an admin ─┬─ his phone adds an admin ── who excludes Bob
///                  └─ … ── the phrase removes the phone
/// ```
#[test]
fn the_phrase_beats_a_stolen_phone_and_its_puppet() {
    let [mut alice, mut thief, _] = three_people();
    alice.does(Command::Rotate);
    alice.sees(BOBS_KEY, Command::RemoveWithPhrase { holder: id(BOBS_TABLET), devices: None });
    alice.sees(BOBS_KEY, add_devices(BOBS_KEY, &[BOBS_TABLET]));
    thief.begin(add(&[PUPPET], Role::Admin)).unwrap();
    begin_as(&mut thief, PUPPET, Command::exclude(ids([BOB])));
    expect(&mut alice, &thief, &[(BOBS_TABLET, Role::Admin), (PUPPET, Role::Former)]);
}

/// ```text
/// Bob has two devices ─┬─ his phone adds Dave ── Alice demotes Bob
///                      └─ his tablet removes the phone
/// ```
#[test]
fn a_demoted_admin_cannot_void_its_past_by_removing_its_own_device() {
    let [mut alice, ..] = three_people();
    alice.sees(BOB, add_devices(BOB, &[BOBS_TABLET]));
    let mut tablet = alice.copy(BOBS_TABLET);
    alice.sees(BOB, add(&[DAVE], Role::Member));
    alice.does(Command::demote(ids([BOB])));
    tablet.begin(remove(&[BOB])).unwrap();
    expect(&mut alice, &tablet, &[(DAVE, Role::Member), (BOB, Role::Member)]);
    alice.sees(BOBS_TABLET, remove(&[BOB]));
    assert_eq!([DAVE, BOB].map(|who| alice.role(who).unwrap()), [Role::Member, Role::Former]);
}

/// ```text
/// Bob is an admin ─┬─ Alice demotes him
///                  ├─ his phone excludes Alice
///                  └─ his phrase removes the phone
/// ```
#[test]
fn the_phrase_does_not_beat_a_senior_admin() {
    let [mut alice, mut phone, _] = three_people();
    let mut key = alice.copy(BOBS_KEY);
    alice.does(Command::demote(ids([BOB])));
    phone.begin(Command::exclude(ids([ALICE]))).unwrap();
    phone.pull(&key.begin(remove_with_phrase(BOBS_TABLET, &[BOB])).unwrap());
    expect(&mut alice, &phone, &[(ALICE, Role::Admin), (BOB, Role::Member)]);
}

/// The laptop's exclusion is made under the most senior seat, but is only as good as Dave's invitation.
///
/// ```text
/// three admins ─┬─ Bob excludes Dave
///               └─ Dave invites ── Alice's laptop is admitted ── it excludes Bob
/// ```
#[test]
fn an_act_does_not_contend_while_the_invitation_behind_it_is_disputed() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Admin));
    let mut dave = alice.copy(DAVE);
    alice.sees(BOB, Command::exclude(ids([DAVE])));
    let token = dave.invite(1, false).unwrap();
    let admission = dave.admission(&token, ALICES_LAPTOP);
    dave.begin(admission).unwrap();
    begin_as(&mut dave, ALICES_LAPTOP, Command::exclude(ids([BOB])));
    expect(&mut alice, &dave, &[(BOB, Role::Admin), (DAVE, Role::Former)]);
}

/// ```text
/// Bob's person, then Carol and Dave, are admins ─┬─ Bob is admitted ── he excludes Dave
///                                                ├─ Carol revokes that invitation
///                                                └─ Dave excludes Bob and Carol
/// ```
#[test]
fn the_admit_that_a_winner_needs_stands_with_it() {
    let mut alice = founder();
    let seat = Body::AddMember(vec![NewSeat::alone(id(BOBS_KEY), Role::Admin)]);
    alice.write(Proposal::Plain(seat)).unwrap();
    alice.does(add(&[CAROL, DAVE], Role::Admin));
    let token = alice.invite(1, false).unwrap();
    let [mut carol, mut dave] = [CAROL, DAVE].map(|who| alice.copy(who));
    let admission = alice.admission(&token, BOB);
    alice.does(admission);
    alice.sees(BOB, Command::exclude(ids([DAVE])));
    dave.begin(Command::exclude(ids([BOBS_KEY, CAROL]))).unwrap();
    dave.pull(&carol.begin(Command::RevokeInvite(token.invite)).unwrap());
    expect(&mut alice, &dave, &[(BOB, Role::Admin), (CAROL, Role::Admin), (DAVE, Role::Former)]);
}

/// Carol leaves under the seat that she had before Bob joined.
///
/// ```text
/// Carol is promoted ─┬─ Bob excludes her
///                    └─ she leaves ── she excludes Bob
/// ```
#[test]
fn in_format_1_a_members_seat_still_wins_as_it_does_on_older_releases() {
    let mut alice = Peer::create_group(HistoryPolicy::Shared, 0);
    alice.does(Command::add(ids([CAROL])));
    alice.does(Command::add_admins(ids([BOB])));
    alice.does(Command::promote(ids([CAROL])));
    let mut carol = alice.copy(CAROL);
    let his = alice.sees(BOB, Command::exclude(ids([CAROL])));
    carol.does(Command::Leave);
    let header = Header { seat: Some(carol.seats()[1].0), ..carol.header(Kind::EXCLUDE_MEMBER) };
    carol.keep(carol.forge(header, &exclusion(id(BOB), None)).unwrap());
    alice.pull(&carol.log);
    assert_eq!(Released::of(&alice.log).verdict(his.id()), Some(false));
    assert_eq!(alice.group.stands(&his.id()), Some(false));
}
