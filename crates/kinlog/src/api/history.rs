//! The calls that end a group's history.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kinlog_core::{Command, EpochId, Format, GroupId, IdentityId, MessageId, Refusal, limits};

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::history::erase::{self, Sweep};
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

    /// Has this node alone keep only the messages of so long a time or, with `None`, all. It is from a minute
    /// to ten years.
    ///
    /// Older ones go at the next [compaction](crate::Node::compact), except for this node's own that are not
    /// confirmed. It then neither fetches them nor counts as their holder. If the limit is raised, it asks its
    /// peers for them again.
    pub async fn keep(&self, limit: Option<Duration>) -> Result<(), Error> {
        let (id, limit) = (self.id, limit.map(retention_of).transpose()?);
        let keep = self.node.handle.ask(move |Engine { db, .. }| {
            if db.group(id)?.format() < Format::V2 && limit.is_some() {
                return Err(Refusal::NeedsFormat2.into());
            }
            db.set_keep(id, limit)
        });
        keep.await
    }

    /// Erases messages for every member and replica, and returns how many had not gone already. They must be
    /// this person's own, unless it is an admin. They may have been withdrawn.
    ///
    /// They stop showing at once. A running node destroys them after a day, and until then a demotion or an
    /// exclusion that had not heard of the erasure undoes it. Messages that were published in one batch are
    /// destroyed only once all of them are erased.
    pub async fn erase(&self, messages: impl IntoIterator<Item = MessageId>) -> Result<u64, Error> {
        let (id, messages) = (self.id, BTreeSet::from_iter(messages));
        Refusal::unless_within("messages in one call", messages.len(), limits::LISTED)?;
        self.node.handle.ask(move |engine| erase::erase(engine.writer(), id, &messages)).await
    }

    /// As [`History::erase`], for all of some people's messages that this node holds, whether or not they are
    /// still members. Use it to be rid of a flood.
    pub async fn erase_from(
        &self,
        who: impl IntoIterator<Item = IdentityId>,
    ) -> Result<u64, Error> {
        let (id, who) = (self.id, Vec::from_iter(who));
        let sweep =
            self.node.handle.ask(move |engine| Sweep::of_people(engine.db.group(id)?, &who));
        self.sweep(sweep.await?).await
    }

    /// As [`History::erase`], for all withdrawn messages that this node holds. Only an admin may. They can
    /// then no longer be [restored](crate::Group::restore_messages).
    pub async fn erase_withdrawn(&self) -> Result<u64, Error> {
        self.sweep(Sweep::of_withdrawn()).await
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

    async fn sweep(&self, mut sweep: Sweep) -> Result<u64, Error> {
        let (id, handle) = (self.id, self.node.handle.clone());
        let steps = async move {
            while !sweep.is_finished {
                let step = handle.ask(move |engine| {
                    let mut next = sweep.clone();
                    next.step(engine.writer(), id).map(|()| next)
                });
                sweep = step.await?;
            }
            Ok(sweep.erased)
        };
        self.node.detach(Box::pin(steps)).await
    }
}
