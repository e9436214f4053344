//! Keeps the log and its index in step.
//!
//! The index may lag behind the log, but is never ahead of it. For example, if the last checkpoint
//! covered record 10 and the process dies after committing record 12, the next process is handed
//! records 11 and 12, and derives their rows again.

use std::io::{Read, Seek};

use crate::MemoryIndex;
use crate::disk::ShadowDisk;
use crate::folder::Lock;
use crate::index::{self, Changes, FIRST_KEY};
use crate::log::Log;
use crate::reaper::Reaper;
use crate::reserve::NoReserve;
use crate::watermark::{Position, WATERMARK_KEY, Watermark};
use crate::{
    Direction, Disk, Error, Index, KeyFile, Location, MemoryKeyFile, MemoryTally, Record, Reserve,
    Row, TallyFile,
};

/// A log of records, and the rows that its owner derives from them.
///
/// Rows gather in an overlay in memory until a [`checkpoint`](Store::checkpoint) moves them into
/// the index, together with a watermark that says how much of the log they describe. Rows lost in
/// a crash are derived again from [`next_unindexed`](Store::next_unindexed).
///
/// After [`Error::SyncFailed`], every call that can fail returns that error.
pub struct Store {
    /// This field is dropped first, so that the files that it removes are gone before others take their
    /// names, and before the folder is unlocked.
    reaper: Reaper,
    pub(crate) log: Log,
    pub(crate) derived: Derived,
    reserve: Box<dyn Reserve>,
    tally: Box<dyn TallyFile>,
    key_file: Box<dyn KeyFile>,
    has_shrunk: bool,
    is_read_only: bool,
    /// This field is dropped last, so that the folder stays locked until the log and the index are
    /// closed.
    pub(crate) lock: Option<Lock>,
}

/// The rows that describe a log, and how far they go.
pub(crate) struct Derived {
    pub(crate) index: Box<dyn Index>,
    overlay: Changes,
    /// How far the index describes the log.
    watermark: Position,
    /// How far the index and the overlay describe it together.
    applied: Position,
}

impl Derived {
    pub(crate) fn empty(index: Box<dyn Index>) -> Self {
        Self::resume(index, Position::START)
    }

    fn resume(index: Box<dyn Index>, watermark: Position) -> Self {
        Self { index, overlay: Changes::new(), watermark, applied: watermark }
    }
}

impl Store {
    /// Opens the log on `disk`, or starts one with the random `fresh_id`.
    ///
    /// Only the log past the index's watermark is read. A torn tail is dropped with a warning, and
    /// an index that does not describe this log is reset. All that remains is durable on return.
    pub fn open(
        disk: Box<dyn Disk>,
        mut index: Box<dyn Index>,
        fresh_id: [u8; 32],
    ) -> Result<Store, Error> {
        let row = index.get(WATERMARK_KEY).ok().flatten();
        let claimed = row.and_then(|bytes| Watermark::from_bytes(&bytes));
        let (log, confirmed) = Log::open(disk, fresh_id, claimed.as_ref())?;
        if confirmed.is_none() {
            if let Some(claimed) = &claimed {
                warn_of_mismatch(claimed, &log);
            }
            if !index::is_empty(&*index) {
                index.reset()?;
            }
        }
        let was_longer = |claimed: Watermark| {
            claimed.log_id == log.id() && claimed.position.number > log.last_number()
        };
        Ok(Store {
            reaper: Reaper::default(),
            has_shrunk: claimed.is_some_and(was_longer),
            is_read_only: false,
            log,
            derived: Derived::resume(index, confirmed.unwrap_or(Position::START)),
            reserve: Box::new(NoReserve),
            tally: Box::new(MemoryTally::default()),
            key_file: Box::new(MemoryKeyFile::default()),
            lock: None,
        })
    }

    /// Gives the store a reserve. It has none at first.
    pub fn with_reserve(self, reserve: impl Reserve + 'static) -> Store {
        Store { reserve: Box::new(reserve), ..self }
    }

