//! `graph`: what it marks, what it folds, and that names stay text in each format.

use serde_json::Value;

use crate::harness::{Peer, club, column, eventually, ids, text};
use crate::watch::replica;

fn draw(peer: &Peer, format: &str) -> Vec<String> {
    peer.run_plain(&["graph", "club", "--format", format]).exits(0).stdout
}

/// The kind and author of each entry that has a mark.
fn marked(peer: &Peer, mark: &str) -> Vec<(String, String)> {
    let mut entries = peer.ok(&["graph", "club"]);
    entries.retain(|entry| entry[mark].as_bool().unwrap());
    let mut found =
        Vec::from_iter(column(&entries, "kind").into_iter().zip(column(&entries, "author")));
    found.sort();
    found
}

fn by(kind: &str, authors: &[&Peer]) -> Vec<(String, String)> {
    let mut all = Vec::from_iter(authors.iter().map(|peer| (kind.to_owned(), peer.id.clone())));
    all.sort();
    all
}

#[track_caller]
fn line_with<'a>(lines: &'a [String], words: &str) -> &'a str {
    let found = Vec::from_iter(lines.iter().filter(|line| line.contains(words)));
    assert_eq!(found.len(), 1, "{words:?} in\n{}", lines.join("\n"));
    found[0]
}

/// Alice and Bob are admins, and both hold the group.
fn two_admins() -> [Peer; 3] {
    let [alice, bob, carol] = club();
    alice.ok(&["contact", "add", "bob", &bob.id]);
    alice.ok(&["contact", "add", "carol", &carol.id]);
    alice.ok(&["promote", "club", "bob"]);
    alice.hand("club", &bob);
    [alice, bob, carol]
}

// ... ─┬─ alice demotes bob ──── epoch ── re-add ─┬─ alice excludes carol, and stops
//      └─ bob excludes carol ─── epoch ── re-add ─┘
#[test]
fn a_fork_a_void_exclusion_and_a_dangling_one_are_marked() {
    let [alice, bob, carol] = two_admins();
    alice.ok(&["demote", "club", "bob"]);
    alice.ok(&["rotate", "club"]);
    bob.ok(&["exclude", "club", &carol.id]);
    bob.hand("club", &alice);
    alice.hand("club", &bob);
    assert_eq!(alice.ok(&["graph", "club"]), bob.ok(&["graph", "club"]));
    assert_eq!(marked(&alice, "forked"), by("epoch-init", &[&alice, &bob]));
    assert_eq!(marked(&alice, "preferred"), by("epoch-init", &[&alice]));
    assert_eq!(marked(&alice, "void"), by("exclude-member", &[&bob]));
    assert_eq!(marked(&alice, "dangling"), []);
    assert!(line_with(&draw(&alice, "text"), "[fork, preferred] epoch-init").contains('◆'));

    alice.ok(&["exclude", "club", "carol", "--defer"]);
    assert_eq!(marked(&alice, "dangling"), by("exclude-member", &[&alice]));
    assert_eq!(marked(&alice, "preferred"), []);
    let entries = alice.ok(&["graph", "club"]);
    let parents = |entry: &Value| entry["parents"].as_array().unwrap().len();
    assert_eq!(Vec::from_iter(entries.iter().map(parents)), [0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2]);

    let lines = draw(&alice, "text");
    line_with(&lines, "[void] exclude-member by bob: carol");
    assert!(line_with(&lines, "[dangling] exclude-member by you: carol").starts_with('!'));
    line_with(&lines, "├─╮");
    line_with(&lines, "├─╯");
    line_with(&lines, "Not settled: you excluded carol, and no new key has been made since.");
    for (format, arrow, void) in [("dot", " -> ", "dashed"), ("mermaid", " --> ", " void")] {
        let lines = draw(&alice, format);
        assert_eq!(lines.iter().filter(|line| line.contains(arrow)).count(), 12);
        line_with(&lines, &format!("n9{arrow}n11"));
        assert!(lines.iter().any(|line| line.contains(void) && !line.contains("classDef")));
    }

    alice.ok(&["repair", "club"]);
    assert_eq!(marked(&alice, "dangling"), []);
    assert_eq!(marked(&alice, "forked").len(), 2);
}

