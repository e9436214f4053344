//! Picks the winner of a *duel*: a cycle of acts that attack or need each other.
//!
//! The most senior seat picks a person, one of whose acts stands, and that act's attackers are void. If
//! Alice and Bob exclude each other concurrently, and Alice founded the group, Bob is out. Within one
//! person, the key that is the person's id wins, which is how a recovery key beats a stolen phone.
//!
//! Format 2 adds three rules, each against a way to cheat:
//!
//! - An `admit` never contends, or whoever has a token could borrow its issuer's seniority. It stands
//!   with a winner that needs it.
//! - People rank by the seats of their admin's acts before any other. Otherwise a junior admin could win by
//!   removing a device of its own, under the seat that it had as a plain member.
//! - A recovery key's removal goes first if it voids all that attacks it. Otherwise a thief could draw other
//!   people's acts into the cycle, and so change how their own conflicts end.

use std::collections::{BTreeMap, HashSet};

use super::attacks::{Attacks, Authority};
use super::seats::{Seat, SeatKind, Seniority};
use crate::entry::Format;
use crate::index::{DeviceIndex, Position, sorted_set};

struct Duel<'a> {
    attacks: Attacks<'a>,
    /// Its acts, in ascending order. They wait on no other that is undecided.
    acts: Vec<Position>,
}

/// An act of a duel other than an `admit`, with the seats that it was made under.
#[derive(Clone, Copy)]
struct Party<'a> {
    at: Position,
    authority: Authority,
    seat: &'a Seat,
    device_seat: &'a Seat,
}

/// The winner of a duel, and the undecided `admit`s that it needs.
pub(super) fn winners(attacks: Attacks<'_>, acts: Vec<Position>) -> Vec<Position> {
    let duel = Duel { attacks, acts: sorted_set(acts) };
    let mut people = BTreeMap::<DeviceIndex, Vec<Party<'_>>>::new();
    for party in duel.acts.iter().filter_map(|&at| duel.party(at)) {
        people.entry(party.seat.person).or_default().push(party);
    }
    // Older releases go by any seat.
    let is_format_2 = duel.acts.iter().any(|&at| attacks.act(at).format >= Format::V2);
    let seniority = |party: &Party<'_>| party.seat.seniority(attacks.history);
    let champions = people.values().filter_map(|parties| {
        let contenders = || parties.iter().filter(|party| duel.is_ready(party.at));
        let champion = contenders().min_by_key(|party| duel.rank_within_person(party))?;
        let admins = parties.iter().filter(|it| is_format_2 && it.authority == Authority::Admin);
        let as_admin = admins.map(seniority).min();
        let senior = contenders().map(seniority).min();
        Some((!duel.goes_first(champion), as_admin.is_none(), as_admin, senior, champion.at))
    });
    let (.., winner) = champions.min().expect("the earliest act that is not an admit is ready");
    duel.with_awaited(winner)
}

impl<'a> Duel<'a> {
    fn party(&self, at: Position) -> Option<Party<'a>> {
        let act = self.attacks.act(at);
        let under = act.under.filter(|_| !self.attacks.is_admit(at))?;
        let [seat, device_seat] =
            [under.seat, under.device_seat].map(|it| self.attacks.seats.get(it));
        Some(Party { at, authority: act.authority, seat, device_seat })
    }

    /// The undecided acts that an act needs.
    fn awaited(&self, at: Position) -> impl Iterator<Item = Position> {
        let needs = self.attacks.act(at).needs.iter().copied();
        needs.filter(|needed| self.acts.binary_search(needed).is_ok())
    }

    fn with_awaited(&self, at: Position) -> Vec<Position> {
        self.awaited(at).chain([at]).collect()
    }

    /// Whether all that an act needs stands, or is an `admit` of an `invite` that stands.
    fn is_ready(&self, at: Position) -> bool {
        self.awaited(at).all(|it| self.attacks.is_admit(it) && self.awaited(it).next().is_none())
    }

    fn rank_within_person(
        &self,
        party: &Party<'_>,
    ) -> (Option<Seniority>, Seniority, impl Ord + use<>) {
        let (history, Party { at, seat, device_seat, .. }) = (self.attacks.history, *party);
        let is_another_key = device_seat.holder() != Some(seat.person);
        let device_order = is_another_key.then(|| device_seat.seniority(history));
        (device_order, seat.seniority(history), history.rank(at))
    }

    /// Whether an act is a removal by the recovery key that is its person's id, and would void every act
    /// that attacks it or an `admit` that it needs.
    fn goes_first(&self, party: &Party<'_>) -> bool {
        let is_by_key = party.device_seat.kind == SeatKind::RecoveryKey(party.seat.person);
        if !is_by_key || party.authority != Authority::OwnRemoval {
            return false;
        }
        let (winners, mut void) = (self.with_awaited(party.at), HashSet::new());
        self.acts.iter().all(|&at| {
            if self.attacks.is_attacker(party.at, at)
                || self.awaited(at).any(|it| void.contains(&it))
            {
                void.insert(at);
            }
            void.contains(&at)
                || !winners.iter().any(|&winner| self.attacks.is_attacker(at, winner))
        })
    }
}
