//! Who is served an epoch, and who is missing from it.
//!
//! Only those to whom an epoch was handed are stored. Those who reach it through links are worked
//! out when asked for, since otherwise each newcomer would cost a visit to every epoch. Nothing
//! links to a tip, so the usual question has its answer at once.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;

use super::{EpochNo, Epochs};
use crate::roster::{DeviceIndex, Roster, without};

type Served<'a> = Cow<'a, FixedBitSet>;

impl Epochs {
    pub(crate) fn served(&self, epoch: EpochNo) -> Served<'_> {
        if self.all[epoch].linked_from.is_empty() {
            return Cow::Borrowed(&self.all[epoch].handed);
        }
        self.served_each(vec![epoch]).remove(&epoch).expect("it was asked for")
    }

    /// Who is served each of some epochs, and each that leads to one through links.
    pub(crate) fn served_each(&self, mut next: Vec<EpochNo>) -> BTreeMap<EpochNo, Served<'_>> {
        let mut needed = BTreeSet::new();
        while let Some(number) = next.pop() {
            if needed.insert(number) {
                next.extend(&self.all[number].linked_from);
            }
        }
        let mut known: BTreeMap<EpochNo, Served<'_>> = BTreeMap::new();
        // An epoch was taken after all that it links to.
        for number in needed.into_iter().rev() {
            let mut served = Cow::Borrowed(&self.all[number].handed);
            for later in &self.all[number].linked_from {
                let mut through = Cow::Borrowed(&*known[later]);
                if let Some(by) = self.rejections.get(&(number, self.all[*later].author)) {
                    through.to_mut().difference_with(by);
                }
                served.to_mut().union_with(&through);
            }
            known.insert(number, served);
        }
        known
    }

    /// The members that are entitled to an epoch and not served.
    pub(crate) fn missing(
        &self,
        roster: &Roster,
        epoch: EpochNo,
    ) -> impl Iterator<Item = DeviceIndex> + use<> {
        without(self.all[epoch].entitled(roster), &self.served(epoch))
    }

    pub(crate) fn missing_count(&self, roster: &Roster, epoch: EpochNo) -> usize {
        self.all[epoch].entitled(roster).difference_count(&self.served(epoch))
    }

    /// Unless history is shared, nobody is missing from any epoch but these.
    pub(crate) fn wanting(&self) -> impl Iterator<Item = EpochNo> {
        self.wanting.iter().copied()
    }

    /// The epochs that `helper` could hand to a member whom a rejection has left without them: the
    /// rejected one, and those that it links to.
    pub(crate) fn disputed(&self, roster: &Roster, helper: DeviceIndex) -> Vec<EpochNo> {
        let mut disputed = Vec::new();
        for (&(rejected, _), by) in &self.rejections {
            let left_without: Vec<DeviceIndex> =
                by.intersection(roster.members()).filter(|&p| !self.serves(rejected, p)).collect();
            let epochs = self.all[rejected].links.iter().copied().chain([rejected]);
            disputed.extend(epochs.filter(|&epoch| {
                let owed = |&p: &DeviceIndex| {
                    !self.has_rejected(p, epoch, helper) && !self.serves(epoch, p)
                };
                left_without.iter().any(owed)
            }));
        }
        disputed
    }

    /// Takes a `re-add`.
    pub(crate) fn readd(&mut self, number: EpochNo, sealer: DeviceIndex, listed: &[DeviceIndex]) {
        let (epoch, rejected) = (&mut self.all[number], self.rejections.get(&(number, sealer)));
        let by_sealer = epoch.listed_by.entry(sealer).or_default();
        let room = listed.iter().max().map_or(0, |last| last + 1);
        for set in [by_sealer, &mut epoch.named] {
            set.grow(room);
            set.extend(listed.iter().copied());
        }
        let willing = |&person: &DeviceIndex| !rejected.is_some_and(|by| by.contains(person));
        epoch.handed.grow(room);
        epoch.handed.extend(listed.iter().copied().filter(willing));
        self.note_wanting(number);
    }

    /// Takes a `reject-key`.
    pub(crate) fn reject(&mut self, person: DeviceIndex, number: EpochNo, sealer: DeviceIndex) {
        self.rejections.entry((number, sealer)).or_default().grow_and_insert(person);
        let epoch = &self.all[number];
        let counts = |(&sealer, listed): (&DeviceIndex, &FixedBitSet)| {
            listed.contains(person) && !self.has_rejected(person, number, sealer)
        };
        if epoch.handed.contains(person)
            && epoch.author != person
            && !epoch.listed_by.iter().any(counts)
        {
            self.all[number].handed.remove(person);
            self.note_wanting(number);
        }
    }

    /// Whether one person is served. Unlike [`Epochs::served`], it stops at the first epoch that was
    /// handed to that person, however many came later.
    fn serves(&self, epoch: EpochNo, person: DeviceIndex) -> bool {
        let (mut next, mut seen) = (vec![epoch], BTreeSet::new());
        while let Some(number) = next.pop() {
            if self.all[number].handed.contains(person) {
                return true;
            }
            next.extend(self.all[number].linked_from.iter().filter(|&&later| {
                !self.has_rejected(person, number, self.all[later].author) && seen.insert(later)
            }));
        }
        false
    }

    pub(super) fn note_wanting(&mut self, number: EpochNo) {
        let epoch = &self.all[number];
        match epoch.entitled.as_ref().is_some_and(|entitled| !entitled.is_subset(&epoch.handed)) {
            true => self.wanting.insert(number),
            false => self.wanting.remove(&number),
        };
    }
}
