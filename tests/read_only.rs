//! Commands on a folder that cannot be written to.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::Command;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::harness::Peer;
use crate::watch::members;

/// Takes away the right to write to a peer's folder, until it is dropped.
struct WriteProtection<'a>(&'a Peer);

impl<'a> WriteProtection<'a> {
    fn on(peer: &'a Peer) -> Self {
        // Root's programs would ignore the permissions. For any other user this fails, and is not needed.
        let _ = remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE);
        chmod(peer, "a-w");
        Self(peer)
    }
}

impl Drop for WriteProtection<'_> {
    fn drop(&mut self) {
        chmod(self.0, "u+w");
    }
}

fn chmod(peer: &Peer, mode: &str) {
    assert!(Command::new("chmod").args(["-R", mode]).arg(peer.dir()).status().unwrap().success());
}

#[test]
fn commands_that_only_read_print_the_same_on_a_read_only_folder() {
    let [alice, bob] = members();
    let message = crate::harness::text(&alice.one(&["publish", "club", "hello"]), "id");
    alice.ok(&["contact", "add", "bob", &bob.id]);
    let commands: &[&[&str]] = &[
        &["id"],
        &["contact", "list"],
        &["groups"],
        &["members", "club"],
        &["status", "--check"],
        &["read", "club"],
        &["holders", "club", &message],
        &["events"],
        &["consumers"],
        &["replicas", "club"],
        &["peers"],
        &["invites"],
        &["log", "club"],
        &["graph", "club"],
        &["verify"],
    ];
    let outputs = || Vec::from_iter(commands.iter().map(|args| alice.run(args).exits(0).stdout));
    let writable = outputs();

    let _protection = WriteProtection::on(&alice);
    assert_eq!(outputs(), writable);
    alice.ok(&["backup", &alice.scratch("copy")]);
    alice.hand("club", &bob);
    assert_eq!(bob.texts("club"), ["hello"]);
    for args in [&["publish", "club", "more"][..], &["exclude", "club", "bob"], &["create", "x"]] {
        alice.run(args).exits(1).says("open only for reading");
    }
    alice.run(&["sync", &format!("{}@127.0.0.1:9", bob.id)]).exits(1).says("ermission denied");
}

#[test]
fn a_read_only_folder_shows_that_it_has_lost_entries() {
    let [alice, bob] = members();
    let before = fs::read(alice.dir().join("log")).unwrap();
    alice.ok(&["exclude", "club", &bob.id]);
    fs::write(alice.dir().join("log"), before).unwrap();

    let _protection = WriteProtection::on(&alice);
    alice.run(&["status", "--check"]).exits(3).says("lost entries");
    alice.run(&["verify", "--accept-loss"]).exits(1).says("open only for reading");
}
