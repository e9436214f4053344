//! Decides what a member should write next, from nothing but the entries and keys that it holds.
//!
//! The first of these rules that applies gives the step:
//!
//! 1. If the member has no current key, or lacks the secret of one that is not dropped, it writes a reset.
//! 2. If a key that was sealed for it does not open, it writes a `reject-key`.
//! 3. If a tree node above it does not open, it writes a `reject-node`.
//! 4. If there is no safe epoch to write in, it starts one.
//! 5. If it holds a key that an entitled member lacks, it writes a `re-add`, newest epoch first. In a large
//!    group it first makes the tree nodes that keep the `re-add` short.
//! 6. If it does not hold the preferred epoch's key, it starts another epoch.
//!
//! With a retention, these rules pass over the epochs that are not live by the member's clock, and
//! [more rules](crate::upkeep) have it publish keys and start the next epoch.
//!
//! A command and the watcher both finish their work by asking the planner, so recovery is the
//! ordinary path. For example, if Alice's device dies just after she has excluded Carol, rule 4
//! applies to Bob exactly as it would have to her.

use crate::author::Proposal;
use crate::entry::{Body, Format, HistoryPolicy, NodeRef, RejectKey};
use crate::epochs::Lookups;
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::{DeviceIndex, EpochNo, NodeNo};
use crate::keyring::Keyring;
use crate::set::DeviceSet;
use crate::tree::{Cover, NewNode, Shape, Target};
use crate::upkeep::Upkeep;

/// What a member should write next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// This member has no key from which it can seal, or may be sent what it cannot open.
    Reset,
    /// A key that was sealed for this member does not open.
    RejectKey(RejectKey),
    /// A node's secret that was sealed for this member, or for a node above it, does not open.
    RejectNode(NodeRef),
    /// There is no safe epoch to write in, or the next expiring one is due.
    StartEpoch,
    /// This member holds an epoch's key that these members lack.
    ReAdd(EpochId, Devices),
    /// This member does not hold the preferred epoch's key, and can only start another epoch. It
    /// should first give those who hold the key time to hand it over.
    ReplaceEpoch,
    /// This member has no key that may seal and receive expiring epochs, or its key is due to be replaced.
    PublishKey,
}

/// Some members of a group. Nothing is spent on each of them until they are listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Devices(DeviceSet);

impl Devices {
    /// Their ids, most senior first.
    pub fn ids(&self, group: &Group) -> Vec<IdentityId> {
        group.by_seniority(self.0.iter())
    }
}

impl Step {
    /// The entries with which `me` carries out the step. If they are tree nodes, the step is not done yet, and
    /// the planner gives it again.
    pub fn proposals(self, group: &Group, me: IdentityId, shape: Shape) -> Vec<Proposal> {
        match self {
            Self::Reset => vec![Proposal::Reset],
            Self::PublishKey => vec![Proposal::NextKey],
            Self::RejectKey(reject) => vec![Proposal::Plain(Body::RejectKey(reject))],
            Self::RejectNode(node) => vec![Proposal::Plain(Body::RejectNode(node))],
            Self::StartEpoch | Self::ReplaceEpoch => vec![Proposal::EpochInit],
            Self::ReAdd(epoch, Devices(missing)) => {
                hand_over(group, me, epoch, &missing, shape.clamped())
            }
        }
    }
}

