//! The numbers that a group gives to what it holds, and the collections that they index.
//!
//! Each kind of number is a type of its own, so that one cannot be used in place of another. All of
//! them are local: they count from 0 in the order in which this node applied the entries. For
//! example, if two admins add Carol and Dave concurrently, Carol may be device 2 on one node and
//! device 3 on another. So these numbers may be stored, but are never sent to a peer, and never
//! decide anything on which peers must agree.

use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::work;

/// A number that can index an [`IndexVec`].
pub(crate) trait Number: Copy {
    fn from_usize(index: usize) -> Self;
    fn to_usize(self) -> usize;
}

macro_rules! number {
    ($(#[$attribute:meta])* $visibility:vis $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(usize);

        impl $name {
            /// Wraps a number, counted from 0.
            $visibility const fn new(index: usize) -> Self {
                Self(index)
            }

            /// The bare number, counted from 0.
            $visibility const fn index(self) -> usize {
                self.0
            }
        }

        impl Number for $name {
            fn from_usize(index: usize) -> Self {
                Self::new(index)
            }

            fn to_usize(self) -> usize {
                self.index()
            }
        }
    };
}

number!(
    /// The number that a group gives a device's identity when an entry first names it. Applying the
    /// same entries in the same order gives the same numbers.
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub DeviceIndex
);
number!(
    /// The number of a membership entry, in the order in which this node applied them. Every entry
    /// in an entry's past has a smaller position.
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub Position
);
number!(
    /// The number of a branch within one author's message log.
    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    pub BranchNo
);
number!(
    /// The number of a seat, in the order in which this node applied the entries that gave them.
    pub(crate) SeatNo
);
number!(
    /// The number of an epoch, in the order in which this node applied their `epoch-init` entries.
    pub(crate) EpochNo
);

number!(
    /// The number of a tree node, in the order in which this node applied the entries that made them.
    pub(crate) NodeNo
);

impl Position {
    /// The position of a group's `create` entry, which is in the past of all others.
    pub const CREATE: Self = Self(0);
}

/// A vector that only numbers of the type `N` can index.
pub(crate) struct IndexVec<N, T>(Vec<T>, PhantomData<N>);

impl<N: Number, T> IndexVec<N, T> {
    /// The number that the next item will get.
    pub(crate) fn next_number(&self) -> N {
        N::from_usize(self.0.len())
    }

    /// Appends an item, and returns its number.
    pub(crate) fn push(&mut self, item: T) -> N {
        let number = self.next_number();
        self.0.push(item);
        number
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub(crate) fn get(&self, number: N) -> Option<&T> {
        self.0.get(number.to_usize())
    }

    /// The numbers of all items, in ascending order.
    pub(crate) fn numbers(&self) -> impl DoubleEndedIterator<Item = N> + use<N, T> {
        (0..self.0.len()).map(N::from_usize)
    }
}

impl<N, T> Default for IndexVec<N, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<N, T> From<Vec<T>> for IndexVec<N, T> {
    fn from(items: Vec<T>) -> Self {
        Self(items, PhantomData)
    }
}

impl<N, T> Deref for IndexVec<N, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<N: Number, T> Index<N> for IndexVec<N, T> {
    type Output = T;

    fn index(&self, number: N) -> &T {
        work::step();
        &self.0[number.to_usize()]
    }
}

impl<N: Number, T> IndexMut<N> for IndexVec<N, T> {
    fn index_mut(&mut self, number: N) -> &mut T {
        work::step();
        &mut self.0[number.to_usize()]
    }
}

/// Sorts numbers in ascending order, and removes repeats.
///
/// This sorts bare numbers, so that the sorting code is compiled once and not for each type.
pub(crate) fn sorted_set<N: Number>(numbers: impl IntoIterator<Item = N>) -> Vec<N> {
    let mut bare: Vec<usize> = numbers.into_iter().map(N::to_usize).collect();
    bare.sort_unstable();
    bare.dedup();
    bare.into_iter().map(N::from_usize).collect()
}

/// The places of the bits that are set in a word, lowest first.
pub(crate) fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cbor;

    #[test]
    fn a_stored_number_is_encoded_as_the_bare_number() {
        let bare = cbor::encode(&(300_u64, 0_u64, 7_u64));
        let typed = (DeviceIndex::new(300), Position::CREATE, BranchNo::new(7));
        assert_eq!(cbor::encode(&typed), bare);
        assert_eq!(cbor::decode(&bare, bare.len()), Ok(typed));
    }
}
