//! Accounts: the phrase, and linking, removing and recovering devices.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Peer, column, eventually, text};
use crate::secrets::holds;
use crate::watch::{QUICK, Watch, replica};

/// One of BIP-39's own test vectors.
pub(crate) const OTHER_PHRASE: &str =
    "legal winner thank year wave sausage worth useful legal winner thank yellow";

/// The first device of a new account.
pub(crate) struct Owner {
    pub(crate) device: Peer,
    pub(crate) account: String,
    pub(crate) card: String,
    phrase: String,
}

impl Owner {
    pub(crate) fn new() -> Self {
        let device = Peer::new();
        let made = device.one(&["account", "create"]);
        let card = text(&device.one(&["account"]), "card");
        Self { device, account: text(&made, "account"), card, phrase: text(&made, "phrase") }
    }

    /// Links another device, and returns the `watch` that this one needed for that.
    pub(crate) fn link(&self, other: &Peer) -> Watch {
        let watch = self.device.watch(QUICK);
        let token = text(&self.device.one(&["device", "invite"]), "token");
        let joined = other.spawn(&["device", "join", "-"]).feed(token.as_bytes()).exits(0);
        assert_eq!(joined.json()[0]["account"], self.account);
        watch
    }

    /// Asserts that no two neighbouring words of the phrase are in these folders or texts.
    #[track_caller]
    fn assert_secret(&self, folders: &[&Peer], texts: &[&str]) {
        for pair in Vec::from_iter(self.phrase.split(' ')).windows(2).map(|pair| pair.join(" ")) {
            assert!(!folders.iter().any(|peer| holds(&peer.dir(), pair.as_bytes())));
            assert!(!texts.iter().any(|text| text.to_lowercase().contains(&pair)));
        }
    }
}

fn member_ids(peer: &Peer, group: &str) -> Vec<String> {
    column(&peer.ok(&["members", group]), "id")
}

