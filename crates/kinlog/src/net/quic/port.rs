//! A QUIC endpoint, and the task that keeps a working socket under it.
//!
//! The endpoint and its connections outlive each socket. When a socket is replaced, every connection sends
//! a packet at once, from which a listener learns where its dialler now is.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quinn::{Endpoint, EndpointConfig, ServerConfig, TokioRuntime};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::socket::{Abandoned, Socket};
use crate::runtime::lock;

/// The pause between attempts to get a working socket doubles from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));

/// The task ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Port {
    pub(super) endpoint: Endpoint,
    pub(super) abandoned: Arc<Abandoned>,
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<(Request, oneshot::Sender<()>)>,
}

enum Request {
    Rebind(SocketAddr),
    Close,
}

struct Shared {
    /// The latest socket, which is closed if no new one could be had.
    socket: Mutex<Arc<Socket>>,
    /// Whether it listens, and has a socket.
    is_listening: AtomicBool,
    hosts_changed: Notify,
}

struct Keeper {
    endpoint: Endpoint,
    abandoned: Arc<Abandoned>,
    shared: Arc<Shared>,
    listens: bool,
    /// What to bind. A listener keeps the port that it first got, because its peers know no other.
    address: SocketAddr,
    /// When to try for a socket, while there is none.
    retry_at: Option<Instant>,
    /// When that was last tried, and the least time until the next try.
    tried_at: Instant,
    pause: Duration,
}

impl Port {
    /// It listens if it is given a `server`. Panics if the runtime has no I/O driver.
    pub(super) fn open(
        address: SocketAddr,
        config: EndpointConfig,
        server: Option<ServerConfig>,
    ) -> io::Result<Self> {
        let abandoned = Arc::<Abandoned>::default();
        let socket = Socket::bind(address, abandoned.clone())?;
        let listens = server.is_some();
        let runtime = Arc::new(TokioRuntime);
        let endpoint = Endpoint::new_with_abstract_socket(config, server, socket.clone(), runtime)?;
        let shared = Arc::new(Shared {
            socket: Mutex::new(socket.clone()),
            is_listening: listens.into(),
            hosts_changed: Notify::new(),
        });
        let keeper = Keeper {
            endpoint: endpoint.clone(),
            abandoned: abandoned.clone(),
            shared: shared.clone(),
            listens,
            address: if listens { socket.address() } else { address },
            retry_at: None,
            tried_at: Instant::now(),
            pause: Duration::ZERO,
        };
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::spawn(keeper.run(queue));
        Ok(Self { endpoint, abandoned, shared, requests })
    }

    pub(super) fn socket(&self) -> Arc<Socket> {
        lock(&self.shared.socket).clone()
    }

    /// A wildcard's hosts follow the machine's interfaces.
    pub(super) fn hosts(&self) -> Vec<String> {
        match self.shared.is_listening.load(Ordering::Relaxed) {
            true => self.socket().hosts(),
            false => Vec::new(),
        }
    }

    /// Resolves once the port has been lost or regained other than by [`Port::rebind`], even if that was
    /// before the call.
    pub(super) async fn hosts_changed(&self) {
        self.shared.hosts_changed.notified().await;
    }

    /// Replaces the socket. If the address cannot be had now, it is tried again until it can.
    pub(super) async fn rebind(&self, address: SocketAddr) {
        self.request(Request::Rebind(address)).await;
    }

    /// Frees the port.
    pub(super) async fn close(&self) {
        self.request(Request::Close).await;
    }

    async fn request(&self, request: Request) {
        let (reply, done) = oneshot::channel();
        let _ = self.requests.send((request, reply));
        let _ = done.await;
    }
}

impl Keeper {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<(Request, oneshot::Sender<()>)>) {
        loop {
            let socket = lock(&self.shared.socket).clone();
            let retry_at = self.retry_at.unwrap_or(self.tried_at);
            tokio::select! {
                biased;
                request = queue.recv() => match request {
                    Some((Request::Rebind(address), _done)) => {
                        socket.close().await;
                        (self.address, self.pause) = (address, Duration::ZERO);
                        self.bind();
                    }
                    Some((Request::Close, _done)) => return socket.close().await,
                    // The socket stays, so that the last goodbyes can leave.
                    None => return,
                },
                why = socket.died(), if self.retry_at.is_none() => {
                    tracing::info!("the socket at {} has died ({why}); replacing it", socket.address());
                    socket.close().await;
                    // Sockets that die as soon as they are made must not be replaced in a tight loop.
                    if self.tried_at.elapsed() > PAUSES.1 {
                        self.pause = Duration::ZERO;
                    }
                    self.retry_at = Some(self.tried_at + self.pause);
                }
                () = sleep_until(retry_at), if self.retry_at.is_some() => {
                    if self.bind() {
                        self.shared.hosts_changed.notify_one();
                    }
                }
            }
        }
    }

    /// Tries for a socket, and returns whether a listener has thereby lost or regained its port.
    fn bind(&mut self) -> bool {
        let is_first_try = self.pause.is_zero();
        self.tried_at = Instant::now();
        self.pause = (2 * self.pause).clamp(PAUSES.0, PAUSES.1);
        let bound = Socket::bind(self.address, self.abandoned.clone())
            .and_then(|socket| self.endpoint.rebind_abstract(socket.clone()).map(|()| socket));
        self.retry_at = bound.is_err().then(|| self.tried_at + self.pause);
        let is_listening = self.listens && bound.is_ok();
        let was_listening = self.shared.is_listening.load(Ordering::Relaxed);
        match bound {
            Ok(socket) => *lock(&self.shared.socket) = socket,
            Err(error) if is_first_try || was_listening => {
                tracing::warn!("cannot bind {} ({error}); trying until it is free", self.address);
            }
            Err(_) => {}
        }
        self.shared.is_listening.store(is_listening, Ordering::Relaxed);
        is_listening != was_listening
    }
}
