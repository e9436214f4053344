//! What the two greetings of a link agree on.

use super::heartbeat::Pace;
use crate::sync::frame::{CloseReason, Greeting};

#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// The highest version that both sides speak.
    pub(super) version: u16,
    /// This node's nonce, and the peer's.
    pub(super) nonces: [u64; 2],
    /// The peer's instance.
    pub(super) instance: u64,
    low_power: bool,
}

impl Terms {
    pub(super) fn agree(ours: Greeting, theirs: Greeting) -> Result<Self, CloseReason> {
        let version = ours.versions.1.min(theirs.versions.1);
        if version < ours.versions.0.max(theirs.versions.0) {
            return Err(CloseReason::Version(ours.versions.1, theirs.versions.1));
        }
        Ok(Self {
            version,
            nonces: [ours.nonce, theirs.nonce],
            instance: theirs.instance,
            low_power: ours.low_power || theirs.low_power,
        })
    }

    /// Whether the frames of version 2 may be sent.
    pub(super) fn is_version_2(self) -> bool {
        self.version >= 2
    }

    /// Of two links to one peer, both ends keep the one with the lower rank.
    pub(super) fn rank(self) -> u64 {
        self.nonces[0] ^ self.nonces[1]
    }

    /// How heartbeats slow down, and whether the peer leads them.
    pub(super) fn pace(self) -> Option<(Pace, bool)> {
        let pace = if self.low_power { Pace::LOW_POWER } else { Pace::DEFAULT };
        self.is_version_2().then_some((pace, self.nonces[0] > self.nonces[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_common_version_is_spoken() {
        let greeting = |versions| Greeting { versions, instance: 0, nonce: 0, low_power: false };
        let agreed = |theirs| Terms::agree(greeting((1, 2)), greeting(theirs)).map(|it| it.version);
        assert_eq!([(1, 1), (1, 2), (2, 9)].map(agreed), [Ok(1), Ok(2), Ok(2)]);
        assert_eq!(agreed((3, 4)), Err(CloseReason::Version(2, 4)));
        assert_eq!(agreed((0, 0)), Err(CloseReason::Version(2, 0)));
    }
}
