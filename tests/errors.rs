//! The messages for the commonest mistakes. `snapshots/errors.txt` has each command, and its
//! answer.
//!
//! To add a case, add its `$` line there, run this with `KINLOG_WRITE_SNAPSHOTS=1`, and read the
//! difference.

use std::fmt::Write;
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::damage::export_malformed;
use crate::harness::{Peer, ids, text};
use crate::watch::{Watch, members, replica};

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/snapshots/errors.txt");

#[test]
fn errors_say_what_failed_and_what_to_try() {
    let [alice, bob] = members();
    let (root, mut words) = prepare(&alice, &bob);
    let (replica, _watch) = replica_too_small_for(&alice.scratch("large.bundle"));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let taken = socket.local_addr().unwrap();
    words.extend([
        ("FULL_REPLICA", replica.dir().to_str().unwrap().to_owned()),
        ("TAKEN_PORT", taken.to_string()),
        ("IN_USE", UdpSocket::bind(taken).unwrap_err().to_string()),
    ]);
    let expected = fs::read_to_string(SNAPSHOT).unwrap();
    let mut actual = String::new();
    for line in expected.lines() {
        if line.starts_with('#') {
            writeln!(actual, "{line}").unwrap();
        } else if let Some(command) = line.strip_prefix("$ kinlog") {
            writeln!(actual, "{line}\n{}", run(command, Path::new(&root), &words)).unwrap();
        }
    }
    if env::var_os("KINLOG_WRITE_SNAPSHOTS").is_some() {
        return fs::write(SNAPSHOT, actual.trim_end().to_owned() + "\n").unwrap();
    }
    for (actual, expected) in actual.trim_end().split("\n$ ").zip(expected.trim_end().split("\n$ "))
    {
        assert_eq!(actual, expected, "if this is meant, run again with KINLOG_WRITE_SNAPSHOTS=1");
    }
}

/// Makes the files that the cases name. Returns their folder, and what each word in capitals means.
fn prepare(alice: &Peer, bob: &Peer) -> (String, Vec<(&'static str, String)>) {
    let file = |name: &str, bytes: &[u8]| fs::write(alice.scratch(name), bytes).unwrap();
    let stranger = ids(1).remove(0);
    let (start, last) = stranger.split_at(stranger.len() - 1);
    let mistyped = format!("{start}{}", if last == "q" { "p" } else { "q" });
    alice.ok(&["contact", "add", "bob", &bob.id]);
    alice.ok(&["create", "chess"]);
    alice.ok(&["export", "chess", &alice.scratch("chess.bundle")]);
    let bundle = fs::read(alice.scratch("chess.bundle")).unwrap();
    alice.ok(&["publish", "chess", "e4"]);
    let [earlier, later] = ["chess.bundle", "later.bundle"].map(|name| alice.scratch(name));
    alice.ok(&["export", "chess", &later, "--since", &earlier]);
    fs::create_dir_all(alice.scratch("website/index")).unwrap();
    file("cut.bundle", &bundle[..bundle.len() - 20]);
    file("notes.txt", b"Buy milk, and ring the library about Friday.\n");
    file("list.txt", format!("{stranger}\n{mistyped}\n").as_bytes());
    file("long-line.txt", &vec![b'x'; (1 << 20) + 1]);
    bob.ok(&["backup", &alice.scratch("bob")]);
    export_malformed(alice, &alice.scratch("malformed.bundle"));
    for name in ["keyless", "damaged", "logless"] {
        alice.ok(&["backup", &alice.scratch(name)]);
    }
    fs::remove_file(alice.scratch("keyless/identity")).unwrap();
    fs::remove_file(alice.scratch("logless/log")).unwrap();
    file("damaged/log", b"These are not the bytes that a log starts with, nor anything like them.");
    let pool = ids(65).into_iter().map(|id| format!("{id}@127.0.0.1:9"));
    let words = vec![
        ("ALICE", alice.id.clone()),
        ("STRANGER", stranger),
        ("MISTYPED", mistyped),
        ("CLUB_ID", text(&alice.one(&["status", "club"]), "group")),
        ("LONG_TEXT", "na-".repeat(700)),
        ("65_ADDRESSES", Vec::from_iter(pool).join(" ")),
    ];
    (alice.scratch(""), words)
}

/// Starts a replica, and writes a bundle of its group that is larger than its quota.
fn replica_too_small_for(bundle: &str) -> (Peer, Watch) {
    let admin = Peer::new();
    let (replica, watch) = replica(&admin, &["--quota", "16KiB"]);
    admin.ok(&["create", "zoo"]);
    admin.ok(&["replicas", "zoo", "--set", &watch.address, "--copies", "1"]);
    admin.ok(&["publish", "zoo", "small", "--wait-confirmed", "100s"]);
    admin.ok(&["publish", "zoo", &"large".repeat(4000)]);
    admin.ok(&["export", "zoo", bundle]);
    (replica, watch)
}

/// Runs a command on Alice's folder, unless it names another. `< FILE` is its standard input.
fn run(command: &str, root: &Path, words: &[(&str, String)]) -> String {
    let line =
        words.iter().fold(command.to_owned(), |line, (word, value)| line.replace(word, value));
    let (line, input) = match line.split_once(" < ") {
        Some((line, file)) => (line, fs::File::open(root.join(file)).unwrap().into()),
        None => (&*line, Stdio::null()),
    };
    let mut kinlog = Command::new(env!("CARGO_BIN_EXE_kinlog"));
    kinlog.current_dir(root).env("KINLOG_DIR", "node").env_remove("KINLOG_IDENTITY_FILE");
    let output = kinlog.args(line.split_whitespace()).stdin(input).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "`kinlog{command}` is no mistake: {said}");
    let said = words.iter().fold(said, |said, (word, value)| said.replace(value, word));
    let lines = Vec::from_iter(said.lines().filter(|line| !line.is_empty()).map(without_ids));
    format!("{}\n[exit {}]\n", lines.join("\n"), output.status.code().unwrap())
}

fn without_ids(line: &str) -> String {
    let mask = |word: &str| match word.split_once('1') {
        Some((kind, rest)) if kind.starts_with("kin") && rest.len() > 9 => {
            format!("{kind}1...{}", rest.trim_start_matches(char::is_alphanumeric))
        }
        _ => word.to_owned(),
    };
    line.split_inclusive(|c: char| !c.is_alphanumeric()).map(mask).collect()
}
