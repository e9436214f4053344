//! `events`, `ack` and `consumers`.

use std::fs;
use std::io::Write;

use rand::RngExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Peer, Process, club, column, seeded, text};

/// The next line that is not a heartbeat.
#[track_caller]
fn next_event(follower: &mut Process) -> Value {
    loop {
        let line = follower.next();
        if line["type"] != "heartbeat" {
            return line;
        }
    }
}

fn of_type(events: &[Value], wanted: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == wanted).cloned().collect()
}

#[test]
fn a_consumer_sees_each_event_once_across_six_kills_and_a_deleted_index() {
    let [alice, _, carol] = club();
    let mut rng = seeded();
    let mut seen = Vec::new();
    let before = alice.ok(&["events"]);
    for round in 0..6 {
        // In turn, `watch` has the folder, and the consumer itself.
        let watch = (round % 2 == 0).then(|| alice.watch(&[]));
        let mut consumer = alice.spawn(&["events", "--consumer", "app", "--follow"]);
        seen.push(next_event(&mut consumer));
        match round {
            1 => drop(alice.ok(&["exclude", "club", &carol.id])),
            4 => drop(alice.ok(&["rotate", "club"])),
            _ => {}
        }
        let mut publisher = alice.spawn(&["publish", "club", "--lines"]);
        let mut input = publisher.stdin();
        for n in 0..30 {
            writeln!(input, "{round}.{n}").unwrap();
            publisher.next();
        }
        seen.extend((0..rng.random_range(10..25)).map(|_| next_event(&mut consumer)));
        alice.ok(&["ack", "--consumer", "app", &text(seen.last().unwrap(), "cursor")]);

        // The kill finds events printed but not acked, and messages on their way to the disk.
        next_event(&mut consumer);
        input.write_all("in flight\n".repeat(50).as_bytes()).unwrap();
        watch.map(|watch| watch.kill());
        consumer.kill();
        publisher.kill();
        if round == 3 {
            fs::remove_dir_all(alice.dir().join("index")).unwrap();
        }
    }
    seen.extend(alice.ok(&["events", "--consumer", "app"]));

    assert_eq!(seen[..before.len()], before);
    assert_eq!(seen, alice.ok(&["events", "--consumer", "another"]));
    assert_eq!(seen, alice.without_index().ok(&["events"]));
    assert_eq!(
        column(&of_type(&seen, "message"), "id"),
        column(&alice.ok(&["read", "club"]), "id")
    );
    let mut cursors = column(&seen, "cursor");
    cursors.sort();
    cursors.dedup();
    assert_eq!(cursors.len(), seen.len());
}

#[test]
fn events_have_their_fields_and_no_text_reaches_the_terminal_raw() {
    let [alice, bob, carol] = club();
    alice
        .spawn(&["publish", "club", "--lines"])
        .feed(b"\"a\"\\\x1b[2J\xe2\x80\xae\n\xff\n")
        .exits(0);
    alice.ok(&["promote", "club", &bob.id]);
    alice.ok(&["exclude", "club", &carol.id]);
    let events = alice.ok(&["events"]);
    let status = alice.one(&["status", "club"]);
    assert!(events.iter().all(|event| event["group"] == status["group"]));
    let last = |wanted| of_type(&events, wanted).pop().unwrap();
    for (wanted, who) in [("role-changed", &bob), ("member-excluded", &carol)] {
        assert_eq!([&last(wanted)["who"], &last(wanted)["by"]], [&who.id, &alice.id]);
    }
    assert_eq!(last("unsettled")["reason"], "excluded");
    assert_eq!(last("epoch-changed")["epoch"], status["epoch"]);
    assert_eq!(last("settled")["epoch"], status["epoch"]);

    let mut messages = of_type(&events, "message");
    for message in &mut messages {
        let fields = message.as_object_mut().unwrap();
        fields.retain(|name, _| !["cursor", "type", "group"].contains(&name.as_str()));
    }
    assert_eq!(messages, alice.ok(&["read", "club"]));
    for run in [Peer::run, Peer::run_plain] {
        let lines = run(&alice, &["events"]).exits(0).stdout;
        assert_eq!(lines.len(), events.len());
        assert!(!lines.concat().contains(['\x1b', '\u{202e}']));
    }
}

