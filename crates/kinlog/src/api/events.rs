//! The reader of the event stream, which resumes exactly where a consumer left off.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use super::shared::{Shared, check_name};
use crate::engine::query;
use crate::runtime::Handle;
use crate::types::{ArgumentError, Cursor, Error, Event, EventFilter, EventOptions, EventPosition};

/// A reader of a node's events. It reads them from the disk a page at a time, replayed and live ones
/// alike, so a slow reader costs no memory and holds up nobody.
pub struct Events {
    node: Arc<Shared>,
    consumer: Option<Arc<str>>,
    filter: Arc<EventFilter>,
    page: VecDeque<Event>,
    /// Every event up to here has been returned, is in `page`, or was filtered out.
    reached: Cursor,
    /// The last event that was returned, or else where the reader began.
    returned: Cursor,
    last_event: watch::Receiver<EventPosition>,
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
            let reached = self.reached.event;
            if self.last_event.wait_for(|&last| last > reached).await.is_err() {
                return match self.node.handle.stopped().await {
                    Error::Closed => Ok(None),
                    failure => Err(failure),
                };
            }
        }
    }

    /// The next event if it has already happened. Cancelling this loses no event.
    pub async fn next_ready(&mut self) -> Result<Option<Event>, Error> {
        while self.page.is_empty() {
            let after = self.reached;
            let filter = self.filter.clone();
            let page = self
                .node
                .handle
                .ask(move |engine| query::events::next_page(&engine.db, after, &filter));
            let (events, reached) = page.await?;
            if events.is_empty() && reached == after {
                break;
            }
            self.page = events.into();
            self.reached = reached;
        }
        Ok(self.page.pop_front().inspect(|event| self.returned = event.cursor))
    }

    /// The cursor of the last event that was returned or, before the first, where this reader
    /// began. A reader that starts [after](EventOptions::after) it goes on from here.
    pub fn cursor(&self) -> Cursor {
        self.returned
    }

    /// As [`Node::ack`](crate::Node::ack), for this reader's consumer. Each call costs a disk sync, so a reader with
    /// a backlog does well to ack only the last of many events.
    pub async fn ack(&self, cursor: Cursor) -> Result<(), Error> {
        let consumer = self.consumer.as_deref().ok_or(ArgumentError::NoConsumer)?;
        ack(&self.node.handle, consumer, cursor).await
    }

    pub(super) async fn new(node: Arc<Shared>, options: EventOptions) -> Result<Self, Error> {
        let EventOptions { consumer, start, filter } = options;
        consumer.as_deref().map(check_name).transpose()?;
        let name = consumer.clone();
        let subscribe = node.handle.ask_with_channels(move |engine, channels| {
            let from = query::events::subscribe(&mut engine.db, name.as_deref(), start)?;
            Ok((from, channels.subscribe_last_event()))
        });
        let (from, last_event) = subscribe.await?;
        Ok(Self {
            node,
            consumer,
            filter: Arc::new(filter),
            page: VecDeque::new(),
            reached: from,
            returned: from,
            last_event,
        })
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Events").field(&self.consumer).finish()
    }
}

pub(super) async fn ack(handle: &Handle, consumer: &str, cursor: Cursor) -> Result<(), Error> {
    check_name(consumer)?;
    let consumer = consumer.to_owned();
    handle.ask(move |engine| query::events::ack(&mut engine.db, &consumer, cursor)).await
}