/// The `re-add`s that serve the `missing` members, or the nodes that must come first.
fn hand_over(
    group: &Group,
    me: IdentityId,
    epoch: EpochId,
    missing: &DeviceSet,
    shape: Shape,
) -> Vec<Proposal> {
    let Shape { readd_size, fan_out, tree_above } = shape;
    let number = group.epoch_number(epoch).expect("the planner names only epochs that are held");
    // Every key that knows a usable node is current, so it may receive the epoch if its device is among these.
    let entitled = group.epochs.receivers(&group.roster, number);
    // A writer knows the nodes that it makes, so they are of no use for an epoch that it is not entitled to.
    let has_tree = group.format() >= Format::V2
        && group.member_count() > tree_above
        && group.device(&me).is_some_and(|me| entitled.contains(me));
    let cover = |wanted: &DeviceSet| Cover::choose(&group.tree, wanted, &entitled);

    let (mut nodes, targets) = if has_tree && missing.len() > fan_out {
        let cover = cover(missing);
        let targets = cover.targets();
        (cover.shrink(fan_out), targets)
    } else {
        (Vec::new(), group.most_senior_first(missing.iter()).map(Target::device).collect())
    };
    // What serves a few newcomers must still be joined to the rest, or the next exclusion would pay for that.
    if has_tree && nodes.is_empty() && group.epochs.preferred() == Some(number) {
        nodes = cover(&entitled).grow(fan_out);
    }
    match nodes.is_empty() {
        true => {
            targets.chunks(readd_size).map(|some| Proposal::ReAdd(epoch, some.to_vec())).collect()
        }
        false => NewNode::into_entries(nodes, readd_size.div_ceil(2))
            .into_iter()
            .map(Proposal::Nodes)
            .collect(),
    }
}

/// The next step of the member `me`, who holds `keys`, in a group that has never had a retention. Someone who
/// is not a member has none.
pub fn plan(group: &Group, keys: &Keyring, me: IdentityId) -> Option<Step> {
    Plan::default().next_step(group, keys, me)
}

/// The steps of one repair. They are those that [`plan`] would give one at a time, but the search
/// for each goes on where the last one ended, since another member can make thousands of them owed.
///
/// Between two steps, the group may be given only the entries that carry out the first.
#[derive(Default)]
pub struct Plan {
    /// The member's clock, in milliseconds since 1970.
    now: u64,
    /// Whether the member is known to need nothing that is sealed to an erased key alone.
    is_not_stranded: bool,
    /// The keys that did not open and may need rejecting, with the next one last.
    failures: Option<Vec<(EpochNo, IdentityId)>>,
    /// The same for nodes.
    failed_nodes: Option<Vec<NodeNo>>,
    /// The epochs for which a `re-add` may be owed, with the next one last.
    suspects: Option<Vec<EpochNo>>,
    lookups: Lookups,
}

impl Plan {
    /// A repair at a time, in milliseconds since 1970. The default will do where there has been no retention.
    pub fn at(now: u64) -> Self {
        Self { now, ..Self::default() }
    }

    /// Goes on at another time. The clock may be set between two steps, and a new entry is dated by it.
    pub fn set_time(&mut self, now: u64) {
        self.now = now;
    }

    /// The next time at which the member `me` may have another step, though no entry has arrived.
    pub fn next_change(&self, group: &Group, keys: &Keyring, me: IdentityId) -> Option<u64> {
        let me = group.device(&me).filter(|_| group.is_member(&me))?;
        Upkeep { group, keys, me, now: self.now }.next_change()
    }

    /// The next step of the member `me`, who holds `keys`.
    pub fn next_step(&mut self, group: &Group, keys: &Keyring, me: IdentityId) -> Option<Step> {
        if !group.is_member(&me) || group.needs_upgrade() {
            return None;
        }
        if keys.needs_reset(group, me) {
            *self = Self::at(self.now);
            return Some(Step::Reset);
        }
        let me = group.device(&me)?;
        let rejection =
            self.rejection(group, keys, me).or_else(|| self.node_rejection(group, keys, me));
        let upkeep = Upkeep { group, keys, me, now: self.now };
        let step = rejection.or_else(|| self.own_key(upkeep)).or_else(|| self.epochs(upkeep));
        let step = step.or_else(|| upkeep.is_next_key_due().then_some(Step::PublishKey))?;
        if !matches!(step, Step::RejectKey(_) | Step::RejectNode(_) | Step::ReAdd(..)) {
            *self = Self::at(self.now);
        }
        Some(step)
    }

