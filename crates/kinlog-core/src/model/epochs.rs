//! Which key to use, who has it, and what is still owed.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::entry::{Body, EpochInit, HistoryPolicy, NodeRef, RejectKey};
use crate::{EpochId, Group, IdentityId, limits};

use super::{KeyEntry, Keys, Model, Recipient};

/// A step of the planner, with the members spelled out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Reset,
    RejectKey(RejectKey),
    RejectNode(NodeRef),
    StartEpoch,
    ReAdd(EpochId, Vec<IdentityId>),
    ReplaceEpoch,
}

impl Step {
    /// The product's step in these terms.
    pub fn of(step: crate::Step, group: &Group) -> Self {
        match step {
            crate::Step::Reset => Self::Reset,
            crate::Step::RejectKey(reject) => Self::RejectKey(reject),
            crate::Step::RejectNode(node) => Self::RejectNode(node),
            crate::Step::StartEpoch => Self::StartEpoch,
            crate::Step::ReAdd(epoch, missing) => Self::ReAdd(epoch, missing.ids(group)),
            crate::Step::ReplaceEpoch => Self::ReplaceEpoch,
            crate::Step::PublishKey => unreachable!("the model's planner has no clock"),
        }
    }
}

impl<'a> Model<'a> {
    /// Every epoch, newest first.
    pub fn epochs(&self) -> Vec<EpochId> {
        let inits =
            self.graph.entries.values().filter(|entry| matches!(entry.body(), Body::EpochInit(_)));
        let mut epochs: Vec<_> =
            inits.map(|entry| EpochId::from_bytes(*entry.id().as_bytes())).collect();
        epochs.sort_by_key(|epoch| Reverse(self.recency(epoch.entry())));
        epochs
    }

    pub fn entitled(&self, member: IdentityId, epoch: EpochId) -> bool {
        let mut seats = self.person_of(member).into_iter().flat_map(|it| self.live_seats(it));
        self.policy() == HistoryPolicy::Shared
            || seats.any(|seat| self.past(epoch.entry()).contains(&seat.at.entry))
    }

    /// The three conditions of "safe".
    pub fn safety(&self, epoch: EpochId) -> [bool; 3] {
        let past = self.past(epoch.entry());
        let mut knowers = self.handovers(epoch).flat_map(|(_, to)| self.knowers(to));
        [
            self.seats.iter().all(|(_, enders)| enders.is_empty() || !enders.is_disjoint(past))
                && self.resets().all(|(reset, _)| past.contains(&reset))
                && self.follows_retention(epoch),
            self.is_member(self.author(epoch)) && knowers.all(|key| self.is_member(key.device)),
            self.members().into_iter().all(|member| self.entitled(member, epoch)),
        ]
    }

    pub fn safe(&self, epoch: EpochId) -> bool {
        self.safety(epoch) == [true; 3]
    }

    /// The members that are entitled to `epoch`, have a key that may receive it and are not served, most senior first.
    pub fn missing(&self, epoch: EpochId) -> Vec<IdentityId> {
        let missing = |&member: &IdentityId| {
            self.entitled(member, epoch)
                && self.may_receive(member, epoch)
                && !self.served(member, epoch)
        };
        self.members().into_iter().filter(missing).collect()
    }

    pub fn candidates(&self) -> Vec<EpochId> {
        let epochs = self.epochs();
        let tip = |epoch: EpochId| {
            !epochs.iter().any(|later| self.past(later.entry()).contains(&epoch.entry()))
        };
        let mut tips: Vec<_> =
            epochs.iter().copied().filter(|&epoch| tip(epoch) && self.safe(epoch)).collect();
        tips.sort_by_key(|&epoch| (self.missing(epoch).len(), epoch));
        tips
    }

    pub fn settled(&self) -> bool {
        self.candidates().first().is_some_and(|&epoch| self.missing(epoch).is_empty())
    }

    pub fn writing_epoch(&self, keys: &Keys) -> Option<EpochId> {
        let safe = self.epochs().into_iter().filter(|&epoch| self.safe(epoch));
        self.candidates().into_iter().chain(safe).find(|epoch| keys.held.contains_key(epoch))
    }

