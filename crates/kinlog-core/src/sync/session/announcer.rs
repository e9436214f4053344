//! What this node serves the peer, and which of its tips the peer has yet to hear of.
//!
//! The first announcement is *fresh*: it lists every tip, and replaces all that was said before.
//! Later ones list only the logs that have grown. A change of access makes the next one fresh
//! again. For example, once Carol is excluded she gets one fresh announcement, which names the
//! exclusion and no message, and then no more.

use std::collections::BTreeSet;

use crate::group::{Access, Group};
use crate::id::IdentityId;
use crate::sync::Log;
use crate::sync::frame::Announce;

/// A frame takes no further log once it has this many tips.
const FRAME_TIPS: usize = 2048;

#[derive(Default)]
pub(super) struct Announcer {
    access: Access,
    /// Whether the next announcement is a fresh one.
    fresh: bool,
    /// The logs that have grown since they were last announced.
    grown: BTreeSet<Log>,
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
        self.grown.extend(logs);
    }

    /// Returns the frames that bring the peer up to date, which the caller must send.
    pub(super) fn poll(&mut self, group: &Group) -> Vec<Announce> {
        let fresh = std::mem::take(&mut self.fresh);
        let grown = std::mem::take(&mut self.grown);
        let welcome = self.serves_everything();
        if !fresh && (grown.is_empty() || !welcome) {
            return Vec::new();
        }
        let membership =
            (fresh || grown.contains(&None)).then(|| group.membership_tips(&self.access));
        let authors: Vec<IdentityId> = match (welcome, fresh) {
            (false, _) => Vec::new(),
            (true, true) => group.logs.keys().map(|&device| group.roster.id(device)).collect(),
            (true, false) => grown.into_iter().flatten().collect(),
        };

        let further = || Announce {
            group: group.id(),
            welcome,
            fresh: false,
            membership: None,
            messages: Vec::new(),
        };
        let mut frames = Vec::new();
        let mut frame = Announce { fresh, membership, ..further() };
        let mut tips_in_frame = 0;
        for author in authors {
            if tips_in_frame >= FRAME_TIPS {
                frames.push(std::mem::replace(&mut frame, further()));
                tips_in_frame = 0;
            }
            let tips = group.message_tips(&author);
            tips_in_frame += tips.len();
            frame.messages.push((author, tips));
        }
        frames.push(frame);
        frames
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{ALICE, BOB, TestNode, id};

    #[test]
    fn a_member_hears_of_every_log_once_and_then_only_of_growth() {
        let mut node = TestNode::with_member(BOB);
        node.publish();
        let mut announcer = Announcer::default();
        assert!(announcer.set_access(Access::Everything));
        let [first] = &announcer.poll(&node.group)[..] else { panic!("not one frame") };
        assert!(first.fresh && first.welcome && first.membership.is_some());
        assert_eq!(first.messages.len(), 1);

        assert!(!announcer.set_access(Access::Everything));
        assert!(announcer.poll(&node.group).is_empty());

        let tip = node.publish();
        announcer.handle_growth([Some(id(ALICE))].into_iter());
        let [next] = &announcer.poll(&node.group)[..] else { panic!("not one frame") };
        assert!(!next.fresh && next.membership.is_none());
        assert_eq!(next.messages, [(id(ALICE), vec![tip.tip])]);
    }

    #[test]
    fn an_excluded_peer_gets_one_announcement_without_messages() {
        let mut node = TestNode::with_member(BOB);
        node.publish();
        node.run(Command::Exclude(vec![id(BOB)]));
        let mut announcer = Announcer::default();
        announcer.set_access(node.group.access(&id(BOB)));
        let [notice] = &announcer.poll(&node.group)[..] else { panic!("not one frame") };
        assert!(!notice.welcome && notice.messages.is_empty());

        announcer.handle_growth([None, Some(id(ALICE))].into_iter());
        assert!(announcer.poll(&node.group).is_empty());
    }
}
