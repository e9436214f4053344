//! What is kept in memory about the end of one group's history.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use kinlog_core::entry::Kind;
use kinlog_core::messages::Horizon;
use kinlog_core::retention::{DAY, HOUR};
use kinlog_core::sync::Lack;
use kinlog_core::{Entry, EntryId};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::ages::Ages;

const FILTER_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct HistoryState {
    pub(super) summary: HistorySummary,
    /// What the node lacks, once that has been asked.
    pub(super) lacks: RefCell<Option<Lacks>>,
    news: News,
}

/// The part that is saved in the index, so that loading need not read the messages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct HistorySummary {
    /// Whether the log has a stub or a gap.
    pub(super) has_stubs: bool,
    /// A bit for each entry that an `erase` names, chosen by its id. It spares most readers a lookup.
    named_by_erases: ByteBuf,
    /// How many sequence numbers lie in the gaps of all message logs.
    pub(super) skipped: u64,
    /// The entries with a payload, by when they expire.
    expiring: Ages,
    /// The same by when they were written, of others and of this node itself.
    written: [Ages; 2],
}

/// What the node wants and lacks.
#[derive(Clone)]
pub(crate) struct Lacks {
    pub(crate) entries: Arc<[Lack]>,
    /// What peers are told of that.
    pub(crate) horizon: Horizon,
    /// The times at which this is so.
    pub(super) valid: Range<u64>,
}

/// What the latest entries have changed.
#[derive(Default)]
pub(super) struct News {
    /// Whether the node may lack something else than it did.
    pub(super) lacks: bool,
    /// The size of the entries that have been erased whole.
    pub(super) erased_bytes: u64,
    /// Whether an `erase` has been withdrawn.
    pub(super) has_revived: bool,
}

impl HistoryState {
    pub(super) fn resume(summary: HistorySummary) -> Self {
        Self { summary, ..Self::default() }
    }

    pub(super) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub(super) fn handle_lacks_changed(&mut self) {
        self.lacks.take();
        self.news.lacks = true;
    }

    pub(super) fn handle_erased(&mut self, bytes: usize) {
        self.news.erased_bytes += bytes as u64;
    }

    pub(super) fn handle_revived(&mut self) {
        self.news.has_revived = true;
    }
}

impl HistorySummary {
    /// Counts a message entry that has its payload. An `erase` is never dropped for its age.
    pub(super) fn count(&mut self, entry: &Entry, expires: Option<u64>, is_own: bool) {
        let bytes = entry.bytes().len() as u64;
        expires.into_iter().for_each(|at| self.expiring.add(at, HOUR, bytes));
        if entry.header().kind != Kind::ERASE {
            self.written[usize::from(is_own)].add(entry.header().time, DAY, bytes);
        }
    }

    /// Whether an `erase` has ever shown.
    pub(super) fn has_erases(&self) -> bool {
        !self.named_by_erases.is_empty()
    }

    pub(super) fn note_erase_of(&mut self, entry: EntryId) {
        self.named_by_erases.resize(FILTER_BYTES, 0);
        let (byte, bit) = filter_bit(entry);
        self.named_by_erases[byte] |= bit;
    }

    /// Whether an `erase` may name an entry.
    pub(super) fn may_be_erased(&self, entry: EntryId) -> bool {
        let (byte, bit) = filter_bit(entry);
        self.named_by_erases.get(byte).is_some_and(|bits| bits & bit != 0)
    }

    pub(super) fn expired_bytes(&self, now: u64) -> u64 {
        self.expiring.bytes_until(now)
    }

    /// The size of the entries that were written before a time, with or without this node's own.
    pub(super) fn bytes_before(&self, time: u64, with_own: bool) -> u64 {
        let counted = self.written.iter().take(1 + usize::from(with_own));
        counted.map(|ages| ages.bytes_until(time.saturating_sub(1))).sum()
    }
}

fn filter_bit(entry: EntryId) -> (usize, u8) {
    let &[high, low, bit, ..] = entry.as_bytes();
    (usize::from(u16::from_be_bytes([high, low])) % FILTER_BYTES, 1 << (bit % 8))
}
