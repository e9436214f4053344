//! The bytes of a chunk of events, in which each event has only what differs from the one before.
//!
//! For example, a message in the same group as the last takes about eleven bytes: one of flags, four for the
//! check in its position, and its location as a distance from the last.

use std::collections::HashMap;

use kinlog_core::{GroupId, cbor};
use kinlog_store::{Location, Store, varint};

use super::super::rows::{self, RowKey, bad_row};
use super::{EventRecord, StoredEvent, end_of_chunks};
use crate::types::{Error, EventPosition};

/// The two lowest bits of the flags say how the event itself is written.
const FORM: u8 = 0b11;
const MESSAGES: u8 = 0;
const CONFIRMED: u8 = 1;
/// As CBOR, less the start and the end that it shares with the last event in this form.
const OTHER: u8 = 2;
/// Each of these flags says that a field follows. Otherwise the step is 0 in a new record and the next in
/// the same one, and the check and the group are as before.
const HAS_STEP: u8 = 1 << 2;
const HAS_CHECK: u8 = 1 << 3;
const HAS_GROUP: u8 = 1 << 4;
/// The highest bits say how many records on the event is. At `FAR`, that number follows instead.
const DISTANCE_SHIFT: u8 = 5;
const FAR: u8 = u8::MAX >> DISTANCE_SHIFT;
/// A group is named by this much of its id, if no other group has had that name first.
const NAME_LEN: usize = 3;

/// Consecutive events. The key of a chunk's row is the position of its last event.
#[derive(Clone, Default)]
pub(super) struct Chunk {
    /// The position of the event before its first. It reveals an index that has lost a chunk.
    pub(super) after: EventPosition,
    pub(super) events: Vec<EventRecord>,
}

/// The groups that short names stand for, as far as they have been read from their rows.
#[derive(Default)]
pub(super) struct GroupNames(HashMap<[u8; NAME_LEN], GroupId>);

/// What the next event is compared with.
#[derive(Default)]
struct Previous {
    position: EventPosition,
    group: Option<GroupId>,
    offset: u64,
    other: Vec<u8>,
}

impl Chunk {
    /// Encodes the chunk, and writes a row for each name of a group that is new.
    pub(super) fn encode(&self, store: &mut Store, names: &mut GroupNames) -> Vec<u8> {
        let (mut out, mut previous) = (Vec::new(), Previous::default());
        previous.put_position(self.after, 0, &mut out);
        for EventRecord(position, group, event) in &self.events {
            let (form, location) = match event {
                StoredEvent::Messages(_) => (MESSAGES, event.location()),
                StoredEvent::Confirmed(_) => (CONFIRMED, event.location()),
                _ => (OTHER, None),
            };
            let has_group = previous.group.replace(*group) != Some(*group);
            previous.put_position(*position, form | flag(has_group, HAS_GROUP), &mut out);
            if has_group {
                names.put(store, *group, &mut out);
            }
            match location {
                Some(at) => at.pack(std::mem::replace(&mut previous.offset, at.offset()), &mut out),
                None => previous.put_other(cbor::encode(event), &mut out),
            }
        }
        out
    }

    pub(super) fn decode(
        mut bytes: &[u8],
        store: &Store,
        names: &mut GroupNames,
    ) -> Result<Self, Error> {
        let (bytes, mut previous) = (&mut bytes, Previous::default());
        previous.take_position(bytes).ok_or_else(bad_row)?;
        let mut chunk = Self { after: previous.position, events: Vec::new() };
        while !bytes.is_empty() {
            let flags = previous.take_position(bytes).ok_or_else(bad_row)?;
            if flags & HAS_GROUP != 0 {
                previous.group = Some(names.take(store, bytes)?);
            }
            let event = previous.take_event(flags & FORM, bytes).ok_or_else(bad_row)?;
            let group = previous.group.ok_or_else(bad_row)?;
            chunk.events.push(EventRecord(previous.position, group, event));
        }
        Ok(chunk)
    }
}

