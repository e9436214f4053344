//! Everything that one identity could decrypt, given some entries and no scruples.
//!
//! It takes no notice of whom a key was meant for, which epoch a message names, or what is void, and
//! it shares nothing with a node's keyring but the ciphers.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog_core::crypto::{EpochKey, Identity, Nonce, SealedKey, Secrets};
use kinlog_core::entry::Body;
use kinlog_core::{Entry, EntryId, cbor, limits};
use serde_bytes::ByteBuf;

/// Every message body that the identity of `seed` could decrypt, if it had all these entries.
pub fn could_read(seed: &[u8; 32], entries: &[Arc<Entry>]) -> Vec<Vec<u8>> {
    let mut spy = Eavesdropper::new(seed);
    entries.iter().for_each(|entry| spy.hear(entry));
    spy.read.into_values().flatten().map(ByteBuf::into_vec).collect()
}

pub(crate) struct Eavesdropper {
    secrets: Secrets,
    keys: Vec<EpochKey>,
    /// Each link, or message, that no key so far opens: its entry, and its place among the links.
    shut: Vec<(Arc<Entry>, usize)>,
    /// The bodies in each entry that it has decrypted.
    pub(crate) read: BTreeMap<EntryId, Vec<ByteBuf>>,
}

impl Eavesdropper {
    pub(crate) fn new(seed: &[u8; 32]) -> Self {
        let (keys, shut, read) = Default::default();
        Self { secrets: Secrets::new(Identity::from_seed(seed)), keys, shut, read }
    }

    /// Takes one more entry, in any order, and tries every key on everything that is still shut.
    pub(crate) fn hear(&mut self, entry: &Arc<Entry>) {
        let (mut tried, old) = (self.keys.len(), self.shut.len());
        match entry.body() {
            Body::EpochInit(init) => {
                self.unseal(
                    entry,
                    &init.commitment.0,
                    &init.nonce,
                    entry.header().author,
                    &init.own,
                );
                self.shut.extend((0..init.links.len()).map(|link| (entry.clone(), link)));
            }
            Body::ReAdd(readd) => {
                for (to, sealed) in &readd.keys {
                    self.unseal(entry, readd.epoch.as_bytes(), &readd.nonce, *to, sealed);
                }
            }
            Body::Message(_) => self.shut.push((entry.clone(), 0)),
            _ => {}
        }
        (0..tried).for_each(|key| self.try_key(key, old));
        while tried < self.keys.len() {
            self.try_key(tried, 0);
            tried += 1;
        }
    }

    /// Tries a sealed key as its recipient, and as its sender, who can open it too.
    fn unseal(
        &mut self,
        entry: &Entry,
        epoch: &[u8; 32],
        nonce: &Nonce,
        to: kinlog::IdentityId,
        sealed: &SealedKey,
    ) {
        let (author, me) = (entry.header().author, self.secrets.id());
        let to = if author == me { to } else { me };
        let wrapping = self.secrets.wrapping(entry.group(), epoch, author, to);
        self.keys.extend(wrapping.and_then(|wrapping| wrapping.open(nonce, sealed)));
    }

    /// Tries one key on what is shut, from one place on.
    fn try_key(&mut self, key: usize, from: usize) {
        let Self { keys, shut, read, .. } = self;
        let key = keys[key].clone();
        let opens =
            |(entry, link): &mut (Arc<Entry>, usize)| match (entry.body(), entry.header().stamp) {
                (Body::EpochInit(init), _) => {
                    let (older, sealed) = &init.links[*link];
                    key.link(entry.group(), *older)
                        .open(&init.nonce, sealed)
                        .map(|found| keys.push(found))
                        .is_some()
                }
                (Body::Message(text), Some(stamp)) => {
                    let plain = key.decrypt(
                        stamp.epoch,
                        &text.nonce,
                        &entry.header().associated_data(),
                        &text.sealed,
                    );
                    plain
                        .map(|plain| {
                            read.insert(
                                entry.id(),
                                cbor::decode(&plain, limits::ENTRY_BYTES).unwrap_or_default(),
                            )
                        })
                        .is_some()
                }
                _ => false,
            };
        shut.extract_if(from.., opens).for_each(drop);
    }
}
