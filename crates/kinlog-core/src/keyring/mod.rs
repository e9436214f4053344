//! The epoch keys that one identity can open in one group. They are opened again from the entries at each
//! start, and are stored only once a secret on the way to them has been [erased](erasure).
//!
//! A key arrives sealed for this device or a node above it, or wrapped by a later epoch that is held. It
//! is kept only if it matches the commitment in its `epoch-init`, so nobody can give different
//! members different keys for one epoch. For example, a newcomer who is handed epoch 3 unwraps
//! epoch 2 with it, and then epoch 1 with that.

mod erasure;
mod opener;
mod own_keys;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use erasure::{Eraser, Erasure};
use opener::{Attempt, NodeSecrets, Opener};
use own_keys::{OwnKeys, Secret};
use serde_bytes::ByteBuf;

use crate::author::Proposal;
use crate::crypto::{EncryptedKey, EpochKey, Nonce, Secrets, StoredEpoch, StoredKeys};
use crate::entry::{Body, Entry, HistoryPolicy, KnownExtension, ReAdd, ReAddByKey};
use crate::group::{Group, Names};
use crate::id::{EpochId, IdentityId};
use crate::index::{EpochNo, NodeNo, Position};
use crate::retention::Lifetime;
use crate::topic::Topic;
use crate::tree::Recipient;
use crate::upkeep::Upkeep;
use crate::{cbor, limits};

/// The keys that one identity holds in one group.
#[derive(Default)]
pub struct Keyring {
    keys: BTreeMap<EpochNo, EpochKey>,
    /// The epochs that a held lasting one wraps.
    wrapped: BTreeSet<EpochNo>,
    /// The held lasting epochs that are not among those.
    heads: BTreeSet<EpochNo>,
    /// The held epochs that expire.
    expiring: BTreeMap<EpochNo, Lifetime>,
    /// The epochs whose keys have been erased.
    erased: BTreeSet<EpochNo>,
    /// The entry that brought each key that expires, or that came by way of a secret which can be erased.
    arrivals: BTreeMap<EpochNo, Position>,
    /// The epochs in which a message has been seen since this keyring was made, once some expire.
    with_messages: BTreeSet<EpochNo>,
    /// For each epoch that expires, or whose key is not held yet, the earlier keys that it wraps, in the order of
    /// [`crate::epochs::Epoch::wrapped`].
    unopened: HashMap<EpochNo, (Nonce, Vec<EncryptedKey>)>,
    /// For each epoch that is not held, who sealed a key for it that did not open.
    failed: BTreeMap<EpochNo, BTreeSet<IdentityId>>,
    nodes: NodeSecrets,
    own: OwnKeys,
}

