//! The settings of QUIC's endpoints and connections.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig};
use rand::RngExt;
use zeroize::Zeroizing;

use super::ids::{ResetKey, TaggedIds};
use crate::host::system_rng;
use crate::net::tls;
use crate::types::Identity;

/// Incoming handshakes in progress. Past half of this a peer must first prove its address, so that
/// forged packets cannot use up the rest.
pub(super) const HANDSHAKES: usize = 256;
/// The round trip that is assumed until one has been measured.
pub(super) const INITIAL_RTT: Duration = Duration::from_millis(100);
/// The sync protocol has its own heartbeats, so QUIC sends none, and its timeout is only a backstop. It
/// outlasts two of the longest gaps between heartbeats.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// A path that has refused large packets is asked again after this long.
const MTU_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// With a step this large, quinn tries Ethernet's size, and otherwise stays at the 1,200 bytes that every
/// path carries. A finer search costs over 10 kB a link, to save about 1% in headers.
const MTU_STEP: u16 = 200;

/// The keys of stateless resets and of connection ids come from the identity. So a node that was
/// killed and restarted knows its old connections' packets, and tells their senders at once.
pub(super) fn listening(identity: &Identity) -> (EndpointConfig, ServerConfig) {
    let resets = identity.0.derive("kinlog 1 quic stateless reset");
    let ids = identity.0.derive("kinlog 1 quic connection id tag");
    let mut endpoint = endpoint(resets, ids);
    endpoint.min_reset_interval(Duration::from_millis(1));
    let crypto =
        QuicServerConfig::try_from(tls::server(identity)).expect("ring has QUIC's initial cipher");
    let mut server = ServerConfig::with_crypto(Arc::new(crypto));
    server
        .transport_config(transport(INITIAL_RTT))
        .max_incoming(4 * HANDSHAKES)
        .incoming_buffer_size(64 << 10);
    (endpoint, server)
}

/// A dialling socket's port does not outlive the process, so its keys need not either.
pub(super) fn dialling() -> EndpointConfig {
    let key = || Zeroizing::new(system_rng().random());
    endpoint(key(), key())
}

pub(super) fn client(identity: &Identity, peer: IdentityId, initial_rtt: Duration) -> ClientConfig {
    let crypto = QuicClientConfig::try_from(tls::client(identity, Some(peer)));
    let mut config = ClientConfig::new(Arc::new(crypto.expect("ring has QUIC's initial cipher")));
    config.transport_config(transport(initial_rtt));
    config
}

fn endpoint(resets: Zeroizing<[u8; 32]>, ids: Zeroizing<[u8; 32]>) -> EndpointConfig {
    let mut config = EndpointConfig::new(Arc::new(ResetKey(resets)));
    config.cid_generator(move || Box::new(TaggedIds(ids.clone())));
    config
}

fn transport(initial_rtt: Duration) -> Arc<TransportConfig> {
    let mut mtu = MtuDiscoveryConfig::default();
    mtu.interval(MTU_INTERVAL).minimum_change(MTU_STEP);
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(1_u8.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .initial_rtt(initial_rtt)
        .mtu_discovery_config(Some(mtu))
        .max_idle_timeout(Some(IDLE_TIMEOUT.try_into().expect("it is far below QUIC's limit")));
    Arc::new(config)
}
