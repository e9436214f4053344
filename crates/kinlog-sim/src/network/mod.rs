//! A virtual network, on which real nodes listen and dial.
//!
//! Machines are numbered in the order in which they first attach. Each direction between two of
//! them is a *route*, which has its own [`Faults`] and its own count of [`Traffic`]. For example,
//! if the route from 0 to 1 is partitioned, machine 0 still receives what machine 1 sends.

mod audit;
mod middlebox;
mod parts;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kinlog::seams::{Pipe, Transport};
use kinlog::{EntryId, IdentityId};
use kinlog_core::sync::frame::{Message, unpack};
use kinlog_core::{cbor, limits};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use tokio::io::{DuplexStream, duplex, split};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::disk::{VirtualDisk, lock};
use transport::VirtualTransport;

/// How many bytes a stream buffers before its writer must wait.
const BUFFER_BYTES: usize = 64 << 10;

/// The network of one simulation. Clones share it.
#[derive(Clone)]
pub struct Network(Arc<Shared>);

/// What a route does to the frames on it. By default it delivers them at once. Frames always arrive
/// in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// How long each frame takes.
    pub delay: Duration,
    /// Each frame takes a random extra time, up to this much.
    pub jitter: Duration,
    /// The chance that a frame vanishes.
    pub lose: f64,
    /// The chance that a frame arrives twice.
    pub repeat: f64,
    /// The chance that only the start of a frame arrives, after which the connection breaks.
    pub cut_off: f64,
    /// An entry in which a bit is flipped whenever it is sent, as if the sender's copy were
    /// damaged.
    pub spoil: Option<EntryId>,
    /// Requests for messages are emptied on the way, so that only membership entries come back.
    pub strip_message_wants: bool,
    /// Greetings offer only version 1 of the sync protocol, as those of the first release do. Set it on
    /// both routes.
    pub version_1: bool,
    /// How fast bytes are delivered. All connections on the route share this rate.
    pub bytes_per_second: Option<usize>,
    /// The sender's other routes that have this set share the rate too, as they would one uplink.
    pub shares_uplink: bool,
    /// How many bytes of one connection can queue on the route before its sender must wait. By default
    /// there is no limit.
    pub queue_bytes: Option<usize>,
    /// Frames wait, as if the receiver had stopped reading. With `partitioned`, this is an outage that
    /// a connection can survive.
    pub stalled: bool,
    /// Frames vanish, and no dial that needs this route is answered.
    pub partitioned: bool,
}

/// Counts of what was sent on a route, before any fault was applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Connections that this end dialled.
    pub dials: usize,
    /// The first packets of dials, repeated ones included, that got no answer.
    pub unanswered: usize,
    /// Frames that were sent.
    pub frames: usize,
    /// The bytes in those frames.
    pub bytes: usize,
    /// The entries in those frames that were batches, or last parts.
    pub entries: usize,
    /// The entries whose sending went on from where an earlier connection had stopped.
    pub resumed: usize,
    /// The frames that were then lost, repeated or cut off.
    pub mishaps: usize,
}

/// One frame that was put on a route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    /// When it was sent, counted from the start of the simulation.
    pub at: Duration,
    /// The frame, without its length.
    pub bytes: Vec<u8>,
}

struct Shared {
    start: Instant,
    state: Mutex<State>,
    /// Wakes the frames that wait on a stalled route.
    changed: Notify,
}

struct State {
    rng: ChaCha8Rng,
    machines: Vec<Endpoint>,
    routes: BTreeMap<(usize, usize), Route>,
    recording: bool,
    /// Whether no machine has an address.
    is_down: bool,
    /// The first report that a node sent, acknowledged or returned something before it was durable.
    breach: Option<String>,
    /// Each entry that has been sent, as (sender, receiver, id).
    carried: BTreeSet<(usize, usize, EntryId)>,
}

/// A machine's attachment to the network, from one start of its node to the next. It sends nothing
/// once its disk has died.
#[derive(Clone)]
struct Endpoint {
    number: usize,
    id: IdentityId,
    disk: VirtualDisk,
    listener: mpsc::UnboundedSender<Pipe>,
}

#[derive(Default)]
struct Route {
    faults: Faults,
    traffic: Traffic,
    transcript: Vec<Sent>,
    /// When the bytes that have been given a turn at the route's rate will have passed.
    busy_until: Duration,
}

impl Network {
    pub(crate) fn new(seed: u64) -> Self {
        let state = State {
            rng: ChaCha8Rng::seed_from_u64(seed),
            machines: Vec::new(),
            routes: BTreeMap::new(),
            recording: false,
            is_down: false,
            breach: None,
            carried: BTreeSet::new(),
        };
        let shared =
            Shared { start: Instant::now(), state: Mutex::new(state), changed: Notify::new() };
        Self(Arc::new(shared))
    }

    /// The virtual time since the start.
    pub fn now(&self) -> Duration {
        self.0.start.elapsed()
    }

    /// Changes one route's faults. This also affects connections that are already open.
    pub fn set(&self, from: usize, to: usize, change: impl FnOnce(&mut Faults)) {
        self.with_route(from, to, |route| change(&mut route.faults));
        self.0.changed.notify_waiters();
    }

