//! What a node takes from the machine, besides its disk and its network. Timers are tokio's.

use kinlog_core::limits;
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

    /// The most members that one `re-add` lists. The simulator lowers it, so that a small group's
    /// exclusion takes several entries, as a large one's does.
    fn readd_size(&self) -> usize {
        limits::READD_MEMBERS
    }
}

/// Asks the system for every random value, so that no seed in memory can give away earlier keys.
pub(crate) fn system_rng() -> impl CryptoRng + Send {
    UnwrapErr(SysRng)
}
