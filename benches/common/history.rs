//! Writes the most expensive kind of history, with one message in each entry, without a real sync
//! for each.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use kinlog::seams::{Host, Seams};
use kinlog::{Identity, Node};
use kinlog_core::crypto;
use kinlog_store::{Folder, MemoryDisk, MemoryIndex, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::Result;

const SEED: [u8; 32] = [1; 32];

/// A host that runs blocking work inline, and whose wall clock stands still.
struct InlineHost;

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
    let disk = MemoryDisk::holding(fs::read(&log)?);
    let seams = Seams {
        identity: Identity::from_seed(SEED),
        store: Store::open(Box::new(disk.clone()), Box::new(MemoryIndex::default()), [0; 32])?,
        rng: Box::new(ChaCha8Rng::seed_from_u64(1)),
        host: Arc::new(InlineHost),
    };
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        let node = Node::builder(dir).watcher(false).open_with(seams).await?;
        let group = node.groups().await?.remove(0);
        for n in 0..count {
            group.publish(message(n)).await?;
        }
        Ok::<_, kinlog::Error>(())
    })?;
    fs::write(&log, disk.to_vec())?;
    // Otherwise the first step to be measured would pay for syncing it.
    Ok(fs::File::open(log)?.sync_all()?)
}

impl Host for InlineHost {
    fn unix_millis(&self) -> u64 {
        1_700_000_000_000
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
