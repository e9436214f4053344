//! What can go wrong with a node's storage.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the folder, the log or the index.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another node, in this process or another, owns the folder.
    #[error("{} is in use by another kinlog node; stop that one, or use another folder", path.display())]
    Locked {
        /// The folder.
        path: PathBuf,
    },
    /// A backup would be mixed with other files.
    #[error("{} holds other files, or is inside the node's folder; back up to a new or empty folder elsewhere", path.display())]
    Occupied {
        /// The folder.
        path: PathBuf,
    },
    /// A folder that no node has used holds a file with one of the names that a node needs.
    #[error("{} is not kinlog's, and would be overwritten; give the node a folder of its own", path.display())]
    Foreign {
        /// The file.
        path: PathBuf,
    },
    /// A file is far too long to be an identity.
    #[error("{} is past the limit of 64 KiB, so it is no secret key; name the right file", path.display())]
    NotASecret {
        /// The file.
        path: PathBuf,
    },
    /// The store was opened only to be read.
    #[error(
        "the folder is open only for reading, so nothing was written; make it writable, or work on a backup of it"
    )]
    ReadOnly {},
    /// There is no room to write. Nothing that was committed is lost.
    #[error("cannot {action}: {reason}; nothing is lost, so free some space and try again")]
    Full {
        /// What was being done.
        action: String,
        /// What the system said.
        reason: String,
    },
    /// A sync failed, so what the disk holds is unknown. The store refuses all work until it is
    /// reopened.
    #[error("cannot make the log durable: {reason}; check the disk, then start the node again")]
    SyncFailed {
        /// What the system said.
        reason: String,
    },
    /// Bytes of the log that had been durable are wrong. The file is left as it is.
    #[error("the log is damaged at byte {offset}: {reason}, so it must be salvaged")]
    Damaged {
        /// Where the damaged header or record starts.
        offset: u64,
        /// Which check failed.
        reason: &'static str,
    },
    /// The file in the log's place was not written by kinlog.
    #[error("the file `log` is not a kinlog log; check that this is the right folder")]
    NotALog {},
    /// The log was written by a later release.
    #[error("the log has format {found}, but this kinlog reads up to {supported}; upgrade kinlog")]
    NewerFormat {
        /// The version in the file.
        found: u32,
        /// The latest version that this release reads.
        supported: u32,
    },
    /// The index cannot be trusted. Call [`Store::reset_index`](crate::Store::reset_index), and
    /// replay the log.
    #[error("the index is unusable: {reason}; delete `index/` to have it rebuilt from the log")]
    Index {
        /// Which check or operation failed.
        reason: String,
    },
    /// Any other failure of the file system.
    #[error("cannot {action}: {reason}; check the path, its permissions and the disk")]
    Io {
        /// What was being done.
        action: String,
        /// The class of the failure.
        kind: io::ErrorKind,
        /// What the system said.
        reason: String,
    },
}

impl Error {
    pub(crate) fn io(action: &str, error: &io::Error) -> Error {
        let action = action.to_owned();
        let reason = error.to_string();
        if is_full(error) {
            return Error::Full { action, reason };
        }
        Error::Io { action, kind: error.kind(), reason }
    }

    pub(crate) fn file(verb: &str, path: &Path, error: &io::Error) -> Error {
        Error::io(&format!("{verb} {}", path.display()), error)
    }

    pub(crate) fn index(reason: impl ToString) -> Error {
        Error::Index { reason: reason.to_string() }
    }
}

/// Whether a write failed for lack of room.
pub(crate) fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
