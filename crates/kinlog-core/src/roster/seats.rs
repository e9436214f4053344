//! The seats that entries have given, whether or not they are live.
//!
//! A *seat* belongs to a person and has a role. A *device seat* ties one device to a person. Each *place*
//! in an entry's list gives some of them, and a header names them by that place. For example, the place
//! of a bare id gives a seat and a device seat, both under that id. The place of a card gives a seat under
//! the recovery key, a device seat for the device, and another for the recovery key.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::Role;
use crate::card::Card;
use crate::history::History;
use crate::id::{EntryId, IdentityId};
use crate::index::{DeviceIndex, IndexVec, Position, SeatNo};
use crate::set::PositionSet;

/// Most identities have one seat of each sort, which then needs no allocation.
type SeatList = SmallVec<[SeatNo; 2]>;

#[derive(Default)]
pub(crate) struct Seats {
    identities: IndexVec<DeviceIndex, Holder>,
    numbers: HashMap<IdentityId, DeviceIndex>,
    seats: IndexVec<SeatNo, Seat>,
    places: HashMap<Position, Vec<Place>>,
    /// For a device seat that was given to a card, the devices through which the card was linked.
    linked_through: HashMap<SeatNo, Vec<IdentityId>>,
    /// The entries that have seated each device or recovery key under each person but itself.
    seated_by: HashMap<(DeviceIndex, DeviceIndex), PositionSet>,
}

/// A seat or a device seat.
pub(crate) struct Seat {
    /// The entry that gave it.
    pub(crate) entry: Position,
    /// Its place in that entry's list.
    pub(crate) index: u32,
    pub(crate) person: DeviceIndex,
    pub(crate) kind: SeatKind,
    /// Whether an `add-device` gave it for an account that is not its person's id.
    pub(super) is_foreign: bool,
    /// The earliest of its enders. The others are not kept, since each seat can have any number.
    pub(super) first_ender: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SeatKind {
    /// A person's seat, with the role that it was given.
    Role(Role),
    Device(DeviceIndex),
    /// A device seat whose holder can sign, but is given no key and is no member.
    RecoveryKey(DeviceIndex),
}

/// The seat and the device seat under which an entry acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Acting {
    pub(crate) seat: SeatNo,
    pub(crate) device_seat: SeatNo,
}

/// The depth and id of the entry that gave a seat, and the seat's place in that entry's list.
pub(crate) type Seniority = ((u32, EntryId), u32);

/// One identity, which may be a device, a person's id, or both.
struct Holder {
    id: IdentityId,
    /// Its seats as a person.
    seats: SeatList,
    /// The device seats under it as a person.
    devices: SeatList,
    /// Its device seats as a device or a recovery key.
    device_seats: SeatList,
}

struct Place {
    /// Whom format 1 would take the place to be for. That identity may name it in a header, even if it
    /// gives that identity no device seat.
    listed: DeviceIndex,
    gives: Range<SeatNo>,
}

/// Identities and their numbers.
impl Seats {
    pub(crate) fn number(&self, id: &IdentityId) -> Option<DeviceIndex> {
        self.numbers.get(id).copied()
    }

    pub(crate) fn id(&self, number: DeviceIndex) -> IdentityId {
        self.identities[number].id
    }

    /// The number of an identity, which is given one if it has none yet.
    pub(crate) fn intern(&mut self, id: IdentityId) -> DeviceIndex {
        *self.numbers.entry(id).or_insert_with(|| {
            let (seats, devices, device_seats) = Default::default();
            self.identities.push(Holder { id, seats, devices, device_seats })
        })
    }

    /// Like [`Seats::intern`], for many identities.
    ///
    /// A `re-add` lists members by seniority, so each usually has the number after the last one's.
    /// Trying that number first saves a lookup in a table that is too large for the CPU's cache.
    pub(crate) fn intern_all(&mut self, ids: impl Iterator<Item = IdentityId>) -> Vec<DeviceIndex> {
        let mut guess = DeviceIndex::default();
        let intern = |id| {
            let is_right = self.identities.get(guess).is_some_and(|holder| holder.id == id);
            let device = if is_right { guess } else { self.intern(id) };
            guess = DeviceIndex::new(device.index() + 1);
            device
        };
        ids.map(intern).collect()
    }

    pub(crate) fn identities(&self) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.identities.numbers()
    }

    /// The identities from `first` on, in the order of their numbers.
    pub(crate) fn ids_from(&self, first: DeviceIndex) -> impl Iterator<Item = IdentityId> {
        self.identities.iter().skip(first.index()).map(|holder| holder.id)
    }
}

