//! Joining a group over the network: by a token, or by a peer's offer.

use crate::harness::{Peer, column, eventually, text};
use crate::watch::{Watch, members};

/// A listening admin of `club`, which has one message.
fn host() -> (Peer, Watch) {
    let alice = Peer::new();
    alice.ok(&["create", "club"]);
    alice.ok(&["publish", "club", "before"]);
    let watch = alice.watch(&[]);
    (alice, watch)
}

#[track_caller]
fn token(admin: &Peer, terms: &[&str]) -> String {
    text(&admin.one(&[&["invite", "club"], terms].concat()), "token")
}

#[track_caller]
fn refused(peer: &Peer, token: &str, words: &str) {
    peer.run(&["join", token]).exits(1).says(words);
}

#[test]
fn join_returns_with_the_history_readable_with_or_without_a_watch() {
    let (alice, watch) = host();
    let [bob, carol] = [(); 2].map(|()| Peer::new());
    let token = token(&alice, &["--uses", "2"]);
    let group = alice.one(&["status", "club"])["group"].clone();
    let _at_carol = carol.watch(&[]);
    // Joining again costs no use.
    for peer in [&bob, &bob, &carol] {
        assert_eq!(peer.one(&["join", &token])["group"], group);
        assert_eq!(peer.texts("club"), ["before"]);
        assert_eq!(column(&peer.ok(&["peers"]), "address"), [&*watch.address]);
    }
    assert_eq!(column(&alice.ok(&["invite", "list", "club"]), "state"), ["spent"]);
    alice.ok(&["publish", "club", "after"]);
    carol.comes_to_read(&["before", "after"]);
    assert!(!watch.stop().stderr.contains(&token));
}

#[test]
fn each_refusal_of_a_token_has_its_own_message_also_after_a_kill() {
    let (alice, watch) = host();
    let [bob, carol] = [(); 2].map(|()| Peer::new());
    let [spent, expired, open] = [&[][..], &["--expires", "1ms"], &[]].map(|t| token(&alice, t));
    let revoked = alice.one(&["invite", "club"]);
    alice.ok(&["invite", "revoke", &text(&revoked, "id")]);
    bob.ok(&["join", &spent]);

    let address = watch.kill();
    refused(&carol, &open, "out of reach");
    alice.run(&["invite", "club"]).exits(1).says("no address");
    let _watch = alice.watch_at(&address, &[]);
    refused(&carol, &spent, "used up");
    refused(&carol, &expired, "expired");
    refused(&carol, &text(&revoked, "token"), "revoked");
    refused(&carol, &open[..open.len() - 3], "mistyped or cut short");
    bob.run(&["invite", "club"]).exits(1).says("only an admin");

    alice.ok(&["promote", "club", &bob.id]);
    alice.ok(&["demote", "club", &alice.id]);
    refused(&carol, &open, "no longer an admin");
    assert!(carol.ok(&["groups"]).is_empty() && carol.ok(&["peers"]).is_empty());
    assert_eq!(alice.one(&["status", "club"])["members"], 2);
}

#[test]
fn the_excluded_come_back_only_with_a_new_token_even_before_they_have_heard() {
    let (alice, _watch) = host();
    let [bob, alias] = [(); 2].map(|()| Peer::new());
    let shared = token(&alice, &["--uses", "5"]);
    let spare = token(&alice, &[]);
    bob.ok(&["join", &shared]);
    let unaware = bob.without_index();
    alice.ok(&["exclude", "club", &bob.id]);
    alice.ok(&["publish", "club", "after"]);
    refused(&bob, &spare, "was excluded after");
    refused(&alias, &shared, "ended when someone was excluded");

    assert_eq!(unaware.one(&["status", "club"])["member"], true);
    unaware.ok(&["join", &token(&alice, &[])]);
    assert_eq!(unaware.texts("club"), ["before", "after"]);
    unaware.ok(&["status", "club", "--check"]);
}

