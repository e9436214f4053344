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

use std::cmp::Reverse;

use crate::author::Proposal;
use crate::entry::{Body, HistoryPolicy, RejectKey};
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
    if !group.is_member(&me) || group.needs_upgrade() {
        return None;
    }
    let me = group.device(&me)?;
    let epochs = &group.epochs;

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

    for epoch in maybe_owed(group, keys, me) {
        let missing = epochs.missing(&group.roster, epoch);
        let willing =
            group.by_seniority(missing.filter(|&member| !epochs.has_rejected(member, epoch, me)));
        if !willing.is_empty() {
            return Some(Step::ReAdd(group.epoch_id(epoch), willing));
        }
    }

    (!keys.holds(preferred)).then_some(Step::ReplaceEpoch)
}

/// The held epochs that could be the newest one for which a `re-add` is owed, newest first.
///
/// With shared history, a member who is missing from an epoch is also missing from the newer one
/// that wraps it, unless that member has rejected a key for either. So of a long run of epochs that
/// wrap each other, only the last needs to be checked.
fn maybe_owed(group: &Group, keys: &Keyring, me: DeviceIndex) -> Vec<EpochNo> {
    let mut epochs: Vec<EpochNo> = match group.history_policy() {
        HistoryPolicy::Shared => {
            let heads = keys.heads().map(|(epoch, _)| epoch);
            heads.chain(group.epochs.disputed(&group.roster, me)).collect()
        }
        _ => group.epochs.incomplete().collect(),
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
