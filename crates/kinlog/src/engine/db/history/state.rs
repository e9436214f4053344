//! What is kept in memory about the end of one group's history.

use std::cell::RefCell;

use kinlog_core::Entry;
use kinlog_core::entry::Kind;
use kinlog_core::retention::{DAY, HOUR};
use serde::{Deserialize, Serialize};

use super::ages::Ages;
use super::stubs::Lacks;

#[derive(Default)]
pub(crate) struct HistoryState {
    pub(crate) summary: HistorySummary,
    /// What the node lacks, once that has been asked.
    pub(super) lacks: RefCell<Option<Lacks>>,
    news: News,
}

/// The part that is saved in the index, so that loading need not read the messages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HistorySummary {
    /// Whether the log has a stub.
    pub(crate) has_stubs: bool,
    /// Whether it has an `erase`.
    pub(crate) has_erases: bool,
    /// How many sequence numbers lie in the gaps of all message logs.
    pub(crate) skipped: u64,
    /// The entries with a payload, by when they expire.
    expiring: Ages,
    /// The same by when they were written, of others and of this node itself.
    written: [Ages; 2],
}

/// What the latest entries have changed.
#[derive(Default)]
pub(crate) struct News {
    /// Whether the node may lack something else than it did.
    pub(crate) lacks: bool,
    /// The size of the entries that have been erased whole.
    pub(crate) erased_bytes: u64,
    /// Whether an `erase` has been withdrawn.
    pub(crate) has_revived: bool,
}

impl HistoryState {
    pub(crate) fn resume(summary: HistorySummary) -> Self {
        Self { summary, ..Self::default() }
    }

    pub(crate) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub(crate) fn handle_lacks_changed(&mut self) {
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

    /// When the first payload that is held expires.
    pub(crate) fn first_expiry(&self) -> Option<u64> {
        self.expiring.first()
    }

    pub(crate) fn expired_bytes(&self, now: u64) -> u64 {
        self.expiring.bytes_until(now)
    }

    /// The size of the entries that were written before a time, with or without this node's own.
    pub(crate) fn bytes_before(&self, time: u64, with_own: bool) -> u64 {
        let counted = self.written.iter().take(1 + usize::from(with_own));
        counted.map(|ages| ages.bytes_until(time.saturating_sub(1))).sum()
    }
}
