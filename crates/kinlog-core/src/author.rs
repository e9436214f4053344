//! Composes and signs an identity's own entries.
//!
//! A membership entry names all the tips that its writer holds, so its past is exactly what the
//! writer knew. It is written under the writer's most senior live seat that allows it. A message
//! names only its epoch, its seat and the writer's previous message.

use rand::CryptoRng;
use serde_bytes::Bytes;

use crate::cbor::{self, CborError};
use crate::commands::Refusal;
use crate::crypto::{EpochKey, Nonce, Secrets};
use crate::entry::{
    Body, Ciphertext, Create, Entry, EpochInit, Header, HistoryPolicy, Kind, Malformed, ReAdd,
    SUITE, SeatRef, Stamp, Tip,
};
use crate::group::Group;
use crate::id::{EpochId, IdentityId};
use crate::index::Position;
use crate::keyring::Keyring;
use crate::limits;
use crate::roster::Seat;

/// Poly1305 adds this much to a plain text.
const TAG_BYTES: usize = 16;

/// One membership entry that is to be written.
#[derive(Clone, Debug)]
pub enum Proposal {
    /// An entry that carries no key, so that its whole body is known in advance.
    Plain(Body),
    /// An `epoch-init` with a fresh key.
    EpochInit,
    /// One `re-add` of an epoch whose key is held.
    ReAdd(EpochId, Vec<IdentityId>),
}

/// What is needed to write an entry, apart from the group itself.
pub struct Author<'a> {
    /// The writer.
    pub secrets: &'a mut Secrets,
    /// The source of keys and nonces.
    pub rng: &'a mut dyn CryptoRng,
    /// Milliseconds since 1970.
    pub time: u64,
}

