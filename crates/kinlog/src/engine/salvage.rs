//! Builds a sound log from what is left of a damaged one.
//!
//! An entry that is intact but has lost some of its past is kept as an *orphan*: stored, but not
//! held. It is taken once peers have refilled that past, so even what no peer ever had comes back.

use std::collections::BTreeSet;

use kinlog_core::entry::Verifier;
use kinlog_core::invitation::Issued;
use kinlog_core::{Entry, EntryId, IdentityId, InvitationId};
use kinlog_store::{Direction, Location, Record, Scavenger};

use super::local::LocalRecord;
use super::rows::{self, GroupShelf, Key, Prefix};
use super::{ENTRY_RECORD, Engine, Held, LOCAL_RECORD, ORPHAN_RECORD, Table};
use crate::{Error, Salvaged};

/// Records that are verified, and committed, at a time.
const CHUNK_RECORDS: usize = 1024;
const CHUNK_BYTES: usize = 4 << 20;

impl Engine {
    /// Fills this engine's new log. Records keep their numbers, so cursors keep their places.
    pub(crate) fn salvage(&mut self, old: &mut Scavenger) -> Result<Salvaged, Error> {
        let (mut salvaged, verifier, checked) =
            (Salvaged::default(), Verifier::default(), old.id().is_some());
        // A log that was salvaged before may have an entry both as an orphan and as held.
        let mut waiting = BTreeSet::new();
        loop {
            let (mut records, mut bytes) = (Vec::new(), 0);
            while records.len() < CHUNK_RECORDS && bytes < CHUNK_BYTES {
                let Some(record) = old.next_record()? else { break };
                bytes += record.data.len();
                records.push(record);
            }
            if records.is_empty() {
                break;
            }
            let is_entry = |record: &Record| matches!(record.kind, ENTRY_RECORD | ORPHAN_RECORD);
            let raw =
                records.iter().filter(|record| is_entry(record)).map(|record| record.data.clone());
            let mut entries = verifier.verify(raw.collect()).into_iter();
            for record in records {
                self.store.skip_to(record.number);
                match is_entry(&record).then(|| entries.next()).flatten() {
                    Some(Ok(entry)) => self.salvage_entry(&entry, &mut waiting)?,
                    None if checked && record.kind == LOCAL_RECORD => {
                        self.salvage_local(&record.data)?
                    }
                    // A later release may know this kind.
                    None if checked => drop(self.store.stage(record.kind, &record.data)),
                    _ => salvaged.damaged_bytes += record.data.len() as u64,
                }
            }
            self.commit()?;
            self.checkpoint()?;
        }
        salvaged.damaged_bytes += old.skipped();
        salvaged.kept = self.groups.values().map(Held::entries).sum();
        salvaged.waiting = waiting.len() as u64;
        // The record of a use, or of a revocation, may be among what was lost.
        for (id, _) in
            self.locals_by_id::<_, Issued, _>(Table::Invitations, &[], InvitationId::from_bytes)?
        {
            self.revoke(id)?;
        }
        self.commit().map(|()| salvaged)
    }

    /// Takes the orphans whose past has come back.
    pub(crate) fn adopt_orphans(&mut self) -> Result<(), Error> {
        // After a second salvage, an orphan may come before another that is in its past.
        loop {
            let before = self.store.last_number();
            self.adopt_in_order()?;
            if self.store.last_number() == before {
                return Ok(());
            }
        }
    }

    fn adopt_in_order(&mut self) -> Result<(), Error> {
        for (key, location) in Key::new(Prefix::Orphans).rows(&self.store)? {
            let entry = self.entry_at(rows::decode_location(&location)?)?;
            if self.holds(&entry)? || self.take(&entry, false)?.is_ok() {
                self.store.delete(key);
            }
            // Any prefix of them is a sound state, and there may be more than one batch can hold.
            self.store.end_batch();
        }
        Ok(())
    }

    pub(super) fn has_orphans(&self) -> bool {
        let all = Key::new(Prefix::Orphans);
        self.store
            .scan(&all.0, &all.end(), Direction::Forward, 1)
            .is_ok_and(|rows| !rows.is_empty())
    }

    pub(super) fn index_orphan(&mut self, number: u64, location: Location) {
        self.store.put(
            Key::new(Prefix::Orphans).bytes(&number.to_be_bytes()).0,
            location.to_bytes().to_vec(),
        );
    }

    fn salvage_entry(
        &mut self,
        entry: &Entry,
        waiting: &mut BTreeSet<EntryId>,
    ) -> Result<(), Error> {
        if self.holds(entry)? {
            return Ok(());
        }
        if self.take(entry, false)?.is_ok() {
            waiting.remove(&entry.id());
        } else if waiting.insert(entry.id()) {
            let (number, location) = self.store.stage(ORPHAN_RECORD, entry.bytes());
            self.index_orphan(number, location);
        }
        Ok(())
    }

    fn salvage_local(&mut self, data: &[u8]) -> Result<(), Error> {
        let Ok((table, key, value)) = rows::decode(data).map(LocalRecord::into_parts) else {
            return Ok(());
        };
        if table == Table::Owner as u8 {
            let owner = value.and_then(|value| rows::decode::<IdentityId>(&value).ok());
            return owner.map_or(Ok(()), |owner| self.check_owner(owner));
        }
        if table != Table::Confirmed as u8
            || value.is_some_and(|value| self.can_confirm(&key, &value))
        {
            let (number, _) = self.store.stage(LOCAL_RECORD, data);
            self.absorb_local(number, data)?;
        }
        Ok(())
    }

    fn holds(&self, entry: &Entry) -> Result<bool, Error> {
        let Some(held) = self.groups.get(&entry.group()) else { return Ok(false) };
        Ok(held.group.holds(entry, &GroupShelf::new(&self.store, held.number))?)
    }
}
