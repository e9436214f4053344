//! The size of a page, and the paging through message entries that several walks share.

use kinlog_store::Direction;

use crate::engine::db::{GroupRef, MessageRow, TopicTag};
use crate::types::Error;

/// A page ends at this many entries, or once it has this many bytes of them.
pub(super) const PAGE_ENTRIES: usize = 512;
pub(super) const PAGE_BYTES: usize = 1 << 20;

/// How much has gone into a page.
#[derive(Default)]
pub(super) struct PageBudget {
    entries: usize,
    bytes: usize,
}

impl PageBudget {
    pub(super) fn has_room(&self) -> bool {
        self.entries < PAGE_ENTRIES && self.bytes < PAGE_BYTES
    }

    /// Counts one entry of this size.
    pub(super) fn spend(&mut self, bytes: usize) {
        self.entries += 1;
        self.bytes += bytes;
    }
}

/// How far a walk through message entries in clock order has come.
#[derive(Clone, Debug, Default)]
pub(super) struct ClockBookmark(Option<Vec<u8>>);

impl ClockBookmark {
    /// The next page of message entries, of one `topic` or of all. It is empty at the end.
    pub(super) fn next_page(
        &mut self,
        group: GroupRef<'_>,
        topic: Option<TopicTag>,
        direction: Direction,
    ) -> Result<Vec<MessageRow>, Error> {
        let mut page = Vec::new();
        let mut budget = PageBudget::default();
        for (bookmark, row) in
            group.message_index().by_clock(topic, self.0.as_deref(), direction, PAGE_ENTRIES)?
        {
            if !budget.has_room() {
                break;
            }
            budget.spend(row.location.size());
            page.push(row);
            self.0 = Some(bookmark);
        }
        Ok(page)
    }
}
