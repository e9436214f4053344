//! Confirms this node's own messages and exclusions.
//!
//! An entry is confirmed, once and for good, when enough other peers durably hold it. For example, with
//! `confirm_after(2)` a message is confirmed when the second member or replica acknowledges it, even if
//! the first went offline long before.

use kinlog_core::sync::PeerView;
use kinlog_core::{EntryId, Format, GroupId, IdentityId, Span, Tips};

use super::holders::claimed_tips;
use super::stored::{store_announcement, store_report};
use crate::engine::db::{Db, GroupRef};
use crate::engine::peers::{PeerReport, Peers};
use crate::types::Error;

/// Decides when an entry is confirmed.
pub(crate) struct Confirmer {
    /// How many other peers must hold it.
    needed: usize,
}

/// This node's own entries in one group that were not confirmed at some moment.
#[derive(Clone)]
pub(crate) struct Unconfirmed {
    messages: Vec<Span>,
    exclusions: Vec<EntryId>,
}

impl Confirmer {
    pub(crate) fn new(needed: usize) -> Self {
        Self { needed }
    }

    /// A linked peer may hold more of a group than it did.
    pub(crate) fn handle_ack(
        &self,
        db: &mut Db,
        peers: &Peers,
        group: GroupId,
        peer: IdentityId,
    ) -> Result<(), Error> {
        if Unconfirmed::of(db.group(group)?).is_empty() {
            return Ok(());
        }
        self.confirm(db, peers, group)?;
        // The other holders may only turn up after this peer has gone, or after a crash.
        if self.needed > 1
            && !Unconfirmed::of(db.group(group)?).is_empty()
            && let Some(view) = peers.view(db, group, peer)?
        {
            store_report(db, PeerReport { group, peer, view, last_heard: None, greeting: None })?;
        }
        Ok(())
    }

    /// Takes the tips at the start of a bundle as an acknowledgement: its exporter durably held them.
    pub(crate) fn handle_bundle(
        &self,
        db: &mut Db,
        peers: &Peers,
        id: GroupId,
        exporter: IdentityId,
        tips: &Tips,
    ) -> Result<(), Error> {
        let Some(group) = db.find(id).filter(|group| group.knows(&exporter)) else { return Ok(()) };
        let is_old = group.format() >= Format::V2 && tips.are_from_old_release(id);
        if exporter == db.me()
            || is_old
            || tips.are_partial()
            || !group.is_member_or_replica(&exporter)
        {
            return store_announcement(db, id, exporter, &tips.messages);
        }
        let by_author = tips.by_author();
        let tips_of = |author: &IdentityId| by_author.get(author).cloned().unwrap_or_default();
        let holding = group.holding(db.me(), &tips.membership, tips_of, &group.message_index())?;
        let view =
            PeerView { holding: Some(holding), refusal: None, unheld: tips.messages.clone() };
        store_report(
            db,
            PeerReport { group: id, peer: exporter, view, last_heard: None, greeting: None },
        )?;
        self.confirm(db, peers, id)
    }

    /// Stages the confirmation of whatever enough peers now hold.
    fn confirm(&self, db: &mut Db, peers: &Peers, id: GroupId) -> Result<(), Error> {
        let Unconfirmed { messages, exclusions } = Unconfirmed::of(db.group(id)?);
        if !messages.is_empty() {
            self.confirm_messages(db, peers, id, &messages)?;
        }
        if !exclusions.is_empty() {
            self.confirm_exclusions(db, peers, id, &exclusions)?;
        }
        Ok(())
    }

    fn confirm_messages(
        &self,
        db: &mut Db,
        peers: &Peers,
        id: GroupId,
        unconfirmed: &[Span],
    ) -> Result<(), Error> {
        let group = db.group(id)?;
        let mut extents = Vec::new();
        for tips in claimed_tips(db, peers, id, Some(db.me()))? {
            extents.push(group.extent(&db.me(), &tips, &group.message_index())?);
        }
        let mut confirmed = group.confirmed_messages().to_vec();
        for span in unconfirmed {
            let branch = span.place.branch.index();
            let mut reached: Vec<u64> = extents.iter().map(|extent| extent[branch]).collect();
            reached.sort_unstable();
            if let Some(&seq) = reached.iter().nth_back(self.needed - 1)
                && seq >= span.first
            {
                confirmed.resize(confirmed.len().max(branch + 1), 0);
                confirmed[branch] = seq;
            }
        }
        if confirmed != group.confirmed_messages() {
            db.confirm_messages(id, confirmed)?;
        }
        Ok(())
    }

    fn confirm_exclusions(
        &self,
        db: &mut Db,
        peers: &Peers,
        id: GroupId,
        unconfirmed: &[EntryId],
    ) -> Result<(), Error> {
        let claims = claimed_tips(db, peers, id, None)?.into_iter();
        let claims: Vec<Vec<EntryId>> =
            claims.map(|tips| tips.iter().map(|tip| tip.id).collect()).collect();
        for &exclusion in unconfirmed {
            let group = db.group(id)?;
            let holders = claims.iter().filter(|tips| group.leads_to(&exclusion, tips));
            if holders.count() >= self.needed {
                db.confirm_exclusion(id, exclusion)?;
            }
        }
        Ok(())
    }
}

impl Unconfirmed {
    /// Those that are not confirmed now.
    pub(crate) fn of(group: GroupRef<'_>) -> Self {
        Self { messages: group.unconfirmed_messages(), exclusions: group.unconfirmed_exclusions() }
    }

    pub(crate) fn only_exclusions(self) -> Self {
        Self { messages: Vec::new(), ..self }
    }

    /// Whether every one of these entries has been confirmed since. Later ones do not matter. A compaction may
    /// have renumbered the branches meanwhile, so this goes by sequence numbers.
    pub(crate) fn are_now_confirmed(&self, group: GroupRef<'_>) -> bool {
        let now = Self::of(group);
        let is_left = |span: &Span| now.messages.iter().any(|rest| rest.first <= span.last);
        !self.messages.iter().any(is_left)
            && !self.exclusions.iter().any(|id| now.exclusions.contains(id))
    }

    fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.exclusions.is_empty()
    }
}