/// Giving seats. Each call that gives adds the next place of an entry.
impl Seats {
    pub(super) fn next_number(&self) -> SeatNo {
        self.seats.next_number()
    }

    /// Makes room for so many places, so that a large addition grows each table only once.
    pub(super) fn reserve(&mut self, places: usize) {
        self.identities.reserve(places);
        self.numbers.reserve(places);
        self.seats.reserve(2 * places);
    }

    /// Seats a device that is a person of its own.
    pub(super) fn give_to_id(&mut self, entry: Position, id: IdentityId, role: Role) {
        let device = self.intern(id);
        self.give(entry, device, device, &[SeatKind::Role(role), SeatKind::Device(device)]);
    }

    /// Seats an account, with one of its devices and its recovery key.
    pub(super) fn give_to_card(&mut self, entry: Position, card: &Card, role: Role) {
        let [device, key] = [card.device(), card.account].map(|id| self.intern(id));
        self.note_chain(card);
        let kinds = [SeatKind::Device(device), SeatKind::RecoveryKey(key), SeatKind::Role(role)];
        self.give(entry, device, key, &kinds);
    }

    /// Gives a person a seat, and no device seat.
    pub(super) fn give_to_person(&mut self, entry: Position, id: IdentityId, role: Role) {
        let person = self.intern(id);
        self.give(entry, person, person, &[SeatKind::Role(role)]);
    }

    pub(super) fn give_to_device(&mut self, entry: Position, person: DeviceIndex, card: &Card) {
        let device = self.intern(card.device());
        self.note_chain(card);
        let seat = self.next_number();
        self.give(entry, device, person, &[SeatKind::Device(device)]);
        self.seats[seat].is_foreign = card.account != self.id(person);
    }

    pub(super) fn give_to_key(&mut self, entry: Position, person: DeviceIndex, id: IdentityId) {
        let key = self.intern(id);
        let seat = self.next_number();
        self.give(entry, key, person, &[SeatKind::RecoveryKey(key)]);
        self.seats[seat].is_foreign = key != person;
    }

    /// Adds a place of an inert `add-member`.
    pub(crate) fn give_nothing(&mut self, entry: Position, id: IdentityId) {
        let listed = self.intern(id);
        self.give(entry, listed, listed, &[]);
    }

    pub(super) fn set_first_ender(&mut self, seat: SeatNo, ender: Option<Position>) {
        self.seats[seat].first_ender = ender;
    }

    fn give(
        &mut self,
        entry: Position,
        listed: DeviceIndex,
        person: DeviceIndex,
        all: &[SeatKind],
    ) {
        let places = self.places.entry(entry).or_default();
        let (index, first) = (places.len() as u32, self.seats.next_number());
        for &kind in all {
            let seat = Seat { entry, index, person, kind, is_foreign: false, first_ender: None };
            let seat = self.seats.push(seat);
            match self.seats[seat].holder() {
                None => self.identities[person].seats.push(seat),
                Some(holder) => {
                    self.identities[person].devices.push(seat);
                    self.identities[holder].device_seats.push(seat);
                    if holder != person {
                        self.seated_by.entry((person, holder)).or_default().insert(entry);
                    }
                }
            }
        }
        places.push(Place { listed, gives: first..self.seats.next_number() });
    }

    /// Remembers the chain of the card whose device seat is given next.
    fn note_chain(&mut self, card: &Card) {
        if !card.through.is_empty() {
            let through = card.through.iter().map(|link| link.device).collect();
            self.linked_through.insert(self.seats.next_number(), through);
        }
    }
}

/// Finding seats. Each list is in the order in which this node applied the entries.
impl Seats {
    pub(crate) fn get(&self, seat: SeatNo) -> &Seat {
        &self.seats[seat]
    }

    /// A person's seats.
    pub(crate) fn of_person(&self, person: DeviceIndex) -> impl Iterator<Item = (SeatNo, &Seat)> {
        self.list(&self.identities[person].seats)
    }

    /// The device seats under a person.
    pub(crate) fn under_person(
        &self,
        person: DeviceIndex,
    ) -> impl Iterator<Item = (SeatNo, &Seat)> {
        self.list(&self.identities[person].devices)
    }

    /// The device seats that a device or a recovery key holds.
    pub(crate) fn of_holder(&self, holder: DeviceIndex) -> impl Iterator<Item = (SeatNo, &Seat)> {
        self.list(&self.identities[holder].device_seats)
    }

