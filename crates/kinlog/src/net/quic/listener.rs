//! Accepts connections.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use kinlog_core::IdentityId;
use quinn::{Incoming, VarInt};
use rustls::pki_types::CertificateDer;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::config::{self, HANDSHAKES};
use super::port::Port;
use super::resolver::Resolver;
use crate::net::tls;
use crate::net::transport::{LINGER, Pipe};
use crate::runtime::with_io;
use crate::types::{Error, Identity, ListenError};

/// How long a dialler has in which to prove its identity and open its stream. It is longer than any
/// dialler waits for its answer, so that on a slow path it is never the listener that gives up.
const INCOMING_HANDSHAKE: Duration = Duration::from_secs(15);

pub(super) struct Listener {
    me: IdentityId,
    /// The `HOST:PORT` that was asked for.
    host: String,
    pub(super) port: Port,
    handshakes: Mutex<JoinSet<Option<Pipe>>>,
}

impl Listener {
    pub(super) async fn open(
        identity: &Identity,
        host: &str,
        resolver: &Resolver,
    ) -> Result<Self, Error> {
        let failed = |source| ListenError { host: host.to_owned(), source };
        let resolved = resolver.resolve(host).await.map_err(|why| failed(io::Error::other(why)))?;
        let (config, server) = config::listening(identity);
        let mut port = Err(io::ErrorKind::AddrNotAvailable.into());
        for &address in candidates(&resolved) {
            if port.is_err() {
                port = with_io(|| Port::open(address, config.clone(), Some(server.clone())))?;
            }
        }
        let port = port.map_err(failed)?;
        Ok(Self { me: identity.id(), host: host.to_owned(), port, handshakes: Mutex::default() })
    }

    pub(super) async fn accept(&self) -> Option<Pipe> {
        let mut handshakes = self.handshakes.lock().await;
        loop {
            tokio::select! {
                biased;
                Some(done) = handshakes.join_next() => {
                    if let Some(pipe) = done.ok().flatten().filter(|pipe| pipe.peer != self.me) {
                        return Some(pipe);
                    }
                }
                incoming = self.port.endpoint.accept() => match incoming? {
                    incoming if handshakes.len() >= HANDSHAKES => incoming.refuse(),
                    incoming if handshakes.len() >= HANDSHAKES / 2 && !incoming.remote_address_validated() => {
                        let _ = incoming.retry();
                    }
                    incoming => {
                        handshakes.spawn(async { timeout(INCOMING_HANDSHAKE, handshake(incoming)).await.ok()? });
                    }
                },
            }
        }
    }

    /// Binds the same port again. On another network, the host's name or zone may stand for another address.
    pub(super) async fn rebind(&self, resolver: &Resolver) {
        let old = self.port.socket().address();
        let mut resolved = resolver.resolve(&self.host).await.unwrap_or_default();
        resolved.iter_mut().for_each(|address| address.set_port(old.port()));
        let moved = candidates(&resolved).first().filter(|_| !resolved.contains(&old));
        self.port.rebind(*moved.unwrap_or(&old)).await;
    }

    pub(super) async fn close(&self) {
        self.port.endpoint.close(VarInt::from_u32(0), b"");
        self.handshakes.lock().await.shutdown().await;
        // The node waits only so long for this call, and the port must be free by then.
        let _ = timeout(LINGER / 2, self.port.endpoint.wait_idle()).await;
        self.port.close().await;
    }
}

/// A name that has an IPv4 address stands for that one.
fn candidates(resolved: &[SocketAddr]) -> &[SocketAddr] {
    resolved.iter().find(|at| at.is_ipv4()).map_or(resolved, std::slice::from_ref)
}

async fn handshake(incoming: Incoming) -> Option<Pipe> {
    let connection = incoming.await.ok()?;
    let keys = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    let peer = tls::identity_of(keys.first()?)?;
    let (writer, reader) = connection.accept_bi().await.ok()?;
    Some(Pipe { peer, reader: Box::new(reader), writer: Box::new(writer) })
}
