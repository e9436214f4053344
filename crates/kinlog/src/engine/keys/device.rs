//! This device's own secrets.

use std::collections::BTreeSet;

use kinlog_core::crypto::{Identity, KeyPair, Secrets, StoredKeys};
use kinlog_core::{Author, Erasure, GroupId, IdentityId};
use kinlog_store::Store;
use rand::CryptoRng;

use super::file::{self, Contents};
use crate::types::Error;

/// The identity, its device keys, and the pairwise secrets that they have computed so far. The device keys are
/// stored in the file `keys`, with whatever must outlast those that have been erased.
pub(crate) struct Keys {
    pub(super) secrets: Secrets,
    unswept: BTreeSet<GroupId>,
}

impl Keys {
    /// An identity with as many of its device keys as can be read. For those that are lost, the planner has
    /// a reset written.
    pub(crate) fn open(identity: Identity, store: &Store) -> Result<Self, Error> {
        let contents = file::decode(&store.read_keys()?, &identity);
        if contents.is_damaged {
            let readable = contents.seeds.len();
            tracing::warn!(readable, "the file `keys` is damaged, or is not this identity's");
        }
        let unswept = contents.stored.keys().copied().collect();
        let mut keys = Self { secrets: Secrets::new(identity), unswept };
        keys.merge(contents);
        Ok(keys)
    }

    pub(crate) fn me(&self) -> IdentityId {
        self.secrets.id()
    }

    pub(crate) fn identity(&self) -> &Identity {
        self.secrets.identity()
    }

    /// Composes and signs entries as this identity, dated `unix_millis`.
    pub(crate) fn author<'a>(
        &'a mut self,
        rng: &'a mut dyn CryptoRng,
        unix_millis: u64,
    ) -> Author<'a> {
        Author { secrets: &mut self.secrets, rng, time: unix_millis }
    }

    /// How many device keys have their secrets here.
    pub(crate) fn device_key_count(&self) -> usize {
        self.secrets.device_keys().count()
    }

    /// Makes every device key durable, and says whether the file had to be written for that. It keeps any secret
    /// that has been put back meanwhile, unless that has been erased. A file that is damaged is set aside.
    pub(crate) fn save(
        &mut self,
        store: &mut Store,
        rng: &mut dyn CryptoRng,
    ) -> Result<bool, Error> {
        let contents = file::decode(&store.read_keys()?, self.identity());
        let (is_damaged, stored) = (contents.is_damaged, self.secrets.all_stored());
        let seeds = BTreeSet::from_iter(contents.seeds.iter().map(|seed| &***seed));
        let is_saved = (self.device_key_count() == 0 && stored.is_empty())
            || (self.secrets.device_keys().all(|key| seeds.contains(key.secret().expose_seed()))
                && contents.stored == *stored
                && !is_damaged);
        if !is_saved {
            self.merge(contents);
            store.replace_keys(&self.encode(None, rng), is_damaged)?;
        }
        Ok(!is_saved)
    }

    /// Makes the key that a request to join a group carries, and returns its public half. It must be saved
    /// before the request is sent.
    pub(crate) fn for_request(&mut self, group: GroupId, rng: &mut dyn CryptoRng) -> IdentityId {
        self.unswept.insert(group);
        self.secrets.generate(Some(group), rng)
    }

    /// The groups that have secrets here which may be due for erasing, though their membership has not changed.
    /// They need not be held.
    pub(crate) fn take_unswept(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.unswept)
    }

    /// What is stored for a group, if anything is.
    pub(crate) fn stored(&self, group: GroupId) -> Option<&StoredKeys> {
        self.secrets.stored(group)
    }

    /// Durably replaces what is stored for a group by what `sweep` makes of it. A secret leaves memory only once
    /// it has left the disk, so that a restart opens nothing that this run did not. Returns when the next is due.
    pub(crate) fn sweep(
        &mut self,
        store: &mut Store,
        rng: &mut dyn CryptoRng,
        group: GroupId,
        sweep: &dyn Fn(&StoredKeys) -> Erasure,
    ) -> Result<Option<u64>, Error> {
        let none = StoredKeys::default();
        let before = self.stored(group).unwrap_or(&none);
        let Erasure { stored, next } = sweep(before);
        if stored == *before {
            return Ok(next);
        }
        let contents = file::decode(&store.read_keys()?, self.identity());
        let is_damaged = contents.is_damaged;
        self.merge(contents);
        let before = self.stored(group).unwrap_or(&none);
        let Erasure { stored, next } = sweep(before);
        let erases = stored.erases_more_than(before);
        if erases {
            store.discard_old_keys()?;
        }
        store.replace_keys(&self.encode(Some((group, &stored)), rng), is_damaged && !erases)?;
        self.secrets.set_stored(group, stored);
        Ok(next)
    }

    /// Computes the pairwise secrets that sealing a key for these identities needs, on all cores if many
    /// are missing.
    pub(crate) fn precompute(&mut self, devices: &[IdentityId]) {
        self.secrets.identity_key().precompute(devices);
    }

    /// Whether the pairwise secret with a device has been computed.
    pub(crate) fn is_precomputed(&self, device: &IdentityId) -> bool {
        self.secrets.is_precomputed(device)
    }

    /// Adds what a file has and memory lacks.
    fn merge(&mut self, Contents { seeds, stored, .. }: Contents) {
        let held = self.secrets.device_keys().map(|key| key.secret().expose_seed());
        let held = BTreeSet::from_iter(held);
        let found = Vec::from_iter(seeds.iter().filter(|&seed| !held.contains(&***seed)));
        for key in found.into_iter().map(|seed| KeyPair::new(Identity::from_seed(seed))) {
            if !self.secrets.all_stored().values().any(|it| it.is_erased(&key.public())) {
                self.secrets.insert(key);
            }
        }
        for (group, mut found) in stored {
            let held = self.stored(group).cloned().unwrap_or_default();
            found.device_keys.extend(held.device_keys);
            found.epochs.extend(held.epochs);
            self.secrets.set_stored(group, found);
        }
    }

    /// The file, with one group's part replaced.
    fn encode(&self, part: Option<(GroupId, &StoredKeys)>, rng: &mut dyn CryptoRng) -> Vec<u8> {
        let stored = self.secrets.all_stored().iter().map(|(&group, stored)| (group, stored));
        file::encode(&self.secrets, &stored.chain(part).collect(), rng)
    }
}
