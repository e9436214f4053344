//! The transport on an application's endpoint. The application accepts on that, and closes it.

use std::sync::Mutex;

use iroh::Endpoint;
use iroh::endpoint::{Connection, VarInt};
use kinlog::{Address, BoxFuture, Error, Identity, LinkError, Pipe, Transport};
use tokio::sync::mpsc;

use crate::hosts::{self, HostChanges};
use crate::ids;
use crate::link::{self, ALPN, HANDSHAKES};

/// An application's endpoint, and the way to whichever node is open on it.
#[derive(Debug)]
pub(crate) struct SharedEndpoint {
    endpoint: Endpoint,
    node: Mutex<Option<mpsc::Sender<Pipe>>>,
}

pub(crate) struct SharedTransport {
    endpoint: Endpoint,
    changes: HostChanges,
    incoming: tokio::sync::Mutex<mpsc::Receiver<Pipe>>,
}

impl SharedEndpoint {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, node: Mutex::default() }
    }

    pub(crate) async fn open(&self, identity: &Identity) -> Result<SharedTransport, Error> {
        let (ours, theirs) = (identity.id(), ids::identity_id(self.endpoint.id()));
        if ours != theirs {
            return Err(Error::Identity(format!(
                "the iroh endpoint has the key of {theirs}, and this node is {ours}: build the \
                 endpoint with `kinlog_iroh::secret_key` of the node's identity"
            )));
        }
        if self.endpoint.is_closed() {
            return Err(Error::Listen("the iroh endpoint is closed: bind another".to_owned()));
        }
        let (sender, incoming) = mpsc::channel(HANDSHAKES);
        match &mut *self.node() {
            Some(other) if !other.is_closed() => {
                let why = "another node is open on the iroh endpoint: close that first";
                return Err(Error::Listen(why.to_owned()));
            }
            node => *node = Some(sender),
        }
        let changes = HostChanges::start(&self.endpoint).await;
        Ok(SharedTransport { endpoint: self.endpoint.clone(), changes, incoming: incoming.into() })
    }

    /// Passes a connection on to the node, or closes it if there is no node or no room.
    pub(crate) async fn hand_over(&self, connection: Connection) {
        let node = self.node().clone().filter(|_| connection.alpn() == ALPN);
        // Taking the place in the queue first also limits how many peers are waited for.
        if let Some(Ok(place)) = node.map(mpsc::Sender::try_reserve_owned)
            && let Some(pipe) = link::accept(connection.clone()).await
        {
            place.send(pipe);
        } else {
            connection.close(VarInt::from_u32(0), b"");
        }
    }

    fn node(&self) -> std::sync::MutexGuard<'_, Option<mpsc::Sender<Pipe>>> {
        self.node.lock().expect("nothing panics while it holds this")
    }
}

impl Transport for SharedTransport {
    fn hosts(&self) -> Vec<String> {
        hosts::of_endpoint(&self.endpoint)
    }

    fn can_dial(&self, address: &Address) -> bool {
        hosts::is_ours(address.host())
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        let relays = self.endpoint.addr().relay_urls().cloned().collect();
        Box::pin(link::dial(&self.endpoint, address, relays))
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.incoming.lock().await.recv().await })
    }

    fn network_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.endpoint.network_change())
    }

    fn hosts_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.changes.next(&self.endpoint))
    }

    /// The node's own connections end as it drops their streams, so only the waiting ones are left.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let mut incoming = self.incoming.lock().await;
            incoming.close();
            while incoming.try_recv().is_ok() {}
        })
    }
}
