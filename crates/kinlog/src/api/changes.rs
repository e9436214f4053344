//! Following the changes in connections and presence.

use tokio::sync::broadcast::{self, error::RecvError};

use crate::types::Change;

/// A live stream of changes, from [`Node::changes`](crate::Node::changes). A slow listener holds
/// up nobody.
#[derive(Debug)]
pub struct Changes(pub(super) broadcast::Receiver<Change>);

impl Changes {
    /// The next change, or nothing once the node has closed. Cancelling this loses none.
    pub async fn next(&mut self) -> Option<Change> {
        match self.0.recv().await {
            Ok(change) => Some(change),
            Err(RecvError::Lagged(_)) => Some(Change::Missed),
            Err(RecvError::Closed) => None,
        }
    }
}
