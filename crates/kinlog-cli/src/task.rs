//! Runs futures and blocking work on the runtime, through one boxed type of each.
//!
//! tokio's `block_on`, `spawn` and `spawn_blocking` are generic. For each new type, a release build
//! compiles them again, and copies the future's code into up to a dozen codegen units. Boxing costs
//! one allocation for each task, and avoids most of that.

use std::any::Any;
use std::io;
use std::pin::Pin;

pub(crate) use kinlog::BoxFuture;
use tokio::runtime::Runtime;

use crate::failure::Outcome;

/// Runs a command, or a part of one, to its end on this thread.
pub(crate) fn block_on(runtime: &Runtime, future: impl Future<Output = Outcome>) -> Outcome {
    let future: Pin<Box<dyn Future<Output = Outcome>>> = Box::pin(future);
    runtime.block_on(future)
}

/// Boxes a future that is to be spawned.
pub(crate) fn boxed<T>(future: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    Box::pin(future)
}

/// Runs work that may block on another thread. It fails only if the work panics.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send> = Box::new(|| Box::new(work()));
    let result = tokio::task::spawn_blocking(work).await?;
    Ok(*result.downcast().expect("this is what `work` returned"))
}
