//! What the commands on roles, messages, settings and invitations write, drop and refuse in format 2.

use kinlog_core::entry::{Extensions, Invite, KnownExtension};
use kinlog_core::invitation::TokenRefusal;
use kinlog_core::{Command, Keep, LogTip, Proposal, Refusal, Role, limits};

use crate::cast::*;
use crate::forge::{exclusion, pool};
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, STRANGER, Who, id, ids, trio};

/// What a peer answers to a fresh request, before the invitation expires.
fn answer(peer: &mut Peer, token: &Token, bearer: Who) -> Result<bool, TokenRefusal> {
    let request = token.request(bearer, newcomer(bearer).card().cloned(), &mut peer.rng);
    peer.group.invites().judge(&request.claim, EXPIRY - 1)
}

fn admit(peer: &mut Peer, token: &Token, bearer: Who) {
    let admission = peer.admission(token, bearer);
    peer.does(admission);
}

#[test]
fn what_format_1_lacks_is_refused_there_and_most_of_it_needs_an_admin() {
    let [mut old, ..] = trio();
    let [_, _, mut carol] = three_people();
    let invite = Invite { key: id(DAVE), reader: false, uses: 1, expires: EXPIRY };
    for command in [
        add(&[DAVE], Role::Reader),
        add(&[BOBS_TABLET], Role::Member),
        Command::Demote(ids([BOB]), Role::Reader),
        Command::Exclude(ids([BOB]), Keep { messages: false, invitations: true }),
        Command::Rename("other".into()),
        Command::RestoreMessages(ids([BOB])),
        Command::Invite(invite),
        Command::RevokeInvite(old.log[0].id()),
    ] {
        assert_eq!(old.refuses(command.clone()), Refusal::NeedsFormat2);
        assert_eq!(carol.refuses(command), Refusal::NotAdmin);
    }
    for command in
        [add_devices(ALICE, &[ALICES_LAPTOP]), remove(&[BOB]), remove_with_phrase(ALICE, &[BOB])]
    {
        assert_eq!(old.refuses(command), Refusal::NeedsFormat2);
    }
    assert_eq!(old.group.check_publisher(id(ALICE), true), Err(Refusal::NeedsFormat2));
    assert_eq!(carol.group.check_publisher(id(CAROL), true), Err(Refusal::NotAdmin));
    assert_eq!(old.copy(CAROL).refuses(Command::Upgrade), Refusal::NotAdmin);
}

#[test]
fn a_reader_does_all_that_a_member_does_but_publish() {
    let [mut alice, ..] = three_people();
    alice.drops(Command::Promote(ids([CAROL, BOB]), Role::Member));
    alice.does(Command::Demote(ids([CAROL]), Role::Reader));
    alice.drops(Command::Demote(ids([CAROL]), Role::Reader));
    alice.drops(Command::Demote(ids([CAROL]), Role::Member));
    let token = alice.invite(1, true).unwrap();
    let mut carol = alice.copy(CAROL);
    assert_eq!(carol.group.check_publisher(id(CAROL), false), Err(Refusal::Reader));
    carol.does(add_devices(CAROL, &[CAROLS_LAPTOP]));
    admit(&mut carol, &token, DAVE);
    assert_eq!([CAROLS_LAPTOP, DAVE].map(|who| carol.role(who)), [Some(Role::Reader); 2]);
    carol.does(Command::Leave);
    assert_eq!(carol.role(CAROLS_LAPTOP), Some(Role::Former));
}

#[test]
fn a_demotion_withdraws_only_what_needed_a_higher_role_than_it_leaves() {
    for (role, expected) in
        [(Role::Member, [true, true, false]), (Role::Reader, [true, false, false])]
    {
        let [mut alice, mut bob, _] = three_people();
        let heard = alice.keep(bob.publish_as(Role::Admin, b"heard").unwrap());
        alice.does(Command::Demote(ids([BOB]), role));
        let late = [Role::Member, Role::Admin].map(|role| bob.publish_as(role, b"late").unwrap());
        alice.pull(&bob.log);
        assert_eq!([&heard, &late[0], &late[1]].map(|it| alice.shows(it)), expected);
    }
}

#[test]
fn of_several_cuts_for_one_device_the_first_with_a_tip_counts() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Member));
    let mut dave = alice.copy(DAVE);
    let messages = [1, 2, 3].map(|_| dave.publish(b"hello").unwrap());
    let up_to = |len: usize| Vec::from_iter(messages[..len].last().map(|it| it.tip()));
    for (in_body, shown) in [(0, 2), (1, 1)] {
        let mut extensions = Extensions::new();
        let further = [0, 2, 3].map(|len| (id(DAVE), up_to(len))).to_vec();
        KnownExtension::Cuts.write(&mut extensions, &further);
        let mut peer = dave.copy(ALICE);
        peer.write(Proposal::Extended(exclusion(id(DAVE), Some(up_to(in_body))), extensions))
            .unwrap();
        assert_eq!(messages.iter().filter(|it| peer.shows(it)).count(), shown);
    }
}

