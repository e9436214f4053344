//! Decides when a running node compacts its log.
//!
//! It does so once a quarter of the log is garbage, which costs at most three bytes of writing for each byte
//! that it frees. An eighth is enough if that is the log's own overhead, which in a chat settles at a sixth
//! and would otherwise never go. Whatever has ended must also go when it is too small for either.
//! Those compactions write at most [`DAILY_BYTES`] a day, so a log of 100 MB gets one every three days.

use kinlog_core::retention::{DAY, HOUR, Retention};

use super::database::Db;
use super::group::GroupRef;
use super::loss;
use super::tables::{ERASURES, LAST_COMPACTION};
use crate::types::Error;

/// Less garbage than this is never worth a compaction for its size.
const LEAST_BYTES: u64 = 256 << 10;
const DAILY_BYTES: u64 = 32 << 20;

/// What a compaction would remove.
pub(crate) struct Garbage {
    /// About how much, and no more than there is.
    bytes: u64,
    /// The part of that which is superseded local records, or the framing of commits.
    overhead: u64,
    log_bytes: u64,
    /// Whether some of it has been there for too long, whatever its size.
    is_overdue: bool,
}

impl Garbage {
    /// Counts what had ended by a time, if there is one, and the log's overhead.
    pub(crate) fn of(db: &Db, ended_by: Option<u64>) -> Result<Self, Error> {
        let (now, log_bytes) = (ended_by.unwrap_or(0), db.store.extent().1);
        let overhead = db.memory.overhead_bytes;
        let mut garbage = Self { bytes: overhead, overhead, log_bytes, is_overdue: false };
        for (due, erased) in db.list(ERASURES)? {
            garbage.bytes += if due <= now { erased.bytes } else { 0 };
            garbage.is_overdue |= due <= now;
        }
        for group in db.groups().filter(|&group| may_shrink(db, group)) {
            let (summary, keep) = (&group.history().summary, db.keep(group.id()));
            let with_own = group.unconfirmed_messages().is_empty();
            let dropped_by = |time: u64| {
                keep.map_or(0, |keep| summary.bytes_before(time.saturating_sub(keep.0), with_own))
            };
            garbage.bytes += dropped_by(now).max(summary.expired_bytes(now));
            let period_ago =
                |limit: Option<Retention>| now.saturating_sub(limit.map_or(DAY, Retention::period));
            garbage.is_overdue |= summary.expired_bytes(period_ago(group.retention()))
                + dropped_by(period_ago(keep))
                > 0;
        }
        let pause = (log_bytes.saturating_mul(DAY / HOUR) / DAILY_BYTES).max(1) * HOUR;
        garbage.is_overdue &=
            db.get(LAST_COMPACTION, &())?.is_none_or(|last| last.abs_diff(db.now()) >= pause);
        Ok(garbage)
    }

    pub(crate) fn is_worth_a_compaction(&self) -> bool {
        let is_much = self.bytes >= self.log_bytes / 4 || self.overhead >= self.log_bytes / 8;
        self.is_overdue || (is_much && self.bytes >= LEAST_BYTES)
    }
}

/// Stages that the erasures which were dated by a clock that has since been put back wait only a day from now.
pub(crate) fn redate_erasures(db: &mut Db) -> Result<(), Error> {
    let latest = db.now().saturating_add(DAY + HOUR);
    for (due, erased) in db.list(ERASURES)?.into_iter().filter(|&(due, _)| due > latest) {
        db.set(ERASURES, &due, None)?;
        db.schedule_erasure(erased)?;
    }
    Ok(())
}

/// Whether a compaction may remove entries of a group. One that has lost some is left as it is, since its
/// tally must go on saying how many it had.
pub(super) fn may_shrink(db: &Db, group: GroupRef<'_>) -> bool {
    db.endings(group.id()).apply_to(group) && !loss::is_incomplete(db, group.id())
}
