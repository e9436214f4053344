//! What keeps a node from doing its job.

use std::time::Duration;

use kinlog_core::GroupId;

use super::error::StorageError;

/// Something that keeps a node from doing its job, and that lasts until it is mended. Its text says what
/// is wrong. They come from [`Node::faults`](crate::Node::faults).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The log has lost entries of a group, or may have, and perhaps the whole group. The node writes
    /// nothing there until a member or a replica has refilled it, or
    /// [`Node::accept_loss`](crate::Node::accept_loss) is called.
    #[error("the log has lost entries")]
    #[non_exhaustive]
    EntriesLost {
        /// The group.
        group: GroupId,
    },
    /// There is no room on the disk, so the node fetches no messages. It resumes by itself.
    #[error("the disk is full, so {} are fetched", if *reserve_used_up { "no entries" } else { "no messages" })]
    #[non_exhaustive]
    DiskFull {
        /// Whether membership entries no longer fit either, in some group or in all.
        reserve_used_up: bool,
    },
    /// A quota has kept entries of a group out, or the whole group.
    #[error("over the quota")]
    #[non_exhaustive]
    OverQuota {
        /// The group.
        group: GroupId,
    },
    /// The log could not be read or written. This lasts until [`Node::verify`](crate::Node::verify) has
    /// read all of it.
    #[error(transparent)]
    Storage(StorageError),
    /// This device lacks the secret of the key that it has published in a group, so it cannot open new keys
    /// there. The file `keys` is lost, damaged or out of date, or a second copy of the identity is running. This
    /// lasts until the watcher or [`Group::repair`](crate::Group::repair) has published another.
    #[error("this device has lost its key")]
    #[non_exhaustive]
    KeyLost {
        /// The group.
        group: GroupId,
    },
    /// This node's clock is more than a period from those of most peers that it has met. Until it is set right,
    /// the node erases no key and removes no message, and what it writes may expire at the wrong time.
    #[error("this clock is {} hours {} most peers'", by.as_secs() / 3600, if *ahead { "ahead of" } else { "behind" })]
    #[non_exhaustive]
    ClockOff {
        /// How far it is from theirs.
        by: Duration,
        /// Whether it shows a later time than theirs.
        ahead: bool,
    },
}

impl Fault {
    /// The group that it concerns, unless it concerns the whole node.
    pub fn group(&self) -> Option<GroupId> {
        match self {
            Self::EntriesLost { group } | Self::OverQuota { group } | Self::KeyLost { group } => {
                Some(*group)
            }
            Self::DiskFull { .. } | Self::Storage(_) | Self::ClockOff { .. } => None,
        }
    }
}