    /// Gives the store a tally that outlives it.
    pub fn with_tally(self, tally: impl TallyFile + 'static) -> Store {
        Store { tally: Box::new(tally), ..self }
    }

    /// Gives the store a key file that outlives it.
    pub fn with_key_file(self, file: impl KeyFile + 'static) -> Store {
        Store { key_file: Box::new(file), ..self }
    }

    /// The bytes of the key file.
    pub fn read_keys(&self) -> Result<Vec<u8>, Error> {
        self.key_file.read().map_err(|e| Error::io("read the file `keys`", &e))
    }

    /// Does what [`KeyFile::replace`] does.
    pub fn replace_keys(&mut self, bytes: &[u8], keep_old: bool) -> Result<(), Error> {
        self.check_writable()?;
        self.key_file.replace(bytes, keep_old).map_err(|e| Error::io("write the file `keys`", &e))
    }

    /// Does what [`KeyFile::discard_old`] does.
    pub fn discard_old_keys(&mut self) -> Result<(), Error> {
        self.check_writable()?;
        self.key_file.discard_old().map_err(|e| Error::io("delete old copies of `keys`", &e))
    }

    /// The bytes of the tally.
    pub fn read_tally(&self) -> Result<Vec<u8>, Error> {
        self.tally.read().map_err(|e| Error::io("read the tally of the log", &e))
    }

    /// Overwrites a part of the tally. A crash may undo that, unless it is to be `durable`.
    pub fn write_tally(&mut self, offset: u64, bytes: &[u8], durable: bool) -> Result<(), Error> {
        self.check_writable()?;
        let written = self.tally.write_at(offset, bytes);
        let synced = written.and_then(|()| if durable { self.tally.sync() } else { Ok(()) });
        synced.map_err(|e| Error::io("write the tally of the log", &e))
    }

    /// Whether the index described more of this log than there was when it was opened.
    pub fn has_shrunk(&self) -> bool {
        self.has_shrunk
    }

    /// Fails with [`Error::Full`] unless the reserve is set aside, and the log can take what is staged.
    /// It also makes sure of room for `spare` more bytes, by trying.
    pub fn keep_reserve(&mut self, spare: u64) -> Result<(), Error> {
        let len = self.log.tail().end + self.staged_bytes() as u64;
        self.reserve.keep(len, spare).map_err(|e| Error::io("write to the log", &e))
    }

    /// Gives so many bytes of the reserve to the log, and says whether any was left.
    pub fn release_reserve(&mut self, bytes: u64) -> bool {
        self.reserve.release(bytes)
    }

    /// Opens a log with every check, and never writes to its file. Whatever opening would change,
    /// such as cutting off a torn tail, is changed in memory only.
    pub fn read_only(file: impl Read + Seek + Send + 'static) -> Result<Store, Error> {
        let disk = ShadowDisk::new(file).map_err(|e| Error::io("read the log", &e))?;
        let store = Store::open(Box::new(disk), Box::new(MemoryIndex::default()), [0; 32])?;
        Ok(Store { is_read_only: true, ..store })
    }

    /// Whether every write to the log or the tally fails with [`Error::ReadOnly`].
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Gives the next record this number, unless it would have a higher one. It is for rewriting a
    /// log, in which the records that are kept keep their numbers.
    pub fn skip_to(&mut self, number: u64) {
        self.log.skip_to(number);
    }

    /// The log's id. The log's checksums are keyed with it, so give peers only a hash of it.
    pub fn id(&self) -> [u8; 32] {
        self.log.id()
    }

    /// The next durable batch for which the caller has not yet put rows.
    ///
    /// Drain this after opening, rewinding or resetting the index. A checkpoint takes each batch
    /// returned so far as indexed.
    pub fn next_unindexed(&mut self) -> Result<Option<Vec<Record>>, Error> {
        self.log.check_poison()?;
        let mut position = self.derived.applied;
        while position.number < self.log.tail().number {
            let batch = self.log.reader().batch_after(position)?;
            position = batch.after;
            if !batch.records.is_empty() {
                self.derived.applied = position;
                return Ok(Some(batch.records));
            }
        }
        Ok(None)
    }

