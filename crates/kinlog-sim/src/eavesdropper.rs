//! Finds everything that one device could decrypt, if it had some entries and ignored the rules.
//!
//! It tries every key that it has on every ciphertext, whomever a key was meant for, whichever epoch a
//! message names, and whether or not an entry is void. For example, a device that has made a tree node
//! reopens a copy that it sealed for someone else. That gives it the node's secret, which opens the
//! `re-add`s that list the node, and their keys open the earlier keys which those epochs wrap.
//!
//! It resolves no name of a key, and shares only the ciphers with a node. So a bug in the keyring or the
//! tree cannot hide a leak.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog_core::crypto::{EncryptedKey, EpochKey, Identity, KeyPair, Nonce, Wrapping};
use kinlog_core::entry::{Body, SealedKey};
use kinlog_core::{Entry, EntryId, GroupId, IdentityId, cbor, limits};
use serde_bytes::ByteBuf;

/// The secret of an identity or a device key.
pub(crate) type Seed = [u8; 32];

/// The file `keys` has a fixed start, and then records of one of these lengths. Each is a nonce, and some
/// encrypted bytes that end with a secret.
const KEY_FILE_START: usize = 16;
const KEY_FILE_RECORDS: [usize; 2] = [24 + 48, 24 + 153];

/// Every message body that someone with these secrets could decrypt, if it had all these entries.
pub fn could_read(secrets: &[[u8; 32]], entries: &[Arc<Entry>]) -> Vec<Vec<u8>> {
    let mut eavesdropper = Eavesdropper::default();
    eavesdropper.learn_epoch_keys(secrets);
    eavesdropper.learn(secrets, entries);
    eavesdropper.decrypted.into_values().flatten().map(ByteBuf::into_vec).collect()
}

/// The secrets that can be read in an identity's file `keys`, of device keys and of epochs.
pub(crate) fn secrets_in(identity: &Seed, file: &[u8]) -> Vec<Seed> {
    let records = file.get(KEY_FILE_START..).unwrap_or_default();
    open_records(identity, KEY_FILE_RECORDS.into_iter().flat_map(|len| records.chunks_exact(len)))
}

/// The same, for such records at any offset in any bytes.
pub(crate) fn secrets_anywhere_in(identity: &Seed, bytes: &[u8]) -> Vec<Seed> {
    open_records(identity, KEY_FILE_RECORDS.into_iter().flat_map(|len| bytes.windows(len)))
}

fn open_records<'a>(identity: &Seed, records: impl Iterator<Item = &'a [u8]>) -> Vec<Seed> {
    let mut records = records.peekable();
    if records.peek().is_none() {
        return Vec::new();
    }
    let wrapping = Wrapping::for_key_file(&Identity::from_seed(identity));
    let open = |record: &[u8]| {
        let (nonce, encrypted) = record.split_first_chunk()?;
        wrapping.decrypt_bytes(&Nonce(*nonce), encrypted)?.last_chunk().copied()
    };
    records.filter_map(open).filter(|secret| *secret != [0; 32]).collect()
}

#[derive(Default)]
pub(crate) struct Eavesdropper {
    /// The secrets that it has been given.
    given: BTreeSet<Seed>,
    /// Those, and the secrets of the nodes that it has opened, by their public keys.
    pairs: BTreeMap<IdentityId, KeyPair>,
    /// Every public key that an entry has shown.
    public_keys: BTreeSet<IdentityId>,
    sealers: BTreeMap<IdentityId, Sealer>,
    keys: Vec<EpochKey>,
    /// The wrapped keys and messages that no key so far opens.
    unopened: Vec<Ciphertext>,
    /// The message bodies in each entry that has been decrypted.
    pub(crate) decrypted: BTreeMap<EntryId, Vec<ByteBuf>>,
}

