//! What the library needs of the tokio runtime that it is called from.
//!
//! Tokio has no call that says which drivers a runtime has: it panics when a missing one is used. So
//! that panic is caught here, and becomes an error that names the driver.

use std::panic;
use std::time::Duration;

use tokio::runtime::Handle;

use super::threads::BoxFuture;
use crate::types::Error;

/// What the caller's runtime lacks.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum RuntimeError {
    #[error("kinlog was called outside a tokio runtime: call it from within one")]
    Absent,
    #[error("the tokio runtime has no timers: build it with `enable_time` or `enable_all`")]
    NoTimers,
    #[cfg(feature = "quic")]
    #[error("the tokio runtime has no I/O driver: build it with `enable_io` or `enable_all`")]
    NoIo,
}

impl From<RuntimeError> for Error {
    fn from(reason: RuntimeError) -> Self {
        Self::InvalidArgument(reason.to_string())
    }
}

pub(crate) fn require_runtime() -> Result<Handle, RuntimeError> {
    Handle::try_current().map_err(|_| RuntimeError::Absent)
}

pub(crate) fn require_timers() -> Result<(), RuntimeError> {
    require_runtime()?;
    panic::catch_unwind(|| drop(tokio::time::sleep(Duration::ZERO)))
        .map_err(|_| RuntimeError::NoTimers)
}

/// Runs work that registers a socket with the runtime, and can panic for no other reason.
#[cfg(feature = "quic")]
pub(crate) fn with_io<T>(register: impl FnOnce() -> T) -> Result<T, RuntimeError> {
    panic::catch_unwind(panic::AssertUnwindSafe(register)).map_err(|_| RuntimeError::NoIo)
}

/// Runs a call of several steps in a task of its own, so that it goes on to its end even if its
/// caller stops waiting. If the call holds what keeps the node open, it delays the closing.
pub(crate) async fn run_to_end<T: Send + 'static>(
    call: BoxFuture<'static, Result<T, Error>>,
) -> Result<T, Error> {
    match require_runtime()?.spawn(call).await {
        Ok(result) => result,
        Err(ended) if ended.is_panic() => Err(Error::Panicked),
        Err(_shut_down) => Err(Error::Closed),
    }
}
