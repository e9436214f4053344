//! Who belongs to a group, and in which role.
//!
//! An entry that can change the roster is an *act*. [`record`] reads what it gives and revokes, [`attacks`]
//! says which other acts it contradicts, and [`verdicts`] decides whether it *stands* or is *void*. A seat
//! is *live* unless a standing revocation has ended it, or the act that gave it is void. The [`members`]
//! follow from the live seats.
//!
//! A new act can only change the verdict on acts that depend on it. Usually there are none, so an act
//! costs time only for the people that it lists.

mod attacks;
mod duels;
mod invitations;
mod members;
mod record;
mod revocations;
mod role;
mod seats;
mod verdicts;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use attacks::{Acts, Attacks, Authority};
pub(crate) use invitations::{Invitation, Invitations};
use members::Members;
pub(crate) use members::Standing;
pub(crate) use record::NewAct;
use record::Recorder;
pub(crate) use revocations::{Revocation, Revocations, Target};
pub use role::Role;
pub(crate) use seats::{Acting, Seat, SeatKind, Seats, Seniority};

use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, SeatNo, sorted_set};
use crate::set::DeviceSet;

#[derive(Default)]
pub(crate) struct Roster {
    pub(crate) seats: Seats,
    pub(crate) revocations: Revocations,
    pub(crate) invitations: Invitations,
    pub(crate) standings: Members,
    acts: Acts,
    /// The seats that are not live, ordered by the earliest position among their enders.
    ended: BTreeSet<(Position, SeatNo)>,
}

/// What one act changed.
#[derive(Default)]
pub(crate) struct Change {
    /// The devices whose seats, role or messages may have been affected.
    pub(crate) devices: Vec<DeviceIndex>,
    /// The devices whose role or person has changed, each with what it was before.
    pub(crate) moved: Vec<(DeviceIndex, Option<Standing>)>,
    /// The seats that were live, or did not exist, and now have an ender.
    pub(crate) ended: Vec<SeatNo>,
    /// Whether the verdict on an earlier act changed.
    pub(crate) overturned: bool,
}

/// Queries.
impl Roster {
    pub(crate) fn id(&self, device: DeviceIndex) -> IdentityId {
        self.seats.id(device)
    }

    /// A device's role, if it has ever had a device seat.
    pub(crate) fn role(&self, device: DeviceIndex) -> Option<Role> {
        self.standings.device(device).map(|standing| standing.role)
    }

    pub(crate) fn members(&self) -> &DeviceSet {
        self.standings.set()
    }

    /// The verdict on an entry, if it is an act.
    pub(crate) fn verdict(&self, entry: Position) -> Option<bool> {
        self.acts.get(entry).map(|act| act.stands)
    }

    pub(crate) fn stands(&self, entry: Position) -> bool {
        self.verdict(entry) == Some(true)
    }

    /// The seats under which an act was made.
    pub(crate) fn made_under(&self, act: Position) -> Option<Acting> {
        self.acts.get(act)?.under
    }

    /// The person who made an act.
    pub(crate) fn made_by(&self, act: Position) -> Option<DeviceIndex> {
        self.made_under(act).map(|under| self.seats.get(under.seat).person)
    }

    pub(crate) fn is_admins_act(&self, act: Position) -> bool {
        self.acts.get(act).is_some_and(|act| act.authority == Authority::Admin)
    }

    /// Whether an act is a `remove-device`.
    pub(crate) fn is_removal(&self, act: Position) -> bool {
        let first = self.acts.get(act).and_then(|act| act.revokes.first());
        matches!(first, Some(Target::Device { .. }))
    }

    /// The role of a person's seat, as the standing demotions have left it.
    pub(crate) fn role_of_seat(&self, history: &History, seat: &Seat) -> Role {
        let Some(given) = seat.role().filter(|_| seat.is_live()) else { return Role::Former };
        self.revocations.bearing_on(history, seat).map(Revocation::leaves).fold(given, Role::min)
    }

    /// The live device seat of a device or a recovery key that takes precedence. Its person has a live seat,
    /// because whatever ends a person's last one ends the device seats too.
    pub(crate) fn senior_device_seat(
        &self,
        history: &History,
        holder: DeviceIndex,
    ) -> Option<SeatNo> {
        let live = self.seats.of_holder(holder).filter(|(_, seat)| seat.is_live());
        live.min_by_key(|(_, seat)| seat.precedence(history)).map(|it| it.0)
    }

