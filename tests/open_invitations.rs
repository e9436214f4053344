//! Invitations in format 2, which any member redeems and any admin revokes.

use serde_json::json;

use crate::harness::{Peer, column, eventually, text};
use crate::watch::{QUICK, members, replica};

#[test]
fn a_replica_keeps_the_request_until_a_member_comes_by() {
    let ([alice, bob], carol) = (members(), Peer::new());
    let (_replica, at_replica) = replica(&alice, &[]);
    alice.run(&["invite", "club"]).exits(1).says("kinlog replicas");
    alice.ok(&["replicas", "club", "--set", &at_replica.address, "--copies", "1"]);
    alice.ok(&["publish", "club", "history"]);
    let made = alice.run(&["invite", "club", "--role", "reader"]).exits(0);
    let made = made.says("no peer has the invitation yet").json().remove(0);
    assert_eq!(made["delivered"], false);
    let token = text(&made, "token");
    alice.ok(&["sync", &at_replica.address]);

    for is_watched in [false, true] {
        let _watch = is_watched.then(|| carol.watch(&[]));
        let pending = carol.run(&["join", &token]).exits(4).json().remove(0);
        assert_eq!(json!([pending["pending"], pending["member"]]), json!([true, false]));
    }
    let at_bob = bob.watch(&[QUICK, &["--peer", &at_replica.address]].concat());
    eventually("Bob admits her", || bob.one(&["status", "club"])["members"] == 3);
    let joined = carol.one(&["join", &token, "--peer", &at_bob.address]);
    assert_eq!(json!([joined["pending"], joined["member"]]), json!([false, true]));
    assert_eq!(carol.texts("club"), ["history"]);
    assert_eq!(carol.one(&["status", "club"])["role"], "reader");

    let listed = bob.one(&["invite", "list", "club"]);
    let terms = json!([listed["state"], listed["issuer"], listed["role"]]);
    assert_eq!(terms, json!(["spent", alice.id, "reader"]));
    let events = bob.ok(&["events", "--type", "invitation-created,invitation-used"]);
    assert_eq!(column(&events, "invitation"), [&*text(&made, "id"); 2]);
    assert_eq!(column(&events, "by"), [&*alice.id, &bob.id]);
    let mut log = bob.ok(&["log", "club"]);
    log.retain(|entry| entry["invitation"] == made["id"]);
    assert_eq!(column(&log, "kind"), ["invite", "admit"]);

    let _at_alice = alice.watch(&[]);
    eventually("a linked peer takes it", || alice.one(&["invite", "club"])["delivered"] == true);
}

#[test]
fn any_admin_revokes_and_members_who_are_apart_can_overuse() {
    let [alice, bob] = members();
    let [carol, dave] = [(); 2].map(|()| Peer::new());
    alice.ok(&["promote", "club", &bob.id]);
    let at_alice = alice.watch(&["--no-discovery"]);
    let [once, shared] = ["1", "5"].map(|uses| alice.one(&["invite", "club", "--uses", uses]));
    alice.hand("club", &bob);
    carol.ok(&["join", &text(&once, "token")]);
    at_alice.stop();
    let at_bob = bob.watch(&["--no-discovery"]);
    dave.ok(&["join", &text(&once, "token"), "--peer", &at_bob.address]);
    at_bob.stop();

    alice.hand("club", &bob);
    assert_eq!(bob.one(&["events", "--type", "invitation-overused"])["invitation"], once["id"]);
    bob.ok(&["exclude", "club", &dave.id, "--keep-invitations", "--no-sync"]);
    let listed = |peer: &Peer| {
        let lines = peer.ok(&["invite", "list", "club"]);
        Vec::from_iter(lines.iter().map(|it| json!([it["state"], it["overused_by"]])))
    };
    assert_eq!(listed(&bob), [json!(["spent", 1]), json!(["open", 0])]);

    let id = text(&shared, "id");
    carol.run(&["invite", "revoke", &id]).exits(1).says("only an admin can do that: ask kinid1");
    bob.run(&["invite", "revoke", &id]).exits(0).says("no peer has the revocation yet");
    bob.hand("club", &alice);
    assert_eq!(listed(&alice)[1], json!(["revoked", 0]));
    assert_eq!(alice.one(&["events", "--type", "invitation-revoked"])["by"], bob.id);
}

#[test]
fn the_qr_code_is_that_of_the_token() {
    let [alice, _] = members();
    alice.ok(&["account", "create"]);
    let _watch = alice.watch(&[]);
    for args in [&["invite", "club", "--qr"], &["device", "invite", "--qr"]] {
        let mut lines = alice.run_plain(args).exits(0).stdout;
        let token = lines.pop().unwrap().to_uppercase();
        let code = qrcode::QrCode::with_error_correction_level(token, qrcode::EcLevel::L).unwrap();
        let rows = Vec::from_iter(lines.iter().map(|line| Vec::from_iter(line.chars())));
        assert!(rows[0].len() == code.width() + 8 && rows[0].len() <= 80, "{}", rows[0].len());
        for (at, colour) in code.to_colors().into_iter().enumerate() {
            let (x, y) = (at % code.width() + 4, at / code.width() + 4);
            let is_dark = ["█▀", "█▄"][y % 2].contains(rows[y / 2][x]);
            assert_eq!(is_dark, colour == qrcode::Color::Dark);
        }
        assert!(alice.one(args)["qr"].as_array().is_some_and(|lines| lines.len() > 20));
    }
}
