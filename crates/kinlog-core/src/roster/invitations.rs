//! A group's invitations, who has been admitted by each, and what closes them.
//!
//! An invitation is *closed* by a `revoke-invite`, and by an admin's exclusion that it does not follow,
//! unless that is marked to keep invitations. For example, Eve joins with a token and is excluded. She
//! still has the token, and could show it to a member who has not heard, under a new id. So the exclusion
//! closes the invitation, and attacks every `admit` of it that the excluder had not seen. An invitation
//! with one use that nobody has used yet stays open, because no member can have its token.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::entry::Invite;
use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position};
use crate::request::Claim;
use crate::set::PositionSet;

#[derive(Default)]
pub(crate) struct Invitations {
    all: BTreeMap<Position, Invitation>,
    admits: BTreeMap<Position, Admit>,
    /// The admins' exclusions that are not marked to keep invitations, in ascending order.
    exclusions: Vec<Position>,
}

pub(crate) struct Invitation {
    pub(crate) terms: Invite,
    /// The `revoke-invite`s that name it.
    pub(crate) revokers: Vec<Position>,
    /// Its `admit`s, standing or void, in ascending order.
    pub(crate) admits: Vec<Position>,
    /// The same, as a set.
    admit_set: PositionSet,
    /// The people of those.
    pub(crate) people: HashSet<DeviceIndex>,
    /// Its `admit`s, by the hashes of their requests.
    pub(crate) requests: HashMap<[u8; 32], PositionSet>,
}

pub(crate) struct Admit {
    pub(crate) invite: Position,
    pub(crate) person: DeviceIndex,
    /// Every key from the person's id to the device.
    pub(crate) chain: Vec<IdentityId>,
}

impl Invitation {
    /// Whether a request has an `admit` among or before some entries. A request is public, so anyone could
    /// otherwise replay it to undo its signer's leaving, or a demotion to reader.
    pub(crate) fn has_admitted(&self, history: &History, claim: &Claim, by: &[Position]) -> bool {
        self.requests.get(&claim.hash()).is_some_and(|admits| {
            by.iter()
                .any(|&at| admits.contains(at) || history.any_before(admits, at, &mut |_| true))
        })
    }
}

impl Invitations {
    pub(crate) fn get(&self, invite: Position) -> Option<&Invitation> {
        self.all.get(&invite)
    }

    /// Every `invite`, in the order in which this node applied them.
    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = (Position, &Invitation)> {
        self.all.iter().map(|(&at, invitation)| (at, invitation))
    }

    pub(super) fn admit(&self, at: Position) -> Option<&Admit> {
        self.admits.get(&at)
    }

    /// Whether as many people as an invitation has uses have an `admit` among or before some entries.
    pub(crate) fn is_used_up_by(
        &self,
        history: &History,
        invite: Position,
        by: &[Position],
    ) -> bool {
        let Invitation { terms, admit_set, people, .. } = &self.all[&invite];
        let mut known = HashSet::new();
        let mut is_last_use = |admit: Position| {
            known.insert(self.admits[&admit].person);
            known.len() >= terms.uses as usize
        };
        let has_last_use = |&entry: &Position| {
            (admit_set.contains(entry) && is_last_use(entry))
                || history.any_before(admit_set, entry, &mut is_last_use)
        };
        people.len() >= terms.uses as usize && by.iter().any(has_last_use)
    }

    /// The exclusions that close an invitation if they stand.
    pub(crate) fn closing_exclusions<'a>(
        &'a self,
        history: &'a History,
        invite: Position,
    ) -> impl Iterator<Item = Position> {
        let first = history.first_unseen(invite);
        let unseen = self.exclusions.partition_point(|&at| at < first);
        self.exclusions[unseen..]
            .iter()
            .copied()
            .filter(move |&at| self.closes(history, at, invite))
    }

    pub(super) fn insert(&mut self, at: Position, terms: Invite) {
        let (revokers, admits, admit_set, people, requests) = Default::default();
        self.all.insert(at, Invitation { terms, revokers, admits, admit_set, people, requests });
    }

    /// Records an `admit`, and returns what attacks it by closing its invitation.
    pub(super) fn insert_admit(
        &mut self,
        history: &History,
        at: Position,
        admit: Admit,
        claim: &Claim,
    ) -> Vec<Position> {
        let invite = admit.invite;
        let closing = Vec::from_iter(self.closing_exclusions(history, invite));
        let invitation = self.all.get_mut(&invite).expect("an admit follows its invite");
        invitation.admits.push(at);
        invitation.admit_set.insert(at);
        invitation.people.insert(admit.person);
        invitation.requests.entry(claim.hash()).or_default().insert(at);
        self.admits.insert(at, admit);
        [closing, invitation.revokers.clone()].concat()
    }

    /// Records a `revoke-invite`, and returns the `admit`s that it attacks.
    pub(super) fn insert_revoker(
        &mut self,
        history: &History,
        at: Position,
        invite: Position,
    ) -> Vec<Position> {
        let invitation = self.all.get_mut(&invite).expect("a revoke-invite follows its invite");
        invitation.revokers.push(at);
        history.unseen_among(&invitation.admits, at).collect()
    }

    /// Records an exclusion that can close invitations, and returns the `admit`s that it attacks.
    pub(super) fn insert_exclusion(&mut self, history: &History, at: Position) -> Vec<Position> {
        self.exclusions.push(at);
        let unseen = self.admits.range(history.first_unseen(at)..);
        let is_attacked = |(admit, record): &(&Position, &Admit)| {
            !history.precedes(**admit, at) && self.closes(history, at, record.invite)
        };
        unseen.filter(is_attacked).map(|(&admit, _)| admit).collect()
    }

    fn closes(&self, history: &History, exclusion: Position, invite: Position) -> bool {
        let Invitation { terms, admit_set, .. } = &self.all[&invite];
        !history.precedes(exclusion, invite)
            && (terms.uses > 1 || history.any_before(admit_set, exclusion, &mut |_| true))
    }
}
