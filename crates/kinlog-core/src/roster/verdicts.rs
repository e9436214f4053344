//! Decides which acts stand and which are void.
//!
//! An act stands if the acts that it *needs* stand, and all its *attackers* are void. It needs those that
//! gave its seats. For example, Alice excludes Bob while Bob concurrently adds Dave. The exclusion attacks
//! the addition and stands, so the addition is void, and so is anything that Dave does under that seat.
//!
//! Attacks can form a cycle, in which that rule decides nothing. [`super::duels`] then picks a winner.
//!
//! A new act reopens only the acts that depend on it. Among n of those there can be n² attacks, so each
//! search here takes what it finds out of its [`Buckets`], and never meets an act twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::attacks::Attacks;
use super::duels;
use super::revocations::Target;
use crate::index::{Position, sorted_set};

/// Each act that has been judged again, and whether it stands, in ascending order.
pub(super) type Verdicts = Vec<(Position, bool)>;

/// One round of judging, which reads the acts and changes none.
struct Judge<'a> {
    attacks: Attacks<'a>,
    /// The acts that are being judged, each with its verdict once that is reached.
    open: HashMap<Position, Option<bool>>,
    /// Those of them that no standing revocation has been found to attack.
    victims: Buckets,
    /// The revocations among them. Those that have a verdict are dropped as they are met.
    revocations: Buckets,
    /// The acts that may have become decidable.
    work: Vec<Position>,
    /// For an undecided revocation, the acts that are looked at again once it is decided.
    waiting: HashMap<Position, Vec<Position>>,
}

/// Some acts, by the targets that they list or are exposed to.
struct Buckets(BTreeMap<Target, Vec<Position>>);

/// Judges a new act, and every act whose verdict depends on it.
pub(super) fn judge_from(attacks: Attacks<'_>, new: Position) -> Verdicts {
    let acts = reopened_by(attacks, new);
    if acts.len() == 1 {
        let is_founded = attacks.act(new).needs.iter().all(|&needed| attacks.act(needed).stands);
        return vec![(new, is_founded && !attacks.is_attacked(new))];
    }
    let mut judge = Judge::new(attacks, &acts);
    judge.propagate();
    // Each part waits only on itself, and on those that come after it here.
    let mut parts = vec![acts.clone()];
    while let Some(mut part) = parts.pop() {
        part.retain(|&act| judge.verdict(act).is_none());
        parts.extend(split(attacks, &part));
        if let Some(last) = parts.last().filter(|_| !part.is_empty()) {
            judge.settle_duel(last);
            judge.propagate();
        }
    }
    acts.into_iter().map(|act| (act, judge.verdict(act) == Some(true))).collect()
}

impl<'a> Judge<'a> {
    fn new(attacks: Attacks<'a>, acts: &[Position]) -> Self {
        let mut judge = Self {
            attacks,
            open: acts.iter().map(|&act| (act, None)).collect(),
            victims: Buckets::of(acts, |act| &attacks.act(act).exposed_to),
            revocations: Buckets::of(acts, |act| &attacks.act(act).revokes),
            work: acts.iter().rev().copied().collect(),
            waiting: HashMap::new(),
        };
        for target in Vec::from_iter(judge.victims.0.keys().copied()) {
            for revocation in attacks.revocations.standing(target) {
                if !judge.open.contains_key(&revocation.entry) {
                    judge.void_victims(target, revocation.entry);
                }
            }
        }
        judge
    }

    fn verdict(&self, act: Position) -> Option<bool> {
        self.open.get(&act).copied().unwrap_or_else(|| Some(self.attacks.act(act).stands))
    }

    /// Reaches every verdict that follows from those already reached.
    fn propagate(&mut self) {
        while let Some(at) = self.work.pop() {
            if self.verdict(at).is_some() {
                continue;
            }
            let act = self.attacks.act(at);
            let any = |acts: &[Position], is| acts.iter().any(|&other| self.verdict(other) == is);
            if any(&act.needs, Some(false)) || any(&act.closers, Some(true)) {
                self.decide(at, false);
            } else if !any(&act.needs, None) && !any(&act.closers, None) {
                // A revocation voids its victims as soon as it stands, so none that stands attacks this.
                match self.undecided_attacker(at) {
                    Some(attacker) => self.waiting.entry(attacker).or_default().push(at),
                    None => self.decide(at, true),
                }
            }
        }
    }

    fn undecided_attacker(&mut self, at: Position) -> Option<Position> {
        for &target in &self.attacks.act(at).exposed_to {
            let Some(listing) = self.revocations.0.get_mut(&target) else { continue };
            for nth in (0..listing.len()).rev() {
                if self.open[&listing[nth]].is_some() {
                    listing.swap_remove(nth);
                } else if self.attacks.attacks(target, listing[nth], at) {
                    return Some(listing[nth]);
                }
            }
        }
        None
    }