/// What is known of one author.
#[derive(Default)]
struct Sealer {
    /// The keys that it has published, or has sent with a request to join.
    device_keys: Vec<IdentityId>,
    /// What it has sealed, and has not been opened.
    envelopes: Vec<Envelope>,
    /// Each pair of a sender and a recipient that has been tried, with how many of the envelopes it has
    /// been tried on.
    tried: BTreeMap<[IdentityId; 2], usize>,
}

/// The copies of one secret in one entry.
struct Envelope {
    group: GroupId,
    binding: [u8; 32],
    nonce: Nonce,
    /// There are none left once it has been opened.
    copies: Vec<EncryptedKey>,
    /// Whether the secret is a node's, and not an epoch's.
    is_node: bool,
}

/// A message entry, or one of the wrapped keys of an `epoch-init`.
struct Ciphertext {
    entry: Arc<Entry>,
    /// Which of the wrapped keys it is. This is 0 for a message.
    index: usize,
}

/// What a [`Ciphertext`] holds.
enum Plaintext {
    Key(EpochKey),
    Bodies(Vec<ByteBuf>),
}

impl Eavesdropper {
    /// Takes secrets that may be the keys of epochs. This must come before any entry.
    pub(crate) fn learn_epoch_keys(&mut self, secrets: &[Seed]) {
        self.keys.extend(secrets.iter().map(EpochKey::from_secret));
    }

    /// Takes secrets, of which it may have some already, and more entries in any order. It opens all
    /// that can now be opened.
    pub(crate) fn learn(&mut self, secrets: &[Seed], entries: &[Arc<Entry>]) {
        let (old_pairs, old_keys) = (self.pairs.len(), self.keys.len());
        let old_unopened = self.unopened.len();
        for secret in secrets {
            if self.given.insert(*secret) {
                self.add_pair(secret);
            }
        }
        entries.iter().for_each(|entry| self.add_entry(entry));
        let mut has_news =
            self.pairs.len() > old_pairs || entries.iter().any(|entry| !entry.is_message());
        while has_news {
            let before = self.pairs.len();
            Vec::from_iter(self.sealers.keys().copied()).into_iter().for_each(|it| self.unseal(it));
            has_news = self.pairs.len() > before;
        }
        // The old keys have already been tried on the old ciphertexts. Each new key, including any
        // that is found along the way, is tried on all of them.
        (0..old_keys).for_each(|key| self.try_key(key, old_unopened));
        let mut next = old_keys;
        while next < self.keys.len() {
            self.try_key(next, 0);
            next += 1;
        }
    }

    fn add_pair(&mut self, secret: &Seed) {
        let pair = KeyPair::new(Identity::from_seed(secret));
        self.pairs.entry(pair.public()).or_insert(pair);
    }

    fn add_entry(&mut self, entry: &Arc<Entry>) {
        let (group, author) = (entry.group(), entry.header().author);
        self.public_keys.extend(entry.body().listed().into_iter().chain([author]));
        if let Body::Admit(request) = entry.body() {
            let bearer = self.sealers.entry(request.claim.bearer.device()).or_default();
            bearer.device_keys.extend(request.claim.device_key);
            self.public_keys.extend(request.claim.device_key);
        }
        let sealer = self.sealers.entry(author).or_default();
        let mut seal = |binding: &[u8; 32], nonce, copies, is_node| {
            sealer.envelopes.push(Envelope { group, binding: *binding, nonce, copies, is_node })
        };
        let copies = |sealed: &[SealedKey]| sealed.iter().map(|it| it.2.clone()).collect();
        let ciphertext = |index| Ciphertext { entry: entry.clone(), index };
        match entry.body() {
            Body::EpochInit(init) => {
                seal(&init.commitment.0, init.nonce, vec![init.own.clone()], false);
                self.unopened.extend((0..init.wrapped_keys.len()).map(ciphertext));
            }
            Body::ReAdd(readd) => {
                let copies = readd.keys.iter().map(|(_, sealed)| sealed.clone()).collect();
                seal(readd.epoch.as_bytes(), readd.nonce, copies, false);
            }
            Body::ReAddByKey(readd) => {
                seal(readd.epoch.as_bytes(), readd.sealing.nonce, copies(&readd.keys), false);
            }
            Body::TreeNodes(tree) => {
                for (public, sealed) in &tree.nodes {
                    seal(public.as_bytes(), tree.sealing.nonce, copies(sealed), true);
                    self.public_keys.insert(*public);
                }
            }
            Body::DeviceKey(published) => {
                sealer.device_keys.push(published.key);
                self.public_keys.insert(published.key);
            }
            Body::Message(_) => self.unopened.push(ciphertext(0)),
            _ => {}
        }
    }

