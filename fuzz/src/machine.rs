//! A real node on a virtual clock, with its disk in memory. It never opens a socket.

use std::future::pending;
use std::io::Cursor;
use std::sync::{Arc, LazyLock, Mutex};

use kinlog::seams::{BoxFuture, ENTRY_RECORD, Host, Pipe, Seams, Transport};
use kinlog::{Address, Error, EventOptions, GroupId, Identity, LinkError, Node, Replay};
use kinlog_store::{MemoryDisk, MemoryIndex, Store};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::fixture::{FOUNDER, ME, PREPARED, id, seed};

/// The log of a node that holds the prepared group.
pub(crate) static PREPARED_LOG: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    on_virtual_clock(async { boot(&disk, None).await.expect("it is empty").close().await });
    let mut store = open_store(&disk).expect("a node wrote it");
    for entry in &PREPARED.log {
        store.stage(ENTRY_RECORD, entry.bytes());
    }
    store.commit().expect("memory does not fail");
    drop(store);
    disk.to_vec()
});

/// A network with at most one caller, on which no dial is ever answered.
struct OneCaller(Mutex<Option<Pipe>>);

struct InlineHost;

pub(crate) fn on_virtual_clock<T>(future: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("it needs nothing from the system").block_on(future)
}

/// Reads all that a node has, and has it write. Any of that may fail, but none may panic.
pub(crate) async fn exercise(node: &Node) {
    for group in node.groups().await.unwrap_or_default() {
        let _ = (group.repair().await, group.publish("after").await, group.roster().await);
        let _ = (group.peers().await, group.replicas().await, group.invitations().await);
        let _ = (group.status().await, group.history().erase_withdrawn().await);
        let mut messages = group.messages();
        let mut entries = group.entries();
        while let Ok(Some(_)) = messages.next_page().await {}
        while let Ok(Some(_)) = entries.next_page().await {}
    }
    let _ = (node.contacts().await, node.consumers().await, node.offers().await);
    let _ = (node.remembered().await, node.metrics().await);
    for options in [EventOptions::new().from_beginning(), EventOptions::new().consumer("app")] {
        let Ok(mut events) = node.events_with(options).await else { continue };
        while let Ok(Some(_)) = events.next_ready().await {}
    }
}

/// Closes a node, which must be running, and whose log must replay to the state that it had.
pub(crate) async fn close_and_check(node: Node, disk: &MemoryDisk) {
    exercise(&node).await;
    let mut live = Vec::new();
    for group in node.groups().await.expect("no input stops a node") {
        live.push((group.id(), group.status().await.expect("it is held").digest));
    }
    node.close().await;
    let mut replay = Replay::open(Cursor::new(disk.to_vec())).expect("a node wrote it");
    while replay.step().expect("a node stores only sound entries").is_some() {}
    for (group, digest) in live {
        assert_eq!(replay.status(group).expect("it was held").digest, digest);
    }
}

/// Replays a bundle or a log, and counts the entries that were applied.
pub(crate) fn replay(bytes: &[u8]) -> usize {
    let Ok(mut replay) = Replay::open(Cursor::new(bytes.to_vec())) else { return 0 };
    let mut applied: Vec<GroupId> = Vec::new();
    loop {
        match replay.step() {
            Ok(Some((group, _))) => applied.push(group),
            Err(Error::BadEntry { .. }) => {}
            Ok(None) | Err(_) => break,
        }
    }
    for (group, _) in replay.groups() {
        let _ = (replay.status(group), replay.roster(group));
    }
    applied.len()
}

pub(crate) fn open_store(disk: &MemoryDisk) -> Result<Store, kinlog_store::Error> {
    Store::open(Box::new(disk.clone()), Box::new(MemoryIndex::default()), [7; 32])
}

/// Starts a node on a disk. If there is a `caller`, the node accepts it as its one incoming link.
pub(crate) async fn boot(disk: &MemoryDisk, caller: Option<Pipe>) -> Result<Node, Error> {
    let seams = Seams {
        identity: Identity::from_seed(seed(ME)),
        store: open_store(disk)?,
        rng: Box::new(ChaCha8Rng::seed_from_u64(0)),
        host: Arc::new(InlineHost),
    };
    let transport = Arc::new(OneCaller(Mutex::new(caller)));
    Node::builder("").accept_from([id(FOUNDER)]).open_on(seams, Some(transport)).await
}

impl Transport for OneCaller {
    fn hosts(&self) -> Vec<String> {
        vec!["node.invalid:1".into()]
    }

    fn dial<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(pending())
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.0.lock().ok()?.take() })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

impl Host for InlineHost {
    fn unix_millis(&self) -> u64 {
        1_893_456_000_000
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
