//! sled, held at arm's length: its panics are caught and its rows are checksummed.

use std::cell::{Cell, OnceCell};
use std::fs::{self, File};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use super::marker::{Marker, State};
use super::{Changes, Direction, Rows};
use crate::error::is_full;
use crate::format::short;
use crate::{Error, unix};

/// What sled is told that it may cache. It counts bytes on disk, and takes several times as much.
const CACHE_BYTES: u64 = 2 << 20;
/// sled's threads can hold its lock for a moment after it is dropped.
const LOCK_ATTEMPTS: u32 = 1000;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// An open sled database. After one failure it refuses all work, and is never opened again.
pub(super) struct Sled {
    path: PathBuf,
    /// `None` only while this is dropped.
    db: Option<sled::Db>,
    marker: Marker,
    failure: OnceCell<String>,
    out_of_room: Cell<bool>,
}

impl Sled {
    /// Opens the database in an existing folder, or says why not.
    pub(super) fn open(path: &Path) -> Result<Sled, String> {
        let marker = Marker::begin(path).map_err(|e| e.to_string())?;
        let db = start(path).map_err(|e| e.to_string())?;
        // Without a boot id a crash of the machine cannot be ruled out, so the index stays suspect.
        if let Some(boot_id) = unix::boot_id() {
            let _ = marker.set(State::Open(&boot_id));
        }
        let (failure, out_of_room) = Default::default();
        Ok(Sled { path: path.to_owned(), db: Some(db), marker, failure, out_of_room })
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.call(|db| db.get(key)?.map(|stored| unwrap_value(key, &stored)).transpose())
    }

    pub(super) fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let mut range = match self.call(|db| Ok(db.range(from..to))) {
            Ok(range) => range,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        Box::new(std::iter::from_fn(move || {
            let row = self.call(|_| {
                let Some((key, stored)) = direction.step(&mut range).transpose()? else {
                    return Ok(None);
                };
                Ok(Some((key.to_vec(), unwrap_value(&key, &stored)?)))
            });
            row.transpose()
        }))
    }

    pub(super) fn apply(&self, changes: &Changes) -> Result<(), Error> {
        self.call(|db| {
            let mut batch = sled::Batch::default();
            for (key, change) in changes {
                match change {
                    Some(value) => {
                        batch.insert(&key[..], [&value[..], &checksum(key, value)].concat())
                    }
                    None => batch.remove(&key[..]),
                }
            }
            db.apply_batch(batch)?;
            db.flush().map(drop)
        })
    }

    /// Whether sled failed because the disk is full.
    pub(super) fn ran_out_of_room(&self) -> bool {
        self.out_of_room.get()
    }

    /// Closes the database for good.
    pub(super) fn discard(self) {
        self.condemn("it was reset".to_owned());
    }

    fn call<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, Error> {
        if let Some(reason) = self.failure.get() {
            return Err(Error::index(reason));
        }
        let db = self.db.as_ref().expect("the database is open until it is dropped");
        contain(|| work(db)).map_err(|error| {
            self.out_of_room.set(matches!(&error, sled::Error::Io(e) if is_full(e)));
            self.condemn(error.to_string());
            Error::index(error)
        })
    }

    fn condemn(&self, reason: String) {
        let _ = self.failure.set(reason);
        let _ = self.marker.set(State::Suspect);
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        let flushed = self.call(|db| db.flush()).is_ok();
        let db = self.db.take();
        if stop(db).is_ok() && flushed && sync_tree(&self.path).is_ok() {
            let _ = self.marker.set(State::Closed);
        }
    }
}

fn start(path: &Path) -> sled::Result<sled::Db> {
    let open = || {
        // No flusher thread: it would wake and sync twice a second, even with nothing to write.
        sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()
    };
    for _ in 1..LOCK_ATTEMPTS {
        match contain(open) {
            Err(sled::Error::Io(e)) if e.to_string().contains("could not acquire lock") => {
                thread::sleep(LOCK_PAUSE);
            }
            result => return result,
        }
    }
    contain(open)
}

fn stop(db: Option<sled::Db>) -> sled::Result<()> {
    contain(|| {
        drop(db);
        Ok(())
    })
}

/// Turns a panic into an error.
fn contain<T>(work: impl FnOnce() -> sled::Result<T>) -> sled::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(bad_data("sled panicked")))
}

/// Syncs every file under `folder`. sled never syncs those that hold its large pages.
fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        } else {
            File::open(entry.path())?.sync_data()?;
        }
    }
    unix::sync_folder(folder)
}

/// Checks and strips the checksum that ends a stored value.
fn unwrap_value(key: &[u8], stored: &[u8]) -> sled::Result<Vec<u8>> {
    match stored.split_last_chunk() {
        Some((value, found)) if *found == checksum(key, value) => Ok(value.to_vec()),
        _ => Err(bad_data("a row fails its checksum")),
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&(key.len() as u64).to_le_bytes()).update(key).update(value);
    (short(hasher.finalize()) as u32).to_le_bytes()
}

fn bad_data(reason: &str) -> sled::Error {
    sled::Error::Io(io::Error::new(io::ErrorKind::InvalidData, reason))
}
