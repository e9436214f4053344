//! Runs each group's watcher, and turns the timers that fall due into repairs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use kinlog_core::{Access, Cause, GroupId, Step, Timeouts, Transition, Watcher};

use super::{Engine, Job};
use crate::Error;

pub(super) struct Watchers {
    /// Absent if the watcher is off.
    timeouts: Option<Timeouts>,
    armed: BTreeMap<GroupId, Watcher>,
    /// The groups whose planner may have a new answer.
    changed: BTreeSet<GroupId>,
    starting: bool,
}

impl Watchers {
    pub(super) fn new(timeouts: Option<Timeouts>) -> Self {
        Self { timeouts, armed: BTreeMap::new(), changed: BTreeSet::new(), starting: true }
    }

    pub(super) fn are_on(&self) -> bool {
        self.timeouts.is_some()
    }

    pub(super) fn look_at(&mut self, group: GroupId) {
        self.changed.insert(group);
    }
}

impl Engine {
    pub(crate) fn switch_watcher(&mut self, timeouts: Option<Timeouts>) {
        let changed = self.groups.keys().copied().collect();
        self.watchers = Watchers { changed, starting: false, ..Watchers::new(timeouts) };
    }

    pub(crate) fn next_repair(&self) -> Option<Duration> {
        self.repair_deadline().map(|due| due.saturating_sub(self.now))
    }

    pub(super) fn repair_deadline(&self) -> Option<Duration> {
        self.watchers.armed.iter().filter_map(|(&group, watcher)| self.due(group, watcher)).min()
    }

    fn due(&self, group: GroupId, watcher: &Watcher) -> Option<Duration> {
        watcher.poll_deadline(
            self.is_first_dialling(group) || self.links.exchange.is_catching_up(group),
        )
    }

    /// Arms and disarms timers, by what the planner now says.
    pub(super) fn update_watchers(&mut self) {
        let changed = std::mem::take(&mut self.watchers.changed);
        let starting = std::mem::take(&mut self.watchers.starting);
        let Some(timeouts) = self.watchers.timeouts else { return };
        for id in changed {
            let mut watcher = self.watchers.armed.remove(&id).unwrap_or(Watcher::new(timeouts));
            let (Ok(step), Some(held)) = (self.next_step(id), self.groups.get(&id)) else {
                continue;
            };
            let wrote_a_tip = || {
                held.group
                    .membership_tips(&Access::Everything)
                    .iter()
                    .any(|tip| tip.author == self.me())
            };
            let (members, interrupted) =
                (held.group.member_count(), starting && step.is_some() && wrote_a_tip());
            match watcher.handle_plan(self.now, step.as_ref(), members, interrupted, &mut *self.rng)
            {
                Some(Transition::Armed(wait)) => {
                    self.counters.repairs_armed += 1;
                    match held.group.cause() {
                        Some((Cause::Excluded(who), by)) => {
                            tracing::info!(group = %id, %who, %by, "dangling exclusion seen");
                        }
                        Some((_, by)) => {
                            tracing::info!(group = %id, %by, "a key has not reached everyone")
                        }
                        None => {}
                    }
                    tracing::info!(group = %id, wait_ms = wait.as_millis() as u64, "repair timer armed");
                }
                Some(Transition::Disarmed) => {
                    self.counters.repairs_called_off += 1;
                    tracing::info!(group = %id, "repair called off: nothing is owed any more")
                }
                None => {}
            }
            if step.is_some() {
                self.watchers.armed.insert(id, watcher);
            }
        }
    }

    pub(super) fn due_repairs(&self) -> VecDeque<Box<dyn Job>> {
        let armed = self.watchers.armed.iter();
        let due = armed.filter(|(group, watcher)| {
            self.due(**group, watcher).is_some_and(|due| due <= self.now)
        });
        due.map(|(&group, watcher)| {
            let may_replace = watcher.may_take(&Step::ReplaceEpoch);
            Box::new(DueRepair { group, may_replace, entries: 0 }) as Box<dyn Job>
        })
        .collect()
    }
}

struct DueRepair {
    group: GroupId,
    may_replace: bool,
    entries: u64,
}

impl Job for DueRepair {
    fn run(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.entries =
            engine.repair(self.group, |step| self.may_replace || *step != Step::ReplaceEpoch)?;
        Ok(())
    }

    fn finish(self: Box<Self>, engine: &mut Engine, outcome: Result<(), Error>) {
        let Self { group, entries, .. } = *self;
        engine.watchers.look_at(group);
        let Some(watcher) = engine.watchers.armed.get_mut(&group) else { return };
        match outcome {
            Ok(()) => {
                tracing::info!(%group, entries, "repair made");
                engine.counters.repairs_made += 1;
                watcher.handle_done();
            }
            Err(error) => {
                tracing::warn!(%group, %error, "repair failed, and will be tried again");
                engine.counters.repairs_failed += 1;
                watcher.handle_failure(engine.now);
            }
        }
    }
}
