//! Why a call on a simulation failed.

use std::fmt;
use std::time::Duration;

use kinlog::IdentityId;

/// Why a call on a [`Sim`](crate::Sim) failed. A node's own errors convert to it, so a test can
/// return it. `Debug` gives the same text as `Display`, since that is what a failed test prints.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// There is no tokio runtime, or its clock follows the real one.
    #[error(
        "the simulator needs a paused clock: mark the test `#[tokio::test(start_paused = true)]`"
    )]
    ClockNotPaused,
    /// The node is not one of this simulation's.
    #[error("{0} is not a peer of this simulation: pass a node that it handed out")]
    UnknownPeer(IdentityId),
    /// A recorded identity has been started before.
    #[error("{0} is already a peer of this simulation: restart that one")]
    DuplicatePeer(IdentityId),
    /// [`Sim::settle`](crate::Sim::settle) gave up.
    #[error("not settled after {waited:?} of virtual time (seed {seed}): {reason}")]
    #[non_exhaustive]
    Unsettled {
        /// The simulation's seed.
        seed: u64,
        /// How long it waited.
        waited: Duration,
        /// One thing that was still missing. Peers are numbered from 0, in the order in which they
        /// started.
        reason: String,
    },
    /// A node failed.
    #[error(transparent)]
    Node(#[from] kinlog::Error),
}

impl fmt::Debug for SimError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
