//! Builds a sound log from what is left of a damaged one.
//!
//! An entry that is intact, but has lost some of its past, is kept as an *orphan*: it is stored, and
//! not applied. For example, if an author's fifth message is destroyed, the sixth becomes an orphan. It
//! is adopted once a peer has sent the fifth again, so it survives even if no peer ever had it.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::entry::Verifier;
use kinlog_core::{Entry, EntryId, GroupId};
use kinlog_store::{Record, Scavenger};

use super::confirmation::Confirmation;
use super::database::Db;
use super::group::GroupRef;
use super::history::is_unfilled;
use super::loss;
use super::memory::index_orphan;
use super::receive::receive_waiting;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord, ORPHAN_RECORD};
use super::rows::{self, Prefix, RowKey};
use super::tables::OWNER;
use crate::engine::keys::Keys;
use crate::types::{Error, Salvaged};

/// How many records, and how many bytes of them, are verified and committed at a time.
const CHUNK_RECORDS: usize = 1024;
const CHUNK_BYTES: usize = 4 << 20;

/// Fills a new database from a damaged log. Records keep their numbers, so cursors stay good.
pub(crate) fn salvage(
    db: &mut Db,
    keys: &mut Keys,
    old: &mut Scavenger,
) -> Result<Salvaged, Error> {
    let mut salvaged = Salvaged::default();
    let verifier = Verifier::default();
    // Without the old log's id no checksum can be checked, so only signed entries can be trusted.
    let has_checksums = old.id().is_some();
    // A log that was salvaged before may have an entry twice: as an orphan, and as adopted.
    let mut orphans = BTreeMap::new();
    loop {
        let records = next_chunk(old)?;
        if records.is_empty() {
            break;
        }
        let is_entry = |record: &Record| matches!(record.kind, ENTRY_RECORD | ORPHAN_RECORD);
        let raw = records.iter().filter(|record| is_entry(record));
        let mut entries =
            verifier.verify(raw.map(|record| record.data.clone()).collect()).into_iter();
        for record in records {
            db.store.skip_to(record.number);
            match is_entry(&record).then(|| entries.next()).flatten() {
                Some(Ok(entry)) => salvage_entry(db, keys, &entry, &mut orphans)?,
                None if has_checksums && record.kind == LOCAL_RECORD => {
                    salvage_local(db, &record.data)?
                }
                // A later release may know this kind.
                None if has_checksums => _ = db.store.stage(record.kind, &record.data),
                _ => salvaged.damaged_bytes += record.data.len() as u64,
            }
        }
        db.commit()?;
        db.checkpoint()?;
    }
    salvaged.damaged_bytes += old.skipped();
    salvaged.kept = db.groups().map(GroupRef::entry_count).sum();
    salvaged.waiting = orphans.len() as u64;
    // Nothing says whose records the damaged bytes were.
    let held = db.groups().map(|group| group.id());
    for id in held.chain(orphans.into_values()).collect::<BTreeSet<GroupId>>() {
        loss::set_in_doubt(db, id, true)?;
    }
    loss::revoke_invitations(db, |_, _| true)?;
    db.commit().map(|()| salvaged)
}

/// Ingests the orphans whose past has come back, and the entries from peers that waited for those. Returns
/// the groups that still have orphans, and so are known to lack entries.
pub(crate) fn adopt_orphans(db: &mut Db, keys: &mut Keys) -> Result<BTreeSet<GroupId>, Error> {
    // After a second salvage an orphan may come before one that is in its past, so this goes round
    // until it adopts no more.
    loop {
        let before = db.store.last_number();
        let mut lacking = BTreeSet::new();
        for (key, location) in RowKey::new(Prefix::Orphans).rows(&db.store)? {
            let entry = db.entry_at(rows::decode_location(&location)?)?;
            if holds(db, &entry)? || adopt(db, keys, &entry)? {
                db.store.delete(key);
            } else {
                lacking.insert(entry.group());
            }
            // There may be more than one batch can hold, and any prefix of them is a sound state.
            db.end_batch();
        }
        if db.store.last_number() == before {
            return Ok(lacking);
        }
    }
}

/// Says whether the orphan is now held. One that a peer has sent too is left to the inbox.
fn adopt(db: &mut Db, keys: &mut Keys, entry: &Entry) -> Result<bool, Error> {
    let id = entry.group();
    let is_in_inbox = db.memory.inboxes.get(&id).is_some_and(|inbox| inbox.contains(&entry.id()));
    if is_in_inbox || db.ingest(keys, entry, false)?.is_err() {
        return Ok(false);
    }
    if let Some(inbox) = db.memory.inboxes.get_mut(&id) {
        inbox.handle_applied(entry.id());
        receive_waiting(db, keys, id)?;
    }
    Ok(true)
}

fn next_chunk(old: &mut Scavenger) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    let mut bytes = 0;
    while records.len() < CHUNK_RECORDS
        && bytes < CHUNK_BYTES
        && let Some(record) = old.next_record()?
    {
        bytes += record.data.len();
        records.push(record);
    }
    Ok(records)
}

fn salvage_entry(
    db: &mut Db,
    keys: &mut Keys,
    entry: &Entry,
    orphans: &mut BTreeMap<EntryId, GroupId>,
) -> Result<(), Error> {
    if holds(db, entry)? {
        return Ok(());
    }
    if db.ingest(keys, entry, false)?.is_ok() {
        orphans.remove(&entry.id());
    } else if orphans.insert(entry.id(), entry.group()).is_none() {
        let (number, location) = db.store.stage(ORPHAN_RECORD, entry.bytes());
        index_orphan(&mut db.store, number, location);
    }
    Ok(())
}

/// Keeps a local record, unless it confirms entries that were lost.
fn salvage_local(db: &mut Db, data: &[u8]) -> Result<(), Error> {
    let Ok(record) = LocalRecord::decode(data) else { return Ok(()) };
    if record.table == OWNER.number {
        return OWNER.value_in(&record).map_or(Ok(()), |owner| db.check_owner(owner));
    }
    if record.table == Confirmation::TABLE {
        let Ok(Some((id, confirmation))) = Confirmation::in_record(&record) else { return Ok(()) };
        if !db.memory.groups.get(&id).is_some_and(|state| state.can_confirm(&confirmation)) {
            return Ok(());
        }
    }
    db.stage_local(data)
}

fn holds(db: &Db, entry: &Entry) -> Result<bool, Error> {
    let Some(group) = db.find(entry.group()) else { return Ok(false) };
    let brings_a_payload = !entry.is_stub() && is_unfilled(group, entry)?;
    Ok(!brings_a_payload && group.holds(entry, &group.message_index())?)
}
