//! Joins async code to the synchronous engine. Every channel into or out of the engine is here.
//!
//! A caller puts a job in the queue through a [`Handle`]. The actor's task takes all the jobs that are
//! waiting and runs one turn with them, and [`Channels`] delivers that turn's effects.

mod actor;
mod channels;
mod closing;
mod context;
mod handle;
mod queue;
mod request;
mod threads;

pub(crate) use channels::{Channels, DialStatus, Dialling, LinkSender, NetworkTask, Outbound};
pub(crate) use closing::finish_closing;
#[cfg(feature = "quic")]
pub(crate) use context::{RuntimeError, with_io};
pub(crate) use context::{require_runtime, require_timers, run_to_end};
pub(crate) use handle::Handle;
pub(crate) use queue::{Bodies, check_size};
pub use threads::BoxFuture;
pub(crate) use threads::{System, blocking, lock};
