//! Writes the worst history, one message an entry, without a real sync for each.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use kinlog::seams::{Host, Seams};
use kinlog::{Identity, Node};
use kinlog_core::{Tuning, crypto};
use kinlog_store::{Disk, Folder, MemoryIndex, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::Result;

const SEED: [u8; 32] = [1; 32];

#[derive(Clone)]
struct MemoryDisk(Arc<Mutex<Vec<u8>>>);

struct Inline;

/// A message of 100 bytes.
pub(crate) fn message(n: usize) -> String {
    format!("{n:0100}")
}

/// Starts a folder with the identity that [`write`] signs with.
pub(crate) fn plant_identity(dir: &Path) -> Result<()> {
    let text = crypto::Identity::from_seed(&SEED).expose_text();
    Ok(Folder::open(dir)?.write_identity(text.as_bytes())?)
}

/// Publishes messages one by one in the folder's only group. Only the log is written.
pub(crate) fn write(dir: &Path, count: usize) -> Result<()> {
    let log = dir.join("log");
    let disk = MemoryDisk(Arc::new(Mutex::new(fs::read(&log)?)));
    let seams = Seams {
        identity: Identity::from_seed(SEED),
        store: Store::open(Box::new(disk.clone()), Box::new(MemoryIndex::default()), [0; 32])?,
        rng: Box::new(ChaCha8Rng::seed_from_u64(1)),
        host: Arc::new(Inline),
    };
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        let node = Node::builder(dir).watcher(false).open_with(seams).await?;
        let group = node.groups().await?.remove(0);
        for n in 0..count {
            group.publish(message(n)).await?;
        }
        Ok::<_, kinlog::Error>(())
    })?;
    fs::write(&log, &*disk.0.lock().unwrap())?;
    // Otherwise the first step to be measured would pay for syncing it.
    Ok(fs::File::open(log)?.sync_all()?)
}

impl Disk for MemoryDisk {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn read_at(&self, offset: u64, buf: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.lock().unwrap();
        io::Read::read_exact(&mut bytes.get(offset as usize..).unwrap_or_default(), buf)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().extend_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.0.lock().unwrap().truncate(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tuning for Inline {}

impl Host for Inline {
    fn unix_millis(&self) -> u64 {
        1_700_000_000_000
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
