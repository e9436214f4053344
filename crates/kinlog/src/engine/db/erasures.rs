//! When the entries that have been erased are due to be destroyed.

use kinlog_core::GroupId;
use kinlog_core::retention::{DAY, HOUR};

use super::database::Db;
use super::tables::{ERASURES, PendingErasure};
use crate::types::Error;

/// Acts on what the last entry has changed about the end of a group's history.
pub(super) fn handle_entry(db: &mut Db, id: GroupId) -> Result<(), Error> {
    let Some(state) = db.memory.groups.get_mut(&id) else { return Ok(()) };
    let news = state.history.take_news();
    db.memory.changes.group_mut(id).history |= news.lacks || news.erased_bytes > 0;
    db.has_revived |= news.has_revived;
    if news.erased_bytes > 0 {
        let record = db.store.last_number();
        schedule(db, PendingErasure { record, bytes: news.erased_bytes })?;
    }
    Ok(())
}

/// Stages that some erased entries are destroyed in a day. That gives a revocation time to arrive, and
/// withdraw the `erase`.
pub(super) fn schedule(db: &mut Db, new: PendingErasure) -> Result<(), Error> {
    let due = db.now().saturating_add(DAY).div_ceil(HOUR).saturating_mul(HOUR);
    let old = db.get(ERASURES, &due)?.unwrap_or_default();
    let both = PendingErasure { record: old.record.max(new.record), bytes: old.bytes + new.bytes };
    db.set(ERASURES, &due, Some(&both)).map(drop)
}
