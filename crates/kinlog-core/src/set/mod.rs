//! Sets of a group's entries or devices, whose copies share their memory.
//!
//! A set is a bitmap, stored as a [`trie`]. A part that is all zeros or all ones takes no memory, and an
//! operation keeps every part that it does not change. So the past of an entry, which is usually its
//! parent's and a little more, costs one path through the trie, however wide the history is. So do the
//! holders of an epoch, who are usually those of the last one, less one device.

mod trie;

use std::marker::PhantomData;
use std::ops::Range;
use std::{fmt, iter};

use trie::{Operation, Trie, span};

use crate::index::{DeviceIndex, Number, Position, ones};
use crate::work;

pub(crate) type PositionSet = NumberSet<Position>;
pub(crate) type DeviceSet = NumberSet<DeviceIndex>;

#[derive(Clone, Default)]
pub(crate) struct NumberSet<N> {
    /// How many levels lie above the leaves.
    height: u32,
    root: Trie,
    numbers: PhantomData<N>,
}

/// Queries.
impl<N: Number> NumberSet<N> {
    pub(crate) fn is_empty(&self) -> bool {
        self.root.is(&Trie::Empty)
    }

    pub(crate) fn len(&self) -> usize {
        self.root.count_shared(&Trie::Full, self.height)
    }

    pub(crate) fn contains(&self, number: N) -> bool {
        number.to_usize() < span(self.height) && self.root.contains(self.height, number.to_usize())
    }

    /// How many numbers are in both sets.
    pub(crate) fn count_shared(&self, other: &Self) -> usize {
        let (height, ours, theirs) = self.aligned(other);
        ours.count_shared(&theirs, height)
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        let (height, ours, theirs) = self.aligned(other);
        !trie::any_bit([&ours, &theirs], true, height, 0, &mut |_| true)
    }

    /// Whether `test` holds for a number that is in both sets. It tries them in ascending order.
    pub(crate) fn any_shared(&self, other: &Self, test: &mut dyn FnMut(N) -> bool) -> bool {
        let (height, ours, theirs) = self.aligned(other);
        trie::any_bit([&ours, &theirs], false, height, 0, &mut |bit| test(N::from_usize(bit)))
    }

    /// The numbers that are not in the set, below `end`, up to `limit` of them.
    pub(crate) fn absent(&self, end: N, limit: usize) -> Vec<N> {
        let end = end.to_usize();
        let height = self.height.max(height_for(end));
        let mut absent = Vec::new();
        trie::any_bit([&Trie::Full, &self.root_at(height)], true, height, 0, &mut |bit| {
            absent.extend((bit < end).then(|| N::from_usize(bit)));
            bit >= end || absent.len() == limit
        });
        absent
    }

    /// The numbers in ascending order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = N> + use<N> {
        let (root, height, mut from) = (self.root.clone(), self.height, 0);
        let words = iter::from_fn(move || {
            let (start, word) = root.first_word(height, 0, from)?;
            from = start + u64::BITS as usize;
            Some((start, word))
        });
        let numbers = words.flat_map(|(start, word)| ones(word).map(move |bit| start + bit));
        numbers.inspect(|_| work::step()).map(N::from_usize)
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        self.combine(other, Operation::Union)
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.combine(other, Operation::Intersection)
    }

    /// The numbers of this set that are not in `other`.
    pub(crate) fn without(&self, other: &Self) -> Self {
        self.combine(other, Operation::Difference)
    }

    fn combine(&self, other: &Self, operation: Operation) -> Self {
        let (height, ours, theirs) = self.aligned(other);
        Self { height, root: ours.combine(&theirs, operation), numbers: PhantomData }
    }

    /// The roots of two sets, as tries of one height.
    fn aligned(&self, other: &Self) -> (u32, Trie, Trie) {
        let height = self.height.max(other.height);
        (height, self.root_at(height), other.root_at(height))
    }

    fn root_at(&self, height: u32) -> Trie {
        (self.height..height).fold(self.root.clone(), |root, _| root.raised())
    }
}

/// Changes, none of which affects a copy.
impl<N: Number> NumberSet<N> {
    pub(crate) fn insert(&mut self, number: N) {
        self.set(number, true);
    }

