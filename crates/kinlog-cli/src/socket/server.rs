//! The end of the socket that has the node.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use kinlog::{Builder, Node};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::board::Board;
use super::client::{self, Client};
use super::frame::{self, Frame, GREETING, Kind, Request};
use super::remote::{self, Call};
use crate::args::{Cli, Command};
use crate::commands;
use crate::console::Trail;
use crate::failure::{Failure, Outcome};
use crate::front::{self, Patience};
use crate::home::Home;
use crate::unix::{Connection, Listener};

/// How many commands may run at once. One more is refused, and not kept waiting.
const COMMANDS: usize = 256;
/// How long the commands that are running get to end, once the server is to stop.
const GRACE: Duration = Duration::from_millis(500);
/// The pause after a failure to accept, as when no file descriptor is left.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How often a `watch` asks for a folder that is being served.
const ASK_AGAIN: Duration = Duration::from_millis(200);

/// A node, and the task that runs other processes' commands on it.
pub(crate) struct Server {
    pub(crate) node: Node,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// For how long a process means to serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// Until it is stopped, which also ends the commands that follow through it.
    Service,
    /// Until a service wants the folder, or its own command ends. Followers then move on.
    StandIn,
}

/// What every client's command is given.
#[derive(Clone)]
struct Host {
    node: Node,
    board: Board,
    /// Only a stand-in has this. Setting it ends the server.
    moving: Option<watch::Sender<bool>>,
}

/// Makes a folder's socket, unless another process has. Callers wait there until it is served.
pub(crate) fn claim(folder: &Path) -> Outcome<Option<Listener>> {
    Listener::claim(folder).map_err(|error| {
        let advice = "check the path, its permissions and the free space";
        Failure::new(format!("cannot make a socket in {}: {error}; {advice}", folder.display()))
    })
}

/// As [`claim`], but it asks the other process to give way. If that does not do so soon, this fails
/// as any second opener does.
pub(crate) async fn insist(home: &Home) -> Outcome<Listener> {
    let folder = &home.folder;
    let ask = async {
        loop {
            if let Ok(Some(client)) = Client::connect(folder).await {
                client.ask_to_give_way().await;
            }
            sleep(ASK_AGAIN).await;
        }
    };
    let take = async {
        let mut patience = Patience::new();
        loop {
            if let Some(listener) = claim(folder)? {
                return Ok(listener);
            }
            if !patience.wait().await {
                // This succeeds only if the other process is between the socket and the node.
                home.quiet_node().open().await?.close().await;
                patience = Patience::new();
            }
        }
    };
    tokio::select! {
        biased;
        taken = take => taken,
        never = ask => never,
    }
}

impl Server {
    pub(crate) async fn start(
        listener: Listener,
        builder: Builder,
        tenure: Tenure,
    ) -> Outcome<Self> {
        let board = Board::default();
        let posts = board.clone();
        let node = front::open(builder.on_progress(move |report| posts.post(report))).await?;
        let moving = (tenure == Tenure::StandIn).then(watch::Sender::default);
        let (stop, stopped) = oneshot::channel();
        let task =
            tokio::spawn(serve(listener, Host { node: node.clone(), board, moving }, stopped));
        Ok(Self { node, stop, task })
    }

    /// Removes the socket, ends the commands that are running, and closes the node.
    pub(crate) async fn close(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn serve(listener: Listener, host: Host, mut stopped: oneshot::Receiver<()>) {
    let mut sessions = JoinSet::new();
    let mut trail =
        Trail { resume: None, moving: host.moving.as_ref().map(watch::Sender::subscribe) };
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            () = trail.must_move() => break,
            Some(_) = sessions.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok(connection) => {
                    sessions.spawn(session(connection, host.clone(), sessions.len() < COMMANDS));
                }
                Err(error) => {
                    tracing::warn!(%error, "a command could not be accepted");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    drop(listener);
    host.move_on();
    let _ = timeout(GRACE, async { while sessions.join_next().await.is_some() {} }).await;
    sessions.shutdown().await;
    host.node.close().await;
}

impl Host {
    fn move_on(&self) {
        if let Some(moving) = &self.moving {
            moving.send_replace(true);
        }
    }
}

/// Runs one client's command, or as much of it as the client lives to see.
async fn session(connection: Connection, host: Host, has_room: bool) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(connection);
    let mut reader = BufReader::new(reader);
    frame::send(&mut writer, Kind::Hello, GREETING).await?;
    let request = match frame::receive(&mut reader).await? {
        (Kind::Run, body) => serde_json::from_slice(&body)?,
        (Kind::GiveWay, _) => {
            host.move_on();
            return Ok(());
        }
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    let (calls, mut to_send) = mpsc::unbounded_channel();
    let command = async {
        let (kind, body) = run(request, &host, &calls, has_room).await;
        // It goes through the queue, so as not to cut into a frame that is being sent.
        let _ = calls.send(Call { kind, body, reply: oneshot::channel().0 });
        std::future::pending().await
    };
    let ended = tokio::select! {
        ended = relay(reader, writer, &mut to_send) => ended,
        ended = command => ended,
    };
    // Another thread may be handing in a call just now, and would wait for ever on one left here.
    to_send.close();
    while to_send.recv().await.is_some() {}
    ended
}

/// Returns the last frame.
async fn run(
    request: Request,
    host: &Host,
    calls: &mpsc::UnboundedSender<Call>,
    has_room: bool,
) -> Frame {
    let cli = Cli::try_parse_from(&request.arguments).ok();
    let opened = (request.input.is_some(), request.output.is_some());
    let (own, has_terminal) = (host.node.id().to_string(), request.progress);
    let is_another = request.identity.as_ref().is_some_and(|expected| *expected != own);
    let mut console = remote::console(cli.as_ref().is_some_and(|cli| cli.json), request, calls);
    console.trail().moving = host.moving.as_ref().map(watch::Sender::subscribe);
    let outcome = match cli.map(|cli| cli.command) {
        _ if !has_room => Err(Failure::new(format!(
            "{COMMANDS} commands are running on this folder, which is the limit: end some"
        ))),
        _ if is_another => Err(Failure::new(format!(
            "the identity file holds another identity than {own}, which is running on this \
             folder: check --identity-file and --dir"
        ))),
        Some(Command::Node(command))
            if opened == (command.input().is_some(), command.output().is_some()) =>
        {
            // A follower does no long work, and may idle for days.
            let (task, has_bar) = (command.task(), has_terminal && !command.follows());
            tokio::select! {
                outcome = commands::run(&host.node, command, &mut console) => outcome,
                never = host.board.forward(task, calls), if has_bar => match never {},
            }
        }
        _ => Err(client::other_release()),
    };
    match outcome {
        Err(Failure::Moved(cursor)) => {
            (Kind::Moved, cursor.map(|cursor| cursor.to_string().into_bytes()).unwrap_or_default())
        }
        outcome => (Kind::Exit, vec![console.conclude(outcome).await]),
    }
}

/// Sends calls and hands out their answers, until the last frame is sent or the client has gone.
async fn relay(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    calls: &mut mpsc::UnboundedReceiver<Call>,
) -> io::Result<()> {
    let awaited = Mutex::new(HashMap::new());
    let awaited = || awaited.lock().expect("nothing panics while it holds this");
    let send = async {
        while let Some(Call { kind, body, reply }) = calls.recv().await {
            awaited().insert(kind, reply);
            frame::send(&mut writer, kind, &body).await?;
            if matches!(kind, Kind::Exit | Kind::Moved) {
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
