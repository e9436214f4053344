//! Composes the entries of an identity's own message log.
//!
//! A message names only its epoch, its seats and the writer's previous message.

use serde_bytes::Bytes;

use crate::author::{Author, NamedSeats};
use crate::cbor;
use crate::commands::Refusal;
use crate::crypto::Nonce;
use crate::entry::{
    Body, Ciphertext, Entry, Erased, Extensions, Format, Header, Kind, KnownExtension, Stamp,
};
use crate::group::Group;
use crate::id::{EntryId, EpochId};
use crate::keyring::Keyring;
use crate::roster::Role;
use crate::topic::Topic;

/// Poly1305 adds this much to a plain text.
const TAG_BYTES: usize = 16;

/// What an entry says about all its messages. By default they are a member's, and have no topic.
#[derive(Clone, Debug)]
pub struct Labels {
    /// Whether they are published as a member or as an admin.
    pub role: Role,
    /// What they are about.
    pub topic: Option<Topic>,
}

impl Default for Labels {
    fn default() -> Self {
        Role::Member.into()
    }
}

impl From<Role> for Labels {
    fn from(role: Role) -> Self {
        Self { role, topic: None }
    }
}

impl Author<'_> {
    /// Composes one entry with 1 to [`crate::limits::BATCH_MESSAGES`] messages, in an epoch whose key is
    /// held. They are published as a member.
    pub fn publish(
        &mut self,
        group: &Group,
        keys: &Keyring,
        epoch: EpochId,
        bodies: &[&[u8]],
    ) -> Result<Entry, Refusal> {
        self.publish_with(group, keys, epoch, bodies, &Labels::default())
    }

    /// As [`Author::publish`], with a role and a topic.
    pub fn publish_with(
        &mut self,
        group: &Group,
        keys: &Keyring,
        epoch: EpochId,
        bodies: &[&[u8]],
        Labels { role, topic }: &Labels,
    ) -> Result<Entry, Refusal> {
        let expires = group.lifetime(epoch).map(|lifetime| lifetime.expiry_of(self.time));
        let mut header = self.message_header(group, (Kind::MESSAGE, *role), epoch, expires)?;
        header.stamp.iter_mut().for_each(|stamp| stamp.count = bodies.len() as u16);

        let key = keys.key(group, epoch).expect("a writer holds the epoch that it chose");
        let (nonce, mut extensions) = (Nonce::random(self.rng), Extensions::new());
        if let Some(topic) = topic {
            let encrypted = key.wrapping_for_topics(epoch).encrypt_bytes(&nonce, &topic.padded());
            KnownExtension::Topic.write_bytes(&mut extensions, encrypted);
        }

        let mut text = cbor::encode(&Vec::from_iter(bodies.iter().map(|body| Bytes::new(body))));
        text.reserve_exact(TAG_BYTES);
        text.extend([0; TAG_BYTES]);
        // The header is associated data and holds the payload's length, so that is found first.
        header.payload_len = Ciphertext::payload_len(&text, &extensions);
        text.truncate(text.len() - TAG_BYTES);
        let encrypted = key.encrypt(epoch, &nonce, &header.associated_data(), text).into();
        self.sign(header, Body::Message(Ciphertext { nonce, encrypted }), extensions)
    }

    /// Composes an `erase`, which expires when the last of its messages does. Any epoch that is held will do,
    /// since its key is not used.
    pub fn erase(
        &mut self,
        role: Role,
        group: &Group,
        epoch: EpochId,
        erased: Vec<Erased>,
        expires: Option<u64>,
    ) -> Result<Entry, Refusal> {
        let mut header = self.message_header(group, (Kind::ERASE, role), epoch, expires)?;
        expires.iter().for_each(|at| KnownExtension::Expires.write(&mut header.extensions, at));
        self.sign(header, Body::Erase(erased), Extensions::new())
    }

    /// The header of an entry with one message.
    fn message_header(
        &self,
        group: &Group,
        (kind, role): (Kind, Role),
        epoch: EpochId,
        expires: Option<u64>,
    ) -> Result<Header, Refusal> {
        group.check_publisher(self.secrets.id(), role == Role::Admin)?;
        let mut seats = self.seats(group, Some(role))?;
        // An `erase` needs the `upgrade` in its past, and only a header that names a seat may list that.
        if kind == Kind::ERASE && !further_deps(group, seats, epoch).is_empty() {
            seats.seat.get_or_insert(seats.device_seat);
        }
        let branches = group.branches(seats.me);
        let last = branches.iter().max_by_key(|branch| branch.tip);
        let clock =
            group.clocks.next(branches.iter().map(|branch| branch.clock).max().unwrap_or(0));
        let mut header = self.header(group, kind, seats, last.map(|branch| branch.tip));
        KnownExtension::AsAdmin.flag(&mut header.extensions, role == Role::Admin);
        if !header.extensions.is_empty() {
            header.deps = further_deps(group, seats, epoch);
        }
        let since = last.zip(expires).and_then(|(branch, at)| branch.since_for(at));
        since.iter().for_each(|since| KnownExtension::Since.write(&mut header.extensions, since));
        Ok(Header { stamp: Some(Stamp { epoch, clock, count: 1 }), ..header })
    }
}

/// What a message with extensions must name so that they count: the entry that gave its person's seat,
/// and an `upgrade`. Either is left out if it is in the past of the message's device seat or epoch.
fn further_deps(group: &Group, seats: NamedSeats<'_>, epoch: EpochId) -> Vec<EntryId> {
    let history = &group.history;
    let mut parents = Vec::from_iter(group.position(&epoch.entry()));
    parents.push(seats.device_seat.entry);
    let implied = parents.len();
    let seat = seats.seat.map(|seat| seat.entry).filter(|&at| !history.leads_to(at, &parents));
    parents.extend(seat);
    if group.formats.after(history, &parents) < Format::V2 {
        parents.extend(group.formats.changes().first());
    }
    let mut deps = Vec::from_iter(parents[implied..].iter().map(|&at| history.node(at).id));
    deps.sort_unstable();
    deps
}
