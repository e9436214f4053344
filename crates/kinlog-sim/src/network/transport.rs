//! The transport through which one node dials and accepts on the virtual network.

use std::time::Duration;

use kinlog::seams::{Pending, Pipe, Transport};
use kinlog::{Address, LinkError, LinkErrorKind};
use tokio::io::duplex;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::{BUFFER_BYTES, Endpoint, Network, middlebox, pipe};
use crate::disk::lock;

/// As in QUIC, a dial that gets no answer is repeated after this long, and the wait then doubles.
const FIRST_RESEND: Duration = Duration::from_millis(300);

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
        (!(dead || there.partitioned || back.partitioned)).then(|| (far, there.delay + back.delay))
    }

    async fn connect(&self, address: &Address) -> Result<Pipe, LinkError> {
        let mut resend = FIRST_RESEND;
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
        vec![self.endpoint.host()]
    }

    fn dial<'a>(&'a self, address: &'a Address) -> Pending<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect(address))
    }

    fn accept(&self) -> Pending<'_, Option<Pipe>> {
        Box::pin(async { self.incoming.lock().await.recv().await })
    }

    fn close(&self) -> Pending<'_, ()> {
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
