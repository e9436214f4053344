//! Which epochs are safe to write in, and which one is preferred.
//!
//! An epoch is the period in which a group uses one key. It is *safe* if three things hold:
//!
//! - Its `epoch-init` has in its past an entry that ended each seat that is not live.
//! - Its author, and everyone to whom its key was handed, is a member.
//! - Every member is *entitled* to it. With shared history all members are. Otherwise only those
//!   are whose seat was given before the epoch began.
//!
//! For example, when Alice excludes Carol, every existing epoch becomes unsafe, and nobody writes
//! until some member starts a new one. The *candidates* are the safe epochs that no later epoch
//! follows. Of those, the one that the fewest members lack is *preferred*.

mod served;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::crypto::Commitment;
use crate::history::History;
use crate::id::EntryId;
use crate::index::{DeviceIndex, DeviceSet, EpochNo, IndexVec, Position, sorted_set};
use crate::roster::{Change, Roster};

#[derive(Default)]
pub(crate) struct Epochs {
    all: IndexVec<EpochNo, Epoch>,
    numbers: HashMap<Position, EpochNo>,
    /// The epochs that are in the past of no other epoch.
    tips: Vec<EpochNo>,
    /// The epochs that have an ender of every ended seat in their past.
    up_to_date: BTreeSet<EpochNo>,
    /// For each epoch and sealer, the devices that have rejected that sealer's copy of the key.
    rejections: BTreeMap<(EpochNo, DeviceIndex), DeviceSet>,
    /// The epochs whose key has not been handed to everyone who is entitled to it. This is kept
    /// only if history is not shared.
    incomplete: BTreeSet<EpochNo>,
}

pub(crate) struct Epoch {
    pub(crate) entry: Position,
    pub(crate) author: DeviceIndex,
    pub(crate) prev: Option<EntryId>,
    pub(crate) commitment: Commitment,
    /// The earlier epochs whose keys its `epoch-init` carries, encrypted under its own key.
    pub(crate) wrapped: Vec<EpochNo>,
    /// The later epochs that wrap its key.
    pub(crate) wrapped_by: Vec<EpochNo>,
    /// For each author of a `re-add` of this epoch, the devices that it has listed.
    pub(crate) listed_by: BTreeMap<DeviceIndex, DeviceSet>,
    /// The author, and everyone whom a re-add lists.
    pub(crate) recipients: DeviceSet,
    /// The recipients, except those that have rejected the key from everyone who listed them.
    holders: DeviceSet,
    /// The members that are entitled to it, or `None` if history is shared, in which case all are.
    entitled: Option<DeviceSet>,
}

impl Epoch {
    pub(crate) fn new(
        entry: Position,
        author: DeviceIndex,
        prev: Option<EntryId>,
        commitment: Commitment,
        wrapped: Vec<EpochNo>,
    ) -> Self {
        let recipients = DeviceSet::from_iter([author]);
        let holders = recipients.clone();
        Self {
            entry,
            author,
            prev,
            commitment,
            wrapped,
            wrapped_by: Vec::new(),
            listed_by: BTreeMap::new(),
            recipients,
            holders,
            entitled: None,
        }
    }

    pub(crate) fn entitled<'a>(&'a self, roster: &'a Roster) -> &'a DeviceSet {
        self.entitled.as_ref().unwrap_or(roster.members())
    }

    fn entitles(&self, history: &History, roster: &Roster, device: DeviceIndex) -> bool {
        roster.live_seats(device).any(|seat| history.precedes(seat.entry, self.entry))
    }
}

