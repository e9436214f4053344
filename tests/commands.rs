//! The JSON fields and exit codes on which scripts rely.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};

use crate::harness::{Peer, Process, club, column, ids, text};

/// Objects may gain fields, so only those that are expected are compared.
#[track_caller]
fn assert_fields(object: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "`{field}` of {object}");
    }
}

fn role(peer: &Peer, who: &Peer) -> String {
    let members = peer.ok(&["members", "club", "--all"]);
    text(members.iter().find(|member| member["id"] == who.id).unwrap(), "role")
}

#[test]
fn the_demo_passes_its_own_checks() {
    assert!(!Process::spawn(&["demo"]).finish().exits(0).stdout.is_empty());
}

#[test]
fn an_identity_is_made_once_and_kept_private() {
    let peer = Peer::new();
    for command in ["init", "id"] {
        assert_fields(&peer.one(&[command]), json!({"id": peer.id}));
    }
    assert_ne!(Peer::new().id, peer.id);
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        assert_eq!(fs::metadata(peer.dir().join("identity")).unwrap().mode() & 0o077, 0);
    }
}

#[test]
fn a_contacts_name_stands_for_its_id() {
    let [alice, bob, _] = club();
    alice.ok(&["contact", "add", "bob", &bob.id]);
    assert_fields(&alice.one(&["contact", "list"]), json!({"name": "bob", "id": bob.id}));
    alice.ok(&["promote", "club", "bob"]);
    assert_eq!(role(&alice, &bob), "admin");
    alice.ok(&["contact", "remove", "bob"]);
    assert!(alice.ok(&["contact", "list"]).is_empty());
    alice.run(&["demote", "club", "bob"]).exits(1).says("no contact is named \"bob\"");
}

#[test]
fn a_group_goes_by_its_name_its_id_or_an_unambiguous_prefix() {
    let alice = Peer::new();
    let group = text(&alice.one(&["create", "book club"]), "group");
    let listed = json!({"group": group, "name": "book club", "member": true});
    assert_fields(&alice.one(&["groups"]), listed);
    alice.ok(&["create", "other"]);
    for name in ["book club", &group, &group[..group.len() - 20]] {
        alice.ok(&["publish", name, "hello"]);
    }
    assert_eq!((alice.texts("book club").len(), alice.texts("other").len()), (3, 0));
    assert_eq!(alice.ok(&["status"]).len(), 2);

    alice.run(&["read", "nowhere"]).exits(1).says("no group matches \"nowhere\"");
    alice.ok(&["create", "other"]);
    alice.run(&["read", "other"]).exits(1).says("is ambiguous");
}

#[test]
fn roles_change_and_members_lists_them() {
    let [alice, bob, carol] = club();
    let dave = Peer::new();
    alice.ok(&["add", "club", &dave.id, "--admin"]);
    alice.ok(&["promote", "club", &bob.id]);
    assert_eq!([&bob, &carol, &dave].map(|who| role(&alice, who)), ["admin", "member", "admin"]);
    alice.ok(&["demote", "club", &bob.id]);
    alice.ok(&["exclude", "club", &carol.id]);
    assert_eq!([&bob, &carol].map(|who| role(&alice, who)), ["member", "former"]);

    let members = alice.ok(&["members", "club"]);
    assert_eq!(column(&members, "id"), [&*alice.id, &bob.id, &dave.id]);
    assert!(members.iter().all(|member| member["online"].is_boolean()));

    alice.ok(&["leave", "club"]);
    assert_eq!(role(&alice, &alice), "former");
    assert_fields(&alice.one(&["groups", "--excluded"]), json!({"member": false}));
}

