//! Damaged logs and bundles.

use std::fs;

use crate::harness::club;

#[test]
fn a_torn_tail_is_dropped_with_one_warning() {
    let [alice, ..] = club();
    let log = alice.dir().join("log");
    alice.ok(&["publish", "club", "whole"]);
    let whole = fs::read(&log).unwrap().len();
    alice.ok(&["publish", "club", "torn"]);
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..whole.midpoint(bytes.len())]).unwrap();

    let output = alice.run(&["read", "club"]).exits(0).says("unfinished write");
    assert_eq!(output.says(&format!("at byte {whole}")).json().len(), 1);
    assert_eq!(alice.run(&["publish", "club", "next"]).exits(0).stderr, "");
    assert_eq!(alice.texts("club"), ["whole", "next"]);
}

#[test]
fn damage_before_the_tail_is_named_and_never_cut_off() {
    let [alice, ..] = club();
    let log = alice.dir().join("log");
    let start = fs::read(&log).unwrap().len();
    alice.ok(&["publish", "club", "damaged"]);
    let end = fs::read(&log).unwrap().len();
    alice.ok(&["publish", "club", "sound"]);
    let mut bytes = fs::read(&log).unwrap();
    bytes[start.midpoint(end)] ^= 1;
    fs::write(&log, &bytes).unwrap();

    // Behind an index, the damage is found when it is read. With none, on opening.
    let indexless = alice.without_index();
    let cases: [(_, &[&str]); 3] =
        [(&alice, &["read", "club"]), (&alice, &["verify"]), (&indexless, &["status", "club"])];
    for (peer, args) in cases {
        let output = peer.run(args).exits(1).says("verify --salvage");
        let (_, place) = output.stderr.split_once("damaged at byte ").expect("it names the place");
        let place = place.split(':').next().unwrap().parse().unwrap();
        assert!((start..end).contains(&place), "{place} is not in {start}..{end}");
        assert_eq!(fs::read(peer.dir().join("log")).unwrap(), bytes);
    }
}

#[test]
fn nothing_of_a_damaged_bundle_is_taken() {
    let [alice, bob, _] = club();
    alice.ok(&["publish", "club", "hello"]);
    let file = alice.scratch("bundle");
    alice.ok(&["export", "club", &file]);
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 80] ^= 1;

    for damaged in [&flipped[..], &whole[..whole.len() - 1], b"something else"] {
        fs::write(&file, damaged).unwrap();
        bob.run(&["import", &file]).exits(1).says("bundle");
        assert!(bob.ok(&["groups"]).is_empty());
    }
    fs::write(&file, whole).unwrap();
    bob.ok(&["import", &file]);
    assert_eq!(bob.texts("club"), ["hello"]);
}
