//! The entries that go into a bundle.

use std::sync::Arc;

use kinlog_core::sync::Portion;
use kinlog_core::{Access, GroupId, IdentityId, Position, Span, Tips};

use super::page::{PAGE_BYTES, PAGE_ENTRIES, PageBudget};
use crate::engine::db::{Db, Endings};
use crate::types::Error;

/// What is still to go into one bundle.
#[derive(Clone)]
pub(crate) struct Export {
    selection: Arc<Selection>,
    /// How many membership entries, how many spans, and how many entries of the next span have been read.
    membership: usize,
    spans: usize,
    in_span: u64,
    /// Whether the stub of the next entry has been read ahead of it.
    has_read_stub: bool,
    /// About how many entries have been read in all.
    done: u64,
}

/// What goes into it, as of one moment.
struct Selection {
    group: GroupId,
    access: Access,
    known: Tips,
    membership: Vec<Position>,
    messages: Vec<Span>,
    entries: u64,
    /// The spans hold only until the log is next replaced.
    rewrites: u64,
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
        let mut tips = group.bundle_tips(&access);
        if let Some(lacks) =
            db.lacks(id)?.filter(|it| access == Access::Everything && !it.horizon.is_whole())
        {
            tips.mark_as_partial();
            // Whoever answers this bundle then sends those logs whole.
            tips.messages.retain(|log| {
                lacks.horizon.lacking.binary_search_by_key(&log.author, |it| it.0).is_err()
            });
        }
        let selection = Selection::new(db, id, access, known.clone())?;
        Ok((
            Self { selection, membership: 0, spans: 0, in_span: 0, has_read_stub: false, done: 0 },
            tips,
        ))
    }

    /// About how many entries have been read, and of how many, unless that is all.
    pub(crate) fn progress(&self) -> Option<(u64, u64)> {
        let Selection { membership, messages, entries, .. } = &*self.selection;
        (self.membership < membership.len() || self.spans < messages.len())
            .then_some((self.done, *entries))
    }

    /// The next entries: membership first, and each entry after all that it depends on. If the log has been
    /// compacted meanwhile, the messages start again, since an entry that comes twice does no harm.
    pub(crate) fn next_page(&mut self, db: &Db) -> Result<Vec<Vec<u8>>, Error> {
        let group = db.group(self.selection.group)?;
        if self.selection.rewrites != db.rewrites() && group.has_endings() {
            let Selection { group, access, known, .. } = &*self.selection;
            self.selection = Selection::new(db, *group, access.clone(), known.clone())?;
            (self.spans, self.in_span, self.has_read_stub) = (0, 0, false);
        }
        let mut page = Vec::new();
        let mut budget = PageBudget::default();
        while budget.has_room()
            && let Some(&position) = self.selection.membership.get(self.membership)
        {
            // A membership entry goes only when its whole group is forgotten.
            let location = group.membership_location(position);
            let entry = db.record_at(location.ok_or(Error::UnknownGroup(group.id()))?)?.data;
            budget.spend(entry.len());
            page.push(entry);
            self.membership += 1;
            self.done += 1;
        }
        while budget.has_room()
            && let Some(&span) = self.selection.messages.get(self.spans)
        {
            let rest = Span { first: span.first + self.in_span, ..span };
            let portion = Portion {
                bytes: PAGE_BYTES,
                entries: PAGE_ENTRIES,
                keep: None,
                follows_its_stub: self.has_read_stub,
            };
            for (seq, entry) in Endings::at(db.now(), None).serve(group, rest, portion)? {
                budget.spend(entry.len());
                page.push(entry);
                self.has_read_stub = seq < rest.first;
                self.in_span = seq + 1 - span.first;
                self.done += 1;
            }
            if self.in_span == span.entries() {
                (self.spans, self.in_span) = (self.spans + 1, 0);
            }
        }
        Ok(page)
    }
}

impl Selection {
    fn new(db: &Db, id: GroupId, access: Access, known: Tips) -> Result<Arc<Self>, Error> {
        let group = db.group(id)?;
        let (membership, messages) = group.lacked(&access, &known, &group.message_index())?;
        let entries = membership.len() as u64 + messages.iter().map(Span::entries).sum::<u64>();
        Ok(Arc::new(Self {
            group: id,
            access,
            known,
            membership,
            messages,
            entries,
            rewrites: db.rewrites(),
        }))
    }
}
