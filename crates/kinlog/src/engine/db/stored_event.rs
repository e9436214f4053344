//! Events in the form in which the index keeps them.

use kinlog_core::entry::Erased;
use kinlog_core::retention::Retention;
use kinlog_core::{Cause, EntryId, EpochId, IdentityId, InvitationId, Role, RoleChange, cbor};
use kinlog_store::Location;
use serde::{Deserialize, Serialize};

/// An event as the index keeps it. One that has a location stands for an event for each message of the
/// entry there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StoredEvent {
    Added(Subject, Role),
    Excluded(Subject),
    RoleChanged(Subject, Role),
    Overturned(Subject, Role),
    EpochChanged(EpochId),
    Unsettled(Cause, IdentityId),
    Settled(EpochId),
    Messages(StoredLocation),
    Withdrawn(StoredLocation),
    Restored(StoredLocation),
    Confirmed(StoredLocation),
    Forked(IdentityId),
    UpgradeNeeded(IdentityId),
    DeviceAdded(Subject),
    DeviceRemoved(Subject),
    InvitationCreated(InvitationId, IdentityId),
    InvitationUsed(InvitationId, Subject),
    InvitationOverused(InvitationId, IdentityId),
    InvitationRevoked(InvitationId, IdentityId),
    Renamed(String, IdentityId),
    Upgraded(IdentityId),
    DeviceLinked(Subject),
    DeviceUnlinked(Subject),
    /// With the author of the `erase`.
    Erased(Erased, IdentityId),
    MessagesGone(u64),
    KeyExpired(EpochId),
    RetentionChanged(Option<Retention>, IdentityId),
}

/// The device that an event is about, and who caused the event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub(crate) who: IdentityId,
    /// Its person, unless that has the same id.
    person: Option<IdentityId>,
    pub(crate) by: IdentityId,
}

impl Subject {
    pub(super) fn of(change: &RoleChange) -> Self {
        let &RoleChange { who, person, by, .. } = change;
        Self { who, person: (person != who).then_some(person), by }
    }

    pub(crate) fn person(self) -> IdentityId {
        self.person.unwrap_or(self.who)
    }
}

/// A [`Location`] in a form that serde can encode.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredLocation(#[serde(with = "serde_bytes")] [u8; Location::LEN]);

impl StoredEvent {
    /// Whether a compaction can take it away from a record that stays.
    pub(crate) fn is_about_messages(&self) -> bool {
        self.location().is_some() || matches!(self, Self::Erased(..))
    }

    /// Tells the event from the others of its record, even after a compaction has removed some of those. An
    /// event that has a location needs the id of the entry there.
    pub(crate) fn tag(&self, about: Option<EntryId>) -> u32 {
        let hash =
            about.map_or_else(|| blake3::hash(&cbor::encode(self)).into(), |id| *id.as_bytes());
        u32::from_be_bytes(*hash.first_chunk().expect("32 bytes hold 4"))
    }

    /// Where the entry is that the event is about, if the event is only complete with it.
    pub(crate) fn location(&self) -> Option<Location> {
        match self {
            Self::Messages(at) | Self::Withdrawn(at) | Self::Restored(at) | Self::Confirmed(at) => {
                Some(Location::from_bytes(&at.0))
            }
            _ => None,
        }
    }
}

impl From<Location> for StoredLocation {
    fn from(location: Location) -> Self {
        Self(location.to_bytes())
    }
}
