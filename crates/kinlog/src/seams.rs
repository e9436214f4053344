//! The seams through which `kinlog-sim` runs a real [`Node`]. They may change in any release.

use std::time::Duration;

pub use crate::builder::Seams;
pub use crate::engine::ENTRY_RECORD;
pub use crate::host::Host;
pub use crate::net::{Pending, Pipe, Transport};
use crate::{Error, GroupId, IdentityId, Node};

/// Switches a running node's watcher on, with the default timeouts, or off.
pub async fn switch_watcher(node: &Node, on: bool) -> Result<(), Error> {
    node.handle()
        .ask(move |engine| {
            engine.switch_watcher(on.then(Default::default));
            Ok(())
        })
        .await
}

/// How long it is until one of the watcher's timers falls due, if any is armed.
pub async fn next_repair(node: &Node) -> Result<Option<Duration>, Error> {
    node.handle().ask(|engine| Ok(engine.next_repair())).await
}

/// How many links a node has. Unlike [`Node::connections`], it counts two to one peer as two.
pub async fn link_count(node: &Node) -> Result<usize, Error> {
    node.handle().ask(|engine| Ok(engine.link_count())).await
}

/// How many members of a group the node has no pairwise secret with yet.
pub async fn cold_members(node: &Node, group: GroupId) -> Result<usize, Error> {
    node.handle().ask(move |engine| Ok(engine.cold_members(group))).await
}

/// Has a node take a group from a peer, as if that peer had just honoured a token.
pub async fn join_through(node: &Node, group: GroupId, peer: IdentityId) -> Result<(), Error> {
    node.handle().ask(move |engine| engine.join_through(group, peer)).await
}

/// As [`Builder::accept_from`](crate::Builder::accept_from), for a node that is running.
pub async fn accept_from(node: &Node, who: IdentityId) -> Result<(), Error> {
    node.handle()
        .ask(move |engine| {
            engine.accept_from(who);
            Ok(())
        })
        .await
}
