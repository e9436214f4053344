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
pub(crate) mod history;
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

pub use history::HistoryStory;
use rare::Reached;
use run::Run;
pub use story::Story;

use crate::world::{World, on_virtual_clock};

/// A step fails, rather than hang, once this much virtual time has passed.
const LONGEST_STEP: Duration = Duration::from_secs(900);

/// A kind of random run, whose text is a scenario file.
pub trait RandomRun: fmt::Display {
    /// Generates the run for a seed.
    fn draw(seed: u64) -> Self;

    /// Runs the steps, ends the faults, and lets the nodes come to rest.
    ///
    /// # Panics
    ///
    /// If called from async code: it makes a runtime of its own, whose clock is virtual.
    fn play(&self) -> Result<Played, Broken>;

    /// Removes as many steps as possible while the run still breaks the same promise. One that breaks
    /// none is returned unchanged.
    fn shrink(&self) -> Self;

    /// The rare branches of such runs, with none yet counted.
    fn coverage() -> Coverage;
}

/// A run in which every promise held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Played {
    reached: Reached,
    digest: [u8; 32],
}

/// How many runs, out of some number, reached each rare branch.
#[derive(Clone, Debug)]
pub struct Coverage(Vec<(&'static str, u64)>);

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

impl RandomRun for Story {
    fn draw(seed: u64) -> Self {
        Self::draw(seed)
    }

    fn play(&self) -> Result<Played, Broken> {
        play_guarded(self.play_steps())
    }

    fn shrink(&self) -> Self {
        let with = |steps| Self { setup: self.setup, steps };
        with(shrink_steps(&self.steps, |steps| with(steps).play()))
    }

    fn coverage() -> Coverage {
        Coverage::of(rare::NAMES)
    }
}

impl Story {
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
        Ok(Played::of(&run.world, run.oracle.all_reached()))
    }
}

impl Played {
    fn of(world: &World, reached: Reached) -> Self {
        let mut hasher = blake3::Hasher::new();
        for machine in &world.machines {
            hasher.update(&machine.disk.written());
        }
        hasher.update(format!("{:?}", (world.net.total(), world.net.now())).as_bytes());
        Self { reached, digest: hasher.finalize().into() }
    }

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
        for (branch, (_, runs)) in self.0.iter_mut().enumerate() {
            *runs += u64::from(played.reached.contains(branch));
        }
    }

    /// Each rare branch, with the number of runs that reached it.
    pub fn branches(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().copied()
    }

    fn of(names: &[&'static str]) -> Self {
        Self(names.iter().map(|&name| (name, 0)).collect())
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

/// Plays a run on a virtual clock, and takes a panic for a failure.
fn play_guarded(run: impl Future<Output = Result<Played, Broken>>) -> Result<Played, Broken> {
    catch_unwind(AssertUnwindSafe(|| on_virtual_clock(run)))
        .unwrap_or_else(|_| Err(Broken::new("panic", "the run panicked".into())))
}

fn shrink_steps<S: Clone>(steps: &[S], play: impl Fn(Vec<S>) -> Result<Played, Broken>) -> Vec<S> {
    let mut best = steps.to_vec();
    let Err(Broken { kind, step, .. }) = play(best.clone()) else { return best };
    best.truncate(step.unwrap_or(steps.len()));
    // Runs of `size` steps are removed, from the end back, and `size` is halved on each pass.
    let mut size = best.len().div_ceil(2).max(1);
    loop {
        let before = best.len();
        let mut end = before;
        while end > 0 {
            let start = end.saturating_sub(size);
            let shorter = [&best[..start], &best[end..]].concat();
            if play(shorter.clone()).is_err_and(|broken| broken.kind == kind) {
                best = shorter;
            }
            end = start;
        }
        if size == 1 && best.len() == before {
            return best;
        }
        size = size.div_ceil(2);
    }
}
