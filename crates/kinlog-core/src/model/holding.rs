//! What one device can open with its secrets.

use std::collections::{BTreeMap, BTreeSet};

use zeroize::Zeroizing;

use crate::crypto::{EpochKey, Identity, KeyPair, Secrets};
use crate::entry::{NodeRef, RejectKey};
use crate::{EpochId, GroupId, IdentityId};

use super::{KeyEntry, Model, Recipient, Sealed};

/// What one identity can open.
#[derive(Default)]
pub struct Keys {
    pub held: BTreeMap<EpochId, EpochKey>,
    /// The keys that were sealed for it, or wrapped by an epoch that it holds, and that do not
    /// open.
    pub garbled: Vec<RejectKey>,
    pub nodes: BTreeMap<NodeRef, KeyPair>,
    /// The nodes that do not open, though it has the secret of a recipient. The newest is last.
    pub garbled_nodes: Vec<NodeRef>,
    /// The `device-key`s of its own whose secrets it lacks.
    pub lost: BTreeSet<super::Key>,
}

/// An epoch, who sealed or wrapped a copy of its key, and what comes out of that copy.
type Offer = (EpochId, IdentityId, Option<EpochKey>);

impl Model<'_> {
    /// Tries everything that is sealed for one identity, until that opens nothing more.
    pub fn keys(&self, secrets: &mut Secrets) -> Keys {
        let mut keys = Keys::default();
        for (key, body) in self.published_keys() {
            let is_lost = key.device == secrets.id() && secrets.find(body.key).is_none();
            keys.lost.extend(is_lost.then_some(key));
        }
        // A node comes after those below it, so one pass opens all.
        for node in self.nodes() {
            let attempts = self.attempts(self.node(node), secrets, &mut keys);
            let mut pairs = attempts.iter().flatten().map(|seed| Identity::from_seed(seed));
            match pairs.find(|pair| pair.id() == self.public_key(Recipient::Node(node))) {
                Some(pair) => _ = keys.nodes.insert(node, KeyPair::new(pair)),
                None => keys.garbled_nodes.extend(attempts.first().map(|_| node)),
            }
        }
        let sealed = self.sealed_keys(secrets, &mut keys);
        loop {
            let before = keys.held.len();
            keys.garbled.clear();
            for (epoch, sealer, key) in [sealed.clone(), self.wrapped_keys(&keys)].concat() {
                let header = self.entry(epoch.entry()).header();
                let commit = |key: &EpochKey| key.commit(self.group(), header.author, header.prev);
                match key.filter(|key| commit(key) == self.init(epoch).commitment) {
                    Some(key) => _ = keys.held.insert(epoch, key),
                    None => keys.garbled.push(RejectKey { epoch, sealer }),
                }
            }
            if keys.held.len() == before {
                return keys;
            }
        }
    }

    /// Whether a device has no current key, or lacks the secret of one that is not dropped.
    pub fn needs_reset(&self, me: IdentityId, keys: &Keys) -> bool {
        self.current_key(me).is_none() || self.live_keys(me).any(|key| keys.lost.contains(&key))
    }

    fn sealed_keys(&self, secrets: &mut Secrets, keys: &mut Keys) -> Vec<Offer> {
        let mut offers = Vec::new();
        for (id, entry) in &self.key_entries {
            let (epoch, sealed) = match entry {
                KeyEntry::OwnCopy(sealed) => (EpochId::from_bytes(*id.as_bytes()), sealed),
                KeyEntry::ReAdd(epoch, sealed) => (*epoch, sealed),
                _ => continue,
            };
            for secret in self.attempts(sealed, secrets, keys) {
                let key = secret.as_deref().map(EpochKey::from_secret);
                offers.push((epoch, sealed.from.device, key));
            }
        }
        offers
    }

    fn wrapped_keys(&self, keys: &Keys) -> Vec<Offer> {
        let mut offers = Vec::new();
        for (&epoch, key) in &keys.held {
            let init = self.init(epoch);
            for (older, wrapped) in &init.wrapped_keys {
                let opened = key.wrapping_for(self.group(), *older).decrypt(&init.nonce, wrapped);
                offers.push((*older, self.author(epoch), opened));
            }
        }
        offers
    }

    /// What comes out of each copy that is for a key of the device, or for a node, whose secret it has.
    fn attempts(
        &self,
        sealed: &Sealed,
        secrets: &mut Secrets,
        keys: &mut Keys,
    ) -> Vec<Option<Zeroizing<[u8; 32]>>> {
        let from = self.public_key(Recipient::Device(sealed.from));
        let mut attempts = Vec::new();
        for &(to, encrypted) in &sealed.copies {
            let pair = match to {
                Recipient::Device(key) if key.device != secrets.id() => None,
                Recipient::Device(_) => secrets.find(self.public_key(to)),
                Recipient::Node(node) => keys.nodes.get_mut(&node),
            };
            let Some(pair) = pair else { continue };
            let wrapping = pair.wrapping(self.group(), &sealed.binding, from, pair.public());
            attempts.push(wrapping.and_then(|it| it.decrypt_secret(&sealed.nonce, encrypted)));
        }
        attempts
    }

    fn group(&self) -> GroupId {
        self.create().expect("it holds an entry").group()
    }
}
