//! The calls on a node.

use std::sync::Arc;

use kinlog::{
    Address, Cursor, GroupId, GroupOptions, HistoryPolicy, IdentityId, InvitationId, JoinOptions,
};

use crate::account::Account;
use crate::error::Result;
use crate::group::Group;
use crate::options::{EventOptions, NodeOptions};
use crate::runtime::{call, within};
use crate::scalars::{TimeSpan, count, each};
use crate::secrets::{DeviceLinkToken, Phrase, Token};
use crate::streams::{ChangeStream, EventStream};
use crate::values::{Connection, Fault, Offer, Recovered};

/// One device's identity, with the folder that keeps its groups.
#[derive(uniffi::Object)]
pub(crate) struct Node(kinlog::Node);

/// Not for applications. It is for Kotlin, where UniFFI cannot rename a class with an asynchronous constructor.
#[uniffi::export]
async fn ffi_open(directory: String, options: NodeOptions) -> Result<Node> {
    Node::open(directory, Some(options)).await
}

// The node itself
#[uniffi::export]
impl Node {
    /// Opens a folder, and makes it on first use. Only one node can have it open.
    #[uniffi::constructor(default(options = None))]
    async fn open(directory: String, options: Option<NodeOptions>) -> Result<Self> {
        let mut builder = kinlog::Node::builder(directory);
        if let Some(options) = options {
            builder = options.apply(builder)?;
        }
        call(&builder, kinlog::Builder::open).await.map(Self)
    }

    /// The id by which others add this device.
    fn id(&self) -> IdentityId {
        self.0.id()
    }

    /// Lets the calls already made finish, ends the streams, says goodbye to peers, and frees the folder.
    async fn close(&self) -> Result<()> {
        let close = |node: kinlog::Node| async move {
            // A task of its own goes on if the caller is cancelled.
            let closing = tokio::spawn(async move { node.close().await });
            closing.await.map_err(|_| kinlog::Error::Panicked)
        };
        call(&self.0, close).await
    }

    /// What keeps the node from doing its job. A node that is well has none.
    async fn faults(&self) -> Result<Vec<Fault>> {
        call(&self.0, |node| async move { node.faults().await }).await.map(each)
    }

    /// Gives up on entries that the log has lost and no peer has, and returns the groups concerned. If one was an
    /// exclusion, the excluded is a member again here.
    async fn accept_loss(&self) -> Result<Vec<GroupId>> {
        call(&self.0, |node| async move { node.accept_loss().await }).await
    }

    /// Frees the room of messages that have expired or been erased, as the watcher does in time.
    async fn compact(&self) -> Result<()> {
        call(&self.0, |node| async move { node.compact().await }).await.map(drop)
    }
}

// Groups
#[uniffi::export]
impl Node {
    /// Founds a group, with this person as its admin. The name is not secret. Whether newcomers can read what was
    /// written before they joined cannot be changed later.
    #[uniffi::method(default(share_history = true, retention = None))]
    async fn create_group(
        &self,
        name: String,
        share_history: bool,
        retention: Option<TimeSpan>,
    ) -> Result<Group> {
        let history = if share_history { HistoryPolicy::Shared } else { HistoryPolicy::FromJoin };
        let mut options = GroupOptions::new().history(history);
        if let Some(TimeSpan(retention)) = retention {
            options = options.retention(retention);
        }
        call(&self.0, |node| async move { node.create_group_with(&name, options).await })
            .await
            .map(Group)
    }

    /// A group that this node holds.
    async fn group(&self, id: GroupId) -> Result<Group> {
        call(&self.0, |node| async move { node.group(id).await }).await.map(Group)
    }

    /// Every group that this node holds, whether or not it is still a member, by name.
    async fn groups(&self) -> Result<Vec<Arc<Group>>> {
        let groups = call(&self.0, |node| async move { node.groups().await }).await?;
        Ok(groups.into_iter().map(Group).map(Arc::new).collect())
    }

    /// Joins through the peers that a token names, or through any of `peers`.
    #[uniffi::method(default(peers = []))]
    async fn join(&self, token: Arc<Token>, peers: Vec<Address>) -> Result<Group> {
        let options = peers.into_iter().fold(JoinOptions::new(), JoinOptions::peer);
        call(&self.0, |node| async move { node.join_with(&token.0, options).await })
            .await
            .map(Group)
    }

    /// Waits until this device is a member of a group, as after `JoinPending`. Returns nothing if the timeout
    /// comes first.
    async fn joined(
        &self,
        group: GroupId,
        timeout: Option<TimeSpan>,
    ) -> Result<Option<Arc<Group>>> {
        let wait = call(&self.0, |node| within(timeout, async move { node.joined(group).await }));
        Ok(wait.await?.map(Group).map(Arc::new))
    }

