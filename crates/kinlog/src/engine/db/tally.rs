//! How much of each group the log has held, by which the node knows that it has lost entries.
//!
//! The tally is a file of its own, with a slot for each group. A slot is raised after each commit, and is
//! never lowered while the log holds less than it says. For example, if the log is cut inside an
//! exclusion, the slot still names that exclusion. The group is then *short* until a peer has brought it
//! back, and syncing with the excluded member changes nothing.
//!
//! Raising a slot is not synced, so after a power cut the tally may be behind the log, but never ahead.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::{EntryId, GroupId, IdentityId};
use kinlog_store::Store;

use super::group::{GroupRef, Landmarks};
use super::memory::Memory;
use crate::types::Error;

/// A slot is a group's id, two entries' ids, four counts and a checksum. It never straddles a sector.
const SLOT_BYTES: usize = 128;
const CHECKSUM_BYTES: usize = 16;

pub(super) struct Tally {
    /// Keys the checksums, so that another identity's slots count as empty.
    owner: IdentityId,
    /// Each group's slot number, and what it says.
    slots: BTreeMap<GroupId, (usize, Count)>,
    empty_slots: Vec<usize>,
    /// The groups that were short at the last commit.
    short: BTreeSet<GroupId>,
    /// The groups that may have grown since their slots were written.
    grown: BTreeSet<GroupId>,
}

#[derive(Clone, Copy, PartialEq)]
struct Count {
    /// Membership entries, exclusions among them, message entries, and this node's own among them. Those
    /// in gaps count, since peers cannot bring back what has expired.
    entries: [u32; 4],
    /// The ids of the [`Landmarks`], for which no number of other entries can stand in.
    landmarks: [EntryId; 2],
}

impl Tally {
    /// Reads the tally, and compares it with the groups that have been loaded.
    pub(super) fn open(store: &Store, memory: &Memory, owner: IdentityId) -> Result<Self, Error> {
        let mut tally = Self::empty(owner);
        tally.grown.extend(memory.groups.keys());
        for (number, bytes) in store.read_tally()?.as_chunks().0.iter().enumerate() {
            match tally.decode(bytes).filter(|(id, _)| !tally.slots.contains_key(id)) {
                Some((id, count)) => _ = tally.slots.insert(id, (number, count)),
                None => tally.empty_slots.push(number),
            }
        }
        let short = tally.slots.iter().filter(|(id, (_, count))| {
            !count.is_held_by(memory.groups.get(id).map(|state| state.view(store)))
        });
        tally.short = short.map(|(&id, _)| id).collect();
        Ok(tally)
    }

    pub(super) fn empty(owner: IdentityId) -> Self {
        let (short, grown) = Default::default();
        Self { owner, slots: BTreeMap::new(), empty_slots: Vec::new(), short, grown }
    }

    /// The groups that were short at the last commit.
    pub(super) fn were_short(&self) -> &BTreeSet<GroupId> {
        &self.short
    }

    /// Whether a group, of which this is what is held, lacks entries that it once had.
    pub(super) fn is_short(&self, id: GroupId, group: Option<GroupRef<'_>>) -> bool {
        self.short.contains(&id) && !self.slots[&id].1.is_held_by(group)
    }

    pub(super) fn handle_growth(&mut self, id: GroupId) {
        self.grown.insert(id);
    }

    /// Raises the slots of the groups that have grown. Nothing may be staged. A slot that cannot be
    /// written is tried again after the next commit.
    pub(super) fn update(&mut self, store: &mut Store, memory: &Memory) {
        while let Some(id) = self.grown.pop_first() {
            let Some(group) = memory.groups.get(&id).map(|state| state.view(store)) else {
                continue;
            };
            if self.is_short(id, Some(group)) {
                continue;
            }
            self.short.remove(&id);
            if let Err(error) = self.write(id, Count::of(group), store) {
                tracing::debug!(%error, "the tally is behind the log");
                self.grown.insert(id);
                return;
            }
        }
    }

    /// Durably empties some groups' slots, with one sync. Each is filled again from what is held, if anything is.
    pub(super) fn clear(&mut self, groups: &[GroupId], store: &mut Store) -> Result<(), Error> {
        let slots =
            Vec::from_iter(groups.iter().filter_map(|id| Some((*id, self.slots.get(id)?.0))));
        for (nth, &(id, number)) in (1..).zip(&slots) {
            store.write_tally(
                (number * SLOT_BYTES) as u64,
                &[0; SLOT_BYTES],
                nth == slots.len(),
            )?;
            self.slots.remove(&id);
            self.short.remove(&id);
            self.empty_slots.push(number);
            self.grown.insert(id);
        }
        Ok(())
    }

    fn write(&mut self, id: GroupId, count: Count, store: &mut Store) -> Result<(), Error> {
        let number = match self.slots.get(&id) {
            Some(&(_, written)) if written == count => return Ok(()),
            Some(&(number, _)) => number,
            None => self.empty_slots.last().copied().unwrap_or(self.slots.len()),
        };
        let [exclusion, other] = count.landmarks;
        let counts = count.entries.map(u32::to_le_bytes);
        let mut bytes =
            [id.as_bytes(), exclusion.as_bytes(), other.as_bytes(), counts.as_flattened()].concat();
        bytes.extend(self.checksum(&bytes));
        store.write_tally((number * SLOT_BYTES) as u64, &bytes, false)?;
        if self.slots.insert(id, (number, count)).is_none() {
            self.empty_slots.pop();
        }
        Ok(())
    }

    fn decode(&self, bytes: &[u8; SLOT_BYTES]) -> Option<(GroupId, Count)> {
        let (checked, checksum) = bytes.split_at(SLOT_BYTES - CHECKSUM_BYTES);
        let (&[id, exclusion, other], counts) = checked.as_chunks() else { return None };
        let count = Count {
            entries: std::array::from_fn(|at| u32::from_le_bytes(counts.as_chunks().0[at])),
            landmarks: [exclusion, other].map(EntryId::from_bytes),
        };
        (self.checksum(checked) == checksum).then_some((GroupId::from_bytes(id), count))
    }

    fn checksum(&self, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
        let hash = blake3::keyed_hash(self.owner.as_bytes(), bytes);
        *hash.as_bytes().first_chunk().expect("a hash is longer")
    }
}

impl Count {
    fn of(group: GroupRef<'_>) -> Self {
        let Landmarks { exclusions, last_exclusion, last_by_admin } = group.landmarks();
        let entries = [
            group.membership_len() as u64,
            exclusions,
            group.entry_count_with_gaps() - group.membership_len() as u64,
            group.own_message_count(),
        ];
        Self {
            entries: entries.map(|count| count.try_into().unwrap_or(u32::MAX)),
            landmarks: [last_exclusion, last_by_admin],
        }
    }

    fn is_held_by(&self, group: Option<GroupRef<'_>>) -> bool {
        let Some(group) = group else { return false };
        self.entries.iter().zip(Self::of(group).entries).all(|(&had, has)| has >= had)
            && self.landmarks.iter().all(|id| group.position(id).is_some())
    }
}
