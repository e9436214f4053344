//! Opens one link, from either end. A link is one connection with one stream, which the dialler opens.

use std::error::Error;
use std::time::Duration;

use futures_util::StreamExt;
use iroh::endpoint::{
    ConnectOptions, ConnectWithOptsError, ConnectingError, Connection, ConnectionError,
    TransportErrorCode,
};
use iroh::{Endpoint, EndpointAddr, RelayUrl, TransportAddr};
use kinlog::{Address, IdentityId, LinkError, LinkErrorKind, Pipe};
use tokio::time::timeout;

use crate::{hosts, ids};

/// The name of kinlog's protocol on an iroh endpoint. The peers agree on its version inside the stream.
pub const ALPN: &[u8] = b"kinlog";

/// How long a peer has in which to prove its identity, and again to open its stream.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(5);
/// iroh resolves and connects to a peer's relay as part of the handshake, so that takes longer.
pub(crate) const RELAYED_HANDSHAKE: Duration = Duration::from_secs(10);
/// Incoming handshakes in progress.
pub(crate) const HANDSHAKES: usize = 256;
/// How long an endpoint's lookup services may take to find a peer.
const LOOKUP: Duration = Duration::from_secs(10);
/// The TLS alert by which a server says that it does not speak the protocol.
const NO_APPLICATION_PROTOCOL: u8 = 120;

/// Dials an address. An id alone is sought at `own_relays`, and by the endpoint's lookup services.
pub(crate) async fn dial(
    endpoint: &Endpoint,
    address: &Address,
    own_relays: Vec<RelayUrl>,
) -> Result<Pipe, LinkError> {
    let peer = address.id();
    let failed = |kind, why: &str| match address.host() {
        "" => LinkError::new(Some(peer), kind, why),
        host => LinkError::new(Some(peer), kind, format!("{host}: {why}")),
    };
    let unreachable = |why: &str| failed(LinkErrorKind::Unreachable, why);
    let id = ids::endpoint_id(peer).ok_or_else(|| unreachable("its id is not a public key"))?;
    let places = match address.host() {
        "" => own_relays.into_iter().map(TransportAddr::Relay).collect(),
        host => vec![hosts::parse(host).map_err(unreachable)?],
    };
    let is_direct = matches!(places[..], [TransportAddr::Ip(_)]);
    let to = EndpointAddr::from_parts(id, places);

    let lookup = endpoint.connect_with_opts(to, ALPN, ConnectOptions::new());
    let connecting = match timeout(LOOKUP, lookup).await {
        Ok(Ok(connecting)) => connecting,
        Ok(Err(ConnectWithOptsError::NoAddress { .. })) | Err(_) => {
            return Err(unreachable(
                "no relay or lookup service of this node finds it by its id alone: name its relay",
            ));
        }
        Ok(Err(error)) => return Err(unreachable(&with_causes(&error))),
    };
    let handshake = async {
        let connection = connecting.await?;
        let (writer, reader) = connection.open_bi().await?;
        Ok(Pipe::new(log_paths(&connection), reader, writer))
    };
    let limit = if is_direct { HANDSHAKE } else { RELAYED_HANDSHAKE };
    match timeout(limit, handshake).await {
        Ok(opened) => opened.map_err(|error| {
            let (kind, why) = explain(&error);
            failed(kind, &why)
        }),
        Err(_) if is_direct => Err(unreachable(&format!("no answer in {} s", limit.as_secs()))),
        Err(_) => Err(unreachable(&format!(
            "no answer in {} s, so it is not at the relay, or the relay is down or not trusted",
            limit.as_secs()
        ))),
    }
}

/// Waits for the stream of a peer that has dialled this node.
pub(crate) async fn accept(connection: Connection) -> Option<Pipe> {
    let (writer, reader) = timeout(HANDSHAKE, connection.accept_bi()).await.ok()?.ok()?;
    Some(Pipe::new(log_paths(&connection), reader, writer))
}

/// Logs, for as long as the connection lasts, whether it is direct or relayed. Returns its peer.
fn log_paths(connection: &Connection) -> IdentityId {
    let peer = ids::identity_id(connection.remote_id());
    let mut changes = connection.path_events();
    // A strong handle would keep the connection open after the node has dropped its stream.
    let connection = connection.weak_handle();
    tokio::spawn(async move {
        let mut logged = None;
        loop {
            let direct = connection.upgrade().and_then(|connection| {
                connection.paths().iter().find(|path| path.is_selected()).map(|path| path.is_ip())
            });
            match direct.filter(|_| direct != logged) {
                Some(true) => tracing::info!(%peer, "the path is direct"),
                Some(false) => tracing::info!(%peer, "the path goes through a relay"),
                None => {}
            }
            logged = direct.or(logged);
            if changes.next().await.is_none() {
                return;
            }
        }
    });
    peer
}

fn explain(error: &ConnectingError) -> (LinkErrorKind, String) {
    let ConnectingError::ConnectionError { source, .. } = error else {
        return (LinkErrorKind::Unreachable, with_causes(error));
    };
    match source {
        ConnectionError::TransportError(error) if is_tls_alert(error.code) => {
            (LinkErrorKind::WrongIdentity, "it has another key".to_owned())
        }
        ConnectionError::ConnectionClosed(close)
            if close.error_code == TransportErrorCode::crypto(NO_APPLICATION_PROTOCOL) =>
        {
            (LinkErrorKind::Unreachable, "its iroh endpoint does not accept kinlog".to_owned())
        }
        other => (LinkErrorKind::Unreachable, with_causes(other)),
    }
}

fn is_tls_alert(code: TransportErrorCode) -> bool {
    (0x100..0x200).contains(&u64::from(code))
}

/// iroh's errors leave their causes out of their own text.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