    /// Tries to open what one author has sealed, from any of its keys. With that key's secret, any public
    /// key can have been the recipient. Without it, only a key whose secret is held is of use.
    fn unseal(&mut self, author: IdentityId) {
        let sealer = self.sealers.get_mut(&author).expect("it has written an entry");
        let mut nodes = Vec::new();
        for &from in sealer.device_keys.iter().chain([&author]) {
            let is_own = self.pairs.contains_key(&from);
            let recipients = match is_own {
                true => Vec::from_iter(self.public_keys.iter().copied()),
                false => Vec::from_iter(self.pairs.keys().copied()),
            };
            for to in recipients {
                let pair =
                    self.pairs.get_mut(if is_own { &from } else { &to }).expect("it is held");
                let tried = sealer.tried.insert([from, to], sealer.envelopes.len()).unwrap_or(0);
                for envelope in sealer.envelopes[tried..].iter_mut() {
                    envelope.open(pair, [from, to], &mut self.keys, &mut nodes);
                }
            }
        }
        nodes.iter().for_each(|secret| self.add_pair(secret));
    }

    /// Tries one key on the unopened ciphertexts from index `from` on.
    fn try_key(&mut self, key: usize, from: usize) {
        let key = self.keys[key].clone();
        for ciphertext in self.unopened.split_off(from) {
            match ciphertext.open(&key) {
                Some(Plaintext::Key(found)) => self.keys.push(found),
                Some(Plaintext::Bodies(bodies)) => {
                    self.decrypted.insert(ciphertext.entry.id(), bodies);
                }
                None => self.unopened.push(ciphertext),
            }
        }
    }
}

impl Envelope {
    /// If `pair` opens a copy as one end of a route, adds the secret to the `keys` or to the `nodes`.
    fn open(
        &mut self,
        pair: &mut KeyPair,
        [from, to]: [IdentityId; 2],
        keys: &mut Vec<EpochKey>,
        nodes: &mut Vec<Seed>,
    ) {
        if self.copies.is_empty() {
            return;
        }
        let Some(wrapping) = pair.wrapping(self.group, &self.binding, from, to) else { return };
        let opens = |copy| Some((copy, wrapping.decrypt_secret(&self.nonce, copy)?));
        let Some((copy, secret)) = self.copies.iter().find_map(opens) else { return };
        match self.is_node {
            true => nodes.push(*secret),
            false => keys.extend(wrapping.decrypt(&self.nonce, copy)),
        }
        self.copies.clear();
    }
}

impl Ciphertext {
    fn open(&self, key: &EpochKey) -> Option<Plaintext> {
        let header = self.entry.header();
        match self.entry.body() {
            Body::EpochInit(init) => {
                let (older, sealed) = &init.wrapped_keys[self.index];
                key.wrapping_for(self.entry.group(), *older)
                    .decrypt(&init.nonce, sealed)
                    .map(Plaintext::Key)
            }
            Body::Message(text) => {
                let epoch = header.stamp?.epoch;
                let plain =
                    key.decrypt(epoch, &text.nonce, &header.associated_data(), &text.encrypted)?;
                let bodies = cbor::decode(&plain, limits::ENTRY_BYTES).unwrap_or_default();
                Some(Plaintext::Bodies(bodies))
            }
            _ => None,
        }
    }
}
