//! Who belongs, in which role, and the group's settings.

use crate::entry::{Body, KnownExtension, Pool};
use crate::{Entry, EntryId, Format, IdentityId, Role};

use super::graph::reached;
use super::{Ids, Model, Seat, SeatKind, Under};

impl<'a> Model<'a> {
    /// Every seat and device seat with its enders, most senior first.
    pub fn seats(&self) -> &[(Seat, Ids)] {
        &self.seats
    }

    /// The device seats among them, without those of recovery keys.
    pub fn device_seats(&self) -> impl Iterator<Item = &(Seat, Ids)> {
        self.seats.iter().filter(|(seat, _)| seat.kind == SeatKind::Device)
    }

    /// The seats and device seats that have no ender, most senior first.
    pub fn live(&self) -> impl Iterator<Item = Seat> {
        self.seats.iter().filter(|(_, enders)| enders.is_empty()).map(|(seat, _)| *seat)
    }

    /// The live seats of a person, most senior first.
    pub fn live_seats(&self, person: IdentityId) -> impl Iterator<Item = Seat> {
        self.live().filter(move |seat| seat.role().is_some() && seat.person == person)
    }

    /// The standing revocations that bear on a seat.
    pub fn revocations(&self, seat: Seat) -> Ids {
        self.standing().map(Entry::id).filter(|&x| self.bears_on(x, seat)).collect()
    }

    /// The highest role that a revocation leaves.
    pub fn leaves(&self, revocation: EntryId) -> Role {
        let entry = self.entry(revocation);
        match entry.body() {
            Body::Demote(_) if self.has(entry, KnownExtension::Reader, entry.extensions()) => {
                Role::Reader
            }
            Body::Demote(_) => Role::Member,
            _ => Role::Former,
        }
    }

    /// The role of a live seat, as the standing demotions have lowered it.
    pub fn role_left(&self, seat: Seat) -> Role {
        let given = seat.role().expect("a device seat has no role");
        self.revocations(seat).into_iter().map(|x| self.leaves(x)).fold(given, Role::min)
    }

    /// The role of a person who has a live seat.
    pub fn person_role(&self, person: IdentityId) -> Option<Role> {
        self.live_seats(person).map(|seat| self.role_left(seat)).max()
    }

    /// The device seat that decides which person a device or a recovery key acts as.
    pub fn acting_seat(&self, who: IdentityId) -> Option<Seat> {
        let counts = |seat: &Seat| self.live_seats(seat.person).next().is_some();
        let held = self.live().filter(|seat| seat.is_held_by(who)).filter(counts);
        held.min_by_key(|&seat| (seat.kind != SeatKind::Device, self.is_foreign(seat)))
    }

    pub fn is_member(&self, who: IdentityId) -> bool {
        self.acting_seat(who).is_some_and(|seat| seat.kind == SeatKind::Device)
    }

    /// The person under whom a recovery key has a live device seat.
    pub fn recovers(&self, key: IdentityId) -> Option<IdentityId> {
        let held = self.live().filter(|it| it.kind == SeatKind::RecoveryKey && it.identity == key);
        held.min_by_key(|&seat| self.is_foreign(seat)).map(|seat| seat.person)
    }

    /// Whether an identity is a member, or a recovery key that is trusted as one.
    pub fn can_sign(&self, who: IdentityId) -> bool {
        self.is_member(who) || self.recovers(who).is_some()
    }

    /// The members, by their most senior live device seats.
    pub fn members(&self) -> Vec<IdentityId> {
        let mut members = Vec::new();
        for seat in self.live().filter(|seat| seat.kind == SeatKind::Device) {
            if !members.contains(&seat.identity) && self.is_member(seat.identity) {
                members.push(seat.identity);
            }
        }
        members
    }

    /// The person that a member acts as.
    pub fn person_of(&self, member: IdentityId) -> Option<IdentityId> {
        self.acting_seat(member).filter(|it| it.kind == SeatKind::Device).map(|seat| seat.person)
    }

    /// The role of a device that has had a device seat.
    pub fn role(&self, who: IdentityId) -> Option<Role> {
        match self.person_of(who) {
            Some(person) => self.person_role(person),
            None => self.device_seats().any(|(it, _)| it.identity == who).then_some(Role::Former),
        }
    }

    /// The seats under which a device or a recovery key writes what needs a role.
    pub fn writes_under(&self, who: IdentityId, role: Role) -> Option<Under> {
        let acting = self.acting_seat(who)?;
        let seat = self.live_seats(acting.person).find(|&seat| self.role_left(seat) >= role)?;
        let beside = self.live().filter(|it| {
            it.is_held_by(who) && (it.at.entry, it.person) == (seat.at.entry, seat.person)
        });
        let device_seat = beside.min_by_key(|it| it.at != seat.at).unwrap_or(acting);
        Some(Under { seat, device_seat })
    }

    pub fn pool(&self) -> Option<&'a Pool> {
        self.setting(|body| match body {
            Body::SetReplicas(pool) => Some(pool),
            _ => None,
        })
    }

    pub fn name(&self) -> Option<&'a str> {
        self.setting(|body| match body {
            Body::Create(create) => Some(&create.name[..]),
            Body::SetSettings(settings) => settings.name.as_deref(),
            _ => None,
        })
    }

    pub fn needs_upgrade(&self) -> bool {
        self.standing().any(|entry| {
            let id = entry.id();
            let format =
                if self.upgrades.contains(&id) { Format::V2 } else { self.format_of(entry) };
            let is_admins = self.is_admins_act(id) && self.claim(id).is_none();
            (is_admins || self.under(id).is_none()) && entry.is_critical(format)
        })
    }

    pub(super) fn find_seats(&self) -> Vec<(Seat, Ids)> {
        let mut seats = Vec::from_iter(self.given.values().flatten().copied());
        seats.sort_by_key(|seat| self.graph.seniority(seat.at));
        seats.into_iter().map(|seat| (seat, self.enders(seat))).collect()
    }

    /// Whether an `add-device` gave a device seat for an account that is not its person's id.
    fn is_foreign(&self, seat: Seat) -> bool {
        let entry = self.entry(seat.at.entry);
        matches!(entry.body(), Body::AddDevice(it) if it.account(entry.header().author) != seat.person)
    }

    /// What the standing act with the greatest depth and id says, of those that say anything.
    fn setting<T>(&self, says: impl Fn(&'a Body) -> Option<T>) -> Option<T> {
        let said = |id| Some((self.recency(id), says(self.effect(id)?)?));
        let all = self.standing().filter_map(|entry| said(entry.id()));
        all.max_by_key(|(recency, _)| *recency).map(|(_, value)| value)
    }

    fn enders(&self, seat: Seat) -> Ids {
        let mut enders = self.revocations(seat);
        enders.retain(|&x| self.leaves(x) == Role::Former);
        if !self.stands(seat.at.entry) {
            let void_needs =
                |act| self.needs(act).into_iter().filter(|&id| !self.stands(id)).collect();
            for void in reached(seat.at.entry, void_needs).into_iter().chain([seat.at.entry]) {
                enders.extend(self.attackers(void).iter().filter(|&&x| self.stands(x)));
            }
        }
        enders
    }
}
