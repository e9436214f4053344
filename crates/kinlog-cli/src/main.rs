//! The `kinlog` command.
//!
//! [`commands`] holds all that works on a node. It talks through a [`Console`](console::Console)
//! and knows nothing of this process, so it can as well serve a caller in another one. [`front`]
//! is the other half: it ties a console to this process's streams, [`files`] and environment, and
//! goes through the [`socket`] if another process has the node.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod args;
mod backup;
mod colour;
mod commands;
mod console;
mod demo;
mod failure;
mod files;
mod follow;
mod front;
mod fuzz;
mod home;
mod id_list;
mod lines;
mod logging;
mod metrics;
mod names;
mod progress;
mod replay;
mod salvage;
mod sim;
mod socket;
mod text;
mod unix;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tokio::runtime::{self, Runtime};

use crate::args::{Cli, Command};
use crate::colour::{Colours, Tinted};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::home::Home;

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
    let mut console = front::console(cli.json);
    let outcome = run(cli, &runtime, &mut console);
    progress::show(None);
    let code = runtime.block_on(console.conclude(outcome));
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    ExitCode::from(code)
}

fn run(cli: Cli, runtime: &Runtime, console: &mut Console) -> Outcome {
    let home = || Home::find(cli.dir, cli.identity_file);
    match cli.command {
        Command::Demo => runtime.block_on(demo::run(console)),
        Command::Node(command) => runtime.block_on(front::run(&home()?, command, console)),
        Command::Watch(args) => runtime.block_on(watch::run(&home()?, args, console)),
        Command::Backup(args) => runtime.block_on(backup::run(&home()?, args, console)),
        Command::Replay(args) => runtime.block_on(replay::run(args, console)),
        Command::Sim(command) => sim::run(command, runtime, console),
        Command::Completions { shell } => runtime.block_on(completions(shell, console)),
    }
}

/// The script is made in memory, since its generator panics on a closed pipe.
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
    let in_colour = Colours::of_process().err;
    // The text quotes arguments, which a script may have taken from others.
    for line in error.render().to_string().lines() {
        let _ = writeln!(io::stderr(), "{}", Tinted::complaint(line).render(in_colour));
    }
    ExitCode::from(failure::WRONG_USAGE)
}
