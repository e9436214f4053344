//! Real nodes in real folders, on a virtual clock. Each is linked to the first by a pipe in memory.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use kinlog::seams::{Host, Seams};
use kinlog::{Address, BoxFuture, Identity, IdentityId, LinkError, Node, Pipe, Transport};
use kinlog_store::Folder;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::io::{DuplexStream, duplex, split};
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use crate::Result;

/// The member to whom all the others are linked.
pub(crate) const HUB: u8 = 0;

const START_MILLIS: u64 = 1_700_000_000_000;
const PIPE_BYTES: usize = 64 << 10;

/// What the members share. It must be used on a runtime whose clock is paused.
pub(crate) struct Team {
    pub(crate) rng: ChaCha8Rng,
    clock: Arc<Clock>,
    to_hub: mpsc::UnboundedSender<Pipe>,
    at_hub: Option<mpsc::UnboundedReceiver<Pipe>>,
}

struct Clock {
    start: Instant,
    skipped_millis: AtomicU64,
}

struct Spoke {
    me: IdentityId,
    to_hub: mpsc::UnboundedSender<Pipe>,
    /// Only the hub is dialled.
    incoming: Option<Mutex<mpsc::UnboundedReceiver<Pipe>>>,
}

pub(crate) fn id(member: u8) -> IdentityId {
    Identity::from_seed([member; 32]).id()
}

impl Team {
    pub(crate) fn new() -> Self {
        let (to_hub, at_hub) = mpsc::unbounded_channel();
        let clock = Arc::new(Clock { start: Instant::now(), skipped_millis: 0.into() });
        Self { rng: ChaCha8Rng::seed_from_u64(1), clock, to_hub, at_hub: Some(at_hub) }
    }

    /// Opens a member's folder, with its watcher on. The hub must be the first, and must stay open.
    pub(crate) async fn open(&mut self, member: u8, dir: &Path) -> Result<Node> {
        let seams = Seams {
            identity: Identity::from_seed([member; 32]),
            store: Folder::open(dir)?.into_store(self.rng.random())?,
            rng: Box::new(ChaCha8Rng::from_rng(&mut self.rng)),
            host: self.clock.clone(),
        };
        let incoming = self.at_hub.take().map(Mutex::new);
        let spoke = Arc::new(Spoke { me: id(member), to_hub: self.to_hub.clone(), incoming });
        let settings = Node::builder(dir).discovery(false).accept_from([id(HUB)]);
        let node = settings.open_on(seams, Some(spoke)).await?;
        if member != HUB {
            node.connect(Address::new(id(HUB), "hub:1")?).await?.linked().await?;
        }
        Ok(node)
    }

    /// Moves every wall clock on. That costs no heartbeats, as waiting would.
    pub(crate) fn skip(&self, time: Duration) {
        self.clock.skipped_millis.fetch_add(time.as_millis() as u64, Relaxed);
    }
}

impl Host for Clock {
    fn unix_millis(&self) -> u64 {
        START_MILLIS + self.start.elapsed().as_millis() as u64 + self.skipped_millis.load(Relaxed)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

impl Transport for Spoke {
    fn hosts(&self) -> Vec<String> {
        Vec::new()
    }

    fn dial<'a>(
        &'a self,
        address: &'a Address,
    ) -> BoxFuture<'a, std::result::Result<Pipe, LinkError>> {
        let (ours, theirs) = duplex(PIPE_BYTES);
        // If the hub has stopped, the pipe is simply closed.
        let _ = self.to_hub.send(pipe(self.me, theirs));
        Box::pin(async move { Ok(pipe(address.id(), ours)) })
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.incoming.as_ref()?.lock().await.recv().await })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

fn pipe(peer: IdentityId, stream: DuplexStream) -> Pipe {
    let (reader, writer) = split(stream);
    Pipe::new(peer, reader, writer)
}
