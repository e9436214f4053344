//! When a dialler tries again, and how hard.
//!
//! For a minute it follows its [`Retry`]. After that a peer is probably away for long, so each attempt
//! is one packet to one address, and the pause grows to 30 s. At low power that starts with the second
//! attempt, and the pause grows to 12 minutes. A policy that the application has chosen is followed as
//! it is.

use std::time::Duration;

use crate::types::Retry;

/// For how long a peer gets full attempts. The last of them ends within the first minute.
const EAGER: Duration = Duration::from_secs(55);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_LOW_POWER_PAUSE: Duration = Duration::from_secs(12 * 60);
/// A peer that answers and refuses is left alone for at least about this long.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// A refusal takes a whole handshake, which costs about as much as this many probes.
const REFUSAL_COST: u32 = 4;

/// How much an attempt spends on each address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effort {
    /// [`Transport::dial`](super::Transport::dial).
    Dial,
    /// [`Transport::probe`](super::Transport::probe).
    Probe,
}

/// The attempts since the last steady link, whether they made a link or not.
#[derive(Clone, Copy, Default)]
pub(super) struct Streak {
    pub(super) attempts: u32,
    /// The time since the first of them began.
    pub(super) length: Duration,
    /// Whether the peer answered the last one, and refused.
    pub(super) was_refused: bool,
}

impl Streak {
    /// The pause before the next attempt, of which a random part is yet to be taken off, and its effort.
    pub(super) fn next(self, retry: &Retry, low_power: bool) -> (Duration, Effort) {
        let is_refused = self.was_refused && !retry.is_bounded();
        let least = if is_refused { AFTER_REFUSAL } else { Duration::ZERO };
        let pause = retry.pause(self.attempts).max(least);
        let longer = match low_power {
            _ if *retry != Retry::forever() || self.attempts == 0 => return (pause, Effort::Dial),
            true => self.length.min(LONGEST_LOW_POWER_PAUSE),
            false if self.length < EAGER => return (pause, Effort::Dial),
            false => (self.length / 4).min(LONGEST_PAUSE),
        };
        (pause.max(if is_refused { REFUSAL_COST * longer } else { longer }), Effort::Probe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_policy_backs_off_further() {
        let secs = Duration::from_secs;
        let after = |length| Streak { attempts: 9, length: secs(length), was_refused: false };
        let forever = Retry::forever();
        assert_eq!(after(50).next(&forever, false), (secs(2), Effort::Dial));
        assert_eq!(after(60).next(&forever, false), (secs(15), Effort::Probe));
        assert_eq!(after(9000).next(&forever, false), (secs(30), Effort::Probe));
        assert_eq!(after(9000).next(&forever, true), (secs(720), Effort::Probe));
        let refused = Streak { was_refused: true, ..after(9000) };
        assert_eq!(refused.next(&forever, false), (secs(120), Effort::Probe));
        for chosen in [Retry::at_most(99), forever.pauses(secs(1) / 10, secs(2))] {
            assert_eq!(after(9000).next(&chosen, true), (secs(2), Effort::Dial));
        }
    }
}
