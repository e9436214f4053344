//! Who is a member, and in which role, as that follows from the live seats.
//!
//! A role belongs to a person. A device is a member while it has a live device seat under a person who has
//! a live seat, and then has that person's role. For example, demoting Bob changes the role of both his
//! phone and his laptop.

use super::Role;
use crate::index::{DeviceIndex, SeatNo};
use crate::set::DeviceSet;

#[derive(Default)]
pub(crate) struct Members {
    /// By the number of each identity, up to the last that has had a seat.
    records: Vec<Record>,
    set: DeviceSet,
    devices: Count,
    /// A person counts while it has a member.
    people: Count,
}

/// How many there are, and how many of those are admins.
#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub(crate) all: usize,
    pub(crate) admins: usize,
}

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    pub(crate) role: Role,
    /// The person that it acts as or, if it is out, that it was last seated under.
    pub(crate) person: DeviceIndex,
}

#[derive(Clone, Copy, Default)]
struct Record {
    as_device: Option<Standing>,
    /// The device seat that decides that.
    deciding_seat: Option<SeatNo>,
    as_person: Option<Role>,
    /// The members that act as this person.
    members: Count,
}

impl Members {
    pub(crate) fn set(&self) -> &DeviceSet {
        &self.set
    }

    pub(crate) fn devices(&self) -> Count {
        self.devices
    }

    pub(crate) fn people(&self) -> Count {
        self.people
    }

    /// What an identity is as a device, if it has ever had a device seat.
    pub(crate) fn device(&self, device: DeviceIndex) -> Option<Standing> {
        self.record(device).as_device
    }

    /// A person's role, if it has ever had a seat.
    pub(crate) fn person_role(&self, person: DeviceIndex) -> Option<Role> {
        self.record(person).as_person
    }

    /// The members that act as a person.
    pub(crate) fn of_person(&self, person: DeviceIndex) -> Count {
        self.record(person).members
    }

    pub(super) fn deciding_seat(&self, device: DeviceIndex) -> Option<SeatNo> {
        self.record(device).deciding_seat
    }

    pub(super) fn set_deciding_seat(&mut self, device: DeviceIndex, seat: Option<SeatNo>) {
        self.record_mut(device).deciding_seat = seat;
    }

    pub(super) fn set_person_role(&mut self, person: DeviceIndex, role: Option<Role>) {
        self.record_mut(person).as_person = role;
    }

    /// Returns what the device was before.
    pub(super) fn set_device(
        &mut self,
        device: DeviceIndex,
        now: Option<Standing>,
    ) -> Option<Standing> {
        let before = std::mem::replace(&mut self.record_mut(device).as_device, now);
        if before != now {
            self.count(before, -1);
            self.count(now, 1);
            self.set.set(device, now.is_some_and(|now| now.role > Role::Former));
        }
        before
    }

    /// Adds a device to the counts, or takes it off them.
    fn count(&mut self, device: Option<Standing>, step: isize) {
        let Some(Standing { role, person }) = device.filter(|it| it.role > Role::Former) else {
            return;
        };
        let before = self.of_person(person);
        let admin_step = if role == Role::Admin { step } else { 0 };
        self.devices.add(step, admin_step);
        self.record_mut(person).members.add(step, admin_step);
        let now = self.of_person(person);
        let crossed = |before: usize, now: usize| isize::from(now > 0) - isize::from(before > 0);
        self.people.add(crossed(before.all, now.all), crossed(before.admins, now.admins));
    }

    fn record(&self, number: DeviceIndex) -> Record {
        self.records.get(number.index()).copied().unwrap_or_default()
    }

    fn record_mut(&mut self, number: DeviceIndex) -> &mut Record {
        if self.records.len() <= number.index() {
            self.records.resize(number.index() + 1, Record::default());
        }
        &mut self.records[number.index()]
    }
}

impl Count {
    fn add(&mut self, all: isize, admins: isize) {
        self.all = self.all.strict_add_signed(all);
        self.admins = self.admins.strict_add_signed(admins);
    }
}
