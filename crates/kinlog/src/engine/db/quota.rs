//! The limits on what a node stores: for all the groups of which it is a replica, and for the messages of
//! any one group.
//!
//! A part of a replica's quota is set aside as a *reserve* for each of its groups, which only that group's
//! membership entries may use. The rest is shared. For example, a replica with 16 MiB and four groups stops
//! taking messages at 15 MiB, and each group can then still pass 256 KiB of exclusions through it, whatever
//! the other three do.

use std::collections::BTreeMap;

use kinlog_core::GroupId;
use kinlog_core::sync::Room;

use crate::types::Quotas;

/// The groups' reserves are equal parts of one part in this many of the quota.
const RESERVE_ONE_IN: u64 = 16;
/// But no reserve is smaller than this, unless the quota is tiny. It holds a few exclusions of a small group.
const LEAST_RESERVE: u64 = 4 << 10;
/// A new group is refused unless this much of the shared room is left beside its reserve.
const NEW_GROUP_BYTES: u64 = 1 << 10;

pub(super) struct Quota {
    limits: Quotas,
    /// The groups of which an entry has been left out, with what they may still take.
    limited: BTreeMap<GroupId, Room>,
}

/// What a replica stores, as seen from one of its groups.
#[derive(Clone, Default)]
pub(super) struct ReplicaUsage {
    /// The size of the entries of all its groups.
    pub(super) bytes: u64,
    /// How much of its reserve each other group has used.
    pub(super) reserves_used: Vec<u64>,
    /// The same for this group. It is absent if the group is new.
    pub(super) own_reserve_used: Option<u64>,
}

/// What one delivery of a group's entries may still add. Entries are counted as they are admitted: those
/// that are not must cost nothing, or anyone could use the quota up.
pub(super) struct Allowance {
    shared: u64,
    reserve: u64,
    messages: u64,
    /// How much of its reserve the group has used.
    pub(super) reserve_used: u64,
    /// What may follow the entries that have been left out, since later ones may depend on those.
    pub(super) room: Room,
}

impl Quota {
    pub(super) fn new(limits: Quotas) -> Self {
        Self { limits, limited: BTreeMap::new() }
    }

    pub(super) fn limits_replicas(&self) -> bool {
        self.limits.replicated.is_some()
    }

    pub(super) fn room(&self, id: GroupId) -> Room {
        self.limited.get(&id).copied().unwrap_or(Room::Everything)
    }

    /// The groups of which something has been left out.
    pub(super) fn limited(&self) -> impl Iterator<Item = GroupId> {
        self.limited.keys().copied()
    }

    /// The allowance of a group that holds `message_bytes`. There is a `replica` if it is kept as one.
    pub(super) fn allowance(
        &self,
        id: GroupId,
        message_bytes: u64,
        replica: Option<ReplicaUsage>,
    ) -> Allowance {
        let messages = self.limits.group_messages.unwrap_or(u64::MAX).saturating_sub(message_bytes);
        // A membership entry that fits is always taken: it may be an exclusion.
        let room = self.room(id).max(Room::Membership);
        let unlimited = Allowance { shared: u64::MAX, reserve: 0, messages, reserve_used: 0, room };
        let Some((limit, usage)) = self.limits.replicated.zip(replica) else { return unlimited };

        let all_reserves = limit / RESERVE_ONE_IN;
        let groups = usage.reserves_used.len() as u64 + 1;
        let each = (all_reserves / groups).max(LEAST_RESERVE.min(all_reserves));
        let free = limit.saturating_sub(usage.bytes);
        let others: u64 = usage.reserves_used.iter().map(|&used| each.saturating_sub(used)).sum();
        let (shared, reserve, reserve_used) = match usage.own_reserve_used {
            None => (free.saturating_sub(others + each), 0, 0),
            // There is room to make the reserve whole again.
            Some(_) if free >= others + each => (free - others - each, each, 0),
            Some(used) => {
                let reserve = each.saturating_sub(used).min(free);
                (free.saturating_sub(others + reserve), reserve, used)
            }
        };
        Allowance { shared, reserve, reserve_used, ..unlimited }
    }

