//! What is served, and what is admitted.

use crate::entry::Body;
use crate::{Entry, IdentityId, Role, Source};

use super::{Ids, Model};

/// The rule under which an entry is taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    FromMember,
    ByMember,
    Joining,
    InsideCut,
    FromReplica,
}

impl Model<'_> {
    pub fn is_replica(&self, who: IdentityId) -> bool {
        self.pool().is_some_and(|pool| pool.replicas.iter().any(|(id, _)| *id == who))
    }

    /// The entries that a peer is served.
    pub fn serves(&self, peer: IdentityId) -> Ids {
        if self.is_member(peer) || self.is_replica(peer) {
            return self.entries.keys().copied().collect();
        }
        let mut served = Ids::new();
        for (seat, enders) in self.seats.iter().filter(|(seat, _)| seat.identity == peer) {
            for &id in enders.iter().chain([&seat.at.entry]) {
                served.insert(id);
                served.extend(self.past(id));
            }
        }
        // A replica that has been dropped gets the first pool after the last that named it.
        let pools = || self.standing().filter(|e| matches!(e.body(), Body::SetReplicas(_)));
        let named = pools()
            .filter(|e| e.body().listed().contains(&peer))
            .map(|e| self.recency(e.id()))
            .max();
        let later = pools()
            .map(|e| self.recency(e.id()))
            .filter(|&at| named.is_some_and(|named| at > named));
        if let Some((_, id)) = later.min() {
            served.insert(id);
            served.extend(self.past(id));
        }
        served
    }

    /// Why `me` takes an entry, and its `past` with it, once all of that has arrived.
    pub fn admits(
        &self,
        me: IdentityId,
        e: &Entry,
        past: &[&Entry],
        source: Source,
    ) -> Option<Ground> {
        let author = e.header().author;
        if self.is_member(source.peer) {
            return Some(Ground::FromMember);
        }
        if self.is_member(author) {
            return Some(Ground::ByMember);
        }
        if source.introducer && self.role(me).is_none() && !self.is_replica(me) {
            return Some(Ground::Joining);
        }
        let eligible = e.is_message()
            && self.role(author) == Some(Role::Former)
            && past.iter().all(|e| e.is_message() || self.holds(e.id()))
            && self.shows(e);
        if !eligible {
            return None;
        }
        if self.standing().filter_map(|x| Self::cut(x, author)).any(|cut| self.inside(e, cut)) {
            return Some(Ground::InsideCut);
        }
        self.is_replica(source.peer).then_some(Ground::FromReplica)
    }
}
