//! The calls on a person's account.

use std::sync::Arc;

use kinlog::{Address, Card, IdentityId, RemoveOptions};

use crate::error::Result;
use crate::runtime::call;
use crate::scalars::{TimeSpan, each, unsigned};
use crate::secrets::{DeviceLinkToken, Phrase};
use crate::values::{Device, DeviceRemoval, Replica};

/// A person's devices, as one of them sees them. A change reaches all of the person's groups, with no admin.
#[derive(uniffi::Object)]
pub(crate) struct Account(pub(crate) kinlog::Account);

#[uniffi::export]
impl Account {
    /// The id by which groups know the person.
    fn id(&self) -> IdentityId {
        self.0.id()
    }

    /// This device's card, with which an admin adds the person. It is not secret.
    async fn card(&self) -> Result<Card> {
        call(&self.0, |account| async move { account.card().await }).await
    }

    /// The present devices, longest-standing first.
    async fn devices(&self) -> Result<Vec<Device>> {
        call(&self.0, |account| async move { account.devices().await }).await.map(each)
    }

    /// Makes a token that links one device, within ten minutes, while this node runs and listens.
    async fn invite(&self) -> Result<DeviceLinkToken> {
        call(&self.0, |account| async move { account.invite().await }).await.map(DeviceLinkToken)
    }

    /// Removes devices from the account and from every group. With the phrase, they cannot undo that.
    #[uniffi::method(default(phrase = None, sync_first = None))]
    async fn remove_devices(
        &self,
        who: Vec<IdentityId>,
        phrase: Option<Arc<Phrase>>,
        sync_first: Option<TimeSpan>,
    ) -> Result<Vec<DeviceRemoval>> {
        let mut options = RemoveOptions::new();
        if let Some(phrase) = phrase {
            options = options.phrase(phrase.0.clone());
        }
        if let Some(TimeSpan(limit)) = sync_first {
            options = options.sync_first(limit);
        }
        call(&self.0, |account| async move { account.remove_devices(who, options).await })
            .await
            .map(each)
    }

    /// Names replicas for the list of devices, so that devices which are never online together hear of each other.
    async fn set_replicas(&self, pool: Vec<Address>, copies: i32) -> Result<()> {
        let copies = unsigned("the number of copies", copies)?;
        call(&self.0, |account| async move { account.set_replicas(pool, copies).await }).await
    }

    /// Those replicas, with the health of each.
    async fn replicas(&self) -> Result<Vec<Replica>> {
        Ok(each(call(&self.0, |account| async move { account.replicas().await }).await?.pool))
    }
}
