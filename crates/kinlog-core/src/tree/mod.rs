//! The key tree: which devices are under each node, and which nodes a writer may use.
//!
//! A *node* is a key pair whose secret is sealed to a few recipients, which are device keys or earlier
//! nodes. It never changes, so trees that members build at the same time simply lie side by side.
//!
//! ```text
//!         R            Once c is excluded, Q and R are *retired*, because c knows their secrets. So is
//!     P       Q        every node that c has made. The new epoch is handed to P and to d, or to a new
//!   a   b   c   d      node over those two.
//! ```
//!
//! The nodes that are not retired, and are under no other such node, are the *roots*. [`cover`] chooses
//! among them, so an exclusion never looks at the rest of the tree.

mod cover;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

pub(crate) use cover::{Cover, Slot};
pub use cover::{NewNode, Shape, Target};
use smallvec::SmallVec;

use crate::device_keys::{DeviceKeys, Key, KeyChange};
use crate::id::IdentityId;
use crate::index::{DeviceIndex, EpochNo, IndexVec, NodeNo, Position};
use crate::set::DeviceSet;

type NodeList = SmallVec<[NodeNo; 2]>;

#[derive(Default)]
pub(crate) struct Tree {
    nodes: IndexVec<NodeNo, Node>,
    /// The numbers of each entry's nodes.
    entries: HashMap<Position, Range<usize>>,
    roots: BTreeSet<NodeNo>,
    /// By the number of each device, up to the last that a node names.
    devices: Vec<NodesOfDevice>,
    rejections: BTreeSet<(DeviceIndex, NodeNo)>,
    /// For each node that has any, the published keys that can open its copies.
    published: HashMap<NodeNo, PublishedKeys>,
}

struct PublishedKeys {
    from: Option<Position>,
    to: Vec<Position>,
}

/// A key to which a secret is sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recipient {
    Device(Key),
    Node(NodeNo),
}

/// Whom the secret that is sealed to some recipients reaches.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    /// The devices that have a key among the recipients, or are under one of them.
    pub(crate) under: DeviceSet,
    /// The authors of the recipients that are nodes, and of the nodes below. They can open those too.
    pub(crate) authors: DeviceSet,
    /// The devices with a key among the recipients that was not dropped when the entry was applied.
    direct: DeviceSet,
    pub(crate) nodes: Vec<NodeNo>,
}

pub(crate) struct Node {
    pub(crate) public: IdentityId,
    pub(crate) entry: Position,
    /// Its authors include this node's own.
    pub(crate) reach: Reach,
    /// Those under it that have a way up from a key that is not dropped, through nodes that they have
    /// not rejected.
    serves: DeviceSet,
    /// One more than the greatest among its recipients, where a device has 0.
    height: u32,
    parents: NodeList,
    /// How many of its parents are not retired, or `None` once it is retired itself.
    parents_in_use: Option<u32>,
    /// The epochs that have been handed to it.
    epochs: Vec<EpochNo>,
}

/// Each list is emptied when it is used, so that a change visits a node only once.
#[derive(Clone, Default)]
struct NodesOfDevice {
    /// The nodes that it has made or is a recipient of, unless they were retired from the start.
    knows: NodeList,
    /// The nodes that it is a recipient of, by a key that is not dropped.
    receives: NodeList,
}

