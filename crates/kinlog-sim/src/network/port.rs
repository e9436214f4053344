//! One machine's way onto the network.

use std::time::Duration;

use kinlog::seams::{Pending, Pipe, Transport};
use kinlog::{Address, LinkError, LinkErrorKind};
use tokio::io::duplex;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::{BUFFER_BYTES, Network, Plug, middlebox, pipe};
use crate::disk::lock;

/// A dial that gets no answer is repeated after this long, then twice that and so on, as QUIC's is.
const FIRST_RESEND: Duration = Duration::from_millis(300);

pub(super) struct Port {
    network: Network,
    plug: Plug,
    callers: Mutex<mpsc::UnboundedReceiver<Pipe>>,
}

impl Port {
    pub(super) fn new(
        network: Network,
        plug: Plug,
        callers: mpsc::UnboundedReceiver<Pipe>,
    ) -> Self {
        Self { network, plug, callers: Mutex::new(callers) }
    }

    /// Whoever runs at a host and can be reached both ways, with the time there and back.
    fn reach(&self, host: &str) -> Option<(Plug, Duration)> {
        let far =
            lock(&self.network.0.state).machines.iter().find(|far| far.host() == host)?.clone();
        let there = self.network.faults(self.plug.number, far.number);
        let back = self.network.faults(far.number, self.plug.number);
        let dead = self.plug.disk.is_dead() || far.disk.is_dead() || far.listener.is_closed();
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
        self.network.with_route(self.plug.number, far.number, |route| route.traffic.dials += 1);
        let ((ours, near_box), (theirs, far_box)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
        let _ = far.listener.send(pipe(self.plug.id, theirs));
        let (network, near) = (self.network.clone(), self.plug.clone());
        tokio::spawn(middlebox::carry(network, (near, near_box), (far, far_box)));
        Ok(pipe(address.id(), ours))
    }
}

impl Transport for Port {
    fn hosts(&self) -> Vec<String> {
        vec![self.plug.host()]
    }

    fn dial<'a>(&'a self, address: &'a Address) -> Pending<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect(address))
    }

    fn accept(&self) -> Pending<'_, Option<Pipe>> {
        Box::pin(async { self.callers.lock().await.recv().await })
    }

    fn close(&self) -> Pending<'_, ()> {
        Box::pin(async {
            let mut callers = self.callers.lock().await;
            callers.close();
            while callers.try_recv().is_ok() {}
        })
    }
}

impl Plug {
    fn host(&self) -> String {
        format!("machine{}.invalid:1", self.number)
    }
}
