//! People in a group: cards, readers, messages as an admin, renaming, restoring and upgrading.

use std::fs;

use serde_json::{Value, json};

use crate::accounts::Owner;
use crate::harness::{Peer, Process, column, text};
use crate::watch::members;

fn fields(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

fn plain(peer: &Peer, args: &[&str]) -> String {
    peer.run_plain(args).exits(0).stdout.join("\n")
}

#[test]
fn a_person_is_named_by_a_card_an_account_or_any_device() {
    let (alice, bob, laptop) = (Peer::new(), Owner::new(), Peer::new());
    bob.link(&laptop).stop();
    let laptops_card = text(&laptop.one(&["account"]), "card");
    alice.ok(&["create", "club"]);
    // What `account` prints has the account's id too, which is no device to add.
    let list = alice.scratch("list");
    let printed = plain(&bob.device, &["account"]);
    fs::write(&list, format!("{}\r\n{printed}", bob.device.id).to_uppercase()).unwrap();
    assert_eq!(alice.one(&["add", "club", "--from-file", &list])["added"], 1);
    assert_eq!(column(&alice.ok(&["members", "club"]), "person"), [&*alice.id, &bob.account]);
    alice.run(&["add", "club", &bob.account]).exits(1).says("kinlog account");
    alice.run(&["add", "club", &bob.card[..200]]).exits(1).says("all of the card");

    alice.ok(&["contact", "add", "bob", &bob.account]);
    for (command, who, to, role, changed) in [
        ("promote", &*laptops_card, "admin", "admin", true),
        ("promote", "bob", "member", "admin", false),
        ("demote", &bob.account, "reader", "reader", true),
        ("demote", &bob.card, "member", "reader", false),
        ("promote", &bob.device.id, "member", "member", true),
    ] {
        let done = alice.one(&[command, "club", who, "--to", to]);
        assert_eq!(fields(&done, &["role", "changed"]), json!([role, changed]), "{command} {to}");
    }

    alice.hand("club", &bob.device);
    bob.device.ok(&["repair"]);
    bob.device.hand("club", &laptop);
    laptop.ok(&["publish", "club", "hello"]);
    laptop.hand("club", &alice);
    let message = json!([laptop.id, bob.account, false]);
    for args in [&["read", "club"][..], &["events", "--type", "message"]] {
        assert_eq!(fields(&alice.one(args), &["author", "person", "as_admin"]), message);
    }
    assert!(plain(&alice, &["read", "club"]).ends_with("bob: hello"));
    assert_eq!(plain(&alice, &["members", "club"]).matches("a device of bob").count(), 2);

    assert_eq!(alice.one(&["exclude", "club", "--device", &bob.device.id])["excluded"], 1);
    assert_eq!(column(&alice.ok(&["members", "club"]), "id"), [&*alice.id, &laptop.id]);
    for (who, counts) in [(&*bob.device.id, [1, 0]), ("bob", [0, 1])] {
        let done = alice.one(&["exclude", "club", who]);
        assert_eq!(fields(&done, &["excluded", "already"]), json!(counts));
    }
    alice.ok(&["contact", "add", "old phone", &bob.card]);
    assert_eq!(alice.ok(&["contact", "list"])[1]["account"], bob.account);
    let again = alice.run(&["add", "club", "old phone"]).exits(0).says("may be stolen");
    assert_eq!(again.json()[0]["disowned"], json!([bob.device.id]));
    assert_eq!(alice.one(&["exclude", "--all-groups", &laptops_card])["excluded"], 1);
}

#[test]
fn a_reader_reads_and_is_told_whom_to_ask_in_order_to_publish() {
    let [alice, bob] = [(); 2].map(|()| Peer::new());
    alice.ok(&["create", "club"]);
    alice.ok(&["add", "club", &bob.id, "--role", "reader"]);
    assert_eq!(alice.one(&["add", "club", &bob.id])["already"], 1);
    alice.ok(&["publish", "club", "news"]);
    alice.hand("club", &bob);
    bob.ok(&["contact", "add", "alice", &alice.id]);
    assert_eq!(bob.texts("club"), ["news"]);
    assert_eq!(fields(&bob.one(&["status"]), &["member", "role"]), json!([true, "reader"]));
    assert_eq!(column(&bob.ok(&["members", "club"]), "role"), ["admin", "reader"]);
    assert_eq!(column(&bob.ok(&["events", "--type", "member-added"]), "role"), ["admin", "reader"]);
    assert!(plain(&bob, &["events"]).contains("alice added you, as a reader"));
    for command in ["log", "graph"] {
        assert!(plain(&bob, &[command, "club"]).contains("role reader"));
    }
    for how in ["reply", "--lines"] {
        bob.run(&["publish", "club", how]).exits(1).says("a reader cannot publish: ask alice");
    }
}

#[test]
fn a_demotion_withdraws_messages_and_restoring_brings_back_the_ordinary_ones() {
    let [alice, bob] = members();
    bob.run(&["publish", "club", "--lines", "--as-admin"]).exits(1).says("only an admin");
    alice.ok(&["promote", "club", &bob.id]);
    alice.hand("club", &bob);
    bob.ok(&["publish", "club", "pin", "--as-admin"]);
    bob.hand("club", &alice);
    let _watch = bob.watch(&[]);
    bob.spawn(&["publish", "club", "--lines", "--as-admin"]).feed(b"ban\nmute\n").exits(0);
    bob.ok(&["publish", "club", "chat"]);
    alice.ok(&["demote", "club", &bob.id, "--to", "reader"]);
    bob.hand("club", &alice);
    assert_eq!(alice.texts("club"), ["pin"]);

    assert_eq!(alice.one(&["restore-messages", "club", &bob.id])["restored"], 1);
    alice.hand("club", &bob);
    for peer in [&alice, &bob] {
        let read = peer.ok(&["read", "club"]);
        let read = Vec::from_iter(read.iter().map(|it| fields(it, &["text", "as_admin"])));
        assert_eq!(read, [json!(["pin", true]), json!(["chat", false])]);
    }
    assert!(plain(&bob, &["read", "club"]).contains("you (as admin): pin"));
    assert!(plain(&bob, &["log", "club"]).contains("1 message as admin"));
    assert_eq!(bob.ok(&["events", "--type", "message"])[0]["as_admin"], true);
    bob.run(&["restore-messages", "club", &bob.id]).exits(1).says("only an admin");
}

#[test]
fn a_group_in_format_1_says_how_to_upgrade() {
    let (alice, bob) = (Peer::new(), Owner::new());
    assert_eq!(alice.one(&["create", "club", "--format", "1"])["format"], 1);
    alice.ok(&["add", "club", &bob.device.id]);
    let other = Owner::new();
    let need_it: [&[&str]; 7] = [
        &["rename", "club", "club"],
        &["add", "club", &other.card],
        &["publish", "club", "pin", "--as-admin"],
        &["demote", "club", &bob.device.id, "--to", "reader"],
        &["restore-messages", "club", &bob.device.id],
        &["exclude", "club", "--device", &other.device.id],
        &["exclude", "club", &bob.device.id, "--keep-invitations"],
    ];
    for args in need_it {
        alice.run(args).exits(1).says("run `kinlog upgrade club`");
    }
    alice.hand("club", &bob.device);
    bob.device.run(&["upgrade", "club"]).exits(1).says("only an admin");
    for changed in [true, false] {
        let done = alice.one(&["upgrade", "club"]);
        assert_eq!(fields(&done, &["format", "changed", "old_peers"]), json!([2, changed, []]));
    }
    need_it.iter().for_each(|args| _ = alice.ok(args));
    assert_eq!(alice.one(&["status", "club"])["format"], 2);
    assert_eq!(alice.one(&["events", "--type", "upgraded"])["by"], alice.id);
}

#[test]
fn a_new_name_shows_everywhere_and_stays_text() {
    const NAME: &str = "x\"; void \u{1b}[2J\n<b>\\N";
    let [alice, bob] = members();
    let group = text(&alice.one(&["rename", "club", NAME]), "group");
    alice.run(&["read", "club"]).exits(1).says("no group matches");
    alice.hand("x", &bob);
    for args in [&["groups"][..], &["status"], &["events", "--type", "renamed"]] {
        assert_eq!(bob.one(args)["name"], NAME);
    }
    let log = bob.scratch("node/log");
    let replay =
        |flags: &[&str]| Process::spawn(&[&["replay", &log], flags].concat()).finish().exits(0);
    assert_eq!(fields(&replay(&["--json"]).json()[0], &["name", "format"]), json!([NAME, 2]));
    for entries in [bob.ok(&["log", &group]), replay(&["--json", "--log"]).json()] {
        let named = entries.iter().filter(|entry| entry["name"].is_string());
        let named = Vec::from_iter(named.map(|entry| fields(entry, &["kind", "name"])));
        assert_eq!(named, [json!(["create", "club"]), json!(["set-settings", NAME])]);
    }

    let escaped = r#"name "x\"; void \u{1b}[2J\n<b>\\N""#;
    let graph = plain(&bob, &["graph", &group]);
    assert!(graph.contains("create \"club\""), "{graph}");
    for shown in [graph, plain(&bob, &["log", &group]), replay(&["--log"]).stdout.join("\n")] {
        assert!(shown.contains(escaped), "{shown}");
    }
    assert!(!plain(&bob, &["events"]).contains('\x1b'));
    assert!(!plain(&bob, &["graph", &group, "--format", "mermaid"]).contains("<b>"));
    let dot = plain(&bob, &["graph", &group, "--format", "dot"]);
    assert!(dot.contains(r#"name \"x\\\"; void \\u{1b}[2J\\n<b>\\\\N\""#), "{dot}");
}
