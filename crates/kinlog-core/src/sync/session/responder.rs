//! Answers the peer's requests, one batch at a time.
//!
//! There is one answer for each lane, so a request for an exclusion does not wait for the end of a
//! long answer of messages.

use super::backlog::{Backlog, Budget, Packed};
use crate::group::{Access, Group};
use crate::messages::IndexError;
use crate::retention::Retention;
use crate::sync::context::SessionContext;
use crate::sync::frame::{LogWant, Served, Want};
use crate::sync::{Lane, SKIPPED_AT_ONCE};

/// An answer may end after this many bytes, which lets the requester turn to a faster peer.
const ANSWER_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Responder {
    /// The answer that is under way in each lane.
    answers: [Option<Box<Answer>>; 2],
    was_asked: bool,
    /// How much history the peer keeps, unless it keeps all.
    pub(super) keep: Option<Retention>,
}

/// The next piece of an answer.
pub(crate) struct AnswerPart {
    pub(crate) entries: Packed,
    /// How the answer ends, if this is its last piece.
    pub(crate) end: Option<Served>,
}

/// What is still to be sent for one request.
#[derive(Default)]
struct Answer {
    backlog: Backlog,
    /// The logs that are being served.
    logs: Vec<LogWant>,
    /// Whether a compaction has changed their branches since the backlog was made.
    is_outdated: bool,
    /// Whether the answer assumes that no log has forked.
    guessed: bool,
    may_end_early: bool,
    sent_bytes: usize,
}

impl Responder {
    pub(super) fn is_answering(&self, lane: Lane) -> bool {
        self.answers[lane as usize].is_some()
    }

    /// Whether the peer has ever requested anything, which shows that it is joining the group.
    pub(super) fn was_asked(&self) -> bool {
        self.was_asked
    }

    /// Starts an answer, in place of any in the same lane.
    pub(super) fn handle_want(
        &mut self,
        context: SessionContext<'_>,
        want: &Want,
    ) -> Result<(), IndexError> {
        self.was_asked = true;
        self.answers[want.lane() as usize] = Some(Box::new(Answer::to(context, want)?));
        Ok(())
    }

    /// Ends each answer that is under way with its next part, which is empty.
    pub(super) fn cut_short(&mut self) {
        self.answers.iter_mut().flatten().for_each(|answer| **answer = Answer::default());
        self.was_asked = false;
    }

    /// The group has been compacted, so an answer that is under way starts again.
    pub(super) fn handle_compacted(&mut self) {
        self.answers.iter_mut().flatten().for_each(|answer| answer.is_outdated = true);
    }

    /// Takes the next piece of a lane's answer, if one is under way.
    pub(super) fn poll(
        &mut self,
        context: SessionContext<'_>,
        access: &Access,
        lane: Lane,
        budget: Budget,
    ) -> Result<Option<AnswerPart>, IndexError> {
        let slot = &mut self.answers[lane as usize];
        let Some(answer) = slot else { return Ok(None) };
        if let Some(group) = context.group().filter(|_| std::mem::take(&mut answer.is_outdated)) {
            answer.find_messages(context, group)?;
        }
        answer.backlog.keep = self.keep;
        let entries = match answer.is_long_enough() {
            true => Packed::Batch(Default::default()),
            false => answer.backlog.pack(context, access, budget)?,
        };
        answer.sent_bytes += entries.bytes();
        // A large entry's parts have yet to be sent, so its answer ends in the poll after them.
        let end = answer.end().filter(|_| matches!(entries, Packed::Batch(_)));
        slot.take_if(|_| end.is_some());
        Ok(Some(AnswerPart { entries, end }))
    }
}

impl Answer {
    /// A stranger gets an empty answer, exactly as if this node did not hold the group.
    fn to(context: SessionContext<'_>, want: &Want) -> Result<Self, IndexError> {
        let mut answer = Self { may_end_early: want.guess, ..Self::default() };
        let Some(group) = context.group().filter(|group| context.knows_peer(group)) else {
            return Ok(answer);
        };
        let serves_everything = context.peer_access() == Access::Everything;
        if let Some(known) = &want.membership {
            // Guessing would tell an excluded peer how far each log has come.
            let (lacked, guessed) = group.membership_lacked(known, want.guess && serves_everything);
            answer.backlog.membership = lacked.into();
            answer.guessed = guessed;
        }
        if serves_everything {
            answer.logs = want.messages.clone();
        }
        answer.find_messages(context, group).map(|()| answer)
    }

