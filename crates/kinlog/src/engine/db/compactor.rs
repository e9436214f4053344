//! Decides what becomes of each record in a compaction.
//!
//! | Record | Becomes |
//! |---|---|
//! | A message entry that has ended | A stub if it is the last of its run, and otherwise nothing |
//! | A local record that a later one has superseded | Nothing |
//! | A confirmation in a group whose branches may change | One that names entries, or nothing if those have gone |
//! | Any other | Itself |

use std::collections::{BTreeMap, HashSet, VecDeque};

use kinlog_core::entry::{Kind, Tip};
use kinlog_core::retention::DAY;
use kinlog_core::{BranchNo, Entry, GroupId, LogBranch};
use kinlog_store::{Record, Store};

use super::confirmation::Confirmation;
use super::group::{GroupRef, GroupState};
use super::history::{Endings, may_remove};
use super::memory::Memory;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord, ORPHAN_RECORD};
use super::rows::{self, RowKey};
use super::tables::{ERASURES, LAST_COMPACTION, LAST_REMOVAL, MESSAGES_GONE, PendingErasure};
use crate::types::Error;

/// The database that is being compacted, as it is at one slice.
#[derive(Clone, Copy)]
pub(super) struct Live<'a> {
    pub(super) store: &'a Store,
    pub(super) memory: &'a Memory,
}

/// One compaction.
pub(super) struct Compactor {
    groups: BTreeMap<GroupId, Shrinking>,
    /// The number of the log's last record at the start. Later local records are all kept.
    last_record: u64,
    /// The number of the last record whose `erase` counts.
    erases_up_to: u64,
    /// The keys of the local rows for which a record has been kept.
    kept_rows: HashSet<Vec<u8>>,
    /// Whether an entry has gone, or has lost its payload.
    has_removed: bool,
}

/// A group that may lose entries.
struct Shrinking {
    endings: Endings,
    /// How many messages have lost their payloads.
    messages_gone: u64,
    /// On each branch, the own entries that have been kept, and that no record so far has confirmed.
    unconfirmed: BTreeMap<BranchNo, VecDeque<Tip>>,
}

enum Fate {
    Kept,
    Stub,
    Removed,
}

impl<'a> Live<'a> {
    fn find(self, id: GroupId) -> Option<GroupRef<'a>> {
        self.memory.groups.get(&id).map(|state| state.view(self.store))
    }

    fn group(self, id: GroupId) -> Result<GroupRef<'a>, Error> {
        self.find(id).ok_or_else(rows::bad_row)
    }
}

impl Compactor {
    /// Starts on a log whose last record has this number. Each of the groups loses what has ended by its own
    /// measure, in which `erase`s count up to the record `erases_up_to`.
    pub(super) fn new(
        groups: impl Iterator<Item = (GroupId, Endings)>,
        last_record: u64,
        erases_up_to: u64,
    ) -> Self {
        let shrinking = |(id, endings)| {
            (id, Shrinking { endings, messages_gone: 0, unconfirmed: BTreeMap::new() })
        };
        Self {
            groups: groups.map(shrinking).collect(),
            last_record,
            erases_up_to,
            kept_rows: HashSet::new(),
            has_removed: false,
        }
    }

    /// The groups whose message logs may have changed.
    pub(super) fn groups(&self) -> Vec<GroupId> {
        self.groups.keys().copied().collect()
    }

    /// The data that a record has in the new log, if it is there.
    pub(super) fn rewrite(
        &mut self,
        db: Live<'_>,
        record: Record,
    ) -> Result<Option<Vec<u8>>, Error> {
        match record.kind {
            ENTRY_RECORD => self.rewrite_entry(db, record.data),
            LOCAL_RECORD => self.rewrite_local(db, record),
            ORPHAN_RECORD => Ok(self.is_awaited(db, &record.data)?.then_some(record.data)),
            _ => Ok(Some(record.data)),
        }
    }

    /// The records that end the new log.
    pub(super) fn last_records(&self, db: Live<'_>, now: u64) -> Vec<LocalRecord> {
        let shrunk = self.groups.iter().filter(|(_, group)| group.messages_gone > 0);
        let gone = shrunk.map(|(id, group)| {
            MESSAGES_GONE.record(id, Some(&(self.last_record, group.messages_gone)))
        });
        let mut records = Vec::from_iter(gone);
        let record = db.store.last_number();
        records.extend(self.has_removed.then(|| LAST_REMOVAL.record(&(), Some(&record))));
        // The rows that it has dropped may have stood for erasures in a group that it has left alone.
        let is_left = |(id, state): (_, &GroupState)| {
            state.history.summary.has_erases() && !self.groups.contains_key(id)
        };
        if self.erases_up_to > 0 && db.memory.groups.iter().any(is_left) {
            records.push(
                ERASURES
                    .record(&now.saturating_add(DAY), Some(&PendingErasure { record, bytes: 0 })),
            );
        }
        records.push(LAST_COMPACTION.record(&(), Some(&now)));
        records
    }

