//! The event stream as applications read it, and the cursors that the node keeps for consumers.

use kinlog_core::entry::Kind;
use kinlog_core::parallel::{self, PARALLEL_FROM};
use kinlog_core::retention::Retention;
use kinlog_core::{Entry, Group, MessageId};

use super::cursors;
use super::rewind::{note_lost_keys, rewind_consumers};
use crate::engine::db::{self, CONSUMERS, Db, EventRecord, Gone, StoredEvent, Subject};
use crate::engine::keys::GroupKeys;
use crate::types::{
    Confirmed, Consumer, Cursor, Error, Event, EventFilter, EventKind, EventPosition, EventStart,
    EventType,
};

/// A page ends after this many chunks of the index, or this many bytes of entries.
pub(super) const PAGE_CHUNKS: usize = 24;
const PAGE_BYTES: usize = 256 << 10;

/// Where a reader starts. A consumer that is new is staged, with that cursor.
pub(crate) fn subscribe(
    db: &mut Db,
    consumer: Option<&str>,
    start: EventStart,
) -> Result<Cursor, Error> {
    let lacking = consumer.map(|_| rewind_consumers(db)).transpose()?.unwrap_or_default();
    let acked = consumer.map(|name| acked(db, name)).transpose()?.flatten();
    let from = match (start, acked) {
        (EventStart::After(cursor), _) => cursors::check(db, cursor).map(|()| cursor)?,
        (EventStart::Acked | EventStart::Now, Some(acked)) => acked,
        (EventStart::Now, None) => last_cursor(db),
        (EventStart::Beginning, _) | (EventStart::Acked, None) => {
            cursor_after(db, EventPosition::default())
        }
    };
    if let (Some(name), None) = (consumer, acked) {
        note_lost_keys(db, lacking)?;
        db.set(CONSUMERS, &name.to_owned(), Some(&(from.event, from.message)))?;
    }
    Ok(from)
}

/// Stages that a consumer has dealt with every event up to a cursor, unless it was further already.
pub(crate) fn ack(db: &mut Db, consumer: &str, cursor: Cursor) -> Result<(), Error> {
    cursors::check(db, cursor)?;
    let lacking = rewind_consumers(db)?;
    let before = acked(db, consumer)?.map(|acked| cursors::follow(db, acked)).transpose()?;
    if before < Some(cursors::follow(db, cursor)?) {
        note_lost_keys(db, lacking)?;
        db.set(CONSUMERS, &consumer.to_owned(), Some(&(cursor.event, cursor.message)))?;
    }
    Ok(())
}

pub(crate) fn consumers(db: &Db) -> Result<Vec<Consumer>, Error> {
    let consumer = |(name, (event, message))| Consumer {
        name,
        acked: Cursor { log: db.log_tag(), event, message },
    };
    Ok(db.list(CONSUMERS)?.into_iter().map(consumer).collect())
}

/// Some of the events after a cursor that pass a filter, and the cursor up to which it has looked.
pub(crate) fn next_page(
    db: &Db,
    after: Cursor,
    filter: &EventFilter,
) -> Result<(Vec<Event>, Cursor), Error> {
    let mut selected = Vec::new();
    let mut bytes = 0;
    let mut reached = after;
    let mut page = db.events_from(after.event, PAGE_CHUNKS)?;
    let mut after = after;
    if page.first().is_none_or(|first| first.0 != after.event) {
        after = cursors::follow(db, after)?;
        page = db.events_from(after.event, PAGE_CHUNKS)?;
    }
    for EventRecord(position, id, event) in page {
        if bytes >= PAGE_BYTES {
            break;
        }
        reached = cursor_after(db, position);
        if reached > after && filter.admits(id, event_type(&event)) {
            let group = db.find(id).ok_or_else(db::bad_row)?;
            let record = event.location().map(|location| db.record_at(location)).transpose()?;
            bytes += record.as_ref().map_or(0, |record| record.location.size());
            if let StoredEvent::Erased(erased, _) = &event {
                bytes += erased.message_ids().count() * size_of::<Event>();
            }
            let entry = record.map(|record| record.data);
            let gone = |data: &Vec<u8>| Gone::of(group, &db::decode_entry(data.clone())?, db.now());
            let gone = entry.as_ref().filter(|_| group.has_endings()).map(gone).transpose()?;
            selected.push(Selected {
                cursor: reached,
                group: group.rules(),
                keys: group.keys(),
                event,
                entry,
                gone,
            });
        }
    }
    let mut events = Vec::new();
    for some in parallel::map(selected, PARALLEL_FROM, Selected::expand) {
        events.extend(some?.into_iter().filter(|event| event.cursor > after));
    }
    Ok((events, reached))
}

