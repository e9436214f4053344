//! Composes the entries of an identity's own message log.
//!
//! A message names only its epoch, its seats and the writer's previous message.

use serde_bytes::Bytes;

use crate::author::{Author, NamedSeats};
use crate::cbor;
use crate::commands::Refusal;
use crate::crypto::Nonce;
use crate::entry::{Body, Ciphertext, Entry, Extensions, Format, Kind, KnownExtension, Stamp};
use crate::group::Group;
use crate::id::{EntryId, EpochId};
use crate::keyring::Keyring;
use crate::roster::Role;

/// Poly1305 adds this much to a plain text.
const TAG_BYTES: usize = 16;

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
        self.publish_as(Role::Member, group, keys, epoch, bodies)
    }

    /// As [`Author::publish`], as a member or as an admin.
    pub fn publish_as(
        &mut self,
        role: Role,
        group: &Group,
        keys: &Keyring,
        epoch: EpochId,
        bodies: &[&[u8]],
    ) -> Result<Entry, Refusal> {
        group.check_publisher(self.secrets.id(), role == Role::Admin)?;
        let seats = self.seats(group, Some(role))?;
        let branches = group.branches(seats.me);
        let prev = branches.iter().map(|branch| branch.tip).max();
        let clock =
            group.clocks.next(branches.iter().map(|branch| branch.clock).max().unwrap_or(0));
        let mut header = self.header(group, Kind::MESSAGE, seats, prev);
        KnownExtension::AsAdmin.flag(&mut header.extensions, role == Role::Admin);
        if !header.extensions.is_empty() {
            header.deps = further_deps(group, seats, epoch);
        }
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
        self.sign(
            header,
            Body::Message(Ciphertext { nonce, encrypted: encrypted.into() }),
            Extensions::new(),
        )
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
