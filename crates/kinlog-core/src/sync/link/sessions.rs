//! The sessions of one link, and the limits on what its peer can make this node keep.
//!
//! A peer may name any group, held here or not, and gets a session for it. So the number of
//! sessions is limited, and so is the number of tips and presences in them. A stranger's limits are
//! lower.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use crate::id::GroupId;
use crate::limits;
use crate::sync::CloseReason;
use crate::sync::session::GroupSession;

pub(super) struct Sessions {
    by_group: BTreeMap<GroupId, GroupSession>,
    /// The groups whose sessions must be reviewed, and reported on, in the next poll.
    dirty: BTreeSet<GroupId>,
    /// Whether the peer came unasked, and is in none of this node's groups.
    is_stranger: bool,
    /// The tips and presences that were kept at the last count, plus all that have come since.
    items: usize,
}

impl Sessions {
    /// `served` are the groups of which the peer may be served anything, and `dialed` says that
    /// this node asked for the link.
    pub(super) fn new(served: BTreeSet<GroupId>, dialed: bool) -> Self {
        let is_stranger = !dialed && served.is_empty();
        Self { by_group: BTreeMap::new(), dirty: served, is_stranger, items: 0 }
    }

    pub(super) fn peer_is_stranger(&self) -> bool {
        self.is_stranger
    }

    pub(super) fn get(&self, group: GroupId) -> Option<&GroupSession> {
        self.by_group.get(&group)
    }

    pub(super) fn get_mut(&mut self, group: GroupId) -> Option<&mut GroupSession> {
        self.by_group.get_mut(&group)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &GroupSession> {
        self.by_group.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut GroupSession> {
        self.by_group.values_mut()
    }

    /// The groups in a range that have a session, in order.
    pub(super) fn ids_in(&self, range: impl RangeBounds<GroupId>) -> impl Iterator<Item = GroupId> {
        self.by_group.range(range).map(|(&group, _)| group)
    }

    pub(super) fn into_map(self) -> BTreeMap<GroupId, GroupSession> {
        self.by_group
    }

    pub(super) fn dirty(&self) -> Vec<GroupId> {
        self.dirty.iter().copied().collect()
    }

    pub(super) fn mark_dirty(&mut self, group: GroupId) {
        self.dirty.insert(group);
    }

    pub(super) fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.by_group.keys());
    }

    pub(super) fn take_dirty(&mut self) -> BTreeSet<GroupId> {
        std::mem::take(&mut self.dirty)
    }

    /// The session to review for a dirty group. If the peer `is_served` anything of the group, it
    /// is no stranger, and a session is created if there is none.
    pub(super) fn for_review(
        &mut self,
        group: GroupId,
        is_served: bool,
    ) -> Option<&mut GroupSession> {
        if !is_served && !self.by_group.contains_key(&group) {
            self.dirty.remove(&group);
            return None;
        }
        self.is_stranger &= !is_served;
        Some(self.by_group.entry(group).or_default())
    }

    /// The session of a group that the peer has named in a frame. It is created if the limit
    /// allows, and is marked dirty.
    pub(super) fn named_by_peer(
        &mut self,
        group: GroupId,
    ) -> Result<&mut GroupSession, CloseReason> {
        let limit = if self.is_stranger { limits::STRANGER_GROUPS } else { limits::LINK_GROUPS };
        if self.by_group.len() >= limit && !self.by_group.contains_key(&group) {
            return Err(CloseReason::Overloaded);
        }
        self.dirty.insert(group);
        Ok(self.by_group.entry(group).or_default())
    }

    /// Checks the limit after a frame with this many tips or presences. Most of those replace
    /// earlier ones, so what is really kept is counted only when the running total gets large.
    pub(super) fn count_items(&mut self, items: usize) -> Result<(), CloseReason> {
        let limit = if self.is_stranger { limits::STRANGER_TIPS } else { limits::LINK_TIPS };
        self.items += items;
        if self.items > 2 * limit {
            self.items = self.iter().map(GroupSession::stored_items).sum();
            if self.items > limit {
                return Err(CloseReason::Overloaded);
            }
        }
        Ok(())
    }

    /// Sets the goals of a new round, and returns the groups that the round must wait for: those in
    /// which something is wanted, or all of them in the opening round.
    pub(super) fn set_goals(&mut self, is_opening: bool) -> Vec<GroupId> {
        let mut groups = Vec::new();
        for (&group, session) in &mut self.by_group {
            if is_opening || session.wants_anything() {
                session.set_goals();
                self.dirty.insert(group);
                groups.push(group);
            }
        }
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::IdentityId;
    use crate::testing::GROUP;

    fn numbered(n: usize) -> [u8; 32] {
        blake3::hash(&n.to_be_bytes()).into()
    }

    #[test]
    fn a_stranger_may_name_fewer_groups_until_it_turns_out_to_be_a_member() {
        let mut sessions = Sessions::new(BTreeSet::new(), false);
        for n in 0..limits::STRANGER_GROUPS {
            sessions.named_by_peer(GroupId::from_bytes(numbered(n))).unwrap();
        }
        assert_eq!(sessions.named_by_peer(GROUP).err(), Some(CloseReason::Overloaded));
        sessions.for_review(GroupId::from_bytes(numbered(0)), true);
        assert_eq!(sessions.named_by_peer(GROUP).err(), None);
    }

    #[test]
    fn only_items_that_are_kept_count_against_the_limit() {
        let mut sessions = Sessions::new(BTreeSet::new(), false);
        let mut receive = |numbers: std::ops::Range<usize>| {
            let members = numbers.map(|n| (IdentityId::from_bytes(numbered(n)), 1)).collect();
            sessions.named_by_peer(GROUP).unwrap().handle_presence(members);
            sessions.count_items(limits::STRANGER_TIPS)
        };
        for _ in 0..4 {
            assert_eq!(receive(0..limits::STRANGER_TIPS), Ok(()));
        }
        assert_eq!(receive(1..limits::STRANGER_TIPS + 1), Err(CloseReason::Overloaded));
    }
}
