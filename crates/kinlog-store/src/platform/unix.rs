//! Files and locks on Linux, Android, macOS and iOS.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FlockOperation, OFlags, fcntl_getfl, flock};
use rustix::io::Errno;

#[cfg(target_vendor = "apple")]
pub(crate) use super::apple::boot_id;

/// Whether [`replace`] always works on a file that is open.
pub(crate) const CAN_REPLACE_OPEN_FILES: bool = true;

/// Opens a file for reading and writing. If it is missing, it is created so that only its owner can use it.
pub(crate) fn open_private_file(path: &Path) -> io::Result<File> {
    private_file().create(true).truncate(false).open(path)
}

/// Creates a file that only its owner can use, open for reading and writing. It fails if the file exists.
pub(crate) fn create_private_file(path: &Path) -> io::Result<File> {
    private_file().create_new(true).open(path)
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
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

/// Renames a file over another. [`io::ErrorKind::ResourceBusy`] means that both are as they were.
pub(crate) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Makes a file durable that is open only for reading, if its file system has a way to.
pub(crate) fn sync_for_reader(file: &File, _: &Path) -> io::Result<()> {
    unless_unsupported(file.sync_data())
}

/// Makes the names in a folder durable, if its file system has a way to. Some network and FUSE
/// file systems have none.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    unless_unsupported(File::open(path)?.sync_all())
}

/// Turns a sync that the file system does not implement into a success. Any other failure may mean
/// that data was lost, and stays one.
fn unless_unsupported(synced: io::Result<()>) -> io::Result<()> {
    const UNSUPPORTED: [Errno; 4] = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP];
    synced.or_else(|error| match Errno::from_io_error(&error) {
        Some(errno) if UNSUPPORTED.contains(&errno) => Ok(()),
        _ => Err(error),
    })
}

/// Whether a file is open for writing, and not only for appending.
pub(super) fn writes_anywhere(file: &File) -> bool {
    fcntl_getfl(file).is_ok_and(|flags| {
        flags.intersects(OFlags::WRONLY | OFlags::RDWR) && !flags.contains(OFlags::APPEND)
    })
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
#[cfg(not(target_vendor = "apple"))]
pub(crate) fn boot_id() -> Option<String> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(text.trim().to_owned()).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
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
    fn the_handles_that_windows_would_refuse_are_recognised() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(writes_anywhere(&open_private_file(file.path()).unwrap()));
        assert!(!writes_anywhere(&File::open(&file).unwrap()));
        assert!(!writes_anywhere(&File::options().append(true).open(&file).unwrap()));
    }

    #[test]
    fn a_sync_that_fails_for_any_other_reason_is_an_error() {
        for errno in [Errno::IO, Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::ACCESS] {
            assert!(unless_unsupported(Err(errno.into())).is_err(), "{errno}");
        }
    }
}
