//! What only Unix has, with the nearest thing elsewhere.

#[cfg(unix)]
mod socket;

#[cfg(not(unix))]
pub(crate) use imp::{Connection, Listener, connect};
pub(crate) use imp::{StopSignals, ask_to_stop, is_stdout, stdout_closed, sync_folder, was_killed};
#[cfg(unix)]
pub(crate) use socket::{Connection, Listener, connect};

/// Whether a process can serve its folder to others.
pub(crate) const HAS_SOCKETS: bool = cfg!(unix);

#[cfg(unix)]
mod imp {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::ExitStatusExt;
    use std::path::Path;
    use std::process::ExitStatus;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::retry_on_intr;
    use rustix::process::{Pid, Signal, kill_process};
    use tokio::process::Child;
    use tokio::signal::unix::{self, SignalKind};
    use tokio::task::spawn_blocking;

    use crate::failure::{Failure, Outcome};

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

    /// Waits until standard output has lost its reader. A file never does.
    pub(crate) async fn stdout_closed() {
        let wait = || {
            let stdout = io::stdout();
            let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
            retry_on_intr(|| poll(&mut watched, None)).is_ok()
                && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        };
        if !spawn_blocking(wait).await.unwrap_or(false) {
            std::future::pending().await
        }
    }

    /// Makes the names in a folder durable, where its permissions and its file system allow.
    pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
        match File::open(path).and_then(|folder| folder.sync_all()) {
            Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
                Ok(())
            }
            synced => synced,
        }
    }
}

#[cfg(not(unix))]
mod imp {
    use std::fs::Metadata;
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
}
