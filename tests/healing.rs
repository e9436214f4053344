//! `heal`, and the file `keys`: in backups, lost, damaged, and under `verify`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Peer, club, column};

/// Alice, and Bob, who has healed between her messages "before" and "after".
fn healed_club() -> (Peer, Peer) {
    let [alice, bob, _] = club();
    alice.ok(&["publish", "club", "before"]);
    alice.hand("club", &bob);
    assert_eq!(bob.one(&["heal", "club"])["ok"], true);
    bob.hand("club", &alice);
    alice.ok(&["publish", "club", "after"]);
    alice.hand("club", &bob);
    assert_eq!(bob.texts("club"), ["before", "after"]);
    (alice, bob)
}

/// A peer that runs on a backup of another.
fn backup_of(peer: &Peer) -> Peer {
    let copy = Peer::new();
    fs::remove_dir_all(copy.dir()).unwrap();
    assert_eq!(peer.one(&["backup", copy.dir().to_str().unwrap()])["keys"], true);
    copy
}

#[test]
fn a_backup_reads_on_until_the_next_healing() {
    let (alice, bob) = healed_club();
    let copy = backup_of(&bob);
    for folder in [bob.dir(), copy.dir()] {
        assert_eq!(fs::metadata(folder.join("keys")).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(copy.one(&["verify"])["device_keys"], 1);

    bob.ok(&["heal"]);
    bob.hand("club", &alice);
    alice.ok(&["publish", "club", "secret"]);
    alice.hand("club", &copy);
    assert_eq!(copy.texts("club"), ["before", "after"]);
    assert_eq!(copy.one(&["status", "club"])["faults"][0], "key-lost");
}

#[test]
fn a_lost_or_damaged_key_file_is_reported_and_mended_by_a_repair() {
    for is_lost in [true, false] {
        let (alice, bob) = healed_club();
        let keys = bob.dir().join("keys");
        let mut damaged = fs::read(&keys).unwrap();
        *damaged.last_mut().unwrap() ^= 1;
        if is_lost { fs::remove_file(&keys) } else { fs::write(&keys, &damaged) }.unwrap();

        bob.run(&["status", "--check"]).exits(3);
        bob.run(&["verify"]).exits(1).says("`kinlog repair`");
        bob.ok(&["repair"]);
        assert_eq!(fs::read(bob.dir().join("keys.damaged-1")).ok(), (!is_lost).then_some(damaged));
        bob.ok(&["verify"]);

        bob.hand("club", &alice);
        alice.ok(&["repair"]);
        alice.hand("club", &bob);
        bob.run(&["status", "--check"]).exits(0);
        assert_eq!(bob.texts("club"), ["before", "after"]);
        let kinds = column(&bob.ok(&["events"]), "type");
        assert_eq!(kinds.iter().filter(|kind| *kind == "message").count(), 2);
    }
}

#[test]
fn a_secret_that_the_file_has_twice_does_not_stand_in_for_a_new_one() {
    let (_, bob) = healed_club();
    let file = fs::read(bob.dir().join("keys")).unwrap();
    fs::write(bob.dir().join("keys"), [&file[..], &file[16..]].concat()).unwrap();
    bob.ok(&["heal"]);
    assert_eq!(bob.one(&["verify"])["device_keys"], 2);
}

#[test]
fn a_group_in_format_1_fails_the_command_and_stops_no_other() {
    let alice = Peer::new();
    alice.ok(&["create", "archive", "--format", "1"]);
    alice.ok(&["create", "club"]);
    let lines = alice.run(&["heal"]).exits(1).says("kinlog upgrade").json();
    assert_eq!(column(&lines, "name"), ["archive", "club"]);
    assert_eq!((&lines[0]["ok"], &lines[1]["ok"]), (&false.into(), &true.into()));
}

#[test]
fn something_else_that_is_named_keys_is_never_lost() {
    let [alice, ..] = club();
    let keys = alice.dir().join("keys");
    fs::create_dir(&keys).unwrap();
    alice.ok(&["verify"]);
    alice.run(&["heal"]).exits(1).says("`keys`");
    assert!(!column(&alice.ok(&["log", "club"]), "kind").contains(&"device-key".to_owned()));

    fs::remove_dir(&keys).unwrap();
    fs::write(&keys, "front door: under the mat").unwrap();
    assert_eq!(alice.one(&["verify"])["keys_rewritten"], false);
    alice.ok(&["heal"]);
    assert_eq!(fs::read(alice.dir().join("keys.damaged-1")).unwrap(), b"front door: under the mat");
}
