//! Drops values on other threads, because closing and deleting large files takes long.

use std::cell::RefCell;
use std::thread::{self, JoinHandle};

/// The threads that may still be at work. Dropping this waits for them.
#[derive(Default)]
pub(crate) struct Reaper(RefCell<Vec<JoinHandle<()>>>);

impl Reaper {
    /// Drops a value on a new thread, or at once if none can be started.
    pub(crate) fn reap(&self, value: impl Send + 'static) {
        let thread = thread::Builder::new().name("kinlog-reaper".into()).spawn(|| drop(value));
        let mut threads = self.0.borrow_mut();
        threads.retain(|thread| !thread.is_finished());
        threads.extend(thread);
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.0.borrow().iter().all(JoinHandle::is_finished)
    }

    pub(crate) fn wait(&self) {
        for thread in self.0.take() {
            // What a failed thread leaves is removed when the folder is next opened.
            let _ = thread.join();
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.wait();
    }
}
