//! One branch of a message log, in the form in which a node saves it.

use serde::{Deserialize, Serialize};

use crate::entry::Tip;
use crate::id::EntryId;
use crate::index::{BranchNo, DeviceIndex};

/// Where a message entry is among its group's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogBranch {
    /// Whose log it is in.
    pub author: DeviceIndex,
    /// Which branch of that log.
    pub branch: BranchNo,
}

/// A run of entries, each following the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    /// The branch that holds the entry before its first.
    pub parent: Option<BranchNo>,
    /// The sequence number of its first entry.
    pub first: u64,
    /// Its last entry, which is a tip of the log.
    pub tip: Tip,
    /// That entry's clock.
    pub clock: u64,
    /// Whether any of its entries is more than a stub.
    pub has_payload: bool,
    pub(super) gap: Option<Gap>,
    /// When its tip expires, if that does.
    expiry: Option<TipExpiry>,
}

/// What was missing before a branch's first entry when that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Gap {
    /// The entry before the first.
    pub(super) end: Tip,
    /// The branch on which that has arrived since.
    pub(super) joined: Option<BranchNo>,
    /// When the first expires, if it does.
    pub(super) expiry: Option<Expiry>,
    /// The branch that holds the entry which that names, if any does.
    pub(super) linked: Option<BranchNo>,
}

/// When a message entry expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    /// Milliseconds since 1970.
    pub at: u64,
    /// The last entry before it that may outlast it, by its author's word. All after that expire no later.
    pub since: Option<Tip>,
}

/// What a writer needs in order to give its next entry the lowest [`Expiry::since`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TipExpiry {
    own: Expiry,
    /// When the last of all the expiring entries that lead up to the tip expires, and where they begin.
    run: Expiry,
}

/// What a log records of one entry.
#[derive(Clone, Copy)]
pub(crate) struct NewMessage {
    pub(crate) tip: Tip,
    pub(crate) prev: Option<EntryId>,
    /// The branch of that previous entry, if it is held.
    pub(crate) parent: Option<BranchNo>,
    pub(crate) clock: u64,
    pub(crate) has_payload: bool,
    pub(crate) expiry: Option<Expiry>,
    /// If the entry follows a gap, the branch of the one that its expiry names, if that is held.
    pub(crate) linked: Option<BranchNo>,
}

impl Expiry {
    /// The sequence number of [`Expiry::since`], or 0.
    pub fn since_seq(self) -> u64 {
        self.since.map_or(0, |tip| tip.seq)
    }
}

impl Branch {
    /// A branch of one entry.
    pub(super) fn new(entry: NewMessage) -> Self {
        let NewMessage { tip, prev, parent, clock, has_payload, expiry, linked } = entry;
        let end = prev.filter(|_| parent.is_none()).map(|id| Tip { seq: tip.seq - 1, id });
        let gap = end.map(|end| Gap { end, joined: None, expiry, linked });
        let expiry = expiry.map(|own| TipExpiry { own, run: own });
        Self { parent, first: tip.seq, tip, clock, has_payload, gap, expiry }
    }

    /// Whether the entry before its first is missing.
    pub fn follows_a_gap(&self) -> bool {
        self.gap.is_some_and(|gap| gap.joined.is_none())
    }

    /// The [`Expiry::since`] of an entry that follows its tip, and expires at this time.
    pub(crate) fn since_for(&self, at: u64) -> Option<Tip> {
        let outlasted =
            self.expiry.iter().flat_map(|tip| [tip.run, tip.own]).find(|it| it.at <= at);
        outlasted.map_or(Some(self.tip), |expiry| expiry.since)
    }

    /// Adds the entry that follows its tip.
    pub(super) fn extend(&mut self, entry: NewMessage) {
        let before = self.expiry.map_or(Expiry { at: 0, since: Some(self.tip) }, |tip| tip.run);
        self.expiry = entry
            .expiry
            .map(|own| TipExpiry { own, run: Expiry { at: own.at.max(before.at), ..before } });
        (self.tip, self.clock) = (entry.tip, entry.clock);
        self.has_payload |= entry.has_payload;
    }
}
