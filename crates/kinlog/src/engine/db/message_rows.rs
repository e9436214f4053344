//! The rows through which a group's message entries are found: by their place in a log, and by their clocks.
//!
//! An id is longer than all the rest of an entry's rows, so that of a small entry is not kept: it is
//! computed from the record when it is needed. A key by clock has only the start of the id, and then the
//! entry's place, which makes it unique. For example, if a member makes two entries whose clocks and ids
//! start alike, each has its row, and a reader sorts the two by the ids in their records.

use kinlog_core::entry::Tip;
use kinlog_core::{
    BranchNo, DeviceIndex, Entry, EntryId, IndexError, LogBranch, MessageId, MessageIndex, Span,
};
use kinlog_store::{Direction, Location, Row, Store, varint};

use super::rows::{self, Prefix, RowKey, bad_row};
use super::topic_tag::TopicTag;
use crate::types::Error;

/// How many rows a walk along a message log reads from the index at a time.
const WALK_ROWS: u64 = 256;
/// How much of an id is in a key by clock. Making a thousand ids start alike takes about 2⁵⁶ hashes, so
/// readers never have many to sort. Unit tests keep none of it, so that ties are common.
const ID_START: usize = if cfg!(test) { 0 } else { 6 };
/// The length of a clock and the start of an id. Rows that agree in those are a *tie*.
const TIE_LEN: usize = 8 + ID_START;
/// The rows of an entry of at least this size end with its id, which spares reading the record.
const LARGE_ENTRY: usize = 2 << 10;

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

/// A row by author or by clock.
#[derive(Clone, Copy)]
struct Found {
    row: MessageRow,
    id: Option<EntryId>,
}

/// Writes the rows of a message entry, in place of any that it has. Its record must be in the store.
pub(super) fn insert(
    store: &mut Store,
    group: u32,
    entry: &Entry,
    place: LogBranch,
    location: Location,
) {
    if place.branch != BranchNo::default() {
        let forked = RowKey::of_message(Prefix::Forked, group, place.author, entry.tip());
        store.put(forked.into_bytes(), MessageRow { location, branch: place.branch }.encode());
    }
    let value = Found::encode(entry, location);
    let by_clock = clock_rows(group, None).with(&clock_order(entry, place));
    store.put(by_clock.into_bytes(), value.clone());
    store.put(key_in_log(group, place, entry.header().seq).into_bytes(), value);
}

/// Lists a message entry under its topic too.
pub(super) fn insert_by_topic(
    store: &mut Store,
    (group, topic): (u32, TopicTag),
    entry: &Entry,
    place: LogBranch,
    location: Location,
) {
    let key = clock_rows(group, Some(topic)).with(&clock_order(entry, place));
    store.put(key.into_bytes(), Found::encode(entry, location));
}

/// Bytes that no other message entry of the group has, and that sort as clocks and ids do, but for ties.
pub(super) fn clock_order(entry: &Entry, place: LogBranch) -> Vec<u8> {
    let mut key = tie_of(entry.header().stamp.map_or(0, |stamp| stamp.clock), entry.id());
    // The branch comes last, so that the first can be left out.
    let branch = Some(place.branch.index() as u64).filter(|&branch| branch > 0);
    for number in [place.author.index() as u64, entry.header().seq].into_iter().chain(branch) {
        varint::put(&mut key, number);
    }
    key
}

