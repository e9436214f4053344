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
//!
//! Entries that have expired, or have been erased or dropped, leave a *gap*. The entry after a gap starts a
//! branch that has no parent. If the gap is filled later, the two branches are *joined*.
//!
//! ```text
//! branch 0:  1 <- 2
//! branch 1:           ...  7 <- 8 <- 9
//! ```
//!
//! Nothing shows which entries lead to 7, so a cut at 8 keeps all that have a lower number than 7.

mod clocks;
mod horizon;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use clocks::Clocks;
pub use horizon::Horizon;
use serde::{Deserialize, Serialize};

use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{BranchNo, DeviceIndex, IndexVec};

/// The most gaps that peers can make in one log, filled ones included.
const GAPS: usize = 1024;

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
    /// Whether any of its entries is more than a stub.
    pub has_payload: bool,
    gap: Option<Gap>,
    /// When its tip expires, if that does.
    expiry: Option<TipExpiry>,
}

/// What was missing before a branch's first entry when that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Gap {
    /// The entry before the first.
    prev: EntryId,
    /// The [`Expiry::since`] of the first, if that expires.
    since: Option<u64>,
    /// The branch on which `prev` has arrived since.
    joined: Option<BranchNo>,
}

/// When a message entry expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    /// Milliseconds since 1970.
    pub at: u64,
    /// By its author's word, the entries before it with a higher sequence number than this expire no later.
    pub since: u64,
}

/// What a writer needs in order to give its next entry the lowest [`Expiry::since`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TipExpiry {
    own: Expiry,
    /// When the last of all the expiring entries that lead up to the tip expires, and where they begin.
    run: Expiry,
}

/// What is known of the entries that are missing from one log.
#[derive(Clone, Copy)]
pub struct Gaps<'a>(pub(crate) Option<&'a MessageLog>);

/// What a log records of one entry.
#[derive(Clone, Copy)]
pub(crate) struct NewMessage {
    pub(crate) tip: Tip,
    pub(crate) prev: Option<EntryId>,
    pub(crate) clock: u64,
    pub(crate) has_payload: bool,
    pub(crate) expiry: Option<Expiry>,
}

#[derive(Default)]
pub(crate) struct MessageLog {
    pub(crate) branches: IndexVec<BranchNo, Branch>,
    shortcuts: IndexVec<BranchNo, Shortcut>,
    /// The branch that each tip ends.
    tips: BTreeMap<Tip, BranchNo>,
    /// The entries that cuts name, each with its branch once it has arrived.
    cut_tips: HashMap<Tip, Option<BranchNo>>,
    /// The last entry of each gap that is open, with the branch that follows it.
    open_gaps: BTreeSet<(Tip, BranchNo)>,
    /// The last entry of each gap that has been filled.
    joined: BTreeSet<Tip>,
    /// The `since` of each gap. The entry there accounts for what lies below it.
    named: BTreeSet<u64>,
    /// How many branches have a gap, open or not.
    gaps: usize,
}

/// A way to skip some of a branch's ancestors. The skips have the lengths of a skew binary number's
/// digits, so that any ancestor is reached in a logarithmic number of them.
#[derive(Clone, Copy)]
struct Shortcut {
    /// An ancestor, or the branch itself if it has none.
    to: BranchNo,
    /// How many generations back that is.
    length: usize,
    /// Its ancestor that has no parent.
    root: BranchNo,
}

impl Gaps<'_> {
    /// How many sequence numbers up to the highest have no entry.
    pub fn skipped(self) -> u64 {
        self.0.map_or(0, MessageLog::skipped)
    }

    /// Whether a gap is open that ends at this sequence number, or after it.
    pub fn reach(self, seq: u64) -> bool {
        self.0.is_some_and(|log| log.has_gap_from(seq))
    }

    /// Whether no entry with this sequence number is held.
    pub fn lacks(self, seq: u64) -> bool {
        seq > 0 && self.0.is_none_or(|log| !log.has(seq))
    }

    /// Whether a branch has only stubs, and a later gap accounts for them.
    pub fn supersede(self, branch: BranchNo) -> bool {
        self.0.is_some_and(|log| log.is_superseded(&log.branches[branch]))
    }

    /// Whether a cut names an entry, which must then stay, if only as a stub.
    pub fn must_spare(self, entry: Tip) -> bool {
        self.0.is_some_and(|log| log.is_cut_tip(entry))
    }
}

impl Branch {
    /// The [`Expiry::since`] of an entry that follows its tip, and expires at this time.
    pub(crate) fn since_for(&self, at: u64) -> u64 {
        let outlasted =
            self.expiry.iter().flat_map(|tip| [tip.run, tip.own]).find(|it| it.at <= at);
        outlasted.map_or(self.tip.seq, |expiry| expiry.since)
    }

    fn has(&self, seq: u64) -> bool {
        (self.first..=self.tip.seq).contains(&seq)
    }

    fn extend(&mut self, entry: NewMessage) {
        let before = self.expiry.map_or(Expiry { at: 0, since: self.tip.seq }, |tip| tip.run);
        self.expiry = entry
            .expiry
            .map(|own| TipExpiry { own, run: Expiry { at: own.at.max(before.at), ..before } });
        (self.tip, self.clock) = (entry.tip, entry.clock);
        self.has_payload |= entry.has_payload;
    }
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

