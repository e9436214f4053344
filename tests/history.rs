//! `retention`, `keep`, `erase` and `compact`. Nothing here waits for a message to expire, which takes at
//! least a minute: the simulator covers that.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Peer, column, text};
use crate::metrics;
use crate::watch::{members, replica};

const DAY: u64 = 86_400;
/// The size of a message that shows in the size of a log.
const LARGE: usize = 200_000;

fn publish(peer: &Peer, message: &str) -> String {
    let output = peer.spawn(&["publish", "club", "--lines"]).feed(message.as_bytes());
    text(&output.exits(0).json()[0], "id")
}

fn plain(peer: &Peer, args: &[&str]) -> String {
    peer.run_plain(args).exits(0).stdout.join("\n")
}

#[track_caller]
fn prints(peer: &Peer, args: &[&str], words: &str) {
    let printed = plain(peer, args);
    assert!(printed.contains(words), "{args:?} does not print {words:?}: {printed}");
}

fn log_bytes(peer: &Peer) -> usize {
    fs::metadata(peer.dir().join("log")).unwrap().len() as usize
}

fn of_kind(peer: &Peer, kind: &str) -> Vec<Value> {
    Vec::from_iter(peer.ok(&["log", "club"]).into_iter().filter(|entry| entry["kind"] == kind))
}

#[test]
fn a_retention_is_set_shown_and_turned_off() {
    let [alice, bob] = members();
    assert_eq!(alice.one(&["retention", "club"])["retention"], Value::Null);
    bob.run(&["retention", "club", "30d"]).exits(1).says("only an admin");
    for changed in [true, false] {
        let set = alice.one(&["retention", "club", "30d"]);
        assert_eq!((&set["retention"], &set["changed"]), (&json!(30 * DAY), &json!(changed)));
    }
    alice.hand("club", &bob);
    assert_eq!(bob.one(&["status", "club"])["retention"], 30 * DAY);
    for command in ["retention", "status"] {
        prints(&bob, &[command, "club"], "new messages expire after 30 days.");
    }
    alice.run(&["retention", "club", "6m"]).exits(0).says("That is 6 minutes");
    assert_eq!(alice.one(&["retention", "club", "off"])["changed"], true);
    assert_eq!(alice.one(&["status", "club"])["retention"], Value::Null);

    let expected = [json!(30 * DAY), json!(360), Value::Null];
    let events = ["events", "--type", "retention-changed"];
    for objects in [alice.ok(&events), of_kind(&alice, "set-settings")] {
        assert_eq!(Vec::from_iter(objects.iter().map(|it| it["retention"].clone())), expected);
    }
    prints(&alice, &events, "after a change by you, new messages last for good");
    prints(&alice, &["log", "club"], "by you; retention 30 days");
    prints(&alice, &["graph", "club"], "set-settings by you, retention off");
}

#[test]
fn a_newcomer_publishes_a_key_and_then_reads_messages_that_say_when_they_expire() {
    let [alice, bob] = [(); 2].map(|()| Peer::new());
    assert_eq!(alice.one(&["create", "club", "--retention", "1w"])["retention"], 7 * DAY);
    alice.run_plain(&["add", "club", &bob.id]).exits(0).says("published a device key");
    publish(&alice, "fleeting");
    alice.hand("club", &bob);
    bob.run(&["read", "club"]).exits(0).says("`kinlog repair` on both sides");
    prints(&bob, &["status", "club"], "This device lacks it");
    for (from, to) in [(&bob, &alice), (&alice, &bob)] {
        from.ok(&["repair"]);
        from.hand("club", to);
    }
    assert!(!plain(&bob, &["status", "club"]).contains("This device lacks it"));
    let [entry] = of_kind(&bob, "message").try_into().unwrap();
    for object in [bob.one(&["read", "club"]), bob.one(&["events", "--type", "message"]), entry] {
        let [time, expires] = ["time", "expires"]
            .map(|field| humantime::parse_rfc3339(&text(&object, field)).unwrap());
        assert_eq!(expires.duration_since(time).unwrap().as_secs(), 7 * DAY);
    }
}

