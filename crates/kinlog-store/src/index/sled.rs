//! A wrapper around sled that catches its panics, and adds a checksum to each row.
//!
//! The index can always be rebuilt from the log, so any failure of sled is treated alike: the
//! database is marked as suspect, and the caller gets [`Error::Index`].

use std::cell::{Cell, OnceCell};
use std::fs::{self, File};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use super::fingerprint::{self, DATA_FILE, SEGMENT_LEN};
use super::state_file::{State, StateFile};
use super::{Changes, Direction, Rows, journal};
use crate::error::is_full;
use crate::format::first_u64;
use crate::watermark::WATERMARK_KEY;
use crate::{Error, platform};

/// The cache size that sled is given. sled counts bytes on disk, so it uses several times as much
/// memory.
const CACHE_BYTES: u64 = 2 << 20;
/// The most rows in one sled batch. A larger checkpoint goes through the [`journal`]. sled reuses no
/// segment during a batch, so a longer one would leave the file longer.
const BATCH_ROWS: usize = 64;
/// sled rewrites a node at every tenth change to it.
const CHANGES_PER_REWRITE: usize = 10;
/// sled's threads can hold its lock for a moment after it is dropped.
const LOCK_ATTEMPTS: u32 = 1000;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// An open sled database. After one failure it refuses all work, and is never opened again.
pub(super) struct Sled {
    path: PathBuf,
    /// This is `None` only while the value is being dropped.
    db: Option<sled::Db>,
    state_file: StateFile,
    failure: OnceCell<String>,
    out_of_room: Cell<bool>,
}

impl Sled {
    /// Opens the database in an existing folder, or says why not. It is suspect until it is
    /// [vouched for](Sled::vouch) or closed.
    pub(super) fn open(path: &Path) -> Result<Sled, String> {
        let state_file = StateFile::begin(path).map_err(|e| e.to_string())?;
        let db = start(path).map_err(|e| e.to_string())?;
        let sled = Sled {
            path: path.to_owned(),
            db: Some(db),
            state_file,
            failure: OnceCell::new(),
            out_of_room: Cell::new(false),
        };
        sled.resume().map_err(|e| sled.failure.get().cloned().unwrap_or_else(|| e.to_string()))?;
        Ok(sled)
    }

    /// Lets the next process use the database if this one is killed.
    pub(super) fn vouch(&self) {
        // Without a boot id a crash of the machine cannot be ruled out, so the index stays suspect.
        if let Some(boot_id) = platform::boot_id().filter(|_| self.failure.get().is_none()) {
            let _ = self.state_file.set(State::Open(&boot_id));
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.call(|db| db.get(key)?.map(|stored| strip_checksum(key, &stored)).transpose())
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
                Ok(Some((key.to_vec(), strip_checksum(&key, &stored)?)))
            });
            row.transpose()
        }))
    }

    pub(super) fn apply(&self, changes: &Changes) -> Result<(), Error> {
        self.call(|db| {
            if changes.len() <= BATCH_ROWS {
                write_batch(db, changes)?;
                return db.flush().map(drop);
            }
            self.begin_in_parts(db, changes)?;
            self.finish_in_parts(db, changes)
        })
    }

    /// Whether sled failed because the disk is full.
    pub(super) fn ran_out_of_room(&self) -> bool {
        self.out_of_room.get()
    }

    /// Closes the database, and marks it so that it is never opened again.
    pub(super) fn discard(self) {
        self.mark_failed("it was reset".to_owned());
    }

    fn begin_in_parts(&self, db: &sled::Db, changes: &Changes) -> sled::Result<()> {
        let hash = journal::write(&self.path, changes)?;
        db.insert(WATERMARK_KEY, with_checksum(WATERMARK_KEY, &hash)).map(drop)
    }

    fn finish_in_parts(&self, db: &sled::Db, changes: &Changes) -> sled::Result<()> {
        let (watermark, rows): (Vec<_>, Vec<_>) =
            changes.iter().partition(|(key, _)| *key == WATERMARK_KEY);
        for part in rows.chunks(BATCH_ROWS).chain([&watermark[..]]) {
            write_batch(db, part.iter().copied())?;
        }
        db.flush()?;
        journal::remove(&self.path);
        Ok(())
    }

    /// Finishes a checkpoint that the last process began.
    fn resume(&self) -> Result<(), Error> {
        let row = self.get(WATERMARK_KEY)?;
        let Some(changes) = row.and_then(|hash| journal::read(&self.path, &hash)) else {
            return Ok(());
        };
        self.call(|db| self.finish_in_parts(db, &changes))
    }

    fn call<T>(&self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, Error> {
        if let Some(reason) = self.failure.get() {
            return Err(Error::index(reason));
        }
        let db = self.db.as_ref().expect("the database is open until it is dropped");
        catch_panic(|| work(db)).map_err(|error| {
            self.out_of_room.set(matches!(&error, sled::Error::Io(e) if is_full(e)));
            self.mark_failed(error.to_string());
            Error::index(error)
        })
    }

    fn mark_failed(&self, reason: String) {
        let _ = self.failure.set(reason);
        let _ = self.state_file.set(State::Suspect);
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        let flushed = self.call(|db| db.flush()).is_ok();
        let db = self.db.take();
        // Even a failed database is waited for, since Windows may not remove a folder with open files.
        if stop(db).is_ok() && wait_for_threads(&self.path).is_ok() && flushed {
            // If any step fails, the state file stays as a killed process would leave it.
            let _ = sync_tree(&self.path)
                .and_then(|()| fingerprint::of(&self.path))
                .and_then(|fingerprint| self.state_file.set(State::Closed(fingerprint)));
        }
    }
}

