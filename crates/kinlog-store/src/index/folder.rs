//! The index of a real folder: sled where that works, rebuilt when in doubt, and else memory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::marker::Marker;
use super::sled::Sled;
use super::{Changes, Direction, Index, MemoryIndex, Rows};
use crate::{Error, unix};

/// A killed process leaves no fingerprint, so damage to sled's last writes would pass unseen. The
/// index of a log up to this long is then rebuilt, which takes about a second at most.
const CHEAP_REBUILD_BYTES: u64 = 8 << 20;

/// An index that can always be opened and reset.
pub(crate) struct FolderIndex {
    path: PathBuf,
    /// `None` when no index can be kept on disk.
    sled: Option<Sled>,
    fallback: MemoryIndex,
}

impl FolderIndex {
    /// Opens the index at `path`, of a log of this length. One that cannot be trusted comes back empty.
    pub(crate) fn open(path: PathBuf, log_bytes: u64) -> FolderIndex {
        let sled = reopen(&path, log_bytes).or_else(|| create(&path));
        FolderIndex { path, sled, fallback: MemoryIndex::default() }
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
        if let Some(sled) = self.sled.take() {
            sled.discard();
        }
        if out_of_room {
            // A new index would only fill the disk again, and the log needs the room more.
            tracing::warn!("the disk is full; keeping the index in memory for now");
            let _ = remove(&self.path);
        } else {
            self.sled = create(&self.path);
        }
        self.fallback.reset()
    }
}

fn reopen(path: &Path, log_bytes: u64) -> Option<Sled> {
    let boot_id = unix::boot_id().filter(|_| log_bytes > CHEAP_REBUILD_BYTES);
    if !Marker::vouches_for(path, boot_id.as_deref()) {
        if path.exists() {
            tracing::info!("the index was not closed cleanly, or has changed since; rebuilding it");
        }
        return None;
    }
    Sled::open(path).inspect_err(|reason| tracing::warn!("rebuilding the index: {reason}")).ok()
}

fn create(path: &Path) -> Option<Sled> {
    let emptied = remove(path).and_then(|()| unix::create_private_folder(path));
    let opened = emptied.map_err(|e| e.to_string()).and_then(|()| Sled::open(path));
    let warn = |reason: &String| {
        tracing::warn!("cannot create {}: {reason}; keeping the index in memory", path.display());
    };
    opened.inspect_err(warn).ok()
}

fn remove(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() {
        // The marker goes first, so that it never vouches for a folder that is half removed.
        Marker::remove(path).and_then(|()| fs::remove_dir_all(path))
    } else {
        fs::remove_file(path)
    };
    removed.or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })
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
