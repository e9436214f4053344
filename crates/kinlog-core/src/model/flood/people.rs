//! The floods of format 2: devices that are added or removed, and requests that are admitted.

use super::Flooder;
use crate::crypto::Identity;
use crate::entry::{AddDevice, Body, Header, KnownExtension, RemoveDevice, SeatRef};
use crate::invitation::TokenSecret;
use crate::{Card, Entry, EntryId, IdentityId, JoinRequest};

/// The shape of a flood by a member who has joined with a bare id. Its bytes are in proportion to n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeopleFlood {
    /// n `add-device`s, each of a new device.
    Devices(Order),
    /// n `add-device`s of one card.
    SameCard(Order),
    /// n removals of one device.
    Removals(Order),
    /// n devices, each of which is added and then removed.
    Turnover(Order),
    /// n `admit`s of one invitation, each of a new person.
    Admits(Order),
    /// n `admit`s of one card.
    SameBearer(Order),
    /// One device is added and removed n times in a row. Each removal ends all its earlier seats.
    Comebacks,
    /// Each of this many devices removes the next n times, all concurrently.
    Duel(usize),
    /// n `admit`s of one card, and n concurrent removals that disown it.
    DisownedAdmits,
    /// n `add-device`s, and n devices of which each removes the one before. Each removal overturns the
    /// verdict on all that came before it.
    Reversals,
}

/// How the entries of a flood depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    InARow,
    Concurrent,
}

/// A flooder with an account of its own making, and the secret of an invitation.
struct Person<'a> {
    flooder: Flooder<'a>,
    key: Identity,
    own: Card,
    token: (EntryId, &'a TokenSecret),
}

/// A device that the flood has seated.
struct Sibling {
    identity: Identity,
    place: SeatRef,
}

impl<'a> Flooder<'a> {
    /// The entries of a flood in a group of format 2, which has opened the invitation of `token`.
    pub fn sign_as_person(
        mut self,
        flood: PeopleFlood,
        n: usize,
        token: (EntryId, &'a TokenSecret),
    ) -> Vec<Entry> {
        let key = self.identity();
        let own = Card::first(&key, self.secrets.identity());
        let mut person = Person { flooder: self, key, own, token };
        person.sign(flood, n);
        person.flooder.entries
    }
}

impl Person<'_> {
    fn sign(&mut self, flood: PeopleFlood, n: usize) {
        match flood {
            PeopleFlood::Devices(order) => {
                self.repeat(order, n, |it, last| it.sibling(last).place.entry)
            }
            PeopleFlood::SameCard(order) => {
                let (_, card) = self.device();
                self.repeat(order, n, |this, last| this.add(last, &card));
            }
            PeopleFlood::Removals(order) => {
                let Sibling { identity, place } = self.sibling(self.flooder.trunk);
                self.flooder.trunk = place.entry;
                self.repeat(order, n, |this, last| this.remove(last, identity.id()));
            }
            PeopleFlood::Turnover(order) => self.repeat(order, n, |this, last| {
                let Sibling { identity, place } = this.sibling(last);
                this.remove(place.entry, identity.id())
            }),
            PeopleFlood::Admits(order) => self.repeat(order, n, |this, last| {
                let bearer = this.flooder.identity();
                let admit = this.request(&bearer, None);
                this.flooder.membership(&[last], admit)
            }),
            PeopleFlood::SameBearer(order) => {
                let (device, card) = self.device();
                self.repeat(order, n, |this, last| {
                    let admit = this.request(&device, Some(card.clone()));
                    this.flooder.membership(&[last], admit)
                });
            }
            PeopleFlood::Comebacks => {
                let (device, card) = self.device();
                self.repeat(Order::InARow, n, |this, last| {
                    let added = this.add(last, &card);
                    this.remove(added, device.id())
                });
            }
            PeopleFlood::Duel(devices) => self.duel(devices, n),
            PeopleFlood::DisownedAdmits => self.disowned_admits(n),
            PeopleFlood::Reversals => self.reversals(n),
        }
    }

