//! The signed part of an entry.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Extensions, KnownExtension, Malformed};
use crate::id::{EntryId, EpochId, GroupId, IdentityId};
use crate::{cbor, limits};

/// The version of the header. It is 1 in format 2 as well, so that older releases hold those entries.
pub const VERSION: u16 = 1;

pub(crate) const MESSAGE_WITH_DEPS: &str = "it is a message, but lists dependencies";

/// Everything about an entry but its payload. Its hash is the entry's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The format's version.
    pub version: u16,
    /// What the payload holds.
    pub kind: Kind,
    /// Whether a peer that does not know the kind must stop writing.
    pub critical: bool,
    /// The group; absent in `create`, whose own id names it.
    pub group: Option<GroupId>,
    /// Who signed it.
    pub author: IdentityId,
    /// Its place in its author's log, counted from 1.
    pub seq: u64,
    /// The entry before it in that log.
    pub prev: Option<EntryId>,
    /// The membership tips that its writer held, in ascending order. A message has none, unless its
    /// extensions need an entry in its past.
    pub deps: Vec<EntryId>,
    /// The place of the device seat that it acts under; absent in `create`.
    pub seat: Option<SeatRef>,
    /// Present in the message log, and only there.
    pub stamp: Option<Stamp>,
    /// Milliseconds since 1970 by its writer's clock, for display only.
    pub time: u64,
    /// The payload's BLAKE3 hash.
    #[serde(with = "serde_bytes")]
    pub payload_hash: [u8; 32],
    /// The payload's length.
    pub payload_len: u64,
    /// Its extensions.
    pub extensions: Extensions,
}

/// The number of a kind of entry. Unknown numbers are stored and passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Kind(pub u16);

/// Names a seat or a device seat: the entry that gave it, and its place in that entry's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SeatRef {
    /// The `create`, `add-member`, `add-device` or `admit`.
    pub entry: EntryId,
    /// The place, counted from 0.
    pub index: u32,
}

/// What can be read of a message entry without its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The epoch whose key encrypts it.
    pub epoch: EpochId,
    /// Its Lamport clock.
    pub clock: u64,
    /// How many messages it carries.
    pub count: u16,
}

impl Header {
    /// The header of a log's first entry, with the payload's hash and length still to come.
    pub fn new(kind: Kind, author: IdentityId, time: u64) -> Self {
        Self {
            version: VERSION,
            kind,
            critical: false,
            group: None,
            author,
            seq: 1,
            prev: None,
            deps: Vec::new(),
            seat: None,
            stamp: None,
            time,
            payload_hash: [0; 32],
            payload_len: 0,
            extensions: Extensions::new(),
        }
    }

    /// The membership entries on which this one depends directly.
    pub fn membership_deps(&self) -> impl Iterator<Item = EntryId> {
        let named = match self.stamp {
            Some(stamp) => [self.seat.map(|seat| seat.entry), Some(stamp.epoch.entry())],
            None => [self.prev, None],
        };
        self.deps.iter().copied().chain(named.into_iter().flatten())
    }

    /// What a message's encryption authenticates: the header with zeros for the payload's hash.
    pub fn associated_data(&self) -> Vec<u8> {
        cbor::encode(&Self { payload_hash: [0; 32], ..self.clone() })
    }

    /// The checks that need no other entry.
    pub(super) fn check(&self) -> Result<(), Malformed> {
        let founding = self.kind == Kind::CREATE;
        let in_message_log = self.stamp.is_some();
        let may_have_deps = !in_message_log
            || [KnownExtension::Seat, KnownExtension::AsAdmin]
                .iter()
                .any(|known| known.is_in(&self.extensions));
        let count = self.stamp.map_or(1, |stamp| usize::from(stamp.count));
        super::require([
            (
                self.seq > 0 && (self.seq == 1) == self.prev.is_none(),
                "its sequence number and previous entry contradict each other",
            ),
            (founding == self.group.is_none(), "its group id is missing or misplaced"),
            (founding == self.seat.is_none(), "its proof of membership is missing or misplaced"),
            (
                !founding || (self.seq == 1 && self.deps.is_empty()),
                "it creates a group, but follows other entries",
            ),
            (
                self.deps.len() <= limits::DEPENDENCIES,
                "it depends on more than 256 tips (latest entries)",
            ),
            (self.deps.is_sorted_by(|a, b| a < b), "its dependencies are not in ascending order"),
            (may_have_deps || self.deps.is_empty(), MESSAGE_WITH_DEPS),
            (
                !self.kind.is_of_format_1() || in_message_log == (self.kind == Kind::MESSAGE),
                "its kind belongs in the other log: messages and membership changes are kept apart",
            ),
            ((1..=limits::BATCH_MESSAGES).contains(&count), "it must carry 1 to 1,024 messages"),
        ])
    }
}

macro_rules! kinds {
    ($($number:literal $constant:ident $name:literal,)*) => {
        impl Kind {
            $(#[doc = concat!("`", $name, "`.")] pub const $constant: Self = Self($number);)*

            /// The kind's name, if this release knows it.
            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some($name),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    0 MESSAGE "message",
    1 CREATE "create",
    2 ADD_MEMBER "add-member",
    3 DEMOTE "demote",
    4 EXCLUDE_MEMBER "exclude-member",
    5 EPOCH_INIT "epoch-init",
    6 RE_ADD "re-add",
    7 REJECT_KEY "reject-key",
    8 SET_REPLICAS "set-replicas",
    9 MERGE "merge",
    10 UPGRADE "upgrade",
    11 ADD_DEVICE "add-device",
    12 REMOVE_DEVICE "remove-device",
    13 INVITE "invite",
    14 ADMIT "admit",
    15 REVOKE_INVITE "revoke-invite",
    16 RESTORE_MESSAGES "restore-messages",
    17 SET_SETTINGS "set-settings",
    18 DEVICE_KEY "device-key",
    19 TREE_NODES "tree-nodes",
    20 RE_ADD_BY_KEY "re-add-by-key",
    21 REJECT_NODE "reject-node",
    22 ERASE "erase",
}

impl Kind {
    /// Whether format 1 defines it.
    pub fn is_of_format_1(self) -> bool {
        self.0 <= Self::MERGE.0
    }

    /// Whether its entries are about keys, and so are no acts.
    pub fn is_about_keys(self) -> bool {
        let is_in = |first: Self, last: Self| (first.0..=last.0).contains(&self.0);
        is_in(Self::EPOCH_INIT, Self::REJECT_KEY) || is_in(Self::DEVICE_KEY, Self::REJECT_NODE)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "unknown-{}", self.0),
        }
    }
}
