//! The interface between the log and the file that holds it, and its implementations.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{draft, platform};

/// The file that holds the log.
///
/// Until [`sync`](Disk::sync) returns, a crash may lose, tear or reorder what was appended.
pub trait Disk: Send {
    /// The length of the file, unsynced bytes included.
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buf` from `offset`, or fails.
    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()>;
    /// Adds `bytes` at the end. A failure may leave a part of them there.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Shortens the file to `len` bytes.
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    /// Makes the contents and the length durable.
    fn sync(&mut self) -> io::Result<()>;
    /// Creates an empty file, a draft, that will replace this one. Dropping the draft before it is
    /// installed removes it.
    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Lets go of whatever would keep a draft from replacing this file. It can still be used if none does.
    fn make_way(&mut self) {}
    /// Durably replaces the original file with this draft, which must have been synced. A crash
    /// leaves either the original or the draft. After [`io::ErrorKind::ResourceBusy`] nothing has changed.
    fn install(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A disk in memory that never fails, for tests and benchmarks. Clones share its bytes.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<Vec<u8>>>);

impl MemoryDisk {
    /// A disk that starts with these bytes.
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(bytes)))
    }

    /// A copy of the disk's contents.
    pub fn to_vec(&self) -> Vec<u8> {
        self.bytes().clone()
    }

    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk for MemoryDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes().len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.bytes().get(offset as usize..).unwrap_or_default().read_exact(buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes().extend_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.bytes().truncate(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A real file.
pub(crate) struct FileDisk {
    /// It is empty from [`Disk::make_way`] until the file is next used.
    file: OnceCell<File>,
    /// The file's path or, for a draft, the path of the file that it will replace.
    path: PathBuf,
    /// Whether this is a draft that must be removed if it is dropped before it is installed.
    discard_on_drop: bool,
}

impl FileDisk {
    /// Opens the file, or creates it so that only its owner can read it.
    pub(crate) fn open(path: &Path) -> io::Result<FileDisk> {
        let file = platform::open_private_file(path)?.into();
        Ok(FileDisk { file, path: path.to_owned(), discard_on_drop: false })
    }

    /// Starts a draft of a file, which need not exist.
    pub(crate) fn draft_of(path: &Path) -> io::Result<FileDisk> {
        let file = draft::create(path)?.into();
        Ok(FileDisk { file, path: path.to_owned(), discard_on_drop: true })
    }

    /// Lets a draft outlive this value. The caller must then install it or discard it.
    pub(crate) fn keep_on_drop(mut self) -> FileDisk {
        self.discard_on_drop = false;
        self
    }

    fn file(&self) -> io::Result<&File> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => platform::open_file(&self.path).map(|file| self.file.get_or_init(|| file)),
        }
    }
}

impl Disk for FileDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file()?.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        platform::read_at(self.file()?, offset, buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.file()?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        platform::truncate(self.file()?, len)
    }

    fn sync(&mut self) -> io::Result<()> {
        platform::sync(self.file()?)
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        Ok(Box::new(Self::draft_of(&self.path)?))
    }

    fn make_way(&mut self) {
        // Where it can stay open, freeing its room is left to the thread that drops it.
        if !platform::CAN_REPLACE_OPEN_FILES {
            self.file.take();
        }
    }

    fn install(&mut self) -> io::Result<()> {
        draft::install(&self.path)?;
        self.discard_on_drop = false;
        Ok(())
    }
}

impl Drop for FileDisk {
    fn drop(&mut self) {
        if self.discard_on_drop {
            draft::discard(&self.path);
        }
    }
}

/// A file that is never written to. Appends and truncations take effect in memory only.
pub(crate) struct ShadowDisk<R> {
    file: RefCell<R>,
    /// How much of the file is left after any truncation.
    len: u64,
    appended: Vec<u8>,
}

impl<R: Seek> ShadowDisk<R> {
    pub(crate) fn new(mut file: R) -> io::Result<Self> {
        Ok(Self {
            len: file.seek(SeekFrom::End(0))?,
            file: RefCell::new(file),
            appended: Vec::new(),
        })
    }
}

impl<R: Read + Seek + Send> Disk for ShadowDisk<R> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len + self.appended.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let mut file = self.file.borrow_mut();
        file.seek(SeekFrom::Start(offset))?;
        let appended =
            self.appended.get(offset.saturating_sub(self.len) as usize..).unwrap_or_default();
        file.by_ref().take(self.len.saturating_sub(offset)).chain(appended).read_exact(buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.appended.extend_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.appended.truncate(len.saturating_sub(self.len) as usize);
        self.len = self.len.min(len);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}
