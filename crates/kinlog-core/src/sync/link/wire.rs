//! Numbers one link's frames, acknowledges the peer's, and limits how much is unacknowledged.
//!
//! Nothing is sent twice, since the transport is reliable: a gap in the numbers ends the link.
//! Every frame except an acknowledgement counts against the window until the peer has acknowledged
//! it. The window follows the [`Path`]. The few small frames that must not fall behind an
//! acknowledgement may go past it, up to the link's share of the node's memory.

use std::collections::VecDeque;
use std::time::Duration;

use super::heartbeat::Heartbeat;
use super::path::Path;
use crate::cbor;
use crate::sync::Lane;
use crate::sync::frame::{CloseReason, Message};

/// How far frames about membership may go past the window, so that they wait for no acknowledgement.
const MEMBERSHIP_ROOM: usize = 8 << 10;

/// What the node allows each of its links in one poll.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    /// The most that it may have unacknowledged.
    pub(crate) bytes: usize,
    /// How many links are waiting for an acknowledgement.
    pub(crate) busy_links: usize,
}

pub(super) struct Wire {
    pub(super) heartbeat: Heartbeat,
    path: Path,
    /// Encoded frames that the transport has not been given yet.
    out: Vec<Vec<u8>>,
    last_sent: u64,
    last_acked: u64,
    last_received: u64,
    unacked: VecDeque<Unacked>,
    unacked_bytes: usize,
    window: usize,
    share: usize,
    ack_owed: bool,
    /// When the present burst began.
    now: Duration,
}

/// A frame that counts against the window.
struct Unacked {
    number: u64,
    bytes: usize,
    sent_at: Duration,
}

impl Wire {
    pub(super) fn new(now: Duration, greeting: Vec<u8>) -> Self {
        Self {
            heartbeat: Heartbeat::new(now),
            path: Path::default(),
            out: vec![greeting],
            last_sent: 0,
            last_acked: 0,
            last_received: 0,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            window: 0,
            share: 0,
            ack_owed: false,
            now,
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

    pub(super) fn window(&self) -> usize {
        self.window
    }

    pub(super) fn unacked_bytes(&self) -> usize {
        self.unacked_bytes
    }

    pub(super) fn has_room(&self, lane: Lane) -> bool {
        let extra = if lane == Lane::Membership { MEMBERSHIP_ROOM } else { 0 };
        self.unacked_bytes < self.share.min(self.window + extra)
    }

    /// Whether there is room for a frame that may go past the window.
    pub(super) fn has_room_for_control(&self) -> bool {
        self.unacked_bytes < self.share
    }

    pub(super) fn path_delay(&self) -> Duration {
        self.path.delay()
    }

    /// When the oldest frame that is not acknowledged was sent.
    pub(super) fn awaits_ack_since(&self) -> Option<Duration> {
        self.unacked.front().map(|frame| frame.sent_at)
    }

    /// Returns whether a frame is new. A repeated one is only acknowledged again.
    pub(super) fn receive(
        &mut self,
        now: Duration,
        number: u64,
        needs_ack: bool,
    ) -> Result<bool, CloseReason> {
        if number > self.last_received + 1 {
            return Err(CloseReason::FrameLost);
        }
        if needs_ack {
            self.ack_owed = true;
            self.heartbeat.handle_use(now);
        }
        let is_new = number == self.last_received + 1;
        self.last_received += u64::from(is_new);
        Ok(is_new)
    }

    pub(super) fn handle_ack(&mut self, now: Duration, number: u64) -> Result<(), CloseReason> {
        if number > self.last_sent {
            return Err(CloseReason::Protocol);
        }
        self.last_acked = self.last_acked.max(number);
        let (mut bytes, mut last_sent_at) = (0, None);
        while let Some(frame) = self.unacked.pop_front_if(|frame| frame.number <= number) {
            bytes += frame.bytes;
            last_sent_at = Some(frame.sent_at);
        }
        if let Some(sent_at) = last_sent_at {
            self.unacked_bytes -= bytes;
            self.path.handle_ack(now, sent_at, bytes);
        }
        Ok(())
    }

    pub(super) fn begin_burst(&mut self, now: Duration, share: Share) {
        (self.now, self.share) = (now, share.bytes);
        self.window = self.path.window(now, share.busy_links).min(share.bytes);
    }

    /// Encodes a frame for the transport, and returns its number.
    pub(super) fn send(&mut self, message: &Message) -> u64 {
        self.last_sent += 1;
        let frame = cbor::encode(&(self.last_sent, message));
        if !message.is_ack() {
            let (number, bytes) = (self.last_sent, frame.len());
            self.unacked.push_back(Unacked { number, bytes, sent_at: self.now });
            self.unacked_bytes += bytes;
            self.heartbeat.handle_use(self.now);
        }
        self.out.push(frame);
        self.last_sent
    }

    /// Sends an acknowledgement or a heartbeat, if one is due, even if the window is full. It comes
    /// last in a burst, so that a peer which sees it has also seen the replies to its own frames.
    pub(super) fn end_burst(&mut self) {
        if std::mem::take(&mut self.ack_owed) {
            self.send(&Message::Ack(self.last_received));
        }
        if !self.out.is_empty() {
            self.heartbeat.handle_sent(self.now);
        } else if let Some(heartbeat) = self.heartbeat.poll(self.now, self.last_received) {
            self.send(&heartbeat);
        }
    }

    /// The frames for the transport, in order.
    pub(super) fn take_frames(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.out)
    }
}

#[cfg(test)]
mod tests {
    use super::super::heartbeat::BUSY;
    use super::*;

    #[test]
    fn a_repeated_frame_is_ignored_and_a_gap_is_an_error() {
        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        let outcomes = [1, 1, 3].map(|number| wire.receive(Duration::ZERO, number, true));
        assert_eq!(outcomes, [Ok(true), Ok(false), Err(CloseReason::FrameLost)]);
    }

    #[test]
    fn a_full_window_lets_heartbeats_out_and_opens_when_acknowledged() {
        let mut wire = Wire::new(Duration::ZERO, Vec::new());
        let share = Share { bytes: 1, busy_links: 1 };
        wire.begin_burst(Duration::ZERO, share);
        let number = wire.send(&Message::Mark(1));
        wire.take_frames();
        assert!(!wire.has_room(Lane::Membership));
        wire.begin_burst(BUSY, share);
        wire.end_burst();
        assert_eq!(wire.take_frames(), [cbor::encode(&(2_u64, &Message::Ack(0)))]);

        assert_eq!(wire.handle_ack(BUSY, 3), Err(CloseReason::Protocol));
        assert_eq!(wire.handle_ack(BUSY, number), Ok(()));
        assert!(wire.has_room(Lane::Membership));
    }
}
