//! The engine's entries, as the sync state machine reads them.

use std::collections::BTreeMap;

use kinlog_core::entry::Tip;
use kinlog_core::sync::{Archive, SyncState};
use kinlog_core::{EntryId, Group, GroupId, IdentityId, IndexError, MessageIndex, Position, Span};
use kinlog_store::{Direction, Store};

use super::offers::Joining;
use super::rows::{self, GroupShelf, Key, Shelved};
use super::{Engine, Held};
use crate::Error;

/// Rows read from the index at a time.
const SCAN_ROWS: u64 = 256;

pub(super) struct Holdings<'a> {
    store: &'a Store,
    groups: &'a BTreeMap<GroupId, Held>,
    joining: &'a Joining,
    wants_messages: bool,
    me: IdentityId,
    full: bool,
}

/// A macro, because a method would borrow the whole engine, its links included.
macro_rules! holdings {
    ($engine:expr) => {
        Holdings {
            store: &$engine.store,
            groups: &$engine.groups,
            joining: &$engine.joining,
            wants_messages: $engine.host.wants_messages(),
            me: $engine.secrets.id(),
            full: $engine.quota.full,
        }
    };
}

impl Engine {
    pub(super) fn holdings(&self) -> Holdings<'_> {
        holdings!(self)
    }

    /// The state machine, together with what it reads.
    pub(super) fn exchange(&mut self) -> (&mut SyncState, Holdings<'_>) {
        (&mut self.links.exchange, holdings!(self))
    }
}

impl Held {
    /// Gives `visit` each entry of a span in turn, for as long as it returns true.
    pub(super) fn walk(
        &self,
        store: &Store,
        span: Span,
        mut visit: impl FnMut(Tip, Shelved) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let key = |seq| Key::at_seq(self.number, span.place.author, seq);
        let (mut from, to, mut seq) = (key(span.first).0, key(span.last).end(), span.first);
        while seq <= span.last {
            let page = store.scan(
                &from,
                &to,
                Direction::Forward,
                SCAN_ROWS.min(span.last - seq + 2) as usize,
            )?;
            from = rows::after(&page.last().ok_or_else(rows::bad_row)?.0);
            for (found, value) in page {
                let row = Shelved::decode(&value)?;
                if row.branch != span.place.branch {
                    continue;
                }
                // A branch has every sequence number, so a gap means that the index has lost a row.
                let id = found.strip_prefix(&key(seq).0[..]).and_then(|id| id.try_into().ok());
                if !visit(Tip { seq, id: EntryId::from_bytes(id.ok_or_else(rows::bad_row)?) }, row)?
                {
                    return Ok(());
                }
                seq += 1;
            }
        }
        Ok(())
    }
}

impl Holdings<'_> {
    /// Whether a group is kept for others, and so counts against the quota.
    pub(super) fn replicates(&self, id: GroupId) -> bool {
        let group = self.group(id);
        group.is_none_or(|group| group.role(&self.me).is_none())
            && (self.joining.is_replica_offer(id)
                || group.is_some_and(|group| group.is_replica(&self.me)))
    }
}

impl Archive for Holdings<'_> {
    fn has_room(&self, id: GroupId) -> bool {
        !(self.full && self.replicates(id))
    }

    fn group_ids(&self) -> Vec<GroupId> {
        self.groups.keys().copied().collect()
    }

    fn group(&self, id: GroupId) -> Option<&Group> {
        self.groups.get(&id).map(|held| &held.group)
    }

    fn message_index(&self, id: GroupId) -> Box<dyn MessageIndex + '_> {
        Box::new(GroupShelf::new(
            self.store,
            self.groups.get(&id).map_or(u32::MAX, |held| held.number),
        ))
    }

    fn membership_entry(&self, id: GroupId, at: Position) -> Result<Vec<u8>, IndexError> {
        let record = self.store.read(self.groups[&id].membership[at.index()]);
        record.map(|record| record.data).map_err(|_| IndexError)
    }

    fn message_entries(
        &self,
        id: GroupId,
        span: Span,
        bytes: usize,
    ) -> Result<Vec<(Tip, Vec<u8>)>, IndexError> {
        let (mut entries, mut total) = (Vec::new(), 0);
        let walked = self.groups[&id].walk(self.store, span, |tip, row| {
            total += row.location.size();
            entries.push((tip, self.store.read(row.location)?.data));
            Ok(total < bytes)
        });
        walked.map(|()| entries).map_err(|_| IndexError)
    }

    fn joins_through(&self, id: GroupId, peer: IdentityId) -> bool {
        self.joining.joins_through(id, peer)
    }

    fn wants_messages(&self) -> bool {
        self.wants_messages
    }
}
