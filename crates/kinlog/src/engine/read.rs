//! Queries, a page at a time, so that neither memory nor the length of a turn grows with history.

use std::collections::BTreeMap;

use kinlog_core::UnverifiedEntry;
use kinlog_core::{Entry, GroupId, IdentityId, MessageId, Position, Role, Unreadable};
use kinlog_store::{Direction, Record};

use super::rows::{self, Key, Prefix, Shelved};
use super::{Engine, Held, Spot, Table};
use crate::views::{EntryInfo, Member, Message, Page, Status, UnreadableMessage, display_time};
use crate::{Cursor, Error};

/// A page ends at this many entries, or once it has this many bytes of them.
pub(super) const PAGE_ENTRIES: usize = 512;
pub(super) const PAGE_BYTES: usize = 1 << 20;

/// How far a walk through a group's entries has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bookmark {
    /// The next membership entry.
    position: Position,
    /// The clock and id of the last message entry.
    key: Option<Vec<u8>>,
    as_of: Option<AsOf>,
    pub(crate) finished: bool,
}

/// The moment at which a walk through messages began.
#[derive(Clone, Debug)]
pub(super) struct AsOf {
    cursor: Cursor,
    pub(super) last_record: u64,
    /// Whether the entry in each record showed then, if an event up to `looked_at` has since changed that.
    pub(super) showed: BTreeMap<u64, bool>,
    pub(super) looked_at: Spot,
}

/// Some consecutive records of the whole log.
pub(crate) struct LogPage {
    pub(crate) records: Vec<Record>,
    /// Where they start, or 0 if they are the first.
    pub(crate) offset: u64,
    pub(crate) log_bytes: u64,
    /// Which log this is, by how often it has been rewritten, and where the next page starts in it.
    pub(crate) next: Option<(u64, u64)>,
}

impl Engine {
    pub(crate) fn roster(&self, group: GroupId) -> Result<Vec<Member>, Error> {
        let online = |id, role| {
            role != Role::Former && (id == self.me() || self.links.exchange.is_online(group, &id))
        };
        let roster = self.held(group)?.group.roster().into_iter();
        Ok(roster.map(|(id, role)| Member { id, role, online: online(id, role) }).collect())
    }

    pub(crate) fn status(&self, id: GroupId) -> Result<Status, Error> {
        let Held { group, keys, .. } = self.held(id)?;
        let status = Status::of(group, Some(self.me()), |epoch| keys.key(group, epoch).is_some());
        let since = self.local(Table::Unsettled, id.as_bytes())?.filter(|_| !status.settled);
        Ok(Status { unsettled_since: since.map(display_time), ..status })
    }

    pub(crate) fn message(&self, group: GroupId, id: MessageId) -> Result<Message, Error> {
        let held = self.held(group)?;
        let entry = self.entry_at(self.shelved(held, id)?.location)?;
        let messages =
            held.open(self.me(), &entry).map_err(|reason| Error::Unreadable { id, reason })?;
        messages.into_iter().nth(id.position().into()).ok_or(Error::UnknownMessage(id))
    }

    /// Where the entry of a message is.
    pub(super) fn shelved(&self, held: &Held, id: MessageId) -> Result<Shelved, Error> {
        let clock_and_entry = &id.as_bytes()[..40];
        let row = self
            .store
            .get(&Key::of_group(Prefix::ByClock, held.number).bytes(clock_and_entry).0)?;
        Shelved::decode(&row.ok_or(Error::UnknownMessage(id))?)
    }

    /// The next lines of the audit trail: membership entries as they were taken, then messages.
    pub(crate) fn entries_page(
        &self,
        id: GroupId,
        at: &mut Bookmark,
    ) -> Result<Vec<EntryInfo>, Error> {
        let held = self.held(id)?;
        let mut infos = Vec::new();
        for record in self.membership_page(held, at)? {
            let entry = UnverifiedEntry::decode(record.data)
                .map(UnverifiedEntry::assume_verified)
                .map_err(Error::index)?;
            infos.push(EntryInfo::new(&entry, held.group.stands(&entry.id()) == Some(false)));
        }
        if infos.is_empty() {
            for row in self.message_page(held, Direction::Forward, at)? {
                let entry = self.entry_at(row.location)?;
                infos.push(EntryInfo::new(&entry, !held.group.shows(&entry, Some(row.branch))));
            }
        }
        at.finished = infos.is_empty();
        Ok(infos)
    }

