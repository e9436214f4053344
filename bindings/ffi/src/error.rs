//! Errors, with one class for each thing that an application can do about them.

use kinlog::{AccountError, Error, Refusal, StorageErrorKind, TokenRefusal, Unreadable};

pub(crate) type Result<T> = std::result::Result<T, KinlogError>;

/// Why a call failed. Its message says what to try. Later releases may add cases.
#[derive(Debug, thiserror::Error, uniffi::Error)]
#[uniffi(flat_error)]
pub(crate) enum KinlogError {
    /// An argument is not valid, or is past a limit.
    #[error("{0}")]
    InvalidArgument(String),
    /// This node holds no such group, message or invitation.
    #[error("{0}")]
    NotFound(String),
    /// This device is not a member of the group.
    #[error("{0}")]
    NotMember(String),
    /// Only an admin may do that.
    #[error("{0}")]
    NotAdmin(String),
    /// The rules of the group or the account do not allow the call, for another reason.
    #[error("{0}")]
    Refused(String),
    /// The group uses something that this release does not know.
    #[error("{0}")]
    UpgradeNeeded(String),
    /// The key has not come yet. Try again after a sync.
    #[error("{0}")]
    KeyPending(String),
    /// The message or key has expired, has been erased, is not held or was never for this device.
    #[error("{0}")]
    Unreadable(String),
    /// The token admits nobody, or not this device.
    #[error("{0}")]
    TokenRefused(String),
    /// A replica keeps the request to join, and the node joins by itself once a member has answered it.
    #[error("{0}")]
    JoinPending(String),
    /// The phrase is another account's, or no group was found for it.
    #[error("{0}")]
    WrongPhrase(String),
    /// A peer could not be reached, or could not serve the call. Trying again may work.
    #[error("{0}")]
    Network(String),
    /// The node cannot listen where it was told to, or has no address to put in a token.
    #[error("{0}")]
    NoAddress(String),
    /// The cursor is not from this node's log.
    #[error("{0}")]
    BadCursor(String),
    /// The identity is missing, damaged, or not the one that wrote the folder.
    #[error("{0}")]
    BadIdentity(String),
    /// Another node owns the folder.
    #[error("{0}")]
    Locked(String),
    /// The disk is full. The call can be repeated once there is room.
    #[error("{0}")]
    DiskFull(String),
    /// The node's folder has failed, or has lost something.
    #[error("{0}")]
    Storage(String),
    /// The node has been closed.
    #[error("{0}")]
    Closed(String),
    /// Anything else, such as a bug in kinlog.
    #[error("{0}")]
    Unexpected(String),
}

type Class = fn(String) -> KinlogError;

impl KinlogError {
    pub(crate) fn invalid(reason: impl ToString) -> Self {
        Self::InvalidArgument(reason.to_string())
    }
}

impl From<Error> for KinlogError {
    fn from(error: Error) -> Self {
        class_of(&error)(error.to_string())
    }
}

fn class_of(error: &Error) -> Class {
    match error {
        Error::Refused(refusal) => class_of_refusal(refusal),
        Error::InvalidArgument(_) => KinlogError::InvalidArgument,
        Error::UnknownGroup(_) | Error::UnknownMessage(_) | Error::UnknownInvitation => {
            KinlogError::NotFound
        }
        Error::Unreadable { reason, .. } | Error::NoKey { reason, .. } => {
            if *reason == Unreadable::KeyPending {
                KinlogError::KeyPending
            } else {
                KinlogError::Unreadable
            }
        }
        Error::Link(_) | Error::Token(TokenRefusal::Unavailable) => KinlogError::Network,
        Error::Token(_) => KinlogError::TokenRefused,
        Error::JoinPending { .. } => KinlogError::JoinPending,
        Error::Account(AccountError::WrongPhrase | AccountError::NothingToRecover(_)) => {
            KinlogError::WrongPhrase
        }
        Error::Account(_) | Error::StillInGroup(_) | Error::Stranger(_) => KinlogError::Refused,
        Error::Listen(_) | Error::NoAddress => KinlogError::NoAddress,
        Error::Cursor(_) => KinlogError::BadCursor,
        Error::Identity(_) => KinlogError::BadIdentity,
        Error::Locked { .. } => KinlogError::Locked,
        Error::Storage(error) if error.kind() == StorageErrorKind::Full => KinlogError::DiskFull,
        Error::Storage(_)
        | Error::IncompleteGroup(_)
        | Error::EntriesLost { .. }
        | Error::KeyLost { .. } => KinlogError::Storage,
        Error::Closed => KinlogError::Closed,
        Error::Bundle(_) | Error::BadEntry { .. } | Error::Io(_) | Error::Panicked | _ => {
            KinlogError::Unexpected
        }
    }
}

#[expect(clippy::wildcard_enum_match_arm, reason = "`Refused` is right for any further rule")]
fn class_of_refusal(refusal: &Refusal) -> Class {
    match refusal {
        Refusal::NotMember => KinlogError::NotMember,
        Refusal::NotAdmin => KinlogError::NotAdmin,
        Refusal::UpgradeNeeded => KinlogError::UpgradeNeeded,
        Refusal::TooLarge { .. } | Refusal::InvalidIdentity(_) | Refusal::InvalidTopic => {
            KinlogError::InvalidArgument
        }
        _ => KinlogError::Refused,
    }
}
