//! The seams through which `kinlog-sim` runs a real [`Node`]. They may change in any release.

use std::time::Duration;

use kinlog_core::{DeviceIndex, GroupId, IdentityId, Timeouts};

use crate::api::Node;
pub use crate::api::Seams;
pub use crate::engine::db::ENTRY_RECORD;
use crate::engine::invites::offers;
pub use crate::host::Host;
pub use crate::net::{Pipe, Transport};
pub use crate::runtime::Pending;
use crate::types::Error;

/// Switches a running node's watcher on, with the default timeouts, or off.
pub async fn switch_watcher(node: &Node, on: bool) -> Result<(), Error> {
    let switch = node.handle().ask(move |engine| {
        engine.watchers.switch(on.then(Timeouts::default));
        Ok(())
    });
    switch.await
}

/// How long it is until one of the watcher's timers expires, if any is armed.
pub async fn next_repair(node: &Node) -> Result<Option<Duration>, Error> {
    let wait = node.handle().ask(|engine| {
        Ok(engine.repair_deadline().map(|deadline| deadline.saturating_sub(engine.now)))
    });
    wait.await
}

/// How many links a node has. Unlike [`Node::connections`], it counts two to one peer as two.
pub async fn link_count(node: &Node) -> Result<usize, Error> {
    node.handle().ask(|engine| Ok(engine.peers.link_count())).await
}

/// How many members of a group the node has not yet computed a pairwise secret with.
pub async fn cold_members(node: &Node, group: GroupId) -> Result<usize, Error> {
    let count = node.handle().ask(move |engine| {
        let Some(group) = engine.db.find(group) else { return Ok(0) };
        let members = group.identities_from(DeviceIndex::new(0)).filter(|who| group.is_member(who));
        Ok(members.filter(|who| !engine.keys.is_precomputed(who)).count())
    });
    count.await
}

/// Has a node take a group from a peer, as if that peer had just honoured a token.
pub async fn join_through(node: &Node, group: GroupId, peer: IdentityId) -> Result<(), Error> {
    node.handle().ask(move |engine| offers::join_through(&mut engine.db, group, peer)).await
}
