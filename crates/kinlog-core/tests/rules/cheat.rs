//! A dishonest writer, who signs anything on any past with the keys that it has.
//!
//! It usually names seats that work, and often builds on its last entry, so that it strings together
//! attacks of several steps. Now and then it spoils a part of an entry. All that it signs is well formed
//! on its own in format 1, except for a message with dependencies.

use std::collections::BTreeSet;

use kinlog_core::entry::{
    AddDevice, Body, Cuts, Excluded, Extension, Extensions, Header, Invite, Kind, KnownExtension,
    NewSeat, RemoveDevice, SeatRef, Settings, Stamp, Tip, sign_envelope,
};
use kinlog_core::invitation::TokenSecret;
use kinlog_core::model::{Ids, Model, Seat};
use kinlog_core::{Card, Entry, EntryId, IdentityId, Newcomer, Role, limits};
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::cast::{DEVICES, EXPIRY, Token, card, key_of, link};
use crate::forge::{LATER_KIND, extension, pool, undecryptable_message, verify};
use crate::peer::{Who, id, identity};

/// Not a point of the curve.
pub(crate) const NOT_A_KEY: IdentityId = IdentityId::from_bytes([2; 32]);

pub(crate) struct Cheat {
    /// The identities whose secrets it has.
    keys: Vec<(Who, IdentityId)>,
    pub(crate) tokens: Vec<Token>,
    /// Every honest device's card, and those that it has signed itself.
    cards: Vec<Card>,
    last: Option<EntryId>,
    /// An act that it wants to overturn. It then mostly writes as if it had not seen that, against its maker.
    pub(crate) grudge: Option<EntryId>,
    rng: ChaCha8Rng,
}

/// One entry that is being made.
struct Draft<'a> {
    cheat: &'a mut Cheat,
    model: &'a Model<'a>,
    device_seat: Seat,
    deps: Ids,
    extensions: Extensions,
}

