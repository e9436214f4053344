//! What acknowledgements show of a link's path: its round-trip time, and how much to put on it.
//!
//! The transport sends bytes in order, so an exclusion waits for all that was handed over before it.
//! The window is therefore what the path has lately delivered in one round trip and 0.4 s, plus a
//! little. For example, at 256 kbit/s and 200 ms it settles at 27 kB, which takes under a second to
//! arrive. A path with room to spare delivers each window sooner than that, so the window doubles.
//!
//! A node's links often share one slow uplink, and so one queue. Those that are busy therefore share the
//! little that is added, and a round trip that is long only because of that queue counts as 1 s.

use std::collections::VecDeque;
use std::time::Duration;

/// The window of a link that has delivered nothing lately, if it is the only busy one.
const FIRST_WINDOW: usize = 8 << 10;
/// The same among any number of busy links.
const LEAST_WINDOW: usize = 2 << 10;
/// The window covers no longer a round trip than this.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);
/// How long frames may queue on the path.
const QUEUEING: Duration = Duration::from_millis(400);
/// Timers allow no path more than this.
const LONGEST_DELAY: Duration = Duration::from_secs(18);

#[derive(Default)]
pub(super) struct Path {
    least_round_trip: Option<Duration>,
    /// A moving average, which includes queueing and the peer's work.
    round_trip: Duration,
    /// When each recent acknowledgement came, and how many bytes it was for.
    recent: VecDeque<(Duration, usize)>,
    recent_bytes: usize,
}

impl Path {
    /// How much longer than on a fast path a timer must wait for the peer.
    pub(super) fn delay(&self) -> Duration {
        LONGEST_DELAY.min(2 * self.round_trip)
    }

    /// Frames of this many bytes have been acknowledged, the last of which was sent at `sent_at`.
    pub(super) fn handle_ack(&mut self, now: Duration, sent_at: Duration, bytes: usize) {
        let sample = now.saturating_sub(sent_at);
        self.round_trip = match self.least_round_trip {
            Some(_) => (7 * self.round_trip + sample) / 8,
            None => sample,
        };
        self.least_round_trip = Some(self.least_round_trip.map_or(sample, |old| old.min(sample)));
        match self.recent.back_mut().filter(|(at, _)| *at == now) {
            Some((_, at_once)) => *at_once += bytes,
            None => self.recent.push_back((now, bytes)),
        }
        self.recent_bytes += bytes;
    }

    /// How many bytes may be unacknowledged now.
    pub(super) fn window(&mut self, now: Duration, busy_links: usize) -> usize {
        let period = self.least_round_trip.unwrap_or_default().min(LONGEST_ROUND_TRIP) + QUEUEING;
        while let Some((_, bytes)) = self.recent.pop_front_if(|(at, _)| *at + period < now) {
            self.recent_bytes -= bytes;
        }
        (2 * FIRST_WINDOW / busy_links.max(2)).max(LEAST_WINDOW) + self.recent_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_rate_and_shrinks_when_nothing_is_delivered() {
        let millis = Duration::from_millis;
        let mut path = Path::default();
        for now in (200..=5000).step_by(100) {
            path.handle_ack(millis(now), millis(now - 200), 3200);
        }
        assert_eq!(path.window(millis(5050), 1), FIRST_WINDOW + 6 * 3200);
        assert_eq!(path.delay(), millis(400));
        let windows = [1, 4, 100].map(|busy_links| path.window(millis(6000), busy_links));
        assert_eq!(windows, [FIRST_WINDOW, FIRST_WINDOW / 2, LEAST_WINDOW]);
    }
}
