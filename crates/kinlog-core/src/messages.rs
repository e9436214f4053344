//! The shape of a group's message logs, in memory that does not grow with their length.
//!
//! Each author has one message log. It is a tree of *branches*, and has only one unless the author
//! has signed two entries with the same sequence number, for example after restoring a backup:
//!
//! ```text
//! branch 0:  1 <- 2 <- 3 <- 4
//! branch 1:       └─── 3'
//! ```
//!
//! Only the ends of branches are kept in memory. The [`MessageIndex`] says which branch an older
//! entry is on.
//!
//! An exclusion can carry a *cut*: some tips of the excluded author's log. The entries that lead to
//! one of those tips are *inside* the cut, and the rest are withdrawn. A cut at entry 4 above keeps
//! 1 to 4, and withdraws 3'.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::entry::Tip;
use crate::index::{BranchNo, DeviceIndex, IndexVec};
use crate::limits::CLOCK_GAP;

/// The stored message entries of one group.
pub trait MessageIndex {
    /// The branch that [`crate::Group::apply`] gave this entry, if it is held.
    fn branch_of(&self, author: DeviceIndex, entry: Tip) -> Result<Option<BranchNo>, IndexError>;
}

/// The index could not be read. Its owner knows why, and must discard the group's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the index of messages could not be read")]
pub struct IndexError;

/// Where a message entry is among its group's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogBranch {
    /// Whose log it is in.
    pub author: DeviceIndex,
    /// Which branch of that log.
    pub branch: BranchNo,
}

/// A run of entries, each following the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    /// The branch that holds the entry before its first.
    pub parent: Option<BranchNo>,
    /// The sequence number of its first entry.
    pub first: u64,
    /// Its last entry, which is a tip of the log.
    pub tip: Tip,
    /// That entry's clock.
    pub clock: u64,
}

/// The Lamport clocks of the messages that are held, as ranges from a first to a last clock. Within
/// a range, no two neighbouring clocks are more than [`CLOCK_GAP`] apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks(BTreeMap<u64, u64>);

#[derive(Default)]
pub(crate) struct MessageLog {
    pub(crate) branches: IndexVec<BranchNo, Branch>,
    shortcuts: IndexVec<BranchNo, Shortcut>,
    /// The branch that each tip ends.
    tips: BTreeMap<Tip, BranchNo>,
    /// The entries that cuts name, each with its branch once it has arrived.
    cut_tips: HashMap<Tip, Option<BranchNo>>,
}

/// A way to skip some of a branch's ancestors. The skips have the lengths of a skew binary number's
/// digits, so that any ancestor is reached in a logarithmic number of them.
#[derive(Clone, Copy)]
struct Shortcut {
    /// An ancestor, or the branch itself if it has none.
    to: BranchNo,
    /// How many generations back that is.
    length: usize,
}

impl MessageLog {
    pub(crate) fn resume(branches: Vec<Branch>) -> Self {
        let mut log = Self::default();
        for branch in branches {
            let number = log.push(branch);
            log.tips.insert(branch.tip, number);
        }
        log
    }

    /// The highest sequence number, or 0.
    pub(crate) fn height(&self) -> u64 {
        self.tips.last_key_value().map_or(0, |(tip, _)| tip.seq)
    }

    /// The branch that an entry is on, if it is held.
    pub(crate) fn find(
        &self,
        author: DeviceIndex,
        entry: Tip,
        index: &dyn MessageIndex,
    ) -> Result<Option<BranchNo>, IndexError> {
        match (self.tips.get(&entry), self.tips.last_key_value()) {
            (None, Some((highest, _))) if entry.seq < highest.seq => index.branch_of(author, entry),
            (found, _) => Ok(found.copied()),
        }
    }

    /// Adds an entry whose previous one is on `parent`. Returns its branch.
    pub(crate) fn insert(&mut self, tip: Tip, clock: u64, parent: Option<BranchNo>) -> BranchNo {
        let number = match parent {
            Some(number) if self.branches[number].tip.seq + 1 == tip.seq => {
                self.tips.remove(&self.branches[number].tip);
                self.branches[number] = Branch { tip, clock, ..self.branches[number] };
                number
            }
            _ => self.push(Branch { parent, first: tip.seq, tip, clock }),
        };
        self.tips.insert(tip, number);
        if let Some(branch) = self.cut_tips.get_mut(&tip) {
            *branch = Some(number);
        }
        number
    }

    /// Looks up, once, which branch a cut's tip is on.
    pub(crate) fn add_cut_tip(
        &mut self,
        author: DeviceIndex,
        tip: Tip,
        index: &dyn MessageIndex,
    ) -> Result<(), IndexError> {
        if !self.cut_tips.contains_key(&tip) {
            self.cut_tips.insert(tip, self.find(author, tip, index)?);
        }
        Ok(())
    }

    pub(crate) fn is_cut_tip(&self, tip: Tip) -> bool {
        self.cut_tips.contains_key(&tip)
    }

