//! A node's folder: its lock, its identity file, and where the log and the index live.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use crate::disk::{self, FileDisk, ShadowDisk};
use crate::format::{FILE_HEADER_LEN, looks_like_a_log};
use crate::index::{FolderIndex, Marker, Paged};
use crate::log::read_header;
use crate::secret::replace_secret;
use crate::{Disk, Error, MemoryIndex, Scavenger, Store, read_secret, unix};

const LOCK: &str = "lock";
pub(crate) const IDENTITY: &str = "identity";
pub(crate) const LOG: &str = "log";
const LOG_DRAFT: &str = "log.new";
const INDEX: &str = "index";

/// A node's folder, owned by this value until it, or the [`Store`] made of it, is dropped.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    lock: Lock,
}

impl Folder {
    /// Takes the folder, after creating it durably and for its owner alone if it is missing.
    ///
    /// Fails with [`Error::Locked`] if it is owned already, even by this process, and with
    /// [`Error::Foreign`] if a node would overwrite someone else's files there.
    pub fn open(path: &Path) -> Result<Folder, Error> {
        if let Some(path) = foreign_file(path) {
            return Err(Error::Foreign { path });
        }
        // The process may change its working folder while this one is open.
        let absolute = std::path::absolute(path).map_err(|e| Error::file("find", path, &e))?;
        create_durably(&absolute).map_err(|e| Error::file("create the folder", path, &e))?;

        let lock_path = absolute.join(LOCK);
        let file = unix::private_file().write(true).create(true).open(&lock_path);
        let file = file.map_err(|e| Error::file("open", &lock_path, &e))?;
        match file.try_lock() {
            Ok(()) => Ok(Folder { path: absolute, lock: Lock(file) }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: path.to_owned() }),
            Err(TryLockError::Error(e)) => Err(Error::file("lock", &lock_path, &e)),
        }
    }

    /// The bytes of the identity file, if there is one. More than 64 KiB is an error.
    pub fn read_identity(&self) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
        read_secret(&self.path.join(IDENTITY))
    }

    /// Replaces the identity file atomically. It is durable on return, and its owner's alone.
    pub fn write_identity(&self, bytes: &[u8]) -> Result<(), Error> {
        replace_secret(&self.path.join(IDENTITY), bytes)
    }

    /// Whether the folder has a log file. One that cannot be examined counts as there.
    pub fn has_log(&self) -> bool {
        self.path.join(LOG).try_exists().unwrap_or(true)
    }

    /// Whether anything in the folder shows that it is a node's.
    pub fn shows_a_node(&self) -> bool {
        shows_a_node(&self.path, &start_of_log(&self.path))
    }

    /// Fails unless the log, which must be there, starts as one of this release does.
    pub fn check_log(&self) -> Result<(), Error> {
        read_header(&self.log_to_read()?).map(drop)
    }

    /// Starts a walk through what is intact in the log.
    pub fn scavenge(&self) -> Result<Scavenger, Error> {
        Scavenger::new(Box::new(self.log_to_read()?))
    }

    /// Whether the whole log passes every check that opening and replaying it would make.
    pub fn log_is_sound(&self) -> bool {
        File::open(self.path.join(LOG)).is_ok_and(|file| Store::read_only(file).is_ok())
    }

    /// Starts a new log beside the present one, with its index in memory.
    pub fn draft_log(&self, id: [u8; 32]) -> Result<Store, Error> {
        self.discard_draft();
        let path = self.path.join(LOG_DRAFT);
        let disk = FileDisk::open(&path).map_err(|e| Error::file("create", &path, &e))?;
        Store::open(Box::new(disk), Box::new(MemoryIndex::default()), id)
    }

    /// Removes the draft, if there is one.
    pub fn discard_draft(&self) {
        disk::discard_draft(&self.path.join(LOG));
    }

    /// Puts the draft in the log's place, and returns where the old log is kept. At every moment one
    /// of the two is the log, so a crash loses nothing.
    pub fn replace_log(&self) -> Result<PathBuf, Error> {
        let mut names = (1..).map(|number| self.path.join(format!("log.damaged-{number}")));
        let (aside, log) = (
            names.find(|name| !name.exists()).expect("there is no end of names"),
            self.path.join(LOG),
        );
        let replace = || {
            // Some file systems have no hard links.
            fs::hard_link(&log, &aside)
                .or_else(|_| fs::copy(&log, &aside).and_then(|_| File::open(&aside)?.sync_all()))?;
            unix::sync_folder(&self.path)?;
            let _ = fs::remove_dir_all(self.path.join(INDEX));
            fs::rename(self.path.join(LOG_DRAFT), &log)?;
            unix::sync_folder(&self.path)
        };
        replace().map_err(|e| Error::file("replace", &log, &e))?;
        Ok(aside)
    }

    /// Opens the log and its index, as [`Store::open`] does, and hands the lock to the store.
    ///
    /// If no index can be kept in the folder, as on a full disk, it is kept in memory.
    pub fn into_store(self, fresh_id: [u8; 32]) -> Result<Store, Error> {
        let path = self.path.join(LOG);
        let disk = FileDisk::open(&path).map_err(|e| Error::file("open", &path, &e))?;
        unix::sync_folder(&self.path).map_err(|e| Error::file("sync", &self.path, &e))?;
        // Nothing is removed until the log has shown whose folder this is.
        let (_, log_bytes) = read_header(&disk)?;
        self.discard_draft();
        let index = Paged(FolderIndex::open(self.path.join(INDEX), log_bytes));
        let mut store = Store::open(Box::new(disk), Box::new(index), fresh_id)?;
        store.lock = Some(self.lock);
        Ok(store)
    }

    fn log_to_read(&self) -> Result<impl Disk + use<>, Error> {
        let path = self.path.join(LOG);
        File::open(&path).and_then(ShadowDisk::new).map_err(|e| Error::file("open", &path, &e))
    }
}

/// The exclusive lock on a folder.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is being started shares the open file.
        let _ = self.0.unlock();
    }
}

/// A file that a node would overwrite, in a folder with no sign of having been a node's.
pub(crate) fn foreign_file(folder: &Path) -> Option<PathBuf> {
    // A node that is starting makes the lock, the log and the index in turn, so they are sought in reverse.
    let found = [INDEX, LOG_DRAFT, LOG].into_iter().find(|name| folder.join(name).exists())?;
    let start = start_of_log(folder);
    // A log that is longer than a header is judged by that, and never overwritten.
    let is_safe = found == LOG && start.len() > FILE_HEADER_LEN;
    (!is_safe && !shows_a_node(folder, &start)).then(|| folder.join(found))
}

fn shows_a_node(folder: &Path, start_of_log: &[u8]) -> bool {
    let has = |name: &str| folder.join(name).exists();
    // A first start, or a backup, may have been cut short.
    let is_unfinished = start_of_log.iter().all(|&byte| byte == 0) && (!has(INDEX) || has(LOG));
    looks_like_a_log(start_of_log)
        || Marker::is_in(&folder.join(INDEX))
        || (has(LOCK) && (has(IDENTITY) || is_unfinished))
}

fn start_of_log(folder: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if let Ok(log) = File::open(folder.join(LOG)) {
        let _ = log.take(2 * FILE_HEADER_LEN as u64).read_to_end(&mut start);
    }
    start
}

/// Creates what is missing of an absolute path, and syncs the parent of each new folder.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    unix::create_private_folder(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(unix::sync_folder)
}
