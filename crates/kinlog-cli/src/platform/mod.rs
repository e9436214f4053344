//! What depends on the operating system: the socket, signals, and some details of files.

#[cfg(not(unix))]
mod other;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod unix_socket;

#[cfg(not(unix))]
pub(crate) use self::other::{
    Connection, HiddenInput, Listener, StopSignals, ask_to_stop, connect, is_stdout, stdout_closed,
    sync_folder, unbuffered_stdin, was_killed,
};
#[cfg(unix)]
pub(crate) use self::unix::{
    HiddenInput, StopSignals, ask_to_stop, is_stdout, stdout_closed, sync_folder, unbuffered_stdin,
    was_killed,
};
#[cfg(unix)]
pub(crate) use self::unix_socket::{Connection, Listener, connect};

/// Whether a process can serve its folder to others.
pub(crate) const HAS_SOCKETS: bool = cfg!(unix);
