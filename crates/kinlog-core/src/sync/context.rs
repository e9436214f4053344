//! What the parts of the state machine can see of the node: the time, its identity and its entries.

use std::time::Duration;

use super::{Archive, Log, Room};
use crate::group::{Access, Group, LogTip};
use crate::id::{GroupId, IdentityId};
use crate::messages::IndexError;

/// The node as it is during one input or one poll.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) now: Duration,
    pub(crate) me: IdentityId,
    pub(crate) archive: &'a dyn Archive,
    /// The recovery key for which the peer of the link in hand has proved that it acts.
    pub(crate) recovery_key: Option<IdentityId>,
}

/// A [`Context`] that is narrowed to one group and one peer.
#[derive(Clone, Copy)]
pub(crate) struct SessionContext<'a> {
    pub(crate) now: Duration,
    pub(crate) me: IdentityId,
    pub(crate) archive: &'a dyn Archive,
    pub(crate) group_id: GroupId,
    pub(crate) peer: IdentityId,
    pub(crate) recovery_key: Option<IdentityId>,
}

impl<'a> Context<'a> {
    pub(crate) fn session(self, group_id: GroupId, peer: IdentityId) -> SessionContext<'a> {
        let Self { now, me, archive, recovery_key } = self;
        SessionContext { now, me, archive, group_id, peer, recovery_key }
    }
}

impl<'a> SessionContext<'a> {
    /// The group, unless this node holds nothing of it.
    pub(crate) fn group(&self) -> Option<&'a Group> {
        self.archive.group(self.group_id)
    }

    /// What the peer may be served, according to the entries that this node holds now.
    pub(crate) fn peer_access(&self) -> Access {
        self.group().map_or(Access::Nothing, |group| group.access(&self.served_as(group)))
    }

    /// Whether the peer may be served anything of a group.
    pub(crate) fn knows_peer(&self, group: &Group) -> bool {
        group.knows(&self.served_as(group))
    }

    /// The peer or, if that acts for one, a recovery key of the group.
    fn served_as(&self, group: &Group) -> IdentityId {
        self.recovery_key.filter(|key| group.is_recoverable_by(key)).unwrap_or(self.peer)
    }

    /// Whether this node was told to join the group through the peer.
    pub(crate) fn joins_through_peer(&self) -> bool {
        self.archive.joins_through(self.group_id, self.peer)
    }

    pub(crate) fn room(&self) -> Room {
        self.archive.room(self.group_id)
    }

    /// Whether this node requests the group's entries from the peer. It requests nothing from a
    /// stranger, because a request would reveal that it holds the group.
    pub(crate) fn fetches_from_peer(&self) -> bool {
        match self.group() {
            Some(group) if self.knows_peer(group) => true,
            Some(group) if group.knows(&self.me) => false,
            _ => self.joins_through_peer(),
        }
    }

    /// Filters some tips of a log down to those that this node does not hold.
    pub(crate) fn missing(&self, log: Log, tips: &[LogTip]) -> Result<Vec<LogTip>, IndexError> {
        let Some(group) = self.group() else { return Ok(tips.to_vec()) };
        let index = self.archive.message_index(self.group_id);
        let mut missing = Vec::new();
        for &tip in tips {
            let is_held = match log {
                None => group.position(&tip.tip.id).is_some(),
                Some(author) => group.find_message(&author, tip.tip, &*index)?.is_some(),
            };
            if !is_held {
                missing.push(tip);
            }
        }
        Ok(missing)
    }
}