#[test]
fn an_erased_message_leaves_a_replica_and_never_reaches_a_newcomer() {
    let ([alice, bob], carol) = (members(), Peer::new());
    let (replica, watch) = replica(&alice, &[]);
    alice.ok(&["replicas", "club", "--set", &watch.address, "--copies", "1"]);
    let [_, regretted, _] = ["before", &"x".repeat(LARGE), "after"].map(|it| publish(&bob, it));
    bob.hand("club", &alice);
    alice.ok(&["add", "club", &carol.id]);
    alice.ok(&["sync", &watch.address]);

    let listed = alice.run_plain(&["read", "club", "--ids"]).exits(0).stdout;
    assert_eq!(listed[1].split(' ').next(), Some(&*regretted));
    assert_eq!(alice.one(&["erase", "club", &regretted, "--wait-confirmed", "100s"])["erased"], 1);
    assert_eq!(alice.one(&["erase", "club", &regretted])["erased"], 0);
    let event = alice.one(&["events", "--type", "message-erased"]);
    assert_eq!([text(&event, "id"), text(&event, "by")], [&*regretted, &alice.id]);
    prints(&alice, &["events"], &format!("message-erased: you erased {regretted}"));

    assert!(log_bytes(&replica) > LARGE);
    let sizes = replica.one(&["compact"]);
    assert!(sizes["after"].as_u64().unwrap() < sizes["before"].as_u64().unwrap(), "{sizes}");
    assert!(log_bytes(&replica) < LARGE / 4);
    let stubs = Vec::from_iter(of_kind(&replica, "message").iter().map(|it| it["stub"] == true));
    assert_eq!(stubs, [false, true, false]);
    let [erase] = of_kind(&replica, "erase").try_into().unwrap();
    assert_eq!([&erase["erases"], &erase["messages"]], [1, 0]);
    prints(&replica, &["log", "club"], "erasing 1 message as admin");
    prints(&replica, &["log", "club"], "; header only");

    carol.ok(&["sync", &watch.address, "--accept-from", &alice.id]);
    for peer in [&alice, &carol] {
        let read = peer.run(&["read", "club"]).exits(0);
        assert_eq!(column(&read.json(), "text"), ["before", "after"]);
        assert_eq!(read.stderr, "", "an erased message is not one that cannot be read");
        assert_eq!(peer.one(&["status", "club"])["missing_entries"], 0);
    }
}

#[test]
fn a_member_erases_its_own_messages_and_an_admin_anyones() {
    let [alice, bob, carol] = members();
    let (alices, bobs) = (publish(&alice, "alice's"), publish(&bob, "bob's"));
    alice.hand("club", &bob);
    for which in [&[&*bobs, &alices][..], &["--from", &alice.id], &["--withdrawn"]] {
        bob.run(&[&["erase", "club"], which].concat()).exits(1).says("none was erased");
    }
    assert_eq!(bob.texts("club").len(), 2);
    assert_eq!(bob.one(&["erase", "club", &bobs])["erased"], 1);

    publish(&bob, "flood 1\nflood 2\nflood 3\n");
    bob.hand("club", &alice);
    alice.ok(&["contact", "add", "bob", &bob.id]);
    assert_eq!(alice.one(&["erase", "club", "--from", "bob"])["erased"], 3);
    assert_eq!(alice.texts("club"), ["alice's"]);

    publish(&carol, "unheard");
    carol.hand("club", &bob);
    alice.ok(&["exclude", "club", &carol.id]);
    alice.hand("club", &bob);
    alice.ok(&["promote", "club", "bob"]);
    alice.hand("club", &bob);
    assert_eq!(column(&bob.ok(&["read", "club", "--withdrawn"]), "text"), ["unheard"]);
    assert_eq!(bob.one(&["erase", "club", "--withdrawn"])["erased"], 1);
    assert_eq!(bob.ok(&["read", "club", "--withdrawn"]), [Value::Null; 0]);
}

