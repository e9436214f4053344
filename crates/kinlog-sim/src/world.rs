//! Some machines and their network, for this project's own tests. It may change in any release.
//!
//! Machines are named by number. A call that fails means a failed test, so these methods panic.
//!
//! ```
//! use std::time::Duration;
//! use kinlog_sim::world::World;
//!
//! World::run(7, async |world| {
//!     let group = world.found(2).await;
//!     world.connect(0, 1).await;
//!     world.publish(0, group, "hello").await;
//!     let arrived = async || world.texts(1, group).await == ["hello"];
//!     world.within(Duration::from_secs(1), "it arrives", arrived).await;
//! });
//! ```

use std::collections::BTreeSet;
use std::ops::Range;
use std::pin::Pin;
use std::time::Duration;

use kinlog::{
    Address, Builder, Dial, EntryId, Group, GroupId, Identity, IdentityId, Message, Node, Peer,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

pub use crate::disk::VirtualDisk;
pub use crate::eavesdropper::could_read;
pub use crate::machine::Machine;
pub use crate::network::{Faults, Network, Sent, Traffic};

/// A run fails, rather than hang, once this much virtual time has passed.
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);
/// How many times [`World::within`] tests its condition.
const POLLS: u32 = 100;

/// One simulation.
pub struct World {
    /// The machines, by number.
    pub machines: Vec<Machine>,
    /// The network between the machines.
    pub net: Network,
    /// For a test's own random choices.
    pub rng: ChaCha8Rng,
    seed: u64,
}

impl World {
    /// Runs a test in an empty world. The same seed always gives the same run.
    pub fn run<T>(seed: u64, test: impl AsyncFnOnce(&mut Self) -> T) -> T {
        Self::run_within(LONGEST_RUN, seed, test)
    }