// ... ─┬─ alice excludes carol ── epoch ── re-add
//      └─ bob excludes dave ───── epoch ── re-add
#[test]
fn exclusions_on_both_sides_of_a_fork_dangle_until_an_epoch_follows_both() {
    let [alice, bob, _] = two_admins();
    let dave = ids(1).remove(0);
    alice.ok(&["add", "club", &dave]);
    alice.hand("club", &bob);
    alice.ok(&["exclude", "club", "carol"]);
    bob.ok(&["exclude", "club", &dave]);
    bob.hand("club", &alice);
    assert_eq!(marked(&alice, "dangling"), by("exclude-member", &[&alice, &bob]));
}

// ... ─┬─ alice adds dave ── re-add of the old epoch
//      └─ bob's new epoch ── re-add, without dave
#[test]
fn an_addition_dangles_while_the_newcomer_lacks_the_preferred_key() {
    let [alice, bob, _] = two_admins();
    alice.ok(&["add", "club", &ids(1)[0]]);
    bob.ok(&["rotate", "club"]);
    bob.hand("club", &alice);
    assert_eq!(marked(&alice, "dangling"), by("add-member", &[&alice]));
    assert_eq!(marked(&alice, "preferred"), by("epoch-init", &[&bob]));
    assert_eq!(marked(&alice, "forked"), []);
}

#[test]
fn re_adds_of_one_epoch_are_folded_into_a_line() {
    let alice = Peer::new();
    alice.ok(&["create", "club", "--format", "1"]);
    alice.spawn(&["add", "club", "--from-file", "-"]).feed(ids(600).join("\n").as_bytes()).exits(0);
    alice.ok(&["rotate", "club"]);
    let kinds = column(&alice.ok(&["graph", "club"]), "kind");
    assert_eq!(kinds.iter().filter(|kind| *kind == "re-add").count(), 6);
    let lines = draw(&alice, "text");
    let folded = Vec::from_iter(lines.iter().filter(|line| line.contains("re-add")));
    assert_eq!(folded.len(), 2, "{lines:#?}");
    assert!(folded.iter().all(|line| line.contains("×3") && line.ends_with(": 600 members")));
}

#[test]
fn the_entries_of_a_tree_are_folded_into_a_line() {
    let alice = Peer::new();
    alice.ok(&["create", "club"]);
    alice
        .spawn(&["add", "club", "--from-file", "-"])
        .feed(ids(1100).join("\n").as_bytes())
        .exits(0);
    let lines = draw(&alice, "text");
    let nodes = Vec::from_iter(lines.iter().filter(|line| line.contains("tree-nodes")));
    assert!(matches!(nodes[..], [line] if line.contains("×3")), "{lines:#?}");
}

#[test]
fn a_replica_draws_the_same_graph_through_its_watch() {
    let [alice, _, carol] = club();
    let (replica, watch) = replica(&alice, &[]);
    alice.ok(&["replicas", "club", "--copies", "1", "--set", &watch.address]);
    alice.ok(&["exclude", "club", &carol.id, "--defer"]);
    let _at_alice = alice.watch(&["--no-recovery"]);
    let expected = alice.ok(&["graph", "club"]);
    assert_eq!(text(expected.last().unwrap(), "kind"), "exclude-member");
    eventually("the replica has it", || replica.run(&["graph", "club"]).json() == expected);
    line_with(&draw(&replica, "text"), "[dangling] exclude-member");
}

#[test]
fn names_stay_text_in_every_format() {
    const NAME: &str = "\"]\\N#1;%%<b>&lt;`\n\x1b[2J\u{202e}direction LR\\";
    let alice = Peer::new();
    alice.ok(&["create", &format!("club{NAME}")]);
    alice.ok(&["contact", "add", NAME, &ids(1)[0]]);
    alice.ok(&["add", "club", NAME]);
    alice.ok(&["exclude", "club", NAME, "--defer"]);
    let mermaid = "#34;#93;#92;N#35;1#59;#37;#37;#60;b#62;#38;lt#59;#96;#92;n\
                   #92;u#123;1b#125;#91;2J#92;u#123;202e#125;direction#32;LR#92;";
    for (format, written) in [
        ("text", r#""]\N#1;%%<b>&lt;`\n\u{1b}[2J\u{202e}direction LR\"#),
        ("dot", r#"\"]\\N#1;%%<b>&amp;lt;`\\n\\u{1b}[2J\\u{202e}direction LR\\"#),
        ("mermaid", mermaid),
    ] {
        // In `create`, `add-member`, `re-add`, `exclude-member` and the caption.
        let lines = draw(&alice, format);
        assert_eq!(lines.iter().filter(|line| line.contains(written)).count(), 5, "{lines:#?}");
    }
}
