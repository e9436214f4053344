//! Walks through a group's messages and entries, a page at a time.

use std::collections::VecDeque;

use kinlog_store::Direction;

use crate::actor::Handle;
use crate::engine::{Bookmark, Engine};
use crate::{Cursor, EntryInfo, Error, Group, Message, Page};

/// A walk through a group's messages, in the order that every peer agrees on.
///
/// It holds no lock and little memory. It visits the messages that were there when it began, so
/// the events after its [`Messages::cursor`] bring the rest, with no gap.
#[derive(Debug)]
#[must_use]
pub struct Messages {
    group: Group,
    newest_first: bool,
    withdrawn: bool,
    at: Bookmark,
    /// What [`Messages::next`] has left of the last page.
    rest: VecDeque<Message>,
}

/// A walk through a group's entries: the membership entries as this node took them, then messages.
#[derive(Debug)]
#[must_use]
pub struct Entries {
    group: Group,
    at: Bookmark,
}

impl Messages {
    pub(crate) fn new(group: Group) -> Self {
        Self {
            group,
            newest_first: false,
            withdrawn: false,
            at: Bookmark::default(),
            rest: VecDeque::new(),
        }
    }

    /// Starts from the last message, and goes backwards.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self }
    }

    /// Visits the messages that an exclusion has withdrawn, in place of those that show.
    pub fn withdrawn(self) -> Self {
        Self { withdrawn: true, ..self }
    }

    /// The last event that the walk reflects. It is known once [`Messages::next_page`] has
    /// returned, even with nothing.
    pub fn cursor(&self) -> Option<Cursor> {
        self.at.cursor()
    }

    /// The next message that can be read, or nothing at the end. Only [`Messages::next_page`] tells of
    /// those that cannot. Cancelling this loses no message.
    pub async fn next(&mut self) -> Result<Option<Message>, Error> {
        while self.rest.is_empty()
            && let Some(page) = self.next_page().await?
        {
            self.rest = page.messages.into();
        }
        Ok(self.rest.pop_front())
    }

    /// The next page, or nothing at the end. Cancelling this loses no page.
    pub async fn next_page(&mut self) -> Result<Option<Page>, Error> {
        if let Some(cursor) = self.cursor().filter(|_| !self.rest.is_empty()) {
            return Ok(Some(Page {
                messages: self.rest.drain(..).collect(),
                unreadable: Vec::new(),
                cursor,
            }));
        }
        let direction = if self.newest_first { Direction::Backward } else { Direction::Forward };
        let (id, withdrawn) = (self.group.id(), self.withdrawn);
        while !self.at.finished {
            let walk = move |engine: &Engine, at: &mut Bookmark| {
                engine.messages_page(id, direction, withdrawn, at)
            };
            let page = self.group.handle().turn_page(&mut self.at, walk).await?;
            if !page.messages.is_empty() || !page.unreadable.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }
}

impl Entries {
    pub(crate) fn new(group: Group) -> Self {
        Self { group, at: Bookmark::default() }
    }

    /// The next page, or nothing at the end. Cancelling this loses no page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<EntryInfo>>, Error> {
        let id = self.group.id();
        let page = self
            .group
            .handle()
            .turn_page(&mut self.at, move |engine, at| engine.entries_page(id, at))
            .await?;
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}

impl Handle {
    /// Reads one page, and moves the bookmark only once the page is in hand.
    pub(crate) async fn turn_page<T: Send + 'static>(
        &self,
        at: &mut Bookmark,
        read: impl Fn(&Engine, &mut Bookmark) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let from = at.clone();
        let ask = self.ask(move |engine| {
            let mut next = from.clone();
            Ok((read(engine, &mut next)?, next))
        });
        let (page, next) = ask.await?;
        *at = next;
        Ok(page)
    }
}
