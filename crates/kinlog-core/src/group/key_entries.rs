//! Reads the entries about keys, and records what they hand to whom.
//!
//! None of them has a verdict, since a key that has been handed over cannot be taken back. One of format 2
//! is inert if it names something that is not in its past. For example, a `tree-nodes` that lists the
//! fourth place of an `add-member` with three is held, and makes no node.

use std::ops::Range;

use super::Group;
use crate::device_keys::{Key, KeyChange};
use crate::entry::{
    Body, DeviceKey, Entry, Format, HistoryPolicy, KnownExtension, NodeRef, SealedKey, Sealing,
};
use crate::epochs::{Epoch, Handover};
use crate::id::{EntryId, IdentityId};
use crate::index::{DeviceIndex, EpochNo, NodeNo, Position};
use crate::request::Claim;
use crate::retention::Lifetime;
use crate::tree::{Reach, Recipient};

/// An entry about keys of a kind that format 2 adds, with all its names resolved.
pub(super) enum KeyEntry {
    DeviceKey(DeviceKey),
    /// With the key from which they are sealed.
    Nodes(Key, Vec<(IdentityId, Vec<Recipient>)>),
    ReAdd(EpochNo, Vec<Recipient>),
    RejectNode(NodeNo),
}

/// Resolves the names in one entry.
pub(crate) struct Names<'a> {
    group: &'a Group,
    /// The author's key from which the entry's secrets are sealed.
    pub(crate) from: Key,
    sources: Vec<Source>,
}

enum Source {
    /// An entry that lists identities, publishes a key, or does both.
    Devices(Position, Option<Key>),
    Nodes(Range<usize>),
}

impl<'a> Names<'a> {
    /// There are none if the sealing names an entry that is not in the past of these `parents`.
    pub(crate) fn of(
        group: &'a Group,
        author: DeviceIndex,
        sealing: &Sealing,
        parents: &[Position],
    ) -> Option<Self> {
        let past = group.history.past(parents.iter().copied());
        let source = |id: &EntryId| {
            let at = group.position(id).filter(|&at| past.contains(at))?;
            let nodes = group.tree.of_entry(at).map(Source::Nodes);
            Some(nodes.unwrap_or(Source::Devices(at, group.device_keys.at(at))))
        };
        let from = group.own_key(author, sealing.from, parents)?;
        Some(Self {
            group,
            from,
            sources: sealing.sources.iter().map(source).collect::<Option<_>>()?,
        })
    }

    /// `own` are the numbers of the entry's own nodes that come before the one in question.
    pub(crate) fn recipient(&self, sealed: &SealedKey, own: &Range<usize>) -> Option<Recipient> {
        let &SealedKey(source, index, _) = sealed;
        let node = |nodes: &Range<usize>| nodes.clone().nth(index as usize).map(NodeNo::new);
        let Some(source) = (source as usize).checked_sub(1) else {
            return node(own).map(Recipient::Node);
        };
        match self.sources.get(source)? {
            &Source::Devices(entry, key) => {
                let key = key.filter(|_| self.group.device_keys.index_in(entry) == index);
                let listed = || self.group.roster.seats.listed_at((entry, index));
                key.or_else(|| listed().map(Key::identity)).map(Recipient::Device)
            }
            Source::Nodes(nodes) => node(nodes).map(Recipient::Node),
        }
    }

    pub(crate) fn recipients(
        &self,
        sealed: &[SealedKey],
        own: &Range<usize>,
    ) -> Option<Vec<Recipient>> {
        sealed.iter().map(|sealed| self.recipient(sealed, own)).collect()
    }
}

impl KeyEntry {
    /// There is none if the entry is inert.
    pub(super) fn read(
        group: &Group,
        entry: &Entry,
        author: DeviceIndex,
        parents: &[Position],
    ) -> Option<Self> {
        match Some(entry.body()).filter(|_| entry.is_sound())? {
            Body::DeviceKey(key) => Some(Self::DeviceKey(*key)),
            Body::TreeNodes(body) => {
                let names = Names::of(group, author, &body.sealing, parents)?;
                let first = group.tree.len();
                let nodes = body.nodes.iter().zip(first..).map(|((public, sealed), number)| {
                    Some((*public, names.recipients(sealed, &(first..number))?))
                });
                Some(Self::Nodes(names.from, nodes.collect::<Option<_>>()?))
            }
            Body::ReAddByKey(body) => {
                let epoch =
                    group.epochs.number(group.position_before(&body.epoch.entry(), parents)?)?;
                let names = Names::of(group, author, &body.sealing, parents)?;
                Some(Self::ReAdd(epoch, names.recipients(&body.keys, &(0..0))?))
            }
            Body::RejectNode(NodeRef { entry, index }) => {
                let mut nodes = group.tree.of_entry(group.position_before(entry, parents)?)?;
                nodes.nth(*index as usize).map(NodeNo::new).map(Self::RejectNode)
            }
            _ => None,
        }
    }
}

