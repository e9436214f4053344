//! `--wait-confirmed`, `holders` and `publish --once`.

use serde_json::json;

use crate::harness::{column, text};
use crate::watch::members;

#[test]
fn a_wait_that_runs_out_fails_but_the_entry_is_written_and_is_sent_later() {
    let [alice, bob, carol] = members();
    let mut ids = Vec::new();
    for args in [["publish", "club", "hello"], ["exclude", "club", &carol.id]] {
        let output = alice.run(&[&args[..], &["--wait-confirmed", "100ms"]].concat());
        let [object] = output.exits(1).says("will still be sent").json().try_into().unwrap();
        ids.extend(object["id"].as_str().map(str::to_owned));
    }
    assert!(alice.ok(&["events", "--type", "confirmed"]).is_empty());

    let at_bob = bob.watch(&[]);
    alice.ok(&["sync", &at_bob.address]);
    let log = alice.ok(&["log", "club"]);
    ids.push(text(log.iter().find(|entry| entry["kind"] == "exclude-member").unwrap(), "id"));
    let mut confirmed = column(&alice.ok(&["events", "--type", "confirmed"]), "id");
    confirmed.sort_by(|a, b| b.cmp(a));
    assert_eq!(confirmed, ids);
}

#[test]
fn a_wait_ends_when_a_peer_holds_it_whichever_process_has_the_folder() {
    let [alice, bob, carol] = members();
    let at_bob = bob.watch(&[]);
    let publish = |text| alice.one(&["publish", "club", text, "--wait-confirmed", "100s"]);
    let watch = alice.watch(&["--peer", &at_bob.address]);
    publish("through watch");
    watch.stop();
    publish("alone");
    let mut follower = alice.spawn(&["events", "--follow"]);
    follower.next();
    publish("through a follower");
    follower.kill();
    alice.ok(&["exclude", "club", &carol.id, "--wait-confirmed", "100s"]);

    at_bob.kill();
    assert_eq!(bob.texts("club"), ["through watch", "alone", "through a follower"]);
    assert_eq!(bob.one(&["status", "club"])["members"], 2);
}

#[test]
fn holders_rise_live_and_the_second_confirms_when_two_are_needed() {
    let [alice, bob, carol] = members();
    let id = text(&alice.one(&["publish", "club", "hello"]), "id");
    let at_alice = alice.watch(&["--confirm-after", "2"]);
    let mut holders = alice.spawn(&["holders", "club", &id, "--follow"]);
    assert_eq!(holders.next()["count"], 0);

    bob.ok(&["sync", &at_alice.address]);
    assert_eq!(holders.next(), json!({ "id": id, "count": 1, "holders": [bob.id] }));
    assert!(alice.ok(&["events", "--type", "confirmed"]).is_empty());
    carol.ok(&["sync", &at_alice.address]);
    assert_eq!(holders.next()["count"], 2);
    assert_eq!(alice.spawn(&["events", "--type", "confirmed", "--follow"]).next()["id"], id);
    alice.run(&["holders", "club", &bob.id]).exits(1).says("not a message's id");
}

#[test]
fn a_key_publishes_once() {
    let [alice, _] = members();
    let publish = |text, key| alice.one(&["publish", "club", text, "--once", key]);
    assert_eq!(publish("first", "order 7"), publish("again", "order 7"));
    publish("second", "order 8");
    assert_eq!(alice.texts("club"), ["first", "second"]);
}
