//! `replay`, which needs no folder of its own.

use std::fs;

use crate::harness::{Output, Process, club};

fn replay(args: &[&str]) -> Output {
    Process::spawn(&[&["replay"], args].concat()).finish()
}

#[test]
fn a_bundle_a_log_and_a_folder_in_use_give_what_status_does() {
    let [alice, _, carol] = club();
    alice.ok(&["create", "other"]);
    alice.ok(&["exclude", "club", &carol.id, "--defer"]);
    let bundle = alice.scratch("bundle");
    let dir = alice.scratch("node");
    let log = alice.scratch("node/log");
    alice.ok(&["export", "club", &bundle]);
    let _watch = alice.watch(&["--no-recovery"]);
    let live = alice.ok(&["status"]);
    assert_eq!(live[0]["owed"]["cause"], "excluded");

    for (file, groups) in [(&bundle, 1), (&log, 2), (&dir, 2)] {
        let replayed = replay(&[file, "--json"]).exits(0).json();
        assert_eq!(replayed.len(), groups);
        for (replayed, live) in replayed.iter().zip(&live) {
            for field in
                ["group", "member", "settled", "epoch", "epochs", "members", "digest", "owed"]
            {
                assert_eq!(replayed[field], live[field], "{field} of {file}");
            }
        }
    }
    for file in [&bundle, &log] {
        let piped = Process::spawn(&["replay", "-"]).feed(&fs::read(file).unwrap()).exits(0);
        assert!(piped.stdout.iter().any(|line| line.starts_with("Not settled: ")), "{piped:?}");
    }
}

#[test]
fn until_stops_early_and_no_folder_is_made() {
    let [alice, ..] = club();
    let log = alice.scratch("node/log");
    let unused = alice.scratch("unused");
    let until = |n| replay(&[&log, "--until", n, "--json", "--dir", &unused]).exits(0);
    assert!(until("0").stdout.is_empty());
    let first = &until("1").json()[0];
    assert_eq!((&first["entries"], &first["members"]), (&1.into(), &1.into()));
    assert_eq!(until("999").says("ends after").json()[0]["members"], 3);
    assert!(!fs::exists(&unused).unwrap());
}

#[test]
fn a_file_that_cannot_be_replayed_is_named() {
    let [alice, ..] = club();
    replay(&[&alice.scratch("missing")]).exits(1).says("cannot read");
    replay(&[&alice.scratch("node/identity")]).exits(1).says("neither a bundle nor");
    let mut bytes = fs::read(alice.scratch("node/log")).unwrap();
    let copy = alice.scratch("copy");
    bytes[100] ^= 1;
    fs::write(&copy, bytes).unwrap();
    assert!(replay(&[&copy]).exits(1).says("copy: the log is damaged").stdout.is_empty());
}
