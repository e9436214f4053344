//! The log file: opening it, committing to it, and undoing a write that failed.
//!
//! A commit appends the staged batches, syncs once, and then appends a *commit marker*: an empty
//! batch which records that everything before it is durable. The marker itself is not synced.
//!
//! A commit that fails must leave no trace. For example, if the disk fills up halfway through a
//! batch, the file is cut back and synced, and the log stays usable. If a sync fails, the contents
//! of the file are unknown, so the log is *poisoned*: every later call fails.

use std::io;

use crate::format::{
    self, BATCH_HEADER_LEN, BATCH_MAGIC, BatchHeader, Codec, Digest, FILE_HEADER_LEN,
    RECORD_HEADER_LEN,
};
use crate::recovery::{self, Reader};
use crate::staging::Staging;
use crate::watermark::{Position, Watermark};
use crate::{Disk, Error, Location, MAX_RECORD, Record};

/// An open log. Every record in the file is durable, but a commit marker at the end may not be.
pub(crate) struct Log {
    disk: Box<dyn Disk>,
    id: [u8; 32],
    codec: Codec,
    /// The end of the file.
    tail: Position,
    /// How much of the file is known to be durable.
    synced: u64,
    staging: Staging,
    /// The error that every call returns once the contents of the file are unknown.
    poison: Option<Error>,
}

impl Log {
    /// Opens or starts a log. If `watermark` is a point in it, only what follows is read, and
    /// that point is returned.
    pub(crate) fn open(
        mut disk: Box<dyn Disk>,
        fresh_id: [u8; 32],
        watermark: Option<&Watermark>,
    ) -> Result<(Log, Option<Position>), Error> {
        let (id, size) = read_or_write_header(&mut *disk, fresh_id)?;
        let codec = Codec::new(&id);
        let reader = Reader { disk: &*disk, codec: &codec, size };
        let indexed = match watermark {
            Some(mark) if mark.log_id == id && reader.holds(mark.position)? => Some(mark.position),
            _ => None,
        };
        let tail = reader.find_tail(indexed.unwrap_or(Position::START))?;

        let end = tail.position.end;
        let staging = Staging::default();
        let mut log =
            Log { disk, id, codec, tail: tail.position, synced: 0, staging, poison: None };
        if end < size {
            log.truncate()?;
            let bytes = size - end;
            tracing::warn!("dropped an unfinished write of {bytes} bytes at byte {end} of the log");
        }
        // A process that was killed may have left whole batches that it never synced.
        if let Err(error) = log.sync(end) {
            let _ = log.write_again(tail.durable);
            return Err(error);
        }
        if !tail.has_commit_marker {
            log.append_commit_marker();
        }
        log.check_poison()?;
        Ok((log, indexed))
    }

    pub(crate) fn id(&self) -> [u8; 32] {
        self.id
    }

    pub(crate) fn tail(&self) -> Position {
        self.tail
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader { disk: &*self.disk, codec: &self.codec, size: self.tail.end }
    }

    pub(crate) fn check_poison(&self) -> Result<(), Error> {
        self.poison.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.tail.number + self.staging.records
    }

    pub(crate) fn staged_bytes(&self) -> usize {
        self.staging.bytes.len()
    }

    pub(crate) fn stage(&mut self, kind: u8, data: &[u8]) -> (u64, Location) {
        let number = self.last_number() + 1;
        (number, self.staging.push(&self.codec, self.tail.end, number, kind, data))
    }

    pub(crate) fn skip_to(&mut self, number: u64) {
        self.staging.records += number.saturating_sub(self.last_number() + 1);
    }

    pub(crate) fn end_batch(&mut self) {
        self.staging.end_batch();
    }

    pub(crate) fn drop_staged(&mut self) {
        self.staging.clear();
    }

    /// Makes what is staged durable, and returns the point after it, if there was anything.
    pub(crate) fn commit(&mut self) -> Result<Option<Position>, Error> {
        self.check_poison()?;
        self.staging.end_batch();
        if self.staging.ended.is_empty() {
            return Ok(None);
        }
        let written = match self.append_staged() {
            Ok(written) => written,
            Err(error) => {
                // The truncation is synced, so that no crash brings back a batch that was reported
                // as failed.
                self.truncate()?;
                self.sync(self.tail.end)?;
                return Err(Error::io("write to the log", &error));
            }
        };
        if let Err(error) = self.sync(written.end) {
            // The system may go on showing bytes that it failed to write, and report success for
            // the next sync. If they can be cut off, the next process will not build on them.
            let _ = self.disk.truncate(self.tail.end);
            return Err(error);
        }
        self.tail = written;
        self.drop_staged();
        self.append_commit_marker();
        Ok(Some(written))
    }

    /// Starts an empty log with the same id, which will replace this one.
    pub(crate) fn draft(&self) -> Result<Log, Error> {
        let disk = self.disk.draft().map_err(|e| Error::io("start a new log", &e))?;
        Ok(Log::open(disk, self.id, None)?.0)
    }