    /// The seats under which a device or a recovery key writes what needs a `role`.
    pub(crate) fn seats_for(
        &self,
        history: &History,
        holder: DeviceIndex,
        role: Role,
    ) -> Option<Acting> {
        let senior = self.senior_device_seat(history, holder)?;
        let person = self.seats.get(senior).person;
        let allowed = self
            .seats
            .of_person(person)
            .filter(|(_, seat)| self.role_of_seat(history, seat) >= role);
        let (seat, given) = allowed.min_by_key(|(_, seat)| seat.seniority(history))?;
        let same_entry = self.seats.of_holder(holder).filter(|(_, device_seat)| {
            device_seat.is_live()
                && (device_seat.entry, device_seat.person) == (given.entry, person)
        });
        let nearest = same_entry.min_by_key(|(_, device_seat)| device_seat.index != given.index);
        Some(Acting { seat, device_seat: nearest.map_or(senior, |(number, _)| number) })
    }

    /// The ended seats that have no ender in an entry's past, most recently ended first. Seats that
    /// ended before the first entry that its writer missed are skipped without being visited.
    pub(crate) fn ended_unknown_to<'a>(
        &'a self,
        history: &'a History,
        entry: Position,
    ) -> impl Iterator<Item = &'a Seat> {
        let late = self.ended.range((history.first_unseen(entry), SeatNo::default())..).rev();
        late.map(|&(_, seat)| self.seats.get(seat))
            .filter(move |seat| !self.ended_before(history, seat, entry))
    }

    /// Whether a standing removal disowns a person's card, or bare id, which has this `chain` of keys.
    pub(crate) fn is_disowned(
        &self,
        history: &History,
        person: DeviceIndex,
        chain: &[IdentityId],
    ) -> bool {
        let mut removals = self.revocations.standing(Target::Cards(person));
        removals.any(|removal| self.attacks(history).disowns(removal.entry, person, chain))
    }

    /// The standing entries that ended a seat, or that voided the act that gave it, in ascending order.
    pub(crate) fn enders(&self, history: &History, seat: &Seat) -> Vec<Position> {
        if seat.is_live() { Vec::new() } else { self.attacks(history).enders(seat) }
    }

    /// The latest ender of the device seat that a device lost last.
    pub(crate) fn last_ender(&self, history: &History, device: DeviceIndex) -> Option<Position> {
        let last = self.seats.of_device(device).max_by_key(|seat| seat.first_ender)?;
        self.enders(history, last).pop()
    }

    /// Whether the writer of an entry knew that a seat had ended.
    pub(crate) fn ended_before(&self, history: &History, seat: &Seat, entry: Position) -> bool {
        let is_known = |ender: Position| history.precedes(ender, entry);
        seat.first_ender.is_some_and(|first| {
            is_known(first)
                || (first < entry && self.enders(history, seat).into_iter().any(is_known))
        })
    }

    fn attacks<'a>(&'a self, history: &'a History) -> Attacks<'a> {
        let Self { seats, revocations, invitations, acts, .. } = self;
        Attacks { history, seats, revocations, invitations, acts }
    }
}

/// Taking an act.
impl Roster {
    /// Records and judges an act, and brings the seats and the members up to date.
    pub(crate) fn insert(&mut self, history: &History, new: NewAct<'_>) -> Change {
        let Self { seats, revocations, invitations, acts, .. } = self;
        Recorder { history, seats, revocations, invitations, acts, new }.record();
        let verdicts = verdicts::judge_from(self.attacks(history), new.at);

        let mut change = Change::default();
        let mut targets = BTreeSet::new();
        for &(at, stands) in &verdicts {
            let act = self.acts.get_mut(at);
            if std::mem::replace(&mut act.stands, stands) != stands {
                change.overturned |= at != new.at;
                act.revokes.iter().for_each(|&it| self.revocations.set_verdict(it, at, stands));
                targets.extend(&act.revokes);
                change.devices.extend(&act.restores);
            }
        }
        let mut touched = Vec::new();
        for &(at, stands) in &verdicts {
            let attacks = self.attacks(history);
            if attacks.act(at).revokes.is_empty() {
                touched.extend(seats::numbers(&attacks.act(at).gives));
                self.acts.get_mut(at).voided_by = if stands { None } else { attacks.voided_by(at) };
            }
        }
        targets.iter().for_each(|&target| self.list_seats(target, &mut touched));
        let touched = sorted_set(touched);
        touched.iter().for_each(|&seat| self.update_first_ender(history, seat, &mut change));
        let are_new = verdicts.len() == 1 && targets.is_empty();
        self.update_members(history, &touched, are_new, &mut change);
        change
    }

