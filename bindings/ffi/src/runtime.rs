//! The tokio runtime on which all calls run, and the gate through which it wakes their callers.
//!
//! Waking a caller runs that language's code on one of our threads. Python 3.11 ends a thread that
//! enters it during shutdown, by unwinding its stack, and that aborts the process. So Python closes the gate
//! before it shuts down, which waits for the threads that are inside.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock, PoisonError, RwLock};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{io, process};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::error::{KinlogError, Result};
use crate::scalars::TimeSpan;

/// A node does its heavy work on threads of its own, so these only move bytes.
const WORKERS: usize = 2;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .thread_name("kinlog-io")
        .enable_all()
        .build()
});

/// The process that has the runtime's threads. A fork has none of them.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Held for reading during each wake, and for writing to set `EXITING`.
static GATE: RwLock<()> = RwLock::new(());

/// The thread that has closed the gate.
static EXITING: OnceLock<ThreadId> = OnceLock::new();

/// Not for applications. Once this returns, no thread of kinlog's calls into the application's language.
#[uniffi::export]
pub(crate) fn ffi_stop_callbacks() {
    if !is_fork() {
        let _no_wakes = GATE.write().unwrap_or_else(PoisonError::into_inner);
        EXITING.get_or_init(|| thread::current().id());
    }
}

/// Runs a call on the runtime, with a clone of its handle. Dropping the future drops the call.
pub(crate) async fn call<H: Clone, T, F>(handle: &H, make: impl FnOnce(H) -> F) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = std::result::Result<T, kinlog::Error>> + Send + 'static,
{
    Ok(run(Box::pin(make(handle.clone()))).await??)
}

/// Bounds a wait that may last for ever, which Swift could not cancel. It gives nothing if the time runs out.
pub(crate) async fn within<T>(
    timeout: Option<TimeSpan>,
    wait: impl Future<Output = std::result::Result<T, kinlog::Error>>,
) -> std::result::Result<Option<T>, kinlog::Error> {
    match timeout {
        Some(TimeSpan(limit)) => tokio::time::timeout(limit, wait).await.ok().transpose(),
        None => wait.await.map(Some),
    }
}

/// The work is boxed, so that tokio's task is compiled once for each result, and not for each call.
async fn run<T: Send + 'static>(work: kinlog::BoxFuture<'static, T>) -> Result<T> {
    let mut task = AbortOnDrop(runtime()?.spawn(work));
    let joined = poll_fn(|context| {
        let gated = Waker::from(Arc::new(Gated(context.waker().clone())));
        let polled = Pin::new(&mut task.0).poll(&mut Context::from_waker(&gated));
        if polled.is_pending() && EXITING.get() == Some(&thread::current().id()) {
            // An exit handler that runs after ours may still make calls. Nothing wakes it, so it polls.
            thread::sleep(Duration::from_millis(1));
            context.waker().wake_by_ref();
        }
        polled
    });
    Ok(joined.await.map_err(|_| kinlog::Error::Panicked)?)
}

fn runtime() -> Result<&'static Runtime> {
    OWNER.get_or_init(process::id);
    if is_fork() {
        return Err(KinlogError::Unexpected(
            "kinlog's threads do not survive a fork: spawn the child process instead".into(),
        ));
    }
    RUNTIME.as_ref().map_err(|error| {
        KinlogError::Unexpected(format!("kinlog cannot start its threads: {error}"))
    })
}

fn is_fork() -> bool {
    OWNER.get().is_some_and(|&owner| owner != process::id())
}

struct AbortOnDrop<T>(JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Gated(Waker);

impl Wake for Gated {
    fn wake(self: Arc<Self>) {
        let _inside = GATE.read().unwrap_or_else(PoisonError::into_inner);
        if EXITING.get().is_none() {
            self.0.wake_by_ref();
        }
    }
}
