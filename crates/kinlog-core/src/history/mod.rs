//! The graph of a group's membership entries, which says quickly whether one entry is in the past
//! of another.
//!
//! Each entry records its past as a *run* of the positions just before its own, and a set of
//! earlier ones.
//!
//! ```text
//! 0 <- 1 <- 2 <────── 5      The past of 2 is the run 0 to 1. That of 3 is the set {0, 1}, and 4
//!      └─── 3 <- 4 <──┘      shares that set and adds the run 3. The past of 5 is the run 0 to 4.
//! ```
//!
//! An entry that follows all earlier ones needs no set, so a history with no concurrency has none.
//! The others' sets share most of their memory, however many branches there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{DeviceIndex, IndexVec, Position, sorted_set};
use crate::set::PositionSet;

#[derive(Default)]
pub(crate) struct History {
    nodes: IndexVec<Position, Node>,
    positions: HashMap<EntryId, Position>,
    /// The parents of all entries, one entry's after another's.
    parents: Vec<Position>,
    tips: BTreeSet<Position>,
    /// The tips of each author's own log: more than one if it has forked.
    logs: HashMap<DeviceIndex, BTreeMap<Tip, Position>>,
}

pub(crate) struct Node {
    pub(crate) id: EntryId,
    pub(crate) author: DeviceIndex,
    pub(crate) seq: u64,
    pub(crate) depth: u32,
    /// Where its parents are in [`History::parents`].
    parents: Range<usize>,
    /// Every entry from this one up to its own position is in its past.
    run_from: Position,
    /// The rest of its past.
    earlier: PositionSet,
}

/// Some membership entries, and all that is in their past.
#[derive(Clone, Debug)]
pub struct Past {
    /// Those that are not in the past of another, latest first.
    tips: Vec<Position>,
    /// What is in the past of the tips.
    before: PositionSet,
}

impl Past {
    pub(crate) fn tips(&self) -> &[Position] {
        &self.tips
    }

    pub(crate) fn contains(&self, at: Position) -> bool {
        self.before.contains(at) || self.tips.binary_search_by(|tip| at.cmp(tip)).is_ok()
    }
}

impl PartialEq for Past {
    fn eq(&self, other: &Self) -> bool {
        self.tips == other.tips
    }
}

impl Eq for Past {}

