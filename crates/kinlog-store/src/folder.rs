//! A node's folder, which holds its lock, its identity file, its keys, its log and its index.
//!
//! One node at a time may use a folder, and a node never overwrites files that are not kinlog's.
//! For example, opening a project folder that has its own `index/` fails with [`Error::Foreign`],
//! because nothing in it shows that a node has ever used it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use crate::disk::{FileDisk, ShadowDisk};
use crate::format::{FILE_HEADER_LEN, looks_like_a_log};
use crate::index::{FolderIndex, Paged, StateFile};
use crate::key_file::FolderKeyFile;
use crate::log::read_header;
use crate::reserve::FileReserve;
use crate::secret::replace_secret;
use crate::tally::FileTally;
use crate::{Disk, Error, MemoryIndex, Scavenger, Store, draft, platform, read_secret};

const LOCK: &str = "lock";
pub(crate) const IDENTITY: &str = "identity";
pub(crate) const KEYS: &str = "keys";
pub(crate) const LOG: &str = "log";
const LOG_DRAFT: &str = "log.new";
const INDEX: &str = "index";
const INDEX_DRAFT: &str = "index.new";
const RESERVE: &str = "log.reserve";
const TALLY: &str = "groups.tally";

/// A node's folder. It is locked until this value, or the [`Store`] made from it, is dropped.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// A folder that is only read may have no lock file.
    lock: Option<Lock>,
    is_read_only: bool,
}

impl Folder {
    /// Locks the folder. A missing folder is first created, durably and so that only its owner can
    /// use it.
    ///
    /// Fails with [`Error::Locked`] if it is already locked, even by this process, and with
    /// [`Error::Foreign`] if a node would overwrite someone else's files there.
    pub fn open(path: &Path) -> Result<Folder, Error> {
        if let Some(path) = foreign_file(path) {
            return Err(Error::Foreign { path });
        }
        // The process may change its working folder while this one is open.
        let absolute = std::path::absolute(path).map_err(|e| Error::file("find", path, &e))?;
        create_durably(&absolute).map_err(|e| Error::file("create the folder", path, &e))?;

        let lock_path = absolute.join(LOCK);
        let file = platform::open_private_file(&lock_path);
        let file = file.map_err(|e| Error::file("open", &lock_path, &e))?;
        if !platform::try_lock(&file).map_err(|e| Error::file("lock", &lock_path, &e))? {
            return Err(Error::Locked { path: path.to_owned() });
        }
        Ok(Folder { path: absolute, lock: Some(Lock(file)), is_read_only: false })
    }

