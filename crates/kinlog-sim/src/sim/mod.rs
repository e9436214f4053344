//! The simulator as an application's tests see it.

mod error;
mod held;
mod settle;

use std::fmt;
use std::io::Cursor;
use std::time::{Duration, SystemTime};

use kinlog::{Builder, Identity, Node, Replay};
use rand::RngExt;
use tokio::time::Instant;

use crate::machine::START_MILLIS;
use crate::world::{VirtualDisk, World};
pub use error::SimError;

/// Real [`Node`]s on a virtual clock, network and disks, for an application's tests.
///
/// [By default](PeerOptions::introduced) every peer is connected to every other, and accepts its groups.
/// Within one release, the same seed always gives the same run.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), kinlog_sim::SimError> {
/// let mut sim = kinlog_sim::Sim::new(7)?;
/// let [alice, bob] = sim.peers().await?;
/// let group = alice.create_group("book club").await?;
/// group.add([bob.id()]).await?;
/// sim.settle().await?;
/// assert!(bob.group(group.id()).await?.status().await?.has_key);
/// # Ok(()) }
/// ```
pub struct Sim {
    seed: u64,
    world: World,
    /// One for each of the world's machines.
    configs: Vec<PeerConfig>,
}

/// How a peer starts. By default it has a new identity and the default settings.
#[derive(Clone)]
#[must_use]
pub struct PeerOptions {
    settings: Builder,
    introduced: bool,
    recorded: Option<(Identity, Vec<u8>)>,
}

/// The configuration that a peer keeps across restarts.
struct PeerConfig {
    /// The settings as the test gave them, before the other peers are added.
    settings: Builder,
    /// Whether it dials the other peers that are introduced, and accepts their groups.
    introduced: bool,
    /// Which side of a partition the peer is on. Peers reach only those on their own side, and all
    /// start on side 0.
    side: usize,
}

impl Sim {
    /// An empty simulation. It needs a paused clock, as in `#[tokio::test(start_paused = true)]`.
    pub fn new(seed: u64) -> Result<Self, SimError> {
        if !clock_is_paused() {
            return Err(SimError::ClockNotPaused);
        }
        Ok(Self { seed, world: World::new(seed), configs: Vec::new() })
    }

    /// Starts as many default peers as the pattern names: `let [alice, bob] = sim.peers().await?`.
    pub async fn peers<const N: usize>(&mut self) -> Result<[Node; N], SimError> {
        let first = self.configs.len();
        for _ in 0..N {
            self.peer(PeerOptions::new()).await?;
        }
        Ok(std::array::from_fn(|at| self.world.node(first + at).clone()))
    }

    /// Starts one peer. If that fails, the simulation goes on without it.
    pub async fn peer(&mut self, options: PeerOptions) -> Result<Node, SimError> {
        let PeerOptions { settings, introduced, recorded } = options;
        let (identity, log, bundle) = match recorded {
            None => (Identity::from_seed(self.world.rng.random()), Vec::new(), None),
            Some((identity, log)) if kinlog_store::looks_like_a_log(&log) => (identity, log, None),
            Some((identity, bundle)) => {
                // This reports a file that is neither a log nor a bundle before any node is
                // started.
                Replay::open(Cursor::new(bundle.clone()))?;
                (identity, Vec::new(), Some(bundle))
            }
        };
        let id = identity.id();
        let at = self.configs.len();
        if (0..at).any(|other| self.world.id(other) == id) {
            return Err(SimError::DuplicatePeer(id));
        }
        let config = PeerConfig { settings, introduced, side: 0 };
        for other in self.introduced_to(at, &config) {
            // This fails for a peer that is down, which learns of the new one when it restarts.
            let node = self.world.node(other);
            let _ = node.change_policy(move |policy| _ = policy.accept_from.insert(id)).await;
        }
        let linked = self.with_other_peers(at, &config);
        self.world.start_on(VirtualDisk::holding(log), *identity.expose_seed(), linked).await?;
        self.configs.push(config);
        self.update_routes(at);
        let node = self.world.node(at).clone();
        if let Some(bundle) = bundle {
            node.import(Cursor::new(bundle)).await.inspect_err(|_| {
                self.configs.pop();
                self.world.machines.pop();
            })?;
        }
        Ok(node)
    }

    /// Cuts a peer's power once it has stored this many more entries, whoever wrote them. With 0,
    /// it does so now.
    ///
    /// Those entries are durable, but no other peer hears of the last one, and the call that is in
    /// progress fails.
    pub async fn crash_after(&self, peer: &Node, entries: usize) -> Result<(), SimError> {
        let machine = &self.world.machines[self.find(peer)?];
        match entries {
            0 => machine.kill().await,
            _ => machine.disk.die_after(entries),
        }
        Ok(())
    }

    /// Whether a peer has crashed since it last started.
    pub fn has_crashed(&self, peer: &Node) -> Result<bool, SimError> {
        Ok(self.world.machines[self.find(peer)?].disk.is_dead())
    }

    /// Crashes a peer if it runs, and starts it from what is durable, with the same settings.
    ///
    /// As after a real crash, the old `Node` and its `Group`s no longer work. Use the node that
    /// this returns.
    pub async fn restart(&mut self, peer: &Node) -> Result<Node, SimError> {
        let at = self.find(peer)?;
        let settings = self.with_other_peers(at, &self.configs[at]);
        let machine = &mut self.world.machines[at];
        machine.kill().await;
        machine.settings = settings;
        machine.restart_from(machine.disk.durable()).await?;
        Ok(machine.node.clone())
    }

