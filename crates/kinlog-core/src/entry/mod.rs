//! Entries: their format, and the checks that need no other entry.
//!
//! An entry is a CBOR array of its header, its author's signature and its payload. Its id is the
//! hash of the header, which includes the hash of the payload, and the signature is over that id.

mod body;
mod header;
mod unverified;
mod verify;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

pub use body::{
    Body, Ciphertext, Create, EpochInit, Excluded, HistoryPolicy, NewSeat, Pool, ReAdd, RejectKey,
    SUITE, Tip,
};
pub use header::{Extension, Extensions, Header, Kind, SeatRef, Stamp, VERSION};
pub use unverified::UnverifiedEntry;
pub use verify::Verifier;

use crate::cbor::{self, CborError};
use crate::crypto::{Identity, Purpose, Signature};
use crate::id::{EntryId, GroupId, IdentityId, MessageId};
use crate::limits;

/// An entry that is well formed on its own and signed by its author.
///
/// It comes from a [`Verifier`], from [`Entry::sign`], or from
/// [`UnverifiedEntry::assume_verified`]. Clones share it.
#[derive(Clone, Debug)]
pub struct Entry(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    id: EntryId,
    header: Header,
    body: Body,
    needs_upgrade: bool,
    bytes: bytes::Bytes,
}

/// Why an entry is invalid. Nothing that arrives later can make it valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// Its bytes do not decode.
    #[error("it has {0}")]
    Encoding(#[from] CborError),
    /// It is in another format.
    #[error("it is in format {0}, and this release reads format {VERSION}: upgrade kinlog")]
    Version(u16),
    /// Its author, or an identity that it lists, is not a usable key.
    #[error("{0} is not a valid Ed25519 key")]
    Identity(IdentityId),
    /// Its author did not sign it.
    #[error("its signature was not made by its author")]
    Signature,
    /// It breaks the rule given.
    #[error("{0}")]
    Rule(&'static str),
}

impl Entry {
    /// Completes a header with its payload's hash and length, and signs it.
    pub fn sign(header: Header, body: Body, identity: &Identity) -> Result<Self, Malformed> {
        let payload = body.encode(&Extensions::new());
        let (id, header, bytes) = sign_envelope(header, &payload, identity);
        if bytes.len() > limits::ENTRY_BYTES {
            return Err(
                CborError::TooLarge { size: bytes.len(), limit: limits::ENTRY_BYTES }.into()
            );
        }
        Self::assemble(id, header, body, &Extensions::new(), bytes.into())
    }

    /// The hash of its header.
    pub fn id(&self) -> EntryId {
        self.0.id
    }

    /// The group that it belongs to.
    pub fn group(&self) -> GroupId {
        self.0.header.group.unwrap_or(GroupId::from_bytes(*self.0.id.as_bytes()))
    }

    /// Its sequence number and id.
    pub fn tip(&self) -> Tip {
        Tip { seq: self.0.header.seq, id: self.0.id }
    }

    /// Its header.
    pub fn header(&self) -> &Header {
        &self.0.header
    }

    /// Its decoded payload.
    pub fn body(&self) -> &Body {
        &self.0.body
    }

    /// Its encoding, as stored and sent.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Whether it is in the message log.
    pub fn is_message(&self) -> bool {
        self.0.header.stamp.is_some()
    }

    /// The ids of the messages that it carries.
    pub fn message_ids(&self) -> impl Iterator<Item = MessageId> + use<> {
        let id = self.0.id;
        self.0.header.stamp.into_iter().flat_map(move |stamp| {
            (0..stamp.count).map(move |position| MessageId::new(stamp.clock, id, position))
        })
    }

    /// Whether something in it is unknown and marked critical.
    pub fn needs_upgrade(&self) -> bool {
        self.0.needs_upgrade
    }

    fn parse(bytes: Vec<u8>, validation: Validation) -> Result<(Self, Signature), Malformed> {
        let bytes = bytes::Bytes::from(bytes);
        let (header_bytes, signature, payload): (&Bytes, Signature, &Bytes) =
            validation.decode(&bytes, limits::ENTRY_BYTES)?;
        let header = decode_header(header_bytes, validation)?;
        if validation == Validation::Full {
            let matches = header.payload_len == payload.len() as u64
                && blake3::hash(payload) == header.payload_hash;
            require([(matches, "its payload is not the one that its header names")])?;
        }
        let (body, extensions) = Body::decode(header.kind, &bytes.slice_ref(payload), validation)?;
        let id = EntryId::from_bytes(blake3::hash(header_bytes).into());
        Ok((Self::assemble(id, header, body, &extensions, bytes)?, signature))
    }

    fn assemble(
        id: EntryId,
        header: Header,
        body: Body,
        extensions: &Extensions,
        bytes: bytes::Bytes,
    ) -> Result<Self, Malformed> {
        header.check()?;
        body.check()?;
        let critical = |extensions: &Extensions| extensions.values().any(|one| one.critical);
        let in_body = match &body {
            Body::Create(create) => create.suite != SUITE,
            Body::AddMember(seats) => seats.iter().any(|seat| critical(&seat.extensions)),
            Body::Unknown(_) => header.critical,
            _ => false,
        };
        let needs_upgrade = in_body || critical(&header.extensions) || critical(extensions);
        Ok(Self(Arc::new(Parts { id, header, body, needs_upgrade, bytes })))
    }
}

/// Signs any payload under any header, with no checks. Returns the id, the completed header and the
/// entry's bytes.
pub fn sign_envelope(
    mut header: Header,
    payload: &[u8],
    identity: &Identity,
) -> (EntryId, Header, Vec<u8>) {
    header.payload_hash = blake3::hash(payload).into();
    header.payload_len = payload.len() as u64;
    let header_bytes = cbor::encode(&header);
    let id = EntryId::from_bytes(blake3::hash(&header_bytes).into());
    let signature = identity.sign(Purpose::Entry, id.as_bytes());
    (id, header, cbor::encode(&(Bytes::new(&header_bytes), signature, Bytes::new(payload))))
}

/// Fails with the first rule that does not hold.
pub(crate) fn require<const N: usize>(rules: [(bool, &'static str); N]) -> Result<(), Malformed> {
    rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Malformed::Rule(rule)))
}

/// How far bytes are trusted.
#[derive(Clone, Copy, PartialEq)]
enum Validation {
    /// They come from someone else.
    Full,
    /// They passed every check before they were stored, and their checksum has just been checked.
    Stored,
}

impl Validation {
    fn decode<'a, T>(self, bytes: &'a [u8], limit: usize) -> Result<T, CborError>
    where
        T: Serialize + Deserialize<'a>,
    {
        match self {
            Self::Full => cbor::decode(bytes, limit),
            Self::Stored => cbor::decode_loosely(bytes, limit),
        }
    }
}

/// Decodes a header. A header of another version is reported as such, even if it has another shape.
fn decode_header(bytes: &[u8], validation: Validation) -> Result<Header, Malformed> {
    #[derive(Deserialize)]
    struct AnyHeader {
        version: u16,
    }
    match validation.decode::<Header>(bytes, limits::HEADER_BYTES) {
        Ok(header) if header.version == VERSION => Ok(header),
        Ok(header) => Err(Malformed::Version(header.version)),
        Err(error) => match cbor::decode_loosely(bytes, limits::HEADER_BYTES) {
            Ok(AnyHeader { version }) if version != VERSION => Err(Malformed::Version(version)),
            _ => Err(error.into()),
        },
    }
}
