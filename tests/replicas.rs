//! Replicas: members sync through them and replace those that die, and they can read no message.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::{Peer, column, eventually, text};
use crate::watch::{members, replica};

const MONITOR: [&str; 2] = ["--monitor-every", "500ms"];
const SECRETS: [&str; 3] = ["the butler did it", "in the conservatory", "with the candlestick"];

/// Waits until the lines of `replicas` pass a test, and returns them.
#[track_caller]
fn sees_pool(member: &Peer, passes: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let mut pool = Vec::new();
    eventually("`replicas` shows the pool as expected", || {
        pool = member.ok(&["replicas", "club"]);
        passes(&pool)
    });
    pool
}

fn flags(pool: &[Value], field: &str) -> Vec<bool> {
    pool.iter().map(|replica| replica[field].as_bool().unwrap()).collect()
}

fn holds_text(path: &Path, text: &str) -> bool {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().any(|entry| holds_text(&entry.unwrap().path(), text));
    }
    path.is_file() && fs::read(path).unwrap().windows(text.len()).any(|at| at == text.as_bytes())
}

#[test]
fn members_who_are_never_online_together_meet_though_the_replica_in_use_is_killed() {
    let [alice, bob] = members();
    let (replicas, mut watches): (Vec<_>, Vec<_>) = (0..3).map(|_| replica(&alice, &[])).unzip();
    let mut set = vec!["replicas", "club", "--copies", "2", "--set"];
    set.extend(watches.iter().map(|watch| watch.address.as_str()));
    assert_eq!(flags(&alice.ok(&set), "in_use"), [true, true, false]);
    alice.hand("club", &bob);
    alice.ok(&["publish", "club", SECRETS[0], "--wait-confirmed", "100s"]);

    let at_bob = bob.watch(&MONITOR);
    bob.comes_to_read(&SECRETS[..1]);
    let pool = sees_pool(&bob, |pool| !pool[0]["trace"].is_null());
    assert_eq!(column(&pool, "id"), column(&alice.ok(&["replicas", "club"]), "id"));
    let stages = column(pool[0]["trace"]["stages"].as_array().unwrap(), "name");
    assert_eq!(stages, ["select", "probe", "compare", "sync", "decide"]);

    let mut kill = |replica: &Value| {
        let at = watches.iter().position(|watch| watch.address == replica["address"]);
        watches.remove(at.unwrap()).kill();
    };
    kill(&pool[0]);
    let after = sees_pool(&bob, |pool| flags(pool, "in_use") == [false, true, true]);
    assert_eq!(flags(&after, "healthy"), [false, true, true]);
    assert_eq!(after[0]["ailment"], "unreachable");
    assert!(!bob.one(&["status", "club"])["warnings"].to_string().contains("replicas"));
    let id = text(&bob.one(&["publish", "club", SECRETS[1]]), "id");
    eventually("both replicas hold it", || {
        let holders = bob.one(&["holders", "club", &id])["holders"].to_string();
        column(&pool[1..], "id").iter().all(|replica| holders.contains(replica))
    });
    at_bob.stop().says("monitor pass");

    // Alice has not heard that the first is dead, and the one that replaced it is all that is left.
    kill(&pool[1]);
    alice.ok(&["publish", "club", SECRETS[2]]);
    let at_alice = alice.watch(&MONITOR);
    eventually("Alice has Bob's message", || alice.texts("club").len() == 3);
    sees_pool(&alice, |pool| flags(pool, "healthy") == [false, false, true]);
    let warning = "too few healthy replicas";
    assert!(alice.one(&["status", "club"])["warnings"].to_string().contains(warning));
    assert!(alice.run_plain(&["status", "club"]).stdout.concat().contains(warning));
    at_alice.stop();

    watches.remove(0).stop();
    for replica in &replicas {
        assert!(holds_text(&replica.dir(), "club"), "the search finds what is not secret");
        assert!(!SECRETS.iter().any(|secret| holds_text(&replica.dir(), secret)));
    }
}

#[test]
fn a_replicas_folder_can_be_audited_but_not_read() {
    let [alice, bob] = members();
    let (replica, watch) = replica(&alice, &[]);
    alice.ok(&["replicas", "club", "--set", &watch.address, "--copies", "1"]);
    alice.ok(&["publish", "club", "hello"]);
    alice.ok(&["exclude", "club", &bob.id, "--defer", "--wait-confirmed", "100s"]);
    watch.stop();

    let group = replica.one(&["groups"]);
    assert_eq!([&group["member"], &group["replica"]], [false, true]);
    assert_eq!(replica.ok(&["log", "club"]), alice.ok(&["log", "club"]));
    assert_eq!(replica.one(&["verify"])["ok"], true);
    assert_eq!(replica.one(&["status"])["digest"], alice.one(&["status"])["digest"]);
    let brief = replica.run_plain(&["status", "--check"]).exits(3).stdout.concat();
    assert!(brief.contains("replica") && brief.contains("not settled"), "{brief}");
    assert!(replica.run_plain(&["status", "club"]).stdout.concat().contains("is a replica"));
    assert!(replica.run(&["read", "club"]).exits(1).says("no key").stdout.is_empty());
    assert!(replica.ok(&["events", "--type", "message"]).is_empty());
}

#[test]
fn a_replica_over_its_quota_is_unhealthy_and_a_pool_can_be_emptied() {
    let [alice, bob] = members();
    let (replica, watch) = replica(&alice, &["--quota", "16KiB"]);
    let set = |copies| ["replicas", "club", "--set", &watch.address, "--copies", copies];
    alice.run(&set("2")).exits(2).says("copies");
    bob.run(&set("1")).exits(1).says("admin");
    alice.ok(&set("1"));
    alice.ok(&["publish", "club", "small", "--wait-confirmed", "100s"]);

    let _at_alice = alice.watch(&["--monitor-every", "100ms"]);
    alice.ok(&["publish", "club", &"large".repeat(4000)]);
    let pool = sees_pool(&alice, |pool| pool[0]["healthy"] == false);
    assert_eq!((text(&pool[0], "ailment"), &pool[0]["lag"]), ("over-quota".into(), &1.into()));

    let bundle = alice.scratch("bundle");
    alice.ok(&["publish", "club", "next"]);
    alice.ok(&["export", "club", &bundle]);
    let refused = replica.run(&["import", &bundle]).exits(1).says("higher --quota").json();
    assert_eq!([&refused[0]["over_quota"], &refused[0]["past_missing"]], [true, false]);

    assert!(alice.ok(&["replicas", "club", "--clear"]).is_empty());
    assert!(!alice.one(&["status", "club"])["warnings"].to_string().contains("replicas"));
}

#[test]
fn a_receipt_tells_an_author_who_was_away_that_its_message_has_arrived() {
    let [alice, bob] = members();
    let (_replica, at_replica) = replica(&alice, &[]);
    alice.ok(&["replicas", "club", "--set", &at_replica.address, "--copies", "1"]);
    alice.hand("club", &bob);
    let id = text(&alice.one(&["publish", "club", "hello", "--wait-confirmed", "100s"]), "id");

    let _at_bob = bob.watch(&["--receipts"]);
    eventually("Alice hears that Bob holds it", || {
        alice.ok(&["sync", &at_replica.address]);
        alice.one(&["holders", "club", &id])["holders"].to_string().contains(&bob.id)
    });
}
