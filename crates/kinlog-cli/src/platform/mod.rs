//! What depends on the operating system: the socket, signals, terminals, and some details of files.

#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_socket;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
mod windows_pipe;

#[cfg(unix)]
use self::{unix as system, unix_socket as socket};
#[cfg(windows)]
use self::{windows as system, windows_pipe as socket};
pub(crate) use socket::{Connection, Listener, connect};
pub(crate) use system::{
    END_OF_INPUT, HiddenInput, StopSignals, ask_to_stop, data_folder, enable_escapes, is_stdout,
    stdout_closed, sync_folder, unbuffered_stdin, was_killed,
};
