//! Builds the index again beside the one in use, and perhaps the log too: without one group's records, or
//! compacted. Each call does a slice, so that the node goes on with its other calls and its links.

use kinlog_core::GroupId;

use super::compactor::Compactor;
use super::database::Db;
use super::garbage::may_shrink;
use super::history::Endings;
use super::rebuilder::Rebuilder;
pub(crate) use super::rebuilder::{Goal, Reach};
use super::tables::ERASURES;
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
    // A compaction starts again if something that it may have removed is wanted after all.
    let is_outdated = std::mem::take(&mut db.has_revived) && matches!(goal, Goal::Compact(_));
    if is_outdated || under_way(db) != Some(goal) {
        abandon(db);
    }
    let mut rebuilder = db.rebuilder.take().map_or_else(|| start(db, goal), Ok)?;
    let now = db.now();
    if !rebuilder.advance((&mut db.store, &db.memory), keys, now)? {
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
    erased.into_iter().for_each(|id| db.memory.changes.group_mut(id).membership = true);
    Ok(Slice::Installed { old_index_was_wrong: counts(db) != old_counts, shrunk })
}

/// The goal of the rebuild that is under way, if one is.
pub(crate) fn under_way(db: &Db) -> Option<Goal> {
    db.rebuilder.as_ref().map(Rebuilder::goal)
}

/// Drops a rebuild that is under way.
pub(crate) fn abandon(db: &mut Db) {
    if let Some(rebuilder) = db.rebuilder.take() {
        db.store.clear_away(rebuilder);
    }
}

fn start(db: &Db, goal: Goal) -> Result<Rebuilder, Error> {
    let Goal::Compact(Reach { ended_by, is_urgent }) = goal else {
        return Rebuilder::start(&db.store, goal, None);
    };
    let last_record = db.store.last_number();
    let due = db.list(ERASURES)?.into_iter().filter(|&(due, _)| Some(due) <= ended_by);
    let erases_up_to = match is_urgent && ended_by.is_some() {
        true => last_record,
        false => due.map(|(_, erased)| erased.record).max().unwrap_or(0),
    };
    let shrinking = db.groups().filter(|&group| may_shrink(db, group)).map(|group| group.id());
    let groups = shrinking
        .filter_map(|id| Some((id, Endings { now: ended_by?, keep: db.keep(id), erases_up_to })));
    Rebuilder::start(&db.store, goal, Some(Compactor::new(groups, last_record, erases_up_to)))
}
