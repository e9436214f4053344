//! The facts about a group that `status` gathers from the node, beside its [`Status`].

use std::time::SystemTime;

use kinlog::{Fault, Group, IdentityId, Node, Peer, Status};

use crate::commands::replicas;
use crate::failure::Outcome;

/// What `status` says about a group that only a node can know, and not a replay.
#[derive(Default)]
pub(super) struct NodeView {
    /// Whether this node is one of its replicas.
    pub(super) is_replica: bool,
    /// The warning that too few of the replicas are healthy, if that is so.
    pub(super) shortage: Option<String>,
    /// The node's faults that concern the group.
    pub(super) faults: Vec<Fault>,
    /// Those of its members and replicas that are running in two places.
    pub(super) duplicates: Vec<IdentityId>,
    /// Whom to ask about the account's removed devices, if any is still a member.
    pub(super) admins: Vec<IdentityId>,
    /// When the preferred epoch expires, if it does.
    pub(super) key_expiry: Option<SystemTime>,
}

impl NodeView {
    /// `faults` and `duplicates` are the whole node's, and only those that concern the group are kept.
    pub(super) async fn of(
        node: &Node,
        group: &Group,
        status: &Status,
        peers: &[Peer],
        faults: &[Fault],
        duplicates: &[IdentityId],
    ) -> Outcome<Self> {
        let pool = group.replicas().await?;
        let concerns_it = |fault: &&Fault| fault.group().is_none_or(|id| id == group.id());
        let is_in_it =
            |id: &IdentityId| *id == node.id() || peers.iter().any(|peer| peer.id == *id);
        let mut admins = Vec::new();
        if !status.removed_devices.is_empty() {
            admins = group.admins().await?;
            admins.retain(|id| !status.removed_devices.contains(id));
        }
        let key_expiry = match status.epoch {
            Some(epoch) => group.history().key_expiry(epoch).await?,
            None => None,
        };
        Ok(Self {
            is_replica: replicas::includes(&pool, node),
            shortage: replicas::shortage(&pool),
            faults: faults.iter().filter(concerns_it).cloned().collect(),
            duplicates: duplicates.iter().copied().filter(is_in_it).collect(),
            admins,
            key_expiry,
        })
    }
}
