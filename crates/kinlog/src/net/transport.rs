//! What the node needs of a network: authenticated streams of bytes to peers that have addresses.

use std::time::Duration;

use kinlog_core::IdentityId;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::runtime::Pending;
use crate::types::{Address, LinkError};

/// How long a peer has in which to prove its identity.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);
/// How long a goodbye may take to reach its peer.
pub(super) const LINGER: Duration = Duration::from_millis(500);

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
    /// As [`Transport::dial`], for a peer that has long been silent. It should spend as few packets as
    /// it can, because it is repeated for as long as the peer is away.
    fn probe<'a>(&'a self, address: &'a Address) -> Pending<'a, Result<Pipe, LinkError>> {
        self.dial(address)
    }
    /// The next peer that has dialled this node, or nothing if there will be none.
    fn accept(&self) -> Pending<'_, Option<Pipe>>;
    /// The device has moved to another network. Returns once [`Transport::hosts`] is up to date.
    fn network_changed(&self) -> Pending<'_, ()> {
        Box::pin(async {})
    }
    /// Resolves when [`Transport::hosts`] may have changed by itself.
    fn hosts_changed(&self) -> Pending<'_, ()> {
        Box::pin(std::future::pending())
    }
    /// Ends all connections, and frees the port.
    fn close(&self) -> Pending<'_, ()>;
}
