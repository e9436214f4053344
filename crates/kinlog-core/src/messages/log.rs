//! One author's message log: its branches, and which of its entries are inside a cut.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::branch::{Branch, Gap, NewMessage};
use super::gaps::Gaps;
use super::index::{IndexError, MessageIndex};
use crate::entry::Tip;
use crate::index::{BranchNo, DeviceIndex, IndexVec};

#[derive(Default)]
pub(crate) struct MessageLog {
    pub(crate) branches: IndexVec<BranchNo, Branch>,
    shortcuts: IndexVec<BranchNo, Shortcut>,
    /// The branch that each tip ends.
    tips: BTreeMap<Tip, BranchNo>,
    /// The entries that cuts name, each with its branch once it has arrived.
    cut_tips: HashMap<Tip, Option<BranchNo>>,
    /// Each branch that has a parent, after that parent and the sequence number at which it forks.
    forks: BTreeSet<((BranchNo, u64), BranchNo)>,
    /// It is there from the first gap on.
    gaps: Option<Box<Gaps>>,
}

/// What a node asks about the gaps in one author's log, which may be empty.
#[derive(Clone, Copy)]
pub struct LogView<'a>(pub(crate) Option<&'a MessageLog>);

/// An entry that may be inside a cut.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) tip: Tip,
    /// It is `None` if the entry is not held.
    pub(crate) branch: Option<BranchNo>,
    pub(crate) expires: Option<u64>,
    /// Whether it is a message that was published as a member.
    pub(crate) is_ordinary: bool,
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

impl<'a> LogView<'a> {
    /// How many sequence numbers up to the highest have no entry.
    pub fn skipped(self) -> u64 {
        self.0.zip(self.gaps()).map_or(0, |(log, gaps)| log.height() - gaps.numbers())
    }

    /// Whether a gap is open that ends at this sequence number, or after it.
    pub fn has_gap_from(self, seq: u64) -> bool {
        self.gaps().is_some_and(|gaps| gaps.next_open(seq).is_some())
    }

    /// Whether an entry with this sequence number is held.
    pub(crate) fn holds(self, seq: u64) -> bool {
        self.gaps().map_or(seq <= self.0.map_or(0, MessageLog::height), |gaps| gaps.holds(seq))
    }

    /// Whether a branch has only stubs, and a later gap accounts for them.
    pub fn is_superseded(self, branch: &Branch) -> bool {
        self.gaps().is_some_and(|gaps| gaps.supersede(branch))
    }

    /// Whether a cut names an entry.
    pub fn is_cut_tip(self, entry: Tip) -> bool {
        self.0.is_some_and(|log| log.cut_tips.contains_key(&entry))
    }