/// The cursor of the last event.
pub(super) fn last_cursor(db: &Db) -> Cursor {
    cursor_after(db, db.last_event())
}

/// The cursor that comes after every message of a stored event.
fn cursor_after(db: &Db, event: EventPosition) -> Cursor {
    Cursor { log: db.log_tag(), event, message: u16::MAX }
}

fn acked(db: &Db, consumer: &str) -> Result<Option<Cursor>, Error> {
    let stored = db.get(CONSUMERS, &consumer.to_owned())?;
    Ok(stored.map(|(event, message)| Cursor { log: db.log_tag(), event, message }))
}

/// A stored event with all that is needed to expand it, which can then happen on any thread.
struct Selected<'a> {
    cursor: Cursor,
    group: &'a Group,
    keys: &'a GroupKeys,
    event: StoredEvent,
    /// The entry at the event's location, if it has one.
    entry: Option<Vec<u8>>,
    /// Which of its messages have gone, if any can have.
    gone: Option<Gone>,
}

impl Selected<'_> {
    /// The application's events: one for each message, if the stored event is about messages.
    fn expand(mut self) -> Result<Vec<Event>, Error> {
        let entry = self.entry.take().map(db::decode_entry).transpose()?;
        let event = |(message, kind)| Event {
            cursor: Cursor { message, ..self.cursor },
            group: self.group.id(),
            kind,
        };
        let shows_a_message =
            matches!(self.event, StoredEvent::Messages(_) | StoredEvent::Restored(_));
        let gone = self.gone.as_ref().filter(|_| shows_a_message);
        let is_left =
            |(position, _): &(u16, _)| gone.is_none_or(|it| it.reason(*position).is_none());
        Ok((0..).zip(self.kinds(entry)).filter(is_left).map(event).collect())
    }

    fn kinds(&self, entry: Option<Entry>) -> Vec<EventKind> {
        let for_each_message = |kind: fn(MessageId) -> EventKind| {
            let entry = entry.iter().filter(|entry| entry.header().kind != Kind::ERASE);
            entry.flat_map(Entry::message_ids).map(kind).collect()
        };
        vec![match self.event {
            StoredEvent::Added(it @ Subject { who, by, .. }, role) => {
                EventKind::MemberAdded { who, by, role, person: it.person() }
            }
            StoredEvent::Excluded(it @ Subject { who, by, .. }) => {
                EventKind::MemberExcluded { who, by, person: it.person() }
            }
            StoredEvent::RoleChanged(it @ Subject { who, by, .. }, role) => {
                EventKind::RoleChanged { who, by, role, person: it.person() }
            }
            StoredEvent::Overturned(it, role) => {
                EventKind::ExclusionOverturned { who: it.who, role, person: it.person() }
            }
            StoredEvent::DeviceAdded(it @ Subject { who, by, .. }) => {
                EventKind::DeviceAdded { who, person: it.person(), by }
            }
            StoredEvent::DeviceRemoved(it @ Subject { who, by, .. }) => {
                EventKind::DeviceRemoved { who, person: it.person(), by }
            }
            StoredEvent::DeviceLinked(it @ Subject { who, by, .. }) => {
                EventKind::DeviceLinked { who, account: it.person(), by }
            }
            StoredEvent::DeviceUnlinked(it @ Subject { who, by, .. }) => {
                EventKind::DeviceUnlinked { who, account: it.person(), by }
            }
            StoredEvent::InvitationCreated(invitation, by) => {
                EventKind::InvitationCreated { invitation, by }
            }
            StoredEvent::InvitationUsed(invitation, Subject { who, by, .. }) => {
                EventKind::InvitationUsed { invitation, who, by }
            }
            StoredEvent::InvitationOverused(invitation, who) => {
                EventKind::InvitationOverused { invitation, who }
            }
            StoredEvent::InvitationRevoked(invitation, by) => {
                EventKind::InvitationRevoked { invitation, by }
            }
            StoredEvent::Renamed(ref name, by) => EventKind::Renamed { name: name.clone(), by },
            StoredEvent::Upgraded(by) => EventKind::Upgraded { by },
            StoredEvent::EpochChanged(epoch) => EventKind::EpochChanged { epoch },
            StoredEvent::Unsettled(cause, by) => EventKind::Unsettled { cause, by },
            StoredEvent::Settled(epoch) => EventKind::Settled { epoch },
            StoredEvent::Forked(who) => EventKind::LogForked { who },
            StoredEvent::UpgradeNeeded(who) => EventKind::UpgradeNeeded { who },
            StoredEvent::Erased(ref erased, by) => {
                return erased
                    .message_ids()
                    .map(|id| EventKind::MessageErased { id, by })
                    .collect();
            }
            StoredEvent::MessagesGone(messages) => EventKind::MessagesGone { messages },
            StoredEvent::KeyExpired(epoch) => EventKind::KeyExpired { epoch },
            StoredEvent::RetentionChanged(retention, by) => {
                EventKind::RetentionChanged { retention: retention.map(Retention::duration), by }
            }
            // An entry that does not decrypt never will, so every reading gives no event for it.
            StoredEvent::Messages(_) => {
                let messages = entry.and_then(|entry| self.keys.decrypt(self.group, &entry).ok());
                return messages.into_iter().flatten().map(EventKind::Message).collect();
            }
            StoredEvent::Withdrawn(_) => {
                return for_each_message(|id| EventKind::MessageWithdrawn { id });
            }
            StoredEvent::Restored(_) => {
                return for_each_message(|id| EventKind::MessageRestored { id });
            }
            StoredEvent::Confirmed(_) => match &entry {
                Some(entry) if !entry.is_message() => {
                    EventKind::Confirmed(Confirmed::Exclusion(entry.id()))
                }
                _ => return for_each_message(|id| EventKind::Confirmed(Confirmed::Message(id))),
            },
        }]
    }
}

