//! Finds everything that one identity could decrypt, if it had some entries and ignored the rules.
//!
//! It tries every key that it has on every ciphertext, whomever a key was meant for, whichever epoch a
//! message names, and whether or not an entry is void. For example, a key that is sealed for it opens
//! the earlier keys which that epoch wraps, and those open the earlier epochs' messages. It shares
//! only the ciphers with a node's keyring, so a bug in the keyring cannot hide a leak.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog_core::crypto::{EncryptedKey, EpochKey, Identity, Nonce, Secrets};
use kinlog_core::entry::Body;
use kinlog_core::{Entry, EntryId, IdentityId, cbor, limits};
use serde_bytes::ByteBuf;

/// Every message body that the identity of `seed` could decrypt, if it had all these entries.
pub fn could_read(seed: &[u8; 32], entries: &[Arc<Entry>]) -> Vec<Vec<u8>> {
    let mut eavesdropper = Eavesdropper::new(seed);
    entries.iter().for_each(|entry| eavesdropper.add_entry(entry));
    eavesdropper.decrypted.into_values().flatten().map(ByteBuf::into_vec).collect()
}

pub(crate) struct Eavesdropper {
    secrets: Secrets,
    keys: Vec<EpochKey>,
    /// The wrapped keys and messages that no key so far opens.
    unopened: Vec<Ciphertext>,
    /// The message bodies in each entry that has been decrypted.
    pub(crate) decrypted: BTreeMap<EntryId, Vec<ByteBuf>>,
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
    pub(crate) fn new(seed: &[u8; 32]) -> Self {
        Self {
            secrets: Secrets::new(Identity::from_seed(seed)),
            keys: Vec::new(),
            unopened: Vec::new(),
            decrypted: BTreeMap::new(),
        }
    }

    /// Takes one more entry, in any order, and opens all that can now be opened.
    pub(crate) fn add_entry(&mut self, entry: &Arc<Entry>) {
        let old_keys = self.keys.len();
        let old_unopened = self.unopened.len();
        let ciphertext = |index| Ciphertext { entry: entry.clone(), index };
        match entry.body() {
            Body::EpochInit(init) => {
                let author = entry.header().author;
                self.unseal(entry, &init.commitment.0, &init.nonce, author, &init.own);
                self.unopened.extend((0..init.wrapped_keys.len()).map(ciphertext));
            }
            Body::ReAdd(readd) => {
                for (to, sealed) in &readd.keys {
                    self.unseal(entry, readd.epoch.as_bytes(), &readd.nonce, *to, sealed);
                }
            }
            Body::Message(_) => self.unopened.push(ciphertext(0)),
            _ => {}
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

    /// Tries to open a sealed key as its recipient or, if this identity sealed it, as its sender.
    fn unseal(
        &mut self,
        entry: &Entry,
        epoch: &[u8; 32],
        nonce: &Nonce,
        to: IdentityId,
        sealed: &EncryptedKey,
    ) {
        let author = entry.header().author;
        let me = self.secrets.id();
        let to = if author == me { to } else { me };
        let wrapping = self.secrets.identity_key().wrapping(entry.group(), epoch, author, to);
        self.keys.extend(wrapping.and_then(|wrapping| wrapping.decrypt(nonce, sealed)));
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