    /// Inserts or removes a number.
    pub(crate) fn set(&mut self, number: N, included: bool) {
        if self.contains(number) != included {
            let height = self.height.max(height_for(number.to_usize()));
            (self.root, self.height) = (self.root_at(height), height);
            self.root.flip(height, number.to_usize());
        }
    }

    pub(crate) fn insert_range(&mut self, range: Range<N>) {
        let range = range.start.to_usize()..range.end.to_usize();
        if !range.is_empty() {
            let height = height_for(range.end - 1);
            let root = Trie::of_range(height, 0, &range);
            self.union_with(&Self { height, root, numbers: PhantomData });
        }
    }

    pub(crate) fn union_with(&mut self, other: &Self) {
        *self = self.union(other);
    }

    pub(crate) fn difference_with(&mut self, other: &Self) {
        *self = self.without(other);
    }
}

impl<N: Number + Default> FromIterator<N> for NumberSet<N> {
    fn from_iter<I: IntoIterator<Item = N>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.insert(number));
        set
    }
}

impl<N: Number> PartialEq for NumberSet<N> {
    fn eq(&self, other: &Self) -> bool {
        self.is_subset(other) && other.is_subset(self)
    }
}

impl<N: Number> Eq for NumberSet<N> {}

impl<N: Number> fmt::Debug for NumberSet<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(N::to_usize)).finish()
    }
}

/// The height of the lowest trie that has a bit.
fn height_for(bit: usize) -> u32 {
    (0..).find(|&height| bit < span(height)).expect("spans grow")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::work;

    type Plain = BTreeSet<Position>;

    /// Some ranges and single changes, which often lie at the edge of a word or of a node.
    fn random_set(rng: &mut ChaCha8Rng) -> (PositionSet, Plain) {
        let (mut set, mut plain) = (PositionSet::default(), Plain::new());
        for _ in 0..rng.random_range(0..6) {
            let unit = [1, 64, 512, 4096][rng.random_range(0..4)];
            let start = rng.random_range(0..3) * unit + rng.random_range(0..3) / 2;
            let end = start + rng.random_range(0..3) * unit + rng.random_range(0..3) / 2;
            set.insert_range(Position::new(start)..Position::new(end));
            plain.extend((start..end).map(Position::new));
            for at in [start, end, start].map(Position::new) {
                let included = rng.random();
                set.set(at, included);
                _ = if included { plain.insert(at) } else { plain.remove(&at) };
            }
        }
        (set, plain)
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..200 {
            let (set, plain) = random_set(&mut rng);
            let (other, other_plain) = random_set(&mut rng);
            let mut shared = Vec::new();
            set.any_shared(&other, &mut |at| {
                shared.push(at);
                false
            });
            assert!(shared.iter().eq(plain.intersection(&other_plain)));
            assert_eq!(set.count_shared(&other), shared.len());
            assert_eq!(set.is_subset(&other), plain.is_subset(&other_plain));
            for (result, expected) in [
                (set.union(&other), &plain | &other_plain),
                (set.intersection(&other), &plain & &other_plain),
                (set.without(&other), &plain - &other_plain),
            ] {
                assert_eq!(
                    (result.len(), result.is_empty()),
                    (expected.len(), expected.is_empty())
                );
                assert!(result.iter().eq(expected));
            }

            let end = rng.random_range(0..20_000);
            let all = || (0..end).map(Position::new);
            assert!(all().all(|at| set.contains(at) == plain.contains(&at)));
            for limit in [1, usize::MAX] {
                let absent = all().filter(|at| !plain.contains(at)).take(limit);
                assert!(absent.eq(set.absent(Position::new(end), limit)));
            }
        }
    }

    #[test]
    fn a_changed_copy_is_compared_with_its_original_along_one_path() {
        let original = DeviceSet::from_iter((0..100_000).step_by(3).map(DeviceIndex::new));
        let (mut copy, gone) = (original.clone(), DeviceIndex::new(60_000));
        copy.set(gone, false);
        let (difference, steps) = work::count(|| original.without(&copy));
        assert!(difference.iter().eq([gone]) && steps <= 4, "{steps} steps");
    }
}
