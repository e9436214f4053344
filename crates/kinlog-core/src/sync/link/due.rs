//! A set of groups that share one timer.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::time::Duration;

use crate::id::GroupId;

/// Groups that need something done. All are due at the earliest time that any was added for.
#[derive(Default)]
pub(super) struct DueGroups {
    groups: BTreeSet<GroupId>,
    due: Duration,
    last_popped: Option<GroupId>,
}

impl DueGroups {
    pub(super) fn contains(&self, group: GroupId) -> bool {
        self.groups.contains(&group)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (!self.groups.is_empty()).then_some(self.due)
    }

    pub(super) fn add(&mut self, group: GroupId, due: Duration) {
        self.due = self.deadline().map_or(due, |earlier| earlier.min(due));
        self.groups.insert(group);
    }

    /// Removes one group if they are due. They take turns, so one that is added again waits for the rest.
    pub(super) fn pop_due(&mut self, now: Duration) -> Option<GroupId> {
        let after = self.last_popped.map_or(Bound::Unbounded, Bound::Excluded);
        let mut in_turn = self.groups.range((after, Bound::Unbounded)).chain(&self.groups);
        let group = *in_turn.next().filter(|_| self.due <= now)?;
        self.groups.remove(&group);
        self.last_popped = Some(group);
        Some(group)
    }

    /// Removes all the groups if they are due, and otherwise none.
    pub(super) fn take_due(&mut self, now: Duration) -> BTreeSet<GroupId> {
        if self.due <= now { std::mem::take(&mut self.groups) } else { BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{GROUP, secs};

    #[test]
    fn all_groups_fall_due_with_the_earliest() {
        let other = GroupId::from_bytes([2; 32]);
        let mut groups = DueGroups::default();
        groups.add(GROUP, secs(3));
        groups.add(other, secs(9));
        assert!(groups.take_due(secs(2)).is_empty());
        assert_eq!(groups.take_due(secs(3)), [GROUP, other].into());
        assert_eq!(groups.deadline(), None);
        groups.add(other, secs(9));
        assert_eq!(groups.deadline(), Some(secs(9)));
    }
}
