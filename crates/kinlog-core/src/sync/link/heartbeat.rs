//! When a link that has nothing else to send shows that it is alive.
//!
//! Any frame promises another within a second. Once the link is idle, a `Heartbeat` promises a longer
//! time. One side leads, and the other answers at once, so that a phone's radio wakes once and not
//! twice. For example, at low power the leader sends one every 28 s, which keeps a NAT's mapping open.

use std::time::Duration;

use crate::sync::frame::Message;

/// Any frame but a `Heartbeat` is followed by another within this time.
pub(super) const BUSY: Duration = Duration::from_secs(1);

/// How a link slows its heartbeats.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// The link is idle once it has carried only heartbeats for this long.
    idle_after: Duration,
    idle_seconds: u8,
}

pub(super) struct Heartbeat {
    /// Absent in version 1, in which heartbeats never slow down.
    pace: Option<Pace>,
    follows: bool,
    /// When the link last carried anything but acknowledgements.
    used_at: Duration,
    due: Duration,
}

impl Pace {
    pub(super) const DEFAULT: Self = Self { idle_after: Duration::from_secs(60), idle_seconds: 5 };
    pub(super) const LOW_POWER: Self = Self { idle_after: BUSY, idle_seconds: 28 };
}

impl Heartbeat {
    pub(super) fn new(now: Duration) -> Self {
        Self { pace: None, follows: false, used_at: now, due: now + BUSY }
    }

    pub(super) fn due(&self) -> Duration {
        self.due
    }

    /// `follows` says that the peer leads.
    pub(super) fn set_pace(&mut self, pace: Pace, follows: bool) {
        (self.pace, self.follows) = (Some(pace), follows);
    }

    /// A frame that needs an acknowledgement is being sent, or is arriving.
    pub(super) fn handle_use(&mut self, now: Duration) {
        self.used_at = now;
        if self.due > now + BUSY {
            self.due = now;
        }
    }

    /// The peer's `Heartbeat` has come.
    pub(super) fn handle_peers(&mut self, now: Duration) {
        if self.follows {
            self.due = now;
        }
    }

    pub(super) fn handle_sent(&mut self, now: Duration) {
        self.due = now + BUSY;
    }

    /// The heartbeat, if one is due, which the caller must send. `received` is what it acknowledges.
    pub(super) fn poll(&mut self, now: Duration, received: u64) -> Option<Message> {
        if now < self.due {
            return None;
        }
        let Some(pace) = self.pace.filter(|pace| now >= self.used_at + pace.idle_after) else {
            self.handle_sent(now);
            return Some(Message::Ack(received));
        };
        // The follower's own timer runs out only if the leader is late.
        let seconds = pace.idle_seconds + u8::from(self.follows);
        self.due = now + Duration::from_secs(seconds.into());
        Some(Message::Heartbeat(received, seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::secs;

    /// The seconds in which a leader sends a heartbeat, if nothing else happens after `used_at`.
    fn beats(pace: Pace, used_at: u64) -> Vec<u64> {
        let mut heartbeat = Heartbeat::new(Duration::ZERO);
        heartbeat.set_pace(pace, false);
        let beats_at = |&now: &u64| {
            if now == used_at {
                heartbeat.handle_use(secs(now));
            }
            heartbeat.poll(secs(now), 0).is_some()
        };
        (0..=70).filter(beats_at).collect()
    }

    #[test]
    fn an_idle_link_slows_down_and_use_wakes_it() {
        assert_eq!(beats(Pace::DEFAULT, 0), Vec::from_iter((1..=60).chain([65, 70])));
        assert_eq!(beats(Pace::LOW_POWER, 0), [1, 29, 57]);
        assert_eq!(beats(Pace::LOW_POWER, 40), [1, 29, 40, 41, 69]);
    }
}
