//! Nodes on real folders, whose wall clock stands where the test has put it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kinlog::seams::{Host, Seams};
use kinlog::{Builder, Identity, Node};
use kinlog_store::Folder;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

/// Milliseconds since 1970. Clones share the time.
#[derive(Clone)]
pub(crate) struct Clock(Arc<AtomicU64>);

impl Clock {
    pub(crate) fn at(millis: u64) -> Self {
        Self(Arc::new(millis.into()))
    }

    pub(crate) fn set(&self, millis: u64) {
        self.0.store(millis, Ordering::Relaxed);
    }

    /// Opens a node that has no network, and writes only when it is called. Its randomness follows from the
    /// identity and the time.
    pub(crate) async fn open(&self, dir: &Path, identity: Identity) -> Node {
        self.open_with(Node::builder(dir), dir, identity).await
    }

    /// As [`Clock::open`], with the settings of `builder`.
    pub(crate) async fn open_with(&self, builder: Builder, dir: &Path, identity: Identity) -> Node {
        let mut rng = Box::new(ChaCha8Rng::from_seed(*identity.id().as_bytes()));
        rng.set_stream(self.unix_millis());
        let store = Folder::open(dir).unwrap().into_store([7; 32]).unwrap();
        let seams = Seams { identity, store, rng, host: Arc::new(self.clone()) };
        builder.watcher(false).open_with(seams).await.unwrap()
    }
}

impl Host for Clock {
    fn unix_millis(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
