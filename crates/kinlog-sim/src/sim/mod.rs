//! The simulator as an application's tests see it.

mod error;
mod settle;

use std::fmt;
use std::io::Cursor;
use std::time::Duration;

use kinlog::{Builder, Identity, Node, Replay, seams};
use rand::RngExt;
use tokio::time::Instant;

use crate::world::{VirtualDisk, World};
pub use error::SimError;

/// Real [`Node`]s on a virtual clock, network and disks, for an application's tests.
///
/// Every peer is linked to every other, and accepts its groups. Within one release, one seed gives one
/// run.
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
    places: Vec<Place>,
}

/// How a peer starts. By default, as a new identity with the default settings.
#[derive(Clone)]
#[must_use]
pub struct PeerOptions {
    settings: Builder,
    recorded: Option<(Identity, Vec<u8>)>,
}

/// What a peer keeps from one start to the next, besides its machine.
struct Place {
    /// As the test gave them, without the other peers.
    settings: Builder,
    /// Peers reach each other only on the same side. All start on side 0.
    side: usize,
}

impl Sim {
    /// An empty simulation. It needs a paused clock, as in `#[tokio::test(start_paused = true)]`.
    pub fn new(seed: u64) -> Result<Self, SimError> {
        if !clock_is_paused() {
            return Err(SimError::ClockNotPaused);
        }
        Ok(Self { seed, world: World::new(seed), places: Vec::new() })
    }

    /// Starts as many default peers as the pattern names: `let [alice, bob] = sim.peers().await?`.
    pub async fn peers<const N: usize>(&mut self) -> Result<[Node; N], SimError> {
        let first = self.places.len();
        for _ in 0..N {
            self.peer(PeerOptions::new()).await?;
        }
        Ok(std::array::from_fn(|at| self.world.node(first + at).clone()))
    }

    /// Starts one peer. If it fails to, the simulation goes on without it.
    pub async fn peer(&mut self, options: PeerOptions) -> Result<Node, SimError> {
        let PeerOptions { settings, recorded } = options;
        let (identity, log, bundle) = match recorded {
            None => (Identity::from_seed(self.world.rng.random()), Vec::new(), None),
            Some((identity, log)) if kinlog_store::looks_like_a_log(&log) => (identity, log, None),
            Some((identity, bundle)) => {
                // It names what is wrong with a file that is neither, before anything has started.
                Replay::open(Cursor::new(bundle.clone()))?;
                (identity, Vec::new(), Some(bundle))
            }
        };
        let (id, at) = (identity.id(), self.places.len());
        if (0..at).any(|other| self.world.id(other) == id) {
            return Err(SimError::DuplicatePeer(id));
        }
        for machine in &self.world.machines {
            // One that is down is told when it restarts.
            let _ = seams::accept_from(&machine.node, id).await;
        }
        let linked = self.linked_to_others(at, &settings);
        self.world.start_on(VirtualDisk::holding(log), *identity.expose_seed(), linked).await?;
        self.places.push(Place { settings, side: 0 });
        self.route(at);
        let node = self.world.node(at).clone();
        if let Some(bundle) = bundle {
            node.import(Cursor::new(bundle)).await.inspect_err(|_| {
                self.places.pop();
                self.world.machines.pop();
            })?;
        }
        Ok(node)
    }

    /// Cuts a peer's power once it has stored this many more entries, its own or others'; with 0,
    /// now. Those entries are durable, but no peer hears of the last, and the call in progress fails.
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
    /// As after a real crash, the old node and its groups are of no more use: take them from the new.
    pub async fn restart(&mut self, peer: &Node) -> Result<Node, SimError> {
        let at = self.find(peer)?;
        let settings = self.linked_to_others(at, &self.places[at].settings);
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
        let side = 1 + self.places.iter().map(|place| place.side).max().unwrap_or(0);
        for at in peers? {
            self.places[at].side = side;
            self.route(at);
        }
        Ok(())
    }

    /// Ends every partition.
    pub fn heal(&mut self) {
        self.places.iter_mut().for_each(|place| place.side = 0);
        (0..self.places.len()).for_each(|at| self.route(at));
    }

    /// Lets virtual time pass. So does any tokio timer that the test waits on.
    pub async fn pass(&self, time: Duration) {
        self.world.pass(time).await;
    }

    /// The virtual time since the simulation began.
    pub fn elapsed(&self) -> Duration {
        self.world.net.now()
    }

    /// What is durable of a peer's log, as the file `log` of a real folder would hold it.
    pub fn log(&self, peer: &Node) -> Result<Vec<u8>, SimError> {
        Ok(self.world.backup(self.find(peer)?))
    }

    fn find(&self, peer: &Node) -> Result<usize, SimError> {
        let found = (0..self.places.len()).find(|&at| self.world.id(at) == peer.id());
        found.ok_or(SimError::UnknownPeer(peer.id()))
    }

    fn linked_to_others(&self, at: usize, settings: &Builder) -> Builder {
        let others = (0..self.places.len()).filter(|&other| other != at);
        others.fold(settings.clone(), |settings, other| {
            settings.accept_from([self.world.id(other)]).peer(self.world.address(other))
        })
    }

    /// Brings a peer's routes into line with the sides.
    fn route(&self, at: usize) {
        for (other, place) in self.places.iter().enumerate() {
            let between = [self.world.id(at), self.world.id(other)];
            self.world.net.set_partitioned(between, place.side != self.places[at].side);
        }
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, peers) = (self.seed, self.places.len());
        f.debug_struct("Sim").field("seed", &seed).field("peers", &peers).finish_non_exhaustive()
    }
}

impl PeerOptions {
    /// The options of [`Sim::peers`].
    pub fn new() -> Self {
        Self { settings: Node::builder(""), recorded: None }
    }

    /// Changes the node's settings. Its identity and where it listens are not taken from them.
    pub fn settings(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        Self { settings: change(self.settings), ..self }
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

/// Tokio cannot be asked, so this sees whether its clock stands still for one tick of the real one.
fn clock_is_paused() -> bool {
    let (before, real) = (Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {
        std::hint::spin_loop();
    }
    Instant::now() == before
}
