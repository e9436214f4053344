//! The epoch keys that one identity can open in one group. They are never stored, and are opened
//! again from the entries at each start.
//!
//! A key arrives sealed for this device or a node above it, or wrapped by a later epoch that is held. It
//! is kept only if it matches the commitment in its `epoch-init`, so nobody can give different
//! members different keys for one epoch. For example, a newcomer who is handed epoch 3 unwraps
//! epoch 2 with it, and then epoch 1 with that.

mod opener;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use opener::{Attempt, NodeSecrets, Opener};
use serde_bytes::ByteBuf;

use crate::crypto::{EncryptedKey, EpochKey, Nonce, Secrets};
use crate::entry::{Body, Entry, HistoryPolicy, ReAdd, ReAddByKey};
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::{EpochNo, NodeNo, Position};
use crate::{cbor, limits};

/// The keys that one identity holds in one group.
#[derive(Default)]
pub struct Keyring {
    keys: BTreeMap<EpochNo, EpochKey>,
    /// The epochs that a held one wraps.
    wrapped: BTreeSet<EpochNo>,
    /// The held epochs that no held one wraps.
    heads: BTreeSet<EpochNo>,
    /// For each epoch whose key is not held yet, the earlier keys that it wraps, in the order of
    /// [`crate::epochs::Epoch::wrapped`].
    unopened: HashMap<EpochNo, (Nonce, Vec<EncryptedKey>)>,
    /// For each epoch that is not held, who sealed a key for it that did not open.
    failed: BTreeMap<EpochNo, BTreeSet<IdentityId>>,
    nodes: NodeSecrets,
    /// This identity's `device-key` entries whose secrets are not held.
    lost: BTreeSet<Position>,
}

/// Why a message that is held cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unreadable {
    /// This identity is entitled to its key, and no usable copy has arrived yet.
    KeyPending,
    /// It was written before this identity joined a group with no shared history, or while this
    /// identity was not a member.
    NotEntitled,
    /// It does not decrypt under the key that it names.
    Garbled,
    /// It is of a kind that only a later release knows.
    UnknownKind,
    /// Its time is up, or its key has been erased for that reason.
    Expired,
    /// Its author or an admin has erased it.
    Erased,
    /// Only its header is held. The node asks its peers for the rest, unless that is older than it keeps.
    Missing,
}

impl Keyring {
    /// Opens any key that an entry seals for this identity. The entry must just have been applied
    /// to `group`. Returns the epochs whose keys are newly held.
    pub fn handle_entry(
        &mut self,
        group: &Group,
        entry: &Entry,
        secrets: &mut Secrets,
    ) -> Vec<EpochId> {
        let is_about_keys = entry.header().kind.is_about_keys() && !entry.is_message();
        if !is_about_keys || group.is_without_effect(&entry.id()) {
            return Vec::new();
        }
        let at = group.position(&entry.id()).expect("the entry has been applied");
        let sealer = entry.header().author;
        let epoch = match entry.body() {
            Body::EpochInit(init) => {
                let epoch = group.epochs.number(at).expect("it starts an epoch");
                let wrapped_keys = init.wrapped_keys.iter().map(|(_, key)| key.clone()).collect();
                self.unopened.insert(epoch, (init.nonce, wrapped_keys));
                Some(epoch)
            }
            Body::ReAdd(ReAdd { epoch, .. }) | Body::ReAddByKey(ReAddByKey { epoch, .. }) => {
                group.epoch_number(*epoch)
            }
            Body::DeviceKey(published) => {
                let is_lost = sealer == secrets.id() && secrets.find(published.key).is_none();
                self.lost.extend(is_lost.then_some(at));
                None
            }
            _ => None,
        };
        if epoch.is_some_and(|epoch| self.holds(epoch)) {
            return Vec::new();
        }
        let attempts = Opener { group, secrets, nodes: &mut self.nodes, at }
            .open(entry.body())
            .unwrap_or_default();
        let offer =
            |secret: &Attempt| Some((epoch?, sealer, secret.as_deref().map(EpochKey::from_secret)));
        self.accept(group, attempts.iter().filter_map(offer).collect())
    }

    /// Whether `me`, this keyring's owner, has no current key, or lacks the secret of one that is not dropped.
    pub fn needs_reset(&self, group: &Group, me: IdentityId) -> bool {
        let Some(me) = group.device(&me) else { return false };
        let keys = &group.device_keys;
        keys.current(me).is_none() || keys.published_by(me).any(|key| self.lost.contains(&key))
    }

    /// This identity's `device-key` entries whose secrets are not held, dropped or not.
    pub fn lost_keys(&self) -> Vec<Position> {
        self.lost.iter().copied().collect()
    }

    /// An epoch's key, if it is held.
    pub fn key(&self, group: &Group, epoch: EpochId) -> Option<&EpochKey> {
        self.keys.get(&group.epoch_number(epoch)?)
    }

