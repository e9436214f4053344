//! Turns iroh's addresses into the hosts of kinlog's, and back.
//!
//! A host is a relay's URL, `iroh://IP:PORT` for an endpoint that has no relay, or empty for an id alone.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use iroh::{Endpoint, RelayUrl, TransportAddr, Watcher};

/// How many of an endpoint's IP addresses are given out.
const DIRECT_HOSTS: usize = 4;
/// How long a new endpoint has in which to list the machine's interfaces.
const FIRST_HOSTS: Duration = Duration::from_secs(2);

/// Whether a host is meant for iroh. It may still be malformed.
pub(crate) fn is_ours(host: &str) -> bool {
    host.is_empty() || matches!(host.split_once("://"), Some(("http" | "https" | "iroh", _)))
}

/// Reads any host but the empty one.
pub(crate) fn parse(host: &str) -> Result<TransportAddr, &'static str> {
    match host.split_once("://") {
        Some(("iroh", place)) => match place.parse::<SocketAddr>() {
            Ok(at) if at.port() != 0 && !at.ip().is_unspecified() && !at.ip().is_multicast() => {
                Ok(TransportAddr::Ip(at))
            }
            _ => Err("`iroh://` must be followed by one machine's IP:PORT"),
        },
        _ => parse_relay(host).map(TransportAddr::Relay),
    }
}

pub(crate) fn parse_relay(url: &str) -> Result<RelayUrl, &'static str> {
    let is_http = matches!(url.split_once("://"), Some(("http" | "https", _)));
    let relay = url.parse().ok().filter(|_| is_http);
    relay.ok_or("a relay's URL is https://HOST or http://HOST, perhaps with a :PORT")
}

pub(crate) fn of_relay(relay: &RelayUrl) -> String {
    relay.as_str().trim_end_matches('/').to_owned()
}

/// With a relay the IP addresses are left out, since iroh exchanges those itself once a link is up.
pub(crate) fn of_endpoint(endpoint: &Endpoint) -> Vec<String> {
    let address = endpoint.addr();
    let mut hosts: Vec<_> = address.relay_urls().map(of_relay).collect();
    if hosts.is_empty() {
        hosts.extend(address.ip_addrs().take(DIRECT_HOSTS).map(|at| format!("iroh://{at}")));
    }
    if endpoint.address_lookup().is_ok_and(|lookup| !lookup.is_empty()) {
        hosts.push(String::new());
    }
    hosts
}

/// Remembers an endpoint's hosts, so that a change between two waits is not missed.
pub(crate) struct HostChanges(Mutex<Vec<String>>);

impl HostChanges {
    /// Waits briefly for the endpoint to have an address, so that a token can be made at once.
    pub(crate) async fn start(endpoint: &Endpoint) -> Self {
        let changes = Self(Mutex::default());
        let _ = tokio::time::timeout(FIRST_HOSTS, changes.next(endpoint)).await;
        changes
    }

    pub(crate) async fn next(&self, endpoint: &Endpoint) {
        let mut address = endpoint.watch_addr();
        while !self.update(of_endpoint(endpoint)) {
            if address.updated().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn update(&self, hosts: Vec<String>) -> bool {
        let mut known = self.0.lock().expect("nothing panics while it holds this");
        std::mem::replace(&mut *known, hosts) != *known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_is_read_back_from_its_host() {
        for url in ["https://relay.example", "http://[::1]:3340", "https://relay.example./a"] {
            let relay = parse_relay(url).unwrap();
            assert_eq!(of_relay(&relay), url);
            assert_eq!(parse(url), Ok(TransportAddr::Relay(relay)));
        }
    }

    #[test]
    fn malformed_hosts_are_errors() {
        let direct = ["name:9", "127.0.0.1", "127.0.0.1:0", "0.0.0.0:9", "224.0.0.1:9"];
        let relays = ["https://[", "http://a:99999", "https://%"].map(String::from);
        for host in direct.map(|place| format!("iroh://{place}")).iter().chain(&relays) {
            assert!(is_ours(host) && parse(host).is_err(), "{host}");
        }
        assert!(!is_ours("tcp://127.0.0.1:9") && !is_ours("127.0.0.1:9"));
    }
}