    /// Opens a folder that has a log, in order to read it. Nothing in the folder is created or changed.
    ///
    /// Readers share the lock, and fail with [`Error::Locked`] while a writer has it.
    pub fn open_read_only(path: &Path) -> Result<Folder, Error> {
        let absolute = std::path::absolute(path).map_err(|e| Error::file("find", path, &e))?;
        let lock_path = absolute.join(LOCK);
        let lock = match File::open(&lock_path) {
            Ok(file) => Some(Lock(file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(Error::file("open", &lock_path, &error)),
        };
        if let Some(Lock(file)) = &lock
            && !platform::try_lock_shared(file).map_err(|e| Error::file("lock", &lock_path, &e))?
        {
            return Err(Error::Locked { path: path.to_owned() });
        }
        let folder = Folder { path: absolute, lock, is_read_only: true };
        folder.check_log().map(|()| folder)
    }

    /// The bytes of the identity file, if there is one. More than 64 KiB is an error.
    pub fn read_identity(&self) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
        read_secret(&self.path.join(IDENTITY))
    }

    /// Replaces the identity file atomically and durably. Only its owner can read it.
    pub fn write_identity(&self, bytes: &[u8]) -> Result<(), Error> {
        replace_secret(&self.path.join(IDENTITY), bytes)
    }

    /// Whether the folder has a log file. If that cannot be found out, the answer is yes.
    pub fn has_log(&self) -> bool {
        self.path.join(LOG).try_exists().unwrap_or(true)
    }

    /// Whether anything in the folder shows that a node has used it.
    pub fn shows_a_node(&self) -> bool {
        shows_a_node(&self.path, &start_of_log(&self.path))
    }

    /// Checks that the log exists, and that this release can read its header.
    pub fn check_log(&self) -> Result<(), Error> {
        read_header(&self.log_to_read()?).map(drop)
    }

    /// Starts a search for the records that are still intact in the log.
    pub fn scavenge(&self) -> Result<Scavenger, Error> {
        Scavenger::new(Box::new(self.log_to_read()?))
    }

    /// Whether the whole log passes every check that opening and replaying it would make.
    pub fn log_is_sound(&self) -> bool {
        File::open(self.path.join(LOG)).is_ok_and(|file| Store::read_only(file).is_ok())
    }

    /// Starts a draft of a new log beside the present one, with its index in memory. The draft
    /// outlives the store, so follow this with [`Folder::replace_log`] or [`Folder::discard_draft`].
    pub fn draft_log(&self, id: [u8; 32]) -> Result<Store, Error> {
        let log = self.path.join(LOG);
        let disk = FileDisk::draft_of(&log)
            .map_err(|e| Error::file("create", &draft::path_of(&log), &e))?;
        Store::open(Box::new(disk.keep_on_drop()), Box::new(MemoryIndex::default()), id)
    }

    /// Removes the log's draft, if there is one.
    pub fn discard_draft(&self) {
        draft::discard(&self.path.join(LOG));
    }

    /// Replaces the log with its draft, and returns the path under which the old log is kept. One of
    /// the two is named `log` at every moment, so a crash loses nothing. Drop any [`Scavenger`] first,
    /// since it has the log open.
    pub fn replace_log(&self) -> Result<PathBuf, Error> {
        let log = self.path.join(LOG);
        let replace = || {
            let kept = draft::set_aside(&log)?;
            let _ = fs::remove_dir_all(self.path.join(INDEX));
            draft::install(&log).map(|()| kept)
        };
        replace().map_err(|e| Error::file("replace", &log, &e))
    }

    /// Opens the log and its index, as [`Store::open`] does, and hands the lock to the store.
    ///
    /// If no index can be kept in the folder, as on a full disk, it is kept in memory. So is that of
    /// a read-only folder, whose store [refuses to write](Store::is_read_only).
    pub fn into_store(self, fresh_id: [u8; 32]) -> Result<Store, Error> {
        let store = match self.is_read_only {
            true => Store::read_only(self.open_log_to_read()?)?,
            false => self.writable_store(fresh_id)?,
        };
        let store = store.with_tally(FileTally::at(self.path.join(TALLY)));
        let mut store = store.with_key_file(FolderKeyFile(self.path.join(KEYS)));
        store.lock = self.lock;
        Ok(store)
    }

    fn writable_store(&self, fresh_id: [u8; 32]) -> Result<Store, Error> {
        let path = self.path.join(LOG);
        let disk = FileDisk::open(&path).map_err(|e| Error::file("open", &path, &e))?;
        platform::sync_folder(&self.path).map_err(|e| Error::file("sync", &self.path, &e))?;
        // The header is checked first, so that nothing is removed from another program's folder.
        let (_, log_bytes) = read_header(&disk)?;
        self.discard_draft();
        let index = Paged(FolderIndex::open(self.path.join(INDEX), log_bytes));
        let store = Store::open(Box::new(disk), Box::new(index), fresh_id)?;
        Ok(store.with_reserve(FileReserve::at(self.path.join(RESERVE))))
    }

    fn log_to_read(&self) -> Result<impl Disk + use<>, Error> {
        ShadowDisk::new(self.open_log_to_read()?).map_err(|e| Error::io("read the log", &e))
    }

    fn open_log_to_read(&self) -> Result<File, Error> {
        let path = self.path.join(LOG);
        File::open(&path).map_err(|e| Error::file("open", &path, &e))
    }
}

/// The lock on a folder.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing the file is not enough, because a child process that is being started shares it.
        let _ = platform::unlock(&self.0);
    }
}

/// Finds a file that a node would overwrite, unless the folder shows that a node has used it.
pub(crate) fn foreign_file(folder: &Path) -> Option<PathBuf> {
    // A node that is starting creates the lock, the log, the index and the rest in that order. Looking in the
    // reverse order means that if one is found, the earlier ones are there too.
    let found = [INDEX_DRAFT, TALLY, RESERVE, INDEX, LOG_DRAFT, LOG]
        .into_iter()
        .find(|name| folder.join(name).exists())?;
    let start = start_of_log(folder);
    // A `log` that is longer than a header is never overwritten: opening it checks the header.
    let is_safe = found == LOG && start.len() > FILE_HEADER_LEN;
    (!is_safe && !shows_a_node(folder, &start)).then(|| folder.join(found))
}

fn shows_a_node(folder: &Path, start_of_log: &[u8]) -> bool {
    let has = |name: &str| folder.join(name).exists();
    // A crash may have interrupted the node's first start, or a backup into this folder.
    let is_unfinished = start_of_log.iter().all(|&byte| byte == 0) && (!has(INDEX) || has(LOG));
    looks_like_a_log(start_of_log)
        || StateFile::is_in(&folder.join(INDEX))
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
    platform::create_private_folder(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(platform::sync_folder)
}
