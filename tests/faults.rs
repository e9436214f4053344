//! A lost log, a full disk and a full replica, as an operator sees and mends them.

use std::fs;

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;

use crate::harness::{Peer, column, eventually, text};
use crate::metrics::{self, get, scrape};
use crate::watch::{members, replica};

#[test]
fn a_log_that_is_cut_or_emptied_fails_every_check_until_the_loss_is_accepted() {
    for is_emptied in [false, true] {
        let [alice, bob] = members();
        let log = alice.dir().join("log");
        let before = fs::read(&log).unwrap();
        alice.ok(&["exclude", "club", &bob.id]);
        fs::write(&log, if is_emptied { &[] } else { &before[..] }).unwrap();
        fs::remove_dir_all(alice.dir().join("index")).unwrap();

        for _ in 0..2 {
            alice.run(&["verify"]).exits(1).says("--accept-loss");
            alice.run(&["status", "--check"]).exits(3).says("lost entries");
            alice.run(&["publish", "club", "secret"]).exits(1);
        }
        let (watch, address) = metrics::watch(&alice, &[]);
        assert!(get(&address, "/health").starts_with("HTTP/1.1 503"));
        assert_eq!(scrape(&address)["kinlog_incomplete_groups"], 1.0);
        let accepted = alice.one(&["verify", "--accept-loss"]);
        assert_eq!(accepted["loss_accepted"].as_array().unwrap().len(), 1);
        assert!(get(&address, "/health").starts_with("HTTP/1.1 200"));
        watch.kill();
        alice.ok(&["verify"]);
        alice.ok(&["status", "--check"]);
    }
}

