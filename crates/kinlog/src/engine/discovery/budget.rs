//! A token bucket: it allows a burst at once, and then one more after each interval.

use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(super) struct Budget {
    /// When all that was spent will have been made up.
    whole_at: Duration,
}

impl Budget {
    /// When the next one is allowed, which may be in the past.
    pub(super) fn allows_at(self, burst: u32, interval: Duration) -> Duration {
        self.whole_at.saturating_sub((burst - 1) * interval)
    }

    pub(super) fn spend(&mut self, now: Duration, interval: Duration) {
        self.whole_at = self.whole_at.max(now) + interval;
    }

    pub(super) fn refund(&mut self, interval: Duration) {
        self.whole_at = self.whole_at.saturating_sub(interval);
    }

    /// Forgives all that was spent beyond this many.
    pub(super) fn forgive_beyond(&mut self, now: Duration, spent: u32, interval: Duration) {
        self.whole_at = self.whole_at.min(now + spent * interval);
    }
}
