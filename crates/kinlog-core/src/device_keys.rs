//! Which key each device seals from, and is sealed to.
//!
//! At first that is its identity. A `device-key` publishes another. One that is a *reset* also *drops* all
//! the device's keys, except itself and those that have it in their past. A device's *current key* is its
//! newest that is not dropped.
//!
//! For example, Bob's laptop is copied, and he writes a reset. From then on nothing that is sealed to his
//! identity serves him, and no epoch is safe unless it follows the reset. If the copy writes a reset at
//! the same time, each drops the other, and Bob has no current key until he writes a third.
//!
//! An `admit` publishes the key that its request carries. Any reset of the device drops that key, and any
//! `device-key` of the device that is not in the past of the `admit` takes its place.

use std::collections::{BTreeMap, HashMap};

use crate::entry::DeviceKey;
use crate::history::History;
use crate::id::{EntryId, IdentityId};
use crate::index::{DeviceIndex, Position};
use crate::roster::Roster;
use crate::set::{DeviceSet, PositionSet};

#[derive(Default)]
pub(crate) struct DeviceKeys {
    published: HashMap<Position, Published>,
    /// The devices that have published a key.
    devices: HashMap<DeviceIndex, KeysOfDevice>,
    resets: PositionSet,
    /// The devices that have written a reset.
    without_identity: DeviceSet,
    /// Those of them that have no current key.
    keyless: DeviceSet,
}

/// One key of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) device: DeviceIndex,
    /// Its `device-key` or `admit`, unless it is the identity.
    pub(crate) entry: Option<Position>,
}

/// What a `device-key` or an `admit` has changed about a device.
#[derive(Clone, Copy)]
pub(crate) struct KeyChange {
    pub(crate) device: DeviceIndex,
    pub(crate) is_reset: bool,
    /// Its current key before and after.
    pub(crate) current: [Option<Key>; 2],
}

struct Published {
    device: DeviceIndex,
    public: IdentityId,
    is_dropped: bool,
    is_requested: bool,
}

#[derive(Default)]
struct KeysOfDevice {
    /// The published keys that are not dropped, by depth and id.
    live: BTreeMap<(u32, EntryId), Position>,
    resets: PositionSet,
    last_reset: Option<Position>,
    /// All its `device-key` entries.
    written: PositionSet,
    /// The `admit`s whose keys are not dropped.
    requested: Vec<Position>,
    /// The newest of those that have all its `device-key` entries in their past.
    last_request: Option<Position>,
}

impl Key {
    pub(crate) fn identity(device: DeviceIndex) -> Self {
        Self { device, entry: None }
    }
}

impl DeviceKeys {
    /// The key that an entry has published, if it is a `device-key`, or an `admit` with a key, and is not inert.
    pub(crate) fn at(&self, entry: Position) -> Option<Key> {
        Some(Key { device: self.published.get(&entry)?.device, entry: Some(entry) })
    }

    pub(crate) fn public(&self, roster: &Roster, key: Key) -> IdentityId {
        key.entry.map_or_else(|| roster.id(key.device), |entry| self.published[&entry].public)
    }

    pub(crate) fn current(&self, device: DeviceIndex) -> Option<Key> {
        let entry = match self.devices.get(&device) {
            Some(keys) => Some(keys.last_request.or(keys.live.values().next_back().copied())?),
            None => None,
        };
        Some(Key { device, entry })
    }

    /// The index by which a copy names a published key in its entry.
    pub(crate) fn index_in(&self, entry: Position) -> u32 {
        self.published[&entry].is_requested.into()
    }

    /// The entries of a device's published keys that are not dropped.
    pub(crate) fn published_by(&self, device: DeviceIndex) -> impl Iterator<Item = Position> {
        self.devices
            .get(&device)
            .into_iter()
            .flat_map(|keys| keys.live.values().chain(&keys.requested))
            .copied()
    }

    pub(crate) fn is_current(&self, key: Key) -> bool {
        self.current(key.device) == Some(key)
    }

    pub(crate) fn is_dropped(&self, key: Key) -> bool {
        match key.entry {
            Some(entry) => self.published[&entry].is_dropped,
            None => self.without_identity.contains(key.device),
        }
    }

    /// Whether a device's reset was applied after an entry. That has dropped whichever of its keys the entry
    /// names, since no key that was applied earlier can have the reset in its past.
    pub(crate) fn has_reset_since(&self, device: DeviceIndex, entry: Position) -> bool {
        self.devices.get(&device).is_some_and(|keys| keys.last_reset > Some(entry))
    }

    /// Every device's resets.
    pub(crate) fn resets(&self) -> &PositionSet {
        &self.resets
    }

    /// The devices whose identities are dropped.
    pub(crate) fn without_identity(&self) -> &DeviceSet {
        &self.without_identity
    }

    /// The devices that have no current key.
    pub(crate) fn keyless(&self) -> &DeviceSet {
        &self.keyless
    }

    /// Records a `device-key` that has just been added to the history.
    pub(crate) fn insert(&mut self, history: &History, at: Position, body: DeviceKey) -> KeyChange {
        let device = history.node(at).author;
        let before = self.current(device);
        let keys = self.devices.entry(device).or_default();
        let is_dropped = !keys.resets.is_subset(&history.past_of(at));
        if body.reset {
            let live = std::mem::take(&mut keys.live).into_values();
            for earlier in live.chain(std::mem::take(&mut keys.requested)) {
                self.published.entry(earlier).and_modify(|key| key.is_dropped = true);
            }
            keys.resets.insert(at);
            keys.last_reset = Some(at);
            self.resets.insert(at);
            self.without_identity.insert(device);
        }
        keys.live.extend((!is_dropped).then(|| (history.rank(at), at)));
        keys.written.insert(at);
        keys.last_request = None;
        self.keyless.set(device, keys.live.is_empty());
        let published = Published { device, public: body.key, is_dropped, is_requested: false };
        self.published.insert(at, published);
        KeyChange { device, is_reset: body.reset, current: [before, self.current(device)] }
    }

    /// Records the key in the request of an `admit` that has just been added to the history.
    pub(crate) fn insert_requested(
        &mut self,
        history: &History,
        at: Position,
        device: DeviceIndex,
        public: IdentityId,
    ) -> KeyChange {
        let before = self.current(device);
        let keys = self.devices.entry(device).or_default();
        let is_dropped = !keys.resets.is_empty();
        keys.requested.extend((!is_dropped).then_some(at));
        if !is_dropped && keys.written.is_subset(&history.past_of(at)) {
            let both = keys.last_request.into_iter().chain([at]);
            keys.last_request = both.max_by_key(|&admit| history.rank(admit));
        }
        self.published.insert(at, Published { device, public, is_dropped, is_requested: true });
        KeyChange { device, is_reset: false, current: [before, self.current(device)] }
    }
}
