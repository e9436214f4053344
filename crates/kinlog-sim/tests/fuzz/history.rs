//! Random runs over months of virtual time.

use kinlog_sim::{HistoryStory, RandomRun, Scenario};

use crate::{assert_all_reached, play};

const RUNS: u64 = 11;
/// A run is slow, and some situations come up in only one of ten. These stories go straight to those.
const TOURS: [(&str, &[u8]); 3] = [
    ("absence-and-theft.story", include_bytes!("tours/absence-and-theft.story")),
    ("clocks-and-settings.story", include_bytes!("tours/clocks-and-settings.story")),
    ("erasing-and-keeping.story", include_bytes!("tours/erasing-and-keeping.story")),
];

#[test]
fn history_ends_as_promised_and_every_rare_situation_is_reached() {
    let mut coverage = HistoryStory::coverage();
    for (name, text) in TOURS {
        let played = Scenario::parse(name, text).unwrap().history_story().unwrap().play();
        coverage.add(&played.unwrap_or_else(|broken| panic!("{name}: {broken:?}")));
    }
    for seed in 0..RUNS {
        coverage.add(&play::<HistoryStory>(seed));
    }
    assert_all_reached(&coverage);
}

#[test]
fn one_story_gives_one_run() {
    let scenario = Scenario::parse(TOURS[1].0, TOURS[1].1).unwrap();
    let digest = || scenario.history_story().unwrap().play().unwrap().digest();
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