#[test]
fn status_follows_a_deferred_exclusion_to_its_repair() {
    let [alice, bob, carol] = club();
    let first = alice.one(&["status", "club", "--check"]);
    assert_fields(&first, json!({"member": true, "settled": true, "epochs": 1, "members": 3}));

    alice.ok(&["exclude", "club", &carol.id, "--defer"]);
    let dangling = json!({"settled": false, "epoch": null, "epochs": 1, "members": 2});
    assert_fields(&alice.one(&["status", "club"]), dangling.clone());
    assert_fields(&alice.run(&["status", "club", "--check"]).exits(3).json()[0], dangling);

    alice.hand("club", &bob);
    bob.ok(&["repair", "club"]);
    bob.hand("club", &alice);
    let second = alice.one(&["status", "club", "--check"]);
    assert_fields(&second, json!({"settled": true, "epochs": 2}));
    assert_eq!(text(&second, "digest"), text(&bob.one(&["status", "club"]), "digest"));

    bob.ok(&["rotate", "club"]);
    let third = bob.one(&["status", "club", "--check"]);
    for field in ["epoch", "digest"] {
        assert_ne!(text(&first, field), text(&second, field));
        assert_ne!(text(&second, field), text(&third, field));
    }
}

#[test]
fn read_returns_what_was_published() {
    let [alice, ..] = club();
    let mut printed = vec![alice.one(&["publish", "club", "one"])];
    let lines = alice.spawn(&["publish", "club", "--lines"]).feed(b"two\n\xff\xfe\nno newline");
    printed.extend(lines.exits(0).json());

    let read = alice.ok(&["read", "club"]);
    assert_eq!(column(&read, "id"), column(&printed, "id"));
    assert_fields(&read[0], json!({"author": alice.id, "text": "one"}));
    assert!(!read[0]["time"].is_null());
    assert_eq!((&read[2]["base64"], read[2].get("text")), (&json!("//4="), None));
    assert_fields(&read[3], json!({"text": "no newline"}));
    assert_eq!(alice.ok(&["read", "club", "--last", "2"]), read[2..]);
    assert_eq!(alice.ok(&["read", "club", "--last", "9"]), read);
}

#[test]
fn each_line_is_acknowledged_without_waiting_for_the_next() {
    let [alice, ..] = club();
    let mut process = alice.spawn(&["publish", "club", "--lines"]);
    let mut input = process.stdin();
    // The first line is shorter than a byte order mark.
    let printed = ["1\n", "two\n"].map(|line| {
        input.write_all(line.as_bytes()).unwrap();
        process.next()
    });
    process.kill();
    assert_eq!(column(&alice.ok(&["read", "club"]), "id"), column(&printed, "id"));
}

#[test]
fn a_newcomer_reads_history_unless_the_group_is_from_join() {
    let [alice, bob] = [Peer::new(), Peer::new()];
    for (history, readable) in [("shared", &["before", "after"][..]), ("from-join", &["after"])] {
        alice.ok(&["create", history, "--history", history]);
        alice.ok(&["publish", history, "before"]);
        alice.ok(&["add", history, &bob.id]);
        alice.ok(&["publish", history, "after"]);
        alice.hand(history, &bob);
        assert_eq!(bob.texts(history), readable);
    }
}

#[test]
fn an_exclusion_withdraws_unheard_messages_unless_told_to_keep_them() {
    for (flags, shown) in [(&[][..], 0), (&["--keep-messages"], 1)] {
        let [alice, bob, carol] = club();
        alice.hand("club", &carol);
        carol.ok(&["publish", "club", "unheard"]);
        carol.hand("club", &bob);
        alice.ok(&[&["exclude", "club", &carol.id], flags].concat());
        alice.hand("club", &bob);
        assert_eq!(bob.texts("club").len(), shown);
    }
}

#[test]
fn the_excluded_learns_that_it_is_out_and_reads_no_further() {
    let [alice, _, carol] = club();
    alice.ok(&["exclude", "club", &carol.id]);
    alice.ok(&["publish", "club", "secret"]);
    let file = alice.scratch("bundle");
    alice
        .run(&["export", "club", &file, "--for", &ids(1)[0]])
        .exits(1)
        .says("has never been in the group");
    assert!(!fs::exists(&file).unwrap());

    alice.ok(&["export", "club", &file, "--for", &carol.id]);
    carol.ok(&["import", &file]);
    assert_fields(&carol.one(&["status", "club"]), json!({"member": false}));
    assert_eq!(column(&carol.ok(&["log", "club"]), "kind").last().unwrap(), "exclude-member");
    carol.run(&["publish", "club", "hello?"]).exits(1).says("not a member");

    alice.hand("club", &carol);
    assert!(carol.run(&["read", "club"]).exits(0).says("1 message").stdout.is_empty());
}

