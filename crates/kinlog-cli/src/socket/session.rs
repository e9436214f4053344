//! Runs one client's command in the server.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Mutex;

use clap::Parser;
use kinlog::{Cursor, Node};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};

use super::progress_relay::ProgressRelay;
use super::protocol::{self, Frame, GREETING, Kind, Request};
use super::remote_console::{Call, RemoteClient};
use crate::args::{Cli, Command};
use crate::commands;
use crate::console::Handover;
use crate::failure::Failure;
use crate::platform::Connection;

/// How many commands may run at once. A further one is refused at once.
pub(super) const MAX_SESSIONS: usize = 256;

/// What all sessions of one server share.
#[derive(Clone)]
pub(super) struct Shared {
    pub(super) node: Node,
    pub(super) progress: ProgressRelay,
    /// Set to true to stop the server and send its followers to the next one. Only a temporary
    /// server has this.
    pub(super) handover: Option<watch::Sender<bool>>,
}

impl Shared {
    /// Does nothing in a `watch`, which never hands its folder over.
    pub(super) fn request_handover(&self) {
        if let Some(handover) = &self.handover {
            handover.send_replace(true);
        }
    }

    pub(super) fn subscribe_to_handover(&self, resume_after: Option<Cursor>) -> Handover {
        Handover::new(resume_after, self.handover.as_ref().map(watch::Sender::subscribe))
    }
}

/// Greets a client and runs its command. If the client disconnects, the command is cancelled.
pub(super) async fn run(connection: Connection, shared: Shared, has_room: bool) -> io::Result<()> {
    // The reader has no buffer, in which a recovery phrase would stay behind.
    let (mut reader, mut writer) = tokio::io::split(connection);
    protocol::send(&mut writer, Kind::Hello, GREETING).await?;
    let request = match protocol::receive(&mut reader).await? {
        (Kind::Run, body) => serde_json::from_slice(&body)?,
        (Kind::ReleaseFolder, _) => {
            shared.request_handover();
            return Ok(());
        }
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    let (client, calls) = RemoteClient::new();
    let command = async {
        let (kind, body) = run_command(request, &shared, &client, has_room).await;
        // The last frame is queued like any call, so that it cannot land inside another frame.
        // It is never answered: `relay` returns once it is sent.
        drop(client.call(kind, body));
        std::future::pending().await
    };
    tokio::select! {
        ended = relay(reader, writer, calls) => ended,
        ended = command => ended,
    }
}

/// Runs the command, and returns the frame that tells the client how it ended.
async fn run_command(
    request: Request,
    shared: &Shared,
    client: &RemoteClient,
    has_room: bool,
) -> Frame {
    let cli = Cli::try_parse_from(&request.arguments).ok();
    let own_id = shared.node.id().to_string();
    let expects_other_id = request.identity.as_ref().is_some_and(|expected| *expected != own_id);
    let mut console = client.console(cli.as_ref().is_some_and(|cli| cli.json), &request);
    let resume_after = request.resume.as_ref().and_then(|cursor| cursor.parse().ok());
    *console.handover() = shared.subscribe_to_handover(resume_after);
    let outcome = match cli.map(|cli| cli.command) {
        _ if !has_room => Err(Failure::new(format!(
            "{MAX_SESSIONS} commands are running on this folder, which is the limit: end some"
        ))),
        _ if expects_other_id => Err(Failure::new(format!(
            "the identity file holds another identity than {own_id}, which is running on this \
             folder: check --identity-file and --dir"
        ))),
        Some(Command::Node(command))
            if request.input.is_some() == command.input().is_some()
                && request.output.is_some() == command.output().is_some() =>
        {
            // Forwarding progress wakes up many times a second, and a follower may be idle for
            // days.
            let show_progress = request.progress && !command.follows();
            let task = command.task();
            tokio::select! {
                outcome = commands::run(&shared.node, command, &mut console) => outcome,
                never = shared.progress.forward(task, client), if show_progress => match never {},
            }
        }
        // The client has parsed the same arguments, and understood them differently.
        _ => Err(protocol::other_release()),
    };
    match outcome {
        Err(Failure::Handover(cursor)) => {
            let cursor = cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
            (Kind::Handover, cursor.into_bytes())
        }
        outcome => (Kind::Exit, vec![console.finish(outcome).await]),
    }
}

/// Sends queued calls to the client and passes each answer to its caller. Returns when the last
/// frame has been sent, or the client has disconnected.
async fn relay(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut calls: mpsc::UnboundedReceiver<Call>,
) -> io::Result<()> {
    let unanswered = Mutex::new(HashMap::new());
    let unanswered = || unanswered.lock().expect("nothing panics while it holds this");
    let send = async {
        while let Some(Call { kind, body, reply }) = calls.recv().await {
            unanswered().insert(kind, reply);
            let sent = protocol::send(&mut writer, kind, &body).await;
            protocol::wipe(body);
            sent?;
            if matches!(kind, Kind::Exit | Kind::Handover) {
                break;
            }
        }
        Ok(())
    };
    let receive = async {
        loop {
            let (kind, answer) = protocol::receive(&mut reader).await?;
            let _ = unanswered().remove(&kind).ok_or(ErrorKind::InvalidData)?.send(answer);
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
