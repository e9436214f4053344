//! Decides which acts stand and which are void.
//!
//! A revocation *attacks* the acts of its target that it does not have in its past. An act stands
//! if the act that gave its author's seat stands, and all its attackers are void. For example,
//! Alice excludes Bob while Bob concurrently adds Dave. The exclusion attacks the addition and
//! stands, so the addition is void, and so is anything that Dave does under that seat.
//!
//! Attacks can form a cycle, called a *duel*, in which that rule decides nothing. The act that was
//! made under the most senior seat then stands, and its attackers are void. If Alice and Bob
//! exclude each other concurrently, and Alice founded the group, Bob is out.
//!
//! The attacks of admins' revocations are stored. Those of leavings are worked out when they are
//! needed, because any member can sign leavings in a row, each of which attacks all the later ones.

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::Roster;
use crate::history::{History, PositionSet};
use crate::index::{Position, sorted_set};

/// The acts that are being judged, each with the verdict that it had before.
type Undecided = BTreeMap<Position, bool>;

/// The acts that revoke one device.
#[derive(Default)]
pub(super) struct Revokers {
    /// Each admin's act, and whether it is an exclusion.
    by_admins: Vec<(Position, bool)>,
    leavings: PositionSet,
    /// The places of those that stand, in the device's list of revocations.
    pub(super) standing: Vec<usize>,
}

impl Roster {
    /// Records the attacks on a new act and by it, and that it depends on the act that gave its
    /// seat.
    pub(super) fn connect(&mut self, history: &History, new: Position) {
        let author = history.node(new).author;
        let against = self.revokers.get(&author).into_iter().flat_map(|all| &all.by_admins);
        let mut pairs = Vec::from_iter(against.map(|&revocation| (revocation, new)));
        let is_leaving = self.is_leaving(new);
        for target in sorted_set(self.acts[&new].listed.iter().copied()) {
            let device = &self.devices[target];
            let Some(last) = device.revocations.last().filter(|last| last.entry == new) else {
                continue;
            };
            let revokers = self.revokers.entry(target).or_default();
            if is_leaving {
                revokers.leavings.insert(new);
            } else {
                revokers.by_admins.push((new, last.excludes));
                pairs.extend(device.acts.iter().map(|&act| ((new, last.excludes), act)));
            }
        }
        pairs.retain(|&(revocation, act)| self.attacks(history, revocation, act));
        for ((attacker, _), victim) in pairs {
            self.act_mut(victim).attackers.push(attacker);
            self.act_mut(attacker).dependants.push(victim);
        }
        if let Some(seat_giver) = self.seat_giver(new) {
            self.act_mut(seat_giver).dependants.push(new);
        }
        self.devices[author].acts.push(new);
    }

    /// Judges a new act and every act whose verdict depends on it. Returns those acts, and whether
    /// the verdict on any earlier one changed.
    pub(super) fn judge_from(&mut self, history: &History, new: Position) -> (Vec<Position>, bool) {
        let mut undecided = Undecided::new();
        let mut next = vec![new];
        while let Some(act) = next.pop() {
            if undecided.insert(act, self.acts[&act].stands).is_none() {
                next.extend(self.dependants(history, act));
            }
        }
        let before = undecided.clone();
        let mut work: Vec<Position> = undecided.keys().rev().copied().collect();
        loop {
            while let Some(act) = work.pop() {
                if undecided.contains_key(&act)
                    && let Some(stands) = self.implied_verdict(history, act, &undecided)
                {
                    self.decide(history, act, stands, &mut undecided, &mut work);
                }
            }
            if undecided.is_empty() {
                break;
            }
            for winner in self.duel_winners(history, &undecided) {
                self.decide(history, winner, true, &mut undecided, &mut work);
                for attacker in self.attackers(history, winner) {
                    self.decide(history, attacker, false, &mut undecided, &mut work);
                }
            }
        }
        let overturned =
            before.iter().any(|(&act, &stood)| act != new && self.acts[&act].stands != stood);
        (before.into_keys().collect(), overturned)
    }

    pub(super) fn is_leaving(&self, act: Position) -> bool {
        !self.acts[&act].by_admin && self.acts[&act].seat.is_some()
    }

    /// The revocations that make an act void if they stand.
    pub(super) fn attackers(&self, history: &History, act: Position) -> Vec<Position> {
        let mut attackers = Vec::new();
        self.any_attacker(history, act, |attacker| {
            attackers.push(attacker);
            false
        });
        attackers
    }

