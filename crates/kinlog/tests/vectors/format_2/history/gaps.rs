//! Stories of stubs, gaps, and cuts across them.

use kinlog_core::Command;
use kinlog_core::Role::{Admin, Member};

use super::chronicle::{Chronicle, day, retention, target};
use super::stories::Listed;
use crate::format_2::cast::*;

pub(super) const ALL: &[Listed] = &[
    ("stubs are filled, and gaps joined", filling),
    ("stubs need format 2", upgraded),
    ("a cut across a gap", cut),
    ("a demoted admin forks into a gap", demoted),
    ("a since links across a gap", linked),
    ("a cut's tip lies in a gap", lost_tip),
];

fn filling() -> Chronicle {
    let mut tale = Chronicle::new(0);
    for label in ["m1", "m2", "m3", "m4"] {
        tale.says(BOB, label);
    }
    let all = "m1 m2 m3 m4";
    tale.case("a whole entry opens no gap", "m1 m3 m4", "m1").announces("m1");
    tale.case("a stub does", "m1 (m3) m4", "m1 m3? m4").wants(1).announces("");
    tale.case("a stub with no gap", "m1 (m2) m3", "m1 m2? m3").wants(1).announces("");
    tale.case("the gap is joined", "m1 (m3) m4 m2", "m1 m2 m3? m4").wants(1).announces("");
    tale.case("and the stub filled", "m1 (m3) m4 m2 m3", all).announces("m4").serves(all);
    tale.case("in any order", "(m4) m3 m2 m4 m1", all).announces("m4").serves(all);
    tale.case("a filled stub leaves its gap", "(m4) m4", "m4").wants(1);
    tale.case("a stub does not replace its entry", "m1 (m1)", "m1").serves("m1");
    tale
}

fn upgraded() -> Chronicle {
    let mut tale = Chronicle::in_format_1();
    let first = tale.says(BOB, "m1");
    tale.says(BOB, "m2");
    tale.writes(BOB, "early", |device| device.draft_erase(Member, vec![target(&first)], None));
    tale.case("a stub in format 1", "m1 (m2)", "m1").serves("m1");
    tale.call(ALICE, Command::Upgrade);
    tale.case("the same after an upgrade", "m1 (m2)", "m1 m2?").wants(1);
    tale.case("an erase that is read in format 1", "m1 m2 early", "m1 m2");
    tale.erases(BOB, Member, "e", vec![target(&first)]);
    tale.case("one that follows the upgrade", "m1 m2 early e", "m2").serves("(m1) m2 early e");
    tale
}

/// ```text
/// m1 <- m2 <- m3 <- m4 (the cut) <- m5
/// └──── x2    └──── x4
/// ```
fn cut() -> Chronicle {
    let mut tale = Chronicle::new(0);
    for (label, twin) in [("m1", None), ("m2", Some("x2")), ("m3", None), ("m4", Some("x4"))] {
        if let Some(twin) = twin {
            tale.forks(BOB, twin, |device| device.draft_messages(&[twin]).unwrap());
        }
        tale.says(BOB, label);
    }
    tale.forks(BOB, "m5", |device| device.draft_messages(&["m5"]).unwrap());
    tale.call(ALICE, exclude(BOB));
    let inside = "m1 m2 m3 m4";
    tale.case("with no gap", "m1 m2 x2 m3 m4 x4 m5", inside).withdraws("x2 x4 m5");
    tale.case("below the gap it goes by seq", "m1 x2 (m3) m4 x4", "m1 m3? m4 x2")
        .wants(1)
        .withdraws("x4");
    tale.case("until the gap is joined", "m1 x2 (m3) m4 m2 m3", inside).withdraws("x2");
    let all = "m1 m2 m3 m4 m5";
    tale.case("each branch leaves a stub", "m1 m2 x2 m3 m4", inside)
        .at(day(9))
        .limit(60_000)
        .keeps("x2 m4");
    tale.case("its tip outlasts a limit", all, inside).at(day(9)).limit(60_000).keeps("m4 m5");
    tale
}

/// Dave's three messages expire. Under his old seat he has signed others, with the same seq as the first.
fn demoted() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let (lasting, bobs) = (tale.last_epoch(), tale.says(BOB, "b"));
    tale.call(ALICE, retention(7));
    tale.forks(DAVE, "ruling", |device| device.draft_in(lasting, Admin, &["ruling"]).unwrap());
    tale.forks(DAVE, "e", |device| device.draft_erase(Admin, vec![target(&bobs)], None));
    tale.forks(DAVE, "brief", |device| device.draft_messages_as(Admin, &["brief"]).unwrap());
    for label in ["m1", "m2", "m3"] {
        tale.says(DAVE, label);
    }
    tale.call(ALICE, demote(DAVE));
    tale.case("with no gap", "b m1 m2 m3 ruling e", "b m1 m2 m3").withdraws("ruling e");
    tale.case("in the gap", "b (m3) ruling e", "b").at(day(9)).withdraws("ruling e");
    tale.case("one that expires with the gap", "(m3) brief", "brief m3?").wants(1);
    tale
}

/// ```text
/// ruling <- e <- m1 <- m2 (the cut)
///      └─── x
/// ```
fn linked() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let bobs = tale.says(BOB, "b");
    tale.writes(DAVE, "ruling", |device| device.draft_messages_as(Admin, &["ruling"]).unwrap());
    tale.forks(DAVE, "x", |device| device.draft_messages(&["x"]).unwrap());
    tale.erases(DAVE, Admin, "e", vec![target(&bobs)]);
    tale.call(ALICE, retention(7));
    tale.says(DAVE, "m1");
    tale.says(DAVE, "m2");
    tale.call(ALICE, exclude(DAVE));
    tale.at(day(9));
    tale.case("what leads to it is inside", "b ruling e x (m2)", "ruling").withdraws("x");
    tale.case("until it arrives, only ordinary messages are", "ruling x (m2)", "x")
        .wants(1)
        .withdraws("ruling");
    tale
}

/// Dave goes on after his cut, whose tip has left his log.
fn lost_tip() -> Chronicle {
    let mut tale = Chronicle::new(0);
    let lasting = tale.last_epoch();
    tale.call(ALICE, retention(7));
    tale.forks(DAVE, "ruling", |device| device.draft_in(lasting, Admin, &["ruling"]).unwrap());
    tale.says(DAVE, "m1");
    tale.says(DAVE, "m2");
    tale.call(ALICE, demote(DAVE));
    tale.says(DAVE, "m3");
    tale.at(day(9));
    tale.case("with no gap, it goes by seq", "ruling", "ruling");
    tale.case("the entry after the gap stands in for it", "ruling (m3)", "").withdraws("ruling");
    tale
}
