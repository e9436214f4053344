//! The exclusions, demotions and removals that a group holds, filed by whom they list, and their cuts.
//!
//! A revocation *bears on* a seat that it lists, unless it is in the past of the entry that gave that seat.
//! For example, if Alice excludes Carol while Bob concurrently adds her again, the exclusion bears on the
//! new seat too. If Bob adds her after he has seen the exclusion, it does not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Role;
use super::seats::Seat;
use crate::entry::Tip;
use crate::history::History;
use crate::index::{DeviceIndex, Position};
use crate::set::PositionSet;

/// Whom a revocation lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Target {
    Person(DeviceIndex),
    /// One device, under one person.
    Device {
        person: DeviceIndex,
        device: DeviceIndex,
    },
    /// The cards of a person, which a removal of one of its devices may disown.
    Cards(DeviceIndex),
}

/// One entry, as it concerns one target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Revocation {
    pub(crate) entry: Position,
    pub(crate) kind: RevocationKind,
    /// Whether ordinary messages outside its cuts go on showing.
    pub(crate) keeps_messages: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RevocationKind {
    Exclusion,
    /// With the role that is left.
    Demotion(Role),
    Removal,
}

#[derive(Default)]
pub(crate) struct Revocations {
    by_target: HashMap<Target, Filed>,
    /// The cut that each revocation or `restore-messages` gives each device, unless it is empty.
    cuts: BTreeMap<(Position, DeviceIndex), Vec<Tip>>,
    /// The `restore-messages` entries that give each device a cut.
    restores: HashMap<DeviceIndex, Vec<Position>>,
}

/// The revocations that list one target.
#[derive(Default)]
pub(super) struct Filed {
    all: BTreeMap<Position, Revocation>,
    /// Those that a person wrote of itself as it left, or a device of itself. They attack only the acts
    /// that follow them.
    pub(super) by_itself: PositionSet,
    pub(super) by_others: Vec<Position>,
    /// A member that has been added again can sign any number of void ones, by leaving under its old
    /// seat. So those that stand are kept apart.
    standing: BTreeSet<Position>,
}

impl Target {
    /// The targets under which a seat can be listed.
    pub(crate) fn of(seat: &Seat) -> impl Iterator<Item = Self> + use<> {
        let person = seat.person;
        let device = seat.holder().map(|device| Self::Device { person, device });
        [Self::Person(person)].into_iter().chain(device)
    }
}

impl Revocation {
    /// Whether it bears on a seat of its target. A demotion lists no device seat.
    pub(crate) fn bears_on(&self, history: &History, seat: &Seat) -> bool {
        (self.ends_seats() || seat.role().is_some()) && !history.precedes(self.entry, seat.entry)
    }

    pub(crate) fn ends_seats(&self) -> bool {
        !matches!(self.kind, RevocationKind::Demotion(_))
    }

    /// The highest role that it leaves.
    pub(crate) fn leaves(&self) -> Role {
        match self.kind {
            RevocationKind::Demotion(role) => role,
            _ => Role::Former,
        }
    }
}

impl Revocations {
    /// The standing revocations that list a target.
    pub(crate) fn standing(&self, target: Target) -> impl Iterator<Item = &Revocation> {
        let filed = self.filed(target).into_iter();
        filed.flat_map(|filed| filed.standing.iter().map(|entry| &filed.all[entry]))
    }

    /// The standing revocations that bear on a seat.
    pub(crate) fn bearing_on<'a>(
        &'a self,
        history: &'a History,
        seat: &'a Seat,
    ) -> impl Iterator<Item = &'a Revocation> {
        Target::of(seat).flat_map(|target| self.bearing_through(history, target, seat))
    }

    /// Those of them that list one target, earliest first.
    pub(super) fn bearing_through<'a>(
        &'a self,
        history: &'a History,
        target: Target,
        seat: &'a Seat,
    ) -> impl Iterator<Item = &'a Revocation> {
        let unseen = self.filed(target).into_iter().flat_map(|filed| {
            filed.standing.range(history.first_unseen(seat.entry)..).map(|entry| &filed.all[entry])
        });
        unseen.filter(|revocation| revocation.bears_on(history, seat))
    }

    /// What an entry does to a target, if it lists it. It need not stand.
    pub(super) fn get(&self, entry: Position, target: Target) -> Option<&Revocation> {
        self.filed(target)?.all.get(&entry)
    }

    /// The cut that an entry gives a device.
    pub(crate) fn cut(&self, entry: Position, device: DeviceIndex) -> &[Tip] {
        self.cuts.get(&(entry, device)).map_or(&[], Vec::as_slice)
    }

    /// All the cuts that an entry gives.
    pub(crate) fn cuts_of(&self, entry: Position) -> impl Iterator<Item = (DeviceIndex, &[Tip])> {
        let from = self.cuts.range((entry, DeviceIndex::default())..);
        from.take_while(move |((at, _), _)| *at == entry)
            .map(|((_, device), tips)| (*device, &tips[..]))
    }

    /// The `restore-messages` entries that give a device a cut, standing or not.
    pub(crate) fn restores(&self, device: DeviceIndex) -> &[Position] {
        self.restores.get(&device).map_or(&[], Vec::as_slice)
    }

    pub(super) fn filed(&self, target: Target) -> Option<&Filed> {
        self.by_target.get(&target)
    }

    /// Files a revocation, as void for now. Says whether the entry had not listed that target yet.
    pub(super) fn insert(
        &mut self,
        target: Target,
        revocation: Revocation,
        by_itself: bool,
    ) -> bool {
        let filed = self.by_target.entry(target).or_default();
        if filed.all.insert(revocation.entry, revocation).is_some() {
            return false;
        }
        match by_itself {
            true => filed.by_itself.insert(revocation.entry),
            false => filed.by_others.push(revocation.entry),
        }
        true
    }

    /// Of several cuts that an entry gives one device, the first that has a tip counts.
    pub(super) fn insert_cut(&mut self, entry: Position, device: DeviceIndex, tips: &[Tip]) {
        if !tips.is_empty() {
            self.cuts.entry((entry, device)).or_insert_with(|| tips.to_vec());
        }
    }

    pub(super) fn insert_restore(&mut self, entry: Position, device: DeviceIndex) {
        self.restores.entry(device).or_default().push(entry);
    }

    pub(super) fn set_verdict(&mut self, target: Target, entry: Position, stands: bool) {
        let standing = &mut self.by_target.entry(target).or_default().standing;
        _ = if stands { standing.insert(entry) } else { standing.remove(&entry) };
    }
}
