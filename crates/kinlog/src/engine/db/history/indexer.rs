//! Derives the rows about stubs and erased messages.

use kinlog_core::entry::{Body, Erased};
use kinlog_core::{Entry, LogBranch, LogTip, Published, cbor};
use kinlog_store::Store;
use serde::Serialize;

use super::erased::{ErasedRow, is_wholly_erased, target_of};
use super::lacks::{LackRow, is_unfilled};
use crate::engine::db::group::{GroupRef, GroupState};
use crate::engine::db::message_rows::MessageRow;
use crate::engine::db::rows::{self, Prefix, RowKey};
use crate::types::Error;

/// Changes the rows of one group.
pub(crate) struct Indexer<'a> {
    pub(crate) store: &'a mut Store,
    pub(in crate::engine::db) state: &'a mut GroupState,
}

/// An entry that an `erase` names.
pub(crate) struct Target {
    /// If the entry is held, the positions are only those that it has.
    pub(crate) named: Erased,
    /// It is there if it is held.
    pub(crate) held: Option<(Entry, MessageRow)>,
}

impl Indexer<'_> {
    /// Takes account of a message entry that has been applied.
    pub(crate) fn handle_message(&mut self, entry: &Entry) -> Result<(), Error> {
        let (group, header) = (self.group(), entry.header());
        let (log, is_last) =
            (group.log_of(&header.author), header.seq == group.message_height(&header.author));
        let may_touch_a_gap =
            log.has_gap_from(header.seq - 1) || (group.history().summary.has_stubs && !is_last);
        if entry.is_stub() || may_touch_a_gap || is_unfilled(group, entry)? {
            self.state.history.summary.has_stubs = true;
            self.update_lack(entry)?;
            for next in self.entries_joined_to(entry)? {
                self.update_lack(&next)?;
            }
        }
        if !entry.is_stub() {
            let group = self.group();
            let expires = group.expiry_of(header).map(|expiry| expiry.at);
            let is_own = header.author == group.keys().me();
            if is_wholly_erased(group, entry)? {
                self.state.history.handle_erased(entry.bytes().len());
            }
            self.state.history.summary.count(entry, expires, is_own);
        }
        Ok(())
    }

    /// Has an `erase` take effect or, if it no longer `shows`, takes that back. `record` is the number of the
    /// record that decides this. Returns the targets that it may erase, or might if they were held.
    pub(crate) fn handle_erase(
        &mut self,
        erase: &Entry,
        shows: bool,
        record: u64,
    ) -> Result<Vec<Target>, Error> {
        let published =
            Published::of(self.group().rules(), erase).filter(Published::is_of_format_2);
        let (Body::Erase(list), Some(published)) = (erase.body(), published) else {
            return Ok(Vec::new());
        };
        let only_of = (!published.is_as_admin()).then(|| published.person());
        let expires = self.group().expiry_of(erase.header()).map(|expiry| expiry.at);
        if !shows {
            self.state.history.handle_revived();
        }
        if only_of.is_none() {
            let log = LogTip { author: erase.header().author, tip: erase.tip() };
            let author = self.group().device(&log.author).ok_or_else(rows::bad_row)?;
            let key =
                RowKey::of_message(Prefix::AdminsErases, self.group().number(), author, log.tip);
            self.set(key.into_bytes(), shows.then_some(&log));
        }
        let mut targets = Vec::new();
        for named in list {
            let row = ErasedRow {
                record,
                only_of,
                expires,
                positions: named.positions.clone(),
                since: named.since,
            };
            self.state.history.summary.note_erase_of(named.entry);
            let held = target_of(self.group(), named)?;
            let entry = held.as_ref().map(|(entry, _)| entry);
            if entry.is_some_and(|it| !row.may_erase(self.group(), it)) {
                continue;
            }
            let was_whole = entry.map_or(Ok(false), |it| is_wholly_erased(self.group(), it))?;
            let key = row.key(self.group(), named, erase.id());
            self.set(key, shows.then_some(&row));
            match entry {
                Some(stub) if stub.is_stub() => self.update_lack(stub)?,
                Some(whole) if !was_whole && is_wholly_erased(self.group(), whole)? => {
                    self.state.history.handle_erased(whole.bytes().len());
                }
                _ => {}
            }
            let last =
                entry.and_then(|it| it.header().stamp).map_or(u16::MAX, |stamp| stamp.count - 1);
            let positions = named
                .positions
                .iter()
                .filter(|it| it.0 <= last)
                .map(|&(from, to)| (from, to.min(last)));
            let named = Erased { positions: positions.collect(), ..*named };
            targets.extend((held.is_some() || only_of.is_none()).then_some(Target { named, held }));
        }
        Ok(targets)
    }

    fn update_lack(&mut self, entry: &Entry) -> Result<(), Error> {
        let key = LackRow::key(self.group(), entry)?;
        self.set(key, LackRow::of(self.group(), entry)?.as_ref());
        self.state.history.handle_lacks_changed();
        Ok(())
    }

    /// The entries after the gaps that this one has filled.
    fn entries_joined_to(&self, entry: &Entry) -> Result<Vec<Entry>, Error> {
        let (group, header) = (self.group(), entry.header());
        let author = group.device(&header.author).ok_or_else(rows::bad_row)?;
        let joined = group.log_of(&header.author).joined_to(entry.tip());
        joined
            .map(|branch| group.message_at(LogBranch { author, branch }, header.seq + 1))
            .collect()
    }

    fn set(&mut self, key: Vec<u8>, row: Option<&impl Serialize>) {
        match row {
            Some(row) => self.store.put(key, cbor::encode(row)),
            None => self.store.delete(key),
        }
    }

    fn group(&self) -> GroupRef<'_> {
        self.state.view(self.store)
    }
}
