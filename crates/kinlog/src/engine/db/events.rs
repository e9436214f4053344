//! The event log: every event in order, kept in the index in chunks.
//!
//! An event's position is the number of the record that caused it, and its place among that record's
//! events. For example, if record 40 adds two members, their events are at (40, 0) and (40, 1).

use kinlog_core::{GroupId, cbor};
use kinlog_store::{Direction, Store};
use serde::{Deserialize, Serialize};

use super::rows::{self, Prefix, RowKey};
use super::stored_event::StoredEvent;
use crate::types::{Error, EventPosition};

/// How many events go in one row of the index: about as many as fill one of its pages.
const CHUNK_EVENTS: usize = 48;

/// An event, with its position and its group.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EventRecord(pub(crate) EventPosition, pub(crate) GroupId, pub(crate) StoredEvent);

/// The end of the event log, to which new events are added.
#[derive(Default)]
pub(super) struct EventLog {
    /// The events that are not yet in a row.
    tail: Chunk,
    /// The position of the next event.
    next: EventPosition,
}

/// Consecutive events. The key of a chunk's row is the position of its last event.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Chunk {
    /// The position of the event before its first. It reveals an index that has lost a chunk.
    after: EventPosition,
    events: Vec<EventRecord>,
}

impl EventLog {
    /// Continues a log whose rows end with the event at `last`.
    pub(super) fn resume(last: EventPosition) -> Self {
        Self { tail: Chunk { after: last, events: Vec::new() }, ..Self::default() }
    }

    /// The position of the last event.
    pub(super) fn last(&self) -> EventPosition {
        self.tail.events.last().map_or(self.tail.after, |event| event.0)
    }

    /// Starts on the events of a record, whose content has this hash.
    pub(super) fn begin_record(&mut self, record: u64, hash: &[u8; 32]) {
        let check = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
        self.next = EventPosition { record, step: 0, check };
    }

    /// Adds an event. Its `tag` is mixed into its position, to tell it from the record's other events.
    pub(super) fn push(&mut self, store: &mut Store, group: GroupId, event: StoredEvent, tag: u32) {
        let position = EventPosition { check: self.next.check ^ tag, ..self.next };
        self.tail.events.push(EventRecord(position, group, event));
        self.next.step += 1;
        if self.tail.events.len() >= CHUNK_EVENTS {
            self.flush(store);
        }
    }

    /// Moves the events that are only in memory into a row.
    pub(super) fn flush(&mut self, store: &mut Store) {
        if !self.tail.events.is_empty() {
            store.put(key(self.last()).into_bytes(), cbor::encode(&self.tail));
            self.tail = Chunk { after: self.last(), events: Vec::new() };
        }
    }

    /// The events at and after a position, from at most so many chunks. Finding them costs one seek.
    pub(super) fn read(
        &self,
        store: &Store,
        from: EventPosition,
        chunks: usize,
    ) -> Result<Vec<EventRecord>, Error> {
        let order = |position: EventPosition| (position.record, position.step);
        let mut rows = Vec::new();
        if order(from) <= order(self.tail.after) {
            let end = RowKey::new(Prefix::Events).end();
            rows = store.scan(key(from).as_bytes(), &end, Direction::Forward, chunks)?;
        }
        let tail = (rows.len() < chunks).then(|| Ok(self.tail.clone()));
        let mut events = Vec::new();
        let mut reached = from;
        for chunk in rows.iter().map(|(_, chunk)| rows::decode::<Chunk>(chunk)).chain(tail) {
            let chunk = chunk?;
            if order(chunk.after) > order(reached) {
                return Err(rows::bad_row());
            }
            reached = chunk.events.last().map_or(reached, |event| event.0);
            events.extend(chunk.events.into_iter().filter(|event| order(event.0) >= order(from)));
        }
        Ok(events)
    }
}

fn key(position: EventPosition) -> RowKey {
    RowKey::new(Prefix::Events)
        .with(&position.record.to_be_bytes())
        .with(&position.step.to_be_bytes())
}
