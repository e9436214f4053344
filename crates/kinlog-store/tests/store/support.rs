//! A disk with faults, an index that outlives its store, and a collector of warnings.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use kinlog_store::{Changes, Direction, Disk, Error, Index, MemoryIndex, Rows, Store};
use tracing::span;

pub(crate) const ID: [u8; 32] = [7; 32];
pub(crate) const FILE_HEADER: usize = 52;
pub(crate) const BATCH_HEADER: usize = 40;
pub(crate) const COMMIT_MARKER: usize = BATCH_HEADER;

#[derive(Default)]
pub(crate) struct DiskState {
    pub(crate) bytes: Vec<u8>,
    /// What the file held at its last sync.
    pub(crate) durable: Vec<u8>,
    pub(crate) appends: Vec<Vec<u8>>,
    pub(crate) syncs: usize,
    pub(crate) bytes_read: usize,
    pub(crate) capacity: Option<usize>,
    pub(crate) fail_sync: bool,
    pub(crate) fail_truncate: bool,
}

/// Clones share one file.
#[derive(Clone, Default)]
pub(crate) struct TestDisk(Arc<Mutex<DiskState>>);

impl TestDisk {
    pub(crate) fn holding(bytes: &[u8]) -> TestDisk {
        let disk = TestDisk::default();
        disk.state().bytes = bytes.to_vec();
        disk
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.state().bytes.clone()
    }

    pub(crate) fn open(&self) -> Result<Store, Error> {
        self.open_with(&SharedIndex::default())
    }

    pub(crate) fn open_with(&self, index: &SharedIndex) -> Result<Store, Error> {
        Store::open(Box::new(self.clone()), Box::new(index.clone()), ID)
    }
}

impl Disk for TestDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.state().bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let mut state = self.state();
        state.bytes_read += buf.len();
        buf.copy_from_slice(&state.bytes[offset as usize..][..buf.len()]);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let room = state.capacity.map_or(usize::MAX, |all| all.saturating_sub(state.bytes.len()));
        state.bytes.extend(bytes.iter().take(room));
        state.appends.push(bytes.to_vec());
        if bytes.len() > room { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let mut state = self.state();
        if state.fail_truncate {
            return Err(io::Error::other("truncate failed"));
        }
        state.bytes.truncate(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.state();
        if state.fail_sync {
            return Err(io::Error::other("sync failed"));
        }
        state.syncs += 1;
        state.durable = state.bytes.clone();
        Ok(())
    }
}

/// Clones share one index.
#[derive(Clone, Default)]
pub(crate) struct SharedIndex(Arc<Mutex<MemoryIndex>>);

impl Index for SharedIndex {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.0.lock().unwrap().get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let rows: Vec<_> = self.0.lock().unwrap().scan(from, to, direction).collect();
        Box::new(rows.into_iter())
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        self.0.lock().unwrap().apply(changes)
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.0.lock().unwrap().reset()
    }
}

/// Stages each text as a record, and commits them as one batch.
pub(crate) fn commit(store: &mut Store, texts: &[&str]) {
    for text in texts {
        store.stage(1, text.as_bytes());
    }
    store.commit().unwrap();
}

/// The texts of the records that are not yet indexed.
pub(crate) fn drain(store: &mut Store) -> Vec<String> {
    let batches = std::iter::from_fn(|| store.next_unindexed().unwrap());
    batches.flatten().map(|record| String::from_utf8(record.data).unwrap()).collect()
}

/// Runs `work`, and returns with its result the warnings that it gave on this thread.
pub(crate) fn warnings<T>(work: impl FnOnce() -> T) -> (T, String) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(WarningCollector).unwrap());
    // Another test may have been the first to reach a warning, just as the collector was being
    // installed.
    tracing::callsite::rebuild_interest_cache();
    WARNINGS.take();
    (work(), WARNINGS.take())
}

thread_local! {
    static WARNINGS: RefCell<String> = const { RefCell::new(String::new()) };
}

struct WarningCollector;

impl tracing::Subscriber for WarningCollector {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            WARNINGS.with_borrow_mut(|all| all.push_str(&format!("{value:?}\n")));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
