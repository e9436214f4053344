//! The body of `erase`, a message entry that needs no key to read.

use serde::{Deserialize, Serialize};

use crate::id::{EntryId, MessageId};
use crate::limits::BATCH_MESSAGES;

/// The most entries that one `erase` names.
pub const ERASED_ENTRIES: usize = 1024;

/// Some or all of the messages of one entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erased {
    /// The entry's clock.
    pub clock: u64,
    /// Its id.
    pub entry: EntryId,
    /// The messages, as ranges from a first position to a last, in ascending order.
    pub positions: Vec<(u16, u16)>,
    /// A sequence number after which the writer has erased every entry of that log, up to this one. It
    /// counts only in an admin's `erase`, and lets those entries go with their headers.
    pub since: Option<u64>,
}

impl Erased {
    /// The ids of the messages.
    pub fn message_ids(&self) -> impl Iterator<Item = MessageId> {
        let positions = self.positions.iter().flat_map(|&(first, last)| first..=last);
        positions.map(|position| MessageId::new(self.clock, self.entry, position))
    }

    /// Whether a list may be the body of an `erase`. It names each entry once, in the order of messages.
    pub(super) fn are_in_order(list: &[Self]) -> bool {
        let has_ordered_positions = |one: &Self| {
            one.positions.last().is_some_and(|&(_, last)| usize::from(last) < BATCH_MESSAGES)
                && one.positions.iter().all(|(first, last)| first <= last)
                && one.positions.is_sorted_by(|a, b| a.1 < b.0)
        };
        (1..=ERASED_ENTRIES).contains(&list.len())
            && list.is_sorted_by(|a, b| (a.clock, a.entry) < (b.clock, b.entry))
            && list.iter().all(has_ordered_positions)
    }
}
