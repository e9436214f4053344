//! Who is served an epoch, and who is missing from it.
//!
//! Only those to whom an epoch was handed are stored. Those who reach it through links are worked
//! out when asked for, since otherwise each newcomer would cost a visit to every epoch. Nothing
//! links to a tip, so the usual question has its answer at once.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::Epochs;
use crate::index::{DeviceIndex, DeviceSet, EpochNo};
use crate::roster::Roster;

type Served<'a> = Cow<'a, DeviceSet>;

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
        self.all[epoch].entitled(roster).difference(&self.served(epoch))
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
        epoch.listed_by.entry(sealer).or_default().insert_each(listed.iter().copied());
        epoch.named.insert_each(listed.iter().copied());
        let willing = |&device: &DeviceIndex| !rejected.is_some_and(|by| by.contains(device));
        epoch.handed.insert_each(listed.iter().copied().filter(willing));
        self.note_wanting(number);
    }

    /// Takes a `reject-key`.
    pub(crate) fn reject(&mut self, device: DeviceIndex, number: EpochNo, sealer: DeviceIndex) {
        self.rejections.entry((number, sealer)).or_default().insert(device);
        let epoch = &self.all[number];
        let counts = |(&sealer, listed): (&DeviceIndex, &DeviceSet)| {
            listed.contains(device) && !self.has_rejected(device, number, sealer)
        };
        if epoch.handed.contains(device)
            && epoch.author != device
            && !epoch.listed_by.iter().any(counts)
        {
            self.all[number].handed.set(device, false);
            self.note_wanting(number);
        }
    }

    /// Whether one device is served. Unlike [`Epochs::served`], it stops at the first epoch that was
    /// handed to that device, however many came later.
    fn serves(&self, epoch: EpochNo, device: DeviceIndex) -> bool {
        let (mut next, mut seen) = (vec![epoch], BTreeSet::new());
        while let Some(number) = next.pop() {
            if self.all[number].handed.contains(device) {
                return true;
            }
            next.extend(self.all[number].linked_from.iter().filter(|&&later| {
                !self.has_rejected(device, number, self.all[later].author) && seen.insert(later)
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
