//! Works out which entry a `Part` frame is of, since the frame names only the hash of its bytes.

use std::sync::Mutex;

use kinlog_core::EntryId;
use kinlog_core::sync::frame::{EntryHash, Part};

use crate::disk::{VirtualDisk, lock};

/// The entries of which one direction of a connection has carried parts.
#[derive(Default)]
pub(super) struct PartReader(Mutex<Vec<(EntryHash, EntryId)>>);

/// What one part is.
#[derive(Clone, Copy)]
pub(super) struct PartOf {
    /// Absent if no such entry is durable on the sender's disk.
    pub(super) entry: Option<EntryId>,
    pub(super) is_last: bool,
    /// Whether it is the first on this connection, and not the entry's first.
    pub(super) resumes: bool,
}

impl PartReader {
    pub(super) fn read(&self, part: &Part, disk: &VirtualDisk) -> PartOf {
        let mut seen = lock(&self.0);
        let is_last = part.offset as usize + part.bytes.len() == part.length as usize;
        if let Some(&(_, id)) = seen.iter().rfind(|(hash, _)| *hash == part.entry) {
            return PartOf { entry: Some(id), is_last, resumes: false };
        }
        let found = disk.durable_entries(0).into_iter().find(|entry| {
            entry.bytes().len() == part.length as usize
                && blake3::hash(entry.bytes()) == part.entry.0
        });
        let entry = found.map(|entry| entry.id());
        seen.extend(entry.map(|id| (part.entry, id)));
        PartOf { entry, is_last, resumes: part.offset > 0 }
    }
}
