//! The steps of a story that invite and join, and the check that a request which a replica has taken
//! is not left waiting.

use std::collections::{BTreeMap, BTreeSet};

use kinlog::{
    Error, Group, GroupId, InviteOptions, JoinOptions, Refusal, Role, Token, TokenRefusal,
};
use kinlog_core::crypto::Nonce;
use kinlog_core::entry::{Body, Kind};
use kinlog_core::{Card, Claim, Newcomer, invitation};

use super::Broken;
use super::rare::RareBranch;
use super::retries::{Attempt, Ending};
use super::run::Run;
use super::story::{MachineNo, Step, name};
use super::verbs::Verb;

#[derive(Default)]
pub(super) struct Invitations {
    latest: BTreeMap<GroupId, Issued>,
    /// The requests that a replica has said that it holds, each with its bearer.
    pub(super) held: Vec<(MachineNo, Claim)>,
}

#[derive(Clone)]
struct Issued {
    token: Token,
    issuer: MachineNo,
    /// The machines that have presented it.
    bearers: BTreeSet<MachineNo>,
    is_revoked: bool,
}

impl Invitations {
    /// An earlier copy of a log may lack the machine's tokens, and that it has asked to join.
    pub(super) fn roll_back(&mut self, who: MachineNo) {
        self.latest.retain(|_, issued| issued.issuer != who);
        self.held.retain(|&(bearer, _)| bearer != who);
    }
}

impl Run {
    pub(super) async fn invite(&mut self, group: &Group, step: Step) -> Result<(), Error> {
        let role = if step.verb == Verb::Invite { Role::Member } else { Role::Reader };
        let token = group.invite(InviteOptions::new().uses(step.number.max(1)).role(role)).await?;
        self.leaks.watch_token(token.expose(), &inside(&token).secret);
        let issued =
            Issued { token, issuer: step.who, bearers: BTreeSet::new(), is_revoked: false };
        self.invitations.latest.insert(group.id(), issued);
        Ok(())
    }

    pub(super) async fn revoke(&mut self, who: MachineNo, group: GroupId) -> Result<(), Error> {
        let Some(issued) = self.invitations.latest.get_mut(&group) else { return Ok(()) };
        issued.is_revoked = true;
        self.world.node(who).revoke_invitation(issued.token.id()).await
    }

    /// Who made the token that a step would join with.
    pub(super) fn issuer_of(&self, step: Step) -> Option<MachineNo> {
        let group = self.oracle.numbered(step.group).filter(|_| step.verb == Verb::Join)?;
        Some(self.invitations.latest.get(&group)?.issuer)
    }

    pub(super) async fn join(&mut self, step: Step) -> Attempt {
        let Step { who, other, .. } = step;
        let group = self.oracle.numbered(step.group);
        let latest = group.and_then(|group| self.invitations.latest.get_mut(&group));
        let Some(issued) = latest.filter(|it| it.issuer != who) else {
            return Ok(Ending::Answered);
        };
        issued.bearers.insert(who);
        let issued = issued.clone();
        let (id, group, before) =
            (self.world.id(who), issued.token.group(), self.oracle.lengths(who));
        let card = self.card_of(who).await;
        self.accounts.note_asked(who, group);
        let options = JoinOptions::new().peer(self.world.address(other));
        let joined = self.world.node(who).join_with(&issued.token, options).await;
        self.read_disks();
        match joined {
            Ok(_) if self.oracle.ever((who, group), &before, |view| view.is_member(id)) => {}
            Ok(_) => {
                let what = format!("{} has joined, but has no seat on its disk", name(who));
                return Err(Broken::new("unfinished", what));
            }
            Err(Error::JoinPending { .. }) => {
                let card =
                    card.map(|card| Card::from_text(&card.to_string()).expect("it reads back"));
                self.invitations.held.push((who, claim(&issued.token, Newcomer::of(id, card))));
            }
            Err(error) => {
                let is_revoked = matches!(error, Error::Token(TokenRefusal::Revoked));
                self.oracle.reached.mark(RareBranch::RevokedToken, is_revoked);
                let has_cause = self.may_refuse(&issued, &error);
                return self.ending(&[who, other, issued.issuer], error, has_cause);
            }
        }
        Ok(Ending::Answered)
    }

