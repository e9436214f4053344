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
        (self.0 / 4).clamp(DAY, 7 * DAY)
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

    /// When a message expires that its writer has dated `written`.
    pub fn expiry_of(self, written: u64) -> u64 {
        written.saturating_add(self.retention().0).min(self.expires)
    }
}
