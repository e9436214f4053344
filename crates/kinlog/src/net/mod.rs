//! Moves frames between the engine and transports. What the frames say is the engine's business.

mod address;
mod calls;
mod dialler;
mod error;
mod invite;
mod monitor;
mod pump;
#[cfg(feature = "quic")]
mod quic;
mod replicas;
mod tls;
mod views;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use kinlog_core::IdentityId;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{RwLock, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use address::Address;
pub(crate) use address::check_host;
pub use dialler::{Dial, Retry};
pub use error::{LinkError, LinkErrorKind};
pub use invite::{InviteOptions, Token};
#[cfg(feature = "quic")]
pub(crate) use quic::Quic;
pub use replicas::{Replica, Replicas, Stage, Trace};
pub use views::{Change, Changes, Connection, Invitation, Offer, Peer, Synced};

use crate::actor::Handle;
use crate::builder::Settings;
use crate::engine::{DialTicket, PoolErrand};

/// How long a peer has in which to prove its identity.
const HANDSHAKE: Duration = Duration::from_secs(5);
/// How long goodbyes may take to reach peers.
const LINGER: Duration = Duration::from_millis(500);

/// A boxed future.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// An ordered, private stream of bytes to a peer that has proved its identity.
pub struct Pipe {
    /// The peer.
    pub peer: IdentityId,
    /// What it sends.
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    /// What it is sent.
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
}

/// A network on which peers have addresses.
pub trait Transport: Send + Sync {
    /// Where this node listens, each as `HOST:PORT`.
    fn hosts(&self) -> Vec<String>;
    /// Reaches exactly the identity that the address names. The caller sets the timeout.
    fn dial<'a>(&'a self, address: &'a Address) -> Pending<'a, Result<Pipe, LinkError>>;
    /// The next peer that has dialled this node, or nothing if there will be none.
    fn accept(&self) -> Pending<'_, Option<Pipe>>;
    /// Ends all connections, and frees the port.
    fn close(&self) -> Pending<'_, ()>;
}

/// What a node's network tasks share. They all end when its engine stops.
pub(crate) struct Net {
    handle: Handle,
    transport: Option<Arc<dyn Transport>>,
    /// Where others can reach this node.
    hosts: Vec<String>,
    redial: bool,
    links_made: AtomicU64,
    /// Each running link holds this for reading.
    running: Arc<RwLock<()>>,
    closed: watch::Sender<bool>,
}

impl Net {
    pub(crate) fn start(
        handle: Handle,
        transport: Option<Arc<dyn Transport>>,
        settings: &Settings,
        dials: Vec<DialTicket>,
        pool_dials: Option<mpsc::UnboundedReceiver<PoolErrand>>,
    ) -> Arc<Self> {
        let listening = transport.iter().flat_map(|transport| transport.hosts());
        let hosts = if settings.advertise.is_empty() {
            listening.collect()
        } else {
            settings.advertise.clone()
        };
        let (links_made, running, closed) = Default::default();
        let net = Arc::new(Self {
            handle,
            transport,
            hosts,
            redial: settings.redial,
            links_made,
            running,
            closed,
        });
        tokio::spawn(net.clone().serve(pool_dials, settings.monitor_every));
        for ticket in dials {
            net.spawn_dialler(ticket, Retry::forever());
        }
        net
    }

    /// Waits, once the engine has stopped, for the goodbyes to leave and the port to be free.
    pub(crate) async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|&closed| closed).await;
    }

    async fn serve(
        self: Arc<Self>,
        pool_dials: Option<mpsc::UnboundedReceiver<PoolErrand>>,
        every: Duration,
    ) {
        let pools = async {
            let Some(mut tickets) = pool_dials else { return };
            let dial = async {
                let mut visits = JoinSet::new();
                while let Some(errand) = tickets.recv().await {
                    match errand {
                        PoolErrand::Dial(ticket) => {
                            drop(self.spawn_dialler(ticket, Retry::forever()))
                        }
                        PoolErrand::Notify(address) => {
                            drop(visits.spawn(self.clone().notify(address)))
                        }
                    }
                    while visits.try_join_next().is_some() {}
                }
            };
            tokio::join!(biased; dial, self.monitor(every));
        };
        let accept = async {
            while let Some(transport) = &self.transport
                && let Some(pipe) = transport.accept().await
            {
                self.spawn_link(pipe, None);
            }
            std::future::pending::<()>().await
        };
        tokio::select! {
            biased;
            _ = self.handle.stopped() => {}
            _ = async { tokio::join!(biased; accept, pools) } => {}
        }
        let _ = timeout(LINGER, self.running.write()).await;
        if let Some(transport) = &self.transport {
            let _ = timeout(LINGER, transport.close()).await;
        }
        self.closed.send_replace(true);
    }
}