    /// A request that is still waiting, although a healed member would admit it and has a link to every
    /// replica.
    pub(super) fn waiting_request(&mut self, healed: &[MachineNo]) -> Option<String> {
        let replicas = self.setup.peers..self.setup.machines();
        // Any replica may be the one that holds it, and a clock that is wrong may have expired it.
        if self.has_skew || replicas.clone().any(|replica| self.gone.contains(&replica)) {
            return None;
        }
        for (bearer, claim) in &self.invitations.held {
            let admits = |entry: &kinlog_core::Entry| matches!(entry.body(), Body::Admit(it) if it.claim.bearer.device() == claim.bearer.device());
            if self.oracle.everything[&claim.group].iter().any(|entry| admits(entry)) {
                self.oracle.reached.mark(RareBranch::HeldAndAdmitted, true);
                continue;
            }
            // A node drops a request for good if it is refused at any time, by any entries that it holds.
            let copies =
                Vec::from_iter(self.oracle.copies(claim.group).map(|(_, log)| log.model()));
            let is_refused = copies.iter().any(|model| {
                model.all().iter().any(|entry| model.verdict(entry.id()) == Some(false))
                    || model.role(claim.bearer.device()).is_some()
                    || model.holds(claim.invite) && !model.refusals(claim, 0).is_empty()
            });
            let is_served = |&who: &MachineNo| {
                let is_member =
                    |at| self.oracle.view(at, claim.group).is_member(self.world.id(who));
                let holders = replicas
                    .clone()
                    .filter(|&it| self.oracle.logs[it].groups.contains_key(&claim.group));
                holders.chain([who]).all(is_member)
            };
            if let Some(&member) = healed.iter().find(|who| is_served(who)).filter(|_| !is_refused)
            {
                let (member, bearer) = (name(member), name(*bearer));
                return Some(format!(
                    "{member} has not admitted {bearer}, whose request a replica holds"
                ));
            }
        }
        None
    }

    /// Whether anything has happened that could be the cause of a refusal. The oracle judges the other
    /// side, which is that no member admits someone whom the rules refuse.
    fn may_refuse(&self, issued: &Issued, error: &Error) -> bool {
        let all = &self.oracle.everything[&issued.token.group()];
        // A `revoke-invite` can make an admission void, which ends the bearer's seat.
        let revocations =
            [Kind::EXCLUDE_MEMBER, Kind::DEMOTE, Kind::REMOVE_DEVICE, Kind::REVOKE_INVITE];
        let has_revocation = all.iter().any(|entry| revocations.contains(&entry.header().kind));
        match error {
            Error::Token(TokenRefusal::Revoked) => issued.is_revoked,
            Error::Token(TokenRefusal::Expired) => self.has_skew,
            Error::Token(TokenRefusal::Spent) => issued.bearers.len() > 1 || has_revocation,
            // The peers that answered may not have heard of the invitation, or of the account's seat.
            Error::Token(
                TokenRefusal::Unknown | TokenRefusal::Unavailable | TokenRefusal::AccountInGroup,
            ) => true,
            Error::Token(_) | Error::Refused(Refusal::NotMember) => has_revocation,
            _ => false,
        }
    }
}

fn inside(token: &Token) -> invitation::Token {
    invitation::Token::from_text(&token.expose()).expect("a token reads back")
}

/// What a bearer's request says, except for its nonce.
fn claim(token: &Token, bearer: Newcomer) -> Claim {
    let token = inside(token);
    let invite = token.open.as_ref().expect("a replica holds only requests of format 2").invite;
    let key = token.secret.signing_key().id();
    Claim::new((token.group, invite), key, Nonce([0; 24]), bearer)
}