#[test]
fn log_has_a_line_for_each_entry_and_verify_passes() {
    let [alice, ..] = club();
    let before = alice.ok(&["log", "club"]);
    assert_fields(&before[0], json!({"kind": "create", "author": alice.id}));
    alice.ok(&["publish", "club", "hello"]);
    assert_eq!(alice.ok(&["log", "club"]).len(), before.len() + 1);
    alice.ok(&["verify"]);
}

#[test]
fn a_refusal_exits_with_1_and_wrong_usage_with_2_and_neither_writes() {
    let [alice, bob, carol] = club();
    alice.hand("club", &bob);
    let group = text(&alice.one(&["groups"]), "group");
    let typo = &bob.id[..bob.id.len() - 1];
    let logs = || [&alice, &bob].map(|peer| fs::read(peer.dir().join("log")).unwrap());
    let before = logs();
    let cases: [(&Peer, &[&str], i32, &str); 11] = [
        (&bob, &["exclude", "club", &carol.id], 1, "only an admin"),
        (&alice, &["exclude", "club", &alice.id], 1, "cannot exclude itself"),
        (&alice, &["leave", "club"], 1, "no admin"),
        (&alice, &["add", "club", typo], 1, "mistyped or cut short"),
        (&alice, &["add", "club", &group], 1, "is the id of a group"),
        (&alice, &["import", &alice.scratch("missing")], 1, "cannot read"),
        (&alice, &["frobnicate"], 2, "unrecognized subcommand"),
        (&alice, &["exclude", "club"], 2, "not provided:\n  <WHO>"),
        (&alice, &["publish", "club"], 2, "not provided:\n  <TEXT>"),
        (&alice, &["create", "x", "--history", "none"], 2, "invalid value 'none'"),
        (&alice, &["watch", "--timeout-low", "soon"], 2, "invalid value 'soon'"),
    ];
    for (peer, args, code, words) in cases {
        let output = peer.run(args).exits(code).says(words);
        assert!(output.stdout.is_empty(), "{output:?}");
    }
    assert_eq!(logs(), before);
}

#[test]
fn watch_announces_itself_and_owns_the_folder() {
    let [alice, ..] = club();
    let mut watch = alice.spawn(&["watch"]);
    assert_fields(&watch.next(), json!({"address": null}));
    alice.run(&["watch"]).exits(1).says("in use");
    watch.kill();
    alice.ok(&["status", "club", "--check"]);
}

#[test]
fn watch_names_a_port_that_is_taken() {
    let alice = Peer::new();
    let bob = Peer::new();
    let watch = alice.watch(&[]);
    let taken = watch.address.rsplit('@').next().unwrap();
    bob.run(&["watch", "--listen", taken]).exits(1).says(&format!("cannot listen on {taken}"));
}

#[test]
fn sim_run_names_the_file_and_line_of_a_false_claim() {
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/../../spec/scenarios/01-exclusion.scn");
    let peer = Peer::new();
    peer.run(&["sim", "run", scenario, "--seed", "7"]).exits(0);

    let source = fs::read_to_string(scenario).unwrap();
    let file = peer.scratch("false.scn");
    let claim = source.lines().find(|line| line.contains("cannot-read")).unwrap();
    fs::write(&file, format!("{source}{}\n", claim.replace("cannot-read", "reads"))).unwrap();
    let line = source.lines().count() + 1;
    peer.run(&["sim", "run", &file]).exits(1).says(&format!("false.scn:{line}"));
}

#[test]
fn a_scenario_that_forks_a_log_passes_without_warnings() {
    let peer = Peer::new();
    let file = peer.scratch("fork.scn");
    let story = "peers a b\na create\na add b\na backup\na publish one\nsync\n\
                 a restore\na publish two\nsync\nexpect b reads one two\n";
    fs::write(&file, story).unwrap();
    assert_eq!(peer.run(&["sim", "run", &file]).exits(0).stderr, "");
}
