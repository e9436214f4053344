//! Everything that only Unix has. A port to another system replaces this module.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

/// Options that create a file which only its owner can read or write.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Creates a folder and its missing ancestors, so that only their owner can use them.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Takes a file's exclusive lock, unless another open file has it. Says whether it did.
///
/// The standard library's locks are unsupported on Android. Elsewhere they are this same `flock`,
/// so the two exclude each other.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    try_flock(file, FlockOperation::NonBlockingLockExclusive)
}

/// As [`try_lock`], for a lock that any number of readers can share.
pub(crate) fn try_lock_shared(file: &File) -> io::Result<bool> {
    try_flock(file, FlockOperation::NonBlockingLockShared)
}

fn try_flock(file: &File, operation: FlockOperation) -> io::Result<bool> {
    match flock(file, operation) {
        Ok(()) => Ok(true),
        Err(Errno::WOULDBLOCK) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Releases either kind of lock.
pub(crate) fn unlock(file: &File) -> io::Result<()> {
    Ok(flock(file, FlockOperation::Unlock)?)
}

/// Makes the names in a folder durable, if its file system has a way to. Some network and FUSE
/// file systems have none.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    unless_unsupported(File::open(path)?.sync_all())
}

/// Turns a sync that the file system does not implement into a success. Any other failure may mean
/// that data was lost, and stays one.
pub(crate) fn unless_unsupported(synced: io::Result<()>) -> io::Result<()> {
    const UNSUPPORTED: [Errno; 4] = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP];
    synced.or_else(|error| match Errno::from_io_error(&error) {
        Some(errno) if UNSUPPORTED.contains(&errno) => Ok(()),
        _ => Err(error),
    })
}

/// Makes a file's name durable, by syncing the folder that holds it.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_folder)
}

/// Fills `buf` from `offset`, without moving the file's cursor.
pub(crate) fn read_at(file: &File, offset: u64, buf: &mut [u8]) -> io::Result<()> {
    file.read_exact_at(buf, offset)
}

/// Writes all of `bytes` at an offset.
pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// The size past which this process cannot write to any file.
pub(crate) fn file_size_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// A text that changes whenever the machine restarts, where the system has one.
pub(crate) fn boot_id() -> Option<String> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(text.trim().to_owned()).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    #[allow(clippy::disallowed_methods, reason = "release 0.1.0 takes the standard library's lock")]
    fn the_lock_excludes_the_standard_librarys_and_is_excluded_by_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [ours, theirs] = [(); 2].map(|()| file.reopen().unwrap());
        assert!(try_lock(&ours).unwrap());
        assert!(matches!(theirs.try_lock(), Err(fs::TryLockError::WouldBlock)));
        unlock(&ours).unwrap();
        theirs.try_lock().unwrap();
        assert!(!try_lock(&ours).unwrap());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_that_cannot_be_synced_is_no_error() {
        assert!(File::open("/proc").unwrap().sync_all().is_err());
        sync_folder(Path::new("/proc")).unwrap();
    }

    #[test]
    fn a_sync_that_fails_for_any_other_reason_is_an_error() {
        for errno in [Errno::IO, Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::ACCESS] {
            assert!(unless_unsupported(Err(errno.into())).is_err(), "{errno}");
        }
    }
}
