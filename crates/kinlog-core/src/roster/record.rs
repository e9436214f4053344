//! Reads off a new act what it gives, revokes and attacks, before it has a verdict.

use smallvec::SmallVec;

use super::Role;
use super::attacks::{Act, Acts, Authority};
use super::invitations::{Admit, Invitations};
use super::revocations::{Revocation, RevocationKind, Revocations, Target};
use super::seats::{Acting, Seats};
use crate::card::Newcomer;
use crate::entry::{
    AddDevice, Body, Cuts, Entry, Excluded, Format, KnownExtension, NewSeat, RemoveDevice,
};
use crate::history::History;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, sorted_set};
use crate::request::Claim;

/// An act that has just been added to the history, and is not inert.
#[derive(Clone, Copy)]
pub(crate) struct NewAct<'a> {
    pub(crate) at: Position,
    pub(crate) entry: &'a Entry,
    /// The seats in its header. `create` has none, and those of an `admit` do not matter.
    pub(crate) under: Option<Acting>,
    /// The format by which it is read.
    pub(crate) format: Format,
}

/// Writes one act into the roster's parts.
pub(super) struct Recorder<'a> {
    pub(super) history: &'a History,
    pub(super) seats: &'a mut Seats,
    pub(super) revocations: &'a mut Revocations,
    pub(super) invitations: &'a mut Invitations,
    pub(super) acts: &'a mut Acts,
    pub(super) new: NewAct<'a>,
}

/// Each act that attacks an `admit` by closing its invitation, with that `admit`.
type Closings = Vec<(Position, Position)>;

