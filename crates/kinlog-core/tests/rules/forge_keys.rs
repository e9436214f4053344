//! A dishonest writer of device keys, tree nodes, and the entries that use or reject those.
//!
//! It seals to any key or node, whoever knows that. Most of what it signs is sound and opens, so that
//! honest members build on it. Now and then it spoils one copy, one name or one key.

use std::collections::BTreeSet;

use kinlog_core::crypto::{EncryptedKey, EpochKey, Identity, Nonce, Wrapping};
use kinlog_core::entry::{
    Body, DeviceKey, EpochInit, Extensions, Header, KnownExtension, NodeRef, ReAddByKey, SealedKey,
    Sealing, TreeNodes,
};
use kinlog_core::model::{Key, Model, Recipient};
use kinlog_core::{Entry, EntryId, EpochId, IdentityId, limits};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::cheat::NOT_A_KEY;
use crate::forge::LATER_KIND;
use crate::peer::Peer;

/// One entry that is being made.
struct Draft<'a> {
    peer: &'a mut Peer,
    model: &'a Model<'a>,
    rng: &'a mut ChaCha8Rng,
    sealing: Sealing,
    /// The public key from which it seals.
    from: IdentityId,
}

/// An entry on what a device holds, unless that has never had a seat.
pub(crate) fn sign(peer: &mut Peer, rng: &mut ChaCha8Rng) -> Option<Entry> {
    peer.seats().first()?;
    let log = peer.log.clone();
    let mut header = peer.header(LATER_KIND);
    let sealing = Sealing { from: None, nonce: Nonce::random(rng), sources: Vec::new() };
    let mut draft = Draft { from: peer.id(), peer, model: &Model::of(&log), rng, sealing };
    draft.choose_own_key();
    if draft.chance(0.08) {
        let deps = BTreeSet::from([draft.any_entry(), header.seat?.entry]);
        header = Header { deps: deps.into_iter().collect(), seq: 1, prev: None, ..header };
    }
    let mut extensions = Extensions::new();
    let body = match draft.rng.random_range(0..16) {
        0..7 => draft.nodes(),
        7..11 => draft.readd(),
        11..13 => draft.rejection(),
        13 => draft.device_key(),
        _ => draft.epoch_init(header.prev, &mut extensions),
    };
    let mut payload = body.encode(&extensions);
    if !body.kind().is_of_format_1() && draft.chance(0.02) {
        payload.pop();
    }
    let header = Header { kind: body.kind(), critical: draft.chance(0.02), ..header };
    Some(peer.forge_raw(header, &payload).unwrap())
}

