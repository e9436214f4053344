//! Decides when a member takes the planner's steps without being asked.
//!
//! When work becomes owed, each member starts a random timer, and cancels it if someone else does
//! the work first. For example, Alice's device dies just after she has excluded Carol. Bob's timer
//! expires after 9 s and he starts a new epoch, which reaches Dave before his own timer of 21 s has
//! expired. A member who would have to replace an epoch whose key it lacks waits longer than all
//! who could hand that key over.

use std::time::Duration;

use rand::{CryptoRng, RngExt};

use crate::planner::Step;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(60);

/// The bounds of the watcher's random timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// The shortest wait.
    pub low: Duration,
    /// The longest.
    pub high: Duration,
}

/// One group's timer. Times are measured from any fixed moment.
pub struct Watcher {
    timeouts: Timeouts,
    timer: Option<Timer>,
}

/// A change in the timer, for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// Work has fallen due, and will be done after this long unless someone else does it.
    Armed(Duration),
    /// Someone else has done it.
    Disarmed,
}

struct Timer {
    armed: Duration,
    timeout: Duration,
    /// Whether the next step is [`Step::ReplaceEpoch`].
    replacing: bool,
    /// Whether this node seems to have died in the middle of the work.
    interrupted: bool,
    failures: u32,
    not_before: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { low: Duration::from_secs(5), high: Duration::from_secs(30) }
    }
}

impl Timeouts {
    /// The timeout for a uniform `u` in [0, 1). Early times get rarer as the group grows, so that
    /// about one watcher fires before the others hear of it, whatever the group's size.
    pub fn draw(&self, members: usize, u: f64) -> Duration {
        let r = (members.max(1) as f64).ln() + 1.0;
        let fraction = ((u * r.exp_m1()).ln_1p() / r).clamp(0.0, 1.0);
        self.low + self.high.saturating_sub(self.low).mul_f64(fraction)
    }
}

impl Watcher {
    /// A watcher with no timer armed.
    pub fn new(timeouts: Timeouts) -> Self {
        Self { timeouts, timer: None }
    }

    /// Arms or cancels the timer for the planner's present step. A timer that is already armed
    /// keeps its start and its timeout.
    ///
    /// `interrupted` says that the node has just started, and wrote one of the membership tips.
    pub fn handle_plan(
        &mut self,
        now: Duration,
        step: Option<&Step>,
        members: usize,
        interrupted: bool,
        rng: &mut dyn CryptoRng,
    ) -> Option<Transition> {
        let Some(step) = step else {
            return self.timer.take().map(|_| Transition::Disarmed);
        };
        self.arm(now, *step == Step::ReplaceEpoch, members, interrupted, rng)
    }

    /// As [`Watcher::handle_plan`], for any work that is owed. `replacing` says that it needs the longer
    /// wait of [`Step::ReplaceEpoch`].
    pub fn arm(
        &mut self,
        now: Duration,
        replacing: bool,
        members: usize,
        interrupted: bool,
        rng: &mut dyn CryptoRng,
    ) -> Option<Transition> {
        if let Some(timer) = &mut self.timer {
            timer.replacing = replacing;
            return None;
        }
        let timeout = self.timeouts.draw(members, rng.random());
        self.timer = Some(Timer {
            armed: now,
            timeout,
            replacing,
            interrupted,
            failures: 0,
            not_before: now,
        });
        self.poll_deadline(false).map(|due| Transition::Armed(due - now))
    }

    /// When to act. While the node is `catching_up` with a peer, that is postponed by the longest
    /// timeout, since the peer may be about to bring the work already done.
    pub fn poll_deadline(&self, catching_up: bool) -> Option<Duration> {
        let timer = self.timer.as_ref()?;
        let high = self.timeouts.high;
        let wait = match timer {
            Timer { replacing: true, .. } => high + timer.timeout,
            Timer { interrupted: true, .. } => Duration::ZERO,
            _ => timer.timeout,
        };
        let postponement = if catching_up { high } else { Duration::ZERO };
        Some((timer.armed + wait + postponement).max(timer.not_before))
    }

