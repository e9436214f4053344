//! A group's messages, in the order on which all peers agree.
//!
//! A walk shows the group as it was when the walk began, and leaves all that has changed since to the
//! events after its cursor. For example, a message that is withdrawn halfway through a walk is still
//! returned, and the reader then gets its `message-withdrawn` event. So nothing is missed or seen twice.
//! Only what has expired or been erased is left out from that moment on.

use std::collections::BTreeMap;

use kinlog_core::entry::Kind;
use kinlog_core::{Entry, GroupId, MessageId, Unreadable};
use kinlog_store::Direction;

use super::events;
use super::page::ClockBookmark;
use crate::engine::db::{self, Db, EventRecord, Gone, GroupRef, MessageRow, StoredEvent, TopicTag};
use crate::types::{Cursor, Error, Message, Page, UnreadableMessage};

/// Which messages a walk visits, and how far it has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct MessageWalk {
    pub(crate) newest_first: bool,
    /// Whether it visits the withdrawn messages, in place of those that show.
    pub(crate) withdrawn: bool,
    /// The only topic that it visits, if it does not visit all messages.
    pub(crate) topic: Option<TopicTag>,
    bookmark: ClockBookmark,
    snapshot: Option<Snapshot>,
    finished: bool,
}

/// The moment at which a walk began.
#[derive(Clone, Debug)]
struct Snapshot {
    cursor: Cursor,
    last_record: u64,
    /// Whether the entry in a record showed at that moment, for those that have changed since.
    showed: BTreeMap<u64, bool>,
    /// The last event that `showed` accounts for.
    caught_up_to: Cursor,
}

/// One message, whether it shows or has been withdrawn.
pub(crate) fn message(db: &Db, group: GroupId, id: MessageId) -> Result<Message, Error> {
    let group = db.group(group)?;
    let entry = db.entry_at(group.message_index().row(id)?.location)?;
    if entry.header().kind == Kind::ERASE || entry.message_ids().all(|carried| carried != id) {
        return Err(Error::UnknownMessage(id));
    }
    let gone = Gone::of(group, &entry, db.now())?.reason(id.position());
    let messages = gone.map_or_else(|| decrypt(group, &entry), Err);
    let messages = messages.map_err(|reason| Error::Unreadable { id, reason })?;
    messages.into_iter().nth(id.position().into()).ok_or(Error::UnknownMessage(id))
}

/// One message, if it shows and can be read.
pub(crate) fn visible(db: &Db, group: GroupId, id: MessageId) -> Result<Option<Message>, Error> {
    let message = match message(db, group, id) {
        Err(Error::UnknownMessage(_) | Error::Unreadable { .. }) => return Ok(None),
        other => other?,
    };
    let group = db.group(group)?;
    let row = group.message_index().row(id)?;
    Ok(group.shows(&db.entry_at(row.location)?, Some(row.branch)).then_some(message))
}

impl MessageWalk {
    /// The last event that the walk reflects, once it has begun.
    pub(crate) fn cursor(&self) -> Option<Cursor> {
        self.snapshot.as_ref().map(|snapshot| snapshot.cursor)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    /// The next page, which may be empty before the walk is finished.
    pub(crate) fn next_page(&mut self, db: &Db, id: GroupId) -> Result<Page, Error> {
        let group = db.group(id)?;
        let snapshot = self.snapshot.get_or_insert_with(|| Snapshot::now(db));
        let mut page =
            Page { messages: Vec::new(), unreadable: Vec::new(), cursor: snapshot.cursor };
        if !snapshot.catch_up(db, id)? {
            return Ok(page);
        }
        let direction = if self.newest_first { Direction::Backward } else { Direction::Forward };
        let rows = self.bookmark.next_page(group, self.topic, direction)?;
        self.finished = rows.is_empty();
        for row in rows {
            match snapshot.read(db, group, row, self.withdrawn)? {
                Ok(messages) if self.newest_first => {
                    page.messages.extend(messages.into_iter().rev())
                }
                Ok(messages) => page.messages.extend(messages),
                Err(unreadable) => page.unreadable.extend(unreadable),
            }
        }
        Ok(page)
    }
}

impl Snapshot {
    fn now(db: &Db) -> Self {
        let cursor = events::last_cursor(db);
        let last_record = db.store().last_number();
        Self { cursor, last_record, showed: BTreeMap::new(), caught_up_to: cursor }
    }

    /// Reads one page of the events since the walk began, and notes whether each older entry that they
    /// are about showed at the time. Says whether there are no more.
    fn catch_up(&mut self, db: &Db, id: GroupId) -> Result<bool, Error> {
        let reached = &mut self.caught_up_to.event;
        for EventRecord(position, group, event) in db.events_from(*reached, events::PAGE_CHUNKS)? {
            let is_new = std::mem::replace(reached, position) != position;
            let showed = match event {
                StoredEvent::Withdrawn(_) => true,
                StoredEvent::Messages(_) | StoredEvent::Restored(_) => false,
                _ => continue,
            };
            if let Some(location) = event.location().filter(|_| is_new && group == id) {
                let record = db.record_at(location)?.number;
                if record <= self.last_record {
                    self.showed.entry(record).or_insert(showed);
                }
            }
        }
        // Forgetting a group can make the last event an earlier one than it was.
        Ok(*reached >= db.last_event())
    }

    /// The messages of an entry, as they could be read when the walk began. There are none if the walk
    /// does not visit the entry.
    fn read(
        &self,
        db: &Db,
        group: GroupRef<'_>,
        row: MessageRow,
        withdrawn: bool,
    ) -> Result<Result<Vec<Message>, Vec<UnreadableMessage>>, Error> {
        let record = db.record_at(row.location)?;
        let entry = db::decode_entry(record.data)?;
        let header = entry.header();
        let key_came_later = (header.stamp)
            .is_some_and(|stamp| group.keys().arrived_after(stamp.epoch, self.last_record));
        let shows = || match self.showed.get(&record.number) {
            Some(&showed) if !key_came_later => showed,
            _ => group.shows(&entry, Some(row.branch)),
        };
        if record.number > self.last_record || shows() == withdrawn || header.kind == Kind::ERASE {
            return Ok(Ok(Vec::new()));
        }
        let messages = match key_came_later {
            true => Err(Unreadable::KeyPending),
            false => decrypt(group, &entry),
        };
        let gone = Gone::of(group, &entry, db.now())?;
        let is_left = |id: &MessageId| gone.reason(id.position()).is_none();
        Ok(match messages {
            Ok(messages) => Ok(messages.into_iter().filter(|it| is_left(&it.id)).collect()),
            Err(Unreadable::Expired) => Ok(Vec::new()),
            Err(_) if entry.is_stub() && db.endings(group.id()).since(group, &entry)?.is_some() => {
                Ok(Vec::new())
            }
            Err(reason) => {
                let unreadable = |id| UnreadableMessage { id, author: header.author, reason };
                Err(entry.message_ids().filter(is_left).map(unreadable).collect())
            }
        })
    }
}

fn decrypt(group: GroupRef<'_>, entry: &Entry) -> Result<Vec<Message>, Unreadable> {
    if entry.is_stub() { Err(Unreadable::Missing) } else { group.keys().decrypt(&group, entry) }
}