    /// Cuts these peers off from all others, later ones included. They still reach each other.
    pub fn partition<'a>(
        &mut self,
        peers: impl IntoIterator<Item = &'a Node>,
    ) -> Result<(), SimError> {
        let peers: Result<Vec<_>, _> = peers.into_iter().map(|peer| self.find(peer)).collect();
        let side = 1 + self.configs.iter().map(|config| config.side).max().unwrap_or(0);
        for at in peers? {
            self.configs[at].side = side;
            self.update_routes(at);
        }
        Ok(())
    }

    /// Ends every partition. However long it has lasted, the peers dial each other again at once.
    pub fn heal(&mut self) {
        if self.configs.iter().any(|config| config.side != 0) {
            for node in self.world.machines.iter().map(|machine| machine.node.clone()) {
                tokio::spawn(async move { node.network_changed().await });
            }
        }
        self.configs.iter_mut().for_each(|config| config.side = 0);
        (0..self.configs.len()).for_each(|at| self.update_routes(at));
    }

    /// Lets virtual time pass. So does any tokio timer that the test waits on.
    pub async fn pass(&self, time: Duration) {
        self.world.pass(time).await;
    }

    /// Makes the virtual clock jump, as if every machine had been suspended for that long. Unlike
    /// [`Sim::pass`], it costs the same for a month as for a minute.
    ///
    /// Timers that were due meanwhile fire once, at the end. Call [`Sim::settle`] to let the peers catch up.
    pub async fn skip(&self, time: Duration) {
        self.world.skip(time).await;
    }

    /// The time that a peer's wall clock shows, unless [`Sim::set_clock`] has changed it.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(START_MILLIS) + self.elapsed()
    }

    /// Sets one peer's wall clock, which runs on from there, also after a restart. Its timers are not affected.
    pub fn set_clock(&self, peer: &Node, time: SystemTime) -> Result<(), SimError> {
        let millis = |time: SystemTime| {
            let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            i64::try_from(since_1970.as_millis()).unwrap_or(i64::MAX)
        };
        self.world.machines[self.find(peer)?].set_clock_skew(millis(time) - millis(self.now()));
        Ok(())
    }

    /// The virtual time since the simulation began.
    pub fn elapsed(&self) -> Duration {
        self.world.net.now()
    }

    /// The durable bytes of a peer's log, as the file `log` of a real folder would hold them.
    pub fn log(&self, peer: &Node) -> Result<Vec<u8>, SimError> {
        Ok(self.world.backup(self.find(peer)?))
    }

    fn find(&self, peer: &Node) -> Result<usize, SimError> {
        let found = (0..self.configs.len()).find(|&at| self.world.id(at) == peer.id());
        found.ok_or(SimError::UnknownPeer(peer.id()))
    }

    /// The other peers that peer `at` knows without being told.
    fn introduced_to(&self, at: usize, config: &PeerConfig) -> Vec<usize> {
        let others = (0..self.configs.len()).filter(|&other| other != at);
        others.filter(|&other| config.introduced && self.configs[other].introduced).collect()
    }

    /// Adds to the settings of peer `at` that it dials those peers, and accepts their groups.
    fn with_other_peers(&self, at: usize, config: &PeerConfig) -> Builder {
        self.introduced_to(at, config).into_iter().fold(
            config.settings.clone(),
            |settings, other| {
                settings.accept_from([self.world.id(other)]).peer(self.world.address(other))
            },
        )
    }

    /// Partitions a peer from those on other sides, and connects it to those on its own.
    fn update_routes(&self, at: usize) {
        for (other, config) in self.configs.iter().enumerate() {
            let between = [self.world.id(at), self.world.id(other)];
            self.world.net.set_partitioned(between, config.side != self.configs[at].side);
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim")
            .field("seed", &self.seed)
            .field("peers", &self.configs.len())
            .finish_non_exhaustive()
    }
}

impl PeerOptions {
    /// The options of [`Sim::peers`].
    pub fn new() -> Self {
        Self { settings: Node::builder(""), introduced: true, recorded: None }
    }

    /// Changes the node's settings. The simulator ignores any identity or listening address in
    /// them.
    pub fn settings(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        Self { settings: change(self.settings), ..self }
    }

    /// Whether the peer dials the others and accepts their groups, and they its. By default it does.
    ///
    /// Without that it knows nobody, as on a real network, and meets others only by tokens, replicas,
    /// discovery and [`Node::connect`]. Use that to test how your application brings devices together.
    pub fn introduced(self, introduced: bool) -> Self {
        Self { introduced, ..self }
    }

    /// Starts as this identity, from the bytes of its folder's `log`, or of any bundle.
    pub fn recorded(self, identity: Identity, log_or_bundle: impl Into<Vec<u8>>) -> Self {
        Self { recorded: Some((identity, log_or_bundle.into())), ..self }
    }
}

impl Default for PeerOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for PeerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerOptions").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// Tokio has no call that says whether its clock is paused. So this checks whether that clock
/// stands still while the real one advances.
fn clock_is_paused() -> bool {
    let before = Instant::now();
    let real = std::time::Instant::now();
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    Instant::now() == before
}
