//! A bounded model check of the real rules, planner and author: every interleaving of a few calls, with a
//! crash after any entry and any deliveries in between. `docs/exhaustive-check.md` has the bounds, the
//! reductions and the commands.
//!
//! `search` walks the states, `device` makes the calls, `promises` judges each state, and `eavesdropper`
//! works out what some secrets open.

mod bounds;
mod device;
mod eavesdropper;
mod promises;
mod search;
mod view;

use bounds::Bounds;
use promises::Tally;

/// What `KINLOG_BOUNDS` changes.
const LARGE: &str = "calls=3 orders=tips";

#[test]
fn exclusions_and_resets_keep_the_promises() {
    let tally = check("calls=2 kinds=exclude,rotate,heal,repair");
    assert!(tally.sealed_to_nodes > 0 && tally.excepted > 0, "{tally:?}");
    assert!(tally.kept_from_the_excluded > 0 && tally.kept_from_thieves > 0, "{tally:?}");
}

#[test]
fn additions_and_messages_keep_the_promises_without_shared_history() {
    let bounds = "devices=4 newcomers=1 targets=1 history=from-join";
    let tally = check(&format!("calls=2 kinds=add,exclude,publish,repair {bounds}"));
    assert!(tally.withdrawn > 0 && tally.kept_from_the_excluded > 0, "{tally:?}");
}

#[test]
fn a_restored_backup_keeps_the_promises() {
    let tally = check("calls=3 kinds=heal,restore,repair devices=4 callers=1");
    assert!(tally.owed_resets > 0 && tally.kept_from_thieves > 0, "{tally:?}");
}

#[test]
#[ignore = "takes minutes in a release build"]
fn large_bounds() {
    check(&format!("{LARGE} {}", std::env::var("KINLOG_BOUNDS").unwrap_or_default()));
}

fn check(bounds: &str) -> Tally {
    let bounds = Bounds::parse(bounds);
    println!("{bounds}");
    search::run(&bounds).unwrap_or_else(|trace| panic!("{trace}"))
}