impl StoredMessages<'_> {
    /// Where the entry that carries a message is.
    pub(crate) fn row(self, id: MessageId) -> Result<MessageRow, Error> {
        let clock = id.as_bytes().first_chunk().expect("a message's id starts with its clock");
        self.find(u64::from_be_bytes(*clock), id.entry())?.ok_or(Error::UnknownMessage(id))
    }

    /// The row of the message entry with exactly this clock and id, if it is held.
    pub(crate) fn find(self, clock: u64, id: EntryId) -> Result<Option<MessageRow>, Error> {
        let tied = self.sorted_tie(&clock_rows(self.group, None), &tie_of(clock, id))?;
        Ok(tied.into_iter().find(|(found, _)| *found == id).map(|(_, row)| row))
    }

    /// Up to `limit` message entries in clock order, of one `topic` or of all, each with a bookmark. Passing a
    /// bookmark as `after` continues behind its entry. It has only the clock and the id, or the start of that if
    /// there is no tie, so it stays good when the log is rewritten.
    pub(crate) fn by_clock(
        self,
        topic: Option<TopicTag>,
        after: Option<&[u8]>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, MessageRow)>, Error> {
        let all = clock_rows(self.group, topic);
        let (mut from, mut to) = (all.as_bytes().to_vec(), all.end());
        let mut page = Vec::new();
        if let Some(bookmark) = after {
            let tie = bookmark.get(..TIE_LEN).ok_or_else(bad_row)?;
            if bookmark.len() > TIE_LEN {
                page = self.bookmarked_tie(&all, tie, direction)?;
                page.retain(|(other, _)| match direction {
                    Direction::Forward => &other[..] > bookmark,
                    Direction::Backward => &other[..] < bookmark,
                });
            }
            match direction {
                Direction::Forward => from = all.clone().with(tie).end(),
                Direction::Backward => to = all.clone().with(tie).into_bytes(),
            }
        }
        // One row more shows whether the last is part of a tie.
        let rows = self.store.scan(&from, &to, direction, limit.saturating_add(1))?;
        let rows = rows.into_iter().map(|row| decode_by_clock(&all, row));
        for tied in rows.collect::<Result<Vec<_>, _>>()?.chunk_by_mut(|a, b| a.0 == b.0) {
            match tied {
                [(tie, found)] => page.push((std::mem::take(tie), found.row)),
                _ => page.extend(self.bookmarked_tie(&all, &tied[0].0, direction)?),
            }
        }
        page.truncate(limit);
        Ok(page)
    }

    /// Gives `visit` each message entry of a span in turn, for as long as it returns true. This reads the
    /// records of small entries, which [`walk_rows`](Self::walk_rows) does not.
    pub(crate) fn walk(
        self,
        span: Span,
        visit: &mut dyn FnMut(Tip, MessageRow) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        self.walk_found(span, &mut |seq, found| {
            visit(Tip { seq, id: self.id_of(found)? }, found.row)
        })
    }

    /// As [`walk`](Self::walk), with only the sequence number of each entry.
    pub(crate) fn walk_rows(
        self,
        span: Span,
        visit: &mut dyn FnMut(u64, MessageRow) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        self.walk_found(span, &mut |seq, found| visit(seq, found.row))
    }

    fn walk_found(
        self,
        span: Span,
        visit: &mut dyn FnMut(u64, Found) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let at_seq = |seq| key_in_log(self.group, span.place, seq);
        let end = rows::after(at_seq(span.last).as_bytes());
        for first in (span.first..=span.last).step_by(WALK_ROWS as usize) {
            let count = (WALK_ROWS - 1).min(span.last - first) as usize + 1;
            let page =
                self.store.scan(at_seq(first).as_bytes(), &end, Direction::Forward, count)?;
            let mut page = page.into_iter();
            for seq in (first..=span.last).take(count) {
                // A branch has every sequence number, so a gap means that the index has lost a row.
                let row = page.next().filter(|(key, _)| key.ends_with(&seq.to_be_bytes()));
                if !visit(seq, Found::decode(&row.ok_or_else(bad_row)?.1, span.place.branch)?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The entries of a tie among the rows whose keys start with `all`, in the order of their ids.
    fn sorted_tie(self, all: &RowKey, tie: &[u8]) -> Result<Vec<(EntryId, MessageRow)>, Error> {
        let mut tied = Vec::new();
        for row in all.clone().with(tie).rows(self.store)? {
            let (_, found) = decode_by_clock(all, row)?;
            tied.push((self.id_of(found)?, found.row));
        }
        tied.sort_by_key(|(id, _)| *id.as_bytes());
        Ok(tied)
    }

    fn bookmarked_tie(
        self,
        all: &RowKey,
        tie: &[u8],
        direction: Direction,
    ) -> Result<Vec<(Vec<u8>, MessageRow)>, Error> {
        let bookmarked =
            |(id, row): (EntryId, _)| ([tie, &id.as_bytes()[ID_START..]].concat(), row);
        let tied = self.sorted_tie(all, tie)?.into_iter().map(bookmarked);
        Ok(if direction == Direction::Forward { tied.collect() } else { tied.rev().collect() })
    }

    fn id_of(self, Found { row, id }: Found) -> Result<EntryId, Error> {
        id.map_or_else(|| Ok(rows::decode_entry(self.store.read(row.location)?.data)?.id()), Ok)
    }

    fn find_branch(self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, Error> {
        let first = LogBranch { author, branch: BranchNo::default() };
        if let Some(value) = self.store.get(key_in_log(self.group, first, entry.seq).as_bytes())?
            && self.id_of(Found::decode(&value, first.branch)?)? == entry.id
        {
            return Ok(Some(first.branch));
        }
        let forked = RowKey::of_message(Prefix::Forked, self.group, author, entry);
        let value = self.store.get(forked.as_bytes())?;
        value.map(|value| Ok(MessageRow::decode(&value)?.branch)).transpose()
    }
}

impl MessageRow {
    pub(super) fn decode(mut value: &[u8]) -> Result<Self, Error> {
        let location = Location::unpack(0, &mut value).ok_or_else(bad_row)?;
        let branch = take_branch(&mut value).filter(|_| value.is_empty()).ok_or_else(bad_row)?;
        Ok(Self { location, branch })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut value = Vec::new();
        self.location.pack(0, &mut value);
        varint::put(&mut value, self.branch.index() as u64);
        value
    }
}

impl Found {
    fn encode(entry: &Entry, location: Location) -> Vec<u8> {
        let mut value = Vec::new();
        location.pack(0, &mut value);
        if location.size() >= LARGE_ENTRY {
            value.extend(entry.id().as_bytes());
        }
        value
    }

    fn decode(mut value: &[u8], branch: BranchNo) -> Result<Self, Error> {
        let location = Location::unpack(0, &mut value).ok_or_else(bad_row)?;
        let id =
            (!value.is_empty()).then(|| value.try_into().map_err(|_| bad_row())).transpose()?;
        Ok(Self { row: MessageRow { location, branch }, id: id.map(EntryId::from_bytes) })
    }
}

impl MessageIndex for StoredMessages<'_> {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        self.find_branch(author, entry).map_err(|_| IndexError)
    }
}

/// The start of the keys by clock of a group's entries, or of those with one topic.
fn clock_rows(group: u32, topic: Option<TopicTag>) -> RowKey {
    match topic {
        None => RowKey::of_group(Prefix::ByClock, group),
        Some(TopicTag(tag)) => RowKey::of_group(Prefix::ByTopic, group).with(&tag),
    }
}

/// A row whose key starts with `all`, with its clock and the start of its id.
fn decode_by_clock(all: &RowKey, (mut key, value): Row) -> Result<(Vec<u8>, Found), Error> {
    key.drain(..all.as_bytes().len());
    let branch = key.get(TIE_LEN..).and_then(branch_in_place);
    key.truncate(TIE_LEN);
    Ok((key, Found::decode(&value, branch.ok_or_else(bad_row)?)?))
}

/// The key of an entry under [`Prefix::ByAuthor`].
fn key_in_log(group: u32, LogBranch { author, branch }: LogBranch, seq: u64) -> RowKey {
    RowKey::of_author(Prefix::ByAuthor, group, author)
        .with(&(branch.index() as u32).to_be_bytes())
        .with(&seq.to_be_bytes())
}

fn tie_of(clock: u64, id: EntryId) -> Vec<u8> {
    [&clock.to_be_bytes()[..], &id.as_bytes()[..ID_START]].concat()
}

/// The branch in what follows the tie in [`clock_order`].
fn branch_in_place(mut place: &[u8]) -> Option<BranchNo> {
    let _author_and_seq: (u64, u64) = (varint::take(&mut place)?, varint::take(&mut place)?);
    if place.is_empty() { Some(BranchNo::default()) } else { take_branch(&mut place) }
}

fn take_branch(bytes: &mut &[u8]) -> Option<BranchNo> {
    varint::take(bytes).map(|number: u32| BranchNo::new(number as usize))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{TestNode, founder};
    use crate::types::Settings;

    /// Three members write at once, and the second does so on two branches of its log.
    fn tied() -> (TestNode, kinlog_core::GroupId, Vec<MessageId>) {
        let (mut alice, group) = founder(&Settings::default(), &[2, 3]);
        let mut others = [2, 2, 3].map(|number| TestNode::open(number, &Settings::default()));
        others.iter_mut().for_each(|other| other.copy_from(&alice, group));
        let mut ids = Vec::from_iter((0..6).map(|_| alice.publish(group, "a")));
        for (number, other) in others.iter_mut().enumerate() {
            let bodies = [1, LARGE_ENTRY, 2, 3].map(|len| number.to_string().repeat(len));
            ids.extend(bodies.map(|body| other.publish(group, &body)));
            alice.copy_from(other, group);
        }
        ids.sort();
        (alice, group, ids)
    }

    #[test]
    fn ties_are_read_in_the_order_of_their_ids_with_pages_of_any_size() {
        let (node, group, mut ids) = tied();
        let db = &node.engine.db;
        for direction in [Direction::Forward, Direction::Backward] {
            for limit in 1..=ids.len() {
                let (mut read, mut after) = (Vec::new(), None);
                for _ in 0..=ids.len() {
                    let page =
                        db.messages_of(group).by_clock(None, after.as_deref(), direction, limit);
                    for (bookmark, row) in page.unwrap() {
                        read.extend(db.entry_at(row.location).unwrap().message_ids());
                        after = Some(bookmark);
                    }
                }
                assert_eq!(read, ids, "{direction:?}, {limit} at a time");
            }
            ids.reverse();
        }
    }

    #[test]
    fn an_entry_is_found_only_by_its_whole_id() {
        let (node, group, ids) = tied();
        let (db, mut branches) = (&node.engine.db, Vec::new());
        let rows = db.messages_of(group);
        for id in ids {
            let row = rows.row(id).unwrap();
            let entry = db.entry_at(row.location).unwrap();
            assert_eq!(entry.id(), id.entry());
            let author = db.group(group).unwrap().device(&entry.header().author).unwrap();
            assert_eq!(rows.branch_of(author, entry.tip()), Ok(Some(row.branch)));
            branches.push(row.branch);

            let mut other = *entry.id().as_bytes();
            other[31] ^= 1;
            let id = EntryId::from_bytes(other);
            assert!(rows.find(entry.header().stamp.unwrap().clock, id).unwrap().is_none());
            assert_eq!(rows.branch_of(author, Tip { id, ..entry.tip() }), Ok(None));
        }
        assert!(branches.contains(&BranchNo::new(1)), "no log has forked");
    }
}
