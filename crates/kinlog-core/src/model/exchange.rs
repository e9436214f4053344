//! What is served, and what is admitted.

use crate::entry::Body;
use crate::{Entry, Format, IdentityId, Role, Source};

use super::{Ids, Model, Seat};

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
        if self.can_sign(peer) || self.is_replica(peer) {
            return self.graph.entries.keys().copied().collect();
        }
        let mut served = Ids::new();
        let own = || self.seats.iter().filter(|(seat, _)| seat.is_held_by(peer));
        let is_its_persons =
            |seat: Seat| seat.role().is_some() && own().any(|(it, _)| it.person == seat.person);
        for (seat, enders) in own().chain(self.seats.iter().filter(|it| is_its_persons(it.0))) {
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
        let is_heard = !source.is_old || self.format() == Format::V1;
        if self.can_sign(source.peer) && is_heard {
            return Some(AdmissionRule::FromMember);
        }
        if self.can_sign(entry.header().author) {
            return Some(AdmissionRule::ByMember);
        }
        if source.introducer && self.role(me).is_none() && !self.is_replica(me) {
            return Some(AdmissionRule::Joining);
        }
        let eligible = entry.is_message()
            && past.iter().all(|entry| entry.is_message() || self.holds(entry.id()))
            && self.shows(entry);
        if !eligible {
            return None;
        }
        let (_, under) = self.published(entry)?;
        let counts =
            |x| self.leaves(x) == Role::Former && !self.keeps_messages(x, under.seat.person);
        let mut bearing = under.both().into_iter().flat_map(|seat| self.revocations(seat));
        if bearing.any(|x| counts(x) && self.is_inside_cut(entry, x)) || self.is_restored(entry) {
            return Some(AdmissionRule::InsideCut);
        }
        self.is_replica(source.peer).then_some(AdmissionRule::FromReplica)
    }
}
