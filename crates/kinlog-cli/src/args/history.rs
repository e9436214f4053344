//! The arguments of the commands that end a group's history.

use std::time::Duration;

use clap::{ArgGroup, Args};

use super::help::{GROUP, WAIT_CONFIRMED};
use super::values;

#[derive(Debug, Args)]
pub(crate) struct Retention {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// How long later messages last, such as 30d, 4w or 1y, or `off` for good
    #[arg(value_name = "D|off", value_parser = |text: &str| limit(text, "off"))]
    pub(crate) limit: Option<AgeLimit>,
}

#[derive(Debug, Args)]
pub(crate) struct Keep {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// How much history this node keeps, such as 30d, 4w or 1y, or `all`
    #[arg(value_name = "D|all", value_parser = |text: &str| limit(text, "all"))]
    pub(crate) limit: Option<AgeLimit>,
}

/// How old a message may get, unless there is no limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AgeLimit(pub(crate) Option<Duration>);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub(crate) struct Erase {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// The ids that `publish` or `read --ids` printed. They must be your own, unless you are an admin
    #[arg(value_name = "MESSAGE", group = "which")]
    pub(crate) messages: Vec<String>,
    /// Erase all messages of these people that this node holds, even if they are no longer members
    #[arg(long, value_name = "WHO", num_args = 1.., group = "which")]
    pub(crate) from: Vec<String>,
    /// Erase all withdrawn messages that this node holds, so that they can never be restored
    #[arg(long, group = "which")]
    pub(crate) withdrawn: bool,
    #[arg(long, value_name = "D", value_parser = values::duration, help = WAIT_CONFIRMED)]
    pub(crate) wait_confirmed: Option<Duration>,
}

fn limit(text: &str, unlimited: &str) -> Result<AgeLimit, String> {
    if text.trim().eq_ignore_ascii_case(unlimited) {
        return Ok(AgeLimit(None));
    }
    let age = values::age(text).map_err(|why| format!("{why}, or else `{unlimited}`"))?;
    Ok(AgeLimit(Some(age)))
}
