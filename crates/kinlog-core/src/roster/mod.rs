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
mod invitations;
mod members;
mod record;
mod revocations;
mod role;
mod seats;
mod verdicts;

use std::collections::BTreeSet;

use attacks::{Acts, Attacks, Authority};
pub(crate) use invitations::{Invitation, Invitations};
use members::Members;
pub(crate) use members::Standing;
pub(crate) use record::NewAct;
use record::Recorder;
pub(crate) use revocations::{Revocation, Revocations, Target};
pub use role::Role;
pub(crate) use seats::{Acting, Seat, SeatKind, Seats, Seniority};

use crate::devices::DeviceSet;
use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, SeatNo, sorted_set};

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

    /// The most senior live device seat of a device or a recovery key whose person has a live seat.
    pub(crate) fn senior_device_seat(
        &self,
        history: &History,
        holder: DeviceIndex,
    ) -> Option<SeatNo> {
        let live = self.seats.of_holder(holder).filter(|(_, seat)| self.counts(seat));
        live.min_by_key(|(_, seat)| (!seat.is_a_devices(), seat.seniority(history))).map(|it| it.0)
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
            .filter(move |seat| !seat.ended_before(history, entry))
    }

    /// Whether a standing removal disowns a person's card, or bare id, which has this `chain` of keys.
    pub(crate) fn is_disowned(
        &self,
        history: &History,
        person: DeviceIndex,
        chain: &[IdentityId],
    ) -> bool {
        self.attacks(history).disowners(person, chain).into_iter().any(|by| self.stands(by))
    }

    /// Whether a device seat is live, and so is a seat of its person.
    fn counts(&self, device_seat: &Seat) -> bool {
        device_seat.is_live() && self.standings.person_role(device_seat.person) > Some(Role::Former)
    }

    fn attacks<'a>(&'a self, history: &'a History) -> Attacks<'a> {
        Attacks { history, seats: &self.seats, revocations: &self.revocations, acts: &self.acts }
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
        let mut touched = Vec::new();
        for (&at, &stands) in &verdicts {
            change.overturned |= self.acts.set_verdict(at, stands) != stands && at != new.at;
            let act = self.acts.get(at).expect("it has been judged");
            touched.extend(seats::numbers(&act.gives));
            // A revocation that is void from the start has never had an effect.
            if stands || at != new.at {
                act.revokes.iter().for_each(|&it| self.revocations.set_verdict(it, at, stands));
                act.revokes.iter().for_each(|&target| self.list_seats(target, &mut touched));
                change.devices.extend(&act.restores);
            }
        }
        let touched = sorted_set(touched);
        let only_act = (verdicts.len() == 1).then_some(new.at);
        touched.iter().for_each(|&seat| self.update_enders(history, seat, only_act, &mut change));
        self.update_members(history, &touched, &mut change);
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
        }
    }

    /// If the new act is the `only_act` that was judged, it can do no more than join the enders of an older
    /// seat. The other revocations of that seat, of which a member can sign any number, are then not visited.
    fn update_enders(
        &mut self,
        history: &History,
        number: SeatNo,
        only_act: Option<Position>,
        change: &mut Change,
    ) {
        let seat = self.seats.get(number);
        let first_before = seat.enders.first().copied();
        match only_act.filter(|&act| act != seat.entry) {
            Some(act) if self.revocations.ends(act, seat) => {
                self.seats.enders_mut(number).push(act)
            }
            Some(_) => {}
            None => *self.seats.enders_mut(number) = self.enders(history, seat),
        }
        let first = self.seats.get(number).enders.first().copied();
        if first != first_before {
            first_before.into_iter().for_each(|ender| _ = self.ended.remove(&(ender, number)));
            self.ended.extend(first.map(|ender| (ender, number)));
            change.ended.extend(first_before.is_none().then_some(number));
        }
    }

    /// A seat's enders, in ascending order.
    fn enders(&self, history: &History, seat: &Seat) -> Vec<Position> {
        let ending = self.revocations.bearing_on(history, seat).filter(|it| it.ends_seats());
        let mut enders = Vec::from_iter(ending.map(|revocation| revocation.entry));
        if !self.stands(seat.entry) {
            let attacks = self.attacks(history);
            // Each act needs only earlier ones, so taking the latest first visits each once.
            let mut void = BTreeSet::from([seat.entry]);
            while let Some(act) = void.pop_last() {
                enders.extend(attacks.attackers(act).into_iter().filter(|&by| self.stands(by)));
                void.extend(attacks.act(act).needs.iter().filter(|&&needed| !self.stands(needed)));
            }
        }
        sorted_set(enders)
    }

    fn update_members(&mut self, history: &History, touched: &[SeatNo], change: &mut Change) {
        let seats = || touched.iter().map(|&seat| self.seats.get(seat));
        let people = sorted_set(seats().filter(|it| it.role().is_some()).map(|seat| seat.person));
        let theirs = people.iter().flat_map(|&person| self.seats.under_person(person));
        let holders = theirs.map(|(_, seat)| seat).chain(seats()).filter_map(Seat::holder);
        change.devices = sorted_set(holders.chain(std::mem::take(&mut change.devices)));
        for person in people {
            let roles = self.seats.of_person(person).map(|(_, it)| self.role_of_seat(history, it));
            self.standings.set_person_role(person, roles.max());
        }
        for &device in &change.devices {
            let now = self.standing(history, device);
            let before = self.standings.set_device(device, now);
            change.moved.extend((before != now).then_some((device, before)));
        }
    }

    fn standing(&self, history: &History, device: DeviceIndex) -> Option<Standing> {
        let seniority = |seat: &&Seat| seat.seniority(history);
        match self.seats.of_device(device).filter(|seat| self.counts(seat)).min_by_key(seniority) {
            Some(&Seat { person, .. }) => {
                self.standings.person_role(person).map(|role| Standing { role, person })
            }
            None => {
                let last = self.seats.of_device(device).max_by_key(seniority)?;
                Some(Standing { role: Role::Former, person: last.person })
            }
        }
    }
}
