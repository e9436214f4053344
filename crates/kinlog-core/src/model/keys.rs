//! Device keys and tree nodes: what the entries about keys name, and whom each key serves.

use std::collections::BTreeSet;

use crate::crypto::{EncryptedKey, Nonce};
use crate::entry::{
    Body, DeviceKey, EpochInit, KnownExtension, NodeRef, SealedKey, Sealing, SeatRef,
};
use crate::{Entry, EntryId, EpochId, Format, IdentityId, crypto};

use super::Model;

/// One key of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub device: IdentityId,
    /// Its `device-key` or `admit`, unless it is the identity.
    pub entry: Option<EntryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recipient {
    Device(Key),
    Node(NodeRef),
}

/// The copies of one secret in one entry.
#[derive(Clone, Debug)]
pub struct Sealed<'a> {
    pub from: Key,
    pub nonce: Nonce,
    /// A node's public key, an epoch's id or, in an `epoch-init`, the commitment.
    pub binding: [u8; 32],
    pub copies: Vec<(Recipient, &'a EncryptedKey)>,
}

/// What an entry about keys says, unless it is inert.
#[derive(Clone, Debug)]
pub enum KeyEntry<'a> {
    DeviceKey(DeviceKey),
    Nodes(Vec<Sealed<'a>>),
    /// The author's copy in an `epoch-init`.
    OwnCopy(Sealed<'a>),
    /// A `re-add` of either kind.
    ReAdd(EpochId, Sealed<'a>),
    RejectNode(NodeRef),
    /// The bearer's device, and the key in its request.
    RequestedKey(IdentityId, IdentityId),
}

impl Key {
    pub fn identity(device: IdentityId) -> Self {
        Self { device, entry: None }
    }
}

impl Sealed<'_> {
    pub fn recipients(&self) -> impl Iterator<Item = Recipient> {
        self.copies.iter().map(|(to, _)| *to)
    }
}

/// Device keys.
impl Model<'_> {
    /// Every key that has been published.
    pub fn published_keys(&self) -> impl Iterator<Item = (Key, DeviceKey)> {
        self.key_entries.iter().filter_map(|(&id, entry)| match *entry {
            KeyEntry::DeviceKey(body) => {
                Some((Key { device: self.entry(id).header().author, entry: Some(id) }, body))
            }
            KeyEntry::RequestedKey(device, key) => {
                Some((Key { device, entry: Some(id) }, DeviceKey { key, reset: false }))
            }
            _ => None,
        })
    }

    fn is_requested(&self, key: Key) -> bool {
        matches!(key.entry.and_then(|id| self.key_entry(id)), Some(KeyEntry::RequestedKey(..)))
    }

    /// Every reset, with its author.
    pub fn resets(&self) -> impl Iterator<Item = (EntryId, IdentityId)> {
        let resets = self.published_keys().filter(|(_, body)| body.reset);
        resets.filter_map(|(key, _)| Some((key.entry?, key.device)))
    }

    pub fn is_dropped(&self, key: Key) -> bool {
        let written = key.entry.filter(|_| !self.is_requested(key));
        let spares =
            |reset| written.is_some_and(|it| it == reset || self.past(it).contains(&reset));
        self.resets().any(|(reset, device)| device == key.device && !spares(reset))
    }

    /// A device's keys that are not dropped.
    pub fn live_keys(&self, device: IdentityId) -> impl Iterator<Item = Key> {
        let all = self.published_keys().map(|(key, _)| key).chain([Key::identity(device)]);
        all.filter(move |&key| key.device == device && !self.is_dropped(key))
    }

    pub fn current_key(&self, device: IdentityId) -> Option<Key> {
        let follows_all_written = |admit: EntryId| {
            let all = self.published_keys().map(|(key, _)| key);
            let written = all.filter(|&key| key.device == device && !self.is_requested(key));
            written.filter_map(|key| key.entry).all(|id| self.past(admit).contains(&id))
        };
        let counts =
            |key: &Key| !self.is_requested(*key) || key.entry.is_some_and(follows_all_written);
        let keys = self.live_keys(device).filter(counts);
        keys.max_by_key(|key| key.entry.map(|entry| self.recency(entry)))
    }

    pub fn public_key(&self, of: Recipient) -> IdentityId {
        match of {
            Recipient::Node(node) => IdentityId::from_bytes(self.node(node).binding),
            Recipient::Device(key) => {
                let published = self.published_keys().find(|(it, _)| *it == key);
                published.map_or(key.device, |(_, body)| body.key)
            }
        }
    }
}

