//! The process that has the node: it accepts clients, and starts a session for each.

use std::time::Duration;

use kinlog::{Builder, Node};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::progress_relay::ProgressRelay;
use super::session::{self, MAX_SESSIONS, Shared};
use crate::failure::Outcome;
use crate::lock::open_node;
use crate::platform::Listener;
use crate::task::boxed;

/// How long the commands that are running get to finish when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// The delay after a failure to accept, as when no file descriptor is left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A node, and the task that runs other processes' commands on it.
pub(crate) struct Server {
    pub(crate) node: Node,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerKind {
    /// Started by `watch`. It serves until it is stopped, which also ends the commands that follow
    /// through it.
    Watch,
    /// Started by a command with `--follow`. It serves until a `watch` asks for the folder or its
    /// own command ends. The commands that follow through it then resume at the next server.
    Temporary,
}

impl Server {
    /// Opens the node, and starts to accept clients.
    pub(crate) async fn start(
        listener: Listener,
        builder: Builder,
        kind: ServerKind,
    ) -> Outcome<Self> {
        let progress = ProgressRelay::default();
        let recorder = progress.clone();
        let node = open_node(builder.on_progress(move |report| recorder.record(report))).await?;
        let handover = (kind == ServerKind::Temporary).then(watch::Sender::default);
        let shared = Shared { node: node.clone(), progress, handover };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(boxed(serve(listener, shared, stopped)));
        Ok(Self { node, stop, task })
    }

    /// Removes the socket, ends the commands that are running, and closes the node.
    pub(crate) async fn close(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn serve(listener: Listener, shared: Shared, mut stopped: oneshot::Receiver<()>) {
    let mut sessions = JoinSet::new();
    let mut handover = shared.subscribe_to_handover(None);
    loop {
        tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    () = handover.requested() => break,
                    Some(_) = sessions.join_next() => {}
                    accepted = listener.accept() => match accepted {
                        Ok(connection) => {
                            let has_room = sessions.len() < MAX_SESSIONS;
                            let session = session::run(connection, shared.clone(), has_room);
        // A session fails only if its client disconnects or sends a bad frame, so there
                    // is nobody to report the error to.
        sessions.spawn(boxed(async { _ = session.await }));
                        }
                        Err(error) => {
                            tracing::warn!(%error, "a command could not be accepted");
                            sleep(ACCEPT_RETRY_DELAY).await;
                        }
                    },
                }
    }
    drop(listener);
    shared.request_handover();
    let _ = timeout(SHUTDOWN_GRACE, async { while sessions.join_next().await.is_some() {} }).await;
    sessions.shutdown().await;
    shared.node.close().await;
}