    /// Adds a record to the batch being staged, in memory, and returns its number and location.
    ///
    /// # Panics
    ///
    /// If the data exceeds [`MAX_RECORD`](crate::MAX_RECORD), or that of the batch exceeds
    /// [`MAX_BATCH`](crate::MAX_BATCH).
    pub fn stage(&mut self, kind: u8, data: &[u8]) -> (u64, Location) {
        self.log.stage(kind, data)
    }

    /// Closes the batch being staged, if it has records. A crash keeps all of a batch or none.
    pub fn end_batch(&mut self) {
        self.log.end_batch();
    }

    /// How many bytes wait for the next commit, headers included.
    pub fn staged_bytes(&self) -> usize {
        self.log.staged_bytes()
    }

    /// The number of the last record, staged or committed; 0 if there is none.
    pub fn last_number(&self) -> u64 {
        self.log.last_number()
    }

    /// Ends the batch, and makes all staged batches durable with one sync.
    ///
    /// The caller must put their rows before the next checkpoint. After [`Error::Full`] or
    /// [`Error::Io`] the file is as it was and the records are still staged: call
    /// [`rewind`](Store::rewind) to drop them.
    pub fn commit(&mut self) -> Result<(), Error> {
        if self.staged_bytes() > 0 {
            self.check_writable()?;
        }
        let caught_up = self.derived.applied.number == self.log.tail().number;
        if let Some(written) = self.log.commit()?
            && caught_up
        {
            self.derived.applied = written;
        }
        Ok(())
    }

    /// Reads and checks a committed or staged record.
    ///
    /// A failed check is reported as [`Error::Index`], because the location, which came from the
    /// index, may be wrong. If the log itself is at fault, replaying it then fails with
    /// [`Error::Damaged`].
    pub fn read(&self, at: Location) -> Result<Record, Error> {
        self.log.check_poison()?;
        self.log.read(at)?.ok_or_else(|| {
            Error::index(format!("the record that it names at byte {} is not there", at.offset))
        })
    }

