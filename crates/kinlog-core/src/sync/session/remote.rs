//! What the peer has announced: whether it serves this node, and the tips of its logs.

use std::collections::BTreeMap;

use crate::group::{Group, Holding, LogTip};
use crate::id::IdentityId;
use crate::index::Position;
use crate::messages::{Horizon, IndexError};
use crate::sync::Log;
use crate::sync::context::SessionContext;
use crate::sync::frame::Announce;

#[derive(Default)]
pub(super) struct Remote {
    serves_us: Option<bool>,
    tips: BTreeMap<Log, Vec<LogTip>>,
    /// Whether message tips were discarded, because this node was not fetching from the peer.
    discarded_tips: bool,
    common: Vec<Position>,
    /// The membership tips of the peer's first announcement that this node does not hold yet.
    opening_tips: Vec<LogTip>,
    horizon: Horizon,
}

impl Remote {
    /// Whether the peer serves this node everything, or `None` until it has announced the group.
    pub(super) fn serves_us(&self) -> Option<bool> {
        self.serves_us
    }

    pub(super) fn tips(&self, log: Log) -> &[LogTip] {
        self.tips.get(&log).map_or(&[], Vec::as_slice)
    }

    /// What the peer may lack before its tips.
    pub(super) fn horizon(&self) -> &Horizon {
        &self.horizon
    }

    pub(super) fn set_horizon(&mut self, horizon: Horizon) {
        self.horizon = horizon;
    }

    /// The logs whose tips the peer has announced.
    pub(super) fn logs(&self) -> impl Iterator<Item = Log> {
        self.tips.keys().copied()
    }

    /// This node no longer holds the group, so it has nothing in common with the peer.
    pub(super) fn forget_common(&mut self) {
        self.common.clear();
    }

    /// The latest membership entries that both sides are known to hold.
    pub(super) fn common(&self) -> &[Position] {
        &self.common
    }

    /// Whether this node lacks a membership entry that the peer's first announcement named.
    pub(super) fn lacks_opening_tips(&self) -> bool {
        !self.opening_tips.is_empty()
    }

    pub(super) fn has_discarded_tips(&self) -> bool {
        self.discarded_tips
    }

    /// The peer has offered a summary of its tips, and this node has not followed it up.
    pub(super) fn discard_tips(&mut self) {
        self.discarded_tips = true;
    }

    /// Returns whether tips were discarded. If so, the caller must ask the peer to repeat them.
    pub(super) fn take_discarded_tips(&mut self) -> bool {
        std::mem::take(&mut self.discarded_tips)
    }

    /// How many tips are kept, for the link's limit. A log without tips counts as one.
    pub(super) fn stored_items(&self) -> usize {
        self.opening_tips.len()
            + self.horizon.lacking.len()
            + self.tips.values().map(|tips| tips.len().max(1)).sum::<usize>()
    }

    /// Records an announcement, and returns the logs whose tips it replaced. Message tips are kept
    /// only if this node is `fetching` from the peer.
    pub(super) fn handle_announce(&mut self, announce: Announce, fetching: bool) -> Vec<Log> {
        let Announce { welcome, fresh, membership, messages, .. } = announce;
        if fresh {
            self.tips.clear();
            self.common.clear();
            self.discarded_tips = false;
        }
        // After a summary of all groups, message tips may come before the membership tips do.
        if (fresh || membership.is_some()) && self.serves_us.replace(welcome) != Some(welcome) {
            self.opening_tips = membership.clone().unwrap_or_default();
        }
        let mut replaced = Vec::new();
        if let Some(tips) = membership {
            self.tips.insert(None, tips);
            replaced.push(None);
        }
        if !fetching {
            self.discarded_tips |= !messages.is_empty();
            return replaced;
        }
        for (author, tips) in messages {
            let tips = tips.into_iter().map(|tip| LogTip { author, tip }).collect();
            self.tips.insert(Some(author), tips);
            replaced.push(Some(author));
        }
        replaced
    }

    /// Notes which of the peer's membership tips this node holds by now.
    pub(super) fn compare_with(&mut self, group: &Group) {
        self.opening_tips.retain(|log| group.position(&log.tip.id).is_none());
        let held = self.tips(None).iter().filter_map(|log| group.position(&log.tip.id));
        self.common = group.history.frontier(held.chain(self.common.iter().copied()));
    }

    /// The announced message tips that this node does not hold.
    pub(super) fn missing_message_tips(
        &self,
        context: SessionContext<'_>,
    ) -> Result<Vec<LogTip>, IndexError> {
        let mut missing = Vec::new();
        for (&log, tips) in self.tips.iter().filter(|(log, _)| log.is_some()) {
            missing.extend(context.missing(log, tips)?);
        }
        Ok(missing)
    }

    /// What the peer holds of this node's entries.
    pub(super) fn holding(
        &self,
        context: SessionContext<'_>,
        group: &Group,
    ) -> Result<Holding, IndexError> {
        let common = self.common.iter().map(|&at| group.log_tip(at));
        let membership: Vec<LogTip> = common.chain(self.tips(None).iter().copied()).collect();
        let tips_in =
            |author: &IdentityId| self.tips(Some(*author)).iter().map(|log| log.tip).collect();
        let index = context.archive.message_index(context.group_id);
        let holding = group.holding(context.me, &membership, tips_in, &*index)?;
        Ok(Holding { horizon: self.horizon.clone(), ..holding })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Command;
    use crate::testing::{ALICE, BOB, TestNode, id};

    #[test]
    fn message_tips_are_kept_only_while_fetching() {
        let mut node = TestNode::with_member(BOB);
        let tip = node.publish();
        let log = Some(id(ALICE));
        let mut remote = Remote::default();
        assert_eq!(remote.handle_announce(node.announcement(), false), [None]);
        assert!(remote.tips(log).is_empty() && remote.has_discarded_tips());

        assert_eq!(remote.handle_announce(node.announcement(), true), [None, log]);
        assert_eq!(remote.tips(log), [tip]);
        assert!(!remote.has_discarded_tips());
    }

    #[test]
    fn catching_up_ends_at_the_first_announcement_however_much_follows() {
        let behind = TestNode::with_member(BOB);
        let mut opening = TestNode::with_member(BOB);
        opening.run(Command::Rotate);
        let mut ahead = TestNode::with_member(BOB);
        ahead.run(Command::Rotate);
        ahead.run(Command::Rotate);

        let mut remote = Remote::default();
        remote.handle_announce(opening.announcement(), true);
        remote.handle_announce(ahead.announcement(), true);
        remote.compare_with(&behind.group);
        assert!(remote.lacks_opening_tips());
        remote.compare_with(&opening.group);
        assert!(!remote.lacks_opening_tips());
    }
}
