//! A call on a [`Group`] as data, so that scenarios and random runs can make it on any node.

use kinlog::{Error, ExcludeOptions, Group, IdentityId, MessageId, Newcomer, PublishOptions, Role};

/// One of the methods of [`Group`] that write entries, with its arguments.
pub(crate) enum GroupCall {
    Add(Vec<Newcomer>, Role),
    Promote(Vec<IdentityId>, Role),
    Demote(Vec<IdentityId>, Role),
    Exclude(Vec<IdentityId>, ExcludeOptions),
    RemoveDevices(Vec<IdentityId>),
    RestoreMessages(Vec<IdentityId>),
    Rename(String),
    Upgrade,
    Leave,
    Rotate,
    Heal,
    Repair,
    Publish(String),
    PublishAsAdmin(String),
}

impl GroupCall {
    pub(crate) fn publishes(&self) -> bool {
        matches!(self, Self::Publish(_) | Self::PublishAsAdmin(_))
    }

    /// Makes the call, and returns the id of the message if it published one.
    pub(crate) async fn make(&self, group: &Group) -> Result<Option<MessageId>, Error> {
        match self {
            Self::Add(who, role) => _ = group.add_as(who.clone(), *role).await?,
            Self::Promote(who, role) => group.promote_to(who.clone(), *role).await?,
            Self::Demote(who, role) => group.demote_to(who.clone(), *role).await?,
            Self::Exclude(who, options) => group.exclude_with(who.clone(), options.clone()).await?,
            Self::RemoveDevices(who) => {
                _ = group.remove_devices(who.clone(), ExcludeOptions::new()).await?
            }
            Self::RestoreMessages(who) => group.restore_messages(who.clone()).await?,
            Self::Rename(name) => group.rename(name).await?,
            Self::Upgrade => group.upgrade().await?,
            Self::Leave => group.leave().await?,
            Self::Rotate => group.rotate().await?,
            Self::Heal => group.heal().await?,
            Self::Repair => _ = group.repair().await?,
            Self::Publish(body) => return group.publish(body).await.map(Some),
            Self::PublishAsAdmin(body) => {
                return group
                    .publish_with(body, PublishOptions::new().as_admin(true))
                    .await
                    .map(Some);
            }
        }
        Ok(None)
    }
}
