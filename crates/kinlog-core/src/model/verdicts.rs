//! Which acts attack which, and which stand.

use crate::entry::Body;
use crate::{Entry, EntryId, Format};

use super::graph::reached;
use super::{Ids, Model, Seat, SeatKind, Under};

impl<'a> Model<'a> {
    /// Whether an entry stands or is void, if it is an act.
    pub fn verdict(&self, id: EntryId) -> Option<bool> {
        self.verdicts.get(&id).copied()
    }

    pub fn stands(&self, id: EntryId) -> bool {
        self.verdict(id) == Some(true)
    }

    pub fn standing(&self) -> impl Iterator<Item = &'a Entry> {
        self.verdicts.iter().filter(|(_, stands)| **stands).map(|(&id, _)| self.entry(id))
    }

    /// Whether an entry is a revocation that lists a seat, and is not in the past of what gave that.
    pub fn bears_on(&self, revocation: EntryId, seat: Seat) -> bool {
        let lists = match self.effect(revocation) {
            Some(Body::ExcludeMember(list)) => list.iter().any(|one| one.identity == seat.person),
            Some(Body::Demote(list)) => seat.role().is_some() && list.contains(&seat.person),
            Some(Body::RemoveDevice(removal)) => {
                seat.role().is_none() && removal.devices.contains(&(seat.person, seat.identity))
            }
            _ => false,
        };
        lists && !self.past(seat.at.entry).contains(&revocation)
    }

    /// The entries that attack an act, whether or not they stand.
    pub fn attackers(&self, act: EntryId) -> &Ids {
        &self.attackers[&act]
    }

    /// The entries that must stand for an act to stand.
    pub fn needs(&self, act: EntryId) -> Ids {
        match self.claim(act) {
            Some(claim) => Ids::from([claim.invite]),
            None => {
                self.under(act).into_iter().flat_map(Under::both).map(|it| it.at.entry).collect()
            }
        }
    }

    /// Decides whether each act stands.
    pub(super) fn decide(&mut self) {
        let mut undecided: Ids = self.acts.keys().copied().collect();
        let attackers =
            |&act| undecided.iter().copied().filter(|&x| self.attacks(x, act)).collect();
        self.attackers = undecided.iter().map(|act| (*act, attackers(act))).collect();
        while !undecided.is_empty() {
            match undecided.iter().find_map(|&id| Some((id, self.follows(id)?))) {
                Some((id, stands)) => _ = self.verdicts.insert(id, stands),
                None => self.duel(&undecided),
            }
            undecided.retain(|id| !self.verdicts.contains_key(id));
        }
    }

    fn attacks(&self, x: EntryId, act: EntryId) -> bool {
        if x == act || self.past(x).contains(&act) {
            return false;
        }
        let ends_claim = self.claim(act).is_some_and(|claim| {
            self.closes(x, claim.invite) || self.disowns(x, claim.bearer.person(), &claim.bearer)
        });
        ends_claim || self.under(act).is_some_and(|under| self.revokes(x, act, under))
    }

    /// Whether a revocation attacks an act that is not in its past, through the seats of that act.
    fn revokes(&self, x: EntryId, act: EntryId, under: Under) -> bool {
        if !under.both().iter().any(|&seat| self.bears_on(x, seat)) {
            return false;
        }
        let is_removal = |id| matches!(self.effect(id), Some(Body::RemoveDevice(_)));
        let has_seen_it = self.past(act).contains(&x);
        let is_own = self.under(x).is_some_and(|by| by.seat.person == under.seat.person);
        if is_own && !has_seen_it {
            is_removal(x) && self.entry(x).header().author != under.device_seat.identity
        } else if matches!(self.effect(x), Some(Body::Demote(_))) {
            self.is_admins_act(act) || (is_removal(act) && !has_seen_it)
        } else {
            true
        }
    }

    /// The verdict on an act, if those reached so far give one.
    fn follows(&self, act: EntryId) -> Option<bool> {
        let verdicts = |ids: &Ids| Vec::from_iter(ids.iter().map(|&id| self.verdict(id)));
        let (needs, attackers) = (verdicts(&self.needs(act)), verdicts(self.attackers(act)));
        if needs.contains(&Some(false)) || attackers.contains(&Some(true)) {
            return Some(false);
        }
        (!needs.contains(&None) && !attackers.contains(&None)).then_some(true)
    }

    fn duel(&mut self, undecided: &Ids) {
        let waits_on = |act| reached(act, |id| &(self.attackers(id) | &self.needs(id)) & undecided);
        // What an act waits on includes a component that waits on nothing else. So the least is one.
        let duel = undecided.iter().map(|&act| waits_on(act)).min_by_key(Ids::len);
        let duel = duel.expect("some act is undecided");
        let winner = self.winner(&duel);
        for act in (&self.needs(winner) & undecided).into_iter().chain([winner]) {
            self.verdicts.insert(act, true);
            for attacker in self.attackers(act).clone() {
                self.verdicts.insert(attacker, false);
            }
        }
        self.duels.push((duel, winner));
    }

    /// Each person has one act that would win for it. The person that ranks first wins with that.
    fn winner(&self, duel: &Ids) -> EntryId {
        let seniority = |seat: Seat| self.graph.seniority(seat.at);
        let is_format_2 = duel.iter().any(|&act| self.format_of(self.entry(act)) == Format::V2);
        let is_good =
            |id| self.stands(id) || self.claim(id).is_some_and(|it| self.stands(it.invite));
        let acts = duel.iter().filter(|&&act| self.claim(act).is_none());
        let acts = acts.map(|&act| (act, self.under(act).expect("`create` stands")));
        let entry_of = |person| {
            let own = acts.clone().filter(move |(_, under)| under.seat.person == person);
            let ready = own.clone().filter(|&(act, _)| self.needs(act).into_iter().all(is_good));
            let (best, _) = ready.clone().min_by_key(|&(act, Under { seat, device_seat })| {
                let device = (device_seat.identity != person).then(|| seniority(device_seat));
                (device, seniority(seat), self.recency(act))
            })?;
            let admins = own.filter(|&(act, _)| is_format_2 && self.is_admins_act(act));
            let as_admin = admins.map(|(_, under)| seniority(under.seat)).min();
            let as_anything = ready.map(|(_, under)| seniority(under.seat)).min();
            Some((!self.goes_first(best, duel), as_admin.is_none(), as_admin, as_anything, best))
        };
        let people = acts.clone().map(|(_, under)| under.seat.person);
        people.filter_map(entry_of).min().expect("the earliest act that is not an admit is ready").4
    }

    /// Whether an act is an own removal by the recovery key that is its person's id, and every act of the
    /// duel that attacks it, or an `admit` that it needs, would be void by it.
    fn goes_first(&self, x: EntryId, duel: &Ids) -> bool {
        let key = self.under(x).expect("`create` stands").device_seat;
        let with_needs = |act| &reached(act, |id| &self.needs(id) & duel) | &Ids::from([act]);
        let falls =
            |act: &EntryId| with_needs(*act).iter().any(|&it| self.attackers(it).contains(&x));
        key.kind == SeatKind::RecoveryKey
            && key.identity == key.person
            && matches!(self.effect(x), Some(Body::RemoveDevice(_)))
            && !self.is_admins_act(x)
            && with_needs(x).iter().all(|&act| self.attackers(act).intersection(duel).all(falls))
    }
}
