//! The settings of an endpoint that this crate binds.

use std::net::SocketAddr;

use iroh::dns::DnsResolver;
use iroh::endpoint::{Builder, PortmapperConfig, presets};
use iroh::tls::CaTlsConfig;
use iroh::{Endpoint, NetReportConfig, RelayMap, RelayMode, RelayUrl};
use kinlog::{Address, Error, Identity, IdentityId};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{hosts, ids};

/// How to set up an endpoint.
///
/// The defaults contact nobody: there is no relay, lookup service or port mapping, and names are resolved
/// only by the system's nameservers.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) relay: Option<RelayUrl>,
    relay_roots: Vec<CertificateDer<'static>>,
    bind: Option<SocketAddr>,
    pub(crate) dial_only: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The relay at which this node waits for peers, and seeks those that it dials by id alone.
    ///
    /// Without one, the node can still dial a peer whose address names a relay, but can itself be reached
    /// only at its IP addresses.
    pub fn relay(self, url: &str) -> Result<Self, Error> {
        let relay = hosts::parse_relay(url).map_err(|why| Error::InvalidArgument(why.into()))?;
        // Peers must be able to read it back from a token.
        Address::new(IdentityId::from_bytes([0; 32]), hosts::of_relay(&relay))?;
        Ok(Self { relay: Some(relay), ..self })
    }

    /// Trusts these certificate authorities, in PEM, to vouch for relays. The public ones stay trusted.
    pub fn relay_ca(mut self, pem: &[u8]) -> Result<Self, Error> {
        let is_root =
            |root: &CertificateDer<'_>| rustls::RootCertStore::empty().add(root.clone()).is_ok();
        match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
            Ok(roots) if !roots.is_empty() && roots.iter().all(is_root) => {
                self.relay_roots.extend(roots);
                Ok(self)
            }
            _ => Err(Error::InvalidArgument(
                "expected certificates in PEM, each from `-----BEGIN CERTIFICATE-----`".to_owned(),
            )),
        }
    }

    /// Uses only this UDP address. By default it takes a free port on every interface.
    pub fn bind(self, address: SocketAddr) -> Self {
        Self { bind: Some(address), ..self }
    }

    /// Whether the node only dials. It then gives out no iroh address, accepts nobody, and opens no socket
    /// until it first dials an iroh address. This suits a program that runs briefly.
    pub fn dial_only(self, on: bool) -> Self {
        Self { dial_only: on, ..self }
    }

    /// Starts an endpoint with this identity's key and these settings, [`Options::dial_only`] apart. It is
    /// for an application that wants its own protocols too: see [`Iroh::shared`](crate::Iroh::shared).
    pub fn endpoint_builder(&self, identity: &Identity) -> Builder {
        // iroh's own resolver asks public nameservers whenever the system's fail.
        let resolver = DnsResolver::builder().with_system_defaults().disable_fallback().build();
        let mut reports = NetReportConfig::default();
        reports.captive_portal_check = false;
        let builder = Endpoint::builder(presets::Minimal)
            .secret_key(ids::secret_key(identity))
            .dns_resolver(resolver)
            // Another crate may have turned iroh's `portmapper` feature on.
            .portmapper_config(PortmapperConfig::Disabled)
            .net_report_config(reports)
            .ca_tls_config(CaTlsConfig::embedded().with_extra_roots(self.relay_roots.clone()))
            // Unlike `RelayMode::Disabled`, an empty map still lets it dial through a peer's relay.
            .relay_mode(RelayMode::Custom(RelayMap::from_iter(self.relay.clone())));
        match self.bind {
            Some(address) => {
                let bound = builder.clear_ip_transports().bind_addr(address);
                bound.expect("it is the only address, and has no prefix")
            }
            None => builder,
        }
    }
}
