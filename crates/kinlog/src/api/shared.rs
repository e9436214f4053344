//! What a node's public handles share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use kinlog_core::entry::Pool;
use kinlog_core::{GroupId, IdentityId, Refusal, limits};
use tokio::sync::{Mutex, RwLock};

use crate::engine::Engine;
use crate::engine::db::{GroupRef, loss};
use crate::net::{Network, Visit};
use crate::runtime::{BoxFuture, Handle, run_to_end};
use crate::types::{Address, ArgumentError, Error};

/// A running node. Each handle that can make calls holds it in an `Arc`, and it stops when the last
/// of those is dropped.
pub(super) struct Shared {
    pub(super) handle: Handle,
    pub(super) network: Network,
    /// Whether the node dials the addresses that it remembers.
    pub(super) auto_dial: bool,
    /// Each call that runs in a task of its own holds this for reading.
    detached_calls: Arc<RwLock<()>>,
    /// The engine has room for one rebuild at a time.
    pub(super) rebuilding: Mutex<()>,
}

impl Shared {
    pub(super) fn new(handle: Handle, network: Network, auto_dial: bool) -> Self {
        let (detached_calls, rebuilding) = Default::default();
        Self { handle, network, auto_dial, detached_calls, rebuilding }
    }

    /// As [`run_to_end`], for a call that [`Shared::close`] must not cut short either.
    pub(super) async fn detach<T: Send + 'static>(
        &self,
        call: BoxFuture<'static, Result<T, Error>>,
    ) -> Result<T, Error> {
        let running = self.detached_calls.clone().read_owned().await;
        let call = async move {
            let _running = running;
            call.await
        };
        run_to_end(Box::pin(call)).await
    }

    /// The groups of which this identity is a member or in which a `recovery_key` can sign, by name, and
    /// those of which it may be a member by entries that it has lost. A group that is gone altogether has
    /// its id for a name.
    pub(super) async fn own_groups(
        &self,
        recovery_key: Option<IdentityId>,
    ) -> Result<BTreeSet<(String, GroupId)>, Error> {
        let list = self.handle.ask(move |Engine { db, .. }| {
            let is_own = |group: &GroupRef<'_>| {
                group.is_member(&db.me())
                    || recovery_key.is_some_and(|key| group.is_recoverable_by(&key))
            };
            let mut lost = loss::incomplete(db);
            lost.retain(|&id| db.find(id).is_none_or(|group| !group.is_replica(&db.me())));
            let ids = db.groups().filter(is_own).map(|group| group.id()).chain(lost);
            let listed = ids.filter(|&id| db.find(id).is_none_or(|group| !group.is_account()));
            let name =
                |id: GroupId| db.find(id).map_or(id.to_string(), |group| group.name().into());
            Ok(listed.map(|id| (name(id), id)).collect())
        });
        list.await
    }

    /// One visit for each peer among some addresses, other than this node.
    pub(super) fn visits(&self, addresses: Vec<Address>) -> Vec<Visit> {
        let mut peers: BTreeMap<IdentityId, Vec<Address>> = BTreeMap::new();
        addresses
            .into_iter()
            .for_each(|address| peers.entry(address.id()).or_default().push(address));
        peers.remove(&self.handle.identity.id());
        peers.into_iter().map(|(peer, addresses)| self.network.visit(peer, addresses)).collect()
    }

    /// Lets the calls already made finish, and then stops the node.
    pub(super) async fn close(&self) {
        let _no_calls = self.detached_calls.write().await;
        self.handle.close().await;
        self.network.closed().await;
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.handle.stop_in_background();
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.handle.identity.id()).finish()
    }
}

/// Checks the name of a group, a contact or a consumer.
pub(super) fn check_name(name: &str) -> Result<(), Error> {
    if name.trim().is_empty() {
        return Err(ArgumentError::EmptyName.into());
    }
    Ok(Refusal::unless_within("bytes in a name", name.len(), limits::NAME_BYTES)?)
}

/// Checks the replicas of a pool, and puts them in order.
pub(super) fn pool_of(
    addresses: impl IntoIterator<Item = Address>,
    copies: u16,
) -> Result<Pool, Error> {
    let mut replicas: Vec<_> =
        addresses.into_iter().map(|address| (address.id(), address.host().to_owned())).collect();
    replicas.sort();
    replicas.dedup();
    if replicas.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(ArgumentError::ReplicaListedTwice.into());
    }
    if usize::from(copies) > replicas.len() || (copies == 0 && !replicas.is_empty()) {
        return Err(ArgumentError::Copies.into());
    }
    Ok(Pool { replicas, copies })
}
