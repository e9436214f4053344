//! What each command writes, drops and refuses.

use kinlog_core::entry::{Body, HistoryPolicy, RejectKey, Tip};
use kinlog_core::{
    Command, Entry, EntryId, Format, Founding, IdentityId, Keep, LogTip, Refusal, Role, limits,
};

use crate::compare::compare;
use crate::forge::{exclusion, pool, seat};
use crate::peer::{ALICE, BOB, CAROL, DAVE, Peer, STRANGER, Who, id, ids, trio};
use kinlog_core::model::Model;

#[track_caller]
fn refusal(peer: &mut Peer, command: Command) -> Refusal {
    peer.run(command).expect_err("the command was not refused")
}

fn exclude_keeping_messages(who: Vec<IdentityId>) -> Command {
    Command::Exclude(who, Keep { messages: true, invitations: false })
}

fn admin_commands() -> [Command; 7] {
    [
        Command::add(ids([DAVE])),
        Command::add_admins(ids([DAVE])),
        Command::promote(ids([CAROL])),
        Command::demote(ids([ALICE])),
        Command::exclude(ids([ALICE])),
        exclude_keeping_messages(ids([ALICE])),
        Command::SetReplicas(pool(ids([DAVE]))),
    ]
}

/// The cut that a command would write for Carol.
fn cut_of_carol(peer: &mut Peer, command: Command) -> Option<Vec<Tip>> {
    let mut copy = peer.copy(peer.who);
    copy.announced = peer.announced.clone();
    let entry = copy.begin(command).unwrap().unwrap();
    let Body::ExcludeMember(list) = entry.body() else { panic!("it is not an exclusion") };
    list.iter().find(|one| one.identity == id(CAROL)).unwrap().cut.clone()
}

fn announce(peer: &mut Peer, by: Who, tips: &[Tip]) {
    peer.announced
        .insert(id(by), tips.iter().map(|&tip| LogTip { author: id(CAROL), tip }).collect());
}

fn unheld(seq: u64) -> Tip {
    Tip { seq, id: EntryId::from_bytes([1; 32]) }
}

#[test]
fn only_members_write_and_only_admins_change_the_roster() {
    let [mut alice, mut bob, mut carol] = trio();
    alice.run(Command::demote(ids([BOB]))).unwrap();
    bob.pull(&alice.log);
    for command in admin_commands() {
        assert_eq!(refusal(&mut carol, command.clone()), Refusal::NotAdmin);
        assert_eq!(refusal(&mut bob, command), Refusal::NotAdmin);
    }
    carol.run(Command::Rotate).unwrap().unwrap();
    carol.run(Command::Leave).unwrap().unwrap();
    let mut stranger = alice.copy(STRANGER);
    for command in
        admin_commands().into_iter().chain([Command::Leave, Command::Rotate, Command::Repair])
    {
        assert_eq!(refusal(&mut carol, command.clone()), Refusal::NotMember);
        assert_eq!(refusal(&mut stranger, command), Refusal::NotMember);
    }
}

#[test]
fn one_wrong_target_refuses_the_whole_command() {
    let [mut alice, ..] = trio();
    for exclude in [Command::exclude, exclude_keeping_messages] {
        assert_eq!(refusal(&mut alice, exclude(ids([BOB, ALICE]))), Refusal::ExcludesSelf);
        assert_eq!(refusal(&mut alice, exclude(ids([BOB, DAVE]))), Refusal::NeverSeated(id(DAVE)));
    }
    alice.run(Command::exclude(ids([CAROL]))).unwrap();
    for change in [Command::promote, Command::demote] {
        for who in [CAROL, DAVE] {
            assert_eq!(
                refusal(&mut alice, change(ids([BOB, who]))),
                Refusal::TargetNotMember(id(who))
            );
        }
    }
}

