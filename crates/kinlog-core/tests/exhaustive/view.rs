//! Sets of entries that include the past of each: what a device can hold.

use std::rc::Rc;

use kinlog_core::{Entry, EntryId};

use crate::bounds::Who;
use crate::eavesdropper::Lock;

/// An entry, and how it came about.
pub(crate) struct Written {
    pub(crate) entry: Entry,
    pub(crate) author: Who,
    /// Greater than that of every entry in its past.
    pub(crate) depth: usize,
    /// All that its author held.
    pub(crate) seen: Vec<EntryId>,
    /// Those whom its author took for members because of an exception to promise 2.
    pub(crate) excepted: Vec<Who>,
    pub(crate) locks: Vec<Lock>,
}

/// Entries in an order in which each follows its past.
#[derive(Clone, Default)]
pub(crate) struct View(pub(crate) Vec<Rc<Written>>);

/// Some entries of a view, as one bit for each place.
pub(crate) type Part = u128;

/// Identifies a set of entries, whatever their order.
pub(crate) type Fingerprint = u128;

impl View {
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().map(|written| &written.entry)
    }

    pub(crate) fn whole(&self) -> Part {
        Part::MAX >> (Part::BITS as usize - self.0.len())
    }

    /// Ids are hashes, so their exclusive or is as good as a hash of the set.
    pub(crate) fn fingerprint(&self, part: Part) -> Fingerprint {
        let start = |it: &Rc<Written>| *it.entry.id().as_bytes().first_chunk().unwrap();
        self.members_of(part).map(start).fold(0, |all, id| all ^ u128::from_le_bytes(id))
    }

    /// Some of the entries, in an order that depends only on which they are.
    pub(crate) fn only(&self, part: Part) -> Self {
        let mut some = Vec::from_iter(self.members_of(part).cloned());
        some.sort_by_key(|it| (it.depth, it.entry.id()));
        Self(some)
    }

    /// Every part that a device can come to hold if it holds `floor`.
    pub(crate) fn parts_above(&self, floor: Part) -> Vec<Part> {
        let mut parts = vec![floor];
        for (at, needs) in self.needs().into_iter().enumerate() {
            let can_take = |part: &&Part| *part >> at & 1 == 0 && *part & needs == needs;
            let more = Vec::from_iter(parts.iter().filter(can_take).map(|part| part | 1 << at));
            parts.extend(more);
        }
        parts
    }

    /// The orders in which the entries can arrive: all, or one for each entry that can come last.
    pub(crate) fn orders(&self, all: bool) -> Vec<Self> {
        self.orders_of(self.whole(), &self.needs(), all)
    }

    fn orders_of(&self, part: Part, needs: &[Part], all: bool) -> Vec<Self> {
        if part == 0 {
            return vec![Self::default()];
        }
        let places = || (0..self.0.len()).filter(|at| part >> at & 1 == 1);
        let tips = part & !places().fold(0, |needed, at| needed | needs[at]);
        let mut orders = Vec::new();
        for last in places().filter(|at| tips >> at & 1 == 1) {
            let rest = part ^ 1 << last;
            let starts = if all { self.orders_of(rest, needs, all) } else { vec![self.only(rest)] };
            for mut order in starts {
                order.0.push(self.0[last].clone());
                orders.push(order);
            }
        }
        orders
    }

    /// What each entry depends on directly.
    fn needs(&self) -> Vec<Part> {
        let bit = |id| 1 << self.entries().position(|entry| entry.id() == id).unwrap();
        let needs = |entry| dependencies(entry).map(bit).fold(0, |all: Part, one: Part| all | one);
        self.entries().map(needs).collect()
    }

    fn members_of(&self, part: Part) -> impl Iterator<Item = &Rc<Written>> {
        self.0.iter().enumerate().filter(move |(at, _)| part >> at & 1 == 1).map(|(_, it)| it)
    }
}

pub(crate) fn dependencies(entry: &Entry) -> impl Iterator<Item = EntryId> {
    entry.header().membership_deps().chain(entry.header().prev)
}