    fn list_seats(&self, target: Target, list: &mut Vec<SeatNo>) {
        match target {
            Target::Person(person) => {
                let all = self.seats.of_person(person).chain(self.seats.under_person(person));
                list.extend(all.map(|(number, _)| number));
            }
            Target::Device { person, device } => {
                let own = self.seats.of_holder(device).filter(|(_, seat)| seat.person == person);
                list.extend(own.map(|(number, _)| number));
            }
            Target::Cards(_) => {}
        }
    }

    fn update_first_ender(&mut self, history: &History, number: SeatNo, change: &mut Change) {
        let seat = self.seats.get(number);
        let (before, first) = (seat.first_ender, self.attacks(history).first_ender(seat));
        if first != before {
            self.seats.set_first_ender(number, first);
            before.into_iter().for_each(|ender| _ = self.ended.remove(&(ender, number)));
            self.ended.extend(first.map(|ender| (ender, number)));
            change.ended.extend(before.is_none().then_some(number));
        }
    }

    /// If the `touched` seats `are_new`, the others have not changed. A member can have any number of
    /// those, so then only what is known of them is compared with the new ones.
    fn update_members(
        &mut self,
        history: &History,
        touched: &[SeatNo],
        are_new: bool,
        change: &mut Change,
    ) {
        let seats = || touched.iter().map(|&number| (number, self.seats.get(number)));
        let mut holders = Vec::from_iter(seats().filter_map(|(_, seat)| seat.holder()));
        let mut recounted = HashSet::new();
        for (_, seat) in seats().filter(|(_, seat)| seat.role().is_some()) {
            let before = self.standings.person_role(seat.person);
            let role = if are_new {
                before.max(Some(self.role_of_seat(history, seat)))
            } else if recounted.insert(seat.person) {
                self.seats.of_person(seat.person).map(|it| self.role_of_seat(history, it.1)).max()
            } else {
                continue;
            };
            self.standings.set_person_role(seat.person, role);
            if role != before || !are_new {
                holders.extend(self.seats.under_person(seat.person).filter_map(|it| it.1.holder()));
            }
        }
        recounted.clear();
        for (number, seat) in seats() {
            let SeatKind::Device(device) = seat.kind else { continue };
            let deciding = if are_new {
                self.deciding(
                    history,
                    self.standings.deciding_seat(device).into_iter().chain([number]),
                )
            } else if recounted.insert(device) {
                self.deciding(history, self.seats.of_holder(device).map(|(number, _)| number))
            } else {
                continue;
            };
            self.standings.set_deciding_seat(device, deciding);
        }
        change.devices = sorted_set(holders.into_iter().chain(std::mem::take(&mut change.devices)));
        for &device in &change.devices {
            let now = self.standings.deciding_seat(device).and_then(|seat| self.standing(seat));
            let before = self.standings.set_device(device, now);
            change.moved.extend((before != now).then_some((device, before)));
        }
    }

    /// Of some device seats of one device, the live one that takes precedence, or else the most junior.
    fn deciding(&self, history: &History, among: impl Iterator<Item = SeatNo>) -> Option<SeatNo> {
        among.filter(|&number| self.seats.get(number).is_a_devices()).min_by_key(|&number| {
            let seat = self.seats.get(number);
            let precedence = seat.is_live().then(|| seat.precedence(history));
            (!seat.is_live(), precedence, Reverse(seat.seniority(history)))
        })
    }

    fn standing(&self, deciding: SeatNo) -> Option<Standing> {
        let seat = self.seats.get(deciding);
        let role =
            if seat.is_live() { self.standings.person_role(seat.person)? } else { Role::Former };
        Some(Standing { role, person: seat.person })
    }
}
