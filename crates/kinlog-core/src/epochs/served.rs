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

use std::collections::{BTreeMap, HashMap};

use super::Epochs;
use crate::devices::DeviceSet;
use crate::index::{DeviceIndex, EpochNo};
use crate::roster::Roster;

/// What has been found out so far about who is served through wrapped keys. Questions that share
/// one look for each device in each epoch at most once.
#[derive(Default)]
pub(crate) struct Lookups(HashMap<EpochNo, Lookup>);

#[derive(Default)]
struct Lookup {
    sought: DeviceSet,
    /// Those of the sought devices that are not served the epoch.
    unserved: DeviceSet,
}

impl Lookups {
    /// Forgets an epoch whose holders are about to change. Nothing may have been asked about the
    /// epochs that it wraps.
    pub(crate) fn forget(&mut self, epoch: EpochNo) {
        self.0.remove(&epoch);
    }
}

impl Epochs {
    /// The members that are entitled to an epoch and not served.
    pub(crate) fn missing(
        &self,
        roster: &Roster,
        epoch: EpochNo,
    ) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.missing_with(roster, epoch, &mut Lookups::default())
    }

    /// Like [`Epochs::missing`], as one of many questions.
    pub(crate) fn missing_with(
        &self,
        roster: &Roster,
        epoch: EpochNo,
        lookups: &mut Lookups,
    ) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.unserved(epoch, self.all[epoch].entitled(roster).clone(), lookups).into_devices()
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
        let mut by_epoch: BTreeMap<EpochNo, DeviceSet> = BTreeMap::new();
        for (&(rejected, _), rejecters) in &self.rejections {
            by_epoch
                .entry(rejected)
                .or_default()
                .insert_each(rejecters.intersection(roster.members()));
        }
        let mut lookups = Lookups::default();
        let mut disputed = Vec::new();
        for (rejected, rejecters) in by_epoch {
            let deprived = self.unserved(rejected, rejecters, &mut lookups);
            for &epoch in self.all[rejected].wrapped.iter().chain([&rejected]) {
                let mut willing = deprived.clone();
                self.remove_rejecters(&mut willing, epoch, helper);
                if !self.unserved(epoch, willing, &mut lookups).is_empty() {
                    disputed.push(epoch);
                }
            }
        }
        disputed
    }

    /// Records a `re-add`.
    pub(crate) fn readd(
        &mut self,
        roster: &Roster,
        number: EpochNo,
        sealer: DeviceIndex,
        listed: &[DeviceIndex],
    ) {
        let epoch = &mut self.all[number];
        let rejecters = self.rejections.get(&(number, sealer));
        epoch.listed_by.entry(sealer).or_default().insert_each(listed.iter().copied());
        epoch.recipients.insert_each(listed.iter().copied());
        epoch.note_outsiders(roster, listed.iter().copied());
        let has_not_rejected =
            |&device: &DeviceIndex| !rejecters.is_some_and(|by| by.contains(device));
        epoch.holders.insert_each(listed.iter().copied().filter(has_not_rejected));
        self.update_incomplete(number);
        self.update_candidate(roster, number);
    }

    /// Records a `reject-key`.
    pub(crate) fn reject(
        &mut self,
        roster: &Roster,
        device: DeviceIndex,
        number: EpochNo,
        sealer: DeviceIndex,
    ) {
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
            self.update_candidate(roster, number);
        }
    }

    /// Reduces some devices to those that are not served an epoch.
    ///
    /// This walks from the epoch to those that wrap it, and carries along the devices for which the
    /// path counts. It stops as soon as all are served, however many epochs came later.
    fn unserved(&self, epoch: EpochNo, sought: DeviceSet, lookups: &mut Lookups) -> DeviceSet {
        // Each epoch on the path, the wrappers that it has left, and who is not served it so far.
        let visit = |number: EpochNo, mut sought: DeviceSet| {
            sought.difference_with(&self.all[number].holders);
            (number, &self.all[number].wrapped_by[..], sought)
        };
        let mut path = vec![visit(epoch, sought)];
        loop {
            let (number, wrappers, unserved) = path.last_mut().expect("the first ends the walk");
            let Some(&wrapper) = wrappers.first().filter(|_| !unserved.is_empty()) else {
                let (number, _, unserved) = path.pop().expect("it has just been looked at");
                if path.is_empty() {
                    return unserved;
                }
                lookups.0.entry(number).or_default().unserved.union_with(&unserved);
                continue;
            };
            let mut onward = unserved.clone();
            self.remove_rejecters(&mut onward, *number, self.all[wrapper].author);
            let lookup = lookups.0.entry(wrapper).or_default();
            let new = onward.without(&lookup.sought);
            if new.is_empty() {
                unserved.difference_with(&onward.without(&lookup.unserved));
                *wrappers = &wrappers[1..];
            } else {
                lookup.sought.union_with(&new);
                path.push(visit(wrapper, new));
            }
        }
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
