//! Sends the library's log to standard error, and hides the panics that the store catches.

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::Command;
use crate::{progress, text};

/// `watch` logs what it does, with the time. Other commands show only warnings. The simulator shows
/// only errors, since its peers would warn of the very forks and restores that a scenario asks for.
pub(crate) fn start(command: &Command) {
    let log = tracing_subscriber::fmt().with_writer(Event::default).with_target(false);
    // Other crates, iroh above all, warn of every lost packet and retry. kinlog reports what comes of those.
    let only = |level| Targets::new().with_target("kinlog", level);
    match command {
        Command::Watch(_) => log.finish().with(only(Level::INFO)).init(),
        Command::Sim(_) => log.without_time().finish().with(only(Level::ERROR)).init(),
        _ => log.without_time().finish().with(only(Level::WARN)).init(),
    }
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !is_inside_sled(panic) {
            report(panic);
        }
    }));
}

/// sled panics on a damaged index. The store catches that, says so, and rebuilds the index.
fn is_inside_sled(panic: &PanicHookInfo<'_>) -> bool {
    // If sled makes the standard library panic, the location is not in sled, but the backtrace is.
    panic.location().is_some_and(|at| at.file().contains("sled-0."))
        || Backtrace::force_capture().to_string().contains("sled::")
}

/// One event of the log. It is printed when dropped, as one line with its control characters
/// escaped.
#[derive(Default)]
struct Event(Vec<u8>);

impl Write for Event {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let line = text::without_secrets(text::from_bytes(&self.0).trim());
        let line = format!("{}\n", text::escape_controls(&line));
        let _ = progress::suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}
