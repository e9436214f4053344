//! Following the dialling of one peer.

use tokio::sync::watch;

use crate::runtime::{DialStatus, Dialling};
use crate::types::{Address, Error, LinkError, LinkFailure};

/// The dialling of one peer, from [`Node::connect`](crate::Node::connect). It goes on if this is
/// dropped.
#[derive(Clone)]
pub struct Dial {
    address: Address,
    status: watch::Receiver<DialStatus>,
}

impl Dial {
    pub(super) fn new(dialling: Dialling) -> Self {
        Self { address: dialling.ticket.address, status: dialling.status }
    }

    /// Waits until there is a link to the peer. Fails, and says why, if the dialling stops first.
    pub async fn linked(&self) -> Result<(), Error> {
        self.wait(|status| status.linked).await
    }

    /// Waits until the dialling stops, and says why: it gave up, was called off, or the node closed.
    pub async fn gave_up(&self) -> Error {
        self.wait(|_| false).await.expect_err("it ends only when the dialling does")
    }

    async fn wait(&self, done: fn(&DialStatus) -> bool) -> Result<(), Error> {
        let mut status = self.status.clone();
        match status.wait_for(|status| done(status) || status.gave_up.is_some()).await {
            Ok(status) if done(&status) => Ok(()),
            Ok(status) => Err(status.gave_up.clone().map_or(Error::Closed, Error::Link)),
            Err(_) => {
                Err(LinkError::failed(Some(self.address.id()), LinkFailure::CalledOff).into())
            }
        }
    }
}

impl std::fmt::Debug for Dial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Dial").field(&self.address).finish()
    }
}
