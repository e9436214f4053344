//! Loads the state in memory: from the index up to its last checkpoint, and from the log beyond that.

use kinlog_core::UnverifiedEntry;
use kinlog_store::{Record, Store};

use super::confirmation::Confirmation;
use super::events::EventLog;
use super::group::{GroupState, Origin, Summary};
use super::memory::{Memory, index_orphan};
use super::records::{ENTRY_RECORD, LOCAL_RECORD, ORPHAN_RECORD};
use super::rows::{self, LAYOUT, Prefix, Root, RowKey};
use super::tables::{ACCOUNT, IN_DOUBT, JOIN_REQUESTS, KEEP, OFFERS};
use crate::engine::keys::Keys;
use crate::types::{Error, EventPosition, Reporter, Task};

/// Replaying less of the log than this is too quick to be worth a progress report.
const REPORTED_BYTES: u64 = 256 << 10;

/// Loads from a store in which nothing is staged. If the error blames the index, reset that and load
/// again.
pub(super) fn load(
    store: &mut Store,
    keys: &mut Keys,
    progress: &Reporter,
) -> Result<Memory, Error> {
    let mut memory = load_checkpoint(store, keys)?;
    let (start, end) = store.extent();
    let meter = (end - start >= REPORTED_BYTES).then(|| progress.begin(Task::Rebuild));
    while replay_batch(&mut memory, store, keys)? {
        meter.iter().for_each(|meter| meter.show(store.extent().0 - start, end - start));
    }
    load_tables(&mut memory, store)?;
    Ok(memory)
}

/// Indexes the next batch of the log, and says whether there was one.
pub(super) fn replay_batch(
    memory: &mut Memory,
    store: &mut Store,
    keys: &mut Keys,
) -> Result<bool, Error> {
    let Some(batch) = store.next_unindexed()? else { return Ok(false) };
    for record in batch {
        replay(memory, store, keys, record)?;
    }
    memory.checkpoint_if_due(store).map(|()| true)
}

/// Copies the tables that are kept in memory. The whole log must have been indexed.
pub(super) fn load_tables(memory: &mut Memory, store: &Store) -> Result<(), Error> {
    memory.offers = OFFERS.scan(store, &[])?.into_iter().collect();
    memory.account = ACCOUNT.get(store, &())?;
    memory.requests = JOIN_REQUESTS.scan(store, &[])?.into_iter().collect();
    memory.in_doubt = IN_DOUBT.scan(store, &[])?.into_iter().map(|(id, ())| id).collect();
    memory.keeps = KEEP.scan(store, &[])?.into_iter().collect();
    // What a replay finds was news when it was first stored.
    memory.groups.values_mut().for_each(|state| _ = state.history.take_news());
    let damage = store.get(RowKey::new(Prefix::Damage).as_bytes())?;
    memory.damaged_at = damage.map(|offset| rows::decode(&offset)).transpose()?;
    Ok(())
}

fn load_checkpoint(store: &Store, keys: &mut Keys) -> Result<Memory, Error> {
    let summaries = RowKey::new(Prefix::Group).rows(store)?;
    let root = match store.get(RowKey::new(Prefix::Root).as_bytes())? {
        Some(root) => rows::decode(&root)?,
        None => Root {
            layout: LAYOUT,
            groups: 0,
            last_event: EventPosition::default(),
            overhead_bytes: 0,
        },
    };
    if root.layout != LAYOUT || root.groups != summaries.len() {
        return Err(Error::index("it is incomplete, or from another release"));
    }
    let mut memory = Memory {
        events: EventLog::resume(root.last_event),
        overhead_bytes: root.overhead_bytes,
        ..Memory::default()
    };
    for (number, (_, summary)) in (0..).zip(summaries) {
        let summary: Summary = rows::decode(&summary)?;
        memory.groups.insert(summary.id, GroupState::load(store, keys, number, summary)?);
    }
    // The events of these confirmations are in the index already.
    for (id, confirmation) in Confirmation::stored(store, None)? {
        let state = memory.groups.get_mut(&id).ok_or_else(rows::bad_row)?;
        if let Confirmation::Exclusion(exclusion) = confirmation {
            state.confirm_exclusion(exclusion);
        }
    }
    Ok(memory)
}

fn replay(
    memory: &mut Memory,
    store: &mut Store,
    keys: &mut Keys,
    record: Record,
) -> Result<(), Error> {
    let Record { number, kind, data, location } = record;
    let unusable = |why| Error::index(format!("record {number}: {why}"));
    match kind {
        ENTRY_RECORD => {
            let entry = UnverifiedEntry::decode(data).map_err(unusable)?.assume_verified();
            let applied = memory.apply(store, keys.me(), &entry, Origin::Log)?.map_err(unusable)?;
            memory.index_entry(store, keys, &entry, &applied, (number, location))?;
        }
        LOCAL_RECORD => memory.index_local(store, number, &data)?,
        ORPHAN_RECORD => index_orphan(store, number, location),
        // A release that adds a kind which older ones must not skip raises the log's version.
        _ => {}
    }
    Ok(())
}
