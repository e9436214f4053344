//! Stories of messages that expire, or are too old for a node.

use kinlog_core::Role::Member;
use kinlog_core::retention::DAY;

use super::chronicle::{Chronicle, day, retention};
use super::stories::Listed;
use crate::format_2::cast::*;

pub(super) const ALL: &[Listed] = &[
    ("messages expire one by one", one_by_one),
    ("a retention is set, cut and turned off", changing),
    ("a retention after messages that last", after_lasting),
    ("a node keeps less", keeping_less),
];

fn one_by_one() -> Chronicle {
    let mut tale = Chronicle::new(28);
    let first = tale.says(BOB, "m1");
    tale.at(day(1)).says(BOB, "m2");
    let epoch = tale.last_epoch();
    tale.at(day(9)).says(BOB, "m3");
    tale.at(day(90))
        .writes(DAVE, "late", |device| device.draft_in(epoch, Member, &["late"]).unwrap());
    let (all, expiry) = ("m1 m2 m3 late", tale.expiry(&first));
    tale.case("just before the first expires", all, "late m1 m2 m3").at(expiry - 1).serves(all);
    tale.case("as it expires", all, "late m2 m3").at(expiry).serves("(m1) m2 m3 late");
    tale.at(day(30));
    tale.case("two have expired", all, "late m3").serves("(m2) m3 late").keeps("m2 m3 late");
    tale.case("a newcomer", "(m2) m3", "m3").serves("(m2) m3").announces("m3");
    tale.case("the stub comes last", "m3 (m2)", "m3").serves("(m2) m3");
    tale.case("a stub that has not expired", "(m3)", "m3?").wants(1).serves("(m3)");
    tale.case("the same by a clock that is behind", "(m2) m3", "m2? m3").at(day(20)).wants(1);
    tale.case("an earlier stub is superseded", "(m1) (m3)", "")
        .at(day(40))
        .announces("m3")
        .keeps("m3");
    tale.case("a later date does not outlast the epoch", all, "m3").at(day(35));
    tale
}

/// The example in `history.md`.
fn changing() -> Chronicle {
    let mut tale = Chronicle::new(0);
    tale.says(BOB, "m1");
    tale.says(BOB, "m2");
    tale.call(ALICE, retention(30));
    tale.says(BOB, "m3");
    tale.says(BOB, "m4");
    tale.call(ALICE, retention(1));
    tale.says(BOB, "m5");
    tale.says(BOB, "m6");
    let all = "m1 m2 m3 m4 m5 m6";
    tale.at(day(2));
    tale.case("the last two have expired", all, "m1 m2 m3 m4").serves("m1 m2 m3 m4 (m6)");
    tale.case("they do not speak for the one before", "m1 m2 m3 (m6)", "m1 m2 m3").wants(1);
    tale.at(day(31));
    tale.case("all four have", all, "m1 m2").serves("m1 m2 (m4) (m6)").keeps("m1 m2 m4 m6");
    tale.case("each gap is accounted for", "m1 m2 (m4) (m6)", "m1 m2").announces("m2 m4 m6");
    tale.case("the first is not", "m1 (m4) (m6)", "m1").wants(1);
    tale.case("nor is it by an entry that follows a gap", "(m4) m2 (m6)", "m2").wants(1);
    tale.call(ALICE, retention(0));
    tale.says(BOB, "m7");
    tale.case("a later message lasts", "m1 m2 (m4) (m6) m7", "m1 m2 m7").at(day(4000));
    tale
}

fn after_lasting() -> Chronicle {
    let mut tale = Chronicle::new(0);
    tale.says(BOB, "m1");
    tale.call(ALICE, retention(7));
    for (label, number) in [("m2", 1), ("m3", 20), ("m4", 30)] {
        tale.at(day(number)).says(BOB, label);
    }
    let all = "m1 m2 m3 m4";
    tale.at(day(40));
    tale.case("the rest has expired", all, "m1").serves("m1 (m4)");
    tale.case("a limit leaves the entry that a since names", all, "m1")
        .limit(30 * DAY)
        .keeps("m1 m4");
    tale.case("a stub with the same since does not answer for it", "(m2) (m4)", "").wants(1);
    tale.case("which may be a stub", "(m1) (m4)", "").limit(30 * DAY).announces("m1 m4");
    tale
}

fn keeping_less() -> Chronicle {
    let mut tale = Chronicle::new(0);
    tale.says(BOB, "m1");
    let second = tale.at(day(1)).says(BOB, "m2");
    tale.at(day(9)).says(BOB, "m3");
    let (all, edge) = ("m1 m2 m3", second.header().time + 10 * DAY);
    tale.case("as old as the limit", all, all).at(edge).limit(10 * DAY).keeps("m1 m2 m3");
    tale.case("older", all, all).at(edge + 1).limit(10 * DAY).serves(all).keeps("m2 m3");
    tale.case("a stub that is too old", "(m2) m3", "m3").at(edge + 1).limit(10 * DAY);
    tale.case("one that is not", "(m2) m3", "m2? m3").at(edge).limit(10 * DAY).wants(1);
    tale
}
