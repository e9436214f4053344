//! What follows from an entry and its own past: its format, whether it is well formed or inert, the
//! seats that it acts under, and those that it gives.

use crate::entry::{Body, Extensions, Kind, KnownExtension, NewSeat, SeatRef};
use crate::{Card, Entry, EntryId, Format, IdentityId, Newcomer, Role};

use super::Model;

/// A seat or a device seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub at: SeatRef,
    pub person: IdentityId,
    /// The device or the recovery key that holds a device seat. For a seat it is the person.
    pub identity: IdentityId,
    pub kind: SeatKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeatKind {
    /// A seat, with the role that it was given.
    Person(Role),
    Device,
    RecoveryKey,
}

/// What an entry acts under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Under {
    pub seat: Seat,
    pub device_seat: Seat,
}

impl Seat {
    /// The role that it was given, unless it is a device seat.
    pub fn role(self) -> Option<Role> {
        match self.kind {
            SeatKind::Person(role) => Some(role),
            _ => None,
        }
    }

    /// Whether it is a device seat of this device or recovery key.
    pub fn is_held_by(self, who: IdentityId) -> bool {
        self.role().is_none() && self.identity == who
    }
}

impl Under {
    pub fn both(self) -> [Seat; 2] {
        [self.seat, self.device_seat]
    }
}

impl<'a> Model<'a> {
    /// The format in which someone who holds all the entries writes.
    pub fn format(&self) -> Format {
        if self.upgrades.is_empty() { Format::V1 } else { Format::V2 }
    }

    /// Whether the group was founded in format 2, or an `upgrade` stands.
    pub fn is_upgraded(&self) -> bool {
        self.upgrades.iter().any(|&id| self.stands(id))
    }

    /// The format by which an entry is read. It need not be held.
    pub fn format_of(&self, entry: &Entry) -> Format {
        let is_upgraded = self.upgrades.iter().any(|&id| self.graph.follows(entry, id));
        entry.founded_format().unwrap_or(if is_upgraded { Format::V2 } else { Format::V1 })
    }

    /// Whether an entry of this group, other than `create`, passes the checks against its past.
    pub fn is_well_formed(&self, entry: &Entry) -> bool {
        let header = entry.header();
        let Some(place) = header.seat else { return false };
        if !self.graph.fits(entry) || !self.graph.follows(entry, place.entry) {
            return false;
        }
        let is_listed = matches!(self.entry(place.entry).body(), Body::AddMember(list)
            if list.get(place.index as usize).is_some_and(|it| it.identity == header.author));
        let fits_format_1 = || match entry.is_message() {
            true => header.deps.is_empty(),
            false => {
                !header.kind.is_of_format_1()
                    || !needs_admin(entry.body(), header.author)
                    || self.named_seats(entry, Role::Admin).is_some()
            }
        };
        (is_listed || self.given_at(place).any(|seat| seat.is_held_by(header.author)))
            && (self.format_of(entry) == Format::V2 || fits_format_1())
    }

    /// Whether a membership entry is of a known kind, and has no effect whatever its verdict.
    pub fn is_inert(&self, entry: &Entry) -> bool {
        let has_effect = self.effect(entry.id()).is_some() || self.key_entry(entry.id()).is_some();
        entry.header().kind.name().is_some() && may_act(entry) && !has_effect
    }

    /// The seats under which an act is made.
    pub fn under(&self, act: EntryId) -> Option<Under> {
        *self.acts.get(&act)?
    }

