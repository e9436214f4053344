//! Which acts attack which.
//!
//! A revocation attacks the acts that were made under a seat on which it bears, and that it does not have
//! in its past. So whatever its writer had seen is safe from it. [`Attacks::attacks`] has the exceptions.
//!
//! Attacks are not stored, because any member can sign n entries of which each attacks n others. Instead
//! a revocation is filed under the targets that it lists, and an act under those through which it can be
//! attacked. Only what closes an invitation, which needs an admin, is stored with each `admit`.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use smallvec::SmallVec;

use super::invitations::Invitations;
use super::revocations::{Revocation, RevocationKind, Revocations, Target};
use super::seats::{Acting, Seat, Seats};
use crate::entry::Format;
use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, SeatNo, sorted_set};

/// The acts of a group.
#[derive(Default)]
pub(super) struct Acts {
    all: HashMap<Position, Act>,
    /// The acts that are exposed to each target, in ascending order.
    exposed: HashMap<Target, Vec<Position>>,
}

pub(super) struct Act {
    pub(super) authority: Authority,
    /// The format by which it is read.
    pub(super) format: Format,
    /// `create` acts under nothing, and an `admit` under the seats of its invitation.
    pub(super) under: Option<Acting>,
    /// The acts that gave those seats or, for an `admit`, its `invite`.
    pub(super) needs: SmallVec<[Position; 2]>,
    /// The targets that a revocation must list in order to attack it.
    pub(super) exposed_to: SmallVec<[Target; 2]>,
    pub(super) gives: Range<SeatNo>,
    pub(super) revokes: Vec<Target>,
    /// The devices whose messages it restores.
    pub(super) restores: Vec<DeviceIndex>,
    /// For an `admit`, the acts that attack it by closing its invitation.
    pub(super) closers: Vec<Position>,
    /// The acts that need it, and those of which it is a closer.
    pub(super) dependants: Vec<Position>,
    pub(super) stands: bool,
    /// The earliest standing attacker of it, or of a void act that it needs. It is kept only for an act
    /// that revokes nothing, since no other gives a seat or is needed.
    pub(super) voided_by: Option<Position>,
}

/// By what right an act is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Authority {
    Founder,
    Admin,
    /// A person's own right to leave, or to add a device.
    Own,
    /// Its right to remove one of its devices.
    OwnRemoval,
}

/// A view of all that decides an attack.
#[derive(Clone, Copy)]
pub(super) struct Attacks<'a> {
    pub(super) history: &'a History,
    pub(super) seats: &'a Seats,
    pub(super) revocations: &'a Revocations,
    pub(super) invitations: &'a Invitations,
    pub(super) acts: &'a Acts,
}

impl Acts {
    pub(super) fn get(&self, at: Position) -> Option<&Act> {
        self.all.get(&at)
    }

    pub(super) fn get_mut(&mut self, at: Position) -> &mut Act {
        self.all.get_mut(&at).expect("only acts attack, or give seats")
    }

    pub(super) fn insert(&mut self, at: Position, act: Act) {
        act.exposed_to.iter().for_each(|&it| self.exposed.entry(it).or_default().push(at));
        act.needs.iter().for_each(|&needed| self.get_mut(needed).dependants.push(at));
        self.all.insert(at, act);
    }

    pub(super) fn insert_closer(&mut self, closer: Position, admit: Position) {
        self.get_mut(admit).closers.push(closer);
        self.get_mut(closer).dependants.push(admit);
    }

    pub(super) fn exposed_to(&self, target: Target) -> &[Position] {
        self.exposed.get(&target).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Attacks<'a> {
    pub(super) fn act(self, at: Position) -> &'a Act {
        &self.acts.all[&at]
    }

    pub(super) fn is_admit(self, at: Position) -> bool {
        self.invitations.admit(at).is_some()
    }

    /// Whether a revocation that lists a target attacks an act that is exposed to that target.
    pub(super) fn attacks(self, target: Target, by: Position, at: Position) -> bool {
        if by == at || self.history.precedes(at, by) {
            return false;
        }
        match target {
            Target::Cards(person) => {
                self.invitations.admit(at).is_some_and(|it| self.disowns(by, person, &it.chain))
            }
            _ => self.revocations.get(by, target).is_some_and(|it| self.attacks_seats(it, at)),
        }
    }

    /// Whether one act attacks another in any way.
    pub(super) fn is_attacker(self, by: Position, at: Position) -> bool {
        let Act { closers, exposed_to, .. } = self.act(at);
        let lists = |target| self.revocations.get(by, target).is_some();
        closers.contains(&by) || exposed_to.iter().any(|&it| lists(it) && self.attacks(it, by, at))
    }

    /// A position before which a revocation attacks nothing through a target.
    pub(super) fn first_victim(self, target: Target, by: Position) -> Position {
        let is_by_itself =
            self.revocations.filed(target).is_some_and(|it| it.by_itself.contains(by));
        if is_by_itself { Position::new(by.index() + 1) } else { self.history.first_unseen(by) }
    }