    /// Withdraws an invitation. Those whom it has admitted stay.
    async fn revoke_invitation(&self, id: InvitationId) -> Result<()> {
        call(&self.0, |node| async move { node.revoke_invitation(id).await }).await
    }

    /// The groups to which peers have added this device, and that it has not answered.
    async fn offers(&self) -> Result<Vec<Offer>> {
        call(&self.0, |node| async move { node.offers().await }).await.map(each)
    }

    /// Joins an offered group. If no peer can be reached now it returns nothing, and the node joins later.
    async fn accept(&self, group: GroupId) -> Result<Option<Arc<Group>>> {
        let group = call(&self.0, |node| async move { node.accept(group).await }).await?;
        Ok(group.map(Group).map(Arc::new))
    }

    /// Takes a group off the offers, and tells nobody.
    async fn decline(&self, group: GroupId) -> Result<()> {
        call(&self.0, |node| async move { node.decline(group).await }).await
    }

    /// Erases all that this node holds of a group that it is out of.
    async fn forget(&self, group: GroupId) -> Result<()> {
        call(&self.0, |node| async move { node.forget(group).await }).await.map(drop)
    }
}

// The account
#[uniffi::export]
impl Node {
    /// The account that this device belongs to, or has been removed from.
    async fn account(&self) -> Result<Option<Arc<Account>>> {
        let account = call(&self.0, |node| async move { node.account().await }).await?;
        Ok(account.map(Account).map(Arc::new))
    }

    /// Makes this device the first of an account. Have the person write the phrase down first: it is not stored.
    async fn create_account(&self, phrase: Arc<Phrase>) -> Result<Account> {
        call(&self.0, |node| async move { node.create_account(&phrase.0).await }).await.map(Account)
    }

    /// Links this device to an account, and fetches its groups. Take a token only from a device of the same person.
    async fn join_account(&self, token: Arc<DeviceLinkToken>) -> Result<Account> {
        call(&self.0, |node| async move { node.join_account(&token.0).await }).await.map(Account)
    }

    /// Replaces all of an account's devices with this one, in each group that one of the peers holds.
    async fn recover(&self, phrase: Arc<Phrase>, peers: Vec<Address>) -> Result<Recovered> {
        call(&self.0, |node| async move { node.recover(&phrase.0, peers).await })
            .await
            .map(Recovered::from)
    }
}

// The network
#[uniffi::export]
impl Node {
    /// Where others can reach this node, each as `ID@HOST:PORT`.
    fn addresses(&self) -> Vec<Address> {
        self.0.addresses()
    }

    /// Keeps a link to a peer from now on, also after a restart. It does not wait for the peer.
    async fn connect(&self, address: Address) -> Result<()> {
        call(&self.0, |node| async move { node.connect(address).await }).await.map(drop)
    }

    /// Ends the link to a peer, and forgets the addresses that were given for it.
    async fn disconnect(&self, peer: IdentityId) -> Result<()> {
        call(&self.0, |node| async move { node.disconnect(peer).await }).await.map(drop)
    }

    /// Exchanges entries with a peer once, and returns how many this node took.
    async fn sync(&self, address: Address) -> Result<i64> {
        Ok(count(call(&self.0, |node| async move { node.sync(&address).await }).await?.taken))
    }

    /// Tells the node that the device has moved to another network, or has woken up.
    async fn network_changed(&self) -> Result<()> {
        call(&self.0, |node| async move { node.network_changed().await }).await
    }

    /// Every peer that is linked, or being dialled.
    async fn connections(&self) -> Result<Vec<Connection>> {
        call(&self.0, |node| async move { node.connections().await }).await.map(each)
    }
}

// Events
#[uniffi::export]
impl Node {
    /// What has happened in this node's groups, and then what happens.
    #[uniffi::method(default(options = None))]
    async fn events(&self, options: Option<EventOptions>) -> Result<EventStream> {
        let options = options.unwrap_or_default().into();
        call(&self.0, |node| async move { node.events_with(options).await })
            .await
            .map(EventStream::from)
    }

    /// Records, durably, that a consumer has dealt with every event up to a cursor.
    async fn ack(&self, consumer: String, cursor: Cursor) -> Result<()> {
        call(&self.0, |node| async move { node.ack(&consumer, cursor).await }).await
    }

    /// Forgets a consumer.
    async fn remove_consumer(&self, consumer: String) -> Result<()> {
        call(&self.0, |node| async move { node.remove_consumer(&consumer).await }).await.map(drop)
    }

    /// The changes in connections, presence, offers and keys from now on.
    async fn changes(&self) -> Result<ChangeStream> {
        call(&self.0, |node| async move { node.changes().await }).await.map(ChangeStream::from)
    }
}
