//! The commands that add or remove single devices, and leave their people as they are.

use std::collections::{BTreeSet, HashSet};

use super::cuts::Cutter;
use super::{Keep, Refusal};
use crate::author::Proposal;
use crate::card::Card;
use crate::entry::{AddDevice, Body, RemoveDevice};
use crate::group::Group;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, sorted_set};
use crate::limits;
use crate::roster::{Role, Seat, SeatKind};

pub(super) struct DeviceCommands<'a> {
    pub(super) group: &'a Group,
    /// A device, or a recovery key.
    pub(super) caller: IdentityId,
    /// The caller's person.
    pub(super) person: DeviceIndex,
    pub(super) cutter: Cutter<'a>,
}

type Outcome = Result<Option<Proposal>, Refusal>;

/// A person, and one of its devices.
type Pair = (DeviceIndex, DeviceIndex);

impl DeviceCommands<'_> {
    pub(super) fn add(&self, own: Option<&Card>, cards: &[Card]) -> Outcome {
        let people = self.group.people();
        let account = own.map_or(self.caller, |card| card.account);
        let is_removed = |device: &IdentityId| people.has_removed(&self.caller, device, false);
        let mut seen = HashSet::new();
        let mut added = Vec::new();
        for card in cards {
            let device = card.device();
            if card.account != account {
                return Err(Refusal::NotOwnDevice(device));
            }
            if !self.group.is_member(&device) && seen.insert(device) {
                if is_removed(&device) {
                    return Err(Refusal::RemovedDevice(device));
                }
                added.push(card.clone());
            }
        }
        let seats_recovery_key = people.recovered_by(&account).is_none()
            && !is_removed(&account)
            && account != self.group.roster.id(self.person);
        let places = added.len() + usize::from(seats_recovery_key);
        Refusal::unless_within("devices in one call", places, limits::ADDED_DEVICES)?;
        let body = AddDevice { own: own.cloned().map(Box::new), cards: added, seats_recovery_key };
        Ok((places > 0).then_some(Proposal::Plain(Body::AddDevice(body))))
    }

    pub(super) fn remove(&self, targets: &[IdentityId], keep: Keep) -> Outcome {
        let seats = &self.group.roster.seats;
        let is_admin = self.group.role(&self.caller) == Some(Role::Admin);
        let mut pairs = BTreeSet::new();
        for id in targets {
            let device = self.seated(id)?;
            let held = || seats.of_holder(device).map(|(_, seat)| seat);
            // An entry that lists the recovery key whose id a person has would be inert.
            let is_persons_key = held().any(|seat| seat.kind == SeatKind::RecoveryKey(seat.person));
            let removable = || held().filter(|seat| !(is_persons_key && seat.person == device));
            if removable().next().is_none() {
                return Err(Refusal::NotADevice(*id));
            }
            if !is_admin && held().all(|seat| seat.person != self.person) {
                return Err(Refusal::NotAdmin);
            }
            let ending =
                removable().filter(|it| it.is_live() && (is_admin || it.person == self.person));
            pairs.extend(ending.map(|seat| (seat.person, device)));
        }
        for person in sorted_set(pairs.iter().map(|&(person, _)| person)) {
            let live = self.holders(person, Seat::is_live);
            let loses_all = |owner| live.iter().all(|&holder| pairs.contains(&(owner, holder)));
            if !loses_all(person) {
                continue;
            }
            if person == self.person || !loses_all(self.person) {
                return Err(Refusal::LastDevice(seats.id(live[0])));
            }
            // An admin's own device may also be a person of its own. That must not keep it the admin's.
            pairs.retain(|&(owner, _)| owner != person);
        }
        Refusal::unless_within("devices in one call", pairs.len(), limits::CUT_DEVICES)?;
        Ok(self.removal(Vec::from_iter(pairs), keep))
    }

    /// The removal also lists the devices that others have removed. Those are often senior to the ones that
    /// stay, and could otherwise still win a duel with a backdated entry. And it lists those whose seats are
    /// void, or it would not disown their cards. If there are more than one entry lists, the command must be
    /// repeated until it writes nothing.
    pub(super) fn remove_with_phrase(
        &self,
        holder: IdentityId,
        named: Option<&[IdentityId]>,
    ) -> Outcome {
        let Group { roster, history, .. } = self.group;
        let listing = |seat: &Seat| {
            let ending = roster.revocations.bearing_on(history, seat);
            Vec::from_iter(ending.map(|revocation| revocation.entry))
        };
        let is_by_key = |&ender: &Position| self.group.author_of(ender) == self.caller;
        let is_unbound = |seat: &Seat| {
            ![self.caller, holder].map(Some).contains(&seat.holder().map(|it| roster.id(it)))
                && !listing(seat).iter().any(is_by_key)
        };
        let mut devices = match named {
            Some(named) => self.check_named(holder, named)?,
            None => self.holders(self.person, Seat::is_live),
        };
        let unbound = self.holders(self.person, is_unbound);
        devices.retain(|device| unbound.binary_search(device).is_ok());
        if named.is_none() || !devices.is_empty() {
            let live = self.holders(self.person, Seat::is_live);
            let was_removed = |seat: &Seat| {
                !roster.stands(seat.entry) || listing(seat).iter().any(|&by| roster.is_removal(by))
            };
            let mut removed =
                self.holders(self.person, |seat| is_unbound(seat) && was_removed(seat));
            let listed = HashSet::<_>::from_iter(devices.iter().copied());
            removed.retain(|it| live.binary_search(it).is_err() && !listed.contains(it));
            devices.extend(removed);
        }
        // An entry that lists the recovery key whose id a person has would be inert.
        if !self
            .holders(self.person, |seat| seat.kind == SeatKind::RecoveryKey(self.person))
            .is_empty()
        {
            devices.retain(|&device| device != self.person);
        }
        let pairs = devices.into_iter().take(limits::CUT_DEVICES).map(|it| (self.person, it));
        Ok(self.removal(pairs.collect(), Keep::default()))
    }

    /// The numbers of the devices that a removal with the phrase names.
    fn check_named(
        &self,
        holder: IdentityId,
        named: &[IdentityId],
    ) -> Result<Vec<DeviceIndex>, Refusal> {
        if self.group.roster.id(self.person) != self.caller {
            return Err(Refusal::JoinedWithoutAccount);
        }
        let own = self.holders(self.person, |_| true);
        let check = |id: &IdentityId| match self.seated(id)? {
            _ if *id == holder => Err(Refusal::RemovesSelf),
            _ if *id == self.caller => Err(Refusal::NotADevice(*id)),
            device if own.binary_search(&device).is_err() => Err(Refusal::NotOwnDevice(*id)),
            device => Ok(device),
        };
        named.iter().map(check).collect()
    }

    /// The number of an identity that has had a device seat.
    fn seated(&self, id: &IdentityId) -> Result<DeviceIndex, Refusal> {
        let has_had_seat =
            |&it: &DeviceIndex| self.group.roster.seats.of_holder(it).next().is_some();
        self.group.device(id).filter(has_had_seat).ok_or(Refusal::NeverSeated(*id))
    }

    /// The holders of those of a person's device seats that pass a test, in ascending order.
    fn holders(&self, person: DeviceIndex, test: impl Fn(&Seat) -> bool) -> Vec<DeviceIndex> {
        let seats = self.group.roster.seats.under_person(person).map(|(_, seat)| seat);
        sorted_set(seats.filter(|seat| test(seat)).filter_map(Seat::holder))
    }

    fn removal(&self, pairs: Vec<Pair>, keep: Keep) -> Option<Proposal> {
        let roster = &self.group.roster;
        let removed = sorted_set(pairs.iter().map(|&(_, device)| device));
        let stays = |peer: &IdentityId| {
            self.group.is_member(peer)
                && self.group.device(peer).is_some_and(|it| removed.binary_search(&it).is_err())
        };
        let cuts = self.cutter.trusting(stays).cuts(removed.iter().copied());
        let devices =
            pairs.iter().map(|&(person, it)| (roster.id(person), roster.id(it))).collect();
        let body = RemoveDevice { devices, cuts, keeps_messages: keep.messages };
        (!pairs.is_empty()).then_some(Proposal::Plain(Body::RemoveDevice(body)))
    }
}
