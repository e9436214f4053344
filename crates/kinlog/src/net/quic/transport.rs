//! Joins the listener, the connector and the resolver into a transport.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rand::seq::IteratorRandom;

use super::connector::{Connector, DIAL, PROBE};
use super::listener::Listener;
use super::resolver::Resolver;
use crate::net::transport::{Pipe, Transport};
use crate::runtime::{BoxFuture, lock};
use crate::types::{Address, Error, Identity, LinkError, LinkFailure};

pub(crate) struct Quic {
    pub(super) resolver: Resolver,
    pub(super) connector: Connector,
    listener: Mutex<Option<Arc<Listener>>>,
}

impl Quic {
    pub(crate) async fn new(identity: &Identity, listen: Option<&str>) -> Result<Self, Error> {
        let resolver = Resolver::system();
        let listener = match listen {
            Some(host) => Some(Arc::new(Listener::open(identity, host, &resolver).await?)),
            None => None,
        };
        Ok(Self { resolver, connector: Connector::new(identity), listener: Mutex::new(listener) })
    }

    pub(super) fn listener(&self) -> Option<Arc<Listener>> {
        lock(&self.listener).clone()
    }

    /// The lookup and the handshake each have a time limit of their own.
    async fn resolve(&self, address: &Address) -> Result<Vec<SocketAddr>, LinkError> {
        let failed = |why| LinkError::failed(Some(address.id()), LinkFailure::Unresolved(why));
        self.resolver.resolve(address.host()).await.map_err(failed)
    }
}

impl Transport for Quic {
    fn hosts(&self) -> Vec<String> {
        self.listener().map(|listener| listener.port.hosts()).unwrap_or_default()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(async {
            let resolved = self.resolve(address).await?;
            self.connector.connect(address, &resolved, DIAL).await
        })
    }

    fn probe<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(async {
            let chosen = one_of_each_family(&self.resolve(address).await?);
            self.connector.connect(address, &chosen, PROBE).await
        })
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.listener()?.accept().await })
    }

    fn network_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.resolver.network_changed();
            self.connector.rebind().await;
            if let Some(listener) = self.listener() {
                listener.rebind(&self.resolver).await;
            }
        })
    }

    fn hosts_changed(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match self.listener() {
                Some(listener) => listener.port.hosts_changed().await,
                None => std::future::pending().await,
            }
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        let listener = lock(&self.listener).take();
        Box::pin(async move {
            self.connector.close();
            if let Some(listener) = listener {
                listener.close().await;
            }
        })
    }
}

/// Picks an IPv4 and an IPv6 address at random, so that a probe costs no more for a name that has many.
/// It takes both families because either end often has only one that works.
fn one_of_each_family(resolved: &[SocketAddr]) -> Vec<SocketAddr> {
    let pick = |is_ipv4: bool| {
        let family = resolved.iter().filter(|to| to.ip().to_canonical().is_ipv4() == is_ipv4);
        family.copied().choose(&mut rand::rng())
    };
    [true, false].into_iter().filter_map(pick).collect()
}
