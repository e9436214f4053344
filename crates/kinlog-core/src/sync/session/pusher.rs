//! Membership entries that are sent without being requested.
//!
//! If all that the peer lacks was written by this node, sending it at once saves a round trip. For
//! example, Alice pushes the new epoch that follows an exclusion, and so Bob's watcher sees it
//! before he starts one of his own. Other members' entries wait to be requested, since the peer may
//! get them elsewhere, unless the peer reaches no member except through this node.
//!
//! A peer that is over its quota asks for no messages. It is pushed admins' `erase`s, which may make room.

use std::collections::BTreeSet;

use super::backlog::{Backlog, Budget, Packed};
use super::remote::Remote;
use crate::group::Access;
use crate::id::IdentityId;
use crate::index::Position;
use crate::messages::IndexError;
use crate::sync::context::SessionContext;

#[derive(Default)]
pub(super) struct Pusher {
    queue: Backlog,
    /// The group's tips when new entries were last queued. The peer is assumed to hold them.
    queued_tips: Vec<Position>,
    /// The author and the sequence number of each `erase` that has been queued.
    queued_erases: BTreeSet<(IdentityId, u64)>,
}

impl Pusher {
    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Replaces the queue with these entries.
    pub(super) fn set_queue(&mut self, entries: Vec<Position>) {
        self.queue.membership = entries.into();
    }

    /// Stops assuming that the peer holds what was pushed, because it has announced all its tips.
    pub(super) fn forget_pushed(&mut self) {
        self.queued_tips.clear();
    }

    /// Queues all that the peer lacks, if the rule above allows it. `is_only_route` says that the
    /// peer reaches no member except through this node.
    pub(super) fn queue_new_entries(
        &mut self,
        context: SessionContext<'_>,
        remote: &Remote,
        is_only_route: bool,
    ) {
        let Some(group) = context.group() else { return };
        let held_by_peer = Vec::from_iter(remote.common().iter().chain(&self.queued_tips).copied());
        let lacked = group.history.beyond(&held_by_peer);
        let may_push = |author| author == context.me || (is_only_route && author != context.peer);
        // If the peer has a tip that is not held here, there is no telling what else it holds.
        if remote.tips(None).iter().all(|log| group.position(&log.tip.id).is_some())
            && lacked.iter().all(|&at| may_push(group.author_of(at)))
        {
            self.queued_tips = group.history.tips().iter().copied().collect();
            self.set_queue(lacked);
        }
    }

    /// Queues the admins' `erase`s that lie past the peer's tips. Says whether any is new.
    pub(super) fn queue_erases(
        &mut self,
        context: SessionContext<'_>,
        remote: &Remote,
    ) -> Result<bool, IndexError> {
        let before = self.queued_erases.len();
        for (author, span) in context.archive.admins_erases(context.group_id)? {
            let is_lacked = remote.tips(Some(author)).iter().all(|log| log.tip.seq < span.first);
            if is_lacked && self.queued_erases.insert((author, span.first)) {
                self.queue.messages.push_back(span);
            }
        }
        Ok(self.queued_erases.len() > before)
    }

    /// The group has been compacted, so the `erase`s must be found again.
    pub(super) fn handle_compacted(&mut self) {
        self.queue.messages.clear();
        self.queued_erases.clear();
    }

    /// Takes what goes next from the queue.
    pub(super) fn poll(
        &mut self,
        context: SessionContext<'_>,
        access: &Access,
        budget: Budget,
    ) -> Result<Packed, IndexError> {
        self.queue.pack(context, access, budget)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{BOB, CAROL, TestNode, id};

    /// A node that has written an `epoch-init` and a `re-add` since its peer's announcement.
    fn two_entries_ahead() -> (TestNode, Remote) {
        let mut node = TestNode::with_member(BOB);
        let mut remote = Remote::default();
        remote.handle_announce(node.announcement(), true);
        remote.compare_with(&node.group);
        node.run(Command::Rotate);
        (node, remote)
    }

    fn pushed(pusher: &mut Pusher, context: SessionContext<'_>) -> usize {
        pusher.poll(context, &Access::Everything, Budget::of(usize::MAX)).unwrap().count()
    }

    #[test]
    fn own_entries_are_pushed_once() {
        let (node, remote) = two_entries_ahead();
        let mut pusher = Pusher::default();
        for expected in [2, 0] {
            pusher.queue_new_entries(node.session(BOB), &remote, false);
            assert_eq!(pushed(&mut pusher, node.session(BOB)), expected);
        }
    }

    #[test]
    fn relayed_entries_are_pushed_only_to_a_peer_with_no_other_route() {
        let (node, remote) = two_entries_ahead();
        let relay = SessionContext { me: id(CAROL), ..node.session(BOB) };
        let mut pusher = Pusher::default();
        for (is_only_route, expected) in [(false, 0), (true, 2)] {
            pusher.queue_new_entries(relay, &remote, is_only_route);
            assert_eq!(pushed(&mut pusher, relay), expected);
        }
    }
}
