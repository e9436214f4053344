//! The limits on what a node stores: for all the groups of which it is a replica, and for the messages of
//! any one group.
//!
//! A part of a replica's quota is set aside as a *reserve* for each of its groups, which only that group's
//! membership entries may use. The rest is shared. A reserve is filled from what is free, and is never taken
//! back. For example, a group of 100 keeps its 39 kB however many groups an outsider starts, and however
//! large it makes them.

use std::collections::BTreeMap;

use kinlog_core::GroupId;
use kinlog_core::sync::Room;

use crate::types::Quotas;

/// A full reserve holds this many exclusions, each of a fixed part and a part for each member.
const RESERVE_EXCLUSIONS: u64 = 4;
const EXCLUSION_BYTES: u64 = 1 << 10;
const EXCLUSION_BYTES_PER_MEMBER: u64 = 90;
/// But no reserve is more than one part in this many of the quota.
const RESERVE_ONE_IN: u64 = 16;
/// A new group is refused unless this much of the shared room is left beside its reserve.
const NEW_GROUP_BYTES: u64 = 1 << 10;

pub(super) struct Quota {
    limits: Quotas,
    /// The groups of which an entry has been left out, with what they may still take.
    limited: BTreeMap<GroupId, Room>,
    /// The last new group for which there was no room, unless there has been room since.
    turned_away: Option<GroupId>,
}

/// What a replica stores, as seen from one of its groups.
#[derive(Clone, Default)]
pub(super) struct ReplicaUsage {
    /// The size of the entries of all its groups.
    pub(super) bytes: u64,
    pub(super) others: Vec<Reserve>,
    /// It is absent if the group is new.
    pub(super) own: Option<Reserve>,
}

/// One group's reserve.
#[derive(Clone, Copy)]
pub(super) struct Reserve {
    /// What is set aside now.
    pub(super) left: u64,
    /// What should be.
    pub(super) full: u64,
}

/// What one delivery of a group's entries may still add. Entries are counted as they are admitted: those
/// that are not must cost nothing, or anyone could use the quota up.
pub(super) struct Allowance {
    shared: u64,
    /// What is left of the group's reserve, if it has one.
    pub(super) reserve: Option<u64>,
    messages: u64,
    pub(super) has_admitted_membership: bool,
    /// What may follow the entries that have been left out, since later ones may depend on those.
    pub(super) room: Room,
}

impl Quota {
    pub(super) fn new(limits: Quotas) -> Self {
        Self { limits, limited: BTreeMap::new(), turned_away: None }
    }

    pub(super) fn limits_replicas(&self) -> bool {
        self.limits.replicated.is_some()
    }

    pub(super) fn room(&self, id: GroupId) -> Room {
        self.limited.get(&id).copied().unwrap_or(Room::Everything)
    }

    /// The groups of which something has been left out.
    pub(super) fn limited(&self) -> impl Iterator<Item = GroupId> {
        self.limited
            .keys()
            .copied()
            .chain(self.turned_away.filter(|id| !self.limited.contains_key(id)))
    }

    /// The size of the full reserve of a group with so many members.
    pub(super) fn full_reserve(&self, members: usize) -> u64 {
        let exclusion = EXCLUSION_BYTES + EXCLUSION_BYTES_PER_MEMBER * members as u64;
        (RESERVE_EXCLUSIONS * exclusion).min(self.limits.replicated.unwrap_or(0) / RESERVE_ONE_IN)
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
        let unlimited = Allowance {
            shared: u64::MAX,
            reserve: None,
            messages,
            has_admitted_membership: false,
            room,
        };
        let Some((limit, usage)) = self.limits.replicated.zip(replica) else { return unlimited };

        let own = usage.own.unwrap_or(Reserve { left: 0, full: self.full_reserve(1) });
        let sum = |of: fn(&Reserve) -> u64| usage.others.iter().map(of).sum::<u64>();
        let free = limit.saturating_sub(usage.bytes);
        // If the quota has been lowered, less may be free than is set aside.
        let reserve =
            own.left.max(own.full.min(free.saturating_sub(sum(|other| other.left)))).min(free);
        // Reserves that are not full have the first claim on room that has been freed.
        let shared = free.saturating_sub(reserve + sum(|other| other.left.max(other.full)));
        Allowance { shared, reserve: Some(reserve), ..unlimited }
    }

    /// Notes whether there was room for a new group.
    pub(super) fn handle_new_group(&mut self, id: GroupId, had_room: bool) {
        self.turned_away = (!had_room).then_some(id);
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
        self.turned_away = None;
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
            self.shared.saturating_add(self.reserve.unwrap_or(0))
        };
        if bytes > left || !self.room.fits(is_message) {
            self.room = self.room.min(if is_message { Room::Membership } else { Room::Nothing });
            return false;
        }
        let from_reserve = bytes.saturating_sub(self.shared);
        self.shared -= bytes - from_reserve;
        self.reserve = self.reserve.map(|left| left - from_reserve);
        self.messages -= if is_message { bytes } else { 0 };
        self.has_admitted_membership |= !is_message;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: GroupId = GroupId::from_bytes([1; 32]);

    /// The allowance under a quota of 160,000, beside one other group. A full reserve has 5,000.
    fn allowance(bytes: u64, others_left: u64, own_left: Option<u64>) -> Allowance {
        let quota = Quota::new(Quotas { replicated: Some(160_000), group_messages: None });
        let reserve = |left| Reserve { left, full: 5000 };
        let usage =
            ReplicaUsage { bytes, others: vec![reserve(others_left)], own: own_left.map(reserve) };
        quota.allowance(GROUP, 0, Some(usage))
    }

    #[test]
    fn a_group_may_use_its_own_reserve_for_membership_entries_and_never_anothers() {
        let mut first = allowance(149_900, 5000, Some(5000));
        assert!(first.admits(100, true) && !first.admits(1, true));
        assert!(first.admits(5000, false) && !first.admits(1, false));
        assert_eq!((first.reserve, first.room), (Some(0), Room::Nothing));
        assert!(!allowance(155_000, 5000, Some(0)).admits(1, false));

        let mut second = allowance(155_000, 0, Some(5000));
        assert!(!second.admits(1, true) && second.admits(5000, false) && !second.admits(1, false));
    }

    #[test]
    fn a_new_group_needs_room_for_its_reserve_too() {
        assert!(allowance(149_000, 5000, None).has_room_for_a_new_group());
        assert!(!allowance(150_000, 5000, None).has_room_for_a_new_group());
        assert!(!allowance(155_000, 5000, None).admits(1, false));
    }

    #[test]
    fn a_reserve_is_filled_before_any_message_is_taken() {
        assert_eq!(allowance(151_000, 5000, Some(3000)).reserve, Some(4000));
        assert_eq!(allowance(100_000, 5000, Some(3000)).reserve, Some(5000));
        assert!(!allowance(150_000, 0, Some(5000)).admits(1, true));
    }

    #[test]
    fn nothing_follows_a_membership_entry_that_was_left_out() {
        let mut allowance = allowance(0, 5000, Some(5000));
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
