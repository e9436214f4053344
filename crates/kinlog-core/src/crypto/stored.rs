//! What a device stores about its secrets in one group that has had a retention.
//!
//! Elsewhere an epoch's key is opened again from the entries at each start. Here the device key that opened it
//! may have been erased, so the epoch's key is stored, with the entry that brought it. Whatever is erased leaves
//! a mark, which tells it from a secret that has been lost.

use std::collections::BTreeMap;

use super::EpochKey;
use crate::id::{EntryId, EpochId, IdentityId};

/// One group's part of the file `keys`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredKeys {
    /// The device keys that were made for the group, by their public keys.
    pub device_keys: BTreeMap<IdentityId, StoredSeed>,
    /// The epochs' keys, each after the entry that brought it.
    pub epochs: BTreeMap<(EntryId, EpochId), StoredEpoch>,
}

/// What has become of a device key's secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoredSeed {
    /// It is among the device's [`Secrets`](super::Secrets).
    Held {
        /// When to erase it, if its device is out of the group, or the log does not name it.
        until: Option<u64>,
    },
    /// It has been erased.
    Erased,
}

/// What has become of an epoch's key.
#[derive(Clone, Debug)]
pub enum StoredEpoch {
    /// It is kept.
    Held {
        /// The key.
        key: EpochKey,
        /// When it expires, if it does.
        expires: Option<u64>,
    },
    /// It has been erased.
    Erased,
}

impl StoredKeys {
    /// Whether a device key's secret has been erased.
    pub fn is_erased(&self, key: &IdentityId) -> bool {
        self.device_keys.get(key) == Some(&StoredSeed::Erased)
    }

    /// Whether this has erased a secret that was not marked as erased `before`.
    pub fn erases_more_than(&self, before: &Self) -> bool {
        let is_new = |(place, epoch): (_, &StoredEpoch)| {
            *epoch == StoredEpoch::Erased && before.epochs.get(place) != Some(epoch)
        };
        self.device_keys.keys().any(|key| self.is_erased(key) && !before.is_erased(key))
            || self.epochs.iter().any(is_new)
            || before.epochs.keys().any(|place| !self.epochs.contains_key(place))
    }

    /// The same with no secret left, for a group that is forgotten.
    pub fn all_erased(&self) -> Self {
        let device_keys = self.device_keys.keys().map(|&key| (key, StoredSeed::Erased));
        Self { device_keys: device_keys.collect(), epochs: BTreeMap::new() }
    }

    /// The epochs whose keys an entry has brought.
    pub(crate) fn brought_by(
        &self,
        entry: EntryId,
    ) -> impl Iterator<Item = (EpochId, &StoredEpoch)> {
        let [first, last] = [0, u8::MAX].map(|byte| (entry, EpochId::from_bytes([byte; 32])));
        self.epochs.range(first..=last).map(|(&(_, epoch), stored)| (epoch, stored))
    }
}

/// An epoch has only one key, so the keys are not compared.
impl PartialEq for StoredEpoch {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held { expires: a, .. }, Self::Held { expires: b, .. }) => a == b,
            (Self::Erased, Self::Erased) => true,
            _ => false,
        }
    }
}
