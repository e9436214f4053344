//! The index of a real folder. It is kept in sled, and is rebuilt if sled's files cannot be
//! trusted. If sled cannot be used at all, as on a full disk, it is kept in memory.
//!
//! An open database cannot be renamed. So a draft is made in `index.new`, is used there once it has been
//! installed, and is renamed to `index` when it is closed or next opened. A draft of that one is made in
//! `index`. At most one of the two has a state file that is trusted, and opening removes the other.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::sled::Sled;
use super::state_file::StateFile;
use super::{Changes, Direction, Index, MemoryIndex, Paged, Rows};
use crate::{Error, draft, platform};

/// A killed process leaves no fingerprint, so damage to sled's last writes would go unnoticed. If
/// the log is at most this long, the index is therefore rebuilt, which takes up to about a second.
const CHEAP_REBUILD_BYTES: u64 = 8 << 20;

/// An index that can always be opened and reset.
pub(crate) struct FolderIndex {
    /// Where the next opener looks for it.
    home: PathBuf,
    /// Where it is now.
    path: PathBuf,
    /// Whether it is to be kept when it is dropped.
    is_installed: bool,
    /// This is `None` when no index can be kept on disk.
    sled: Option<Sled>,
    fallback: MemoryIndex,
}

impl FolderIndex {
    /// Opens the index at `path`, for a log of `log_bytes`. An index that cannot be trusted is
    /// emptied.
    pub(crate) fn open(path: PathBuf, log_bytes: u64) -> FolderIndex {
        let boot_id = platform::boot_id().filter(|_| log_bytes > CHEAP_REBUILD_BYTES);
        let other = draft::path_of(&path);
        if StateFile::is_trusted(&other, boot_id.as_deref()) {
            let _ = remove(&path).and_then(|()| fs::rename(&other, &path));
        }
        let _ = remove(&other);
        let sled = reopen(&path, boot_id.as_deref()).or_else(|| create(&path));
        sled.iter().for_each(Sled::vouch);
        let fallback = MemoryIndex::default();
        FolderIndex { home: path.clone(), path, is_installed: true, sled, fallback }
    }

    fn discard(&mut self) {
        if let Some(sled) = self.sled.take() {
            sled.discard();
        }
    }
}

impl Drop for FolderIndex {
    fn drop(&mut self) {
        if !self.is_installed {
            self.discard();
            let _ = remove(&self.path);
        } else if self.path != self.home {
            drop(self.sled.take());
            let _ = fs::rename(&self.path, &self.home);
        }
    }
}

impl Index for FolderIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        match &self.sled {
            Some(sled) => sled.get(key),
            None => self.fallback.get(key),
        }
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        match &self.sled {
            Some(sled) => sled.scan(from, to, direction),
            None => self.fallback.scan(from, to, direction),
        }
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        match &self.sled {
            Some(sled) => sled.apply(changes),
            None => self.fallback.apply(changes),
        }
    }

    fn reset(&mut self) -> Result<(), Error> {
        let out_of_room = self.sled.as_ref().is_some_and(Sled::ran_out_of_room);
        self.discard();
        if out_of_room {
            // A new index would only fill the disk again, and the log needs the room more.
            tracing::warn!("the disk is full; keeping the index in memory for now");
            let _ = remove(&self.path);
        } else {
            self.sled = create(&self.path);
            self.sled.iter().filter(|_| self.is_installed).for_each(Sled::vouch);
        }
        self.fallback.reset()
    }

    fn disk_bytes(&self) -> u64 {
        bytes_under(&self.path)
    }

    fn draft(&self) -> Box<dyn Index> {
        let home = self.home.clone();
        let path = if self.path == home { draft::path_of(&home) } else { home.clone() };
        let (sled, fallback) = (create(&path), MemoryIndex::default());
        Box::new(Paged(FolderIndex { home, path, is_installed: false, sled, fallback }))
    }

    fn make_way(&mut self) -> Result<(), Error> {
        if self.path.is_dir() {
            StateFile::remove(&self.path).map_err(Error::index)?;
        }
        self.is_installed = false;
        Ok(())
    }

    fn install(&mut self) {
        self.is_installed = true;
        self.sled.iter().for_each(Sled::vouch);
    }
}

fn reopen(path: &Path, boot_id: Option<&str>) -> Option<Sled> {
    if !StateFile::is_trusted(path, boot_id) {
        if path.exists() {
            tracing::info!("the index was not closed cleanly, or has changed since; rebuilding it");
        }
        return None;
    }
    Sled::open(path).inspect_err(|reason| tracing::warn!("rebuilding the index: {reason}")).ok()
}

fn create(path: &Path) -> Option<Sled> {
    let emptied = remove(path).and_then(|()| platform::create_private_folder(path));
    let opened = emptied.map_err(|e| e.to_string()).and_then(|()| Sled::open(path));
    let warn = |reason: &String| {
        tracing::warn!("cannot create {}: {reason}; keeping the index in memory", path.display());
    };
    opened.inspect_err(warn).ok()
}

fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() {
        // The state file is removed first, so that a half-removed folder is never trusted.
        StateFile::remove(path).and_then(|()| fs::remove_dir_all(path))
    } else {
        fs::remove_file(path)
    };
    removed.or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })
}

/// A file that goes while it is being counted counts as empty.
fn bytes_under(folder: &Path) -> u64 {
    // On Windows the entry's own metadata lags behind a file that is open.
    let size = |entry: fs::DirEntry| match fs::symlink_metadata(entry.path()) {
        Ok(found) if found.is_dir() => bytes_under(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_stands_in_until_a_folder_can_be_made() {
        let root = tempfile::tempdir().unwrap();
        let obstacle = root.path().join("file");
        fs::write(&obstacle, b"").unwrap();
        let mut index = FolderIndex::open(obstacle.join("index"), 0);
        index.apply(&[(vec![1], Some(vec![2]))].into()).unwrap();
        assert!(index.sled.is_none());
        assert_eq!(index.get(&[1]).unwrap(), Some(vec![2]));

        fs::remove_file(&obstacle).unwrap();
        index.reset().unwrap();
        assert!(index.sled.is_some());
        assert_eq!(index.get(&[1]).unwrap(), None);
    }
}
