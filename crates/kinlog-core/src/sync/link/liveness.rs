//! The timers that tell whether a link's peer is still there.
//!
//! A link that has been silent for a while is *quiet*: the peer is dialled again, and a new link
//! may replace this one. After 12 s it is dead. A quiet peer that turns out to be alive was only
//! slow, and gets twice as long next time: for example 2.5 s at first, and then 5 s. Otherwise a
//! busy node's peers would keep dialling it, which would keep it busy.

use std::time::Duration;

use crate::sync::CloseReason;

/// How long a new link may be silent before it is quiet.
const QUIET: Duration = Duration::from_millis(2500);
/// How long a link may be silent before it is dead.
const DEAD: Duration = Duration::from_secs(12);
/// How long a peer may take over each part of its opening announcement.
const OPENING: Duration = Duration::from_secs(5);

pub(super) struct Liveness {
    heard_at: Duration,
    /// When the link began, or the peer's last announcement came.
    announced_at: Duration,
    polled_at: Duration,
    quiet_after: Duration,
}

impl Liveness {
    pub(super) fn new(now: Duration) -> Self {
        Self { heard_at: now, announced_at: now, polled_at: now, quiet_after: QUIET }
    }

    pub(super) fn is_quiet(&self, now: Duration) -> bool {
        now >= self.heard_at + self.quiet_after
    }

    /// Why the link must be closed, if a timer has expired.
    pub(super) fn timeout(&self, now: Duration, link_is_open: bool) -> Option<CloseReason> {
        if now >= self.heard_at + DEAD {
            return Some(CloseReason::Silent);
        }
        (!link_is_open && now >= self.announced_at + OPENING).then_some(CloseReason::NoOpening)
    }

    /// When the next timer expires. Turning quiet counts, since the peer is then dialled again.
    pub(super) fn deadline(&self, link_is_open: bool) -> Duration {
        let silence = if self.is_quiet(self.polled_at) { DEAD } else { self.quiet_after };
        let deadline = self.heard_at + silence;
        if link_is_open { deadline } else { deadline.min(self.announced_at + OPENING) }
    }

    /// The peer has shown a sign of life.
    pub(super) fn handle_activity(&mut self, now: Duration) {
        self.quiet_after = self.quiet_after_if_alive(now);
        self.heard_at = now;
    }

    pub(super) fn handle_announce(&mut self, now: Duration) {
        self.announced_at = now;
    }

    pub(super) fn handle_poll(&mut self, now: Duration) {
        self.polled_at = now;
    }

    /// How long the peer may be silent from now on, if it turns out to be alive.
    pub(super) fn quiet_after_if_alive(&self, now: Duration) -> Duration {
        if self.is_quiet(now) { DEAD.min(2 * self.quiet_after) } else { self.quiet_after }
    }

    /// Allows the peer at least as long a silence as a link that this one replaces did.
    pub(super) fn inherit(&mut self, quiet_after: Duration) {
        self.quiet_after = self.quiet_after.max(quiet_after);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::secs;

    #[test]
    fn a_peer_that_was_only_slow_gets_longer_but_never_longer_than_a_dead_one() {
        let mut now = Duration::ZERO;
        let mut liveness = Liveness::new(now);
        for (silence, quiet) in [(2, false), (3, true), (4, false), (6, true), (11, true)] {
            now += secs(silence);
            assert_eq!(liveness.is_quiet(now), quiet, "after {silence} s");
            liveness.handle_activity(now);
        }
        assert_eq!(liveness.quiet_after, DEAD);
    }

    #[test]
    fn only_announcements_extend_the_time_for_the_opening() {
        let mut liveness = Liveness::new(Duration::ZERO);
        liveness.handle_activity(secs(4));
        assert_eq!(liveness.timeout(secs(5), false), Some(CloseReason::NoOpening));
        liveness.handle_announce(secs(4));
        assert_eq!(liveness.timeout(secs(5), false), None);
        assert_eq!(liveness.timeout(secs(15), true), None);
        assert_eq!(liveness.timeout(secs(16), true), Some(CloseReason::Silent));
    }
}
