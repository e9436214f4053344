//! Events, which are stored, and changes, which are not.

use kinlog::{Confirmed, Cursor, EpochId, GroupId, IdentityId, InvitationId, MessageId};

use crate::scalars::{TimeSpan, count};
use crate::values::{Message, PeerState, Role};

/// Something that happened in one group, as this node came to see it.
#[derive(uniffi::Record)]
pub(crate) struct Event {
    /// Its place in this node's stream.
    cursor: Cursor,
    /// The group.
    group: GroupId,
    /// What happened.
    kind: EventKind,
}

/// Declares `EventKind` and `EventType` from one list. `as` gives the name of a kind in kinlog, if that differs.
macro_rules! event_kinds {
    ($($(#[$doc:meta])* $name:ident $(as $theirs:ident)? { $($field:ident: $type:ty),* },)*) => {
        /// What happened. `who` is the device concerned, `person` is whose device that is, and `by` is the
        /// device that did it. Later releases may add kinds.
        #[derive(uniffi::Enum)]
        pub(crate) enum EventKind {
            $($(#[$doc])* $name { $($field: $type),* },)*
        }

        /// A kind of event without its fields, for filtering.
        #[derive(uniffi::Enum)]
        pub(crate) enum EventType {
            $($name,)*
        }

        impl From<EventType> for kinlog::EventType {
            fn from(event_type: EventType) -> Self {
                match event_type {
                    $(EventType::$name => event_kinds!(@type $($theirs)? $name),)*
                }
            }
        }
    };
    (@type $first:ident $($second:ident)?) => { kinlog::EventType::$first };
}

event_kinds! {
    /// A device was added.
    MemberAdded { who: IdentityId, person: IdentityId, by: IdentityId, role: Role },
    /// A device was excluded or removed, or has left.
    MemberExcluded { who: IdentityId, person: IdentityId, by: IdentityId },
    /// A device's role has changed.
    RoleChanged { who: IdentityId, person: IdentityId, by: IdentityId, role: Role },
    /// A device is a member again, because an exclusion has become void.
    ExclusionOverturned { who: IdentityId, person: IdentityId, role: Role },
    /// The group has another key.
    EpochChanged { epoch: EpochId },
    /// A new key must be made or handed over.
    Unsettled { by: IdentityId },
    /// Every member has been handed the key.
    Settled { epoch: EpochId },
    /// A message shows and can be read, for the first time. This node's own are reported too.
    NewMessage as Message { message: Message },
    /// A message that was reported no longer shows.
    MessageWithdrawn { id: MessageId },
    /// It shows again.
    MessageRestored { id: MessageId },
    /// A message has been erased, so delete any copy of it.
    MessageErased { id: MessageId, by: IdentityId },
    /// A compaction has removed so many messages. A reader that was behind has had no events for them.
    MessagesGone { messages: i64 },
    /// An own message or, with no `id`, an own exclusion is durable on enough other peers.
    Confirmed { id: Option<MessageId> },
    /// A device has signed two entries with one sequence number, most often after a restore.
    LogForked { who: IdentityId },
    /// A device has used a feature that this release does not know, so this node writes nothing more.
    UpgradeNeeded { who: IdentityId },
    /// A person has added a device. It follows that device's `MemberAdded`.
    DeviceAdded { who: IdentityId, person: IdentityId, by: IdentityId },
    /// A device was removed, and its person stays. It follows that device's `MemberExcluded`.
    DeviceRemoved { who: IdentityId, person: IdentityId, by: IdentityId },
    /// This node's account has gained a device. The event's group is the account's private one.
    DeviceLinked { who: IdentityId, account: IdentityId, by: IdentityId },
    /// This node's account has lost a device. The event's group is the account's private one.
    DeviceUnlinked { who: IdentityId, account: IdentityId, by: IdentityId },
    /// An admin has made an invitation.
    InvitationCreated { invitation: InvitationId, by: IdentityId },
    /// A member has admitted the bearer of an invitation.
    InvitationUsed { invitation: InvitationId, who: IdentityId, by: IdentityId },
    /// An invitation has admitted more people than it has uses.
    InvitationOverused { invitation: InvitationId, who: IdentityId },
    /// An admin has revoked an invitation.
    InvitationRevoked { invitation: InvitationId, by: IdentityId },
    /// The group has another name.
    Renamed { name: String, by: IdentityId },
    /// The group has changed to format 2.
    Upgraded { by: IdentityId },
    /// This node has erased an epoch's key, so data under it can no longer be read.
    KeyExpired { epoch: EpochId },
    /// Later messages last for another time or, with no `retention`, for good.
    RetentionChanged { retention: Option<TimeSpan>, by: IdentityId },
}

/// A change in connections, presence, offers or keys. Later releases may add kinds.
#[derive(uniffi::Enum)]
pub(crate) enum Change {
    /// The state of a connection has changed.
    ConnectionChanged { peer: IdentityId, state: PeerState },
    /// The state of a peer in one group has changed.
    PeerChanged { group: GroupId, peer: IdentityId, state: PeerState },
    /// A member has come online or gone offline.
    PresenceChanged { group: GroupId, who: IdentityId, online: bool },
    /// There is a new offer.
    Offered { group: GroupId },
    /// A key has come that this device lacked.
    KeyArrived { group: GroupId },
    /// Another running copy of this identity keeps replacing its key. Stop it, or remove the device.
    KeyContested { group: GroupId },
    /// Some changes were not reported, so query afresh.
    Missed,
}

impl Event {
    /// There is none for a kind that the bindings lack, which clippy reports.
    pub(crate) fn new(event: kinlog::Event) -> Option<Self> {
        Some(Self { cursor: event.cursor, group: event.group, kind: EventKind::new(event.kind)? })
    }
}

impl EventKind {
    fn new(kind: kinlog::EventKind) -> Option<Self> {
        use kinlog::EventKind as Kind;
        Some(match kind {
            Kind::MemberAdded { who, person, by, role, .. } => {
                Self::MemberAdded { who, person, by, role: role.into() }
            }
            Kind::MemberExcluded { who, person, by, .. } => {
                Self::MemberExcluded { who, person, by }
            }
            Kind::RoleChanged { who, person, by, role, .. } => {
                Self::RoleChanged { who, person, by, role: role.into() }
            }
            Kind::ExclusionOverturned { who, person, role, .. } => {
                Self::ExclusionOverturned { who, person, role: role.into() }
            }
            Kind::EpochChanged { epoch, .. } => Self::EpochChanged { epoch },
            Kind::Unsettled { by, .. } => Self::Unsettled { by },
            Kind::Settled { epoch, .. } => Self::Settled { epoch },
            Kind::Message(message) => Self::NewMessage { message: message.into() },
            Kind::MessageWithdrawn { id, .. } => Self::MessageWithdrawn { id },
            Kind::MessageRestored { id, .. } => Self::MessageRestored { id },
            Kind::MessageErased { id, by, .. } => Self::MessageErased { id, by },
            Kind::MessagesGone { messages, .. } => Self::MessagesGone { messages: count(messages) },
            Kind::Confirmed(Confirmed::Message(id)) => Self::Confirmed { id: Some(id) },
            Kind::Confirmed(_) => Self::Confirmed { id: None },
            Kind::LogForked { who, .. } => Self::LogForked { who },
            Kind::UpgradeNeeded { who, .. } => Self::UpgradeNeeded { who },
            Kind::DeviceAdded { who, person, by, .. } => Self::DeviceAdded { who, person, by },
            Kind::DeviceRemoved { who, person, by, .. } => Self::DeviceRemoved { who, person, by },
            Kind::DeviceLinked { who, account, by, .. } => Self::DeviceLinked { who, account, by },
            Kind::DeviceUnlinked { who, account, by, .. } => {
                Self::DeviceUnlinked { who, account, by }
            }
            Kind::InvitationCreated { invitation, by, .. } => {
                Self::InvitationCreated { invitation, by }
            }
            Kind::InvitationUsed { invitation, who, by, .. } => {
                Self::InvitationUsed { invitation, who, by }
            }
            Kind::InvitationOverused { invitation, who, .. } => {
                Self::InvitationOverused { invitation, who }
            }
            Kind::InvitationRevoked { invitation, by, .. } => {
                Self::InvitationRevoked { invitation, by }
            }
            Kind::Renamed { name, by, .. } => Self::Renamed { name, by },
            Kind::Upgraded { by, .. } => Self::Upgraded { by },
            Kind::KeyExpired { epoch, .. } => Self::KeyExpired { epoch },
            Kind::RetentionChanged { retention, by, .. } => {
                Self::RetentionChanged { retention: retention.map(TimeSpan), by }
            }
            _ => return None,
        })
    }
}

impl From<kinlog::Change> for Change {
    fn from(change: kinlog::Change) -> Self {
        use kinlog::Change as Kind;
        match change {
            Kind::Connection { peer, state, .. } => {
                Self::ConnectionChanged { peer, state: state.into() }
            }
            Kind::Group { group, peer, state, .. } => {
                Self::PeerChanged { group, peer, state: state.into() }
            }
            Kind::Presence { group, who, online, .. } => {
                Self::PresenceChanged { group, who, online }
            }
            Kind::Offered { group, .. } => Self::Offered { group },
            Kind::KeyArrived { group, .. } => Self::KeyArrived { group },
            Kind::KeyContested { group, .. } => Self::KeyContested { group },
            Kind::Missed | _ => Self::Missed,
        }
    }
}
