//! The notebook's program, as real processes on loopback. With the feature `photos` they are on iroh.

use std::path::Path;

use tempfile::tempdir;

use crate::program::Program;

#[test]
fn a_team_meets_and_moderates_and_excludes() {
    let dir = tempdir().unwrap();
    let mut ann = start(dir.path(), "ann", &["create", "otters\u{1b}[2J\n* forged"]);
    ann.type_in("/name Ann");
    let tag = write(&mut ann, "anyone here?");
    ann.type_in(&format!("/delivered {tag}"));
    ann.shows(&format!("{tag} delivered to nobody yet"));
    assert!(!ann.seen.iter().any(|line| line.ends_with("sent")), "nobody else holds it yet");

    let mut bob = start(dir.path(), "bob", &["join", &token(&mut ann, "/invite")]);
    assert!(ann.seen.iter().any(|line| line.contains("█▀▀▀▀▀█")), "a QR code's corner");
    bob.shows(r" in otters\u{1b}[2J\n* forged");
    bob.shows(&format!("{tag} Ann: anyone here?"));
    bob.type_in("/name Bob");
    ann.shows(" is online");
    ann.shows(" is called Bob");
    ann.shows(&format!("{tag} sent"));
    ann.type_in(&format!("/delivered {tag}"));
    ann.shows(&format!("{tag} delivered to Bob"));

    let rude = write(&mut bob, "oops");
    bob.type_in("né\u{1b}[31m\r\u{9b}\u{202e}e");
    let (odd, _) = ann.shows(r" Bob: né\u{1b}[31m\r\u{9b}\u{202e}e");
    ann.type_in(&format!("/erase {rude}\n/erase {odd}\n/pin {tag}\n/rename Otter survey"));
    bob.shows(&format!("{rude} erased"));
    bob.shows(&format!("{odd} erased"));
    bob.shows(&format!("Ann pinned {tag}"));
    bob.shows("* the title is Otter survey");
    bob.type_in("/quit");
    ann.shows(" is offline");

    // Each is away while the other acts, so Ann excludes Bob without having heard his last note.
    ann.kill();
    let mut bob = start(dir.path(), "bob", &[]);
    let late = write(&mut bob, "late");
    bob.kill();
    let mut ann = start(dir.path(), "ann", &[]);
    ann.type_in("/exclude bob");
    write(&mut ann, "secret");
    let mut bob = start(dir.path(), "bob", &[]);
    bob.type_in(&format!("/connect {}", ann.shows("* listening at ").1));
    bob.shows("* this device is out");
    bob.shows(&format!("{late} withdrawn"));
    bob.type_in("let me in\n/notes");
    assert!(bob.shows("error: ").1.contains("not a member"));
    bob.shows("* end of notes");
    assert_eq!(texts(&bob.seen, "| ["), ["anyone here?"]);
}

#[test]
fn a_kill_loses_no_note_and_repeats_one_at_most() {
    let dir = tempdir().unwrap();
    let mut phone = start(dir.path(), "phone", &["create", "otters"]);
    let mut laptop = start(dir.path(), "laptop", &["link", &token(&mut phone, "/link")]);
    let sent = Vec::from_iter((0..100).map(|n| format!("number {n}.")));

    // The laptop dies while the first half is arriving, and is away for the second.
    sent[..50].iter().for_each(|text| phone.type_in(text));
    laptop.shows(&sent[10]);
    let before = texts(&laptop.kill(), "[");
    sent[50..].iter().for_each(|text| phone.type_in(text));
    let (last, _) = phone.shows(&sent[99]);

    let mut laptop = start(dir.path(), "laptop", &[]);
    laptop.shows(&sent[99]);
    let after = texts(&laptop.seen, "[");
    let repeated = usize::from(before.last() == after.first());
    assert_eq!([&before[..], &after[repeated..]].concat(), sent);
    phone.shows(&format!("{} sent", last.split(' ').next().unwrap()));

    let device = phone.shows("* you are ").1.split(' ').nth(2).unwrap().to_owned();
    laptop.type_in(&format!("/lost {device} {}", phone.shows("* your phrase: ").1));
    phone.shows("* this device is out");
}

#[cfg(feature = "photos")]
#[test]
fn a_photo_goes_from_file_to_file_and_leaves_the_disk_with_its_note() {
    let dir = tempdir().unwrap();
    let [taken, saved] = ["taken.jpg", "saved.jpg"].map(|name| dir.path().join(name));
    std::fs::write(&taken, crate::photos::picture(3 << 20)).unwrap();
    let mut ann = start(dir.path(), "ann", &["create", "otters"]);
    let mut bob = start(dir.path(), "bob", &["join", &token(&mut ann, "/invite reader")]);
    ann.type_in(&format!("/photo {} A holt.", taken.display()));
    let line = bob.shows(" with a photo: A holt.").0;
    let tag = line.split(' ').next().unwrap();
    bob.type_in(&format!("/save {tag} {}", saved.display()));
    bob.shows("* saved ");
    assert!(std::fs::read(taken).unwrap() == std::fs::read(saved).unwrap());

    let files = || std::fs::read_dir(dir.path().join("bob/photos")).unwrap().count();
    assert_eq!(files(), 1);
    ann.type_in(&format!("/erase {tag}"));
    bob.shows(&format!("{tag} erased"));
    assert_eq!(files(), 0);
}

fn start(dir: &Path, folder: &str, args: &[&str]) -> Program {
    let mut program = Program::start(env!("CARGO_BIN_EXE_notebook"), &dir.join(folder), args);
    program.shows("* you are ");
    program
}

fn token(program: &mut Program, command: &str) -> String {
    program.type_in(command);
    program.shows("send this privately: ").1
}

/// Returns the note's tag.
fn write(program: &mut Program, text: &str) -> String {
    program.type_in(text);
    program.shows(&format!(": {text}")).0.split(' ').next().unwrap().to_owned()
}

/// The texts of the notes on the lines that start with `prefix`.
fn texts(lines: &[String], prefix: &str) -> Vec<String> {
    let text = |line: &String| Some(line.strip_prefix(prefix)?.split_once(": ")?.1.to_owned());
    lines.iter().filter_map(text).collect()
}
