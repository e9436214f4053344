//! What depends on the operating system: locks, replacing a file, permissions, and the boot id.
//!
//! The rest of the store keeps to Windows' rules on every system, because they are the strictest. Each is
//! followed by the page of Microsoft's documentation that states it.
//!
//! - Only a handle that can write may be synced (`FlushFileBuffers`).
//! - Only a handle with `FILE_WRITE_DATA` may be truncated (`NtSetInformationFile`). The standard library
//!   withholds that right from a handle that appends, so files are opened for writing, and sought to their end.
//! - An open file can be replaced only where the file system offers POSIX semantics, and a folder that holds
//!   one cannot be renamed (`FILE_RENAME_INFORMATION`). So our own handles are closed first.
//! - A lock keeps every other handle from the file's bytes (`LockFileEx`). So the folder is locked through an
//!   empty file, and sled's file is read only while sled is closed.
//!
//! On Unix, [`sync`] and [`truncate`] assert the first two in a debug build. This crate's `clippy.toml`
//! forbids going round them.

#![allow(clippy::disallowed_methods, reason = "all other modules reach those through this one")]

#[cfg(target_vendor = "apple")]
mod apple;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::fs::File;
use std::io;
use std::path::Path;

#[cfg(unix)]
use self::unix as system;
#[cfg(windows)]
use self::windows as system;
pub(crate) use system::{
    CAN_REPLACE_OPEN_FILES, boot_id, create_private_file, create_private_folder, file_size_limit,
    open_private_file, read_at, replace, sync_folder, sync_for_reader, try_lock, try_lock_shared,
    unlock, write_at,
};

/// Opens an existing file for reading and writing.
pub(crate) fn open_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Makes a file's contents and length durable. On Apple's systems the standard library does that with
/// `F_FULLFSYNC`, which also empties the drive's cache.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    #[cfg(unix)]
    debug_assert!(unix::writes_anywhere(file), "Windows would refuse to sync this handle");
    file.sync_data()
}

/// As [`sync`], for all of the file's metadata too, such as its permissions.
pub(crate) fn sync_all(file: &File) -> io::Result<()> {
    #[cfg(unix)]
    debug_assert!(unix::writes_anywhere(file), "Windows would refuse to sync this handle");
    file.sync_all()
}

/// Sets a file's length.
pub(crate) fn truncate(file: &File, len: u64) -> io::Result<()> {
    #[cfg(unix)]
    debug_assert!(unix::writes_anywhere(file), "Windows would refuse to truncate this handle");
    file.set_len(len)
}

/// Makes a file's name durable, by syncing the folder that holds it.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), sync_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boot_id_is_steady_and_fits_the_state_file() {
        let id = boot_id().unwrap();
        assert!((8..=48).contains(&id.len()), "{id}");
        assert_eq!(boot_id(), Some(id));
    }

    #[test]
    fn readers_share_a_lock_and_a_writer_has_it_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let writer = open_private_file(&path).unwrap();
        let readers = [(); 2].map(|()| File::open(&path).unwrap());
        assert!(readers.iter().all(|reader| try_lock_shared(reader).unwrap()));
        assert!(!try_lock(&writer).unwrap());
        readers.iter().for_each(|reader| unlock(reader).unwrap());
        assert!(try_lock(&writer).unwrap());
        assert!(!try_lock_shared(&readers[0]).unwrap());
    }

    #[test]
    fn a_read_past_the_end_is_an_error() {
        let file = tempfile::tempfile().unwrap();
        write_at(&file, 2, b"abc").unwrap();
        let mut bytes = [9; 4];
        read_at(&file, 1, &mut bytes).unwrap();
        assert_eq!(&bytes, b"\0abc");
        assert_eq!(read_at(&file, 2, &mut bytes).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