impl History {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The positions of all entries, in ascending order.
    pub(crate) fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        self.nodes.numbers()
    }

    pub(crate) fn position(&self, id: &EntryId) -> Option<Position> {
        self.positions.get(id).copied()
    }

    pub(crate) fn node(&self, at: Position) -> &Node {
        &self.nodes[at]
    }

    /// Orders entries the same way on every peer: by depth, then id.
    pub(crate) fn rank(&self, at: Position) -> (u32, EntryId) {
        (self.nodes[at].depth, self.nodes[at].id)
    }

    pub(crate) fn tip(&self, at: Position) -> Tip {
        Tip { seq: self.nodes[at].seq, id: self.nodes[at].id }
    }

    /// The entries that are in the past of no other.
    pub(crate) fn tips(&self) -> &BTreeSet<Position> {
        &self.tips
    }

    /// The entries on which an entry depends directly.
    pub(crate) fn parents(&self, at: Position) -> &[Position] {
        &self.parents[self.nodes[at].parents.clone()]
    }

    /// The tips of an author's log, in ascending order of sequence number and id.
    pub(crate) fn log_tips(
        &self,
        author: DeviceIndex,
    ) -> impl DoubleEndedIterator<Item = Position> {
        self.logs.get(&author).into_iter().flat_map(BTreeMap::values).copied()
    }

    /// Whether `earlier` is in the past of `later`.
    pub(crate) fn precedes(&self, earlier: Position, later: Position) -> bool {
        let node = &self.nodes[later];
        earlier < later && (node.run_from <= earlier || node.earlier.contains(earlier))
    }

    /// Whether `earlier` is one of `entries`, or in the past of one.
    pub(crate) fn leads_to(&self, earlier: Position, entries: &[Position]) -> bool {
        entries.iter().any(|&later| earlier == later || self.precedes(earlier, later))
    }

    /// Whether `test` holds for one of `entries` that is in the past of `later`.
    pub(crate) fn any_before(
        &self,
        entries: &PositionSet,
        later: Position,
        test: &mut dyn FnMut(Position) -> bool,
    ) -> bool {
        entries.any_shared(&self.past_of(later), test)
    }

    /// The past of one entry.
    pub(crate) fn past_of(&self, entry: Position) -> PositionSet {
        self.past([entry]).before
    }

    /// Some entries together with their past.
    pub(crate) fn past(&self, entries: impl IntoIterator<Item = Position>) -> Past {
        let mut past = Past { tips: Vec::new(), before: PositionSet::default() };
        for at in sorted_set(entries).into_iter().rev() {
            if !past.before.contains(at) {
                let node = &self.nodes[at];
                past.before.union_with(&node.earlier);
                past.before.insert_range(node.run_from..at);
                past.tips.push(at);
            }
        }
        past
    }

    /// The entries that are neither among `entries` nor in their past, in ascending order. The cost
    /// grows with their number and the size of the result, and not with that of the history.
    pub(crate) fn beyond(&self, entries: &[Position]) -> Vec<Position> {
        let past = self.past(entries.iter().copied());
        let mut beyond = past.before.absent(self.nodes.next_number(), usize::MAX);
        beyond.retain(|&at| !past.contains(at));
        beyond
    }

    /// The lowest position that is not in the past of the entry `by`. It is `by` itself if that
    /// entry follows all earlier ones.
    pub(crate) fn first_unseen(&self, by: Position) -> Position {
        let node = &self.nodes[by];
        node.earlier.absent(node.run_from, 1).pop().unwrap_or(by)
    }

    /// Those of some entries, which are in ascending order, that are not in the past of the entry `by`.
    pub(crate) fn unseen_among<'a>(
        &'a self,
        entries: &'a [Position],
        by: Position,
    ) -> impl Iterator<Item = Position> {
        let first = if entries.is_empty() { by } else { self.first_unseen(by) };
        let late = entries[entries.partition_point(|&at| at < first)..].iter().copied();
        late.filter(move |&at| !self.precedes(at, by))
    }

    /// Reduces some entries to those that are not in the past of another of them, latest first.
    pub(crate) fn frontier(&self, entries: impl Iterator<Item = Position>) -> Vec<Position> {
        self.past(entries).tips
    }

    /// Adds an entry. Its `parents` must include `prev`, the previous entry in its author's log.
    /// Returns its position, and whether it forks that log.
    pub(crate) fn insert(
        &mut self,
        tip: Tip,
        author: DeviceIndex,
        prev: Option<Position>,
        parents: &[Position],
    ) -> (Position, bool) {
        let at = self.nodes.next_number();
        for parent in parents {
            self.tips.remove(parent);
        }
        let (run_from, earlier) = self.past_of_next(parents);
        let depth = 1 + parents.iter().map(|&parent| self.nodes[parent].depth).max().unwrap_or(0);
        let first_parent = self.parents.len();
        self.parents.extend(parents);
        let parents = first_parent..self.parents.len();
        self.nodes.push(Node {
            id: tip.id,
            author,
            seq: tip.seq,
            depth,
            parents,
            run_from,
            earlier,
        });
        self.positions.insert(tip.id, at);
        self.tips.insert(at);

        let prev = prev.map(|prev| self.tip(prev));
        let log = self.logs.entry(author).or_default();
        let continues = log.is_empty() || prev.is_some_and(|prev| log.remove(&prev).is_some());
        log.insert(tip, at);
        (at, !continues)
    }

    /// The run and the set of the next entry, whose `parents` have just ceased to be tips.
    fn past_of_next(&self, parents: &[Position]) -> (Position, PositionSet) {
        if self.tips.is_empty() {
            return (Position::CREATE, PositionSet::default());
        }
        let last = Position::new(self.len() - 1);
        if parents.contains(&last) && parents.iter().all(|&parent| self.leads_to(parent, &[last])) {
            return (self.nodes[last].run_from, self.nodes[last].earlier.clone());
        }
        let Past { tips, mut before } = self.past(parents.iter().copied());
        tips.into_iter().for_each(|tip| before.insert(tip));
        (self.nodes.next_number(), before)
    }
}
