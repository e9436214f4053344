//! The structure of fuzz inputs: pieces, aliases for ids, and drafts of entries.
//!
//! A mutation changes an entry's id, and a fuzzer cannot guess the new hash. So an input refers to
//! an id by an alias, which is `~@` and one byte. That byte counts through the fixed identities,
//! then the prepared entries, then the entries that the input has signed so far. For example, `~@`
//! and byte 0 is the first identity.

use kinlog_core::crypto::{Nonce, Signature};
use kinlog_core::entry::{Body, Ciphertext, Extensions, Header, sign_envelope};
use kinlog_core::{Entry, UnverifiedEntry, cbor};
use serde_bytes::Bytes;

use crate::fixture::{IDENTITIES, PREPARED, STRANGER, Trimmed};

/// Separates the pieces of an input. Unlike a length prefix, a separator survives insertions and
/// splices.
pub(crate) const PIECE: &[u8] = b"~|~";
/// Separates a header from its payload, or a key from its value.
pub(crate) const FIELD: &[u8] = b"~:~";
const ALIAS: &[u8] = b"~@";

/// A draft's first byte. The rest is a header and a payload, which its author signs.
const SIGNED: u8 = 0;
/// Like a plain draft, but its payload is a nonce and a plain text, which is encrypted first.
const ENCRYPTED: u8 = 1;
/// The rest of the draft is the entry's bytes, which are used as they are.
pub(crate) const RAW: u8 = 2;
/// Added to the first byte of a message entry's draft, it drops the payload once that is signed for.
const STUB: u8 = 4;

/// The ids that have aliases.
pub(crate) struct Aliases(Vec<[u8; 32]>);

pub(crate) fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = input;
    std::iter::from_fn(move || {
        let piece;
        (piece, rest) = cut(Some(rest).filter(|rest| !rest.is_empty())?, PIECE);
        Some(piece)
    })
}

/// What comes before the first `mark`, and what follows it.
pub(crate) fn cut<'a>(bytes: &'a [u8], mark: &[u8]) -> (&'a [u8], &'a [u8]) {
    let at = bytes.windows(mark.len()).position(|window| window == mark);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + mark.len()..]))
}

pub(crate) fn tagged(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag], bytes].concat()
}

impl Aliases {
    pub(crate) fn new() -> Self {
        let identities = IDENTITIES.iter().map(|identity| *identity.id().as_bytes());
        Self(identities.chain(PREPARED.log.iter().map(|entry| *entry.id().as_bytes())).collect())
    }

    /// Turns aliases into ids.
    pub(crate) fn expand(&self, mut bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        loop {
            let (plain, rest) = cut(bytes, ALIAS);
            out.extend(plain);
            let Some((&number, rest)) = rest.split_first() else { return out };
            out.extend(self.0[usize::from(number) % self.0.len()]);
            bytes = rest;
        }
    }

    /// Turns ids into aliases.
    pub(crate) fn contract(&self, mut bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(&first) = bytes.first() {
            let known = self.0.iter().position(|id| bytes.starts_with(id));
            out.extend(known.map_or(vec![first], |number| [ALIAS, &[number as u8]].concat()));
            bytes = &bytes[known.map_or(1, |_| 32)..];
        }
        out
    }

    /// The entry that a draft stands for.
    pub(crate) fn sign(&mut self, draft: &[u8]) -> Vec<u8> {
        let Some((&mode, rest)) = draft.split_first() else { return Vec::new() };
        if mode % STUB == RAW {
            return rest.to_vec();
        }
        let (header, payload) = cut(rest, FIELD);
        let header = self.expand(header);
        let mut payload = self.expand(payload);
        let Ok(mut header) = cbor::decode_loosely::<Header>(&header, usize::MAX) else {
            return cbor::encode(&(Bytes::new(&header), Signature([0; 64]), Bytes::new(&payload)));
        };
        if mode % STUB == ENCRYPTED {
            payload = encrypt(&mut header, &payload).unwrap_or(payload);
        }
        if mode < 128 {
            header.deps.sort_unstable();
        }
        let author = IDENTITIES.iter().find(|identity| identity.id() == header.author);
        let (id, _, bytes) =
            sign_envelope(header, &payload, author.unwrap_or(&IDENTITIES[STRANGER]));
        self.0.push(*id.as_bytes());
        let whole = (mode & STUB != 0).then(|| UnverifiedEntry::decode(bytes.clone()).ok());
        whole.flatten().map_or(bytes, |entry| entry.assume_verified().stub_bytes())
    }

    /// The draft that gives this entry.
    pub(crate) fn draft(&mut self, entry: &Entry) -> Vec<u8> {
        let (mode, payload) = match decrypt(entry) {
            Some(plain) => (ENCRYPTED, plain),
            None => (SIGNED, entry.body().encode(entry.extensions())),
        };
        // The hash is filled in when the draft is signed. A short alias in its place gives the
        // fuzzer fewer useless bytes to mutate.
        let header = cbor::encode(&Header { payload_hash: self.0[0], ..entry.header().clone() });
        let draft =
            [&[mode], &self.contract(&header)[..], FIELD, &self.contract(&payload)].concat();
        assert_eq!(self.sign(&draft), entry.bytes(), "a seed holds a mark by chance");
        draft
    }

    pub(crate) fn drafts(&mut self, entries: &[Entry]) -> Vec<Vec<u8>> {
        entries.iter().map(|entry| self.draft(entry)).collect()
    }

    /// The same, with each entry that is marked as a stub.
    pub(crate) fn trimmed_drafts(&mut self, entries: &Trimmed) -> Vec<Vec<u8>> {
        let draft = |(entry, is_stub): &(Entry, bool)| {
            let mut draft = self.draft(entry);
            draft[0] += if *is_stub { STUB } else { 0 };
            draft
        };
        entries.iter().map(draft).collect()
    }
}

fn encrypt(header: &mut Header, payload: &[u8]) -> Option<Vec<u8>> {
    let epoch = header.stamp?.epoch;
    let (&nonce, plain) = payload.split_first_chunk()?;
    let key = PREPARED.keys.key(&PREPARED.group, epoch)?;
    let nonce = Nonce(nonce);
    let seal = |header: &Header| {
        let encrypted =
            key.encrypt(epoch, &nonce, &header.associated_data(), plain.to_vec()).into();
        Body::Message(Ciphertext { nonce, encrypted }).encode(&Extensions::new())
    };
    // The header is associated data, and holds the payload's length.
    header.payload_len = seal(header).len() as u64;
    Some(seal(header))
}

fn decrypt(entry: &Entry) -> Option<Vec<u8>> {
    let (Body::Message(text), header) = (entry.body(), entry.header()) else { return None };
    let epoch = header.stamp?.epoch;
    let key = PREPARED.keys.key(&PREPARED.group, epoch)?;
    let plain = key.decrypt(epoch, &text.nonce, &header.associated_data(), &text.encrypted)?;
    Some([&text.nonce.0[..], &plain].concat())
}