    fn decide(&mut self, at: Position, stands: bool) {
        let Some(verdict @ None) = self.open.get_mut(&at) else { return };
        *verdict = Some(stands);
        let act = self.attacks.act(at);
        self.work.extend(&act.dependants);
        self.work.extend(self.waiting.remove(&at).unwrap_or_default());
        act.revokes.iter().filter(|_| stands).for_each(|&target| self.void_victims(target, at));
    }

    fn void_victims(&mut self, target: Target, by: Position) {
        let victims = self.victims.take(&[target], |_, at| self.attacks.attacks(target, by, at));
        victims.into_iter().for_each(|victim| self.decide(victim, false));
    }

    /// Settles the duel of the first act of a part, which must wait on nothing else that is undecided.
    fn settle_duel(&mut self, part: &[Position]) {
        let attacks = self.attacks;
        let revocations = || Buckets::of(part, |act| &attacks.act(act).revokes);
        let mut left = revocations();
        let duel = search(part[0], &mut part.iter().copied().collect(), |at| {
            [left.take_attackers(attacks, at), attacks.act(at).needs.to_vec()].concat()
        });
        let winners = duels::winners(attacks, duel);
        let mut left = revocations();
        for &winner in &winners {
            left.take_attackers(attacks, winner).into_iter().for_each(|by| self.decide(by, false));
        }
        winners.into_iter().for_each(|winner| self.decide(winner, true));
    }
}

impl Buckets {
    fn of<'a>(acts: &[Position], targets: impl Fn(Position) -> &'a [Target]) -> Self {
        let mut buckets = BTreeMap::<Target, Vec<Position>>::new();
        for &act in acts {
            targets(act).iter().for_each(|&target| buckets.entry(target).or_default().push(act));
        }
        Self(buckets)
    }

    /// Takes the acts that pass a test out of the buckets of some targets.
    fn take(
        &mut self,
        targets: &[Target],
        test: impl Fn(Target, Position) -> bool,
    ) -> Vec<Position> {
        let mut taken = Vec::new();
        for &target in targets {
            let bucket = self.0.get_mut(&target).into_iter();
            taken.extend(bucket.flat_map(|acts| acts.extract_if(.., |&mut act| test(target, act))));
        }
        taken
    }

    /// Takes the attackers of an act out of buckets of revocations, and adds its closers.
    fn take_attackers(&mut self, attacks: Attacks<'_>, at: Position) -> Vec<Position> {
        let act = attacks.act(at);
        let mut attackers =
            self.take(&act.exposed_to, |target, by| attacks.attacks(target, by, at));
        attackers.extend(&act.closers);
        attackers
    }
}

/// A new act and all that depends on it, in ascending order.
fn reopened_by(attacks: Attacks<'_>, new: Position) -> Vec<Position> {
    let (mut found, mut next) = (HashSet::from([new]), vec![new]);
    // A bucket is filled from the latest act backwards, only as far as some revocation can reach.
    let mut victims = Buckets(BTreeMap::new());
    let mut unfilled = HashMap::new();
    while let Some(by) = next.pop() {
        let act = attacks.act(by);
        for &target in &act.revokes {
            let exposed = attacks.acts.exposed_to(target);
            if !exposed.is_empty() {
                let rest: &mut &[Position] = unfilled.entry(target).or_insert(exposed);
                let first = attacks.first_victim(target, by);
                let (earlier, reached) = rest.split_at(rest.partition_point(|&at| at < first));
                victims.0.entry(target).or_default().extend(reached);
                *rest = earlier;
            }
        }
        let attacked = victims.take(&act.revokes, |target, at| attacks.attacks(target, by, at));
        next.extend(attacked.iter().chain(&act.dependants).filter(|&&at| found.insert(at)));
    }
    sorted_set(found)
}

/// Splits undecided acts into parts. Each is one act, followed by those that wait on it and are in no
/// earlier part. So the first act of the last part is in a cycle that waits on nothing else.
fn split(attacks: Attacks<'_>, acts: &[Position]) -> Vec<Vec<Position>> {
    let mut victims = Buckets::of(acts, |act| &attacks.act(act).exposed_to);
    let mut dependants = |by: Position| {
        let act = attacks.act(by);
        let mut found = victims.take(&act.revokes, |target, at| attacks.attacks(target, by, at));
        found.extend(&act.dependants);
        found
    };
    let mut left = acts.iter().copied().collect();
    let parts = acts.iter().map(|&act| search(act, &mut left, &mut dependants));
    parts.filter(|part| !part.is_empty()).collect()
}

/// Takes an act out of those that are `left`, and then all that can be reached from it among them.
fn search(
    start: Position,
    left: &mut HashSet<Position>,
    mut step: impl FnMut(Position) -> Vec<Position>,
) -> Vec<Position> {
    let mut found = Vec::from_iter(left.take(&start));
    let mut nth = 0;
    while let Some(&at) = found.get(nth) {
        found.extend(step(at).into_iter().filter(|next| left.remove(next)));
        nth += 1;
    }
    found
}