impl Epochs {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// All epochs, in the order in which they were applied.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Epoch> {
        self.all.iter()
    }

    pub(crate) fn get(&self, epoch: EpochNo) -> &Epoch {
        &self.all[epoch]
    }

    pub(crate) fn number(&self, entry: Position) -> Option<EpochNo> {
        self.numbers.get(&entry).copied()
    }

    pub(crate) fn tips(&self) -> &[EpochNo] {
        &self.tips
    }

    pub(crate) fn has_rejected(
        &self,
        device: DeviceIndex,
        epoch: EpochNo,
        sealer: DeviceIndex,
    ) -> bool {
        self.rejections.get(&(epoch, sealer)).is_some_and(|by| by.contains(device))
    }

    /// The safe epochs, tips or not.
    pub(crate) fn safe<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = EpochNo> + 'a {
        self.up_to_date.iter().copied().filter(|&epoch| self.is_safe(roster, epoch))
    }

    pub(crate) fn is_safe(&self, roster: &Roster, number: EpochNo) -> bool {
        let epoch = &self.all[number];
        let members = roster.members();
        self.up_to_date.contains(&number)
            && epoch.recipients.is_subset(members)
            && members.is_subset(epoch.entitled(roster))
    }

    /// The safe tips, ordered by how many members are missing from them, and then by id.
    pub(crate) fn candidates(&self, history: &History, roster: &Roster) -> Vec<EpochNo> {
        let mut safe: Vec<_> =
            self.tips.iter().copied().filter(|&number| self.is_safe(roster, number)).collect();
        safe.sort_by_cached_key(|&number| {
            (self.missing_count(roster, number), history.node(self.all[number].entry).id)
        });
        safe
    }

    /// Records an `epoch-init` that has just been added to the history.
    pub(crate) fn insert(
        &mut self,
        history: &History,
        roster: &Roster,
        mut epoch: Epoch,
        shared: bool,
    ) {
        let number = self.all.next_number();
        let entry = epoch.entry;
        if !shared {
            let members = roster.members().iter();
            epoch.entitled =
                Some(members.filter(|&device| epoch.entitles(history, roster, device)).collect());
        }
        self.tips.retain(|&tip| !history.precedes(self.all[tip].entry, entry));
        self.tips.push(number);
        self.numbers.insert(entry, number);
        for &older in &epoch.wrapped {
            self.all[older].wrapped_by.push(number);
        }
        self.all.push(epoch);
        if self.knows_every_ended_seat(history, roster, number) {
            self.up_to_date.insert(number);
        }
        self.update_incomplete(number);
    }

    /// Brings safety and entitlement up to date with the roster.
    pub(crate) fn handle_roster_change(
        &mut self,
        history: &History,
        roster: &Roster,
        change: &Change,
    ) {
        if change.overturned {
            self.up_to_date.clear();
            for number in self.all.numbers() {
                if self.knows_every_ended_seat(history, roster, number) {
                    self.up_to_date.insert(number);
                }
            }
        } else if !change.ended.is_empty() {
            self.up_to_date.retain(|&number| {
                let known = |&seat| roster.seat(seat).ended_before(history, self.all[number].entry);
                change.ended.iter().all(known)
            });
        }
        if self.all.first().is_none_or(|epoch| epoch.entitled.is_none()) {
            return;
        }
        let mut touched = Vec::new();
        for &device in &change.devices {
            // An epoch that was applied before any of a device's seats never entitles that device.
            let Some(first) = roster.seats_of(device).next() else { continue };
            for number in self.all.numbers().rev() {
                let epoch = &mut self.all[number];
                if epoch.entry <= first.entry {
                    break;
                }
                let entitled = epoch.entitles(history, roster, device);
                if let Some(set) = &mut epoch.entitled {
                    set.set(device, entitled);
                }
                // The usual change takes an entitlement away, which cannot make an epoch
                // incomplete.
                if entitled || self.incomplete.contains(&number) {
                    touched.push(number);
                }
            }
        }
        sorted_set(touched).into_iter().for_each(|number| self.update_incomplete(number));
    }

    fn knows_every_ended_seat(&self, history: &History, roster: &Roster, epoch: EpochNo) -> bool {
        roster.ended_unknown_to(history, self.all[epoch].entry).next().is_none()
    }
}
