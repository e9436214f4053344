//! Files and locks on Windows.

mod boot;
mod private;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::Duration;

pub(crate) use boot::boot_id;
pub(crate) use private::{create_private_file, create_private_folder};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_INVALID_FUNCTION, ERROR_INVALID_HANDLE, ERROR_LOCK_VIOLATION,
    ERROR_NOT_SUPPORTED, ERROR_SHARING_VIOLATION, ERROR_WRITE_PROTECT,
};
use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS;

/// Whether [`replace`] always works on a file that is open. Here it does on NTFS, but not on FAT.
pub(crate) const CAN_REPLACE_OPEN_FILES: bool = false;

/// Virus scanners and search indexers open files for a moment, so they are waited for, two seconds in all.
const BUSY_ATTEMPTS: u32 = 100;
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// A rename over an open file is refused as if for lack of a right.
const TARGET_IS_OPEN: &[u32] = &[ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION];
const UNSUPPORTED: &[u32] = &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED];

/// Opens a file for reading and writing. If it is missing, it is created so that only its owner can use it.
pub(crate) fn open_private_file(path: &Path) -> io::Result<File> {
    match open_when_free(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => match create_private_file(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => open_when_free(path),
            created => created,
        },
        opened => opened,
    }
}

/// Takes a file's exclusive lock, unless another open file has it. Says whether it did.
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    was_taken(file.try_lock())
}

/// As [`try_lock`], for a lock that any number of readers can share.
pub(crate) fn try_lock_shared(file: &File) -> io::Result<bool> {
    was_taken(file.try_lock_shared())
}

/// Releases either kind of lock.
pub(crate) fn unlock(file: &File) -> io::Result<()> {
    // The standard library unlocks twice, and Wine has its own error for the second time.
    ignore(&[ERROR_LOCK_VIOLATION], file.unlock())
}

/// Renames a file over another. [`ErrorKind::ResourceBusy`] means that both are as they were.
pub(crate) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    retry_while(TARGET_IS_OPEN, || fs::rename(from, to)).map_err(|error| {
        if !is_any(&error, TARGET_IS_OPEN) {
            return error;
        }
        let cause = "another program, such as a backup, may have it open";
        io::Error::new(ErrorKind::ResourceBusy, format!("{error}: {cause}"))
    })?;
    // Not every file system can sync a folder. Syncing a file also writes its metadata ("File Caching").
    open_when_free(to).and_then(|file| file.sync_all()).map_err(io::Error::other)
}

/// Makes the names in a folder durable, if its permissions and its file system allow.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    let folder = File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    let synced = ignore(UNSUPPORTED, folder.and_then(|folder| folder.sync_all()));
    ignore(&[ERROR_ACCESS_DENIED, ERROR_INVALID_HANDLE, ERROR_SHARING_VIOLATION], synced)
}

/// Makes a file durable that is open only for reading. That takes a second handle, which can write, so
/// nothing is done for a user who may not write. If `path` names another file by now, the first has been
/// replaced, and all that counts of it is durable in the second.
pub(crate) fn sync_for_reader(_: &File, path: &Path) -> io::Result<()> {
    let synced = ignore(UNSUPPORTED, open_when_free(path).and_then(|file| file.sync_data()));
    ignore(&[ERROR_ACCESS_DENIED, ERROR_WRITE_PROTECT], synced)
}

/// Fills `buf` from `offset`. This moves the file's cursor.
pub(crate) fn read_at(file: &File, mut offset: u64, mut buf: &mut [u8]) -> io::Result<()> {
    while !buf.is_empty() {
        match file.seek_read(buf, offset)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            len => (buf, offset) = (&mut buf[len..], offset + len as u64),
        }
    }
    Ok(())
}

/// Writes all of `bytes` at an offset. This moves the file's cursor.
pub(crate) fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

/// Windows sets a process no limit on the size of a file.
pub(crate) fn file_size_limit() -> u64 {
    u64::MAX
}

/// Opens a file for reading and writing, and waits for a program that has it and will not share it.
fn open_when_free(path: &Path) -> io::Result<File> {
    retry_while(&[ERROR_SHARING_VIOLATION], || File::options().read(true).write(true).open(path))
}

fn retry_while<T>(codes: &[u32], attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..BUSY_ATTEMPTS {
        match attempt() {
            Err(error) if is_any(&error, codes) => thread::sleep(BUSY_PAUSE),
            result => return result,
        }
    }
    attempt()
}

fn was_taken(lock: Result<(), TryLockError>) -> io::Result<bool> {
    match lock {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn ignore(codes: &[u32], result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_any(&error, codes) { Ok(()) } else { Err(error) })
}

fn is_any(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}
