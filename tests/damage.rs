//! Damaged logs and bundles.

use std::fs;
use std::path::Path;

use kinlog_core::crypto::{Identity, Purpose};
use serde_json::Value;

use crate::harness::{Output, Peer, Process, club, text};

#[test]
fn a_torn_tail_is_dropped_with_one_warning() {
    let [alice, ..] = club();
    let log = alice.dir().join("log");
    alice.ok(&["publish", "club", "whole"]);
    let whole = fs::read(&log).unwrap().len();
    // A write that a crash interrupts never reaches the tally, or the index.
    let tally = fs::read(alice.dir().join("groups.tally")).unwrap();
    alice.ok(&["publish", "club", "torn"]);
    fs::write(alice.dir().join("groups.tally"), tally).unwrap();
    fs::remove_dir_all(alice.dir().join("index")).unwrap();
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..whole.midpoint(bytes.len())]).unwrap();

    let output = alice.run(&["read", "club"]).exits(0).says("unfinished write");
    assert_eq!(output.says(&format!("at byte {whole}")).json().len(), 1);
    assert_eq!(alice.run(&["publish", "club", "next"]).exits(0).stderr, "");
    assert_eq!(alice.texts("club"), ["whole", "next"]);
}

#[test]
fn another_programs_files_are_left_alone() {
    let peer = Peer::new();
    let long = "a line of another program's log\n".repeat(9);
    let key = peer.dir().join("identity");
    let copy = peer.scratch("copy");
    let cases: [(&[&str], &str); 12] = [
        (&["index/page.html"], "keep"),
        (&["index/page.html", "lock"], "keep"),
        (&["index"], "keep"),
        (&["log.new"], "keep"),
        (&["index.new/page.html"], "keep"),
        (&["log.reserve"], "keep"),
        (&["groups.tally"], "keep"),
        (&["log"], "keep"),
        (&["log"], &long),
        (&["log", "lock", "index/page.html"], "keep"),
        (&["log", "log.new", "index/page.html"], &long),
        (&["socket", "socket.new/page.html"], "keep"),
    ];
    for (case, (names, text)) in cases.into_iter().enumerate() {
        let dir = peer.scratch(&case.to_string());
        let files = Vec::from_iter(names.iter().map(|name| Path::new(&dir).join(name)));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        // The first refusal must leave nothing that makes the folder pass for a node's.
        for own in [&[][..], &["--identity-file", key.to_str().unwrap()]] {
            let commands = [&["watch"][..], &["verify", "--salvage"], &["backup", &copy]];
            for command in &commands[..if names[0] == "log" { 3 } else { 1 }] {
                let args = [&["--dir", &dir], *command, own].concat();
                let said = Process::spawn(&args).finish().exits(1).stderr;
                assert!(said.contains(" is not ") || said.contains("another file"), "{said}");
                assert!(files.iter().all(|file| fs::read_to_string(file).unwrap() == text));
            }
        }
    }
}

#[test]
fn a_lost_log_fails_the_checks_and_the_folder_can_be_used_again() {
    let [alice, ..] = club();
    for lost in ["log", "index/state"] {
        fs::remove_file(alice.dir().join(lost)).unwrap();
    }
    alice.run(&["status", "--check"]).exits(1).says("has no `log`");
    alice.run(&["verify"]).exits(1).says("has no `log`");
    alice.ok(&["create", "chess"]);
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

    for (damaged, words) in [
        (&flipped[..], "the bundle is damaged"),
        (&whole[..whole.len() - 1], "the bundle is damaged"),
        (b"something else", "not a kinlog bundle"),
    ] {
        fs::write(&file, damaged).unwrap();
        bob.run(&["import", &file]).exits(1).says(words);
        assert!(bob.ok(&["groups"]).is_empty());
    }
    fs::write(&file, whole).unwrap();
    bob.ok(&["import", &file]);
    assert_eq!(bob.texts("club"), ["hello"]);
}

/// Alice's messages are "lost" and "unsent". Bob has the first, which is damaged in her log.
fn damaged_club() -> (Peer, Peer, Vec<u8>) {
    let [alice, bob, _] = club();
    let log = alice.dir().join("log");
    let start = fs::read(&log).unwrap().len();
    alice.ok(&["publish", "club", "lost"]);
    let end = fs::read(&log).unwrap().len();
    alice.hand("club", &bob);
    alice.ok(&["publish", "club", "unsent"]);
    let mut bytes = fs::read(&log).unwrap();
    bytes[start.midpoint(end)] ^= 1;
    fs::write(&log, &bytes).unwrap();
    (alice, bob, bytes)
}