    fn repeat(&mut self, order: Order, n: usize, next: impl Fn(&mut Self, EntryId) -> EntryId) {
        let trunk = self.flooder.trunk;
        (0..n).fold(trunk, |last, _| next(self, if order == Order::InARow { last } else { trunk }));
    }

    fn duel(&mut self, devices: usize, n: usize) {
        let ring = Vec::from_iter((0..devices).map(|_| self.sibling(self.flooder.trunk)));
        let pairs = ring.iter().zip(ring.iter().cycle().skip(1));
        for (by, next) in pairs.cycle().take(devices * n) {
            self.write_as(by, self.flooder.seat, removal(self.id(), next.identity.id()));
        }
    }

    fn disowned_admits(&mut self, n: usize) {
        let trunk = self.flooder.trunk;
        let [(remover, first), (removed, second)] = [self.device(), self.device()];
        let [first, second] =
            [self.request(&remover, Some(first)), self.request(&removed, Some(second))];
        let place = SeatRef { entry: self.flooder.membership(&[trunk], first), index: 0 };
        let remover = Sibling { identity: remover, place };
        for _ in 0..n {
            self.flooder.membership(&[trunk], second.clone());
            self.write_as(&remover, place, removal(self.key.id(), removed.id()));
        }
    }

    fn reversals(&mut self, n: usize) {
        let chain = Vec::from_iter((0..=n).map(|_| self.sibling(self.flooder.trunk)));
        let own = Some(Box::new(Card::first(&self.key, &chain[0].identity)));
        for _ in 0..n {
            let cards = vec![self.device().1];
            let added = AddDevice { own: own.clone(), cards, seats_recovery_key: false };
            self.write_as(&chain[0], self.flooder.seat, Body::AddDevice(added));
        }
        for (before, by) in chain.iter().zip(&chain[1..]) {
            self.write_as(by, self.flooder.seat, removal(self.id(), before.identity.id()));
        }
    }

    fn id(&self) -> IdentityId {
        self.flooder.secrets.id()
    }

    fn device(&mut self) -> (Identity, Card) {
        let device = self.flooder.identity();
        let card = Card::first(&self.key, &device);
        (device, card)
    }

    fn sibling(&mut self, after: EntryId) -> Sibling {
        let (identity, card) = self.device();
        Sibling { identity, place: SeatRef { entry: self.add(after, &card), index: 0 } }
    }

    fn add(&mut self, after: EntryId, card: &Card) -> EntryId {
        let own = Some(Box::new(self.own.clone()));
        let added = AddDevice { own, cards: vec![card.clone()], seats_recovery_key: false };
        self.flooder.membership(&[after], Body::AddDevice(added))
    }

    fn remove(&mut self, after: EntryId, device: IdentityId) -> EntryId {
        self.flooder.membership(&[after], removal(self.id(), device))
    }

    fn request(&mut self, bearer: &Identity, card: Option<Card>) -> Body {
        let (to, secret) = ((self.flooder.group, self.token.0), self.token.1);
        Body::Admit(Box::new(JoinRequest::sign(to, secret, bearer, card, self.flooder.rng)))
    }

    /// Has a sibling write an entry, under a person's `seat`, right after the one that seated it.
    fn write_as(&mut self, Sibling { identity, place }: &Sibling, seat: SeatRef, body: Body) {
        let mut header = Header {
            author: identity.id(),
            deps: vec![place.entry],
            seat: Some(*place),
            ..self.flooder.header(body.kind())
        };
        KnownExtension::Seat.write(&mut header.extensions, &seat);
        self.flooder.entries.push(Entry::sign(header, body, identity).expect("it is well formed"));
    }
}

fn removal(person: IdentityId, device: IdentityId) -> Body {
    let devices = vec![(person, device)];
    Body::RemoveDevice(RemoveDevice { devices, cuts: Vec::new(), keeps_messages: false })
}
