//! Makes one transport of all that a node has, and checks what they hand it.
//!
//! `ID@HOST:PORT` always means the built-in transport, so a node with others still reaches every node
//! that has only that one. Any other address goes to the first added transport that can dial it.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use kinlog_core::IdentityId;

use super::transport::{Pipe, Transport};
use crate::runtime::{BoxFuture, lock};
use crate::types::{Address, LinkError, LinkErrorKind};

/// A call to `accept`, which gives its transport back with the pipe.
type Accepting = BoxFuture<'static, Option<(Pipe, Arc<dyn Transport>)>>;

pub(crate) struct Router {
    me: IdentityId,
    built_in: Option<Arc<dyn Transport>>,
    added: Vec<Arc<dyn Transport>>,
    /// These are kept between calls, so that one transport's pipe does not cancel another's handshake.
    accepting: Mutex<Vec<Accepting>>,
}

impl Router {
    pub(crate) fn new(
        me: IdentityId,
        built_in: Option<Arc<dyn Transport>>,
        added: Vec<Arc<dyn Transport>>,
    ) -> Self {
        let accepting = added.iter().chain(&built_in).cloned().map(accept_from).collect();
        Self { me, built_in, added, accepting: Mutex::new(accepting) }
    }

    /// The hosts of the added transports alone.
    pub(crate) fn added_hosts(&self) -> Vec<String> {
        self.hosts_of(self.added.iter())
    }

    /// The added ones come first. A token drops its last hosts if it is short of room, and they are the
    /// ones that work from behind a NAT.
    fn all(&self) -> impl Iterator<Item = &Arc<dyn Transport>> {
        self.added.iter().chain(&self.built_in)
    }

    fn hosts_of<'a>(&self, from: impl Iterator<Item = &'a Arc<dyn Transport>>) -> Vec<String> {
        let mut hosts = Vec::new();
        for host in from.flat_map(|transport| transport.hosts()) {
            match Address::new(self.me, &host) {
                Ok(_) if hosts.contains(&host) => {}
                Ok(_) => hosts.push(host),
                Err(error) => tracing::warn!(?host, %error, "a transport's host is left out"),
            }
        }
        hosts
    }

    fn route(&self, address: &Address) -> Option<&Arc<dyn Transport>> {
        let built_in = self.built_in.as_ref().filter(|_| address.is_host_and_port());
        built_in.or_else(|| self.added.iter().find(|transport| transport.can_dial(address)))
    }

    /// Dials or probes, and makes sure that the pipe leads to the peer that was meant.
    async fn reach<'a>(
        &'a self,
        address: &'a Address,
        call: impl FnOnce(&'a dyn Transport) -> BoxFuture<'a, Result<Pipe, LinkError>>,
    ) -> Result<Pipe, LinkError> {
        let failed = |kind, why: &str| LinkError::new(Some(address.id()), kind, why);
        let Some(transport) = self.route(address) else {
            return Err(failed(LinkErrorKind::Unreachable, &no_route(address)));
        };
        match call(&**transport).await? {
            pipe if pipe.peer == self.me => {
                Err(failed(LinkErrorKind::WrongIdentity, "it has this node's own key"))
            }
            pipe if pipe.peer != address.id() => {
                Err(failed(LinkErrorKind::WrongIdentity, "it has another key"))
            }
            pipe => Ok(pipe),
        }
    }

    /// A transport that has yielded a pipe goes to the back, so that a busy one starves no other.
    fn poll_accept(&self, context: &mut Context<'_>) -> Poll<Option<Pipe>> {
        let mut accepting = lock(&self.accepting);
        let mut at = 0;
        while let Some(call) = accepting.get_mut(at) {
            let Poll::Ready(accepted) = call.as_mut().poll(context) else {
                at += 1;
                continue;
            };
            drop(accepting.remove(at));
            if let Some((pipe, transport)) = accepted {
                accepting.push(accept_from(transport));
                return Poll::Ready(Some(pipe));
            }
        }
        if accepting.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }
}

impl Transport for Router {
    fn hosts(&self) -> Vec<String> {
        self.hosts_of(self.all())
    }

    fn can_dial(&self, address: &Address) -> bool {
        self.route(address).is_some()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(self.reach(address, |transport| transport.dial(address)))
    }

    fn probe<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(self.reach(address, |transport| transport.probe(address)))
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async {
            loop {
                let pipe = poll_fn(|context| self.poll_accept(context)).await?;
                if pipe.peer != self.me {
                    return Some(pipe);
                }
                tokio::task::yield_now().await;
            }
        })
    }

    fn network_changed(&self) -> BoxFuture<'_, ()> {
        all_of(self.all().map(|transport| transport.network_changed()).collect())
    }

    fn hosts_changed(&self) -> BoxFuture<'_, ()> {
        let mut changes: Vec<_> = self.all().map(|transport| transport.hosts_changed()).collect();
        Box::pin(poll_fn(move |context| {
            let changed = changes.iter_mut().any(|change| change.as_mut().poll(context).is_ready());
            if changed { Poll::Ready(()) } else { Poll::Pending }
        }))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        // A call to `accept` may hold a lock that its transport needs in order to close.
        lock(&self.accepting).clear();
        all_of(self.all().map(|transport| transport.close()).collect())
    }
}

fn accept_from(transport: Arc<dyn Transport>) -> Accepting {
    Box::pin(async move { Some((transport.accept().await?, transport)) })
}

/// Runs the calls side by side, so that a slow one does not use up the others' time.
fn all_of(mut calls: Vec<BoxFuture<'_, ()>>) -> BoxFuture<'_, ()> {
    Box::pin(poll_fn(move |context| {
        calls.retain_mut(|call| call.as_mut().poll(context).is_pending());
        if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }))
}

fn no_route(address: &Address) -> String {
    let what = match address.host() {
        _ if address.is_host_and_port() => {
            return "kinlog was built without its `quic` feature".to_owned();
        }
        "" => "an id alone",
        host => host,
    };
    format!(
        "no transport of this node dials {what}: turn one on, such as iroh, or use ID@HOST:PORT"
    )
}