#[test]
fn restoring_covers_the_ordinary_messages_that_are_held_or_that_others_announce() {
    let [mut alice, mut bob, _] = three_people();
    alice.does(Command::SetReplicas(pool(ids([ERIN]))));
    assert_eq!(
        alice.refuses(Command::RestoreMessages(ids([DAVE]))),
        Refusal::NeverSeated(id(DAVE))
    );
    alice.keep(bob.publish(b"heard").unwrap());
    alice.drops(Command::RestoreMessages(ids([BOB])));
    alice.does(Command::exclude(ids([BOB])));
    let roles = [Role::Admin, Role::Member, Role::Member];
    let late = roles.map(|role| bob.publish_as(role, b"late").unwrap());
    for (peer, message) in [(ERIN, &late[1]), (STRANGER, &late[2]), (BOB, &late[2])] {
        alice.announced.insert(id(peer), vec![LogTip { author: id(BOB), tip: message.tip() }]);
    }
    alice.does(Command::RestoreMessages(ids([BOB])));
    alice.drops(Command::RestoreMessages(ids([BOB])));
    alice.pull(&bob.log);
    assert_eq!(late.each_ref().map(|it| alice.shows(it)), [false, true, false]);
}

#[test]
fn the_latest_standing_name_counts() {
    let [mut alice, mut bob, _] = three_people();
    alice.drops(Command::Rename("kin".into()));
    let refusal = alice.refuses(Command::Rename("n".repeat(limits::NAME_BYTES + 1)));
    assert!(matches!(refusal, Refusal::TooLarge { limit: limits::NAME_BYTES, .. }));
    alice.does(Command::Rename("hers".into()));
    let demotion = alice.copy(ALICE).does(Command::demote(ids([BOB])));
    bob.does(Command::Rotate);
    bob.does(Command::Rename("his".into()));
    alice.pull(&bob.log);
    assert_eq!(alice.group.name(), "his");
    alice.keep(demotion);
    assert_eq!(alice.group.name(), "hers");
}

#[test]
fn an_invitation_ends_with_its_uses_its_time_or_a_revocation() {
    let [mut alice, ..] = three_people();
    let token = alice.invite(2, false).unwrap();
    let request = token.request(DAVE, None, &mut alice.rng);
    let judge = |peer: &Peer, now| peer.group.invites().judge(&request.claim, now);
    assert_eq!(
        [EXPIRY - 1, EXPIRY].map(|now| judge(&alice, now)),
        [Ok(true), Err(TokenRefusal::Expired)]
    );
    let unknown = Token { invite: alice.log[0].id(), ..token.clone() };
    assert_eq!(answer(&mut alice, &unknown, DAVE), Err(TokenRefusal::Unknown));

    alice.does(Command::Admit(request.clone()));
    assert_eq!(judge(&alice, EXPIRY), Ok(false));
    // Someone who has left needs a fresh request, which costs no second use.
    alice.sees(DAVE, Command::Leave);
    assert_eq!(judge(&alice, 0), Err(TokenRefusal::Spent));
    assert_eq!(answer(&mut alice, &token, DAVE), Ok(true));
    admit(&mut alice, &token, DAVE);

    let mut bob = alice.copy(BOB);
    bob.does(Command::RevokeInvite(token.invite));
    bob.drops(Command::RevokeInvite(token.invite));
    assert_eq!(answer(&mut bob, &token, ERIN), Err(TokenRefusal::Revoked));
    assert_eq!(answer(&mut alice, &token, ERIN), Ok(true));
    admit(&mut alice, &token, ERIN);
    assert_eq!(answer(&mut alice, &token, PUPPET), Err(TokenRefusal::Spent));
    alice.pull(&bob.log);
    assert_eq!([DAVE, ERIN].map(|who| alice.role(who).unwrap()), [Role::Member, Role::Former]);
}

#[test]
fn an_invitation_ends_with_its_issuers_role_or_device() {
    let keep = Keep { messages: false, invitations: true };
    for command in [Command::demote(ids([BOB])), remove(&[BOB]), Command::Exclude(ids([BOB]), keep)]
    {
        let [mut alice, mut bob, mut carol] = three_people();
        let token = bob.invite(1, false).unwrap();
        alice.pull(&bob.log);
        alice.does(command);
        assert_eq!(answer(&mut alice, &token, DAVE), Err(TokenRefusal::IssuerNotAdmin));
        carol.pull(&bob.log);
        admit(&mut carol, &token, DAVE);
        alice.pull(&carol.log);
        assert_eq!(alice.role(DAVE), Some(Role::Former));
    }
}