#[test]
fn under_a_limit_on_the_logs_size_an_exclusion_gets_in_and_messages_follow_when_it_is_lifted() {
    let [alice, bob, carol] = members();
    let alices = alice.watch(&[]);
    let (watch, address) = metrics::watch(&bob, &["--peer", &alices.address]);
    let limit = |current| {
        prlimit(Some(watch.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    limit(Some(1 << 20));
    let lines = format!("{}\n", "x".repeat(100_000)).repeat(12);
    alice.spawn(&["publish", "club", "--lines"]).feed(lines.as_bytes()).exits(0);
    eventually("the disk fills", || scrape(&address)["kinlog_disk_full"] == 1.0);
    assert!(get(&address, "/health").ends_with("the disk is full\n"));
    let status = bob.run(&["status", "--check"]).exits(3).json();
    assert_eq!(status[0]["faults"], json!(["disk-full"]));

    alice.ok(&["exclude", "club", &carol.id, "--wait-confirmed", "100s"]);
    assert_eq!(bob.one(&["status", "club"])["members"], 2);
    limit(None);
    eventually("the messages arrive", || bob.texts("club").len() == 12);
    eventually("the check passes", || bob.run(&["status", "--check"]).code == Some(0));
}

#[test]
fn exclude_fetches_what_a_replica_holds_unless_it_is_told_not_to() {
    for (flags, kept) in [(&[][..], 1), (&["--no-sync"], 0)] {
        let [alice, phone] = members();
        let (_replica, watch) = replica(&alice, &[]);
        alice.ok(&["replicas", "club", "--set", &watch.address, "--copies", "1"]);
        alice.ok(&["sync", &watch.address]);
        alice.hand("club", &phone);
        phone.ok(&["publish", "club", "work", "--wait-confirmed", "100s"]);
        let excluded = alice.one(&[&["exclude", "club", &phone.id], flags].concat());
        assert_eq!((&excluded["withdrawn"], &excluded["unreached"]), (&json!(0), &json!([])));
        assert_eq!(alice.texts("club").len(), kept);
    }
}

#[test]
fn exclude_reports_the_announced_entries_that_it_withdraws() {
    let [alice, phone] = members();
    let (_replica, watch) = replica(&alice, &[]);
    alice.ok(&["replicas", "club", "--set", &watch.address, "--copies", "1"]);
    let _alices = alice.watch(&["--group-quota", "1kB"]);
    alice.hand("club", &phone);
    phone.ok(&["publish", "club", &"x".repeat(2000), "--wait-confirmed", "100s"]);
    eventually("it is left out", || {
        alice.one(&["status", "club"])["faults"] == json!(["over-quota"])
    });
    let output = alice.run(&["exclude", "club", &phone.id]).exits(0).says("1 entry that peers");
    assert_eq!(output.json()[0]["withdrawn"], 1);
}

#[test]
fn an_operator_changes_whom_a_replica_serves_and_evicts_a_group() {
    let [alice, _] = members();
    let server = Peer::new();
    server.run(&["policy"]).exits(1).says("no `kinlog watch`");
    let staff = text(&alice.one(&["create", "staff"]), "group");
    let watch = server.watch(&["--replica-for-members-of", &staff, "--quota", "1MB"]);
    let offer = |group| {
        alice.ok(&["replicas", group, "--set", &watch.address, "--copies", "1"]);
        alice.ok(&["sync", &watch.address]);
        alice.one(&["replicas", group])["healthy"] == true
    };
    assert!(!offer("club"));
    assert_eq!(
        server.one(&["policy", "--replica-for", &alice.id])["replica_for"],
        json!([alice.id])
    );
    assert!(offer("club"));
    assert_eq!(
        server.one(&["policy", "--remove", "--replica-for", &alice.id])["replica_for"],
        json!([])
    );
    assert!(offer("staff"));

    server.run(&["forget", "club"]).exits(1).says("--force");
    server.ok(&["forget", "club", "--force"]);
    assert!(!offer("club"));
    assert_eq!(column(&server.ok(&["groups"]), "name"), ["staff"]);
    watch
        .stop()
        .says("is among those that this node serves")
        .says("erased by force")
        .says("link closed");
}

#[test]
fn a_loss_can_be_accepted_where_the_log_was_deleted_but_not_where_there_never_was_one() {
    let alice = Peer::new();
    alice.ok(&["create", "club"]);
    fs::remove_file(alice.dir().join("log")).unwrap();
    let accepted = alice.one(&["verify", "--accept-loss"]);
    assert_eq!(accepted["loss_accepted"].as_array().unwrap().len(), 1);

    fs::remove_dir_all(alice.dir()).unwrap();
    alice.run(&["verify", "--accept-loss"]).exits(1).says("holds no node");
    assert!(!alice.dir().exists());
}

#[test]
fn a_peer_of_two_running_copies_of_one_identity_warns_of_them() {
    let [alice, bob] = members();
    let copy = bob.without_index();
    let alices = alice.watch(&[]);
    let _copies = [&bob, &copy].map(|peer| peer.watch(&["--peer", &alices.address]));
    eventually("`status` warns", || {
        alice.one(&["status", "club"])["warnings"].to_string().contains("running in two places")
    });
    alices.stop().says("two places");
}

/// Flips a bit in the entry that was written when the log had this length.
fn damage(peer: &Peer, length: usize) {
    let mut log = fs::read(peer.dir().join("log")).unwrap();
    log[length + 150] ^= 1;
    fs::write(peer.dir().join("log"), log).unwrap();
}

#[test]
fn damage_that_verify_has_found_fails_the_check_until_it_is_salvaged() {
    let [alice, bob] = members();
    let before = fs::read(alice.dir().join("log")).unwrap().len();
    alice.ok(&["publish", "club", "one"]);
    alice.ok(&["publish", "club", "two"]);
    alice.hand("club", &bob);
    damage(&alice, before);
    alice.run(&["verify"]).exits(1).says("--salvage");
    assert_eq!(alice.run(&["status", "--check"]).exits(3).json()[0]["faults"], json!(["storage"]));

    alice.ok(&["verify", "--salvage"]);
    bob.hand("club", &alice);
    alice.ok(&["status", "--check"]);
}

#[test]
fn without_a_tally_the_excluded_still_cannot_vouch_for_a_salvaged_log() {
    let [alice, bob] = members();
    let before = fs::read(alice.dir().join("log")).unwrap().len();
    alice.ok(&["exclude", "club", &bob.id]);
    let restored = alice.without_index();
    damage(&restored, before);
    restored.ok(&["verify", "--salvage"]);
    bob.hand("club", &restored);
    restored.run(&["publish", "club", "secret"]).exits(1).says("lost entries");
    restored.run(&["status", "--check"]).exits(3);
}
