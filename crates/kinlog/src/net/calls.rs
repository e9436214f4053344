//! The calls by which a node meets its peers.

use std::sync::Arc;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::{CloseReason, Ending, LinkId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Changes, Net, tls};
use crate::engine::Engine;
use crate::{Address, Connection, Dial, Error, LinkError, LinkErrorKind, Node, Retry, Synced};

/// A caller stops waiting for a peer that is alive but moves nothing for this long.
pub(super) const STALL: Duration = Duration::from_secs(30);
/// How often a visit starts again because its link has closed or been replaced.
pub(super) const TRIES: usize = 3;

impl Node {
    /// Where others can reach this node: the addresses that it advertises, else those that it
    /// listens on.
    pub fn addresses(&self) -> Vec<Address> {
        self.handle()
            .net
            .hosts
            .iter()
            .filter_map(|host| Address::new(self.id(), host).ok())
            .collect()
    }

    /// Keeps a link to a peer from now on, also after a restart, and syncs every shared group on it.
    ///
    /// It returns once the address is durable, and does not wait for the peer: [`Dial::linked`] does.
    pub async fn connect(&self, address: Address) -> Result<Dial, Error> {
        self.connect_with(address, Retry::forever()).await
    }

    /// As [`Node::connect`], with another policy. A bounded one ends with [`Dial::gave_up`], and its
    /// address is not remembered.
    pub async fn connect_with(&self, address: Address, retry: Retry) -> Result<Dial, Error> {
        address.check_not(self.id())?;
        let net = self.handle().net.clone();
        // It is a task, so that a caller who stops waiting leaves no address without its dialler.
        let started = tokio::spawn(async move {
            if !retry.is_bounded() {
                let address = address.clone();
                net.handle.ask(move |engine| engine.remember_address(&address)).await?;
            }
            let ticket =
                net.handle.ask(move |engine| Ok(engine.start_dial(address.clone()))).await?;
            Ok(net.spawn_dialler(ticket, retry))
        });
        started.await.unwrap_or(Err(Error::Closed))
    }

    /// Stops dialling a peer, ends the link to it and forgets its address. Says whether there was
    /// an address. The peer may still dial this node.
    pub async fn disconnect(&self, peer: IdentityId) -> Result<bool, Error> {
        self.handle().ask(move |engine| engine.disconnect(peer)).await
    }

    /// The addresses that this node remembers, and dials whenever it starts.
    pub async fn remembered(&self) -> Result<Vec<Address>, Error> {
        self.handle().ask(|engine| engine.remembered()).await
    }

    /// Every peer that is linked, or being dialled.
    pub async fn connections(&self) -> Result<Vec<Connection>, Error> {
        self.handle().ask(|engine| engine.connections()).await
    }

    /// The changes in connections and presence from now on.
    pub async fn changes(&self) -> Result<Changes, Error> {
        self.handle().ask(|engine| Ok(Changes(engine.changes()))).await
    }

    /// Exchanges entries with a peer once. When it returns, each side durably holds all that it will
    /// take of what the other held at the start.
    pub async fn sync(&self, address: &Address) -> Result<Synced, Error> {
        address.check_not(self.id())?;
        let mut visit = Visit::new(&self.handle().net, address.id(), vec![address.clone()]);
        visit.round().await
    }

    /// Syncs with whoever is at the other end of a stream, who must make the same call, until either
    /// side stops. Both prove their identity, and everything is encrypted. A peer that is in no group
    /// here is held to the limits on strangers, so the stream may come from anyone.
    ///
    /// The stream carries nothing else. An application's own data needs another, and proves nothing by
    /// coming from the same host: encrypt it under [`Group::write_key`](crate::Group::write_key).
    ///
    /// It succeeds if the link ended with a goodbye. Dropping the future ends the link.
    pub async fn sync_over<S>(&self, stream: S) -> Result<Synced, Error>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let net = &self.handle().net;
        let toss = net.handle.ask(|engine| Ok(engine.random())).await?;
        let pipe = tls::secure(Box::pin(stream), &net.handle.identity, toss).await?;
        let peer = pipe.peer;
        let (ending, taken) = net.run_link(net.next_link(), pipe, None, None).await;
        match ending {
            Ending::Ours(CloseReason::Finished | CloseReason::Duplicate)
            | Ending::Theirs(CloseReason::Finished | CloseReason::Duplicate) => {
                Ok(Synced { peer, taken })
            }
            ending => Err(LinkError::ended(peer, ending).into()),
        }
    }
}

