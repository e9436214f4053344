//! A poor path on loopback, between one dialler and one listener.
//!
//! Each direction sends at a fixed rate from a queue, which drops what would wait too long. A packet
//! is then lost at random, or delivered after half the round trip.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::common::Result;

/// IPv4's and UDP's.
const HEADER_BYTES: usize = 28;
const QUEUE: Duration = Duration::from_millis(500);
/// Ethernet's, with the headers.
const MTU: usize = 1500;

#[derive(Clone, Copy)]
pub(crate) struct Path {
    /// In each direction.
    pub(crate) kbit: u32,
    pub(crate) round_trip: Duration,
    /// The share of packets that are lost in each direction.
    pub(crate) loss: f64,
    /// The path works for the first of these, is out for the second, and so on.
    pub(crate) outages: Option<(Duration, Duration)>,
}

/// It stops when it is dropped.
pub(crate) struct Relay {
    /// What the dialler must dial.
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    path: Path,
    bytes: AtomicU64,
    /// When the first packet came, from which the outages are timed.
    began: Mutex<Option<Instant>>,
}

/// One of the relay's two sockets, and the node that it faces.
struct Side {
    socket: UdpSocket,
    node: Mutex<Option<SocketAddr>>,
}

impl Path {
    pub(crate) const fn new(kbit: u32, round_trip_ms: u64) -> Self {
        Self { kbit, round_trip: Duration::from_millis(round_trip_ms), loss: 0.0, outages: None }
    }

    fn is_out(&self, after: Duration) -> bool {
        self.outages
            .is_some_and(|(up, out)| after.as_millis() % (up + out).as_millis() >= up.as_millis())
    }
}

impl Relay {
    pub(crate) async fn start(path: Path, listener: SocketAddr) -> Result<Self> {
        let (front, back) = (Side::bind(None).await?, Side::bind(Some(listener)).await?);
        let address = front.socket.local_addr()?;
        let shared = Arc::new(Shared { path, bytes: AtomicU64::new(0), began: Mutex::default() });
        let mut tasks = JoinSet::new();
        for (seed, from, to) in [(1, front.clone(), back.clone()), (2, back, front)] {
            let (depart, arrivals) = mpsc::unbounded_channel();
            tasks.spawn(from.receive(shared.clone(), seed, depart));
            tasks.spawn(to.deliver(arrivals));
        }
        Ok(Self { address, shared, _tasks: tasks })
    }

    /// All that both nodes have sent, with the headers, whether or not it arrived.
    pub(crate) fn bytes(&self) -> u64 {
        self.shared.bytes.load(Ordering::Relaxed)
    }
}

impl Side {
    async fn bind(node: Option<SocketAddr>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { socket: UdpSocket::bind("127.0.0.1:0").await?, node: node.into() }))
    }

    async fn receive(
        self: Arc<Self>,
        shared: Arc<Shared>,
        seed: u64,
        depart: mpsc::UnboundedSender<(Instant, Vec<u8>)>,
    ) {
        let (path, mut rng) = (shared.path, ChaCha8Rng::seed_from_u64(seed));
        let mut buffer = vec![0; 1 << 16];
        let mut free_at = Instant::now();
        while let Ok((length, from)) = self.socket.recv_from(&mut buffer).await {
            let (now, bytes) = (Instant::now(), length + HEADER_BYTES);
            *self.node.lock().unwrap() = Some(from);
            shared.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
            let began = *shared.began.lock().unwrap().get_or_insert(now);
            if bytes > MTU || path.is_out(now - began) || free_at > now + QUEUE {
                continue;
            }
            free_at = free_at.max(now) + Duration::from_millis(8 * bytes as u64) / path.kbit;
            if !rng.random_bool(path.loss) {
                let _ = depart.send((free_at + path.round_trip / 2, buffer[..length].to_vec()));
            }
        }
    }

    async fn deliver(self: Arc<Self>, mut arrivals: mpsc::UnboundedReceiver<(Instant, Vec<u8>)>) {
        while let Some((due, packet)) = arrivals.recv().await {
            sleep_until(due).await;
            let Some(node) = *self.node.lock().unwrap() else { continue };
            let _ = self.socket.send_to(&packet, node).await;
        }
    }
}
