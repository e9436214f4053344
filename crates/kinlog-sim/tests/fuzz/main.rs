//! Random runs on fixed seeds, and each story that once broke a promise.

use kinlog_sim::{Coverage, Scenario, Story};

#[test]
fn the_promises_hold_and_every_rare_branch_is_reached() {
    let mut coverage = Coverage::default();
    for seed in 0..600 {
        match Story::draw(seed).play() {
            Ok(played) => coverage.add(&played),
            Err(broken) => panic!("seed {seed}: {broken}\n{}", Story::draw(seed).shrink()),
        }
    }
    coverage.branches().for_each(|(branch, runs)| println!("{runs:8}  {branch}"));
    let unreached: Vec<_> = coverage.branches().filter(|(_, runs)| *runs == 0).collect();
    assert_eq!(unreached, []);
}

#[test]
fn one_seed_gives_one_run() {
    let digests =
        || (1000..1040).map(|seed| Story::draw(seed).play().unwrap().digest()).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn a_story_survives_being_written_down() {
    for seed in 0..200 {
        let story = Story::draw(seed);
        let parsed = Scenario::parse("x", story.to_string().as_bytes()).unwrap();
        assert!(format!("{parsed:?}").contains(&format!("{story:?}")), "{story}");
    }
    let bad = format!("{}z publish", Story::draw(1));
    assert_eq!(Scenario::parse("x", bad.as_bytes()).unwrap_err().line(), bad.lines().count());
}

macro_rules! found {
    ($($test:ident $file:literal,)*) => {
        $(#[test]
        fn $test() {
            Scenario::parse($file, include_bytes!(concat!("found/", $file))).unwrap().run(0).unwrap();
        })*
    };
}

found! {
    someone_who_was_out_offers_the_group_once_it_is_back "someone-added-again-offers-the-group.story",
    what_was_withheld_from_someone_out_is_asked_for_when_it_is_back "what-was-withheld-is-asked-for-again.story",
    a_change_of_roster_by_this_node_has_the_inbox_judged_again "own-roster-change-rejudges-the-inbox.story",
}
