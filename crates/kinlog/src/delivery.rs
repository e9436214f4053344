//! How far this node's entries have got.

use tokio::sync::watch;

use crate::engine::Unconfirmed;
use crate::{Error, Group, IdentityId, MessageId};

/// The other peers that hold one message, followed as they change. It comes from [`Group::holders`].
#[derive(Debug)]
pub struct Holders {
    group: Group,
    message: MessageId,
    peers: Vec<IdentityId>,
    acks: watch::Receiver<()>,
}

impl Group {
    /// The members and replicas that have told this node that they durably hold a message. Those
    /// that it has only reached through others are not known.
    pub async fn holders(&self, message: MessageId) -> Result<Holders, Error> {
        let id = self.id();
        let (peers, acks) = self
            .handle()
            .ask(move |engine| Ok((engine.holders(id, message)?, engine.watch_acks())))
            .await?;
        Ok(Holders { group: self.clone(), message, peers, acks })
    }

    /// Waits until every message and exclusion that this node has written in the group so far is
    /// durable on as many other peers as [`Builder::confirm_after`](crate::Builder::confirm_after)
    /// says. It waits for as long as that takes, so give it a timeout.
    pub async fn confirmed(&self) -> Result<(), Error> {
        self.wait_for(|own| own).await
    }

    /// As [`Group::confirmed`], but only for exclusions. A replica that has no room for messages
    /// still takes those.
    pub async fn exclusions_confirmed(&self) -> Result<(), Error> {
        self.wait_for(Unconfirmed::only_exclusions).await
    }

    /// How many of this identity's entries in the group no other peer is known to hold. One that left
    /// is not told which of its last messages arrived, so those count too.
    pub async fn undelivered(&self) -> Result<u64, Error> {
        let id = self.id();
        self.handle().ask(move |engine| engine.undelivered(id)).await
    }

    async fn wait_for(&self, pick: fn(Unconfirmed) -> Unconfirmed) -> Result<(), Error> {
        let id = self.id();
        let (own, mut acks) = self
            .handle()
            .ask(move |engine| Ok((pick(engine.unconfirmed(id)?), engine.watch_acks())))
            .await?;
        loop {
            let own = own.clone();
            if self.handle().ask(move |engine| engine.is_confirmed(id, &own)).await? {
                return Ok(());
            }
            // If the node has stopped, the next question says why.
            let _ = acks.changed().await;
        }
    }
}

impl Holders {
    /// Who holds it, as of the last look.
    pub fn peers(&self) -> &[IdentityId] {
        &self.peers
    }

    /// Waits until that has changed. A peer drops out if it is excluded, or restored from a backup.
    pub async fn changed(&mut self) -> Result<&[IdentityId], Error> {
        let (id, message) = (self.group.id(), self.message);
        loop {
            self.acks.mark_unchanged();
            let peers = self.group.handle().ask(move |engine| engine.holders(id, message)).await?;
            if peers != self.peers {
                self.peers = peers;
                return Ok(&self.peers);
            }
            let _ = self.acks.changed().await;
        }
    }
}
