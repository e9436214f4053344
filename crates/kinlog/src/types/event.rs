//! Events: what has happened in a node's groups.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use kinlog_core::{Cause, EntryId, EpochId, GroupId, IdentityId, InvitationId, MessageId, Role};

use super::cursor::Cursor;
use super::error::Error;
use super::group_views::Message;
use super::reasons::ArgumentError;

/// Something that happened in one group, as this node came to see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in this node's stream.
    pub cursor: Cursor,
    /// The group.
    pub group: GroupId,
    /// What happened.
    pub kind: EventKind,
}

/// What happened. `who` is the device concerned, which may be this one, `person` is whose device that is,
/// and `by` is the author of the entry that did it.
///
/// The first four are about devices, so they alone are enough to keep a list of the members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described above, once for all variants")]
pub enum EventKind {
    /// A device was given a seat.
    #[non_exhaustive]
    MemberAdded { who: IdentityId, by: IdentityId, role: Role, person: IdentityId },
    /// A device was excluded or removed, left, or turned out to have been added by an admin who was out.
    #[non_exhaustive]
    MemberExcluded { who: IdentityId, by: IdentityId, person: IdentityId },
    /// A member's role has changed.
    #[non_exhaustive]
    RoleChanged { who: IdentityId, by: IdentityId, role: Role, person: IdentityId },
    /// Someone is a member again, because an exclusion has become void.
    #[non_exhaustive]
    ExclusionOverturned { who: IdentityId, role: Role, person: IdentityId },
    /// There is a new preferred epoch.
    #[non_exhaustive]
    EpochChanged { epoch: EpochId },
    /// The group is no longer settled: a new epoch must be started, or a key handed over.
    #[non_exhaustive]
    Unsettled { cause: Cause, by: IdentityId },
    /// Every member has been handed the preferred epoch.
    #[non_exhaustive]
    Settled { epoch: EpochId },
    /// A message shows and can be read, for the first time. This node's own are reported too.
    Message(Message),
    /// A message that was reported no longer shows.
    #[non_exhaustive]
    MessageWithdrawn { id: MessageId },
    /// It shows again.
    #[non_exhaustive]
    MessageRestored { id: MessageId },
    /// Something of this node's own is durable on enough other peers. It is reported once.
    Confirmed(Confirmed),
    /// Someone has signed two entries with one sequence number, most often after a restore.
    #[non_exhaustive]
    LogForked { who: IdentityId },
    /// Someone has used a feature that this release does not know, so it writes nothing more.
    #[non_exhaustive]
    UpgradeNeeded { who: IdentityId },
    /// A person who is in the group has added a device. It follows that device's `MemberAdded`.
    #[non_exhaustive]
    DeviceAdded { who: IdentityId, person: IdentityId, by: IdentityId },
    /// A device was removed, and its person stays. It follows that device's `MemberExcluded`.
    #[non_exhaustive]
    DeviceRemoved { who: IdentityId, person: IdentityId, by: IdentityId },
    /// An admin has made an invitation.
    #[non_exhaustive]
    InvitationCreated { invitation: InvitationId, by: IdentityId },
    /// A member has admitted the bearer of an invitation. It follows the bearer's `MemberAdded`.
    #[non_exhaustive]
    InvitationUsed { invitation: InvitationId, who: IdentityId, by: IdentityId },
    /// Members who had not heard of each other's have admitted more people than an invitation has uses.
    /// They all stay, unless an admin excludes some.
    #[non_exhaustive]
    InvitationOverused { invitation: InvitationId, who: IdentityId },
    /// An admin has revoked an invitation.
    #[non_exhaustive]
    InvitationRevoked { invitation: InvitationId, by: IdentityId },
    /// The group has another name, because it was renamed or because a renaming has become void.
    #[non_exhaustive]
    Renamed { name: String, by: IdentityId },
    /// The group has changed to format 2.
    #[non_exhaustive]
    Upgraded { by: IdentityId },
    /// An account has gained a device. The event's group is the account's private one, which
    /// [`Node::groups`](crate::Node::groups) does not list, and which has no other sort of event.
    #[non_exhaustive]
    DeviceLinked { who: IdentityId, account: IdentityId, by: IdentityId },
    /// An account has lost a device. The event's group is the account's private one.
    #[non_exhaustive]
    DeviceUnlinked { who: IdentityId, account: IdentityId, by: IdentityId },
    /// Its author or an admin has erased a message, so delete any copy of it. It need not have been reported.
    /// If the erasure is withdrawn in time, the messages of its entry are reported again.
    #[non_exhaustive]
    MessageErased { id: MessageId, by: IdentityId },
    /// A compaction has removed so many messages that had expired, had been erased or were older than this
    /// node keeps. A reader that was behind has had no events for them.
    #[non_exhaustive]
    MessagesGone { messages: u64 },
    /// This node has erased an epoch's key, so data under its [`write_key`](crate::Group::write_key) can no
    /// longer be read.
    #[non_exhaustive]
    KeyExpired { epoch: EpochId },
    /// Later messages last for another time or, with `None`, for good.
    #[non_exhaustive]
    RetentionChanged { retention: Option<Duration>, by: IdentityId },
}

/// What an [`EventKind::Confirmed`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confirmed {
    /// A message.
    Message(MessageId),
    /// An `exclude-member` or a `remove-device` entry.
    Exclusion(EntryId),
}

macro_rules! event_types {
    ($($variant:ident $name:literal,)*) => {
        /// An [`EventKind`] without its fields, for filtering. Its text is the name in JSON.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum EventType {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl EventKind {
            /// Its type.
            pub fn event_type(&self) -> EventType {
                match self {
                    $(Self::$variant { .. } => EventType::$variant,)*
                }
            }
        }

        impl fmt::Display for EventType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)*
                })
            }
        }

        impl FromStr for EventType {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match text {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(ArgumentError::UnknownEventType { known: &[$($name),*] }.into()),
                }
            }
        }
    };
}

event_types! {
    MemberAdded "member-added",
    MemberExcluded "member-excluded",
    RoleChanged "role-changed",
    ExclusionOverturned "exclusion-overturned",
    EpochChanged "epoch-changed",
    Unsettled "unsettled",
    Settled "settled",
    Message "message",
    MessageWithdrawn "message-withdrawn",
    MessageRestored "message-restored",
    Confirmed "confirmed",
    LogForked "log-forked",
    UpgradeNeeded "upgrade-needed",
    DeviceAdded "device-added",
    DeviceRemoved "device-removed",
    InvitationCreated "invitation-created",
    InvitationUsed "invitation-used",
    InvitationOverused "invitation-overused",
    InvitationRevoked "invitation-revoked",
    Renamed "renamed",
    Upgraded "upgraded",
    DeviceLinked "device-linked",
    DeviceUnlinked "device-unlinked",
    MessageErased "message-erased",
    MessagesGone "messages-gone",
    KeyExpired "key-expired",
    RetentionChanged "retention-changed",
}
