//! The limit on what a replica stores for other people's groups.
//!
//! Messages may fill fifteen sixteenths of the quota, and membership entries all of it. For example, a
//! replica with 16 MiB stops taking messages at 15 MiB, and can still pass on an exclusion.

/// Messages leave one part in this many of the quota free.
const RESERVE_ONE_IN: u64 = 16;

pub(super) struct Quota {
    limit: Option<u64>,
    /// Whether an entry has been left out. It stays set until the node is opened again.
    full: bool,
}

/// Counts the entries of one delivery as they are admitted. Those that are not admitted must cost
/// nothing, or anyone could use the quota up.
pub(super) struct Usage {
    bytes: u64,
    /// Whether a membership entry has been left out. Any later entry may depend on that one.
    blocked: bool,
}

impl Quota {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self { limit, full: false }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    pub(super) fn is_full(&self) -> bool {
        self.full
    }

    /// Counts an entry of this many bytes, and says whether it fits.
    pub(super) fn admits(&mut self, usage: &mut Usage, bytes: usize, is_message: bool) -> bool {
        let Some(limit) = self.limit else { return true };
        let total = usage.bytes + bytes as u64;
        let fits = match is_message {
            true => !self.full && total <= limit - limit / RESERVE_ONE_IN,
            false => total <= limit,
        };
        if fits && !usage.blocked {
            usage.bytes = total;
            return true;
        }
        usage.blocked |= !is_message;
        if !std::mem::replace(&mut self.full, true) {
            tracing::warn!(
                quota = limit,
                "the quota is used up, so no more messages or groups are taken: raise it"
            );
        }
        false
    }
}

impl Usage {
    /// Starts from the bytes that are stored already.
    pub(super) fn new(bytes: u64) -> Self {
        Self { bytes, blocked: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_leave_a_reserve_for_membership_entries() {
        let mut quota = Quota::new(Some(1600));
        let mut usage = Usage::new(1400);
        assert!(quota.admits(&mut usage, 100, true) && !quota.is_full());
        assert!(!quota.admits(&mut usage, 1, true) && quota.is_full());
        assert!(quota.admits(&mut usage, 100, false));
        assert!(!quota.admits(&mut usage, 1, false));
    }

    #[test]
    fn nothing_follows_a_membership_entry_that_was_left_out() {
        let mut quota = Quota::new(Some(1600));
        let mut usage = Usage::new(0);
        assert!(!quota.admits(&mut usage, 1601, false));
        assert!(!quota.admits(&mut usage, 1, false));
        assert!(quota.admits(&mut Usage::new(0), 1, false), "the next delivery starts afresh");
    }
}
