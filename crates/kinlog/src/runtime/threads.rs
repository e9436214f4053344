//! The threads on which blocking work runs.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::oneshot;

use crate::host::Host;
use crate::types::Error;

/// A boxed future.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A result of any type. Channels carry this, so that their code is compiled once, and not once for each
/// type of result.
pub(super) type AnyValue = Box<dyn Any + Send>;

/// The real machine.
pub(crate) struct System;

/// The one thread on which a node's turns run, all but the lightest. It ends when the last clone is
/// dropped.
///
/// Allocators keep freed memory for each thread, so turns that went round a pool of threads would leave
/// a turn's peak behind in every one.
#[derive(Clone)]
pub(super) struct EngineThread(Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>);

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

impl EngineThread {
    /// If no thread can be had, work runs on the thread that hands it in.
    pub(super) fn new(host: &dyn Host) -> Self {
        let (sender, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let serve = move || queue.into_iter().for_each(|work| work());
        let started =
            host.has_threads() && thread::Builder::new().name("kinlog".into()).spawn(serve).is_ok();
        Self(started.then_some(sender))
    }

    /// Blocks until the work is done. Call it through [`blocking`]: tokio then knows of the work, and
    /// neither shuts down nor moves a paused clock in the meantime.
    pub(super) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Some(sender) = &self.0 else { return work() };
        let (reply, result) = mpsc::sync_channel(1);
        let _ = sender.send(Box::new(move || drop(reply.send(catch_panic(work)))));
        result.recv().unwrap_or(Err(Error::Closed))
    }
}

/// Starts `work` off the async workers at once. The future gives its result.
pub(crate) fn blocking<T, F>(
    host: &dyn Host,
    work: F,
) -> impl Future<Output = Result<T, Error>> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T, Error> + Send + 'static,
{
    downcast(offload(host, Box::new(move || Ok(Box::new(work()?)))))
}

/// Gives a result its type back.
pub(super) async fn downcast<T: 'static>(
    result: impl Future<Output = Result<AnyValue, Error>>,
) -> Result<T, Error> {
    Ok(*result.await?.downcast().expect("the work returns the type that its caller expects"))
}

/// Locks a value that is sound even if a thread has panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whatever a panic has left half done is behind the engine's lock, which it has poisoned.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Panicked))
}

fn offload(
    host: &dyn Host,
    work: Box<dyn FnOnce() -> Result<AnyValue, Error> + Send>,
) -> impl Future<Output = Result<AnyValue, Error>> + use<> {
    let (reply, result) = oneshot::channel();
    host.offload(Box::new(move || drop(reply.send(catch_panic(work)))));
    async { result.await.unwrap_or(Err(Error::Closed)) }
}
