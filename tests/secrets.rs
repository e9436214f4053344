//! `--identity-file`: a node whose secret key is not in its folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::tempdir;

use crate::harness::{Peer, Process, column, text};

/// A peer, and the file to which its secret key has been moved.
fn with_key_elsewhere() -> (Peer, String) {
    let peer = Peer::new();
    let key = peer.scratch("key");
    fs::rename(peer.dir().join("identity"), &key).unwrap();
    (peer, key)
}

/// Whether any file under a path has these bytes in it.
pub(crate) fn holds(path: &Path, secret: &[u8]) -> bool {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().any(|entry| holds(&entry.unwrap().path(), secret));
    }
    path.is_file() && fs::read(path).unwrap().windows(secret.len()).any(|bytes| bytes == secret)
}

#[test]
fn a_new_key_is_private_and_never_in_the_folder() {
    let root = tempdir().unwrap();
    let [dir, key] = ["node", "key"].map(|name| root.path().join(name));
    let flags =
        ["--json", "--dir", dir.to_str().unwrap(), "--identity-file", key.to_str().unwrap()];
    let run = |args: &[&str]| Process::spawn(&[&flags, args].concat()).finish().exits(0).json();
    let id = text(&run(&["init"])[0], "id");
    run(&["create", "club"]);
    run(&["publish", "club", "hello"]);
    run(&["verify", "--salvage"]);
    assert_eq!(fs::metadata(&key).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!holds(&dir, fs::read(&key).unwrap().trim_ascii()));

    let mut command = Command::new(env!("CARGO_BIN_EXE_kinlog"));
    let output =
        command.arg("id").env("KINLOG_DIR", &dir).env("KINLOG_IDENTITY_FILE", &key).output();
    assert_eq!(output.unwrap().stdout.trim_ascii(), id.as_bytes());
}

#[test]
fn a_folder_opens_with_its_own_key_only() {
    let (alice, key) = with_key_elsewhere();
    let (_bob, other) = with_key_elsewhere();
    let missing = alice.scratch("mistyped");
    alice.ok(&["create", "club", "--identity-file", &key]);
    alice.run(&["groups", "--identity-file", &other]).exits(1).says("the folder belongs to");
    alice.run(&["groups", "--identity-file", &missing]).exits(1).says("is missing");
    assert!(!Path::new(&missing).exists() && !alice.dir().join("identity").exists());

    alice.run(&["export", "club", &key]).exits(1).says("secret key");
    assert_eq!(column(&alice.ok(&["groups", "--identity-file", &key]), "name"), ["club"]);
}

#[test]
fn identity_file_is_suggested_only_if_no_key_is_there_and_none_was_named() {
    const HINT: &str = "name it with --identity-file";
    let (alice, _) = with_key_elsewhere();
    for args in [&["groups"][..], &["watch"], &["events", "--follow"], &["verify", "--salvage"]] {
        alice.run(args).exits(1).says("`identity` file is missing").says(HINT);
        alice.run_plain(args).exits(1).says(HINT);
    }

    let named = alice.run(&["groups", "--identity-file", &alice.scratch("mistyped")]);
    assert!(!named.exits(1).says("mistyped is missing").stderr.contains(HINT));
    fs::write(alice.dir().join("identity"), "not a key").unwrap();
    assert!(!alice.run(&["groups"]).exits(1).says("is damaged").stderr.contains(HINT));
}

#[test]
fn watch_refuses_a_caller_who_means_another_identity() {
    let (alice, key) = with_key_elsewhere();
    let (_bob, other) = with_key_elsewhere();
    let watch = alice.watch(&["--identity-file", &key]);
    alice.ok(&["create", "club", "--identity-file", &key]);
    let refused = alice.run(&["publish", "club", "not mine", "--identity-file", &other]);
    refused.exits(1).says("another identity");
    alice.ok(&["publish", "club", "mine"]);
    assert_eq!(alice.texts("club"), ["mine"]);
    watch.stop();

    let mut follower = alice.spawn(&["read", "club", "--follow", "--identity-file", &key]);
    assert_eq!(follower.next()["text"], "mine");
    follower.stop(Signal::TERM).exits(0);
}

#[test]
fn a_key_in_the_wrong_place_is_refused_and_not_repeated() {
    let alice = Peer::new();
    let (_bob, key) = with_key_elsewhere();
    alice.ok(&["create", "club"]);
    let secret = fs::read_to_string(&key).unwrap().trim().to_owned();
    for (args, code, words) in [
        (&["add", "club", "--from-file", &key][..], 1, "is a secret key"),
        (&["add", "club", &secret], 1, "is a secret key"),
        (&["contact", "add", "bob", &secret], 1, "is a secret key"),
        (&["id", "--identity-file", &secret], 2, "this is the key itself"),
        (&["import", &secret], 1, "cannot read"),
        (&["read", &secret], 1, "is the id of a secret key"),
        (&["sync", &format!("{secret}@127.0.0.1:9")], 2, "invalid value"),
    ] {
        let output = alice.run(args).exits(code).says(words);
        assert!(!format!("{:?} {}", output.stdout, output.stderr).contains(&secret[10..30]));
    }
}

#[test]
fn a_key_from_a_pipe_serves_a_command_that_opens_the_folder_twice() {
    let (alice, key) = with_key_elsewhere();
    let verify = alice.spawn(&["verify", "--salvage", "--identity-file", "/dev/stdin"]);
    assert_eq!(verify.feed(&fs::read(key).unwrap()).exits(0).json()[0]["ok"], true);
}

#[test]
fn a_backup_says_that_the_key_is_not_in_it() {
    let (alice, key) = with_key_elsewhere();
    let copy = alice.scratch("copy");
    let backup = alice.run(&["backup", &copy, "--identity-file", &key]);
    assert_eq!(backup.exits(0).says("keep a copy of the key").json()[0]["identity"], false);
    assert!(!holds(Path::new(&copy), fs::read(&key).unwrap().trim_ascii()));
    let id = Process::spawn(&["--dir", &copy, "--identity-file", &key, "id"]).finish();
    assert_eq!(id.exits(0).stdout, [alice.id]);
}
