//! The transport on an endpoint that is kinlog's alone, which it binds, accepts on and closes.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use iroh::endpoint::{QuicTransportConfig, RelayStatus};
use iroh::{Endpoint, Watcher};
use kinlog::{Address, BoxFuture, Error, Identity, LinkError, LinkErrorKind, Pipe, Transport};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::hosts::{self, HostChanges};
use crate::link::{self, ALPN, HANDSHAKES, RELAYED_HANDSHAKE};
use crate::options::Options;

/// How long the relay may be out of reach before that is logged.
const RELAY_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct OwnTransport {
    identity: Identity,
    options: Options,
    binding: Mutex<Binding>,
    /// Held while the endpoint is being bound, so that two first dials share one.
    starting: tokio::sync::Mutex<()>,
    /// Absent if the hosts are fixed.
    changes: Option<HostChanges>,
    handshakes: tokio::sync::Mutex<JoinSet<Option<Pipe>>>,
}

#[derive(Clone)]
enum Binding {
    /// A node that only dials stays so until its first dial.
    Unbound,
    Bound(Endpoint),
    /// iroh frees the port only when the endpoint is dropped, and a closed node may be kept for long.
    Closed,
}

impl OwnTransport {
    pub(crate) async fn open(identity: Identity, options: Options) -> Result<Self, Error> {
        let mut transport = Self {
            identity,
            options,
            binding: Mutex::new(Binding::Unbound),
            starting: Default::default(),
            changes: None,
            handshakes: Default::default(),
        };
        if !transport.options.dial_only {
            let endpoint = transport.endpoint().await.map_err(|why| {
                Error::Listen(format!("{why}: check that its address is this machine's, and free"))
            })?;
            if transport.options.relay.is_none() {
                transport.changes = Some(HostChanges::start(&endpoint).await);
            }
        }
        Ok(transport)
    }

    /// Binds the endpoint if that has not been done.
    async fn endpoint(&self) -> Result<Endpoint, String> {
        let _starting = self.starting.lock().await;
        let binding = self.binding().clone();
        match binding {
            Binding::Bound(endpoint) => Ok(endpoint),
            Binding::Closed => Err("this node is stopping".to_owned()),
            Binding::Unbound => {
                let endpoint = self.bind().await?;
                *self.binding() = Binding::Bound(endpoint.clone());
                Ok(endpoint)
            }
        }
    }

    async fn bind(&self) -> Result<Endpoint, String> {
        // A stranger can make the endpoint buffer only the one stream that a link has.
        let limits = QuicTransportConfig::builder()
            .max_concurrent_bidi_streams(1_u8.into())
            .max_concurrent_uni_streams(0_u8.into())
            .datagram_receive_buffer_size(None);
        let alpns = if self.options.dial_only { Vec::new() } else { vec![ALPN.to_vec()] };
        let builder = self.options.endpoint_builder(&self.identity);
        let bound = builder.transport_config(limits.build()).alpns(alpns).bind().await;
        let endpoint =
            bound.map_err(|error| format!("cannot start iroh ({})", link::with_causes(&error)))?;
        if let Some(relay) = &self.options.relay {
            let log = log_relay(endpoint.home_relay_status(), hosts::of_relay(relay));
            tokio::spawn(endpoint.closed().run_until(log));
        }
        Ok(endpoint)
    }

    fn binding(&self) -> MutexGuard<'_, Binding> {
        self.binding.lock().expect("nothing panics while it holds this")
    }

    fn bound(&self) -> Option<Endpoint> {
        match &*self.binding() {
            Binding::Bound(endpoint) => Some(endpoint.clone()),
            Binding::Unbound | Binding::Closed => None,
        }
    }

    async fn connect(&self, address: &Address) -> Result<Pipe, LinkError> {
        let failed = |why| LinkError::new(Some(address.id()), LinkErrorKind::Unreachable, why);
        let endpoint = self.endpoint().await.map_err(failed)?;
        link::dial(&endpoint, address, Vec::from_iter(self.options.relay.clone())).await
    }

    async fn next_pipe(&self) -> Option<Pipe> {
        let endpoint = self.bound().filter(|_| !self.options.dial_only)?;
        let mut handshakes = self.handshakes.lock().await;
        loop {
            let incoming = tokio::select! {
                biased;
                Some(done) = handshakes.join_next() => match done {
                    Ok(Some(pipe)) => return Some(pipe),
                    _ => continue,
                },
                incoming = endpoint.accept() => incoming?,
            };
            if handshakes.len() >= HANDSHAKES {
                incoming.refuse();
            } else if handshakes.len() >= HANDSHAKES / 2 && !incoming.remote_addr_validated() {
                // The peer must first prove its address, so that forged packets cannot use up the rest.
                let _ = incoming.retry();
            } else {
                handshakes.spawn(async {
                    link::accept(timeout(RELAYED_HANDSHAKE, incoming).await.ok()?.ok()?).await
                });
            }
        }
    }
}

impl Transport for OwnTransport {
    fn hosts(&self) -> Vec<String> {
        match (&self.options.relay, self.bound()) {
            _ if self.options.dial_only => Vec::new(),
            // The relay is given out even while it is down, since a token outlasts that.
            (Some(relay), _) => vec![hosts::of_relay(relay)],
            (None, endpoint) => endpoint.as_ref().map(hosts::of_endpoint).unwrap_or_default(),
        }
    }

    fn can_dial(&self, address: &Address) -> bool {
        hosts::is_ours(address.host())
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect(address))
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(self.next_pipe())
    }

    fn network_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(endpoint) = self.bound() {
                endpoint.network_change().await;
            }
        })
    }

    fn hosts_changed(&self) -> BoxFuture<'_, ()> {
        match (&self.changes, self.bound()) {
            (Some(changes), Some(endpoint)) => {
                Box::pin(async move { changes.next(&endpoint).await })
            }
            _ => Box::pin(std::future::pending()),
        }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let _starting = self.starting.lock().await;
            let binding = std::mem::replace(&mut *self.binding(), Binding::Closed);
            let Binding::Bound(endpoint) = binding else { return };
            // It is a task, because iroh waits for silent peers for longer than the node waits for this.
            let _ = tokio::spawn(async move { endpoint.close().await }).await;
            self.handshakes.lock().await.shutdown().await;
        })
    }
}

/// Logs when the relay is reached, and when it has been out of reach for a while. Nobody behind another
/// NAT can dial this node then, which nothing else would show.
async fn log_relay(mut status: impl Watcher<Value = Vec<RelayStatus>>, relay: String) {
    loop {
        if timeout(RELAY_PATIENCE, until_connected_is(true, &mut status)).await.is_err() {
            // iroh knows a cause only if the relay has once answered its probes.
            let cause = status.get().iter().find_map(|at| Some(format!("{:#}", at.last_error()?)));
            tracing::warn!(
                %relay,
                cause,
                "cannot reach the relay: check its URL, that it is running, and that its certificate is trusted"
            );
            until_connected_is(true, &mut status).await;
        }
        tracing::info!(%relay, "connected to the relay");
        until_connected_is(false, &mut status).await;
    }
}

async fn until_connected_is(wanted: bool, status: &mut impl Watcher<Value = Vec<RelayStatus>>) {
    while status.get().iter().any(RelayStatus::is_connected) != wanted {
        if status.updated().await.is_err() {
            return std::future::pending().await;
        }
    }
}
