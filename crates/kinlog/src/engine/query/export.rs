//! The entries that go into a bundle.

use kinlog_core::{Access, GroupId, IdentityId, Position, Span, Tips};

use super::page::PageBudget;
use crate::engine::db::Db;
use crate::types::Error;

/// What goes into one bundle, as of one moment.
pub(crate) struct Export {
    group: GroupId,
    membership: Vec<Position>,
    messages: Vec<Span>,
}

/// How much of an [`Export`] has been read.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExportProgress {
    membership: usize,
    spans: usize,
    /// How many entries of the next span have been read.
    in_span: u64,
}

impl Export {
    /// Selects what a peer may be served and is not `known` to hold. With no peer, everything may be
    /// served. It also returns the tips to announce at the start of the bundle.
    pub(crate) fn new(
        db: &Db,
        id: GroupId,
        peer: Option<IdentityId>,
        known: &Tips,
    ) -> Result<(Self, Tips), Error> {
        let group = db.group(id)?;
        let access = peer.map_or(Access::Everything, |peer| group.access(&peer));
        if let (Access::Nothing, Some(peer)) = (&access, peer) {
            return Err(Error::Stranger(peer));
        }
        let (membership, messages) = group.lacked(&access, known, &group.message_index())?;
        Ok((Self { group: id, membership, messages }, group.bundle_tips(&access)))
    }

    pub(crate) fn entries(&self) -> u64 {
        self.membership.len() as u64 + self.messages.iter().map(Span::entries).sum::<u64>()
    }

    /// The next entries: membership first, and each entry after all that it depends on.
    pub(crate) fn next_page(
        &self,
        db: &Db,
        at: &mut ExportProgress,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let group = db.group(self.group)?;
        let mut page = Vec::new();
        let mut budget = PageBudget::default();
        while budget.has_room()
            && let Some(&position) = self.membership.get(at.membership)
        {
            // An entry goes only when its whole group is forgotten.
            let location = group.membership_location(position);
            let entry = db.record_at(location.ok_or(Error::UnknownGroup(self.group))?)?.data;
            budget.spend(entry.len());
            page.push(entry);
            at.membership += 1;
        }
        while budget.has_room()
            && let Some(&span) = self.messages.get(at.spans)
        {
            group.message_index().walk(
                Span { first: span.first + at.in_span, ..span },
                &mut |_, row| {
                    let entry = db.record_at(row.location)?.data;
                    budget.spend(entry.len());
                    page.push(entry);
                    at.in_span += 1;
                    Ok(budget.has_room())
                },
            )?;
            if at.in_span == span.entries() {
                at.spans += 1;
                at.in_span = 0;
            }
        }
        Ok(page)
    }
}
