//! Looking after a node: backups, forgetting, a lost device, checks with a grace, and small
//! bundles.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Peer, Process, column, text};
use crate::watch::members;

#[test]
fn a_backup_is_whole_while_watch_takes_publishes() {
    let [alice, _bob] = members();
    let watch = alice.watch(&[]);
    let mut publish = alice.spawn(&["publish", "club", "--lines"]);
    let mut input = publish.stdin();
    let done = AtomicBool::new(false);
    let mut copies = Vec::new();
    let mut durable = 0;
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..20_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                input.write_all(format!("{n}\n").as_bytes()).unwrap();
                thread::yield_now();
            }
        });
        for round in 0..3 {
            for _ in 0..100 {
                publish.next();
                durable += 1;
            }
            let copy = alice.scratch(&format!("copy-{round}"));
            assert_eq!(alice.one(&["backup", &copy])["identity"], true);
            copies.push((copy, durable));
        }
        done.store(true, Ordering::Relaxed);
    });
    drop(input);
    publish.finish().exits(0);
    alice.run(&["backup", &copies[0].0]).exits(1).says("holds other files");
    watch.stop();

    for (copy, durable) in copies {
        let run = |args: &[&str]| {
            Process::spawn(&[&["--json", "--dir", &copy], args].concat()).finish().exits(0).json()
        };
        assert_eq!(run(&["id"])[0]["id"], alice.id);
        assert_eq!(run(&["verify"])[0]["ok"], true);
        let texts = column(&run(&["read", "club"]), "text");
        assert!(texts.len() >= durable);
        assert!(texts.iter().enumerate().all(|(n, text)| *text == n.to_string()));
    }
}

#[test]
fn forgetting_a_group_leaves_a_consumer_where_it_was() {
    for is_watched in [false, true] {
        let [alice, bob] = members();
        let kept = text(&bob.one(&["create", "kept"]), "group");
        bob.ok(&["publish", "kept", "seen"]);
        alice.ok(&["exclude", "club", &bob.id]);
        let watch = is_watched.then(|| bob.watch(&[]));
        bob.run(&["forget", "club"]).exits(1).says("still a member");
        alice.hand("club", &bob);
        let seen = bob.ok(&["events", "--consumer", "ui"]).pop().unwrap();
        assert_ne!(seen["group"], kept);
        bob.ok(&["ack", "--consumer", "ui", &text(&seen, "cursor")]);
        bob.ok(&["publish", "kept", "unseen"]);
        let unseen = bob.ok(&["events", "--consumer", "ui"]);
        let all = bob.ok(&["events", "--group", "kept"]);
        assert_eq!(column(&unseen, "text"), ["unseen"]);

        let forgotten = bob.run(&["forget", "club"]).exits(0);
        assert_eq!((&forgotten.json()[0]["undelivered"], &*forgotten.stderr), (&json!(0), ""));
        assert_eq!(bob.ok(&["events", "--consumer", "ui"]), unseen);
        drop(watch.map(|watch| watch.stop()));
        assert_eq!(bob.ok(&["events"]), all);
        assert_eq!(column(&bob.ok(&["groups", "--excluded"]), "name"), ["kept"]);
    }
}

#[test]
fn forgetting_warns_if_nobody_has_heard_of_the_leaving() {
    let [_alice, bob] = members();
    bob.ok(&["leave", "club"]);
    let forgotten = bob.run(&["forget", "club"]).exits(0).says("warning: 1 entry of yours");
    assert_eq!(forgotten.says("have an admin exclude").json()[0]["undelivered"], 1);
    assert!(bob.ok(&["groups", "--excluded"]).is_empty());
}

#[test]
fn forgetting_twice_spares_a_group_with_a_longer_name() {
    let alice = Peer::new();
    for name in ["family", "family-2024"] {
        alice.ok(&["create", name]);
        alice.ok(&["leave", name]);
    }
    assert!(!alice.run(&["forget", "family"]).exits(0).stderr.contains("admin"));
    alice.run(&["forget", "family"]).exits(1).says("whole name");
    assert_eq!(column(&alice.ok(&["groups", "--excluded"]), "name"), ["family-2024"]);
}

#[test]
fn forgetting_takes_no_name_that_two_groups_have() {
    let alice = Peer::new();
    let stranger = Peer::new();
    let own = text(&alice.one(&["create", "club"]), "group");
    alice.ok(&["leave", "club"]);
    stranger.ok(&["create", "club"]);
    let bundle = stranger.scratch("bundle");
    stranger.ok(&["export", "club", &bundle]);
    alice.ok(&["import", &bundle]);
    alice.run(&["forget", "club"]).exits(1).says("one of these ids");
    alice.ok(&["forget", &own]);
    alice.run(&["forget", "kingroup1"]).exits(1).says("no group here has an id that starts so");
    assert_eq!(alice.ok(&["groups", "--excluded"]).len(), 1);
}

