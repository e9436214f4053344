//! Members on loopback: an exclusion that its admin does not live to finish, presence, and peers.

use serde_json::Value;

use crate::harness::{Peer, column, eventually, text};
use crate::watch::members;

fn in_state(state: &str) -> impl Fn(&Value) -> bool {
    move |peer| peer["state"] == state
}

/// ```text
/// alice ──> bob <── carol
///            ^
///           dave
/// ```
#[test]
fn members_finish_a_dead_admins_exclusion_and_the_excluded_gets_nothing_more() {
    let [alice, bob, carol, dave] = members();
    let timeouts = ["--timeout-low", "1500ms", "--timeout-high", "3s"];
    let at_bob = bob.watch(&timeouts);
    let dialling = [&timeouts[..], &["--peer", &at_bob.address]].concat();
    let at_carol = carol.watch(&dialling);
    let at_dave = dave.watch(&dialling);
    let at_alice = alice.watch(&["--no-recovery", "--peer", &at_bob.address]);
    alice.ok(&["publish", "club", "for all"]);
    carol.comes_to_read(&["for all"]);
    bob.sees_online(&[&alice, &bob, &carol, &dave]);

    // The admin gets as far as the `exclude-member`, and no further.
    assert_eq!(alice.one(&["exclude", "club", &carol.id, "--defer"])["settled"], false);
    let status = |peer: &Peer| peer.one(&["status", "club"]);
    eventually("the exclusion gets out", || status(&bob)["members"] == 3);
    at_alice.kill();
    alice.run(&["status", "club", "--check"]).exits(3);

    eventually("the members finish it", || {
        let [bob, dave] = [&bob, &dave].map(status);
        bob["settled"] == true && dave["settled"] == true && bob["digest"] == dave["digest"]
    });
    dave.ok(&["publish", "club", "not for carol"]);
    bob.comes_to_read(&["for all", "not for carol"]);

    let refused = carol.sees_peer(&bob, in_state("refused"));
    assert!(text(&refused, "refused").contains("out of the group"), "{refused}");
    eventually("the excluded is told", || status(&carol)["member"] == false);
    // A whole round on the open link shows that nothing more is on its way.
    assert_eq!(carol.one(&["sync", &at_bob.address])["taken"], 0);
    let kinds = column(&carol.ok(&["log", "club"]), "kind");
    let held = |kind: &str| kinds.iter().filter(|held| *held == kind).count();
    assert_eq!(["exclude-member", "epoch-init", "message"].map(held), [1; 3], "{kinds:?}");
    assert_eq!(carol.texts("club"), ["for all"]);
    carol.run(&["publish", "club", "still here"]).exits(1).says("not a member");
    bob.sees_peer(&carol, in_state("refused"));

    let _back = alice.watch(&["--no-recovery"]);
    alice.comes_to_read(&["for all", "not for carol"]);
    alice.ok(&["status", "club", "--check"]);

    let [carols, daves, bobs] = [at_carol, at_dave, at_bob].map(|watch| watch.stop());
    assert!(!carols.stderr.contains("repair") && !carols.stderr.contains("the peer ended"));
    let bobs = bobs.says("dangling exclusion seen").says("repair timer armed");
    assert!([&bobs, &daves].iter().any(|log| log.stderr.contains("repair made")));
    for log in [bobs.stderr, daves.stderr] {
        let ended = log.contains("repair made") || log.contains("repair called off");
        assert_eq!(log.contains("repair timer armed"), ended, "{log}");
    }
}

/// ```text
/// alice ──> bob <── carol
/// ```
#[test]
fn presence_passes_through_a_middle_node_and_changes_no_roster() {
    let [alice, bob, carol] = members();
    let log = alice.ok(&["log", "club"]);
    // Bob passes no addresses on, so the other two cannot dial each other.
    let at_bob = bob.watch(&["--no-discovery"]);
    let _at_alice = alice.watch(&["--peer", &at_bob.address]);
    alice.sees_online(&[&alice, &bob]);
    let at_carol = carol.watch(&["--peer", &at_bob.address]);
    for peer in [&alice, &bob, &carol] {
        peer.sees_online(&[&alice, &bob, &carol]);
    }
    at_carol.stop();
    alice.sees_online(&[&alice, &bob]);
    carol.sees_online(&[&carol]);

    let _at_carol = carol.watch(&[]);
    alice.sees_online(&[&alice, &bob, &carol]);
    at_bob.kill();
    alice.sees_online(&[&alice]);
    carol.sees_online(&[&carol]);
    assert_eq!(alice.ok(&["members", "club"]).len(), 3);
    assert_eq!(alice.ok(&["log", "club"]), log);
}