    /// Notes what a group has room for, now that something of it has been left out.
    pub(super) fn limit(&mut self, id: GroupId, room: Room) {
        if room < self.room(id) {
            self.limited.insert(id, room);
            let what = if room == Room::Nothing { "entries" } else { "messages" };
            tracing::warn!(
                group = %id,
                "a quota is used up, so no more of the group's {what} are taken: raise it, or erase a group"
            );
        }
    }

    /// Room has been freed, so every group may try again. Returns those that had run out.
    pub(super) fn lift(&mut self) -> Vec<GroupId> {
        std::mem::take(&mut self.limited).into_keys().collect()
    }
}

impl Allowance {
    pub(super) fn has_room_for_a_new_group(&self) -> bool {
        self.shared >= NEW_GROUP_BYTES
    }

    /// Counts an entry of this many bytes, and says whether it fits.
    pub(super) fn admits(&mut self, bytes: usize, is_message: bool) -> bool {
        let bytes = bytes as u64;
        let left = if is_message {
            self.shared.min(self.messages)
        } else {
            self.shared.saturating_add(self.reserve)
        };
        if bytes > left || !self.room.fits(is_message) {
            self.room = self.room.min(if is_message { Room::Membership } else { Room::Nothing });
            return false;
        }
        let from_reserve = bytes.saturating_sub(self.shared);
        self.shared -= bytes - from_reserve;
        self.reserve -= from_reserve;
        self.reserve_used += from_reserve;
        self.messages -= if is_message { bytes } else { 0 };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: GroupId = GroupId::from_bytes([1; 32]);

    /// The allowance under a quota of 160,000, of which two groups have a reserve of 5,000 each.
    fn allowance(bytes: u64, other_used: u64, own_reserve_used: Option<u64>) -> Allowance {
        let quota = Quota::new(Quotas { replicated: Some(160_000), group_messages: None });
        let usage = ReplicaUsage { bytes, reserves_used: vec![other_used], own_reserve_used };
        quota.allowance(GROUP, 0, Some(usage))
    }

    #[test]
    fn a_group_may_use_its_own_reserve_for_membership_entries_and_never_anothers() {
        let mut first = allowance(149_900, 0, Some(0));
        assert!(first.admits(100, true) && !first.admits(1, true));
        assert!(first.admits(5000, false) && !first.admits(1, false));
        assert_eq!((first.reserve_used, first.room), (5000, Room::Nothing));
        assert!(!allowance(155_000, 0, Some(5000)).admits(1, false));

        let mut second = allowance(155_000, 5000, Some(0));
        assert!(!second.admits(1, true) && second.admits(5000, false) && !second.admits(1, false));
    }

    #[test]
    fn a_new_group_needs_room_for_its_reserve_too() {
        assert!(allowance(148_000, 0, None).has_room_for_a_new_group());
        assert!(!allowance(150_000, 0, None).has_room_for_a_new_group());
        assert!(!allowance(150_000, 0, None).admits(1, false));
    }

    #[test]
    fn a_reserve_is_made_whole_once_there_is_room() {
        assert_eq!(allowance(150_001, 0, Some(3000)).reserve_used, 3000);
        assert_eq!(allowance(150_000, 0, Some(3000)).reserve_used, 0);
    }

    #[test]
    fn nothing_follows_a_membership_entry_that_was_left_out() {
        let mut allowance = allowance(0, 0, Some(0));
        assert!(!allowance.admits(160_001, false) && !allowance.admits(1, false));
    }

    #[test]
    fn the_quota_of_one_group_limits_only_its_messages() {
        let quota = Quota::new(Quotas { replicated: None, group_messages: Some(1000) });
        let mut allowance = quota.allowance(GROUP, 900, None);
        assert!(allowance.admits(100, true) && !allowance.admits(1, true));
        assert!(allowance.admits(1 << 20, false));
    }
}