    /// The epoch in which to write: the first candidate whose key is held, or else the newest safe
    /// epoch whose key is held.
    pub fn writing_epoch(&self, group: &Group) -> Option<EpochId> {
        let held = |epoch: &EpochNo| self.keys.contains_key(epoch);
        let newest_safe = || {
            group
                .epochs
                .safe(&group.roster)
                .filter(held)
                .max_by_key(|&epoch| group.epoch_rank(epoch))
        };
        let epoch = group.epochs.candidates().find(held).or_else(newest_safe)?;
        Some(group.epoch_id(epoch))
    }

    /// An epoch's key, or why `me`, this keyring's owner, lacks it.
    pub fn reading_key(
        &self,
        group: &Group,
        me: IdentityId,
        epoch: EpochId,
    ) -> Result<&EpochKey, Unreadable> {
        self.key(group, epoch).ok_or_else(|| {
            let entitled = match group.epoch_number(epoch).zip(group.device(&me)) {
                Some((epoch, me)) => group.epochs.get(epoch).entitled(&group.roster).contains(me),
                // The epoch itself may be on its way.
                None => group.is_member(&me),
            };
            if entitled { Unreadable::KeyPending } else { Unreadable::NotEntitled }
        })
    }

    /// Decrypts the messages of an entry that `group` holds. `me` is this keyring's owner.
    pub fn read(
        &self,
        group: &Group,
        me: IdentityId,
        entry: &Entry,
    ) -> Result<Vec<Vec<u8>>, Unreadable> {
        let header = entry.header();
        let (Body::Message(text), Some(stamp)) = (entry.body(), header.stamp) else {
            return Err(Unreadable::UnknownKind);
        };
        let key = self.reading_key(group, me, stamp.epoch)?;
        let plain =
            key.decrypt(stamp.epoch, &text.nonce, &header.associated_data(), &text.encrypted);
        let plain = plain.filter(|plain| cbor::starts_array_of(plain, stamp.count));
        let bodies =
            plain.and_then(|plain| cbor::decode::<Vec<ByteBuf>>(&plain, limits::ENTRY_BYTES).ok());
        Ok(bodies.ok_or(Unreadable::Garbled)?.into_iter().map(ByteBuf::into_vec).collect())
    }

    pub(crate) fn holds(&self, epoch: EpochNo) -> bool {
        self.keys.contains_key(&epoch)
    }

    /// The held epochs that no held one wraps. All other held keys are reachable through them.
    pub(crate) fn heads(&self) -> impl Iterator<Item = EpochNo> {
        self.heads.iter().copied()
    }

    /// The keys that a new epoch wraps: with shared history, the heads.
    ///
    /// Another member can hand over more of those than an entry has room for. The oldest then stay
    /// heads, which the planner hands on with `re-add`s, and which a later epoch wraps.
    pub(crate) fn to_wrap(&self, group: &Group) -> Vec<(EpochNo, &EpochKey)> {
        if group.history_policy() != HistoryPolicy::Shared {
            return Vec::new();
        }
        let mut heads = Vec::from_iter(self.heads());
        if heads.len() > limits::WRAPPED_KEYS {
            heads.sort_by_cached_key(|&epoch| Reverse(group.epoch_rank(epoch)));
            heads.truncate(limits::WRAPPED_KEYS);
        }
        heads.into_iter().map(|epoch| (epoch, &self.keys[&epoch])).collect()
    }

    /// Each epoch whose key is not held, paired with each identity whose copy of that key did not
    /// open.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (EpochNo, IdentityId)> {
        self.failed.iter().flat_map(|(&epoch, sealers)| sealers.iter().map(move |&by| (epoch, by)))
    }

    /// The nodes whose secrets did not open with that of a recipient.
    pub(crate) fn failed_nodes(&self) -> impl Iterator<Item = NodeNo> {
        self.nodes.failed.iter().copied()
    }

    /// Keeps each offered key that matches its epoch's commitment, and then the keys that it wraps.
    fn accept(
        &mut self,
        group: &Group,
        mut offers: Vec<(EpochNo, IdentityId, Option<EpochKey>)>,
    ) -> Vec<EpochId> {
        let mut gained = Vec::new();
        while let Some((number, sealer, key)) = offers.pop() {
            if self.holds(number) {
                continue;
            }
            let epoch = group.epochs.get(number);
            let author = group.roster.id(epoch.author);
            let Some(key) =
                key.filter(|key| key.commit(group.id(), author, epoch.prev) == epoch.commitment)
            else {
                self.failed.entry(number).or_default().insert(sealer);
                continue;
            };
            let (nonce, wrapped_keys) =
                self.unopened.remove(&number).expect("kept since its epoch-init");
            for (&older, wrapped_key) in epoch.wrapped.iter().zip(&wrapped_keys) {
                self.wrapped.insert(older);
                self.heads.remove(&older);
                offers.push((
                    older,
                    author,
                    key.wrapping_for(group.id(), group.epoch_id(older))
                        .decrypt(&nonce, wrapped_key),
                ));
            }
            if !self.wrapped.contains(&number) {
                self.heads.insert(number);
            }
            self.failed.remove(&number);
            self.keys.insert(number, key);
            gained.push(group.epoch_id(number));
        }
        gained
    }
}
