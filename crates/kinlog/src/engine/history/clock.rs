//! Decides how far the wall clock is trusted to destroy things.
//!
//! Peers tell each other the time. A node that most of them contradict by more than a period destroys nothing.
//! With no peer to ask, it waits ten minutes after a jump. For example, a phone that starts with its date a
//! year ahead has that long to meet a peer, before it erases every key.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::IdentityId;
use kinlog_core::retention::{DAY, HOUR};

use crate::engine::db::StoredClock;
use crate::engine::peers::Now;

/// How long a jump waits for a peer to contradict it.
pub(super) const JUMP_WAIT: u64 = HOUR / 6;
/// How long a peer's time counts after it was told, unless the peer is still linked.
const SAMPLE_LIFE: u64 = 7 * DAY;
/// How many peers' times are remembered.
const SAMPLES: usize = 64;

#[derive(Default)]
pub(super) struct Clock {
    samples: BTreeMap<IdentityId, Sample>,
    /// The two clocks at the last turn.
    last: Option<Now>,
    /// When they last moved apart. The wall clock was set then, or the machine was asleep.
    jumped_at: Option<Duration>,
}

/// The time that a peer has told.
#[derive(Clone, Copy)]
struct Sample {
    millis: u64,
    heard_at: Duration,
}

/// What peers say of this node's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Unknown,
    Right,
    /// With the time by the middle one of those who disagree.
    Wrong(u64),
}

impl Clock {
    pub(super) fn handle_sample(&mut self, now: Duration, peer: IdentityId, millis: u64) {
        self.samples.insert(peer, Sample { millis, heard_at: now });
        if self.samples.len() > SAMPLES
            && let Some((&oldest, _)) = self.samples.iter().min_by_key(|(_, it)| it.heard_at)
        {
            self.samples.remove(&oldest);
        }
    }

    /// Forgets the times of the peers that no longer `count`, and those that are too old.
    pub(super) fn retain(
        &mut self,
        now: Duration,
        counts: impl Fn(&IdentityId) -> bool,
        is_linked: impl Fn(IdentityId) -> bool,
    ) {
        self.samples.retain(|peer, sample| {
            counts(peer) && (millis(now - sample.heard_at) < SAMPLE_LIFE || is_linked(*peer))
        });
    }

    /// Notes the time of a turn, and says whether the wall clock has jumped since the last.
    pub(super) fn tick(&mut self, now: Now) -> bool {
        let expected =
            |last: Now| last.unix_millis.saturating_add(millis(now.elapsed - last.elapsed));
        let has_jumped = self
            .last
            .replace(now)
            .is_some_and(|last| expected(last).abs_diff(now.unix_millis) > HOUR);
        if has_jumped {
            self.jumped_at = Some(now.elapsed);
        }
        has_jumped
    }

    /// Sleep looks like a jump, and leaves the samples behind. So those from before a jump count only for a
    /// day, and only until there are others. A link does not outlive a long sleep, so its peer's still holds.
    pub(super) fn verdict(
        &self,
        now: Now,
        period: u64,
        is_linked: impl Fn(IdentityId) -> bool,
    ) -> Verdict {
        let is_fresh = |(&peer, sample): (_, &Sample)| {
            Some(sample.heard_at) >= self.jumped_at || is_linked(peer)
        };
        let counts_all = !self.samples.iter().any(is_fresh)
            && self.jumped_at.is_some_and(|at| millis(now.elapsed - at) < DAY);
        let counted = self.samples.iter().filter(|&sample| counts_all || is_fresh(sample));
        let times =
            counted.map(|(_, it)| it.millis.saturating_add(millis(now.elapsed - it.heard_at)));
        let (right, mut wrong): (Vec<u64>, Vec<u64>) =
            times.partition(|time| time.abs_diff(now.unix_millis) <= period);
        wrong.sort_unstable();
        match (right.len(), wrong.len()) {
            (0, 0) => Verdict::Unknown,
            (right, count) if count > right => Verdict::Wrong(wrong[count / 2]),
            _ => Verdict::Right,
        }
    }
}

