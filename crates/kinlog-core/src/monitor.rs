//! Which replicas of a pool to use, and their health as one node has observed it.
//!
//! A member uses the first `copies` healthy replicas, in an order that all members agree on. It
//! checks them in passes, and a replica's health changes only after three passes in a row have
//! disagreed with it. For example, a replica that misses two passes while it restarts stays in use.

use std::cmp::Reverse;

use crate::entry::Pool;
use crate::id::{GroupId, IdentityId};

/// Passes in a row that a replica must be bad, or good, before its health changes.
pub const PASSES: u8 = 3;
/// Groups in one pass, on average.
const SLICE_GROUPS: usize = 100;

/// What is wrong with a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum ReplicaFault {
    /// It did not answer in time.
    #[error("unreachable")]
    Unreachable,
    /// It has no room for more.
    #[error("over its quota")]
    OverQuota,
    /// It answers, but does not keep the group, or does not send it to this identity.
    #[error("refusing the group")]
    Refusing,
    /// A sync brought it no closer to what this node holds.
    #[error("staying behind")]
    Behind,
}

/// One replica's health in one group. It is healthy until shown otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Why it counts as unhealthy, if it does.
    pub verdict: Option<ReplicaFault>,
    /// What the last pass found, if there has been one.
    pub observed: Option<Result<(), ReplicaFault>>,
    /// How many passes in a row have gone against the verdict.
    against: u8,
}

impl Health {
    /// Records what one pass found, and returns whether the replica has turned healthy or
    /// unhealthy.
    pub fn observe(&mut self, found: Result<(), ReplicaFault>) -> bool {
        self.observed = Some(found);
        let agrees = found.is_ok() == self.verdict.is_none();
        self.against = if agrees { 0 } else { self.against + 1 };
        let turns = self.against == PASSES;
        if agrees || turns {
            (self.verdict, self.against) = (found.err(), 0);
        }
        turns
    }
}

impl Pool {
    /// The replicas in rendezvous order. Each one's rank depends on nothing but itself and the
    /// group, so all members agree, and losing one replica moves only the groups that used it.
    pub fn ranked(&self, group: GroupId) -> Vec<&(IdentityId, String)> {
        let mut ranked: Vec<_> = self.replicas.iter().collect();
        ranked.sort_by_cached_key(|(id, _)| {
            Reverse(blake3::derive_key(
                "kinlog 1 replica rank",
                &[*group.as_bytes(), *id.as_bytes()].concat(),
            ))
        });
        ranked.dedup_by_key(|(id, _)| *id);
        ranked
    }

    /// The first `copies` replicas that are healthy.
    pub fn choose(&self, group: GroupId, healthy: impl Fn(IdentityId) -> bool) -> Vec<IdentityId> {
        let ranked = self.ranked(group).into_iter().map(|(id, _)| *id);
        ranked.filter(|&id| healthy(id)).take(self.copies.into()).collect()
    }
}

/// The number of slices into which this many groups are divided. Each pass checks one slice.
pub fn slices(groups: usize) -> u64 {
    groups.div_ceil(SLICE_GROUPS).max(1) as u64
}

/// The slice that a group is in: the first 8 bytes of its id, modulo the number of slices.
pub fn slice_of(group: GroupId, slices: u64) -> u64 {
    u64::from_be_bytes(*group.as_bytes().first_chunk().expect("32 bytes hold 8")) % slices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups() -> impl Iterator<Item = GroupId> {
        (0..1000_u32).map(|n| GroupId::from_bytes(blake3::hash(&n.to_be_bytes()).into()))
    }

    #[test]
    fn health_turns_only_after_three_passes_in_a_row() {
        let mut health = Health::default();
        let verdicts: String = "xx.xx.xxx..x...x"
            .chars()
            .map(|pass| {
                health.observe(if pass == '.' { Ok(()) } else { Err(ReplicaFault::Behind) });
                if health.verdict.is_none() { '.' } else { 'x' }
            })
            .collect();
        assert_eq!(verdicts, "........xxxxxx..");
    }

    #[test]
    fn losing_a_replica_moves_only_its_own_groups_whatever_the_pools_order() {
        let ids = [1, 2, 3, 4].map(|n| IdentityId::from_bytes([n; 32]));
        let pool =
            Pool { replicas: ids.iter().map(|&id| (id, String::new())).collect(), copies: 2 };
        let reversed = Pool { replicas: pool.replicas.iter().rev().cloned().collect(), copies: 2 };
        let mut used = 0;
        for group in groups() {
            let before = pool.choose(group, |_| true);
            let after = reversed.choose(group, |id| id != ids[0]);
            assert!(
                after.len() == 2 && before.iter().all(|id| *id == ids[0] || after.contains(id))
            );
            used += usize::from(before.contains(&ids[0]));
        }
        assert!((450..550).contains(&used), "{used}");
    }

    #[test]
    fn slices_are_even() {
        assert_eq!([0, 100, 101, 1000].map(slices), [1, 1, 2, 10]);
        for slice in 0..10 {
            assert!(
                (70..130).contains(&groups().filter(|&group| slice_of(group, 10) == slice).count())
            );
        }
    }
}
