//! The shared document, as real processes on loopback.

mod program;

use std::fs;
use std::path::Path;

use program::Program;
use tempfile::tempdir;

#[test]
fn edits_made_apart_merge_and_survive_a_kill() {
    let dir = tempdir().unwrap();
    let mut ann = start(dir.path(), "ann", &["--create", "list"]);
    ann.type_in("apples");
    ann.type_in("bread\u{1b}[2J");
    let mut bob = join(dir.path(), "bob", &mut ann);
    draws(&mut bob, &["apples", r"bread\u{1b}[2J"], [2, 0, 0]);

    ann.kill();
    let mut ann = start(dir.path(), "ann", &[]);
    ann.type_in("/delete 3");
    ann.shows("error: there is no such line");
    ann.type_in("/delete 2");
    bob.type_in("cheese");
    draws(&mut ann, &["apples"], [2, 0, 0]);
    draws(&mut bob, &["apples", r"bread\u{1b}[2J", "cheese"], [2, 0, 0]);

    ann.type_in(&format!("/connect {}", address(&mut bob)));
    draws(&mut ann, &["apples", "cheese"], [2, 0, 0]);
    draws(&mut bob, &["apples", "cheese"], [2, 0, 0]);
}

#[test]
fn an_excluded_editor_neither_reads_later_edits_nor_gets_its_own_accepted() {
    let dir = tempdir().unwrap();
    let mut ann = start(dir.path(), "ann", &["--create", "list"]);
    let mut bob = join(dir.path(), "bob", &mut ann);
    let mut cat = join(dir.path(), "cat", &mut ann);
    let connect_to_bob = format!("/connect {}", address(&mut bob));
    cat.type_in(&connect_to_bob);
    cat.type_in("early");
    draws(&mut ann, &["early"], [3, 0, 0]);

    // Ann comes back at another port, and excludes Cat. The other two have not heard, so Cat edits
    // on.
    ann.kill();
    let mut ann = start(dir.path(), "ann", &[]);
    ann.type_in(&format!("/exclude {}", id(&mut cat)));
    ann.type_in("secret");
    draws(&mut ann, &["early", "secret"], [2, 0, 0]);
    cat.type_in("late");
    draws(&mut bob, &["early", "late"], [3, 0, 0]);

    // Everyone is handed all three changes. Bob takes Cat's back out, and Ann never takes it in.
    ann.type_in(&connect_to_bob);
    draws(&mut bob, &["early", "secret"], [2, 0, 1]);
    draws(&mut ann, &["early", "secret"], [2, 0, 1]);
    draws(&mut cat, &["early"], [2, 1, 1]);
    cat.type_in("later still");
    assert!(cat.shows("error: ").1.contains("not a member"));
    assert!(!ann.kill().iter().any(|line| line.ends_with(" late")));
    assert!(!cat.kill().iter().any(|line| line.contains("secret")));

    let stored = Vec::from_iter(fs::read_dir(dir.path().join("cat/changes")).unwrap());
    assert_eq!(stored.len(), 3);
    for file in stored {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("secret"));
    }

    bob.kill();
    draws(&mut start(dir.path(), "bob", &[]), &["early", "secret"], [2, 0, 1]);
}

fn start(dir: &Path, folder: &str, args: &[&str]) -> Program {
    Program::start(env!("CARGO_BIN_EXE_document"), &dir.join(folder), args)
}

fn join(dir: &Path, folder: &str, admin: &mut Program) -> Program {
    let mut editor = start(dir, folder, &["--from", &id(admin), "--connect", &address(admin)]);
    admin.type_in(&format!("/add {}", id(&mut editor)));
    editor.shows("== editors: ");
    editor
}

fn id(editor: &mut Program) -> String {
    editor.shows("* you are ").1
}

fn address(editor: &mut Program) -> String {
    editor.shows("* listening at ").1
}

/// Waits until the last thing printed is this document.
#[track_caller]
fn draws(editor: &mut Program, lines: &[&str], [editors, locked, ignored]: [usize; 3]) {
    let mut screen = vec!["== list".to_owned()];
    screen.extend((1..).zip(lines).map(|(number, line)| format!("{number:3} {line}")));
    screen.push(format!("== editors: {editors}, changes locked: {locked}, ignored: {ignored}"));
    editor.until(|seen| seen.ends_with(&screen).then_some(()));
}