    /// The epochs whose keys a new epoch must wrap, if its author holds `keys`.
    pub fn keys_to_wrap(&self, keys: &Keys) -> Vec<EpochId> {
        let is_wrapped = |epoch: EpochId| keys.held.keys().any(|&later| self.wraps(later, epoch));
        let shared = self.policy() == HistoryPolicy::Shared;
        let is_head = |epoch: &EpochId| keys.held.contains_key(epoch) && !is_wrapped(*epoch);
        let heads = self.epochs().into_iter().filter(|epoch| shared && is_head(epoch));
        BTreeSet::from_iter(heads.take(limits::WRAPPED_KEYS)).into_iter().collect()
    }

    /// The steps that the first applicable rule of the planner allows. Only `reject-key` can leave
    /// a choice.
    pub fn steps(&self, me: IdentityId, keys: &Keys) -> Vec<Step> {
        if !self.is_member(me) || self.needs_upgrade() {
            return Vec::new();
        }
        if self.needs_reset(me, keys) {
            return vec![Step::Reset];
        }
        let rejections = keys.garbled.iter().filter(|bad| {
            !keys.held.contains_key(&bad.epoch) && !self.rejected(me, bad.sealer, bad.epoch)
        });
        let rejections: Vec<_> = rejections.map(|bad| Step::RejectKey(*bad)).collect();
        if !rejections.is_empty() {
            return rejections;
        }
        if let Some(&node) = keys.garbled_nodes.iter().rfind(|&&it| !self.rejected_node(me, it)) {
            return vec![Step::RejectNode(node)];
        }
        let Some(&preferred) = self.candidates().first() else { return vec![Step::StartEpoch] };
        for epoch in self.epochs().into_iter().filter(|epoch| keys.held.contains_key(epoch)) {
            let mut missing = self.missing(epoch);
            missing.retain(|&member| !self.rejected(member, me, epoch));
            if !missing.is_empty() {
                return vec![Step::ReAdd(epoch, missing)];
            }
        }
        if keys.held.contains_key(&preferred) { Vec::new() } else { vec![Step::ReplaceEpoch] }
    }

    pub fn rejected(&self, who: IdentityId, sealer: IdentityId, epoch: EpochId) -> bool {
        let rejection = Body::RejectKey(RejectKey { epoch, sealer });
        self.graph
            .entries
            .values()
            .any(|entry| entry.header().author == who && *entry.body() == rejection)
    }

    pub fn wraps(&self, newer: EpochId, older: EpochId) -> bool {
        self.init(newer).wrapped_keys.iter().any(|(epoch, _)| *epoch == older)
    }

    pub fn author(&self, epoch: EpochId) -> IdentityId {
        self.entry(epoch.entry()).header().author
    }

    fn served(&self, who: IdentityId, epoch: EpochId) -> bool {
        let counts = |sealer| !self.rejected(who, sealer, epoch);
        let through_wrapper = |later| {
            self.wraps(later, epoch) && counts(self.author(later)) && self.served(who, later)
        };
        let has_own_copy = matches!(self.key_entry(epoch.entry()), Some(KeyEntry::OwnCopy(own))
            if own.recipients().any(|to| self.reaches(to, who)));
        has_own_copy
            || self.handovers(epoch).any(|(from, to)| self.reaches(to, who) && counts(from))
            || self.epochs().into_iter().any(through_wrapper)
    }

    /// Who handed `epoch` to which key or node, in a `re-add` of either kind.
    pub fn handovers(&self, epoch: EpochId) -> impl Iterator<Item = (IdentityId, Recipient)> {
        let readds = self.key_entries.values().filter_map(move |entry| match entry {
            KeyEntry::ReAdd(of, sealed) if *of == epoch => Some(sealed),
            _ => None,
        });
        readds.flat_map(|sealed| sealed.recipients().map(|to| (sealed.from.device, to)))
    }

    pub(super) fn init(&self, epoch: EpochId) -> &'a EpochInit {
        match self.entry(epoch.entry()).body() {
            Body::EpochInit(init) => init,
            _ => panic!("{epoch} is not an epoch"),
        }
    }
}
