//! A disk and an index in memory, which outlive the node that uses them.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use kinlog::seams::ENTRY_RECORD;
use kinlog_core::Entry;
use kinlog_store::{
    Changes, Direction, Disk, Error, Index, MemoryIndex, Rows, Store, count_records,
};

/// One machine's log file. Clones share it.
#[derive(Clone, Default)]
pub struct VirtualDisk(Arc<Mutex<Platter>>);

#[derive(Default)]
struct Platter {
    bytes: Vec<u8>,
    synced: usize,
    /// How many more entries reach the disk before the machine dies.
    fuse: Option<usize>,
    dead: bool,
    entries_written: usize,
    syncs_fail: bool,
}

/// One machine's index. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct SharedIndex(Arc<Mutex<MemoryIndex>>);

impl VirtualDisk {
    pub(crate) fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Platter { synced: bytes.len(), bytes, ..Platter::default() })))
    }

    /// What would survive a power cut.
    pub fn durable(&self) -> Vec<u8> {
        let platter = lock(&self.0);
        platter.bytes[..platter.synced].to_vec()
    }

    /// How long that is.
    pub fn durable_len(&self) -> usize {
        lock(&self.0).synced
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

    /// Makes every later sync fail. The machine lives on, so what it then says is still heard.
    pub fn fail_syncs(&self) {
        lock(&self.0).syncs_fail = true;
    }

    /// Whether the machine has died.
    pub fn is_dead(&self) -> bool {
        lock(&self.0).dead
    }

    /// Every durable entry, read with no help from the node.
    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        let copy = Box::new(Self::holding(self.durable()));
        let mut store = Store::open(copy, Box::new(MemoryIndex::default()), [0; 32])?;
        let mut entries = Vec::new();
        while let Some(batch) = store.next_unindexed()? {
            let records = batch.into_iter().filter(|record| record.kind == ENTRY_RECORD);
            entries.extend(
                records.map(|record| Entry::restore(record.data).expect("a node stored it")),
            );
        }
        Ok(entries)
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, Platter>> {
        Some(lock(&self.0))
            .filter(|platter| !platter.dead)
            .ok_or_else(|| io::Error::other("the machine has died"))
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
        platter.bytes.extend_from_slice(bytes);
        let entries = count_records(bytes, ENTRY_RECORD);
        platter.entries_written += entries;
        platter.fuse = platter.fuse.map(|left| left.saturating_sub(entries));
        if platter.fuse == Some(0) {
            platter.synced = platter.bytes.len();
            platter.dead = true;
        }
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let mut platter = self.alive()?;
        platter.bytes.truncate(len as usize);
        platter.synced = platter.synced.min(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut platter = self.alive()?;
        if platter.syncs_fail {
            return Err(io::Error::other("the disk has failed"));
        }
        platter.synced = platter.bytes.len();
        Ok(())
    }
}

impl Index for SharedIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        lock(&self.0).get(key)
    }

    /// Takes the lock for one row at a time, since the rows cannot borrow from a guard.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let (mut from, mut to) = (from.to_vec(), to.to_vec());
        Box::new(std::iter::from_fn(move || {
            let row = lock(&self.0).scan(&from, &to, direction).next()?;
            match (&row, direction) {
                (Ok((key, _)), Direction::Forward) => from = [key, &[0][..]].concat(),
                (Ok((key, _)), Direction::Backward) => to.clone_from(key),
                (Err(_), _) => to.clear(),
            }
            Some(row)
        }))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        lock(&self.0).apply(changes)
    }

    fn reset(&mut self) -> Result<(), Error> {
        lock(&self.0).reset()
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a simulation ends at its first panic")
}
