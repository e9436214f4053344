//! The calls on this node's account.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use kinlog_core::{Command, GroupId, IdentityId, Refusal};

use super::group::Group;
use super::removal::{self, DeviceRemoval};
use super::shared::Shared;
use super::shared::pool_of;
use crate::engine::account::{self, AccountView};
use crate::engine::invites::links;
use crate::types::{
    AccountError, Address, Card, Device, DeviceLinkToken, Error, RemoveOptions, Replicas,
};

/// A person's devices, as one of them sees them.
///
/// Linking or removing a device is one durable entry, in a private group that the devices share. Any of
/// them then carries the change into each of the person's groups that is in format 2, so it does not matter
/// which one dies halfway. No admin is needed.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kinlog::Error> {
/// # let dir = tempfile::tempdir().unwrap();
/// let node = kinlog::Node::open(dir.path()).await?;
/// let phrase = kinlog::Phrase::generate();
/// // Have the person write down `phrase.expose_words()` here.
/// let account = node.create_account(&phrase).await?;
/// let group = node.create_group("book club").await?;
/// assert_eq!(group.people().await?[0].id, account.id());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Account {
    node: Arc<Shared>,
    id: IdentityId,
    group: GroupId,
}

impl Account {
    /// The account's id, by which groups know the person. It is the public half of the recovery key.
    pub fn id(&self) -> IdentityId {
        self.id
    }

    /// This device's card, with which an admin [adds](Group::add_as) the person. A device that has been
    /// removed has none, and gets [`Refusal::RemovedDevice`].
    pub async fn card(&self) -> Result<Card, Error> {
        let card = self.node.handle.ask(|engine| {
            Ok(account::own_card(&engine.db)?.ok_or(Refusal::RemovedDevice(engine.db.me()))?)
        });
        card.await.map(Card)
    }

    /// The present devices, longest-standing first.
    pub async fn devices(&self) -> Result<Vec<Device>, Error> {
        let devices = self.node.handle.ask(|engine| {
            let account = AccountView::of(&engine.db).ok_or(AccountError::NoAccount)?;
            let describe = |id: IdentityId| {
                let is_this = id == engine.db.me();
                Device {
                    id,
                    is_this,
                    online: is_this || engine.peers.is_online(account.group.id(), &id),
                }
            };
            Ok(account.devices().into_iter().map(describe).collect())
        });
        devices.await
    }

    /// Makes a token for [`Node::join_account`](crate::Node::join_account), on a node that has an address.
    /// It links one device, within ten minutes, while this node runs.
    pub async fn invite(&self) -> Result<DeviceLinkToken, Error> {
        let hosts = self.node.network.hosts();
        self.node
            .handle
            .ask(move |engine| links::issue(engine.writer(), &hosts))
            .await
            .map(DeviceLinkToken)
    }

    /// Removes devices from the account, and then from every group, each of which gets a new key.
    ///
    /// The first entry is durable before any other, and the call fails only if that one does. The result has
    /// each group in which a device was a member, or in which the removal failed, by name. The call can be
    /// made again, and with [`RemoveOptions::phrase`] that makes an earlier removal binding.
    ///
    /// Check afterwards that this device is still a member of each group. It is not if it has named itself,
    /// or if a thief removed it first. Then only a new device can [recover](crate::Node::recover) the group.
    pub async fn remove_devices(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
        options: RemoveOptions,
    ) -> Result<Vec<DeviceRemoval>, Error> {
        let who = Vec::from_iter(BTreeSet::from_iter(who));
        self.node.detach(removal::remove(self.node.clone(), who, options)).await
    }

    /// Names replicas for the list of devices, as [`Group::set_replicas`] does for a group. Devices that are
    /// never online together then still hear of each other, and of a removal.
    pub async fn set_replicas(
        &self,
        pool: impl IntoIterator<Item = Address>,
        copies: u16,
    ) -> Result<(), Error> {
        self.as_group().run(Command::SetReplicas(pool_of(pool, copies)?)).await
    }

    /// That pool, with each replica's health and lag.
    pub async fn replicas(&self) -> Result<Replicas, Error> {
        self.as_group().replicas().await
    }

    /// This node's account, if it has one.
    pub(super) async fn of(node: &Arc<Shared>) -> Result<Option<Self>, Error> {
        let ids = node
            .handle
            .ask(|engine| Ok(AccountView::of(&engine.db).map(|it| (it.id, it.group.id()))));
        Ok(ids.await?.map(|(id, group)| Self { node: node.clone(), id, group }))
    }

    fn as_group(&self) -> Group {
        Group::new(self.node.clone(), self.group, "")
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Account").field(&self.id).finish()
    }
}
