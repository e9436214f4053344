//! Which epochs are safe, who is served each, and which one is preferred.

mod served;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::crypto::Commitment;
use crate::history::History;
use crate::id::EntryId;
use crate::index::{DeviceIndex, DeviceSet, EpochNo, IndexVec, Position};
use crate::roster::{Change, Roster};

#[derive(Default)]
pub(crate) struct Epochs {
    all: IndexVec<EpochNo, Epoch>,
    numbers: HashMap<Position, EpochNo>,
    tips: Vec<EpochNo>,
    /// The epochs that have an ender of every ended seat in their past.
    informed: BTreeSet<EpochNo>,
    /// For each epoch and sealer, who has rejected what that sealer sealed.
    rejections: BTreeMap<(EpochNo, DeviceIndex), DeviceSet>,
    /// Unless history is shared, the epochs that have not been handed to all who are entitled.
    wanting: BTreeSet<EpochNo>,
}

pub(crate) struct Epoch {
    pub(crate) entry: Position,
    pub(crate) author: DeviceIndex,
    pub(crate) prev: Option<EntryId>,
    pub(crate) commitment: Commitment,
    pub(crate) links: Vec<EpochNo>,
    /// The later epochs that link to it.
    linked_from: Vec<EpochNo>,
    /// Whom the re-adds of each author list.
    pub(crate) listed_by: BTreeMap<DeviceIndex, DeviceSet>,
    /// The author, and everyone whom a re-add lists.
    pub(crate) named: DeviceSet,
    /// Of those, all but the ones who have rejected everyone that listed them.
    handed: DeviceSet,
    /// The members that are entitled to it, unless history is shared and all are.
    entitled: Option<DeviceSet>,
}

impl Epoch {
    pub(crate) fn new(
        entry: Position,
        author: DeviceIndex,
        prev: Option<EntryId>,
        commitment: Commitment,
        links: Vec<EpochNo>,
    ) -> Self {
        let named = DeviceSet::from_iter([author]);
        let handed = named.clone();
        Self {
            entry,
            author,
            prev,
            commitment,
            links,
            linked_from: Vec::new(),
            listed_by: BTreeMap::new(),
            named,
            handed,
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
        self.informed.iter().copied().filter(|&epoch| self.is_safe(roster, epoch))
    }

    pub(crate) fn is_safe(&self, roster: &Roster, number: EpochNo) -> bool {
        let (epoch, members) = (&self.all[number], roster.members());
        self.informed.contains(&number)
            && epoch.named.is_subset(members)
            && members.is_subset(epoch.entitled(roster))
    }

    /// The safe tips, by fewest missing and then smallest id.
    pub(crate) fn candidates(&self, history: &History, roster: &Roster) -> Vec<EpochNo> {
        let mut safe: Vec<_> =
            self.tips.iter().copied().filter(|&k| self.is_safe(roster, k)).collect();
        safe.sort_by_cached_key(|&k| {
            (self.missing_count(roster, k), history.node(self.all[k].entry).id)
        });
        safe
    }

    /// Takes an `epoch-init` that has just been added to the history.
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
                Some(members.filter(|&p| epoch.entitles(history, roster, p)).collect());
        }
        self.tips.retain(|&tip| !history.precedes(self.all[tip].entry, entry));
        self.tips.push(number);
        self.numbers.insert(entry, number);
        for &older in &epoch.links {
            self.all[older].linked_from.push(number);
        }
        self.all.push(epoch);
        if self.knows_every_end(history, roster, number) {
            self.informed.insert(number);
        }
        self.note_wanting(number);
    }

    /// Brings safety and entitlement up to date with the roster.
    pub(crate) fn follow(&mut self, history: &History, roster: &Roster, change: &Change) {
        if change.overturned {
            let all = self.all.numbers();
            self.informed = all.filter(|&k| self.knows_every_end(history, roster, k)).collect();
        } else if !change.ended.is_empty() {
            self.informed.retain(|&k| {
                let known = |&seat| roster.seat(seat).ended_before(history, self.all[k].entry);
                change.ended.iter().all(known)
            });
        }
        if self.all.first().is_none_or(|epoch| epoch.entitled.is_none()) {
            return;
        }
        let mut touched = BTreeSet::new();
        for &device in &change.devices {
            // An epoch that was taken before any of a device's seats never entitles it.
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
                // The usual change takes an entitlement away, which leaves nobody newly wanting.
                if entitled || self.wanting.contains(&number) {
                    touched.insert(number);
                }
            }
        }
        touched.into_iter().for_each(|number| self.note_wanting(number));
    }

    fn knows_every_end(&self, history: &History, roster: &Roster, epoch: EpochNo) -> bool {
        roster.ended_unknown_to(history, self.all[epoch].entry).next().is_none()
    }
}
