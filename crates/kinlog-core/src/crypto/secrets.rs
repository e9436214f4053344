//! An identity together with the pairwise secrets that it has computed.

use std::collections::HashMap;

use rayon::prelude::*;
use zeroize::Zeroizing;

use super::{Identity, PublicKey, Wrapping};
use crate::id::{GroupId, IdentityId};

/// Below this many curve operations, waking other threads costs more than it saves.
pub(crate) const PARALLEL_FROM: usize = 16;

/// An identity and its cache of X25519 secrets, which makes sealing a symmetric operation.
pub struct Secrets {
    identity: Identity,
    id: IdentityId,
    /// Boxed, so that a growing table leaves no copies behind in freed memory.
    shared: HashMap<IdentityId, Box<Zeroizing<[u8; 32]>>>,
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

    /// Computes, on all cores, the secrets shared with those of `others` that are new.
    pub fn warm(&mut self, others: &[IdentityId]) {
        let new: Vec<_> = others.iter().filter(|id| !self.shared.contains_key(id)).collect();
        if new.len() >= PARALLEL_FROM {
            let agreed: Vec<_> =
                new.par_iter().filter_map(|&&id| Some((id, self.agree(id)?))).collect();
            self.shared.extend(agreed);
        }
    }

    /// What seals an epoch's key `from` one identity `to` another; one of them must be this one.
    ///
    /// `epoch` is the epoch's id, or its commitment inside the `epoch-init`, whose id depends on
    /// what is sealed there. There is no result if the other identity is not a valid key.
    pub fn wrapping(
        &mut self,
        group: GroupId,
        epoch: &[u8; 32],
        from: IdentityId,
        to: IdentityId,
    ) -> Option<Wrapping> {
        let other = if from == self.id { to } else { from };
        if !self.shared.contains_key(&other) {
            self.shared.insert(other, self.agree(other)?);
        }
        Some(Wrapping::pairwise(&self.shared[&other], group, epoch, from, to))
    }

    fn agree(&self, other: IdentityId) -> Option<Box<Zeroizing<[u8; 32]>>> {
        Some(Box::new(self.identity.agree(&PublicKey::check(&other)?)))
    }
}