fn event_type(event: &StoredEvent) -> EventType {
    match event {
        StoredEvent::Added(..) => EventType::MemberAdded,
        StoredEvent::Excluded(..) => EventType::MemberExcluded,
        StoredEvent::RoleChanged(..) => EventType::RoleChanged,
        StoredEvent::Overturned(..) => EventType::ExclusionOverturned,
        StoredEvent::EpochChanged(_) => EventType::EpochChanged,
        StoredEvent::Unsettled(..) => EventType::Unsettled,
        StoredEvent::Settled(_) => EventType::Settled,
        StoredEvent::Messages(_) => EventType::Message,
        StoredEvent::Withdrawn(_) => EventType::MessageWithdrawn,
        StoredEvent::Restored(_) => EventType::MessageRestored,
        StoredEvent::Confirmed(_) => EventType::Confirmed,
        StoredEvent::Forked(_) => EventType::LogForked,
        StoredEvent::UpgradeNeeded(_) => EventType::UpgradeNeeded,
        StoredEvent::DeviceAdded(..) => EventType::DeviceAdded,
        StoredEvent::DeviceRemoved(..) => EventType::DeviceRemoved,
        StoredEvent::InvitationCreated(..) => EventType::InvitationCreated,
        StoredEvent::InvitationUsed(..) => EventType::InvitationUsed,
        StoredEvent::InvitationOverused(..) => EventType::InvitationOverused,
        StoredEvent::InvitationRevoked(..) => EventType::InvitationRevoked,
        StoredEvent::Renamed(..) => EventType::Renamed,
        StoredEvent::Upgraded(..) => EventType::Upgraded,
        StoredEvent::DeviceLinked(..) => EventType::DeviceLinked,
        StoredEvent::DeviceUnlinked(..) => EventType::DeviceUnlinked,
        StoredEvent::Erased(..) => EventType::MessageErased,
        StoredEvent::MessagesGone(_) => EventType::MessagesGone,
        StoredEvent::KeyExpired(_) => EventType::KeyExpired,
        StoredEvent::RetentionChanged(..) => EventType::RetentionChanged,
    }
}