    /// The device seats that an identity holds as a device, and not as a recovery key.
    pub(crate) fn of_device(&self, device: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.of_holder(device).map(|(_, seat)| seat).filter(|seat| seat.is_a_devices())
    }

    /// Those of them that are live.
    pub(crate) fn live_of_device(&self, device: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.of_device(device).filter(|seat| seat.is_live())
    }

    /// Whether the past of an entry has seated a holder under a person.
    pub(super) fn is_seated_before(
        &self,
        history: &History,
        (person, holder): (DeviceIndex, DeviceIndex),
        entry: Position,
    ) -> bool {
        if holder == person {
            let mut seats = self.of_holder(holder).map(|(_, seat)| seat);
            return seats.any(|seat| seat.person == person && history.precedes(seat.entry, entry));
        }
        let seated_by = self.seated_by.get(&(person, holder));
        seated_by.is_some_and(|entries| history.any_before(entries, entry, &mut |_| true))
    }

    /// The devices through which the card of a device seat was linked, starting with the first.
    pub(crate) fn linked_through(&self, seat: SeatNo) -> &[IdentityId] {
        self.linked_through.get(&seat).map_or(&[], Vec::as_slice)
    }

    /// The number of `author`, if it may name a place in a header.
    pub(crate) fn signer_at(
        &self,
        place: (Position, u32),
        author: IdentityId,
    ) -> Option<DeviceIndex> {
        let place = self.place(place)?;
        let holders = numbers(&place.gives).filter_map(|seat| self.seats[seat].holder());
        [place.listed].into_iter().chain(holders).find(|&holder| self.id(holder) == author)
    }

    /// The identity that an entry lists at a place.
    pub(crate) fn listed_at(&self, place: (Position, u32)) -> Option<DeviceIndex> {
        self.place(place).map(|place| place.listed)
    }

    /// The seats and device seats that were given by an entry, or by those that were applied after it.
    pub(crate) fn given_from(&self, first: Position) -> &[Seat] {
        let all: &[Seat] = &self.seats;
        &all[all.partition_point(|seat| seat.entry < first)..]
    }

    /// The device seat that a place gives its `holder` or, with none, the person's seat that it gives.
    pub(crate) fn at(&self, place: (Position, u32), holder: Option<DeviceIndex>) -> Option<SeatNo> {
        numbers(&self.place(place)?.gives).find(|&seat| self.seats[seat].holder() == holder)
    }

    fn place(&self, (entry, index): (Position, u32)) -> Option<&Place> {
        self.places.get(&entry)?.get(index as usize)
    }

    fn list<'a>(&'a self, list: &'a [SeatNo]) -> impl Iterator<Item = (SeatNo, &'a Seat)> {
        list.iter().map(|&seat| (seat, &self.seats[seat]))
    }
}

impl Seat {
    pub(crate) fn is_live(&self) -> bool {
        self.first_ender.is_none()
    }

    /// The role that it was given, if it is a person's seat.
    pub(crate) fn role(&self) -> Option<Role> {
        match self.kind {
            SeatKind::Role(role) => Some(role),
            _ => None,
        }
    }

    /// The device or the recovery key that holds it, if it is a device seat.
    pub(crate) fn holder(&self) -> Option<DeviceIndex> {
        match self.kind {
            SeatKind::Role(_) => None,
            SeatKind::Device(holder) | SeatKind::RecoveryKey(holder) => Some(holder),
        }
    }

    /// Whether it is a device seat, and not a recovery key's.
    pub(crate) fn is_a_devices(&self) -> bool {
        matches!(self.kind, SeatKind::Device(_))
    }

    pub(crate) fn place(&self) -> (Position, u32) {
        (self.entry, self.index)
    }

    /// Orders seats the same way on every peer. A smaller value is more senior.
    pub(crate) fn seniority(&self, history: &History) -> Seniority {
        (history.rank(self.entry), self.index)
    }

    /// Orders the live device seats of one holder, which acts as the person of the least. A card is public,
    /// so anyone else with a card of its account could otherwise take a device over with a backdated entry.
    pub(crate) fn precedence(&self, history: &History) -> (bool, bool, Seniority) {
        (!self.is_a_devices(), self.is_foreign, self.seniority(history))
    }
}

pub(super) fn numbers(range: &Range<SeatNo>) -> impl Iterator<Item = SeatNo> + use<> {
    (range.start.index()..range.end.index()).map(SeatNo::new)
}
