//! The watcher: a timer for each group in which this identity owes something.
//!
//! Whenever a group's membership changes, the planner is asked whether this identity has a step to take.
//! If so a timer is armed with a random wait, and if not any timer is disarmed. For example, when an
//! `exclude-member` arrives alone, every member arms a timer. The first to expire writes the new epoch,
//! and that disarms the others.
//!
//! In a group that has had a retention, time alone can give a step, so the planner is also asked by an alarm.

mod alarms;
mod resets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use alarms::Alarms;
use kinlog_core::{Access, Cause, GroupId, Step, Timeouts, Transition, Watcher};
use rand::CryptoRng;
use resets::ResetBackoff;

use super::account::chores;
use super::db::{Db, GroupRef, UNSETTLED_SINCE, loss};
use super::peers::Now;
use crate::types::{Error, Metrics};

/// The timers of all groups.
#[derive(Default)]
pub(crate) struct Watchers {
    /// Absent while the watcher is switched off.
    timeouts: Option<Timeouts>,
    armed: BTreeMap<GroupId, Watcher>,
    alarms: Alarms,
    resets: ResetBackoff,
    phase: Phase,
    counters: Counters,
}

/// What the next update must do besides looking at the groups that have changed.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// The node has just started, so work that it owes may be its own interrupted call.
    #[default]
    Starting,
    /// The watcher has just been switched, so every group must be looked at.
    Switched,
    Running,
}

#[derive(Default)]
struct Counters {
    armed: u64,
    made: u64,
    called_off: u64,
    failed: u64,
}

/// A repair whose timer has expired.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DueRepair {
    pub(crate) group: GroupId,
    may_replace_epoch: bool,
}

impl DueRepair {
    /// Whether the repair may take a step. Replacing an epoch needs a longer wait than the others.
    pub(crate) fn allows(&self, step: &Step) -> bool {
        self.may_replace_epoch || *step != Step::ReplaceEpoch
    }
}

