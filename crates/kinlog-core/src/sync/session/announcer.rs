//! What this node serves the peer, and which of its tips the peer has yet to hear of.
//!
//! The first announcement is *fresh*: it covers every tip, and replaces all that was said before.
//! Later ones list only the logs that have grown. A change of access makes the next one fresh
//! again. For example, once Carol is excluded she gets one fresh announcement, which names the
//! exclusion and no message, and then no more.

use std::collections::BTreeSet;

use crate::group::{Access, Group};
use crate::id::IdentityId;
use crate::sync::Log;
use crate::sync::frame::Announce;
use crate::sync::ranges::FEW;

#[derive(Default)]
pub(super) struct Announcer {
    access: Access,
    /// Whether the next announcement is a fresh one.
    fresh: bool,
    /// Whether the membership tips have changed since they were last announced.
    membership_grown: bool,
    /// The authors whose message logs have.
    grown: BTreeSet<IdentityId>,
}

/// One frame's worth of news.
pub(crate) struct Announcement {
    pub(crate) frame: Announce,
    /// Whether a summary of the group's message logs must follow, in place of their tips.
    pub(crate) needs_summary: bool,
}

impl Announcer {
    /// What the peer may be served.
    pub(super) fn access(&self) -> &Access {
        &self.access
    }

    pub(super) fn serves_everything(&self) -> bool {
        self.access == Access::Everything
    }

    pub(super) fn owes_fresh_announcement(&self) -> bool {
        self.fresh
    }

    /// Sets what the peer may be served, and returns whether that is a change.
    pub(super) fn set_access(&mut self, access: Access) -> bool {
        let changed = self.access != access;
        self.access = access;
        self.fresh |= changed;
        changed
    }

    /// Makes the next announcement a fresh one.
    pub(super) fn refresh(&mut self) {
        self.fresh = true;
    }

    pub(super) fn handle_growth(&mut self, logs: impl Iterator<Item = Log>) {
        for log in logs {
            self.membership_grown |= log.is_none();
            self.grown.extend(log);
        }
    }

    /// A summary of all groups has gone out, which stands for all that is owed of this one.
    pub(super) fn handle_summarised(&mut self) {
        *self = Self { access: std::mem::take(&mut self.access), ..Self::default() };
    }

    /// Whether [`Announcer::poll`] has anything to say.
    pub(super) fn has_news(&self) -> bool {
        self.fresh
            || (self.serves_everything() && (self.membership_grown || !self.grown.is_empty()))
    }

    /// Returns the next frame, with at most `most_logs` logs, which the caller must send.
    pub(super) fn poll(
        &mut self,
        group: &Group,
        most_logs: usize,
        may_summarise: bool,
    ) -> Option<Announcement> {
        if !self.has_news() {
            return None;
        }
        let fresh = std::mem::take(&mut self.fresh);
        let welcome = self.serves_everything();
        let needs_summary = fresh && welcome && may_summarise && group.authors().len() > FEW;
        if fresh {
            let is_listed = welcome && !needs_summary;
            self.grown = if is_listed { group.authors().clone() } else { BTreeSet::new() };
        }
        let authors = std::iter::from_fn(|| self.grown.pop_first()).take(most_logs).collect();
        let mut frame = Announce { welcome, fresh, ..self.list(group, false, authors) };
        if fresh {
            frame.membership = Some(group.membership_tips(&self.access));
        }
        Some(Announcement { frame, needs_summary })
    }

    /// Announces some logs, whether or not they have grown. New membership tips always go with
    /// them, or the peer could ask for a message before the entries that it depends on.
    pub(super) fn list(
        &mut self,
        group: &Group,
        with_membership: bool,
        authors: Vec<IdentityId>,
    ) -> Announce {
        let membership_grown = std::mem::take(&mut self.membership_grown);
        Announce::update(group, with_membership || membership_grown, authors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{ALICE, BOB, TestNode, id};

    fn poll(announcer: &mut Announcer, group: &Group) -> Vec<Announce> {
        std::iter::from_fn(|| announcer.poll(group, 1, true)).map(|news| news.frame).collect()
    }

    #[test]
    fn a_member_hears_of_every_log_once_and_then_only_of_growth() {
        let mut node = TestNode::with_member(BOB);
        node.publish();
        let mut announcer = Announcer::default();
        assert!(announcer.set_access(Access::Everything));
        let [first] = &poll(&mut announcer, &node.group)[..] else { panic!("not one frame") };
        assert!(first.fresh && first.welcome && first.membership.is_some());
        assert_eq!(first.messages.len(), 1);

        assert!(!announcer.set_access(Access::Everything));
        assert!(poll(&mut announcer, &node.group).is_empty());

        let tip = node.publish();
        announcer.handle_growth([Some(id(ALICE))].into_iter());
        let [next] = &poll(&mut announcer, &node.group)[..] else { panic!("not one frame") };
        assert!(!next.fresh && next.membership.is_none());
        assert_eq!(next.messages, [(id(ALICE), vec![tip.tip])]);
    }

    #[test]
    fn an_excluded_peer_gets_one_announcement_without_messages() {
        let mut node = TestNode::with_member(BOB);
        node.publish();
        node.run(Command::exclude(vec![id(BOB)]));
        let mut announcer = Announcer::default();
        announcer.set_access(node.group.access(&id(BOB)));
        let [notice] = &poll(&mut announcer, &node.group)[..] else { panic!("not one frame") };
        assert!(!notice.welcome && notice.messages.is_empty());

        announcer.handle_growth([None, Some(id(ALICE))].into_iter());
        assert!(poll(&mut announcer, &node.group).is_empty());
    }
}
