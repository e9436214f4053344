//! The event stream: one for all of a node's groups, which resumes exactly where a reader left off.

mod cursor;
mod event;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

pub use cursor::{Cursor, CursorError};
pub use event::{Confirmed, Event, EventKind, EventType};

use crate::engine::{Spot, Table};
use crate::node::check_name;
use crate::{Error, GroupId, Node};

/// A reader of a node's events. It reads them from the disk a page at a time, replayed and live ones
/// alike, so a slow reader costs no memory and holds up nobody.
pub struct Events {
    node: Node,
    consumer: Option<Arc<str>>,
    filter: Arc<Filter>,
    page: VecDeque<Event>,
    /// Every event up to here has been returned, is in `page`, or was filtered out.
    reached: Cursor,
    /// The last event that was returned, or else where the reader began.
    returned: Cursor,
    head: watch::Receiver<Spot>,
}

/// Which events a reader gets. By default all, from the beginning, with no stored cursor.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EventOptions {
    consumer: Option<Arc<str>>,
    start: Start,
    filter: Filter,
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

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Start {
    #[default]
    Acked,
    Beginning,
    Now,
    After(Cursor),
}

/// An empty set lets everything through.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    groups: BTreeSet<GroupId>,
    types: BTreeSet<EventType>,
}

impl Node {
    /// The events after a consumer's last ack. A new consumer starts from the beginning.
    pub async fn events(&self, consumer: &str) -> Result<Events, Error> {
        self.events_with(EventOptions::new().consumer(consumer)).await
    }

    /// As [`Node::events`], with options. A cursor that is not this log's is an [`Error::Cursor`].
    pub async fn events_with(&self, options: EventOptions) -> Result<Events, Error> {
        let EventOptions { consumer, start, filter } = options;
        consumer.as_deref().map(check_name).transpose()?;
        let name = consumer.clone();
        let begun = self.handle().ask(move |engine| {
            Ok((engine.subscribe(name.as_deref(), start)?, engine.watch_head()))
        });
        let (reached, head) = begun.await?;
        Ok(Events {
            node: self.clone(),
            consumer,
            filter: Arc::new(filter),
            page: VecDeque::new(),
            reached,
            returned: reached,
            head,
        })
    }

    /// Records, durably, that a consumer has dealt with every event up to a cursor. A cursor older
    /// than its last changes nothing.
    pub async fn ack(&self, consumer: &str, cursor: Cursor) -> Result<(), Error> {
        check_name(consumer)?;
        let consumer = consumer.to_owned();
        self.handle().ask(move |engine| engine.ack(&consumer, cursor)).await
    }

    /// The stored consumers, by name.
    pub async fn consumers(&self) -> Result<Vec<Consumer>, Error> {
        self.handle().ask(|engine| engine.consumers()).await
    }

    /// Forgets a consumer, and says whether there was one.
    pub async fn remove_consumer(&self, name: &str) -> Result<bool, Error> {
        let name = name.to_owned();
        self.handle()
            .ask(move |engine| engine.set_local::<()>(Table::Consumers, name.as_bytes(), None))
            .await
    }
}

impl Events {
    /// The next event, waiting for one if need be. There is none once the node has been closed.
    /// Cancelling this loses no event.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            match self.next_ready().await {
                Ok(None) => {}
                Err(Error::Closed) => return Ok(None),
                other => return other,
            }
            let reached = self.reached.spot;
            if self.head.wait_for(|&head| head > reached).await.is_err() {
                return match self.node.stopped().await {
                    Error::Closed => Ok(None),
                    failure => Err(failure),
                };
            }
        }
    }

    /// The next event if it has already happened. Cancelling this loses no event.
    pub async fn next_ready(&mut self) -> Result<Option<Event>, Error> {
        while self.page.is_empty() {
            let (after, filter) = (self.reached, self.filter.clone());
            let (events, reached) =
                self.node.handle().ask(move |engine| engine.events_page(after, &filter)).await?;
            if events.is_empty() && reached == after {
                break;
            }
            (self.page, self.reached) = (events.into(), reached);
        }
        Ok(self.page.pop_front().inspect(|event| self.returned = event.cursor))
    }

    /// The cursor of the last event that was returned or, before the first, where this reader
    /// began. A reader that starts [after](EventOptions::after) it goes on from here.
    pub fn cursor(&self) -> Cursor {
        self.returned
    }

    /// As [`Node::ack`], for this reader's consumer. Each call costs a disk sync, so a reader with
    /// a backlog does well to ack only the last of many events.
    pub async fn ack(&self, cursor: Cursor) -> Result<(), Error> {
        let unnamed = Error::InvalidArgument(
            "this reader has no consumer to ack for: name one in its options".into(),
        );
        self.node.ack(self.consumer.as_deref().ok_or(unnamed)?, cursor).await
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Events").field(&self.consumer).finish()
    }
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
        Self { start: Start::Beginning, ..self }
    }

    /// Skips all that has happened so far. A consumer that is already stored resumes from its last
    /// ack instead, so that a program which always asks for this misses nothing when it restarts.
    pub fn from_now(self) -> Self {
        Self { start: Start::Now, ..self }
    }

    /// Starts with the event after a cursor, whatever the consumer has acked.
    pub fn after(self, cursor: Cursor) -> Self {
        Self { start: Start::After(cursor), ..self }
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

impl Filter {
    pub(crate) fn admits(&self, group: GroupId, event_type: EventType) -> bool {
        (self.groups.is_empty() || self.groups.contains(&group))
            && (self.types.is_empty() || self.types.contains(&event_type))
    }
}
