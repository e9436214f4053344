//! A disk in memory, which outlives the node that uses it and fails in the ways that real ones do.
//!
//! Bytes that were synced always survive. Bytes that were written but not synced survive the death
//! of the process, but a power cut keeps only some of them. For example, if a node appends 100
//! bytes and the power fails before its sync, the next node may find the first 60, with 48 of those
//! zeroed. The file `keys`, and a log that is compacted, are replaced whole, so a crash leaves either
//! the old bytes or the new.

mod draft;
mod key_file;
mod log_file;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::entry::Kind;
use kinlog_core::{Entry, EntryId, UnverifiedEntry};
use kinlog_store::{Disk, Error, MemoryIndex, Record, Reserve, Store};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use draft::Draft;
use key_file::KeyFiles;
use log_file::LogFile;

/// A power cut keeps or loses unsynced bytes in pieces of this size. Real sectors are larger, but
/// small ones tear every kind of header.
const SECTOR: usize = 48;

/// One machine's log file and its file `keys`. Clones share them.
#[derive(Clone, Default)]
pub struct VirtualDisk(Arc<Mutex<DiskState>>);

#[derive(Default)]
struct DiskState {
    log: LogFile,
    /// The file that is to replace the log. A crash leaves it behind, until the next node starts.
    draft: Option<LogFile>,
    /// How often a draft has replaced the log since the machine last started.
    replacements: usize,
    /// The entries that were in the logs which have been replaced.
    replaced: HashSet<EntryId>,
    keys: KeyFiles,
    /// How many more entries reach the disk before the machine dies.
    entries_left: Option<usize>,
    /// How many more writes and syncs succeed before the machine dies.
    operations_left: Option<usize>,
    /// The same, counted from when the next draft of the log is made.
    operations_left_in_draft: Option<usize>,
    /// The length past which the file cannot grow.
    capacity: Option<usize>,
    /// How much room is set aside besides that, and whether it has been given to the file.
    reserve: usize,
    reserve_is_released: bool,
    reads_fail: bool,
    dead: bool,
    /// Every entry that has been added to the log since the machine last started, synced or not.
    entries_written: Vec<Arc<Entry>>,
    syncs_fail: bool,
    /// The `device-key` entries that have been written, each with the file `keys` as it was then.
    published: Vec<(Arc<Entry>, Vec<u8>)>,
}

impl VirtualDisk {
    /// A disk on which these bytes are durable.
    pub fn holding(bytes: Vec<u8>) -> Self {
        let disk = Self::with_bytes(bytes);
        // If the log cannot be read, the node that opens it reports that.
        for entry in disk.entries().unwrap_or_default() {
            lock(&disk.0).log.note_entry(0, entry.into());
        }
        disk
    }

    /// Gives the disk a file `keys` with these bytes.
    pub fn with_keys(self, bytes: Vec<u8>) -> Self {
        lock(&self.0).keys.versions = vec![bytes];
        self
    }

    /// Gives the disk the file `keys` of another, with any that has been set aside there.
    pub(crate) fn with_key_files_of(self, other: &Self) -> Self {
        let keys = lock(&other.0).keys.reopened();
        lock(&self.0).keys = keys;
        self
    }

    /// The bytes of the file `keys`, which are always durable.
    pub fn keys(&self) -> Vec<u8> {
        lock(&self.0).keys.present()
    }

    /// Each content that the file `keys` has had on this disk, oldest first.
    pub(crate) fn key_files(&self) -> Vec<Vec<u8>> {
        lock(&self.0).keys.versions.clone()
    }

    /// The file `keys`, its draft, and the damaged ones that have been set aside.
    pub(crate) fn all_key_files(&self) -> Vec<Vec<u8>> {
        lock(&self.0).keys.all()
    }

    /// What has been written of a new log that has not yet replaced the old.
    pub(crate) fn draft_bytes(&self) -> Option<Vec<u8>> {
        lock(&self.0).draft.as_ref().map(|draft| draft.bytes.clone())
    }

    /// How often the log has been replaced since the machine last started.
    pub fn replacements(&self) -> usize {
        lock(&self.0).replacements
    }

    /// The `device-key` entries that have been written since the last call, synced or not. Each comes
    /// with the file `keys` as it was at that write.
    pub(crate) fn take_published(&self) -> Vec<(Arc<Entry>, Vec<u8>)> {
        std::mem::take(&mut lock(&self.0).published)
    }

    /// Marks the bytes from `offset` on as not yet synced, as they are when a process has died but
    /// its machine has not.
    pub fn unsynced_from(self, offset: usize) -> Self {
        let mut state = lock(&self.0);
        let end = state.log.bytes.len();
        state.log.synced = offset.min(end);
        state.log.unsynced_ends = Vec::from_iter((offset < end).then_some(end));
        drop(state);
        self
    }

