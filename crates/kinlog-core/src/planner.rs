//! Decides what a member should write next, from nothing but the entries and keys that it holds.
//!
//! The first of these rules that applies gives the step:
//!
//! 1. If a key that was sealed for the member does not open, it writes a `reject-key`.
//! 2. If there is no safe epoch to write in, it starts one.
//! 3. If it holds a key that an entitled member lacks, it writes a `re-add`, newest epoch first.
//! 4. If it does not hold the preferred epoch's key, it starts another epoch.
//!
//! A command and the watcher both finish their work by asking the planner, so recovery is the
//! ordinary path. For example, if Alice's device dies just after she has excluded Carol, rule 2
//! applies to Bob exactly as it would have to her.

use crate::author::Proposal;
use crate::entry::{Body, HistoryPolicy, RejectKey};
use crate::epochs::Lookups;
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::{DeviceIndex, EpochNo};
use crate::keyring::Keyring;
use crate::limits;

/// What a member should write next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A key that was sealed for this member does not open.
    RejectKey(RejectKey),
    /// There is no safe epoch to write in.
    StartEpoch,
    /// This member holds an epoch's key that these members lack. They are listed most senior first.
    ReAdd(EpochId, Vec<IdentityId>),
    /// This member does not hold the preferred epoch's key, and can only start another epoch. It
    /// should first give those who hold the key time to hand it over.
    ReplaceEpoch,
}

impl Step {
    /// The entries that carry out the step. A `re-add` lists at most `readd_size` members.
    pub fn proposals(self, readd_size: usize) -> Vec<Proposal> {
        match self {
            Self::RejectKey(reject) => vec![Proposal::Plain(Body::RejectKey(reject))],
            Self::StartEpoch | Self::ReplaceEpoch => vec![Proposal::EpochInit],
            Self::ReAdd(epoch, members) => {
                let size = readd_size.clamp(1, limits::READD_MEMBERS);
                members.chunks(size).map(|some| Proposal::ReAdd(epoch, some.to_vec())).collect()
            }
        }
    }
}

/// The next step of the member `me`, who holds `keys`. Someone who is not a member has none.
pub fn plan(group: &Group, keys: &Keyring, me: IdentityId) -> Option<Step> {
    Plan::default().next_step(group, keys, me)
}

/// The steps of one repair. They are those that [`plan`] would give one at a time, but the search
/// for each goes on where the last one ended, since another member can make thousands of them owed.
///
/// Between two steps, the group may be given only the entries that carry out the first.
#[derive(Default)]
pub struct Plan {
    /// The keys that did not open and may need rejecting, with the next one last.
    failures: Option<Vec<(EpochNo, IdentityId)>>,
    /// The epochs for which a `re-add` may be owed, with the next one last.
    suspects: Option<Vec<EpochNo>>,
    lookups: Lookups,
}

impl Plan {
    /// The next step of the member `me`, who holds `keys`.
    pub fn next_step(&mut self, group: &Group, keys: &Keyring, me: IdentityId) -> Option<Step> {
        if !group.is_member(&me) || group.needs_upgrade() {
            return None;
        }
        let me = group.device(&me)?;
        let step = self.rejection(group, keys, me).or_else(|| {
            let Some(preferred) = group.epochs.preferred() else { return Some(Step::StartEpoch) };
            let replacement = (!keys.holds(preferred)).then_some(Step::ReplaceEpoch);
            self.readd(group, keys, me).or(replacement)
        })?;
        if matches!(step, Step::StartEpoch | Step::ReplaceEpoch) {
            *self = Self::default();
        }
        Some(step)
    }

    fn rejection(&mut self, group: &Group, keys: &Keyring, me: DeviceIndex) -> Option<Step> {
        let is_rejected = |&(epoch, sealer): &(EpochNo, IdentityId)| {
            group.device(&sealer).is_none_or(|sealer| group.epochs.has_rejected(me, epoch, sealer))
        };
        let failures = self.failures.get_or_insert_with(|| {
            let mut failures = Vec::from_iter(keys.failures().filter(|one| !is_rejected(one)));
            failures.sort_by_cached_key(|&(epoch, sealer)| (group.epoch_rank(epoch), sealer));
            failures
        });
        while failures.pop_if(|last| is_rejected(last)).is_some() {}
        let &(epoch, sealer) = failures.last()?;
        Some(Step::RejectKey(RejectKey { epoch: group.epoch_id(epoch), sealer }))
    }

    fn readd(&mut self, group: &Group, keys: &Keyring, me: DeviceIndex) -> Option<Step> {
        let suspects = self.suspects.get_or_insert_with(|| maybe_owed(group, keys, me));
        while let Some(&epoch) = suspects.last() {
            let missing = group.epochs.missing_with(&group.roster, epoch, &mut self.lookups);
            let willing = missing.filter(|&member| !group.epochs.has_rejected(member, epoch, me));
            let willing = group.by_seniority(willing);
            if !willing.is_empty() {
                // The epochs that this one wraps are older, so none has been asked about yet.
                self.lookups.forget(epoch);
                return Some(Step::ReAdd(group.epoch_id(epoch), willing));
            }
            suspects.pop();
        }
        None
    }
}

/// The held epochs that could be the newest one for which a `re-add` is owed, oldest first.
///
/// With shared history, a member who is missing from an epoch is also missing from the newer one
/// that wraps it, unless that member has rejected a key for either. So of a long run of epochs that
/// wrap each other, only the last needs to be checked.
fn maybe_owed(group: &Group, keys: &Keyring, me: DeviceIndex) -> Vec<EpochNo> {
    let mut epochs: Vec<EpochNo> = match group.history_policy() {
        HistoryPolicy::Shared => {
            keys.heads().chain(group.epochs.disputed(&group.roster, me)).collect()
        }
        _ => group.epochs.incomplete().collect(),
    };
    epochs.retain(|&epoch| keys.holds(epoch));
    epochs.sort_by_cached_key(|&epoch| group.epoch_rank(epoch));
    epochs.dedup();
    epochs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ALICE, BOB, TestNode, id};
    use crate::{Command, Position};

    /// Checks that the planner looks at one epoch at most, and at no earlier entry.
    fn check_cost(TestNode { group, keys, .. }: &TestNode) {
        let suspects = maybe_owed(group, keys, group.device(&id(ALICE)).unwrap());
        assert!(suspects.len() <= 1, "{} of {} epochs", suspects.len(), group.epoch_count());
        assert!(suspects.iter().all(|&epoch| group.epochs.get(epoch).wrapped_by.is_empty()));
        let last = Position::new(group.membership_len() - 1);
        assert_eq!(group.history.first_unseen(last), last);
    }

    #[test]
    fn exclusions_in_a_row_leave_no_more_to_look_at() {
        use HistoryPolicy::{FromJoin, Shared};
        for (policy, rejects) in [(Shared, false), (Shared, true), (FromJoin, false)] {
            let mut node = TestNode::new(policy);
            node.run_checking(Command::add(vec![id(BOB)]), check_cost);
            if rejects {
                let reject =
                    RejectKey { epoch: node.group.preferred().unwrap(), sealer: id(ALICE) };
                node.write_as(BOB, Proposal::Plain(Body::RejectKey(reject)));
            }
            for guest in 2..=21 {
                node.run_checking(Command::add(vec![id(guest)]), check_cost);
                node.run_checking(Command::exclude(vec![id(guest)]), check_cost);
            }
            assert!(node.group.epoch_count() > 20 && node.group.is_settled());
        }
    }
}
