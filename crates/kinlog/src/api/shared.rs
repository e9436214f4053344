//! What a node's public handles share.

use std::fmt;

use kinlog_core::{Refusal, limits};

use crate::net::Network;
use crate::runtime::Handle;
use crate::types::{ArgumentError, Error};

/// A running node. Each handle that can make calls holds it in an `Arc`, and it stops when the last
/// of those is dropped.
pub(super) struct Shared {
    pub(super) handle: Handle,
    pub(super) network: Network,
    /// Whether the node dials the addresses that it remembers.
    pub(super) auto_dial: bool,
}

impl Drop for Shared {
    /// Frees the folder before it returns, so that the folder can be opened again at once.
    fn drop(&mut self) {
        self.handle.stop();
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
