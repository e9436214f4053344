//! Reads a group's entries for a bundle, a page at a time.

use kinlog_core::{Access, GroupId, IdentityId, Position, Span, Tips};

use super::Engine;
use super::read::{PAGE_BYTES, PAGE_ENTRIES};
use super::rows::GroupShelf;
use crate::Error;

/// What goes into one bundle, as of one moment.
pub(crate) struct Snapshot {
    group: GroupId,
    membership: Vec<Position>,
    pub(crate) messages: Vec<Span>,
}

/// How much of a [`Snapshot`] has been read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Taken {
    membership: usize,
    spans: usize,
    /// Entries of the next span.
    of_span: u64,
}

impl Snapshot {
    pub(crate) fn entries(&self) -> u64 {
        self.membership.len() as u64 + self.messages.iter().map(Span::entries).sum::<u64>()
    }
}

impl Engine {
    /// What a peer may be served and is not known to hold, and the announcement for it. With no
    /// `peer`, everything may be served.
    pub(crate) fn snapshot(
        &self,
        id: GroupId,
        peer: Option<IdentityId>,
        known: &Tips,
    ) -> Result<(Snapshot, Tips), Error> {
        let held = self.held(id)?;
        let access = peer.map_or(Access::Everything, |peer| held.group.access(&peer));
        if let (Access::Nothing, Some(peer)) = (&access, peer) {
            return Err(Error::Stranger(peer));
        }
        let shelf = GroupShelf::new(&self.store, held.number);
        let (membership, messages) = held.group.lacked(&access, known, &shelf)?;
        Ok((Snapshot { group: id, membership, messages }, held.group.tips(&access)))
    }

    /// The next entries of a snapshot: membership first, and each after all that it depends on.
    pub(crate) fn export_page(
        &self,
        snapshot: &Snapshot,
        mut at: Taken,
    ) -> Result<(Vec<Vec<u8>>, Taken), Error> {
        let (held, mut page, mut bytes, mut room) =
            (self.held(snapshot.group)?, Vec::new(), 0, true);
        let mut add = |location| {
            let entry = self.store.read(location)?.data;
            bytes += entry.len();
            page.push(entry);
            Ok::<_, Error>(page.len() < PAGE_ENTRIES && bytes < PAGE_BYTES)
        };
        while room && let Some(&position) = snapshot.membership.get(at.membership) {
            let location =
                held.membership.get(position.index()).ok_or(Error::UnknownGroup(snapshot.group))?;
            room = add(*location)?;
            at.membership += 1;
        }
        while room && let Some(&span) = snapshot.messages.get(at.spans) {
            held.walk(&self.store, Span { first: span.first + at.of_span, ..span }, |_, row| {
                room = add(row.location)?;
                at.of_span += 1;
                Ok(room)
            })?;
            if at.of_span == span.entries() {
                (at.spans, at.of_span) = (at.spans + 1, 0);
            }
        }
        Ok((page, at))
    }
}
