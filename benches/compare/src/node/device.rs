//! A member's device, on which a real node is opened: with a folder, or with memory in its place.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use kinlog::seams::{Host, Seams};
use kinlog::{Identity, IdentityId, Node};
use kinlog_store::{MemoryDisk, MemoryIndex, Store};
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;
use tempfile::TempDir;

use crate::Result;

/// The member who founds the group, and does most of the writing.
pub(super) const FOUNDER: usize = 0;

/// A member's identity and storage. It must outlive any node that is opened on it.
pub(super) struct Device {
    member: usize,
    storage: Storage,
}

enum Storage {
    Memory(MemoryDisk),
    Folder(TempDir),
}

/// Uses threads as a node in a folder does, so that the two differ in their storage alone.
struct ThreadedHost;

pub(super) fn seed(member: usize) -> [u8; 32] {
    *blake3::hash(&member.to_be_bytes()).as_bytes()
}

pub(super) fn id(member: usize) -> IdentityId {
    Identity::from_seed(seed(member)).id()
}

impl Device {
    /// An empty device: a new folder under `parent`, or memory if there is none.
    pub(super) fn new(member: usize, parent: Option<&Path>) -> Result<Self> {
        let storage = match parent {
            Some(parent) => Storage::Folder(tempfile::tempdir_in(parent)?),
            None => Storage::Memory(MemoryDisk::default()),
        };
        Ok(Self { member, storage })
    }

    /// The watcher is off, or its work in the background would be charged to whichever row ran.
    pub(super) async fn open(&self) -> Result<Node> {
        let identity = Identity::from_seed(seed(self.member));
        let node = match &self.storage {
            Storage::Folder(folder) => {
                Node::builder(folder.path()).watcher(false).identity(identity).open().await
            }
            Storage::Memory(disk) => {
                let index = Box::new(MemoryIndex::default());
                let store = Store::open(Box::new(disk.clone()), index, [0; 32])?;
                let rng = Box::new(UnwrapErr(SysRng));
                let host = Arc::new(ThreadedHost);
                let seams = Seams { identity, store, rng, host };
                Node::builder("").watcher(false).open_with(seams).await
            }
        };
        Ok(node?)
    }
}

impl Host for ThreadedHost {
    fn unix_millis(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn has_threads(&self) -> bool {
        true
    }
}
