//! What the index holds. All of it follows from the log, so none of this is a stored format.

use kinlog_core::UnverifiedEntry;
use kinlog_core::entry::Tip;
use kinlog_core::{
    Applied, BranchNo, Clocks, DeviceIndex, Entry, GroupId, IndexError, MessageIndex, cbor,
};
use kinlog_store::{Direction, Location, Row, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Engine, Spot};
use crate::Error;

/// Change this whenever a key or a value below changes. An index with another is rebuilt.
pub(super) const LAYOUT: u32 = 5;

/// The index is brought up to date once this many rows, or bytes of log, have built up.
const CHECKPOINT_ROWS: usize = 8192;
const CHECKPOINT_BYTES: u64 = 8 << 20;

const SCAN_ROWS: usize = 1024;

/// The first byte of a key. What follows it, and the value, are as given.
#[derive(Clone, Copy)]
pub(super) enum Prefix {
    /// Nothing: a [`Root`].
    Root = 1,
    /// Group number: a [`Summary`].
    Group,
    /// Group number, position: a location.
    Membership,
    /// Group number, author: that author's branches.
    Log,
    /// Group number, author, sequence number, id: a [`Shelved`].
    ByAuthor,
    /// Group number, clock, id: a [`Shelved`].
    ByClock,
    /// Table, key: the value.
    Local,
    /// Record number, step: a [`super::journal::Chunk`] of events.
    Events,
    /// Group number, epoch, clock, id: a [`Shelved`] that waits for its key.
    Locked,
    /// As [`Prefix::ByAuthor`], for an entry whose key is held and that does not show. One more
    /// byte says whether its messages have ever been reported.
    Hidden,
    /// Record number: the location of a salvaged entry that waits for its past.
    Orphans,
}

/// The counts here and in [`Summary`] show when the index has lost rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Root {
    pub(super) layout: u32,
    pub(super) groups: usize,
    pub(super) last_event: Spot,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) id: GroupId,
    pub(super) membership: usize,
    pub(super) message_entries: u64,
    pub(super) message_logs: u64,
    pub(super) bytes: u64,
    pub(super) last_record: u64,
    pub(super) clocks: Clocks,
}

/// Where a message entry is.
pub(super) struct Shelved {
    pub(super) location: Location,
    pub(super) branch: BranchNo,
}

/// A key, built from big-endian parts so that it sorts as they do.
#[derive(Clone)]
pub(super) struct Key(pub(super) Vec<u8>);

/// One group's message entries, for the core.
pub(super) struct GroupShelf<'a> {
    store: &'a Store,
    group: u32,
}

impl Key {
    pub(super) fn new(prefix: Prefix) -> Self {
        let mut bytes = Vec::with_capacity(56);
        bytes.push(prefix as u8);
        Self(bytes)
    }

    pub(super) fn of_group(prefix: Prefix, group: u32) -> Self {
        Self::new(prefix).bytes(&group.to_be_bytes())
    }

    pub(super) fn small(self, number: usize) -> Self {
        self.bytes(&(number as u32).to_be_bytes())
    }

    pub(super) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// The least key that is greater than every key with this prefix.
    pub(super) fn end(&self) -> Vec<u8> {
        let last = self.0.iter().rposition(|&byte| byte < u8::MAX).expect("no prefix is 255");
        [&self.0[..last], &[self.0[last] + 1]].concat()
    }

    /// The prefix of the entries with one sequence number in one message log.
    pub(super) fn at_seq(group: u32, author: DeviceIndex, seq: u64) -> Self {
        Self::of_group(Prefix::ByAuthor, group).small(author.index()).bytes(&seq.to_be_bytes())
    }

    fn by_author(group: u32, author: DeviceIndex, entry: Tip) -> Self {
        Self::at_seq(group, author, entry.seq).bytes(entry.id.as_bytes())
    }

    pub(super) fn hidden(group: u32, author: DeviceIndex, entry: Tip) -> Self {
        let mut key = Self::by_author(group, author, entry);
        key.0[0] = Prefix::Hidden as u8;
        key
    }

    /// Every row with this prefix.
    pub(super) fn rows(&self, store: &Store) -> Result<Vec<Row>, Error> {
        let (mut rows, end) = (Vec::<Row>::new(), self.end());
        loop {
            let from = rows.last().map_or(self.0.clone(), |(key, _)| after(key));
            let page = store.scan(&from, &end, Direction::Forward, SCAN_ROWS)?;
            let last = page.len() < SCAN_ROWS;
            rows.extend(page);
            if last {
                return Ok(rows);
            }
        }
    }
}

