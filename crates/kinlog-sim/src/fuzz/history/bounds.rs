//! Checks that honest nodes write few entries about keys, and none at all in an idle group.
//!
//! Each device has an allowance for each period. A change of roster or of retention, a healing, a restore and
//! a change of any clock each give every device a credit besides, because it may hear of them much later.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog_core::Entry;
use kinlog_core::entry::Kind;
use kinlog_core::retention::HOUR;

use super::device::TOLERANCE;
use super::meetings;
use super::messages::broken;
use super::rare::RareBranch;
use super::recording::{period_of, sealed_by};
use super::run::Run;
use crate::fuzz::story::{MachineNo, name};
use crate::fuzz::{Broken, Outcome};

/// A group must be silent this many periods after its last message.
const PERIODS_UNTIL_SILENT: usize = 3;

/// What one device has written, by the number of each kind.
#[derive(Default)]
pub(super) struct Allowance {
    /// When, by its own clock, it wrote each entry that no credit paid for.
    written: BTreeMap<u16, Vec<u64>>,
    credits: usize,
    /// How many entries credits have paid for.
    spent: BTreeMap<u16, usize>,
}

/// Gives every device a credit.
pub(super) fn disturb(run: &mut Run) {
    run.devices.iter_mut().for_each(|device| device.allowance.credits += 1);
}

/// Charges an entry to the device that has written it.
pub(super) fn count(run: &mut Run, who: MachineNo, entry: &Entry) -> Outcome {
    let (kind, time) = (entry.header().kind, entry.header().time);
    if !kind.is_about_keys() {
        return Ok(());
    }
    let lifetime = sealed_by(entry).and_then(|epoch| run.recording.epochs[&epoch].lifetime);
    if lifetime.is_some_and(|lifetime| lifetime.expires + HOUR < time) {
        return Err(broken(run, "bound", who, "hands an expired epoch over in", entry));
    }
    let retentions = run.recording.retentions();
    let period = period_of(retentions.first().copied().unwrap_or(0));
    // The epochs that can be unexpired at one time, if no two are concurrent.
    let live = retentions.iter().map(|&it| (it / period_of(it)) as usize + 2).max().unwrap_or(1);
    let (each_period, each_credit) = match kind {
        Kind::DEVICE_KEY => (2, 1),
        Kind::EPOCH_INIT => (2, 1),
        Kind::RE_ADD | Kind::RE_ADD_BY_KEY | Kind::TREE_NODES => (run.setup.peers * live, live),
        _ => (0, 0),
    };
    let allowance = &mut run.devices[who].allowance;
    let written = allowance.written.entry(kind.0).or_default();
    written.retain(|earlier| earlier.abs_diff(time) < period);
    let spent = allowance.spent.entry(kind.0).or_default();
    if written.len() < each_period {
        written.push(time);
    } else if *spent < allowance.credits * each_credit {
        *spent += 1;
    } else {
        let what = format!("{} writes over {each_period} of `{kind}` in a period", name(who));
        return Err(Broken::new("bound", what));
    }
    Ok(())
}

/// Has those who are present gather once a period and publish nothing. After a few periods, they must write
/// nothing.
pub(super) async fn idle(run: &mut Run) -> Outcome {
    let period = run.recording.longest_period();
    meetings::gather(run).await?;
    for _ in 0..PERIODS_UNTIL_SILENT {
        run.wait(period).await;
        run.check().await?;
        meetings::gather(run).await?;
    }
    stay_silent(run, period).await
}

/// Lets time pass, and has those who are present gather. They must not write an entry.
pub(super) async fn stay_silent(run: &mut Run, time: u64) -> Outcome {
    let (start, before) = (run.now(), run.recording.entries.len());
    run.wait(time).await;
    run.check().await?;
    meetings::gather(run).await?;
    // An epoch that a fast clock has started is ignored at first, and owed once its time has come.
    let slowest = run.devices.iter().map(|device| device.clock(start)).min().unwrap_or(start);
    let mut lifetimes = run.recording.epochs.values().filter_map(|epoch| epoch.lifetime);
    let has_had_wrong_clock = run.skews.iter().any(|skew| skew.unsigned_abs() > TOLERANCE);
    let has_early_epoch = has_had_wrong_clock && lifetimes.any(|it| it.closes > slowest);
    let is_present = |entry: &&Arc<Entry>| {
        let author = (0..run.devices.len()).find(|&it| run.world.id(it) == entry.header().author);
        author.is_some_and(|it| run.devices[it].is_present())
    };
    match run.recording.entries[before..].iter().find(is_present) {
        _ if has_early_epoch => {}
        Some(entry) => return Err(broken(run, "silence", 0, "sees an idle group gain", entry)),
        None => run.reached.mark(RareBranch::FellSilent, !run.recording.retentions().is_empty()),
    }
    Ok(())
}
