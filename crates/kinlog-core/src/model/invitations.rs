//! What closes an invitation or disowns a card, and which requests a member refuses.

use std::collections::BTreeSet;

use crate::entry::{Body, Invite, KnownExtension};
use crate::invitation::TokenRefusal;
use crate::{Claim, Entry, EntryId, IdentityId, Newcomer};

use super::{Model, Seat, Under};

impl<'a> Model<'a> {
    /// The terms of an `invite` that is not inert.
    pub fn terms(&self, invite: EntryId) -> Option<&'a Invite> {
        match self.effect(invite)? {
            Body::Invite(terms) => Some(terms),
            _ => None,
        }
    }

    /// What the request in an `admit` says, unless that entry is inert.
    pub fn claim(&self, admit: EntryId) -> Option<&'a Claim> {
        match self.effect(admit)? {
            Body::Admit(request) => Some(&request.claim),
            _ => None,
        }
    }

    /// The people who have an `admit` of an invitation, void or not, among some entries.
    pub fn admitted(
        &self,
        invite: EntryId,
        among: impl Fn(EntryId) -> bool,
    ) -> BTreeSet<IdentityId> {
        let claims = self.acts.keys().filter(|&&id| among(id)).filter_map(|&id| self.claim(id));
        claims.filter(|claim| claim.invite == invite).map(|claim| claim.bearer.person()).collect()
    }

    /// Whether an entry closes an invitation, if it stands.
    pub fn closes(&self, x: EntryId, invite: EntryId) -> bool {
        let entry = self.entry(x);
        match self.effect(x) {
            Some(Body::RevokeInvite(named)) => *named == invite,
            Some(Body::ExcludeMember(_)) => {
                self.is_admins_act(x)
                    && !self.past(invite).contains(&x)
                    && !self.has(entry, KnownExtension::KeepsInvitations, entry.extensions())
                    && (self.terms(invite).is_some_and(|terms| terms.uses > 1)
                        || !self.admitted(invite, |id| self.past(x).contains(&id)).is_empty())
            }
            _ => false,
        }
    }

    /// Whether an entry is a removal that disowns a person's card, or bare id.
    pub fn disowns(&self, x: EntryId, person: IdentityId, newcomer: &Newcomer) -> bool {
        let Some(Body::RemoveDevice(removal)) = self.effect(x) else { return false };
        let lists = |key: IdentityId| removal.devices.contains(&(person, key));
        let knows = |key| self.given_before(x).any(|it| it.is_held_by(key) && it.person == person);
        newcomer.chain().into_iter().rfind(|&key| lists(key) || knows(key)).is_some_and(lists)
    }

    /// Whether a standing removal disowns a newcomer.
    pub fn is_disowned(&self, newcomer: &Newcomer) -> bool {
        let recovered = newcomer.card().and_then(|card| self.recovers(card.account));
        let person = recovered.unwrap_or(newcomer.person());
        self.standing().any(|x| self.disowns(x.id(), person, newcomer))
    }

    /// Every reason why an invitation admits nobody new, at a time in milliseconds since 1970.
    pub fn endings(&self, invite: EntryId, now: u64) -> Vec<TokenRefusal> {
        let Some(terms) = self.terms(invite) else { return vec![TokenRefusal::Unknown] };
        let closers = Vec::from_iter(self.standing().filter(|x| self.closes(x.id(), invite)));
        let is_revoke = |x: &&Entry| matches!(x.body(), Body::RevokeInvite(_));
        let mut seats = self.under(invite).into_iter().flat_map(Under::both);
        let is_revoked = seats.any(|seat| !self.revocations(seat).is_empty());
        those_that_hold([
            (closers.iter().any(is_revoke), TokenRefusal::Revoked),
            (!closers.iter().all(is_revoke), TokenRefusal::EndedByExclusion),
            (!self.stands(invite) || is_revoked, TokenRefusal::IssuerNotAdmin),
            (now >= terms.expires, TokenRefusal::Expired),
            (self.admitted(invite, |_| true).len() >= terms.uses as usize, TokenRefusal::Spent),
        ])
    }

    /// Every reason to refuse a request whose signatures are good. A bearer who is a member is not
    /// refused, and needs no entry.
    pub fn refusals(&self, claim: &Claim, now: u64) -> Vec<TokenRefusal> {
        let Claim { invite, bearer, .. } = claim;
        let is_ours = self.create().is_some_and(|create| create.group() == claim.group);
        if !is_ours || self.terms(*invite).is_none_or(|terms| terms.key != claim.key) {
            return vec![TokenRefusal::Unknown];
        }
        if self.is_member(bearer.device()) {
            return Vec::new();
        }
        let person = bearer.person();
        let is_in_group = self.can_sign(person) || self.person_role(person).is_some();
        let is_barred = self.seats.iter().any(|(seat, enders)| {
            let bars = |x: &EntryId| !self.past(*invite).contains(x) && !self.is_leaving(*x, *seat);
            (seat.is_held_by(bearer.device()) || seat.is_held_by(person)) && enders.iter().any(bars)
        });
        let of_bearer = those_that_hold([
            (self.acts.keys().any(|&id| self.claim(id) == Some(claim)), TokenRefusal::Spent),
            (is_in_group, TokenRefusal::AccountInGroup),
            (self.is_disowned(bearer), TokenRefusal::DeviceRemoved),
            (is_barred, TokenRefusal::BearerExcluded),
        ]);
        [self.endings(*invite, now), of_bearer].concat()
    }

    /// Whether an entry is the leaving of a seat's person.
    fn is_leaving(&self, x: EntryId, seat: Seat) -> bool {
        matches!(self.effect(x), Some(Body::ExcludeMember(_)))
            && !self.is_admins_act(x)
            && self.under(x).is_some_and(|under| under.seat.person == seat.person)
    }
}

fn those_that_hold<const N: usize>(reasons: [(bool, TokenRefusal); N]) -> Vec<TokenRefusal> {
    reasons.into_iter().filter(|(holds, _)| *holds).map(|(_, reason)| reason).collect()
}