impl Draft<'_> {
    /// Usually its current key. Otherwise any of its keys, or anyone's, or an entry that is no key.
    fn choose_own_key(&mut self) {
        let (model, me) = (self.model, self.peer.id());
        let published = model.published_keys().map(|(key, _)| key);
        let key = match self.rng.random_range(0..20) {
            0 => published.choose(self.rng),
            1 => Some(Key { device: me, entry: Some(self.any_entry()) }),
            2..5 => published.filter(|key| key.device == me).choose(self.rng),
            5 => None,
            _ => model.current_key(me),
        };
        let key = key.unwrap_or(Key::identity(me));
        (self.sealing.from, self.from) = (key.entry, model.public_key(Recipient::Device(key)));
    }

    fn nodes(&mut self) -> Body {
        let mut nodes: Vec<(IdentityId, Vec<SealedKey>)> = Vec::new();
        for _ in 0..self.length() {
            let seed = self.rng.random();
            let public =
                if self.chance(0.05) { NOT_A_KEY } else { Identity::from_seed(&seed).id() };
            let earlier = Vec::from_iter(nodes.iter().map(|(public, _)| *public));
            let copies = self.copies(public.as_bytes(), &earlier, |wrapping, nonce, is_right| {
                wrapping.encrypt_secret(nonce, if is_right { &seed } else { &[7; 32] })
            });
            nodes.push((public, copies));
        }
        if let Some(last) = nodes.last().filter(|_| self.chance(0.03)) {
            nodes.resize(limits::TREE_NODES + 1, last.clone());
        }
        Body::TreeNodes(TreeNodes { sealing: self.sealing.clone(), nodes })
    }

    fn readd(&mut self) -> Body {
        let epochs = self.model.epochs();
        let recent = epochs.iter().copied().take(2).choose(self.rng).filter(|_| self.chance(0.95));
        let epoch = recent.unwrap_or_else(|| EpochId::from_bytes(*self.any_entry().as_bytes()));
        let wrong = EpochKey::random(self.rng);
        let key = self.peer.keys.key(&self.peer.group, epoch).unwrap_or(&wrong).clone();
        let keys = self.copies(epoch.as_bytes(), &[], |wrapping, nonce, is_right| {
            wrapping.encrypt(nonce, if is_right { &key } else { &wrong })
        });
        Body::ReAddByKey(ReAddByKey { epoch, sealing: self.sealing.clone(), keys })
    }

    /// Of any node, whether or not it is under that, and whether or not that opens.
    fn rejection(&mut self) -> Body {
        let node = self.model.nodes().choose(self.rng).copied().filter(|_| self.chance(0.9));
        let mut node = node.unwrap_or_else(|| NodeRef { entry: self.any_entry(), index: 0 });
        node.index += u32::from(self.chance(0.1));
        Body::RejectNode(node)
    }

    /// A key that is not valid, or one that is somebody's already.
    fn device_key(&mut self) -> Body {
        let taken = self.names().choose(self.rng).map(|&(_, it)| self.model.public_key(it));
        let key = taken.filter(|_| self.chance(0.6)).unwrap_or(NOT_A_KEY);
        Body::DeviceKey(DeviceKey { key, reset: self.chance(0.5) })
    }

    fn epoch_init(&mut self, prev: Option<EntryId>, extensions: &mut Extensions) -> Body {
        let (key, nonce) = (EpochKey::random(self.rng), self.sealing.nonce);
        let commitment = key.commit(self.peer.group.id(), self.peer.id(), prev);
        let own = self.wrapping(&commitment.0, self.from).map(|it| it.encrypt(&nonce, &key));
        self.sealing.from.iter().for_each(|from| KnownExtension::DeviceKey.write(extensions, from));
        KnownExtension::DeviceKey.flag(extensions, self.chance(0.1));
        let own = own.unwrap_or(EncryptedKey(1, Vec::new()));
        Body::EpochInit(EpochInit { commitment, nonce, own, wrapped_keys: Vec::new() })
    }

    /// Seals a secret to a few recipients. `encrypt` is told whether to take the right secret.
    fn copies(
        &mut self,
        binding: &[u8; 32],
        earlier: &[IdentityId],
        encrypt: impl Fn(Wrapping, &Nonce, bool) -> EncryptedKey,
    ) -> Vec<SealedKey> {
        let mut copies = Vec::new();
        for _ in 0..self.length() {
            let (to, source, index) = self.recipient(earlier);
            let wrapping = self.wrapping(binding, to).filter(|_| self.chance(0.92));
            let is_right = self.chance(0.95);
            let copy = wrapping.map(|wrapping| encrypt(wrapping, &self.sealing.nonce, is_right));
            copies.push(SealedKey(source, index, copy.unwrap_or(EncryptedKey(1, Vec::new()))));
        }
        if let Some(last) = copies.last().filter(|_| self.chance(0.005)) {
            copies.resize(limits::READD_MEMBERS + 1, last.clone());
        }
        copies
    }

    /// A public key, and a source and an index that nearly always name it.
    fn recipient(&mut self, earlier: &[IdentityId]) -> (IdentityId, u32, u32) {
        let own = earlier.iter().zip(0..).choose(self.rng);
        if let Some((&public, index)) = own.filter(|_| self.chance(0.4)) {
            return (public, 0, index);
        }
        let model = self.model;
        let weight = |&(_, named): &(NodeRef, Recipient)| match named {
            Recipient::Device(key) if model.current_key(key.device) != Some(key) => 2,
            Recipient::Device(key) if !model.is_member(key.device) => 1,
            _ => 4,
        };
        let (mut name, named) = *self.names().choose_weighted(self.rng, weight).unwrap();
        let mut source = self.sealing.sources.len() as u32 + 1;
        match self.rng.random_range(0..150) {
            0 => name.entry = self.any_entry(),
            1 => name.entry = EntryId::from_bytes(self.rng.random()),
            2 => name.index += 1,
            3 => (source, name.index) = (0, earlier.len() as u32),
            4 => source += 20,
            _ => {}
        }
        self.sealing.sources.push(name.entry);
        (model.public_key(named), source, name.index)
    }

    /// Each entry and small index that name something.
    fn names(&self) -> Vec<(NodeRef, Recipient)> {
        let entries = self.model.all().into_iter().map(Entry::id);
        let places = entries.flat_map(|entry| (0..4).map(move |index| NodeRef { entry, index }));
        places.filter_map(|it| Some((it, self.model.named(it.entry, it.index)?))).collect()
    }

    fn wrapping(&mut self, binding: &[u8; 32], to: IdentityId) -> Option<Wrapping> {
        self.peer.secrets.find(self.from)?.wrapping(self.peer.group.id(), binding, self.from, to)
    }

    fn any_entry(&mut self) -> EntryId {
        let membership = self.model.all().into_iter().filter(|entry| !entry.is_message());
        membership.choose(self.rng).unwrap().id()
    }

    /// One to three, and seldom none.
    fn length(&mut self) -> usize {
        if self.chance(0.015) { 0 } else { self.rng.random_range(1..4) }
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }
}
