//! The front end: ties a command to this process's streams, files and environment.

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kinlog::{Builder, Error, Node};
use tokio::time::sleep;

use crate::args::NodeCommand;
use crate::console::{Console, Input, Source};
use crate::failure::{Failure, Outcome};
use crate::files::{open_input, open_output};
use crate::socket::client::Client;
use crate::unix::StopSignals;
use crate::{commands, follow, id_list, salvage};

/// How long another short command may keep the folder before that is an error.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const LOCK_RETRY: Duration = Duration::from_millis(15);
/// A command that waits for peers cannot wait minutes for a dead replica to be replaced.
const BRISK_MONITOR: Duration = Duration::from_millis(250);

/// What is left of the time for which a process waits its turn at a folder. Only the pauses count,
/// and not a wait for a `watch` that is opening.
pub(crate) struct Patience(Duration);

/// Where a command runs.
enum Venue {
    Here(Node),
    There(Client),
}

/// A console on this process's standard streams.
pub(crate) fn console(json: bool) -> Console {
    Console::new(json, Box::new(tokio::io::stdout()), Box::new(tokio::io::stderr()))
}

/// Opens what a command needs, and runs it: through the process that serves the folder, if one does.
pub(crate) async fn run(
    dir: Option<PathBuf>,
    mut command: NodeCommand,
    console: &mut Console,
) -> Outcome {
    let folder = folder(dir)?;
    if command.follows() {
        return follow::run(&folder, command, console).await;
    }
    if let NodeCommand::Verify(args) = &mut command
        && args.salvage
    {
        args.salvaged = salvage::run(&folder, console).await?;
    }
    if let Some(path) = command.input() {
        let mut input = open_input(path)?;
        if matches!(command, NodeCommand::Add(_) | NodeCommand::Join(_)) {
            // It may be piped from a command that needs the same folder first.
            let name = input.name.clone();
            let bytes = input.into_bytes(id_list::MAX_BYTES).await?;
            input = Input { name, source: Source::Stream(Box::new(Cursor::new(bytes))) };
        }
        console.set_input(input);
    }
    let mut draft = None;
    if let Some(path) = command.output() {
        let (output, temporary) = open_output(path)?;
        console.set_output(output);
        draft = temporary;
    }
    // Other commands can die at any moment without harm. A draft has to be removed.
    let mut signals = draft.as_ref().map(|_| StopSignals::listen()).transpose()?;
    let mut interrupted = async || match &mut signals {
        Some(signals) => {
            signals.received().await;
            Failure::new("interrupted before the file was complete: run the command again")
        }
        None => std::future::pending().await,
    };
    let venue = tokio::select! {
        venue = find_venue(&folder, command.needs_peers()) => venue?,
        failure = interrupted() => return Err(failure),
    };
    match venue {
        Venue::There(client) => tokio::select! {
            outcome = client.run(console, None) => outcome,
            failure = interrupted() => Err(failure),
        },
        Venue::Here(node) => {
            let outcome = tokio::select! {
                outcome = commands::run(&node, command, console) => outcome,
                failure = interrupted() => Err(failure),
            };
            node.close().await;
            outcome
        }
    }
}

/// The node's folder: the one given, or else the environment's, or else the platform's.
pub(crate) fn folder(given: Option<PathBuf>) -> Outcome<PathBuf> {
    given
        .or_else(|| std::env::var_os("KINLOG_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from))
        .or_else(|| Some(dirs::data_local_dir()?.join("kinlog")))
        .ok_or_else(|| Failure::new("this user has no data folder: pass --dir, or set KINLOG_DIR"))
}

/// A node that does nothing unasked: it dials nobody, and repairs nothing.
pub(crate) fn quiet_node(folder: &Path) -> Builder {
    Node::builder(folder).watcher(false).redial(false)
}

/// Opens a node, waiting a little if another command has its folder.
pub(crate) async fn open(builder: Builder) -> Outcome<Node> {
    let mut patience = Patience::new();
    loop {
        match builder.clone().open().await {
            Err(Error::Locked { .. }) if patience.wait().await => {}
            opened => return Ok(opened?),
        }
    }
}

impl Patience {
    pub(crate) fn new() -> Self {
        Self(LOCK_PATIENCE)
    }

    /// Pauses before another try, unless the time is up.
    pub(crate) async fn wait(&mut self) -> bool {
        let Some(left) = self.0.checked_sub(LOCK_RETRY) else { return false };
        self.0 = left;
        sleep(LOCK_RETRY).await;
        true
    }
}

async fn find_venue(folder: &Path, dials: bool) -> Outcome<Venue> {
    let builder = quiet_node(folder).redial(dials).monitor_every(BRISK_MONITOR);
    let mut patience = Patience::new();
    loop {
        if let Some(client) = Client::connect(folder).await? {
            return Ok(Venue::There(client));
        }
        match builder.clone().open().await {
            Err(Error::Locked { .. }) if patience.wait().await => {}
            opened => return Ok(Venue::Here(opened?)),
        }
    }
}
