//! What a node takes from the machine, besides its disk and its network. Timers are tokio's.

use kinlog_core::Shape;
use rand::CryptoRng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;

/// The wall clock, and a place for work that would block an async worker.
pub trait Host: Send + Sync {
    /// Milliseconds since 1970.
    fn unix_millis(&self) -> u64;

    /// Runs some work, now or on another thread.
    fn offload(&self, work: Box<dyn FnOnce() + Send>);

    /// Whether the node may start a thread of its own.
    fn has_threads(&self) -> bool {
        false
    }

    /// How keys are handed over. The simulator lowers its numbers, so that a small group's exclusion takes
    /// several entries and has a tree, as a large one's does.
    fn shape(&self) -> Shape {
        Shape::default()
    }
}

/// Asks the system for every random value, so that no seed in memory can give away earlier keys.
pub(crate) fn system_rng() -> impl CryptoRng + Send {
    UnwrapErr(SysRng)
}
