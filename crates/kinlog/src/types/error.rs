//! Errors, sorted by who can act on them: the caller, whoever supplied the bytes, or the operator.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kinlog_core::invitation::TokenRefusal;
use kinlog_core::{EpochId, GroupId, IdentityId, IndexError, MessageId, Refusal, Unreadable};

use super::cursor::CursorError;
use super::link_error::LinkError;
#[cfg(feature = "quic")]
use super::reasons::ListenError;
use super::reasons::{ArgumentError, IdentityError};
use super::reports::Verified;

/// Why a call failed. Its text says what to try.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The group's rules do not allow the call. Nothing was written.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// This node holds nothing of the group.
    #[error("this node does not hold the group {0}: import or join it first")]
    UnknownGroup(GroupId),
    /// This node does not hold the message.
    #[error("this node does not hold the message {0} in that group: sync, or check the id")]
    UnknownMessage(MessageId),
    /// A message is held, but cannot be read.
    #[error("the message {id} cannot be read: {}", match reason {
        Unreadable::KeyPending => "its key has not come, so sync with a member",
        Unreadable::UnknownKind => "a later release wrote it, so upgrade kinlog",
        Unreadable::Expired => "it has expired",
        Unreadable::Erased => "it has been erased",
        Unreadable::Missing => "only its header is held, so sync with a member that keeps all history",
        _ => "it is garbled or was not for this identity, so ask its author to send it again",
    })]
    #[non_exhaustive]
    Unreadable {
        /// The message.
        id: MessageId,
        /// Why not.
        reason: Unreadable,
    },
    /// This identity does not hold an epoch's key.
    #[error("this identity has no key for {epoch}: {}", match reason {
        Unreadable::KeyPending => "sync with a member, and try again",
        Unreadable::Expired => "it has expired, so data under it can no longer be read",
        _ => "it was not a member then, so ask one to share the data afresh",
    })]
    #[non_exhaustive]
    NoKey {
        /// The epoch.
        epoch: EpochId,
        /// Whether the key may yet come.
        reason: Unreadable,
    },
    /// A group cannot be forgotten by one of its members or replicas.
    #[error(
        "this identity is still in {0}: leave it, or have its pool drop this replica, and sync first"
    )]
    StillInGroup(GroupId),
    /// The log has lost entries of this group, so the node writes nothing there. See
    /// [`Fault::EntriesLost`](crate::Fault::EntriesLost).
    #[error(
        "this node's log has lost entries of {0}, perhaps an exclusion, so it writes nothing there: \
         sync with a member or a replica that has them, or else accept the loss"
    )]
    IncompleteGroup(GroupId),
    /// What the log holds is sound, but it has lost entries that it once held.
    #[error(
        "the log has lost entries of {} of its groups: sync with a member or a replica that has them, \
         or else accept the loss",
        groups.len()
    )]
    #[non_exhaustive]
    EntriesLost {
        /// The groups concerned, of which some may be gone altogether.
        groups: Vec<GroupId>,
        /// What is left.
        verified: Verified,
    },
    /// A bundle was to be made for an identity that has never been in the group.
    #[error("{0} has never been in the group, so it may be given nothing: add it first")]
    Stranger(IdentityId),
    /// An argument is not valid, for the reason given.
    #[error("{0}")]
    InvalidArgument(String),
    /// Another node, in this process or another, owns the folder.
    #[error("{} is in use by another kinlog node: stop that one, or use another folder", path.display())]
    #[non_exhaustive]
    Locked {
        /// The folder.
        path: PathBuf,
    },
    /// The folder's secret key is missing, damaged, or not the one that wrote its log.
    #[error("{0}")]
    Identity(String),
    /// A bundle was refused.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// A peer could not be reached, or the link to it ended too soon.
    #[error(transparent)]
    Link(#[from] LinkError),
    /// A token is not honoured.
    #[error(transparent)]
    Token(#[from] TokenRefusal),
    /// An entry in a file that is being replayed breaks a rule.
    #[error(
        "entry {number} of the file is not valid, because {reason}: replay up to the one before"
    )]
    #[non_exhaustive]
    BadEntry {
        /// Its place in the file, counted from 1.
        number: u64,
        /// What is wrong with it.
        reason: String,
    },
    /// A cursor is not from this node's log.
    #[error(transparent)]
    Cursor(#[from] CursorError),
    /// The node cannot listen where it was told to, for the reason given.
    #[error("{0}")]
    Listen(String),
    /// A token needs an address, and this node neither listens nor advertises one. In format 2, it
    /// knows none of a replica or a member either.
    #[error("this node has no address to put in an invitation: have it listen, or advertise one")]
    NoAddress,
    /// This node has no such invitation, made or received.
    #[error("this node knows no such invitation: list them to see which there are")]
    UnknownInvitation,
    /// The reader or writer that the caller passed has failed.
    #[error("{0}")]
    Io(Arc<io::Error>),
    /// The node's own folder has failed.
    #[error(transparent)]
    Storage(StorageError),
    /// The node has been closed.
    #[error("the node is closed: open it again")]
    Closed,
    /// Work for the node has panicked. If that was the node's own thread, the node has stopped.
    #[error(
        "kinlog has hit a bug, and panicked; what was durable is safe: open the node again, and report \
         the message of the panic"
    )]
    Panicked,
    /// A replica durably keeps the request to join, and no member has answered it yet. The node joins when
    /// it next meets that replica after one has.
    #[error(
        "a replica has taken the request to join, and no member has answered it yet: stay connected, or join again later"
    )]
    #[non_exhaustive]
    JoinPending {
        /// The group.
        group: GroupId,
    },
    /// The call does not fit this node's account.
    #[error(transparent)]
    Account(#[from] AccountError),
    /// The log is sound, but the file `keys` lacks secrets that this device needs. See
    /// [`Fault::KeyLost`](crate::Fault::KeyLost).
    #[error(
        "the file `keys` is lost, damaged or out of date, so this device has no key in {} of its groups: \
         repair them, which publishes new keys, and then sync",
        groups.len()
    )]
    #[non_exhaustive]
    KeyLost {
        /// The groups concerned.
        groups: Vec<GroupId>,
        /// What is sound.
        verified: Verified,
    },
}