fn start(path: &Path) -> sled::Result<sled::Db> {
    let open = || {
        // The flusher thread is turned off, because it would sync twice a second even with nothing
        // to write.
        sled::Config::new()
            .path(path)
            .segment_size(SEGMENT_LEN as usize)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None)
            .open()
    };
    for _ in 1..LOCK_ATTEMPTS {
        match catch_panic(open) {
            Err(sled::Error::Io(e)) if e.to_string().contains("could not acquire lock") => {
                thread::sleep(LOCK_PAUSE);
            }
            result => return result,
        }
    }
    catch_panic(open)
}

fn stop(db: Option<sled::Db>) -> sled::Result<()> {
    catch_panic(|| {
        drop(db);
        Ok(())
    })
}

/// Waits until sled's threads have closed its files, at which point they release its lock.
fn wait_for_threads(folder: &Path) -> io::Result<()> {
    let file = File::open(folder.join(DATA_FILE))?;
    for _ in 0..LOCK_ATTEMPTS {
        if platform::try_lock(&file)? {
            return platform::unlock(&file);
        }
        thread::sleep(LOCK_PAUSE);
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Turns a panic into an error.
fn catch_panic<T>(work: impl FnOnce() -> sled::Result<T>) -> sled::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(bad_data("sled panicked")))
}

/// Syncs every file under `folder`. sled never syncs those that hold its large pages.
fn sync_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        } else {
            platform::sync(&platform::open_file(&entry.path())?)?;
        }
    }
    platform::sync_folder(folder)
}

fn write_batch<'a>(
    db: &sled::Db,
    changes: impl IntoIterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
) -> sled::Result<()> {
    let (mut batch, mut rows, mut replaced) = (sled::Batch::default(), 0, 0);
    for (key, change) in changes {
        rows += 1;
        replaced += usize::from(db.contains_key(key)?);
        match change {
            Some(value) => batch.insert(&key[..], with_checksum(key, value)),
            None => batch.remove(&key[..]),
        }
    }
    db.apply_batch(batch)?;
    // Each row that is replaced may be in a node of its own, whereas new rows come in runs.
    collect_garbage(db, 2 + replaced + (rows - replaced) / 4)
}

/// Has sled move up to so many nodes out of segments that are at least half garbage.
///
/// Without its flusher thread, sled moves one such node whenever it rewrites another, which is too seldom
/// to keep up. It has no call for this, so a node that holds one byte is changed until it is rewritten.
fn collect_garbage(db: &sled::Db, nodes: usize) -> sled::Result<()> {
    let tree = db.open_tree("gc")?;
    (0..nodes * CHANGES_PER_REWRITE).try_for_each(|n| tree.insert([], &[n as u8]).map(drop))
}

fn with_checksum(key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &checksum(key, value)].concat()
}

/// Checks and strips the checksum that ends a stored value.
fn strip_checksum(key: &[u8], stored: &[u8]) -> sled::Result<Vec<u8>> {
    match stored.split_last_chunk() {
        Some((value, found)) if *found == checksum(key, value) => Ok(value.to_vec()),
        _ => Err(bad_data("a row fails its checksum")),
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&(key.len() as u64).to_le_bytes()).update(key).update(value);
    (first_u64(hasher.finalize()) as u32).to_le_bytes()
}

fn bad_data(reason: &str) -> sled::Error {
    sled::Error::Io(io::Error::new(io::ErrorKind::InvalidData, reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_in_parts_is_finished_from_its_own_journal_only() {
        let row = |n: u16| ([&[1], &n.to_be_bytes()[..]].concat(), (n != 7).then(|| vec![n as u8]));
        let mut changes: Changes = (0..600).map(row).collect();
        changes.insert(WATERMARK_KEY.to_vec(), Some(b"new".to_vec()));
        for replaced in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let sled = Sled::open(folder.path()).unwrap();
            let old = [row(7).0, WATERMARK_KEY.to_vec()].map(|key| (key, Some(b"old".to_vec())));
            sled.apply(&old.into()).unwrap();
            sled.call(|db| sled.begin_in_parts(db, &changes)).unwrap();
            drop(sled);
            if replaced {
                journal::write(folder.path(), &changes.clone().into_iter().take(9).collect())
                    .unwrap();
            }

            let sled = Sled::open(folder.path()).unwrap();
            if replaced {
                let watermark = sled.get(WATERMARK_KEY).unwrap().unwrap();
                assert!(watermark != b"old" && watermark != b"new");
            } else {
                changes.iter().for_each(|(key, value)| assert_eq!(&sled.get(key).unwrap(), value));
            }
        }
    }

    #[test]
    fn a_panic_or_a_misplaced_value_marks_the_index_as_failed() {
        let faults: [fn(&sled::Db) -> sled::Result<()>; 2] = [
            |_| panic!("on purpose"),
            |db| db.insert(b"a", with_checksum(b"b", b"value")).map(drop),
        ];
        for fault in faults {
            let folder = tempfile::tempdir().unwrap();
            let sled = Sled::open(folder.path()).unwrap();
            let _ = sled.call(fault);
            assert!(matches!(sled.get(b"a"), Err(Error::Index { .. })));
            drop(sled);
            assert!(!StateFile::is_trusted(folder.path(), platform::boot_id().as_deref()));
        }
    }

    #[test]
    fn opening_waits_for_the_lock() {
        let folder = tempfile::tempdir().unwrap();
        let first = start(folder.path()).unwrap();
        thread::scope(|scope| {
            let second = scope.spawn(|| start(folder.path()).map(drop));
            thread::sleep(20 * LOCK_PAUSE);
            drop(first);
            second.join().unwrap().unwrap();
        });
    }
}
