//! Which format's rules apply to an entry.
//!
//! An entry is read by format 2 if the group was founded in it, or if an `upgrade` is in the entry's past.
//! It does not matter whether that `upgrade` stands, so the answer depends on the entry's past alone. For
//! example, an `add-device` that is concurrent with the first `upgrade` has no effect on any peer.

use crate::entry::Format;
use crate::history::History;
use crate::index::Position;

#[derive(Default)]
pub(crate) struct Formats {
    /// The `create` or the `upgrade`s that have no other of these in their past.
    first: Vec<Position>,
    /// All of them.
    all: Vec<Position>,
}

impl Formats {
    /// The format in which a writer who holds every entry writes.
    pub(crate) fn current(&self) -> Format {
        if self.first.is_empty() { Format::V1 } else { Format::V2 }
    }

    /// The format of an entry that depends directly on these.
    pub(crate) fn after(&self, history: &History, parents: &[Position]) -> Format {
        let is_upgraded = self.first.iter().any(|&at| history.leads_to(at, parents));
        if is_upgraded { Format::V2 } else { Format::V1 }
    }

    /// Every entry that changes the group to format 2.
    pub(crate) fn changes(&self) -> &[Position] {
        &self.all
    }

    /// Records such an entry, whose own past is in the format `before`.
    pub(super) fn insert(&mut self, at: Position, before: Format) {
        self.all.push(at);
        self.first.extend((before == Format::V1).then_some(at));
    }
}