    /// The body of an act, unless the format of its past does not have that kind.
    pub fn effect(&self, act: EntryId) -> Option<&'a Body> {
        let entry = self.acts.contains_key(&act).then(|| self.entry(act))?;
        let is_known = entry.header().kind.is_of_format_1()
            || self.upgrades.contains(&act)
            || self.format_of(entry) == Format::V2;
        is_known.then(|| entry.body())
    }

    pub fn is_admins_act(&self, act: EntryId) -> bool {
        self.under(act).is_some_and(|under| match self.effect(act) {
            Some(body) => needs_admin(body, under.seat.person),
            None => true,
        })
    }

    /// Whether some extensions of an entry have a flag, and it counts.
    pub(super) fn has(&self, entry: &Entry, flag: KnownExtension, among: &Extensions) -> bool {
        flag.is_in(among) && self.format_of(entry) == Format::V2
    }

    /// The seat and the device seat that a header names, if they are of one person and have a role.
    pub(super) fn named_seats(&self, entry: &Entry, role: Role) -> Option<Under> {
        let header = entry.header();
        let device_seat = self.given_at(header.seat?).find(|it| it.is_held_by(header.author))?;
        let place = match self.has(entry, KnownExtension::Seat, &header.extensions) {
            true => KnownExtension::Seat.read(&header.extensions)?,
            false => device_seat.at,
        };
        let seat = self.given_at(place).find(|seat| seat.role() >= Some(role))?;
        (seat.person == device_seat.person && self.graph.follows(entry, place.entry))
            .then_some(Under { seat, device_seat })
    }

    /// The seats and device seats that the past of an entry has given.
    pub(super) fn given_before(&self, entry: EntryId) -> impl Iterator<Item = Seat> {
        let earlier = self.given.iter().filter(move |(id, _)| self.past(entry).contains(id));
        earlier.flat_map(|(_, seats)| seats.iter().copied())
    }

    /// The device or recovery key that a place is for. The places of an inert `add-member` count.
    pub(super) fn listed_at(&self, place: SeatRef) -> Option<IdentityId> {
        match self.entry(place.entry).body() {
            Body::AddMember(list) => list.get(place.index as usize).map(|new| new.identity),
            _ => self.given_at(place).find(|seat| seat.role().is_none()).map(|seat| seat.identity),
        }
    }

    /// Reads an entry whose past has been read.
    pub(super) fn read(&mut self, entry: &'a Entry) {
        let id = entry.id();
        match self.acts_under(entry) {
            None if entry.header().kind != Kind::CREATE => return,
            under => self.acts.insert(id, under),
        };
        let upgrades = matches!(entry.body(), Body::Upgrade) && entry.header().critical;
        if upgrades || entry.founded_format() == Some(Format::V2) {
            self.upgrades.insert(id);
        }
        let place = |(index, seats): (u32, Place)| {
            let at = SeatRef { entry: id, index };
            seats.into_iter().map(move |(person, identity, kind)| Seat {
                at,
                person,
                identity,
                kind,
            })
        };
        let seats = (0..).zip(self.places(entry)).flat_map(place).collect();
        self.given.insert(id, seats);
    }

    /// The seats under which an entry is an act, if it is one.
    fn acts_under(&self, entry: &Entry) -> Option<Under> {
        let (header, body) = (entry.header(), entry.body());
        if !may_act(entry) || header.kind == Kind::CREATE {
            return None;
        }
        if self.format_of(entry) == Format::V1 {
            let is_leaving = header.kind.is_of_format_1() && !needs_admin(body, header.author);
            return self.named_seats(entry, if is_leaving { Role::Member } else { Role::Admin });
        }
        let under = match body {
            _ if (Kind::DEVICE_KEY.0..=Kind::REJECT_NODE.0).contains(&header.kind.0) => {
                return None;
            }
            Body::Admit(request) => self.under(request.claim.invite)?,
            _ => self.named_seats(entry, Role::Reader)?,
        };
        let has_role =
            under.seat.role() == Some(Role::Admin) || !needs_admin(body, under.seat.person);
        (has_role && entry.is_sound() && self.passes(entry, under.seat.person)).then_some(under)
    }

    /// The checks of format 2 that compare a body with its past.
    fn passes(&self, entry: &Entry, person: IdentityId) -> bool {
        let past = self.past(entry.id());
        let terms = |invite: EntryId| self.terms(invite).filter(|_| past.contains(&invite));
        match entry.body() {
            Body::AddMember(_) | Body::Demote(_) | Body::ExcludeMember(_) | Body::Invite(_) => {
                !self.create().is_some_and(Entry::founds_account)
            }
            Body::AddDevice(added) => {
                !added.seats_recovery_key || added.account(entry.header().author) != person
            }
            Body::RemoveDevice(removal) => !self.given_before(entry.id()).any(|seat| {
                seat.kind == SeatKind::RecoveryKey
                    && seat.identity == seat.person
                    && removal.devices.contains(&(seat.person, seat.person))
            }),
            Body::RevokeInvite(invite) => terms(*invite).is_some(),
            Body::Admit(request) => terms(request.claim.invite).is_some_and(|terms| {
                let admitted = self.admitted(request.claim.invite, |id| past.contains(&id));
                let is_replay = past.iter().any(|&id| self.claim(id) == Some(&request.claim));
                terms.key == request.claim.key && !is_replay && admitted.len() < terms.uses as usize
            }),
            _ => true,
        }
    }

    /// What each place of an act gives.
    fn places(&self, entry: &Entry) -> Vec<Place> {
        let author = entry.header().author;
        match self.effect(entry.id()) {
            Some(Body::Create(_)) => {
                let card = self.card(entry, entry.extensions()).filter(|_| entry.is_sound());
                vec![place_of(&Newcomer::of(author, card), Role::Admin)]
            }
            Some(Body::AddMember(list)) => list.iter().map(|it| self.place(entry, it)).collect(),
            Some(Body::Admit(request)) => {
                let is_reader = self.terms(request.claim.invite).is_some_and(|it| it.reader);
                let role = if is_reader { Role::Reader } else { Role::Member };
                vec![place_of(&request.claim.bearer, role)]
            }
            Some(Body::AddDevice(added)) => {
                let person = self.under(entry.id()).expect("it is an act").seat.person;
                let devices = added.cards.iter().map(|card| (card.device(), SeatKind::Device));
                let key = (added.account(author), SeatKind::RecoveryKey);
                let all = devices.chain(added.seats_recovery_key.then_some(key));
                all.map(|(holder, kind)| vec![(person, holder, kind)]).collect()
            }
            _ => Vec::new(),
        }
    }

    fn place(&self, entry: &Entry, new: &NewSeat) -> Place {
        let has = |flag| self.has(entry, flag, &new.extensions);
        let role = match (new.admin, has(KnownExtension::Reader)) {
            (true, _) => Role::Admin,
            (false, true) => Role::Reader,
            (false, false) => Role::Member,
        };
        match self.card(entry, &new.extensions) {
            None if has(KnownExtension::SeatOnly) => {
                vec![(new.identity, new.identity, SeatKind::Person(role))]
            }
            card => place_of(&Newcomer::of(new.identity, card), role),
        }
    }

    fn card(&self, entry: &Entry, among: &Extensions) -> Option<Card> {
        KnownExtension::Card.read(among).filter(|_| self.format_of(entry) == Format::V2)
    }

    fn given_at(&self, place: SeatRef) -> impl Iterator<Item = Seat> {
        let given = self.given.get(&place.entry).into_iter().flatten();
        given.copied().filter(move |seat| seat.at == place)
    }
}

