//! Events: what has happened in a node's groups.

use std::fmt;
use std::str::FromStr;

use kinlog_core::{Cause, EntryId, EpochId, GroupId, IdentityId, MessageId, Role};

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

/// What happened. `who` is the identity concerned, which may be this one, and `by` the author of
/// the entry that did it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are described above, once for all variants")]
pub enum EventKind {
    /// Someone was given a seat.
    #[non_exhaustive]
    MemberAdded { who: IdentityId, by: IdentityId, role: Role },
    /// Someone was excluded, left, or turned out to have been added by an admin who was out.
    #[non_exhaustive]
    MemberExcluded { who: IdentityId, by: IdentityId },
    /// A member became an admin, or ceased to be one.
    #[non_exhaustive]
    RoleChanged { who: IdentityId, by: IdentityId, role: Role },
    /// Someone is a member again, because an exclusion has become void.
    #[non_exhaustive]
    ExclusionOverturned { who: IdentityId, role: Role },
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
}

/// What an [`EventKind::Confirmed`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confirmed {
    /// A message.
    Message(MessageId),
    /// An `exclude-member` entry.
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
}