impl Author<'_> {
    /// Composes the `create` entry of a new group.
    pub fn create(&mut self, name: &str, history: HistoryPolicy) -> Result<Entry, Refusal> {
        Refusal::unless_within("bytes in a name", name.len(), limits::NAME_BYTES)?;
        let create =
            Create { name: name.into(), salt: Nonce::random(self.rng), suite: SUITE, history };
        self.sign(Header::new(Kind::CREATE, self.secrets.id(), self.time), Body::Create(create))
    }

    /// Returns a `merge` entry if the group has more tips than one entry can name. The caller must
    /// apply it, and ask again, before it writes anything else.
    pub fn merge(&mut self, group: &Group) -> Result<Option<Entry>, Refusal> {
        let tips = group.history.tips();
        if tips.len() <= limits::DEPENDENCIES {
            return Ok(None);
        }
        let seat = self.seat(group, false)?;
        let seated = tips.iter().copied().rfind(|&tip| group.history.leads_to(seat.entry, &[tip]));
        let others = tips.iter().copied().filter(|&tip| Some(tip) != seated);
        let named = seated.into_iter().chain(others).take(limits::DEPENDENCIES);
        self.sign(self.membership_header(group, Kind::MERGE, seat, named), Body::Merge).map(Some)
    }

    /// Composes a membership entry that has all held ones in its past. [`Author::merge`] must have
    /// returned `None`.
    pub fn write(
        &mut self,
        group: &Group,
        keys: &Keyring,
        proposal: Proposal,
    ) -> Result<Entry, Refusal> {
        let as_admin =
            matches!(&proposal, Proposal::Plain(body) if body.needs_admin(self.secrets.id()));
        let seat = self.seat(group, as_admin)?;
        let tips = group.history.tips().iter().copied();
        // An `epoch-init` commits to its header's previous entry, so the kind is filled in
        // afterwards.
        let header = self.membership_header(group, Kind::MERGE, seat, tips);
        let body = match proposal {
            Proposal::Plain(body) => body,
            Proposal::EpochInit => self.epoch_init(group, keys, &header),
            Proposal::ReAdd(epoch, members) => self.readd(group, keys, epoch, &members)?,
        };
        self.sign(Header { kind: body.kind(), ..header }, body)
    }

    /// Composes one entry with 1 to [`limits::BATCH_MESSAGES`] messages, in an epoch whose key is
    /// held.
    pub fn publish(
        &mut self,
        group: &Group,
        keys: &Keyring,
        epoch: EpochId,
        bodies: &[&[u8]],
    ) -> Result<Entry, Refusal> {
        let seat = self.seat(group, false)?;
        let branches = group.branches(seat.device);
        let prev = branches.iter().map(|branch| branch.tip).max();
        let clock =
            group.clocks.next(branches.iter().map(|branch| branch.clock).max().unwrap_or(0));
        let mut header = self.header(group, Kind::MESSAGE, seat, prev);
        header.stamp = Some(Stamp { epoch, clock, count: bodies.len() as u16 });

        let mut text = cbor::encode(&Vec::from_iter(bodies.iter().map(|body| Bytes::new(body))));
        text.reserve_exact(TAG_BYTES);
        text.extend([0; TAG_BYTES]);
        // The header is associated data and holds the payload's length, so that is found first.
        header.payload_len = Ciphertext::payload_len(&text);
        text.truncate(text.len() - TAG_BYTES);
        let key = keys.key(group, epoch).expect("a writer holds the epoch that it chose");
        let nonce = Nonce::random(self.rng);
        let encrypted = key.encrypt(epoch, &nonce, &header.associated_data(), text);
        self.sign(header, Body::Message(Ciphertext { nonce, encrypted: encrypted.into() }))
    }

    fn epoch_init(&mut self, group: &Group, keys: &Keyring, header: &Header) -> Body {
        let key = EpochKey::random(self.rng);
        let nonce = Nonce::random(self.rng);
        let me = header.author;
        let commitment = key.commit(group.id(), me, header.prev);
        let wrapping = self.secrets.wrapping(group.id(), &commitment.0, me, me);
        let own = wrapping.expect("an identity's own key is valid").encrypt(&nonce, &key);
        let wrapped = keys.to_wrap(group).into_iter().map(|(older, older_key)| {
            let older = group.epoch_id(older);
            (older, key.wrapping_for(group.id(), older).encrypt(&nonce, older_key))
        });
        Body::EpochInit(EpochInit { commitment, nonce, own, wrapped_keys: wrapped.collect() })
    }

    fn readd(
        &mut self,
        group: &Group,
        keys: &Keyring,
        epoch: EpochId,
        members: &[IdentityId],
    ) -> Result<Body, Refusal> {
        let key = keys.key(group, epoch).expect("the planner hands on only what is held");
        let nonce = Nonce::random(self.rng);
        let me = self.secrets.id();
        let seal = |&to: &IdentityId| {
            let wrapping = self.secrets.wrapping(group.id(), epoch.as_bytes(), me, to);
            // Keys are not checked again when the log is read back, and a log can be tampered with.
            Ok((to, wrapping.ok_or(Refusal::InvalidIdentity(to))?.encrypt(&nonce, key)))
        };
        let keys = members.iter().map(seal).collect::<Result<_, Refusal>>()?;
        Ok(Body::ReAdd(ReAdd { epoch, nonce, keys }))
    }

    fn seat<'g>(&self, group: &'g Group, admin: bool) -> Result<&'g Seat, Refusal> {
        group.check_writer(self.secrets.id())?;
        let me = group.device(&self.secrets.id());
        me.and_then(|me| group.roster.senior_seat(&group.history, me, admin))
            .ok_or(Refusal::NotAdmin)
    }

    fn membership_header(
        &self,
        group: &Group,
        kind: Kind,
        seat: &Seat,
        tips: impl Iterator<Item = Position>,
    ) -> Header {
        let history = &group.history;
        let prev = history.log_tips(seat.device).next_back().map(|tip| history.tip(tip));
        let mut header = self.header(group, kind, seat, prev);
        header.deps = tips.map(|tip| history.node(tip).id).collect();
        header.deps.sort_unstable();
        header
    }

    fn header(&self, group: &Group, kind: Kind, seat: &Seat, prev: Option<Tip>) -> Header {
        Header {
            group: Some(group.id()),
            seq: prev.map_or(1, |prev| prev.seq + 1),
            prev: prev.map(|prev| prev.id),
            seat: Some(SeatRef { entry: group.history.node(seat.entry).id, index: seat.index }),
            ..Header::new(kind, self.secrets.id(), self.time)
        }
    }

    fn sign(&self, header: Header, body: Body) -> Result<Entry, Refusal> {
        Entry::sign(header, body, self.secrets.identity()).map_err(|error| match error {
            Malformed::Encoding(CborError::TooLarge { size, limit }) => {
                Refusal::TooLarge { what: "bytes in an entry", size, limit }
            }
            other => unreachable!("a command let a malformed entry through: {other}"),
        })
    }
}
