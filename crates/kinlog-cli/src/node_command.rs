//! Runs a command that needs a node, from the process in which the user started it.
//!
//! This process always opens the files that the command line names. The command itself runs in the
//! process that serves the folder if there is one, and otherwise on a node that is opened here.
//! For example, while `kinlog watch` is running, `kinlog export club club.bundle` has the `watch`
//! produce the bundle, and writes it to `club.bundle` in the caller's working folder.

use std::io::ErrorKind;
use std::time::Duration;

use kinlog::{Error, Node};
use tempfile::TempPath;

use crate::args::NodeCommand;
use crate::console::{Console, Input, Limit, Source};
use crate::failure::{Failure, Outcome};
use crate::files::{open_input, open_output};
use crate::folder::NodeFolder;
use crate::lock::LockRetry;
use crate::platform::StopSignals;
use crate::socket::client::Client;
use crate::{commands, follow, id_list, iroh, phrase, salvage};

/// A command that waits for peers cannot wait minutes for a dead replica to be replaced, so its
/// node checks the replicas much more often than a `watch` does.
const MONITOR_INTERVAL: Duration = Duration::from_millis(250);

/// Where a command runs.
enum Backend {
    /// On a node that this process has opened.
    Local(Node),
    /// In the process that serves the folder.
    Remote(Client),
}

pub(crate) async fn run(
    folder: &NodeFolder,
    mut command: NodeCommand,
    console: &mut Console,
) -> Outcome {
    if command.follows() {
        return follow::run(folder, console).await;
    }
    if matches!(&command, NodeCommand::Verify(args) if args.accept_loss) {
        folder.require_traces_of_node()?;
    } else if command.needs_existing_node() {
        folder.require_node()?;
    }
    if let NodeCommand::Verify(args) = &mut command
        && args.salvage
    {
        args.salvaged = salvage::run(folder, console).await?;
    }
    if matches!(command, NodeCommand::Compact) {
        salvage::warn_of_damaged_logs(folder, console).await;
    }
    let (temp_file, mut signals) = match command.phrase_file() {
        Some(path) => (None, phrase::open(path, console).await?),
        None => (open_files(&command, console).await?, None),
    };
    // A signal may end any other command at any moment. This one must first remove its temporary
    // file.
    if temp_file.is_some() {
        signals = Some(StopSignals::listen()?);
    }
    let unfinished = if temp_file.is_some() { "the file" } else { "the change" };
    let mut interrupted = async || match &mut signals {
        Some(signals) => {
            signals.received().await;
            Failure::new(format!(
                "interrupted before {unfinished} was complete: run the command again"
            ))
        }
        None => std::future::pending().await,
    };
    let backend = tokio::select! {
        backend = find_backend(folder, &command) => backend?,
        failure = interrupted() => return Err(failure),
    };
    match backend {
        Backend::Remote(client) => tokio::select! {
            outcome = client.run(folder, console, None) => outcome,
            failure = interrupted() => Err(failure),
        },
        Backend::Local(node) if matches!(command, NodeCommand::Policy(_)) => {
            node.close().await;
            Err(commands::no_watch())
        }
        Backend::Local(node) => {
            let outcome = tokio::select! {
                outcome = commands::run(&node, command, console) => outcome,
                failure = interrupted() => Err(failure),
            };
            node.close().await;
            outcome
        }
    }
}

/// Gives the console the command's input and output file. Returns the temporary file that the
/// output is written to, if there is one.
async fn open_files(command: &NodeCommand, console: &mut Console) -> Outcome<Option<TempPath>> {
    if let Some(path) = command.input() {
        let mut input = open_input(path)?;
        let limit = match command {
            NodeCommand::Add(_) => Some(id_list::LIMIT),
            NodeCommand::Join(_) | NodeCommand::Device(_) => Some(Limit::TOKEN),
            _ => None,
        };
        if let Some(limit) = limit {
            // The input may be piped from another command on the same folder, which could not run
            // while this one held the lock. So all of it is read before the folder is opened.
            let name = input.name.clone();
            input = Input { name, source: Source::Bytes(input.into_bytes(limit).await?) };
        }
        console.set_input(input);
    }
    let Some(path) = command.output() else { return Ok(None) };
    let (output, temp_file) = open_output(path)?;
    console.set_output(output);
    Ok(temp_file)
}

async fn find_backend(folder: &NodeFolder, command: &NodeCommand) -> Outcome<Backend> {
    let builder = iroh::for_command(folder.passive_builder())?;
    let builder = builder.auto_dial(command.needs_peers()).monitor_every(MONITOR_INTERVAL);
    let mut retry = LockRetry::new();
    loop {
        if let Some(client) = Client::connect(&folder.path).await? {
            return Ok(Backend::Remote(client));
        }
        let mut opened = builder.clone().open().await;
        if opened.as_ref().is_err_and(is_write_protected) && !command.fetches_entries() {
            // If the folder cannot be read either, the first error is the one that says why.
            match builder.clone().read_only(true).open().await {
                Err(Error::Storage(error)) if error.io_kind().is_some() => {}
                read_only => opened = read_only,
            }
        }
        match opened {
            Err(Error::Locked { .. }) if retry.wait().await => {}
            opened => return Ok(Backend::Local(opened?)),
        }
    }
}

fn is_write_protected(error: &Error) -> bool {
    let Error::Storage(error) = error else { return false };
    matches!(error.io_kind(), Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem))
}
