//! The nearest equivalents, on other systems, of what `unix` and `unix_socket` provide.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::process::ExitStatus;

use tokio::process::Child;

use crate::failure::Outcome;

pub(crate) type Connection = tokio::io::DuplexStream;

/// There is no socket, so a folder that is being served is simply in use.
pub(crate) struct Listener;

impl Listener {
    pub(crate) fn claim(_: &Path) -> io::Result<Option<Self>> {
        Ok(Some(Self))
    }

    pub(crate) async fn accept(&self) -> io::Result<Connection> {
        std::future::pending().await
    }
}

pub(crate) async fn connect(_: &Path) -> io::Result<Option<Connection>> {
    Ok(None)
}

pub(crate) struct StopSignals;

impl StopSignals {
    pub(crate) fn listen() -> Outcome<Self> {
        Ok(Self)
    }

    pub(crate) async fn received(&mut self) {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}

/// A terminal's echo cannot be turned off, so no phrase is read from one.
pub(crate) struct HiddenInput;

impl HiddenInput {
    pub(crate) fn on(_: &File) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(windows)]
pub(crate) fn unbuffered_stdin() -> io::Result<File> {
    Ok(std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?.into())
}

#[cfg(not(windows))]
pub(crate) fn unbuffered_stdin() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn ask_to_stop(child: &mut Child) -> io::Result<()> {
    child.start_kill()
}

pub(crate) fn was_killed(status: ExitStatus) -> bool {
    !status.success()
}

pub(crate) fn is_stdout(_: &Metadata) -> bool {
    false
}

pub(crate) async fn stdout_closed() {
    std::future::pending().await
}

pub(crate) fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}
