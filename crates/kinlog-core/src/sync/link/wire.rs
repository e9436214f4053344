//! Numbers one link's frames, acknowledges the peer's, and limits how much is unacknowledged.
//!
//! Nothing is sent twice, since the transport is reliable: a gap in the numbers ends the link.
//! Every frame except an acknowledgement counts against the window until the peer has acknowledged
//! it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::cbor;
use crate::sync::frame::{CloseReason, Message};

/// A link that has sent nothing for this long sends an acknowledgement as its heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) struct Wire {
    /// Encoded frames that the transport has not been given yet.
    out: Vec<Vec<u8>>,
    last_sent: u64,
    last_acked: u64,
    last_received: u64,
    /// The number and size of each frame that counts against the window.
    unacked: VecDeque<(u64, usize)>,
    unacked_bytes: usize,
    window: usize,
    ack_owed: bool,
    sent_at: Duration,
}

impl Wire {
    pub(super) fn new(now: Duration, greeting: Vec<u8>) -> Self {
        Self {
            out: vec![greeting],
            last_sent: 0,
            last_acked: 0,
            last_received: 0,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            window: 0,
            ack_owed: false,
            sent_at: now,
        }
    }

    /// The number of the last frame that was sent.
    pub(super) fn last_sent(&self) -> u64 {
        self.last_sent
    }

    /// The number of the last frame that the peer has acknowledged.
    pub(super) fn last_acked(&self) -> u64 {
        self.last_acked
    }

    pub(super) fn has_room(&self) -> bool {
        self.unacked_bytes < self.window
    }

    /// The bytes after which a batch ends, so that several are in flight at a time.
    pub(super) fn batch_budget(&self) -> usize {
        self.window / 4
    }

    pub(super) fn next_heartbeat(&self) -> Duration {
        self.sent_at + HEARTBEAT
    }

    pub(super) fn set_window(&mut self, bytes: usize) {
        self.window = bytes;
    }

    /// Returns whether a frame is new. A repeated one is only acknowledged again.
    pub(super) fn receive(&mut self, number: u64, message: &Message) -> Result<bool, CloseReason> {
        if number > self.last_received + 1 {
            return Err(CloseReason::FrameLost);
        }
        self.ack_owed |= !matches!(message, Message::Ack(_));
        let is_new = number == self.last_received + 1;
        self.last_received += u64::from(is_new);
        Ok(is_new)
    }

    pub(super) fn handle_ack(&mut self, number: u64) -> Result<(), CloseReason> {
        if number > self.last_sent {
            return Err(CloseReason::Protocol);
        }
        self.last_acked = self.last_acked.max(number);
        while let Some((_, size)) = self.unacked.pop_front_if(|(sent, _)| *sent <= number) {
            self.unacked_bytes -= size;
        }
        Ok(())
    }

    /// Encodes a frame for the transport, and returns its number.
    pub(super) fn send(&mut self, message: &Message) -> u64 {
        self.last_sent += 1;
        let frame = cbor::encode(&(self.last_sent, message));
        if !matches!(message, Message::Ack(_)) {
            self.unacked.push_back((self.last_sent, frame.len()));
            self.unacked_bytes += frame.len();
        }
        self.out.push(frame);
        self.last_sent
    }

    /// Sends an acknowledgement or a heartbeat, if one is due, even if the window is full. It comes
    /// last in a burst, so that a peer which sees it has also seen every reply to its own frames.
    pub(super) fn end_burst(&mut self, now: Duration) {
        if std::mem::take(&mut self.ack_owed)
            || (self.out.is_empty() && now >= self.next_heartbeat())
        {
            self.send(&Message::Ack(self.last_received));
        }
        if !self.out.is_empty() {
            self.sent_at = now;
        }
    }

    /// The frames for the transport, in order.
    pub(super) fn take_frames(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_frame_is_ignored_and_a_gap_is_an_error() {
        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        let outcomes = [1, 1, 3].map(|number| wire.receive(number, &Message::Mark(1)));
        assert_eq!(outcomes, [Ok(true), Ok(false), Err(CloseReason::FrameLost)]);
    }

    #[test]
    fn a_full_window_lets_heartbeats_out_and_opens_when_acknowledged() {
        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        wire.set_window(1);
        let number = wire.send(&Message::Mark(1));
        wire.take_frames();
        assert!(!wire.has_room());
        wire.end_burst(HEARTBEAT);
        assert_eq!(wire.take_frames(), [cbor::encode(&(2_u64, &Message::Ack(0)))]);

        assert_eq!(wire.handle_ack(3), Err(CloseReason::Protocol));
        assert_eq!(wire.handle_ack(number), Ok(()));
        assert!(wire.has_room());
    }
}
