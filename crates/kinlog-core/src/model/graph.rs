//! Some entries, and which are in the past of which.

use std::collections::BTreeMap;

use crate::entry::{Kind, SeatRef};
use crate::{Entry, EntryId};

use super::Ids;

/// A set of entries that includes the past of each.
#[derive(Default)]
pub(super) struct Graph<'a> {
    pub(super) entries: BTreeMap<EntryId, &'a Entry>,
    /// The same entries, each after its past.
    pub(super) in_order: Vec<&'a Entry>,
    pasts: BTreeMap<EntryId, Ids>,
    depths: BTreeMap<EntryId, usize>,
}

/// A smaller value is more senior.
pub(super) type Seniority = ((usize, EntryId), u32);

impl<'a> Graph<'a> {
    pub(super) fn of(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let entries = entries.into_iter().map(|entry| (entry.id(), entry)).collect();
        let mut graph = Self { entries, ..Self::default() };
        for entry in Vec::from_iter(graph.entries.values().copied()) {
            graph.trace(entry);
        }
        graph
    }

    pub(super) fn past(&self, id: EntryId) -> &Ids {
        &self.pasts[&id]
    }

    /// Later entries compare greater.
    pub(super) fn recency(&self, id: EntryId) -> (usize, EntryId) {
        (self.depths[&id], id)
    }

    pub(super) fn seniority(&self, place: SeatRef) -> Seniority {
        (self.recency(place.entry), place.index)
    }

    /// Whether a membership entry is in the past of `entry`, which need not be held. For a message,
    /// what only its earlier messages depend on does not count.
    pub(super) fn follows(&self, entry: &Entry, earlier: EntryId) -> bool {
        let leads =
            |id| id == earlier || self.pasts.get(&id).is_some_and(|it| it.contains(&earlier));
        entry.header().membership_deps().any(leads)
    }

    /// The checks against its past that every release makes of an entry, except those of its seat.
    pub(super) fn fits(&self, entry: &Entry) -> bool {
        let header = entry.header();
        let is_before = |prev: EntryId| {
            self.entries.get(&prev).is_some_and(|prev| {
                (prev.header().author, prev.is_message(), prev.header().seq + 1)
                    == (header.author, entry.is_message(), header.seq)
            })
        };
        let mut epochs = entry.body().epochs().into_iter().chain(header.stamp.map(|it| it.epoch));
        header.membership_deps().all(|id| self.entries.get(&id).is_some_and(|it| !it.is_message()))
            && header.prev.is_none_or(is_before)
            && epochs.all(|epoch| {
                self.follows(entry, epoch.entry())
                    && self.entries[&epoch.entry()].header().kind == Kind::EPOCH_INIT
            })
    }

    /// Finds the past and the depth of an entry.
    fn trace(&mut self, entry: &'a Entry) {
        if self.pasts.contains_key(&entry.id()) {
            return;
        }
        let mut past = Ids::new();
        let mut depth = 0;
        for dependency in entry.header().membership_deps().chain(entry.header().prev) {
            self.trace(self.entries[&dependency]);
            if past.insert(dependency) {
                past.extend(self.past(dependency));
            }
            depth = depth.max(self.depths[&dependency]);
        }
        self.pasts.insert(entry.id(), past);
        self.depths.insert(entry.id(), depth + usize::from(!entry.is_message()));
        self.in_order.push(entry);
    }
}

/// All that is reached from `start` in one step or more.
pub(super) fn reached(start: EntryId, step: impl Fn(EntryId) -> Ids) -> Ids {
    let mut found = Ids::new();
    let mut next = vec![start];
    while let Some(id) = next.pop() {
        next.extend(step(id).into_iter().filter(|id| found.insert(*id)));
    }
    found
}
