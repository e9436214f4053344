//! Slows the resets of a node whose identity is running twice.
//!
//! A node writes a reset when it finds that its identity has published a key whose secret it lacks. That
//! mends a restored backup. But a second copy then finds the same of the new key, and the two would take
//! turns for ever. So from the second time on the watcher waits ever longer, and the application is told.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::GroupId;

const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The groups in which a reset has been owed since the node started.
#[derive(Default)]
pub(super) struct ResetBackoff(BTreeMap<GroupId, Resets>);

#[derive(Default)]
struct Resets {
    times_owed: u32,
    /// Until when the watcher holds back the reset that is owed, if one is.
    not_before: Option<Duration>,
}

impl ResetBackoff {
    /// Learns whether a reset is owed. Says whether that is new, and is not the first time.
    pub(super) fn update(&mut self, now: Duration, group: GroupId, is_owed: bool) -> bool {
        if !is_owed {
            self.0.entry(group).and_modify(|resets| resets.not_before = None);
            return false;
        }
        let resets = self.0.entry(group).or_default();
        if resets.not_before.is_some() {
            return false;
        }
        let repeats = resets.times_owed.checked_sub(1);
        let pause =
            repeats.map(|repeats| (FIRST_PAUSE * (1 << repeats.min(10))).min(LONGEST_PAUSE));
        resets.times_owed = resets.times_owed.saturating_add(1);
        resets.not_before = Some(now + pause.unwrap_or_default());
        match pause {
            None => {
                tracing::warn!(%group, "this device lacks the secret of its key, and will publish another: unless a backup was restored or the file `keys` was lost, someone else is writing as this device")
            }
            Some(_) => {
                tracing::warn!(%group, "another copy of this identity keeps replacing its key: stop that copy, or remove this device")
            }
        }
        pause.is_some()
    }

    pub(super) fn not_before(&self, group: GroupId) -> Duration {
        self.0.get(&group).and_then(|resets| resets.not_before).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_resets_wait_and_the_wait_doubles_up_to_an_hour() {
        let (mut backoff, group) = (ResetBackoff::default(), GroupId::from_bytes([1; 32]));
        let mut owe = || {
            let is_repeated = backoff.update(Duration::ZERO, group, true);
            assert!(!backoff.update(Duration::from_secs(9), group, true));
            let wait = backoff.not_before(group).as_secs();
            backoff.update(Duration::ZERO, group, false);
            assert_eq!(backoff.not_before(group), Duration::ZERO);
            (is_repeated, wait)
        };
        assert_eq!([owe(), owe(), owe()], [(false, 0), (true, 60), (true, 120)]);
        assert_eq!((0..40).map(|_| owe()).last(), Some((true, 3600)));
    }
}
