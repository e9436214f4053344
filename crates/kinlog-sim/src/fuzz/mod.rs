//! Random runs of real nodes under a random mix of faults, with the promises checked after every
//! step.
//!
//! A run has two phases. First a [`Story`] injects faults between calls. Then some machines are
//! healed, the others stay down for good, and the healed members must come to rest in bounded time.
//! For example, an admin may lose power in the middle of an exclusion and never return, and
//! the remaining members must then finish the exclusion.

mod accounts;
mod calls;
mod checks;
mod consumer;
mod generate;
mod invitations;
mod keys;
mod leaks;
mod oracle;
mod rare;
mod rest;
mod retries;
mod run;
mod slow_links;
pub(crate) mod story;
mod verbs;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rare::Reached;
use run::Run;
pub use story::Story;

use crate::world::on_virtual_clock;

/// A step fails, rather than hang, once this much virtual time has passed.
const LONGEST_STEP: Duration = Duration::from_secs(900);

/// A run in which every promise held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Played {
    reached: Reached,
    digest: [u8; 32],
}

/// How many runs, out of some number, reached each rare branch.
#[derive(Clone, Debug)]
pub struct Coverage(Vec<u64>);

/// A promise that a run broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Broken {
    kind: &'static str,
    what: String,
    /// The step after which the failure was found, counted from 1. It is `None` for a failure in
    /// the setup or the final settling.
    step: Option<usize>,
}

type Outcome = Result<(), Broken>;

impl Story {
    /// Runs the story's steps, then heals the machines that are to return, and waits for them to
    /// settle.
    ///
    /// # Panics
    ///
    /// If called from async code: it makes a runtime of its own, whose clock is virtual.
    pub fn play(&self) -> Result<Played, Broken> {
        let play = || on_virtual_clock(self.play_steps());
        catch_unwind(AssertUnwindSafe(play))
            .unwrap_or_else(|_| Err(Broken::new("panic", "the run panicked".into())))
    }

    /// Removes as many steps as possible while the story still breaks the same promise. A story
    /// that breaks none is returned unchanged.
    pub fn shrink(&self) -> Self {
        let Err(Broken { kind, .. }) = self.play() else { return self.clone() };
        let fails = |story: &Self| story.play().is_err_and(|broken| broken.kind == kind);
        let mut best = self.clone();
        // Runs of `size` steps are removed, from the end back, and `size` is halved on each pass.
        let mut size = self.steps.len().div_ceil(2).max(1);
        loop {
            let before = best.steps.len();
            let mut end = before;
            while end > 0 {
                let start = end.saturating_sub(size);
                let mut shorter = best.clone();
                shorter.steps.drain(start..end);
                if fails(&shorter) {
                    best = shorter;
                }
                end = start;
            }
            if size == 1 && best.steps.len() == before {
                return best;
            }
            size = size.div_ceil(2);
        }
    }

    async fn play_steps(&self) -> Result<Played, Broken> {
        let mut run =
            Run::new(self.setup).await.map_err(|error| Broken::new("error", error.to_string()))?;
        run.check().await?;
        for (number, &step) in (1..).zip(&self.steps) {
            let played = async {
                run.oracle.step = Some(step);
                let ended = tokio::time::timeout(LONGEST_STEP, run.play(step)).await;
                ended.map_err(|_| Broken::new("hang", format!("`{step}` never returns")))??;
                run.check().await
            };
            played.await.map_err(|broken| Broken { step: Some(number), ..broken })?;
        }
        run.oracle.step = None;
        run.heal().await?;
        let mut hasher = blake3::Hasher::new();
        for machine in &run.world.machines {
            hasher.update(&machine.disk.written());
        }
        hasher.update(format!("{:?}", (run.world.net.total(), run.world.net.now())).as_bytes());
        Ok(Played { reached: run.oracle.all_reached(), digest: hasher.finalize().into() })
    }
}

impl Played {
    /// A hash of every disk, the count of all traffic and the time at the end. It is the same each
    /// time that a story is played.
    #[doc(hidden)]
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }
}

impl Coverage {
    /// Counts one more run.
    pub fn add(&mut self, played: &Played) {
        for (branch, runs) in self.0.iter_mut().enumerate() {
            *runs += u64::from(played.reached.contains(branch));
        }
    }

    /// Each rare branch, with the number of runs that reached it.
    pub fn branches(&self) -> impl Iterator<Item = (&'static str, u64)> {
        rare::NAMES.iter().copied().zip(self.0.iter().copied())
    }
}

impl Default for Coverage {
    fn default() -> Self {
        Self(vec![0; rare::NAMES.len()])
    }
}

impl Broken {
    fn new(kind: &'static str, what: String) -> Self {
        Self { kind, what, step: None }
    }

    pub(crate) fn step(&self) -> Option<usize> {
        self.step
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.what)
    }
}
