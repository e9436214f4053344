//! The front end: ties a command to this process's streams, files and environment.

use std::io::Cursor;
use std::time::Duration;

use kinlog::{Builder, Error, Node};
use tokio::time::sleep;

use crate::args::NodeCommand;
use crate::colour::Colours;
use crate::console::{Console, Input, Source};
use crate::failure::{Failure, Outcome};
use crate::files::{open_input, open_output};
use crate::home::Home;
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
    let (out, err) = (Box::new(tokio::io::stdout()), Box::new(tokio::io::stderr()));
    Console::new(json, Colours::of_process(), out, err)
}

/// Opens what a command needs, and runs it: through the process that serves the folder, if one does.
pub(crate) async fn run(home: &Home, mut command: NodeCommand, console: &mut Console) -> Outcome {
    if command.follows() {
        return follow::run(home, command, console).await;
    }
    if command.reassures() {
        home.require_node()?;
    }
    if let NodeCommand::Verify(args) = &mut command
        && args.salvage
    {
        args.salvaged = salvage::run(home, console).await?;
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
        venue = find_venue(home, command.needs_peers()) => venue?,
        failure = interrupted() => return Err(failure),
    };
    match venue {
        Venue::There(client) => tokio::select! {
            outcome = client.run(home, console, None) => outcome,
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

async fn find_venue(home: &Home, dials: bool) -> Outcome<Venue> {
    let builder = home.quiet_node().auto_dial(dials).monitor_every(BRISK_MONITOR);
    let mut patience = Patience::new();
    loop {
        if let Some(client) = Client::connect(&home.folder).await? {
            return Ok(Venue::There(client));
        }
        match builder.clone().open().await {
            Err(Error::Locked { .. }) if patience.wait().await => {}
            opened => return Ok(Venue::Here(opened?)),
        }
    }
}