/// The tree.
impl<'a> Model<'a> {
    /// Every node, oldest entry first, and in the order of that entry.
    pub fn nodes(&self) -> Vec<NodeRef> {
        let mut all = Vec::new();
        for (&entry, read) in &self.key_entries {
            if let KeyEntry::Nodes(nodes) = read {
                all.extend((0..nodes.len() as u32).map(|index| NodeRef { entry, index }));
            }
        }
        all.sort_by_key(|node| (self.recency(node.entry), node.index));
        all
    }

    pub fn node(&self, node: NodeRef) -> &Sealed<'a> {
        match &self.key_entries[&node.entry] {
            KeyEntry::Nodes(nodes) => &nodes[node.index as usize],
            _ => panic!("{node:?} is not a node"),
        }
    }

    /// A recipient and, if it is a node, all the nodes and device keys below it.
    pub fn below(&self, top: Recipient) -> BTreeSet<Recipient> {
        let mut found = BTreeSet::new();
        let mut next = vec![top];
        while let Some(recipient) = next.pop() {
            if let (true, Recipient::Node(node)) = (found.insert(recipient), recipient) {
                next.extend(self.node(node).recipients());
            }
        }
        found
    }

    pub fn is_under(&self, device: IdentityId, node: NodeRef) -> bool {
        let is_its = |it: &Recipient| matches!(it, Recipient::Device(key) if key.device == device);
        self.below(Recipient::Node(node)).iter().any(is_its)
    }

    /// The keys that are a recipient, or know it.
    pub fn knowers(&self, recipient: Recipient) -> BTreeSet<Key> {
        let key = |below| match below {
            Recipient::Device(key) => key,
            Recipient::Node(node) => self.node(node).from,
        };
        self.below(recipient).into_iter().map(key).collect()
    }

    /// Every `reject-node` with its author, whether or not that is under the node.
    pub fn node_rejections(&self) -> impl Iterator<Item = (IdentityId, NodeRef)> {
        self.key_entries.iter().filter_map(|(&id, entry)| match entry {
            KeyEntry::RejectNode(node) => Some((self.entry(id).header().author, *node)),
            _ => None,
        })
    }

    pub fn rejected_node(&self, device: IdentityId, node: NodeRef) -> bool {
        self.node_rejections().any(|it| it == (device, node)) && self.is_under(device, node)
    }

    /// Whether what is sealed to a recipient serves a device.
    pub fn reaches(&self, recipient: Recipient, device: IdentityId) -> bool {
        match recipient {
            Recipient::Device(key) => key.device == device && !self.is_dropped(key),
            Recipient::Node(node) => {
                self.node(node).recipients().any(|below| self.reaches(below, device))
                    && !self.rejected_node(device, node)
            }
        }
    }

    /// Whether a writer may seal an epoch's key to a recipient.
    pub fn is_usable(&self, recipient: Recipient, epoch: EpochId) -> bool {
        let may_know = |key: Key| {
            self.current_key(key.device) == Some(key)
                && self.is_member(key.device)
                && self.entitled(key.device, epoch)
                && self.may_receive(key.device, epoch)
        };
        let below = self.below(recipient);
        let is_against_it = |(device, node)| {
            below.contains(&Recipient::Node(node)) && self.rejected_node(device, node)
        };
        self.knowers(recipient).into_iter().all(may_know)
            && !self.node_rejections().any(is_against_it)
    }
}

