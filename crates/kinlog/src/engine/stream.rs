//! Reads the journal back as events, and keeps consumers' cursors.

use kinlog_core::UnverifiedEntry;
use kinlog_core::crypto::PARALLEL_FROM;
use kinlog_core::{Entry, GroupId, MessageId, Role};
use kinlog_store::Direction;
use rayon::prelude::*;
use tokio::sync::watch;

use super::journal::{Chunk, Happening, Noted, Place, Spot};
use super::read::AsOf;
use super::rows::{self, Key, Prefix};
use super::{Engine, Held, Table};
use crate::events::{Filter, Start};
use crate::{
    Confirmed, Consumer, Cursor, CursorError, Error, Event, EventKind, EventType, IdentityId,
};

/// A page ends after this many chunks, or this many bytes of entries.
const PAGE_CHUNKS: usize = 24;
const PAGE_BYTES: usize = 256 << 10;

impl Engine {
    /// The cursor of the last event.
    pub(crate) fn head(&self) -> Cursor {
        self.cursor(self.journal.last(), u16::MAX)
    }

    pub(crate) fn watch_head(&self) -> watch::Receiver<Spot> {
        self.journal.head.subscribe()
    }

    /// Where a reader starts. A consumer that is new is stored.
    pub(crate) fn subscribe(
        &mut self,
        consumer: Option<&str>,
        start: Start,
    ) -> Result<Cursor, Error> {
        let acked = consumer.map(|name| self.acked(name)).transpose()?.flatten();
        let from = match (start, acked) {
            (Start::After(cursor), _) => self.check_cursor(cursor).map(|()| cursor)?,
            (Start::Acked | Start::Now, Some(acked)) => acked,
            (Start::Now, None) => self.head(),
            (Start::Beginning, _) | (Start::Acked, None) => self.cursor(Spot::default(), u16::MAX),
        };
        if let (Some(name), None) = (consumer, acked) {
            self.set_local(Table::Consumers, name.as_bytes(), Some(&(from.spot, from.position)))?;
        }
        Ok(from)
    }

    pub(crate) fn ack(&mut self, consumer: &str, cursor: Cursor) -> Result<(), Error> {
        self.check_cursor(cursor)?;
        if self.acked(consumer)? < Some(cursor) {
            self.set_local(
                Table::Consumers,
                consumer.as_bytes(),
                Some(&(cursor.spot, cursor.position)),
            )?;
        }
        Ok(())
    }

    pub(crate) fn consumers(&self) -> Result<Vec<Consumer>, Error> {
        let consumer = |(name, (spot, position)): (Vec<u8>, _)| Consumer {
            name: String::from_utf8_lossy(&name).into(),
            acked: self.cursor(spot, position),
        };
        Ok(self.locals(Table::Consumers, &[])?.into_iter().map(consumer).collect())
    }

    /// Some of the events after a cursor, and how far the search has come.
    pub(crate) fn events_page(
        &self,
        after: Cursor,
        filter: &Filter,
    ) -> Result<(Vec<Event>, Cursor), Error> {
        let (mut picked, mut bytes, mut reached) = (Vec::new(), 0, after);
        for Noted(spot, group, what) in self.noted_from(after.spot, PAGE_CHUNKS)? {
            if bytes >= PAGE_BYTES {
                break;
            }
            reached = self.cursor(spot, u16::MAX);
            if reached > after && filter.admits(group, what.event_type()) {
                bytes += what.place().map_or(0, |place| place.location().size());
                let record =
                    what.place().map(|place| self.store.read(place.location())).transpose()?;
                picked.push((reached, group, what, record.map(|record| record.data)));
            }
        }
        let (groups, me) = (&self.groups, self.me());
        let expand =
            |(cursor, group, what, bytes): (Cursor, GroupId, Happening, Option<Vec<u8>>)| {
                let held = groups.get(&group).ok_or_else(rows::bad_row)?;
                let entry = bytes
                    .map(|b| UnverifiedEntry::decode(b).map(UnverifiedEntry::assume_verified))
                    .transpose()
                    .map_err(Error::index)?;
                let event =
                    |(position, kind)| Event { cursor: Cursor { position, ..cursor }, group, kind };
                Ok((0..).zip(what.kinds(held, me, entry)).map(event).collect::<Vec<_>>())
            };
        let events: Result<Vec<Vec<Event>>, Error> = match picked.len() {
            ..PARALLEL_FROM => picked.into_iter().map(expand).collect(),
            _ => picked.into_par_iter().map(expand).collect(),
        };
        Ok((events?.into_iter().flatten().filter(|event| event.cursor > after).collect(), reached))
    }

    /// Goes through some of the events that have come since a walk began, and notes whether each
    /// older entry that they touch showed at the time. Says whether there are no more.
    pub(super) fn look_back(&self, id: GroupId, as_of: &mut AsOf) -> Result<bool, Error> {
        for Noted(spot, group, what) in self.noted_from(as_of.looked_at, PAGE_CHUNKS)? {
            let new = std::mem::replace(&mut as_of.looked_at, spot) != spot;
            let (location, showed) = match what {
                _ if !new || group != id => continue,
                Happening::Withdrawn(place) => (place.location(), true),
                Happening::Messages(place) | Happening::Restored(place) => {
                    (place.location(), false)
                }
                _ => continue,
            };
            let record = self.store.read(location)?.number;
            if record <= as_of.last_record {
                as_of.showed.entry(record).or_insert(showed);
            }
        }
        // The last event is an earlier one than before if a group has been forgotten.
        Ok(as_of.looked_at >= self.journal.last())
    }

