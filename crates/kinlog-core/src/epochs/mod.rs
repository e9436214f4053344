//! Which epochs are safe, who is served each, and which one is preferred.

mod served;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fixedbitset::FixedBitSet;

use crate::crypto::Commitment;
use crate::history::{History, Position};
use crate::id::EntryId;
use crate::roster::{Change, DeviceIndex, Roster};

/// An epoch's place in the order in which this peer took them.
pub(crate) type EpochNo = usize;

#[derive(Default)]
pub(crate) struct Epochs {
    all: Vec<Epoch>,
    numbers: HashMap<Position, EpochNo>,
    tips: Vec<EpochNo>,
    /// The epochs that have an ender of every ended seat in their past.
    informed: BTreeSet<EpochNo>,
    /// For each epoch and sealer, who has rejected what that sealer sealed.
    rejections: BTreeMap<(EpochNo, DeviceIndex), FixedBitSet>,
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
    pub(crate) listed_by: BTreeMap<DeviceIndex, FixedBitSet>,
    /// The author, and everyone whom a re-add lists.
    pub(crate) named: FixedBitSet,
    /// Of those, all but the ones who have rejected everyone that listed them.
    handed: FixedBitSet,
    /// The members that are entitled to it, unless history is shared and all are.
    entitled: Option<FixedBitSet>,
}

impl Epoch {
    pub(crate) fn new(
        entry: Position,
        author: DeviceIndex,
        prev: Option<EntryId>,
        commitment: Commitment,
        links: Vec<EpochNo>,
    ) -> Self {
        let (linked_from, listed_by, entitled) = Default::default();
        let named = FixedBitSet::from_iter([author]);
        let handed = named.clone();
        Self {
            entry,
            author,
            prev,
            commitment,
            links,
            linked_from,
            listed_by,
            named,
            handed,
            entitled,
        }
    }

    pub(crate) fn entitled<'a>(&'a self, roster: &'a Roster) -> &'a FixedBitSet {
        self.entitled.as_ref().unwrap_or(roster.members())
    }

    fn entitles(&self, history: &History, roster: &Roster, person: DeviceIndex) -> bool {
        roster.live_seats(person).any(|seat| history.precedes(seat.entry, self.entry))
    }
}

impl Epochs {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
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
        person: DeviceIndex,
        epoch: EpochNo,
        sealer: DeviceIndex,
    ) -> bool {
        self.rejections.get(&(epoch, sealer)).is_some_and(|by| by.contains(person))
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
        let (number, entry) = (self.all.len(), epoch.entry);
        if !shared {
            let members = roster.members().ones();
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
            let all = 0..self.all.len();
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
        for &person in &change.people {
            // An epoch that was taken before any of a person's seats never entitles it.
            let Some(first) = roster.seats_of(person).next() else { continue };
            let newest_first = self.all.iter_mut().enumerate().rev();
            for (number, epoch) in newest_first.take_while(|(_, epoch)| epoch.entry > first.entry) {
                let entitled = epoch.entitles(history, roster, person);
                if let Some(set) = &mut epoch.entitled {
                    set.grow(person + 1);
                    set.set(person, entitled);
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
