//! What a write has changed. The other parts of the engine learn of writes only through this.

use std::collections::BTreeMap;

use kinlog_core::sync::Log;
use kinlog_core::{DeviceIndex, GroupId};

use crate::types::Change;

/// What one or more writes have changed.
#[derive(Debug, Default)]
pub(crate) struct ChangeSet {
    groups: BTreeMap<GroupId, GroupChanges>,
    /// What the application's listeners are to be told, once the write is durable.
    pub(crate) notifications: Vec<Change>,
}

/// What has changed in one group.
#[derive(Debug, Default)]
pub(crate) struct GroupChanges {
    /// Whether the roster, the epochs or the pool may differ, or the group may be gone.
    pub(crate) membership: bool,
    /// The logs that have grown, each with whether this node wrote in it.
    pub(crate) grown: BTreeMap<Log, bool>,
    /// The lowest index of a device that has become a member, if any has.
    pub(crate) first_newcomer: Option<DeviceIndex>,
    /// Whether this identity has accepted an offer of the group.
    pub(crate) accepted: bool,
    /// Whether a request to join has been stored.
    pub(crate) requests: bool,
    /// Whether the chores of other groups may differ too.
    pub(crate) concerns_account: bool,
    /// Whether messages have been erased, or the node may lack others than it did, or keeps another amount.
    pub(crate) history: bool,
}

impl ChangeSet {
    pub(crate) fn groups(&self) -> impl Iterator<Item = (GroupId, &GroupChanges)> {
        self.groups.iter().map(|(&id, changes)| (id, changes))
    }

    /// The groups whose membership may have changed.
    pub(crate) fn membership(&self) -> impl Iterator<Item = GroupId> {
        self.groups().filter(|(_, changes)| changes.membership).map(|(id, _)| id)
    }

    /// Adds the changes of a later write.
    pub(crate) fn merge(&mut self, later: Self) {
        for (id, later) in later.groups {
            let changes = self.group_mut(id);
            changes.membership |= later.membership;
            changes.accepted |= later.accepted;
            changes.requests |= later.requests;
            changes.history |= later.history;
            changes.concerns_account |= later.concerns_account;
            later.first_newcomer.into_iter().for_each(|device| changes.add_newcomer(device));
            later.grown.into_iter().for_each(|(log, own)| changes.add_growth(log, own));
        }
        self.notifications.extend(later.notifications);
    }

    pub(super) fn group_mut(&mut self, id: GroupId) -> &mut GroupChanges {
        self.groups.entry(id).or_default()
    }
}

impl GroupChanges {
    pub(super) fn add_growth(&mut self, log: Log, own: bool) {
        *self.grown.entry(log).or_default() |= own;
    }

    pub(super) fn add_newcomer(&mut self, device: DeviceIndex) {
        self.first_newcomer = Some(self.first_newcomer.map_or(device, |first| first.min(device)));
    }
}
