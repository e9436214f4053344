//! The rows through which a group's message entries are found: by their place in a log, and by their clocks.

use kinlog_core::entry::Tip;
use kinlog_core::{
    BranchNo, DeviceIndex, Entry, EntryId, IndexError, LogBranch, MessageId, MessageIndex, Span,
};
use kinlog_store::{Direction, Location, Store};

use super::rows::{self, Prefix, RowKey, bad_row, decode_location};
use crate::types::Error;

/// How many rows a walk along a message log reads from the index at a time.
const WALK_ROWS: u64 = 256;

/// Where a message entry is: in the node's log, and among the branches of its author's.
#[derive(Clone, Copy)]
pub(crate) struct MessageRow {
    pub(crate) location: Location,
    pub(crate) branch: BranchNo,
}

/// One group's rows, through which the core looks up message entries.
#[derive(Clone, Copy)]
pub(crate) struct StoredMessages<'a> {
    pub(super) store: &'a Store,
    pub(super) group: u32,
}

/// Writes the rows of a message entry, in place of any that it has.
pub(super) fn insert(
    store: &mut Store,
    group: u32,
    entry: &Entry,
    place: LogBranch,
    location: Location,
) {
    let row = MessageRow { location, branch: place.branch }.encode();
    let clock = entry.header().stamp.map_or(0, |stamp| stamp.clock);
    let by_clock = RowKey::of_group(Prefix::ByClock, group)
        .with(&clock.to_be_bytes())
        .with(entry.id().as_bytes());
    let by_author = key_of_branch(group, place).with_entry(entry.tip());
    if place.branch != BranchNo::default() {
        let forked = RowKey::of_message(Prefix::Forked, group, place.author, entry.tip());
        store.put(forked.into_bytes(), row.clone());
    }
    store.put(by_clock.into_bytes(), row.clone());
    store.put(by_author.into_bytes(), row);
}

impl StoredMessages<'_> {
    /// Where the entry that carries a message is.
    pub(crate) fn row(self, id: MessageId) -> Result<MessageRow, Error> {
        let clock = id.as_bytes().first_chunk().expect("a message's id starts with its clock");
        self.find(u64::from_be_bytes(*clock), id.entry())?.ok_or(Error::UnknownMessage(id))
    }

    /// The row of the message entry with exactly this clock and id, if it is held.
    pub(crate) fn find(self, clock: u64, id: EntryId) -> Result<Option<MessageRow>, Error> {
        let all = RowKey::of_group(Prefix::ByClock, self.group);
        let key = all.with(&clock.to_be_bytes()).with(id.as_bytes());
        self.store.get(key.as_bytes())?.map(|value| MessageRow::decode(&value)).transpose()
    }

    /// Up to `limit` message entries in clock order, each with a bookmark. Passing a bookmark as `after`
    /// continues behind its entry. It leaves out the group's number, so it stays good when forgetting
    /// another group changes that.
    pub(crate) fn by_clock(
        self,
        after: Option<&[u8]>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, MessageRow)>, Error> {
        let all = RowKey::of_group(Prefix::ByClock, self.group);
        let last = after.map(|bookmark| all.clone().with(bookmark).into_bytes());
        let (from, to) = match (last, direction) {
            (None, _) => (all.as_bytes().to_vec(), all.end()),
            (Some(last), Direction::Forward) => (rows::after(&last), all.end()),
            (Some(last), Direction::Backward) => (all.as_bytes().to_vec(), last),
        };
        let mut page = self.store.scan(&from, &to, direction, limit)?;
        for (key, _) in &mut page {
            key.drain(..all.as_bytes().len());
        }
        page.into_iter().map(|(key, value)| Ok((key, MessageRow::decode(&value)?))).collect()
    }

    /// Gives `visit` each message entry of a span in turn, for as long as it returns true.
    pub(crate) fn walk(
        self,
        span: Span,
        visit: &mut dyn FnMut(Tip, MessageRow) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let log = key_of_branch(self.group, span.place);
        let at_seq = |seq: u64| log.clone().with(&seq.to_be_bytes());
        let end = at_seq(span.last).end();
        let mut from = at_seq(span.first).into_bytes();
        let mut seq = span.first;
        while seq <= span.last {
            let limit = WALK_ROWS.min(span.last - seq + 1) as usize;
            let page = self.store.scan(&from, &end, Direction::Forward, limit)?;
            from = rows::after(&page.last().ok_or_else(rows::bad_row)?.0);
            for (key, value) in page {
                let row = MessageRow::decode(&value)?;
                // A branch has every sequence number, so a gap means that the index has lost a row.
                let id = key.strip_prefix(at_seq(seq).as_bytes()).and_then(|id| id.try_into().ok());
                let id = EntryId::from_bytes(id.ok_or_else(rows::bad_row)?);
                if !visit(Tip { seq, id }, row)? {
                    return Ok(());
                }
                seq += 1;
            }
        }
        Ok(())
    }
}

impl MessageRow {
    pub(super) fn decode(value: &[u8]) -> Result<Self, Error> {
        let (location, branch) = value.split_last_chunk().ok_or_else(bad_row)?;
        let branch = BranchNo::new(u32::from_be_bytes(*branch) as usize);
        Ok(Self { location: decode_location(location)?, branch })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.location.to_bytes()[..], &(self.branch.index() as u32).to_be_bytes()].concat()
    }
}

impl MessageIndex for StoredMessages<'_> {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        let first = LogBranch { author, branch: BranchNo::default() };
        let on_first = key_of_branch(self.group, first).with_entry(entry);
        for key in [on_first, RowKey::of_message(Prefix::Forked, self.group, author, entry)] {
            if let Some(value) = self.store.get(key.as_bytes()).map_err(|_| IndexError)? {
                return MessageRow::decode(&value)
                    .map(|row| Some(row.branch))
                    .map_err(|_| IndexError);
            }
        }
        Ok(None)
    }
}

/// The start of the keys of one branch under [`Prefix::ByAuthor`].
fn key_of_branch(group: u32, LogBranch { author, branch }: LogBranch) -> RowKey {
    RowKey::of_author(Prefix::ByAuthor, group, author).with(&(branch.index() as u32).to_be_bytes())
}
