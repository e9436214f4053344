//! Introduces this node to a member whose opening announcement left the group out.
//!
//! Such a peer either lacks the group, or has not yet heard that this node is a member. It is sent
//! the same in both cases, so that it need not reveal which: an offer of the group, and then the
//! entry that seats this node, with its past. For example, Dave has just been added and dials Bob,
//! who was offline at the time. Dave's introduction shows Bob that he may serve Dave.

use crate::group::Group;
use crate::index::Position;
use crate::messages::IndexError;
use crate::sync::context::SessionContext;
use crate::sync::frame::Packer;

/// How far an introduction has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Introduction {
    #[default]
    NotStarted,
    Sending,
    /// It has been sent, and its last frame had this number.
    Sent(u64),
}

impl Introduction {
    /// Starts the introduction, and returns the entries to push. If there are none, this node has
    /// never had a seat and has nothing to show, and the introduction does not start.
    pub(super) fn start(&mut self, context: SessionContext<'_>, group: &Group) -> Vec<Position> {
        let credentials = group.credentials(&context.me);
        if !credentials.is_empty() {
            *self = Self::Sending;
        }
        credentials
    }

    /// All queued entries have been sent, in frames up to this number.
    pub(super) fn handle_sent(&mut self, last_frame: u64) {
        if *self == Self::Sending {
            *self = Self::Sent(last_frame);
        }
    }

    /// Whether the peer has processed all of it, given the last frame that it has acknowledged.
    pub(super) fn is_acknowledged(self, acked: u64) -> bool {
        matches!(self, Self::Sent(last_frame) if last_frame <= acked)
    }
}

/// The entries of an offer: the group's `create`, and the entry that seats the peer or names it as
/// a replica. There is no offer for a peer that is neither.
pub(super) fn pack_offer(
    context: SessionContext<'_>,
    group: &Group,
) -> Result<Option<Packer>, IndexError> {
    let Some(credential) = group.offered_entry(&context.peer) else { return Ok(None) };
    let mut offer = Packer::default();
    for at in [Position::CREATE, credential] {
        offer.push(&context.archive.membership_entry(context.group_id, at)?);
    }
    Ok(Some(offer))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{BOB, CAROL, TestNode, id};

    #[test]
    fn an_introduction_is_over_when_its_last_frame_is_acknowledged() {
        let node = TestNode::with_member(BOB);
        let mut introduction = Introduction::default();
        assert_eq!(introduction.start(node.session(BOB), &node.group), [Position::CREATE]);
        assert!(!introduction.is_acknowledged(u64::MAX));
        introduction.handle_sent(7);
        introduction.handle_sent(9);
        assert!(!introduction.is_acknowledged(6) && introduction.is_acknowledged(7));
    }

    #[test]
    fn only_those_in_the_group_introduce_themselves_or_get_an_offer() {
        let node = TestNode::with_member(BOB);
        let as_stranger = SessionContext { me: id(CAROL), ..node.session(BOB) };
        let mut introduction = Introduction::default();
        assert_eq!(introduction.start(as_stranger, &node.group), []);
        assert_eq!(introduction, Introduction::NotStarted);

        let offered =
            |peer| pack_offer(node.session(peer), &node.group).unwrap().map(|offer| offer.count);
        assert_eq!([BOB, CAROL].map(offered), [Some(2), None]);
    }
}
