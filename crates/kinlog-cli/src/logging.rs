//! Sends the library's log to standard error, and keeps handled panics off it.

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};

use tracing::Level;

use crate::args::Command;
use crate::{progress, text};

/// A service logs what it does, with the time. Any other command shows only warnings, except the
/// simulator: its peers warn of the forks and restores that a scenario asks for.
pub(crate) fn start(command: &Command) {
    let log = tracing_subscriber::fmt().with_writer(Event::default).with_target(false);
    match command {
        Command::Watch(_) => log.with_max_level(Level::INFO).init(),
        Command::Sim(_) => log.with_max_level(Level::ERROR).without_time().init(),
        _ => log.with_max_level(Level::WARN).without_time().init(),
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
    // A panic that the standard library raises on sled's behalf has only the stack to show for it.
    panic.location().is_some_and(|at| at.file().contains("sled-0."))
        || Backtrace::force_capture().to_string().contains("sled::")
}

/// One event of the log. It is printed when dropped, as one inert line.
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
        let line = format!("{}\n", text::neutralise(&line));
        let _ = progress::suspend(|| io::stderr().write_all(line.as_bytes()));
    }
}
