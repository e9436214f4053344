//! The rules, as plainly as they are specified: functions of a set of entries, with no regard for
//! cost. Nothing here uses the product's logic, only its formats and cryptographic primitives.
//!
//! It is what tests and the simulator hold the product to. No node runs it.
#![allow(missing_docs, reason = "the names are the specification's own")]

mod epochs;
mod exchange;
mod roster;

use std::collections::{BTreeMap, BTreeSet};

use crate::entry::{Body, HistoryPolicy};
use crate::{Entry, EntryId};

pub use exchange::Ground;
pub use roster::Seat;

/// A set of entries.
pub type Ids = BTreeSet<EntryId>;

/// A set of entries that includes the past of each, and what follows from it.
#[derive(Default)]
pub struct Model<'a> {
    entries: BTreeMap<EntryId, &'a Entry>,
    pasts: BTreeMap<EntryId, Ids>,
    depths: BTreeMap<EntryId, usize>,
    /// Whether each roster entry stands.
    verdicts: BTreeMap<EntryId, bool>,
    /// Every seat with its enders, most senior first.
    seats: Vec<(Seat, Ids)>,
    /// How many entries were waiting in each duel.
    pub duels: Vec<usize>,
}

impl<'a> Model<'a> {
    /// Works everything out afresh.
    pub fn of(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let entries = entries.into_iter().map(|e| (e.id(), e)).collect();
        let mut model = Self { entries, ..Self::default() };
        for e in model.all() {
            model.trace(e);
        }
        model.decide();
        model.seats = model.find_seats();
        model
    }

    pub fn all(&self) -> Vec<&'a Entry> {
        self.entries.values().copied().collect()
    }

    pub fn holds(&self, id: EntryId) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn entry(&self, id: EntryId) -> &'a Entry {
        self.entries[&id]
    }

    /// All that an entry depends on, directly or not, itself left out.
    pub fn past(&self, id: EntryId) -> &Ids {
        &self.pasts[&id]
    }

    pub fn policy(&self) -> HistoryPolicy {
        let policy = |e: &&Entry| match e.body() {
            Body::Create(create) => Some(create.history),
            _ => None,
        };
        self.entries.values().find_map(policy).unwrap_or_default()
    }

    /// Later entries compare greater.
    fn recency(&self, id: EntryId) -> (usize, EntryId) {
        (self.depths[&id], id)
    }

    /// Finds the past and the depth of an entry.
    fn trace(&mut self, e: &Entry) {
        if self.pasts.contains_key(&e.id()) {
            return;
        }
        let (mut past, mut depth) = (Ids::new(), 0);
        for dependency in dependencies(e) {
            self.trace(self.entry(dependency));
            past.insert(dependency);
            past.extend(self.past(dependency));
            depth = depth.max(self.depths[&dependency]);
        }
        self.pasts.insert(e.id(), past);
        self.depths.insert(e.id(), depth + usize::from(!e.is_message()));
    }
}

/// What an entry depends on directly.
fn dependencies(e: &Entry) -> Ids {
    let header = e.header();
    let mut all: Ids = header.deps.iter().copied().chain(header.prev).collect();
    if let Some(stamp) = header.stamp {
        all.extend([stamp.epoch.entry(), seating(e)]);
    }
    all
}

/// The entry that gave the seat under which `e` acts.
pub fn seating(e: &Entry) -> EntryId {
    e.header().seat.expect("only `create` has no seat").entry
}
