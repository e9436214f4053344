//! Random runs over months of virtual time, and the stories that once broke one of their checks.

use kinlog_sim::{HistoryStory, RandomRun, Scenario};

const LEAST_RUNS: u64 = 12;
const MOST_RUNS: u64 = 150;

#[test]
fn history_ends_as_promised_and_every_rare_situation_is_reached() {
    let mut coverage = HistoryStory::coverage();
    // Any change to a node changes every run, so more are played only while a situation is still unreached.
    for seed in 0..MOST_RUNS {
        if seed >= LEAST_RUNS && coverage.branches().all(|(_, runs)| runs > 0) {
            break;
        }
        match HistoryStory::draw(seed).play() {
            Ok(played) => coverage.add(&played),
            Err(broken) => panic!("seed {seed}: {broken}\n{}", HistoryStory::draw(seed).shrink()),
        }
    }
    coverage.branches().for_each(|(branch, runs)| println!("{runs:8}  {branch}"));
    let unreached: Vec<_> = coverage.branches().filter(|(_, runs)| *runs == 0).collect();
    assert_eq!(unreached, []);
}

#[test]
fn one_seed_gives_one_run_over_months() {
    let digest = || HistoryStory::draw(1000).play().unwrap().digest();
    assert_eq!(digest(), digest());
}

#[test]
fn a_story_of_months_survives_being_written_down() {
    for seed in 0..100 {
        let story = HistoryStory::draw(seed);
        let parsed = Scenario::parse("x", story.to_string().as_bytes()).unwrap();
        assert!(format!("{parsed:?}").contains(&format!("{story:?}")), "{story}");
    }
    for bad in ["z gathers", "a gathers 3", "a meets z", "a waits-minutes 1000001"] {
        let text = format!("{}{bad}", HistoryStory::draw(1));
        assert_eq!(Scenario::parse("x", text.as_bytes()).unwrap_err().line(), text.lines().count());
    }
}
