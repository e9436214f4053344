//! The gaps in one message log.
//!
//! The entry after a gap starts a branch that has no parent. If the entry before it arrives later, the two
//! branches are *joined*.
//!
//! ```text
//! branch 0:  1 <- 2
//! branch 1:           ...  7 <- 8 <- 9
//! ```
//!
//! If 7 expires, its header names the last entry that outlasts it, here 2. That *links* the branches, and says
//! that 3 to 6 have expired once 7 has.

use std::collections::{BTreeMap, BTreeSet};

use super::branch::{Branch, Gap};
use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{BranchNo, IndexVec};

/// The most gaps that peers can leave open in one log, and the most that they can make in all.
const OPEN_GAPS: usize = 1024;
const ALL_GAPS: usize = 16 * OPEN_GAPS;

/// What is derived from the branches of a log that has a gap.
#[derive(Default)]
pub(super) struct Gaps {
    /// The last entry of each gap that is open, with the branch that follows it.
    open: BTreeSet<(Tip, BranchNo)>,
    /// The same for those that have been filled.
    filled: BTreeSet<(Tip, BranchNo)>,
    /// The entry that the branch after each gap names as outlasting it, with that branch.
    links: BTreeSet<(Tip, BranchNo)>,
    /// The sequence numbers that are held, as ranges from a first to a last, and how many they are.
    held: BTreeMap<u64, u64>,
    numbers: u64,
    entries: u64,
}

impl Gaps {
    /// Takes account of a branch that is new to it.
    pub(super) fn add_branch(&mut self, number: BranchNo, branch: &Branch) {
        self.add_entries(branch.first, branch.tip.seq);
        if let Some(Gap { end, joined, expiry, .. }) = branch.gap {
            if joined.is_some() { &mut self.filled } else { &mut self.open }.insert((end, number));
            self.links.extend(expiry.and_then(|expiry| expiry.since).map(|since| (since, number)));
        }
    }

    pub(super) fn add_entries(&mut self, mut first: u64, mut last: u64) {
        self.entries += last - first + 1;
        while let Some((&from, &to)) =
            self.held.range(..=last + 1).next_back().filter(|it| *it.1 + 1 >= first)
        {
            self.held.remove(&from);
            self.numbers -= to - from + 1;
            (first, last) = (first.min(from), last.max(to));
        }
        self.held.insert(first, last);
        self.numbers += last - first + 1;
    }

    /// Joins and links to an entry, which has arrived on a branch, whatever names it. Says whether anything did.
    pub(super) fn connect(
        &mut self,
        entry: Tip,
        on: BranchNo,
        branches: &mut IndexVec<BranchNo, Branch>,
    ) -> bool {
        let naming = (entry, BranchNo::default())..(entry, branches.next_number());
        let mut is_named = false;
        for (_, above) in self.open.extract_if(naming.clone(), |_| true) {
            branches[above].gap.iter_mut().for_each(|gap| gap.joined = Some(on));
            self.filled.insert((entry, above));
            is_named = true;
        }
        for &(_, above) in self.links.range(naming) {
            branches[above].gap.iter_mut().for_each(|gap| gap.linked = Some(on));
            is_named = true;
        }
        is_named
    }

    pub(super) fn has_room_for_another(&self) -> bool {
        self.open.len() < OPEN_GAPS && self.open.len() + self.filled.len() < ALL_GAPS
    }

    /// The branch after the first open gap that ends at this sequence number, or after it.
    pub(super) fn next_open(&self, seq: u64) -> Option<BranchNo> {
        self.open.range(lowest(seq)..).next().map(|&(_, branch)| branch)
    }

    /// The branches that have been joined to an entry.
    pub(super) fn joined_to(&self, entry: Tip) -> impl Iterator<Item = BranchNo> {
        let from = self.filled.range((entry, BranchNo::default())..);
        from.take_while(move |(end, _)| *end == entry).map(|&(_, branch)| branch)
    }

    /// Whether a branch has only stubs, lies below a gap, and is not what a later one links to. If it were
    /// announced, peers would hand those stubs to each other as fast as they compact them away.
    pub(super) fn supersede(&self, branch: &Branch) -> bool {
        let is_linked_to =
            || self.links.range(lowest(branch.first)..lowest(branch.tip.seq + 1)).next().is_some();
        !branch.has_payload && self.next_open(branch.tip.seq).is_some() && !is_linked_to()
    }

    /// Whether an entry with this sequence number is held.
    pub(super) fn holds(&self, seq: u64) -> bool {
        self.held.range(..=seq).next_back().is_some_and(|(_, &last)| seq <= last)
    }

    /// How many different sequence numbers are held.
    pub(super) fn numbers(&self) -> u64 {
        self.numbers
    }

    /// Whether two entries have one sequence number.
    pub(super) fn is_forked(&self) -> bool {
        self.entries > self.numbers
    }
}

/// What sorts before every pair with this sequence number.
fn lowest(seq: u64) -> (Tip, BranchNo) {
    (Tip { seq, id: EntryId::from_bytes([0; 32]) }, BranchNo::default())
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn ranges_say_what_a_set_of_numbers_does() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let (mut gaps, mut held, mut is_forked) = (Gaps::default(), BTreeSet::new(), false);
            for _ in 0..12 {
                let first = rng.random_range(1..60);
                let last = first + rng.random_range(0..4);
                assert_eq!(gaps.holds(first), held.contains(&first));
                gaps.add_entries(first, last);
                (first..=last).for_each(|seq| is_forked |= !held.insert(seq));
                assert_eq!((gaps.numbers(), gaps.is_forked()), (held.len() as u64, is_forked));
            }
        }
    }
}