impl Group {
    /// Records an `epoch-init`, a `re-add` or a `reject-key`, which names these epochs.
    pub(super) fn apply_plain_key_entry(
        &mut self,
        at: Position,
        entry: &Entry,
        named: Vec<EpochNo>,
    ) {
        let author = self.history.node(at).author;
        match entry.body() {
            Body::EpochInit(init) => {
                let own_key = self.key_of_own_copy(at, entry);
                let mut epoch =
                    Epoch::new(at, author, entry.header().prev, init.commitment, named, own_key);
                epoch.lifetime = self.lifetime_in(at, entry);
                let shared = self.history_policy() == HistoryPolicy::Shared;
                self.epochs.insert(&self.history, &self.roster, &self.device_keys, epoch, shared);
                let number = self.epochs.number(at).expect("it has just been inserted");
                let own = own_key.map(Recipient::Device);
                let time = entry.header().time;
                self.epochs.note_use((&self.roster, &self.tree), number, own.as_slice(), time);
            }
            Body::ReAdd(readd) => {
                let listed = self.roster.seats.intern_all(readd.keys.iter().map(|(id, _)| *id));
                let reach = Reach::of_identities(&self.device_keys, listed.into_iter().collect());
                self.hand_over(at, named[0], reach);
            }
            Body::RejectKey(reject) => {
                let sealer = self.roster.seats.intern(reject.sealer);
                self.epochs.reject(author, named[0], sealer);
                self.recheck(author, named);
            }
            _ => {}
        }
    }

    pub(super) fn apply_key_entry(&mut self, at: Position, entry: KeyEntry, time: u64) {
        let author = self.history.node(at).author;
        match entry {
            KeyEntry::DeviceKey(key) => {
                let change = self.device_keys.insert(&self.history, at, key);
                self.handle_key_change(change);
            }
            KeyEntry::Nodes(from, nodes) => {
                self.tree.insert(&self.device_keys, self.roster.members(), (at, from), &nodes);
            }
            KeyEntry::ReAdd(epoch, recipients) => {
                self.hand_over(at, epoch, self.tree.reach(&self.device_keys, &recipients));
                self.epochs.note_use((&self.roster, &self.tree), epoch, &recipients, time);
            }
            KeyEntry::RejectNode(node) => {
                let epochs = self.tree.reject(&self.device_keys, author, node);
                self.recheck(author, epochs);
            }
        }
    }

    /// Records the key that the request in an `admit` carries, if it has one.
    pub(super) fn apply_requested_key(&mut self, at: Position, claim: &Claim) {
        if let Some((key, device)) = claim.device_key.zip(self.device(&claim.bearer.device())) {
            let change = self.device_keys.insert_requested(&self.history, at, device, key);
            self.handle_key_change(change);
        }
    }

    pub(crate) fn public_key(&self, key: Key) -> IdentityId {
        self.device_keys.public(&self.roster, key)
    }

    fn handle_key_change(&mut self, change: KeyChange) {
        self.tree.handle_key_change(&self.device_keys, change);
        self.epochs.handle_key_change(&self.roster, &self.device_keys, change);
    }

    /// The lifetime that an `epoch-init` states. It counts only after an entry that has set a retention, or any
    /// member could make the others publish and erase keys.
    fn lifetime_in(&self, at: Position, entry: &Entry) -> Option<Lifetime> {
        let lifetime = KnownExtension::Lifetime.read(entry.extensions())?;
        let mut settings = self.retention.all().filter(|(_, retention)| retention.is_some());
        settings.any(|&(setting, _)| self.history.precedes(setting, at)).then_some(lifetime)
    }

    fn hand_over(&mut self, entry: Position, epoch: EpochNo, reach: Reach) {
        self.tree.hand(epoch, &reach);
        let (sealer, served) = (self.history.node(entry).author, self.tree.served(&reach));
        self.epochs.readd(&self.roster, epoch, Handover { entry, sealer, reach }, served);
    }

    /// Looks again at whether a device is served some epochs, after it has rejected something.
    fn recheck(&mut self, device: DeviceIndex, epochs: Vec<EpochNo>) {
        for epoch in epochs {
            self.epochs.recheck(&self.roster, (&self.device_keys, &self.tree), epoch, device);
        }
    }

    /// The key to which an `epoch-init` seals its author's copy, unless it names one that is not the author's.
    fn key_of_own_copy(&self, at: Position, entry: &Entry) -> Option<Key> {
        let (author, parents) = (self.history.node(at).author, self.history.parents(at));
        let names_a_key = KnownExtension::DeviceKey.is_in(entry.extensions())
            && self.formats.after(&self.history, parents) >= Format::V2;
        let named = match names_a_key {
            true => Some(KnownExtension::DeviceKey.read(entry.extensions())?),
            false => None,
        };
        self.own_key(author, named, parents)
    }

    /// An author's identity or, if it names one, a key that it has published in the past of these `parents`.
    fn own_key(
        &self,
        author: DeviceIndex,
        named: Option<EntryId>,
        parents: &[Position],
    ) -> Option<Key> {
        let Some(id) = named else { return Some(Key::identity(author)) };
        self.device_keys.at(self.position_before(&id, parents)?).filter(|key| key.device == author)
    }

    fn position_before(&self, id: &EntryId, parents: &[Position]) -> Option<Position> {
        self.position(id).filter(|&at| self.history.leads_to(at, parents))
    }
}
