//! One virtual machine, with a real node running on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use kinlog::seams::{Host, Seams};
use kinlog::{Address, Builder, Error, Identity, Node};
use kinlog_core::{Shape, crypto, limits};
use kinlog_store::{MemoryTally, Store};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::disk::VirtualDisk;
use crate::index::SharedIndex;
use crate::network::Network;

/// Every virtual clock starts at the beginning of 2030.
const START_MILLIS: u64 = 1_893_456_000_000;

/// One identity, with its disk and its address on the network.
pub struct Machine {
    /// The node that is running on the machine, or the last one that ran.
    pub node: Node,
    /// The disk that holds the node's log. A restart replaces it.
    pub disk: VirtualDisk,
    /// The settings for the node's next start.
    pub settings: Builder,
    environment: Environment,
}

/// The parts of a machine that are kept from one start of its node to the next.
struct Environment {
    host: Arc<VirtualHost>,
    /// The seed of the machine's identity.
    seed: [u8; 32],
    network: Network,
    index: SharedIndex,
    tally: MemoryTally,
    rng: ChaCha8Rng,
}

/// A host that runs blocking work inline, so that no run depends on the timing of a thread.
struct VirtualHost {
    start: Instant,
    readd_size: AtomicUsize,
    /// How far the machine's wall clock is ahead of the virtual time.
    clock_skew_millis: AtomicI64,
}

impl Machine {
    /// Starts a machine whose identity is derived from `seed`.
    pub(crate) async fn new(
        seed: [u8; 32],
        disk: VirtualDisk,
        settings: Builder,
        network: &Network,
        rng: &mut ChaCha8Rng,
    ) -> Result<Self, Error> {
        let host = VirtualHost {
            start: network.start(),
            readd_size: limits::READD_MEMBERS.into(),
            clock_skew_millis: 0.into(),
        };
        let mut environment = Environment {
            host: Arc::new(host),
            seed,
            network: network.clone(),
            index: SharedIndex::default(),
            tally: MemoryTally::default(),
            rng: ChaCha8Rng::from_rng(rng),
        };
        let node = environment.boot(&disk, &settings).await?;
        Ok(Self { node, disk, settings, environment })
    }

    /// The address on which the machine listens. It stays the same across restarts.
    pub fn address(&self) -> Address {
        self.node.addresses().remove(0)
    }

    /// The secret key, with which a test can sign what the node never would.
    pub fn identity(&self) -> crypto::Identity {
        crypto::Identity::from_seed(self.seed())
    }

    /// Limits the number of recipients in each `re-add` that the node writes.
    pub fn set_readd_size(&self, members: usize) {
        self.environment.host.readd_size.store(members, Ordering::Relaxed);
    }

    /// Cuts the power. Nothing more is written, and peers are not told that their links are closed.
    pub async fn kill(&self) {
        self.disk.die_after(0);
        self.node.close().await;
    }

    /// Stops the node if it is running, and starts another on a log with these bytes.
    ///
    /// The index survives half of the time, so that both ways of loading the state are exercised.
    pub async fn restart_from(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.restart_on(VirtualDisk::holding(log)).await
    }

    /// As [`Machine::restart_from`], in the same folder even if the log has lost some of its bytes.
    pub async fn restart_with_damage(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.kill().await;
        self.start_on(VirtualDisk::holding(log)).await
    }

    /// A disk that lacks something that was durable stands for a backup, which is a folder of its own.
    pub(crate) async fn restart_on(&mut self, disk: VirtualDisk) -> Result<(), Error> {
        self.node.close().await;
        if !disk.written().starts_with(&self.disk.durable()) {
            (self.environment.index, self.environment.tally) = Default::default();
        }
        self.start_on(disk).await
    }

    async fn start_on(&mut self, disk: VirtualDisk) -> Result<(), Error> {
        self.disk = disk;
        if self.environment.rng.random() {
            self.environment.index = SharedIndex::default();
        }
        self.node = self.environment.boot(&self.disk, &self.settings).await?;
        Ok(())
    }

    pub(crate) fn seed(&self) -> &[u8; 32] {
        &self.environment.seed
    }

    /// Sets the wall clock ahead of the virtual time, or behind it if `millis` is negative.
    pub(crate) fn set_clock_skew(&self, millis: i64) {
        self.environment.host.clock_skew_millis.store(millis, Ordering::Relaxed);
    }

    /// Starts a second node with the same identity on a copy of the durable log. It has no network
    /// and no watcher, so nothing that it does affects the simulation.
    pub(crate) async fn isolated_copy(&mut self) -> Result<(Node, VirtualDisk), Error> {
        let disk = self.disk.copy();
        let seams =
            self.environment.seams(&disk, SharedIndex::default(), MemoryTally::default())?;
        let node = Node::builder("").watcher(false).open_on(seams, None).await?;
        Ok((node, disk))
    }
}

impl Environment {
    async fn boot(&mut self, disk: &VirtualDisk, settings: &Builder) -> Result<Node, Error> {
        let seams = self.seams(disk, self.index.clone(), self.tally.clone())?;
        let transport = self.network.attach(seams.identity.id(), disk.clone());
        settings.clone().open_on(seams, Some(transport)).await
    }

    fn seams(
        &mut self,
        disk: &VirtualDisk,
        index: SharedIndex,
        tally: MemoryTally,
    ) -> Result<Seams, Error> {
        let store = Store::open(Box::new(disk.clone()), Box::new(index), self.rng.random())?;
        Ok(Seams {
            identity: Identity::from_seed(self.seed),
            store: store.with_reserve(disk.clone()).with_tally(tally),
            rng: Box::new(ChaCha8Rng::from_rng(&mut self.rng)),
            host: self.host.clone(),
        })
    }
}

impl Host for VirtualHost {
    fn unix_millis(&self) -> u64 {
        let millis = START_MILLIS + self.start.elapsed().as_millis() as u64;
        millis.saturating_add_signed(self.clock_skew_millis.load(Ordering::Relaxed))
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn shape(&self) -> Shape {
        Shape { readd_size: self.readd_size.load(Ordering::Relaxed), ..Shape::default() }
    }
}
