//! A call on a [`Group`] as data, so that scenarios and random runs can make it on any node.

use kinlog::{Error, ExcludeOptions, Group, IdentityId, MessageId};

/// One of the methods of [`Group`] that write entries, with its arguments.
pub(crate) enum GroupCall {
    Add(Vec<IdentityId>),
    AddAdmins(Vec<IdentityId>),
    Promote(Vec<IdentityId>),
    Demote(Vec<IdentityId>),
    Exclude { who: Vec<IdentityId>, keep_messages: bool, defer: bool },
    Leave,
    Rotate,
    Repair,
    Publish(String),
}

impl GroupCall {
    /// Makes the call, and returns the id of the message if it published one.
    pub(crate) async fn make(&self, group: &Group) -> Result<Option<MessageId>, Error> {
        match self {
            Self::Add(who) => group.add(who.clone()).await?,
            Self::AddAdmins(who) => group.add_admins(who.clone()).await?,
            Self::Promote(who) => group.promote(who.clone()).await?,
            Self::Demote(who) => group.demote(who.clone()).await?,
            Self::Exclude { who, keep_messages, defer } => {
                let options = ExcludeOptions::new().keep_messages(*keep_messages).defer(*defer);
                group.exclude_with(who.clone(), options).await?;
            }
            Self::Leave => group.leave().await?,
            Self::Rotate => group.rotate().await?,
            Self::Repair => _ = group.repair().await?,
            Self::Publish(body) => return group.publish(body).await.map(Some),
        }
        Ok(None)
    }
}