    /// This disk as the next process finds it, if only the process has died: what was not synced is
    /// still there, and still not durable.
    pub(crate) fn reopened(&self) -> Self {
        let old = lock(&self.0);
        Self(Arc::new(Mutex::new(DiskState {
            log: old.log.clone(),
            keys: old.keys.reopened(),
            ..DiskState::default()
        })))
    }

    /// A new disk, with no faults, that holds what is durable on this one.
    pub fn copy(&self) -> Self {
        let copy = Self::with_bytes(self.durable()).with_keys(self.keys());
        self.durable_entries(0)
            .into_iter()
            .for_each(|entry| lock(&copy.0).log.note_entry(0, entry));
        copy
    }

    /// Cancels the faults that have been scheduled and have not yet happened.
    pub(crate) fn cancel_faults(&self) {
        let mut state = lock(&self.0);
        state.entries_left = None;
        state.operations_left = None;
        state.operations_left_in_draft = None;
        state.capacity = None;
    }

    /// The bytes that are sure to survive a power cut.
    pub fn durable(&self) -> Vec<u8> {
        let state = lock(&self.0);
        state.log.bytes[..state.log.synced].to_vec()
    }

    /// The number of durable bytes.
    pub fn durable_len(&self) -> usize {
        lock(&self.0).log.synced
    }

    /// All the bytes that were written, which survive if only the process dies.
    pub fn written(&self) -> Vec<u8> {
        lock(&self.0).log.bytes.clone()
    }

    /// Where each write that has not been synced ends.
    pub fn unsynced_ends(&self) -> Vec<usize> {
        lock(&self.0).log.unsynced_ends.clone()
    }

    /// The bytes that one random power cut leaves. The unsynced part is cut off anywhere. Half of
    /// the time some of its sectors are also zeroed, as when later sectors reached the disk first.
    pub fn after_power_cut(&self, rng: &mut ChaCha8Rng) -> Vec<u8> {
        let state = lock(&self.0);
        let mut bytes =
            state.log.bytes[..rng.random_range(state.log.synced..=state.log.bytes.len())].to_vec();
        if rng.random() {
            for sector in bytes[state.log.synced..].chunks_mut(SECTOR) {
                if rng.random_ratio(1, 4) {
                    sector.fill(0);
                }
            }
        }
        bytes
    }

    /// How many entries have been written since the machine last started.
    pub fn entries_written(&self) -> usize {
        lock(&self.0).entries_written.len()
    }

    /// Those entries, without the first `from`. A compaction does not change them.
    pub(crate) fn entries_written_after(&self, from: usize) -> Vec<Arc<Entry>> {
        lock(&self.0).entries_written[from..].to_vec()
    }

    /// Makes the machine die as soon as this many more entries have reached the disk.
    pub fn die_after(&self, entries: usize) {
        let mut state = lock(&self.0);
        state.entries_left = Some(entries);
        state.dead |= entries == 0;
    }

    /// Lets this many more writes and syncs succeed, and makes the machine die during the next. A
    /// write in which it dies is in the file, unsynced. A sync in which it dies has no effect.
    /// Replacing the log or the file `keys` counts twice: the machine can die just before, or just after.
    pub fn die_at_operation(&self, operations: usize) {
        lock(&self.0).operations_left = Some(operations);
    }

    /// As [`VirtualDisk::die_at_operation`], counted from when the node next starts to replace its log.
    pub fn die_in_draft(&self, operations: usize) {
        lock(&self.0).operations_left_in_draft = Some(operations);
    }

    /// Makes every later sync fail. The machine keeps running, so its peers still receive what it
    /// sends.
    pub fn fail_syncs(&self) {
        lock(&self.0).syncs_fail = true;
    }

    /// Lets the file grow by only this many more bytes. `None` removes the limit.
    pub fn leave_room(&self, bytes: Option<usize>) {
        let mut state = lock(&self.0);
        state.capacity = bytes.map(|room| state.log.bytes.len() + room);
    }

    /// Gives the disk a reserve, which is in addition to any room that is left. It has none at first.
    pub fn set_reserve(&self, bytes: usize) {
        lock(&self.0).reserve = bytes;
    }

    /// Makes reads fail, or work again.
    pub fn fail_reads(&self, fail: bool) {
        lock(&self.0).reads_fail = fail;
    }

    /// Whether the machine has died.
    pub fn is_dead(&self) -> bool {
        lock(&self.0).dead
    }

