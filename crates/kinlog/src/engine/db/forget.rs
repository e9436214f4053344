//! Erases a group, by writing the log again without its records.
//!
//! The records that remain keep their numbers, so other groups' events keep their cursors.

use kinlog_core::{GroupId, UnverifiedEntry};
use kinlog_store::Record;

use super::database::Db;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord, ORPHAN_RECORD};
use super::tables::{LAST_FORGET, is_about_group};
use crate::types::{Error, Task};

/// Replaces the log, durably. Nothing may be staged, and the database must be reloaded afterwards.
pub(crate) fn forget(db: &mut Db, id: GroupId) -> Result<(), Error> {
    let meter = db.progress.begin(Task::Forget);
    let (_, log_bytes) = db.store.extent();
    let keep = |record: &Record| {
        meter.show(record.location.offset(), log_bytes);
        !belongs_to(record, id)
    };
    let last = LAST_FORGET.record(&(), Some(&db.store.last_number()));
    db.store.rewrite(keep, (LOCAL_RECORD, &last.encode()))?;
    db.counters.rewrites += 1;
    Ok(())
}

/// A record that this release cannot read belongs to no group, and so is kept.
fn belongs_to(record: &Record, id: GroupId) -> bool {
    match record.kind {
        ENTRY_RECORD | ORPHAN_RECORD => {
            UnverifiedEntry::decode(record.data.clone()).is_ok_and(|entry| entry.group() == id)
        }
        LOCAL_RECORD => {
            LocalRecord::decode(&record.data).is_ok_and(|local| is_about_group(&local, id))
        }
        _ => false,
    }
}
