//! How long messages and keys last.
//!
//! With a retention, time is divided into *periods*. An epoch *closes* at the end of one, and *expires* the
//! retention later. For example, with a retention of 28 days a period is a week, and a message that is
//! written on the 3rd stops showing on the 31st.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An hour, in milliseconds.
pub const HOUR: u64 = 3_600_000;
/// A day, in milliseconds.
pub const DAY: u64 = 24 * HOUR;
/// How long before an epoch closes the next one is started.
pub(crate) const LEAD: u64 = HOUR;
/// A key is stale for an epoch that closes more than this and a period after the key's first use.
const STALE_AFTER: u64 = 30 * DAY;
/// A live epoch closes within two periods, so no key is stale for one sooner than this after its first use.
pub(crate) const REPLACE_AFTER: u64 = STALE_AFTER - LONGEST_PERIOD;
const LONGEST_PERIOD: u64 = 7 * DAY;

/// How long a message lasts, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Retention(pub u64);

/// The times that an expiring epoch states, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    /// When writers stop using it.
    pub closes: u64,
    /// When its key is erased.
    pub expires: u64,
}

impl Retention {
    /// The length of a period, in milliseconds.
    pub fn period(self) -> u64 {
        (self.0 / 4).clamp(DAY, LONGEST_PERIOD)
    }

    /// The lifetime of an epoch that is started `now`. Periods are counted from 1970, and one that is about to
    /// end is passed over.
    pub fn lifetime_at(self, now: u64) -> Lifetime {
        let period = self.period();
        let closes = (now.saturating_add(LEAD) / period * period).saturating_add(period);
        Lifetime { closes, expires: closes.saturating_add(self.0) }
    }

    /// The same, as a duration.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl Lifetime {
    /// The retention under which the epoch was started.
    pub fn retention(self) -> Retention {
        Retention(self.expires.saturating_sub(self.closes))
    }

    /// The length of its period, in milliseconds.
    pub fn period(self) -> u64 {
        self.retention().period()
    }

    /// Whether it closes more than two periods ahead.
    pub fn is_early(self, now: u64) -> bool {
        now < self.live_from()
    }

    /// Whether it is neither early nor expired.
    pub fn is_live(self, now: u64) -> bool {
        (self.live_from()..self.expires).contains(&now)
    }

    /// Whether it is neither early nor closed, so that it may be written in.
    pub fn is_open(self, now: u64) -> bool {
        (self.live_from()..self.closes).contains(&now)
    }

    pub(crate) fn live_from(self) -> u64 {
        self.closes.saturating_sub(2 * self.period())
    }

    /// Whether it expires a `retention` after it closes.
    pub(crate) fn is_under(self, retention: Retention) -> bool {
        self.expires == self.closes.saturating_add(retention.0)
    }

    /// A key whose first use was before this time is stale for the epoch.
    pub(crate) fn stale_before(self) -> u64 {
        self.closes.saturating_sub(STALE_AFTER + self.period())
    }

    /// When a message expires that its writer has dated `written`.
    pub fn expiry_of(self, written: u64) -> u64 {
        written.saturating_add(self.retention().0).min(self.expires)
    }
}
