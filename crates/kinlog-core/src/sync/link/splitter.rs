//! Sends the large entries of one lane in parts, so that other frames can go between them.
//!
//! A group has one such entry under way at a time, and sends nothing else of that lane meanwhile. Only
//! a few groups have one at all, because both ends keep it in memory.

use std::collections::{BTreeMap, VecDeque};

use super::burst::Burst;
use crate::group::Access;
use crate::id::GroupId;
use crate::index::Position;
use crate::limits;
use crate::sync::frame::{EntryHash, Message, Part};

/// How many of the peer's `Resume`s are remembered.
const RESUMES: usize = 4 * limits::SPLIT_ENTRIES;

#[derive(Default)]
pub(super) struct Splitter {
    under_way: BTreeMap<GroupId, Transfer>,
    /// How much of some entries the peer holds from an earlier link.
    resumes: VecDeque<(EntryHash, u32)>,
}

struct Transfer {
    entry: Vec<u8>,
    hash: EntryHash,
    /// Its position, if it is a membership entry.
    position: Option<Position>,
    sent: usize,
}

impl Splitter {
    /// Whether one more entry may be begun.
    pub(super) fn has_room(&self) -> bool {
        let bytes: usize = self.under_way.values().map(|transfer| transfer.entry.len()).sum();
        self.under_way.len() < limits::SPLIT_ENTRIES && bytes < limits::SPLIT_BYTES
    }

    pub(super) fn handle_resume(&mut self, entry: EntryHash, held: u32) {
        self.resumes.truncate(RESUMES - 1);
        self.resumes.push_front((entry, held));
    }

    pub(super) fn begin(&mut self, group: GroupId, entry: Vec<u8>, position: Option<Position>) {
        let hash = EntryHash(blake3::hash(&entry).into());
        let resume = self.resumes.iter().position(|(resumed, _)| *resumed == hash);
        let held = resume.and_then(|at| self.resumes.remove(at)).map_or(0, |(_, held)| held);
        let sent = (held as usize).min(entry.len());
        self.under_way.insert(group, Transfer { entry, hash, position, sent });
    }

    pub(super) fn cancel(&mut self, group: GroupId) {
        self.under_way.remove(&group);
    }

    /// Sends the next part of a group's entry, and says whether it had one. An entry that the peer may
    /// no longer be served is dropped.
    pub(super) fn send_part(&mut self, burst: &mut Burst<'_>, group: GroupId) -> bool {
        let Some(mut transfer) = self.under_way.remove(&group) else { return false };
        let Transfer { ref entry, hash, position, sent } = transfer;
        let access = burst.sessions.get(group).map_or(&Access::Nothing, |session| session.access());
        let is_served = burst.context.archive.group(group).is_some_and(|group| match position {
            Some(at) => group.serves(access, at),
            None => *access == Access::Everything,
        });
        if !is_served {
            return false;
        }
        let end = entry.len().min(sent + burst.frame_bytes());
        let (length, offset, bytes) = (entry.len() as u32, sent as u32, &entry[sent..end]);
        let part = Part { group, entry: hash, length, offset, bytes: bytes.to_vec().into() };
        burst.wire.send(&Message::Part(part));
        if end < entry.len() {
            transfer.sent = end;
            self.under_way.insert(group, transfer);
        }
        true
    }
}
