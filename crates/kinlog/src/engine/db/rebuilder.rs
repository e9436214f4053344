//! A new index, and perhaps a new log with fewer records, that catches up with the store a slice at a time.
//!
//! For example, a message that is published halfway through goes to the old log, and a later slice copies
//! it. The records that remain keep their numbers, so their events keep their cursors.

use kinlog_core::{GroupId, UnverifiedEntry};
use kinlog_store::{Rebuild, Record, Store};

use super::compactor::{Compactor, Live};
use super::load::{load_tables, replay_batch};
use super::memory::Memory;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord, ORPHAN_RECORD};
use super::tables::{LAST_FORGET, is_about_group};
use crate::engine::keys::Keys;
use crate::types::Error;

/// How much of the log one slice covers, besides what has been written since the last.
const SLICE_BYTES: u64 = 256 << 10;

/// What a rebuild is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    /// Only the index is built again.
    Index,
    /// The new log has none of this group's records.
    Forget(GroupId),
    Compact(Reach),
}

/// How far a compaction goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reach {
    /// What had ended by this time goes. With none, no entry does.
    pub(crate) ended_by: Option<u64>,
    /// Whether erased entries go before they have waited a day.
    pub(crate) is_urgent: bool,
}

/// A rebuild that is under way. Nothing may be staged during any of its calls.
pub(super) struct Rebuilder {
    draft: Rebuild,
    goal: Goal,
    compactor: Option<Compactor>,
    /// The state that follows from as much of the log as the draft has covered.
    memory: Memory,
    /// How much of the old log the slices have covered, and how long that was at the last one.
    covered: u64,
    log_bytes: u64,
    /// Whether the new index has failed once, and has been started again.
    has_failed: bool,
}

impl Rebuilder {
    /// There is a `compactor` if the goal calls for one.
    pub(super) fn start(
        store: &Store,
        goal: Goal,
        compactor: Option<Compactor>,
    ) -> Result<Self, Error> {
        let draft =
            if goal == Goal::Index { Rebuild::of_index(store) } else { Rebuild::of_log(store)? };
        let (memory, log_bytes) = (Memory::default(), store.extent().1);
        Ok(Self { draft, goal, compactor, memory, covered: 0, log_bytes, has_failed: false })
    }

    pub(super) fn goal(&self) -> Goal {
        self.goal
    }

    /// The groups whose message logs may lose entries, in order.
    pub(super) fn shrinking(&self) -> Vec<GroupId> {
        self.compactor.as_ref().map_or_else(Vec::new, Compactor::groups)
    }

    /// About how many bytes are done, of how many.
    pub(super) fn progress(&self) -> (u64, u64) {
        (self.covered.min(self.log_bytes), self.log_bytes)
    }

    /// Does one slice, and says whether that has caught up. It must then be installed at once.
    pub(super) fn advance(
        &mut self,
        (store, memory): (&mut Store, &Memory),
        keys: &mut Keys,
        now: u64,
    ) -> Result<bool, Error> {
        let log_bytes = store.extent().1;
        let budget = SLICE_BYTES + log_bytes - std::mem::replace(&mut self.log_bytes, log_bytes);
        self.covered += budget;
        let rewrite = |record: Record| match (&mut self.compactor, self.goal) {
            (Some(compactor), _) => compactor.rewrite(Live { store, memory }, record),
            (None, Goal::Forget(id)) if belongs_to(&record, id) => Ok(None),
            (None, _) => Ok(Some(record.data)),
        };
        let is_copied = self.draft.copy(store, budget, rewrite)?;
        if !(self.replay(store, keys, budget)? && is_copied) {
            return Ok(false);
        }
        let last = match &self.compactor {
            Some(compactor) => compactor.last_records(Live { store, memory }, now),
            None => vec![LAST_FORGET.record(&(), Some(&store.last_number()))],
        };
        self.draft.append(store, LOCAL_RECORD, last.iter().map(LocalRecord::encode))?;
        while !self.replay(store, keys, u64::MAX)? {}
        Ok(true)
    }

    /// Puts the new index and log in place, and returns the state that goes with them.
    pub(super) fn install(self, store: &mut Store) -> Result<Memory, Error> {
        Ok(self.draft.install(store).map(|()| self.memory)?)
    }

    /// Indexes about `budget` more bytes of the log, and says whether that was all. An index that fails,
    /// as on a full disk, gets one more chance.
    fn replay(&mut self, store: &mut Store, keys: &mut Keys, budget: u64) -> Result<bool, Error> {
        let Self { draft, memory, has_failed, .. } = self;
        draft.preview(store, |store| match replay_some(memory, store, keys, budget) {
            Err(error) if error.index_fault().is_some() && !*has_failed => {
                (*memory, *has_failed) = (Memory::default(), true);
                Ok(store.reset_index().map(|()| false)?)
            }
            outcome => outcome,
        })
    }
}

fn replay_some(
    memory: &mut Memory,
    store: &mut Store,
    keys: &mut Keys,
    budget: u64,
) -> Result<bool, Error> {
    let until = store.extent().0.saturating_add(budget);
    let mut has_ended = false;
    while !has_ended && store.extent().0 < until {
        has_ended = !replay_batch(memory, store, keys)?;
    }
    if has_ended {
        load_tables(memory, store)?;
    }
    // Small checkpoints keep each slice short.
    memory.checkpoint(store).map(|()| has_ended)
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
