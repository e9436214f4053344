//! What the node wants of a group, though it holds later entries: payloads, and the contents of gaps.
//!
//! It wants nothing of an entry that is older than it keeps, nor of the gap before that. A gap is also accounted
//! for if the entry after it has expired, or an admin has erased it, and that says the same of the gap. For
//! example, a newcomer is served the stub of entry 90, which has expired and outlasts all before it, and so
//! asks nobody for 1 to 89.

use std::collections::BTreeMap;

use kinlog_core::entry::{Kind, Tip};
use kinlog_core::messages::{Expiry, Horizon};
use kinlog_core::retention::Retention;
use kinlog_core::sync::Lack;
use kinlog_core::{Entry, LogBranch, LogTip, limits};
use kinlog_store::Direction;
use serde::{Deserialize, Serialize};

use super::erased::Erasure;
use crate::engine::db::group::GroupRef;
use crate::engine::db::history_state::Lacks;
use crate::engine::db::rows::{self, Prefix, RowKey};
use crate::types::Error;

/// About how many rows of one log are looked at, lowest first. A member can publish any number of stubs.
const LOG_ROWS: usize = 1024;

/// What is needed of a stub, or of an entry after a gap, in order to tell whether anything is wanted.
#[derive(Serialize, Deserialize)]
pub(super) struct LackRow {
    entry: LogTip,
    prev: Option<Tip>,
    /// Whether it is a stub, and has not been erased.
    lacks_payload: bool,
    /// When it was written. An `erase` has no age, since it is kept for as long as it lasts.
    written: Option<u64>,
    expiry: Option<Expiry>,
}

impl LackRow {
    pub(super) fn key(group: GroupRef<'_>, entry: &Entry) -> Result<Vec<u8>, Error> {
        let author = group.device(&entry.header().author).ok_or_else(rows::bad_row)?;
        Ok(RowKey::of_message(Prefix::Lacks, group.number(), author, entry.tip()).into_bytes())
    }

    /// The row of an entry that is held, unless nothing can be wanted of it.
    pub(super) fn of(group: GroupRef<'_>, entry: &Entry) -> Result<Option<Self>, Error> {
        let header = entry.header();
        let erased_since = Erasure::of(group, entry)?.whole_since(header.seq);
        let row = Self {
            entry: LogTip { author: header.author, tip: entry.tip() },
            prev: header.prev.map(|id| Tip { seq: header.seq - 1, id }),
            lacks_payload: entry.is_stub() && erased_since.is_none(),
            written: (header.kind != Kind::ERASE).then_some(header.time),
            expiry: group.expiry_of(header),
        };
        let ends_an_erased_run = erased_since.is_some_and(|since| since + 1 < header.seq);
        let is_needed = row.lacks_payload || (!ends_an_erased_run && row.has_gap(group)?);
        Ok(is_needed.then_some(row))
    }

    fn has_gap(&self, group: GroupRef<'_>) -> Result<bool, Error> {
        let Some(prev) = self.prev else { return Ok(false) };
        Ok(group.find_message(&self.entry.author, prev, &group.message_index())?.is_none())
    }

    /// What is wanted of it, with the highest sequence number that this concerns.
    fn lack(&self, group: GroupRef<'_>, now: u64) -> Result<Option<(Lack, u64)>, Error> {
        let LogTip { author, tip } = self.entry;
        let (log, expired) = (group.log_of(&author), self.expiry.filter(|expiry| expiry.at <= now));
        let is_held = |since| {
            group.find_message(&author, since, &group.message_index()).map(|it| it.is_some())
        };
        if expired.map_or(Ok(false), |expiry| expiry.since.map_or(Ok(true), is_held))? {
            return Ok(None);
        }
        let (wants_payload, has_gap) =
            (self.lacks_payload && expired.is_none(), self.has_gap(group)?);
        let place = group.find_message(&author, tip, &group.message_index())?;
        let LogBranch { author: device, branch } = place.ok_or_else(rows::bad_row)?;
        let wants_gap = has_gap && !log.is_superseded(&group.branches(device)[branch.index()]);
        let lack = Lack { entry: self.entry, prev: self.prev.filter(|_| !has_gap) };
        Ok((wants_payload || wants_gap).then_some((lack, tip.seq - u64::from(!wants_payload))))
    }
}