    /// The other branches whose first entries follow an entry that is on this one.
    pub fn branching_from(
        self,
        entry: Tip,
        branch: BranchNo,
    ) -> impl Iterator<Item = BranchNo> + 'a {
        let point = (branch, entry.seq);
        let forks =
            self.0.into_iter().flat_map(move |log| log.forks.range((point, BranchNo::default())..));
        let forks = forks.take_while(move |(from, _)| *from == point).map(|&(_, fork)| fork);
        forks.chain(self.joined_to(entry))
    }

    /// Those of them that began after a gap, which the entry has filled.
    pub fn joined_to(self, entry: Tip) -> impl Iterator<Item = BranchNo> + 'a {
        self.gaps().into_iter().flat_map(move |gaps| gaps.joined_to(entry))
    }

    pub(crate) fn has_room_for_a_gap(self) -> bool {
        self.gaps().is_none_or(Gaps::has_room_for_another)
    }

    fn gaps(self) -> Option<&'a Gaps> {
        self.0?.gaps.as_deref()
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

    /// Adds an entry. Returns its branch, and whether that may have changed which others are inside a cut.
    pub(crate) fn insert(&mut self, entry: NewMessage) -> (BranchNo, bool) {
        let tip = entry.tip;
        let number = match entry.parent {
            Some(number) if self.branches[number].tip.seq + 1 == tip.seq => {
                self.tips.remove(&self.branches[number].tip);
                self.branches[number].extend(entry);
                self.gaps.iter_mut().for_each(|gaps| gaps.add_entries(tip.seq, tip.seq));
                number
            }
            _ => self.push(Branch::new(entry)),
        };
        self.tips.insert(tip, number);
        let is_cut_tip = self.cut_tips.get_mut(&tip).map(|branch| *branch = Some(number)).is_some();
        let is_named =
            self.gaps.as_mut().is_some_and(|gaps| gaps.connect(tip, number, &mut self.branches));
        let changes_gaps = is_named || (entry.prev.is_some() && entry.parent.is_none());
        (
            number,
            self.branches.len() > 1 && (is_cut_tip || (changes_gaps && !self.cut_tips.is_empty())),
        )
    }

    /// The tips that are announced, in the order of their branches.
    pub(crate) fn announced_tips(&self) -> Vec<Tip> {
        let is_hidden = |branch: &Branch| {
            self.gaps.as_ref().is_some_and(|gaps| {
                gaps.joined_to(branch.tip).next().is_some() || gaps.supersede(branch)
            })
        };
        self.branches.iter().filter(|branch| !is_hidden(branch)).map(|branch| branch.tip).collect()
    }

    pub(crate) fn view(&self) -> LogView<'_> {
        LogView(Some(self))
    }

    /// Whether it has ever had a gap.
    pub(crate) fn has_gaps(&self) -> bool {
        self.gaps.is_some()
    }

    /// Whether two of its entries have one sequence number.
    pub(crate) fn is_forked(&self) -> bool {
        self.gaps.as_ref().map_or(self.branches.len() > 1, |gaps| gaps.is_forked())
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

    /// Whether an entry is inside a cut.
    pub(crate) fn inside(&self, cut: &[Tip], entry: Candidate) -> bool {
        cut.iter().any(|&tip| match self.cut_tips.get(&tip).copied().flatten() {
            Some(end) => self.leads_to(entry, (end, tip.seq)),
            None if entry.tip == tip => true,
            // Until the tip arrives, every entry with a lower sequence number might lead to it. One that
            // lies in a gap may never arrive, so the entry after that gap stands in for it.
            None => {
                let gaps = self.gaps.as_ref().filter(|gaps| !gaps.holds(tip.seq));
                let after = gaps.and_then(|gaps| gaps.next_open(tip.seq));
                entry.tip.seq < tip.seq
                    && after.is_none_or(|it| self.leads_to(entry, (it, self.branches[it].first)))
            }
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

    /// Whether an entry is the one at a sequence number of a branch, or may be in its past.
    ///
    /// Whoever has been demoted can sign a new entry with a number that lies in a gap. So the number alone
    /// speaks only for an entry that expires with the gap, or for an ordinary message where nothing is linked.
    fn leads_to(&self, entry: Candidate, mut end: (BranchNo, u64)) -> bool {
        let seq = entry.tip.seq;
        loop {
            if let Some(last) = entry.branch.and_then(|branch| self.last_on(branch, end.0, end.1)) {
                return seq <= last;
            }
            let gap = self.branches[self.shortcuts[end.0].root].gap;
            end = match gap.filter(|gap| seq <= gap.end.seq) {
                None => return false,
                Some(Gap { joined: Some(below), end, .. }) => (below, end.seq),
                Some(Gap { expiry: Some(expiry), .. }) if seq > expiry.since_seq() => {
                    return entry.expires.is_some_and(|at| at <= expiry.at);
                }
                Some(Gap { expiry: Some(expiry), linked: Some(below), .. }) => {
                    (below, expiry.since_seq())
                }
                Some(_) => return entry.is_ordinary,
            };
        }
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
        self.forks.extend(branch.parent.map(|parent| ((parent, branch.first - 1), number)));
        let uncounted = if self.gaps.is_some() { number.index() } else { 0 };
        if self.gaps.is_some() || branch.gap.is_some() {
            let gaps = self.gaps.get_or_insert_default();
            (uncounted..=number.index())
                .map(BranchNo::new)
                .for_each(|it| gaps.add_branch(it, &self.branches[it]));
        }
        self.shortcuts.push(shortcut.unwrap_or(Shortcut { to: number, length: 0, root: number }))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::id::EntryId;

    #[test]
    fn shortcuts_find_what_a_walk_through_every_ancestor_finds() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut log = MessageLog::default();
        for number in 0..300_usize {
            let parent = number.checked_sub(rng.random_range(1..4)).map(BranchNo::new);
            let first = parent.map_or(1, |parent| log.branches[parent].first + 1);
            let tip = Tip { seq: first + 1, id: EntryId::from_bytes(rng.random()) };
            let new = NewMessage {
                tip,
                prev: None,
                parent,
                clock: 0,
                has_payload: true,
                expiry: None,
                linked: None,
            };
            let mut branch = Branch::new(new);
            branch.first = first;
            let end = log.push(branch);
            let walked: HashMap<_, _> = log.ancestry(end, tip.seq).collect();
            for branch in log.branches.numbers() {
                assert_eq!(log.last_on(branch, end, tip.seq), walked.get(&branch).copied());
            }
        }
    }
}