    /// Every durable entry, read from the log's bytes and not through the node.
    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        let records = self.records()?.into_iter().filter(|record| record.kind == ENTRY_RECORD);
        let entries = records.filter_map(|record| UnverifiedEntry::decode(record.data).ok());
        Ok(entries.map(UnverifiedEntry::assume_verified).collect())
    }

    /// Every durable record.
    pub(crate) fn records(&self) -> Result<Vec<Record>, Error> {
        let log = Box::new(Self::with_bytes(self.durable()));
        let mut store = Store::open(log, Box::new(MemoryIndex::default()), [0; 32])?;
        let mut records = Vec::new();
        while let Some(batch) = store.next_unindexed()? {
            records.extend(batch);
        }
        Ok(records)
    }

    /// The durable entries in the order in which they were written, without the first `from`.
    pub(crate) fn durable_entries(&self, from: usize) -> Vec<Arc<Entry>> {
        let state = lock(&self.0);
        let durable =
            state.log.entries.iter().skip(from).take_while(|(end, _)| *end <= state.log.synced);
        durable.map(|(_, entry)| entry.clone()).collect()
    }

    /// Whether an entry is durable, or was until a compaction. It is `None` if the entry has not been written.
    pub(crate) fn is_durable(&self, id: EntryId) -> Option<bool> {
        let state = lock(&self.0);
        state.log.is_durable(id).or(state.replaced.contains(&id).then_some(true))
    }

    /// Whether the machine is going to die, or to run out of room.
    pub(crate) fn has_faults_ahead(&self) -> bool {
        let state = lock(&self.0);
        state.entries_left.is_some() || state.operations_left.is_some() || state.capacity.is_some()
    }

    /// Whether the machine has died, or its syncs fail. Either way it needs a restart.
    pub(crate) fn has_failed(&self) -> bool {
        let state = lock(&self.0);
        state.dead || state.syncs_fail
    }

    pub(crate) fn has_unsynced_entries(&self) -> bool {
        let state = lock(&self.0);
        state.log.entries.last().is_some_and(|(end, _)| *end > state.log.synced)
    }

    /// A disk with these durable bytes, which has not noted the entries in them.
    fn with_bytes(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(DiskState {
            log: LogFile::durable(bytes),
            ..DiskState::default()
        })))
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        Some(lock(&self.0)).filter(|state| !state.dead).ok_or_else(died)
    }
}

impl DiskState {
    /// How many more bytes fit.
    fn room(&self) -> usize {
        let reserve = if self.reserve_is_released { self.reserve } else { 0 };
        let used = self.log.bytes.len() + self.draft.as_ref().map_or(0, |it| it.bytes.len());
        self.capacity.map_or(usize::MAX, |it| (it + reserve).saturating_sub(used))
    }

    fn count_operation(&mut self) -> io::Result<()> {
        self.dead |= self.operations_left == Some(0);
        self.operations_left = self.operations_left.map(|left| left.saturating_sub(1));
        if self.dead { Err(died()) } else { Ok(()) }
    }

    fn count_sync(&mut self) -> io::Result<()> {
        if self.syncs_fail { Err(failed()) } else { self.count_operation() }
    }
}

impl Disk for VirtualDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.alive()?.log.bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let state = self.alive()?;
        if state.reads_fail { Err(failed()) } else { state.log.read_at(offset, buf) }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.alive()?;
        let room = state.room();
        for entry in state.log.append(bytes, room)? {
            if entry.header().kind == Kind::DEVICE_KEY {
                let keys = state.keys.present();
                state.published.push((entry.clone(), keys));
            }
            state.entries_written.push(entry);
            state.entries_left = state.entries_left.map(|left| left.saturating_sub(1));
        }
        if state.entries_left == Some(0) {
            state.log.mark_synced();
            state.dead = true;
            return Ok(());
        }
        state.count_operation()
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.alive().map(|mut state| state.log.truncate(len as usize))
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.alive()?;
        state.count_sync().map(|()| state.log.mark_synced())
    }

    fn draft(&self) -> io::Result<Box<dyn Disk>> {
        Ok(Box::new(Draft::beside(self)?))
    }
}

impl Reserve for VirtualDisk {
    fn keep(&mut self, _: u64, spare: u64) -> io::Result<()> {
        let mut state = lock(&self.0);
        if state.capacity.is_some_and(|capacity| state.log.bytes.len() + spare as usize > capacity)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.reserve_is_released = false;
        Ok(())
    }

    fn release(&mut self, _: u64) -> bool {
        let mut state = lock(&self.0);
        !std::mem::replace(&mut state.reserve_is_released, true) && state.reserve > 0
    }
}

fn failed() -> io::Error {
    io::Error::other("the disk has failed")
}

fn died() -> io::Error {
    io::Error::other("the machine has died")
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a simulation ends at its first panic")
}
