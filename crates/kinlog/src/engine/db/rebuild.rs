//! Builds the index again beside the one in use, and erases a group by also writing the log again
//! without its records. Each call does a slice, so that the node goes on with its other calls and its links.

use kinlog_core::GroupId;

use super::database::Db;
use super::rebuilder::Rebuilder;
use crate::engine::keys::Keys;
use crate::types::Error;

/// What a slice has come to.
pub(crate) enum Slice {
    /// About so many bytes are done, of so many.
    Partial(u64, u64),
    /// All is in place. If the old index was wrong, peers may have been told what is not so.
    Installed { old_index_was_wrong: bool },
}

/// Does the next slice of a rebuild that leaves out the `erased` group, or starts one. Nothing may be
/// staged. After an error it starts again from the beginning.
pub(crate) fn advance(
    db: &mut Db,
    keys: &mut Keys,
    erased: Option<GroupId>,
) -> Result<Slice, Error> {
    let mut rebuilder =
        db.rebuilder.take().map_or_else(|| Rebuilder::start(&db.store, erased), Ok)?;
    if !rebuilder.advance(&mut db.store, keys)? {
        let (done, total) = db.rebuilder.insert(rebuilder).progress();
        return Ok(Slice::Partial(done, total));
    }
    let counts = |db: &Db| -> Vec<(GroupId, u64)> {
        let kept = db.groups().filter(|group| Some(group.id()) != erased);
        kept.map(|group| (group.id(), group.entry_count())).collect()
    };
    let old_counts = counts(db);
    // Otherwise a crash could leave a group that has been erased looking as if it were lost.
    erased.into_iter().try_for_each(|id| db.tally.clear(id, &mut db.store))?;
    let memory = rebuilder.install(&mut db.store)?;
    db.memory.inboxes = std::mem::replace(&mut db.memory, memory).inboxes;
    if let Some(id) = erased {
        db.memory.inboxes.remove(&id);
        db.memory.changes.group_mut(id).membership = true;
        db.counters.rewrites += 1;
    }
    Ok(Slice::Installed { old_index_was_wrong: counts(db) != old_counts })
}

/// Drops a rebuild that is under way.
pub(crate) fn abandon(db: &mut Db) {
    db.rebuilder = None;
}