/// Queries.
impl Tree {
    pub(crate) fn get(&self, node: NodeNo) -> &Node {
        &self.nodes[node]
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The numbers of an entry's nodes, if it is a `tree-nodes` and is not inert.
    pub(crate) fn of_entry(&self, entry: Position) -> Option<Range<usize>> {
        self.entries.get(&entry).cloned()
    }

    /// A node's entry, and its index there.
    pub(crate) fn place(&self, node: NodeNo) -> (Position, u32) {
        let entry = self.nodes[node].entry;
        (entry, (node.index() - self.entries[&entry].start) as u32)
    }

    pub(crate) fn has_rejected(&self, device: DeviceIndex, node: NodeNo) -> bool {
        self.rejections.contains(&(device, node))
    }

    pub(crate) fn rejected_by(&self, device: DeviceIndex) -> impl Iterator<Item = NodeNo> {
        let all = (device, NodeNo::default())..(device, self.nodes.next_number());
        self.rejections.range(all).map(|&(_, node)| node)
    }

    /// The published keys among a node's recipients.
    pub(crate) fn published_recipients(&self, node: NodeNo) -> &[Position] {
        self.published.get(&node).map_or(&[], |keys| &keys.to)
    }

    /// The published keys of one device that are among some recipients, or know one that is a node.
    pub(crate) fn keys_knowing(
        &self,
        keys: &DeviceKeys,
        device: DeviceIndex,
        recipients: &[Recipient],
    ) -> Vec<Key> {
        let (mut found, mut next, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for &recipient in recipients {
            match recipient {
                Recipient::Device(key) => found.extend(key.entry),
                Recipient::Node(node) => next.push(node),
            }
        }
        while let Some(node) = next.pop() {
            let Reach { under, authors, nodes, .. } = &self.nodes[node].reach;
            if (under.contains(device) || authors.contains(device)) && seen.insert(node) {
                let published = self.published.get(&node).into_iter();
                found.extend(published.flat_map(|it| it.to.iter().chain(&it.from)));
                next.extend(nodes);
            }
        }
        found.into_iter().filter_map(|at| keys.at(at)).filter(|key| key.device == device).collect()
    }

    pub(crate) fn reach(&self, keys: &DeviceKeys, recipients: &[Recipient]) -> Reach {
        let mut reach = Reach::default();
        let mut dropped = DeviceSet::default();
        for &recipient in recipients {
            match recipient {
                Recipient::Device(key) if keys.is_dropped(key) => dropped.insert(key.device),
                Recipient::Device(key) => reach.direct.insert(key.device),
                Recipient::Node(node) => reach.nodes.push(node),
            }
        }
        reach.under = reach.direct.union(&dropped);
        for &node in &reach.nodes {
            reach.under.union_with(&self.nodes[node].reach.under);
            reach.authors.union_with(&self.nodes[node].reach.authors);
        }
        reach
    }

    /// The devices that are served by what is sealed in the entry that has just been applied.
    pub(crate) fn served(&self, reach: &Reach) -> DeviceSet {
        let below = reach.nodes.iter().map(|&node| &self.nodes[node].serves);
        let served = below.fold(reach.direct.clone(), |served, more| served.union(more));
        // The two sets are usually equal, and then share their memory.
        if reach.under.is_subset(&served) { reach.under.clone() } else { served }
    }

    /// Whether what an earlier `entry` has sealed still serves a device.
    pub(crate) fn serves(
        &self,
        keys: &DeviceKeys,
        (entry, reach): (Position, &Reach),
        device: DeviceIndex,
    ) -> bool {
        (reach.direct.contains(device) && !keys.has_reset_since(device, entry))
            || reach.nodes.iter().any(|&node| self.nodes[node].serves.contains(device))
    }
}

/// Changes.
impl Tree {
    /// Records the nodes of an entry, which `author` has sealed from that key.
    pub(crate) fn insert(
        &mut self,
        keys: &DeviceKeys,
        members: &DeviceSet,
        (entry, author): (Position, Key),
        nodes: &[(IdentityId, Vec<Recipient>)],
    ) {
        self.entries.insert(entry, self.len()..self.len() + nodes.len());
        let authors = DeviceSet::from_iter([author.device]);
        for (public, recipients) in nodes {
            let number = self.nodes.next_number();
            let mut reach = self.reach(keys, recipients);
            reach.authors.union_with(&authors);
            let is_usable = |&recipient: &Recipient| match recipient {
                Recipient::Device(key) => keys.is_current(key) && members.contains(key.device),
                Recipient::Node(node) => self.nodes[node].parents_in_use.is_some(),
            };
            let is_usable = recipients.iter().chain([&Recipient::Device(author)]).all(is_usable);
            if is_usable {
                self.roots.insert(number);
                self.device_mut(author.device).knows.push(number);
            }
            for device in reach.direct.iter() {
                self.device_mut(device).receives.push(number);
                self.device_mut(device).knows.extend(is_usable.then_some(number));
            }
            for &child in &reach.nodes {
                self.nodes[child].parents.push(number);
                self.count_parent(child, i32::from(is_usable));
            }
            let to = Vec::from_iter(recipients.iter().filter_map(|recipient| match recipient {
                Recipient::Device(key) => key.entry,
                Recipient::Node(_) => None,
            }));
            if author.entry.is_some() || !to.is_empty() {
                self.published.insert(number, PublishedKeys { from: author.entry, to });
            }
            let below = reach.nodes.iter().map(|&child| self.nodes[child].height).max();
            self.nodes.push(Node {
                public: *public,
                entry,
                serves: self.served(&reach),
                reach,
                height: 1 + below.unwrap_or(0),
                parents: NodeList::new(),
                parents_in_use: is_usable.then_some(0),
                epochs: Vec::new(),
            });
        }
    }

    /// Records that an epoch has been handed to some nodes.
    pub(crate) fn hand(&mut self, epoch: EpochNo, reach: &Reach) {
        reach.nodes.iter().for_each(|&node| self.nodes[node].epochs.push(epoch));
    }

    /// Retires the nodes that a device knows. They stay retired even if it becomes a member again, which
    /// costs a few new nodes, and saves looking for them.
    pub(crate) fn retire_known_to(&mut self, device: DeviceIndex) {
        let known = self.devices.get_mut(device.index()).map(|it| std::mem::take(&mut it.knows));
        self.retire(known.unwrap_or_default().into_vec());
    }

    pub(crate) fn handle_key_change(&mut self, keys: &DeviceKeys, change: KeyChange) {
        if change.current[0] != change.current[1] {
            self.retire_known_to(change.device);
        }
        if let Some(nodes) = self.devices.get_mut(change.device.index()).filter(|_| change.is_reset)
        {
            let lowest = std::mem::take(&mut nodes.receives).into_vec();
            self.stop_serving(keys, change.device, lowest);
        }
    }

    /// Records a `reject-node`. Returns the epochs that may no longer be served to its author.
    pub(crate) fn reject(
        &mut self,
        keys: &DeviceKeys,
        device: DeviceIndex,
        node: NodeNo,
    ) -> Vec<EpochNo> {
        if !self.nodes[node].reach.under.contains(device) {
            return Vec::new();
        }
        self.rejections.insert((device, node));
        self.retire(vec![node]);
        let changed = self.stop_serving(keys, device, vec![node]);
        changed.into_iter().flat_map(|node| &self.nodes[node].epochs).copied().collect()
    }

    /// Retires some nodes, and all above them.
    fn retire(&mut self, mut next: Vec<NodeNo>) {
        while let Some(number) = next.pop() {
            if self.nodes[number].parents_in_use.take().is_some() {
                self.roots.remove(&number);
                next.extend(&self.nodes[number].parents);
                for child in self.nodes[number].reach.nodes.clone() {
                    self.count_parent(child, -1);
                }
            }
        }
    }

    fn count_parent(&mut self, node: NodeNo, step: i32) {
        if let Some(count) = &mut self.nodes[node].parents_in_use {
            *count = count.strict_add_signed(step);
            _ = if *count == 0 { self.roots.insert(node) } else { self.roots.remove(&node) };
        }
    }

    /// Looks again at whether some nodes, and those above, serve a device. Returns those that have ceased to.
    fn stop_serving(
        &mut self,
        keys: &DeviceKeys,
        device: DeviceIndex,
        mut next: Vec<NodeNo>,
    ) -> Vec<NodeNo> {
        let mut changed = Vec::new();
        while let Some(number) = next.pop() {
            let node = &self.nodes[number];
            let has_way_up = !self.has_rejected(device, number)
                && self.serves(keys, (node.entry, &node.reach), device);
            if node.serves.contains(device) && !has_way_up {
                next.extend(&node.parents);
                self.nodes[number].serves.set(device, false);
                changed.push(number);
            }
        }
        changed
    }

    fn device_mut(&mut self, device: DeviceIndex) -> &mut NodesOfDevice {
        if self.devices.len() <= device.index() {
            self.devices.resize(device.index() + 1, NodesOfDevice::default());
        }
        &mut self.devices[device.index()]
    }
}

impl Reach {
    /// That of a plain `re-add`, which is sealed to these devices' identities.
    pub(crate) fn of_identities(keys: &DeviceKeys, under: DeviceSet) -> Self {
        Self { direct: under.without(keys.without_identity()), under, ..Self::default() }
    }

    /// Every device that can open the secret.
    pub(crate) fn knowers(&self) -> DeviceSet {
        self.under.union(&self.authors)
    }

    fn is_known_only_to(&self, devices: &DeviceSet) -> bool {
        self.under.is_subset(devices) && self.authors.is_subset(devices)
    }
}
