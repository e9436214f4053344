//! The bytes of one log file, with the entries in them and how much is durable.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::{Entry, EntryId, UnverifiedEntry};
use kinlog_store::records_in;

#[derive(Clone, Default)]
pub(super) struct LogFile {
    pub(super) bytes: Vec<u8>,
    /// How many of the bytes are durable.
    pub(super) synced: usize,
    /// Where each write since the last sync ends.
    pub(super) unsynced_ends: Vec<usize>,
    /// Every entry in the file, with the offset at which the write that holds it ends.
    pub(super) entries: Vec<(usize, Arc<Entry>)>,
    /// The same offsets, by entry id. An entry whose payload came after its header has the first.
    entry_ends: HashMap<EntryId, usize>,
}

impl LogFile {
    /// A file with these durable bytes, which has not noted the entries in them.
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { synced: bytes.len(), bytes, ..Self::default() }
    }

    pub(super) fn note_entry(&mut self, end: usize, entry: Arc<Entry>) {
        self.entry_ends.entry(entry.id()).or_insert(end);
        self.entries.push((end, entry));
    }

    /// Whether an entry is durable, or `None` if it is not in the file at all.
    pub(super) fn is_durable(&self, id: EntryId) -> Option<bool> {
        self.entry_ends.get(&id).map(|&end| end <= self.synced)
    }

    pub(super) fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let bytes = self.bytes.get(offset as usize..offset as usize + buf.len());
        buf.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// Adds as many of the bytes as there is `room` for. If that is all, it returns the entries in them.
    pub(super) fn append(&mut self, bytes: &[u8], room: usize) -> io::Result<Vec<Arc<Entry>>> {
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
        let end = self.bytes.len();
        self.unsynced_ends.push(end);
        if room < bytes.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut entries = Vec::new();
        for (_, data) in records_in(bytes).filter(|(kind, _)| *kind == ENTRY_RECORD) {
            let entry = UnverifiedEntry::decode(data.to_vec());
            let entry = entry.expect("a node stores only well-formed entries").assume_verified();
            let entry = Arc::new(entry);
            self.note_entry(end, entry.clone());
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.synced = self.synced.min(len);
        self.unsynced_ends.retain(|&end| end <= len);
        self.entries.retain(|&(end, _)| end <= len);
        self.entry_ends.retain(|_, end| *end <= len);
    }

    pub(super) fn mark_synced(&mut self) {
        self.synced = self.bytes.len();
        self.unsynced_ends.clear();
    }
}
