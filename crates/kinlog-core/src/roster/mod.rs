//! Who belongs to a group, and in which role.
//!
//! A `create` or an `add-member` gives each identity that it lists a *seat*. An identity is a
//! member while it has a *live* seat. An exclusion ends every seat of its target, except those that
//! were given later, with the exclusion in their past. For example, if Alice excludes Carol while
//! Bob concurrently adds her again, Carol is out. If Bob adds her after he has seen the exclusion,
//! she has a new live seat. A `demote` takes the admin role from seats by the same rule.
//!
//! An entry that can change the roster is an *act*. An act either *stands* or is *void*, as
//! [`verdicts`] decides, and a seat that a void act gave is not live. A new act can only change the
//! verdict on acts that depend on it. Usually there are none, so an act costs time only for the
//! identities that it lists.

mod verdicts;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use verdicts::Revokers;

use crate::devices::DeviceSet;
use crate::entry::{Body, Entry, Tip};
use crate::history::History;
use crate::id::{EntryId, IdentityId};
use crate::index::{DeviceIndex, IndexVec, Position, SeatNo, sorted_set};

/// The role of an identity that has been in a group. `Former < Member < Admin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Role {
    /// It has left or has been excluded: all its seats have ended.
    Former,
    /// It can read and write messages, and finish a change of key that someone else began.
    Member,
    /// It is a member that can also change who is in the group.
    Admin,
}

#[derive(Default)]
pub(crate) struct Roster {
    devices: IndexVec<DeviceIndex, Device>,
    numbers: HashMap<IdentityId, DeviceIndex>,
    seats: IndexVec<SeatNo, Seat>,
    acts: HashMap<Position, Act>,
    revokers: HashMap<DeviceIndex, Revokers>,
    members: DeviceSet,
    member_count: usize,
    admin_count: usize,
    /// The seats that are not live, ordered by the earliest position among their enders.
    ended: BTreeSet<(Position, SeatNo)>,
}

pub(crate) struct Seat {
    /// The entry that gave the seat.
    pub(crate) entry: Position,
    /// The seat's place in that entry's list.
    pub(crate) index: u32,
    pub(crate) device: DeviceIndex,
    pub(crate) admin: bool,
    /// The standing revocations that ended the seat, or that voided the act that gave it. This is
    /// empty while the seat is live.
    pub(crate) enders: Vec<Position>,
}

/// The depth and id of the entry that gave a seat, and the seat's place in that entry's list.
pub(crate) type Seniority = ((u32, EntryId), u32);

/// An `exclude-member` or a `demote`, as it concerns one identity.
pub(crate) struct Revocation {
    pub(crate) entry: Position,
    pub(crate) excludes: bool,
    pub(crate) cut: Option<Vec<Tip>>,
}

/// What one act changed.
#[derive(Default)]
pub(crate) struct Change {
    /// The devices whose seats or role may have changed.
    pub(crate) devices: Vec<DeviceIndex>,
    /// The devices whose role has changed, each with the role that it had before.
    pub(crate) roles: Vec<(DeviceIndex, Option<Role>)>,
    /// The seats that were live, or did not exist, and now have an ender.
    pub(crate) ended: Vec<SeatNo>,
    /// Whether the verdict on an earlier act changed.
    pub(crate) overturned: bool,
}

/// What the roster knows of one device.
struct Device {
    id: IdentityId,
    role: Option<Role>,
    seats: Vec<SeatNo>,
    revocations: Vec<Revocation>,
    /// The acts that it has written.
    acts: Vec<Position>,
}

struct Act {
    /// The seat that it acts under; `create` has none.
    seat: Option<SeatNo>,
    /// An act that is not an admin's is `create`, or a leaving.
    by_admin: bool,
    /// The seats that it gives.
    gives: Range<SeatNo>,
    /// The devices that it seats or revokes.
    listed: Vec<DeviceIndex>,
    /// The admins' revocations that make it void if they stand.
    attackers: Vec<Position>,
    /// The acts whose verdict depends on this one's: those made under a seat that it gave and,
    /// unless it is a leaving, those that it attacks.
    dependants: Vec<Position>,
    stands: bool,
}

impl Roster {
    pub(crate) fn device(&self, id: &IdentityId) -> Option<DeviceIndex> {
        self.numbers.get(id).copied()
    }

    /// The number of a device, which is given one if it has none yet.
    pub(crate) fn intern(&mut self, id: IdentityId) -> DeviceIndex {
        *self.numbers.entry(id).or_insert_with(|| {
            self.devices.push(Device {
                id,
                role: None,
                seats: Vec::new(),
                revocations: Vec::new(),
                acts: Vec::new(),
            })
        })
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.devices.numbers()
    }