impl Cheat {
    pub(crate) fn new(keys: impl IntoIterator<Item = Who>, seed: u64) -> Self {
        Self {
            keys: keys.into_iter().map(|who| (who, id(who))).collect(),
            tokens: Vec::new(),
            cards: (0..DEVICES).filter(|&who| key_of(who).is_some()).map(card).collect(),
            last: None,
            grudge: None,
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// An entry on some part of a log, unless none of its keys has had a device seat there.
    pub(crate) fn sign(&mut self, log: &[Entry]) -> Option<Entry> {
        let model = &Model::of(log);
        let mut deps = self.past(model);
        let own = model.seats().iter().map(|(seat, _)| *seat);
        let own = own.filter(|seat| seat.role().is_none() && self.who(seat.identity).is_some());
        let is_fresh = |seat: &Seat| Some(seat.at.entry) == self.last;
        let weight = |seat: &Seat| match is_before(model, seat.at.entry, &deps) {
            true if is_fresh(seat) => 40,
            true => 10,
            false => 1,
        };
        let device_seat = *Vec::from_iter(own).choose_weighted(&mut self.rng, weight).ok()?;
        deps.insert(device_seat.at.entry);
        let signer = identity(self.who(device_seat.identity)?);

        let mut draft =
            Draft { cheat: self, model, device_seat, deps, extensions: Extensions::new() };
        let body = draft.body();
        let header = draft.header(&body)?;
        let payload = draft.payload(&body);
        let entry = verify(sign_envelope(header, &payload, &signer).2);
        let entry = entry.unwrap_or_else(|fault| panic!("{body:?} is malformed: {fault}"));
        self.last = Some(entry.id()).filter(|_| !entry.is_message()).or(self.last);
        Some(entry)
    }

    fn past(&mut self, model: &Model) -> Ids {
        let mut all =
            Vec::from_iter(model.all().into_iter().filter(|it| !it.is_message()).map(Entry::id));
        if let Some(grudge) = self.grudge.filter(|_| self.rng.random_bool(0.9)) {
            all.retain(|&id| !is_before(model, grudge, &Ids::from([id])));
        }
        let last = self.last.filter(|id| all.contains(id));
        let is_tip = |id: &EntryId| all.iter().all(|&other| !model.past(other).contains(id));
        match (self.rng.random_range(0..10), last) {
            (0..5, Some(last)) => Ids::from([last]),
            (5, _) => all.iter().copied().filter(is_tip).collect(),
            (6, _) => Ids::new(),
            (7, _) => all.sample(&mut self.rng, 2).copied().chain(last).collect(),
            _ => all.sample(&mut self.rng, 1).copied().collect(),
        }
    }

    fn who(&self, id: IdentityId) -> Option<Who> {
        self.keys.iter().find(|(_, own)| *own == id).map(|(who, _)| *who)
    }

    fn any_own(&mut self) -> Who {
        self.keys.choose(&mut self.rng).unwrap().0
    }

    /// A card for one of its devices, which another of its keys signs for.
    fn own_card(&mut self, device: Who) -> Option<Card> {
        let by = self.any_own();
        let held = self.cards.iter().filter(|card| card.device() == id(by)).choose(&mut self.rng);
        let new = match held {
            Some(own) if by == device => return Some(own.clone()),
            Some(own) => link(own, by, device)?,
            None if by == device => return None,
            None => Card::first(&identity(by), &identity(device)),
        };
        self.cards.push(new.clone());
        Some(new)
    }
}

impl Draft<'_> {
    fn body(&mut self) -> Body {
        let kinds = if self.cheat.grudge.is_some() && self.chance(0.8) { 0..25 } else { 0..32 };
        match self.cheat.rng.random_range(kinds) {
            0..4 => Body::AddMember(self.some(Self::new_seat)),
            4..6 => {
                self.flag(KnownExtension::Reader, 0.5);
                self.further_cuts();
                Body::Demote(self.some(Self::person))
            }
            6..11 => self.exclusion(),
            11..14 => self.add_device(),
            14..19 => Body::RemoveDevice(RemoveDevice {
                devices: self.some(Self::pair),
                cuts: self.cuts(),
                keeps_messages: self.chance(0.3),
            }),
            19..23 => self.admit().unwrap_or(Body::Merge),
            23 => Body::Invite(self.invite()),
            24 => {
                Body::RevokeInvite(self.token().map_or(self.device_seat.at.entry, |it| it.invite))
            }
            25 => Body::RestoreMessages(self.cuts()),
            26 => {
                let len = *[0, 1, 2, limits::NAME_BYTES + 1].choose(&mut self.cheat.rng).unwrap();
                Body::SetSettings(Settings { name: (len > 0).then(|| "n".repeat(len)) })
            }
            27 => Body::Upgrade,
            28 if self.chance(0.5) => Body::SetReplicas(pool(self.some(Self::person))),
            28 => Body::Unknown(LATER_KIND),
            _ => undecryptable_message(),
        }
    }

    fn header(&mut self, body: &Body) -> Option<Header> {
        let (model, author) = (self.model, self.device_seat.identity);
        let is_message = matches!(body, Body::Message(_))
            || (!body.kind().is_of_format_1() && self.chance(0.02));
        let mut header = Header {
            group: Some(model.all()[0].group()),
            seat: Some(self.place()),
            critical: self.chance(if *body == Body::Upgrade { 0.8 } else { 0.05 }),
            ..Header::new(body.kind(), author, self.cheat.rng.random())
        };
        if self.chance(0.01) {
            header.extensions = extension(true);
        }
        self.name_seat(&mut header.extensions);
        let own = model.all().into_iter().filter(|it| it.header().author == author);
        let prev = own.filter(|it| it.is_message() == is_message).choose(&mut self.cheat.rng);
        if let Some(prev) = prev.filter(|_| self.chance(if is_message { 0.7 } else { 0.1 })) {
            (header.seq, header.prev) = (prev.header().seq + 1, Some(prev.id()));
        }
        if is_message {
            let epoch = *model.epochs().choose(&mut self.cheat.rng)?;
            header.stamp = Some(Stamp { epoch, clock: header.seq, count: 1 });
            KnownExtension::AsAdmin.flag(&mut header.extensions, self.chance(0.4));
            let allows_deps = [KnownExtension::Seat, KnownExtension::AsAdmin];
            if self.chance(0.2) || !allows_deps.iter().any(|it| it.is_in(&header.extensions)) {
                self.deps.clear();
            }
        }
        Some(Header { deps: self.deps.iter().copied().collect(), ..header })
    }

    fn payload(&mut self, body: &Body) -> Vec<u8> {
        if self.chance(0.01) {
            self.extensions.extend(extension(true));
        }
        let mut payload = body.encode(&self.extensions);
        if !body.kind().is_of_format_1() && self.chance(0.04) {
            payload.truncate(self.cheat.rng.random_range(0..payload.len()));
        }
        payload
    }

    /// The place of its device seat or, seldom, any place in an entry that lists someone.
    fn place(&mut self) -> SeatRef {
        let kinds = [Kind::ADD_MEMBER, Kind::ADD_DEVICE, Kind::ADMIT];
        let author = self.device_seat.identity;
        let lists_anyone = self.chance(0.3);
        let listing = self.model.all().into_iter().filter(|it| kinds.contains(&it.header().kind));
        let places = listing.flat_map(|entry| {
            let listed = (0..).zip(entry.body().listed());
            let own = listed.filter(move |&(_, id)| lists_anyone || id == author);
            own.map(|(index, _)| SeatRef { entry: entry.id(), index })
        });
        let any = places.choose(&mut self.cheat.rng).filter(|_| self.chance(0.08));
        self.deps.extend(any.map(|place| place.entry));
        any.unwrap_or(self.device_seat.at)
    }

    /// Names one of its person's seats, an admin's for choice. Seldom it names another's, or nonsense.
    fn name_seat(&mut self, extensions: &mut Extensions) {
        let (model, own) = (self.model, self.device_seat);
        let is_anyones = self.chance(0.04);
        let seats = model.seats().iter().map(|(seat, _)| *seat).filter(|it| it.role().is_some());
        let seats = Vec::from_iter(seats.filter(|seat| is_anyones || seat.person == own.person));
        let weight = |seat: &Seat| {
            let is_near = is_before(model, seat.at.entry, &self.deps);
            (if seat.role() == Some(Role::Admin) { 3 } else { 1 }) * if is_near { 3 } else { 1 }
        };
        let seat = *seats.choose_weighted(&mut self.cheat.rng, weight).unwrap();
        if self.chance(0.02) {
            KnownExtension::Seat.flag(extensions, true);
        } else if self.chance(if seat.at == own.at { 0.1 } else { 0.97 }) {
            KnownExtension::Seat.write(extensions, &seat.at);
            self.depend_on(seat.at.entry);
        }
    }

    fn new_seat(&mut self) -> NewSeat {
        let roles = [Role::Admin, Role::Admin, Role::Admin, Role::Member, Role::Reader];
        let role = *roles.choose(&mut self.cheat.rng).unwrap();
        let puppet = self.cheat.any_own();
        let mut seat = match self.cheat.rng.random_range(0..8) {
            0 => NewSeat::alone(self.person(), role),
            1 => NewSeat::new(&Newcomer::Id(self.person()), role),
            2 => NewSeat::new(&self.card(None).into(), role),
            3 => NewSeat::new(&Newcomer::of(id(puppet), self.cheat.own_card(puppet)), role),
            4 | 5 => NewSeat::alone(id(puppet), role),
            _ => NewSeat::new(&Newcomer::Id(id(puppet)), role),
        };
        if self.chance(0.04) {
            seat.identity = self.person();
        }
        KnownExtension::SeatOnly.flag(&mut seat.extensions, self.chance(0.03));
        KnownExtension::Reader.flag(&mut seat.extensions, self.chance(0.03));
        seat
    }

    fn exclusion(&mut self) -> Body {
        let people = BTreeSet::from_iter(self.some(Self::person));
        self.flag(KnownExtension::KeepsInvitations, 0.3);
        self.further_cuts();
        let one =
            |identity| Excluded { identity, cut: self.chance(0.7).then(|| self.tips(identity)) };
        Body::ExcludeMember(people.into_iter().map(one).collect())
    }

    fn add_device(&mut self) -> Body {
        let author = self.device_seat.identity;
        let held = self.cheat.cards.iter().filter(|card| card.device() == author);
        let mut own = held.choose(&mut self.cheat.rng).cloned().filter(|_| self.chance(0.9));
        if self.chance(0.04) {
            own = Some(self.card(None));
        }
        let account = own.as_ref().map_or(author, |card| card.account);
        let puppet = self.cheat.any_own();
        self.cheat.own_card(puppet);
        let cards =
            if self.chance(0.9) { self.some(|it| it.card(Some(account))) } else { Vec::new() };
        let seats_recovery_key =
            self.chance(if account == self.device_seat.person { 0.1 } else { 0.6 });
        Body::AddDevice(AddDevice { own: own.map(Box::new), cards, seats_recovery_key })
    }

    /// It replays a request that is in the log, or signs one for a key of its own.
    fn admit(&mut self) -> Option<Body> {
        let seen = self.model.all().into_iter().filter_map(|entry| match entry.body() {
            Body::Admit(request) => Some(request.clone()),
            _ => None,
        });
        if let Some(request) = seen.choose(&mut self.cheat.rng).filter(|_| self.chance(0.2)) {
            self.depend_on(request.claim.invite);
            return Some(Body::Admit(request));
        }
        let mut token = self.token()?;
        if self.chance(0.04) {
            token.secret = TokenSecret::random(&mut self.cheat.rng);
        }
        let bearer = self.cheat.any_own();
        let card = self.cheat.own_card(bearer).filter(|_| self.chance(0.6));
        let mut request = token.request(bearer, card, &mut self.cheat.rng);
        if self.chance(0.04) {
            request.claim.bearer = Newcomer::Id(self.person());
        }
        Some(Body::Admit(request))
    }

    /// All its invitations have the secret of its first token, so that it can use them.
    fn invite(&mut self) -> Invite {
        let known = self.cheat.tokens.first().map(|token| token.secret.signing_key().id());
        let uses = self.cheat.rng.random_range(0..4);
        Invite { key: known.unwrap_or(NOT_A_KEY), reader: self.chance(0.3), uses, expires: EXPIRY }
    }

    fn token(&mut self) -> Option<Token> {
        let opened = self.model.all().into_iter().filter_map(|entry| {
            let Body::Invite(terms) = entry.body() else { return None };
            let known =
                self.cheat.tokens.iter().find(|it| it.secret.signing_key().id() == terms.key);
            Some(Token { invite: entry.id(), ..known?.clone() })
        });
        let token = Vec::from_iter(opened).choose(&mut self.cheat.rng)?.clone();
        self.depend_on(token.invite);
        Some(token)
    }

    /// Any card that it knows, usually of an account if one is given, and seldom with a bad signature.
    fn card(&mut self, account: Option<IdentityId>) -> Card {
        let account = account.filter(|_| self.chance(0.95));
        let Cheat { cards, rng, .. } = &mut *self.cheat;
        let fitting = cards.iter().filter(|card| account.is_none_or(|it| card.account == it));
        let mut card = fitting.choose(rng).unwrap_or(&cards[0]).clone();
        if self.chance(0.04) {
            card.consent = card.holder.signature;
        }
        card
    }

    fn any_seat(&mut self) -> Seat {
        self.model.seats().choose(&mut self.cheat.rng).unwrap().0
    }

    fn person(&mut self) -> IdentityId {
        let enemy = self.cheat.grudge.and_then(|act| self.model.under(act));
        if let Some(enemy) = enemy.filter(|_| self.chance(0.5)) {
            return enemy.seat.person;
        }
        match self.cheat.rng.random_range(0..10) {
            0 => self.any_seat().identity,
            1 | 2 => self.device_seat.person,
            _ => self.any_seat().person,
        }
    }

    /// A person and one of its devices: usually its own person.
    fn pair(&mut self) -> (IdentityId, IdentityId) {
        let person = if self.chance(0.7) { self.device_seat.person } else { self.person() };
        let seats = self.model.seats().iter().filter(|(seat, _)| seat.person == person);
        let holders =
            seats.filter(|(seat, _)| seat.role().is_none()).map(|(seat, _)| seat.identity);
        let holder = holders.choose(&mut self.cheat.rng).filter(|_| self.chance(0.9));
        let device = holder.unwrap_or_else(|| self.card(Some(person)).device());
        (person, if self.chance(0.01) { NOT_A_KEY } else { device })
    }

    fn further_cuts(&mut self) {
        if self.chance(0.03) {
            let nonsense = Extension { critical: false, value: vec![0xff] };
            self.extensions.insert(KnownExtension::Cuts as u32, nonsense);
        } else if self.chance(0.5) {
            let cuts = self.cuts();
            KnownExtension::Cuts.write(&mut self.extensions, &cuts);
        }
    }

    fn cuts(&mut self) -> Cuts {
        let messages = self.model.all().into_iter().filter(|entry| entry.is_message());
        let authors = messages.map(|entry| entry.header().author).sample(&mut self.cheat.rng, 3);
        authors.into_iter().map(|author| (author, self.tips(author))).collect()
    }

    /// Up to two of an author's messages, which may be misnumbered.
    fn tips(&mut self, author: IdentityId) -> Vec<Tip> {
        let own = self
            .model
            .all()
            .into_iter()
            .filter(|it| it.is_message() && it.header().author == author);
        let len = self.cheat.rng.random_range(0..3);
        let tips = own.map(Entry::tip).sample(&mut self.cheat.rng, len).into_iter();
        tips.map(|tip| Tip { seq: tip.seq + u64::from(self.chance(0.2)), ..tip }).collect()
    }

    /// Puts an entry in its past, but seldom forgets to.
    fn depend_on(&mut self, entry: EntryId) {
        if self.chance(0.96) && self.model.holds(entry) {
            self.deps.insert(entry);
        }
    }

    fn flag(&mut self, flag: KnownExtension, probability: f64) {
        let on = self.chance(probability);
        flag.flag(&mut self.extensions, on);
    }

    /// One to three things.
    fn some<T>(&mut self, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        let len = *[1, 1, 1, 2, 2, 3].choose(&mut self.cheat.rng).unwrap();
        (0..len).map(|_| make(self)).collect()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.cheat.rng.random_bool(probability)
    }
}

fn is_before(model: &Model, entry: EntryId, deps: &Ids) -> bool {
    deps.iter().any(|&dep| dep == entry || model.past(dep).contains(&entry))
}
