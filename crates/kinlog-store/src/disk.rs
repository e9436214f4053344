//! The seam between the log and the file that holds it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::unix;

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
    /// An empty file that is to take this one's place. Until then, dropping it removes it.
    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Puts a synced draft in its original's place, durably. A crash leaves the one or the other.
    fn install(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A real file.
pub(crate) struct FileDisk {
    file: File,
    /// Where it is or, for a draft, where it is to be.
    path: PathBuf,
    is_draft: bool,
}

impl FileDisk {
    /// Opens the file, or creates it for its owner alone.
    pub(crate) fn open(path: &Path) -> io::Result<FileDisk> {
        Ok(FileDisk { file: open_to_append(path)?, path: path.to_owned(), is_draft: false })
    }

    /// A draft of a file, which need not exist.
    pub(crate) fn draft_of(path: &Path) -> io::Result<FileDisk> {
        discard_draft(path);
        Ok(FileDisk {
            file: open_to_append(&draft_path(path))?,
            path: path.to_owned(),
            is_draft: true,
        })
    }
}

impl Disk for FileDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        unix::read_at(&self.file, offset, buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        Ok(Box::new(Self::draft_of(&self.path)?))
    }

    fn install(&mut self) -> io::Result<()> {
        fs::rename(draft_path(&self.path), &self.path)?;
        self.is_draft = false;
        self.path.parent().map_or(Ok(()), unix::sync_folder)
    }
}

impl Drop for FileDisk {
    fn drop(&mut self) {
        if self.is_draft {
            discard_draft(&self.path);
        }
    }
}

/// Removes a file's draft, such as one that a crash has left.
pub(crate) fn discard_draft(path: &Path) {
    let _ = fs::remove_file(draft_path(path));
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

fn open_to_append(path: &Path) -> io::Result<File> {
    unix::private_file().read(true).append(true).create(true).open(path)
}

/// A file that is only read. Changes to it are kept in memory.
pub(crate) struct ShadowDisk<R> {
    file: RefCell<R>,
    /// How much of the file counts.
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