    /// Whether an entry is inside a cut. `branch` is `None` if the entry is not held, in which case
    /// it cannot lead to a tip that is.
    pub(crate) fn inside(&self, cut: &[Tip], entry: Tip, branch: Option<BranchNo>) -> bool {
        cut.iter().any(|tip| match self.cut_tips.get(tip).copied().flatten() {
            Some(end) => branch.is_some_and(|branch| {
                self.last_on(branch, end, tip.seq).is_some_and(|last| entry.seq <= last)
            }),
            // Until the tip arrives, every entry with a lower sequence number might lead to it.
            None => entry == *tip || entry.seq < tip.seq,
        })
    }

    /// The entry at `seq` on `branch` and its past, as the last sequence number on each branch that
    /// they touch, newest first.
    pub(crate) fn ancestry(
        &self,
        branch: BranchNo,
        seq: u64,
    ) -> impl Iterator<Item = (BranchNo, u64)> {
        std::iter::successors(Some((branch, seq)), |&(number, _)| {
            let branch = &self.branches[number];
            branch.parent.map(|parent| (parent, branch.first - 1))
        })
    }

    /// The last sequence number on `branch` that leads to the entry at `seq` on `end`, if any does.
    fn last_on(&self, branch: BranchNo, mut end: BranchNo, mut seq: u64) -> Option<u64> {
        // A branch has a greater number than all its ancestors.
        while end > branch {
            let Branch { parent, first, .. } = self.branches[end];
            let (parent, skip) = (parent?, self.shortcuts[end].to);
            end = if skip > branch { skip } else { parent };
            seq = first - 1;
        }
        (end == branch).then_some(seq)
    }

    fn push(&mut self, branch: Branch) -> BranchNo {
        let number = self.branches.push(branch);
        let shortcut = branch.parent.and_then(|parent| {
            let first = *self.shortcuts.get(parent)?;
            let second = self.shortcuts[first.to];
            Some(match first.length == second.length {
                true => Shortcut { to: second.to, length: 1 + first.length + second.length },
                false => Shortcut { to: parent, length: 1 },
            })
        });
        self.shortcuts.push(shortcut.unwrap_or(Shortcut { to: number, length: 0 }))
    }
}

impl Clocks {
    pub(crate) fn insert(&mut self, clock: u64) {
        let below = self.run_near(clock);
        let (first, mut last) =
            below.map_or((clock, clock), |(first, last)| (first, last.max(clock)));
        let reach = last.saturating_add(CLOCK_GAP);
        if let Some((&above, &end)) = self.0.range(clock..=reach).find(|(above, _)| **above > first)
        {
            self.0.remove(&above);
            last = end;
        }
        self.0.insert(first, last);
    }

    /// The clock for the next message of a writer whose last clock was `own`. It follows the held
    /// clocks up to the first wide gap, so that one absurdly high clock cannot exhaust everybody's.
    pub(crate) fn next(&self, own: u64) -> u64 {
        let reach = own.saturating_add(CLOCK_GAP);
        let last = self.0.range(..=reach).next_back().map_or(own, |(_, &last)| last.max(own));
        last.saturating_add(1)
    }

    /// The run that holds `clock`, or ends close below it.
    fn run_near(&self, clock: u64) -> Option<(u64, u64)> {
        let (&first, &last) = self.0.range(..=clock).next_back()?;
        (clock.saturating_sub(last) <= CLOCK_GAP).then_some((first, last))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn shortcuts_find_what_a_walk_through_every_ancestor_finds() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut log = MessageLog::default();
        for number in 0..300_usize {
            let parent = number.checked_sub(rng.random_range(1..4)).map(BranchNo::new);
            let first = parent.map_or(1, |parent| log.branches[parent].first + 1);
            let tip = Tip { seq: first + 1, id: crate::EntryId::from_bytes(rng.random()) };
            let end = log.push(Branch { parent, first, tip, clock: 0 });
            let walked: HashMap<_, _> = log.ancestry(end, tip.seq).collect();
            for branch in log.branches.numbers() {
                assert_eq!(log.last_on(branch, end, tip.seq), walked.get(&branch).copied());
            }
        }
    }

    #[test]
    fn the_next_clock_stops_at_the_first_wide_gap() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let mut draw = || rng.random_range(0..12) * (CLOCK_GAP / 2) + rng.random_range(0..2);
            let mut held: Vec<u64> = (0..6).map(|_| draw()).collect();
            let mut clocks = Clocks::default();
            held.iter().for_each(|&clock| clocks.insert(clock));
            held.sort();
            for own in held.iter().copied().chain([0]) {
                let step = |at: u64, &c: &u64| if c > at && c - at <= CLOCK_GAP { c } else { at };
                assert_eq!(
                    clocks.next(own),
                    held.iter().fold(own, step) + 1,
                    "{held:?} from {own}"
                );
            }
        }
    }
}
