//! What a node takes from the machine, besides its disk. Timers are tokio's.

use std::time::{SystemTime, UNIX_EPOCH};

use kinlog_core::Tuning;
use rand::CryptoRng;
use rand::rand_core::UnwrapErr;
use rand::rngs::SysRng;
use tokio::sync::oneshot;

use crate::Error;

/// The wall clock, and a place for work that would block an async worker.
pub trait Host: Tuning {
    /// Milliseconds since 1970.
    fn unix_millis(&self) -> u64;

    /// Runs some work, now or on another thread.
    fn offload(&self, work: Box<dyn FnOnce() + Send>);

    /// Whether the node asks its peers for messages. Only the simulator says no.
    fn wants_messages(&self) -> bool {
        true
    }
}

/// The real machine.
pub(crate) struct System;

impl Tuning for System {}

impl Host for System {
    fn unix_millis(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

/// Asks the system every time, so that no seed in memory can give away earlier keys.
pub(crate) fn system_rng() -> impl CryptoRng + Send {
    UnwrapErr(SysRng)
}

/// Starts `work` off the async workers at once. The future gives its result.
pub(crate) fn blocking<T, F>(
    host: &dyn Host,
    work: F,
) -> impl Future<Output = Result<T, Error>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T, Error> + Send + 'static,
{
    let (reply, result) = oneshot::channel();
    host.offload(Box::new(move || drop(reply.send(work()))));
    async { result.await.unwrap_or(Err(Error::Closed)) }
}
