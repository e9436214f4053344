//! Divides the reserve of a full disk among the groups, so that no group can use up all of it.
//!
//! An eighth is split equally, and the rest goes to whichever groups need it first. For example, with four
//! groups each has 32 KiB to itself, however many epochs a member starts in one of the others.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::GroupId;
use kinlog_store::RESERVE_BYTES;

const OWN_PARTS: u64 = RESERVE_BYTES / 8;
const SHARED: u64 = RESERVE_BYTES - OWN_PARTS;
/// What an entry adds to the log besides itself, at most: its framing, and the records that follow from it.
const OVERHEAD: u64 = 256;

/// What peers' entries have taken of the reserve since it was last whole.
#[derive(Default)]
pub(super) struct Rations {
    taken: BTreeMap<GroupId, u64>,
    shared_taken: u64,
    /// The groups of which an entry has been left out.
    exhausted: BTreeSet<GroupId>,
}

impl Rations {
    /// Counts an entry of one of so many `groups`, and says whether it fits.
    pub(super) fn admits(&mut self, id: GroupId, bytes: u64, groups: usize) -> bool {
        let (bytes, taken) = (bytes + OVERHEAD, self.taken.entry(id).or_default());
        let own = (OWN_PARTS / groups.max(1) as u64).saturating_sub(*taken);
        let shared_taken = self.shared_taken + bytes.saturating_sub(own);
        if shared_taken > SHARED || self.exhausted.contains(&id) {
            if self.exhausted.insert(id) {
                tracing::warn!(group = %id, "the disk is full, and the group has used up its part of the reserve");
            }
            return false;
        }
        *taken += bytes;
        self.shared_taken = shared_taken;
        true
    }

    /// Whether a group is waiting, and new rations would give it more than these did.
    pub(super) fn are_worth_renewing(&self) -> bool {
        self.any_exhausted() && self.taken.values().any(|&taken| taken > 0)
    }

    pub(super) fn any_exhausted(&self) -> bool {
        !self.exhausted.is_empty()
    }

    pub(super) fn is_exhausted(&self, id: GroupId) -> bool {
        self.exhausted.contains(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_group_keeps_its_own_part_whatever_the_others_take() {
        let [first, second, third] = [1, 2, 3].map(|byte| GroupId::from_bytes([byte; 32]));
        let mut rations = Rations::default();
        assert!(rations.admits(first, 900_000, 4));
        for flooded in [first, second] {
            while rations.admits(flooded, 100, 4) {}
            assert!(rations.is_exhausted(flooded));
        }
        assert!(rations.admits(third, (32 << 10) - OVERHEAD, 4));
        assert!(!rations.admits(third, 1000, 4) && !rations.admits(third, 0, 4));
    }
}
