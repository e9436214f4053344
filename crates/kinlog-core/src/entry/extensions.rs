//! Extensions: numbered additions to a header, a new seat or a payload.
//!
//! Format 2 says everything new about format 1's kinds in extensions, because an older release holds an
//! entry whose extensions it does not know. For example, an `add-member` of a card lists the device as
//! usual, and has the card in that seat's extensions. They count only in an entry that follows the
//! group's change to format 2.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{cbor, limits};

/// The extensions of one header, seat or payload.
pub type Extensions = BTreeMap<u32, Extension>;

/// One addition to a header, a seat or a payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    /// Whether a peer that does not know it must stop writing.
    pub critical: bool,
    /// Its content.
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
}

/// The extensions of format 2. A *flag* counts by being there, whatever its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KnownExtension {
    /// In the payload of `create`, marked critical: the number 2.
    Format = 16,
    /// In the payload of `create`, or in a new seat: the device's card.
    Card,
    /// A flag in the payload of `create`: the group is an account's list of devices.
    Account,
    /// In a header: the person's seat, if that is not at the same place as the device seat.
    Seat,
    /// A flag in a message's header: it is published as an admin.
    AsAdmin,
    /// A flag in a new seat, or in the payload of `demote`: the role is a reader's.
    Reader,
    /// A flag in a new seat: it is a person's, and comes with no device seat.
    SeatOnly,
    /// In the payload of `exclude-member` or `demote`: the cuts that the body does not give.
    Cuts,
    /// A flag in the payload of `exclude-member`: it closes no invitation.
    KeepsInvitations,
    /// In the payload of `epoch-init`: the `device-key` from and to which the author's copy is sealed.
    DeviceKey,
    /// In the payload of `create` or `set-settings`: the retention, or null for none.
    Retention,
    /// In the payload of `epoch-init`: when the epoch closes, and when it expires.
    Lifetime,
    /// In the header of a message entry that expires: the last earlier entry of its log that may outlast it,
    /// if there is one.
    Since,
    /// In the header of an `erase`: when it expires.
    Expires,
    /// In the payload of `message`: its encrypted topic.
    Topic,
}

impl KnownExtension {
    /// Whether format 2 defines a number.
    pub(super) fn includes(number: u32) -> bool {
        (Self::Format as u32..=Self::Topic as u32).contains(&number)
    }

    /// Whether it is among some extensions.
    pub fn is_in(self, extensions: &Extensions) -> bool {
        extensions.contains_key(&(self as u32))
    }

    /// Its value, if it is there and decodes.
    pub fn read<T: Serialize + DeserializeOwned>(self, extensions: &Extensions) -> Option<T> {
        cbor::decode(self.bytes(extensions)?, limits::ENTRY_BYTES).ok()
    }

    /// The bytes of its value, if it is there.
    pub fn bytes(self, extensions: &Extensions) -> Option<&[u8]> {
        extensions.get(&(self as u32)).map(|extension| &extension.value[..])
    }

    /// Adds it with a value.
    pub fn write<T: Serialize>(self, extensions: &mut Extensions, value: &T) {
        self.write_bytes(extensions, cbor::encode(value));
    }

    /// Adds it with a value that is not CBOR.
    pub fn write_bytes(self, extensions: &mut Extensions, value: Vec<u8>) {
        extensions.insert(self as u32, Extension { critical: self == Self::Format, value });
    }

    /// Adds it as a flag, if it is `on`.
    pub fn flag(self, extensions: &mut Extensions, on: bool) {
        if on {
            self.write_bytes(extensions, Vec::new());
        }
    }
}