    /// As [`World::run`], for a test that takes more than a day of virtual time.
    pub fn run_within<T>(limit: Duration, seed: u64, test: impl AsyncFnOnce(&mut Self) -> T) -> T {
        on_virtual_clock(async {
            let outcome = tokio::time::timeout(limit, test(&mut Self::new(seed))).await;
            outcome.unwrap_or_else(|_| panic!("the test waits for ever (seed {seed})"))
        })
    }

    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        Self { machines: Vec::new(), net: Network::new(rng.random()), rng, seed }
    }

    /// Starts a machine, with its watcher and discovery off unless `configure` says otherwise.
    pub async fn add(&mut self, configure: impl FnOnce(Builder) -> Builder) -> usize {
        let seed = self.rng.random();
        self.start(seed, configure(quiet())).await
    }

    /// Starts a machine with the identity of `seed`, on a disk that may hold a log, or fail.
    pub async fn start_on(
        &mut self,
        disk: VirtualDisk,
        seed: [u8; 32],
        settings: Builder,
    ) -> Result<usize, kinlog::Error> {
        self.machines.push(Machine::new(seed, disk, settings, &self.net, &mut self.rng).await?);
        Ok(self.machines.len() - 1)
    }

    /// Starts machines that accept groups from each other, and from all earlier ones.
    pub async fn add_friends(
        &mut self,
        count: usize,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Range<usize> {
        self.start_friends(count, configure(quiet())).await
    }

    /// Starts machines that all hold one group, and are not connected. The first is the only admin.
    pub async fn found(&mut self, members: usize) -> GroupId {
        self.found_with(members, |settings| settings).await
    }

    /// As [`World::found`], with other settings.
    pub async fn found_with(
        &mut self,
        members: usize,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> GroupId {
        let all = self.add_friends(members, configure).await;
        self.found_among(all.start, all.skip(1)).await
    }

    /// Makes `founder` create a group, add the others, and sync once with each of them.
    pub async fn found_among(
        &self,
        founder: usize,
        others: impl IntoIterator<Item = usize>,
    ) -> GroupId {
        let others = Vec::from_iter(others);
        let group = self.node(founder).create_group("club").await.expect("create");
        group.add(others.iter().map(|&other| self.id(other))).await.expect("add");
        for other in others {
            self.sync(founder, other).await;
        }
        group.id()
    }

    /// The node on a machine.
    pub fn node(&self, at: usize) -> &Node {
        &self.machines[at].node
    }

    /// A machine's identity.
    pub fn id(&self, at: usize) -> IdentityId {
        self.node(at).id()
    }

    /// A machine's address.
    pub fn address(&self, at: usize) -> Address {
        self.machines[at].address()
    }

    /// A group that a machine holds.
    pub async fn group(&self, at: usize, id: GroupId) -> Group {
        self.node(at).group(id).await.expect("group")
    }

    /// Makes one machine dial another, and dial again whenever the link is lost.
    pub async fn connect(&self, from: usize, to: usize) -> Dial {
        self.node(from).connect(self.address(to)).await.expect("connect")
    }

    /// Syncs two machines once, and waits until both have closed the link.
    pub async fn sync(&self, from: usize, to: usize) {
        self.node(from).sync(&self.address(to)).await.expect("sync");
        self.pass(Duration::from_millis(1)).await;
    }

    /// Publishes one message, as an entry of its own.
    pub async fn publish(&self, at: usize, group: GroupId, body: impl AsRef<[u8]>) {
        self.group(at, group).await.publish(body).await.expect("publish");
    }

    /// Cuts a machine's power. Its peers are not told that their links are closed.
    pub async fn kill(&self, at: usize) {
        self.machines[at].kill().await;
    }

    /// Kills a machine if it runs, and starts it from what is durable.
    pub async fn restart(&mut self, at: usize) {
        self.restore(at, self.backup(at)).await;
    }

    /// A copy of a machine's log.
    pub fn backup(&self, at: usize) -> Vec<u8> {
        self.machines[at].disk.durable()
    }

    /// Kills a machine if it runs, and starts it from a backup of its log.
    pub async fn restore(&mut self, at: usize, backup: Vec<u8>) {
        self.kill(at).await;
        self.machines[at].restart_from(backup).await.expect("restart");
    }

    /// Lets virtual time pass.
    pub async fn pass(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    /// Makes the virtual clock jump, as if every machine had been suspended. That costs no heartbeats.
    pub async fn skip(&self, time: Duration) {
        tokio::time::advance(time).await;
        self.pass(Duration::from_millis(1)).await;
    }

    /// Lets virtual time pass until a condition holds, and panics if it does not within the limit.
    pub async fn within(&self, limit: Duration, what: &str, holds: impl AsyncFn() -> bool) {
        for _ in 0..POLLS {
            if holds().await {
                return;
            }
            self.pass(limit / POLLS).await;
        }
        assert!(holds().await, "not within {limit:?}: {what} (seed {})", self.seed);
    }

    /// The messages that a machine lists, oldest first. The list is empty if it does not hold the
    /// group.
    pub async fn messages(&self, at: usize, group: GroupId) -> Vec<Message> {
        let Ok(group) = self.node(at).group(group).await else { return Vec::new() };
        let mut all = Vec::new();
        let mut pages = group.messages();
        while let Some(page) = pages.next_page().await.expect("read") {
            all.extend(page.messages);
        }
        all
    }

    /// The bodies of those messages, as text.
    pub async fn texts(&self, at: usize, group: GroupId) -> Vec<String> {
        let messages = self.messages(at, group).await;
        messages.iter().map(|message| String::from_utf8_lossy(&message.body).into()).collect()
    }

    /// The ids of the entries on a machine's disk, of all groups. Panics if one is stored twice.
    pub fn held(&self, at: usize) -> BTreeSet<EntryId> {
        let entries = self.machines[at].disk.entries().expect("the log is sound");
        let ids: BTreeSet<EntryId> = entries.iter().map(|entry| entry.id()).collect();
        assert_eq!(ids.len(), entries.len(), "an entry is stored twice (seed {})", self.seed);
        ids
    }

    /// How machine `at` reports machine `other` among a group's peers.
    pub async fn peer(&self, at: usize, group: GroupId, other: usize) -> Option<Peer> {
        let peers = self.node(at).group(group).await.ok()?.peers().await.expect("peers");
        peers.into_iter().find(|peer| peer.id == self.id(other))
    }

    async fn start_friends(&mut self, count: usize, settings: Builder) -> Range<usize> {
        let seeds: Vec<[u8; 32]> = (0..count).map(|_| self.rng.random()).collect();
        let first = self.machines.len();
        let mut friends = Vec::from_iter(seeds.iter().map(|&seed| Identity::from_seed(seed).id()));
        friends.extend((0..first).map(|earlier| self.id(earlier)));
        let settings = settings.accept_from(friends);
        for seed in seeds {
            self.start(seed, settings.clone()).await;
        }
        first..self.machines.len()
    }

    async fn start(&mut self, seed: [u8; 32], settings: Builder) -> usize {
        let started = self.start_on(VirtualDisk::default(), seed, settings).await;
        started.expect("a node opens on an empty disk")
    }
}

/// The settings of a node that writes and dials only what a test tells it to.
fn quiet() -> Builder {
    Node::builder("").watcher(false).discovery(false)
}

/// Runs a future on one thread, with a clock that jumps ahead whenever every task waits.
pub(crate) fn on_virtual_clock<T>(future: impl Future<Output = T>) -> T {
    let mut output = None;
    block_on(Box::pin(async { output = Some(future.await) }));
    output.expect("the future has finished")
}

/// The future's type is erased to keep builds short. Tokio polls it from several codegen units, and
/// each would otherwise compile its own copy of every async function that the future awaits.
fn block_on(future: Pin<Box<dyn Future<Output = ()> + '_>>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime with no I/O needs nothing from the system").block_on(future);
}