impl Shelved {
    pub(super) fn decode(value: &[u8]) -> Result<Self, Error> {
        let (location, branch) = value.split_last_chunk().ok_or_else(bad_row)?;
        Ok(Self {
            location: decode_location(location)?,
            branch: BranchNo::new(u32::from_be_bytes(*branch) as usize),
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&self.location.to_bytes()[..], &(self.branch.index() as u32).to_be_bytes()].concat()
    }
}

impl<'a> GroupShelf<'a> {
    pub(super) fn new(store: &'a Store, group: u32) -> Self {
        Self { store, group }
    }
}

impl MessageIndex for GroupShelf<'_> {
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError> {
        let row =
            self.store.get(&Key::by_author(self.group, author, entry).0).map_err(|_| IndexError)?;
        row.map(|row| Shelved::decode(&row).map(|row| row.branch).map_err(|_| IndexError))
            .transpose()
    }
}

impl Engine {
    /// Writes the rows of an entry that has been applied.
    pub(super) fn index(&mut self, entry: &Entry, applied: &Applied, location: Location) {
        let held = self.groups.get_mut(&entry.group()).expect("the entry has been applied");
        self.unsaved.insert(entry.group());
        held.bytes += location.size() as u64;
        let Some((place, stamp)) = applied.place.zip(entry.header().stamp) else {
            let key = Key::of_group(Prefix::Membership, held.number).small(held.membership.len());
            held.membership.push(location);
            return self.store.put(key.0, location.to_bytes().to_vec());
        };
        held.message_entries += 1;
        held.message_logs += u64::from(entry.header().seq == 1 && !applied.forks);
        held.unsaved.insert(place.author);
        let value = Shelved { location, branch: place.branch }.encode();
        let by_clock =
            Key::of_group(Prefix::ByClock, held.number).bytes(&stamp.clock.to_be_bytes());
        self.store.put(by_clock.bytes(entry.id().as_bytes()).0, value.clone());
        self.store.put(Key::by_author(held.number, place.author, entry.tip()).0, value);
    }

    pub(super) fn checkpoint_if_due(&mut self) -> Result<(), Error> {
        let (rows, bytes) = self.store.unindexed();
        if rows < CHECKPOINT_ROWS && bytes < CHECKPOINT_BYTES { Ok(()) } else { self.checkpoint() }
    }

    /// Saves the summaries that have changed, with all other new rows and the log's watermark.
    pub(super) fn checkpoint(&mut self) -> Result<(), Error> {
        self.journal.flush(&mut self.store);
        if !self.unsaved.is_empty() || self.store.unindexed().0 > 0 {
            let root =
                Root { layout: LAYOUT, groups: self.groups.len(), last_event: self.journal.last() };
            self.store.put(Key::new(Prefix::Root).0, cbor::encode(&root));
        }
        for id in std::mem::take(&mut self.unsaved) {
            let held = self.groups.get_mut(&id).expect("only held groups change");
            for author in std::mem::take(&mut held.unsaved) {
                let key = Key::of_group(Prefix::Log, held.number).small(author.index());
                self.store.put(key.0, cbor::encode(held.group.branches(author)));
            }
            let summary = Summary {
                id,
                membership: held.membership.len(),
                message_entries: held.message_entries,
                message_logs: held.message_logs,
                bytes: held.bytes,
                last_record: held.last_record,
                clocks: held.group.clocks().clone(),
            };
            self.store.put(Key::of_group(Prefix::Group, held.number).0, cbor::encode(&summary));
        }
        Ok(self.store.checkpoint()?)
    }

    /// The entry at a location, checked against its checksum.
    pub(super) fn entry_at(&self, location: Location) -> Result<Entry, Error> {
        UnverifiedEntry::decode(self.store.read(location)?.data)
            .map(UnverifiedEntry::assume_verified)
            .map_err(Error::index)
    }
}

/// The least key that is greater than this one.
pub(super) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

pub(super) fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, Error> {
    cbor::decode_loosely(value, value.len()).map_err(|_| bad_row())
}

pub(super) fn decode_location(value: &[u8]) -> Result<Location, Error> {
    value.try_into().map(Location::from_bytes).map_err(|_| bad_row())
}

pub(super) fn bad_row() -> Error {
    Error::index("a row is missing or has the wrong shape")
}
