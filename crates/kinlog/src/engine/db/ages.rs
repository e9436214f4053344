//! How many bytes of a group's messages will have ended by when. It tells when a compaction is worth its
//! cost, without reading the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most times that are told apart. A member can date each message as it likes.
const BUCKETS: usize = 512;

/// Bytes by time. It may count some as later than they are, but never as earlier.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ages(BTreeMap<u64, u64>);

impl Ages {
    /// Adds some bytes at a time, which is rounded up to a multiple of `step`.
    pub(super) fn add(&mut self, time: u64, step: u64, bytes: u64) {
        *self.0.entry(time.div_ceil(step).saturating_mul(step)).or_default() += bytes;
        if self.0.len() > BUCKETS {
            let all = Vec::from_iter(std::mem::take(&mut self.0));
            let merge =
                |pair: &[(u64, u64)]| (pair[pair.len() - 1].0, pair.iter().map(|it| it.1).sum());
            self.0 = all.chunks(2).map(merge).collect();
        }
    }

    pub(super) fn bytes_until(&self, time: u64) -> u64 {
        self.0.range(..=time).map(|(_, bytes)| bytes).sum()
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_times_fits_and_none_is_counted_early() {
        let mut ages = Ages::default();
        (1..=5000).for_each(|time| ages.add(time * 7, 10, 1));
        ages.add(u64::MAX, 10, 1);
        assert!(ages.0.len() <= BUCKETS);
        assert!((0..=5000).all(|time| ages.bytes_until(time * 7) <= time));
        assert_eq!((ages.bytes_until(34_000) > 4000, ages.bytes_until(u64::MAX)), (true, 5001));
    }
}
