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

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::{Revocation, Roster};
use crate::history::History;
use crate::index::{Position, sorted_set};

/// The acts that are being judged, each with the verdict that it had before.
type Undecided = BTreeMap<Position, bool>;

impl Roster {
    /// Records the attacks on a new act and by it, and that it depends on the act that gave its
    /// seat.
    pub(super) fn connect(&mut self, history: &History, new: Position) {
        let author = history.node(new).author;
        let against = self.devices[author].revocations.iter().map(|revocation| (revocation, new));
        let by = self.acts[&new].listed.iter().flat_map(|&target| {
            let target = &self.devices[target];
            let revocation = target.revocations.last().filter(|revocation| revocation.entry == new);
            revocation
                .into_iter()
                .flat_map(|revocation| target.acts.iter().map(move |&act| (revocation, act)))
        });
        let mut attacks = BTreeSet::new();
        for (revocation, act) in against.chain(by) {
            if self.attacks(history, revocation, act) {
                attacks.insert((revocation.entry, act));
            }
        }
        for (attacker, victim) in attacks {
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
                next.extend(&self.acts[&act].dependants);
            }
        }
        let before = undecided.clone();
        let mut work: Vec<Position> = undecided.keys().rev().copied().collect();
        loop {
            while let Some(act) = work.pop() {
                if undecided.contains_key(&act)
                    && let Some(stands) = self.implied_verdict(act, &undecided)
                {
                    self.decide(act, stands, &mut undecided, &mut work);
                }
            }
            if undecided.is_empty() {
                break;
            }
            for winner in self.duel_winners(history, &undecided) {
                self.decide(winner, true, &mut undecided, &mut work);
                for attacker in self.acts[&winner].attackers.clone() {
                    self.decide(attacker, false, &mut undecided, &mut work);
                }
            }
        }
        let overturned =
            before.iter().any(|(&act, &stood)| act != new && self.acts[&act].stands != stood);
        (before.into_keys().collect(), overturned)
    }

    /// Whether a revocation that lists an act's author attacks that act. A demotion attacks only
    /// acts that need an admin, and an author's own revocation attacks only acts that follow it.
    fn attacks(&self, history: &History, revocation: &Revocation, act: Position) -> bool {
        let Some(seat_giver) = self.seat_giver(act) else { return false };
        let same_author = history.node(revocation.entry).author == history.node(act).author;
        revocation.entry != act
            && !history.precedes(revocation.entry, seat_giver)
            && !history.precedes(act, revocation.entry)
            && (revocation.excludes || self.acts[&act].by_admin)
            && (!same_author || history.precedes(revocation.entry, act))
    }

    /// The verdict that follows from those already reached, if one does.
    fn implied_verdict(&self, act: Position, undecided: &Undecided) -> Option<bool> {
        let verdict =
            |act: Position| (!undecided.contains_key(&act)).then(|| self.acts[&act].stands);
        let seated = self.seat_giver(act).map_or(Some(true), verdict);
        let attackers = || self.acts[&act].attackers.iter().map(|&attacker| verdict(attacker));
        if seated == Some(false) || attackers().any(|stands| stands == Some(true)) {
            return Some(false);
        }
        (seated == Some(true) && attackers().all(|stands| stands == Some(false))).then_some(true)
    }

    fn decide(
        &mut self,
        act: Position,
        stands: bool,
        undecided: &mut Undecided,
        work: &mut Vec<Position>,
    ) {
        if undecided.remove(&act).is_some() {
            self.act_mut(act).stands = stands;
            work.extend(&self.acts[&act].dependants);
        }
    }

    /// The most senior act of each cycle that depends on nothing undecided outside itself. Such
    /// cycles cannot affect each other, so they are all decided in one round.
    fn duel_winners(&self, history: &History, undecided: &Undecided) -> Vec<Position> {
        let dependencies = undecided.keys().flat_map(|&act| {
            let on = self.acts[&act].attackers.iter().copied().chain(self.seat_giver(act));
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
    fn seat_giver(&self, act: Position) -> Option<Position> {
        self.acts[&act].seat.map(|seat| self.seats[seat].entry)
    }

    fn act_mut(&mut self, act: Position) -> &mut super::Act {
        self.acts.get_mut(&act).expect("only acts attack, or give seats")
    }
}
