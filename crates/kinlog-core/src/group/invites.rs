//! The invitations of a group in format 2, and the rules by which a member answers a request to join.
//!
//! A member refuses a request whose `admit` would be void or inert, and also some that the other peers
//! could not judge. For example, only its own clock can tell it that an invitation has expired.

use super::Group;
use crate::id::{EntryId, IdentityId, InvitationId};
use crate::index::Position;
use crate::invitation::TokenRefusal;
use crate::request::Claim;
use crate::roster::{Invitation, Role, Seat};

/// A view of a group's invitations.
#[derive(Clone, Copy)]
pub struct Invites<'a>(pub(crate) &'a Group);

/// One invitation, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InviteState {
    /// Its `invite`.
    pub entry: EntryId,
    /// The device that wrote that.
    pub issuer: IdentityId,
    /// The role that it gives.
    pub role: Role,
    /// Milliseconds since 1970.
    pub expires: u64,
    /// How many people it may admit.
    pub uses: u32,
    /// How many it has admitted. That is more if members who were apart have each admitted some.
    pub used: u32,
    /// Why it admits nobody new, if it does not.
    pub ended: Option<TokenRefusal>,
}

impl Invites<'_> {
    /// Every invitation, as of a time in milliseconds since 1970.
    pub fn all(self, now: u64) -> Vec<InviteState> {
        self.0.roster.invitations.all().map(|(at, it)| self.describe(at, it, now)).collect()
    }

    /// The invitation that an entry has opened.
    pub fn get(self, invite: &EntryId, now: u64) -> Option<InviteState> {
        let at = self.0.position(invite)?;
        Some(self.describe(at, self.0.roster.invitations.get(at)?, now))
    }

    /// The `invite` that has an id.
    pub fn find(self, id: InvitationId) -> Option<EntryId> {
        let mut entries = self.0.roster.invitations.all().map(|(at, _)| self.0.history.node(at).id);
        entries.find(|&entry| InvitationId::of_invite(entry) == id)
    }

    /// The last `invite` that was applied with a public key.
    pub fn with_key(self, key: IdentityId) -> Option<EntryId> {
        let (at, _) = self.0.roster.invitations.all().rfind(|(_, it)| it.terms.key == key)?;
        Some(self.0.history.node(at).id)
    }

    /// Whether a standing `revoke-invite` names an invitation.
    pub fn is_revoked(self, invite: &EntryId) -> bool {
        let invitation = self.0.position(invite).and_then(|at| self.0.roster.invitations.get(at));
        invitation.is_some_and(|it| it.revokers.iter().any(|&by| self.0.roster.stands(by)))
    }

    /// Whether the bearer of a request, whose signatures are good, must be admitted. One who is a member
    /// already need not be.
    pub fn judge(self, claim: &Claim, now: u64) -> Result<bool, TokenRefusal> {
        let at = self.0.position(&claim.invite).filter(|_| claim.group == self.0.id());
        let found = at.and_then(|at| Some((at, self.0.roster.invitations.get(at)?)));
        let (at, invitation) =
            found.filter(|(_, it)| it.terms.key == claim.key).ok_or(TokenRefusal::Unknown)?;
        if self.0.is_member(&claim.bearer.device()) {
            return Ok(false);
        }
        let was_used =
            invitation.requests.contains_key(&claim.hash()).then_some(TokenRefusal::Spent);
        let refusal = self.bars_bearer(at, claim).or(self.ended(at, invitation, now)).or(was_used);
        refusal.map_or(Ok(true), Err)
    }

    fn describe(self, at: Position, invitation: &Invitation, now: u64) -> InviteState {
        InviteState {
            entry: self.0.history.node(at).id,
            issuer: self.0.author_of(at),
            role: if invitation.terms.reader { Role::Reader } else { Role::Member },
            expires: invitation.terms.expires,
            uses: invitation.terms.uses,
            used: invitation.people.len() as u32,
            ended: self.ended(at, invitation, now),
        }
    }

    fn ended(self, at: Position, invitation: &Invitation, now: u64) -> Option<TokenRefusal> {
        let Group { roster, history, .. } = self.0;
        let seats = roster.made_under(at).into_iter().flat_map(|it| [it.seat, it.device_seat]);
        let mut revocations =
            seats.flat_map(|seat| roster.revocations.bearing_on(history, roster.seats.get(seat)));
        let mut exclusions = roster.invitations.closing_exclusions(history, at);
        let reasons = [
            (invitation.revokers.iter().any(|&by| roster.stands(by)), TokenRefusal::Revoked),
            (invitation.people.len() >= invitation.terms.uses as usize, TokenRefusal::Spent),
            (now >= invitation.terms.expires, TokenRefusal::Expired),
            (exclusions.any(|by| roster.stands(by)), TokenRefusal::EndedByExclusion),
            (!roster.stands(at) || revocations.next().is_some(), TokenRefusal::IssuerNotAdmin),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, refusal)| refusal)
    }

    fn bars_bearer(self, invite: Position, claim: &Claim) -> Option<TokenRefusal> {
        let Group { roster, history, .. } = self.0;
        let (people, person) = (self.0.people(), claim.bearer.person());
        let keys = [claim.bearer.device(), person].map(|id| self.0.device(&id));
        let mut seats = keys.iter().flatten().flat_map(|&key| roster.seats.of_holder(key));
        // Leaving bars nobody: it ends no token, so the bearer could come back as a new identity.
        let is_barred = |(_, seat): (_, &Seat)| {
            roster.enders(history, seat).into_iter().any(|ender| {
                let is_leaving = !roster.is_admins_act(ender) && !roster.is_removal(ender);
                let is_own = is_leaving && roster.made_by(ender) == Some(seat.person);
                !is_own && !history.precedes(ender, invite)
            })
        };
        let has_seat = keys[1].and_then(|it| roster.standings.person_role(it)) > Some(Role::Former);
        let reasons = [
            (people.is_disowned(&claim.bearer), TokenRefusal::DeviceRemoved),
            (has_seat || people.can_sign(&person), TokenRefusal::AccountInGroup),
            (seats.any(is_barred), TokenRefusal::BearerExcluded),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, refusal)| refusal)
    }
}
