//! What the node needs of a network: authenticated streams of bytes to peers that have addresses.

use std::fmt;
use std::time::Duration;

use kinlog_core::IdentityId;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::runtime::BoxFuture;
use crate::types::{Address, LinkError};

/// How long a peer has in which to prove its identity.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);
/// How long a goodbye may take to reach its peer.
pub(super) const LINGER: Duration = Duration::from_millis(500);

/// An ordered, private stream of bytes to a peer that has proved its identity.
pub struct Pipe {
    pub(crate) peer: IdentityId,
    pub(crate) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(crate) writer: Box<dyn AsyncWrite + Send + Unpin>,
}

impl Pipe {
    /// Joins the two halves of a stream to `peer`.
    ///
    /// The node adds no encryption and no proof of its own, so the other end must have proved that it
    /// holds `peer`'s secret key, and nobody else may be able to read or alter the bytes. For a stream
    /// that offers less, use [`Node::sync_over`](crate::Node::sync_over).
    ///
    /// The end that dialled writes at once. A healthy stream may be silent for 30 s. The node ends a link by
    /// shutting down `writer`, and then drops both halves.
    pub fn new(
        peer: IdentityId,
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self { peer, reader: Box::new(reader), writer: Box::new(writer) }
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// A network on which peers have addresses. [`Builder::transport`](crate::Builder::transport) adds one to
/// a node.
///
/// A transport makes [`Pipe`]s, and the node does the rest: it redials, backs off, notices silence, and
/// keeps one link to each peer. It may call any method while others are in progress, and may drop any
/// future before it is ready. Methods that later releases add will have defaults.
///
/// This one joins the nodes of one process, where nobody can lie or listen in:
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::{Arc, Mutex};
///
/// use kinlog::{Address, IdentityId, LinkError, LinkErrorKind, Node, BoxFuture, Pipe, Transport};
/// use tokio::sync::mpsc;
///
/// type Listeners = Arc<Mutex<HashMap<IdentityId, mpsc::Sender<Pipe>>>>;
///
/// struct InProcess {
///     me: IdentityId,
///     listeners: Listeners,
///     incoming: tokio::sync::Mutex<mpsc::Receiver<Pipe>>,
/// }
///
/// impl Transport for InProcess {
///     fn hosts(&self) -> Vec<String> {
///         vec![String::new()] // The id alone is enough.
///     }
///
///     fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
///         Box::pin(async move {
///             let peer = address.id();
///             let failed = |why| LinkError::new(Some(peer), LinkErrorKind::Unreachable, why);
///             let (our_reader, their_writer) = tokio::io::duplex(16 << 10);
///             let (their_reader, our_writer) = tokio::io::duplex(16 << 10);
///             let listeners = self.listeners.lock().unwrap();
///             let listener = listeners.get(&peer).ok_or_else(|| failed("it is not open"))?;
///             let theirs = Pipe::new(self.me, their_reader, their_writer);
///             listener.try_send(theirs).map_err(|_| failed("it is busy"))?;
///             Ok(Pipe::new(peer, our_reader, our_writer))
///         })
///     }
///
///     fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
///         Box::pin(async { self.incoming.lock().await.recv().await })
///     }
///
///     fn close(&self) -> BoxFuture<'_, ()> {
///         Box::pin(async { drop(self.listeners.lock().unwrap().remove(&self.me)) })
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), kinlog::Error> {
/// # let [ann_dir, bob_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
/// let listeners = Listeners::default();
/// let make = move |identity: kinlog::Identity| {
///     let (me, listeners) = (identity.id(), listeners.clone());
///     let (sender, incoming) = mpsc::channel(16);
///     listeners.lock().unwrap().insert(me, sender);
///     async move { Ok(InProcess { me, listeners, incoming: incoming.into() }) }
/// };
/// let ann = Node::builder(&ann_dir).transport(make.clone()).open().await?;
/// let bob = Node::builder(&bob_dir).transport(make).open().await?;
///
/// let group = ann.create_group("book club").await?;
/// bob.join(&group.invite(Default::default()).await?).await?;
/// assert_eq!(group.status().await?.members, 2);
/// # Ok(()) }
/// ```
pub trait Transport: Send + Sync {
    /// Where others can reach this node now, best first. These go into tokens, and to other members.
    ///
    /// Each is a host that [`Address::new`] accepts, and any other is left out. It is a URL with a scheme
    /// of the transport's choice, or the empty string if the id alone is enough.
    fn hosts(&self) -> Vec<String>;

    /// Whether the address has a form that this transport understands. By default any has.
    fn can_dial(&self, _address: &Address) -> bool {
        true
    }

    /// Reaches exactly the identity that the address names. The node refuses a pipe to any other.
    ///
    /// The transport sets its own timeouts: about 5 s for a handshake, counted from the end of any lookup.
    /// The node gives up only after 60 s. The host may have come from a peer, so treat it as untrusted.
    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>>;

    /// As [`Transport::dial`], for a peer that has long been silent. It should spend as few packets as
    /// it can, because it is repeated for as long as the peer is away.
    fn probe<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        self.dial(address)
    }

    /// The next peer that has dialled this node, or nothing if there will be none.
    ///
    /// Anyone can dial, so run handshakes side by side, and limit their number and their time.
    fn accept(&self) -> BoxFuture<'_, Option<Pipe>>;

    /// The device has moved to another network. Returns once [`Transport::hosts`] is up to date.
    fn network_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Resolves when [`Transport::hosts`] may have changed by itself.
    fn hosts_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    /// Ends all connections, and frees the port. The node calls it once, as it stops, and waits for half a
    /// second at most.
    fn close(&self) -> BoxFuture<'_, ()>;
}
