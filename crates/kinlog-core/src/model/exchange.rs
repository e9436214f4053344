//! What is served, and what is admitted.

use crate::entry::Body;
use crate::{Entry, IdentityId, Role, Source};

use super::{Ids, Model};

/// The rule under which an entry is admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdmissionRule {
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
        let pools = || self.standing().filter(|entry| matches!(entry.body(), Body::SetReplicas(_)));
        let named = pools()
            .filter(|entry| entry.body().listed().contains(&peer))
            .map(|entry| self.recency(entry.id()))
            .max();
        let later = pools()
            .map(|entry| self.recency(entry.id()))
            .filter(|&at| named.is_some_and(|named| at > named));
        if let Some((_, id)) = later.min() {
            served.insert(id);
            served.extend(self.past(id));
        }
        served
    }

    /// Why `me` admits an entry, and its `past` with it, once all of that has arrived.
    pub fn admits(
        &self,
        me: IdentityId,
        entry: &Entry,
        past: &[&Entry],
        source: Source,
    ) -> Option<AdmissionRule> {
        let author = entry.header().author;
        if self.is_member(source.peer) {
            return Some(AdmissionRule::FromMember);
        }
        if self.is_member(author) {
            return Some(AdmissionRule::ByMember);
        }
        if source.introducer && self.role(me).is_none() && !self.is_replica(me) {
            return Some(AdmissionRule::Joining);
        }
        let eligible = entry.is_message()
            && self.role(author) == Some(Role::Former)
            && past.iter().all(|entry| entry.is_message() || self.holds(entry.id()))
            && self.shows(entry);
        if !eligible {
            return None;
        }
        if self
            .standing()
            .filter_map(|exclusion| Self::cut(exclusion, author))
            .any(|cut| self.inside(entry, cut))
        {
            return Some(AdmissionRule::InsideCut);
        }
        self.is_replica(source.peer).then_some(AdmissionRule::FromReplica)
    }
}
