//! The streams from which each language makes its own asynchronous iterator.
//!
//! UniFFI drops the result of a call that is cancelled just as it completes, so no item is the result of an
//! asynchronous call. `ffi_wait` only puts the next in a slot, and the synchronous `ffi_take` hands it over.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kinlog::{Error, IdentityId};
use tokio::sync::Notify;

use crate::error::Result;
use crate::events::{Change, Event};
use crate::runtime::call;
use crate::values::Page;

/// Where a stream's items come from. Dropping the future of `next` must lose none.
trait Source: Send + 'static {
    type Item: Send + 'static;

    fn next(&mut self) -> impl Future<Output = Next<Self::Item>> + Send;
}

/// An item, or nothing at the end.
type Next<T> = std::result::Result<Option<T>, Error>;

struct Stream<S: Source> {
    source: tokio::sync::Mutex<S>,
    slot: Mutex<Option<S::Item>>,
    interrupt: Notify,
}

impl<S: Source> Stream<S> {
    fn new(source: S) -> Arc<Self> {
        Arc::new(Self { source: source.into(), slot: Mutex::default(), interrupt: Notify::new() })
    }

    /// Returns false at the end of the stream.
    async fn fill(&self) -> std::result::Result<bool, Error> {
        let mut source = self.source.lock().await;
        if self.slot().is_none() {
            let Some(item) = source.next().await? else { return Ok(false) };
            *self.slot() = Some(item);
        }
        Ok(true)
    }

    fn slot(&self) -> MutexGuard<'_, Option<S::Item>> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn wait(self: &Arc<Self>) -> Result<bool> {
        let wait = |stream: Arc<Self>| async move {
            tokio::select! {
                more = stream.fill() => more,
                () = stream.interrupt.notified() => Ok(true),
            }
        };
        call(self, wait).await
    }
}

/// UniFFI exports nothing generic.
macro_rules! stream {
    ($(#[$doc:meta])* $name:ident, $source:ty, $item:ty) => {
        $(#[$doc])*
        #[derive(uniffi::Object)]
        pub(crate) struct $name(Arc<Stream<$source>>);

        #[uniffi::export]
        impl $name {
            /// Not for applications. Waits until there may be an item, and returns false at the end.
            async fn ffi_wait(&self) -> Result<bool> {
                self.0.wait().await
            }

            /// Not for applications. The next item, if a wait has found one.
            fn ffi_take(&self) -> Option<$item> {
                self.0.slot().take()
            }

            /// Not for applications. Ends the present wait or else the next, as Swift cannot cancel one.
            fn ffi_interrupt(&self) {
                self.0.interrupt.notify_one();
            }
        }
    };
}

stream! {
    /// A node's events. It ends when the node is closed.
    EventStream, kinlog::Events, Event
}

stream! {
    /// A node's changes. It ends when the node is closed.
    ChangeStream, kinlog::Changes, Change
}

stream! {
    /// A walk through a group's messages. It has at least one page, which may be empty.
    PageStream, Pages, Page
}

stream! {
    /// The peers that hold a message: at first, and after each change. It ends when the node is closed.
    HolderStream, Holders, Vec<IdentityId>
}

impl From<kinlog::Events> for EventStream {
    fn from(events: kinlog::Events) -> Self {
        Self(Stream::new(events))
    }
}

impl Source for kinlog::Events {
    type Item = Event;

    async fn next(&mut self) -> Next<Event> {
        while let Some(event) = kinlog::Events::next(self).await? {
            if let Some(event) = Event::new(event) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }
}

impl From<kinlog::Changes> for ChangeStream {
    fn from(changes: kinlog::Changes) -> Self {
        Self(Stream::new(changes))
    }
}

impl Source for kinlog::Changes {
    type Item = Change;

    async fn next(&mut self) -> Next<Change> {
        Ok(kinlog::Changes::next(self).await.map(Change::from))
    }
}

struct Pages {
    messages: kinlog::Messages,
    has_begun: bool,
}

impl From<kinlog::Messages> for PageStream {
    fn from(messages: kinlog::Messages) -> Self {
        Self(Stream::new(Pages { messages, has_begun: false }))
    }
}

impl Source for Pages {
    type Item = Page;

    async fn next(&mut self) -> Next<Page> {
        let page = self.messages.next_page().await?.map(Page::from);
        // A walk that finds nothing still has a cursor, after which the events bring the rest.
        let empty = self.messages.cursor().filter(|_| !self.has_begun).map(Page::empty);
        self.has_begun = true;
        Ok(page.or(empty))
    }
}

struct Holders {
    holders: kinlog::Holders,
    has_begun: bool,
}

impl From<kinlog::Holders> for HolderStream {
    fn from(holders: kinlog::Holders) -> Self {
        Self(Stream::new(Holders { holders, has_begun: false }))
    }
}

impl Source for Holders {
    type Item = Vec<IdentityId>;

    async fn next(&mut self) -> Next<Vec<IdentityId>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            return Ok(Some(self.holders.peers().to_vec()));
        }
        match self.holders.changed().await {
            Ok(peers) => Ok(Some(peers.to_vec())),
            Err(Error::Closed) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
