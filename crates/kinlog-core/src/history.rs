//! The graph of a group's membership entries, which answers "is in the past of" in constant time.
//!
//! Entries are laid on *chains*, each entry on a chain being in the past of the next. An entry
//! records how far along each other chain its past reaches. There are about as many chains as there
//! were concurrent writers at the worst moment, and an entry that merges nothing shares that record
//! with its parent.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{DeviceIndex, IndexVec, Position};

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
        let (chain, node) = (self.nodes[earlier].chain, &self.nodes[later]);
        earlier < later
            && (chain == node.chain
                || node.reach.get(chain).is_some_and(|&to| earlier.index() < to as usize))
    }

    /// Whether `earlier` is one of `entries`, or in the past of one.
    pub(crate) fn leads_to(&self, earlier: Position, entries: &[Position]) -> bool {
        entries.iter().any(|&later| earlier == later || self.precedes(earlier, later))
    }

    /// The entries that lead to none of `entries`, in order. It costs no more than its result.
    pub(crate) fn beyond(&self, entries: &[Position]) -> Vec<Position> {
        let reach = self.reach(entries).into_iter().chain(std::iter::repeat(0));
        let ends = self.chains.iter().zip(reach).flat_map(|(chain, to)| {
            &chain[chain.partition_point(|&at| at.index() < to as usize)..]
        });
        let mut beyond: Vec<Position> = ends.copied().collect();
        beyond.sort_unstable();
        beyond
    }

    /// The first position that is not in an entry's past. It is the entry's own, at most.
    pub(crate) fn first_unseen(&self, by: Position) -> Position {
        let unseen = self.chains.iter().filter_map(|chain| {
            chain.get(chain.partition_point(|&at| self.precedes(at, by))).copied()
        });
        unseen.min().unwrap_or(by)
    }

    /// Those of some entries that are in the past of no other of them, latest first.
    pub(crate) fn frontier(&self, entries: impl Iterator<Item = Position>) -> Vec<Position> {
        let mut frontier = Vec::new();
        for at in entries.collect::<BTreeSet<_>>().into_iter().rev() {
            if !self.leads_to(at, &frontier) {
                frontier.push(at);
            }
        }
        frontier
    }

    /// Adds an entry whose `parents` include its previous one. Says whether that forks its log.
    pub(crate) fn insert(
        &mut self,
        tip: Tip,
        author: DeviceIndex,
        prev: Option<Position>,
        parents: &[Position],
    ) -> (Position, bool) {
        let at = self.nodes.next_number();
        let (chain, reach) = self.lay(parents);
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

    /// Chooses the chain of a new entry, and works out how far its past reaches.
    fn lay(&self, parents: &[Position]) -> (usize, Arc<[u32]>) {
        let Some(&latest) = parents.iter().max() else {
            return (self.chains.len(), Arc::default());
        };
        let node = &self.nodes[latest];
        let merges = |&parent: &Position| !self.leads_to(parent, &[latest]);
        if self.chains[node.chain].last() == Some(&latest) && !parents.iter().any(merges) {
            return (node.chain, node.reach.clone());
        }
        let reach = self.reach(parents);
        let ended = reach
            .iter()
            .zip(&self.chains)
            .position(|(&to, chain)| chain.last() < Some(&Position::new(to as usize)));
        (ended.unwrap_or(self.chains.len()), reach.into())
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
