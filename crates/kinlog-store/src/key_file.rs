//! The file `keys`, in which the store's owner keeps the secrets that must not be in the log.
//!
//! It is only ever replaced whole, so a crash leaves either the old contents or the new. The store gives
//! the bytes no meaning.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{draft, platform};

/// The most that is read of the file, or written to it.
const MAX_BYTES: usize = 256 << 20;

/// A file that is replaced atomically.
pub trait KeyFile: Send {
    /// All its bytes. It has none before the first write.
    fn read(&self) -> io::Result<Vec<u8>>;
    /// Durably replaces it. With `keep_old`, what it held stays under another name, if it has one.
    fn replace(&mut self, bytes: &[u8], keep_old: bool) -> io::Result<()>;
    /// Durably deletes what `keep_old` has kept, since that may have secrets which are being erased.
    fn discard_old(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A key file in memory. Clones share its bytes.
#[derive(Clone, Default)]
pub struct MemoryKeyFile(Arc<Mutex<Vec<u8>>>);

/// A key file in a real folder. The first write makes it.
pub(crate) struct FolderKeyFile(pub(crate) PathBuf);

impl MemoryKeyFile {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KeyFile for MemoryKeyFile {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.bytes().clone())
    }

    fn replace(&mut self, bytes: &[u8], _keep_old: bool) -> io::Result<()> {
        *self.bytes() = bytes.to_vec();
        Ok(())
    }
}

impl KeyFile for FolderKeyFile {
    fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // A folder of an earlier release may have anything of its user's under this name.
        if self.0.try_exists()? && self.0.is_file() {
            File::open(&self.0)?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    fn replace(&mut self, bytes: &[u8], keep_old: bool) -> io::Result<()> {
        if bytes.len() > MAX_BYTES {
            return Err(io::Error::other("it would be over its limit of 256 MiB"));
        }
        if keep_old {
            draft::set_aside(&self.0)?;
        }
        draft::replace(&self.0, bytes)
    }

    fn discard_old(&mut self) -> io::Result<()> {
        let pattern = self.0.with_added_extension("damaged-");
        let Some(prefix) = pattern.file_name().and_then(|name| name.to_str()) else {
            return Ok(());
        };
        for file in fs::read_dir(self.0.with_file_name("."))? {
            let file = file?;
            let name = file.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix(prefix));
            if number.is_some_and(|it| it.parse::<u32>().is_ok()) && file.file_type()?.is_file() {
                fs::remove_file(file.path())?;
                platform::sync_parent(&self.0)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_copies_that_were_set_aside_are_discarded() {
        let dir = tempfile::tempdir().unwrap();
        let mut file = FolderKeyFile(dir.path().join("keys"));
        let others = ["keys.damaged-notes", "log.damaged-1"];
        others.iter().for_each(|name| fs::write(dir.path().join(name), "mine").unwrap());
        for keep_old in [false, true, true] {
            file.replace(b"secrets", keep_old).unwrap();
        }
        let count = || fs::read_dir(dir.path()).unwrap().count();
        assert_eq!(count(), 5);
        file.discard_old().unwrap();
        assert_eq!((count(), file.read().unwrap()), (3, b"secrets".to_vec()));
        assert!(others.iter().all(|name| dir.path().join(name).exists()));
    }
}