    /// The next messages that show or, if `withdrawn`, that do not.
    pub(crate) fn messages_page(
        &self,
        id: GroupId,
        direction: Direction,
        withdrawn: bool,
        at: &mut Bookmark,
    ) -> Result<Page, Error> {
        let held = self.held(id)?;
        let mut as_of = at.as_of.take().unwrap_or_else(|| AsOf {
            cursor: self.head(),
            last_record: self.store.last_number(),
            showed: BTreeMap::new(),
            looked_at: self.journal.last(),
        });
        let mut rows = Vec::new();
        if self.look_back(id, &mut as_of)? {
            rows = self.message_page(held, direction, at)?;
            at.finished = rows.is_empty();
        }
        let AsOf { cursor, last_record, ref showed, .. } = *at.as_of.insert(as_of);
        let mut page = Page { messages: Vec::new(), unreadable: Vec::new(), cursor };
        for row in rows {
            // What has changed since the walk began is left to the events after its cursor.
            let record = self.store.read(row.location)?;
            let entry = UnverifiedEntry::decode(record.data)
                .map(UnverifiedEntry::assume_verified)
                .map_err(Error::index)?;
            let keyed_at = entry.header().stamp.and_then(|stamp| held.keyed_at.get(&stamp.epoch));
            let late_key = keyed_at > Some(&last_record);
            let showed = showed.get(&record.number).copied().filter(|_| !late_key);
            if record.number > last_record
                || showed.unwrap_or_else(|| held.group.shows(&entry, Some(row.branch))) == withdrawn
            {
                continue;
            }
            let opened =
                if late_key { Err(Unreadable::KeyPending) } else { held.open(self.me(), &entry) };
            match (opened, direction) {
                (Ok(messages), Direction::Forward) => page.messages.extend(messages),
                (Ok(messages), Direction::Backward) => {
                    page.messages.extend(messages.into_iter().rev())
                }
                (Err(reason), _) => {
                    let author = entry.header().author;
                    page.unreadable.extend(entry.message_ids().map(|id| UnreadableMessage {
                        id,
                        author,
                        reason,
                    }));
                }
            }
        }
        Ok(page)
    }

    /// The next committed records of the whole log, checked. It starts again if that has been replaced.
    pub(crate) fn log_page(&self, from: Option<(u64, u64)>) -> Result<LogPage, Error> {
        let mut from = from.filter(|(log, _)| *log == self.rewrites).map(|(_, offset)| offset);
        let (mut records, mut bytes, offset) = (Vec::new(), 0, from.unwrap_or(0));
        while bytes < PAGE_BYTES {
            let Some((batch, next)) = self.store.read_batch(from.take())? else { break };
            bytes += batch.iter().map(|record| record.data.len()).sum::<usize>();
            records.extend(batch);
            from = Some(next);
        }
        let next = from.map(|offset| (self.rewrites, offset));
        Ok(LogPage { records, offset, log_bytes: self.store.extent().1, next })
    }

    fn membership_page(&self, held: &Held, at: &mut Bookmark) -> Result<Vec<Record>, Error> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while let Some(&location) = held.membership.get(at.position.index())
            && records.len() < PAGE_ENTRIES
            && bytes < PAGE_BYTES
        {
            bytes += location.size();
            records.push(self.store.read(location)?);
            at.position = Position::new(at.position.index() + 1);
        }
        Ok(records)
    }

    fn message_page(
        &self,
        held: &Held,
        direction: Direction,
        at: &mut Bookmark,
    ) -> Result<Vec<Shelved>, Error> {
        // A bookmark leaves out the group's number, which changes when another group is forgotten.
        let range = Key::of_group(Prefix::ByClock, held.number);
        let (from, to) = match (at.key.as_ref().map(|last| range.clone().bytes(last).0), direction)
        {
            (None, _) => (range.0.clone(), range.end()),
            (Some(last), Direction::Forward) => (rows::after(&last), range.end()),
            (Some(last), Direction::Backward) => (range.0.clone(), last),
        };
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (key, value) in self.store.scan(&from, &to, direction, PAGE_ENTRIES)? {
            if bytes >= PAGE_BYTES {
                break;
            }
            let row = Shelved::decode(&value)?;
            bytes += row.location.size();
            page.push(row);
            at.key = Some(key[range.0.len()..].to_vec());
        }
        Ok(page)
    }
}

impl Held {
    /// Decrypts the messages of an entry.
    pub(super) fn open(&self, me: IdentityId, entry: &Entry) -> Result<Vec<Message>, Unreadable> {
        let header = entry.header();
        let (author, clock, time) =
            (header.author, header.stamp.map_or(0, |stamp| stamp.clock), display_time(header.time));
        let bodies = self.keys.read(&self.group, me, entry)?;
        Ok(entry
            .message_ids()
            .zip(bodies)
            .map(|(id, body)| Message { id, author, clock, time, body })
            .collect())
    }
}

impl Bookmark {
    /// The last event that a walk through messages reflects, once it has begun.
    pub(crate) fn cursor(&self) -> Option<Cursor> {
        self.as_of.as_ref().map(|as_of| as_of.cursor)
    }
}
