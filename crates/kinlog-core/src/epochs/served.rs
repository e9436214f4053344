//! Which members have been given an epoch's key, and which are missing from it.
//!
//! A device is *served* an epoch if it started the epoch, if a `re-add` handed it the key, or if it
//! is served a later epoch that wraps the key. A copy does not count once the device has rejected
//! its sealer for that epoch. For example, if epoch 3 wraps epoch 2, which wraps epoch 1, one
//! `re-add` of epoch 3 serves a newcomer all three.
//!
//! Only direct holders are stored. Those who are served through wrapped keys are computed on
//! demand, since otherwise each newcomer would cost a visit to every epoch. Nothing wraps the
//! newest epoch, so the usual question is answered at once.

use std::collections::HashMap;

use super::Epochs;
use crate::index::{DeviceIndex, DeviceSet, EpochNo};
use crate::roster::Roster;

impl Epochs {
    /// The members that are entitled to an epoch and not served.
    pub(crate) fn missing(
        &self,
        roster: &Roster,
        epoch: EpochNo,
    ) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.unserved(epoch, self.all[epoch].entitled(roster).clone()).into_devices()
    }

    /// Who is served a tip. No epoch wraps a tip, so these are its direct holders.
    pub(crate) fn served_tip(&self, tip: EpochNo) -> &DeviceSet {
        debug_assert!(self.all[tip].wrapped_by.is_empty());
        &self.all[tip].holders
    }

    /// How many members are missing from a tip.
    pub(crate) fn missing_count(&self, roster: &Roster, tip: EpochNo) -> usize {
        self.all[tip].entitled(roster).difference_count(self.served_tip(tip))
    }

    /// If history is not shared, these are the only epochs from which anybody can be missing.
    pub(crate) fn incomplete(&self) -> impl Iterator<Item = EpochNo> {
        self.incomplete.iter().copied()
    }

    /// The epochs that `helper` could hand to a member who lacks them because of a rejection: each
    /// rejected epoch, and those that it wraps.
    pub(crate) fn disputed(&self, roster: &Roster, helper: DeviceIndex) -> Vec<EpochNo> {
        let mut disputed = Vec::new();
        for (&(rejected, _), rejecters) in &self.rejections {
            let deprived =
                self.unserved(rejected, rejecters.intersection(roster.members()).collect());
            for &epoch in self.all[rejected].wrapped.iter().chain([&rejected]) {
                let mut willing = deprived.clone();
                self.remove_rejecters(&mut willing, epoch, helper);
                if !self.unserved(epoch, willing).is_empty() {
                    disputed.push(epoch);
                }
            }
        }
        disputed
    }

    /// Records a `re-add`.
    pub(crate) fn readd(&mut self, number: EpochNo, sealer: DeviceIndex, listed: &[DeviceIndex]) {
        let epoch = &mut self.all[number];
        let rejecters = self.rejections.get(&(number, sealer));
        epoch.listed_by.entry(sealer).or_default().insert_each(listed.iter().copied());
        epoch.recipients.insert_each(listed.iter().copied());
        let has_not_rejected =
            |&device: &DeviceIndex| !rejecters.is_some_and(|by| by.contains(device));
        epoch.holders.insert_each(listed.iter().copied().filter(has_not_rejected));
        self.update_incomplete(number);
    }

    /// Records a `reject-key`.
    pub(crate) fn reject(&mut self, device: DeviceIndex, number: EpochNo, sealer: DeviceIndex) {
        self.rejections.entry((number, sealer)).or_default().insert(device);
        let epoch = &self.all[number];
        let counts = |(&sealer, listed): (&DeviceIndex, &DeviceSet)| {
            listed.contains(device) && !self.has_rejected(device, number, sealer)
        };
        if epoch.holders.contains(device)
            && epoch.author != device
            && !epoch.listed_by.iter().any(counts)
        {
            self.all[number].holders.set(device, false);
            self.update_incomplete(number);
        }
    }

    /// Reduces some devices to those that are not served an epoch.
    ///
    /// This walks from the epoch to those that wrap it, and carries along the devices for which the
    /// path counts. It stops as soon as all are served, however many epochs came later.
    fn unserved(&self, epoch: EpochNo, mut unserved: DeviceSet) -> DeviceSet {
        unserved.difference_with(&self.all[epoch].holders);
        if self.all[epoch].wrapped_by.is_empty() {
            return unserved;
        }
        // For each wrapping epoch, the devices that have already been looked for there.
        let mut searched: HashMap<EpochNo, DeviceSet> = HashMap::new();
        let mut paths = vec![(epoch, unserved.clone())];
        while let Some((number, mut sought)) = paths.pop() {
            sought.intersect_with(&unserved);
            if sought.is_empty() {
                continue;
            }
            for &wrapper in &self.all[number].wrapped_by {
                let mut onward = sought.clone();
                self.remove_rejecters(&mut onward, number, self.all[wrapper].author);
                let searched = searched.entry(wrapper).or_default();
                onward.difference_with(searched);
                searched.union_with(&onward);
                paths.push((wrapper, onward.clone()));
                onward.intersect_with(&self.all[wrapper].holders);
                unserved.difference_with(&onward);
            }
        }
        unserved
    }

    /// Removes from a set the devices that have rejected a sealer's copy of an epoch's key.
    fn remove_rejecters(&self, devices: &mut DeviceSet, epoch: EpochNo, sealer: DeviceIndex) {
        if let Some(rejecters) = self.rejections.get(&(epoch, sealer)) {
            devices.difference_with(rejecters);
        }
    }

    pub(super) fn update_incomplete(&mut self, number: EpochNo) {
        let epoch = &self.all[number];
        match epoch.entitled.as_ref().is_some_and(|entitled| !entitled.is_subset(&epoch.holders)) {
            true => self.incomplete.insert(number),
            false => self.incomplete.remove(&number),
        };
    }
}
