//! What a drawing of a group's history needs: each entry's parents, and which entries to highlight.

use std::collections::{HashMap, HashSet};

use super::Group;
use crate::entry::Entry;
use crate::id::EntryId;
use crate::index::{EpochNo, Position};

/// What a drawing should highlight about one membership entry.
#[derive(Clone, Copy, Debug)]
pub struct Highlights {
    /// The entry.
    pub id: EntryId,
    /// Whether it is an act that is void or inert.
    pub void: bool,
    /// Whether it called for a new key, or for a key to be handed over, and that has not happened
    /// yet.
    pub dangling: bool,
    /// Whether it starts an epoch that is concurrent with another.
    pub forked: bool,
}

/// A group's membership entries, as a drawing shows them.
#[derive(Clone, Copy)]
pub struct Graph<'a>(pub(super) &'a Group);

impl Graph<'_> {
    /// The highlights of every membership entry, by depth and then id.
    pub fn highlights(self) -> Vec<Highlights> {
        let Self(group) = self;
        let dangling = self.dangling();
        let forked = self.forked_epochs();
        let mut all = Vec::from_iter(group.history.positions());
        all.sort_unstable_by_key(|&at| group.history.rank(at));
        let highlight = |at| Highlights {
            id: group.history.node(at).id,
            void: group.lacks_effect(at),
            dangling: dangling.contains(&at),
            forked: forked.contains(&at),
        };
        all.into_iter().map(highlight).collect()
    }

    /// A held entry's direct parents: those of its dependencies that are not in the past of
    /// another, sorted by id.
    pub fn parents(self, entry: &Entry) -> Vec<EntryId> {
        let Self(group) = self;
        let deps = entry.header().membership_deps().filter_map(|id| group.history.position(&id));
        let frontier = group.history.frontier(deps).into_iter();
        let mut parents = Vec::from_iter(frontier.map(|at| group.history.node(at).id));
        parents.sort_unstable();
        parents
    }

    /// The entries that caused the work in [`Group::owed`]. There are some exactly when work is
    /// owed.
    fn dangling(self) -> HashSet<Position> {
        let Self(group) = self;
        if group.member_count() == 0 {
            return HashSet::new();
        }
        let Some(preferred) = group.epochs.preferred() else {
            return self.waiting_for_an_epoch();
        };
        let start = group.epochs.get(preferred).entry;
        let cause = |member| {
            let giver = group.seat_giver(member);
            giver.filter(|&giver| !group.history.precedes(giver, start)).unwrap_or(start)
        };
        group.epochs.missing(&group.roster, preferred).iter().map(cause).collect()
    }

    /// The entries that keep every tip from being safe.
    fn waiting_for_an_epoch(self) -> HashSet<Position> {
        let Self(group) = self;
        let Some(newest) = group.epochs.newest_tip() else {
            return HashSet::from([Position::CREATE]);
        };
        // For each change, how many tips have not seen it.
        let mut unseen: HashMap<Position, usize> = HashMap::new();
        for at in group.epochs.tips().flat_map(|tip| self.unseen_by(tip)) {
            *unseen.entry(at).or_default() += 1;
        }
        let by_all = unseen.iter().filter(|&(_, &tips)| tips == group.epochs.tips().len());
        let mut waiting: HashSet<Position> = by_all.map(|(&at, _)| at).collect();
        // A member can write any number of resets and of tips, so these are compared as sets.
        let resets =
            || group.epochs.tips().map(|tip| group.resets_unknown_to(group.epochs.get(tip)));
        waiting.extend(resets().reduce(|a, b| a.intersection(&b)).unwrap_or_default().iter());
        if waiting.is_empty() {
            // Each change was followed by a new epoch on its own side of a fork, and no epoch
            // follows them all.
            waiting.extend(unseen.keys());
            waiting.extend(resets().reduce(|a, b| a.union(&b)).unwrap_or_default().iter());
        }
        if waiting.is_empty() {
            // The newest epoch is unsafe only because its key has reached someone who is not a
            // member.
            waiting.insert(group.epochs.get(newest).entry);
        }
        waiting
    }

    /// The changes of roster or retention that an epoch would need in its past to be safe, and does not have there.
    fn unseen_by(self, epoch: EpochNo) -> HashSet<Position> {
        let Self(group) = self;
        let epoch = group.epochs.get(epoch);
        let ended = group.roster.ended_unknown_to(&group.history, epoch.entry);
        let newcomers = group.roster.members().without(&epoch.entitled(&group.roster)).iter();
        let givers = newcomers.filter_map(|newcomer| group.seat_giver(newcomer));
        let enders = ended.flat_map(|seat| group.roster.enders(&group.history, seat));
        enders.chain(givers).chain(group.epochs.retention_fault(&group.history, epoch)).collect()
    }

    /// The `epoch-init`s that are concurrent with another.
    ///
    /// Of the later epochs that do not follow an epoch, the first has only earlier ones in its past.
    /// So it is enough to know the last epoch in each entry's past.
    fn forked_epochs(self) -> HashSet<Position> {
        let Self(group) = self;
        let mut last_before: Vec<Option<EpochNo>> = Vec::with_capacity(group.history.len());
        for at in group.history.positions() {
            let last =
                |&parent: &Position| group.epochs.number(parent).or(last_before[parent.index()]);
            last_before.push(group.history.parents(at).iter().filter_map(last).max());
        }
        let mut forked = HashSet::new();
        // The least of `last_before` among the later epochs.
        let mut least = Some(EpochNo::new(group.epochs.len()));
        for number in (0..group.epochs.len()).rev().map(EpochNo::new) {
            let epoch = group.epochs.get(number);
            if !epoch.follows_all_earlier || least < Some(number) {
                forked.insert(epoch.entry);
            }
            least = least.min(last_before[epoch.entry.index()]);
        }
        forked
    }
}