    /// Changes both routes between two machines.
    pub fn set_both(&self, a: usize, b: usize, change: impl Fn(&mut Faults)) {
        self.set(a, b, &change);
        self.set(b, a, &change);
    }

    /// Changes every route between the machines that there are now.
    pub fn set_all(&self, change: impl Fn(&mut Faults)) {
        let count = lock(&self.0.state).machines.len();
        (0..count).for_each(|a| (0..a).for_each(|b| self.set_both(a, b, &change)));
    }

    /// What one route has carried since [`Network::record`], or else since the start.
    pub fn traffic(&self, from: usize, to: usize) -> Traffic {
        self.with_route(from, to, |route| route.traffic)
    }

    /// The sum of [`Network::traffic`] over all routes.
    pub fn total(&self) -> Traffic {
        let sum = |sum: Traffic, Route { traffic, .. }: &Route| Traffic {
            dials: sum.dials + traffic.dials,
            unanswered: sum.unanswered + traffic.unanswered,
            resumed: sum.resumed + traffic.resumed,
            frames: sum.frames + traffic.frames,
            bytes: sum.bytes + traffic.bytes,
            entries: sum.entries + traffic.entries,
            mishaps: sum.mishaps + traffic.mishaps,
        };
        lock(&self.0.state).routes.values().fold(Traffic::default(), sum)
    }

    /// Resets all counts, and keeps a copy of every frame from now on.
    pub fn record(&self) {
        let mut state = lock(&self.0.state);
        state.recording = true;
        for route in state.routes.values_mut() {
            *route =
                Route { faults: route.faults, busy_until: route.busy_until, ..Route::default() };
        }
    }

    /// The frames on one route since [`Network::record`].
    pub fn transcript(&self, from: usize, to: usize) -> Vec<Sent> {
        self.with_route(from, to, |route| route.transcript.clone())
    }

    /// Opens a stream to a machine, which believes that `peer` is at the other end. It has no
    /// faults.
    pub fn tap(&self, peer: IdentityId, to: usize) -> DuplexStream {
        let (near, far) = duplex(BUFFER_BYTES);
        let _ = lock(&self.0.state).machines[to].listener.send(pipe(peer, far));
        near
    }

    /// Takes every machine's address away, or gives it back. A node that has none does not wake every few
    /// minutes to see whether it has changed.
    pub(crate) fn set_down(&self, is_down: bool) {
        lock(&self.0.state).is_down = is_down;
    }

    pub(crate) fn report_breach(&self, what: String) {
        lock(&self.0.state).breach.get_or_insert(what);
    }

    pub(crate) fn has_carried(&self, from: usize, to: usize, entry: EntryId) -> bool {
        lock(&self.0.state).carried.contains(&(from, to, entry))
    }

    pub(crate) fn take_breach(&self) -> Option<String> {
        lock(&self.0.state).breach.take()
    }

    pub(crate) fn start(&self) -> Instant {
        self.0.start
    }

    /// Partitions or reconnects the routes between two identities that have attached.
    pub(crate) fn set_partitioned(&self, between: [IdentityId; 2], partitioned: bool) {
        let number =
            |id| lock(&self.0.state).machines.iter().position(|endpoint| endpoint.id == id);
        if let [Some(a), Some(b)] = between.map(number) {
            self.set_both(a, b, |faults| faults.partitioned = partitioned);
        }
    }

    /// Attaches a node to the network. An identity that has attached before gets its old number and
    /// address.
    pub(crate) fn attach(&self, id: IdentityId, disk: VirtualDisk) -> Arc<dyn Transport> {
        let machines = &mut lock(&self.0.state).machines;
        let number =
            machines.iter().position(|endpoint| endpoint.id == id).unwrap_or(machines.len());
        let (listener, incoming) = mpsc::unbounded_channel();
        let endpoint = Endpoint { number, id, disk, listener };
        match machines.get_mut(number) {
            Some(old) => *old = endpoint.clone(),
            None => machines.push(endpoint.clone()),
        }
        Arc::new(VirtualTransport::new(self.clone(), endpoint, incoming))
    }

    pub(crate) fn faults(&self, from: usize, to: usize) -> Faults {
        self.with_route(from, to, |route| route.faults)
    }

    fn with_route<T>(&self, from: usize, to: usize, visit: impl FnOnce(&mut Route) -> T) -> T {
        visit(lock(&self.0.state).routes.entry((from, to)).or_default())
    }
}

impl Sent {
    /// The frame's number and message. A greeting has neither.
    pub fn message(&self) -> Option<(u64, Message)> {
        cbor::decode_loosely(&self.bytes, limits::FRAME_BYTES).ok()
    }

    /// The entries in the frame, if it is a batch.
    pub fn entries(&self) -> Vec<Vec<u8>> {
        match self.message() {
            Some((_, Message::Batch(_, packed))) => unpack(&packed).unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}

fn pipe(peer: IdentityId, stream: DuplexStream) -> Pipe {
    let (reader, writer) = split(stream);
    Pipe::new(peer, reader, writer)
}
