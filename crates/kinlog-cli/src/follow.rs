//! Runs a command with `--follow`, which goes on until it is stopped.
//!
//! Such a command must not lock other commands out of the folder. So if no process serves the
//! folder, it starts a temporary server. That server stops when a `watch` asks for the folder, or
//! when its own command ends. Every follower that ran through it then resumes at the next server.
//!
//! For example, `read --follow` starts a temporary server, and a `publish` runs through that. Then
//! `watch` starts. The temporary server stops, and `read --follow` goes on through the `watch`,
//! after the last message that it printed.

use std::time::Duration;

use kinlog::Cursor;
use tokio::time::sleep;

use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::folder::NodeFolder;
use crate::iroh;
use crate::platform::{StopSignals, stdout_closed};
use crate::socket::claim;
use crate::socket::client::Client;
use crate::socket::server::{Server, ServerKind};

/// How long a follower leaves the folder to a `watch` before it may start a server of its own
/// again.
const HANDOVER_DELAY: Duration = Duration::from_millis(100);
const CLAIM_RETRY_DELAY: Duration = Duration::from_millis(15);

/// Runs until the command fails, this process is told to stop, or standard output is closed.
pub(crate) async fn run(folder: &NodeFolder, console: &mut Console) -> Outcome {
    let mut signals = StopSignals::listen()?;
    let mut own_server = None;
    let outcome = tokio::select! {
        outcome = follow(folder, console, &mut own_server) => outcome,
        // Standard output may be blocked, so nothing more is printed or flushed.
        () = signals.received() => Err(Failure::Stopped),
        // A follower with nothing to print would never see a write fail.
        () = stdout_closed() => Err(Failure::Stopped),
    };
    if let Some(server) = own_server {
        server.close().await;
    }
    outcome
}

async fn follow(
    folder: &NodeFolder,
    console: &mut Console,
    own_server: &mut Option<Server>,
) -> Outcome {
    let mut resume_after: Option<Cursor> = None;
    loop {
        // A follower goes through the socket even to its own server. That server can then stop for
        // a `watch` even while the follower's output is blocked.
        if let Some(client) = Client::connect(&folder.path).await? {
            match client.run(folder, console, resume_after).await {
                Err(Failure::Handover(cursor)) => resume_after = cursor,
                outcome => return outcome,
            }
            sleep(HANDOVER_DELAY).await;
            continue;
        }
        if let Some(server) = own_server.take() {
            server.close().await;
        }
        let Some(listener) = claim::try_claim(&folder.path)? else {
            sleep(CLAIM_RETRY_DELAY).await;
            continue;
        };
        let builder = iroh::for_command(folder.passive_builder())?;
        *own_server = Some(Server::start(listener, builder, ServerKind::Temporary).await?);
    }
}