    /// The identities of the devices from `first` on, in the order of their numbers.
    pub(crate) fn ids_from(&self, first: DeviceIndex) -> impl Iterator<Item = IdentityId> {
        self.devices.iter().skip(first.index()).map(|record| record.id)
    }

    /// Like [`Roster::intern`], for many identities.
    ///
    /// A `re-add` lists members by seniority, so each usually has the number after the last one's.
    /// Trying that number first saves a lookup in a table that is too large for the CPU's cache.
    pub(crate) fn intern_all(&mut self, ids: impl Iterator<Item = IdentityId>) -> Vec<DeviceIndex> {
        let mut guess = DeviceIndex::default();
        let intern = |id| {
            let is_right = self.devices.get(guess).is_some_and(|record| record.id == id);
            let device = if is_right { guess } else { self.intern(id) };
            guess = DeviceIndex::new(device.index() + 1);
            device
        };
        ids.map(intern).collect()
    }

    pub(crate) fn id(&self, device: DeviceIndex) -> IdentityId {
        self.devices[device].id
    }

    pub(crate) fn role(&self, device: DeviceIndex) -> Option<Role> {
        self.devices[device].role
    }

    pub(crate) fn members(&self) -> &DeviceSet {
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
        let Range { start, end } = self.acts.get(&entry)?.gives;
        (start.index()..end.index()).nth(index as usize).map(SeatNo::new)
    }

    pub(crate) fn seats_of(&self, device: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.devices[device].seats.iter().map(|&seat| &self.seats[seat])
    }

    pub(crate) fn live_seats(&self, device: DeviceIndex) -> impl Iterator<Item = &Seat> {
        self.seats_of(device).filter(|seat| seat.enders.is_empty())
    }

