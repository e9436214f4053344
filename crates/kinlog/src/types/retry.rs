//! The policy for dialling a peer again.

use std::time::Duration;

/// When to dial a peer again.
///
/// The pause doubles with each failure, up to a cap, and a random part of up to half is taken off.
/// An attempt that gets no answer itself takes 5 s.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    attempts: Option<u32>,
    first: Duration,
    cap: Duration,
    /// Whether the application has chosen the pauses, even if they equal the default ones.
    has_own_pauses: bool,
}

impl Retry {
    /// Never gives up. The pause grows from 100 ms to 2 s, and after a minute to 30 s. At
    /// [low power](crate::Builder::low_power) it grows to 12 minutes.
    pub fn forever() -> Self {
        let (first, cap) = (Duration::from_millis(100), Duration::from_secs(2));
        Self { attempts: None, first, cap, has_own_pauses: false }
    }

    /// Gives up once this many attempts in a row have failed. The pause grows from 100 ms to 2 s.
    pub fn at_most(attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..Self::forever() }
    }

    /// Sets the first pause, and the longest, which then holds however long the peer is away.
    pub fn pauses(self, first: Duration, cap: Duration) -> Self {
        Self {
            first: first.max(Duration::from_millis(1)),
            cap: cap.max(Duration::from_millis(1)),
            has_own_pauses: true,
            ..self
        }
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.attempts.is_some()
    }

    /// Whether to give up after this many attempts in a row have failed.
    pub(crate) fn is_used_up(&self, failures: u32) -> bool {
        self.attempts.is_some_and(|attempts| failures >= attempts)
    }

    /// The pause after this many attempts in a row, before any random part is taken off.
    pub(crate) fn pause(&self, streak: u32) -> Duration {
        streak.checked_sub(1).map_or(Duration::ZERO, |doublings| {
            self.first.saturating_mul(1 << doublings.min(31)).min(self.cap)
        })
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::forever()
    }
}
