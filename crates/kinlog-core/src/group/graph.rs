//! What a picture of a group needs: the shape of its membership entries, and what to point out.

use std::collections::BTreeSet;

use super::Group;
use crate::entry::Entry;
use crate::id::EntryId;
use crate::index::{EpochNo, Position};

/// What there is to point out about one membership entry.
#[derive(Clone, Copy, Debug)]
pub struct Marks {
    /// The entry.
    pub id: EntryId,
    /// Whether it is an act that is void.
    pub void: bool,
    /// Whether work that it made due is still owed.
    pub dangling: bool,
    /// Whether it starts an epoch that is concurrent with another.
    pub forked: bool,
}

impl Group {
    /// The marks of every membership entry, by depth and then id.
    pub fn marks(&self) -> Vec<Marks> {
        let (dangling, forked) = (self.dangling(), self.forked_epochs());
        let mut all = Vec::from_iter(self.history.positions());
        all.sort_unstable_by_key(|&at| self.history.rank(at));
        let marks = |at| Marks {
            id: self.history.node(at).id,
            void: self.roster.verdict(at) == Some(false),
            dangling: dangling.contains(&at),
            forked: forked.contains(&at),
        };
        all.into_iter().map(marks).collect()
    }

    /// Those of a held entry's dependencies that are in the past of no other, by id.
    pub fn parents(&self, entry: &Entry) -> Vec<EntryId> {
        let deps = entry.header().membership_deps().filter_map(|id| self.history.position(&id));
        let frontier = self.history.frontier(deps).into_iter();
        let mut parents = Vec::from_iter(frontier.map(|at| self.history.node(at).id));
        parents.sort_unstable();
        parents
    }

    /// The entries behind [`Group::owed`]. There are some exactly when something is owed.
    fn dangling(&self) -> BTreeSet<Position> {
        if self.member_count() == 0 {
            return BTreeSet::new();
        }
        let Some(&preferred) = self.candidate_numbers().first() else {
            return self.waiting_for_an_epoch();
        };
        let start = self.epochs.get(preferred).entry;
        let cause = |member| {
            let seating = self.seating_entry(member);
            seating.filter(|&seating| !self.history.precedes(seating, start)).unwrap_or(start)
        };
        self.epochs.missing(&self.roster, preferred).map(cause).collect()
    }

    /// The entries that keep every tip from being safe.
    fn waiting_for_an_epoch(&self) -> BTreeSet<Position> {
        let tips = self.epochs.tips();
        let Some(&newest) = tips.iter().max_by_key(|&&tip| self.epoch_rank(tip)) else {
            return BTreeSet::from([Position::CREATE]);
        };
        let unheard = Vec::from_iter(tips.iter().map(|&tip| self.unheard_by(tip)));
        let by_any: BTreeSet<Position> = unheard.iter().flatten().copied().collect();
        let by_all = |at: &Position| unheard.iter().all(|set| set.contains(at));
        let mut waiting: BTreeSet<Position> = by_any.iter().copied().filter(by_all).collect();
        if waiting.is_empty() {
            // Each was finished on its own side of a fork, and no side knows of them all.
            waiting = by_any;
        }
        if waiting.is_empty() {
            // Its key has reached an outsider.
            waiting.insert(self.epochs.get(newest).entry);
        }
        waiting
    }

    /// The changes of roster that an epoch must have in its past to be safe, and has not.
    fn unheard_by(&self, epoch: EpochNo) -> BTreeSet<Position> {
        let epoch = self.epochs.get(epoch);
        let ended = self.roster.ended_unknown_to(&self.history, epoch.entry);
        let newcomers = self.roster.members().difference(epoch.entitled(&self.roster));
        let seatings = newcomers.filter_map(|newcomer| self.seating_entry(newcomer));
        ended.flat_map(|seat| seat.enders.iter().copied()).chain(seatings).collect()
    }

    /// The `epoch-init`s that are concurrent with another.
    fn forked_epochs(&self) -> BTreeSet<Position> {
        let mut forked = BTreeSet::new();
        // Each epoch so far, and whether it has all the earlier ones in its past.
        let mut earlier: Vec<(Position, bool)> = Vec::new();
        for at in self.epochs.iter().map(|epoch| epoch.entry) {
            let mut follows_all = true;
            for &(other, other_follows_all) in earlier.iter().rev() {
                if !self.history.precedes(other, at) {
                    forked.extend([other, at]);
                    follows_all = false;
                } else if other_follows_all {
                    break;
                }
            }
            earlier.push((at, follows_all));
        }
        forked
    }
}
