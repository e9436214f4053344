//! Rounds, by which each side learns that it has all that the other held at some moment.
//!
//! A side sends `Mark` once it has announced all that it held when the round began, and `Reached`
//! once it has fetched all that came before the other's mark. The opening of a link is round 1.
//!
//! ```text
//! Alice: Announce, Mark 1 ...... Want ...... Reached 1
//! Bob:   Announce, Mark 1 ........... Batch, Reached 1, Ack     round 1 is complete for Alice
//! ```

use std::collections::BTreeSet;

use crate::id::GroupId;
use crate::sync::CloseReason;

pub(super) struct Rounds {
    /// The latest round that either side has begun.
    current: u64,
    ours: Progress,
    theirs: Progress,
    /// The number of the frame that carried this node's last `Reached`.
    reached_frame: u64,
    /// The last round that the node was told is complete.
    completed: u64,
    /// The last of the peer's marks for which this node knows what it must fetch. That waits for
    /// the tips behind the summaries that came before the mark.
    goals_set: u64,
    /// The groups in which something is still to be fetched in this round.
    pending: BTreeSet<GroupId>,
}

/// The last rounds for which one side has sent `Mark` and `Reached`.
#[derive(Default)]
struct Progress {
    marked: u64,
    reached: u64,
}

impl Rounds {
    pub(super) fn new() -> Self {
        Self {
            current: 1,
            ours: Progress::default(),
            theirs: Progress::default(),
            reached_frame: 0,
            completed: 0,
            goals_set: 0,
            pending: BTreeSet::new(),
        }
    }

    pub(super) fn current(&self) -> u64 {
        self.current
    }

    /// Whether the mark that ends the peer's opening has come.
    pub(super) fn peer_has_marked(&self) -> bool {
        self.theirs.marked > 0
    }

    /// Returns a round whose mark has not been sent yet, and begins one if there is none.
    pub(super) fn begin(&mut self) -> u64 {
        self.current = self.current.max(self.ours.marked + 1);
        self.current
    }

    /// Begins a round, unless this node has yet to send `Reached` in the current one.
    pub(super) fn keep_open(&mut self) {
        if self.ours.reached == self.current {
            self.begin();
        }
    }

    pub(super) fn handle_mark(&mut self, round: u64) -> Result<(), CloseReason> {
        // A side begins rounds one at a time, though it may skip those that it learns of together.
        if round <= self.theirs.marked || round > self.current + 1 {
            return Err(CloseReason::Protocol);
        }
        self.theirs.marked = round;
        self.current = self.current.max(round);
        Ok(())
    }

    pub(super) fn handle_reached(&mut self, round: u64) {
        self.theirs.reached = round;
    }

    /// If a mark has come whose goals have not been set, returns whether they are the link's first.
    /// The caller must set them.
    pub(super) fn poll_goals(&mut self) -> Option<bool> {
        let before = std::mem::replace(&mut self.goals_set, self.theirs.marked);
        (before < self.goals_set).then_some(before == 0)
    }

    /// Holds back `Reached` until [`Rounds::finish_group`] is called for this group.
    pub(super) fn await_group(&mut self, group: GroupId) {
        self.pending.insert(group);
    }

    pub(super) fn finish_group(&mut self, group: GroupId) {
        self.pending.remove(&group);
    }

    pub(super) fn owes_mark(&self) -> bool {
        self.ours.marked < self.current
    }

    pub(super) fn owes_reached(&self) -> bool {
        self.goals_set == self.current
            && self.ours.reached < self.current
            && self.pending.is_empty()
    }

    pub(super) fn handle_mark_sent(&mut self) {
        self.ours.marked = self.current;
    }

    pub(super) fn handle_reached_sent(&mut self, frame: u64) {
        self.ours.reached = self.current;
        self.reached_frame = frame;
    }

    /// Returns the current round, once, when it is complete. `acked` is the last frame that the
    /// peer has acknowledged, which shows that nothing said in this round made the peer begin
    /// another.
    pub(super) fn poll_completed(&mut self, acked: u64) -> Option<u64> {
        let is_complete = self.ours.reached == self.current
            && self.theirs.reached == self.current
            && acked >= self.reached_frame;
        (is_complete && self.completed < self.current).then(|| {
            self.completed = self.current;
            self.current
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::GROUP;

    #[test]
    fn a_round_waits_for_every_group_the_peer_and_its_acknowledgement() {
        let mut rounds = Rounds::new();
        rounds.handle_mark_sent();
        assert!(!rounds.owes_reached());
        rounds.handle_mark(1).unwrap();
        assert!(!rounds.owes_reached());
        assert_eq!([rounds.poll_goals(), rounds.poll_goals()], [Some(true), None]);
        rounds.await_group(GROUP);
        assert!(!rounds.owes_reached());
        rounds.finish_group(GROUP);
        assert!(rounds.owes_reached());

        rounds.handle_reached_sent(5);
        assert_eq!(rounds.poll_completed(5), None);
        rounds.handle_reached(1);
        assert_eq!([4, 5, 5].map(|acked| rounds.poll_completed(acked)), [None, Some(1), None]);
    }

    #[test]
    fn callers_share_a_round_until_its_mark_is_sent() {
        let mut rounds = Rounds::new();
        assert_eq!([rounds.begin(), rounds.begin()], [1, 1]);
        rounds.handle_mark_sent();
        assert_eq!([rounds.begin(), rounds.begin()], [2, 2]);
    }

    #[test]
    fn a_mark_may_neither_repeat_nor_run_ahead() {
        let mut rounds = Rounds::new();
        assert_eq!(rounds.handle_mark(3), Err(CloseReason::Protocol));
        assert_eq!(rounds.handle_mark(2), Ok(()));
        assert_eq!(rounds.handle_mark(2), Err(CloseReason::Protocol));
    }
}
