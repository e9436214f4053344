//! A reference model: the rules exactly as they are specified, as functions of a set of entries,
//! with no regard for cost.
//!
//! Tests and the simulator compare the product with it, and no node runs it. It uses none of the
//! product's logic, only its formats and cryptographic primitives. [`Released`] has the rules of
//! the releases that know only format 1.
#![allow(missing_docs, reason = "the names are the specification's own")]

mod epochs;
mod exchange;
mod flood;
mod graph;
mod holding;
mod invitations;
mod keys;
mod messages;
mod reading;
mod released;
mod retention;
mod roster;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};

use crate::entry::{Body, HistoryPolicy};
use crate::{Entry, EntryId};

pub use epochs::Step;
pub use exchange::AdmissionRule;
pub use flood::{Flood, Flooder, KeyFlood, Order, PeopleFlood};
use graph::Graph;
pub use holding::Keys;
pub use keys::{Key, KeyEntry, Recipient, Sealed};
pub use reading::{Seat, SeatKind, Under};
pub use released::Released;

/// A set of entries.
pub type Ids = BTreeSet<EntryId>;

/// A set of entries that includes the past of each, and what follows from it.
#[derive(Default)]
pub struct Model<'a> {
    graph: Graph<'a>,
    /// The `create` and the `upgrade`s after which entries are in format 2.
    upgrades: Ids,
    /// Every act, with the seats that it is made under. `create` has none.
    acts: BTreeMap<EntryId, Option<Under>>,
    /// The seats and device seats that each act gives.
    given: BTreeMap<EntryId, Vec<Seat>>,
    /// What each entry about keys says, unless it is inert.
    key_entries: BTreeMap<EntryId, KeyEntry<'a>>,
    attackers: BTreeMap<EntryId, Ids>,
    /// Whether each act stands.
    verdicts: BTreeMap<EntryId, bool>,
    /// Every seat and device seat with its enders, most senior first.
    seats: Vec<(Seat, Ids)>,
    /// The acts that were waiting in each duel, with its winner.
    pub duels: Vec<(Ids, EntryId)>,
}

impl<'a> Model<'a> {
    /// Computes everything from the entries.
    pub fn of(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut model = Self { graph: Graph::of(entries), ..Self::default() };
        for entry in model.graph.in_order.clone() {
            model.read(entry);
            let keys = model.read_keys(entry);
            model.key_entries.extend(keys.map(|keys| (entry.id(), keys)));
        }
        model.decide();
        model.seats = model.find_seats();
        model
    }

    pub fn all(&self) -> Vec<&'a Entry> {
        self.graph.entries.values().copied().collect()
    }

    pub fn holds(&self, id: EntryId) -> bool {
        self.graph.entries.contains_key(&id)
    }

    pub fn entry(&self, id: EntryId) -> &'a Entry {
        self.graph.entries[&id]
    }

    /// All that an entry depends on, directly or not, itself left out.
    pub fn past(&self, id: EntryId) -> &Ids {
        self.graph.past(id)
    }

    pub fn policy(&self) -> HistoryPolicy {
        match self.create().map(Entry::body) {
            Some(Body::Create(create)) => create.history,
            _ => HistoryPolicy::default(),
        }
    }

    fn create(&self) -> Option<&'a Entry> {
        self.graph.in_order.first().copied()
    }

    /// Later entries compare greater.
    fn recency(&self, id: EntryId) -> (usize, EntryId) {
        self.graph.recency(id)
    }
}

/// The entry that gave the device seat which the header of `entry` names.
pub fn seating(entry: &Entry) -> EntryId {
    entry.header().seat.expect("only `create` has no seat").entry
}
