//! Which devices have a key to which an expiring epoch may be sealed.
//!
//! That must be a published key, since an identity is never erased, and it must not be *stale*. For example,
//! Bob's key receives the epoch of 1 March, and his phone is then switched off. From April on nothing more is
//! sealed to that key, so whoever finds the phone reads a month of what followed, and no more.

use std::collections::{BTreeMap, HashMap};

use crate::index::{DeviceIndex, NodeNo, Position};
use crate::retention::Lifetime;
use crate::set::DeviceSet;
use crate::tree::{Recipient, Tree};

/// The *first use* of each published key: the earliest date at which it has received an expiring epoch.
#[derive(Default)]
pub(crate) struct KeyAges {
    first_uses: HashMap<Position, u64>,
    /// The same for nodes, so that a tree is walked only if that changes something.
    nodes: HashMap<NodeNo, u64>,
    /// The published keys that are current.
    current: HashMap<Position, DeviceIndex>,
    /// Their devices.
    with_published_key: DeviceSet,
    /// Those whose current keys have been used, by the first use.
    by_first_use: BTreeMap<u64, DeviceSet>,
}

impl KeyAges {
    pub(crate) fn first_use(&self, key: Position) -> Option<u64> {
        self.first_uses.get(&key).copied()
    }

    /// Those of some devices whose current keys may receive an epoch with this lifetime.
    pub(super) fn fit_among(&self, devices: &DeviceSet, lifetime: Lifetime) -> DeviceSet {
        let mut fit = devices.intersection(&self.with_published_key);
        let stale = self.by_first_use.range(..lifetime.stale_before());
        stale.for_each(|(_, stale)| fit.difference_with(stale));
        fit
    }

    /// Records which published key, if any, was a device's current one, and which is now.
    pub(super) fn replace(&mut self, device: DeviceIndex, [old, new]: [Option<Position>; 2]) {
        if let Some(old) = old {
            self.current.remove(&old);
            self.file(device, self.first_use(old), false);
        }
        if let Some(new) = new {
            self.current.insert(new, device);
            self.file(device, self.first_use(new), true);
        }
        self.with_published_key.set(device, new.is_some());
    }

    /// Records that an expiring epoch has been sealed to some keys and nodes.
    pub(super) fn receive(&mut self, tree: &Tree, recipients: &[Recipient], date: u64) {
        let mut nodes = Vec::new();
        for &recipient in recipients {
            match recipient {
                Recipient::Device(key) => key.entry.into_iter().for_each(|it| self.date(it, date)),
                Recipient::Node(node) => nodes.push(node),
            }
        }
        while let Some(node) = nodes.pop() {
            if self.nodes.get(&node).is_none_or(|&first| date < first) {
                self.nodes.insert(node, date);
                tree.published_recipients(node).iter().for_each(|&key| self.date(key, date));
                nodes.extend(&tree.get(node).reach.nodes);
            }
        }
    }

    fn date(&mut self, key: Position, date: u64) {
        let before = self.first_use(key);
        if before.is_none_or(|first| date < first) {
            self.first_uses.insert(key, date);
            if let Some(&device) = self.current.get(&key) {
                self.file(device, before, false);
                self.file(device, Some(date), true);
            }
        }
    }

    fn file(&mut self, device: DeviceIndex, first_use: Option<u64>, is_there: bool) {
        let Some(first_use) = first_use else { return };
        let devices = self.by_first_use.entry(first_use).or_default();
        devices.set(device, is_there);
        if devices.is_empty() {
            self.by_first_use.remove(&first_use);
        }
    }
}
