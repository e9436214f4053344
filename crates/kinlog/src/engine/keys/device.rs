//! This device's own secrets.

use std::collections::BTreeSet;

use kinlog_core::crypto::{Identity, KeyPair, Secrets};
use kinlog_core::{Author, IdentityId};
use kinlog_store::Store;
use rand::CryptoRng;

use super::file::{self, Contents, Seed};
use crate::types::Error;

/// The identity, its device keys, and the pairwise secrets that they have computed so far. Only the device
/// keys are stored, in the file `keys`.
pub(crate) struct Keys {
    pub(super) secrets: Secrets,
}

impl Keys {
    /// An identity with as many of its device keys as can be read. For those that are lost, the planner has
    /// a reset written.
    pub(crate) fn open(identity: Identity, store: &Store) -> Result<Self, Error> {
        let Contents { seeds, is_damaged } = file::decode(&store.read_keys()?, &identity);
        if is_damaged {
            let readable = seeds.len();
            tracing::warn!(readable, "the file `keys` is damaged, or is not this identity's");
        }
        let mut keys = Self { secrets: Secrets::new(identity) };
        keys.insert(&seeds);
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
    /// that has been put back meanwhile, and a file that is damaged is set aside.
    pub(crate) fn save(
        &mut self,
        store: &mut Store,
        rng: &mut dyn CryptoRng,
    ) -> Result<bool, Error> {
        let Contents { seeds, is_damaged } = file::decode(&store.read_keys()?, self.identity());
        let held =
            BTreeSet::from_iter(self.secrets.device_keys().map(|key| key.secret().expose_seed()));
        let stored = BTreeSet::from_iter(seeds.iter().map(|seed| &***seed));
        let is_saved = held.is_empty() || (held.is_subset(&stored) && !is_damaged);
        if !is_saved {
            let found = Vec::from_iter(seeds.iter().filter(|&seed| !held.contains(&***seed)));
            self.insert(found);
            store.replace_keys(&file::encode(&self.secrets, rng), is_damaged)?;
        }
        Ok(!is_saved)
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

    fn insert<'a>(&mut self, seeds: impl IntoIterator<Item = &'a Seed>) {
        seeds
            .into_iter()
            .for_each(|seed| self.secrets.insert(KeyPair::new(Identity::from_seed(seed))));
    }
}
