//! Decides which acts stand and which are void.
//!
//! An act stands if the acts that it *needs* stand, and all its *attackers* are void. It needs those that
//! gave its seats. For example, Alice excludes Bob while Bob concurrently adds Dave. The exclusion attacks
//! the addition and stands, so the addition is void, and so is anything that Dave does under that seat.
//!
//! Attacks can form a cycle, called a *duel*, in which that rule decides nothing. The most senior seat then
//! picks a person, one of whose acts stands, and that act's attackers are void. If Alice and Bob exclude
//! each other concurrently, and Alice founded the group, Bob is out. Within one person, the key that is the
//! person's id wins, which is how a recovery key beats a stolen phone.

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::attacks::Attacks;
use crate::index::{Position, sorted_set};

/// Each act that has been judged again, and whether it stands.
pub(super) type Verdicts = BTreeMap<Position, bool>;

/// One round of judging, which reads the acts and changes none.
struct Judge<'a> {
    attacks: Attacks<'a>,
    /// The acts that are being judged, each with its verdict once that is reached.
    open: BTreeMap<Position, Option<bool>>,
    /// The acts that may have become decidable.
    work: Vec<Position>,
}

/// Judges a new act, and every act whose verdict depends on it.
pub(super) fn judge_from(attacks: Attacks<'_>, new: Position) -> Verdicts {
    let mut open = BTreeMap::new();
    let mut next = vec![new];
    while let Some(act) = next.pop() {
        if open.insert(act, None).is_none() {
            next.extend(attacks.dependants(act));
        }
    }
    let mut judge = Judge { attacks, work: open.keys().rev().copied().collect(), open };
    loop {
        while let Some(act) = judge.work.pop() {
            if let Some(stands) = judge.implied_verdict(act) {
                judge.decide(act, stands);
            }
        }
        if judge.undecided().next().is_none() {
            return judge
                .open
                .into_iter()
                .map(|(act, stands)| (act, stands == Some(true)))
                .collect();
        }
        for winner in judge.duel_winners() {
            judge.decide(winner, true);
            attacks
                .attackers(winner)
                .into_iter()
                .for_each(|attacker| judge.decide(attacker, false));
        }
    }
}

impl Judge<'_> {
    fn verdict(&self, act: Position) -> Option<bool> {
        self.open.get(&act).copied().unwrap_or_else(|| Some(self.attacks.act(act).stands))
    }

    fn undecided(&self) -> impl Iterator<Item = Position> {
        self.open.iter().filter(|(_, verdict)| verdict.is_none()).map(|(&act, _)| act)
    }

    /// The verdict on an undecided act that follows from those already reached, if one does.
    fn implied_verdict(&self, act: Position) -> Option<bool> {
        if self.verdict(act).is_some() {
            return None;
        }
        let any_needed = |is| self.attacks.act(act).needs.iter().any(|&on| self.verdict(on) == is);
        let any_attacker = |is| self.attacks.any_attacker(act, |by| self.verdict(by) == is);
        if any_needed(Some(false)) || any_attacker(Some(true)) {
            return Some(false);
        }
        (!any_needed(None) && !any_attacker(None)).then_some(true)
    }

    fn decide(&mut self, act: Position, stands: bool) {
        if let Some(verdict @ None) = self.open.get_mut(&act) {
            *verdict = Some(stands);
            self.work.extend(self.attacks.dependants(act));
        }
    }

    /// The winner of each cycle that depends on nothing undecided outside itself. Such cycles cannot
    /// affect each other, so they are all decided in one round.
    fn duel_winners(&self) -> Vec<Position> {
        let dependencies = self.undecided().flat_map(|act| {
            let needs = self.attacks.act(act).needs.iter().copied();
            let on = self.attacks.attackers(act).into_iter().chain(needs);
            on.filter(|&on| self.verdict(on).is_none()).map(move |on| (act, on))
        });
        let graph = DiGraphMap::<Position, ()>::from_edges(dependencies);
        let is_closed = |cycle: &Vec<Position>| {
            cycle.iter().all(|&act| graph.neighbors(act).all(|on| cycle.binary_search(&on).is_ok()))
        };
        let cycles = kosaraju_scc(&graph).into_iter().map(sorted_set).filter(is_closed);
        let winners = Vec::from_iter(cycles.filter_map(|cycle| self.winner(cycle)));
        assert!(!winners.is_empty(), "every duel has an act whose seats are already decided");
        winners
    }

    fn winner(&self, cycle: Vec<Position>) -> Option<Position> {
        let Attacks { history, seats, .. } = self.attacks;
        let contenders = cycle.into_iter().filter_map(|at| {
            let act = self.attacks.act(at);
            let under =
                act.under.filter(|_| act.needs.iter().all(|&on| self.verdict(on).is_some()))?;
            Some((at, seats.get(under.seat), seats.get(under.device_seat)))
        });
        let contenders = Vec::from_iter(contenders);
        let person = contenders.iter().min_by_key(|(_, seat, _)| seat.seniority(history))?.1.person;
        let own = contenders.into_iter().filter(|(_, seat, _)| seat.person == person);
        let winner = own.min_by_key(|&(at, seat, device_seat)| {
            let is_another_key = device_seat.holder() != Some(person);
            let device_order = is_another_key.then(|| device_seat.seniority(history));
            (device_order, seat.seniority(history), history.rank(at))
        });
        winner.map(|(at, ..)| at)
    }
}