/// Reading the entries.
impl<'a> Model<'a> {
    pub fn key_entry(&self, id: EntryId) -> Option<&KeyEntry<'a>> {
        self.key_entries.get(&id)
    }

    /// The key that an entry and an index name.
    pub fn named(&self, entry: EntryId, index: u32) -> Option<Recipient> {
        let device = self.entry(entry).header().author;
        match self.key_entry(entry) {
            Some(KeyEntry::Nodes(nodes)) => {
                nodes.get(index as usize).map(|_| Recipient::Node(NodeRef { entry, index }))
            }
            Some(KeyEntry::DeviceKey(_)) => {
                (index == 0).then_some(Recipient::Device(Key { device, entry: Some(entry) }))
            }
            Some(&KeyEntry::RequestedKey(device, _)) if index == 1 => {
                Some(Recipient::Device(Key { device, entry: Some(entry) }))
            }
            _ => self.listed_at(SeatRef { entry, index }).map(Key::identity).map(Recipient::Device),
        }
    }

    /// Reads an entry whose past has been read.
    pub(super) fn read_keys(&self, entry: &'a Entry) -> Option<KeyEntry<'a>> {
        let past = self.past(entry.id());
        match entry.body() {
            Body::EpochInit(init) => self.own_copy(entry, init).map(KeyEntry::OwnCopy),
            Body::ReAdd(readd) => {
                let copy = |(to, key): &'a (_, _)| (Recipient::Device(Key::identity(*to)), key);
                let copies = readd.keys.iter().map(copy).collect();
                let from = Key::identity(entry.header().author);
                let binding = *readd.epoch.as_bytes();
                let sealed = Sealed { from, nonce: readd.nonce, binding, copies };
                Some(KeyEntry::ReAdd(readd.epoch, sealed))
            }
            _ if self.format_of(entry) == Format::V1 => None,
            Body::DeviceKey(body) => {
                crypto::PublicKey::check(&body.key).map(|_| KeyEntry::DeviceKey(*body))
            }
            Body::Admit(request) if self.acts.contains_key(&entry.id()) => Some(
                KeyEntry::RequestedKey(request.claim.bearer.device(), request.claim.device_key?),
            ),
            Body::TreeNodes(body) if (1..=1024).contains(&body.nodes.len()) => {
                let nodes = (0..).zip(&body.nodes).map(|(earlier, (public, copies))| {
                    self.sealed(entry, &body.sealing, (*public.as_bytes(), copies), earlier)
                });
                nodes.collect::<Option<_>>().map(KeyEntry::Nodes)
            }
            Body::ReAddByKey(body) if past.contains(&body.epoch.entry()) => {
                let sealed =
                    self.sealed(entry, &body.sealing, (*body.epoch.as_bytes(), &body.keys), 0)?;
                let is_epoch = matches!(self.entry(body.epoch.entry()).body(), Body::EpochInit(_));
                is_epoch.then_some(KeyEntry::ReAdd(body.epoch, sealed))
            }
            Body::RejectNode(node) if past.contains(&node.entry) => {
                let exists = self.named(node.entry, node.index) == Some(Recipient::Node(*node));
                exists.then_some(KeyEntry::RejectNode(*node))
            }
            _ => None,
        }
    }

    fn own_copy(&self, entry: &Entry, init: &'a EpochInit) -> Option<Sealed<'a>> {
        let named = match self.has(entry, KnownExtension::DeviceKey, entry.extensions()) {
            true => Some(KnownExtension::DeviceKey.read(entry.extensions())?),
            false => None,
        };
        let from = self.authors_key(entry, named)?;
        let copies = vec![(Recipient::Device(from), &init.own)];
        Some(Sealed { from, nonce: init.nonce, binding: init.commitment.0, copies })
    }

    /// `earlier` is how many nodes of this very entry come before the secret.
    fn sealed(
        &self,
        entry: &Entry,
        sealing: &Sealing,
        (binding, copies): ([u8; 32], &'a [SealedKey]),
        earlier: u32,
    ) -> Option<Sealed<'a>> {
        let copy = |SealedKey(source, index, encrypted): &'a SealedKey| {
            let own = Recipient::Node(NodeRef { entry: entry.id(), index: *index });
            let to = match *source as usize {
                0 => (*index < earlier).then_some(own),
                source => self.named(*sealing.sources.get(source - 1)?, *index),
            };
            Some((to?, encrypted))
        };
        let has_sources = sealing.sources.iter().all(|id| self.past(entry.id()).contains(id));
        if !has_sources || !(1..=256).contains(&copies.len()) {
            return None;
        }
        let copies = copies.iter().map(copy).collect::<Option<_>>()?;
        let from = self.authors_key(entry, sealing.from)?;
        Some(Sealed { from, nonce: sealing.nonce, binding, copies })
    }

    /// The author's identity or, if an entry is named, the key that the author has published there before.
    fn authors_key(&self, entry: &Entry, named: Option<EntryId>) -> Option<Key> {
        let key = Key { device: entry.header().author, entry: named };
        let is_published = |id| {
            self.past(entry.id()).contains(&id) && self.published_keys().any(|(it, _)| it == key)
        };
        named.is_none_or(is_published).then_some(key)
    }
}
