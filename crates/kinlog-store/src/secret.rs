//! Small files that hold a secret.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use zeroize::Zeroizing;

use crate::{Error, unix};

/// The most that such a file may hold.
const MAX_BYTES: u64 = 64 << 10;

/// The bytes of a file or a pipe, if there is one. More than 64 KiB is an error.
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

/// Replaces a file atomically. It is durable on return, and its owner's alone.
pub fn write_secret(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    check_len(path, bytes.len())?;
    let draft = path.with_added_extension("new");
    // A draft left by a crash is not reused, since others may have been given access to it.
    let _ = fs::remove_file(&draft);
    let write = || {
        let mut file = unix::private_file().write(true).create_new(true).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        std::path::absolute(path)?.parent().map_or(Ok(()), unix::sync_folder)
    };
    write().map_err(|e| {
        let _ = fs::remove_file(&draft);
        Error::file("write", path, &e)
    })
}

fn check_len(path: &Path, len: usize) -> Result<(), Error> {
    if len as u64 > MAX_BYTES { Err(Error::NotASecret { path: path.to_owned() }) } else { Ok(()) }
}