#[test]
fn the_last_admin_stays_while_others_do() {
    let [mut alice, ..] = trio();
    assert_eq!(refusal(&mut alice, Command::demote(ids([ALICE, BOB]))), Refusal::LastAdmin);
    alice.run(Command::demote(ids([BOB, BOB]))).unwrap().unwrap();
    assert_eq!(refusal(&mut alice, Command::demote(ids([ALICE, CAROL]))), Refusal::LastAdmin);
    assert_eq!(refusal(&mut alice, Command::Leave), Refusal::LastAdmin);
    alice.run(Command::exclude(ids([BOB, CAROL]))).unwrap();
    alice.run(Command::Leave).unwrap().unwrap();
    assert_eq!((alice.group.member_count(), alice.group.owed()), (0, None));
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let [mut alice, ..] = trio();
    let mut far = pool(ids([DAVE]));
    far.replicas[0].1 = "h".repeat(limits::HOST_BYTES + 1);
    let crowd = (0..=limits::LISTED)
        .map(|n| IdentityId::from_bytes(*blake3::hash(&n.to_le_bytes()).as_bytes()));
    let name = "n".repeat(limits::NAME_BYTES + 1);
    let create = alice.compose(|author, _, _| {
        author.create(&name, &Founding::new(HistoryPolicy::Shared, Format::V1))
    });
    for (refusal, expected) in [
        (refusal(&mut alice, Command::SetReplicas(far)), limits::HOST_BYTES),
        (refusal(&mut alice, Command::SetReplicas(pool(ids(10..75)))), limits::REPLICAS),
        (refusal(&mut alice, Command::add(crowd.collect())), limits::LISTED),
        (create.unwrap_err(), limits::NAME_BYTES),
    ] {
        assert!(
            matches!(refusal, Refusal::TooLarge { limit, .. } if limit == expected),
            "{refusal}"
        );
    }
}

#[test]
fn targets_with_nothing_to_do_are_dropped_and_the_planner_still_runs() {
    let [mut alice, ..] = trio();
    let added = alice.run(Command::add(ids([BOB, DAVE, DAVE]))).unwrap().unwrap();
    assert_eq!(*added.body(), Body::AddMember(vec![seat(id(DAVE), false)]));
    alice.begin(Command::exclude(ids([DAVE]))).unwrap().unwrap();
    assert!(!alice.group.is_settled());
    for command in [
        Command::exclude(ids([DAVE])),
        Command::add(ids([BOB])),
        Command::add_admins(ids([CAROL])),
        Command::promote(ids([BOB])),
        Command::demote(ids([CAROL])),
        Command::add(Vec::new()),
    ] {
        assert!(alice.run(command.clone()).unwrap().is_none(), "{command:?}");
        assert!(alice.group.is_settled());
    }
}

/// ```text
/// trio ── Bob leaves, or steps down ── Alice revokes him too
///     └── Bob, from a backup, adds Dave
/// ```
#[test]
fn revoking_an_admin_that_revoked_itself_makes_it_binding() {
    for (own, binding) in [
        (Command::Leave, Command::exclude(ids([BOB]))),
        (Command::demote(ids([BOB])), Command::demote(ids([BOB]))),
    ] {
        let [mut alice, mut bob, _] = trio();
        let backdated = bob.copy(BOB).begin(Command::add(ids([DAVE]))).unwrap().unwrap();
        bob.run(own).unwrap();
        alice.pull(&bob.log);
        let mut unbound = alice.copy(ALICE);
        unbound.take(&backdated).unwrap();
        assert_eq!(unbound.group.role(&id(DAVE)), Some(Role::Member));

        assert!(alice.run(binding.clone()).unwrap().is_some());
        assert!(alice.run(binding).unwrap().is_none());
        alice.take(&backdated).unwrap();
        assert_eq!(alice.group.role(&id(DAVE)), Some(Role::Former));
    }
}

