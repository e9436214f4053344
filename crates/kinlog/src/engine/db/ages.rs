//! How many bytes of a group's messages will have ended by when. It tells when a compaction is worth its
//! cost, without reading the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most times that are told apart. A member can date each message as it likes.
const BUCKETS: usize = 512;

/// Bytes by time. The earliest times are exact, and the rest count as the last, until the next compaction counts
/// afresh.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ages(BTreeMap<u64, u64>);

impl Ages {
    /// Adds some bytes at a time, which is rounded up to a multiple of `step`.
    pub(super) fn add(&mut self, time: u64, step: u64, bytes: u64) {
        *self.0.entry(time.div_ceil(step).saturating_mul(step)).or_default() += bytes;
        if self.0.len() > BUCKETS
            && let Some(((last, later), (_, earlier))) = self.0.pop_last().zip(self.0.pop_last())
        {
            self.0.insert(last, earlier + later);
        }
    }

    pub(super) fn bytes_until(&self, time: u64) -> u64 {
        self.0.range(..=time).map(|(_, bytes)| bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_times_fits_and_the_earliest_stay_exact() {
        let mut ages = Ages::default();
        (1..=5000).for_each(|time| ages.add(time * 10 - 3, 10, 1));
        ages.add(u64::MAX, 10, 1);
        assert_eq!(ages.0.len(), BUCKETS);
        assert_eq!(
            [9, 10, 5110, 50_000, u64::MAX].map(|time| ages.bytes_until(time)),
            [0, 1, 511, 511, 5001]
        );
    }
}
