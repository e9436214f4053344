//! What each side has said about entries that it would not take. This node does not repeat itself.

/// The most characters that are kept of the peer's reason for rejecting entries.
const REASON_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct Refusals {
    /// Why the peer last rejected entries from this node.
    received_reason: Option<String>,
    /// Why this node last rejected entries from the peer.
    sent_reason: Option<String>,
    peer_is_full: bool,
    sent_full: bool,
}

impl Refusals {
    pub(super) fn peer_reason(&self) -> Option<&str> {
        self.received_reason.as_deref()
    }

    /// Whether the peer has said that it has no room for more of the group.
    pub(super) fn peer_is_full(&self) -> bool {
        self.peer_is_full
    }

    pub(super) fn handle_reason(&mut self, reason: &str) {
        self.received_reason = Some(reason.chars().take(REASON_CHARS).collect());
    }

    pub(super) fn forget_peer_reason(&mut self) {
        self.received_reason = None;
    }

    pub(super) fn set_peer_full(&mut self, is_full: bool) {
        self.peer_is_full = is_full;
    }

    /// This node has room again, so running out once more would be news to the peer.
    pub(super) fn forget_own_full(&mut self) {
        self.sent_full = false;
    }

    /// Notes why this node rejects entries, and returns whether that is news to the peer.
    pub(super) fn note_own_reason(&mut self, reason: &str) -> bool {
        self.sent_reason.replace(reason.to_owned()).as_deref() != Some(reason)
    }

    /// Notes that this node has no room, and returns whether that is news to the peer.
    pub(super) fn note_own_full(&mut self) -> bool {
        !std::mem::replace(&mut self.sent_full, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_said_twice_in_a_row() {
        let mut refusals = Refusals::default();
        let is_news = ["one", "one", "two", "one"].map(|reason| refusals.note_own_reason(reason));
        assert_eq!(is_news, [true, false, true, true]);
        assert_eq!([refusals.note_own_full(), refusals.note_own_full()], [true, false]);
    }

    #[test]
    fn a_long_reason_is_cut_between_characters() {
        let mut refusals = Refusals::default();
        refusals.handle_reason(&"é".repeat(1000));
        assert_eq!(refusals.peer_reason(), Some(&*"é".repeat(REASON_CHARS)));
    }
}
