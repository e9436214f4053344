//! Which events a reader gets, and where it starts.

use std::collections::BTreeSet;
use std::sync::Arc;

use kinlog_core::GroupId;

use super::cursor::Cursor;
use super::event::EventType;

/// Which events a reader gets. By default all, from the beginning, with no stored cursor.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EventOptions {
    pub(crate) consumer: Option<Arc<str>>,
    pub(crate) start: EventStart,
    pub(crate) filter: EventFilter,
}

/// A named cursor that the node stores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consumer {
    /// Its name.
    pub name: String,
    /// It resumes after this.
    pub acked: Cursor,
}

/// Where a reader starts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum EventStart {
    #[default]
    Acked,
    Beginning,
    Now,
    After(Cursor),
}

/// Which events to return. An empty set lets everything through.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventFilter {
    groups: BTreeSet<GroupId>,
    types: BTreeSet<EventType>,
}

impl EventOptions {
    /// Every event, from the beginning.
    pub fn new() -> Self {
        Self::default()
    }

    /// Resumes after this consumer's last ack, and stores the consumer if it is new.
    pub fn consumer(self, name: &str) -> Self {
        Self { consumer: Some(name.into()), ..self }
    }

    /// Starts with the first event of all, whatever the consumer has acked.
    pub fn from_beginning(self) -> Self {
        Self { start: EventStart::Beginning, ..self }
    }

    /// Skips all that has happened so far. A consumer that is already stored resumes from its last
    /// ack instead, so that a program which always asks for this misses nothing when it restarts.
    pub fn from_now(self) -> Self {
        Self { start: EventStart::Now, ..self }
    }

    /// Starts with the event after a cursor, whatever the consumer has acked.
    pub fn after(self, cursor: Cursor) -> Self {
        Self { start: EventStart::After(cursor), ..self }
    }

    /// Only the events of this group, and of any others named in the same way.
    pub fn group(mut self, group: GroupId) -> Self {
        self.filter.groups.insert(group);
        self
    }

    /// Only the events of these types.
    pub fn types(mut self, types: impl IntoIterator<Item = EventType>) -> Self {
        self.filter.types.extend(types);
        self
    }
}

impl EventFilter {
    pub(crate) fn admits(&self, group: GroupId, event_type: EventType) -> bool {
        (self.groups.is_empty() || self.groups.contains(&group))
            && (self.types.is_empty() || self.types.contains(&event_type))
    }
}
