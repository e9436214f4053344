//! Answers the peer's requests, one batch at a time.
//!
//! Access is checked for each batch, and not only when the request arrives. For example, if Carol
//! is excluded halfway through a long answer, the rest of her messages are not sent.

use std::collections::VecDeque;

use crate::group::{Access, Span};
use crate::index::Position;
use crate::limits;
use crate::messages::IndexError;
use crate::sync::context::SessionContext;
use crate::sync::frame::{Packer, Served, Want};

/// An answer may end after this many bytes, which lets the requester turn to a faster peer.
const ANSWER_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Responder {
    answer: Option<Answer>,
    was_asked: bool,
}

/// The next piece of an answer.
pub(crate) struct AnswerPart {
    /// The entries to send, which may be none.
    pub(crate) batch: Packer,
    /// How the answer ends, if this is its last piece.
    pub(crate) end: Option<Served>,
}

/// What is still to be sent for one request.
#[derive(Default)]
struct Answer {
    membership: VecDeque<Position>,
    messages: VecDeque<Span>,
    /// Whether the answer assumes that no log has forked.
    guessed: bool,
    may_end_early: bool,
    sent_bytes: usize,
}

impl Responder {
    pub(super) fn is_answering(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether the peer has ever requested anything, which shows that it is joining the group.
    pub(super) fn was_asked(&self) -> bool {
        self.was_asked
    }

    /// Starts an answer. Returns false if the last one is unfinished, which the protocol forbids.
    pub(super) fn handle_want(
        &mut self,
        context: SessionContext<'_>,
        want: &Want,
    ) -> Result<bool, IndexError> {
        self.was_asked = true;
        Ok(self.answer.replace(Answer::to(context, want)?).is_none())
    }

    /// Ends any answer that is under way with its next part, which is empty.
    pub(super) fn cut_short(&mut self) {
        self.answer = self.answer.take().map(|_| Answer::default());
        self.was_asked = false;
    }

    /// Packs about `budget` bytes of the answer, if one is under way.
    pub(super) fn poll(
        &mut self,
        context: SessionContext<'_>,
        access: &Access,
        budget: usize,
    ) -> Result<Option<AnswerPart>, IndexError> {
        let Some(mut answer) = self.answer.take() else { return Ok(None) };
        if *access != Access::Everything {
            answer.messages.clear();
        }
        let mut batch = pack_membership(context, access, &mut answer.membership, budget)?;
        answer.pack_messages(context, &mut batch, budget)?;
        answer.sent_bytes += batch.bytes.len();
        let end = answer.end();
        if end.is_none() {
            self.answer = Some(answer);
        }
        Ok(Some(AnswerPart { batch, end }))
    }
}

impl Answer {
    /// A stranger gets an empty answer, exactly as if this node did not hold the group.
    fn to(context: SessionContext<'_>, want: &Want) -> Result<Self, IndexError> {
        let mut answer = Self { may_end_early: want.guess, ..Self::default() };
        let Some(group) = context.group().filter(|group| group.knows(&context.peer)) else {
            return Ok(answer);
        };
        let serves_everything = group.access(&context.peer) == Access::Everything;
        if let Some(known) = &want.membership {
            // Guessing would tell an excluded peer how far each log has come.
            let (lacked, guessed) = group.membership_lacked(known, want.guess && serves_everything);
            answer.membership = lacked.into();
            answer.guessed = guessed;
        }
        let index = context.archive.message_index(context.group_id);
        for log in want.messages.iter().filter(|_| serves_everything) {
            match group.messages_lacked(&log.author, &log.targets, &log.known, &*index)? {
                // The log has forked. The requester can say where, which saves sending all of it.
                (_, true) if want.guess => answer.guessed = true,
                (spans, _) => answer.messages.extend(spans),
            }
        }
        Ok(answer)
    }

    fn pack_messages(
        &mut self,
        context: SessionContext<'_>,
        batch: &mut Packer,
        budget: usize,
    ) -> Result<(), IndexError> {
        while !batch.is_full(budget)
            && let Some(span) = self.messages.pop_front()
        {
            let last = span.last.min(span.first + (limits::BATCH_ENTRIES - batch.count - 1) as u64);
            let room = budget - batch.bytes.len();
            let entries =
                context.archive.message_entries(context.group_id, Span { last, ..span }, room)?;
            entries.iter().for_each(|(_, entry)| batch.push(entry));
            let first = span.first + entries.len() as u64;
            if first <= span.last {
                self.messages.push_front(Span { first, ..span });
            }
        }
        Ok(())
    }

    /// How the answer ends, if it ends here.
    fn end(&self) -> Option<Served> {
        // Membership entries are never cut short. The requester may be unable to admit any of them
        // until it has the last, if only that one was written by a present member.
        if !self.membership.is_empty() {
            return None;
        }
        if self.messages.is_empty() {
            return Some(if self.guessed { Served::Guessed } else { Served::All });
        }
        (self.may_end_early && self.sent_bytes >= ANSWER_BYTES).then_some(Served::Part)
    }
}

/// Moves about `budget` bytes of membership entries from a queue into a new batch. It drops those
/// that the peer may not be served.
pub(super) fn pack_membership(
    context: SessionContext<'_>,
    access: &Access,
    queue: &mut VecDeque<Position>,
    budget: usize,
) -> Result<Packer, IndexError> {
    let mut batch = Packer::default();
    while !batch.is_full(budget)
        && let Some(at) = queue.pop_front()
    {
        if context.group().is_some_and(|group| group.serves(access, at)) {
            batch.push(&context.archive.membership_entry(context.group_id, at)?);
        }
    }
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::sync::frame::LogWant;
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
    ) -> (usize, Option<Served>) {
        let part = responder.poll(context, &context.peer_access(), 1).unwrap().unwrap();
        (part.batch.count, part.end)
    }

    #[test]
    fn an_answer_comes_in_parts_and_only_one_is_open_at_a_time() {
        let (node, want) = three_messages();
        let mut responder = Responder::default();
        assert_eq!(responder.handle_want(node.session(BOB), &want), Ok(true));
        let parts = [(); 3].map(|()| next_part(&mut responder, node.session(BOB)));
        assert_eq!(parts, [(1, None), (1, None), (1, Some(Served::All))]);

        assert_eq!(responder.handle_want(node.session(BOB), &want), Ok(true));
        assert_eq!(responder.handle_want(node.session(BOB), &want), Ok(false));
    }

    #[test]
    fn an_exclusion_ends_an_answer_that_is_under_way() {
        let (mut node, want) = three_messages();
        let mut responder = Responder::default();
        responder.handle_want(node.session(BOB), &want).unwrap();
        assert_eq!(next_part(&mut responder, node.session(BOB)), (1, None));
        node.run(Command::Exclude(vec![id(BOB)]));
        assert_eq!(next_part(&mut responder, node.session(BOB)), (0, Some(Served::All)));
    }

    #[test]
    fn a_stranger_gets_an_empty_answer() {
        let (node, mut want) = three_messages();
        want.membership = Some(Vec::new());
        let mut responder = Responder::default();
        responder.handle_want(node.session(CAROL), &want).unwrap();
        assert_eq!(next_part(&mut responder, node.session(CAROL)), (0, Some(Served::All)));
    }
}
