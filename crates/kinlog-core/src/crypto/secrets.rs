//! An identity together with the pairwise secrets that it has computed.

use std::collections::HashMap;

use super::identity::SharedSecret;
use super::{Identity, Wrapping};
use crate::id::{GroupId, IdentityId};
use crate::parallel;

/// How many secrets are computed as one piece of work, which takes about a millisecond.
pub const AGREED_TOGETHER: usize = 32;

/// An identity and its cache of X25519 secrets, which makes sealing a symmetric operation.
pub struct Secrets {
    identity: Identity,
    id: IdentityId,
    shared: HashMap<IdentityId, SharedSecret>,
}

impl Secrets {
    /// An empty cache.
    pub fn new(identity: Identity) -> Self {
        Self { id: identity.id(), identity, shared: HashMap::new() }
    }

    /// The identity itself.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Its id.
    pub fn id(&self) -> IdentityId {
        self.id
    }

    /// Whether the secret that is shared with another identity has been computed.
    pub fn is_precomputed(&self, other: &IdentityId) -> bool {
        self.shared.contains_key(other)
    }

    /// Computes and caches the secrets that are shared with `others`. It uses all cores if many are
    /// new.
    pub fn precompute(&mut self, others: &[IdentityId]) {
        let new: Vec<_> = others.iter().copied().filter(|id| !self.is_precomputed(id)).collect();
        let agree = |some: &[IdentityId]| self.identity.agree(some);
        let agreed = parallel::map(new.chunks(AGREED_TOGETHER).collect(), 2, agree);
        self.shared.reserve(new.len());
        self.shared.extend(agreed.into_iter().flatten());
    }

    /// The key that seals an epoch's key `from` one identity `to` another. One of the two must be
    /// this identity.
    ///
    /// `epoch` is the epoch's id. Inside the `epoch-init` itself it is the key's commitment,
    /// because the id depends on what is sealed there. Returns `None` if the other identity is not
    /// a valid key.
    pub fn wrapping(
        &mut self,
        group: GroupId,
        epoch: &[u8; 32],
        from: IdentityId,
        to: IdentityId,
    ) -> Option<Wrapping> {
        let other = if from == self.id { to } else { from };
        let wrap = |secret: &SharedSecret| Wrapping::pairwise(secret, group, epoch, from, to);
        self.shared.get(&other).map(wrap).or_else(|| {
            self.precompute(&[other]);
            self.shared.get(&other).map(wrap)
        })
    }
}
