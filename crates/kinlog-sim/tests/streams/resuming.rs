//! How much a consumer reads when it resumes, measured on a disk and an index that count bytes.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use kinlog::seams::{Host, Seams};
use kinlog::{Identity, Node};
use kinlog_sim::world::{VirtualDisk, World};
use kinlog_store::{Changes, Direction, Disk, Error, Index, MemoryIndex, Rows, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::support::*;

/// A node's log and index, which count the bytes read from them.
#[derive(Clone, Default)]
struct CountingStorage {
    disk: VirtualDisk,
    index: Arc<Mutex<MemoryIndex>>,
    read: Arc<AtomicUsize>,
}

impl CountingStorage {
    async fn open(&self) -> Node {
        let store = Store::open(Box::new(self.clone()), Box::new(self.clone()), [1; 32]).unwrap();
        let identity = Identity::from_seed([1; 32]);
        let rng = ChaCha8Rng::seed_from_u64(1);
        let seams = Seams { identity, store, rng: Box::new(rng), host: Arc::new(InlineHost) };
        Node::builder("").open_with(seams).await.unwrap()
    }

    fn count(&self, bytes: usize) {
        self.read.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Disk for CountingStorage {
    fn size(&self) -> io::Result<u64> {
        self.disk.size()
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        self.count(buf.len());
        self.disk.read_at(offset, buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.disk.append(bytes)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.disk.truncate(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.disk.sync()
    }
}

impl Index for CountingStorage {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let value = self.index.lock().unwrap().get(key)?;
        self.count(value.as_ref().map_or(1, Vec::len));
        Ok(value)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction) -> Rows<'_> {
        let rows: Vec<_> = self.index.lock().unwrap().scan(from, to, direction).collect();
        Box::new(rows.into_iter().inspect(|row| self.count(row.as_ref().unwrap().1.len())))
    }

    fn apply(&mut self, changes: &Changes) -> Result<(), Error> {
        self.index.lock().unwrap().apply(changes)
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.index.lock().unwrap().reset()
    }
}

struct InlineHost;

impl Host for InlineHost {
    fn unix_millis(&self) -> u64 {
        0
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

/// The bytes that a consumer reads to get three new messages, after so many old entries.
async fn cost_of_resuming(history: usize) -> usize {
    let folder = CountingStorage::default();
    let node = folder.open().await;
    let group = node.create_group("club").await.unwrap();
    for _ in 0..history {
        group.publish("old").await.unwrap();
    }
    let old = drain(&mut node.events("ui").await.unwrap()).await;
    node.ack("ui", old.last().unwrap().cursor).await.unwrap();
    group.publish_batch(numbers(0..3)).await.unwrap();
    node.close().await;

    let node = folder.open().await;
    folder.read.store(0, Ordering::Relaxed);
    assert_eq!(texts(&drain(&mut node.events("ui").await.unwrap()).await), numbers(0..3));
    folder.read.load(Ordering::Relaxed)
}

#[test]
fn resuming_reads_no_more_with_a_long_history() {
    World::run(1, async |_| {
        // The index keeps 48 events in a row, so both histories end at the same point within their
        // last row.
        let short = cost_of_resuming(64).await;
        let long = cost_of_resuming(64 + 50 * 48).await;
        assert!(short > 0 && long < short + short / 4, "{short} bytes, then {long}");
    });
}
