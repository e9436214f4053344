//! Entries: their format, and the checks that need no other entry.
//!
//! An entry is a CBOR array of its header, its author's signature and its payload. Its id is the
//! hash of the header, which includes the hash of the payload, and the signature is over that id.
//! So a message entry can still be verified once its payload has been dropped. What is left is a *stub*.

mod body;
mod erase;
mod extensions;
mod format_2;
mod header;
mod keys;
mod sound;
mod unverified;
mod verify;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

pub use body::{
    Body, Ciphertext, Create, EpochInit, Excluded, HistoryPolicy, NewSeat, Pool, ReAdd, RejectKey,
    SUITE, Tip,
};
pub use erase::{ERASED_ENTRIES, Erased};
pub use extensions::{Extension, Extensions, KnownExtension};
pub use format_2::{AddDevice, Cuts, Invite, RemoveDevice, Settings};
pub(crate) use header::MESSAGE_WITH_DEPS;
pub use header::{Header, Kind, SeatRef, Stamp, VERSION};
pub use keys::{DeviceKey, NodeRef, ReAddByKey, SealedKey, Sealing, TreeNodes};
pub use unverified::UnverifiedEntry;
pub use verify::Verifier;

use crate::card::Card;
use crate::cbor::{self, CborError};
use crate::crypto::{Identity, Purpose, Signature};
use crate::id::{EntryId, GroupId, IdentityId, MessageId};
use crate::limits;

/// Why an entry is malformed if its payload does not match its header. In format 1 a stub is too.
pub const WRONG_PAYLOAD: &str = "its payload is not the one that its header names";

/// The rules by which a group is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Each device is a member of its own. Every release can write in it.
    V1,
    /// It adds people with several devices, readers, invitations that any member redeems, messages
    /// as an admin, renaming, healing, and exclusions whose size hardly grows with the group.
    V2,
}

