//! The QUIC transport: one connection with one stream for each link.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::crypto::{CryptoError, HmacKey};
use quinn::{
    Connection, ConnectionError, Endpoint, EndpointConfig, TransportConfig, TransportErrorCode,
    VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use rustls::pki_types::CertificateDer;
use tokio::task::JoinSet;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::tls;
use super::transport::{HANDSHAKE, Pipe, Transport};
use crate::runtime::{Pending, RuntimeError, lock, with_io};
use crate::types::{Address, Error, Identity, LinkError, LinkErrorKind, ListenError};

/// Incoming handshakes in progress. Past half of this a peer must first prove its address, so that
/// forged packets cannot use up the rest.
const HANDSHAKES: usize = 256;
/// How many of a host name's addresses are tried.
const RESOLVED: usize = 8;

pub(crate) struct Quic {
    identity: Identity,
    hosts: Vec<String>,
    listener: Mutex<Option<Endpoint>>,
    /// The sockets for dialling, made on first use, by the address that each is bound to.
    diallers: Mutex<BTreeMap<IpAddr, Endpoint>>,
    /// Set once a dial has found that the runtime cannot do I/O. Finding that out prints a panic's
    /// message, so it is not repeated for each attempt.
    no_io: OnceLock<RuntimeError>,
    handshakes: tokio::sync::Mutex<JoinSet<Option<Pipe>>>,
}

impl Quic {
    pub(crate) async fn new(identity: &Identity, listen: Option<&str>) -> Result<Self, Error> {
        let mut hosts = Vec::new();
        let mut listener = None;
        if let Some(host) = listen {
            let failed = |source| ListenError { host: host.to_owned(), source };
            let socket = bind(host).await.map_err(failed)?;
            let (config, server) = listener_config(identity);
            let start =
                || Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime));
            let endpoint = with_io(start)?.map_err(failed)?;
            hosts = reachable(endpoint.local_addr().map_err(failed)?);
            listener = Some(endpoint);
        }
        Ok(Self {
            identity: identity.clone(),
            hosts,
            listener: Mutex::new(listener),
            diallers: Mutex::default(),
            no_io: OnceLock::new(),
            handshakes: tokio::sync::Mutex::default(),
        })
    }

    /// A peer on loopback is dialled from loopback, so that no other socket is opened for it.
    fn dialler(&self, to: IpAddr) -> io::Result<Endpoint> {
        let from: IpAddr = match (to.is_ipv4(), to.is_loopback()) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut diallers = lock(&self.diallers);
        if let Some(endpoint) = diallers.get(&from) {
            return Ok(endpoint.clone());
        }
        if let Some(&lack) = self.no_io.get() {
            return Err(io::Error::other(lack));
        }
        let endpoint = with_io(|| Endpoint::client((from, 0).into()))
            .map_err(|lack| io::Error::other(*self.no_io.get_or_init(|| lack)))??;
        diallers.insert(from, endpoint.clone());
        Ok(endpoint)
    }

    /// Tries every address of the host at once, and keeps the first that answers.
    async fn connect(&self, address: &Address) -> Result<Pipe, LinkError> {
        let (peer, host) = (address.id(), address.host());
        let failed = |kind, why: &dyn ToString| {
            LinkError::new(Some(peer), kind, format!("{host}: {}", why.to_string()))
        };
        let unreachable = |why: &dyn ToString| failed(LinkErrorKind::Unreachable, why);
        let crypto = QuicClientConfig::try_from(tls::client(&self.identity, Some(peer)));
        let mut config =
            quinn::ClientConfig::new(Arc::new(crypto.expect("ring has QUIC's initial cipher")));
        config.transport_config(transport());

        let mut attempts = JoinSet::new();
        let mut failure = unreachable(&"the name has no address");
        for to in
            tokio::net::lookup_host(host).await.map_err(|error| unreachable(&error))?.take(RESOLVED)
        {
            let connect = |from: Endpoint| {
                from.connect_with(config.clone(), to, tls::SERVER_NAME).map_err(io::Error::other)
            };
            match self.dialler(to.ip()).and_then(connect) {
                Ok(connecting) => drop(attempts.spawn(connecting)),
                Err(error) => failure = unreachable(&error),
            }
        }
        while let Some(Ok(attempt)) = attempts.join_next().await {
            let opened = async { attempt?.open_bi().await };
            failure = match opened.await {
                Ok((writer, reader)) => {
                    return Ok(Pipe { peer, reader: Box::new(reader), writer: Box::new(writer) });
                }
                Err(ConnectionError::TransportError(error)) if is_tls_alert(error.code) => {
                    failed(LinkErrorKind::WrongIdentity, &"it has another key")
                }
                Err(ConnectionError::ConnectionClosed(close))
                    if close.error_code == TransportErrorCode::CONNECTION_REFUSED =>
                {
                    unreachable(&"it is stopping, or at its limit of handshakes in progress")
                }
                Err(error) => unreachable(&error),
            };
        }
        Err(failure)
    }

    async fn next_pipe(&self) -> Option<Pipe> {
        let listener = lock(&self.listener).clone()?;
        let mut handshakes = self.handshakes.lock().await;
        let me = self.identity.id();
        loop {
            tokio::select! {
                biased;
                Some(done) = handshakes.join_next() => {
                    if let Some(pipe) = done.ok().flatten().filter(|pipe| pipe.peer != me) {
                        return Some(pipe);
                    }
                }
                incoming = listener.accept() => match incoming? {
                    incoming if handshakes.len() >= HANDSHAKES => incoming.refuse(),
                    incoming if handshakes.len() >= HANDSHAKES / 2 && !incoming.remote_address_validated() => {
                        let _ = incoming.retry();
                    }
                    incoming => {
                        let handshake = async { accepted(incoming.await.ok()?).await };
                        handshakes.spawn(async { timeout(HANDSHAKE, handshake).await.ok()? });
                    }
                },
            }
        }
    }
}