#[test]
fn a_cut_has_held_tips_first_then_those_that_remaining_members_announced() {
    let [mut alice, _, mut carol] = trio();
    let mut backup = carol.copy(CAROL);
    carol.publish(b"one");
    let long = carol.publish(b"two").unwrap().tip();
    let short = backup.publish(b"fork").unwrap().tip();
    alice.pull(backup.log.iter().chain(&carol.log));
    // A tip that was announced, and has since arrived, is not named twice.
    announce(&mut alice, BOB, &[unheld(7), long, unheld(9)]);
    announce(&mut alice, CAROL, &[unheld(50)]);
    announce(&mut alice, STRANGER, &[unheld(60)]);

    let alone = Command::exclude(ids([CAROL]));
    assert_eq!(
        cut_of_carol(&mut alice, alone.clone()).unwrap(),
        [long, short, unheld(9), unheld(7)]
    );
    assert_eq!(
        cut_of_carol(&mut alice, Command::exclude(ids([CAROL, BOB]))).unwrap(),
        [long, short]
    );
    assert_eq!(cut_of_carol(&mut alice, exclude_keeping_messages(ids([CAROL]))), None);
    assert_eq!(cut_of_carol(&mut carol, Command::Leave).unwrap(), [long]);

    announce(&mut alice, BOB, &(10..40).map(unheld).collect::<Vec<_>>());
    let expected: Vec<_> = [long, short].into_iter().chain((26..40).rev().map(unheld)).collect();
    assert_eq!(cut_of_carol(&mut alice, alone).unwrap(), expected);
}

#[test]
fn a_tip_that_has_not_arrived_covers_itself_and_lower_numbers() {
    let [mut alice, _, mut carol] = trio();
    let first = carol.publish(b"one").unwrap();
    let mut backup = carol.copy(CAROL);
    let tip = carol.publish(b"two").unwrap();
    let rival = backup.publish(b"fork").unwrap();
    alice.force_write(&exclusion(id(CAROL), Some(vec![tip.tip()])));
    alice.pull(&backup.log);
    assert_eq!([&first, &tip, &rival].map(|entry| alice.shows(entry)), [true, true, false]);
}

#[test]
fn a_large_group_is_served_256_at_a_time_most_senior_first() {
    for policy in [HistoryPolicy::Shared, HistoryPolicy::FromJoin] {
        let mut alice = Peer::create_group(policy, 0);
        alice.run(Command::add(ids(1..300))).unwrap();
        let before = alice.log.len();
        alice.begin(Command::exclude(ids([130, 299]))).unwrap();
        alice.step();
        compare(&Model::of(&alice.log.clone()), &mut alice);
        alice.repair();
        assert!(alice.group.is_settled());
        let listed: Vec<_> =
            alice.log[before + 2..].iter().map(Entry::body).map(Body::listed).collect();
        assert_eq!(listed, Vec::from_iter(ids((1..299).filter(|&who| who != 130)).chunks(256)));
    }
}

/// ```text
/// pair ─┬─ Alice adds Carol
///       └─ Bob adds Dave
/// ```
#[test]
fn the_cause_of_what_is_owed_does_not_depend_on_the_order_of_arrival() {
    let mut alice = Peer::create_group(HistoryPolicy::FromJoin, 0);
    alice.run(Command::add_admins(ids([BOB]))).unwrap();
    let mut bob = alice.copy(BOB);
    let hers = alice.begin(Command::add(ids([CAROL]))).unwrap();
    let his = bob.begin(Command::add(ids([DAVE]))).unwrap();
    alice.pull(&his);
    bob.pull(&hers);
    assert_eq!(alice.group.owed().unwrap(), bob.group.owed().unwrap());
}

#[test]
fn a_wrapped_key_does_not_serve_someone_who_has_rejected_its_author() {
    let mut alice = Peer::create_group(HistoryPolicy::Shared, 0);
    alice.repair();
    let first = alice.group.preferred().unwrap();
    alice.run(Command::Rotate).unwrap();
    alice.run(Command::add(ids([BOB]))).unwrap();
    let mut bob = alice.copy(BOB);
    assert_eq!(bob.group.missing(first), []);
    bob.force_write(&Body::RejectKey(RejectKey { epoch: first, sealer: id(ALICE) }));
    assert_eq!(bob.group.missing(first), ids([BOB]));
}