    fn own_key(&mut self, upkeep: Upkeep<'_>) -> Option<Step> {
        if !std::mem::replace(&mut self.is_not_stranded, true) && upkeep.is_stranded() {
            return Some(Step::Reset);
        }
        upkeep.lacks_usable_key().then_some(Step::PublishKey)
    }

    fn epochs(&mut self, upkeep: Upkeep<'_>) -> Option<Step> {
        let Upkeep { group, keys, me, now } = upkeep;
        let Some(preferred) = group.epochs.preferred() else { return Some(Step::StartEpoch) };
        // Nobody whose clock agrees hands over an epoch that is ignored, so only another one settles the group.
        let replacement = match keys.heeds(group, preferred, now) {
            true => (!keys.holds(preferred)).then_some(Step::ReplaceEpoch),
            false => (!group.is_settled()).then_some(Step::StartEpoch),
        };
        let next = || upkeep.is_next_epoch_due().then_some(Step::StartEpoch);
        self.readd(group, keys, me).or(replacement).or_else(next)
    }

    fn rejection(&mut self, group: &Group, keys: &Keyring, me: DeviceIndex) -> Option<Step> {
        let is_rejected = |&(epoch, sealer): &(EpochNo, IdentityId)| {
            group.device(&sealer).is_none_or(|sealer| group.epochs.has_rejected(me, epoch, sealer))
        };
        let failures = self.failures.get_or_insert_with(|| {
            let mut failures = Vec::from_iter(keys.failures().filter(|one| !is_rejected(one)));
            failures.retain(|&(epoch, _)| keys.heeds(group, epoch, self.now));
            failures.sort_by_cached_key(|&(epoch, sealer)| (group.epoch_rank(epoch), sealer));
            failures
        });
        while failures.pop_if(|last| is_rejected(last)).is_some() {}
        let &(epoch, sealer) = failures.last()?;
        Some(Step::RejectKey(RejectKey { epoch: group.epoch_id(epoch), sealer }))
    }

    fn node_rejection(&mut self, group: &Group, keys: &Keyring, me: DeviceIndex) -> Option<Step> {
        let failed = self.failed_nodes.get_or_insert_with(|| {
            let unrejected = keys.failed_nodes().filter(|&node| !group.tree.has_rejected(me, node));
            let mut failed = Vec::from_iter(unrejected);
            failed
                .sort_by_cached_key(|&node| (group.history.rank(group.tree.get(node).entry), node));
            failed
        });
        while failed.pop_if(|last| group.tree.has_rejected(me, *last)).is_some() {}
        let (entry, index) = group.tree.place(*failed.last()?);
        Some(Step::RejectNode(NodeRef { entry: group.history.node(entry).id, index }))
    }

    fn readd(&mut self, group: &Group, keys: &Keyring, me: DeviceIndex) -> Option<Step> {
        let suspects = self.suspects.get_or_insert_with(|| maybe_owed(group, keys, me, self.now));
        while let Some(&epoch) = suspects.last() {
            let mut willing = group.epochs.missing_with(&group.roster, epoch, &mut self.lookups);
            group.epochs.remove_rejecters(&mut willing, epoch, me);
            if !willing.is_empty() {
                // The epochs that this one wraps are older, so none has been asked about yet.
                self.lookups.forget(epoch);
                return Some(Step::ReAdd(group.epoch_id(epoch), Devices(willing)));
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
fn maybe_owed(group: &Group, keys: &Keyring, me: DeviceIndex, now: u64) -> Vec<EpochNo> {
    let mut epochs: Vec<EpochNo> = match group.history_policy() {
        HistoryPolicy::Shared => {
            keys.heads().chain(group.epochs.disputed(&group.roster, me)).collect()
        }
        _ => group.epochs.incomplete().collect(),
    };
    epochs.retain(|&epoch| keys.holds(epoch) && keys.heeds(group, epoch, now));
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
        let suspects = maybe_owed(group, keys, group.device(&id(ALICE)).unwrap(), 0);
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
