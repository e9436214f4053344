//! Decides which acts stand: attacks, their consequences, and duels.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::{Revocation, Roster};
use crate::history::History;
use crate::index::Position;

/// The acts that are being judged, each with the verdict that it had before.
type Undecided = BTreeMap<Position, bool>;

impl Roster {
    /// Records what a new act waits on, and which earlier acts now wait on it.
    pub(super) fn connect(&mut self, history: &History, new: Position) {
        let author = history.node(new).author;
        let against = self.devices[author].revocations.iter().map(|x| (x, new));
        let by = self.acts[&new].listed.iter().flat_map(|&target| {
            let target = &self.devices[target];
            let revocation = target.revocations.last().filter(|x| x.entry == new);
            revocation.into_iter().flat_map(|x| target.acts.iter().map(move |&act| (x, act)))
        });
        let attacks: BTreeSet<(Position, Position)> = against
            .chain(by)
            .filter(|&(x, act)| self.attacks(history, x, act))
            .map(|(x, act)| (x.entry, act))
            .collect();
        for (attacker, victim) in attacks {
            self.act_mut(victim).attackers.push(attacker);
            self.act_mut(attacker).waiters.push(victim);
        }
        if let Some(seating) = self.seating(new) {
            self.act_mut(seating).waiters.push(new);
        }
        self.devices[author].acts.push(new);
    }

    /// Judges a new act and all that waits on it. Returns those acts, and whether the verdict on
    /// any earlier one changed.
    pub(super) fn judge_from(&mut self, history: &History, new: Position) -> (Vec<Position>, bool) {
        let mut undecided = Undecided::new();
        let mut next = vec![new];
        while let Some(act) = next.pop() {
            if undecided.insert(act, self.acts[&act].stands).is_none() {
                next.extend(&self.acts[&act].waiters);
            }
        }
        let before = undecided.clone();
        let mut work: Vec<Position> = undecided.keys().rev().copied().collect();
        loop {
            while let Some(act) = work.pop() {
                if undecided.contains_key(&act)
                    && let Some(stands) = self.follows(act, &undecided)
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

    /// Whether a revocation that lists an act's author attacks that act.
    fn attacks(&self, history: &History, x: &Revocation, act: Position) -> bool {
        let Some(seating) = self.seating(act) else { return false };
        let same_author = history.node(x.entry).author == history.node(act).author;
        x.entry != act
            && !history.precedes(x.entry, seating)
            && !history.precedes(act, x.entry)
            && (x.excludes || self.acts[&act].by_admin)
            && (!same_author || history.precedes(x.entry, act))
    }

    /// The verdict that follows from those already reached, if one does.
    fn follows(&self, act: Position, undecided: &Undecided) -> Option<bool> {
        let verdict =
            |act: Position| (!undecided.contains_key(&act)).then(|| self.acts[&act].stands);
        let seated = self.seating(act).map_or(Some(true), verdict);
        let attackers = || self.acts[&act].attackers.iter().map(|&x| verdict(x));
        if seated == Some(false) || attackers().any(|x| x == Some(true)) {
            return Some(false);
        }
        (seated == Some(true) && attackers().all(|x| x == Some(false))).then_some(true)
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
            work.extend(&self.acts[&act].waiters);
        }
    }

    /// The most senior act of each cycle that waits on nothing outside itself. Such cycles cannot
    /// affect each other, so they are all decided in one round.
    fn duel_winners(&self, history: &History, undecided: &Undecided) -> Vec<Position> {
        let waits = undecided.keys().flat_map(|&act| {
            let on = self.acts[&act].attackers.iter().copied().chain(self.seating(act));
            on.filter(|on| undecided.contains_key(on)).map(move |on| (act, on))
        });
        let graph = DiGraphMap::<Position, ()>::from_edges(waits);
        let winner = |cycle: Vec<Position>| {
            let cycle: BTreeSet<Position> = cycle.into_iter().collect();
            if !cycle.iter().all(|&act| graph.neighbors(act).all(|on| cycle.contains(&on))) {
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
        assert!(!winners.is_empty(), "chains of seats are finite, so some duellist's seat stands");
        winners
    }

    /// The entry that gave the seat under which an act was made.
    fn seating(&self, act: Position) -> Option<Position> {
        self.acts[&act].seat.map(|seat| self.seats[seat].entry)
    }

    fn act_mut(&mut self, act: Position) -> &mut super::Act {
        self.acts.get_mut(&act).expect("only acts wait or are waited on")
    }
}
