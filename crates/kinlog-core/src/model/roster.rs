//! Who belongs, and which messages show.

use crate::entry::{Body, Pool, SeatRef, Tip};
use crate::{Entry, EntryId, IdentityId, Role};

use super::{Ids, Model, seating};

/// One identity's place in a `create` or `add-member`.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub at: SeatRef,
    pub identity: IdentityId,
    pub admin: bool,
}

impl<'a> Model<'a> {
    /// Whether an entry stands or is void, if it is of a kind that does either.
    pub fn verdict(&self, id: EntryId) -> Option<bool> {
        self.verdicts.get(&id).copied()
    }

    pub fn stands(&self, id: EntryId) -> bool {
        self.verdict(id) == Some(true)
    }

    /// Every seat with its enders, most senior first.
    pub fn seats(&self) -> &[(Seat, Ids)] {
        &self.seats
    }

    /// The live seats of an identity, most senior first.
    pub fn live_seats(&self, who: IdentityId) -> impl Iterator<Item = Seat> {
        let live = self.seats.iter().filter(|(_, enders)| enders.is_empty());
        live.map(|(seat, _)| *seat).filter(move |seat| seat.identity == who)
    }

    /// The most senior live admin seat of an identity that is not demoted.
    pub fn admin_seat(&self, who: IdentityId) -> Option<Seat> {
        self.live_seats(who).find(|seat| seat.admin && self.demoters(*seat).is_empty())
    }

    /// The standing `demote`s that list a seat's identity, and are not in its past.
    pub fn demoters(&self, seat: Seat) -> Ids {
        let demotes = self
            .revocations_since(seat)
            .filter(|revocation| matches!(revocation.body(), Body::Demote(_)));
        demotes.map(Entry::id).collect()
    }

    pub fn is_member(&self, who: IdentityId) -> bool {
        self.live_seats(who).next().is_some()
    }

    /// The members, by their most senior live seats.
    pub fn members(&self) -> Vec<IdentityId> {
        let mut members = Vec::new();
        for (seat, enders) in &self.seats {
            if enders.is_empty() && !members.contains(&seat.identity) {
                members.push(seat.identity);
            }
        }
        members
    }

    pub fn role(&self, who: IdentityId) -> Option<Role> {
        if self.admin_seat(who).is_some() {
            Some(Role::Admin)
        } else if self.is_member(who) {
            Some(Role::Member)
        } else {
            self.seats.iter().any(|(seat, _)| seat.identity == who).then_some(Role::Former)
        }
    }

    /// Whether a message shows. It need not be held, but its seating entry must be.
    pub fn shows(&self, message: &Entry) -> bool {
        self.stands(seating(message))
            && !self.attackers(message).iter().any(|revocation| self.stands(*revocation))
    }

    /// Whether a message is one of the tips or leads to one along its log. Of a tip that has not
    /// arrived, only the sequence number is known.
    pub fn inside(&self, message: &Entry, cut: &[Tip]) -> bool {
        cut.iter().any(|tip| {
            let arrived = self.entries.get(&tip.id).is_some_and(|entry| {
                entry.is_message()
                    && entry.header().author == message.header().author
                    && entry.tip() == *tip
            });
            let leads = match arrived {
                true => self.past(tip.id).contains(&message.id()),
                false => message.header().seq < tip.seq,
            };
            leads || message.tip() == *tip
        })
    }

    /// The cut that `revocation` carries for an identity.
    pub fn cut(revocation: &Entry, who: IdentityId) -> Option<&[Tip]> {
        let Body::ExcludeMember(list) = revocation.body() else { return None };
        list.iter().find(|one| one.identity == who)?.cut.as_deref()
    }

