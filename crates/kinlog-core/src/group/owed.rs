//! Explains a group that is not settled: what is owed, whose entry caused it, and who can finish
//! it.
//!
//! A group is *settled* when the key of the preferred epoch is sealed for every member. Until
//! then, work is *owed*. For example, after Alice excludes Carol a new epoch is owed, and any
//! member can start it. After that its key is owed to the other members, and any holder can hand it
//! over.

use super::Group;
use crate::epochs::{Epoch, Handover};
use crate::id::{EpochId, IdentityId};
use crate::index::{DeviceIndex, EpochNo, Position};
use crate::set::PositionSet;

/// The work that keeps a group from being settled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owed {
    /// What happened.
    pub cause: Cause,
    /// The author of the entry that made the work due.
    pub by: IdentityId,
    /// The epoch whose key must be handed on. If there is none, any member can start one.
    pub epoch: Option<EpochId>,
    /// The members that lack that key, most senior first.
    pub missing: Vec<IdentityId>,
    /// The members that have it. If none of them acts, any member can start a new epoch.
    pub holders: Vec<IdentityId>,
}

/// What made work due in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// The group was founded, and has no key yet.
    Founded,
    /// This identity was excluded, was removed or left, and no key has been made since.
    Excluded(IdentityId),
    /// This identity was added, and has no key.
    Added(IdentityId),
    /// The newest key was made by, or handed to, this identity, which is not a member.
    KeyHeldByOutsider(IdentityId),
    /// A new key was made, and has not been handed to everyone.
    NewEpoch,
    /// This member could not open the key that was sealed for it.
    KeyRejected(IdentityId),
    /// This device has replaced its own key, and no key of the group has been made since.
    KeyReset(IdentityId),
    /// The retention was changed, and no key has been made since that lasts as long as it says.
    RetentionChanged,
}

impl Group {
    /// What is owed, unless the group is settled or has no member left to owe it.
    pub fn owed(&self) -> Option<Owed> {
        let (cause, by) = self.cause()?;
        let Some(preferred) = self.epochs.preferred() else {
            return Some(Owed { cause, by, epoch: None, missing: Vec::new(), holders: Vec::new() });
        };
        let missing = self.by_seniority(self.epochs.missing(&self.roster, preferred).iter());
        let served = self.epochs.served_tip(preferred);
        let holders = self.by_seniority(self.roster.members().intersection(&served).iter());
        Some(Owed { cause, by, epoch: Some(self.epoch_id(preferred)), missing, holders })
    }

    /// The `cause` and `by` of [`Group::owed`], which are much cheaper to compute than the rest.
    pub fn cause(&self) -> Option<(Cause, IdentityId)> {
        if self.member_count() == 0 {
            return None;
        }
        let Some(preferred) = self.epochs.preferred() else {
            return self.why_no_candidate();
        };
        let (epoch, missing) =
            (self.epochs.get(preferred), self.epochs.missing(&self.roster, preferred));
        // A fresh epoch is missed by everyone, and all for one reason, so nobody need be ranked.
        let is_fresh = epoch.handovers.is_empty()
            && self.roster.seats.given_from(self.history.first_unseen(epoch.entry)).is_empty();
        let most_senior = match is_fresh {
            true => missing.iter().next(),
            false => missing.iter().min_by_key(|&member| self.seniority(member)),
        };
        Some(self.why_missing(preferred, most_senior?))
    }

    /// Finds the first condition of "safe" that the newest tip fails.
    fn why_no_candidate(&self) -> Option<(Cause, IdentityId)> {
        let Some(newest) = self.epochs.newest_tip() else {
            return Some((Cause::Founded, self.author_of(Position::CREATE)));
        };
        let epoch = self.epochs.get(newest);
        let unseen = self.roster.ended_unknown_to(&self.history, epoch.entry);
        let enders = unseen.flat_map(|seat| {
            self.roster.enders(&self.history, seat).into_iter().map(move |ender| (ender, seat))
        });
        let latest = enders.max_by_key(|&(ender, seat)| {
            (self.history.rank(ender), seat.is_a_devices(), seat.seniority(&self.history))
        });
        if let Some((ender, seat)) = latest {
            let who = self.roster.id(seat.holder().unwrap_or(seat.person));
            return Some((Cause::Excluded(who), self.author_of(ender)));
        }
        let resets = self.resets_unknown_to(epoch).iter();
        if let Some(reset) = resets.max_by_key(|&at| self.history.rank(at)) {
            return Some((Cause::KeyReset(self.author_of(reset)), self.author_of(reset)));
        }
        if let Some(entry) = self.epochs.retention_fault(&self.history, epoch) {
            return Some((Cause::RetentionChanged, self.author_of(entry)));
        }
        if let Some(outsider) = epoch.outsider {
            let knows = |it: &&Handover| it.reach.knowers().contains(outsider);
            let sealers = epoch.handovers.iter().filter(knows).map(|it| it.sealer);
            let by = self.any_of(sealers).unwrap_or(epoch.author);
            return Some((Cause::KeyHeldByOutsider(self.roster.id(outsider)), self.roster.id(by)));
        }
        let newcomer =
            self.any_of(self.roster.members().without(&epoch.entitled(&self.roster)).iter())?;
        Some((Cause::Added(self.roster.id(newcomer)), self.author_of(self.seat_giver(newcomer)?)))
    }

    fn why_missing(&self, number: EpochNo, member: DeviceIndex) -> (Cause, IdentityId) {
        let epoch = self.epochs.get(number);
        let id = self.roster.id(member);
        if let Some(sealer) = self.rejected_sealer(number, member) {
            return (Cause::KeyRejected(id), self.roster.id(sealer));
        }
        match self.seat_giver(member) {
            Some(giver) if !self.history.precedes(giver, epoch.entry) => {
                (Cause::Added(id), self.author_of(giver))
            }
            _ => (Cause::NewEpoch, self.roster.id(epoch.author)),
        }
    }

    /// Whom a member blames for having no key, though it was listed: the author of a `re-add`, or else of the
    /// newest node that it has rejected.
    fn rejected_sealer(&self, epoch: EpochNo, member: DeviceIndex) -> Option<DeviceIndex> {
        let handovers = self.epochs.get(epoch).handovers.iter();
        let listed = Vec::from_iter(handovers.filter(|it| it.reach.under.contains(member)));
        let sealers = listed.iter().map(|it| it.sealer);
        let rejected = sealers.filter(|&sealer| self.epochs.has_rejected(member, epoch, sealer));
        let nodes = self.tree.rejected_by(member).filter(|_| !listed.is_empty());
        let newest =
            nodes.map(|node| self.tree.get(node).entry).max_by_key(|&at| self.history.rank(at));
        self.any_of(rejected).or(newest.map(|at| self.history.node(at).author))
    }

    /// The resets that are not in an epoch's past.
    pub(super) fn resets_unknown_to(&self, epoch: &Epoch) -> PositionSet {
        self.device_keys.resets().without(&self.history.past_of(epoch.entry))
    }

    /// Picks one of some devices by its id, so that every peer picks the same one.
    fn any_of(&self, devices: impl Iterator<Item = DeviceIndex>) -> Option<DeviceIndex> {
        devices.min_by_key(|&device| self.roster.id(device))
    }

    /// The entry that gave a member its most senior live device seat.
    pub(super) fn seat_giver(&self, member: DeviceIndex) -> Option<Position> {
        self.seniority(member).and_then(|((_, entry), _)| self.position(&entry))
    }
}