    fn find_messages(
        &mut self,
        context: SessionContext<'_>,
        group: &Group,
    ) -> Result<(), IndexError> {
        let index = context.archive.message_index(context.group_id);
        self.backlog.messages.clear();
        self.backlog.has_sent_stub = false;
        for log in &self.logs {
            match group.messages_lacked(&log.author, &log.targets, &log.known, &*index)? {
                // The log has forked. The requester can say where, which saves sending all of it.
                (_, true) if self.may_end_early => self.guessed = true,
                (spans, _) => self.backlog.messages.extend(spans),
            }
        }
        Ok(())
    }

    /// Membership entries are never cut short. The requester may be unable to admit any of them
    /// until it has the last, if only that one was written by a present member.
    fn is_long_enough(&self) -> bool {
        let is_long = self.sent_bytes >= ANSWER_BYTES || self.backlog.skipped >= SKIPPED_AT_ONCE;
        self.may_end_early && is_long && self.backlog.membership.is_empty()
    }

    /// How the answer ends, if it ends here.
    fn end(&self) -> Option<Served> {
        if self.backlog.is_empty() {
            return Some(if self.guessed { Served::Guessed } else { Served::All });
        }
        self.is_long_enough().then_some(Served::Part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{BOB, CAROL, TestNode, id};

    /// A node with three messages, and a request for all of them.
    fn three_messages() -> (TestNode, Want) {
        let mut node = TestNode::with_member(BOB);
        let [.., last] = [(); 3].map(|()| node.publish());
        let messages =
            vec![LogWant { author: last.author, targets: vec![last.tip], known: Vec::new() }];
        let want = Want { group: node.group.id(), guess: true, membership: None, messages };
        (node, want)
    }

    /// How many entries the next part has when there is room for one, and how the answer ends.
    fn next_part(
        responder: &mut Responder,
        context: SessionContext<'_>,
        lane: Lane,
    ) -> (usize, Option<Served>) {
        let part = responder.poll(context, &context.peer_access(), lane, Budget::of(1));
        let part = part.unwrap().unwrap();
        (part.entries.count(), part.end)
    }

    #[test]
    fn an_answer_comes_in_parts_and_the_other_lane_does_not_wait_for_it() {
        let (node, want) = three_messages();
        let mut responder = Responder::default();
        responder.handle_want(node.session(BOB), &want).unwrap();
        let membership = Want { membership: Some(Vec::new()), messages: Vec::new(), ..want };
        responder.handle_want(node.session(BOB), &membership).unwrap();
        assert_eq!(next_part(&mut responder, node.session(BOB), Lane::Membership), (1, None));
        let parts = [(); 3].map(|()| next_part(&mut responder, node.session(BOB), Lane::Messages));
        assert_eq!(parts, [(1, None), (1, None), (1, Some(Served::All))]);
        assert!(
            responder.is_answering(Lane::Membership) && !responder.is_answering(Lane::Messages)
        );
    }

    #[test]
    fn an_exclusion_ends_an_answer_that_is_under_way() {
        let (mut node, want) = three_messages();
        let mut responder = Responder::default();
        responder.handle_want(node.session(BOB), &want).unwrap();
        assert_eq!(next_part(&mut responder, node.session(BOB), Lane::Messages), (1, None));
        node.run(Command::exclude(vec![id(BOB)]));
        assert_eq!(
            next_part(&mut responder, node.session(BOB), Lane::Messages),
            (0, Some(Served::All))
        );
    }

    #[test]
    fn a_stranger_gets_an_empty_answer() {
        let (node, mut want) = three_messages();
        want.membership = Some(Vec::new());
        let mut responder = Responder::default();
        responder.handle_want(node.session(CAROL), &want).unwrap();
        assert_eq!(
            next_part(&mut responder, node.session(CAROL), Lane::Membership),
            (0, Some(Served::All))
        );
    }
}
