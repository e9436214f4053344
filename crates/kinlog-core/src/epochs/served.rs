//! Which members have been given an epoch's key, and which are missing from it.
//!
//! A device is *served* an epoch if it started the epoch, if a `re-add` handed it the key, or if it
//! is served a later epoch that wraps the key. A copy does not count once the device has rejected
//! its sealer for that epoch, or a node on its way up, or has dropped the key that it was sealed to.
//! For example, if epoch 3 wraps epoch 2, which wraps epoch 1, one
//! `re-add` of epoch 3 serves a newcomer all three.
//!
//! Only direct holders are stored. Those who are served through wrapped keys are computed on
//! demand, since otherwise each newcomer would cost a visit to every epoch. Nothing wraps the
//! newest epoch, so the usual question is answered at once.

use std::collections::{BTreeMap, HashMap};

use super::Epochs;
use crate::device_keys::DeviceKeys;
use crate::index::{DeviceIndex, EpochNo, Position, sorted_set};
use crate::roster::Roster;
use crate::set::DeviceSet;
use crate::tree::{Reach, Tree};

/// One `re-add`.
pub(crate) struct Handover {
    pub(crate) entry: Position,
    pub(crate) sealer: DeviceIndex,
    pub(crate) reach: Reach,
}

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
    /// The members that are entitled to an epoch, have a key that may receive it, and are not served.
    pub(crate) fn missing(&self, roster: &Roster, epoch: EpochNo) -> DeviceSet {
        self.missing_with(roster, epoch, &mut Lookups::default())
    }

    /// Like [`Epochs::missing`], as one of many questions.
    pub(crate) fn missing_with(
        &self,
        roster: &Roster,
        epoch: EpochNo,
        lookups: &mut Lookups,
    ) -> DeviceSet {
        self.unserved(epoch, self.receivers(roster, epoch), lookups)
    }

    pub(crate) fn is_served(&self, epoch: EpochNo, device: DeviceIndex) -> bool {
        self.unserved(epoch, DeviceSet::from_iter([device]), &mut Lookups::default()).is_empty()
    }

    /// Who is served a tip. No epoch wraps a tip, so these are its direct holders.
    pub(crate) fn served_tip(&self, tip: EpochNo) -> DeviceSet {
        debug_assert!(self.all[tip].wrapped_by.is_empty());
        self.holders(tip)
    }

    /// How many members are missing from a tip.
    pub(super) fn missing_count(&self, roster: &Roster, tip: EpochNo) -> usize {
        self.receivers(roster, tip).without(&self.served_tip(tip)).len()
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
                .union_with(&rejecters.intersection(roster.members()));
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

    /// Records a `re-add`, which serves these devices unless they have rejected its sealer.
    pub(crate) fn readd(
        &mut self,
        roster: &Roster,
        number: EpochNo,
        handover: Handover,
        mut served: DeviceSet,
    ) {
        self.remove_rejecters(&mut served, number, handover.sealer);
        let (epoch, knowers) = (&mut self.all[number], handover.reach.knowers());
        epoch.handovers.push(handover);
        epoch.recipients.union_with(&knowers);
        epoch.note_outsiders(roster, &knowers);
        self.set_holders(roster, number, self.holders(number).union(&served));
        self.handed.push(number);
        self.update_candidate(roster, number);
    }

    /// Records a `reject-key`. Follow it with [`Epochs::recheck`].
    pub(crate) fn reject(&mut self, device: DeviceIndex, number: EpochNo, sealer: DeviceIndex) {
        self.rejections.entry((number, sealer)).or_default().insert(device);
    }

    /// Takes a device out of an epoch's holders if no copy serves it any more.
    pub(crate) fn recheck(
        &mut self,
        roster: &Roster,
        (keys, tree): (&DeviceKeys, &Tree),
        number: EpochNo,
        device: DeviceIndex,
    ) {
        let (epoch, mut holders) = (&self.all[number], self.holders(number));
        if !holders.contains(device) || (epoch.author == device && epoch.serves_author(keys)) {
            return;
        }
        let is_spent = |it: &&Handover| {
            self.has_rejected(device, number, it.sealer)
                || !tree.serves(keys, (it.entry, &it.reach), device)
        };
        let before = self.spent.get(&(number, device)).copied().unwrap_or(0);
        let spent = before + epoch.handovers[before..].iter().take_while(is_spent).count();
        self.spent.insert((number, device), spent);
        if spent == epoch.handovers.len() {
            holders.set(device, false);
            self.set_holders(roster, number, holders);
            self.update_candidate(roster, number);
        }
    }

    /// Takes a device out of the holders of all epochs, since its reset has dropped every key that they name.
    /// With shared history no epoch is visited for that, since the next one will wrap them all.
    pub(super) fn drop_copies(&mut self, roster: &Roster, device: DeviceIndex) {
        let number = self.reset_count();
        let last = self.last_resets.insert(device, (number, self.handed.len()));
        last.iter().for_each(|(earlier, _)| _ = self.reset_authors.remove(earlier));
        self.reset_authors.insert(number, device);
        if self.all.first().is_some_and(|epoch| epoch.entitled.is_some()) {
            let before = last.map_or(0, |(_, handed)| handed);
            for number in sorted_set(self.handed[before..].iter().copied()) {
                self.set_holders(roster, number, self.holders(number));
            }
        }
    }

    /// The devices that an epoch's `epoch-init` or one of its `re-add`s serves.
    pub(crate) fn holders(&self, epoch: EpochNo) -> DeviceSet {
        let (mut holders, resets) = self.all[epoch].holders.clone();
        self.reset_authors.range(resets..).for_each(|(_, &device)| holders.set(device, false));
        holders
    }

    pub(super) fn reset_count(&self) -> usize {
        self.reset_authors.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    fn set_holders(&mut self, roster: &Roster, epoch: EpochNo, holders: DeviceSet) {
        self.all[epoch].holders = (holders, self.reset_count());
        self.update_incomplete(roster, epoch);
    }

    /// Reduces some devices to those that are not served an epoch.
    ///
    /// This walks from the epoch to those that wrap it, and carries along the devices for which the
    /// path counts. It stops as soon as all are served, however many epochs came later.
    fn unserved(&self, epoch: EpochNo, sought: DeviceSet, lookups: &mut Lookups) -> DeviceSet {
        // Each epoch on the path, the wrappers that it has left, and who is not served it so far.
        let visit = |number: EpochNo, mut sought: DeviceSet| {
            sought.difference_with(&self.holders(number));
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
    pub(crate) fn remove_rejecters(
        &self,
        devices: &mut DeviceSet,
        epoch: EpochNo,
        sealer: DeviceIndex,
    ) {
        if let Some(rejecters) = self.rejections.get(&(epoch, sealer)) {
            devices.difference_with(rejecters);
        }
    }

    pub(super) fn update_incomplete(&mut self, roster: &Roster, number: EpochNo) {
        let epoch = &self.all[number];
        match epoch.entitled.is_some() && !epoch.entitled(roster).is_subset(&self.holders(number)) {
            true => self.incomplete.insert(number),
            false => self.incomplete.remove(&number),
        };
    }
}
