//! The faults of the database: what keeps it from doing its job, for as long as that lasts.

use std::time::Duration;

use kinlog_core::retention::HOUR;
use kinlog_core::{GroupId, cbor};

use super::database::Db;
use super::rows::{Prefix, RowKey};
use super::{loss, room};
use crate::types::{Error, Fault, Metrics, StorageError};

pub(crate) fn faults(db: &Db) -> Vec<Fault> {
    let lost = loss::incomplete(db).into_iter().map(|group| Fault::EntriesLost { group });
    let limited = db.quota.limited().map(|group| Fault::OverQuota { group });
    let failure = db
        .failure
        .clone()
        .or(db.memory.damaged_at.map(StorageError::damage_at))
        .map(Fault::Storage);
    let keyless = without_key(db).map(|group| Fault::KeyLost { group });
    let clock = db.clock_ahead.map(|millis| Fault::ClockOff {
        by: Duration::from_millis(millis.unsigned_abs()),
        ahead: millis > 0,
    });
    failure
        .into_iter()
        .chain(db.space.fault())
        .chain(lost)
        .chain(limited)
        .chain(keyless)
        .chain(clock)
        .collect()
}

/// The groups in which this node must write a reset.
pub(crate) fn without_key(db: &Db) -> impl Iterator<Item = GroupId> {
    db.groups().filter(|group| group.needs_reset()).map(|group| group.id())
}

/// Fills in the figures about faults and room.
pub(crate) fn report(db: &Db, metrics: &mut Metrics) {
    metrics.replicated_bytes = room::replicated_bytes(db);
    for fault in faults(db) {
        match fault {
            Fault::EntriesLost { .. } => metrics.incomplete_groups += 1,
            Fault::DiskFull { .. } => metrics.disk_full = true,
            Fault::OverQuota { .. } => metrics.over_quota = true,
            Fault::KeyLost { .. } => metrics.groups_with_key_lost += 1,
            Fault::ClockOff { .. } => metrics.clock_off = true,
            Fault::Storage(_) => metrics.storage_failed = true,
        }
    }
}

/// Notes the time by most peers' clocks if that contradicts this node's, and otherwise that it does not.
pub(crate) fn set_clock_fault(db: &mut Db, peers_time: Option<u64>) {
    let ahead = peers_time.map(|theirs| (db.now() as i64).saturating_sub_unsigned(theirs));
    if let (None, Some(millis)) = (std::mem::replace(&mut db.clock_ahead, ahead), ahead) {
        tracing::warn!(
            hours_ahead = millis / HOUR as i64,
            "this clock is far from most peers': nothing is destroyed until it is set right"
        );
    }
}

/// Notes an error as a lasting fault, if it shows that the log cannot be read or written.
pub(crate) fn note_failure(db: &mut Db, error: &Error) {
    if let Error::Storage(error) = error
        && (error.io_kind().is_some() || error.damaged_at().is_some())
        && db.failure.replace(error.clone()).is_none()
    {
        tracing::warn!(%error, "the log has failed");
    }
}

/// Notes in the index that a check has found damage, which the next opener would not read far enough back
/// to see. The log is left as it is. Nothing may be staged.
pub(crate) fn record_damage(db: &mut Db, offset: u64) -> Result<(), Error> {
    db.memory.damaged_at = Some(offset);
    db.store.put(RowKey::new(Prefix::Damage).into_bytes(), cbor::encode(&offset));
    db.checkpoint()
}

/// All of the log has been read, and is sound.
pub(crate) fn clear_failure(db: &mut Db) {
    db.failure = None;
}
