//! A disk in memory, which outlives the node that uses it and fails in the ways that real ones do.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::UnverifiedEntry;
use kinlog_core::{Entry, EntryId};
use kinlog_store::{Disk, Error, MemoryIndex, Store, records_in};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

/// A power cut keeps or loses unsynced bytes in pieces of this size. Real sectors are larger, but
/// small ones tear every kind of header.
const SECTOR: usize = 48;

/// One machine's log file. Clones share it.
#[derive(Clone, Default)]
pub struct VirtualDisk(Arc<Mutex<Platter>>);

#[derive(Default)]
struct Platter {
    bytes: Vec<u8>,
    synced: usize,
    /// Where each write since the last sync ends.
    unsynced_ends: Vec<usize>,
    /// Every entry in the file, with where the write that holds it ends.
    entries: Vec<(usize, Arc<Entry>)>,
    ends: HashMap<EntryId, usize>,
    /// How many more entries reach the disk before the machine dies.
    fuse: Option<usize>,
    /// How many more writes and syncs succeed before it does.
    operations_left: Option<usize>,
    /// The length past which the file cannot grow.
    capacity: Option<usize>,
    dead: bool,
    entries_written: usize,
    syncs_fail: bool,
}

impl VirtualDisk {
    /// A disk on which these bytes are durable.
    pub fn holding(bytes: Vec<u8>) -> Self {
        let disk = Self::raw(bytes);
        // A log that cannot be read is the node's to report.
        for entry in disk.entries().unwrap_or_default() {
            lock(&disk.0).list(0, entry.into());
        }
        disk
    }

    /// Has all from an offset on wait for a sync, as when a process has died but not its machine.
    pub fn unsynced_from(self, offset: usize) -> Self {
        let mut platter = lock(&self.0);
        let end = platter.bytes.len();
        platter.synced = offset.min(end);
        platter.unsynced_ends = Vec::from_iter((offset < end).then_some(end));
        drop(platter);
        self
    }

    /// This disk as the next process finds it, if only the process has died: what was not synced is
    /// still there, and still not durable.
    pub(crate) fn reopened(&self) -> Self {
        let old = lock(&self.0);
        let (bytes, synced, unsynced_ends) =
            (old.bytes.clone(), old.synced, old.unsynced_ends.clone());
        let (entries, ends) = (old.entries.clone(), old.ends.clone());
        Self(Arc::new(Mutex::new(Platter {
            bytes,
            synced,
            unsynced_ends,
            entries,
            ends,
            ..Platter::default()
        })))
    }

    /// A sound disk with what is durable on this one.
    pub(crate) fn copy(&self) -> Self {
        let copy = Self::raw(self.durable());
        self.durable_entries(0).into_iter().for_each(|entry| lock(&copy.0).list(0, entry));
        copy
    }

    /// Calls off the faults that have not yet struck.
    pub(crate) fn mend(&self) {
        let mut platter = lock(&self.0);
        (platter.fuse, platter.operations_left, platter.capacity) = (None, None, None);
    }

    /// What is sure to survive a power cut.
    pub fn durable(&self) -> Vec<u8> {
        let platter = lock(&self.0);
        platter.bytes[..platter.synced].to_vec()
    }

    /// How long that is.
    pub fn durable_len(&self) -> usize {
        lock(&self.0).synced
    }

    /// What survives if only the process dies: all that it wrote.
    pub fn written(&self) -> Vec<u8> {
        lock(&self.0).bytes.clone()
    }

    /// Where each write that has not been synced ends.
    pub fn unsynced_ends(&self) -> Vec<usize> {
        lock(&self.0).unsynced_ends.clone()
    }

    /// What one power cut leaves. The unsynced part is cut off anywhere, and half of the time some
    /// of its sectors are zeros, as when later ones reached the disk first.
    pub fn after_power_cut(&self, rng: &mut ChaCha8Rng) -> Vec<u8> {
        let platter = lock(&self.0);
        let mut bytes =
            platter.bytes[..rng.random_range(platter.synced..=platter.bytes.len())].to_vec();
        if rng.random() {
            for sector in bytes[platter.synced..].chunks_mut(SECTOR) {
                if rng.random_ratio(1, 4) {
                    sector.fill(0);
                }
            }
        }
        bytes
    }

    /// How many entries have been written since the machine last started.
    pub fn entries_written(&self) -> usize {
        lock(&self.0).entries_written
    }

    /// Makes the machine die as soon as this many more entries have reached the disk.
    pub fn die_after(&self, entries: usize) {
        let mut platter = lock(&self.0);
        platter.fuse = Some(entries);
        platter.dead |= entries == 0;
    }

    /// Lets this many more writes and syncs succeed, and makes the machine die during the next. A
    /// write in which it dies is in the file, unsynced. A sync in which it dies has no effect.
    pub fn die_at_operation(&self, operations: usize) {
        lock(&self.0).operations_left = Some(operations);
    }

    /// Makes every later sync fail. The machine lives on, so what it then says is still heard.
    pub fn fail_syncs(&self) {
        lock(&self.0).syncs_fail = true;
    }