impl Watchers {
    /// With no timeouts, the watcher is off.
    pub(crate) fn new(timeouts: Option<Timeouts>) -> Self {
        Self { timeouts, ..Self::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.timeouts.is_some()
    }

    /// Switches the watcher on or off, and drops every timer.
    pub(crate) fn switch(&mut self, timeouts: Option<Timeouts>) {
        self.timeouts = timeouts;
        self.armed.clear();
        self.alarms = Alarms::default();
        self.phase = Phase::Switched;
    }

    /// Arms or disarms the timers of the groups that have `changed`, by the chores and the planner. Returns
    /// the groups in which another copy of this identity has replaced its key once more.
    pub(crate) fn update(
        &mut self,
        clocks: Now,
        db: &Db,
        mut changed: BTreeSet<GroupId>,
        rng: &mut dyn CryptoRng,
    ) -> Vec<GroupId> {
        let Now { elapsed: now, unix_millis } = clocks;
        let mut contested = Vec::new();
        let phase = std::mem::replace(&mut self.phase, Phase::Running);
        let Some(timeouts) = self.timeouts else { return contested };
        if phase == Phase::Switched {
            changed.extend(db.groups().map(|group| group.id()));
        }
        changed.extend(self.alarms.take_due(clocks));
        for id in changed {
            let mut watcher = self.armed.remove(&id).unwrap_or(Watcher::new(timeouts));
            let Some(group) = db.find(id) else { continue };
            if group.has_had_retention() {
                self.alarms.set(id, group.keys().next_change(&group, unix_millis));
            }
            let may_write = !loss::is_incomplete(db, id);
            // If a card cannot be read, the repair meets that error too, and reports it.
            let has_chore = may_write && !matches!(chores::next(db, group, unix_millis), Ok(None));
            let step = group.keys().next_step(&group, unix_millis).filter(|_| may_write);
            let is_owed = has_chore || step.is_some();
            let wrote_last = || {
                let tips = group.membership_tips(&Access::Everything);
                tips.iter().any(|tip| tip.author == db.me())
            };
            let interrupted = phase == Phase::Starting && is_owed && wrote_last();
            let members = group.member_count();
            let transition = match has_chore {
                true => watcher.arm(now, false, members, interrupted, rng),
                false => watcher.handle_plan(now, step.as_ref(), members, interrupted, rng),
            };
            transition.into_iter().for_each(|transition| self.record(group, transition));
            if self.resets.update(now, id, step == Some(Step::Reset) && group.needs_reset()) {
                contested.push(id);
            }
            if is_owed {
                watcher.hold_until(self.resets.not_before(id));
                self.armed.insert(id, watcher);
            }
        }
        contested
    }

    /// When the first timer expires, or [`Watchers::update`] is next due.
    pub(crate) fn deadline(&self, catching_up: &dyn Fn(GroupId) -> bool) -> Option<Duration> {
        [self.next_timer(catching_up), self.alarms.deadline()].into_iter().flatten().min()
    }

    /// When the first timer expires. A group that is `catching_up` waits longer, because the repair may
    /// be among the entries that are on their way.
    pub(crate) fn next_timer(&self, catching_up: &dyn Fn(GroupId) -> bool) -> Option<Duration> {
        self.armed.iter().filter_map(|(&id, watcher)| watcher.poll_deadline(catching_up(id))).min()
    }

    /// The repairs whose timers have expired. Report on each with [`Watchers::handle_outcome`].
    pub(crate) fn due(
        &self,
        now: Duration,
        catching_up: &dyn Fn(GroupId) -> bool,
    ) -> Vec<DueRepair> {
        let expired = self.armed.iter().filter(|(id, watcher)| {
            watcher.poll_deadline(catching_up(**id)).is_some_and(|due| due <= now)
        });
        let repair = |(&group, watcher): (_, &Watcher)| DueRepair {
            group,
            may_replace_epoch: watcher.may_take(&Step::ReplaceEpoch),
        };
        expired.map(repair).collect()
    }

    /// Learns how many entries a repair has made durable, or why it failed.
    pub(crate) fn handle_outcome(
        &mut self,
        now: Duration,
        group: GroupId,
        outcome: Result<u64, Error>,
    ) {
        let Some(watcher) = self.armed.get_mut(&group) else { return };
        match outcome {
            Ok(entries) => {
                tracing::info!(%group, entries, "repair made");
                self.counters.made += 1;
                watcher.handle_done();
            }
            Err(error) => {
                tracing::warn!(%group, %error, "repair failed, and will be tried again");
                self.counters.failed += 1;
                watcher.handle_failure(now);
            }
        }
    }

    /// Fills in the figures about unsettled groups and their repairs.
    pub(crate) fn report(
        &self,
        db: &Db,
        unix_millis: u64,
        metrics: &mut Metrics,
    ) -> Result<(), Error> {
        let since = db.list(UNSETTLED_SINCE)?.into_iter().map(|(_, since)| since).min();
        let age = since.map_or(0, |since| unix_millis.saturating_sub(since));
        metrics.oldest_unsettled = Duration::from_millis(age);
        metrics.unsettled_groups = db.groups().filter(|group| group.has_work_owed()).count();
        metrics.repairs_armed = self.counters.armed;
        metrics.repairs_made = self.counters.made;
        metrics.repairs_called_off = self.counters.called_off;
        metrics.repairs_failed = self.counters.failed;
        Ok(())
    }

    /// Counts and logs that a timer has been armed or disarmed.
    fn record(&mut self, group: GroupRef<'_>, transition: Transition) {
        let id = group.id();
        match transition {
            Transition::Armed(wait) => {
                self.counters.armed += 1;
                match group.cause() {
                    Some((Cause::Excluded(who), by)) => {
                        tracing::info!(group = %id, %who, %by, "dangling exclusion seen");
                    }
                    Some((_, by)) => {
                        tracing::info!(group = %id, %by, "a key has not reached everyone");
                    }
                    None => {}
                }
                tracing::info!(group = %id, wait_ms = wait.as_millis() as u64, "repair timer armed");
            }
            Transition::Disarmed => {
                self.counters.called_off += 1;
                tracing::info!(group = %id, "repair called off: nothing is owed any more");
            }
        }
    }
}