    /// Adds an entry whose previous one is on `parent`, if that is held. Returns its branch, and whether it
    /// has closed a gap.
    pub(crate) fn insert(
        &mut self,
        entry: NewMessage,
        parent: Option<BranchNo>,
    ) -> (BranchNo, bool) {
        let NewMessage { tip, prev, clock, has_payload, expiry } = entry;
        let number = match parent {
            Some(number) if self.branches[number].tip.seq + 1 == tip.seq => {
                self.tips.remove(&self.branches[number].tip);
                self.branches[number].extend(entry);
                number
            }
            _ => {
                let since = expiry.map(|expiry| expiry.since);
                let gap =
                    prev.filter(|_| parent.is_none()).map(|prev| Gap { prev, since, joined: None });
                let expiry = expiry.map(|own| TipExpiry { own, run: own });
                self.push(Branch { parent, first: tip.seq, tip, clock, has_payload, gap, expiry })
            }
        };
        self.tips.insert(tip, number);
        if let Some(branch) = self.cut_tips.get_mut(&tip) {
            *branch = Some(number);
        }
        let waiting = (tip, BranchNo::default())..(tip, self.branches.next_number());
        for (_, above) in self.open_gaps.extract_if(waiting, |_| true) {
            self.branches[above].gap.iter_mut().for_each(|gap| gap.joined = Some(number));
            self.joined.insert(tip);
        }
        (number, self.joined.contains(&tip))
    }

    /// The tips that are announced, in the order of their branches.
    pub(crate) fn announced_tips(&self) -> Vec<Tip> {
        let is_announced =
            |branch: &&Branch| !self.joined.contains(&branch.tip) && !self.is_superseded(branch);
        self.branches.iter().filter(is_announced).map(|branch| branch.tip).collect()
    }

    /// Whether a branch has only stubs, and a later gap accounts for them. If it were announced, peers would
    /// hand those to each other as fast as they compact them away.
    fn is_superseded(&self, branch: &Branch) -> bool {
        let is_named = || self.named.range(branch.first..=branch.tip.seq).next().is_some();
        !branch.has_payload && self.has_gap_from(branch.tip.seq) && !is_named()
    }

    /// Whether a gap is open that ends at this sequence number, or after it.
    pub(crate) fn has_gap_from(&self, seq: u64) -> bool {
        self.open_gaps.last().is_some_and(|(end, _)| end.seq >= seq)
    }

    pub(crate) fn has_room_for_a_gap(&self) -> bool {
        self.gaps < GAPS
    }

    /// Whether it has ever had a gap.
    pub(crate) fn has_gaps(&self) -> bool {
        self.gaps > 0
    }

    /// Whether an entry with this sequence number is held.
    pub(crate) fn has(&self, seq: u64) -> bool {
        self.branches.iter().any(|branch| branch.has(seq))
    }

    /// Whether two of its entries have one sequence number.
    pub(crate) fn is_forked(&self) -> bool {
        if self.gaps == 0 {
            return self.branches.len() > 1;
        }
        self.ranges().array_windows().any(|[(_, last), (first, _)]| first <= last)
    }

    /// How many sequence numbers up to the highest have no entry.
    pub(crate) fn skipped(&self) -> u64 {
        if self.gaps == 0 {
            return 0;
        }
        let count = |(skipped, reached): (u64, u64), (first, last): (u64, u64)| {
            (skipped + (first - 1).saturating_sub(reached), reached.max(last))
        };
        self.ranges().into_iter().fold((0, 0), count).0
    }

    pub(crate) fn has_cuts(&self) -> bool {
        !self.cut_tips.is_empty()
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
    /// it leads to a tip that is only across a gap.
    pub(crate) fn inside(&self, cut: &[Tip], entry: Tip, branch: Option<BranchNo>) -> bool {
        cut.iter().any(|tip| match self.cut_tips.get(tip).copied().flatten() {
            Some(end) => self.leads_to((branch, entry.seq), (end, tip.seq)),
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
            branch
                .parent
                .or(branch.gap.and_then(|gap| gap.joined))
                .map(|parent| (parent, branch.first - 1))
        })
    }

    /// Whether one entry is another, or in its past. Each is given by its branch and its sequence number.
    fn leads_to(&self, (branch, seq): (Option<BranchNo>, u64), mut end: (BranchNo, u64)) -> bool {
        loop {
            if let Some(last) = branch.and_then(|branch| self.last_on(branch, end.0, end.1)) {
                return seq <= last;
            }
            let root = &self.branches[self.shortcuts[end.0].root];
            match root.gap {
                Some(Gap { joined: Some(below), .. }) => end = (below, root.first - 1),
                gap => return gap.is_some() && seq < root.first,
            }
        }
    }

    /// The first and last sequence number of each branch, in order.
    fn ranges(&self) -> Vec<(u64, u64)> {
        let mut ranges = Vec::from_iter(self.branches.iter().map(|it| (it.first, it.tip.seq)));
        ranges.sort_unstable();
        ranges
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
                true => {
                    Shortcut { to: second.to, length: 1 + first.length + second.length, ..first }
                }
                false => Shortcut { to: parent, length: 1, ..first },
            })
        });
        if let Some(Gap { prev, since, joined }) = branch.gap {
            let end = Tip { seq: branch.first - 1, id: prev };
            _ = if joined.is_some() {
                self.joined.insert(end)
            } else {
                self.open_gaps.insert((end, number))
            };
            self.named.extend(since);
            self.gaps += 1;
        }
        self.shortcuts.push(shortcut.unwrap_or(Shortcut { to: number, length: 0, root: number }))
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
            let tip = Tip { seq: first + 1, id: EntryId::from_bytes(rng.random()) };
            let end = log.push(Branch {
                parent,
                first,
                tip,
                clock: 0,
                has_payload: true,
                gap: None,
                expiry: None,
            });
            let walked: HashMap<_, _> = log.ancestry(end, tip.seq).collect();
            for branch in log.branches.numbers() {
                assert_eq!(log.last_on(branch, end, tip.seq), walked.get(&branch).copied());
            }
        }
    }
}
