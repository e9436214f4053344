//! Ranges of ids and their fingerprints, by which two peers find out where their tips differ.
//!
//! A range is the ids that start with some hexadecimal digits, and its parts are the 16 ranges with
//! one digit more. Ids are hashes or public keys, so each part holds about a sixteenth of them. For
//! example, among 3,000 authors, three summaries lead to the one whose log has grown.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::group::{Access, Group};
use crate::id::{GroupId, IdentityId};

/// How many parts a range has.
pub const PARTS: u8 = 16;
/// A range with no more ids than this is announced outright, since a summary would be as long.
pub(super) const FEW: usize = 8;
/// The digits of the narrowest ranges, which have no parts.
const MOST_DIGITS: u32 = 15;

/// Which ids a range is of, and what is compared for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The groups that the sender serves the receiver in full, with their membership tips.
    Memberships,
    /// The same groups, with the tips of all their message logs.
    Messages,
    /// The authors in one of those groups, with the tips of their message logs.
    Logs(GroupId),
}

/// The ids that start with some digits. It is written as the hexadecimal number of a 1 and those
/// digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Range(u64);

/// Stands for the ids in a range, and their tips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(#[serde(with = "serde_bytes")] pub [u8; 16]);

/// Computes one fingerprint.
#[derive(Clone)]
pub struct Fingerprinter(blake3::Hasher);

impl Range {
    /// Every id.
    pub const ALL: Self = Self(1);

    pub(super) fn has_parts(self) -> bool {
        self.digits() < MOST_DIGITS
    }

    pub(super) fn part(self, digit: u8) -> Self {
        Self(self.0 << 4 | u64::from(digit))
    }

    /// The first id in the range, and the last.
    pub(super) fn ids<T>(self, id: fn([u8; 32]) -> T) -> RangeInclusive<T> {
        let free_bits = 64 - 4 * self.digits();
        let first = u128::from(self.0) << free_bits;
        let bound = |start: u128, filler: u8| {
            let mut bytes = [filler; 32];
            bytes[..8].copy_from_slice(&(start as u64).to_be_bytes());
            id(bytes)
        };
        bound(first, 0)..=bound(first + (1 << free_bits) - 1, 0xff)
    }

    fn digits(self) -> u32 {
        self.0.ilog2() / 4
    }
}

/// A frame names only ranges that have parts.
impl TryFrom<u64> for Range {
    type Error = &'static str;

    fn try_from(number: u64) -> Result<Self, Self::Error> {
        let starts_with_one = number.checked_ilog2().is_some_and(|bit| bit % 4 == 0);
        (starts_with_one && Self(number).has_parts()).then_some(Self(number)).ok_or("no range")
    }
}

impl Fingerprinter {
    /// Each link has a key of its own, so nobody can prepare two logs with one fingerprint.
    pub fn new(nonces: [u64; 2]) -> Self {
        let mixed = (nonces[0] ^ nonces[1]).to_be_bytes();
        Self(blake3::Hasher::new_keyed(&blake3::derive_key("kinlog 2 fingerprint key", &mixed)))
    }

    /// Adds a group of the scope `Memberships`.
    pub fn add_membership(&mut self, group: &Group) {
        let tips = group.membership_tips(&Access::Everything);
        self.add(group.id().as_bytes(), tips.iter().map(|log| *log.tip.id.as_bytes()).collect());
    }

    /// Adds a group of the scope `Messages`.
    pub fn add_messages(&mut self, group: &Group) {
        self.0.update(group.id().as_bytes());
        self.0.update(&(group.authors().len() as u64).to_be_bytes());
        group.authors().iter().for_each(|author| self.add_log(group, author));
    }

    /// Adds an author of the scope `Logs`.
    pub fn add_log(&mut self, group: &Group, author: &IdentityId) {
        let tips = group.message_tips(author);
        self.add(author.as_bytes(), tips.iter().map(|tip| *tip.id.as_bytes()).collect());
    }

    /// The fingerprint of what has been added.
    pub fn finish(&self) -> Fingerprint {
        Fingerprint(*self.0.finalize().as_bytes().first_chunk().expect("32 bytes hold 16"))
    }

    /// Peers hold the branches of a fork in the order in which they came, so tips are sorted.
    fn add(&mut self, id: &[u8; 32], mut tips: Vec<[u8; 32]>) {
        tips.sort_unstable();
        self.0.update(id).update(&(tips.len() as u64).to_be_bytes()).update(tips.as_flattened());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_is_in_exactly_one_part_of_its_range() {
        for id in [[0; 32], [0xff; 32], *blake3::hash(b"any").as_bytes()] {
            let mut range = Range::ALL;
            while range.has_parts() {
                assert_eq!(Range::try_from(range.0), Ok(range));
                let mut parts = (0..PARTS).map(move |digit| range.part(digit));
                range = parts.find(|part| part.ids(|bytes| bytes).contains(&id)).unwrap();
                assert!(parts.all(|part| !part.ids(|bytes| bytes).contains(&id)));
            }
            assert!(Range::try_from(range.0).is_err());
        }
        assert!([0, 2, 0x20, u64::MAX].iter().all(|&number| Range::try_from(number).is_err()));
    }
}