    fn any_attacker(
        &self,
        history: &History,
        act: Position,
        mut test: impl FnMut(Position) -> bool,
    ) -> bool {
        self.acts[&act].attackers.iter().any(|&attacker| test(attacker))
            || self.revokers.get(&history.node(act).author).is_some_and(|revokers| {
                history.any_before(&revokers.leavings, act, &mut |leaving| {
                    self.attacks(history, (leaving, true), act) && test(leaving)
                })
            })
    }

    /// The acts whose verdict depends on this one's.
    fn dependants(&self, history: &History, act: Position) -> Vec<Position> {
        if !self.is_leaving(act) {
            return self.acts[&act].dependants.clone();
        }
        let own = &self.devices[history.node(act).author].acts;
        let later = own[own.partition_point(|&other| other <= act)..].iter().copied();
        let follows = later.filter(|&later| history.precedes(act, later));
        follows.filter(|&later| self.attacks(history, (act, true), later)).collect()
    }

    /// Whether a revocation that lists an act's author attacks that act. A demotion attacks only
    /// acts that need an admin, and an author's own revocation attacks only acts that follow it.
    fn attacks(
        &self,
        history: &History,
        (revocation, excludes): (Position, bool),
        act: Position,
    ) -> bool {
        let Some(seat_giver) = self.seat_giver(act) else { return false };
        let same_author = history.node(revocation).author == history.node(act).author;
        revocation != act
            && !history.precedes(revocation, seat_giver)
            && !history.precedes(act, revocation)
            && (excludes || self.acts[&act].by_admin)
            && (!same_author || history.precedes(revocation, act))
    }

    /// The verdict that follows from those already reached, if one does.
    fn implied_verdict(
        &self,
        history: &History,
        act: Position,
        undecided: &Undecided,
    ) -> Option<bool> {
        let verdict =
            |act: Position| (!undecided.contains_key(&act)).then(|| self.acts[&act].stands);
        let seated = self.seat_giver(act).map_or(Some(true), verdict);
        let any_attacker = |is| self.any_attacker(history, act, |attacker| verdict(attacker) == is);
        if seated == Some(false) || any_attacker(Some(true)) {
            return Some(false);
        }
        (seated == Some(true) && !any_attacker(None)).then_some(true)
    }

    fn decide(
        &mut self,
        history: &History,
        act: Position,
        stands: bool,
        undecided: &mut Undecided,
        work: &mut Vec<Position>,
    ) {
        if undecided.remove(&act).is_some() {
            self.act_mut(act).stands = stands;
            work.extend(self.dependants(history, act));
        }
    }

    /// The most senior act of each cycle that depends on nothing undecided outside itself. Such
    /// cycles cannot affect each other, so they are all decided in one round.
    fn duel_winners(&self, history: &History, undecided: &Undecided) -> Vec<Position> {
        let dependencies = undecided.keys().flat_map(|&act| {
            let on = self.attackers(history, act).into_iter().chain(self.seat_giver(act));
            on.filter(|on| undecided.contains_key(on)).map(move |on| (act, on))
        });
        let graph = DiGraphMap::<Position, ()>::from_edges(dependencies);
        let winner = |cycle: Vec<Position>| {
            let cycle = sorted_set(cycle);
            if !cycle
                .iter()
                .all(|&act| graph.neighbors(act).all(|on| cycle.binary_search(&on).is_ok()))
            {
                return None;
            }
            let seated = cycle.iter().filter_map(|&act| {
                let seat = &self.seats[self.acts[&act].seat?];
                let order = (seat.seniority(history), history.rank(act), act);
                (!undecided.contains_key(&seat.entry)).then_some(order)
            });
            seated.min().map(|(_, _, act)| act)
        };
        let winners: Vec<Position> = kosaraju_scc(&graph).into_iter().filter_map(winner).collect();
        assert!(!winners.is_empty(), "every duel has an act whose seat is already decided");
        winners
    }

    /// The entry that gave the seat under which an act was made.
    pub(super) fn seat_giver(&self, act: Position) -> Option<Position> {
        self.acts[&act].seat.map(|seat| self.seats[seat].entry)
    }

    fn act_mut(&mut self, act: Position) -> &mut super::Act {
        self.acts.get_mut(&act).expect("only acts attack, or give seats")
    }
}
