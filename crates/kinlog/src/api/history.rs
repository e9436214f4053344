//! The calls that end a group's history.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kinlog_core::{Command, EpochId, GroupId};

use super::shared::Shared;
use crate::types::{Error, display_time, retention_of};

/// How long a group's messages last, and the erasing of single ones. It comes from [`Group::history`](crate::Group::history).
///
/// All of it needs format 2.
#[derive(Clone, Debug)]
pub struct History {
    node: Arc<Shared>,
    id: GroupId,
}

impl History {
    /// Has later messages expire this long after they were written or, with `None`, last for good. Only an
    /// admin may. It is from a minute to ten years.
    ///
    /// An expired message leaves every honest member and replica, and its key is erased soon after. Earlier
    /// messages last as long as they were going to.
    pub async fn set_retention(&self, retention: Option<Duration>) -> Result<(), Error> {
        let (id, command) =
            (self.id, Command::SetRetention(retention.map(retention_of).transpose()?));
        let set = self
            .node
            .handle
            .change_group(true, move |engine| engine.command(id, &command).map(|_| (Some(id), ())));
        set.await
    }

    /// When the keys that [`Group::write_key`](crate::Group::write_key) gave for an epoch expire, if they do. Data under them cannot
    /// be read after that.
    pub async fn key_expiry(&self, epoch: EpochId) -> Result<Option<SystemTime>, Error> {
        let id = self.id;
        let lifetime = self.node.handle.ask(move |engine| Ok(engine.db.group(id)?.lifetime(epoch)));
        Ok(lifetime.await?.map(|lifetime| display_time(lifetime.expires)))
    }

    pub(super) fn new(node: Arc<Shared>, id: GroupId) -> Self {
        Self { node, id }
    }
}
