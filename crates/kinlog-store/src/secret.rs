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

/// Makes a file, unless there is one: another process may be making it too. What is there on return is
/// whole and durable.
pub fn create_secret(path: &Path, bytes: &[u8], unique: u64) -> Result<(), Error> {
    let draft = path.with_added_extension(format!("{unique:016x}"));
    // A link, unlike a rename, replaces nothing. Where there are no links, the file is made in place.
    let made = write_new(&draft, bytes)
        .and_then(|()| fs::hard_link(&draft, path).or_else(|_| write_new(path, bytes)));
    let _ = fs::remove_file(&draft);
    let made =
        made.or_else(|e| if e.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(e) });
    made.and_then(|()| sync_parent(path)).map_err(|e| Error::file("write", path, &e))
}

/// Replaces a file in a folder that is locked, atomically. It is durable on return.
pub(crate) fn replace_secret(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    check_len(path, bytes.len())?;
    let draft = path.with_added_extension("new");
    // A draft left by a crash is not reused, since others may have been given access to it.
    let _ = fs::remove_file(&draft);
    let write = || {
        write_new(&draft, bytes)?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().map_err(|e| {
        let _ = fs::remove_file(&draft);
        Error::file("write", path, &e)
    })
}

/// The file is its owner's alone.
fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = unix::private_file().write(true).create_new(true).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), unix::sync_folder)
}

fn check_len(path: &Path, len: usize) -> Result<(), Error> {
    if len as u64 > MAX_BYTES { Err(Error::NotASecret { path: path.to_owned() }) } else { Ok(()) }
}
