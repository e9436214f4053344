//! The stubs of a group, and which of them the node wants filled.
//!
//! A stub is accounted for if it is older than the node keeps. It also is if it has expired or been erased, and
//! that says the same of every entry in the gap before it. For example, a newcomer is served the stub of entry
//! 90, which has expired and outlasts all before it, and so asks nobody for 1 to 89.

use std::collections::BTreeMap;
use std::sync::Arc;

use kinlog_core::entry::{Kind, Tip};
use kinlog_core::messages::{Expiry, Horizon};
use kinlog_core::retention::Retention;
use kinlog_core::sync::Lack;
use kinlog_core::{Entry, EntryId, IdentityId, LogTip, limits};
use serde::{Deserialize, Serialize};

use super::erased::Erasure;
use crate::engine::db::group::GroupRef;
use crate::engine::db::rows::{self, Prefix, RowKey};
use crate::types::Error;

/// What is needed of a stub in order to tell whether it is wanted.
#[derive(Serialize, Deserialize)]
pub(super) struct StubRow {
    stub: LogTip,
    prev: Option<EntryId>,
    /// When it was written. An `erase` has no age, since it is kept for as long as it lasts.
    written: Option<u64>,
    expiry: Option<Expiry>,
    /// If it is erased, the sequence number after which all up to it are.
    erased_since: Option<u64>,
}

/// The stubs that are wanted, for as long as the time is within a range.
#[derive(Clone)]
pub(crate) struct Lacks {
    pub(crate) stubs: Arc<[Lack]>,
    keep: Option<Retention>,
    valid: std::ops::Range<u64>,
}

impl StubRow {
    pub(super) fn key(group: GroupRef<'_>, entry: &Entry) -> Result<Vec<u8>, Error> {
        let author = group.device(&entry.header().author).ok_or_else(rows::bad_row)?;
        Ok(RowKey::of_message(Prefix::Stubs, group.number(), author, entry.tip()).into_bytes())
    }

    /// The row of an entry that is held. An erased stub with no gap before it needs none, and those can be many.
    pub(super) fn of(group: GroupRef<'_>, entry: &Entry) -> Result<Option<Self>, Error> {
        let header = entry.header();
        let row = Self {
            stub: LogTip { author: header.author, tip: entry.tip() },
            prev: header.prev,
            written: (header.kind != Kind::ERASE).then_some(header.time),
            expiry: group.expiry_of(header),
            erased_since: Erasure::of(group, entry)?.whole_since(header.seq),
        };
        let is_needed = entry.is_stub() && (row.erased_since.is_none() || row.has_gap(group)?);
        Ok(is_needed.then_some(row))
    }

    fn prev(&self) -> Option<Tip> {
        self.prev.map(|id| Tip { seq: self.stub.tip.seq - 1, id })
    }

    fn has_gap(&self, group: GroupRef<'_>) -> Result<bool, Error> {
        let Some(prev) = self.prev() else { return Ok(false) };
        Ok(group.find_message(&self.stub.author, prev, &group.message_index())?.is_none())
    }

    fn lack(&self, group: GroupRef<'_>, now: u64) -> Result<Option<Lack>, Error> {
        let LogTip { author, tip } = self.stub;
        let expired_since =
            self.expiry.filter(|expiry| expiry.at <= now).map(|expiry| expiry.since);
        let ended_since = expired_since.into_iter().chain(self.erased_since).min();
        let gaps = group.gaps(&author);
        if ended_since.is_some_and(|since| !gaps.lacks(since)) {
            return Ok(None);
        }
        let has_gap = self.has_gap(group)?;
        let place =
            group.find_message(&author, tip, &group.message_index())?.ok_or_else(rows::bad_row)?;
        let is_wanted = ended_since.is_none() || (has_gap && !gaps.supersede(place.branch));
        Ok(is_wanted.then(|| Lack { stub: self.stub, prev: self.prev().filter(|_| !has_gap) }))
    }
}

impl Lacks {
    /// What a node that keeps so much lacks at this time.
    pub(crate) fn of(
        group: GroupRef<'_>,
        keep: Option<Retention>,
        now: u64,
    ) -> Result<Self, Error> {
        let mut known = group.history().lacks.borrow_mut();
        match &*known {
            Some(lacks) if lacks.keep == keep && lacks.valid.contains(&now) => Ok(lacks.clone()),
            _ => Ok(known.insert(Self::find(group, keep, now)?).clone()),
        }
    }

    /// What to tell peers.
    pub(crate) fn horizon(&self) -> Horizon {
        let stubs = self.stubs.iter().map(|lack| (lack.stub.author, lack.stub.tip.seq));
        let highest: BTreeMap<IdentityId, u64> = stubs.collect();
        Horizon { keep: self.keep, lacking: highest.into_iter().take(limits::WANT_LOGS).collect() }
    }

    /// The stubs of each log come in the order of their sequence numbers.
    fn find(group: GroupRef<'_>, keep: Option<Retention>, now: u64) -> Result<Self, Error> {
        let (mut stubs, mut until) = (Vec::new(), u64::MAX);
        let all = RowKey::of_group(Prefix::Stubs, group.number());
        let stored =
            if group.history().summary.has_stubs { all.rows(group.store())? } else { Vec::new() };
        for (_, row) in stored {
            let row: StubRow = rows::decode(&row)?;
            let dropped = row.written.zip(keep).map(|(time, keep)| time.saturating_add(keep.0 + 1));
            if dropped.is_none_or(|at| now < at)
                && let Some(lack) = row.lack(group, now)?
            {
                stubs.push(lack);
                let ends = row.expiry.map(|expiry| expiry.at).into_iter().chain(dropped);
                until = ends.filter(|&at| at > now).fold(until, u64::min);
            }
        }
        Ok(Self { stubs: stubs.into(), keep, valid: now..until })
    }
}

/// Whether an entry is held only as a stub, which may be wanted.
pub(in crate::engine::db) fn is_unfilled(
    group: GroupRef<'_>,
    entry: &Entry,
) -> Result<bool, Error> {
    let may_be =
        group.history().summary.has_stubs && group.device(&entry.header().author).is_some();
    Ok(may_be && entry.is_message() && group.store().get(&StubRow::key(group, entry)?)?.is_some())
}