    /// Whether a watcher whose timer has expired may take this step now. Replacing an epoch needs
    /// the longer wait, so it is allowed only if the timer was set for that.
    pub fn may_take(&self, step: &Step) -> bool {
        *step != Step::ReplaceEpoch || self.timer.as_ref().is_some_and(|timer| timer.replacing)
    }

    /// Notes that the steps which could be taken are durable. Whatever is still owed arms a new
    /// timer.
    pub fn handle_done(&mut self) {
        self.timer = None;
    }

    /// Keeps a timer that is armed from being due before this time.
    pub fn hold_until(&mut self, time: Duration) {
        self.timer.iter_mut().for_each(|timer| timer.not_before = time.max(timer.not_before));
    }

    /// Notes that a step could not be written. It is tried again after an exponential backoff.
    pub fn handle_failure(&mut self, now: Duration) {
        if let Some(timer) = &mut self.timer {
            timer.not_before = now + (FIRST_RETRY * (1 << timer.failures.min(10))).min(LAST_RETRY);
            timer.failures += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;
    use crate::testing::secs;

    fn handle_plan(
        watcher: &mut Watcher,
        now: u64,
        step: Option<Step>,
        interrupted: bool,
    ) -> Option<Transition> {
        let mut rng = ChaCha8Rng::seed_from_u64(now);
        watcher.handle_plan(secs(now), step.as_ref(), 5, interrupted, &mut rng)
    }

    #[test]
    fn the_timeout_follows_the_formula() {
        let timeouts = Timeouts::default();
        assert_eq!(timeouts.draw(1000, 0.0), secs(5));
        assert!(timeouts.draw(1000, 1.0 - f64::EPSILON) <= secs(30));
        // 5 + 25 * ln(1 + 0.001 * (1000e - 1)) / (ln(1000) + 1)
        assert_eq!(timeouts.draw(1000, 0.001).as_millis(), 9150);
    }

    #[test]
    fn traffic_does_not_postpone_and_replacing_an_epoch_waits_longer() {
        let mut watcher = Watcher::new(Timeouts::default());
        let Some(Transition::Armed(wait)) =
            handle_plan(&mut watcher, 100, Some(Step::StartEpoch), false)
        else {
            panic!("not armed");
        };
        assert_eq!(handle_plan(&mut watcher, 103, Some(Step::StartEpoch), false), None);
        assert_eq!(watcher.poll_deadline(false), Some(secs(100) + wait));
        assert_eq!(watcher.poll_deadline(true), Some(secs(130) + wait));
        assert!(!watcher.may_take(&Step::ReplaceEpoch));

        handle_plan(&mut watcher, 104, Some(Step::ReplaceEpoch), false);
        assert_eq!(watcher.poll_deadline(false), Some(secs(130) + wait));
        assert!(watcher.may_take(&Step::ReplaceEpoch));
        assert_eq!(handle_plan(&mut watcher, 105, None, false), Some(Transition::Disarmed));
        assert_eq!(watcher.poll_deadline(false), None);
    }

    #[test]
    fn an_interrupted_writer_waits_only_to_catch_up_or_to_replace_an_epoch() {
        let mut watcher = Watcher::new(Timeouts::default());
        handle_plan(&mut watcher, 7, Some(Step::StartEpoch), true);
        assert_eq!(watcher.poll_deadline(false), Some(secs(7)));
        assert_eq!(watcher.poll_deadline(true), Some(secs(37)));
        handle_plan(&mut watcher, 7, Some(Step::ReplaceEpoch), false);
        assert!(watcher.poll_deadline(false) >= Some(secs(42)));
    }

    #[test]
    fn failures_back_off_up_to_a_cap() {
        let mut watcher = Watcher::new(Timeouts::default());
        handle_plan(&mut watcher, 0, Some(Step::StartEpoch), true);
        let mut retry = || {
            watcher.handle_failure(secs(0));
            watcher.poll_deadline(false).unwrap().as_millis()
        };
        assert_eq!([retry(), retry(), retry()], [250, 500, 1000]);
        assert_eq!((0..99).map(|_| retry()).last(), Some(60_000));
    }
}
