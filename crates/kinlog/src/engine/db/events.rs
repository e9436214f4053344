//! The event log: every event in order, kept in the index in chunks.
//!
//! An event's position is the number of the record that caused it, and its place among that record's
//! events. For example, if record 40 adds two members, their events are at (40, 0) and (40, 1).

mod chunk;
#[cfg(test)]
mod tests;

use kinlog_core::GroupId;
use kinlog_store::{Direction, Store};

use self::chunk::{Chunk, GroupNames};
use super::rows::{self, Prefix, RowKey};
use super::stored_event::StoredEvent;
use crate::types::{Error, EventPosition};

/// The most events in one row of the index. So many messages fit in one of its pages.
const CHUNK_EVENTS: usize = 48;

/// An event, with its position and its group.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EventRecord(pub(crate) EventPosition, pub(crate) GroupId, pub(crate) StoredEvent);

/// The end of the event log, to which new events are added.
#[derive(Default)]
pub(super) struct EventLog {
    /// The events that are not yet in a row.
    tail: Chunk,
    /// The position of the next event.
    next: EventPosition,
    names: GroupNames,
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
        if self.tail.events.is_empty() {
            return;
        }
        let last = self.last();
        let mut chunk =
            std::mem::replace(&mut self.tail, Chunk { after: last, events: Vec::new() });
        // Otherwise a node that is closed after each message would have a row for each.
        if let Some(mut earlier) = self.with_room_for(store, &chunk) {
            store.delete(key(chunk.after).into_bytes());
            earlier.events.append(&mut chunk.events);
            chunk = earlier;
        }
        let value = chunk.encode(store, &mut self.names);
        store.put(key(last).into_bytes(), value);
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
            let end = end_of_chunks();
            rows = store.scan(key(from).as_bytes(), end.as_bytes(), Direction::Forward, chunks)?;
        }
        let tail = (rows.len() < chunks).then(|| Ok(self.tail.clone()));
        let mut events = Vec::new();
        let mut reached = from;
        let mut names = GroupNames::default();
        for chunk in rows.iter().map(|(_, row)| Chunk::decode(row, store, &mut names)).chain(tail) {
            let chunk = chunk?;
            if order(chunk.after) > order(reached) {
                return Err(rows::bad_row());
            }
            reached = chunk.events.last().map_or(reached, |event| event.0);
            events.extend(chunk.events.into_iter().filter(|event| order(event.0) >= order(from)));
        }
        Ok(events)
    }

    /// The chunk before this one, if the two fit in one row. One that cannot be read is left to its readers.
    fn with_room_for(&mut self, store: &Store, next: &Chunk) -> Option<Chunk> {
        let room = CHUNK_EVENTS.checked_sub(next.events.len()).filter(|&room| room > 0)?;
        let row = store.get(key(next.after).as_bytes()).ok()??;
        let chunk = Chunk::decode(&row, store, &mut self.names).ok()?;
        (chunk.events.len() <= room).then_some(chunk)
    }
}

/// No record has the highest number, so the rows that name groups are kept under it.
fn end_of_chunks() -> RowKey {
    RowKey::new(Prefix::Events).with(&u64::MAX.to_be_bytes())
}

fn key(position: EventPosition) -> RowKey {
    RowKey::new(Prefix::Events)
        .with(&position.record.to_be_bytes())
        .with(&position.step.to_be_bytes())
}