    /// Leaves room for only so many more bytes, or for any number.
    pub fn leave_room(&self, bytes: Option<usize>) {
        let mut platter = lock(&self.0);
        platter.capacity = bytes.map(|room| platter.bytes.len() + room);
    }

    /// Whether the machine has died.
    pub fn is_dead(&self) -> bool {
        lock(&self.0).dead
    }

    /// Every durable entry, read with no help from the node.
    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        let mut store = Store::open(
            Box::new(Self::raw(self.durable())),
            Box::new(MemoryIndex::default()),
            [0; 32],
        )?;
        let mut entries = Vec::new();
        while let Some(batch) = store.next_unindexed()? {
            let records = batch.into_iter().filter(|record| record.kind == ENTRY_RECORD);
            entries.extend(records.filter_map(|record| {
                UnverifiedEntry::decode(record.data).map(UnverifiedEntry::assume_verified).ok()
            }));
        }
        Ok(entries)
    }

    /// The durable entries from one place in their order on, as the disk saw them go by.
    pub(crate) fn durable_entries(&self, from: usize) -> Vec<Arc<Entry>> {
        let platter = lock(&self.0);
        let durable =
            platter.entries.iter().skip(from).take_while(|(end, _)| *end <= platter.synced);
        durable.map(|(_, entry)| entry.clone()).collect()
    }

    /// Whether an entry is durable, if it is in the file at all.
    pub(crate) fn is_durable(&self, id: EntryId) -> Option<bool> {
        let platter = lock(&self.0);
        platter.ends.get(&id).map(|&end| end <= platter.synced)
    }

    pub(crate) fn has_failed(&self) -> bool {
        let platter = lock(&self.0);
        platter.dead || platter.syncs_fail
    }

    pub(crate) fn has_unsynced_entries(&self) -> bool {
        let platter = lock(&self.0);
        platter.entries.last().is_some_and(|(end, _)| *end > platter.synced)
    }

    fn raw(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Platter { synced: bytes.len(), bytes, ..Platter::default() })))
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, Platter>> {
        Some(lock(&self.0)).filter(|platter| !platter.dead).ok_or_else(died)
    }
}

impl Platter {
    fn list(&mut self, end: usize, entry: Arc<Entry>) {
        self.ends.insert(entry.id(), end);
        self.entries.push((end, entry));
    }

    fn count_operation(&mut self) -> io::Result<()> {
        self.dead |= self.operations_left == Some(0);
        self.operations_left = self.operations_left.map(|left| left.saturating_sub(1));
        if self.dead { Err(died()) } else { Ok(()) }
    }

    fn mark_synced(&mut self) {
        self.synced = self.bytes.len();
        self.unsynced_ends.clear();
    }
}

impl Disk for VirtualDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.alive()?.bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let platter = self.alive()?;
        let bytes = platter.bytes.get(offset as usize..offset as usize + buf.len());
        buf.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut platter = self.alive()?;
        let room = platter
            .capacity
            .map_or(usize::MAX, |capacity| capacity.saturating_sub(platter.bytes.len()));
        platter.bytes.extend_from_slice(&bytes[..bytes.len().min(room)]);
        let end = platter.bytes.len();
        platter.unsynced_ends.push(end);
        if room < bytes.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        for (_, data) in records_in(bytes).filter(|(kind, _)| *kind == ENTRY_RECORD) {
            platter.list(
                end,
                UnverifiedEntry::decode(data.to_vec())
                    .map(UnverifiedEntry::assume_verified)
                    .expect("a node stores only sound entries")
                    .into(),
            );
            platter.entries_written += 1;
            platter.fuse = platter.fuse.map(|left| left.saturating_sub(1));
        }
        if platter.fuse == Some(0) {
            platter.mark_synced();
            platter.dead = true;
            return Ok(());
        }
        platter.count_operation()
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let (mut platter, len) = (self.alive()?, len as usize);
        platter.bytes.truncate(len);
        platter.synced = platter.synced.min(len);
        platter.unsynced_ends.retain(|&end| end <= len);
        while let Some((_, entry)) = platter.entries.pop_if(|(end, _)| *end > len) {
            platter.ends.remove(&entry.id());
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut platter = self.alive()?;
        if platter.syncs_fail {
            return Err(io::Error::other("the disk has failed"));
        }
        platter.count_operation()?;
        platter.mark_synced();
        Ok(())
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        self.alive().map(drop)?;
        Ok(Box::new(Draft { file: Self::default(), original: self.clone() }))
    }
}

/// A file that is written beside a machine's log, and then takes its place.
struct Draft {
    file: VirtualDisk,
    original: VirtualDisk,
}

impl Disk for Draft {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.append(bytes)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.truncate(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        self.file.draft()
    }

    fn install(&mut self) -> io::Result<()> {
        let mut old = self.original.alive()?;
        old.count_operation()?;
        let new = std::mem::take(&mut *lock(&self.file.0));
        (old.bytes, old.synced, old.unsynced_ends) = (new.bytes, new.synced, new.unsynced_ends);
        (old.entries, old.ends) = (new.entries, new.ends);
        self.file = self.original.clone();
        Ok(())
    }
}

fn died() -> io::Error {
    io::Error::other("the machine has died")
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a simulation ends at its first panic")
}