    /// Replaces this log with a draft, which must have been committed. Returns the old log, whose room is
    /// freed when it is dropped. If another program is in the way, this log stays in use, unpoisoned.
    pub(crate) fn swap_in(&mut self, mut draft: Log) -> Result<Log, Error> {
        self.disk.make_way();
        draft.install().map_err(|e| match e.kind() {
            io::ErrorKind::ResourceBusy => Error::io("replace the log", &e),
            _ => self.poisoned(e.to_string()),
        })?;
        Ok(std::mem::replace(self, draft))
    }

    /// Renames this log, which must be a draft, over its original.
    pub(crate) fn install(&mut self) -> io::Result<()> {
        self.disk.install()
    }

    /// Reads a committed or staged record. `None` means that no such record is intact there.
    pub(crate) fn read(&self, at: Location) -> Result<Option<Record>, Error> {
        if at.size() > MAX_RECORD {
            return Ok(None);
        }
        let len = RECORD_HEADER_LEN + at.size();
        let record = match at.offset.checked_sub(self.tail.end) {
            Some(start) => usize::try_from(start)
                .ok()
                .and_then(|start| self.staging.bytes.get(start..))
                .and_then(|bytes| self.codec.parse_record(at.offset, bytes)),
            None if self.tail.end - at.offset < len as u64 => None,
            None => {
                self.codec.parse_record(at.offset, &recovery::read(&*self.disk, at.offset, len)?)
            }
        };
        Ok(record.filter(|record| record.location == at))
    }

    fn append_staged(&mut self) -> io::Result<Position> {
        let mut position = Position { number: self.last_number(), ..self.tail };
        for batch in &self.staging.ended {
            let (header, after) = self.header_after(position, batch.body_len, batch.digest);
            let len = BATCH_HEADER_LEN + batch.body_len as usize;
            let bytes = &mut self.staging.bytes[batch.start..][..len];
            bytes[..BATCH_HEADER_LEN].copy_from_slice(&header);
            self.disk.append(bytes)?;
            position = after;
        }
        Ok(position)
    }

    /// Records in the file that all of it is durable, so that damage to the last batch is not
    /// mistaken for a torn write. If the marker cannot be written, the next batch records the same.
    fn append_commit_marker(&mut self) {
        let (marker, after) = self.header_after(self.tail, 0, Digest::default().finish());
        if self.disk.append(&marker).is_ok() {
            self.tail = after;
        } else if self.disk.size().ok() != Some(self.tail.end) {
            // A failure here poisons later calls, but what was just synced stays durable.
            let _ = self.truncate();
        }
    }

    fn header_after(
        &self,
        position: Position,
        body_len: u32,
        digest: u64,
    ) -> ([u8; BATCH_HEADER_LEN], Position) {
        let header =
            BatchHeader { body_len, synced: self.synced, previous: position.check, digest };
        let (bytes, check) = self.codec.batch_header(position.end, header);
        let end = position.end + BATCH_HEADER_LEN as u64 + u64::from(body_len);
        (bytes, Position { batch: position.end, end, check, number: position.number })
    }

    /// After a failed sync the system may go on showing bytes that it did not write, and report success
    /// for the next sync. A commit cuts its bytes off. Those that an earlier process left may have been
    /// acknowledged, so they are written again instead, and the next sync has to cover them.
    fn write_again(&mut self, from: u64) -> io::Result<()> {
        let mut bytes = vec![0; (self.tail.end - from) as usize];
        self.disk.read_at(from, &mut bytes)?;
        self.disk.truncate(from)?;
        self.disk.append(&bytes)
    }

    /// Cuts off whatever follows the tail.
    fn truncate(&mut self) -> Result<(), Error> {
        let result = self.disk.truncate(self.tail.end);
        result.map_err(|e| self.poisoned(format!("an unfinished write cannot be removed: {e}")))
    }

    /// Syncs the file, which is `len` bytes long.
    fn sync(&mut self, len: u64) -> Result<(), Error> {
        self.disk.sync().map_err(|e| self.poisoned(e.to_string()))?;
        self.synced = len;
        Ok(())
    }

    fn poisoned(&mut self, reason: String) -> Error {
        self.poison.insert(Error::SyncFailed { reason }).clone()
    }
}

/// Returns the log's id and the size of the file. There is no id if the log's creation never
/// finished.
pub(crate) fn read_header(disk: &dyn Disk) -> Result<(Option<[u8; 32]>, u64), Error> {
    let size = disk.size().map_err(|e| Error::io("read the log", &e))?;
    let len = size.min((FILE_HEADER_LEN + BATCH_MAGIC.len()) as u64);
    Ok((format::parse_file_header(&recovery::read(disk, 0, len as usize)?)?, size))
}

/// Returns the log's id and the size of the file, which is given a header if it has none.
fn read_or_write_header(disk: &mut dyn Disk, fresh_id: [u8; 32]) -> Result<([u8; 32], u64), Error> {
    let (id, size) = read_header(disk)?;
    if let Some(id) = id {
        return Ok((id, size));
    }
    if size > 0 {
        disk.truncate(0).map_err(|e| Error::io("start the log", &e))?;
        tracing::warn!("the log's creation was never finished; starting it afresh");
    }
    disk.append(&format::file_header(&fresh_id)).map_err(|e| Error::io("start the log", &e))?;
    Ok((fresh_id, FILE_HEADER_LEN as u64))
}
