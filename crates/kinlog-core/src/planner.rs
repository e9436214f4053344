//! The one planner. Calls and the watcher both finish their work by asking it, so recovery is the
//! ordinary path.

use std::cmp::Reverse;

use crate::author::{Proposal, Tuning};
use crate::entry::{Body, HistoryPolicy, RejectKey};
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::{DeviceIndex, EpochNo};
use crate::keyring::Keyring;
use crate::limits;

/// What a member should write next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A key that was sealed for it does not open.
    RejectKey(RejectKey),
    /// There is no candidate.
    StartEpoch,
    /// It holds an epoch from which these members, most senior first, are missing.
    ReAdd(EpochId, Vec<IdentityId>),
    /// It does not hold the preferred epoch, and can only start another. Holders should go first.
    ReplaceEpoch,
}

impl Step {
    /// The entries that carry out the step.
    pub fn proposals(self, tuning: &dyn Tuning) -> Vec<Proposal> {
        match self {
            Self::RejectKey(reject) => vec![Proposal::Plain(Body::RejectKey(reject))],
            Self::StartEpoch | Self::ReplaceEpoch => vec![Proposal::EpochInit],
            Self::ReAdd(epoch, members) => {
                let size = tuning.readd_size().clamp(1, limits::READD_MEMBERS);
                members.chunks(size).map(|some| Proposal::ReAdd(epoch, some.to_vec())).collect()
            }
        }
    }
}

/// The next step of `me`, whose keys are given. A non-member has none.
pub fn plan(group: &Group, keys: &Keyring, me: IdentityId) -> Option<Step> {
    if !group.is_member(&me) || group.needs_upgrade() {
        return None;
    }
    let (me, epochs, roster) = (group.device(&me)?, &group.epochs, &group.roster);

    let unrejected = keys.failures().filter(|(epoch, sealer)| {
        group.device(sealer).is_some_and(|sealer| !epochs.has_rejected(me, *epoch, sealer))
    });
    if let Some((epoch, sealer)) =
        unrejected.max_by_key(|&(epoch, by)| (group.epoch_rank(epoch), by))
    {
        return Some(Step::RejectKey(RejectKey { epoch: group.epoch_id(epoch), sealer }));
    }

    let Some(&preferred) = group.candidate_numbers().first() else {
        return Some(Step::StartEpoch);
    };

    let suspects = maybe_owed(group, keys, me);
    let served = epochs.served_each(suspects.clone());
    for epoch in suspects {
        let missing = epochs.get(epoch).entitled(roster).difference(&served[&epoch]);
        let willing =
            group.by_seniority(missing.filter(|&member| !epochs.has_rejected(member, epoch, me)));
        if !willing.is_empty() {
            return Some(Step::ReAdd(group.epoch_id(epoch), willing));
        }
    }

    (!keys.holds(preferred)).then_some(Step::ReplaceEpoch)
}

/// The held epochs that can be the newest with a `re-add` owed, newest first.
///
/// Under shared history, whoever is missing from an epoch is also missing from a newer one that
/// links to it, unless it has rejected someone for either. So a long chain costs only its head.
fn maybe_owed(group: &Group, keys: &Keyring, me: DeviceIndex) -> Vec<EpochNo> {
    let mut epochs: Vec<EpochNo> = match group.history_policy() {
        HistoryPolicy::Shared => {
            let heads = keys.unlinked().map(|(epoch, _)| epoch);
            heads.chain(group.epochs.disputed(&group.roster, me)).collect()
        }
        _ => group.epochs.wanting().collect(),
    };
    epochs.retain(|&epoch| keys.holds(epoch));
    epochs.sort_unstable_by_key(|&epoch| Reverse(group.epoch_rank(epoch)));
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
        let visited = group.epochs.served_each(suspects).len();
        assert!(visited <= 1, "{visited} of {} epochs", group.epoch_count());
        let last = Position::new(group.membership_len() - 1);
        assert_eq!(group.history.first_unseen(last), last);
    }

    #[test]
    fn exclusions_in_a_row_leave_no_more_to_look_at() {
        use HistoryPolicy::{FromJoin, Shared};
        for (policy, rejects) in [(Shared, false), (Shared, true), (FromJoin, false)] {
            let mut node = TestNode::new(policy);
            node.run_checking(Command::Add(vec![id(BOB)]), check_cost);
            if rejects {
                let reject =
                    RejectKey { epoch: node.group.preferred().unwrap(), sealer: id(ALICE) };
                node.write_as(BOB, Proposal::Plain(Body::RejectKey(reject)));
            }
            for guest in 2..=21 {
                node.run_checking(Command::Add(vec![id(guest)]), check_cost);
                node.run_checking(Command::Exclude(vec![id(guest)]), check_cost);
            }
            assert!(node.group.epoch_count() > 20 && node.group.is_settled());
        }
    }
}
