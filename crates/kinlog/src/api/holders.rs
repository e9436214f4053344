//! Following which peers hold a message.

use std::sync::Arc;

use kinlog_core::{GroupId, IdentityId, MessageId};
use tokio::sync::watch;

use super::shared::Shared;
use crate::engine::acks;
use crate::types::Error;

/// The other peers that hold one message, followed as they change. It comes from
/// [`Group::holders`](crate::Group::holders).
#[derive(Debug)]
pub struct Holders {
    node: Arc<Shared>,
    group: GroupId,
    message: MessageId,
    peers: Vec<IdentityId>,
    acks: watch::Receiver<()>,
}

impl Holders {
    /// The peers that held it when this last looked.
    pub fn peers(&self) -> &[IdentityId] {
        &self.peers
    }

    /// Waits until those have changed. A peer drops out if it is excluded, or restored from a backup.
    pub async fn changed(&mut self) -> Result<&[IdentityId], Error> {
        let (group, message) = (self.group, self.message);
        loop {
            self.acks.mark_unchanged();
            let look = self
                .node
                .handle
                .ask(move |engine| acks::holders(&engine.db, &engine.peers, group, message));
            let peers = look.await?;
            if peers != self.peers {
                self.peers = peers;
                return Ok(&self.peers);
            }
            // If the node has stopped, the next look says why.
            let _ = self.acks.changed().await;
        }
    }

    pub(super) async fn new(
        node: Arc<Shared>,
        group: GroupId,
        message: MessageId,
    ) -> Result<Self, Error> {
        let look = node.handle.ask_with_channels(move |engine, channels| {
            Ok((
                acks::holders(&engine.db, &engine.peers, group, message)?,
                channels.subscribe_acks(),
            ))
        });
        let (peers, acks) = look.await?;
        Ok(Self { node, group, message, peers, acks })
    }
}
