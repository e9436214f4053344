//! One person's devices: linking another, and cutting off one that is lost. Neither needs an admin.

use std::time::Duration;

use kinlog::{Account, Device, DeviceLinkToken, IdentityId, Phrase, RemoveOptions};

use super::Result;

/// How long to look for the notes that a lost device had already sent to others.
const LAST_SYNC: Duration = Duration::from_secs(10);

/// The calls on the devices of this device's person.
#[derive(Clone, Debug)]
pub struct Devices {
    account: Account,
}

impl Devices {
    pub(super) fn new(account: Account) -> Self {
        Self { account }
    }

    /// The devices, this one included.
    pub async fn list(&self) -> Result<Vec<Device>> {
        Ok(self.account.devices().await?)
    }

    /// Makes a token for [`Notebook::link`](super::Notebook::link). This device must stay on until it is used.
    pub async fn invite(&self) -> Result<DeviceLinkToken> {
        Ok(self.account.invite().await?)
    }

    /// Cuts off a lost device. It reads nothing more, and what it writes from now on is withdrawn.
    ///
    /// With the phrase, that holds even if a thief has used the device to remove this one first.
    pub async fn remove(&self, lost: IdentityId, phrase: Phrase) -> Result<()> {
        let options = RemoveOptions::new().phrase(phrase).sync_first(LAST_SYNC);
        for removal in self.account.remove_devices([lost], options).await? {
            removal.outcome?;
        }
        Ok(())
    }
}