#[test]
fn an_offered_group_waits_to_be_accepted_or_declined() {
    let (alice, at_alice) = host();
    let bob = Peer::new();
    let at_bob = bob.watch(&["--peer", &at_alice.address]);
    let spam = text(&alice.one(&["create", "spam"]), "group");
    for group in ["club", "spam"] {
        alice.ok(&["add", group, &bob.id]);
    }
    eventually("both are offered", || bob.ok(&["invites"]).len() == 2);
    assert_eq!(column(&bob.ok(&["invites"]), "by"), [&*alice.id; 2]);
    assert!(bob.ok(&["groups"]).is_empty());

    bob.ok(&["decline", "spam"]);
    assert_eq!(bob.one(&["accept", "club"])["member"], true);
    assert_eq!(bob.texts("club"), ["before"]);
    bob.run(&["accept", "no such group"]).exits(1).says("kinlog invites");

    // The refusal outlives the link and the process, until it is taken back.
    at_bob.kill();
    bob.ok(&["sync", &at_alice.address]);
    assert!(bob.ok(&["invites"]).is_empty());
    assert_eq!(column(&bob.ok(&["groups"]), "name"), ["club"]);
    assert_eq!(bob.one(&["accept", &spam])["member"], true);
}

#[test]
fn accept_from_joins_at_once_and_only_for_those_named() {
    let [alice, bob] = members();
    let carol = Peer::new();
    carol.ok(&["contact", "add", "alice", &alice.id]);
    alice.ok(&["add", "club", &carol.id]);
    alice.ok(&["publish", "club", "welcome"]);
    // Alice signed the addition, and it is Bob who brings it, with a group of his own.
    alice.hand("club", &bob);
    bob.ok(&["create", "other"]);
    bob.ok(&["add", "other", &carol.id]);

    let at_carol = carol.watch(&["--accept-from", "alice"]);
    let _at_bob = bob.watch(&["--peer", &at_carol.address]);
    carol.comes_to_read(&["welcome"]);
    eventually("the other is offered", || column(&carol.ok(&["invites"]), "name") == ["other"]);
    assert_eq!(column(&carol.ok(&["groups"]), "name"), ["club"]);
}

#[test]
fn adding_again_asks_again_and_a_withdrawn_invite_is_named() {
    let (alice, watch) = host();
    let bob = Peer::new();
    alice.ok(&["add", "club", &bob.id]);
    bob.ok(&["sync", &watch.address]);
    bob.ok(&["decline", "club"]);
    alice.sees_peer(&bob, |peer| peer["refused"].is_string());
    alice.run(&["add", "club", &bob.id]).exits(0).says("asked again");
    bob.ok(&["sync", &watch.address]);
    assert_eq!(column(&bob.ok(&["invites"]), "name"), ["club"]);

    alice.ok(&["exclude", "club", &bob.id]);
    bob.run(&["accept", "club"]).exits(1).says("has since been excluded");
}

#[test]
fn a_plain_member_is_told_who_the_admins_are() {
    let [alice, bob] = members();
    let admins = crate::harness::ids(7);
    let add = ["add", "club", "--admin"].into_iter().chain(admins.iter().map(String::as_str));
    alice.ok(&Vec::from_iter(add));
    alice.hand("club", &bob);
    bob.ok(&["contact", "add", "zoe", &admins[6]]);
    for args in [
        &["invite", "club"][..],
        &["add", "club", "zoe"],
        &["promote", "club", "zoe"],
        &["demote", "club", "zoe"],
        &["exclude", "club", "zoe"],
        &["exclude", "--all-groups", "zoe"],
        &["replicas", "club", "--set", &format!("{}@127.0.0.1:9", admins[0]), "--copies", "1"],
    ] {
        bob.run(args).exits(1).says(&format!("ask zoe, {}…", &alice.id[..16])).says("or 4 more");
    }
}