impl Recorder<'_> {
    pub(super) fn record(mut self) {
        let at = self.new.at;
        let mut act = self.blank_act();
        let closings = match self.new.format == Format::V1 && !self.is_of_format_1() {
            true => Closings::new(),
            false => self.record_body(&mut act),
        };
        act.gives.end = self.seats.next_number();
        let device_seat = act.under.map(|under| self.seats.get(under.device_seat));
        act.exposed_to.extend(device_seat.into_iter().flat_map(Target::of));
        self.acts.insert(at, act);
        closings.into_iter().for_each(|(closer, admit)| self.acts.insert_closer(closer, admit));
    }

    /// An act that gives and revokes nothing.
    fn blank_act(&self) -> Act {
        let NewAct { entry, under, format, .. } = self.new;
        let needs_admin = |person: DeviceIndex| entry.body().needs_admin(self.seats.id(person));
        let authority = match (self.person(), entry.body()) {
            (None, Body::Create(_)) => Authority::Founder,
            _ if format == Format::V1 && !self.is_of_format_1() => Authority::Admin,
            (Some(person), Body::ExcludeMember(_) | Body::AddDevice(_)) if !needs_admin(person) => {
                Authority::Own
            }
            (Some(person), Body::RemoveDevice(_)) if !needs_admin(person) => Authority::OwnRemoval,
            _ => Authority::Admin,
        };
        let seats = under.into_iter().flat_map(|under| [under.seat, under.device_seat]);
        let mut needs: SmallVec<_> = seats.map(|seat| self.seats.get(seat).entry).collect();
        needs.dedup();
        Act {
            authority,
            format,
            under,
            needs,
            exposed_to: SmallVec::new(),
            gives: self.seats.next_number()..self.seats.next_number(),
            revokes: Vec::new(),
            restores: Vec::new(),
            closers: Vec::new(),
            dependants: Vec::new(),
            stands: false,
            voided_by: None,
        }
    }

    fn record_body(&mut self, act: &mut Act) -> Closings {
        let NewAct { at, entry, .. } = self.new;
        match entry.body() {
            Body::Create(_) => {
                let author = entry.header().author;
                let card = entry.card_of(author).filter(|_| self.is_format_2() && entry.is_sound());
                self.seat(&Newcomer::of(author, card), Role::Admin);
            }
            Body::AddMember(seats) => {
                self.seats.reserve(seats.len());
                seats.iter().for_each(|seat| self.add_member(seat));
            }
            Body::AddDevice(added) => self.add_devices(added),
            Body::Demote(people) => self.demote(act, people),
            Body::ExcludeMember(list) => return self.exclude(act, list),
            Body::RemoveDevice(removal) => self.remove_devices(act, removal),
            Body::Invite(terms) => self.invitations.insert(at, *terms),
            Body::Admit(request) => return self.admit(act, &request.claim),
            Body::RevokeInvite(invite) => {
                let invite = self.history.position(invite).expect("it is not inert");
                return by(at, self.invitations.insert_revoker(self.history, at, invite));
            }
            Body::RestoreMessages(cuts) => {
                act.restores = sorted_set(self.record_cuts(cuts));
                act.restores.iter().for_each(|&device| self.revocations.insert_restore(at, device));
            }
            _ => {}
        }
        Closings::new()
    }

    fn seat(&mut self, newcomer: &Newcomer, role: Role) {
        match newcomer {
            Newcomer::Id(id) => self.seats.give_to_id(self.new.at, *id, role),
            Newcomer::Card(card) => self.seats.give_to_card(self.new.at, card, role),
        }
    }

    fn add_member(&mut self, seat: &NewSeat) {
        let is_format_2 = self.is_format_2();
        let has = |known: KnownExtension| is_format_2 && known.is_in(&seat.extensions);
        let plain = if has(KnownExtension::Reader) { Role::Reader } else { Role::Member };
        let role = if seat.admin { Role::Admin } else { plain };
        if has(KnownExtension::Card) {
            self.seat(&Newcomer::of(seat.identity, seat.card()), role);
        } else if has(KnownExtension::SeatOnly) {
            self.seats.give_to_person(self.new.at, seat.identity, role);
        } else {
            self.seats.give_to_id(self.new.at, seat.identity, role);
        }
    }

    fn add_devices(&mut self, added: &AddDevice) {
        let NewAct { at, entry, .. } = self.new;
        let person = self.person().expect("an add-device acts under seats");
        added.cards.iter().for_each(|card| self.seats.give_to_device(at, person, card));
        if added.seats_recovery_key {
            self.seats.give_to_key(at, person, added.account(entry.header().author));
        }
    }

    fn admit(&mut self, act: &mut Act, claim: &Claim) -> Closings {
        let at = self.new.at;
        let invite = self.history.position(&claim.invite).expect("it is not inert");
        let is_reader = self.invitations.get(invite).is_some_and(|it| it.terms.reader);
        act.under = self.acts.get(invite).and_then(|invite| invite.under);
        act.needs = SmallVec::from_slice(&[invite]);
        self.seat(&claim.bearer, if is_reader { Role::Reader } else { Role::Member });

        let (person, chain) = (self.seats.intern(claim.bearer.person()), claim.bearer.chain());
        act.exposed_to.push(Target::Cards(person));
        let admit = Admit { invite, person, chain };
        let closers = self.invitations.insert_admit(self.history, at, admit, claim);
        closers.into_iter().map(|closer| (closer, at)).collect()
    }

    fn demote(&mut self, act: &mut Act, people: &[IdentityId]) {
        let left = if self.has(KnownExtension::Reader) { Role::Reader } else { Role::Member };
        for &person in people {
            let target = Target::Person(self.seats.intern(person));
            self.revoke(act, target, RevocationKind::Demotion(left), left == Role::Member);
        }
        self.record_further_cuts();
    }

    fn exclude(&mut self, act: &mut Act, list: &[Excluded]) -> Closings {
        let at = self.new.at;
        for Excluded { identity, cut } in list {
            let person = self.seats.intern(*identity);
            self.revoke(act, Target::Person(person), RevocationKind::Exclusion, cut.is_none());
            self.revocations.insert_cut(at, person, cut.as_deref().unwrap_or_default());
        }
        self.record_further_cuts();
        if act.authority != Authority::Admin || self.has(KnownExtension::KeepsInvitations) {
            return Closings::new();
        }
        by(at, self.invitations.insert_exclusion(self.history, at))
    }

    fn remove_devices(&mut self, act: &mut Act, removal: &RemoveDevice) {
        for &pair in &removal.devices {
            let [person, device] = <[IdentityId; 2]>::from(pair).map(|id| self.seats.intern(id));
            for target in [Target::Device { person, device }, Target::Cards(person)] {
                self.revoke(act, target, RevocationKind::Removal, removal.keeps_messages);
            }
        }
        self.record_cuts(&removal.cuts);
    }

    fn revoke(
        &mut self,
        act: &mut Act,
        target: Target,
        kind: RevocationKind,
        keeps_messages: bool,
    ) {
        let (entry, author) = (self.new.at, self.history.node(self.new.at).author);
        let by_itself = match target {
            Target::Person(_) => act.authority == Authority::Own,
            Target::Cards(_) => false,
            Target::Device { device, .. } => {
                act.authority == Authority::OwnRemoval && device == author
            }
        };
        if self.revocations.insert(target, Revocation { entry, kind, keeps_messages }, by_itself) {
            act.revokes.push(target);
        }
    }

    /// Records the cuts in the extensions of an `exclude-member` or a `demote`.
    fn record_further_cuts(&mut self) {
        if self.has(KnownExtension::Cuts) {
            let cuts = KnownExtension::Cuts.read(self.new.entry.extensions());
            self.record_cuts(&cuts.unwrap_or_default());
        }
    }

    /// Returns the devices whose cuts they are.
    fn record_cuts(&mut self, cuts: &Cuts) -> Vec<DeviceIndex> {
        let record = |(id, tips): &(IdentityId, Vec<_>)| {
            let device = self.seats.intern(*id);
            self.revocations.insert_cut(self.new.at, device, tips);
            device
        };
        cuts.iter().map(record).collect()
    }

    fn person(&self) -> Option<DeviceIndex> {
        self.new.under.map(|under| self.seats.get(under.seat).person)
    }

    /// Whether the payload has an extension, and it counts.
    fn has(&self, known: KnownExtension) -> bool {
        self.is_format_2() && known.is_in(self.new.entry.extensions())
    }

    fn is_format_2(&self) -> bool {
        self.new.format >= Format::V2
    }

    fn is_of_format_1(&self) -> bool {
        self.new.entry.header().kind.is_of_format_1()
    }
}

fn by(attacker: Position, victims: Vec<Position>) -> Closings {
    victims.into_iter().map(|victim| (attacker, victim)).collect()
}
