//! What a release that knows only format 1 holds, and whom it takes for a member.
//!
//! It shares no rule with [`super::Model`], so that tests can show that the two agree where they must.

use std::collections::BTreeMap;

use crate::entry::{Body, SeatRef};
use crate::{Entry, EntryId, Format, IdentityId, Role};

use super::graph::{Graph, reached};
use super::{Ids, seating};

/// A set of entries that such a release holds, and its verdicts on them.
pub struct Released<'a> {
    graph: Graph<'a>,
    verdicts: BTreeMap<EntryId, bool>,
}

#[derive(Clone, Copy)]
struct Seat {
    at: SeatRef,
    identity: IdentityId,
    admin: bool,
}

impl<'a> Released<'a> {
    /// It is offered some entries with their past, and holds those that are well formed and depend
    /// only on such.
    pub fn of(offered: impl IntoIterator<Item = &'a Entry>) -> Self {
        let all = Self { graph: Graph::of(offered), verdicts: BTreeMap::new() };
        let entries = || all.graph.in_order.iter().copied();
        let good: Ids =
            entries().filter(|entry| all.is_well_formed(entry)).map(Entry::id).collect();
        let is_held =
            |it: &&Entry| good.contains(&it.id()) && all.graph.past(it.id()).is_subset(&good);
        let mut released =
            Self { graph: Graph::of(entries().filter(is_held)), verdicts: BTreeMap::new() };
        released.decide();
        released
    }

    pub fn holds(&self, id: EntryId) -> bool {
        self.graph.entries.contains_key(&id)
    }

    pub fn verdict(&self, id: EntryId) -> Option<bool> {
        self.verdicts.get(&id).copied()
    }

    /// Everyone who has had a seat.
    pub fn roles(&self) -> BTreeMap<IdentityId, Role> {
        let mut roles = BTreeMap::new();
        for seat in self.graph.entries.values().flat_map(|entry| seats_in(entry)) {
            let bearing = Vec::from_iter(self.standing().filter(|x| self.bears_on(x, seat)));
            let is_excluded = bearing.iter().any(|x| is_exclusion(x));
            let role = match self.verdicts[&seat.at.entry] && !is_excluded {
                false => Role::Former,
                true if seat.admin && bearing.is_empty() => Role::Admin,
                true => Role::Member,
            };
            let best = roles.entry(seat.identity).or_insert(role);
            *best = role.max(*best);
        }
        roles
    }

    pub fn needs_upgrade(&self) -> bool {
        let counts = |entry: &Entry| entry.header().seat.is_none() || self.is_admins_act(entry);
        self.standing().any(|entry| counts(entry) && entry.is_critical(Format::V1))
    }

    fn is_well_formed(&self, entry: &Entry) -> bool {
        let header = entry.header();
        let is_good = |seat: Seat| {
            seat.identity == header.author
                && self.graph.follows(entry, seat.at.entry)
                && (seat.admin || !needs_admin(entry))
        };
        self.graph.fits(entry)
            && (!entry.is_message() || header.deps.is_empty())
            && (header.seat.is_none() || self.seat_of(entry).is_some_and(is_good))
    }

    fn standing(&self) -> impl Iterator<Item = &'a Entry> {
        self.graph.entries.values().copied().filter(|entry| self.verdict(entry.id()) == Some(true))
    }

    fn seat_of(&self, entry: &Entry) -> Option<Seat> {
        let named = entry.header().seat?;
        seats_in(self.graph.entries.get(&named.entry)?).get(named.index as usize).copied()
    }

    fn is_admins_act(&self, entry: &Entry) -> bool {
        let is_unknown = !entry.is_message() && !entry.header().kind.is_of_format_1();
        needs_admin(entry) || (is_unknown && self.seat_of(entry).is_some_and(|seat| seat.admin))
    }

    fn bears_on(&self, x: &Entry, seat: Seat) -> bool {
        matches!(x.body(), Body::ExcludeMember(_) | Body::Demote(_))
            && x.body().listed().contains(&seat.identity)
            && !self.graph.follows(self.graph.entries[&seat.at.entry], x.id())
    }

    fn attackers(&self, act: EntryId) -> Ids {
        let entry = self.graph.entries[&act];
        let seat = self.seat_of(entry).expect("`create` is not asked about");
        let attacks = |x: &&Entry| {
            x.id() != act
                && self.bears_on(x, seat)
                && !self.graph.follows(x, act)
                && (is_exclusion(x) || self.is_admins_act(entry))
                && (x.header().author != seat.identity || self.graph.follows(entry, x.id()))
        };
        self.graph.entries.values().copied().filter(attacks).map(Entry::id).collect()
    }

    fn decide(&mut self) {
        let mut attackers = BTreeMap::new();
        for entry in self.graph.in_order.clone() {
            if entry.header().seat.is_none() {
                self.verdicts.insert(entry.id(), true);
            } else if is_exclusion(entry) || self.is_admins_act(entry) {
                attackers.insert(entry.id(), self.attackers(entry.id()));
            }
        }
        let mut undecided: Ids = attackers.keys().copied().collect();
        while !undecided.is_empty() {
            let follows = |act: &EntryId| Some((*act, self.follows(*act, &attackers[act])?));
            let (act, stands) = undecided
                .iter()
                .find_map(follows)
                .unwrap_or_else(|| (self.winner(&undecided, &attackers), true));
            self.verdicts.insert(act, stands);
            self.verdicts.extend(attackers[&act].iter().filter(|_| stands).map(|&x| (x, false)));
            undecided.retain(|id| !self.verdicts.contains_key(id));
        }
    }

    fn follows(&self, act: EntryId, attackers: &Ids) -> Option<bool> {
        let seat = self.verdict(seating(self.graph.entries[&act]));
        let attackers = Vec::from_iter(attackers.iter().map(|&x| self.verdict(x)));
        if seat == Some(false) || attackers.contains(&Some(true)) {
            return Some(false);
        }
        (seat.is_some() && !attackers.contains(&None)).then_some(true)
    }

    fn winner(&self, undecided: &Ids, attackers: &BTreeMap<EntryId, Ids>) -> EntryId {
        let place = |act: EntryId| self.graph.entries[&act].header().seat.expect("`create` stands");
        let step = |act| &(&attackers[&act] | &Ids::from([place(act).entry])) & undecided;
        let duel = undecided.iter().map(|&act| reached(act, step)).min_by_key(Ids::len);
        let ready =
            duel.into_iter().flatten().filter(|&act| !undecided.contains(&place(act).entry));
        let winner =
            ready.min_by_key(|&act| (self.graph.seniority(place(act)), self.graph.recency(act)));
        winner.expect("the earliest act of a duel has a seat that stands")
    }
}

fn is_exclusion(entry: &Entry) -> bool {
    matches!(entry.body(), Body::ExcludeMember(_))
}

fn needs_admin(entry: &Entry) -> bool {
    match entry.body() {
        Body::AddMember(_) | Body::Demote(_) | Body::SetReplicas(_) => true,
        Body::ExcludeMember(list) => list.iter().any(|one| one.identity != entry.header().author),
        _ => false,
    }
}

fn seats_in(entry: &Entry) -> Vec<Seat> {
    let list = match entry.body() {
        Body::Create(_) => vec![(entry.header().author, true)],
        Body::AddMember(list) => list.iter().map(|seat| (seat.identity, seat.admin)).collect(),
        _ => Vec::new(),
    };
    let seat = |(index, (identity, admin))| Seat {
        at: SeatRef { entry: entry.id(), index },
        identity,
        admin,
    };
    (0..).zip(list).map(seat).collect()
}
