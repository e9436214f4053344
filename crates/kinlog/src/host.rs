//! What a node takes from the machine, besides its disk. Timers are tokio's.

use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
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

    /// Whether the node may start a thread of its own.
    fn has_threads(&self) -> bool {
        false
    }

    /// Whether the node asks its peers for messages. Only the simulator says no.
    fn wants_messages(&self) -> bool {
        true
    }
}

/// The real machine.
pub(crate) struct System;

/// The one thread on which a node's turns run, but for the lightest. It ends when the last clone is dropped.
///
/// Allocators keep freed memory for each thread, so turns that went round a pool of threads would
/// leave a turn's peak behind in every one.
#[derive(Clone)]
pub(crate) struct Home(Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>);

impl Home {
    /// If no thread can be had, work runs where it is handed in.
    pub(crate) fn new(host: &dyn Host) -> Self {
        let (sender, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let serve = move || queue.into_iter().for_each(|work| work());
        let started =
            host.has_threads() && thread::Builder::new().name("kinlog".into()).spawn(serve).is_ok();
        Self(started.then_some(sender))
    }

    /// Blocks until the work is done. Called through [`blocking`], that keeps tokio aware of the
    /// work, so it neither shuts down nor moves a paused clock in the meantime.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(sender) = &self.0 else { return work() };
        let (reply, result) = mpsc::sync_channel(1);
        let _ = sender.send(Box::new(move || drop(reply.send(work()))));
        result.recv().unwrap_or(Err(Error::Closed))
    }
}

impl Tuning for System {}

impl Host for System {
    fn unix_millis(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn has_threads(&self) -> bool {
        true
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

/// Locks a value that is sound even if a thread has panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
