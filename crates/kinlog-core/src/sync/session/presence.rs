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
        apply(&mut self.received, &changes);
    }

    /// Returns up to `most` of the changes that bring the peer's knowledge to `online`, which the
    /// caller must send.
    pub(super) fn poll_changes(
        &mut self,
        online: &Distances,
        most: usize,
    ) -> Vec<(IdentityId, u8)> {
        let gone = self.sent.keys().filter(|member| !online.contains_key(member));
        let moved = online.iter().filter(|(member, to)| self.sent.get(member) != Some(to));
        let changes = gone.map(|&member| (member, 0)).chain(moved.map(|(&who, &to)| (who, to)));
        let changes: Vec<_> = changes.take(most).collect();
        apply(&mut self.sent, &changes);
        changes
    }
}

fn apply(distances: &mut Distances, changes: &[(IdentityId, u8)]) {
    for &(member, distance) in changes {
        match distance {
            0 => distances.remove(&member),
            _ => distances.insert(member, distance),
        };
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
        theirs.handle_changes(ours.poll_changes(&[(alice, 1), (bob, 2), (carol, 1)].into(), 9));

        let online = Distances::from([(alice, 1), (carol, 3)]);
        let changes = [(); 2].map(|()| ours.poll_changes(&online, 1)).concat();
        assert_eq!(changes, [(bob, 0), (carol, 3)]);
        theirs.handle_changes(changes);
        assert_eq!(*theirs.reached_by_peer(), online);
        assert_eq!(ours.poll_changes(&online, 9), []);
    }
}
