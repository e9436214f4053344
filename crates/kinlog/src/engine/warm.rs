//! Computes pairwise secrets while the node has time, so that no exclusion has to wait for them.

use std::collections::BTreeSet;
use std::time::Duration;

use kinlog_core::crypto::AGREED_TOGETHER;
use kinlog_core::{DeviceIndex, GroupId, Role, RoleChange};

use super::{Engine, Held};

/// A node that is closed again sooner than this would never use the secrets.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// The rest between two pieces of work, which leaves most of a core to others.
const PAUSE: Duration = Duration::from_millis(3);
/// The most people who are looked at in one turn.
const LOOKED_AT: usize = 8192;

#[derive(Default)]
pub(super) struct Warming {
    /// The groups that may have members with whom no secret has been computed.
    groups: BTreeSet<GroupId>,
    pub(super) due: Option<Duration>,
}

impl Held {
    /// Those who are back may have been passed over while they were out.
    pub(super) fn warm_again(&mut self, changes: &[RoleChange]) {
        let back = changes.iter().filter(|change| change.before == Some(Role::Former));
        self.warmed = back
            .filter_map(|change| self.group.device(&change.who))
            .fold(self.warmed, DeviceIndex::min);
    }
}

impl Engine {
    /// Notes that a group's roster may have changed.
    pub(super) fn warm_later(&mut self, id: GroupId) {
        if self.watchers.are_on() && self.host.has_threads() {
            self.warming.groups.insert(id);
            self.warming.due.get_or_insert(self.now + FIRST_WAIT);
        }
    }

    /// Does one short piece of the work, if it is due.
    pub(super) fn warm_some(&mut self) {
        if self.warming.due.is_none_or(|due| due > self.now) {
            return;
        }
        let (me, mut cold, mut looked_at) = (self.me(), Vec::new(), 0);
        'piece: while let Some(id) = self.warming.groups.first() {
            if let Some(held) = self.groups.get_mut(id).filter(|held| held.group.is_member(&me)) {
                for who in held.group.named_from(held.warmed) {
                    if cold.len() == AGREED_TOGETHER || looked_at == LOOKED_AT {
                        break 'piece;
                    }
                    (held.warmed, looked_at) =
                        (DeviceIndex::new(held.warmed.index() + 1), looked_at + 1);
                    if held.group.is_member(&who) && !self.secrets.is_warm(&who) {
                        cold.push(who);
                    }
                }
            }
            self.warming.groups.pop_first();
        }
        self.secrets.warm(&cold);
        self.warming.due = self.warming.groups.first().map(|_| self.now + PAUSE);
    }

    /// How many members of a group an exclusion would have to compute a secret for.
    pub(crate) fn cold_members(&self, id: GroupId) -> usize {
        let Some(held) = self.groups.get(&id) else { return 0 };
        let members =
            held.group.named_from(DeviceIndex::default()).filter(|who| held.group.is_member(who));
        members.filter(|who| !self.secrets.is_warm(who)).count()
    }
}
