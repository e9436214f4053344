//! Replaces a file atomically, by way of a draft beside it.
//!
//! The new contents of `log` are written to `log.new`, synced, and then renamed to `log`. A crash at
//! any point leaves either the old file or the new one under the real name. A draft that a crash
//! leaves behind is never read, and is removed before the next one is made.
//!
//! Every function here takes the path of the file that is to be replaced, which need not exist.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::unix;

/// Creates an empty draft that only its owner can read, open for reading and appending.
pub(crate) fn create(original: &Path) -> io::Result<File> {
    // An old draft is not reused, since others may have been given access to it.
    discard(original);
    unix::private_file().read(true).append(true).create_new(true).open(path_of(original))
}

/// Renames the draft over the original, durably. The caller must have synced the draft.
pub(crate) fn install(original: &Path) -> io::Result<()> {
    fs::rename(path_of(original), original)?;
    unix::sync_parent(original)
}

/// Removes the draft, if there is one.
pub(crate) fn discard(original: &Path) {
    let _ = fs::remove_file(path_of(original));
}

/// The path of the draft itself.
pub(crate) fn path_of(original: &Path) -> PathBuf {
    original.with_added_extension("new")
}
