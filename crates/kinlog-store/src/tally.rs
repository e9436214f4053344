//! A small file beside the log, in which the store's owner notes how much the log holds.
//!
//! A log that has been cut short is a valid log, so only something outside it can show the loss. The
//! store gives the bytes no meaning.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::platform;

/// A file that is overwritten in place. A crash may lose any write since the last sync.
pub trait TallyFile: Send {
    /// All its bytes. It has none before the first write.
    fn read(&self) -> io::Result<Vec<u8>>;
    /// Writes at an offset, which may be past the end.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes the writes so far durable.
    fn sync(&mut self) -> io::Result<()>;
}

/// A tally in memory. Clones share its bytes.
#[derive(Clone, Default)]
pub struct MemoryTally(Arc<Mutex<Vec<u8>>>);

/// A tally in a real folder. Its file is made by the first write.
pub(crate) struct FileTally {
    path: PathBuf,
    file: Option<File>,
}

impl MemoryTally {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TallyFile for MemoryTally {
    fn read(&self) -> io::Result<Vec<u8>> {
        Ok(self.bytes().clone())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut all = self.bytes();
        let mut cursor = io::Cursor::new(&mut *all);
        cursor.set_position(offset);
        cursor.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileTally {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { path, file: None }
    }
}

impl TallyFile for FileTally {
    fn read(&self) -> io::Result<Vec<u8>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read,
        }
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(platform::open_private_file(&self.path)?),
        };
        platform::write_at(file, offset, bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), platform::sync)
    }
}
