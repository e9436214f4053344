//! Works out which of a device's secrets in one group are to be erased, and what must be stored in their place.
//!
//! It changes nothing itself. The caller makes the result durable, and only then drops the secrets from memory.
//! For example, a device key that is erased may have opened a lasting epoch, whose key is stored from then on.

use std::collections::{BTreeMap, BTreeSet};

use super::Keyring;
use super::own_keys::Secret;
use crate::crypto::{StoredEpoch, StoredKeys, StoredSeed};
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::EpochNo;
use crate::retention::{DAY, Lifetime};

/// How long a device that is out keeps its secrets, in case it is only half-way through the news of its return.
const KEPT_WHEN_OUT: u64 = DAY;
/// How long a secret is kept that the log does not name: a request's, or one that is newer than a restored log.
const KEPT_UNNAMED: u64 = 30 * DAY;

/// The times that decide what is erased, in milliseconds since 1970.
#[derive(Clone, Copy)]
pub struct Eraser<'a> {
    /// The present.
    pub now: u64,
    /// Only what was due by this time is erased.
    pub destroy_before: u64,
    /// When each of the [epochs that close too far ahead](Group::early_epochs) was first seen.
    pub first_seen: &'a BTreeMap<EpochId, u64>,
}

/// What is to be stored for one group.
pub struct Erasure {
    /// It replaces what was stored.
    pub stored: StoredKeys,
    /// When the first of the secrets that are left is due.
    pub next: Option<u64>,
}

impl Eraser<'_> {
    /// For a group that is held. `me` owns the `keyring`.
    pub fn sweep(
        self,
        group: &Group,
        keyring: &Keyring,
        me: IdentityId,
        before: &StoredKeys,
    ) -> Erasure {
        let mut erasure = Erasure { stored: before.clone(), next: None };
        let due = |epoch, lifetime| self.due(group, epoch, lifetime);
        let held = keyring.own.all.iter().filter(|(_, key)| key.secret == Secret::Held);
        for (&public, key) in held.filter(|(public, _)| !before.is_erased(public)) {
            let until = (!group.is_member(&me)).then(|| self.limit(before, public, KEPT_WHEN_OUT));
            let due = [until, key.erase_at(self.now, due)].into_iter().flatten().min();
            self.set_seed(&mut erasure, public, until, due);
        }

        let mut erased = BTreeSet::new();
        for (&epoch, &lifetime) in &keyring.expiring {
            if self.is_due(&mut erasure, Some(due(epoch, lifetime))) {
                erased.insert(group.epoch_id(epoch));
            }
        }
        self.sweep_rest(&mut erasure, &|key| keyring.own.all.contains_key(key));

        // Erasing may close the way by which any of the other keys came.
        let erases = !erased.is_empty() || erasure.stored.erases_more_than(before);
        let known = BTreeSet::from_iter(before.epochs.keys().map(|&(_, epoch)| epoch));
        for (&number, &arrival) in &keyring.arrivals {
            let epoch = group.epoch_id(number);
            if let Some(key) =
                keyring.keys.get(&number).filter(|_| erases || known.contains(&epoch))
            {
                let expires = keyring.expiring.get(&number).map(|lifetime| lifetime.expires);
                let held = StoredEpoch::Held { key: key.clone(), expires };
                erasure.stored.epochs.insert((group.history.node(arrival).id, epoch), held);
            }
        }
        for ((_, epoch), stored) in &mut erasure.stored.epochs {
            if erased.contains(epoch) {
                *stored = StoredEpoch::Erased;
            }
        }
        erasure
    }

    /// For a group of which the log holds nothing.
    pub fn sweep_unheld(self, before: &StoredKeys) -> Erasure {
        let mut erasure = Erasure { stored: before.clone(), next: None };
        self.sweep_rest(&mut erasure, &|_| false);
        erasure
    }

    /// Deals with what is stored by the times that are stored with it, since the log may know nothing of it.
    fn sweep_rest(self, erasure: &mut Erasure, is_named: &dyn Fn(&IdentityId) -> bool) {
        let stored = &erasure.stored;
        let unnamed = stored.device_keys.keys().filter(|it| !is_named(it) && !stored.is_erased(it));
        for public in Vec::from_iter(unnamed.copied()) {
            let until = Some(self.limit(&erasure.stored, public, KEPT_UNNAMED));
            self.set_seed(erasure, public, until, until);
        }
        let mut epochs = std::mem::take(&mut erasure.stored.epochs);
        for stored in epochs.values_mut() {
            if matches!(stored, StoredEpoch::Held { expires, .. } if self.is_due(erasure, *expires))
            {
                *stored = StoredEpoch::Erased;
            }
        }
        erasure.stored.epochs = epochs;
    }

    /// When an epoch's key is erased. No writer whose clock is right uses an epoch that closes too far ahead, so
    /// its stated expiry is not waited for.
    fn due(self, group: &Group, epoch: EpochNo, lifetime: Lifetime) -> u64 {
        let seen = self.first_seen.get(&group.epoch_id(epoch));
        let longest = lifetime.retention().0.saturating_add(2 * lifetime.period());
        seen.map_or(lifetime.expires, |seen| seen.saturating_add(longest).min(lifetime.expires))
    }

    /// A time within `grace` from now, unless an earlier one has been set.
    fn limit(self, stored: &StoredKeys, public: IdentityId, grace: u64) -> u64 {
        let latest = self.now.saturating_add(grace);
        match stored.device_keys.get(&public) {
            Some(&StoredSeed::Held { until: Some(until) }) => until.min(latest),
            _ => latest,
        }
    }

    fn set_seed(
        self,
        erasure: &mut Erasure,
        key: IdentityId,
        until: Option<u64>,
        due: Option<u64>,
    ) {
        let is_due = self.is_due(erasure, due);
        let seed = if is_due { StoredSeed::Erased } else { StoredSeed::Held { until } };
        erasure.stored.device_keys.insert(key, seed);
    }

    /// Whether a time has come. If not, it counts for [`Erasure::next`].
    fn is_due(self, erasure: &mut Erasure, time: Option<u64>) -> bool {
        let is_due = time.is_some_and(|time| time <= self.destroy_before);
        erasure.next = [erasure.next, time.filter(|_| !is_due)].into_iter().flatten().min();
        is_due
    }
}
