//! The chat, as real processes on loopback.

mod program;

use std::path::Path;

use program::Program;
use tempfile::tempdir;

#[test]
fn the_invited_read_the_history_and_are_seen_to_come_and_go() {
    let dir = tempdir().unwrap();
    let (mut ann, ann_id) = start(dir.path(), "ann", &["--create", "club"]);
    let tag = say(&mut ann, "anyone here?");
    let token = invite(&mut ann);
    assert_eq!(history(&mut ann), ["anyone here?"]);
    assert!(!ann.seen.iter().any(|line| line.ends_with("delivered")), "nobody else holds it yet");

    let (mut bob, bob_id) = start(dir.path(), "bob", &["--join", &token]);
    bob.shows(&format!("{tag} {ann_id}: anyone here?"));
    bob.shows(&format!("* {ann_id} is online"));
    ann.shows(&format!("{tag} delivered"));
    ann.shows(&format!("* {bob_id} joined"));
    ann.shows(&format!("* {bob_id} is online"));

    ann.seen.clear();
    bob.type_in("/quit");
    ann.shows(&format!("* {bob_id} is offline"));
}

#[test]
fn an_erased_message_leaves_everyones_history() {
    let dir = tempdir().unwrap();
    let (mut ann, _) = start(dir.path(), "ann", &["--create", "club"]);
    let (mut bob, _) = start(dir.path(), "bob", &["--join", &invite(&mut ann)]);
    let tag = say(&mut bob, "oops");
    say(&mut bob, "hello");
    ann.shows(": hello");
    bob.type_in(&format!("/erase {tag}"));
    ann.shows(&format!("{tag} erased"));
    assert_eq!(history(&mut ann), ["hello"]);
}

#[test]
fn control_characters_from_others_are_escaped() {
    let dir = tempdir().unwrap();
    let (mut ann, _) = start(dir.path(), "ann", &["--create", "club\u{1b}[2J\n* forged"]);
    let (mut bob, _) = start(dir.path(), "bob", &["--join", &invite(&mut ann)]);
    ann.type_in("né\u{1b}[31m\r\u{9b}\u{202e}e");
    bob.shows(r" in club\u{1b}[2J\n* forged");
    bob.shows(r": né\u{1b}[31m\r\u{9b}\u{202e}e");
}

#[test]
fn an_exclusion_withdraws_what_the_admin_had_not_heard_and_hides_what_follows() {
    let dir = tempdir().unwrap();
    let (mut ann, _) = start(dir.path(), "ann", &["--create", "club"]);
    let (mut bob, _) = start(dir.path(), "bob", &["--join", &invite(&mut ann)]);
    let (mut cat, cat_id) = start(dir.path(), "cat", &["--join", &invite(&mut ann)]);
    let connect_to_bob = format!("/connect {}", bob.shows("* listening at ").1);
    cat.type_in(&connect_to_bob);
    say(&mut cat, "early");
    ann.shows(": early");

    // Ann comes back at another port, and so excludes Cat without having heard her last message.
    ann.kill();
    let late = say(&mut cat, "late");
    bob.shows(": late");
    let (mut ann, _) = start(dir.path(), "ann", &[]);
    ann.type_in(&format!("/exclude {cat_id}"));
    say(&mut ann, "secret");
    ann.type_in(&connect_to_bob);

    bob.shows(&format!("* {cat_id} is out"));
    bob.shows(&format!("{late} withdrawn"));
    bob.shows(": secret");
    assert_eq!(history(&mut bob), ["early", "secret"]);
    cat.shows("* you are out");
    cat.type_in("let me in");
    assert!(cat.shows("error: ").1.contains("not a member"));
    assert_eq!(history(&mut cat), ["early"]);
}

#[test]
fn a_kill_loses_no_message_and_repeats_one_at_most() {
    let dir = tempdir().unwrap();
    let (mut ann, _) = start(dir.path(), "ann", &["--create", "club"]);
    let (mut bob, _) = start(dir.path(), "bob", &["--join", &invite(&mut ann)]);
    let sent = Vec::from_iter((0..100).map(|n| format!("number {n}.")));

    // Bob dies while the first half is arriving, and is away for the second.
    sent[..50].iter().for_each(|text| ann.type_in(text));
    bob.shows(&sent[10]);
    let before = texts(&bob.kill(), "[");
    sent[50..].iter().for_each(|text| ann.type_in(text));
    let (last, _) = ann.shows(&sent[99]);

    let (mut bob, _) = start(dir.path(), "bob", &[]);
    bob.shows(&sent[99]);
    let after = texts(&bob.seen, "[");
    let repeated = usize::from(before.last() == after.first());
    assert_eq!([&before[..], &after[repeated..]].concat(), sent);
    ann.shows(&format!("{} delivered", last.split(' ').next().unwrap()));
}

/// Returns the program, and the name by which it goes.
fn start(dir: &Path, folder: &str, args: &[&str]) -> (Program, String) {
    let mut chat = Program::start(env!("CARGO_BIN_EXE_chat"), &dir.join(folder), args);
    let (_, rest) = chat.shows("* you are ");
    (chat, rest.split(' ').next().unwrap().to_owned())
}

fn invite(admin: &mut Program) -> String {
    admin.seen.retain(|line| !line.contains("privately"));
    admin.type_in("/invite");
    admin.shows("* send this privately: ").1
}

/// Returns the message's tag.
fn say(chat: &mut Program, text: &str) -> String {
    chat.type_in(text);
    chat.shows(&format!(": {text}")).0.split(' ').next().unwrap().to_owned()
}

fn history(chat: &mut Program) -> Vec<String> {
    chat.type_in("/history");
    chat.shows("* end of history");
    texts(&chat.seen, "| [")
}

/// The texts of the messages on the lines that start with `prefix`.
fn texts(lines: &[String], prefix: &str) -> Vec<String> {
    let text = |line: &String| Some(line.strip_prefix(prefix)?.split_once(": ")?.1.to_owned());
    lines.iter().filter_map(text).collect()
}
