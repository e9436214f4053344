//! Entries that are waiting to be sent, and how they are packed into frames.
//!
//! Access is checked for each batch, and not only when the entries are queued. For example, if Carol
//! is excluded halfway through a long answer, the rest of her messages are not sent.

use std::collections::VecDeque;

use crate::group::{Access, Span};
use crate::index::Position;
use crate::limits;
use crate::messages::IndexError;
use crate::retention::Retention;
use crate::sync::context::SessionContext;
use crate::sync::frame::Packer;
use crate::sync::{Portion, SKIPPED_AT_ONCE};

/// Membership entries, which go first, and messages.
#[derive(Default)]
pub(super) struct Backlog {
    pub(super) membership: VecDeque<Position>,
    pub(super) messages: VecDeque<Span>,
    /// How much history the peer keeps, unless it keeps all.
    pub(super) keep: Option<Retention>,
    /// Whether the stub of the first message has been sent ahead of it.
    pub(super) has_sent_stub: bool,
    /// How many entries have been passed over, because they had ended.
    pub(super) skipped: u64,
}

/// How much the next frame may carry.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// The bytes after which a batch ends.
    pub(crate) batch: usize,
    /// An entry that is longer than this goes in parts.
    pub(crate) whole: usize,
    /// Whether one more such entry may be begun now.
    pub(crate) may_split: bool,
}

/// What has been taken from the front of a backlog.
pub(crate) enum Packed {
    /// Entries for one frame, which may be none.
    Batch(Packer),
    /// An entry that must go in parts, with its position if it is a membership entry.
    Large(Vec<u8>, Option<Position>),
    /// Nothing, because the next entry must go in parts and may not be begun now.
    Blocked,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.membership.is_empty() && self.messages.is_empty()
    }

    /// Takes what goes next. It drops the entries that the peer may not be served.
    pub(super) fn pack(
        &mut self,
        context: SessionContext<'_>,
        access: &Access,
        budget: Budget,
    ) -> Result<Packed, IndexError> {
        if *access != Access::Everything {
            self.messages.clear();
        }
        let mut batch = Packer::default();
        let most_skipped = self.skipped + SKIPPED_AT_ONCE;
        while !batch.is_full(budget.batch) && !self.is_empty() && self.skipped < most_skipped {
            let position = self.membership.front().copied();
            let is_served = |at| context.group().is_some_and(|group| group.serves(access, at));
            if position.is_some_and(|at| !is_served(at)) {
                self.membership.pop_front();
                continue;
            }
            for (seq, entry) in self.read_first(context, &batch, budget)? {
                if entry.len() <= budget.whole {
                    batch.push(&entry);
                    self.remove_first(seq);
                } else if batch.count > 0 {
                    return Ok(Packed::Batch(batch));
                } else if budget.may_split {
                    self.remove_first(seq);
                    return Ok(Packed::Large(entry, position));
                } else {
                    return Ok(Packed::Blocked);
                }
            }
        }
        Ok(Packed::Batch(batch))
    }

    /// The first membership entry, or else as many of the first span as the batch has room for. Each
    /// message entry comes with its sequence number.
    fn read_first(
        &self,
        context: SessionContext<'_>,
        batch: &Packer,
        budget: Budget,
    ) -> Result<Vec<(u64, Vec<u8>)>, IndexError> {
        if let Some(&at) = self.membership.front() {
            return Ok(vec![(0, context.archive.membership_entry(context.group_id, at)?)]);
        }
        let portion = Portion {
            bytes: budget.batch - batch.bytes.len(),
            entries: limits::BATCH_ENTRIES - batch.count,
            keep: self.keep,
            follows_its_stub: self.has_sent_stub,
        };
        context.archive.serve(context.group_id, self.messages[0], portion)
    }

    /// Removes the first membership entry, or else the messages up to `seq`.
    fn remove_first(&mut self, seq: u64) {
        if self.membership.pop_front().is_none() {
            self.skipped += seq.saturating_sub(self.messages[0].first);
            self.has_sent_stub = seq < self.messages[0].first;
            self.messages[0].first = seq + 1;
            self.messages.pop_front_if(|span| span.first > span.last);
        }
    }
}

impl Packed {
    /// The bytes of the entries.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.bytes.len(),
            Self::Large(entry, _) => entry.len(),
            Self::Blocked => 0,
        }
    }
}

#[cfg(test)]
impl Budget {
    /// A budget under which no entry is split.
    pub(super) fn of(batch: usize) -> Self {
        Self { batch, whole: usize::MAX, may_split: false }
    }
}

#[cfg(test)]
impl Packed {
    pub(super) fn count(&self) -> usize {
        match self {
            Self::Batch(batch) => batch.count,
            Self::Large(..) => 1,
            Self::Blocked => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{BOB, TestNode};

    #[test]
    fn a_large_entry_keeps_its_place_until_it_may_be_split() {
        let node = TestNode::with_member(BOB);
        let mut backlog = Backlog { membership: [Position::CREATE].into(), ..Backlog::default() };
        let mut pack = |may_split| {
            let budget = Budget { batch: 10, whole: 10, may_split };
            backlog.pack(node.session(BOB), &Access::Everything, budget).unwrap()
        };
        assert!(matches!(pack(false), Packed::Blocked));
        assert!(matches!(pack(true), Packed::Large(_, Some(Position::CREATE))));
        assert_eq!(pack(true).count(), 0);
    }
}
