//! The transport through which one node dials and accepts on the virtual network.

use std::time::Duration;

use kinlog::seams::{BoxFuture, Pipe, Transport};
use kinlog::{Address, LinkError, LinkErrorKind};
use tokio::io::duplex;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use super::{BUFFER_BYTES, Endpoint, Network, Route, middlebox, pipe};
use crate::disk::lock;

/// As in QUIC, a dial that gets no answer is repeated after this long, and the wait then doubles.
const FIRST_RESEND: Duration = Duration::from_millis(300);
/// How long a dial waits, and how long a probe does, which is never repeated.
const DIAL: Duration = Duration::from_secs(5);
const PROBE: Duration = Duration::from_secs(8);

pub(super) struct VirtualTransport {
    network: Network,
    endpoint: Endpoint,
    incoming: Mutex<mpsc::UnboundedReceiver<Pipe>>,
}

impl VirtualTransport {
    pub(super) fn new(
        network: Network,
        endpoint: Endpoint,
        incoming: mpsc::UnboundedReceiver<Pipe>,
    ) -> Self {
        Self { network, endpoint, incoming: Mutex::new(incoming) }
    }

    /// Finds the running machine at `host`, if it can be reached both ways, and the round-trip
    /// time.
    fn reach(&self, host: &str) -> Option<(Endpoint, Duration)> {
        let far =
            lock(&self.network.0.state).machines.iter().find(|far| far.host() == host)?.clone();
        let there = self.network.faults(self.endpoint.number, far.number);
        let back = self.network.faults(far.number, self.endpoint.number);
        let dead = self.endpoint.disk.is_dead() || far.disk.is_dead() || far.listener.is_closed();
        if dead || there.partitioned || back.partitioned {
            let count = |route: &mut Route| route.traffic.unanswered += 1;
            self.network.with_route(self.endpoint.number, far.number, count);
            return None;
        }
        Some((far, there.delay + back.delay))
    }

    async fn connect_within(
        &self,
        limit: Duration,
        address: &Address,
        resend: Duration,
    ) -> Result<Pipe, LinkError> {
        timeout(limit, self.connect(address, resend)).await.unwrap_or_else(|_| {
            let why = format!("no answer from {} in {} s", address.host(), limit.as_secs());
            Err(LinkError::new(Some(address.id()), LinkErrorKind::Unreachable, why))
        })
    }

    async fn connect(&self, address: &Address, mut resend: Duration) -> Result<Pipe, LinkError> {
        let (far, round_trip) = loop {
            match self.reach(address.host()) {
                Some(reached) => break reached,
                None => sleep(resend).await,
            }
            resend *= 2;
        };
        if !round_trip.is_zero() {
            sleep(round_trip).await;
        }
        if far.id != address.id() {
            let kind = LinkErrorKind::WrongIdentity;
            return Err(LinkError::new(Some(address.id()), kind, "it showed another key"));
        }
        self.network.with_route(self.endpoint.number, far.number, |route| route.traffic.dials += 1);
        let (ours, near_box) = duplex(BUFFER_BYTES);
        let (theirs, far_box) = duplex(BUFFER_BYTES);
        let _ = far.listener.send(pipe(self.endpoint.id, theirs));
        let near = self.endpoint.clone();
        tokio::spawn(middlebox::carry(self.network.clone(), (near, near_box), (far, far_box)));
        Ok(pipe(address.id(), ours))
    }
}

impl Transport for VirtualTransport {
    fn hosts(&self) -> Vec<String> {
        let is_down = lock(&self.network.0.state).is_down;
        if is_down { Vec::new() } else { vec![self.endpoint.host()] }
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect_within(DIAL, address, FIRST_RESEND))
    }

    fn probe<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect_within(PROBE, address, 2 * PROBE))
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.incoming.lock().await.recv().await })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let mut incoming = self.incoming.lock().await;
            incoming.close();
            while incoming.try_recv().is_ok() {}
        })
    }
}

impl Endpoint {
    fn host(&self) -> String {
        format!("machine{}.invalid:1", self.number)
    }
}
