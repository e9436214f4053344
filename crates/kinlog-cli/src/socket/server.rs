//! The end of the socket that has the node.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use kinlog::{Builder, Node};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::frame::{self, GREETING, Kind, Request};
use super::remote::{self, Call};
use crate::args::{Cli, Command};
use crate::commands;
use crate::failure::{Failure, Outcome};
use crate::front::{self, Patience};
use crate::unix::{Connection, Listener};

/// How many commands may run at once. One more is refused, and not kept waiting.
const COMMANDS: usize = 256;
/// How long the commands that are running get to end, once the server is to stop.
const GRACE: Duration = Duration::from_millis(500);
/// The pause after a failure to accept, as when no file descriptor is left.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A node, and the task that runs other processes' commands on it.
pub(crate) struct Server {
    pub(crate) node: Node,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// Makes a folder's socket, unless another process has. Callers wait there until it is served.
pub(crate) fn claim(folder: &Path) -> Outcome<Option<Listener>> {
    Listener::claim(folder).map_err(|error| {
        let advice = "check the path, its permissions and the free space";
        Failure::new(format!("cannot make a socket in {}: {error}; {advice}", folder.display()))
    })
}

/// As [`claim`], but it waits a little for the other process, and then fails as any second opener.
pub(crate) async fn insist(folder: &Path) -> Outcome<Listener> {
    let mut patience = Patience::new();
    loop {
        if let Some(listener) = claim(folder)? {
            return Ok(listener);
        }
        if !patience.wait().await {
            // This succeeds only if the other process is between the socket and the node.
            front::quiet_node(folder).open().await?.close().await;
            patience = Patience::new();
        }
    }
}

impl Server {
    pub(crate) async fn start(listener: Listener, builder: Builder) -> Outcome<Self> {
        let node = front::open(builder).await?;
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(serve(listener, node.clone(), stopped));
        Ok(Self { node, stop, task })
    }

    /// Removes the socket, ends the commands that are running, and closes the node.
    pub(crate) async fn close(self) {
        drop(self.stop);
        let _ = self.task.await;
        self.node.close().await;
    }
}

async fn serve(listener: Listener, node: Node, mut stopped: oneshot::Receiver<()>) {
    let mut sessions = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            Some(_) = sessions.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(connection) => {
                    sessions.spawn(session(connection, node.clone(), sessions.len() < COMMANDS));
                }
                Err(error) => {
                    tracing::warn!(%error, "a command could not be accepted");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(GRACE, async { while sessions.join_next().await.is_some() {} }).await;
    sessions.shutdown().await;
}

/// Runs one client's command, or as much of it as the client lives to see.
async fn session(connection: Connection, node: Node, has_room: bool) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(connection);
    let mut reader = BufReader::new(reader);
    frame::send(&mut writer, Kind::Hello, GREETING).await?;
    let (Kind::Run, body) = frame::receive(&mut reader).await? else {
        return Err(ErrorKind::InvalidData.into());
    };
    let (calls, to_send) = mpsc::unbounded_channel();
    let command = async {
        let code = run(serde_json::from_slice(&body)?, &node, &calls, has_room).await;
        // It goes through the queue, so as not to cut into a frame that is being sent.
        let _ =
            calls.send(Call { kind: Kind::Exit, body: vec![code], reply: oneshot::channel().0 });
        std::future::pending().await
    };
    tokio::select! {
        ended = relay(reader, writer, to_send) => ended,
        ended = command => ended,
    }
}

async fn run(
    request: Request,
    node: &Node,
    calls: &mpsc::UnboundedSender<Call>,
    has_room: bool,
) -> u8 {
    let cli = Cli::try_parse_from(&request.arguments).ok();
    let opened = (request.input.is_some(), request.output.is_some());
    let mut console = remote::console(cli.as_ref().is_some_and(|cli| cli.json), request, calls);
    let outcome = match cli.map(|cli| cli.command) {
        _ if !has_room => Err(Failure::new(format!(
            "{COMMANDS} commands are running on this folder, which is the limit: end some"
        ))),
        Some(Command::Node(command))
            if opened == (command.input().is_some(), command.output().is_some()) =>
        {
            commands::run(node, command, &mut console).await
        }
        _ => Err(super::client::other_release()),
    };
    console.conclude(outcome).await
}

/// Sends calls and hands out their answers, until the last frame is sent or the client has gone.
async fn relay(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut calls: mpsc::UnboundedReceiver<Call>,
) -> io::Result<()> {
    let awaited = Mutex::new(HashMap::new());
    let awaited = || awaited.lock().expect("nothing panics while it holds this");
    let send = async {
        while let Some(Call { kind, body, reply }) = calls.recv().await {
            awaited().insert(kind, reply);
            frame::send(&mut writer, kind, &body).await?;
            if kind == Kind::Exit {
                break;
            }
        }
        Ok(())
    };
    let receive = async {
        loop {
            let (kind, answer) = frame::receive(&mut reader).await?;
            let _ = awaited().remove(&kind).ok_or(ErrorKind::InvalidData)?.send(answer);
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
