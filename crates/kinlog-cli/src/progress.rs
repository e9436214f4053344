//! The progress bar. A process has one, as it has one standard error, and only if that is a terminal.
//!
//! Workers only leave their latest figures here. A thread of its own draws them, so the bar also
//! appears for work that is stuck.

use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kinlog::{Progress, Task};
use serde::{Deserialize, Serialize};

use crate::colour;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(200);
/// The time between two drawings.
pub(crate) const REDRAW: Duration = Duration::from_millis(50);
const TEMPLATE: &str = "{msg} [{wide_bar}] {percent:>3}% {elapsed:>3}";

/// How far some work has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) label: String,
    pub(crate) done: u64,
    pub(crate) total: u64,
}

struct Work {
    reading: Reading,
    began: Instant,
    bar: Option<ProgressBar>,
}

static WORK: Mutex<Option<Work>> = Mutex::new(None);
/// Starts the thread on first use.
static IS_DRAWN: LazyLock<bool> = LazyLock::new(|| {
    let keep_drawing = || loop {
        thread::sleep(REDRAW);
        work().iter_mut().for_each(Work::draw);
    };
    is_wanted() && thread::Builder::new().spawn(keep_drawing).is_ok()
});

/// Whether this process has anywhere to draw a bar.
pub(crate) fn is_wanted() -> bool {
    colour::is_screen(&io::stderr())
}

/// Takes a report from a node in this process.
pub(crate) fn report(progress: Progress) {
    show(Reading::of(progress));
}

/// Notes the latest figures or, given none, wipes the bar before it returns.
pub(crate) fn show(reading: Option<Reading>) {
    match reading {
        None => *work() = None,
        Some(_) if !*IS_DRAWN => {}
        Some(reading) => match &mut *work() {
            Some(work) => work.reading = reading,
            idle => *idle = Some(Work { reading, began: Instant::now(), bar: None }),
        },
    }
}

/// Lifts the bar while something else is written to the terminal.
pub(crate) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let bar = work().as_ref().and_then(|work| work.bar.clone());
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

impl Reading {
    /// Nothing, if the task has ended.
    pub(crate) fn of(Progress { task, done, total, finished, .. }: Progress) -> Option<Self> {
        let label = match task {
            Task::Import => "Importing",
            Task::Export => "Exporting",
            Task::Join => "Joining",
            Task::Verify => "Verifying",
            Task::Rebuild => "Rebuilding the index",
            Task::Backup => "Backing up",
            Task::Forget => "Forgetting",
            _ => "Working",
        };
        (!finished).then(|| Self { label: label.to_owned(), done, total })
    }
}

impl Work {
    fn draw(&mut self) {
        if self.began.elapsed() < DELAY {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            ProgressBar::new(1)
                .with_style(style.progress_chars("=> "))
                .with_elapsed(self.began.elapsed())
                .with_message(self.reading.label.clone())
        });
        bar.update(|state| {
            // A bar of no length counts as full.
            state.set_len(self.reading.total.max(1));
            state.set_pos(self.reading.done);
        });
        bar.set_message(self.reading.label.clone());
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn work() -> MutexGuard<'static, Option<Work>> {
    WORK.lock().unwrap_or_else(PoisonError::into_inner)
}
