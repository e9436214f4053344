//! Which connections are logged at the level `info`.
//!
//! Strangers must not be able to fill the operator's log, and nor must the visits that members' monitors pay to
//! a replica.

use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::sync::Ending;

use super::dials::Dials;
use crate::engine::db::{Db, GroupRef, StoredOffer};

const PERIOD: Duration = Duration::from_secs(60);
const LINES: u32 = 60;

#[derive(Default)]
pub(super) struct ConnectionLog {
    /// For the links of a replica.
    budget: LogBudget,
}

impl ConnectionLog {
    pub(super) fn connected(&mut self, now: Duration, db: &Db, dials: &Dials, peer: IdentityId) {
        if self.is_logged(now, db, dials, peer) {
            tracing::info!(%peer, "peer connected");
        }
    }

    pub(super) fn closed(
        &mut self,
        now: Duration,
        db: &Db,
        dials: &Dials,
        peer: IdentityId,
        ending: Ending,
    ) {
        if self.is_logged(now, db, dials, peer) {
            tracing::info!(%peer, why = %ending, "link closed");
        } else {
            tracing::debug!(%peer, why = %ending, "link closed");
        }
    }

    fn is_logged(&mut self, now: Duration, db: &Db, dials: &Dials, peer: IdentityId) -> bool {
        let is_served = |group: GroupRef<'_>| group.is_replica(&db.me()) && group.knows(&peer);
        let has_offered = |offer: &StoredOffer| offer.as_replica && offer.peers[0].0 == peer;
        dials.is_active(peer)
            || db.groups().any(|group| group.is_member(&peer) && !group.is_replica(&db.me()))
            || ((db.groups().any(is_served) || db.offers().values().any(has_offered))
                && self.budget.allows(now))
    }
}

/// Allows 60 lines a minute.
#[derive(Default)]
pub(crate) struct LogBudget {
    period_ends: Duration,
    lines: u32,
}

impl LogBudget {
    /// Counts a line, and says whether it may be logged.
    pub(crate) fn allows(&mut self, now: Duration) -> bool {
        if now >= self.period_ends {
            *self = Self { period_ends: now + PERIOD, lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= LINES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_minute_has_its_own_lines() {
        let mut budget = LogBudget::default();
        let allowed = [0, 59, 60]
            .map(|second| (0..100).filter(|_| budget.allows(Duration::from_secs(second))).count());
        assert_eq!(allowed, [60, 0, 60]);
    }
}