    /// Sets a row, in memory.
    ///
    /// # Panics
    ///
    /// If the key is empty or starts with byte 0.
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.change(key, Some(value));
    }

    /// Removes a row, in memory. Panics as [`put`](Store::put) does.
    pub fn delete(&mut self, key: Vec<u8>) {
        self.change(key, None);
    }

    /// The value of a row.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.log.check_poison()?;
        match self.derived.overlay.get(key) {
            Some(change) => Ok(change.clone()),
            None if key < FIRST_KEY => Ok(None),
            None => self.derived.index.get(key),
        }
    }

    /// Up to `limit` rows with `from <= key < to`, starting at the end that `direction` says.
    pub fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        self.log.check_poison()?;
        let from = from.max(FIRST_KEY);
        if from >= to {
            return Ok(Vec::new());
        }
        index::scan_through(&self.derived.overlay, &*self.derived.index, from, to, direction, limit)
    }

    /// What a checkpoint would save: the rows in the overlay, and the bytes of log committed or
    /// replayed past the watermark.
    pub fn unindexed(&self) -> (usize, u64) {
        (self.derived.overlay.len(), self.derived.applied.end - self.derived.watermark.end)
    }

    /// Moves the overlay and the new watermark into the index, atomically. A crash may undo it.
    ///
    /// # Panics
    ///
    /// If records are staged: the index must never be ahead of the log.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.log.check_poison()?;
        assert_eq!(self.staged_bytes(), 0, "commit or rewind before a checkpoint");
        if self.unindexed() == (0, 0) {
            return Ok(());
        }
        let watermark = Watermark { log_id: self.id(), position: self.derived.applied };
        self.derived.overlay.insert(WATERMARK_KEY.to_vec(), Some(watermark.to_bytes()));
        let result = self.derived.index.apply(&self.derived.overlay);
        self.derived.overlay.remove(WATERMARK_KEY);
        result?;
        self.derived.overlay.clear();
        self.derived.watermark = self.derived.applied;
        Ok(())
    }

    /// Drops what is staged and the overlay. [`next_unindexed`](Store::next_unindexed) starts
    /// again from the watermark.
    pub fn rewind(&mut self) -> Result<(), Error> {
        self.log.check_poison()?;
        self.log.drop_staged();
        self.derived.overlay.clear();
        self.derived.applied = self.derived.watermark;
        Ok(())
    }

    /// Empties the index, and rewinds to the start of the log.
    pub fn reset_index(&mut self) -> Result<(), Error> {
        self.log.check_poison()?;
        self.derived.index.reset()?;
        self.derived.watermark = Position::START;
        self.rewind()
    }

    /// How many bytes of the log have been replayed or written, and how many it has.
    pub fn extent(&self) -> (u64, u64) {
        (self.derived.applied.end, self.log.tail().end)
    }

    /// The length of the log, and of the files of the index that is in use.
    pub fn disk_bytes(&self) -> u64 {
        self.log.tail().end + self.derived.index.disk_bytes()
    }

    /// Drops something that is slow to drop, such as a [`Rebuild`](crate::Rebuild) that is given up. A
    /// store in a real folder does that on another thread, and keeps the folder locked until it is done.
    pub fn clear_away(&self, value: impl Send + 'static) {
        if self.lock.is_some() {
            self.reaper.reap(value);
        }
    }

    /// Whether files that are no longer in use are still being removed.
    pub fn is_clearing_up(&self) -> bool {
        self.reaper.is_busy()
    }

    /// Waits until they are gone. A new draft needs that first, since it takes their names.
    pub fn finish_clearing_up(&self) {
        self.reaper.wait();
    }

    /// Reads and checks the committed batch at `from`, which an earlier call returned. With `None`,
    /// it reads the first batch.
    ///
    /// Returns its records and the next offset, or `None` at the end. Commit markers are checked
    /// and skipped, so a batch is never empty.
    pub fn read_batch(&self, from: Option<u64>) -> Result<Option<(Vec<Record>, u64)>, Error> {
        self.log.check_poison()?;
        let reader = self.log.reader();
        let mut offset = from.unwrap_or(Position::START.end);
        while offset < reader.size {
            let batch = reader.batch_at(offset, 0)?;
            offset = batch.after.end;
            // The caller keeps only an offset, so the chain to the next batch is checked now.
            reader.check_chain(batch.after)?;
            if !batch.records.is_empty() {
                return Ok(Some((batch.records, offset)));
            }
        }
        Ok(None)
    }

    /// Puts a draft of the index in place, and durably the draft of the log that it describes, if there is
    /// one. The old ones are [cleared away](Store::clear_away).
    pub(crate) fn replace(&mut self, derived: Derived, log: Option<Log>) -> Result<(), Error> {
        // The old index goes first and the new one comes last, so that no crash leaves an index beside a
        // log that it does not describe.
        self.derived.index.make_way()?;
        let old_log = log.map(|draft| self.log.swap_in(draft)).transpose()?;
        let old_index = std::mem::replace(&mut self.derived, derived);
        self.derived.index.install();
        self.clear_away((old_index, old_log));
        Ok(())
    }

    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        if self.is_read_only { Err(Error::ReadOnly {}) } else { Ok(()) }
    }

    fn change(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        assert!(key.as_slice() >= FIRST_KEY, "keys that start with byte 0 are the store's own");
        self.derived.overlay.insert(key, value);
    }
}

fn warn_of_mismatch(claimed: &Watermark, log: &Log) {
    let was = claimed.position.number;
    let is = log.tail().number;
    if claimed.log_id != log.id() && is == 0 {
        tracing::warn!(
            "the log is missing or empty, but once reached record {was}: all its groups are gone. \
             Put back a backup of `log`, or take the groups from peers again"
        );
    } else if claimed.log_id != log.id() {
        tracing::warn!("the index belongs to another log; rebuilding it");
    } else if is < was {
        tracing::warn!(
            "the log has become shorter: it ends at record {is}, but once reached record {was}. \
             Was it restored from a backup? Rebuilding the index"
        );
    } else {
        tracing::warn!("the index describes another copy of this log; rebuilding it");
    }
}