/// A copy of an epoch's key that has been tried.
struct Offer {
    epoch: EpochNo,
    sealer: IdentityId,
    /// What was inside, if it decrypts.
    key: Option<EpochKey>,
    /// Whether the secret that opened it is a published key's, a node's above one, or an expiring epoch's.
    may_be_cut_off: bool,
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
    /// to `group`. Returns the epochs whose keys have arrived with it, even if they have since been erased.
    pub fn handle_entry(
        &mut self,
        group: &Group,
        entry: &Entry,
        secrets: &mut Secrets,
    ) -> Vec<EpochId> {
        let header = entry.header();
        if let Some(stamp) = header.stamp {
            if group.epochs.has_expiring() {
                self.with_messages.extend(group.epoch_number(stamp.epoch));
            }
            return Vec::new();
        }
        let at = group.position(&entry.id()).expect("the entry has been applied");
        let me = secrets.id();
        if let Some(key) = group.device_keys.at(at).filter(|it| group.roster.id(it.device) == me) {
            self.own.insert(group, secrets, key, header.time);
        }
        if !header.kind.is_about_keys() || group.is_without_effect(&entry.id()) {
            return Vec::new();
        }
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
            _ => None,
        };
        if let Some(epoch) = epoch {
            self.note_uses(group, me, (at, entry.body()), epoch);
        }
        let mut offers = Vec::new();
        if !epoch.is_some_and(|epoch| self.holds(epoch)) {
            let opener = Opener { group, secrets, nodes: &mut self.nodes, at };
            let offer = |Attempt { secret, by }| {
                let key = secret.as_deref().map(EpochKey::from_secret);
                Some(Offer { epoch: epoch?, sealer: header.author, key, may_be_cut_off: by != me })
            };
            offers.extend(opener.open(entry.body()).into_iter().flatten().filter_map(offer));
        }
        let mut gained = self.restore(group, secrets, at, &mut offers);
        gained.extend(self.accept(group, at, offers));
        // A replay may find these keys in the file, in another order than they were opened in.
        if gained.iter().any(|&epoch| group.epochs.get(epoch).lifetime.is_some()) {
            gained.sort_unstable();
        }
        gained.into_iter().map(|epoch| group.epoch_id(epoch)).collect()
    }

    /// Drops from memory whatever is marked as erased in what is now `stored` for the group.
    pub fn handle_erasure(&mut self, group: &Group, stored: &StoredKeys) {
        self.nodes.forget(|key| stored.is_erased(key));
        let erased = self.own.all.iter_mut().filter(|(public, _)| stored.is_erased(public));
        erased.for_each(|(_, key)| key.erase());
        for (&number, &arrival) in &self.arrivals {
            let place = (group.history.node(arrival).id, group.epoch_id(number));
            if stored.epochs.get(&place) == Some(&StoredEpoch::Erased) {
                self.keys.remove(&number);
                self.expiring.remove(&number);
                self.erased.insert(number);
            }
        }
    }

    /// The epochs whose keys were held, and have been erased.
    pub fn erased_epochs(&self, group: &Group) -> impl Iterator<Item = EpochId> {
        self.erased.iter().map(|&epoch| group.epoch_id(epoch))
    }

    /// What `me`, this keyring's owner, must write before it may seal anything at the time `now`.
    pub fn before_sealing(&self, group: &Group, me: IdentityId, now: u64) -> Option<Proposal> {
        if self.needs_reset(group, me) {
            return Some(Proposal::Reset);
        }
        let upkeep = Upkeep { group, keys: self, me: group.device(&me)?, now };
        upkeep.lacks_usable_key().then_some(Proposal::NextKey)
    }

    /// Whether `me`, this keyring's owner, has no current key, or has lost the secret of one that is not dropped.
    pub fn needs_reset(&self, group: &Group, me: IdentityId) -> bool {
        let Some(me) = group.device(&me) else { return false };
        let keys = &group.device_keys;
        keys.current(me).is_none() || keys.published_by(me).any(|key| self.own.lost.contains(&key))
    }

    /// The entries of this identity's published keys whose secrets are neither held nor erased, dropped or not.
    pub fn lost_keys(&self) -> Vec<Position> {
        self.own.lost.iter().copied().collect()
    }

    /// An epoch's key, if it is held.
    pub fn key(&self, group: &Group, epoch: EpochId) -> Option<&EpochKey> {
        self.keys.get(&group.epoch_number(epoch)?)
    }

    /// As [`Keyring::writing_epoch_at`], in a group that has no retention.
    pub fn writing_epoch(&self, group: &Group) -> Option<EpochId> {
        self.writing_epoch_at(group, 0)
    }

    /// The epoch in which to write: the first candidate whose key is held, or else the newest safe
    /// epoch whose key is held. One that expires must be open at the time `now`.
    pub fn writing_epoch_at(&self, group: &Group, now: u64) -> Option<EpochId> {
        let held = |epoch: &EpochNo| {
            self.holds(*epoch) && self.expiring.get(epoch).is_none_or(|it| it.is_open(now))
        };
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
            if group.epoch_number(epoch).is_some_and(|epoch| self.erased.contains(&epoch)) {
                return Unreadable::Expired;
            }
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

    /// Decrypts the topic of an entry's messages. One that does not decrypt to a topic counts as none.
    pub fn topic(&self, group: &Group, entry: &Entry) -> Option<Topic> {
        let encrypted = KnownExtension::Topic.bytes(entry.extensions())?;
        let (Body::Message(text), Some(stamp)) = (entry.body(), entry.header().stamp) else {
            return None;
        };
        let wrapping = self.key(group, stamp.epoch)?.wrapping_for_topics(stamp.epoch);
        Topic::from_padded(&wrapping.decrypt_bytes(&text.nonce, encrypted)?)
    }

    pub(crate) fn holds(&self, epoch: EpochNo) -> bool {
        self.keys.contains_key(&epoch)
    }

    /// Whether the planner takes notice of an epoch. It ignores one that is not live, or whose key it has
    /// erased, unless that was over a period too soon: its clock was wrong, or the epoch was early and is no longer.
    pub(crate) fn heeds(&self, group: &Group, epoch: EpochNo, now: u64) -> bool {
        group.epochs.get(epoch).lifetime.is_none_or(|lifetime| {
            let is_needed = now.saturating_add(lifetime.period()) < lifetime.expires;
            lifetime.is_live(now) && (is_needed || !self.erased.contains(&epoch))
        })
    }

    /// The epochs whose keys are not held, in no order.
    pub(crate) fn unheld(&self) -> impl Iterator<Item = EpochNo> {
        self.unopened.keys().copied().filter(|&epoch| !self.holds(epoch))
    }

    pub(crate) fn has_messages(&self, epoch: EpochNo) -> bool {
        self.with_messages.contains(&epoch)
    }

    pub(crate) fn has_erased_anything(&self) -> bool {
        !self.erased.is_empty() || self.own.all.values().any(|key| key.secret == Secret::Erased)
    }

    pub(crate) fn has_erased_current_key(&self) -> bool {
        self.own.current().is_some_and(|key| key.secret == Secret::Erased)
    }

    /// When the current key is to be replaced, if an expiring epoch has used it.
    pub(crate) fn replace_at(&self, now: u64) -> Option<u64> {
        self.own.current()?.replace_at(now)
    }

    /// The held epochs that expire, and the lasting ones that no held lasting one wraps. All other held keys
    /// are reachable through those.
    pub(crate) fn heads(&self) -> impl Iterator<Item = EpochNo> {
        self.heads.iter().chain(self.expiring.keys()).copied()
    }

    /// The keys that a new epoch with this `lifetime` wraps: with shared history, the heads that expire no
    /// earlier, except those that one of them wraps.
    ///
    /// Another member can hand over more of those than an entry has room for. The oldest then stay
    /// heads, which the planner hands on with `re-add`s, and which a later epoch wraps.
    pub(crate) fn to_wrap(
        &self,
        group: &Group,
        lifetime: Option<Lifetime>,
        now: u64,
    ) -> Vec<(EpochNo, &EpochKey)> {
        if group.history_policy() != HistoryPolicy::Shared {
            return Vec::new();
        }
        let outlasts = |epoch: &EpochNo| {
            self.expiring.get(epoch).is_some_and(|it| {
                it.is_live(now) && lifetime.is_some_and(|new| it.expires >= new.expires)
            })
        };
        let mut heads = Vec::from_iter(self.heads.iter().copied());
        heads.extend(self.expiring.keys().copied().filter(outlasts));
        heads.retain(|&epoch| !group.epochs.get(epoch).wrapped_by.iter().any(outlasts));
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

    /// Records which own keys can open the copies in an entry, if their epoch expires.
    fn note_uses(
        &mut self,
        group: &Group,
        me: IdentityId,
        (at, body): (Position, &Body),
        number: EpochNo,
    ) {
        let epoch = group.epochs.get(number);
        let Some((lifetime, me)) = epoch.lifetime.and_then(|it| Some((it, group.device(&me)?)))
        else {
            return;
        };
        let ends = match body {
            Body::EpochInit(_) => epoch.own_key.map(|key| vec![Recipient::Device(key)]),
            Body::ReAddByKey(ReAddByKey { sealing, keys, .. }) => {
                Names::of(group, group.history.node(at).author, sealing, &[at]).and_then(|names| {
                    let to = names.recipients(keys, &(0..0))?;
                    Some([to, vec![Recipient::Device(names.from)]].concat())
                })
            }
            _ => None,
        };
        for key in group.tree.keys_knowing(&group.device_keys, me, &ends.unwrap_or_default()) {
            self.own.note_use(group.public_key(key), number, lifetime);
        }
    }

    /// Offers the stored keys that an entry once brought. Returns the epochs whose keys it brought and which
    /// have been erased, so that a replay finds every arrival where it was.
    fn restore(
        &mut self,
        group: &Group,
        secrets: &Secrets,
        at: Position,
        offers: &mut Vec<Offer>,
    ) -> Vec<EpochNo> {
        let mut gained = Vec::new();
        let stored = secrets.stored(group.id()).into_iter();
        for (epoch, stored) in stored.flat_map(|it| it.brought_by(group.history.node(at).id)) {
            let Some(epoch) = group.epoch_number(epoch) else { continue };
            match stored {
                StoredEpoch::Held { key, .. } => {
                    let (sealer, key) = (secrets.id(), Some(key.clone()));
                    offers.push(Offer { epoch, sealer, key, may_be_cut_off: true });
                }
                StoredEpoch::Erased if !self.has_arrived(epoch) => {
                    self.erased.insert(epoch);
                    self.arrivals.insert(epoch, at);
                    self.failed.remove(&epoch);
                    gained.push(epoch);
                }
                StoredEpoch::Erased => {}
            }
        }
        gained
    }

    /// Keeps each offered key that matches its epoch's commitment, and then the keys that it wraps. Returns
    /// the epochs whose keys have never been held before.
    fn accept(&mut self, group: &Group, at: Position, mut offers: Vec<Offer>) -> Vec<EpochNo> {
        let mut gained = Vec::new();
        while let Some(Offer { epoch: number, sealer, key, may_be_cut_off }) = offers.pop() {
            if self.holds(number) {
                continue;
            }
            let epoch = group.epochs.get(number);
            let (author, expires) = (group.roster.id(epoch.author), epoch.lifetime.is_some());
            let Some(key) =
                key.filter(|key| key.commit(group.id(), author, epoch.prev) == epoch.commitment)
            else {
                self.failed.entry(number).or_default().insert(sealer);
                continue;
            };
            let (nonce, wrapped_keys) = &self.unopened[&number];
            for (&older, wrapped_key) in epoch.wrapped.iter().zip(wrapped_keys) {
                if !expires {
                    self.wrapped.insert(older);
                    self.heads.remove(&older);
                }
                let wrapping = key.wrapping_for(group.id(), group.epoch_id(older));
                let key = wrapping.decrypt(nonce, wrapped_key);
                offers.push(Offer { epoch: older, sealer: author, key, may_be_cut_off: expires });
            }
            if let Some(lifetime) = epoch.lifetime {
                self.expiring.insert(number, lifetime);
            } else {
                self.unopened.remove(&number);
                self.heads.extend((!self.wrapped.contains(&number)).then_some(number));
            }
            if !self.erased.remove(&number) {
                self.arrivals.extend((may_be_cut_off || expires).then_some((number, at)));
                gained.push(number);
            }
            self.failed.remove(&number);
            self.keys.insert(number, key);
        }
        gained
    }

    fn has_arrived(&self, epoch: EpochNo) -> bool {
        self.holds(epoch) || self.erased.contains(&epoch)
    }
}