    fn acked(&self, consumer: &str) -> Result<Option<Cursor>, Error> {
        Ok(self
            .local(Table::Consumers, consumer.as_bytes())?
            .map(|(spot, position)| self.cursor(spot, position)))
    }

    fn cursor(&self, spot: Spot, position: u16) -> Cursor {
        Cursor { log: self.log_tag, spot, position }
    }

    fn check_cursor(&self, cursor: Cursor) -> Result<(), Error> {
        if cursor.log != self.log_tag {
            return Err(CursorError::Foreign.into());
        }
        let (spot, next) =
            (cursor.spot, self.noted_from(cursor.spot, 1)?.first().map(|noted| noted.0));
        // An event that went with a forgotten group leaves a gap, from which a reader can go on.
        let forgotten = || {
            let before =
                self.local::<u64>(Table::Forgotten, &[])?.is_some_and(|last| spot.record <= last);
            Ok::<_, Error>(before && next.is_none_or(|next| next.record != spot.record))
        };
        if spot == Spot::default() || next == Some(spot) || forgotten()? {
            Ok(())
        } else {
            Err(CursorError::Lost.into())
        }
    }

    /// The events at and after a spot, from a few chunks. Finding them costs one seek.
    fn noted_from(&self, from: Spot, chunks: usize) -> Result<Vec<Noted>, Error> {
        let tail = &self.journal.tail;
        let place = |spot: Spot| (spot.record, spot.step);
        let mut rows = Vec::new();
        if place(from) <= place(tail.after) {
            rows = self.store.scan(
                &from.key().0,
                &Key::new(Prefix::Events).end(),
                Direction::Forward,
                chunks,
            )?;
        }
        let last = (rows.len() < chunks).then(|| Ok(tail.clone()));
        let (mut events, mut reached) = (Vec::new(), from);
        for chunk in rows.iter().map(|(_, chunk)| rows::decode::<Chunk>(chunk)).chain(last) {
            let chunk = chunk?;
            if place(chunk.after) > place(reached) {
                return Err(rows::bad_row());
            }
            reached = chunk.events.last().map_or(reached, |noted| noted.0);
            events.extend(chunk.events.into_iter().filter(|noted| place(noted.0) >= place(from)));
        }
        Ok(events)
    }
}

impl Happening {
    fn place(&self) -> Option<Place> {
        match *self {
            Self::Messages(place)
            | Self::Withdrawn(place)
            | Self::Restored(place)
            | Self::Confirmed(place) => Some(place),
            _ => None,
        }
    }

    fn event_type(&self) -> EventType {
        match self {
            Self::Added { .. } => EventType::MemberAdded,
            Self::Excluded { .. } => EventType::MemberExcluded,
            Self::RoleChanged { .. } => EventType::RoleChanged,
            Self::Overturned { .. } => EventType::ExclusionOverturned,
            Self::EpochChanged(_) => EventType::EpochChanged,
            Self::Unsettled(..) => EventType::Unsettled,
            Self::Settled(_) => EventType::Settled,
            Self::Messages(_) => EventType::Message,
            Self::Withdrawn(_) => EventType::MessageWithdrawn,
            Self::Restored(_) => EventType::MessageRestored,
            Self::Confirmed(_) => EventType::Confirmed,
            Self::Forked(_) => EventType::LogForked,
            Self::UpgradeNeeded(_) => EventType::UpgradeNeeded,
        }
    }

    /// `entry` is the one at its place, if it has a place.
    fn kinds(self, held: &Held, me: IdentityId, entry: Option<Entry>) -> Vec<EventKind> {
        let role = |admin| if admin { Role::Admin } else { Role::Member };
        let each = |kind: fn(MessageId) -> EventKind| {
            entry.iter().flat_map(Entry::message_ids).map(kind).collect()
        };
        vec![match self {
            Self::Added { who, by, admin } => EventKind::MemberAdded { who, by, role: role(admin) },
            Self::Excluded { who, by } => EventKind::MemberExcluded { who, by },
            Self::RoleChanged { who, by, admin } => {
                EventKind::RoleChanged { who, by, role: role(admin) }
            }
            Self::Overturned { who, admin } => {
                EventKind::ExclusionOverturned { who, role: role(admin) }
            }
            Self::EpochChanged(epoch) => EventKind::EpochChanged { epoch },
            Self::Unsettled(cause, by) => EventKind::Unsettled { cause, by },
            Self::Settled(epoch) => EventKind::Settled { epoch },
            Self::Forked(who) => EventKind::LogForked { who },
            Self::UpgradeNeeded(who) => EventKind::UpgradeNeeded { who },
            // An entry that does not decrypt never will, so it gives no event on any reading.
            Self::Messages(_) => {
                let messages = entry.iter().filter_map(|entry| held.open(me, entry).ok());
                return messages.flatten().map(EventKind::Message).collect();
            }
            Self::Withdrawn(_) => return each(|id| EventKind::MessageWithdrawn { id }),
            Self::Restored(_) => return each(|id| EventKind::MessageRestored { id }),
            Self::Confirmed(_) => match &entry {
                Some(entry) if !entry.is_message() => {
                    EventKind::Confirmed(Confirmed::Exclusion(entry.id()))
                }
                _ => return each(|id| EventKind::Confirmed(Confirmed::Message(id))),
            },
        }]
    }
}
