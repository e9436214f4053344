//! The layout of the index. All of it follows from the log, so none of this is a stored format.

use kinlog_core::entry::Tip;
use kinlog_core::{DeviceIndex, Entry, EpochId, Position, UnverifiedEntry, cbor};
use kinlog_store::{Direction, Location, Row, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::{Error, EventPosition};

/// Change this whenever a key or a value below changes. An index with another layout is rebuilt.
pub(super) const LAYOUT: u32 = 10;

/// How many rows are read from the index at a time.
const SCAN_ROWS: usize = 1024;

/// The first byte of a key. Each comment gives the rest of the key, and then the value.
#[derive(Clone, Copy)]
pub(super) enum Prefix {
    /// Nothing: a [`Root`].
    Root = 1,
    /// Group number: a `Summary`.
    Group,
    /// Group number, position: the location of a membership entry.
    Membership,
    /// Group number, author: the branches of that author's message log.
    Log,
    /// Group number, author, branch, sequence number: a location, and the id of a large entry.
    ByAuthor,
    /// Group number, clock, start of the id, branch, author, sequence number: the same.
    ByClock,
    /// Table number, key: the latest value in one of the node's own tables.
    Local,
    /// Record number, step: a chunk of events. After those, the ids for which groups' short names stand.
    Events,
    /// Group number, epoch, and the rest as in [`Prefix::ByClock`]: a `MessageRow` whose epoch's key has not arrived.
    AwaitingKey,
    /// As [`Prefix::Forked`], for an entry whose key is held and that is withdrawn. One more byte
    /// says whether its messages have ever been reported as events.
    Withdrawn,
    /// Record number: the location of a salvaged entry that waits for its past.
    Orphans,
    /// Group number, author, sequence number, id: a `MessageRow` that is not on its log's first
    /// branch, so that it can be found without knowing its branch.
    Forked,
    /// Nothing: the offset at which a check has found the log damaged. It is the one row that no record
    /// gives. Building the index again reads all of the log, and so comes upon the damage itself.
    Damage,
    /// Group number, clock, id, and the person and the id of an `erase` that shows: what that says about the entry.
    Erased,
    /// Group number, author, sequence number, id: what decides whether a stub is wanted, or a gap filled.
    Lacks,
    /// Group number, author, sequence number, id: the author and the tip of an admin's `erase` that shows.
    AdminsErases,
    /// Group number, the tag of a topic, and the rest as in [`Prefix::ByClock`]: the same.
    ByTopic,
}

/// The counts here and in `Summary` reveal an index that has lost rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Root {
    pub(super) layout: u32,
    pub(super) groups: usize,
    pub(super) last_event: EventPosition,
    /// About how many bytes of the log are superseded local records, or the framing of commits.
    #[serde(default)]
    pub(super) overhead_bytes: u64,
}

/// A key of the index, or the start of one. Its numbers are big-endian, so that keys sort as they do.
#[derive(Clone)]
pub(super) struct RowKey(Vec<u8>);

impl RowKey {
    pub(super) fn new(prefix: Prefix) -> Self {
        let mut bytes = Vec::with_capacity(56);
        bytes.push(prefix as u8);
        Self(bytes)
    }

    pub(super) fn of_group(prefix: Prefix, group: u32) -> Self {
        Self::new(prefix).with(&group.to_be_bytes())
    }

    pub(super) fn of_author(prefix: Prefix, group: u32, author: DeviceIndex) -> Self {
        Self::of_group(prefix, group).with(&(author.index() as u32).to_be_bytes())
    }

    /// The key of a message entry under [`Prefix::Forked`] or [`Prefix::Withdrawn`].
    pub(super) fn of_message(prefix: Prefix, group: u32, author: DeviceIndex, entry: Tip) -> Self {
        Self::of_author(prefix, group, author).with_entry(entry)
    }

    pub(super) fn with_entry(self, entry: Tip) -> Self {
        self.with(&entry.seq.to_be_bytes()).with(entry.id.as_bytes())
    }

    pub(super) fn membership(group: u32, position: Position) -> Self {
        Self::of_group(Prefix::Membership, group).with(&(position.index() as u32).to_be_bytes())
    }

    pub(super) fn awaiting_key(group: u32, epoch: EpochId) -> Self {
        Self::of_group(Prefix::AwaitingKey, group).with(epoch.as_bytes())
    }

    pub(super) fn local(table: u8, key: &[u8]) -> Self {
        Self::new(Prefix::Local).with(&[table]).with(key)
    }

    /// Appends some bytes.
    pub(super) fn with(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// The least key that is greater than every key that starts with this one.
    pub(super) fn end(&self) -> Vec<u8> {
        let last = self.0.iter().rposition(|&byte| byte < u8::MAX).expect("no prefix is 255");
        [&self.0[..last], &[self.0[last] + 1]].concat()
    }

    /// Every row whose key starts with this one.
    pub(super) fn rows(&self, store: &Store) -> Result<Vec<Row>, Error> {
        let end = self.end();
        let mut rows: Vec<Row> = Vec::new();
        loop {
            let from = rows.last().map_or(self.0.clone(), |(key, _)| after(key));
            let page = store.scan(&from, &end, Direction::Forward, SCAN_ROWS)?;
            let is_last_page = page.len() < SCAN_ROWS;
            rows.extend(page);
            if is_last_page {
                return Ok(rows);
            }
        }
    }
}

/// The rows of one of the node's own tables whose keys start with `prefix`. Each comes with its key in
/// that table.
pub(super) fn local_rows(store: &Store, table: u8, prefix: &[u8]) -> Result<Vec<Row>, Error> {
    let start = RowKey::local(table, &[]).0.len();
    let mut rows = RowKey::local(table, prefix).rows(store)?;
    for (key, _) in &mut rows {
        key.drain(..start);
    }
    Ok(rows)
}

/// The least key that is greater than this one.
pub(super) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Decodes the data of a record from the node's own log. The entry was verified before it was stored,
/// and the store has just checked the record's checksum.
pub(crate) fn decode_entry(data: Vec<u8>) -> Result<Entry, Error> {
    UnverifiedEntry::decode(data).map(UnverifiedEntry::assume_verified).map_err(Error::index)
}

pub(super) fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, Error> {
    cbor::decode_loosely(value, value.len()).map_err(|_| bad_row())
}

pub(super) fn decode_location(value: &[u8]) -> Result<Location, Error> {
    value.try_into().map(Location::from_bytes).map_err(|_| bad_row())
}

/// The error for an index that contradicts itself or the log. The engine answers it with a rebuild.
pub(crate) fn bad_row() -> Error {
    Error::index("a row is missing or has the wrong shape")
}
