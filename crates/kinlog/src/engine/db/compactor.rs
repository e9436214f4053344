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
use kinlog_core::{BranchNo, Entry, GroupId, LogBranch, Span};
use kinlog_store::Record;

use super::confirmation::Confirmation;
use super::database::Db;
use super::group::GroupRef;
use super::history::{Endings, may_remove};
use super::loss;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord, ORPHAN_RECORD};
use super::rows::{self, RowKey};
use super::tables::{ERASURES, LAST_COMPACTION, MESSAGES_GONE};
use crate::types::Error;

/// How far a compaction goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reach {
    /// What had ended by this time goes. With none, no entry does.
    pub(crate) ended_by: Option<u64>,
    /// Whether erased entries go before they have waited a day.
    pub(crate) is_urgent: bool,
}

/// One compaction. It reads the database as that is at each slice.
pub(super) struct Compactor {
    groups: BTreeMap<GroupId, Shrinking>,
    /// The number of the log's last record at the start. Later local records are all kept.
    last_record: u64,
    /// The number of the last record whose `erase` counts.
    erases_up_to: u64,
    /// The keys of the local rows for which a record has been kept.
    kept_rows: HashSet<Vec<u8>>,
    revivals: u64,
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

impl Compactor {
    pub(super) fn start(db: &Db, Reach { ended_by, is_urgent }: Reach) -> Result<Self, Error> {
        let last_record = db.store.last_number();
        let is_due = |due: u64| ended_by.is_some_and(|now| is_urgent || due <= now);
        let pending = db.list(ERASURES)?.into_iter().filter(|&(due, _)| is_due(due));
        let erases_up_to = match is_urgent && ended_by.is_some() {
            true => last_record,
            false => pending.map(|(_, erased)| erased.record).max().unwrap_or(0),
        };
        let shrinking = |group: GroupRef<'_>| {
            let endings = Endings { now: ended_by?, keep: db.keep(group.id()), erases_up_to };
            let state = Shrinking { endings, messages_gone: 0, unconfirmed: BTreeMap::new() };
            may_shrink(db, group).then_some((group.id(), state))
        };
        let (groups, revivals) =
            (db.groups().filter_map(shrinking).collect(), db.counters.revivals);
        Ok(Self { groups, last_record, erases_up_to, kept_rows: HashSet::new(), revivals })
    }

    /// Whether something that it may have removed is wanted after all, so that it must start again.
    pub(super) fn is_outdated(&self, db: &Db) -> bool {
        self.revivals != db.counters.revivals
    }

    /// The groups whose message logs may have changed.
    pub(super) fn groups(&self) -> Vec<GroupId> {
        self.groups.keys().copied().collect()
    }

    /// The data that a record has in the new log, if it is there.
    pub(super) fn rewrite(&mut self, db: &Db, record: Record) -> Result<Option<Vec<u8>>, Error> {
        match record.kind {
            ENTRY_RECORD => self.rewrite_entry(db, record.data),
            LOCAL_RECORD => self.rewrite_local(db, record),
            ORPHAN_RECORD => Ok(self.is_awaited(db, &record.data)?.then_some(record.data)),
            _ => Ok(Some(record.data)),
        }
    }

    /// The records that end the new log.
    pub(super) fn last_records(&self, db: &Db) -> Vec<LocalRecord> {
        let shrunk = self.groups.iter().filter(|(_, group)| group.messages_gone > 0);
        let gone = shrunk.map(|(id, group)| {
            MESSAGES_GONE.record(id, Some(&(self.last_record, group.messages_gone)))
        });
        gone.chain([LAST_COMPACTION.record(&(), Some(&db.now()))]).collect()
    }

    fn rewrite_entry(&mut self, db: &Db, data: Vec<u8>) -> Result<Option<Vec<u8>>, Error> {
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
        if !matches!(fate, Fate::Kept) && !entry.is_stub() && header.kind != Kind::ERASE {
            shrinking.messages_gone += u64::from(stamp.count);
        }
        if header.author == db.me() && !matches!(fate, Fate::Removed) {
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

    fn rewrite_local(&mut self, db: &Db, record: Record) -> Result<Option<Vec<u8>>, Error> {
        let local = LocalRecord::decode(&record.data)?;
        // Confirmations have events, so a later one does not supersede them.
        if let Some((id, confirmation)) = Confirmation::in_record(&local)? {
            let (group, me) = (db.group(id)?, db.me());
            let (shrinking, extent) = match (self.groups.get_mut(&id), confirmation) {
                (Some(it), Confirmation::Messages(extent)) => (it, extent),
                (Some(it), Confirmation::Tips(tips)) => {
                    (it, group.extent(&me, &tips, &group.message_index())?)
                }
                _ => return Ok(Some(record.data)),
            };
            let tips = shrinking.confirm(&extent);
            return Ok((!tips.is_empty()).then(|| Confirmation::record_of_tips(id, &tips).encode()));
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
    fn is_awaited(&self, db: &Db, data: &[u8]) -> Result<bool, Error> {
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
        let header = entry.header();
        let mut next_since = group.gaps(&header.author).supersede(place.branch).then_some(0);
        let branch = &group.branches(place.author)[place.branch.index()];
        if header.seq < branch.tip.seq {
            let next = Span { place, first: header.seq + 1, last: header.seq + 1 };
            group.message_index().walk_rows(next, &mut |_, row| {
                let next = rows::decode_entry(group.store().read(row.location)?.data)?;
                next_since = self.since(group, &next, place)?;
                Ok(false)
            })?;
        }
        Ok(if may_remove(group, entry, next_since) { Fate::Removed } else { Fate::Stub })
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

/// Whether a compaction may remove entries of a group. One that has lost some is left as it is, since its
/// tally must go on saying how many it had.
pub(super) fn may_shrink(db: &Db, group: GroupRef<'_>) -> bool {
    db.endings(group.id()).apply_to(group) && !loss::is_incomplete(db, group.id())
}
