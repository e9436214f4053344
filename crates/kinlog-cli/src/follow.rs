//! The front end of a command that runs until it is stopped, and so must not keep the folder.
//!
//! With no `watch` to go through, it stands in for one and serves the socket. A stand-in gives way
//! to a `watch`. Whenever it stops serving, those who follow through it move on to the next server.

use std::time::Duration;

use kinlog::Cursor;
use tokio::time::sleep;

use crate::args::NodeCommand;
use crate::commands;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::socket::client::Client;
use crate::socket::server::{self, Server, Tenure};
use crate::unix::{StopSignals, stdout_closed};

/// The head start that a `watch` gets, before a follower may stand in again.
const HANDOVER: Duration = Duration::from_millis(100);
const CLAIM_RETRY: Duration = Duration::from_millis(15);

/// Runs until the command fails, this process is told to stop, or its reader has gone.
pub(crate) async fn run(home: &Home, command: NodeCommand, console: &mut Console) -> Outcome {
    let (mut signals, mut stand_in) = (StopSignals::listen()?, None);
    let outcome = tokio::select! {
        outcome = follow(home, command, console, &mut stand_in) => outcome,
        // Its output may be stuck, so nothing more is printed or flushed.
        () = signals.received() => Err(Failure::Stopped),
        // With nothing to print, it would not find that out.
        () = stdout_closed() => Err(Failure::Stopped),
    };
    if let Some(server) = stand_in {
        server.close().await;
    }
    outcome
}

async fn follow(
    home: &Home,
    command: NodeCommand,
    console: &mut Console,
    stand_in: &mut Option<Server>,
) -> Outcome {
    let mut resume: Option<Cursor> = None;
    loop {
        // A stand-in is its own client too, so that it can give way whatever its output is doing.
        if let Some(client) = Client::connect(&home.folder).await? {
            match client.run(home, console, resume).await {
                Err(Failure::Moved(cursor)) => resume = cursor,
                outcome => return outcome,
            }
            sleep(HANDOVER).await;
            continue;
        }
        if let Some(server) = stand_in.take() {
            server.close().await;
        }
        let Some(listener) = server::claim(&home.folder)? else {
            sleep(CLAIM_RETRY).await;
            continue;
        };
        let server = Server::start(listener, home.quiet_node(), Tenure::StandIn).await?;
        let node = &stand_in.insert(server).node;
        if !crate::unix::HAS_SOCKETS {
            return commands::run(node, command, console).await;
        }
    }
}