    /// The standing acts that attack an act through a target, earliest first.
    fn standing_through(self, target: Target, at: Position) -> impl Iterator<Item = Position> {
        let standing = self.revocations.standing(target).map(|revocation| revocation.entry);
        standing.filter(move |&by| self.attacks(target, by, at))
    }

    fn standing_closers(self, at: Position) -> impl Iterator<Item = Position> {
        self.act(at).closers.iter().copied().filter(move |&by| self.act(by).stands)
    }

    /// Whether an act has a standing attacker. It skips the revocations that a person or a device wrote of
    /// itself and that the act does not follow, of which there can be any number.
    pub(super) fn is_attacked(self, at: Position) -> bool {
        let through = |&target: &Target| {
            let mut test = |by| self.act(by).stands && self.attacks(target, by, at);
            self.revocations.filed(target).is_some_and(|filed| {
                filed.by_others.iter().any(|&by| test(by))
                    || self.history.any_before(&filed.by_itself, at, &mut test)
            })
        };
        self.standing_closers(at).next().is_some() || self.act(at).exposed_to.iter().any(through)
    }

    /// Works out [`Act::voided_by`] for a void act, once that is known for those that it needs.
    pub(super) fn voided_by(self, at: Position) -> Option<Position> {
        let Act { needs, exposed_to, .. } = self.act(at);
        let direct = exposed_to.iter().filter_map(|&it| self.standing_through(it, at).next());
        let indirect = needs.iter().filter_map(|&needed| self.act(needed).voided_by);
        direct.chain(self.standing_closers(at)).chain(indirect).min()
    }

    /// The earliest of a seat's enders.
    pub(super) fn first_ender(self, seat: &Seat) -> Option<Position> {
        let first = |target| {
            let mut bearing = self.revocations.bearing_through(self.history, target, seat);
            bearing.find(|revocation| revocation.ends_seats()).map(|revocation| revocation.entry)
        };
        Target::of(seat).filter_map(first).chain(self.act(seat.entry).voided_by).min()
    }

    /// The standing entries that ended a seat, or that voided the act that gave it, in ascending order.
    pub(super) fn enders(self, seat: &Seat) -> Vec<Position> {
        let ending = self.revocations.bearing_on(self.history, seat).filter(|it| it.ends_seats());
        let mut enders = Vec::from_iter(ending.map(|revocation| revocation.entry));
        // Each act needs only earlier ones, so taking the latest first visits each once.
        let mut needed = BTreeSet::from([seat.entry]);
        while let Some(at) = needed.pop_last() {
            let Act { stands: false, needs, exposed_to, .. } = self.act(at) else { continue };
            enders.extend(exposed_to.iter().flat_map(|&target| self.standing_through(target, at)));
            enders.extend(self.standing_closers(at));
            needed.extend(needs);
        }
        sorted_set(enders)
    }

    /// Whether a removal lists the last key on a chain that it knew as the person's. A device that was
    /// linked by a phone is not disowned with that phone, if the remover had seen it seated. `chain` has
    /// every key from the person's id to the device.
    pub(super) fn disowns(
        self,
        removal: Position,
        person: DeviceIndex,
        chain: &[IdentityId],
    ) -> bool {
        let lists =
            |device| self.revocations.get(removal, Target::Device { person, device }).is_some();
        let knows = |device| self.seats.is_seated_before(self.history, (person, device), removal);
        let mut keys = chain.iter().rev().filter_map(|id| self.seats.number(id));
        keys.find(|&key| lists(key) || knows(key)).is_some_and(lists)
    }

    /// Whether a revocation that lists one of an act's seats, and does not follow the act, attacks it.
    fn attacks_seats(self, revocation: &Revocation, at: Position) -> bool {
        let (history, act, by) = (self.history, self.act(at), revocation.entry);
        let Some(under) = act.under else { return false };
        let [seat, device_seat] = [under.seat, under.device_seat].map(|it| self.seats.get(it));
        let is_removal = revocation.kind == RevocationKind::Removal;
        let bears = revocation.bears_on(history, device_seat)
            || (!is_removal && revocation.bears_on(history, seat));
        if !bears {
            return false;
        }
        let follows = history.precedes(by, at);
        let revoker = self.act(by).under.map(|under| self.seats.get(under.seat).person);
        if revoker == Some(seat.person) && !follows {
            // Someone who leaves from an old backup must not void its own acts. But a device must be able
            // to void those of a stolen sibling.
            return is_removal && device_seat.holder() != Some(history.node(by).author);
        }
        // A demoted admin must not void its own past either, by backdating the removal of its device.
        revocation.ends_seats()
            || act.authority == Authority::Admin
            || (act.authority == Authority::OwnRemoval && !follows)
    }
}
