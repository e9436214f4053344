//! One virtual machine, with a real node running on it.

use std::sync::{Arc, Mutex};

use kinlog::seams::{Host, Seams};
use kinlog::{Error, Identity, IdentityId, Node};
use kinlog_core::crypto::SealedKey;
use kinlog_core::{Tuning, limits};
use kinlog_store::Store;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::disk::{SharedIndex, VirtualDisk, lock};

/// Every virtual clock starts at the beginning of 2030.
const START_MILLIS: u64 = 1_893_456_000_000;

pub(crate) struct Machine {
    pub(crate) node: Node,
    pub(crate) disk: VirtualDisk,
    pub(crate) host: Arc<VirtualHost>,
    pub(crate) seed: [u8; 32],
    index: SharedIndex,
    rng: ChaCha8Rng,
}

/// Runs blocking work in place, so that nothing depends on a thread's timing.
pub(crate) struct VirtualHost {
    start: Instant,
    pub(crate) habits: Mutex<Habits>,
}

/// How a machine's writer departs from the usual.
pub(crate) struct Habits {
    pub(crate) readd_size: usize,
    /// Whose sealed keys it damages.
    pub(crate) garbles: Option<IdentityId>,
}

impl Machine {
    /// A machine with a new identity and an empty disk. Its watcher is off.
    pub(crate) async fn new(rng: &mut ChaCha8Rng) -> Result<Self, Error> {
        let (seed, mut rng) = (rng.random(), ChaCha8Rng::from_rng(rng));
        let habits = Mutex::new(Habits { readd_size: limits::READD_MEMBERS, garbles: None });
        let host = Arc::new(VirtualHost { start: Instant::now(), habits });
        let (disk, index) = Default::default();
        let node = boot(seed, &disk, &index, &host, &mut rng).await?;
        Ok(Self { node, disk, host, seed, index, rng })
    }

    /// Stops the node, and starts another on a log with these bytes. Half of the time the index
    /// survives, so that both ways of reading the state back are used.
    pub(crate) async fn restart_from(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.node.close().await;
        self.disk = VirtualDisk::holding(log);
        if self.rng.random() {
            self.index = SharedIndex::default();
        }
        self.node = boot(self.seed, &self.disk, &self.index, &self.host, &mut self.rng).await?;
        Ok(())
    }
}

async fn boot(
    seed: [u8; 32],
    disk: &VirtualDisk,
    index: &SharedIndex,
    host: &Arc<VirtualHost>,
    rng: &mut ChaCha8Rng,
) -> Result<Node, Error> {
    let store = Store::open(Box::new(disk.clone()), Box::new(index.clone()), rng.random())?;
    let (identity, rng) = (Identity::from_seed(seed), Box::new(ChaCha8Rng::from_rng(rng)));
    Node::builder("")
        .watcher(false)
        .open_with(Seams { identity, store, rng, host: host.clone() })
        .await
}

impl Host for VirtualHost {
    fn unix_millis(&self) -> u64 {
        START_MILLIS + self.start.elapsed().as_millis() as u64
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

impl Tuning for VirtualHost {
    fn readd_size(&self) -> usize {
        lock(&self.habits).readd_size
    }

    fn tamper(&self, to: IdentityId, sealed: &mut SealedKey) {
        if lock(&self.habits).garbles == Some(to) {
            sealed.1[0] ^= 1;
        }
    }
}
