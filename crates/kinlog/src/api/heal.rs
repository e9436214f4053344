//! Heals a device in all its groups.

use std::sync::Arc;

use super::group::Group;
use super::shared::Shared;
use crate::runtime::BoxFuture;
use crate::types::Error;

/// What [`Node::heal`](crate::Node::heal) did in one group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Healing {
    /// The group.
    pub group: Group,
    /// Whether this device's key has been replaced there, or why that failed.
    pub outcome: Result<(), Error>,
}

pub(super) fn in_all_groups(node: Arc<Shared>) -> BoxFuture<'static, Result<Vec<Healing>, Error>> {
    Box::pin(async move {
        let mut healings = Vec::new();
        for (name, id) in node.own_groups(None).await? {
            let group = Group::new(node.clone(), id, &name);
            healings.push(Healing { outcome: group.heal().await, group });
        }
        Ok(healings)
    })
}
