//! One virtual machine, with a real node running on it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use kinlog::seams::{Host, Seams};
use kinlog::{Address, Builder, Error, Identity, Node};
use kinlog_core::{Shape, crypto};
use kinlog_store::{MemoryTally, Store};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::disk::{VirtualDisk, lock};
use crate::eavesdropper::{Seed, secrets_in};
use crate::index::SharedIndex;
use crate::network::Network;

/// Every virtual clock starts at the beginning of 2030.
pub(crate) const START_MILLIS: u64 = 1_893_456_000_000;

/// One identity, with its disk and its address on the network.
pub struct Machine {
    /// The node that is running on the machine, or the last one that ran.
    pub node: Node,
    /// The disk that holds the node's log and its file `keys`. A restart replaces it.
    pub disk: VirtualDisk,
    /// The settings for the node's next start.
    pub settings: Builder,
    environment: Environment,
    /// The secrets that were on its earlier disks, oldest first.
    earlier_secrets: Vec<Seed>,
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
    shape: Mutex<Shape>,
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
            shape: Mutex::default(),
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
        Ok(Self { node, disk, settings, environment, earlier_secrets: vec![seed] })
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
        lock(&self.environment.host.shape).readd_size = members;
    }

    /// Limits the number of recipients of each tree node that the node makes. Every group of format 2
    /// with more members than that then has a tree.
    pub fn set_fan_out(&self, recipients: usize) {
        let mut shape = lock(&self.environment.host.shape);
        *shape = shape.with_fan_out(recipients);
    }

    /// Every secret that the machine has ever stored, oldest first: its identity's, and then its device
    /// keys'.
    pub fn every_secret(&self) -> Vec<[u8; 32]> {
        let mut all = self.earlier_secrets.clone();
        for secret in self.disk.key_files().iter().flat_map(|file| secrets_in(self.seed(), file)) {
            if !all.contains(&secret) {
                all.push(secret);
            }
        }
        all
    }

    /// The secrets that a thief finds in a copy of the machine's folder: the identity's, and those in the
    /// file `keys` of that `copy`.
    pub fn secrets_on(&self, copy: &VirtualDisk) -> Vec<[u8; 32]> {
        [vec![*self.seed()], secrets_in(self.seed(), &copy.keys())].concat()
    }

    /// Cuts the power. Nothing more is written, and peers are not told that their links are closed.
    pub async fn kill(&self) {
        self.disk.die_after(0);
        self.node.close().await;
    }

    /// Stops the node if it is running, and starts another on a log with these bytes. The file `keys`
    /// stays as it is.
    ///
    /// The index survives half of the time, so that both ways of loading the state are exercised.
    pub async fn restart_from(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.node.close().await;
        self.restart_on(VirtualDisk::holding(log).with_key_files_of(&self.disk)).await
    }

    /// As [`Machine::restart_from`], in the same folder even if the log has lost some of its bytes.
    pub async fn restart_with_damage(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.kill().await;
        self.start_on(VirtualDisk::holding(log).with_key_files_of(&self.disk)).await
    }

    /// As [`Machine::restart_from`], on another disk. One whose log lacks something that was durable
    /// stands for a backup, which is a folder of its own.
    pub async fn restart_on(&mut self, disk: VirtualDisk) -> Result<(), Error> {
        self.node.close().await;
        if !disk.written().starts_with(&self.disk.durable()) {
            (self.environment.index, self.environment.tally) = Default::default();
        }
        self.start_on(disk).await
    }

    async fn start_on(&mut self, disk: VirtualDisk) -> Result<(), Error> {
        self.earlier_secrets = self.every_secret();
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
    pub fn set_clock_skew(&self, millis: i64) {
        self.environment.host.clock_skew_millis.store(millis, Ordering::Relaxed);
    }

    /// What the wall clock says, in milliseconds since 1970.
    pub fn clock(&self) -> u64 {
        self.environment.host.unix_millis()
    }

    /// The keys and values of all the rows in the node's index.
    pub(crate) fn index_bytes(&self) -> Vec<u8> {
        self.environment.index.bytes()
    }

    /// Starts a second node with the same identity on a copy of what is durable. It has no network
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
        let seams = self.seams(disk, self.index.reopened(), self.tally.clone())?;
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
            store: store.with_reserve(disk.clone()).with_tally(tally).with_key_file(disk.clone()),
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
        *lock(&self.shape)
    }
}