/// What a node that keeps so much lacks at this time.
pub(in crate::engine::db) fn lacks(
    group: GroupRef<'_>,
    keep: Option<Retention>,
    now: u64,
) -> Result<Lacks, Error> {
    let mut known = group.history().lacks.borrow_mut();
    match &*known {
        Some(lacks) if lacks.horizon.keep == keep && lacks.valid.contains(&now) => {
            Ok(lacks.clone())
        }
        _ => Ok(known.insert(find(group, keep, now)?).clone()),
    }
}

/// Whether a message entry is held only as a stub, which has not been erased.
pub(in crate::engine::db) fn is_unfilled(
    group: GroupRef<'_>,
    entry: &Entry,
) -> Result<bool, Error> {
    if !(group.history().summary.has_stubs && entry.is_message())
        || group.device(&entry.header().author).is_none()
    {
        return Ok(false);
    }
    let row = group.store().get(&LackRow::key(group, entry)?)?;
    row.map_or(Ok(false), |row| Ok(rows::decode::<LackRow>(&row)?.lacks_payload))
}

/// The rows of each log come in the order of their sequence numbers.
fn find(group: GroupRef<'_>, keep: Option<Retention>, now: u64) -> Result<Lacks, Error> {
    let (mut entries, mut highest, mut until) = (Vec::new(), BTreeMap::new(), u64::MAX);
    for (row, is_cut_short) in first_rows(group)? {
        let dropped = row.written.zip(keep).map(|(time, keep)| time.saturating_add(keep.0 + 1));
        if dropped.is_none_or(|at| now < at)
            && let Some((lack, seq)) = row.lack(group, now)?
        {
            entries.push(lack);
            highest.insert(lack.entry.author, if is_cut_short { u64::MAX } else { seq });
            let ends = row.expiry.map(|expiry| expiry.at).into_iter().chain(dropped);
            until = ends.filter(|&at| at > now).fold(until, u64::min);
        }
    }
    let horizon = Horizon { keep, lacking: highest.into_iter().take(limits::WANT_LOGS).collect() };
    Ok(Lacks { entries: entries.into(), horizon, valid: now..until })
}

/// The first [`LOG_ROWS`] rows of each log. Each comes with whether its log has more.
fn first_rows(group: GroupRef<'_>) -> Result<Vec<(LackRow, bool)>, Error> {
    let all = RowKey::of_group(Prefix::Lacks, group.number());
    let (mut found, mut from) = (Vec::new(), all.as_bytes().to_vec());
    loop {
        let page = group.store().scan(&from, &all.end(), Direction::Forward, LOG_ROWS + 1)?;
        let mut page: Vec<LackRow> =
            page.iter().map(|(_, row)| rows::decode(row)).collect::<Result<_, _>>()?;
        let Some(last) = page.get(LOG_ROWS).map(|row| row.entry.author) else {
            found.extend(page.into_iter().map(|row| (row, false)));
            return Ok(found);
        };
        // The last log of a full page starts the next page, unless it fills this one by itself.
        let log = RowKey::of_author(
            Prefix::Lacks,
            group.number(),
            group.device(&last).ok_or_else(rows::bad_row)?,
        );
        let is_cut_short = page[0].entry.author == last;
        page.retain(|row| is_cut_short || row.entry.author != last);
        from = if is_cut_short { log.end() } else { log.into_bytes() };
        found.extend(page.into_iter().map(|row| (row, is_cut_short)));
    }
}