/// The person, the identity and the kind of each seat at one place.
type Place = Vec<(IdentityId, IdentityId, SeatKind)>;

fn place_of(newcomer: &Newcomer, role: Role) -> Place {
    let (person, device) = (newcomer.person(), newcomer.device());
    let key = newcomer.card().map(|_| (person, person, SeatKind::RecoveryKey));
    let seats = [(person, person, SeatKind::Person(role)), (person, device, SeatKind::Device)];
    seats.into_iter().chain(key).collect()
}

fn may_act(entry: &Entry) -> bool {
    let never = [Kind::EPOCH_INIT, Kind::RE_ADD, Kind::REJECT_KEY, Kind::MERGE];
    !entry.is_message() && !never.contains(&entry.header().kind)
}

/// Whether a body is an admin's act, when it is made under the seats of a person.
fn needs_admin(body: &Body, person: IdentityId) -> bool {
    match body {
        Body::ExcludeMember(list) => list.iter().any(|one| one.identity != person),
        Body::RemoveDevice(removal) => removal.devices.iter().any(|(of, _)| *of != person),
        Body::AddDevice(_) | Body::Message(_) | Body::Merge => false,
        Body::EpochInit(_) | Body::ReAdd(_) | Body::RejectKey(_) => false,
        _ => true,
    }
}
