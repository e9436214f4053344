//! Plays the specification's scenarios, and shows that each kind of claim can fail.

use std::path::Path;

use kinlog_sim::{Carrier, Scenario};

/// `KINLOG_SEEDS=N` plays every file under N seeds.
fn play_folder(carrier: Carrier, folder: &str, least_files: usize, default_seeds: u64) {
    let seeds = std::env::var("KINLOG_SEEDS").map_or(default_seeds, |n| n.parse().unwrap());
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../spec").join(folder);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "scn"));
    paths.sort();
    assert!(paths.len() >= least_files, "only {} files", paths.len());
    let mut failures = Vec::new();
    for (number, path) in (0..).zip(paths) {
        let scenario = Scenario::parse(
            path.file_name().unwrap().to_str().unwrap(),
            &std::fs::read(&path).unwrap(),
        )
        .unwrap();
        let failure = |seed| {
            scenario.run_over(carrier, seed).err().map(|failure| format!("{failure} (seed {seed})"))
        };
        failures.extend((number * seeds..(number + 1) * seeds).find_map(failure));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_written_scenarios_hold_over_links() {
    play_folder(Carrier::Links, "scenarios", 44, 3);
}

#[test]
fn the_generated_scenarios_hold_over_links() {
    play_folder(Carrier::Links, "scenarios/generated", 150, 1);
}

#[test]
fn the_written_scenarios_hold_by_bundle() {
    play_folder(Carrier::Bundles, "scenarios", 44, 3);
}

#[test]
fn the_generated_scenarios_hold_by_bundle() {
    play_folder(Carrier::Bundles, "scenarios/generated", 150, 1);
}

#[test]
fn the_scenarios_of_people_hold_over_links() {
    play_folder(Carrier::Links, "scenarios/format-2/people", 29, 2);
    play_folder(Carrier::Links, "scenarios/format-2/people/generated", 70, 1);
}

#[test]
fn the_scenarios_of_people_hold_by_bundle() {
    play_folder(Carrier::Bundles, "scenarios/format-2/people", 29, 2);
    play_folder(Carrier::Bundles, "scenarios/format-2/people/generated", 70, 1);
}

#[test]
fn the_scenarios_of_keys_hold_over_links() {
    play_folder(Carrier::Links, "scenarios/format-2/keys", 9, 1);
    play_folder(Carrier::Links, "scenarios/format-2/keys/generated", 30, 1);
}

#[test]
fn the_scenarios_of_keys_hold_by_bundle() {
    play_folder(Carrier::Bundles, "scenarios/format-2/keys", 9, 1);
    play_folder(Carrier::Bundles, "scenarios/format-2/keys/generated", 30, 1);
}

const STORY: &str = "peers a b c d\na create\na add b c\na publish old\nsync\na exclude c\na publish new\nsync a b\n";

#[test]
fn a_false_line_fails_with_its_file_and_number() {
    for (line, found) in [
        ("expect b members a b c", "expected members [a b c], found members [a b]"),
        ("expect b admins", "expected admins [], found admins [a]"),
        ("expect a c settled", "prefers another epoch than a"),
        ("expect d settled", "holds nothing"),
        ("expect a unsettled", "found settled"),
        ("expect a epochs 1", "found 2 epochs"),
        ("expect a re-adds 1", "found 2 re-adds"),
        ("expect c excluded", "a live seat"),
        ("expect c reads old new", "it to read new"),
        ("expect b hides new", "it to hide new"),
        ("expect c cannot-read new old", "cannot read old"),
        ("refused a rotate", "succeeded"),
        ("b exclude a", "only an admin"),
        ("b restore", "earlier `backup`"),
        ("expect c cannot-read nwe", "an earlier line publishes"),
        ("expect e settled", "found \"e\""),
        ("expect b readers b", "expected readers [b], found readers []"),
        ("a add d as reader", "needs format 2"),
        ("a add-device d", "has no account"),
        ("account a b a", "no account yet"),
        ("refused d join t via a", "an earlier line makes"),
        ("a invite t uses 0", "expected `uses N`"),
        ("a heal", "needs format 2"),
        ("fan-out 1", "from 2 to 256"),
        ("expect b backup-cannot-read old", "earlier `backup`"),
        ("a frobnicate", "found \"frobnicate\""),
    ] {
        let played = Scenario::parse("x.scn", format!("{STORY}{line}").as_bytes())
            .and_then(|story| story.run(1));
        let text = played.expect_err(line).to_string();
        assert!(text.starts_with("x.scn:9: ") && text.contains(found), "{line}: {text}");
    }
}

#[test]
fn a_call_that_dies_before_its_first_entry_counts_as_refused() {
    let story = b"peers a b\na create\nrefused a add b stop-after 0\nexpect a members a";
    Scenario::parse("x", story).unwrap().run(1).unwrap();
}

#[test]
fn cannot_read_follows_wrapped_keys_in_entries_that_the_peer_was_never_sent() {
    let story = format!("{STORY}a rotate\na add d\nexpect d hides old\nexpect d cannot-read old");
    assert_eq!(Scenario::parse("x", story.as_bytes()).unwrap().run(1).unwrap_err().line(), 12);
}

/// The call writes three `re-add`s, and only the one for `c` is damaged.
#[test]
fn garble_damages_one_key_and_leaves_the_rest_of_the_call_as_it_was() {
    let start = "peers a b c d\nreadd-size 1\na create\n";
    let whole = "a add b c d garble c\nexpect a re-adds 3\na publish x\nsync\n\
                 expect b d reads x\nexpect c cannot-read x\nwait\nexpect c reads x";
    let interrupted = "a add b c d\na rotate garble c stop-after 2\n\
                       expect a epochs 2\nexpect a re-adds 4\nexpect a unsettled";
    for rest in [whole, interrupted] {
        let scenario = Scenario::parse("x", format!("{start}{rest}").as_bytes()).unwrap();
        for carrier in [Carrier::Links, Carrier::Bundles] {
            scenario.run_over(carrier, 1).unwrap();
        }
    }
}

const TREE: &str = "peers a b c d e f\nformat 2\nfan-out 2\na create from-join\n";

/// Only the last line of each story is false.
#[test]
fn the_eavesdropper_has_device_keys_and_the_nodes_above_it() {
    for rest in [
        "a add b c d e f\na publish x\nexpect f cannot-read x",
        "a add b\nsync\nb heal\nb publish x\nexpect b cannot-read x",
        "a add b\nsync\nb heal\nb backup\nb publish x\nexpect b backup-cannot-read x",
        "a add b\nsync\nb backup\nb heal\nb publish x\nb restore\n\
         expect b backup-cannot-read x\nexpect b cannot-read x",
    ] {
        let story = format!("{TREE}{rest}");
        let failure = Scenario::parse("x", story.as_bytes()).unwrap().run(1).unwrap_err();
        assert_eq!(failure.line(), story.lines().count(), "{failure}");
        assert!(failure.to_string().contains("cannot read x"), "{failure}");
    }
}

/// In the second story `e` has a device key, and in the third the damaged call starts with a reset.
#[test]
fn garble_damages_tree_nodes_and_copies_for_device_keys() {
    for call in [
        "a add b c d e f garble e",
        "a add e\nsync\ne heal\nsync\na rotate garble e",
        "a add b c d e f\na heal garble e",
    ] {
        let story = format!(
            "{TREE}{call}\na publish x\nsync\nexpect e cannot-read x\nwait\na publish y\nsync\n\
             expect a e reads y"
        );
        let scenario = Scenario::parse("x", story.as_bytes()).unwrap();
        for carrier in [Carrier::Links, Carrier::Bundles] {
            scenario.run_over(carrier, 1).unwrap();
        }
    }
}

#[test]
fn files_are_read_as_editors_save_them() {
    let windows =
        format!("\u{feff}{STORY}expect a epochs 1 # no").replace('\n', "\r\n").replace(' ', "\t");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16, windows.replace('\n', "").as_bytes()] {
        let failure = Scenario::parse("x", bytes).unwrap().run(1).unwrap_err();
        assert_eq!(failure.to_string(), "x:9: at a: expected 1 epochs, found 2 epochs");
    }
}