    pub fn pool(&self) -> Option<&'a Pool> {
        let pools = self.standing().filter_map(|entry| match entry.body() {
            Body::SetReplicas(pool) => Some((self.recency(entry.id()), pool)),
            _ => None,
        });
        pools.max_by_key(|(recency, _)| *recency).map(|(_, pool)| pool)
    }

    pub fn needs_upgrade(&self) -> bool {
        let counts =
            |entry: &Entry| matches!(entry.body(), Body::Create(_)) || self.is_admins_act(entry);
        self.standing().any(|entry| counts(entry) && entry.needs_upgrade())
    }

    pub fn standing(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.values().copied().filter(|entry| self.stands(entry.id()))
    }

    /// Decides whether each roster entry stands.
    pub(super) fn decide(&mut self) {
        let mut undecided = Ids::new();
        for entry in self.all() {
            if matches!(entry.body(), Body::Create(_)) {
                self.verdicts.insert(entry.id(), true);
            } else if is_exclusion(entry) || self.is_admins_act(entry) {
                undecided.insert(entry.id());
            }
        }
        while !undecided.is_empty() {
            match undecided.iter().find_map(|&id| Some((id, self.follows(self.entry(id))?))) {
                Some((id, stands)) => _ = self.verdicts.insert(id, stands),
                None => self.duel(&undecided),
            }
            undecided.retain(|id| !self.verdicts.contains_key(id));
        }
    }

    pub(super) fn find_seats(&self) -> Vec<(Seat, Ids)> {
        let mut seats: Vec<_> = self.entries.values().flat_map(|entry| seats_in(entry)).collect();
        seats.sort_by_key(|seat| self.seniority(seat.at));
        seats.into_iter().map(|seat| (seat, self.enders(seat))).collect()
    }

    fn is_admins_act(&self, entry: &Entry) -> bool {
        match entry.body() {
            Body::AddMember(_) | Body::Demote(_) | Body::SetReplicas(_) => true,
            Body::ExcludeMember(list) => {
                list.iter().any(|one| one.identity != entry.header().author)
            }
            Body::Unknown(_) if !entry.is_message() => {
                let seat = entry.header().seat.unwrap();
                seats_in(self.entry(seat.entry))[seat.index as usize].admin
            }
            _ => false,
        }
    }

    fn attacks(&self, revocation: &Entry, entry: &Entry) -> bool {
        let author = entry.header().author;
        if revocation.id() == entry.id()
            || !revokes(revocation, author)
            || self.past(seating(entry)).contains(&revocation.id())
        {
            return false;
        }
        if entry.is_message() {
            return Self::cut(revocation, author).is_some_and(|cut| !self.inside(entry, cut));
        }
        !self.past(revocation.id()).contains(&entry.id())
            && (is_exclusion(revocation) || self.is_admins_act(entry))
            && (author != revocation.header().author
                || self.past(entry.id()).contains(&revocation.id()))
    }

    fn attackers(&self, entry: &Entry) -> Ids {
        self.entries
            .values()
            .filter(|revocation| self.attacks(revocation, entry))
            .map(|revocation| revocation.id())
            .collect()
    }

    /// The verdict on `entry`, if those reached so far give one.
    fn follows(&self, entry: &Entry) -> Option<bool> {
        let seat = self.verdict(seating(entry));
        let attackers: Vec<_> =
            self.attackers(entry).iter().map(|revocation| self.verdict(*revocation)).collect();
        if seat == Some(false) || attackers.contains(&Some(true)) {
            return Some(false);
        }
        (seat == Some(true) && attackers.iter().all(|revocation| *revocation == Some(false)))
            .then_some(true)
    }

    fn duel(&mut self, undecided: &Ids) {
        // An entry's component waits on nothing outside if all that it waits on waits on it.
        let closed = |id: &EntryId| {
            let waits = self.waits_on(*id, undecided);
            waits.iter().all(|other| self.waits_on(*other, undecided).contains(id))
        };
        let contenders = undecided.iter().copied().filter(closed).map(|id| self.entry(id));
        let winner = contenders
            .filter(|entry| self.stands(seating(entry)))
            .min_by_key(|entry| {
                (self.seniority(entry.header().seat.unwrap()), self.recency(entry.id()))
            })
            .expect("the entry that seated one of the duel's authors stands");
        self.duels.push(self.waits_on(winner.id(), undecided).len());
        self.verdicts.insert(winner.id(), true);
        for revocation in self.attackers(winner) {
            self.verdicts.insert(revocation, false);
        }
    }

    /// All that an undecided entry waits on, directly or not.
    fn waits_on(&self, id: EntryId, undecided: &Ids) -> Ids {
        let mut found = Ids::new();
        let mut next = vec![id];
        while let Some(id) = next.pop() {
            let entry = self.entry(id);
            let direct = self.attackers(entry).into_iter().chain([seating(entry)]);
            next.extend(direct.filter(|id| undecided.contains(id) && found.insert(*id)));
        }
        found
    }

    fn seniority(&self, seat: SeatRef) -> ((usize, EntryId), u32) {
        (self.recency(seat.entry), seat.index)
    }

    fn enders(&self, seat: Seat) -> Ids {
        let exclusions = self.revocations_since(seat).filter(|revocation| is_exclusion(revocation));
        let mut enders: Ids = exclusions.map(Entry::id).collect();
        let mut entry = self.entry(seat.at.entry);
        while !self.stands(entry.id()) {
            enders.extend(
                self.attackers(entry).into_iter().filter(|revocation| self.stands(*revocation)),
            );
            entry = self.entry(seating(entry));
        }
        enders
    }

    /// The standing revocations that list a seat's identity, and are not in its past.
    fn revocations_since(&self, seat: Seat) -> impl Iterator<Item = &'a Entry> {
        let past = self.past(seat.at.entry);
        self.standing().filter(move |revocation| {
            revokes(revocation, seat.identity) && !past.contains(&revocation.id())
        })
    }
}

fn is_exclusion(entry: &Entry) -> bool {
    matches!(entry.body(), Body::ExcludeMember(_))
}

fn revokes(revocation: &Entry, who: IdentityId) -> bool {
    match revocation.body() {
        Body::ExcludeMember(list) => list.iter().any(|one| one.identity == who),
        Body::Demote(list) => list.contains(&who),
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
