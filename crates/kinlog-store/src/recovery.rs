//! Reads batches back with every check, and tells a torn tail from damage.
//!
//! Each batch header records how much of the file had been synced when it was written. A batch that
//! fails its checks is *damaged* if a later header says that it had been synced, and opening the
//! log then fails. Otherwise it is a *torn tail*, a write that a crash interrupted and that no
//! caller was told had succeeded, and it is cut off.
//!
//! For example, take a log of batch A, a commit marker and batch B. A bad byte in A is damage,
//! because the marker was written after A was synced. A bad byte in B is a torn tail.

use crate::format::{BATCH_HEADER_LEN, BatchHeader, Codec, Digest, RECORD_HEADER_LEN};
use crate::watermark::Position;
use crate::{Disk, Error, Record};

/// How much is read at a time in the search for a batch header beyond damage.
const SEARCH_WINDOW: u64 = 64 << 10;
const HEADER_LEN: u64 = BATCH_HEADER_LEN as u64;
const BROKEN_CHAIN: &str = "a batch does not follow from the one before";

/// A batch that passed its checks. A commit marker is a batch with no records.
pub(crate) struct Batch {
    pub(crate) records: Vec<Record>,
    pub(crate) after: Position,
    previous: u64,
}

/// Where the intact part of a log ends.
pub(crate) struct Tail {
    pub(crate) position: Position,
    /// Whether the log ends with a commit marker, or is empty and so needs none.
    pub(crate) has_commit_marker: bool,
    /// How much of the file is known to be durable. The rest may be only in the system's cache.
    pub(crate) durable: u64,
}

/// Reads the first `size` bytes of a log.
pub(crate) struct Reader<'a> {
    pub(crate) disk: &'a dyn Disk,
    pub(crate) codec: &'a Codec,
    pub(crate) size: u64,
}

impl Reader<'_> {
    /// Checks everything after `from`, and stops short of a torn tail.
    pub(crate) fn find_tail(&self, from: Position) -> Result<Tail, Error> {
        let has_commit_marker = from == Position::START;
        let mut tail = Tail { position: from, has_commit_marker, durable: from.end };
        while tail.position.end < self.size {
            match self.batch_after(tail.position) {
                Ok(batch) => {
                    let has_commit_marker = batch.records.is_empty();
                    let durable = if has_commit_marker { tail.position.end } else { tail.durable };
                    tail = Tail { position: batch.after, has_commit_marker, durable };
                }
                Err(Error::Damaged { .. }) if !self.was_durable(tail.position.end)? => break,
                Err(error) => return Err(error),
            }
        }
        Ok(tail)
    }

    /// Whether `position` is a point in this log, and not in a copy that has diverged. It costs one
    /// read.
    pub(crate) fn holds(&self, position: Position) -> Result<bool, Error> {
        if position == Position::START {
            return Ok(true);
        }
        Ok(self.header_at(position.batch)?.is_some_and(|(header, check)| {
            let end = position.batch + HEADER_LEN + u64::from(header.body_len);
            check == position.check && end == position.end && end <= self.size
        }))
    }

    /// Reads the batch that follows `position`, and checks that it continues from there.
    pub(crate) fn batch_after(&self, position: Position) -> Result<Batch, Error> {
        let batch = self.batch_at(position.end, position.number)?;
        if batch.previous != position.check {
            return damaged(position.end, BROKEN_CHAIN);
        }
        Ok(batch)
    }

    /// Fails if the batch header after `position` is intact, but is not chained to `position`.
    pub(crate) fn check_chain(&self, position: Position) -> Result<(), Error> {
        match self.header_at(position.end)? {
            Some((next, _)) if next.previous != position.check => {
                damaged(position.end, BROKEN_CHAIN)
            }
            _ => Ok(()),
        }
    }

    /// Reads the batch at `start`, whose records must have numbers above `number`.
    pub(crate) fn batch_at(&self, start: u64, mut number: u64) -> Result<Batch, Error> {
        let Some((header, check)) = self.header_at(start)? else {
            return damaged(start, "a batch header fails its check");
        };
        let body_start = start + HEADER_LEN;
        let end = body_start + u64::from(header.body_len);
        if end > self.size {
            return damaged(start, "a batch runs past the end of the file");
        }
        let body = read(self.disk, body_start, header.body_len as usize)?;

        let mut records = Vec::new();
        let mut digest = Digest::default();
        let mut at = 0;
        while at < body.len() {
            let offset = body_start + at as u64;
            let Some(record) = self.codec.parse_record(offset, &body[at..]) else {
                return damaged(offset, "a record fails its checksum");
            };
            // The highest number is refused so that there is always a next one.
            if record.number <= number || record.number == u64::MAX {
                return damaged(offset, "a record's number is out of order");
            }
            number = record.number;
            digest.add(&body[at..]);
            at += RECORD_HEADER_LEN + record.data.len();
            records.push(record);
        }
        if digest.finish() != header.digest {
            return damaged(start, "a batch holds records that are not its own");
        }
        let after = Position { batch: start, end, check, number };
        Ok(Batch { records, after, previous: header.previous })
    }

    fn header_at(&self, offset: u64) -> Result<Option<(BatchHeader, u64)>, Error> {
        if self.size.saturating_sub(offset) < HEADER_LEN {
            return Ok(None);
        }
        let mut bytes = [0; BATCH_HEADER_LEN];
        self.disk.read_at(offset, &mut bytes).map_err(|e| Error::io("read the log", &e))?;
        Ok(self.codec.parse_batch_header(offset, &bytes))
    }

    /// Whether a later batch header says that the batch at `offset` had been synced.
    ///
    /// No length can be trusted past damage, so every offset is tried.
    fn was_durable(&self, offset: u64) -> Result<bool, Error> {
        for start in (offset..self.size).step_by(SEARCH_WINDOW as usize) {
            // Windows overlap, so that a header across the border is seen whole.
            let len = (self.size - start).min(SEARCH_WINDOW + HEADER_LEN - 1);
            let window = read(self.disk, start, len as usize)?;
            let mut headers = (start..)
                .zip(window.array_windows())
                .filter_map(|(at, bytes)| self.codec.parse_batch_header(at, bytes));
            if headers.any(|(header, _)| header.synced > offset) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Reads `len` bytes, which the caller knows to lie within the file.
pub(crate) fn read(disk: &dyn Disk, offset: u64, len: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; len];
    disk.read_at(offset, &mut bytes).map_err(|e| Error::io("read the log", &e))?;
    Ok(bytes)
}

fn damaged<T>(offset: u64, reason: &'static str) -> Result<T, Error> {
    Err(Error::Damaged { offset, reason })
}
