//! One virtual machine, with a real node running on it.

use std::sync::{Arc, Mutex};

use kinlog::seams::{Host, Seams};
use kinlog::{Address, Builder, Error, Identity, IdentityId, Node};
use kinlog_core::crypto::{self, SealedKey};
use kinlog_core::{Tuning, limits};
use kinlog_store::Store;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::disk::{VirtualDisk, lock};
use crate::index::SharedIndex;
use crate::network::Network;

/// Every virtual clock starts at the beginning of 2030.
const START_MILLIS: u64 = 1_893_456_000_000;

/// One identity, with its disk and its place on the network.
pub struct Machine {
    /// The node that runs on it, or that last did.
    pub node: Node,
    /// Its log. A restart replaces this.
    pub disk: VirtualDisk,
    /// The settings with which it next starts.
    pub settings: Builder,
    pub(crate) firmware: Firmware,
}

/// What stays the same from one start to the next.
pub(crate) struct Firmware {
    pub(crate) host: Arc<VirtualHost>,
    pub(crate) seed: [u8; 32],
    network: Network,
    index: SharedIndex,
    rng: ChaCha8Rng,
}

/// Runs blocking work in place, so that nothing depends on a thread's timing.
pub(crate) struct VirtualHost {
    start: Instant,
    pub(crate) habits: Mutex<Habits>,
}

/// How a machine departs from the usual.
pub(crate) struct Habits {
    pub(crate) readd_size: usize,
    /// Whose sealed keys it damages.
    pub(crate) garbles: Option<IdentityId>,
    pub(crate) wants_messages: bool,
    /// How far its wall clock is ahead.
    pub(crate) skew_millis: i64,
}

impl Machine {
    /// A machine with the identity of `seed`.
    pub(crate) async fn new(
        seed: [u8; 32],
        disk: VirtualDisk,
        settings: Builder,
        network: &Network,
        rng: &mut ChaCha8Rng,
    ) -> Result<Self, Error> {
        let host = Arc::new(VirtualHost { start: network.start(), habits: Mutex::default() });
        let (index, rng) = (SharedIndex::default(), ChaCha8Rng::from_rng(rng));
        let mut firmware = Firmware { host, seed, network: network.clone(), index, rng };
        let node = firmware.boot(&disk, &settings).await?;
        Ok(Self { node, disk, settings, firmware })
    }

    /// Where it listens, whenever it runs.
    pub fn address(&self) -> Address {
        self.node.addresses().remove(0)
    }

    /// The secret key, with which a test can sign what the node never would.
    pub fn identity(&self) -> crypto::Identity {
        crypto::Identity::from_seed(&self.firmware.seed)
    }

    /// Has it hand a key to only so many members in one entry.
    pub fn set_readd_size(&self, members: usize) {
        lock(&self.firmware.host.habits).readd_size = members;
    }

    /// Cuts the power. Nothing more is written, and peers hear no goodbye.
    pub async fn kill(&self) {
        self.disk.die_after(0);
        self.node.close().await;
    }

    /// Another node with the same identity, on a copy of the log, with no network and no watcher.
    pub(crate) async fn copy_alone(&mut self) -> Result<(Node, VirtualDisk), Error> {
        let Firmware { host, seed, rng, .. } = &mut self.firmware;
        let disk = self.disk.copy();
        let store =
            Store::open(Box::new(disk.clone()), Box::new(SharedIndex::default()), rng.random())?;
        let host = Arc::new(VirtualHost { start: host.start, habits: Mutex::default() });
        let (identity, rng) = (Identity::from_seed(*seed), Box::new(ChaCha8Rng::from_rng(rng)));
        let node = Node::builder("").watcher(false).open_with(Seams { identity, store, rng, host });
        Ok((node.await?, disk))
    }

    /// Stops the node if it runs, and starts another on a log with these bytes. Half of the time
    /// the index survives, so that both ways of reading the state back are used.
    pub async fn restart_from(&mut self, log: Vec<u8>) -> Result<(), Error> {
        self.restart_on(VirtualDisk::holding(log)).await
    }

    pub(crate) async fn restart_on(&mut self, disk: VirtualDisk) -> Result<(), Error> {
        self.node.close().await;
        self.disk = disk;
        if self.firmware.rng.random() {
            self.firmware.index = SharedIndex::default();
        }
        self.node = self.firmware.boot(&self.disk, &self.settings).await?;
        Ok(())
    }
}

impl Firmware {
    async fn boot(&mut self, disk: &VirtualDisk, settings: &Builder) -> Result<Node, Error> {
        let Self { host, seed, network, index, rng } = self;
        let store = Store::open(Box::new(disk.clone()), Box::new(index.clone()), rng.random())?;
        let (identity, rng) = (Identity::from_seed(*seed), Box::new(ChaCha8Rng::from_rng(rng)));
        let port = network.plug_in(identity.id(), disk.clone());
        let seams = Seams { identity, store, rng, host: host.clone() };
        settings.clone().open_on(seams, Some(port)).await
    }
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            readd_size: limits::READD_MEMBERS,
            garbles: None,
            wants_messages: true,
            skew_millis: 0,
        }
    }
}

impl Host for VirtualHost {
    fn unix_millis(&self) -> u64 {
        let millis = START_MILLIS + self.start.elapsed().as_millis() as u64;
        millis.saturating_add_signed(lock(&self.habits).skew_millis)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn wants_messages(&self) -> bool {
        lock(&self.habits).wants_messages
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