impl Format {
    /// Its number, as the specification gives it.
    pub fn number(self) -> u16 {
        match self {
            Self::V1 => 1,
            Self::V2 => 2,
        }
    }
}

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
    extensions: Extensions,
    is_sound: OnceLock<bool>,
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
        Self::sign_with(header, body, Extensions::new(), identity)
    }

    /// As [`Entry::sign`], for a payload that has extensions.
    pub fn sign_with(
        header: Header,
        body: Body,
        extensions: Extensions,
        identity: &Identity,
    ) -> Result<Self, Malformed> {
        let payload = body.encode(&extensions);
        let (id, header, bytes) = sign_envelope(header, &payload, identity);
        if bytes.len() > limits::ENTRY_BYTES {
            return Err(
                CborError::TooLarge { size: bytes.len(), limit: limits::ENTRY_BYTES }.into()
            );
        }
        Self::assemble(id, header, body, extensions, bytes.into())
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

    /// Whether it is a message entry without its payload.
    pub fn is_stub(&self) -> bool {
        matches!(self.0.body, Body::Absent(_))
    }

    /// The encoding of its stub. It must be a message entry.
    pub fn stub_bytes(&self) -> Vec<u8> {
        let parts = cbor::decode_loosely::<(&Bytes, Signature, &Bytes)>(self.bytes(), usize::MAX);
        let (header, signature, _) = parts.expect("an entry's bytes have been decoded before");
        cbor::encode(&(header, signature, Bytes::new(&[])))
    }

    /// The ids of the messages that it carries.
    pub fn message_ids(&self) -> impl Iterator<Item = MessageId> + use<> {
        let id = self.0.id;
        self.0.header.stamp.into_iter().flat_map(move |stamp| {
            (0..stamp.count).map(move |position| MessageId::new(stamp.clock, id, position))
        })
    }

    /// The extensions of its payload.
    pub fn extensions(&self) -> &Extensions {
        &self.0.extensions
    }

    /// Whether something in it is marked critical, and is unknown in a format.
    pub fn is_critical(&self, format: Format) -> bool {
        let Parts { header, body, extensions, .. } = &*self.0;
        let is_known = |number: u32| format >= Format::V2 && KnownExtension::includes(number);
        let critical = |extensions: &Extensions| {
            extensions.iter().any(|(&number, one)| one.critical && !is_known(number))
        };
        let is_unknown_kind = match format {
            Format::V1 => !header.kind.is_of_format_1(),
            Format::V2 => header.kind.name().is_none(),
        };
        let in_payload = match body {
            _ if is_unknown_kind => header.critical,
            Body::Create(create) => create.suite != SUITE || critical(extensions),
            Body::AddMember(seats) => {
                seats.iter().any(|seat| critical(&seat.extensions)) || critical(extensions)
            }
            _ => critical(extensions),
        };
        in_payload || critical(&header.extensions)
    }

    /// The format in which it founds a group, if it is a `create`.
    pub fn founded_format(&self) -> Option<Format> {
        let extension = self.extensions().get(&(KnownExtension::Format as u32));
        let says_so = extension.is_some_and(|one| one.critical)
            && KnownExtension::Format.read(self.extensions()) == Some(Format::V2.number());
        (self.header().kind == Kind::CREATE).then_some(if says_so {
            Format::V2
        } else {
            Format::V1
        })
    }

    /// Whether it is the `create` of an account's list of devices.
    pub fn founds_account(&self) -> bool {
        self.founded_format() >= Some(Format::V2)
            && KnownExtension::Account.is_in(self.extensions())
    }

    /// Whether it passes those checks of format 2 that need no other entry, such as those on cards.
    pub fn is_sound(&self) -> bool {
        *self.0.is_sound.get_or_init(|| sound::check(self))
    }

    /// Skips the checks of [`Entry::is_sound`]. The caller asserts that this entry has passed them before.
    pub fn assume_sound(&self) {
        self.0.is_sound.get_or_init(|| true);
    }

    /// The card with which it seats a device, if it does. The card is valid if the entry is sound.
    pub fn card_of(&self, device: IdentityId) -> Option<Card> {
        let card = match self.body() {
            Body::Create(_) => KnownExtension::Card.read(self.extensions()),
            Body::AddMember(seats) => {
                seats.iter().filter(|seat| seat.identity == device).find_map(NewSeat::card)
            }
            Body::AddDevice(added) => added.cards.iter().find(|it| it.device() == device).cloned(),
            Body::Admit(request) => request.claim.bearer.card().cloned(),
            _ => None,
        };
        card.filter(|card| card.device() == device)
    }

    fn parse(bytes: Vec<u8>, validation: Validation) -> Result<(Self, Signature), Malformed> {
        let bytes = bytes::Bytes::from(bytes);
        let (header_bytes, signature, payload): (&Bytes, Signature, &Bytes) =
            validation.decode(&bytes, limits::ENTRY_BYTES)?;
        let header = decode_header(header_bytes, validation)?;
        let is_stub = header.stamp.is_some() && payload.is_empty() && header.payload_len > 0;
        if validation == Validation::Full && !is_stub {
            let matches = header.payload_len == payload.len() as u64
                && blake3::hash(payload) == header.payload_hash;
            require([(matches, WRONG_PAYLOAD)])?;
        }
        let (body, extensions) = match is_stub {
            true => (Body::Absent(header.kind), Extensions::new()),
            false => Body::decode(&header, &bytes.slice_ref(payload), validation)?,
        };
        let id = EntryId::from_bytes(blake3::hash(header_bytes).into());
        Ok((Self::assemble(id, header, body, extensions, bytes)?, signature))
    }

    fn assemble(
        id: EntryId,
        header: Header,
        body: Body,
        extensions: Extensions,
        bytes: bytes::Bytes,
    ) -> Result<Self, Malformed> {
        header.check()?;
        body.check()?;
        Ok(Self(Arc::new(Parts { id, header, body, extensions, is_sound: OnceLock::new(), bytes })))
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