/// Why a call does not fit this node's account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AccountError {
    /// The node has none.
    #[error("this device has no account: create one, or link this device to one")]
    NoAccount,
    /// The node belongs to this account already.
    #[error("this device belongs to the account {0} already: use a new folder for another")]
    HasAnother(IdentityId),
    /// The phrase is valid, but is another account's.
    #[error("that is not this account's phrase: check that it is the right one")]
    WrongPhrase,
    /// Neither this node nor any of the peers holds a group in which the phrase's account has a seat.
    #[error(
        "no group was found for the account {0}: check the phrase, or name a member or a replica of one of its groups"
    )]
    NothingToRecover(IdentityId),
    /// This device was linked through so many others that its card can grow no longer.
    #[error(
        "this device's card is as long as a card may be: link from an earlier device, or recover with the phrase"
    )]
    ChainTooLong,
}

/// Why a bundle was refused as a whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    /// It does not start as a bundle does.
    #[error("this is not a kinlog bundle: give a file that export wrote")]
    NotABundle,
    /// It is in the format with this number, which a later release wrote.
    #[error("the bundle is in format {0}, which this release does not read: upgrade kinlog")]
    NewerFormat(u16),
    /// It is not what its exporter signed, as the reason shows. Nothing of it was taken.
    #[error("the bundle is damaged ({0}), so nothing of it was taken: copy or export it again")]
    Damaged(String),
    /// It was altered after its signature had been checked. Only signed entries were taken.
    #[error("the bundle changed while it was being read: import it again")]
    Changed,
}

/// A failure of the node's folder.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", if *change_is_written { CHANGE_IS_WRITTEN } else { "" })]
pub struct StorageError {
    cause: kinlog_store::Error,
    change_is_written: bool,
}

const CHANGE_IS_WRITTEN: &str = "the change itself is written and stands, but the keys that it needs \
                                 are not, until any member repairs the group: ";

