//! The `kinlog` command.
//!
//! Imports point one way, from the top of this list to the bottom:
//!
//! 1. One module for each way to run: [`node_command`] (with [`follow`] and [`salvage`]), [`watch`],
//!    [`backup`], [`replay`], [`sim`] and [`demo`]. These use this process's signals and [`files`].
//! 2. [`socket`] runs a command in whichever process has the node's folder open.
//! 3. [`commands`] has every command that works on a node. It reaches its caller only through a
//!    [`Console`], so the same code serves this process and a client of the socket.
//! 4. What those share: [`args`], [`console`], [`folder`], [`names`], [`text`], [`failure`] and so on.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod args;
mod backup;
mod colour;
mod commands;
mod console;
mod demo;
mod encoding;
mod failure;
mod files;
mod folder;
mod follow;
mod fuzz;
mod id_list;
mod iroh;
mod lines;
mod lock;
mod logging;
mod metrics;
mod names;
mod node_command;
mod phrase;
mod platform;
mod progress;
mod replay;
mod salvage;
mod sim;
mod socket;
mod spool;
mod task;
mod text;
mod watch;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tokio::runtime::{self, Runtime};

use crate::args::{Cli, Command};
use crate::colour::{ColourSupport, StyledLine};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::folder::NodeFolder;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return explain_usage(&error),
    };
    logging::start(&cli.command);
    let runtime = match runtime::Builder::new_multi_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: cannot start: {error}; check `ulimit -a`");
            return ExitCode::FAILURE;
        }
    };
    let stdout = Box::new(tokio::io::stdout());
    let stderr = Box::new(tokio::io::stderr());
    let mut console = Console::new(cli.json, ColourSupport::of_process(), stdout, stderr);
    let outcome = run(cli, &runtime, &mut console);
    progress::show(None);
    let code = runtime.block_on(console.finish(outcome));
    // A blocked read of standard input cannot be cancelled, so the runtime must not wait for it.
    runtime.shutdown_background();
    ExitCode::from(code)
}

fn run(cli: Cli, runtime: &Runtime, console: &mut Console) -> Outcome {
    let find_folder = || NodeFolder::find(cli.dir, cli.identity_file);
    match cli.command {
        Command::Node(command) => {
            let folder = find_folder()?;
            let outcome = task::block_on(runtime, node_command::run(&folder, command, console));
            outcome.map_err(|failure| folder.add_identity_hint(failure))
        }
        Command::Watch(args) => {
            let folder = find_folder()?;
            let outcome = task::block_on(runtime, watch::run(&folder, args, console));
            outcome.map_err(|failure| folder.add_identity_hint(failure))
        }
        Command::Backup(args) => {
            task::block_on(runtime, backup::run(&find_folder()?, args, console))
        }
        Command::Demo => task::block_on(runtime, demo::run(console)),
        Command::Replay(args) => task::block_on(runtime, replay::run(args, console)),
        Command::Sim(command) => sim::run(command, runtime, console),
        Command::Completions { shell } => task::block_on(runtime, completions(shell, console)),
    }
}

/// Prints a completion script. It is generated in memory, since the generator panics on a closed
/// pipe.
async fn completions(shell: Shell, console: &mut Console) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kinlog", &mut script);
    console.relay_out(&script).await.map_err(|error| Failure::writing("standard output", &error))
}

/// Prints help, the version, or what is wrong with the arguments.
fn explain_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let in_colour = ColourSupport::of_process().err;
    // The message quotes arguments, which may hold secrets or control characters.
    let arguments = Vec::from_iter(env::args_os().map(|it| it.to_string_lossy().into_owned()));
    let message = match phrase::is_among(&arguments) {
        true => {
            "error: a phrase never goes on the command line: give --phrase-file a file, or `-` \
                 to type it, and clear it from the shell's history"
                .to_owned()
        }
        false => error.render().to_string(),
    };
    for line in message.lines() {
        let _ = writeln!(io::stderr(), "{}", StyledLine::error(line).render(in_colour));
    }
    ExitCode::from(failure::WRONG_USAGE)
}
