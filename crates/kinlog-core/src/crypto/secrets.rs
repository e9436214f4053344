//! The secrets of one device: its identity and its device keys, each with the pairwise secrets that it has
//! computed.

use std::collections::{BTreeMap, HashMap};

use rand::CryptoRng;

use super::identity::SharedSecret;
use super::{Identity, StoredKeys, StoredSeed, Wrapping};
use crate::id::{GroupId, IdentityId};
use crate::parallel;

/// How many secrets are computed as one piece of work, which takes about a millisecond.
pub const AGREED_TOGETHER: usize = 32;

/// A device's identity, and the secrets of the device keys that it has published in any group.
#[derive(Clone)]
pub struct Secrets {
    identity: KeyPair,
    device_keys: BTreeMap<IdentityId, KeyPair>,
    stored: BTreeMap<GroupId, StoredKeys>,
}

/// An identity, a device key or a tree node, with its cache of X25519 secrets. The cache makes sealing a
/// symmetric operation.
#[derive(Clone)]
pub struct KeyPair {
    /// It is boxed, so that a growing table leaves no copies in freed memory.
    secret: Box<Identity>,
    public: IdentityId,
    shared: HashMap<IdentityId, SharedSecret>,
}

impl Secrets {
    /// An identity with no device key.
    pub fn new(identity: Identity) -> Self {
        Self {
            identity: KeyPair::new(identity),
            device_keys: BTreeMap::new(),
            stored: BTreeMap::new(),
        }
    }

    /// The identity itself.
    pub fn identity(&self) -> &Identity {
        self.identity.secret()
    }

    /// Its id.
    pub fn id(&self) -> IdentityId {
        self.identity.public()
    }

    /// The identity as a key that seals and opens.
    pub fn identity_key(&mut self) -> &mut KeyPair {
        &mut self.identity
    }

    /// Whether the identity's secret with another key has been computed.
    pub fn is_precomputed(&self, other: &IdentityId) -> bool {
        self.identity.shared.contains_key(other)
    }

    /// The identity or the device key that has this public key, if its secret is held.
    pub fn find(&mut self, public: IdentityId) -> Option<&mut KeyPair> {
        if public == self.id() {
            Some(&mut self.identity)
        } else {
            self.device_keys.get_mut(&public)
        }
    }

    /// The device keys, in the order of their public keys.
    pub fn device_keys(&self) -> impl Iterator<Item = &KeyPair> {
        self.device_keys.values()
    }

    /// Adds the secret of a device key.
    pub fn insert(&mut self, key: KeyPair) {
        self.device_keys.insert(key.public, key);
    }

    /// Makes a fresh device key, and returns its public half. If it is for a `group` that has had a retention,
    /// it is noted there, so that it is erased even if no entry ever names it.
    pub fn generate(&mut self, group: Option<GroupId>, rng: &mut dyn CryptoRng) -> IdentityId {
        let key = KeyPair::new(Identity::from_seed(&Identity::random_seed(rng)));
        let public = key.public;
        self.insert(key);
        if let Some(group) = group {
            let keys = &mut self.stored.entry(group).or_default().device_keys;
            keys.insert(public, StoredSeed::Held { until: None });
        }
        public
    }

    /// What is stored for a group, if anything is.
    pub fn stored(&self, group: GroupId) -> Option<&StoredKeys> {
        self.stored.get(&group)
    }

    /// The same for all groups.
    pub fn all_stored(&self) -> &BTreeMap<GroupId, StoredKeys> {
        &self.stored
    }

    /// Replaces what is stored for a group, and drops the secrets of the device keys that it has erased.
    pub fn set_stored(&mut self, group: GroupId, stored: StoredKeys) {
        self.device_keys.retain(|key, _| !stored.is_erased(key));
        self.stored.insert(group, stored);
    }
}

impl KeyPair {
    /// A key with an empty cache.
    pub fn new(secret: Identity) -> Self {
        Self { public: secret.id(), secret: Box::new(secret), shared: HashMap::new() }
    }

    /// The secret half.
    pub fn secret(&self) -> &Identity {
        &self.secret
    }

    /// The public half.
    pub fn public(&self) -> IdentityId {
        self.public
    }

    /// Computes and caches the secrets that are shared with `others`. It uses all cores if many are
    /// new.
    pub fn precompute(&mut self, others: &[IdentityId]) {
        let new = Vec::from_iter(others.iter().copied().filter(|id| !self.shared.contains_key(id)));
        let agree = |some: &[IdentityId]| self.secret.agree(some);
        let agreed = parallel::map(new.chunks(AGREED_TOGETHER).collect(), 3, agree);
        self.shared.reserve(new.len());
        self.shared.extend(agreed.into_iter().flatten());
    }

    /// The key that seals a secret `from` one public key `to` another. One of the two must be this one.
    /// Returns `None` if the other is not a valid key.
    ///
    /// The `binding` says which secret it is: a node's public key, or an epoch's id. Inside the
    /// `epoch-init` itself it is the key's commitment, because the id depends on what is sealed there.
    pub fn wrapping(
        &mut self,
        group: GroupId,
        binding: &[u8; 32],
        from: IdentityId,
        to: IdentityId,
    ) -> Option<Wrapping> {
        let other = if from == self.public { to } else { from };
        let wrap = |secret: &SharedSecret| Wrapping::pairwise(secret, group, binding, from, to);
        self.shared.get(&other).map(wrap).or_else(|| {
            self.precompute(&[other]);
            self.shared.get(&other).map(wrap)
        })
    }
}
