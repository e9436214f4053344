//! One link's numbering, acknowledgements, window and signs of life.

use std::collections::VecDeque;
use std::time::Duration;

use super::frame::{CloseReason, Message};
use crate::cbor;

/// A link that has sent nothing for this long sends an acknowledgement as its heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A link on which nothing has been heard for this long is dead.
const SILENCE: Duration = Duration::from_secs(12);
/// A link on which nothing has been heard for this long, at first, gives way to a new one.
const QUIET: Duration = Duration::from_millis(2500);

pub(super) struct Wire {
    /// Encoded frames, for the transport.
    pub(super) out: Vec<Vec<u8>>,
    /// The number of the last frame sent, and of the last that the peer has acknowledged.
    pub(super) sent: u64,
    pub(super) acked: u64,
    /// The number and size of each frame that counts against the window.
    unacked: VecDeque<(u64, usize)>,
    unacked_bytes: usize,
    pub(super) window: usize,
    received: u64,
    ack_owed: bool,
    heard_at: Duration,
    /// How long it may be silent before it is quiet.
    pub(super) patience: Duration,
    spoke_at: Duration,
    polled_at: Duration,
}

impl Wire {
    pub(super) fn new(now: Duration, greeting: Vec<u8>) -> Self {
        Self {
            out: vec![greeting],
            sent: 0,
            acked: 0,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            window: 0,
            received: 0,
            ack_owed: false,
            heard_at: now,
            patience: QUIET,
            spoke_at: now,
            polled_at: now,
        }
    }

    /// The peer has shown a sign of life.
    pub(super) fn hear(&mut self, now: Duration) {
        (self.patience, self.heard_at) = (self.patience_if_alive(now), now);
    }

    /// A peer that fell quiet and turns out to be alive is slow, and gets twice as long next time.
    /// Otherwise a busy node's peers would keep dialling it afresh, which keeps it busy.
    pub(super) fn patience_if_alive(&self, now: Duration) -> Duration {
        if self.is_quiet(now) { SILENCE.min(2 * self.patience) } else { self.patience }
    }

    /// Says whether a frame is new. A repeated one is only acknowledged again.
    pub(super) fn receive(&mut self, number: u64, message: &Message) -> Result<bool, CloseReason> {
        if number > self.received + 1 {
            return Err(CloseReason::FrameLost);
        }
        self.ack_owed |= !matches!(message, Message::Ack(_));
        let new = number == self.received + 1;
        self.received += u64::from(new);
        Ok(new)
    }

    pub(super) fn handle_ack(&mut self, number: u64) -> Result<(), CloseReason> {
        if number > self.sent {
            return Err(CloseReason::Protocol);
        }
        self.acked = self.acked.max(number);
        while let Some((_, size)) = self.unacked.pop_front_if(|(sent, _)| *sent <= number) {
            self.unacked_bytes -= size;
        }
        Ok(())
    }

    pub(super) fn has_room(&self) -> bool {
        self.unacked_bytes < self.window
    }

    /// Returns the frame's number.
    pub(super) fn send(&mut self, message: &Message) -> u64 {
        self.sent += 1;
        let frame = cbor::encode(&(self.sent, message));
        if !matches!(message, Message::Ack(_)) {
            self.unacked.push_back((self.sent, frame.len()));
            self.unacked_bytes += frame.len();
        }
        self.out.push(frame);
        self.sent
    }

    /// Ends a burst. The acknowledgement comes last, so that a peer which sees it has also seen
    /// whatever its frames gave rise to. The window never holds it back.
    pub(super) fn acknowledge(&mut self, now: Duration) {
        self.polled_at = now;
        if std::mem::take(&mut self.ack_owed)
            || (self.out.is_empty() && now >= self.spoke_at + HEARTBEAT)
        {
            self.send(&Message::Ack(self.received));
        }
        if !self.out.is_empty() {
            self.spoke_at = now;
        }
    }

    pub(super) fn is_quiet(&self, now: Duration) -> bool {
        now >= self.heard_at + self.patience
    }

    pub(super) fn is_dead(&self, now: Duration) -> bool {
        now >= self.heard_at + SILENCE
    }

    /// Falling quiet is a deadline too, since that is when the peer is dialled again.
    pub(super) fn deadline(&self) -> Duration {
        let patience = if self.is_quiet(self.polled_at) { SILENCE } else { self.patience };
        (self.spoke_at + HEARTBEAT).min(self.heard_at + patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_was_only_slow_gets_longer_but_never_past_its_death() {
        let (mut now, mut wire) = (Duration::ZERO, Wire::new(Duration::ZERO, Vec::new()));
        for (silence, quiet) in [(2, false), (3, true), (4, false), (6, true), (11, true)] {
            now += Duration::from_secs(silence);
            assert_eq!(wire.is_quiet(now), quiet, "after {silence} s");
            wire.hear(now);
        }
        assert_eq!(wire.patience, SILENCE);
    }
}