    /// The ended seats that have no ender in an entry's past, most recently ended first. Seats that
    /// ended before the first entry that its writer missed are skipped without being visited.
    pub(crate) fn ended_unknown_to<'a>(
        &'a self,
        history: &'a History,
        entry: Position,
    ) -> impl Iterator<Item = &'a Seat> {
        let late = self.ended.range((history.first_unseen(entry), SeatNo::default())..).rev();
        late.map(|&(_, seat)| &self.seats[seat])
            .filter(move |seat| !seat.ended_before(history, entry))
    }

    /// The verdict on an entry, if it is an act.
    pub(crate) fn verdict(&self, entry: Position) -> Option<bool> {
        self.acts.get(&entry).map(|act| act.stands)
    }

    /// A device's most senior live seat, which is the one that it writes under. If `admin` is set,
    /// only seats with the admin role count.
    pub(crate) fn senior_seat(
        &self,
        history: &History,
        device: DeviceIndex,
        admin: bool,
    ) -> Option<&Seat> {
        self.live_seats(device)
            .filter(|seat| !admin || self.has_admin_role(history, seat))
            .min_by_key(|seat| seat.seniority(history))
    }

    /// The standing revocations that list a seat's identity and are not in the seat's past.
    pub(crate) fn revocations_of<'a>(
        &'a self,
        history: &'a History,
        seat: &'a Seat,
    ) -> impl Iterator<Item = &'a Revocation> {
        let standing = self.standing_revocations(seat.device);
        standing.filter(|revocation| !history.precedes(revocation.entry, seat.entry))
    }

    /// The cuts of the standing exclusions that list a device.
    pub(crate) fn standing_cuts(&self, device: DeviceIndex) -> impl Iterator<Item = &[Tip]> {
        self.standing_revocations(device).filter_map(|revocation| revocation.cut.as_deref())
    }

    /// The void ones are not visited. A member that has been added again can sign any number of
    /// those, by leaving under its old seat.
    fn standing_revocations(&self, device: DeviceIndex) -> impl Iterator<Item = &Revocation> {
        let all = &self.devices[device].revocations;
        let revokers = (!all.is_empty()).then(|| &self.revokers[&device]);
        revokers.into_iter().flat_map(|revokers| &revokers.standing).map(|&place| &all[place])
    }

    /// Records and judges an act that has just been added to the history.
    pub(crate) fn insert(
        &mut self,
        history: &History,
        at: Position,
        entry: &Entry,
        seat: Option<SeatNo>,
        by_admin: bool,
    ) -> Change {
        let first_seat = self.seats.next_number();
        let listed = self.record_effects(at, entry);
        let act = Act {
            seat,
            by_admin,
            gives: first_seat..self.seats.next_number(),
            listed,
            attackers: Vec::new(),
            dependants: Vec::new(),
            stands: false,
        };
        self.acts.insert(at, act);
        self.connect(history, at);

        let (judged, overturned) = self.judge_from(history, at);
        if self.is_leaving(at) {
            return self.record_leaving(history, at);
        }
        let listed = judged.iter().flat_map(|act| &self.acts[act].listed);
        let mut change =
            Change { devices: sorted_set(listed.copied()), overturned, ..Change::default() };
        for &device in &change.devices {
            let before = self.role(device);
            self.refresh(history, device, &mut change.ended);
            if self.role(device) != before {
                change.roles.push((device, before));
            }
        }
        change
    }

    /// Ends the seats of a leaving's author, if it stands. A new leaving changes no other verdict and
    /// bears on every seat, so the author's earlier revocations need not be looked at.
    fn record_leaving(&mut self, history: &History, at: Position) -> Change {
        let mut change = Change::default();
        if !self.acts[&at].stands {
            return change;
        }
        let device = history.node(at).author;
        let place = self.devices[device].revocations.len() - 1;
        self.revokers.entry(device).or_default().standing.push(place);
        for &number in &self.devices[device].seats {
            let enders = &mut self.seats[number].enders;
            if enders.is_empty() {
                self.ended.insert((at, number));
                change.ended.push(number);
            }
            enders.push(at);
        }
        let before = self.role(device);
        self.update_role(history, device);
        change.devices.push(device);
        change.roles.extend((self.role(device) != before).then_some((device, before)));
        change
    }

    /// Notes the seats and revocations in an entry, and returns the devices concerned.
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
        let device = self.intern(id);
        let seat = self.seats.push(Seat { entry, index, device, admin, enders: Vec::new() });
        self.devices[device].seats.push(seat);
        device
    }

    fn revoke(
        &mut self,
        entry: Position,
        id: IdentityId,
        excludes: bool,
        cut: Option<Vec<Tip>>,
    ) -> DeviceIndex {
        let device = self.intern(id);
        self.devices[device].revocations.push(Revocation { entry, excludes, cut });
        device
    }

    /// Computes the enders of a device's seats, and its role, from the verdicts.
    fn refresh(&mut self, history: &History, device: DeviceIndex, newly_ended: &mut Vec<SeatNo>) {
        if let Some(revokers) = self.revokers.get_mut(&device) {
            let all = &self.devices[device].revocations;
            revokers.standing =
                (0..all.len()).filter(|&at| self.acts[&all[at].entry].stands).collect();
        }
        for number in self.devices[device].seats.clone() {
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
        self.update_role(history, device);
    }

    fn update_role(&mut self, history: &History, device: DeviceIndex) {
        let role_under = |seat: &Seat| match seat.enders.is_empty() {
            false => Role::Former,
            true if self.has_admin_role(history, seat) => Role::Admin,
            true => Role::Member,
        };
        let role = self.seats_of(device).map(role_under).max();
        let before = std::mem::replace(&mut self.devices[device].role, role);
        let count = |role: Option<Role>, least: Role| usize::from(role >= Some(least));
        self.member_count =
            self.member_count + count(role, Role::Member) - count(before, Role::Member);
        self.admin_count = self.admin_count + count(role, Role::Admin) - count(before, Role::Admin);
        self.members.set(device, role >= Some(Role::Member));
    }

    fn enders(&self, history: &History, seat: &Seat) -> Vec<Position> {
        let exclusions =
            self.revocations_of(history, seat).filter(|revocation| revocation.excludes);
        let mut enders: Vec<Position> = exclusions.map(|revocation| revocation.entry).collect();
        let mut giver = Some(seat.entry);
        while let Some(act) = giver.filter(|act| !self.acts[act].stands) {
            let attackers = self.attackers(history, act).into_iter();
            enders.extend(attackers.filter(|revocation| self.acts[revocation].stands));
            giver = self.seat_giver(act);
        }
        enders
    }

    /// Whether a seat has the admin role: it was given as an admin's, and every standing demotion
    /// of its device is in its past.
    fn has_admin_role(&self, history: &History, seat: &Seat) -> bool {
        seat.admin && self.revocations_of(history, seat).all(|revocation| revocation.excludes)
    }
}

impl Seat {
    /// Orders seats the same way on every peer. A smaller value is more senior.
    pub(crate) fn seniority(&self, history: &History) -> Seniority {
        (history.rank(self.entry), self.index)
    }

    /// Whether the writer of an entry knew that this seat had ended.
    pub(crate) fn ended_before(&self, history: &History, entry: Position) -> bool {
        self.enders.iter().any(|&ender| history.precedes(ender, entry))
    }
}