/// What an operator can do about a [`StorageError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StorageErrorKind {
    /// The disk is full. Nothing is lost, and the call can be repeated once there is room.
    Full,
    /// A sync failed, so the node has stopped. It must be opened again.
    SyncFailed,
    /// The log is damaged, and has been left as it is.
    Damaged,
    /// A later release wrote the log.
    NewerFormat,
    /// Anything that has no kind of its own, such as a missing permission.
    Other,
    /// The node was opened [read-only](crate::Builder::read_only), and the call would write.
    ReadOnly,
}

impl StorageError {
    /// Damage that an earlier check has found.
    pub(crate) fn damage_at(offset: u64) -> Self {
        let cause = kinlog_store::Error::Damaged { offset, reason: "a check has failed there" };
        Self { cause, change_is_written: false }
    }

    /// The class of the failure.
    pub fn kind(&self) -> StorageErrorKind {
        use kinlog_store::Error as Store;
        match self.cause {
            Store::Full { .. } => StorageErrorKind::Full,
            Store::SyncFailed { .. } => StorageErrorKind::SyncFailed,
            Store::Damaged { .. } | Store::NotALog { .. } => StorageErrorKind::Damaged,
            Store::NewerFormat { .. } => StorageErrorKind::NewerFormat,
            Store::ReadOnly { .. } => StorageErrorKind::ReadOnly,
            _ => StorageErrorKind::Other,
        }
    }

    /// Whether the call's own entry, such as an exclusion, is durable, and only the new key or its
    /// hand-over failed. Any member's repair finishes it.
    pub fn change_is_written(&self) -> bool {
        self.change_is_written
    }

    /// The offset in the log at which damage starts. [`Builder::salvage`](crate::Builder::salvage) can
    /// repair such a log. There is none for other failures, and for a file that is no log at all.
    pub fn damaged_at(&self) -> Option<u64> {
        match self.cause {
            kinlog_store::Error::Damaged { offset, .. } => Some(offset),
            _ => None,
        }
    }

    /// The file or folder that is in the way, if the failure is that it cannot be used for the purpose.
    pub fn path(&self) -> Option<&Path> {
        use kinlog_store::Error as Store;
        match &self.cause {
            Store::Occupied { path } | Store::Foreign { path } | Store::NotASecret { path } => {
                Some(path)
            }
            _ => None,
        }
    }

    /// What the system reported, if a file operation failed for another reason than a lack of room.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self.cause {
            kinlog_store::Error::Io { kind, .. } => Some(kind),
            _ => None,
        }
    }
}

impl Error {
    /// The error for an index that has returned something which cannot be right.
    pub(crate) fn index(reason: impl ToString) -> Self {
        kinlog_store::Error::Index { reason: reason.to_string() }.into()
    }

    /// What is wrong with the index, if this is an error that rebuilding the index should cure.
    pub(crate) fn index_fault(&self) -> Option<&str> {
        match self {
            Self::Storage(StorageError {
                cause: kinlog_store::Error::Index { reason }, ..
            }) => Some(reason),
            _ => None,
        }
    }

    /// The class of the failure, if the node's folder has failed.
    pub(crate) fn storage_kind(&self) -> Option<StorageErrorKind> {
        match self {
            Self::Storage(error) => Some(error.kind()),
            _ => None,
        }
    }

    /// The same error, for a call whose own entry is durable.
    pub(crate) fn after_change(self) -> Self {
        match self {
            Self::Storage(error) => {
                Self::Storage(StorageError { change_is_written: true, ..error })
            }
            other => other,
        }
    }
}

#[doc(hidden)]
impl From<kinlog_store::Error> for Error {
    fn from(error: kinlog_store::Error) -> Self {
        match error {
            kinlog_store::Error::Locked { path } => Self::Locked { path },
            cause => Self::Storage(StorageError { cause, change_is_written: false }),
        }
    }
}

#[doc(hidden)]
impl From<IndexError> for Error {
    fn from(error: IndexError) -> Self {
        Self::index(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<ArgumentError> for Error {
    fn from(reason: ArgumentError) -> Self {
        Self::InvalidArgument(reason.to_string())
    }
}

impl From<IdentityError> for Error {
    fn from(reason: IdentityError) -> Self {
        Self::Identity(reason.to_string())
    }
}

#[cfg(feature = "quic")]
impl From<ListenError> for Error {
    fn from(reason: ListenError) -> Self {
        Self::Listen(reason.to_string())
    }
}
