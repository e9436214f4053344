//! Walks through a group's messages and entries, a page at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use kinlog_core::{GroupId, Refusal, Topic};

use super::shared::Shared;
use crate::engine::db::TopicTag;
use crate::engine::query::entries::EntryWalk;
use crate::engine::query::messages::MessageWalk;
use crate::types::{Cursor, EntryInfo, Error, Message, Page};

/// A walk through a group's messages, in the order that every peer agrees on.
///
/// It holds no lock and little memory. It visits the messages that were there when it began, so
/// the events after its [`Messages::cursor`] bring the rest, with no gap.
#[derive(Debug)]
#[must_use]
pub struct Messages {
    node: Arc<Shared>,
    group: GroupId,
    walk: MessageWalk,
    /// What [`Messages::next`] has left of the last page.
    rest: VecDeque<Message>,
    /// What is wrong with the topic that was asked for.
    refusal: Option<Refusal>,
}

/// A walk through a group's entries: the membership entries as this node took them, then messages.
#[derive(Debug)]
#[must_use]
pub struct Entries {
    node: Arc<Shared>,
    group: GroupId,
    walk: EntryWalk,
}

impl Messages {
    pub(super) fn new(node: Arc<Shared>, group: GroupId) -> Self {
        Self { node, group, walk: MessageWalk::default(), rest: VecDeque::new(), refusal: None }
    }

    /// Starts from the last message, and goes backwards.
    pub fn newest_first(mut self) -> Self {
        self.walk.newest_first = true;
        self
    }

    /// Visits the messages that an exclusion has withdrawn, in place of those that show.
    pub fn withdrawn(mut self) -> Self {
        self.walk.withdrawn = true;
        self
    }

    /// Visits only the messages with this [topic](crate::PublishOptions::topic), and reads no others. One whose
    /// key has not arrived has no topic yet. If no message could have this topic, the walk fails.
    pub fn topic(mut self, topic: &str) -> Self {
        match Topic::new(topic) {
            Ok(topic) => self.walk.topic = Some(TopicTag::of(&self.node.handle.identity.0, &topic)),
            Err(refusal) => self.refusal = Some(refusal),
        }
        self
    }

    /// The last event that the walk reflects. It is known once [`Messages::next_page`] has
    /// returned, even with nothing.
    pub fn cursor(&self) -> Option<Cursor> {
        self.walk.cursor()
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
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone().into());
        }
        if let Some(cursor) = self.cursor().filter(|_| !self.rest.is_empty()) {
            return Ok(Some(Page {
                messages: self.rest.drain(..).collect(),
                unreadable: Vec::new(),
                cursor,
            }));
        }
        while !self.walk.is_finished() {
            // The job works on a copy, so the walk moves on only once its page is in hand.
            let (group, from) = (self.group, self.walk.clone());
            let read = self.node.handle.ask(move |engine| {
                let mut walk = from.clone();
                Ok((walk.next_page(&engine.db, group)?, walk))
            });
            let (page, walk) = read.await?;
            self.walk = walk;
            if !page.messages.is_empty() || !page.unreadable.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }
}

impl Entries {
    pub(super) fn new(node: Arc<Shared>, group: GroupId) -> Self {
        Self { node, group, walk: EntryWalk::default() }
    }

    /// The next page, or nothing at the end. Cancelling this loses no page.
    pub async fn next_page(&mut self) -> Result<Option<Vec<EntryInfo>>, Error> {
        let (group, from) = (self.group, self.walk.clone());
        let read = self.node.handle.ask(move |engine| {
            let mut walk = from.clone();
            Ok((walk.next_page(&engine.db, group)?, walk))
        });
        let (page, walk) = read.await?;
        self.walk = walk;
        Ok(Some(page).filter(|page| !page.is_empty()))
    }
}
