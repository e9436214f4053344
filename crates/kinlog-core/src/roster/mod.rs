//! Who belongs to a group: seats, the revocations that end them, and roles.
//!
//! An *act* is an entry that stands or is void. A new act can only change the verdict on acts that
//! wait on it, and the usual one has none, so it costs no more than the identities that it lists.

mod verdicts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::entry::{Body, Entry, Tip};
use crate::history::{History, Position};
use crate::id::{EntryId, IdentityId};

/// The number that a group gives an identity when an entry first names it. Replaying the same
/// entries in the same order gives the same numbers.
pub type DeviceIndex = usize;

pub(crate) type SeatNo = usize;

/// What an identity that has had a seat is now. `Former < Member < Admin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Role {
    /// All its seats have ended.
    Former,
    /// It reads, writes and repairs.
    Member,
    /// It is a member that also changes the roster.
    Admin,
}

#[derive(Default)]
pub(crate) struct Roster {
    people: Vec<Record>,
    numbers: HashMap<IdentityId, DeviceIndex>,
    seats: Vec<Seat>,
    acts: BTreeMap<Position, Act>,
    members: FixedBitSet,
    member_count: usize,
    admin_count: usize,
    /// The seats that are not live, by the first of their enders that was taken.
    ended: BTreeSet<(Position, SeatNo)>,
}

pub(crate) struct Seat {
    pub(crate) entry: Position,
    pub(crate) index: u32,
    pub(crate) person: DeviceIndex,
    pub(crate) admin: bool,
    /// Empty while the seat is live.
    pub(crate) enders: Vec<Position>,
}

/// An `exclude-member` or a `demote`, as it concerns one identity.
pub(crate) struct Revocation {
    pub(crate) entry: Position,
    pub(crate) excludes: bool,
    pub(crate) cut: Option<Vec<Tip>>,
}

/// What one act changed.
#[derive(Default)]
pub(crate) struct Change {
    /// Those whose seats or role may differ.
    pub(crate) people: Vec<DeviceIndex>,
    /// Those whose role does, each with the role that it had.
    pub(crate) roles: Vec<(DeviceIndex, Option<Role>)>,
    /// The seats that were live, or did not exist, and now have an ender.
    pub(crate) ended: Vec<SeatNo>,
    /// Whether the verdict on an earlier act changed.
    pub(crate) overturned: bool,
}

struct Record {
    id: IdentityId,
    role: Option<Role>,
    seats: Vec<SeatNo>,
    revocations: Vec<Revocation>,
    acts: Vec<Position>,
}

struct Act {
    /// The seat that it acts under; `create` has none.
    seat: Option<SeatNo>,
    by_admin: bool,
    gives: Range<SeatNo>,
    listed: Vec<DeviceIndex>,
    attackers: Vec<Position>,
    /// The acts that it attacks, and those made under a seat that it gave.
    waiters: Vec<Position>,
    stands: bool,
}

impl Roster {
    pub(crate) fn device(&self, id: &IdentityId) -> Option<DeviceIndex> {
        self.numbers.get(id).copied()
    }

    pub(crate) fn intern(&mut self, id: IdentityId) -> DeviceIndex {
        *self.numbers.entry(id).or_insert_with(|| {
            let (seats, revocations, acts) = Default::default();
            self.people.push(Record { id, role: None, seats, revocations, acts });
            self.people.len() - 1
        })
    }

    pub(crate) fn people(&self) -> Range<DeviceIndex> {
        0..self.people.len()
    }

    pub(crate) fn id(&self, person: DeviceIndex) -> IdentityId {
        self.people[person].id
    }

    pub(crate) fn role(&self, person: DeviceIndex) -> Option<Role> {
        self.people[person].role
    }

    pub(crate) fn members(&self) -> &FixedBitSet {
        &self.members
    }

    pub(crate) fn member_count(&self) -> usize {
        self.member_count
    }

