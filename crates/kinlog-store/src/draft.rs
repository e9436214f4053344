//! Replaces a file atomically, by way of a draft beside it.
//!
//! The new contents of `log` are written to `log.new`, synced, and then renamed to `log`. A crash at
//! any point leaves either the old file or the new one under the real name. A draft that a crash
//! leaves behind is never read, and is removed before the next one is made.
//!
//! Every function here takes the path of the file that is to be replaced, which need not exist.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::platform;

/// Creates an empty draft that only its owner can read, open for reading and writing.
pub(crate) fn create(original: &Path) -> io::Result<File> {
    // An old draft is not reused, since others may have been given access to it.
    discard(original);
    platform::create_private_file(&path_of(original))
}

/// Renames the draft over the original, durably. The caller must have synced the draft, and
/// should not have the original open. After [`io::ErrorKind::ResourceBusy`] nothing has changed.
pub(crate) fn install(original: &Path) -> io::Result<()> {
    platform::replace(&path_of(original), original)?;
    platform::sync_parent(original).map_err(|error| match error.kind() {
        io::ErrorKind::ResourceBusy => io::Error::other(error),
        _ => error,
    })
}

/// Does all of that for contents that are in memory.
pub(crate) fn replace(original: &Path, bytes: &[u8]) -> io::Result<()> {
    let written = create(original)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| platform::sync_all(&file)));
    written.and_then(|()| install(original)).inspect_err(|_| discard(original))
}

/// Durably gives a file a second name, such as `log.damaged-N` with the first free N, and returns it.
pub(crate) fn set_aside(original: &Path) -> io::Result<PathBuf> {
    let mut names = (1..).map(|number| original.with_added_extension(format!("damaged-{number}")));
    let aside = names.find(|name| !name.exists()).expect("the range has no end");
    // Some file systems have no hard links.
    fs::hard_link(original, &aside).or_else(|_| {
        let mut copy = platform::create_private_file(&aside)?;
        io::copy(&mut File::open(original)?, &mut copy)?;
        platform::sync_all(&copy)
    })?;
    platform::sync_parent(original).map(|()| aside)
}

/// Removes the draft, if there is one.
pub(crate) fn discard(original: &Path) {
    let _ = fs::remove_file(path_of(original));
}

/// The path of the draft itself.
pub(crate) fn path_of(original: &Path) -> PathBuf {
    original.with_added_extension("new")
}
