//! The room that a replica gives to groups in which it has no seat.

use kinlog_core::{Entry, GroupId, Malformed};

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

    /// Drops those of some entries from a peer for which there is no room.
    pub(super) fn ration(&mut self, id: GroupId, entries: &mut Vec<Result<Entry, Malformed>>) {
        if self.quota.limit == u64::MAX || !self.holdings().replicates(id) {
            return;
        }
        let (limit, mut used) = (self.quota.limit, self.replicated_bytes());
        let fitting = entries.iter().take_while(|entry| {
            let Ok(entry) = entry else { return true };
            used += entry.bytes().len() as u64;
            used <= if entry.is_message() { limit - limit / RESERVE_ONE_IN } else { limit }
        });
        let fitting = fitting.count();
        if fitting < entries.len() && !std::mem::replace(&mut self.quota.full, true) {
            tracing::warn!(
                quota = limit,
                "the quota is used up, so no more messages or groups are taken: raise it"
            );
        }
        entries.truncate(fitting);
    }
}