#[test]
fn excluding_from_all_groups_goes_past_a_failure_and_can_be_run_again() {
    let [alice, bob, lost] = members();
    for name in ["attic", "other", "zoo"] {
        bob.ok(&["create", name]);
    }
    bob.ok(&["add", "attic", &lost.id]);
    bob.ok(&["add", "zoo", &lost.id]);
    let summary = |lines: Vec<Value>| {
        let row =
            |line: &Value| json!([line["name"], line["ok"], line["excluded"], line["already"]]);
        Value::from_iter(lines.iter().map(row))
    };

    let first = bob.run(&["exclude", "--all-groups", "--defer", &lost.id]);
    assert_eq!(
        summary(first.exits(1).says("\"club\": only an admin").json()),
        json!([["attic", true, 1, 0], ["club", false, null, null], ["zoo", true, 1, 0]])
    );
    bob.run(&["status", "zoo", "--check"]).exits(3);

    alice.ok(&["promote", "club", &bob.id]);
    alice.hand("club", &bob);
    assert_eq!(
        summary(bob.ok(&["exclude", "--all-groups", &lost.id])),
        json!([["attic", true, 0, 1], ["club", true, 1, 0], ["zoo", true, 0, 1]])
    );
    bob.ok(&["status", "--check"]);
}

#[test]
fn excluding_from_all_groups_waits_for_confirmation() {
    let [alice, bob, lost] = members();
    let wait = |limit| alice.run(&["exclude", "--all-groups", &lost.id, "--wait-confirmed", limit]);
    wait("20ms").exits(1).says("\"club\": written");
    let listening = bob.watch(&[]);
    let _dialling = alice.watch(&["--peer", &listening.address]);
    wait("2m").exits(0);
}

#[test]
fn a_grace_passes_only_a_group_that_became_unsettled_recently() {
    let [alice, bob] = members();
    assert_eq!(alice.one(&["status", "club"])["unsettled_since"], Value::Null);
    alice.ok(&["exclude", "club", &bob.id, "--defer"]);
    let forgiven = alice.one(&["status", "club", "--check", "--grace", "1h"]);
    assert_eq!(forgiven["settled"], false);
    // Each command is a restart, and none may start the grace afresh.
    let overdue = alice.run(&["status", "--check", "--grace", "1us"]).exits(3).json();
    assert_eq!(text(&overdue[0], "unsettled_since"), text(&forgiven, "unsettled_since"));
}

#[test]
fn a_bundle_since_another_has_only_what_is_new() {
    let [alice, bob] = members();
    let bundle = alice.scratch("bundle");
    alice.ok(&["export", "club", &bundle]);
    let mut watch = None;
    for message in ["direct", "through watch"] {
        alice.ok(&["publish", "club", message]);
        assert_eq!(alice.one(&["export", "club", &bundle, "--since", &bundle])["entries"], 1);
        assert_eq!(bob.one(&["import", &bundle])["taken"], 1);
        watch.get_or_insert_with(|| alice.watch(&[]));
    }
    assert_eq!(bob.texts("club"), ["direct", "through watch"]);
}

#[test]
fn a_bundle_that_skips_another_fails_until_that_is_imported() {
    for is_watched in [false, true] {
        let [alice, bob] = members();
        let _watch = is_watched.then(|| bob.watch(&[]));
        let [first, second, third] = ["1", "2", "3"].map(|name| alice.scratch(name));
        alice.ok(&["export", "club", &first]);
        for (earlier, bundle) in [(&first, &second), (&second, &third)] {
            alice.ok(&["publish", "club", "hello"]);
            alice.ok(&["export", "club", bundle, "--since", earlier]);
        }
        let early = bob.run(&["import", &third]).exits(1).says("import the earlier bundle");
        assert_eq!(early.json()[0]["past_missing"], true);
        for bundle in [&first, &second, &third] {
            assert_eq!(bob.one(&["import", bundle])["past_missing"], false);
        }
        assert_eq!(bob.texts("club").len(), 2);
    }
}

#[test]
fn the_bundles_of_an_excluded_member_are_ignored_and_not_called_incomplete() {
    let [alice, bob] = members();
    alice.ok(&["exclude", "club", &bob.id]);
    let [first, second] = ["1", "2"].map(|name| bob.scratch(name));
    for since in [&[&first[..]][..], &[&second, "--since", &first]] {
        bob.ok(&["publish", "club", "unheard"]);
        bob.ok(&[&["export", "club"], since].concat());
        let imported = alice
            .run(&["import", since[0]])
            .exits(0)
            .says("written by someone who has been excluded");
        assert_eq!(imported.json()[0]["past_missing"], false);
    }
}

#[test]
fn withdrawn_messages_are_read_separately() {
    let [alice, bob, carol] = members();
    alice.ok(&["publish", "club", "stays"]);
    carol.ok(&["publish", "club", "first to go"]);
    alice.hand("club", &carol);
    let dave = Peer::new();
    alice.ok(&["add", "club", &dave.id]);
    alice.hand("club", &dave);
    dave.ok(&["publish", "club", "second to go"]);
    carol.hand("club", &bob);
    dave.hand("club", &bob);
    alice.ok(&["exclude", "club", &carol.id]);
    alice.hand("club", &bob);
    assert_eq!(column(&bob.ok(&["read", "club", "--withdrawn"]), "text"), ["first to go"]);

    let mut follower = bob.spawn(&["read", "club", "--withdrawn", "--follow"]);
    assert_eq!(follower.next()["text"], "first to go");
    alice.ok(&["exclude", "club", &dave.id]);
    alice.hand("club", &bob);
    assert_eq!(follower.next()["text"], "second to go");
    assert!(follower.stop(Signal::TERM).exits(0).stdout.is_empty());
    assert_eq!(bob.texts("club"), ["stays"]);
}
