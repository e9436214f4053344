//! A reference model: the rules exactly as they are specified, as functions of a set of entries,
//! with no regard for cost.
//!
//! Tests and the simulator compare the product with it, and no node runs it. It uses none of the
//! product's logic, only its formats and cryptographic primitives.
#![allow(missing_docs, reason = "the names are the specification's own")]

mod epochs;
mod exchange;
mod flood;
mod roster;

use std::collections::{BTreeMap, BTreeSet};

use crate::entry::{Body, HistoryPolicy};
use crate::{Entry, EntryId};

pub use exchange::AdmissionRule;
pub use flood::{Flood, Flooder};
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
    /// Computes everything from the entries.
    pub fn of(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let entries = entries.into_iter().map(|entry| (entry.id(), entry)).collect();
        let mut model = Self { entries, ..Self::default() };
        for entry in model.all() {
            model.trace(entry);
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
        let policy = |entry: &&Entry| match entry.body() {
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
    fn trace(&mut self, entry: &Entry) {
        if self.pasts.contains_key(&entry.id()) {
            return;
        }
        let mut past = Ids::new();
        let mut depth = 0;
        for dependency in dependencies(entry) {
            self.trace(self.entry(dependency));
            past.insert(dependency);
            past.extend(self.past(dependency));
            depth = depth.max(self.depths[&dependency]);
        }
        self.pasts.insert(entry.id(), past);
        self.depths.insert(entry.id(), depth + usize::from(!entry.is_message()));
    }
}

/// What an entry depends on directly.
fn dependencies(entry: &Entry) -> Ids {
    let header = entry.header();
    let mut all: Ids = header.deps.iter().copied().chain(header.prev).collect();
    if let Some(stamp) = header.stamp {
        all.extend([stamp.epoch.entry(), seating(entry)]);
    }
    all
}

/// The entry that gave the seat under which `entry` acts.
pub fn seating(entry: &Entry) -> EntryId {
    entry.header().seat.expect("only `create` has no seat").entry
}