    fn rewrite_entry(&mut self, db: Live<'_>, data: Vec<u8>) -> Result<Option<Vec<u8>>, Error> {
        if self.groups.is_empty() {
            return Ok(Some(data));
        }
        let entry = rows::decode_entry(data)?;
        let header = entry.header();
        let (Some(shrinking), Some(stamp)) = (self.groups.get_mut(&entry.group()), header.stamp)
        else {
            return Ok(Some(entry.bytes().to_vec()));
        };
        let group = db.group(entry.group())?;
        let place = group.find_message(&header.author, entry.tip(), &group.message_index())?;
        let place = place.ok_or_else(rows::bad_row)?;
        let fate = shrinking.fate(group, &entry, place)?;
        let loses_payload = !matches!(fate, Fate::Kept) && !entry.is_stub();
        self.has_removed |= loses_payload || matches!(fate, Fate::Removed);
        if loses_payload && header.kind != Kind::ERASE {
            shrinking.messages_gone += u64::from(stamp.count);
        }
        if header.author == group.keys().me() && !matches!(fate, Fate::Removed) {
            let kept = shrinking.unconfirmed.entry(place.branch).or_default();
            kept.extend(
                kept.back().is_none_or(|last| last.seq < header.seq).then_some(entry.tip()),
            );
        }
        Ok(match fate {
            Fate::Kept => Some(entry.bytes().to_vec()),
            Fate::Stub => Some(entry.stub_bytes()),
            Fate::Removed => None,
        })
    }

    fn rewrite_local(&mut self, db: Live<'_>, record: Record) -> Result<Option<Vec<u8>>, Error> {
        let local = LocalRecord::decode(&record.data)?;
        // Confirmations have events, so a later one does not supersede them.
        if let Some((id, confirmation)) = Confirmation::in_record(&local)? {
            let group = db.group(id)?;
            let (me, hash) = (group.keys().me(), confirmation.hash(&record.data));
            let (shrinking, extent) = match (self.groups.get_mut(&id), confirmation) {
                (Some(it), Confirmation::Messages(extent)) => (it, extent),
                (Some(it), Confirmation::Tips(_, tips)) => {
                    (it, group.extent(&me, &tips, &group.message_index())?)
                }
                _ => return Ok(Some(record.data)),
            };
            let tips = shrinking.confirm(&extent);
            return Ok(
                (!tips.is_empty()).then(|| Confirmation::record_of_tips(id, hash, &tips).encode())
            );
        }
        if ERASURES.value_in(&local).is_some_and(|erased| erased.record <= self.erases_up_to) {
            return Ok(None);
        }
        let key = RowKey::local(local.table, &local.key).into_bytes();
        let is_kept = record.number > self.last_record
            || (local.value.is_some()
                && db.store.get(&key)?.as_ref() == local.value.as_deref()
                && self.kept_rows.insert(key));
        Ok(is_kept.then_some(record.data))
    }

    /// Whether a salvaged entry still waits for its past, and has not ended meanwhile.
    fn is_awaited(&self, db: Live<'_>, data: &[u8]) -> Result<bool, Error> {
        let entry = rows::decode_entry(data.to_vec())?;
        let Some(group) = db.find(entry.group()) else { return Ok(true) };
        let endings =
            self.groups.get(&entry.group()).filter(|_| entry.is_message()).map(|it| it.endings);
        let has_ended = endings.map(|it| it.since(group, &entry)).transpose()?.flatten().is_some();
        Ok(!has_ended && !group.holds(&entry, &group.message_index())?)
    }
}

impl Shrinking {
    fn fate(&self, group: GroupRef<'_>, entry: &Entry, place: LogBranch) -> Result<Fate, Error> {
        if self.since(group, entry, place)?.is_none() {
            return Ok(Fate::Kept);
        }
        let (log, seq) = (group.log_of(&entry.header().author), entry.header().seq);
        let branch = &group.branches(place.author)[place.branch.index()];
        let along = (seq < branch.tip.seq).then_some(place.branch);
        let mut next =
            along.into_iter().chain(log.branching_from(entry.tip(), place.branch)).peekable();
        let mut is_removed = (next.peek().is_some() || log.is_superseded(branch))
            && may_remove(group, entry, Some(0));
        for branch in next {
            let place = LogBranch { branch, ..place };
            let next = group.message_at(place, seq + 1)?;
            is_removed &= may_remove(group, entry, self.since(group, &next, place)?);
        }
        Ok(if is_removed { Fate::Removed } else { Fate::Stub })
    }

    /// As [`Endings::since`], but an own entry is not dropped for its age until it is confirmed.
    fn since(
        &self,
        group: GroupRef<'_>,
        entry: &Entry,
        place: LogBranch,
    ) -> Result<Option<u64>, Error> {
        let header = entry.header();
        let confirmed = group.confirmed_messages().get(place.branch.index());
        let is_droppable =
            header.author != group.keys().me() || entry.is_stub() || confirmed >= Some(&header.seq);
        Endings { keep: self.endings.keep.filter(|_| is_droppable), ..self.endings }
            .since(group, entry)
    }

    /// Takes the kept entries that an extent confirms, and returns the last of each run of them.
    fn confirm(&mut self, extent: &[u64]) -> Vec<Tip> {
        let mut tips: Vec<Tip> = Vec::new();
        for (branch, kept) in &mut self.unconfirmed {
            let (last, earlier_branches) =
                (extent.get(branch.index()).copied().unwrap_or(0), tips.len());
            while let Some(tip) = kept.pop_front_if(|tip| tip.seq <= last) {
                if tips[earlier_branches..].last().is_some_and(|before| before.seq + 1 == tip.seq) {
                    tips.pop();
                }
                tips.push(tip);
            }
        }
        tips
    }
}