#[test]
fn a_damaged_log_suggests_salvage_wherever_it_is_reported() {
    const HINT: &str = "salvaged: run `kinlog verify --salvage`";
    let (alice, ..) = damaged_club();
    let check = |output: Output| _ = output.exits(1).says("the log is damaged at byte").says(HINT);
    check(alice.run(&["backup", &alice.scratch("copy")]));
    check(alice.run(&["replay", &alice.scratch("node")]));
    check(alice.without_index().run(&["watch"]));
    let _watch = alice.watch(&[]);
    check(alice.run(&["read", "club"]));
    check(alice.run_plain(&["read", "club"]));
}

#[test]
fn a_folder_that_does_not_open_is_salvaged_and_refilled() {
    let (alice, bob, damaged) = damaged_club();
    let alice = alice.without_index();
    let output = alice.run(&["verify", "--salvage"]).exits(0).says("log.damaged-1");
    let [report] = output.says("kinlog sync").json().try_into().unwrap();
    let salvaged = &report["salvaged"];
    assert_eq!((&salvaged["kept"], &salvaged["waiting"]), (&report["entries"], &1.into()));
    let aside = text(salvaged, "damaged_file");
    alice.run(&["export", "club", &aside]).exits(1).says("own file");
    assert_eq!(fs::read(aside).unwrap(), damaged);
    assert!(alice.texts("club").is_empty());

    let watch = bob.watch(&[]);
    alice.ok(&["sync", &watch.address]);
    assert_eq!(alice.texts("club"), ["lost", "unsent"]);
    alice.ok(&["sync", &watch.address]);
    assert_eq!(bob.texts("club"), ["lost", "unsent"]);
}

#[test]
fn salvaging_a_sound_log_changes_nothing_even_through_watch() {
    let [alice, ..] = club();
    let log = fs::read(alice.dir().join("log")).unwrap();
    let alone = alice.one(&["verify", "--salvage"]);
    assert_eq!(alone.get("salvaged"), Some(&Value::Null));
    let _watch = alice.watch(&[]);
    assert_eq!(alice.one(&["verify", "--salvage"]), alone);
    assert_eq!(fs::read(alice.dir().join("log")).unwrap(), log);
}

#[test]
fn a_damaged_log_is_not_rewritten_under_watch() {
    let (alice, _, damaged) = damaged_club();
    let _watch = alice.watch(&[]);
    alice.run(&["verify", "--salvage"]).exits(1).says("stop `kinlog watch`");
    assert_eq!(fs::read(alice.dir().join("log")).unwrap(), damaged);
}

/// Exports `club` with a sound signature over one malformed entry, and a later one that builds on
/// it.
pub(crate) fn export_malformed(alice: &Peer, path: &str) {
    alice.ok(&["publish", "club", &"long".repeat(10_000)]);
    alice.ok(&["publish", "club", "next"]);
    alice.ok(&["export", "club", path]);

    // Most of the bundle is the long message, and its last 64 bytes are the signature.
    let mut bundle = fs::read(path).unwrap();
    bundle.truncate(bundle.len() - 64);
    let middle = bundle.len() / 2;
    bundle[middle] ^= 1;
    let secret = fs::read_to_string(alice.dir().join("identity")).unwrap();
    let exporter = Identity::from_text(secret.trim()).unwrap();
    bundle.extend(exporter.sign(Purpose::Bundle, blake3::hash(&bundle).as_bytes()).0);
    fs::write(path, bundle).unwrap();
}

#[test]
fn a_malformed_entry_is_named_though_later_ones_wait_for_it() {
    let [alice, bob, ..] = club();
    let path = alice.scratch("bundle");
    export_malformed(&alice, &path);
    let refused = bob.run(&["import", &path]).exits(1).says("refused 1 malformed entry");
    assert_eq!(refused.json()[0]["turned_away"], 1);
    assert!(!refused.stderr.contains("earlier bundle"), "{}", refused.stderr);
}
