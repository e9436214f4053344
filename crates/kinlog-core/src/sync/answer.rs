//! Serving what a peer has asked for.

use std::collections::VecDeque;

use super::frame::{Message, Packer, Served, Want};
use super::link::Link;
use super::{Archive, Context};
use crate::group::{Access, Span};
use crate::id::{GroupId, IdentityId};
use crate::index::Position;
use crate::limits;
use crate::messages::IndexError;

/// An answer ends after this many bytes. The asker can then turn to a faster peer.
const ANSWER_BYTES: usize = 8 << 20;

/// What is still to be sent for one want.
#[derive(Default)]
pub(super) struct Answer {
    membership: VecDeque<Position>,
    messages: VecDeque<Span>,
    guessed: bool,
    may_stop_short: bool,
    sent_bytes: usize,
}

impl Answer {
    /// A stranger's want gets an empty answer, just as one for a group that is not held.
    pub(super) fn to(
        want: &Want,
        archive: &dyn Archive,
        peer: IdentityId,
    ) -> Result<Self, IndexError> {
        let mut answer = Self { may_stop_short: want.guess, ..Self::default() };
        let Some(group) = archive.group(want.group).filter(|group| group.knows(&peer)) else {
            return Ok(answer);
        };
        let welcome = group.access(&peer) == Access::Everything;
        if let Some(known) = &want.membership {
            // Guessing would tell someone who is out how far each log has come.
            let (lacked, guessed) = group.membership_lacked(known, want.guess && welcome);
            (answer.membership, answer.guessed) = (lacked.into(), guessed);
        }
        let index = archive.message_index(want.group);
        for log in want.messages.iter().filter(|_| welcome) {
            match group.messages_lacked(&log.author, &log.targets, &log.known, &*index)? {
                // The log has forked. Rather than send all of it, have the asker say more.
                (_, true) if want.guess => answer.guessed = true,
                (spans, _) => answer.messages.extend(spans),
            }
        }
        Ok(answer)
    }

    fn pack_messages(
        &mut self,
        archive: &dyn Archive,
        id: GroupId,
        batch: &mut Packer,
        budget: usize,
    ) -> Result<(), IndexError> {
        while !batch.is_full(budget)
            && let Some(span) = self.messages.pop_front()
        {
            let last = span.last.min(span.first + (limits::BATCH_ENTRIES - batch.count - 1) as u64);
            let entries =
                archive.message_entries(id, Span { last, ..span }, budget - batch.bytes.len())?;
            entries.iter().for_each(|(_, entry)| batch.push(entry));
            let first = span.first + entries.len() as u64;
            if first <= span.last {
                self.messages.push_front(Span { first, ..span });
            }
        }
        Ok(())
    }
}

impl Access {
    /// Moves membership entries from a queue into a batch, less those that may not be served.
    pub(super) fn pack(
        &self,
        archive: &dyn Archive,
        id: GroupId,
        queue: &mut VecDeque<Position>,
        batch: &mut Packer,
        budget: usize,
    ) -> Result<(), IndexError> {
        while !batch.is_full(budget)
            && let Some(at) = queue.pop_front()
        {
            if archive.group(id).is_some_and(|group| group.serves(self, at)) {
                batch.push(&archive.membership_entry(id, at)?);
            }
        }
        Ok(())
    }
}

impl Link {
    /// Sends batches, one group after another, as far as the window allows.
    pub(super) fn answer(&mut self, context: Context<'_>) -> Result<(), IndexError> {
        let budget = self.wire.window / 4;
        while self.wire.has_room()
            && let Some(id) = self.to_answer.pop_front()
        {
            let Some(share) = self.shares.get_mut(&id) else { continue };
            let Some(mut answer) = share.answer.take() else { continue };
            if share.serving != Access::Everything {
                answer.messages.clear();
            }
            let mut batch = Packer::default();
            share.serving.pack(context.archive, id, &mut answer.membership, &mut batch, budget)?;
            answer.pack_messages(context.archive, id, &mut batch, budget)?;
            answer.sent_bytes += batch.bytes.len();
            if batch.count > 0 {
                self.wire.send(&Message::Batch(id, batch.bytes.into()));
            }
            let long = answer.may_stop_short && answer.sent_bytes >= ANSWER_BYTES;
            let served = match answer.messages.is_empty() {
                true if answer.membership.is_empty() && answer.guessed => Served::Guessed,
                true if answer.membership.is_empty() => Served::All,
                // Membership is never cut short: the asker may be unable to take any of it until
                // a member's entry at the end vouches for the rest.
                false if answer.membership.is_empty() && long => Served::Part,
                _ => {
                    share.answer = Some(answer);
                    self.to_answer.push_back(id);
                    continue;
                }
            };
            self.wire.send(&Message::Served(id, served));
        }
        Ok(())
    }
}
