//! The room that a replica gives to groups in which it has no seat.

use kinlog_core::{Entry, GroupId};

use super::Engine;

/// Messages leave this share of a quota free, so that a full replica still hears of exclusions.
const RESERVE_ONE_IN: u64 = 16;

pub(super) struct Quota {
    limit: u64,
    /// Whether an entry has been left out. Nothing is ever deleted, so it stays that way.
    pub(super) full: bool,
}

impl Quota {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self { limit: limit.unwrap_or(u64::MAX), full: false }
    }
}

impl Engine {
    /// The bytes of entries that are held for others.
    pub(super) fn replicated_bytes(&self) -> u64 {
        self.groups
            .values()
            .filter(|held| held.group.role(&self.me()).is_none())
            .map(|held| held.bytes)
            .sum()
    }

    /// The room that is left for a group, if it counts against a quota.
    pub(super) fn ration(&self, id: GroupId) -> Option<Ration> {
        let limited = self.quota.limit < u64::MAX && self.holdings().replicates(id);
        limited.then(|| Ration { used: self.replicated_bytes(), shut: false })
    }
}

/// Counts entries as they are admitted. Those that are not must cost nothing, or anyone could use
/// the quota up.
pub(super) struct Ration {
    used: u64,
    /// Whether a membership entry has been left out, on which any later entry may depend.
    shut: bool,
}

impl Quota {
    pub(super) fn fits(&mut self, ration: &mut Ration, entry: &Entry) -> bool {
        let (limit, used) = (self.limit, ration.used + entry.bytes().len() as u64);
        let room = if entry.is_message() {
            !self.full && used <= limit - limit / RESERVE_ONE_IN
        } else {
            used <= limit
        };
        if room && !ration.shut {
            ration.used = used;
            return true;
        }
        ration.shut |= !entry.is_message();
        if !std::mem::replace(&mut self.full, true) {
            tracing::warn!(
                quota = limit,
                "the quota is used up, so no more messages or groups are taken: raise it"
            );
        }
        false
    }
}
