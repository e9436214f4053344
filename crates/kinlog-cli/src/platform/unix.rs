//! Signals, terminals, processes and files on Unix.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Failure, Outcome};
use crate::task;

/// How to stop typing early.
pub(crate) const END_OF_INPUT: &str = "Ctrl-D";

/// Ctrl-C and SIGTERM. From the moment this is made, they no longer end the process.
pub(crate) struct StopSignals([unix::Signal; 2]);

impl StopSignals {
    pub(crate) fn listen() -> Outcome<Self> {
        let listen = |kind| {
            unix::signal(kind).map_err(|error| {
                Failure::new(format!("cannot listen for signals: {error}; check `ulimit -a`"))
            })
        };
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub(crate) async fn received(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Keeps a terminal from showing what is typed, until this is dropped.
pub(crate) struct HiddenInput {
    terminal: File,
    before: Termios,
}

impl HiddenInput {
    pub(crate) fn on(terminal: &File) -> io::Result<Self> {
        let hidden = Self { terminal: terminal.try_clone()?, before: tcgetattr(terminal)? };
        let mut modes = hidden.before.clone();
        modes.local_modes.remove(LocalModes::ECHO);
        tcsetattr(terminal, OptionalActions::Now, &modes)?;
        Ok(hidden)
    }
}

impl Drop for HiddenInput {
    fn drop(&mut self) {
        // Unread input is discarded, or else the shell would show the rest of what was pasted.
        let _ = tcsetattr(&self.terminal, OptionalActions::Flush, &self.before);
    }
}

/// A terminal acts on escape sequences without being asked.
pub(crate) fn enable_escapes() -> bool {
    true
}

/// Where this user's programs keep their data.
pub(crate) fn data_folder() -> Option<PathBuf> {
    Some(choose_native_strategy().ok()?.data_dir())
}

/// Standard input, without the buffer in which the standard library would keep a copy of it.
pub(crate) fn unbuffered_stdin() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Sends SIGTERM to a child, unless it has already been waited for.
pub(crate) fn ask_to_stop(child: &mut Child) -> io::Result<()> {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    pid.map_or(Ok(()), |pid| Ok(kill_process(pid, Signal::TERM)?))
}

/// Whether SIGKILL is what ended a process.
pub(crate) fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(Signal::KILL.as_raw())
}

/// Whether a file is the one that standard output goes to.
pub(crate) fn is_stdout(file: &Metadata) -> bool {
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    let stdout = stdout.and_then(|stdout| File::from(stdout).metadata());
    stdout.is_ok_and(|stdout| (stdout.dev(), stdout.ino()) == (file.dev(), file.ino()))
}

/// Waits until the reader of standard output has closed it. If it is a file, this never returns.
pub(crate) async fn stdout_closed() {
    let wait = || {
        let stdout = io::stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    };
    if !task::blocking(wait).await.unwrap_or(false) {
        std::future::pending().await
    }
}

/// Syncs a folder, so that its files' names are durable, if its permissions and file system allow.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    const UNSUPPORTED: [Errno; 4] = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP];
    let folder = match File::open(path) {
        // A drop box can be written to, but not opened.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
        opened => opened?,
    };
    folder.sync_all().or_else(|error| match Errno::from_io_error(&error) {
        Some(errno) if UNSUPPORTED.contains(&errno) => Ok(()),
        _ => Err(error),
    })
}
