//! Small files that hold a secret.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use zeroize::Zeroizing;

use crate::{Error, draft, platform};

/// The most that such a file may hold.
const MAX_BYTES: u64 = 64 << 10;

/// Reads a file or a pipe, and returns `None` if it does not exist. More than 64 KiB is an error.
pub fn read_secret(path: &Path) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
    // The buffer never grows, so that no copy of the secret is left behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_BYTES as usize));
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Ok(len) => check_len(path, len).map(|()| Some(bytes)),
        Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(e) => Err(Error::file("read", path, &e)),
    }
}

/// Creates a file, unless it already exists: another process may be creating it at the same time.
/// Either way, the file is complete and durable on return. `unique` names this call's temporary file.
pub fn create_secret(path: &Path, bytes: &[u8], unique: u64) -> Result<(), Error> {
    let temporary = path.with_added_extension(format!("{unique:016x}"));
    // A hard link, unlike a rename, never replaces a file. On a file system without hard links, the
    // file is written in place.
    let created = write_new(&temporary, bytes)
        .and_then(|()| fs::hard_link(&temporary, path).or_else(|_| write_new(path, bytes)));
    let _ = fs::remove_file(&temporary);
    match created {
        Err(e) if e.kind() != io::ErrorKind::AlreadyExists => Err(e),
        _ => platform::sync_parent(path),
    }
    .map_err(|e| Error::file("write", path, &e))
}

/// Replaces a file atomically and durably. The caller must hold the folder's lock.
pub(crate) fn replace_secret(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    check_len(path, bytes.len())?;
    draft::replace(path, bytes).map_err(|e| Error::file("write", path, &e))
}

/// Creates a file that only its owner can read. It fails if the file exists.
fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = platform::create_private_file(path)?;
    file.write_all(bytes)?;
    platform::sync_all(&file)
}

fn check_len(path: &Path, len: usize) -> Result<(), Error> {
    if len as u64 > MAX_BYTES { Err(Error::NotASecret { path: path.to_owned() }) } else { Ok(()) }
}
