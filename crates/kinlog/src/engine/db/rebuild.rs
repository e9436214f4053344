//! Builds the index again beside the one in use, and perhaps the log too: without one group's records, or
//! compacted. Each call does a slice, so that the node goes on with its other calls and its links.

use kinlog_core::GroupId;

pub(crate) use super::compactor::Reach;
use super::database::Db;
pub(crate) use super::rebuilder::Goal;
use super::rebuilder::Rebuilder;
use crate::engine::keys::Keys;
use crate::types::Error;

/// What a slice has come to.
pub(crate) enum Slice {
    /// About so many bytes are done, of so many.
    Partial(u64, u64),
    /// All is in place.
    Installed {
        /// If so, peers may have been told what is not so.
        old_index_was_wrong: bool,
        /// The groups whose message logs may have lost entries.
        shrunk: Vec<GroupId>,
    },
}

/// Does the next slice of a rebuild, or starts one in place of any that has another goal. Nothing may be
/// staged. After an error it starts again from the beginning.
pub(crate) fn advance(db: &mut Db, keys: &mut Keys, goal: Goal) -> Result<Slice, Error> {
    if db.rebuilder.as_ref().is_some_and(|rebuilder| !rebuilder.serves(db, goal)) {
        abandon(db);
    }
    let mut rebuilder = db.rebuilder.take().map_or_else(|| Rebuilder::start(db, goal), Ok)?;
    if !rebuilder.advance(db, keys)? {
        let (done, total) = db.rebuilder.insert(rebuilder).progress();
        return Ok(Slice::Partial(done, total));
    }
    let erased = if let Goal::Forget(id) = goal { Some(id) } else { None };
    let shrunk = rebuilder.shrinking();
    let changed = Vec::from_iter(shrunk.iter().copied().chain(erased));
    let counts = |db: &Db| -> Vec<(GroupId, u64)> {
        let kept = db.groups().filter(|group| changed.binary_search(&group.id()).is_err());
        kept.map(|group| (group.id(), group.entry_count())).collect()
    };
    let old_counts = counts(db);
    // Otherwise a crash could leave what has been removed looking as if it were lost.
    db.tally.clear(&changed, &mut db.store)?;
    let memory = rebuilder.install(&mut db.store)?;
    let mut old = std::mem::replace(&mut db.memory, memory);
    db.memory.inboxes = std::mem::take(&mut old.inboxes);
    db.store.clear_away(old);
    erased.iter().for_each(|id| _ = db.memory.inboxes.remove(id));
    db.counters.rewrites += u64::from(goal != Goal::Index);
    // The new keyrings have been opened over several turns, and may hold keys that were erased meanwhile.
    let expiring = db.groups().filter(|group| group.has_had_retention()).map(|group| group.id());
    for id in Vec::from_iter(expiring.chain(erased)) {
        db.memory.changes.group_mut(id).membership = true;
    }
    Ok(Slice::Installed { old_index_was_wrong: counts(db) != old_counts, shrunk })
}

/// The goal of the rebuild that is under way, if one is.
pub(crate) fn under_way(db: &Db) -> Option<Goal> {
    db.rebuilder.as_ref().map(Rebuilder::goal)
}

/// Drops a rebuild that is under way.
pub(crate) fn abandon(db: &mut Db) {
    db.rebuilder.take().into_iter().for_each(|rebuilder| db.store.clear_away(rebuilder));
}
