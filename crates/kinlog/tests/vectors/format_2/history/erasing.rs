//! Stories of `erase` entries.

use kinlog_core::Command;
use kinlog_core::Role::{Admin, Member};
use kinlog_core::entry::Erased;

use super::chronicle::{Chronicle, day, part_of, target};
use super::stories::Listed;
use crate::format_2::cast::*;

pub(super) const ALL: &[Listed] = &[
    ("who may erase what", authority),
    ("parts of an entry, and bodies that are not sound", bodies),
    ("nothing keeps or restores an erase", withdrawn),
    ("an admin erases a run", run),
    ("an erase expires", expiring),
];

fn authority() -> Chronicle {
    let mut tale = Chronicle::new(0);
    tale.call(BOB, add_device(BOB, BOB_LAPTOP));
    let (bobs, alices) = (tale.says(BOB, "b"), tale.says(ALICE, "a"));
    let own = tale.forks(BOB, "own", |it| it.draft_erase(Member, vec![target(&bobs)], None));
    for (who, role, label, named) in [
        (BOB_LAPTOP, Member, "laptop", target(&bobs)),
        (BOB, Member, "other", target(&alices)),
        (BOB, Member, "clock", Erased { clock: 9, ..target(&bobs) }),
        (DAVE, Admin, "admin", target(&bobs)),
        (DAVE, Member, "plain", target(&bobs)),
        (DAVE, Admin, "undo", target(&own)),
    ] {
        tale.forks(who, label, |device| device.draft_erase(role, vec![named], None));
    }
    tale.case("its author", "a b own", "a").serves("a (b) own");
    tale.case("another device of its person", "a b laptop", "a");
    tale.case("an admin", "a b admin", "a");
    tale.case("before the entry arrives", "admin b", "").serves("(b) admin");
    tale.case("a newcomer", "(b) own", "");
    tale.case("another member", "a b other", "a b");
    tale.case("a stub that it names is still wanted", "(a) b other", "a? b").wants(1);
    tale.case("an admin who publishes as a member", "b plain", "b");
    tale.case("with another clock", "b clock", "b");
    tale.case("an erase is not erased", "b own undo", "").serves("(b) own undo");
    tale.case("the stub of an erase", "b (own)", "b").wants(1);
    tale.case("an erase is never too old", "b own", "").at(day(9)).limit(60_000).serves("(b) own");
    tale
}

fn bodies() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let (batch, next) = (tale.says_all(BOB, "m", &["p", "q", "r"]), tale.says(BOB, "n"));
    let part = |positions: &[(u16, u16)]| vec![part_of(&batch, positions)];
    tale.erases(BOB, Member, "ends", part(&[(0, 0), (2, 1023)]));
    tale.erases(BOB, Member, "middle", part(&[(1, 1)]));
    tale.case("an erase needs no prev", "m ends", "q").wants(1).serves("m (ends) ends");
    tale.case("two of three", "m n ends", "n q").serves("m n ends");
    tale.case("its stub is still wanted", "(m) n ends", "m? n").wants(1);
    tale.case("then the third", "m n ends middle", "n").serves("(m) n ends middle");
    for (label, targets) in [
        ("sound", vec![part_of(&batch, &[(0, 0), (1, 1)]), target(&next)]),
        ("unsorted", vec![target(&next), target(&batch)]),
        ("twice", vec![target(&batch), target(&batch)]),
        ("rangeless", vec![part_of(&batch, &[]), target(&next)]),
        ("backwards", part(&[(0, 0), (2, 1)])),
        ("overlapping", part(&[(0, 1), (1, 2)])),
        ("beyond", part(&[(0, 1024)])),
    ] {
        tale.forks(DAVE, label, |device| device.draft_erase(Admin, targets, None));
    }
    tale.case("two targets, and ranges that touch", "m n sound", "r");
    for (name, given) in [
        ("targets out of order", "m n unsorted"),
        ("a target twice", "m n twice"),
        ("a target with no range", "m n rangeless"),
        ("a range that runs backwards", "m n backwards"),
        ("ranges that overlap", "m n overlapping"),
        ("a position past the limit", "m n beyond"),
    ] {
        tale.case(name, given, "n p q r");
    }
    tale
}

fn withdrawn() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let (first, second) = (tale.says(BOB, "m1"), tale.says(BOB, "m2"));
    tale.erases(BOB, Member, "inside", vec![target(&first)]);
    let outside =
        tale.forks(BOB, "outside", |it| it.draft_erase(Member, vec![target(&second)], None));
    let chat = tale.forks(BOB, "chat", |device| device.draft_messages(&["chat"]).unwrap());
    let all = "m1 m2 inside outside chat";
    tale.case("before the exclusion", all, "chat");
    tale.call(ALICE, Command::Exclude(ids(&[BOB]), KEEP_MESSAGES));
    tale.case("it keeps messages", all, "chat m2").withdraws("outside");
    tale.case("what was erased is wanted again", "(m1) (m2) inside outside", "m2?").wants(1);
    tale.call(ALICE, add(&[carded(BOB)], Member));
    tale.act(ALICE, |device| device.pull(&[outside, chat]));
    tale.call(ALICE, exclude(BOB));
    tale.call(ALICE, Command::RestoreMessages(ids(&[BOB])));
    tale.case("a restoring cut has it inside", all, "chat m2").withdraws("outside");
    tale
}

fn run() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let entries = ["m1", "m2", "m3", "m4"].map(|label| tale.says(BOB, label));
    let mut targets = Vec::from_iter(entries[1..].iter().map(target));
    targets[1..].iter_mut().for_each(|target| target.since = Some(1));
    tale.erases(ALICE, Admin, "sweep", targets.clone());
    tale.erases(BOB, Member, "own", targets);
    tale.case("its entries go", "m1 m2 m3 m4 sweep", "m1")
        .serves("m1 (m4) sweep")
        .keeps("m1 m4 sweep");
    tale.case("a newcomer", "m1 (m4) sweep", "m1");
    tale.case("who lacks the entry before the run", "(m4) sweep", "");
    tale.case("a member's since does not count", "m1 m2 m3 m4 own", "m1")
        .serves("m1 (m2) (m3) (m4) own");
    tale.case("nor does it account for a gap", "m1 (m4) own", "m1").wants(1);
    tale
}

fn expiring() -> Chronicle {
    let mut tale = Chronicle::new(7);
    let message = tale.says(BOB, "m");
    let expiry = tale.expiry(&message);
    for (label, at) in [("e", expiry), ("brief", expiry - 1)] {
        tale.forks(BOB, label, |it| it.draft_erase(Member, vec![target(&message)], Some(at)));
    }
    tale.case("while its target lasts", "m e", "").at(expiry - 1).serves("(m) e");
    tale.case("with its target", "m e", "").at(expiry).serves("(e)").keeps("e");
    tale.case("one that would not last as long", "m brief", "m").serves("m brief");
    tale
}
