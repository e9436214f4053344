//! The graph of a group's membership entries, which says in constant time whether one entry is in
//! the past of another.
//!
//! Each entry is placed on a *chain*, on which every entry is in the past of the next. An entry
//! also records how far along each other chain its past reaches, as a vector clock does.
//!
//! ```text
//! chain 0:  0 <- 1 <- 2 <- 4      Entries 2 and 3 are concurrent, so 3 starts chain 1.
//! chain 1:       └─── 3 <──┘      Entry 4 merges them. It stays on chain 0, and records
//!                                 that its past reaches entry 3 on chain 1.
//! ```
//!
//! There are about as many chains as the greatest number of concurrent writers. An entry that
//! merges nothing shares its record with its parent, so a history with no concurrency needs only
//! one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{DeviceIndex, IndexVec, Position, sorted_set};

#[derive(Default)]
pub(crate) struct History {
    nodes: IndexVec<Position, Node>,
    positions: HashMap<EntryId, Position>,
    /// The entries of each chain, in order.
    chains: Vec<Vec<Position>>,
    tips: BTreeSet<Position>,
    /// The tips of each author's own log: more than one if it has forked.
    logs: HashMap<DeviceIndex, Vec<Position>>,
}

pub(crate) struct Node {
    pub(crate) id: EntryId,
    pub(crate) author: DeviceIndex,
    pub(crate) seq: u64,
    pub(crate) depth: u32,
    chain: usize,
    /// For each other chain, one more than the last position on it that is in this entry's past.
    reach: Arc<[u32]>,
}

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

    pub(crate) fn log_tips(&self, author: DeviceIndex) -> &[Position] {
        self.logs.get(&author).map_or(&[], Vec::as_slice)
    }

    /// Whether `earlier` is in the past of `later`.
    pub(crate) fn precedes(&self, earlier: Position, later: Position) -> bool {
        let chain = self.nodes[earlier].chain;
        let node = &self.nodes[later];
        earlier < later
            && (chain == node.chain
                || node.reach.get(chain).is_some_and(|&to| earlier.index() < to as usize))
    }

    /// Whether `earlier` is one of `entries`, or in the past of one.
    pub(crate) fn leads_to(&self, earlier: Position, entries: &[Position]) -> bool {
        entries.iter().any(|&later| earlier == later || self.precedes(earlier, later))
    }

    /// The entries that are neither among `entries` nor in their past, in ascending order. The cost
    /// grows with the size of the result, and not with that of the history.
    pub(crate) fn beyond(&self, entries: &[Position]) -> Vec<Position> {
        let reach = self.reach(entries).into_iter().chain(std::iter::repeat(0));
        let ends = self.chains.iter().zip(reach).flat_map(|(chain, to)| {
            &chain[chain.partition_point(|&at| at.index() < to as usize)..]
        });
        sorted_set(ends.copied())
    }

    /// The lowest position that is not in the past of the entry `by`. It is `by` itself if that
    /// entry follows all earlier ones.
    pub(crate) fn first_unseen(&self, by: Position) -> Position {
        let unseen = self.chains.iter().filter_map(|chain| {
            chain.get(chain.partition_point(|&at| self.precedes(at, by))).copied()
        });
        unseen.min().unwrap_or(by)
    }

    /// Reduces some entries to those that are not in the past of another of them, latest first.
    pub(crate) fn frontier(&self, entries: impl Iterator<Item = Position>) -> Vec<Position> {
        let mut frontier = Vec::new();
        for at in sorted_set(entries).into_iter().rev() {
            if !self.leads_to(at, &frontier) {
                frontier.push(at);
            }
        }
        frontier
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
        let (chain, reach) = self.choose_chain(parents);
        match self.chains.get_mut(chain) {
            Some(chain) => chain.push(at),
            None => self.chains.push(vec![at]),
        }
        let depth = 1 + parents.iter().map(|&parent| self.nodes[parent].depth).max().unwrap_or(0);
        self.nodes.push(Node { id: tip.id, author, seq: tip.seq, depth, chain, reach });
        self.positions.insert(tip.id, at);
        for parent in parents {
            self.tips.remove(parent);
        }
        self.tips.insert(at);

        let log = self.logs.entry(author).or_default();
        let branches = log.len();
        log.retain(|&tip| Some(tip) != prev);
        log.push(at);
        (at, branches > 0 && log.len() > branches)
    }

    /// Chooses the chain of a new entry, and computes how far its past reaches. It extends a chain
    /// whose last entry is in its past, if there is one, and otherwise starts a new chain.
    fn choose_chain(&self, parents: &[Position]) -> (usize, Arc<[u32]>) {
        let Some(&latest) = parents.iter().max() else {
            return (self.chains.len(), Arc::default());
        };
        let node = &self.nodes[latest];
        let merges = |&parent: &Position| !self.leads_to(parent, &[latest]);
        if self.chains[node.chain].last() == Some(&latest) && !parents.iter().any(merges) {
            return (node.chain, node.reach.clone());
        }
        let reach = self.reach(parents);
        let extendable = reach
            .iter()
            .zip(&self.chains)
            .position(|(&to, chain)| chain.last() < Some(&Position::new(to as usize)));
        (extendable.unwrap_or(self.chains.len()), reach.into())
    }

    /// How far along each chain some entries and their past reach.
    fn reach(&self, entries: &[Position]) -> Vec<u32> {
        let mut reach: Vec<u32> = Vec::new();
        for &at in entries {
            let node = &self.nodes[at];
            reach.resize(reach.len().max(node.reach.len()).max(node.chain + 1), 0);
            for (to, &from) in reach.iter_mut().zip(node.reach.iter()) {
                *to = from.max(*to);
            }
            reach[node.chain] = reach[node.chain].max(at.index() as u32 + 1);
        }
        reach
    }
}
