//! When the planner is next asked about each group in which time alone can give a step.
//!
//! The times are the wall clock's, and are turned into a deadline afresh at every turn, since timers do not
//! follow a clock that is set.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::GroupId;

use crate::engine::peers::Now;

/// An epoch can state any time, and a timer cannot wait for any.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(super) struct Alarms {
    times: BTreeMap<GroupId, u64>,
    last_turn: Now,
}

impl Alarms {
    pub(super) fn set(&mut self, group: GroupId, unix_millis: Option<u64>) {
        self.times.remove(&group);
        self.times.extend(unix_millis.map(|time| (group, time)));
    }

    /// Removes and returns the groups whose time has come.
    pub(super) fn take_due(&mut self, now: Now) -> Vec<GroupId> {
        self.last_turn = now;
        self.times.extract_if(.., |_, time| *time <= now.unix_millis).map(|(id, _)| id).collect()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let Now { elapsed, unix_millis } = self.last_turn;
        let wait = self.times.values().min()?.saturating_sub(unix_millis);
        Some(elapsed + Duration::from_millis(wait).min(LONGEST_WAIT))
    }
}