/// Some business with one peer, on the link that there is, or on one made for it and then closed.
pub(super) struct Visit {
    net: Arc<Net>,
    peer: IdentityId,
    addresses: Vec<Address>,
    /// The link that the visit made, and the address that answered.
    pub(super) made: Option<(LinkId, Address)>,
    /// The entries that had been taken on the link before the visit.
    taken_before: u64,
}

impl Visit {
    pub(super) fn new(net: &Arc<Net>, peer: IdentityId, addresses: Vec<Address>) -> Self {
        Self { net: net.clone(), peer, addresses, made: None, taken_before: 0 }
    }

    /// Makes sure that there is a link, trying all addresses at once.
    pub(super) async fn reach(&mut self) -> Result<(), Error> {
        if let Some((taken, _)) = self.traffic().await? {
            self.taken_before = if self.made.is_some() { 0 } else { taken };
            return Ok(());
        }
        let mut attempts = JoinSet::new();
        for address in self.addresses.clone() {
            let net = self.net.clone();
            attempts.spawn(async move {
                net.attempt(&address).await.map(|link| link.map(|id| (id, address)))
            });
        }
        let mut failure = None;
        while let Some(attempt) = attempts.join_next().await {
            match attempt.map_err(|_| Error::Closed)? {
                Ok(made) => {
                    (self.made, self.taken_before) = (made, 0);
                    return Ok(());
                }
                Err(error) if failure.is_none() || error.is_refusal() => failure = Some(error),
                Err(_) => {}
            }
        }
        Err(failure
            .unwrap_or(LinkError::new(
                Some(self.peer),
                LinkErrorKind::Unreachable,
                "it has no known address",
            ))
            .into())
    }

    /// Waits until each side has what the other holds now.
    pub(super) async fn round(&mut self) -> Result<Synced, Error> {
        let peer = self.peer;
        for _ in 0..TRIES {
            self.reach().await?;
            let Some(mut end) =
                self.net.handle.ask(move |engine| Ok(engine.start_round(peer))).await?
            else {
                continue;
            };
            let mut traffic = self.traffic().await?;
            let ended = loop {
                match timeout(STALL, &mut end).await {
                    Ok(ended) => break ended,
                    Err(_) if std::mem::replace(&mut traffic, self.traffic().await?) != traffic => {
                    }
                    Err(_) => return Err(self.lost("it has moved nothing for 30 s")),
                }
            };
            if let Ok(taken) = ended {
                return Ok(Synced { peer, taken: taken.saturating_sub(self.taken_before) });
            }
        }
        Err(self.lost("the link kept closing before the exchange was over"))
    }

    pub(super) fn lost(&self, why: &str) -> Error {
        LinkError::new(Some(self.peer), LinkErrorKind::Lost, why).into()
    }

    async fn traffic(&self) -> Result<Option<(u64, u64)>, Error> {
        let peer = self.peer;
        self.net.handle.ask(move |engine| Ok(engine.traffic(peer))).await
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let (handle, peer) = (self.net.handle.clone(), self.peer);
        if let (Some((id, _)), Ok(runtime)) =
            (self.made.take(), tokio::runtime::Handle::try_current())
        {
            let close = move |engine: &mut Engine| {
                if !engine.is_dialled(peer) {
                    engine.close_link(id, Ending::Ours(CloseReason::Finished));
                }
            };
            runtime.spawn(async move { handle.note(close).await });
        }
    }
}
