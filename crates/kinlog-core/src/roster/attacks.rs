//! Which acts attack which.
//!
//! A revocation attacks the acts that were made under a seat on which it bears, and that it does not have
//! in its past. So whatever its writer had seen is safe from it. [`Attacks::attacks`] has the exceptions.
//!
//! Most attacks are stored when the later of the two acts arrives. Those of a person that leaves, or of a
//! device that removes itself, are worked out when they are needed. Any member can sign such entries in a
//! row, each of which attacks all the later ones.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::SmallVec;

use super::revocations::{Revocation, RevocationKind, Revocations, Target};
use super::seats::{Acting, Seats};
use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, SeatNo};

/// The acts of a group.
#[derive(Default)]
pub(super) struct Acts {
    all: HashMap<Position, Act>,
    /// The acts that were made under the seats of each target, in ascending order.
    under: HashMap<Target, Vec<Position>>,
}

pub(super) struct Act {
    pub(super) authority: Authority,
    /// `create` acts under nothing, and an `admit` under the seats of its invitation.
    pub(super) under: Option<Acting>,
    /// The acts that gave those seats or, for an `admit`, its `invite`.
    pub(super) needs: SmallVec<[Position; 2]>,
    pub(super) gives: Range<SeatNo>,
    pub(super) revokes: Vec<Target>,
    /// The devices whose messages it restores.
    pub(super) restores: Vec<DeviceIndex>,
    /// The stored attacks on it.
    pub(super) attackers: Vec<Position>,
    /// The acts that need it, and those on which it has a stored attack.
    pub(super) dependants: Vec<Position>,
    pub(super) stands: bool,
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
    pub(super) acts: &'a Acts,
}

impl Acts {
    pub(super) fn get(&self, at: Position) -> Option<&Act> {
        self.all.get(&at)
    }

    pub(super) fn insert(&mut self, seats: &Seats, at: Position, act: Act) {
        for target in act.under.iter().flat_map(|under| Target::of(seats.get(under.device_seat))) {
            self.under.entry(target).or_default().push(at);
        }
        act.needs.iter().for_each(|&needed| self.act_mut(needed).dependants.push(at));
        self.all.insert(at, act);
    }

    pub(super) fn insert_attack(&mut self, attacker: Position, victim: Position) {
        self.act_mut(victim).attackers.push(attacker);
        self.act_mut(attacker).dependants.push(victim);
    }

    /// Returns the verdict that the act had before.
    pub(super) fn set_verdict(&mut self, at: Position, stands: bool) -> bool {
        std::mem::replace(&mut self.act_mut(at).stands, stands)
    }

    fn act_mut(&mut self, at: Position) -> &mut Act {
        self.all.get_mut(&at).expect("only acts attack, or give seats")
    }

    fn under(&self, target: Target) -> &[Position] {
        self.under.get(&target).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Attacks<'a> {
    pub(super) fn act(self, at: Position) -> &'a Act {
        &self.acts.all[&at]
    }

    /// The attacks by revocations that must be stored for a new act, each as attacker and victim.
    pub(super) fn to_store(self, new: Position) -> Vec<(Position, Position)> {
        let filed = |target: Target| self.revocations.filed(target).into_iter();
        let on_it = self.targets(new).flat_map(filed).flat_map(|filed| &filed.by_others);
        let by_it = self.act(new).revokes.iter().flat_map(|&target| {
            let own = filed(target).filter_map(|filed| filed.by_others.last());
            own.filter(|revocation| revocation.entry == new).flat_map(move |revocation| {
                let unseen = self.history.unseen_among(self.acts.under(target), new);
                unseen.map(move |act| (revocation, act))
            })
        });
        let pairs = on_it.map(|revocation| (revocation, new)).chain(by_it);
        let attacks = pairs.filter(|&(revocation, act)| self.attacks(revocation, act));
        attacks.map(|(revocation, act)| (revocation.entry, act)).collect()
    }

    /// The entries that make an act void if they stand.
    pub(super) fn attackers(self, act: Position) -> Vec<Position> {
        let mut attackers = Vec::new();
        self.any_attacker(act, |attacker| {
            attackers.push(attacker);
            false
        });
        attackers
    }

    pub(super) fn any_attacker(
        self,
        act: Position,
        mut test: impl FnMut(Position) -> bool,
    ) -> bool {
        self.act(act).attackers.iter().any(|&attacker| test(attacker))
            || self.targets(act).filter_map(|target| self.revocations.filed(target)).any(|filed| {
                self.history.any_before(&filed.by_itself, act, &mut |own| {
                    self.attacks(&filed.all[&own], act) && test(own)
                })
            })
    }

    /// The acts whose verdict depends on this one's.
    pub(super) fn dependants(self, at: Position) -> Vec<Position> {
        let mut dependants = self.act(at).dependants.clone();
        for &target in &self.act(at).revokes {
            if let Some(filed) =
                self.revocations.filed(target).filter(|it| it.by_itself.contains(at))
            {
                let under = self.acts.under(target);
                let later = under[under.partition_point(|&act| act <= at)..].iter().copied();
                dependants.extend(later.filter(|&act| self.attacks(&filed.all[&at], act)));
            }
        }
        dependants
    }

    /// The removals that disown a person's card, or bare id, standing or not. `chain` has every key from
    /// the person's id to the device.
    pub(super) fn disowners(self, person: DeviceIndex, chain: &[IdentityId]) -> Vec<Position> {
        let devices = chain.iter().filter_map(|id| self.seats.number(id));
        let filed =
            devices.filter_map(|device| self.revocations.filed(Target::Device { person, device }));
        let listing = filed.flat_map(|filed| filed.all.keys().copied());
        listing.filter(|&removal| self.disowns(removal, person, chain)).collect()
    }

    /// Whether a removal lists the last key on a chain that it knew as the person's. A device that was
    /// linked by a phone is not disowned with that phone, if the remover had seen it seated.
    pub(super) fn disowns(
        self,
        removal: Position,
        person: DeviceIndex,
        chain: &[IdentityId],
    ) -> bool {
        let verdict = |device: DeviceIndex| {
            let is_listed = self.revocations.lists(removal, Target::Device { person, device });
            let is_known = self.seats.of_holder(device).any(|(_, seat)| {
                seat.person == person && self.history.precedes(seat.entry, removal)
            });
            (is_listed || is_known).then_some(is_listed)
        };
        chain.iter().rev().filter_map(|id| self.seats.number(id)).find_map(verdict) == Some(true)
    }

    /// Whether a revocation that lists one of an act's seats attacks that act.
    fn attacks(self, revocation: &Revocation, at: Position) -> bool {
        let (history, act, by) = (self.history, self.act(at), revocation.entry);
        let Some(under) = act.under else { return false };
        let [seat, device_seat] = [under.seat, under.device_seat].map(|it| self.seats.get(it));
        let is_removal = revocation.kind == RevocationKind::Removal;
        let bears = revocation.bears_on(history, device_seat)
            || (!is_removal && revocation.bears_on(history, seat));
        if by == at || !bears || history.precedes(at, by) {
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

    /// The targets under which the seats of an act can be listed.
    fn targets(self, act: Position) -> impl Iterator<Item = Target> {
        let under = self.act(act).under.into_iter();
        under.flat_map(move |under| Target::of(self.seats.get(under.device_seat)))
    }
}