    pub(crate) fn admin_count(&self) -> usize {
        self.admin_count
    }

    pub(crate) fn seat(&self, seat: SeatNo) -> &Seat {
        &self.seats[seat]
    }

    /// The seat at a place in an entry's list.
    pub(crate) fn find_seat(&self, entry: Position, index: u32) -> Option<SeatNo> {
        self.acts.get(&entry)?.gives.clone().nth(index as usize)
    }

    pub(crate) fn seats_of(&self, person: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.people[person].seats.iter().map(|&seat| &self.seats[seat])
    }

    pub(crate) fn live_seats(&self, person: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.seats_of(person).filter(|seat| seat.enders.is_empty())
    }

    /// The ended seats that have no ender in an entry's past, those ended last first. The seats
    /// that had ended before anything that its writer missed are not even looked at.
    pub(crate) fn ended_unknown_to<'a>(
        &'a self,
        history: &'a History,
        entry: Position,
    ) -> impl Iterator<Item = &'a Seat> {
        let late = self.ended.range((history.first_unseen(entry), 0)..).rev();
        late.map(|&(_, seat)| &self.seats[seat])
            .filter(move |seat| !seat.ended_before(history, entry))
    }

    /// The verdict on an entry, if it is an act.
    pub(crate) fn verdict(&self, entry: Position) -> Option<bool> {
        self.acts.get(&entry).map(|act| act.stands)
    }

    /// The seat that a writer uses.
    pub(crate) fn senior_seat(
        &self,
        history: &History,
        person: DeviceIndex,
        admin: bool,
    ) -> Option<&Seat> {
        self.live_seats(person)
            .filter(|seat| !admin || self.empowers(history, seat))
            .min_by_key(|seat| seat.seniority(history))
    }

    /// The standing revocations that list a seat's identity and are not in the seat's past.
    pub(crate) fn revoking<'a>(
        &'a self,
        history: &'a History,
        seat: &'a Seat,
    ) -> impl Iterator<Item = &'a Revocation> {
        self.people[seat.person]
            .revocations
            .iter()
            .filter(|x| self.acts[&x.entry].stands && !history.precedes(x.entry, seat.entry))
    }

    /// The cuts of the standing exclusions that list a person.
    pub(crate) fn standing_cuts(&self, person: DeviceIndex) -> impl Iterator<Item = &[Tip]> {
        let standing =
            self.people[person].revocations.iter().filter(|x| self.acts[&x.entry].stands);
        standing.filter_map(|x| x.cut.as_deref())
    }

    /// Takes an act that has just been added to the history.
    pub(crate) fn insert(
        &mut self,
        history: &History,
        at: Position,
        entry: &Entry,
        seat: Option<SeatNo>,
        by_admin: bool,
    ) -> Change {
        let first_seat = self.seats.len();
        let listed = self.record_effects(at, entry);
        let (attackers, waiters) = Default::default();
        let gives = first_seat..self.seats.len();
        self.acts
            .insert(at, Act { seat, by_admin, gives, listed, attackers, waiters, stands: false });
        self.connect(history, at);

        let (judged, overturned) = self.judge_from(history, at);
        let listed = judged.iter().flat_map(|act| &self.acts[act].listed);
        let people: BTreeSet<DeviceIndex> = listed.copied().collect();
        let mut change =
            Change { people: people.into_iter().collect(), overturned, ..Change::default() };
        for &person in &change.people {
            let before = self.role(person);
            self.refresh(history, person, &mut change.ended);
            if self.role(person) != before {
                change.roles.push((person, before));
            }
        }
        change
    }

    /// Notes the seats and revocations in an entry, and returns the people concerned.
    fn record_effects(&mut self, at: Position, entry: &Entry) -> Vec<DeviceIndex> {
        match entry.body() {
            Body::Create(_) => vec![self.give_seat(at, 0, entry.header().author, true)],
            Body::AddMember(seats) => (0..)
                .zip(seats)
                .map(|(index, seat)| self.give_seat(at, index, seat.identity, seat.admin))
                .collect(),
            Body::Demote(list) => list.iter().map(|&id| self.revoke(at, id, false, None)).collect(),
            Body::ExcludeMember(list) => list
                .iter()
                .map(|one| self.revoke(at, one.identity, true, one.cut.clone()))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn give_seat(
        &mut self,
        entry: Position,
        index: u32,
        id: IdentityId,
        admin: bool,
    ) -> DeviceIndex {
        let person = self.intern(id);
        self.people[person].seats.push(self.seats.len());
        self.seats.push(Seat { entry, index, person, admin, enders: Vec::new() });
        person
    }

    fn revoke(
        &mut self,
        entry: Position,
        id: IdentityId,
        excludes: bool,
        cut: Option<Vec<Tip>>,
    ) -> DeviceIndex {
        let person = self.intern(id);
        self.people[person].revocations.push(Revocation { entry, excludes, cut });
        person
    }

    /// Works out one person's enders and role from the verdicts.
    fn refresh(&mut self, history: &History, person: DeviceIndex, newly_ended: &mut Vec<SeatNo>) {
        for number in self.people[person].seats.clone() {
            let enders = self.enders(history, &self.seats[number]);
            let was_live = match self.seats[number].enders.iter().min() {
                Some(&first) => !self.ended.remove(&(first, number)),
                None => true,
            };
            if let Some(&first) = enders.iter().min() {
                self.ended.insert((first, number));
                newly_ended.extend(was_live.then_some(number));
            }
            self.seats[number].enders = enders;
        }
        let role_under = |seat: &Seat| match seat.enders.is_empty() {
            false => Role::Former,
            true if self.empowers(history, seat) => Role::Admin,
            true => Role::Member,
        };
        let role = self.seats_of(person).map(role_under).max();
        let before = std::mem::replace(&mut self.people[person].role, role);
        let count = |role: Option<Role>, least: Role| usize::from(role >= Some(least));
        self.member_count =
            self.member_count + count(role, Role::Member) - count(before, Role::Member);
        self.admin_count = self.admin_count + count(role, Role::Admin) - count(before, Role::Admin);
        self.members.grow(self.people.len());
        self.members.set(person, role >= Some(Role::Member));
    }

    fn enders(&self, history: &History, seat: &Seat) -> Vec<Position> {
        let exclusions = self.revoking(history, seat).filter(|x| x.excludes);
        let mut enders: Vec<Position> = exclusions.map(|x| x.entry).collect();
        let mut link = Some(seat.entry);
        while let Some(act) = link.map(|entry| &self.acts[&entry]).filter(|act| !act.stands) {
            enders.extend(act.attackers.iter().filter(|x| self.acts[x].stands));
            link = act.seat.map(|seat| self.seats[seat].entry);
        }
        enders
    }

    /// Whether a seat is an admin's, and no demotion has come after it or beside it.
    fn empowers(&self, history: &History, seat: &Seat) -> bool {
        seat.admin && self.revoking(history, seat).all(|x| x.excludes)
    }
}

impl Seat {
    /// Smaller is more senior.
    pub(crate) fn seniority(&self, history: &History) -> ((u32, EntryId), u32) {
        (history.rank(self.entry), self.index)
    }

    /// Whether the writer of an entry knew that this seat had ended.
    pub(crate) fn ended_before(&self, history: &History, entry: Position) -> bool {
        self.enders.iter().any(|&ender| history.precedes(ender, entry))
    }
}

/// The people of one set who are not in another. It skips a word at a time, where the bit set's own
/// `difference` visits every member.
pub(crate) fn without(
    all: &FixedBitSet,
    some: &FixedBitSet,
) -> impl Iterator<Item = DeviceIndex> + use<> {
    let mut rest = all.clone();
    rest.difference_with(some);
    rest.into_ones()
}
