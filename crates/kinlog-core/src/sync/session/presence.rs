//! What the two ends of a link have told each other about who is online. Only changes are sent, and
//! a distance of 0 says that a member can no longer be reached.

use crate::id::IdentityId;
use crate::sync::routing::Distances;

#[derive(Default)]
pub(super) struct Presence {
    /// The members that the peer has been told are online, with their distances from this node.
    sent: Distances,
    /// The members that the peer says are online, with their distances from it.
    received: Distances,
}

impl Presence {
    pub(super) fn reached_by_peer(&self) -> &Distances {
        &self.received
    }

    /// Whether the peer has been told that any member is online.
    pub(super) fn has_sent_any(&self) -> bool {
        !self.sent.is_empty()
    }

    pub(super) fn handle_changes(&mut self, changes: Vec<(IdentityId, u8)>) {
        for (member, distance) in changes {
            match distance {
                0 => self.received.remove(&member),
                _ => self.received.insert(member, distance),
            };
        }
    }

    /// Returns the changes that bring the peer's knowledge to `online`, which the caller must send.
    pub(super) fn poll_changes(&mut self, online: Distances) -> Vec<(IdentityId, u8)> {
        let gone = self.sent.keys().filter(|member| !online.contains_key(member));
        let mut changes: Vec<_> = gone.map(|&member| (member, 0)).collect();
        for (member, distance) in &online {
            if self.sent.get(member) != Some(distance) {
                changes.push((*member, *distance));
            }
        }
        self.sent = online;
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ALICE, BOB, CAROL, id};

    #[test]
    fn the_changes_alone_keep_the_peer_up_to_date() {
        let [alice, bob, carol] = [ALICE, BOB, CAROL].map(id);
        let mut ours = Presence::default();
        let mut theirs = Presence::default();
        theirs.handle_changes(ours.poll_changes([(alice, 1), (bob, 2), (carol, 1)].into()));

        let online = Distances::from([(alice, 1), (carol, 3)]);
        let changes = ours.poll_changes(online.clone());
        assert_eq!(changes, [(bob, 0), (carol, 3)]);
        theirs.handle_changes(changes);
        assert_eq!(*theirs.reached_by_peer(), online);
        assert_eq!(ours.poll_changes(online), []);
    }
}
