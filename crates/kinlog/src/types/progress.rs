//! How far long work has come.

use std::fmt;
use std::sync::Arc;

/// One report to the function given to [`Builder::on_progress`](crate::Builder::on_progress).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub task: Task,
    /// How much of it is done. The unit means something only beside `total`.
    pub done: u64,
    /// How much there is, as far as is known. It may grow.
    pub total: u64,
    /// Whether the task has ended, well or not. Such a report is its last, and has no amounts.
    pub finished: bool,
}

/// Work that can take long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// [`Node::import`](crate::Node::import).
    Import,
    /// [`Group::export`](crate::Group::export).
    Export,
    /// [`Node::join`](crate::Node::join) or [`Node::accept`](crate::Node::accept).
    Join,
    /// [`Node::verify`](crate::Node::verify).
    Verify,
    /// Building the index from the log, which opening a node may have to do.
    Rebuild,
    /// [`Builder::backup`](crate::Builder::backup).
    Backup,
    /// [`Node::forget`](crate::Node::forget).
    Forget,
    /// [`Node::compact`](crate::Node::compact).
    Compact,
}

/// The application's function, if it gave one.
#[derive(Clone, Default)]
pub(crate) struct Reporter(pub(crate) Option<Arc<dyn Fn(Progress) + Send + Sync>>);

/// Reports on one task, and on its end when dropped.
pub(crate) struct Meter(Reporter, Task);

impl Reporter {
    pub(crate) fn begin(&self, task: Task) -> Meter {
        Meter(self.clone(), task)
    }
}

impl Meter {
    pub(crate) fn show(&self, done: u64, total: u64) {
        self.report(Progress { task: self.1, done, total: total.max(done), finished: false });
    }

    fn report(&self, progress: Progress) {
        if let Some(report) = &self.0.0 {
            report(progress);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.report(Progress { task: self.1, done: 0, total: 0, finished: true });
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reporter").field(&self.0.is_some()).finish()
    }
}