impl Transport for Quic {
    fn hosts(&self) -> Vec<String> {
        self.hosts.clone()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> Pending<'a, Result<Pipe, LinkError>> {
        Box::pin(self.connect(address))
    }

    fn accept(&self) -> Pending<'_, Option<Pipe>> {
        Box::pin(self.next_pipe())
    }

    fn close(&self) -> Pending<'_, ()> {
        let listener = lock(&self.listener).take();
        let diallers = std::mem::take(&mut *lock(&self.diallers));
        Box::pin(async move {
            self.handshakes.lock().await.shutdown().await;
            for endpoint in listener.iter().chain(diallers.values()) {
                endpoint.close(VarInt::from_u32(0), b"");
            }
            let Some(listener) = listener else { return };
            let Ok(port) = listener.local_addr() else { return };
            listener.wait_idle().await;
            drop(listener);
            // quinn's own task holds the socket, and lets go of it a moment later.
            while UdpSocket::bind(port).is_err() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
    }
}

async fn accepted(connection: Connection) -> Option<Pipe> {
    let keys = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    let peer = tls::identity_of(keys.first()?)?;
    let (writer, reader) = connection.accept_bi().await.ok()?;
    Some(Pipe { peer, reader: Box::new(reader), writer: Box::new(writer) })
}

async fn bind(host: &str) -> io::Result<UdpSocket> {
    let resolved: Vec<SocketAddr> = tokio::net::lookup_host(host).await?.collect();
    UdpSocket::bind(
        resolved.iter().find(|at| at.is_ipv4()).map_or(&resolved[..], std::slice::from_ref),
    )
}

/// The keys of stateless resets and of connection ids come from the identity. So a node that was
/// killed and restarted knows its old connections' packets, and tells their senders at once.
fn listener_config(identity: &Identity) -> (EndpointConfig, quinn::ServerConfig) {
    let mut endpoint =
        EndpointConfig::new(Arc::new(ResetKey(identity.0.derive("kinlog 1 quic stateless reset"))));
    let ids = identity.0.derive("kinlog 1 quic connection ids");
    let ids = u64::from_be_bytes(*ids.first_chunk().expect("32 bytes hold 8"));
    endpoint.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(ids)));
    endpoint.min_reset_interval(Duration::from_millis(1));
    let crypto =
        QuicServerConfig::try_from(tls::server(identity)).expect("ring has QUIC's initial cipher");
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    server
        .transport_config(transport())
        .max_incoming(4 * HANDSHAKES)
        .incoming_buffer_size(64 << 10);
    (endpoint, server)
}

/// The sync protocol has its own heartbeats and window, so QUIC's timeout is only a backstop.
fn transport() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(1_u8.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .initial_rtt(Duration::from_millis(100))
        .max_idle_timeout(Some(VarInt::from_u32(20_000).into()));
    Arc::new(config)
}

/// A wildcard cannot be dialled, so it stands for the machine's own addresses, loopback last.
fn reachable(bound: SocketAddr) -> Vec<String> {
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|at| !at.is_link_local() && (bound.is_ipv6() || at.ip().is_ipv4()));
    interfaces.sort_by_key(|at| (at.is_loopback(), at.ip().is_ipv6()));
    interfaces.iter().map(|at| SocketAddr::new(at.ip(), bound.port()).to_string()).collect()
}

fn is_tls_alert(code: TransportErrorCode) -> bool {
    (0x100..0x200).contains(&u64::from(code))
}

struct ResetKey(Zeroizing<[u8; 32]>);

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(blake3::keyed_hash(&self.0, data).as_bytes());
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (blake3::keyed_hash(&self.0, data) == *signature).then_some(()).ok_or(CryptoError)
    }
}