impl Previous {
    fn put_position(&mut self, position: EventPosition, flags: u8, out: &mut Vec<u8>) {
        let distance = position.record.wrapping_sub(self.position.record);
        let near = distance.min(FAR.into()) as u8;
        let has_step = position.step != self.step_at(distance);
        let has_check = position.check != self.position.check;
        let fields = flag(has_step, HAS_STEP) | flag(has_check, HAS_CHECK);
        out.push(flags | fields | near << DISTANCE_SHIFT);
        if near == FAR {
            varint::put(out, distance);
        }
        if has_step {
            varint::put(out, position.step.into());
        }
        if has_check {
            out.extend(position.check.to_be_bytes());
        }
        self.position = position;
    }

    /// Moves on to the next position, and returns the flags.
    fn take_position(&mut self, bytes: &mut &[u8]) -> Option<u8> {
        let flags = *bytes.split_off_first()?;
        let near = flags >> DISTANCE_SHIFT;
        let distance = if near == FAR { varint::take(bytes)? } else { near.into() };
        self.position.record = self.position.record.wrapping_add(distance);
        self.position.step =
            if flags & HAS_STEP == 0 { self.step_at(distance) } else { varint::take(bytes)? };
        if flags & HAS_CHECK != 0 {
            self.position.check = u32::from_be_bytes(take_array(bytes)?);
        }
        Some(flags)
    }

    fn step_at(&self, distance: u64) -> u32 {
        if distance == 0 { self.position.step.wrapping_add(1) } else { 0 }
    }

    fn put_other(&mut self, event: Vec<u8>, out: &mut Vec<u8>) {
        let start = event.iter().zip(&self.other).take_while(|(a, b)| a == b).count();
        let from_end = event[start..].iter().rev().zip(self.other.iter().rev());
        let end = from_end.take_while(|(a, b)| a == b).count();
        let middle = &event[start..event.len() - end];
        [start, end, middle.len()].into_iter().for_each(|len| varint::put(out, len as u64));
        out.extend_from_slice(middle);
        self.other = event;
    }

    fn take_event(&mut self, form: u8, bytes: &mut &[u8]) -> Option<StoredEvent> {
        if form == OTHER {
            let start = self.other.get(..varint::take(bytes)?)?;
            let end = &self.other[self.other.len().checked_sub(varint::take(bytes)?)?..];
            let len: usize = varint::take(bytes)?;
            self.other = [start, bytes.split_off(..len)?, end].concat();
            return rows::decode(&self.other).ok();
        }
        let location = Location::unpack(self.offset, bytes)?;
        self.offset = location.offset();
        match form {
            MESSAGES => Some(StoredEvent::Messages(location.into())),
            CONFIRMED => Some(StoredEvent::Confirmed(location.into())),
            _ => None,
        }
    }
}

impl GroupNames {
    /// Writes a length, and that much of the id. The whole id will always do, so an index that cannot be
    /// read is no error here.
    fn put(&mut self, store: &mut Store, group: GroupId, out: &mut Vec<u8>) {
        let name = *group.as_bytes().first_chunk().expect("an id is longer than a name");
        let owner = self.look_up(store, name).ok().map(|owner| {
            owner.unwrap_or_else(|| {
                store.put(key_of(name).into_bytes(), group.as_bytes().to_vec());
                group
            })
        });
        let written = if owner == Some(group) { &name[..] } else { group.as_bytes() };
        out.push(written.len() as u8);
        out.extend_from_slice(written);
    }

    fn take(&mut self, store: &Store, bytes: &mut &[u8]) -> Result<GroupId, Error> {
        if bytes.split_off_first() != Some(&(NAME_LEN as u8)) {
            return take_array(bytes).map(GroupId::from_bytes).ok_or_else(bad_row);
        }
        self.look_up(store, take_array(bytes).ok_or_else(bad_row)?)?.ok_or_else(bad_row)
    }

    fn look_up(&mut self, store: &Store, name: [u8; NAME_LEN]) -> Result<Option<GroupId>, Error> {
        if !self.0.contains_key(&name)
            && let Some(id) = store.get(key_of(name).as_bytes())?
        {
            self.0.insert(name, GroupId::from_bytes(id.try_into().map_err(|_| bad_row())?));
        }
        Ok(self.0.get(&name).copied())
    }
}

fn key_of(name: [u8; NAME_LEN]) -> RowKey {
    end_of_chunks().with(&name)
}

fn flag(is_set: bool, bit: u8) -> u8 {
    if is_set { bit } else { 0 }
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