#[test]
fn the_commands_run_through_watch_and_a_consumer_keeps_its_place() {
    let alice = Peer::new();
    alice.ok(&["create", "club"]);
    let (_watch, address) = metrics::watch(&alice, &[]);
    let regretted = publish(&alice, &"x".repeat(LARGE));
    let cursor = text(&alice.one(&["events", "--type", "message"]), "cursor");
    alice.ok(&["ack", "--consumer", "ui", &cursor]);
    publish(&alice, "after");
    alice.ok(&["erase", "club", &regretted]);

    fs::write(alice.dir().join("log.damaged-1"), b"what a salvage set aside").unwrap();
    alice.run(&["compact"]).exits(0).says("log.damaged-1 is not compacted");
    assert!(log_bytes(&alice) < LARGE / 4);
    let page = metrics::scrape(&address);
    assert_eq!([page["kinlog_log_rewrites_total"], page["kinlog_clock_off"]], [1.0, 0.0]);
    let events = alice.ok(&["events", "--consumer", "ui"]);
    assert_eq!(column(&events, "type"), ["message", "message-erased", "messages-gone"]);
    assert_eq!(events[0].get("expires"), Some(&Value::Null));
    assert_eq!(events[2]["messages"], 1);
    prints(&alice, &["events"], "a compaction removed 1 message from this node");

    assert_eq!(alice.one(&["keep", "club", "4w"])["keep"], 28 * DAY);
    assert_eq!(alice.one(&["retention", "club", "1y"])["changed"], true);
    prints(&alice, &["status"], "retention 1 year; keeping 28 days of history");
}

#[test]
fn a_limit_on_history_is_this_nodes_alone() {
    let [alice, bob] = members();
    prints(&bob, &["keep", "club"], "this node keeps all history.");
    prints(&bob, &["keep", "club", "36h"], "keeps 36 hours of history. Older messages go");
    bob.hand("club", &alice);
    assert_eq!(bob.one(&["status", "club"])["keep"], 36 * 3600);
    assert_eq!(alice.one(&["status", "club"])["keep"], Value::Null);
    prints(&bob, &["keep", "club", "all"], "asks its peers for what it has dropped");
    assert_eq!(bob.one(&["keep", "club"])["keep"], Value::Null);
}

/// Bob erases Alice's message and compacts, while she demotes him. That withdraws his `erase`.
#[test]
fn a_message_that_nothing_accounts_for_is_reported_until_a_peer_brings_it() {
    let [alice, bob] = members();
    alice.ok(&["promote", "club", &bob.id]);
    let message = publish(&alice, "wanted");
    alice.hand("club", &bob);
    bob.ok(&["erase", "club", &message]);
    bob.ok(&["compact"]);
    alice.ok(&["export", "club", &alice.scratch("earlier")]);
    alice.ok(&["demote", "club", &bob.id]);
    alice.ok(&["export", "club", &alice.scratch("later"), "--since", &alice.scratch("earlier")]);
    bob.ok(&["import", &alice.scratch("later")]);

    assert_eq!(bob.one(&["status", "club"])["missing_entries"], 1);
    prints(&bob, &["status", "club"], "Warning: messages are missing, in at least 1 entry.");
    bob.run(&["read", "club"]).exits(0).says("At least 1 message cannot be read: missing");
    prints(&bob, &["log", "club"], "erasing 1 message as admin; withdrawn");

    bob.ok(&["sync", &alice.watch(&[]).address]);
    assert_eq!(bob.one(&["status", "club"])["missing_entries"], 0);
    assert_eq!(bob.texts("club"), ["wanted"]);
}
