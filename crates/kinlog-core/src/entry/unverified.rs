//! Entries whose signature has not been checked.
//!
//! Only a verified [`Entry`] can change a group. Bytes become one through a
//! [`Verifier`](super::Verifier), or through [`UnverifiedEntry::assume_verified`], which shows at
//! the call site that a check is being skipped. For example, a node reads its own log back that
//! way, because it verified each entry before it stored it.

use super::{Entry, Header, Malformed, Validation};
use crate::id::{EntryId, GroupId};

/// Bytes that decode as an entry. Nothing shows yet that its author signed it.
#[derive(Debug)]
pub struct UnverifiedEntry(Entry);

impl UnverifiedEntry {
    /// Decodes an entry without checking its signature, its payload's hash or its canonical form.
    pub fn decode(bytes: Vec<u8>) -> Result<Self, Malformed> {
        Entry::parse(bytes, Validation::Stored).map(|(entry, _)| Self(entry))
    }

    /// The hash of its header.
    pub fn id(&self) -> EntryId {
        self.0.id()
    }

    /// The group that it claims to belong to.
    pub fn group(&self) -> GroupId {
        self.0.group()
    }

    /// Its header, which nobody is known to have signed.
    pub fn header(&self) -> &Header {
        self.0.header()
    }

    /// Its encoding.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Skips verification. The caller asserts that these exact bytes have been verified before, as
    /// those of a record in the node's own log have once the record's checksum has passed.
    pub fn assume_verified(self) -> Entry {
        self.0
    }
}