#[test]
fn members_who_knew_only_a_middle_node_go_on_without_it() {
    let [alice, bob, carol] = members();
    let at_bob = bob.watch(&[]);
    let _ends = [&alice, &carol].map(|end| end.watch(&["--peer", &at_bob.address]));
    let is_linked = |status: Value| {
        let peers = status["peers"].as_array().unwrap().iter();
        peers
            .filter(|peer| peer["state"] == "connected" && peer["addresses"][0].is_string())
            .count()
            == 2
    };
    eventually("the two ends are linked", || is_linked(alice.one(&["status", "club"])));
    at_bob.kill();
    alice.sees_online(&[&alice, &carol]);
}

#[test]
fn status_shows_a_peers_state_and_lag_also_once_it_has_gone() {
    let [alice, bob] = members();
    assert_eq!(alice.one(&["status", "club"])["peers"], serde_json::json!([]));
    let at_alice = alice.watch(&[]);
    let at_bob = bob.watch(&["--peer", &at_alice.address]);
    alice.ok(&["publish", "club", "one"]);
    let peer = alice.sees_peer(&bob, |peer| peer["state"] == "connected" && peer["lag"] == 0);
    assert!(peer["last_seen"].is_string() && peer["refused"].is_null(), "{peer}");

    at_bob.stop();
    alice.sees_peer(&bob, in_state("offline"));
    alice.ok(&["publish", "club", "two"]);
    alice.ok(&["publish", "club", "three"]);
    let gone = alice.sees_peer(&bob, in_state("offline"));
    assert!(gone["lag"] == 2 && gone["last_seen"].is_string(), "{gone}");
    at_alice.stop();
    assert_eq!(alice.sees_peer(&bob, in_state("offline")), gone);
}

#[test]
fn sync_exchanges_once_with_each_address_and_remembers_none() {
    let [alice, bob, carol] = members();
    for (peer, message) in [(&alice, "a"), (&bob, "b"), (&carol, "c")] {
        peer.ok(&["publish", "club", message]);
    }
    let at_alice = alice.watch(&[]);
    let at_bob = bob.watch(&[]);
    let synced = carol.ok(&["sync", &at_alice.address, &at_bob.address]);
    assert_eq!(column(&synced, "id").len(), 2);
    assert_eq!(carol.texts("club").len(), 3);
    // What it sent is durable when it exits.
    at_alice.kill();
    assert!(alice.texts("club").contains(&"c".to_owned()));
    assert_eq!(carol.one(&["sync", &at_bob.address])["taken"], 0);
    assert!(carol.ok(&["peers"]).is_empty());

    let impostor = at_bob.address.replace(&bob.id, &alice.id);
    carol.run(&["sync", &impostor]).exits(1).says("did not prove to be");
    carol.run(&["sync", "127.0.0.1:1"]).exits(2).says("an address is ID@HOST:PORT");

    let stranger = Peer::new();
    assert_eq!(stranger.one(&["sync", &at_bob.address])["taken"], 0);
    assert!(stranger.ok(&["groups"]).is_empty() && stranger.ok(&["invites"]).is_empty());
}

#[test]
fn an_address_is_remembered_until_it_is_removed() {
    let [alice, bob] = members();
    let at_alice = alice.watch(&[]);
    bob.watch(&["--peer", &at_alice.address]).kill();
    assert_eq!(column(&bob.ok(&["peers"]), "address"), [&*at_alice.address]);

    alice.ok(&["publish", "club", "one"]);
    let at_bob = bob.watch(&[]);
    bob.comes_to_read(&["one"]);
    bob.ok(&["peers", "remove", &alice.id]);
    bob.sees_online(&[&bob]);
    at_bob.stop();
    assert!(bob.ok(&["peers"]).is_empty());
    bob.run(&["peers", "remove", &alice.id]).exits(1).says("no address is remembered");
}