#[test]
fn an_exclusion_closes_the_earlier_invitations_whose_token_a_member_may_have() {
    for invitations in [false, true] {
        let [mut alice, ..] = three_people();
        let [unused, several] = [1, 2].map(|uses| alice.invite(uses, false).unwrap());
        let mut carol = alice.copy(CAROL);
        alice.does(Command::Exclude(ids([CAROL]), Keep { messages: false, invitations }));
        let later = alice.invite(2, false).unwrap();
        let closed = if invitations { Ok(true) } else { Err(TokenRefusal::EndedByExclusion) };
        let answers = [&unused, &several, &later].map(|token| answer(&mut alice, token, DAVE));
        assert_eq!(answers, [Ok(true), closed, Ok(true)]);
        let answers = [&unused, &later].map(|token| answer(&mut alice, token, CAROL));
        assert_eq!(answers, [Err(TokenRefusal::BearerExcluded), Ok(true)]);

        // A newcomer does not depend on who admitted it.
        admit(&mut carol, &unused, DAVE);
        admit(&mut carol, &several, ERIN);
        alice.pull(&carol.log);
        assert_eq!([DAVE, ERIN].map(|who| alice.group.is_member(&id(who))), [true, invitations]);
    }
}

#[test]
fn an_exclusion_closes_an_invitation_with_one_use_if_it_has_seen_that_used() {
    let [mut alice, ..] = three_people();
    let token = alice.invite(1, false).unwrap();
    let mut carol = alice.copy(CAROL);
    admit(&mut alice, &token, DAVE);
    admit(&mut carol, &token, ERIN);
    let exclusion = alice.copy(ALICE).begin(Command::exclude(ids([DAVE]))).unwrap();
    alice.pull(&carol.log);
    assert_eq!(alice.group.invites().get(&token.invite, 0).unwrap().used, 2);
    assert_eq!(alice.role(ERIN), Some(Role::Member));
    alice.pull(&exclusion);
    assert_eq!(alice.role(ERIN), Some(Role::Former));
}

#[test]
fn a_request_is_refused_for_an_account_that_is_in_the_group_or_a_disowned_card() {
    let [mut alice, ..] = three_people();
    let token = alice.invite(1, false).unwrap();
    assert_eq!(answer(&mut alice, &token, BOBS_LAPTOP), Err(TokenRefusal::AccountInGroup));
    alice.does(remove(&[BOB]));
    alice.sees(BOBS_KEY, Command::Leave);
    assert_eq!(answer(&mut alice, &token, BOBS_LAPTOP), Err(TokenRefusal::DeviceRemoved));
    assert_eq!(answer(&mut alice, &token, BOBS_TABLET), Ok(true));
}

/// ```text
/// three people ─┬─ Alice demotes Bob
///               └─ Bob promotes Carol ── she invites, admits Dave, and publishes as an admin
/// ```
#[test]
fn all_that_rests_on_a_void_promotion_is_void() {
    let [mut alice, mut bob, _] = three_people();
    alice.does(Command::demote(ids([BOB])));
    bob.does(Command::promote(ids([CAROL])));
    let mut carol = bob.copy(CAROL);
    let token = carol.invite(2, false).unwrap();
    admit(&mut carol, &token, DAVE);
    let decree = carol.publish_as(Role::Admin, b"hear ye").unwrap();
    alice.pull(&carol.log);
    assert_eq!((alice.shows(&decree), alice.role(DAVE)), (false, Some(Role::Former)));
    assert_eq!(answer(&mut alice, &token, ERIN), Err(TokenRefusal::IssuerNotAdmin));
}

#[test]
fn a_void_restore_restores_nothing() {
    let [mut alice, mut bob, mut carol] = three_people();
    alice.does(Command::exclude(ids([CAROL])));
    let late = alice.keep(carol.publish(b"late").unwrap());
    bob.pull(&alice.log);
    let demotion = alice.copy(ALICE).does(Command::demote(ids([BOB])));
    alice.keep(bob.does(Command::RestoreMessages(ids([CAROL]))));
    assert!(alice.shows(&late));
    alice.keep(demotion);
    assert!(!alice.shows(&late));
}

#[test]
fn a_promotion_after_a_demotion_works_with_the_old_device_seat() {
    let [mut alice, ..] = three_people();
    alice.does(Command::demote(ids([BOB])));
    alice.does(Command::promote(ids([BOB])));
    alice.sees(BOB, add(&[DAVE], Role::Member));
    assert_eq!(alice.role(DAVE), Some(Role::Member));
}

#[test]
fn a_bare_id_writes_as_it_does_in_format_1() {
    let [mut alice, ..] = three_people();
    alice.does(add(&[DAVE], Role::Member));
    let promotion = alice.does(Command::promote(ids([DAVE])));
    let act = alice.sees(DAVE, add(&[ERIN], Role::Member));
    assert_eq!(act.header().seat.map(|seat| seat.entry), Some(promotion.id()));
    assert!(act.header().extensions.is_empty());
}

/// Bob takes an entry that Alice has not seen before he takes hers.
#[test]
fn an_exclusion_closes_no_invitation_that_follows_it_in_any_order_of_arrival() {
    let [mut alice, mut bob, _] = three_people();
    bob.does(Command::Rotate);
    alice.does(Command::exclude(ids([CAROL])));
    let token = alice.invite(2, false).unwrap();
    bob.pull(&alice.log);
    assert_eq!(answer(&mut bob, &token, DAVE), Ok(true));
}