#[test]
fn an_account_is_made_once_and_only_after_its_phrase_has_been_taken() {
    for is_watched in [false, true] {
        let alice = Peer::new();
        alice.ok(&["create", "club"]);
        let watch = is_watched.then(|| alice.watch(&[]));
        let warnings = || alice.one(&["status", "club"])["warnings"].clone();
        assert_eq!(warnings(), json!(["only one admin", "the only admin has no recovery key"]));

        let mut unseen = Command::new(env!("CARGO_BIN_EXE_kinlog"));
        unseen.arg("--dir").arg(alice.dir()).args(["account", "create"]);
        let unseen = unseen.stdout(fs::File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(unseen.status.code(), Some(1));
        alice.run(&["account"]).exits(1).says("kinlog account create");

        let made = alice.run_plain(&["account", "create"]).exits(0).says("on paper");
        let phrase: kinlog::Phrase = made.stdout.join("\n").parse().unwrap();
        assert_eq!(alice.one(&["account"])["account"], phrase.account().to_string());
        assert_eq!(warnings(), json!([]));
        let again = alice.run(&["account", "create"]).exits(1).says("already");
        assert!(again.stdout.is_empty());
        assert_eq!(column(&alice.ok(&["groups"]), "name"), ["club"]);

        let log = watch.map(|watch| watch.stop().stderr).unwrap_or_default();
        let words = Vec::from_iter(phrase.expose_words());
        for pair in words.windows(2).map(|pair| pair.join(" ")) {
            assert!(!holds(&alice.dir(), pair.as_bytes()) && !log.contains(&pair));
        }
    }
}

#[test]
fn a_linked_device_gets_the_groups_and_brings_its_own() {
    let (phone, laptop, stranger) = (Owner::new(), Peer::new(), Peer::new());
    phone.device.ok(&["create", "club"]);
    phone.device.ok(&["publish", "club", "before"]);
    phone.device.run(&["device", "invite"]).exits(1).says("kinlog watch --listen");
    laptop.ok(&["create", "notes"]);

    let watch = phone.device.watch(QUICK);
    let token = text(&phone.device.one(&["device", "invite"]), "token");
    laptop.run(&["join", &token]).exits(1).says("kinlog device join");
    laptop.run(&["device", "join", &token[..token.len() - 2]]).exits(1).says("cut short");
    assert!(!laptop.run(&["read", &token]).exits(1).stderr.contains(&token[10..30]));
    laptop.run(&["device", "join", &token]).exits(0).says("was in already").says("\"notes\"");
    stranger.run(&["device", "join", &token]).exits(1).says("used up");

    assert_eq!(laptop.texts("club"), ["before"]);
    assert_eq!(member_ids(&phone.device, "notes"), [&*laptop.id, &phone.device.id]);
    let devices = laptop.ok(&["device", "list"]);
    let listed = Vec::from_iter(devices.iter().map(|it| json!([it["id"], it["this"]])));
    assert_eq!(listed, [json!([phone.device.id, false]), json!([laptop.id, true])]);
    assert_eq!(column(&laptop.ok(&["members", "club"]), "person"), [&*phone.account; 2]);
    let status = laptop.one(&["status", "club"]);
    assert_eq!(
        json!([status["members"], status["people"], status["role"]]),
        json!([2, 1, "admin"])
    );

    let linked = phone.device.ok(&["events", "--type", "device-linked"]);
    assert_eq!(column(&linked, "who"), [&*phone.device.id, &laptop.id]);
    assert_eq!(column(&linked, "account"), [&*phone.account; 2]);
    let added = phone.device.one(&["events", "--group", "club", "--type", "device-added"]);
    assert_eq!(json!([added["who"], added["person"]]), json!([laptop.id, phone.account]));
    let events = phone.device.run_plain(&["events"]).exits(0).stdout.join("\n");
    assert!(events.contains("(account)  device-linked: you linked"), "{events}");
    assert!(!watch.stop().stderr.contains(&token[10..30]));
}

#[test]
fn a_removal_covers_every_group_and_says_whom_to_ask_where_it_cannot() {
    let (phone, laptop, ann) = (Owner::new(), Peer::new(), Peer::new());
    phone.link(&laptop).stop();
    ann.ok(&["create", "club"]);
    ann.ok(&["add", "club", &phone.card]);
    ann.hand("club", &phone.device);
    phone.device.ok(&["repair"]);
    phone.device.hand("club", &laptop);
    ann.ok(&["create", "old", "--format", "1"]);
    ann.ok(&["add", "old", &phone.device.id, &laptop.id]);
    ann.hand("old", &laptop);
    laptop.ok(&["contact", "add", "ann", &ann.id]);

    let lost = &*phone.device.id;
    laptop.run(&["exclude", "--all-groups", &laptop.id]).exits(1).says("kinlog device remove");
    laptop.run(&["device", "remove", "ann", "--no-sync"]).exits(1).says("kinlog device list");
    let first = laptop.run(&["device", "remove", lost, "--no-sync"]).exits(0);
    let first = first.says("not binding").says("ask ann").says(&format!("{}  this", laptop.id));
    let fields =
        |it: &serde_json::Value| json!([it["name"], it["removed"], it["remaining"], it["binding"]]);
    assert_eq!(
        Vec::from_iter(first.json().iter().map(fields)),
        [json!(["club", [lost], [], false]), json!(["old", [], [lost], false])],
    );
    assert_eq!(member_ids(&laptop, "club"), [&*ann.id, &laptop.id]);
    assert_eq!(laptop.one(&["status", "old"])["removed_devices"], json!([lost]));
    let status = laptop.run_plain(&["status", "old"]).exits(0).stdout.join("\n");
    assert!(status.contains("still a member") && status.contains("ask ann"), "{status}");
    laptop.run(&["device", "remove", &laptop.id]).exits(1).says("with no device");
    for kind in ["device-removed", "device-unlinked"] {
        assert_eq!(laptop.one(&["events", "--type", kind])["who"], lost);
    }

    let watch = laptop.watch(&[]);
    let bind = ["device", "remove", lost, "--no-sync", "--phrase-file", "-"];
    laptop.spawn(&bind).feed(OTHER_PHRASE.as_bytes()).exits(1).says("not this account's phrase");
    let second = laptop.spawn(&bind).feed(phone.phrase.as_bytes()).exits(0);
    assert_eq!(fields(&second.json()[0]), json!(["club", [], [], true]));
    assert!(!second.stderr.contains("not binding"), "{second:?}");
    phone.assert_secret(&[&laptop], &[&format!("{second:?}"), &watch.stop().stderr]);
}

#[test]
fn the_phrase_brings_back_the_role_and_the_history_with_or_without_a_watch() {
    let (old, bob) = (Owner::new(), Peer::new());
    old.device.ok(&["create", "club"]);
    old.device.ok(&["add", "club", &bob.id]);
    old.device.ok(&["publish", "club", "history"]);
    old.device.hand("club", &bob);
    let at_bob = bob.watch(QUICK);
    let file = bob.scratch("phrase");
    let lines = (1..).zip(old.phrase.split(' ')).map(|(n, word)| format!("{n}. {word}\r\n"));
    let typed = format!("\u{feff}Paper copy\r\n{}", String::from_iter(lines).to_uppercase());
    fs::write(&file, Vec::from_iter(typed.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();

    let mut replaced = old.device.id.clone();
    for is_watched in [false, true] {
        let new = Peer::new();
        let early = is_watched.then(|| new.watch(QUICK));
        let recover =
            |file| new.spawn(&["recover", "--phrase-file", file, "--peer", &at_bob.address]);
        recover("-").feed(OTHER_PHRASE.as_bytes()).exits(1).says("no group was found");
        let done = recover(&file).finish().exits(0);
        let line = &done.json()[0];
        assert_eq!(json!([line["name"], line["removed"]]), json!(["club", [replaced]]));
        assert_eq!(member_ids(&bob, "club"), [&*bob.id, &new.id]);

        let watch = early.unwrap_or_else(|| new.watch(QUICK));
        new.comes_to_read(&["history"]);
        assert_eq!(new.one(&["status", "club"])["role"], "admin");
        assert_eq!(new.one(&["account"])["account"], old.account);
        old.assert_secret(&[&new], &[&format!("{done:?}"), &watch.stop().stderr]);
        replaced = new.id.clone();
    }
    old.assert_secret(&[&old.device, &bob], &[&at_bob.stop().stderr]);
}

#[test]
fn a_wrong_phrase_is_named_by_position_and_never_repeated() {
    let alice = Peer::new();
    let typed =
        |words: &str| alice.spawn(&["recover", "--phrase-file", "-"]).feed(words.as_bytes());
    let words = Vec::from_iter(OTHER_PHRASE.split(' '));
    for output in [
        typed(&OTHER_PHRASE.replace("wave", "wavy")).exits(1).says("word 5 "),
        typed(&format!("kinlog backup\n{OTHER_PHRASE}")).exits(1).says("part of a title"),
        typed(&OTHER_PHRASE.replace(" yellow", "")).exits(1).says("this has 11"),
        typed(&OTHER_PHRASE.replace("year wave", "wave year")).exits(1).says("their order"),
        alice.run(&["recover", "--phrase-file", OTHER_PHRASE]).exits(1).says("cannot read"),
        alice.run(&["recover", OTHER_PHRASE]).exits(2).says("never goes on the command line"),
        alice.run(&[&["recover", "--phrase-file"], &words[..]].concat()).exits(2),
    ] {
        let said = format!("{:?} {}", output.stdout, output.stderr);
        assert!(
            !["wav", "legal", "winner", "sausage"].iter().any(|it| said.contains(it)),
            "{said}"
        );
    }
}

#[test]
fn devices_that_never_meet_hear_of_a_removal_through_the_accounts_replica() {
    let (phone, laptop) = (Owner::new(), Peer::new());
    let (_replica, at_replica) = replica(&phone.device, &[]);
    let set = ["account", "replicas", "--set", &at_replica.address, "--copies"];
    phone.device.run(&[&set[..], &["2"]].concat()).exits(2).says("--copies");
    phone.device.ok(&[&set[..], &["1"]].concat());
    let (tablet, watch) = (Peer::new(), phone.link(&laptop));
    tablet.ok(&["device", "join", &text(&phone.device.one(&["device", "invite"]), "token")]);
    watch.stop();
    assert_eq!(column(&laptop.ok(&["account", "replicas"]), "address"), [&*at_replica.address]);

    phone.device.ok(&["device", "remove", &tablet.id, "--no-sync"]);
    phone.device.ok(&["sync", &at_replica.address]);
    let _at_laptop = laptop.watch(&[]);
    eventually("the laptop hears of it", || {
        !laptop.ok(&["events", "--type", "device-unlinked"]).is_empty()
    });
    assert_eq!(column(&laptop.ok(&["device", "list"]), "id"), [&*phone.device.id, &laptop.id]);
}
