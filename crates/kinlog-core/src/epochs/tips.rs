//! The epochs that no later epoch follows, and the order of those that are candidates.
//!
//! A member can start any number of concurrent epochs, and the preferred one is asked for after
//! every entry. So the candidates are kept in order, and an entry moves only the epoch that it names.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;

use crate::history::History;
use crate::id::EntryId;
use crate::index::{EpochNo, Position};

#[derive(Default)]
pub(super) struct EpochTips {
    tips: BTreeMap<EpochNo, Tip>,
    /// The tips by depth and id.
    by_rank: BTreeMap<(u32, EntryId), EpochNo>,
    candidates: BTreeSet<(usize, EntryId, EpochNo)>,
    /// The entries that are in the past of some epoch.
    followed: FixedBitSet,
}

struct Tip {
    id: EntryId,
    /// How many members are missing from it, if it is a candidate.
    missing: Option<usize>,
}

impl EpochTips {
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = EpochNo> {
        self.tips.keys().copied()
    }

    pub(super) fn contains(&self, epoch: EpochNo) -> bool {
        self.tips.contains_key(&epoch)
    }

    pub(super) fn newest(&self) -> Option<EpochNo> {
        self.by_rank.last_key_value().map(|(_, &epoch)| epoch)
    }

    /// The candidates, with the preferred one first.
    pub(super) fn candidates(&self) -> impl Iterator<Item = EpochNo> {
        self.candidates.iter().map(|&(_, _, epoch)| epoch)
    }

    /// How many members are missing from the preferred epoch, if there is one.
    pub(super) fn least_missing(&self) -> Option<usize> {
        self.candidates.first().map(|&(missing, ..)| missing)
    }

    /// Adds the epoch that `entry` starts, as no candidate yet, and removes the tips in its past.
    /// Over all epochs, this visits each entry of the history once.
    pub(super) fn insert(
        &mut self,
        history: &History,
        entry: Position,
        epoch: EpochNo,
        epoch_at: impl Fn(Position) -> Option<EpochNo>,
    ) {
        self.followed.grow(history.len());
        let mut next = history.parents(entry).to_vec();
        while let Some(at) = next.pop() {
            if self.followed.put(at.index()) {
                continue;
            }
            next.extend(history.parents(at));
            if let Some(earlier) = epoch_at(at) {
                self.rank(earlier, None);
                self.tips.remove(&earlier);
                self.by_rank.remove(&history.rank(at));
            }
        }
        self.tips.insert(epoch, Tip { id: history.node(entry).id, missing: None });
        self.by_rank.insert(history.rank(entry), epoch);
    }

    /// Makes a tip a candidate from which so many members are `missing` or, with `None`, no
    /// candidate.
    pub(super) fn rank(&mut self, epoch: EpochNo, missing: Option<usize>) {
        let Some(Tip { id, missing: ranked }) = self.tips.get_mut(&epoch) else { return };
        if let Some(before) = std::mem::replace(ranked, missing) {
            self.candidates.remove(&(before, *id, epoch));
        }
        self.candidates.extend(missing.map(|missing| (missing, *id, epoch)));
    }
}
