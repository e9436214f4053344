//! Queries, a page at a time, so that neither memory nor the length of a turn grows with history.

use std::collections::BTreeMap;

use kinlog_core::{Access, Entry, GroupId, IdentityId, Position, Role, Tips, Unreadable};
use kinlog_store::{Direction, Location, Record};

use super::rows::{self, Key, Prefix, Shelved};
use super::{Engine, Held, Spot};
use crate::views::{EntryInfo, Member, Message, Page, Status, UnreadableMessage, display_time};
use crate::{Cursor, Error};

/// A page ends at this many entries, or once it has this many bytes of them.
const PAGE_ENTRIES: usize = 512;
const PAGE_BYTES: usize = 1 << 20;

/// How far a walk through a group's entries has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bookmark {
    /// The next membership entry.
    position: Position,
    /// The key of the last message entry.
    key: Option<Vec<u8>>,
    as_of: Option<AsOf>,
    pub(crate) finished: bool,
}

/// The moment at which a walk through messages began.
#[derive(Clone, Debug)]
pub(super) struct AsOf {
    cursor: Cursor,
    pub(super) last_record: u64,
    /// Whether each entry showed then, if an event up to `looked_at` has since changed that.
    pub(super) showed: BTreeMap<[u8; Location::LEN], bool>,
    pub(super) looked_at: Spot,
}

/// What one peer may be served of a group, as of one moment.
pub(crate) struct Snapshot {
    pub(crate) group: GroupId,
    pub(crate) tips: Tips,
    pub(crate) access: Access,
    pub(crate) with_messages: bool,
    last_record: u64,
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
        Ok(Status::of(group, Some(self.me()), |epoch| keys.key(group, epoch).is_some()))
    }

    /// With no `peer`, everything that is held.
    pub(crate) fn snapshot(
        &self,
        id: GroupId,
        peer: Option<IdentityId>,
    ) -> Result<Snapshot, Error> {
        let group = &self.held(id)?.group;
        let access = peer.map_or(Access::Everything, |peer| group.access(&peer));
        if let (Access::Nothing, Some(peer)) = (&access, peer) {
            return Err(Error::Stranger(peer));
        }
        let (tips, with_messages) = (group.tips(&access), access == Access::Everything);
        Ok(Snapshot {
            group: id,
            tips,
            access,
            with_messages,
            last_record: self.store.last_number(),
        })
    }

    /// The next entries of a snapshot: membership first, and each after all that it depends on.
    pub(crate) fn export_page(
        &self,
        snapshot: &Snapshot,
        at: &mut Bookmark,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let held = self.held(snapshot.group)?;
        let mut records = self.membership_page(snapshot.group, &snapshot.access, at)?;
        if records.is_empty() && snapshot.with_messages {
            let page = self.message_page(
                Key::of_group(Prefix::ByAuthor, held.number),
                Direction::Forward,
                at,
            )?;
            records =
                page.iter().map(|row| self.store.read(row.location)).collect::<Result<_, _>>()?;
        }
        at.finished = records.is_empty();
        let in_snapshot =
            records.into_iter().filter(|record| record.number <= snapshot.last_record);
        Ok(in_snapshot.map(|record| record.data).collect())
    }

    /// The next lines of the audit trail: membership entries as they were taken, then messages.
    pub(crate) fn entries_page(
        &self,
        id: GroupId,
        at: &mut Bookmark,
    ) -> Result<Vec<EntryInfo>, Error> {
        let held = self.held(id)?;
        let mut infos = Vec::new();
        for record in self.membership_page(id, &Access::Everything, at)? {
            let entry = Entry::restore(record.data).map_err(Error::index)?;
            infos.push(EntryInfo::new(&entry, held.group.stands(&entry.id()) == Some(false)));
        }
        if infos.is_empty() {
            for row in self.message_page(
                Key::of_group(Prefix::ByClock, held.number),
                Direction::Forward,
                at,
            )? {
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
            rows = self.message_page(Key::of_group(Prefix::ByClock, held.number), direction, at)?;
            at.finished = rows.is_empty();
        }
        let AsOf { cursor, last_record, ref showed, .. } = *at.as_of.insert(as_of);
        let mut page = Page { messages: Vec::new(), unreadable: Vec::new(), cursor };
        for row in rows {
            // What has changed since the walk began is left to the events after its cursor.
            let record = self.store.read(row.location)?;
            let entry = Entry::restore(record.data).map_err(Error::index)?;
            let keyed_at = entry.header().stamp.and_then(|stamp| held.keyed_at.get(&stamp.epoch));
            let late_key = keyed_at > Some(&last_record);
            let showed = showed.get(&row.location.to_bytes()).copied().filter(|_| !late_key);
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

    /// The next committed records of the whole log, checked, with the offset that follows them.
    pub(crate) fn log_page(
        &self,
        mut from: Option<u64>,
    ) -> Result<(Vec<Record>, Option<u64>), Error> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES {
            let Some((batch, next)) = self.store.read_batch(from)? else {
                return Ok((records, None));
            };
            bytes += batch.iter().map(|record| record.data.len()).sum::<usize>();
            records.extend(batch);
            from = Some(next);
        }
        Ok((records, from))
    }

    fn membership_page(
        &self,
        id: GroupId,
        access: &Access,
        at: &mut Bookmark,
    ) -> Result<Vec<Record>, Error> {
        let held = self.held(id)?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        while at.position < held.membership.len()
            && records.len() < PAGE_ENTRIES
            && bytes < PAGE_BYTES
        {
            if held.group.serves(access, at.position) {
                bytes += held.membership[at.position].size();
                records.push(self.store.read(held.membership[at.position])?);
            }
            at.position += 1;
        }
        Ok(records)
    }

    fn message_page(
        &self,
        range: Key,
        direction: Direction,
        at: &mut Bookmark,
    ) -> Result<Vec<Shelved>, Error> {
        let (from, to) = match (&at.key, direction) {
            (None, _) => (range.0.clone(), range.end()),
            (Some(last), Direction::Forward) => (rows::after(last), range.end()),
            (Some(last), Direction::Backward) => (range.0, last.clone()),
        };
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (key, value) in self.store.scan(&from, &to, direction, PAGE_ENTRIES)? {
            if bytes >= PAGE_BYTES {
                break;
            }
            let row = Shelved::decode(&value)?;
            bytes += row.location.size();
            page.push(row);
            at.key = Some(key);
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
