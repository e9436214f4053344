//! The notebook in a terminal. `examples/README.md` shows how to run it.
//!
//! All that it prints of the group comes from a durable event stream, so after a kill it goes on where it
//! stopped.

mod commands;
#[cfg_attr(feature = "photos", path = "iroh.rs")]
#[cfg_attr(not(feature = "photos"), path = "quic.rs")]
mod network;
mod screen;
#[path = "../../terminal.rs"]
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{Parser, Subcommand};
use kinlog::{Address, DeviceLinkToken, EventKind, Node, Phrase, Token};
use kinlog_examples::notebook::{Notebook, sign_up};
use tokio::sync::mpsc::Receiver;

use commands::Commands;
use network::Network;
use screen::Screen;
use terminal::{Result, report, typed_lines};

/// How often names are renewed, and expired photos deleted.
const UPKEEP: Duration = Duration::from_secs(20);

/// A field team's notebook. With no command, it resumes the one in DIR.
#[derive(Parser)]
struct Args {
    /// The folder that keeps this device's identity and its notebook.
    dir: PathBuf,
    #[command(subcommand)]
    start: Option<Start>,
    #[command(flatten)]
    network: network::Options,
}

#[derive(Subcommand)]
enum Start {
    /// Starts a notebook.
    Create { title: String },
    /// Joins a notebook, with a token from /invite.
    Join { token: Token },
    /// Makes this your further device, with a token from /link.
    Link { token: DeviceLinkToken },
    /// Replaces all your devices with this one, through a member or a replica. It asks for your phrase.
    Recover { peer: Address },
}

#[tokio::main]
async fn main() -> ExitCode {
    report(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    let (node, mut network) = Network::open(&args.dir, args.network).await?;
    let mut lines = typed_lines();
    let outcome = async {
        let notebook = start(&node, args.start, &mut lines).await?;
        network.serve(&notebook)?;
        follow(&notebook, &network, &mut lines).await
    };
    let outcome = outcome.await;
    // Closing tells the peers, so they see at once that this device is offline.
    node.close().await;
    network.close().await;
    outcome
}

async fn start(
    node: &Node,
    start: Option<Start>,
    lines: &mut Receiver<String>,
) -> Result<Notebook> {
    let start = match (Notebook::open(node).await?, start) {
        (Some(notebook), None) => return Ok(notebook),
        (None, Some(start)) => start,
        // A join that was interrupted can be repeated.
        (Some(ours), Some(Start::Join { token })) if ours.group().id() == token.group() => {
            Start::Join { token }
        }
        (Some(_), _) => return Err("this folder has a notebook: give only DIR to resume it".into()),
        (None, None) => return Err("this folder has no notebook: create, join or link one".into()),
    };
    if matches!(start, Start::Create { .. } | Start::Join { .. }) {
        sign_up(node, Phrase::generate(), screen::show_phrase).await?;
    }
    Ok(match start {
        Start::Create { title } => Notebook::create(node, &title).await?,
        Start::Join { token } => {
            let waiting =
                || println!("* a replica has your request: waiting for a member to come by");
            Notebook::join(node, &token, waiting).await?
        }
        Start::Link { token } => Notebook::link(node, &token).await?,
        Start::Recover { peer } => {
            println!("* type your twelve words, on one line");
            let phrase = lines.recv().await.unwrap_or_default().parse()?;
            Notebook::recover(node, &phrase, peer).await?
        }
    })
}

/// Shows what happens and does what is typed, until the user quits.
async fn follow(
    notebook: &Notebook,
    network: &Network,
    lines: &mut Receiver<String>,
) -> Result<()> {
    let mut events = notebook.node().events("terminal").await?;
    let mut changes = notebook.node().changes().await?;
    let mut upkeep = tokio::time::interval(UPKEEP);
    let commands = Commands::new(notebook, network);
    Screen::of(notebook).await?.greet();
    loop {
        tokio::select! {
            event = events.next() => {
                let Some(event) = event? else { return Ok(()) };
                if let EventKind::MessageErased { .. } = event.kind {
                    report(network.sweep_photos().await);
                }
                // Showing comes before the ack, so a kill between the two repeats this one event,
                // under the same tag. The other order would lose it.
                Screen::of(notebook).await?.show_event(event.kind).await?;
                events.ack(event.cursor).await?;
            }
            Some(change) = changes.next() => Screen::of(notebook).await?.show_change(change),
            _ = upkeep.tick() => {
                report(notebook.team().renew_names(SystemTime::now()).await.map_err(Into::into));
                report(network.sweep_photos().await);
            }
            line = lines.recv() => match line.as_deref() {
                None | Some("/quit") => return Ok(()),
                Some(line) => _ = report(commands.run(line).await),
            },
        }
    }
}