/// How far a clock that no peer has judged is trusted at `now`. A command that runs for a moment never sees
/// the wait end, so it trusts the time at which the one before it ran.
pub(super) fn advance(
    StoredClock { trusted, jumped }: StoredClock,
    now: u64,
    period: u64,
) -> StoredClock {
    let waited = jumped.filter(|at| at.saturating_add(JUMP_WAIT) <= now);
    let (trusted, jumped) =
        waited.map_or((trusted, jumped.filter(|&at| at <= now)), |at| (at, None));
    match now <= trusted.saturating_add(period) {
        true => StoredClock { trusted: now, jumped: None },
        false => StoredClock { trusted, jumped: jumped.or(Some(now)) },
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(elapsed_hours: u64, unix_days: u64) -> Now {
        Now { elapsed: Duration::from_millis(elapsed_hours * HOUR), unix_millis: unix_days * DAY }
    }

    fn peer(number: u8) -> IdentityId {
        IdentityId::from_bytes([number; 32])
    }

    #[test]
    fn only_a_majority_of_peers_makes_a_clock_wrong() {
        let mut clock = Clock::default();
        let mut hear = |number, day| {
            clock.handle_sample(Duration::ZERO, peer(number), day * DAY);
            clock.verdict(at(0, 100), DAY, |_| false)
        };
        let wrong = Verdict::Wrong(50 * DAY);
        assert_eq!(
            [hear(1, 50), hear(2, 101), hear(3, 50), hear(1, 99)],
            [wrong, Verdict::Right, wrong, Verdict::Right]
        );
    }

    #[test]
    fn what_was_heard_before_a_sleep_gives_way() {
        let mut clock = Clock::default();
        (1..4).for_each(|number| clock.handle_sample(Duration::ZERO, peer(number), 100 * DAY));
        assert_eq!(
            [clock.tick(at(0, 100)), clock.tick(at(24, 101)), clock.tick(at(24, 130))],
            [false, false, true]
        );
        assert_eq!(clock.verdict(at(24, 130), DAY, |_| false), Verdict::Wrong(101 * DAY));
        assert_eq!(clock.verdict(at(48, 131), DAY, |_| false), Verdict::Unknown);
        assert_eq!(clock.verdict(at(48, 131), DAY, |_| true), Verdict::Wrong(102 * DAY));
        clock.handle_sample(at(24, 0).elapsed, peer(1), 130 * DAY);
        assert_eq!(clock.verdict(at(24, 130), DAY, |_| false), Verdict::Right);
    }

    #[test]
    fn a_peer_is_not_believed_for_good_nor_once_it_is_out() {
        for (hours, counts, is_linked, stays) in [
            (167, true, false, true),
            (168, true, false, false),
            (999, true, true, true),
            (1, false, true, false),
        ] {
            let mut clock = Clock::default();
            clock.handle_sample(Duration::ZERO, peer(1), 0);
            clock.retain(at(hours, 0).elapsed, |_| counts, |_| is_linked);
            assert_eq!(
                clock.verdict(at(hours, 500), DAY, |_| is_linked) != Verdict::Unknown,
                stays
            );
        }
    }

    #[test]
    fn a_jump_is_trusted_after_a_wait_or_by_the_next_command() {
        let mut clock = StoredClock { trusted: 0, jumped: None };
        let mut look = |now| {
            clock = advance(clock, now, DAY);
            clock.trusted
        };
        assert_eq!([look(DAY), look(9 * DAY), look(9 * DAY + JUMP_WAIT - 1)], [DAY; 3]);
        assert_eq!([look(9 * DAY + JUMP_WAIT), look(20 * DAY)], [9 * DAY + JUMP_WAIT; 2]);
        assert_eq!([look(30 * DAY), look(5 * DAY)], [20 * DAY, 5 * DAY]);
    }
}
