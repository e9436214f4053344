//! The arguments of the commands that have to do with events and delivery.

use std::time::Duration;

use clap::{Args, Subcommand};
use kinlog::{Cursor, EventType};

use super::help::{GROUP, example};
use super::values;

#[derive(Debug, Args)]
pub(crate) struct Events {
    /// Resume after this consumer's last ack. Without it, nothing is stored
    #[arg(long, value_name = "NAME")]
    pub(crate) consumer: Option<String>,
    /// Where to start. `beginning` and a CURSOR override the last ack; `now` applies only to a new
    /// consumer
    #[arg(long, value_name = "beginning|now|CURSOR", value_parser = start)]
    pub(crate) from: Option<Start>,
    /// Print only the events of these groups
    #[arg(long = "group", value_name = "GROUP", num_args = 1..)]
    pub(crate) groups: Vec<String>,
    /// Print only the events of these types, such as `message` or `member-excluded`
    #[arg(long = "type", value_name = "TYPE", num_args = 1.., value_delimiter = ',')]
    pub(crate) types: Vec<EventType>,
    /// Keep running, and print each new event as it comes
    #[arg(long)]
    pub(crate) follow: bool,
    /// Print a heartbeat whenever there has been no event for this long [default: 5s]
    #[arg(long, value_name = "D", value_parser = values::period, requires = "follow")]
    pub(crate) heartbeat: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Beginning,
    Now,
    After(Cursor),
}

#[derive(Debug, Args)]
pub(crate) struct Ack {
    /// The consumer, which is stored if it is new
    #[arg(long, value_name = "NAME")]
    pub(crate) consumer: String,
    /// The cursor of the last event that it has handled
    pub(crate) cursor: String,
}

#[derive(Debug, Args)]
pub(crate) struct Consumers {
    #[command(subcommand)]
    pub(crate) action: Option<ConsumersAction>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum ConsumersAction {
    /// List the consumers, as `consumers` alone does
    #[command(after_help = example("consumers list"))]
    List,
    /// Forget a consumer, and the place where it would resume
    #[command(after_help = example("consumers remove ui"))]
    Remove {
        /// The consumer's name
        name: String,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Holders {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// The id that `publish` or `read --ids` printed
    pub(crate) message: String,
    /// Keep running, and print a line whenever the holders change
    #[arg(long)]
    pub(crate) follow: bool,
}

fn start(text: &str) -> Result<Start, String> {
    match text {
        "beginning" => Ok(Start::Beginning),
        "now" => Ok(Start::Now),
        _ => match text.parse() {
            Ok(cursor) => Ok(Start::After(cursor)),
            Err(error) => Err(format!("expected `beginning`, `now` or a cursor ({error})")),
        },
    }
}
