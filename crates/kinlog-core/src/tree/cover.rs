//! Chooses the nodes through which a writer reaches some devices, and the new nodes that join those.
//!
//! Any choice of usable nodes is valid, so none of this is a rule on which peers must agree. For example,
//! with a fan-out of 8, excluding one of 512 devices leaves 7 devices under no node, 7 roots of 8 devices
//! and 7 roots of 64. One new node joins the devices, and another joins that with the small roots. The
//! `re-add` then lists 8 nodes.

use std::collections::{BTreeMap, BinaryHeap, HashSet};

use super::Tree;
use crate::index::{DeviceIndex, NodeNo};
use crate::limits;
use crate::set::DeviceSet;

/// How many nodes a writer considers for each device that is entitled to the epoch. An honest tree has fewer
/// than one.
const NODES_PER_DEVICE: usize = 4;

/// How a writer lays out the entries that hand over a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The most recipients of one `re-add`. A `tree-nodes` has at most half as many nodes.
    pub readd_size: usize,
    /// The most recipients of a node, and of a `re-add` in a group that has a tree.
    pub fan_out: usize,
    /// A group has a tree if it has more members than this.
    pub tree_above: usize,
}

/// A device, by its current key, or a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target(pub(crate) Slot);

/// The recipients of a node that is to be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewNode(pub(crate) Vec<Slot>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Device(DeviceIndex),
    Node(NodeNo),
    /// The node at this index of the entry that is being written.
    New(usize),
}

/// Nodes and devices that reach some devices between them, by their heights. Each comes with its first
/// device, since joining neighbours lets the sets of devices share their memory.
pub(crate) struct Cover(BTreeMap<u32, Vec<(DeviceIndex, Slot)>>);

impl Default for Shape {
    fn default() -> Self {
        Self { readd_size: limits::READD_MEMBERS, fan_out: 8, tree_above: 32 }
    }
}

impl Shape {
    /// A shape that gives a tree to every group that does not fit under one node.
    pub fn with_fan_out(self, fan_out: usize) -> Self {
        Self { fan_out, tree_above: fan_out, ..self }
    }

    /// The same shape, within the limits of the format.
    pub(crate) fn clamped(self) -> Self {
        let readd_size = self.readd_size.clamp(1, limits::READD_MEMBERS);
        Self { readd_size, fan_out: self.fan_out.clamp(2, limits::READD_MEMBERS), ..self }
    }
}

impl Target {
    /// A device, which must have a current key.
    pub fn device(device: DeviceIndex) -> Self {
        Self(Slot::Device(device))
    }
}

impl Cover {
    /// Reaches the `wanted` devices through nodes that only `entitled` ones know. It takes whichever node
    /// reaches the most that are left, so of two trees over the same devices it uses one.
    pub(crate) fn choose(tree: &Tree, wanted: &DeviceSet, entitled: &DeviceSet) -> Self {
        let mut cover = Self(BTreeMap::new());
        let mut left = wanted.clone();
        let mut seen = HashSet::new();
        // Each node is queued with how many it reached when that was last counted, which can only fall.
        let gain = |node: NodeNo, left: &DeviceSet| tree.get(node).reach.under.count_shared(left);
        // A member can make any number of nodes, and the cost must not grow with that. So this takes only the
        // newest roots, which include those that the writer has just made, and looks below only so many.
        let most = NODES_PER_DEVICE * entitled.len();
        let roots = tree.roots.iter().rev().take(most);
        let mut queue = BinaryHeap::from_iter(roots.map(|&it| (gain(it, &left), it)));
        while let Some((counted @ 1.., number)) = queue.pop().filter(|_| !left.is_empty()) {
            let (node, now) = (tree.get(number), gain(number, &left));
            if now < counted {
                queue.push((now, number));
            } else if node.reach.is_known_only_to(entitled) {
                let first = node.reach.under.iter().next().expect("it reaches somebody");
                cover.0.entry(node.height).or_default().push((first, Slot::Node(number)));
                left.difference_with(&node.reach.under);
            } else if seen.len() < most {
                let children = node.reach.nodes.iter().filter(|&&child| seen.insert(child));
                queue.extend(children.map(|&child| (gain(child, &left), child)));
            }
        }
        if !left.is_empty() {
            cover.0.insert(0, left.iter().map(|device| (device, Slot::Device(device))).collect());
        }
        cover
    }

    pub(crate) fn targets(&self) -> Vec<Target> {
        self.0.values().flatten().map(|&(_, slot)| Target(slot)).collect()
    }

    /// The nodes that shrink the cover to `fan_out` parts, lowest first. Parts of equal height are joined,
    /// so an exclusion rebuilds the path that it has retired, and the tree keeps its balance.
    pub(crate) fn shrink(mut self, fan_out: usize) -> Vec<NewNode> {
        let mut nodes = Vec::new();
        while self.0.values().map(Vec::len).sum::<usize>() > fan_out {
            let (height, mut level) = self.0.pop_first().expect("it has parts");
            if level.len() == 1 {
                self.0.values_mut().next().expect("it has other parts").append(&mut level);
                continue;
            }
            level.sort_by_key(|&(first, _)| first);
            let groups = level.len().div_ceil(fan_out);
            let bound = |group: usize| group * level.len() / groups;
            for group in 0..groups {
                self.join(height, &level[bound(group)..bound(group + 1)], &mut nodes);
            }
        }
        nodes
    }

    /// The full nodes that can be made wherever more than `fan_out` parts have one height, lowest first.
    /// With these, a group that grows by one member at a time gets its tree bit by bit.
    pub(crate) fn grow(mut self, fan_out: usize) -> Vec<NewNode> {
        let mut nodes = Vec::new();
        while let Some((height, mut level)) = self.0.pop_first() {
            if level.len() > fan_out {
                level.sort_by_key(|&(first, _)| first);
                level.chunks_exact(fan_out).for_each(|parts| self.join(height, parts, &mut nodes));
            }
        }
        nodes
    }

    /// Puts a new node over some parts, one level higher. A lone part goes there itself.
    fn join(&mut self, height: u32, parts: &[(DeviceIndex, Slot)], nodes: &mut Vec<NewNode>) {
        let (first, mut slot) = parts[0];
        if parts.len() > 1 {
            slot = Slot::New(nodes.len());
            nodes.push(NewNode(parts.iter().map(|&(_, part)| part).collect()));
        }
        self.0.entry(height + 1).or_default().push((first, slot));
    }
}

impl NewNode {
    /// Divides nodes among entries of at most `size`. If they need several, this keeps only the lowest
    /// nodes, which name no other new one. The planner finds the rest again once those are written.
    pub(crate) fn into_entries(mut nodes: Vec<Self>, size: usize) -> Vec<Vec<Self>> {
        let names_new = |node: &Self| node.0.iter().any(|slot| matches!(slot, Slot::New(_)));
        if nodes.len() > size {
            nodes.retain(|node| !names_new(node));
        }
        nodes.chunks(size).map(<[Self]>::to_vec).collect()
    }
}
