//! The node's whole log, record by record, for checking it.

use kinlog_store::Record;

use super::page::PAGE_BYTES;
use crate::engine::db::Db;
use crate::types::Error;

/// Some consecutive committed records, whose checksums have been checked.
pub(crate) struct LogPage {
    pub(crate) records: Vec<Record>,
    /// The offset at which they start, or 0 if they are the first.
    pub(crate) offset: u64,
    pub(crate) log_bytes: u64,
    /// Where the next page starts, if there is one.
    pub(crate) next: Option<LogOffset>,
}

/// An offset in one version of the log.
#[derive(Clone, Copy)]
pub(crate) struct LogOffset {
    rewrites: u64,
    offset: u64,
}

/// The page at an offset, or the first. It is also the first if the log has been replaced meanwhile.
pub(crate) fn next_page(db: &Db, from: Option<LogOffset>) -> Result<LogPage, Error> {
    let rewrites = db.rewrites();
    let mut from = from.filter(|from| from.rewrites == rewrites).map(|from| from.offset);
    let offset = from.unwrap_or(0);
    let mut records = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some((batch, next)) = db.store().read_batch(from.take())?
    {
        bytes += batch.iter().map(|record| record.data.len()).sum::<usize>();
        records.extend(batch);
        from = Some(next);
    }
    let next = from.map(|offset| LogOffset { rewrites, offset });
    Ok(LogPage { records, offset, log_bytes: db.store().extent().1, next })
}
