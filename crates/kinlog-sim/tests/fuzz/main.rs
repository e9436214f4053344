//! Random runs on fixed seeds, and the stories that once broke a promise or that few seeds come near.

mod history;

use kinlog_sim::{Coverage, Played, RandomRun, Scenario, Story};

const LEAST_RUNS: u64 = 400;
const MOST_RUNS: u64 = 1000;

/// Plays the run of a seed. If that breaks a promise, the panic has the shortest story that still does.
fn play<R: RandomRun>(seed: u64) -> Played {
    let run = R::draw(seed);
    run.play().unwrap_or_else(|broken| panic!("seed {seed}: {broken}\n{}", run.shrink()))
}

fn assert_all_reached(coverage: &Coverage) {
    coverage.branches().for_each(|(branch, runs)| println!("{runs:8}  {branch}"));
    let unreached: Vec<_> = coverage.branches().filter(|(_, runs)| *runs == 0).collect();
    assert_eq!(unreached, []);
}

#[test]
fn the_promises_hold_and_every_rare_branch_is_reached() {
    let mut coverage = Story::coverage();
    // Any change to a node changes every run, so more are played only while a branch is still unreached.
    for seed in 0..MOST_RUNS {
        if seed >= LEAST_RUNS && coverage.branches().all(|(_, runs)| runs > 0) {
            break;
        }
        coverage.add(&play::<Story>(seed));
    }
    assert_all_reached(&coverage);
}

#[test]
fn one_seed_gives_one_run() {
    let digests =
        || (1000..1030).map(|seed| Story::draw(seed).play().unwrap().digest()).collect::<Vec<_>>();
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

#[test]
fn a_heading_without_the_later_settings_means_one_group_in_format_1() {
    let parse = |more: &str| {
        let heading = "story seed=1 peers=3 members=2 admins=1 replicas=0 readd-size=2 from-join=0";
        format!("{:?}", Scenario::parse("x", format!("{heading} delay-ms=0 {more}").as_bytes()))
    };
    assert_eq!(parse("\na leave"), parse("format=1 accounts=0 wary=0\na leave in 1"));
    assert_ne!(parse("\na leave"), parse("format=2\na leave"));
    for bad in ["format=3", "wary=2", "\na leave in 0", "\na leave in 5", "\na restarts in 2"] {
        assert!(parse(bad).starts_with("Err"), "{bad}");
    }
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
    joining_on_a_full_disk_says_so "joining-on-a-full-disk-says-so.story",
    linking_on_a_full_disk_says_so "linking-on-a-full-disk-says-so.story",
    an_offer_that_does_not_fit_is_not_judged_for_ever "an-offer-that-does-not-fit-is-not-judged-for-ever.story",
    a_second_request_is_not_said_to_be_held "a-second-request-is-not-said-to-be-held.story",
    a_request_is_not_lost_on_a_duplicate_link "a-request-is-not-lost-on-a-duplicate-link.story",
    a_removed_devices_group_is_taken_from_a_member "a-removed-devices-group-is-taken-from-a-member.story",
    a_removed_device_is_refused_its_account "a-removed-device-is-refused-its-account.story",
    a_message_that_arrives_withdrawn_is_not_reported "a-message-that-arrives-withdrawn-is-not-reported.story",
    a_recovery_goes_on_when_its_link_breaks "a-recovery-goes-on-when-its-link-breaks.story",
    a_removal_is_not_called_binding_if_it_is_not "a-removal-is-not-called-binding-if-it-is-not.story",
    a_request_is_handed_over_again_after_a_full_disk "a-request-is-handed-over-again-after-a-full-disk.story",
    an_admins_device_is_also_a_person_of_its_own "an-admins-device-is-also-a-person-of-its-own.story",
    keys_put_back_bring_their_messages "keys-put-back-bring-their-messages.story",
    an_offer_counts_once_its_peer_is_known "an-offer-counts-once-its-peer-is-known.story",
    a_removed_device_offers_the_group_first "a-removed-device-offers-the-group-first.story",
    events_do_not_come_again_after_a_compaction "events-do-not-come-again-after-a-compaction.story",
    an_erasure_under_a_fast_clock_is_not_put_off "an-erasure-under-a-fast-clock-is-not-put-off.story",
    a_stub_below_a_filled_gap_goes "a-stub-below-a-filled-gap-goes.story",
    a_peer_that_has_gone_stops_contradicting_the_clock "a-peer-that-has-gone-stops-contradicting-the-clock.story",
}
