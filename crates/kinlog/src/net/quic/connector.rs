//! Makes outgoing connections.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use quinn::{
    ClientConfig, Connecting, Connection, ConnectionError, ConnectionId, TransportErrorCode, VarInt,
};
use rand::RngExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::config::{self, INITIAL_RTT};
use super::port::Port;
use super::socket::Abandoned;
use crate::net::tls;
use crate::net::transport::{HANDSHAKE, Pipe};
use crate::runtime::{RuntimeError, lock, with_io};
use crate::types::{Address, Identity, LinkError, LinkErrorKind, LinkFailure};

/// An ordinary dial, which repeats its first packet after 0.3, 0.9, 2.1 and 4.5 s.
pub(super) const DIAL: Timing = Timing { initial_rtt: INITIAL_RTT, wait: HANDSHAKE };
/// QUIC repeats a packet after three times the assumed round trip, so a probe sends only one.
pub(super) const PROBE: Timing =
    Timing { initial_rtt: Duration::from_secs(3), wait: Duration::from_secs(8) };
/// How many of a host name's addresses are tried.
const RESOLVED: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    initial_rtt: Duration,
    wait: Duration,
}

pub(super) struct Connector {
    identity: Identity,
    /// The sockets for dialling, made on first use, by the address that each is bound to.
    ports: Mutex<BTreeMap<IpAddr, Port>>,
    /// Set once a dial has found that the runtime cannot do I/O. Finding that out prints a panic's
    /// message, so it is not repeated for each attempt.
    no_io: OnceLock<RuntimeError>,
}

/// A handshake with one address.
struct Attempt {
    connecting: Connecting,
    first_id: ConnectionId,
    abandoned: Arc<Abandoned>,
}

impl Connector {
    pub(super) fn new(identity: &Identity) -> Self {
        Self { identity: identity.clone(), ports: Mutex::default(), no_io: OnceLock::new() }
    }

    /// Tries every address of the host at once, and keeps the first at which the right identity answers.
    ///
    /// If there is none, it reports what says most: a wrong identity, then any other answer, then silence,
    /// and last an address that this machine cannot send to.
    pub(super) async fn connect(
        &self,
        address: &Address,
        resolved: &[SocketAddr],
        timing: Timing,
    ) -> Result<Pipe, LinkError> {
        let (peer, host) = (address.id(), address.host());
        let deadline = Instant::now() + timing.wait;
        let config = config::client(&self.identity, peer, timing.initial_rtt);
        let mut attempts = JoinSet::new();
        let mut unsent = None;
        for &to in resolved.iter().take(RESOLVED) {
            match self.start(to, config.clone()) {
                Ok(attempt) => drop(attempts.spawn(attempt.finish())),
                Err(error) => unsent = Some((LinkErrorKind::Unreachable, error.to_string())),
            }
        }
        let mut failure = unsent.filter(|_| attempts.is_empty());
        while let Ok(Some(Ok(attempt))) = timeout_at(deadline, attempts.join_next()).await {
            match timeout_at(deadline, async { attempt?.open_bi().await }).await {
                Ok(Ok((writer, reader))) => {
                    return Ok(Pipe { peer, reader: Box::new(reader), writer: Box::new(writer) });
                }
                Ok(Err(error)) if !matches!(failure, Some((LinkErrorKind::WrongIdentity, _))) => {
                    failure = Some(explain(&error));
                }
                _ => {}
            }
        }
        let silence = || LinkFailure::NoAnswer { host: host.into(), waited: timing.wait };
        Err(match failure {
            Some((kind, why)) => LinkError::new(Some(peer), kind, format!("{host}: {why}")),
            None => LinkError::failed(Some(peer), silence()),
        })
    }

    /// Moves every connection to a new socket, with a new port and new connection ids.
    pub(super) async fn rebind(&self) {
        for (ip, port) in self.ports() {
            port.rebind((ip, 0).into()).await;
        }
    }

    pub(super) fn close(&self) {
        for port in std::mem::take(&mut *lock(&self.ports)).into_values() {
            port.endpoint.close(VarInt::from_u32(0), b"");
        }
    }

    pub(super) fn ports(&self) -> BTreeMap<IpAddr, Port> {
        lock(&self.ports).clone()
    }

    fn start(&self, mut to: SocketAddr, mut config: ClientConfig) -> io::Result<Attempt> {
        to.set_ip(to.ip().to_canonical());
        let port = self.port_for(to.ip())?;
        let first_id = ConnectionId::new(&rand::rng().random::<[u8; 20]>());
        config.initial_dst_cid_provider(Arc::new(move || first_id));
        let connecting =
            port.endpoint.connect_with(config, to, tls::SERVER_NAME).map_err(io::Error::other)?;
        Ok(Attempt { connecting, first_id, abandoned: port.abandoned })
    }

    /// A peer on loopback is dialled from loopback, so that no other socket is opened for it.
    fn port_for(&self, to: IpAddr) -> io::Result<Port> {
        let from: IpAddr = match (to.is_ipv4(), to.is_loopback()) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut ports = lock(&self.ports);
        if let Some(port) = ports.get(&from) {
            return Ok(port.clone());
        }
        if let Some(&lack) = self.no_io.get() {
            return Err(io::Error::other(lack));
        }
        let port = with_io(|| Port::open((from, 0).into(), config::dialling(), None))
            .map_err(|lack| io::Error::other(*self.no_io.get_or_init(|| lack)))??;
        ports.insert(from, port.clone());
        Ok(port)
    }
}

impl Attempt {
    async fn finish(mut self) -> Result<Connection, ConnectionError> {
        (&mut self.connecting).await
    }
}

/// This runs before `connecting` is dropped, which is when quinn says goodbye.
impl Drop for Attempt {
    fn drop(&mut self) {
        self.abandoned.add(self.first_id);
    }
}

fn explain(error: &ConnectionError) -> (LinkErrorKind, String) {
    let is_tls_alert = |code: TransportErrorCode| (0x100..0x200).contains(&u64::from(code));
    match error {
        ConnectionError::TransportError(error) if is_tls_alert(error.code) => {
            (LinkErrorKind::WrongIdentity, "it has another key".into())
        }
        ConnectionError::ConnectionClosed(close)
            if close.error_code == TransportErrorCode::CONNECTION_REFUSED =>
        {
            let why = "it is stopping, or at its limit of handshakes in progress";
            (LinkErrorKind::Unreachable, why.into())
        }
        _ => (LinkErrorKind::Unreachable, error.to_string()),
    }
}
