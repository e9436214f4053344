//! The harnesses behind the fuzz targets. Each signs or checksums what the fuzzer made, so the
//! product needs no switch that turns a check off.

pub mod bundle;
pub mod entry;
pub mod frame;
pub mod log;
pub mod scenario;
pub mod token;

mod draft;
mod fixture;
mod machine;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// One parser's harness.
pub struct Target {
    name: &'static str,
    /// What an input has achieved when `run` returns true.
    goal: &'static str,
    run: fn(&[u8]) -> bool,
    /// Valid inputs, all of which reach the goal.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Writes the seeds into the corpus. It panics if one falls short of the goal, so a change of
    /// format cannot leave a target fuzzing only its first check.
    pub fn sow(&self) {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&corpus).expect("the corpus can be made");
        for (number, seed) in (self.seeds)().into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), &seed).expect("it can be written");
            assert!((self.run)(&seed), "seed {number} falls short of: {}", self.goal);
        }
    }

    /// Runs one input, and now and then prints how many have reached the goal.
    pub fn execute(&self, input: &[u8]) {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        static REACHED: AtomicU64 = AtomicU64::new(0);
        REACHED.fetch_add((self.run)(input).into(), Ordering::Relaxed);
        let runs = RUNS.fetch_add(1, Ordering::Relaxed) + 1;
        if runs >= 256 && runs.is_power_of_two() {
            eprintln!("reach: {} of {runs}: {}", REACHED.load(Ordering::Relaxed), self.goal);
        }
    }
}
