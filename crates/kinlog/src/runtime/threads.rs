//! The threads on which blocking work runs.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use crate::host::Host;
use crate::types::Error;

/// A boxed future, as the methods of a [`Transport`](crate::Transport) return.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A result of any type. Channels carry this, so that their code is compiled once, and not once for each
/// type of result.
pub(super) type AnyValue = Box<dyn Any + Send>;

/// The real machine.
pub(crate) struct System;

/// The one thread on which a node's turns run. It ends when this is dropped.
///
/// Allocators keep freed memory for each thread, so turns that went round a pool of threads would leave
/// a turn's peak behind in every one.
pub(super) struct EngineThread {
    host: Arc<dyn Host>,
    /// Absent if no thread could be had.
    queue: Option<mpsc::Sender<Box<dyn FnOnce() + Send>>>,
    /// Only a runtime with one thread can pause its clock.
    clock_may_be_paused: bool,
}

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
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        let (queue, waiting) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let serve = move || waiting.into_iter().for_each(|work| work());
        let started =
            host.has_threads() && thread::Builder::new().name("kinlog".into()).spawn(serve).is_ok();
        let clock_may_be_paused = Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread;
        Self { host, queue: started.then_some(queue), clock_may_be_paused }
    }

    /// Runs some work, and wakes as few threads for it as it can. Work that `is_light` needs so little
    /// memory that any thread will do.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        is_light: bool,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // A paused clock jumps ahead unless tokio knows of the work, so one of its own threads must take
        // part. That thread is costly for an idle node: it has ended before each heartbeat, and is made again.
        let queue = self.queue.as_ref().filter(|_| !(self.clock_may_be_paused && is_light));
        let Some(queue) = queue else { return blocking(&*self.host, work).await };
        let (reply, result) = oneshot::channel();
        let _ = queue.send(Box::new(move || drop(reply.send(catch_panic(work)))));
        if self.clock_may_be_paused {
            let wait = move || result.blocking_recv().unwrap_or(Err(Error::Closed));
            return blocking(&*self.host, wait).await;
        }
        result.await.unwrap_or(Err(Error::Closed))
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use super::*;

    #[test]
    fn with_several_workers_a_turn_starts_no_thread_in_the_pool() {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).on_thread_start(|| _ = STARTED.fetch_add(1, Ordering::Relaxed));
        builder.build().unwrap().block_on(async {
            let engine = EngineThread::new(Arc::new(System));
            for is_light in [false, true] {
                let name = engine.run(is_light, || Ok(thread::current().name().map(String::from)));
                assert_eq!(name.await.unwrap().as_deref(), Some("kinlog"));
            }
        });
        assert_eq!(STARTED.load(Ordering::Relaxed), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_paused_clock_stands_still_during_a_turn() {
        let engine = EngineThread::new(Arc::new(System));
        for is_light in [false, true] {
            let turn = engine.run(is_light, || {
                thread::sleep(Duration::from_millis(20));
                Ok(())
            });
            assert!(tokio::time::timeout(Duration::from_secs(1), turn).await.is_ok());
        }
    }
}