#[test]
fn consumers_start_where_asked_and_can_be_filtered_listed_and_removed() {
    let alice = Peer::new();
    for group in ["club", "choir"] {
        alice.ok(&["create", group]);
        alice.ok(&["publish", group, group]);
    }
    assert!(alice.ok(&["events", "--consumer", "late", "--from", "now"]).is_empty());
    alice.ok(&["publish", "club", "new"]);
    let texts = |args: &[&str]| {
        column(&alice.ok(&[&["events", "--type", "message"], args].concat()), "text")
    };
    assert_eq!(texts(&["--consumer", "late", "--from", "now"]), ["new"]);
    assert_eq!(texts(&["--consumer", "late", "--from", "beginning"]), ["club", "choir", "new"]);
    assert_eq!(texts(&["--group", "club"]), ["club", "new"]);

    let cursors = column(&alice.ok(&["events", "--type", "message"]), "cursor");
    assert_eq!(texts(&["--from", &cursors[0]]), ["choir", "new"]);
    for cursor in [&cursors[1], &cursors[0]] {
        assert_eq!(alice.one(&["ack", "--consumer", "ui", cursor])["cursor"], cursors[1]);
        assert_eq!(texts(&["--consumer", "ui"]), ["new"]);
    }
    assert_eq!(column(&alice.ok(&["consumers"]), "consumer"), ["late", "ui"]);
    alice.ok(&["consumers", "remove", "ui"]);
    alice.run(&["consumers", "remove", "ui"]).exits(1).says("no consumer");
    assert_eq!(texts(&["--consumer", "ui"]).len(), 3);
    alice.run(&["events", "--type", "gossip"]).exits(2).says("member-added");
}

#[test]
fn a_cursor_from_elsewhere_or_from_beyond_the_end_is_refused() {
    let [alice, bob, _] = club();
    let backup = alice.without_index();
    alice.ok(&["publish", "club", "after the backup"]);
    let cursor = text(alice.ok(&["events"]).last().unwrap(), "cursor");
    for (peer, words) in [(&bob, "another node's folder"), (&backup, "restored")] {
        peer.run(&["events", "--consumer", "ui", "--from", &cursor]).exits(1).says(words);
        peer.run(&["ack", "--consumer", "ui", &cursor]).exits(1).says(words);
        assert!(peer.ok(&["consumers"]).is_empty());
    }
    alice.run(&["ack", "--consumer", "ui", &cursor[..30]]).exits(1).says("copy all");
    alice
        .run(&["events", "--from", "yesterday"])
        .exits(2)
        .says("expected `beginning`, `now` or a cursor");
}

#[test]
fn a_follower_has_a_heartbeat_and_goes_on_through_a_watch_that_starts_later() {
    let [alice, _, _] = club();
    alice.ok(&["publish", "club", "old"]);
    let mut follower = alice.spawn(&["events", "--follow", "--from", "now", "--heartbeat", "50ms"]);
    let group = &alice.one(&["groups"])["group"];
    let entries = alice.ok(&["log", "club"]).len();
    let heights = json!([{ "group": group, "membership": entries - 1, "messages": 1 }]);
    assert_eq!(follower.next(), json!({ "type": "heartbeat", "heights": heights }));

    let _watch = alice.watch(&[]);
    alice.ok(&["publish", "club", "new"]);
    assert_eq!(next_event(&mut follower)["text"], "new");
    assert_eq!(follower.next()["heights"][0]["messages"], 2);
    follower.stop(Signal::TERM).exits(0);
}
