//! Entries that `Author` would never write.

use kinlog_core::crypto::Nonce;
use kinlog_core::entry::{
    Body, Ciphertext, Excluded, Extension, Extensions, Header, Kind, NewSeat, Pool, SeatRef, Stamp,
    Tip, Verifier, sign_envelope,
};
use kinlog_core::{Access, Entry, EpochId, IdentityId, Malformed};
use rand::RngExt;

use crate::peer::Peer;

/// A kind that this release does not know.
pub(crate) const LATER_KIND: Kind = Kind(77);

pub(crate) fn verify(bytes: Vec<u8>) -> Result<Entry, Malformed> {
    Verifier::default().verify(vec![bytes]).remove(0)
}

pub(crate) fn extension(critical: bool) -> Extensions {
    Extensions::from([(7, Extension { critical, value: vec![1, 2, 3] })])
}

pub(crate) fn seat(identity: IdentityId, admin: bool) -> NewSeat {
    NewSeat { identity, admin, extensions: Extensions::new() }
}

pub(crate) fn exclusion(identity: IdentityId, cut: Option<Vec<Tip>>) -> Body {
    Body::ExcludeMember(vec![Excluded { identity, cut }])
}

pub(crate) fn pool(replicas: Vec<IdentityId>) -> Pool {
    Pool { replicas: replicas.into_iter().map(|id| (id, "replica:1".into())).collect(), copies: 1 }
}

/// A message that no key opens.
pub(crate) fn undecryptable_message() -> Body {
    Body::Message(Ciphertext { nonce: Nonce([0; 24]), encrypted: vec![0; 20].into() })
}

impl Peer {
    /// The places that it may name, and whether each is an admin's. Those in void entries of the
    /// kinds that format 2 adds are left out.
    pub(crate) fn seats(&self) -> Vec<(SeatRef, bool)> {
        let mut seats = Vec::new();
        for entry in &self.log {
            let list = match entry.body() {
                Body::Create(_) => &vec![seat(entry.header().author, true)],
                Body::AddMember(list) => list,
                _ if self.group.is_without_effect(&entry.id()) => continue,
                Body::AddDevice(_) | Body::Admit(_) if !entry.is_message() => {
                    &entry.body().listed().into_iter().map(|id| seat(id, false)).collect()
                }
                _ => continue,
            };
            let mine = (0..).zip(list).filter(|(_, seat)| seat.identity == self.id());
            seats.extend(
                mine.map(|(index, seat)| (SeatRef { entry: entry.id(), index }, seat.admin)),
            );
        }
        seats
    }

    pub(crate) fn epochs(&self) -> Vec<EpochId> {
        let inits = self.log.iter().filter(|entry| entry.header().kind == Kind::EPOCH_INIT);
        inits.map(|entry| EpochId::from_bytes(*entry.id().as_bytes())).collect()
    }

    /// The header of its next membership entry under its first seat, live or not.
    pub(crate) fn header(&mut self, kind: Kind) -> Header {
        let tips = self.group.tips(&Access::Everything).membership;
        let mut deps: Vec<_> = tips.iter().map(|log| log.tip.id).collect();
        deps.sort();
        Header { deps, ..self.next_in_log(kind, false) }
    }

    /// The header of its next message entry under its first seat, in the last epoch that it took.
    pub(crate) fn message_header(&mut self, kind: Kind) -> Header {
        let stamp = Stamp { epoch: *self.epochs().last().unwrap(), clock: 1, count: 1 };
        Header { stamp: Some(stamp), ..self.next_in_log(kind, true) }
    }

    /// Signs any payload, and checks the result as another peer would.
    pub(crate) fn forge_raw(&self, header: Header, payload: &[u8]) -> Result<Entry, Malformed> {
        verify(sign_envelope(header, payload, self.secrets.identity()).2)
    }

    pub(crate) fn forge(&self, header: Header, body: &Body) -> Result<Entry, Malformed> {
        self.forge_raw(header, &body.encode(&Extensions::new()))
    }

    /// Writes a membership entry, whether or not its seat is still good for that.
    pub(crate) fn force_write(&mut self, body: &Body) -> Entry {
        let header = self.header(body.kind());
        self.keep(self.forge(header, body).unwrap())
    }

    fn next_in_log(&mut self, kind: Kind, message: bool) -> Header {
        let own =
            self.log.iter().filter(|e| e.header().author == self.id() && e.is_message() == message);
        let prev = own.map(Entry::tip).max();
        Header {
            group: Some(self.group.id()),
            seq: prev.map_or(1, |prev| prev.seq + 1),
            prev: prev.map(|prev| prev.id),
            seat: Some(self.seats()[0].0),
            ..Header::new(kind, self.id(), self.rng.random_range(0..1 << 40))
        }
    }
}
