//! Entries that no honest writer would compose.

use kinlog_core::entry::{
    Body, Extension, Extensions, Header, Kind, KnownExtension, SeatRef, Stamp,
};
use kinlog_core::{Access, Entry};
use serde::Serialize;

use super::cast::{Who, id};
use crate::device::{Device, forge};

/// A place in an entry's list.
pub(super) type Place<'a> = (&'a Entry, u32);

/// An entry that has not been signed yet, and to which anything can be done.
#[derive(Clone)]
pub(super) struct Draft {
    pub(super) who: Who,
    header: Header,
    body: Body,
    extensions: Extensions,
    payload: Option<Vec<u8>>,
}

impl Draft {
    /// A membership entry that follows all that a device holds.
    pub(super) fn new(view: &Device, who: Who, place: Place<'_>, body: Body) -> Self {
        let tips = view.group.membership_tips(&Access::Everything);
        let mut deps = Vec::from_iter(tips.iter().map(|log| log.tip.id));
        deps.sort();
        let mut header = Header::new(body.kind(), id(who), 0);
        (header.group, header.seat) = (Some(view.group.id()), Some(seat_ref(place)));
        (header.deps, header.critical) = (deps, body == Body::Upgrade);
        Self { who, header, body, extensions: Extensions::new(), payload: None }.after_own(view)
    }

    /// A message entry in a device's first epoch, which does not decrypt.
    pub(super) fn message(view: &Device, who: Who, place: Place<'_>) -> Self {
        let init = view.log.iter().find(|entry| entry.header().kind == Kind::EPOCH_INIT).unwrap();
        let epoch = kinlog_core::EpochId::from_bytes(*init.id().as_bytes());
        let nonce = kinlog_core::crypto::Nonce([0; 24]);
        let text = kinlog_core::entry::Ciphertext { nonce, encrypted: Default::default() };
        let stamp = Some(Stamp { epoch, clock: 1, count: 1 });
        let draft = Self::new(view, who, place, Body::Message(text));
        draft.header(|header| (header.stamp, header.deps) = (stamp, Vec::new())).after_own(view)
    }

    /// A copy of an entry that `who` wrote.
    pub(super) fn of(who: Who, entry: &Entry) -> Self {
        let (header, body) = (entry.header().clone(), entry.body().clone());
        Self { who, header, body, extensions: entry.extensions().clone(), payload: None }
    }

    pub(super) fn header(mut self, edit: impl FnOnce(&mut Header)) -> Self {
        edit(&mut self.header);
        self
    }

    pub(super) fn deps(self, entries: &[&Entry]) -> Self {
        let mut deps = Vec::from_iter(entries.iter().map(|entry| entry.id()));
        deps.sort();
        self.header(|header| header.deps = deps)
    }

    /// Names the place of its role seat.
    pub(super) fn seat(self, place: Place<'_>) -> Self {
        self.header(|header| KnownExtension::Seat.write(&mut header.extensions, &seat_ref(place)))
    }

    pub(super) fn published_as_admin(self) -> Self {
        self.header(|header| KnownExtension::AsAdmin.flag(&mut header.extensions, true))
    }

    /// Sets an extension of the payload to the CBOR of a value.
    pub(super) fn extension(mut self, number: u32, critical: bool, value: &impl Serialize) -> Self {
        let value = kinlog_core::cbor::encode(value);
        self.extensions.insert(number, Extension { critical, value });
        self
    }

    pub(super) fn payload(self, bytes: &[u8]) -> Self {
        Self { payload: Some(bytes.to_vec()), ..self }
    }

    pub(super) fn sign(self) -> Vec<u8> {
        let payload = self.payload.unwrap_or_else(|| self.body.encode(&self.extensions));
        forge(self.who, self.header, &payload)
    }

    /// Puts it at the end of its author's log.
    fn after_own(self, view: &Device) -> Self {
        let log = (self.header.author, self.header.stamp.is_some());
        let prev =
            view.log.iter().rfind(|entry| (entry.header().author, entry.is_message()) == log);
        let seq = prev.map_or(1, |prev| prev.header().seq + 1);
        self.header(|header| (header.seq, header.prev) = (seq, prev.map(Entry::id)))
    }
}

fn seat_ref((entry, index): Place<'_>) -> SeatRef {
    SeatRef { entry: entry.id(), index }
}
