//! This device's own secrets.

use kinlog_core::crypto::{Identity, Secrets};
use kinlog_core::{Author, IdentityId};
use rand::CryptoRng;

/// The identity, and the pairwise secrets that it has computed so far. None of them is ever stored.
pub(crate) struct Keys {
    pub(super) secrets: Secrets,
}

impl Keys {
    pub(crate) fn new(identity: Identity) -> Self {
        Self { secrets: Secrets::new(identity) }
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

    /// Computes the pairwise secrets that sealing a key for these devices needs, on all cores if many
    /// are missing.
    pub(crate) fn precompute(&mut self, devices: &[IdentityId]) {
        self.secrets.precompute(devices);
    }

    /// Whether the pairwise secret with a device has been computed.
    pub(crate) fn is_precomputed(&self, device: &IdentityId) -> bool {
        self.secrets.is_precomputed(device)
    }
}
