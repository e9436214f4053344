//! The progress bar. A process has at most one, on standard error, and only if that is a terminal.
//!
//! A task only stores its latest figures here. A separate thread draws them, so the bar also
//! appears when the task is blocked.

use std::io;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kinlog::{Progress, Task};
use serde::{Deserialize, Serialize};

use crate::colour;

/// A task that ends sooner shows no bar.
const SHOW_AFTER: Duration = Duration::from_millis(200);
/// The time between two drawings.
pub(crate) const REDRAW_INTERVAL: Duration = Duration::from_millis(50);
const TEMPLATE: &str = "{msg} [{wide_bar}] {percent:>3}% {elapsed:>3}";

/// How far a task has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProgressState {
    pub(crate) label: String,
    pub(crate) done: u64,
    pub(crate) total: u64,
}

struct CurrentTask {
    state: ProgressState,
    began: Instant,
    bar: Option<ProgressBar>,
}

static CURRENT_TASK: Mutex<Option<CurrentTask>> = Mutex::new(None);
static TASK_BEGAN: Condvar = Condvar::new();
/// Starts the drawing thread on first use, and says whether it is running.
static DRAWING_STARTED: LazyLock<bool> = LazyLock::new(|| {
    let keep_drawing = || loop {
        // A `watch` may be idle for days after its one task.
        drop(TASK_BEGAN.wait_while(current_task(), |task| task.is_none()));
        thread::sleep(REDRAW_INTERVAL);
        current_task().iter_mut().for_each(CurrentTask::draw);
    };
    has_terminal() && thread::Builder::new().spawn(keep_drawing).is_ok()
});

/// Whether this process has anywhere to draw a bar.
pub(crate) fn has_terminal() -> bool {
    colour::is_ansi_terminal(&io::stderr())
}

/// Takes a report from a node in this process.
pub(crate) fn report(progress: Progress) {
    show(ProgressState::of(progress));
}

/// Stores the latest figures. Given `None`, it removes the bar before it returns.
pub(crate) fn show(state: Option<ProgressState>) {
    match state {
        None => *current_task() = None,
        Some(_) if !*DRAWING_STARTED => {}
        Some(state) => match &mut *current_task() {
            Some(task) => task.state = state,
            idle => {
                *idle = Some(CurrentTask { state, began: Instant::now(), bar: None });
                TASK_BEGAN.notify_one();
            }
        },
    }
}

/// Hides the bar while something else is written to the terminal.
pub(crate) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let bar = current_task().as_ref().and_then(|task| task.bar.clone());
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

impl ProgressState {
    /// Returns `None` if the task has finished.
    pub(crate) fn of(Progress { task, done, total, finished, .. }: Progress) -> Option<Self> {
        let label = match task {
            Task::Import => "Importing",
            Task::Export => "Exporting",
            Task::Join => "Joining",
            Task::Verify => "Verifying",
            Task::Rebuild => "Rebuilding the index",
            Task::Backup => "Backing up",
            Task::Forget => "Forgetting",
            Task::Compact => "Compacting",
            _ => "Working",
        };
        (!finished).then(|| Self { label: label.to_owned(), done, total })
    }
}

impl CurrentTask {
    fn draw(&mut self) {
        if self.began.elapsed() < SHOW_AFTER {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            ProgressBar::new(1)
                .with_style(style.progress_chars("=> "))
                .with_elapsed(self.began.elapsed())
                .with_message(self.state.label.clone())
        });
        bar.update(|bar_state| {
            // indicatif draws a bar of length 0 as full.
            bar_state.set_len(self.state.total.max(1));
            bar_state.set_pos(self.state.done);
        });
        bar.set_message(self.state.label.clone());
    }
}

impl Drop for CurrentTask {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn current_task() -> MutexGuard<'static, Option<CurrentTask>> {
    CURRENT_TASK.lock().unwrap_or_else(PoisonError::into_inner)
}
