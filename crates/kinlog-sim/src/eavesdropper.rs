//! Everything that one identity could decrypt, given some entries and no scruples.
//!
//! It takes no notice of whom a key was meant for, which epoch a message names, or what is void, and
//! it shares nothing with a node's keyring but the ciphers.

use std::collections::BTreeSet;

use kinlog_core::crypto::{EpochKey, Identity, Nonce, SealedKey, Secrets};
use kinlog_core::entry::Body;
use kinlog_core::{Entry, cbor, limits};
use serde_bytes::ByteBuf;

/// The bodies of all the messages that the holder of a secret seed can read.
pub(crate) fn readable(seed: &[u8; 32], entries: &[Entry]) -> BTreeSet<Vec<u8>> {
    let mut keys = sealed_keys(Secrets::new(Identity::from_seed(seed)), entries);
    follow_links(&mut keys, entries);
    let mut bodies = BTreeSet::new();
    for entry in entries {
        let (Body::Message(text), Some(stamp)) = (entry.body(), entry.header().stamp) else {
            continue;
        };
        let header = entry.header().associated_data();
        for plain in keys
            .iter()
            .filter_map(|key| key.decrypt(stamp.epoch, &text.nonce, &header, &text.sealed))
        {
            let batch: Vec<ByteBuf> = cbor::decode(&plain, limits::ENTRY_BYTES).unwrap_or_default();
            bodies.extend(batch.into_iter().map(ByteBuf::into_vec));
        }
    }
    bodies
}

/// Tries every sealed key as its recipient and as its sender, who can open it too.
fn sealed_keys(mut secrets: Secrets, entries: &[Entry]) -> Vec<EpochKey> {
    let (me, mut keys) = (secrets.id(), Vec::new());
    for entry in entries {
        let author = entry.header().author;
        let mut attempt = |epoch: &[u8; 32], nonce: &Nonce, to, sealed: &SealedKey| {
            for (from, to) in [(author, me), (me, to)] {
                let wrapping = secrets.wrapping(entry.group(), epoch, from, to);
                keys.extend(wrapping.and_then(|wrapping| wrapping.open(nonce, sealed)));
            }
        };
        match entry.body() {
            Body::EpochInit(init) => attempt(&init.commitment.0, &init.nonce, author, &init.own),
            Body::ReAdd(readd) => {
                for (to, sealed) in &readd.keys {
                    attempt(readd.epoch.as_bytes(), &readd.nonce, *to, sealed);
                }
            }
            _ => {}
        }
    }
    keys
}

/// Tries every key, those that this finds too, on every link.
fn follow_links(keys: &mut Vec<EpochKey>, entries: &[Entry]) {
    let mut links = Vec::new();
    for entry in entries {
        if let Body::EpochInit(init) = entry.body() {
            links.extend(
                init.links
                    .iter()
                    .map(|(older, sealed)| (entry.group(), *older, &init.nonce, sealed)),
            );
        }
    }
    let mut tried = 0;
    while let Some(key) = keys.get(tried).cloned() {
        links.retain(|(group, older, nonce, sealed)| {
            key.link(*group, *older).open(nonce, sealed).map(|found| keys.push(found)).is_none()
        });
        tried += 1;
    }
}
