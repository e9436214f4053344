//! Consoles, processes and files on Windows.

use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsHandle;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use etcetera::base_strategy::{BaseStrategy, Windows};
use tokio::process::Child;
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use winapi_util::console;
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_INVALID_FUNCTION, ERROR_INVALID_HANDLE, ERROR_NOT_SUPPORTED,
    ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS;
use windows_sys::Win32::System::Console::{ENABLE_ECHO_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING};

use crate::failure::{Failure, Outcome};

/// How to stop typing early. A console that is read as a file has no other way.
pub(crate) const END_OF_INPUT: &str = "Ctrl-C";

/// Ctrl-C, Ctrl-Break and the closing of the console. From the moment this is made, they no longer end
/// the process at once.
pub(crate) struct StopSignals(CtrlC, CtrlBreak, CtrlClose);

impl StopSignals {
    pub(crate) fn listen() -> Outcome<Self> {
        let listen = || io::Result::Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?));
        listen().map_err(|error| {
            Failure::new(format!("cannot listen for Ctrl-C: {error}; try another console"))
        })
    }

    pub(crate) async fn received(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
        }
    }
}

/// Keeps a console from showing what is typed, until this is dropped.
pub(crate) struct HiddenInput {
    terminal: File,
    before: u32,
}

impl HiddenInput {
    pub(crate) fn on(terminal: &File) -> io::Result<Self> {
        let hidden = Self { terminal: terminal.try_clone()?, before: console::mode(terminal)? };
        console::set_mode(terminal, hidden.before & !ENABLE_ECHO_INPUT)?;
        Ok(hidden)
    }
}

impl Drop for HiddenInput {
    fn drop(&mut self) {
        let _ = console::set_mode(&self.terminal, self.before);
    }
}

/// Has the console act on escape sequences, and says whether it will. Both output streams share it.
pub(crate) fn enable_escapes() -> bool {
    let enable = || {
        let screen = File::options().read(true).write(true).open("CONOUT$")?;
        console::set_mode(&screen, console::mode(&screen)? | ENABLE_VIRTUAL_TERMINAL_PROCESSING)
    };
    enable().is_ok()
}

/// `%LOCALAPPDATA%`. A roaming profile copies `%APPDATA%` to each of a user's machines, and two copies of a
/// node would fork its logs.
pub(crate) fn data_folder() -> Option<PathBuf> {
    Some(Windows::new().ok()?.cache_dir())
}

/// Standard input, without the buffer in which the standard library would keep a copy of it.
pub(crate) fn unbuffered_stdin() -> io::Result<File> {
    Ok(io::stdin().as_handle().try_clone_to_owned()?.into())
}

/// Ends a child at once, since Windows has no signal for one process.
pub(crate) fn ask_to_stop(child: &mut Child) -> io::Result<()> {
    child.start_kill()
}

/// A process that is killed leaves only an exit code.
pub(crate) fn was_killed(status: ExitStatus) -> bool {
    !status.success()
}

/// No path stands for standard output, as `/dev/stdout` does on Unix.
pub(crate) fn is_stdout(_: &Metadata) -> bool {
    false
}

/// Never returns: only a write shows that the reader of a pipe has gone.
pub(crate) async fn stdout_closed() {
    std::future::pending().await
}

/// Syncs a folder, so that its files' names are durable, if its permissions and file system allow.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    // `FlushFileBuffers` takes only a handle that can write.
    let folder = File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path);
    folder.and_then(|folder| folder.sync_all()).or_else(|error| match code_of(&error) {
        Some(ERROR_ACCESS_DENIED | ERROR_INVALID_HANDLE | ERROR_SHARING_VIOLATION) => Ok(()),
        _ => unless_unsupported(error),
    })
}

/// Turns the failure of a call that the file system does not implement into a success.
pub(super) fn unless_unsupported(error: io::Error) -> io::Result<()> {
    match code_of(&error) {
        Some(ERROR_INVALID_FUNCTION | ERROR_NOT_SUPPORTED) => Ok(()),
        _ => Err(error),
    }
}

pub(super) fn code_of(error: &io::Error) -> Option<u32> {
    error.raw_os_error().map(i32::cast_unsigned)
}
