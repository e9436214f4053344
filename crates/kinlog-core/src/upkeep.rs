//! The planner's rules that go by the member's own clock. They apply only where there is a retention, or an
//! expiring epoch.
//!
//! None of them makes a member answer another's clock. For example, if Ann's clock is a year ahead, Bob ignores
//! the epochs that she starts, and she ignores his. Each writes in one of their own, and neither replaces the
//! other's for being out of date.

use std::collections::BTreeSet;

use crate::group::Group;
use crate::index::{DeviceIndex, EpochNo};
use crate::keyring::Keyring;
use crate::retention::{LEAD, Lifetime, REPLACE_AFTER};

/// One member's view of a group at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Upkeep<'a> {
    pub(crate) group: &'a Group,
    pub(crate) keys: &'a Keyring,
    pub(crate) me: DeviceIndex,
    pub(crate) now: u64,
}

impl Upkeep<'_> {
    /// Whether the member's current key will not do for sealing and receiving what is live.
    pub(crate) fn lacks_usable_key(self) -> bool {
        if self.group.device_keys.current(self.me).is_some_and(|key| key.entry.is_none()) {
            let is_live = |(_, lifetime): (_, Lifetime)| lifetime.is_live(self.now);
            return self.group.retention().is_some()
                || self.group.epochs.unexpired(self.now).any(is_live);
        }
        self.keys.has_erased_current_key() || self.has_come(self.going_stale_at())
    }

    /// Whether an epoch that it needs counts as served, though only a secret that it has erased would open it.
    /// Any bad copy must have been rejected.
    pub(crate) fn is_stranded(self) -> bool {
        let Group { epochs, roster, .. } = self.group;
        let is_stranded = |epoch: EpochNo| {
            self.keys.heeds(self.group, epoch, self.now)
                && epochs.is_served(epoch, self.me)
                && epochs.get(epoch).entitled(roster).contains(self.me)
                && self.has_unopened_copy(epoch)
        };
        self.keys.has_erased_anything() && self.keys.unheld().any(is_stranded)
    }

    /// Whether the last open epoch is about to close, and has been written in.
    pub(crate) fn is_next_epoch_due(self) -> bool {
        let Some(closes) = self.last_closing() else { return false };
        let is_in_use =
            |(epoch, it): (_, Lifetime)| it.closes == closes && self.keys.has_messages(epoch);
        self.has_come(Some(closes.saturating_sub(LEAD))) && self.open_epochs().any(is_in_use)
    }

    /// Whether its current key has been used, and has had its time.
    pub(crate) fn is_next_key_due(self) -> bool {
        self.has_come(self.keys.replace_at(self.now))
    }

    /// The next time at which the passing of time alone may give it a step.
    pub(crate) fn next_change(self) -> Option<u64> {
        let epochs = &self.group.epochs;
        let going_live = epochs.unexpired(self.now).map(|(_, lifetime)| lifetime.live_from());
        let preferred = epochs.preferred().filter(|_| !self.group.is_settled());
        let times = [
            self.keys.replace_at(self.now),
            self.going_stale_at(),
            self.last_closing().map(|closes| closes.saturating_sub(LEAD)),
            preferred.and_then(|epoch| epochs.get(epoch).lifetime).map(|it| it.expires),
        ];
        times.into_iter().flatten().chain(going_live).filter(|&time| time > self.now).min()
    }

    /// Whether a copy serves it of an epoch, or of one that leads there, with no held epoch on the way. It hands
    /// a held one to itself after a reset, and would then be stranded again for ever.
    fn has_unopened_copy(self, epoch: EpochNo) -> bool {
        let epochs = &self.group.epochs;
        let (mut next, mut seen) = (vec![epoch], BTreeSet::new());
        while let Some(epoch) = next.pop() {
            if !self.keys.holds(epoch) && seen.insert(epoch) {
                if epochs.holders(epoch).contains(self.me) {
                    return true;
                }
                next.extend(&epochs.get(epoch).wrapped_by);
            }
        }
        false
    }

    /// From when on its current key could be stale for a live epoch.
    fn going_stale_at(self) -> Option<u64> {
        let key = self.group.device_keys.current(self.me)?.entry?;
        Some(self.group.epochs.ages.first_use(key)?.saturating_add(REPLACE_AFTER))
    }

    fn last_closing(self) -> Option<u64> {
        self.open_epochs().map(|(_, lifetime)| lifetime.closes).max()
    }

    fn open_epochs(self) -> impl Iterator<Item = (EpochNo, Lifetime)> {
        let Group { epochs, roster, .. } = self.group;
        let is_open = move |&(epoch, lifetime): &(EpochNo, Lifetime)| {
            lifetime.is_open(self.now) && epochs.is_safe(roster, epoch)
        };
        epochs.unexpired(self.now).filter(is_open)
    }

    fn has_come(self, time: Option<u64>) -> bool {
        time.is_some_and(|time| time <= self.now)
    }
}
