//! The timers that tell whether a link's peer is still there.
//!
//! A link that has been silent for a while is *quiet*: the peer is dialled again, and a new link
//! may replace this one. After 12 s it is dead. A quiet peer that turns out to be alive was only
//! slow, and gets twice as long next time: for example 2.5 s at first, and then 5 s. Otherwise a
//! busy node's peers would keep dialling it, which would keep it busy.
//!
//! Every timer is longer by what the path needs. A silence that the peer has announced in a heartbeat
//! does not count, unless this node is waiting for an acknowledgement.

use std::time::Duration;

use super::heartbeat::BUSY;
use crate::sync::CloseReason;

/// How long a new link may be silent before it is quiet.
const QUIET: Duration = Duration::from_millis(2500);
/// How long a link may be silent before it is dead.
const DEAD: Duration = Duration::from_secs(12);
/// How long a peer may pause in its opening.
const OPENING: Duration = Duration::from_secs(5);
/// The longest silence that a peer may announce.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Liveness {
    heard_at: Duration,
    /// How much longer than usual the peer has said that it may be silent.
    excused: Duration,
    awaits_ack_since: Option<Duration>,
    /// When the link began, or the last bytes came that may be of the peer's opening.
    opening_at: Duration,
    polled_at: Duration,
    quiet_after: Duration,
    path_delay: Duration,
    /// Whether the network has changed since the peer was last heard.
    is_in_doubt: bool,
}

impl Liveness {
    pub(super) fn new(now: Duration) -> Self {
        Self {
            heard_at: now,
            opening_at: now,
            polled_at: now,
            quiet_after: QUIET,
            ..Self::default()
        }
    }

    pub(super) fn is_quiet(&self, now: Duration) -> bool {
        self.is_in_doubt || now >= self.after_silence(self.quiet_after)
    }

    /// Whether a new link to the peer replaces this one. An announced silence is no reason to keep
    /// it: the peer has dialled again, and may know that it is broken.
    pub(super) fn gives_way(&self, now: Duration) -> bool {
        self.is_in_doubt || now >= self.heard_at + self.quiet_after + self.path_delay
    }

    /// Why the link must be closed, if a timer has expired.
    pub(super) fn timeout(&self, now: Duration, link_is_open: bool) -> Option<CloseReason> {
        if now >= self.after_silence(DEAD) {
            return Some(CloseReason::Silent);
        }
        (!link_is_open && now >= self.opening_deadline()).then_some(CloseReason::NoOpening)
    }

    /// When the next timer expires. Turning quiet counts, since the peer is then dialled again.
    pub(super) fn deadline(&self, link_is_open: bool) -> Duration {
        let silence = if self.is_quiet(self.polled_at) { DEAD } else { self.quiet_after };
        let deadline = self.after_silence(silence);
        if link_is_open { deadline } else { deadline.min(self.opening_deadline()) }
    }

    /// The peer has shown a sign of life.
    pub(super) fn handle_activity(&mut self, now: Duration) {
        self.quiet_after = self.quiet_after_if_alive(now);
        (self.heard_at, self.excused, self.is_in_doubt) = (now, Duration::ZERO, false);
    }

    /// The frame that has just come says within how many seconds the next will.
    pub(super) fn handle_heartbeat(&mut self, seconds: u8) {
        self.excused =
            LONGEST_SILENCE.min(Duration::from_secs(seconds.into())).saturating_sub(BUSY);
    }

    /// Something has come that may be of the peer's opening.
    pub(super) fn handle_opening(&mut self, now: Duration) {
        self.opening_at = now;
    }

    pub(super) fn handle_network_change(&mut self) {
        self.is_in_doubt = true;
    }

    pub(super) fn handle_poll(
        &mut self,
        now: Duration,
        awaits_ack_since: Option<Duration>,
        path_delay: Duration,
    ) {
        (self.polled_at, self.awaits_ack_since, self.path_delay) =
            (now, awaits_ack_since, path_delay);
    }

    /// How long the peer may be silent from now on, if it turns out to be alive.
    pub(super) fn quiet_after_if_alive(&self, now: Duration) -> Duration {
        let was_late = now >= self.after_silence(self.quiet_after);
        if was_late { DEAD.min(2 * self.quiet_after) } else { self.quiet_after }
    }

    /// Allows the peer at least as long a silence as a link that this one replaces did.
    pub(super) fn inherit(&mut self, quiet_after: Duration) {
        self.quiet_after = self.quiet_after.max(quiet_after);
    }

    /// When the peer will have been silent for this long, without an excuse.
    fn after_silence(&self, silence: Duration) -> Duration {
        let excused_until = self.heard_at + self.excused;
        let since = self.awaits_ack_since.unwrap_or(excused_until);
        since.clamp(self.heard_at, excused_until) + silence + self.path_delay
    }

    fn opening_deadline(&self) -> Duration {
        self.opening_at + OPENING + self.path_delay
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
    fn an_announced_silence_ends_when_an_acknowledgement_is_awaited() {
        let mut liveness = Liveness::new(Duration::ZERO);
        liveness.handle_heartbeat(28);
        assert!(!liveness.is_quiet(secs(29)) && liveness.is_quiet(secs(30)));
        assert!(liveness.gives_way(secs(3)));
        liveness.handle_poll(secs(10), Some(secs(10)), secs(1));
        assert!(!liveness.is_quiet(secs(13)) && liveness.is_quiet(secs(14)));
        assert_eq!(liveness.timeout(secs(23), true), Some(CloseReason::Silent));
    }

    #[test]
    fn only_announcements_extend_the_time_for_the_opening() {
        let mut liveness = Liveness::new(Duration::ZERO);
        liveness.handle_activity(secs(4));
        assert_eq!(liveness.timeout(secs(5), false), Some(CloseReason::NoOpening));
        liveness.handle_opening(secs(4));
        assert_eq!(liveness.timeout(secs(5), false), None);
        assert_eq!(liveness.timeout(secs(15), true), None);
        assert_eq!(liveness.timeout(secs(16), true), Some(CloseReason::Silent));
    }
}
