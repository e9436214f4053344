//! What a node's public handles share.

use std::fmt;
use std::sync::Arc;

use kinlog_core::{Refusal, limits};
use tokio::sync::{Mutex, RwLock};

use crate::net::Network;
use crate::runtime::{Handle, Pending, run_to_end};
use crate::types::{ArgumentError, Error};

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
        call: Pending<'static, Result<T, Error>>,
    ) -> Result<T, Error> {
        let running = self.detached_calls.clone().read_owned().await;
        let call = async move {
            let _running = running;
            call.await
        };
        run_to_end(Box::pin(call)).await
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
