//! Sets of one group's devices.
//!
//! Any member can give numbers to as many identities as it likes, by listing them in `re-add`s, and
//! each epoch keeps a few sets. So a set is a bitmap that leaves out its words of zeros: its size
//! follows from the devices in it, and not from their numbers.

use crate::index::{DeviceIndex, ones};
use crate::work;

const WORD_BITS: usize = u64::BITS as usize;

/// An operation on two sets visits the words of `self` only, except for [`DeviceSet::union_with`],
/// which visits those of the other.
#[derive(Clone, Default)]
pub(crate) struct DeviceSet {
    /// The words that are not zero, each after its number, in ascending order.
    words: Vec<(usize, u64)>,
}

impl DeviceSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(crate) fn contains(&self, device: DeviceIndex) -> bool {
        let (number, bit) = place(device);
        self.word(number) & bit != 0
    }

    pub(crate) fn insert(&mut self, device: DeviceIndex) {
        self.insert_word(place(device));
    }

    /// Inserts or removes a device.
    pub(crate) fn set(&mut self, device: DeviceIndex, included: bool) {
        let (number, bit) = place(device);
        if included {
            self.insert(device);
        } else if let Ok(at) = self.find(number) {
            self.words[at].1 &= !bit;
            if self.words[at].1 == 0 {
                self.words.remove(at);
            }
        }
    }

    pub(crate) fn insert_each(&mut self, devices: impl Iterator<Item = DeviceIndex>) {
        devices.for_each(|device| self.insert(device));
    }

    pub(crate) fn union_with(&mut self, other: &Self) {
        other.words.iter().for_each(|&word| self.insert_word(word));
    }

    pub(crate) fn difference_with(&mut self, other: &Self) {
        self.words.retain_mut(|(number, word)| {
            *word &= !other.word(*number);
            *word != 0
        });
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        self.words.iter().all(|&(number, word)| word & !other.word(number) == 0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = DeviceIndex> {
        self.words.iter().copied().flat_map(devices)
    }

    pub(crate) fn into_devices(self) -> impl Iterator<Item = DeviceIndex> {
        self.words.into_iter().flat_map(devices)
    }

    pub(crate) fn intersection<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = DeviceIndex> {
        self.words.iter().flat_map(|&(number, word)| devices((number, word & other.word(number))))
    }

    /// The devices of this set that are not in `other`.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.difference_with(other);
        rest
    }

    pub(crate) fn difference(&self, other: &Self) -> impl Iterator<Item = DeviceIndex> + use<> {
        self.without(other).into_devices()
    }

    pub(crate) fn difference_count(&self, other: &Self) -> usize {
        let rest = self.words.iter().map(|&(number, word)| word & !other.word(number));
        rest.map(|word| word.count_ones() as usize).sum()
    }

    fn word(&self, number: usize) -> u64 {
        self.find(number).map_or(0, |at| self.words[at].1)
    }

    fn insert_word(&mut self, (number, word): (usize, u64)) {
        match self.find(number) {
            Ok(at) => self.words[at].1 |= word,
            Err(at) => self.words.insert(at, (number, word)),
        }
    }

    /// Most sets leave no word out, so the word's own number is tried before a search.
    fn find(&self, number: usize) -> Result<usize, usize> {
        work::step();
        match self.words.get(number) {
            Some(&(found, _)) if found == number => Ok(number),
            _ => self.words.binary_search_by_key(&number, |&(number, _)| number),
        }
    }
}

impl FromIterator<DeviceIndex> for DeviceSet {
    fn from_iter<I: IntoIterator<Item = DeviceIndex>>(devices: I) -> Self {
        let mut set = Self::default();
        set.insert_each(devices.into_iter());
        set
    }
}

/// The number of a device's word, and its bit in that word.
fn place(device: DeviceIndex) -> (usize, u64) {
    (device.index() / WORD_BITS, 1 << (device.index() % WORD_BITS))
}

fn devices((number, word): (usize, u64)) -> impl Iterator<Item = DeviceIndex> {
    ones(word).map(move |bit| DeviceIndex::new(number * WORD_BITS + bit))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_high_number_takes_one_word() {
        assert_eq!(DeviceSet::from_iter([DeviceIndex::new(1 << 30)]).words.len(), 1);
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..2000 {
            let [(mut a, plain_a), (b, plain_b)] = [(); 2].map(|()| {
                let (mut set, mut plain) = (DeviceSet::default(), BTreeSet::new());
                for _ in 0..rng.random_range(0..20) {
                    let device = DeviceIndex::new(rng.random_range(0..10) * 31);
                    let included = rng.random();
                    set.set(device, included);
                    _ = if included { plain.insert(device) } else { plain.remove(&device) };
                    assert_eq!(set.contains(device), included);
                }
                (set, plain)
            });
            assert_eq!(a.is_empty(), plain_a.is_empty());
            assert_eq!(a.is_subset(&b), plain_a.is_subset(&plain_b));
            assert_eq!(a.without(&b).is_empty(), plain_a.is_subset(&plain_b));
            assert_eq!(a.difference_count(&b), (&plain_a - &plain_b).len());
            assert!(a.difference(&b).eq(&plain_a - &plain_b));
            assert!(a.intersection(&b).eq(&plain_a & &plain_b));
            a.union_with(&b);
            assert!(a.iter().eq(&plain_a | &plain_b));
        }
    }
}
