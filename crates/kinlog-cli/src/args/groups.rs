//! The arguments of the commands that have to do with contacts, groups and messages.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use kinlog::Role;

use super::help::{GROUP, NO_SYNC, WAIT_CONFIRMED, WHO, example};
use super::values;

#[derive(Debug, Subcommand)]
pub(crate) enum Contact {
    /// Name an identity. Only this node knows the name
    #[command(after_help = example("contact add bob kinid1..."))]
    Add {
        /// The name, which may not look like an id
        name: String,
        /// What `kinlog id` prints on that device, a card, or an account's id
        id: String,
    },
    /// List the contacts
    #[command(after_help = example("contact list"))]
    List,
    /// Forget a name. No group changes
    #[command(after_help = example("contact remove bob"))]
    Remove {
        /// The contact's name
        name: String,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// The group's name, which is not secret
    pub(crate) name: String,
    /// What newcomers may read. It cannot be changed later
    #[arg(long, value_enum, default_value_t = History::Shared)]
    pub(crate) history: History,
    /// The group's format. `upgrade` changes it from 1 to 2
    #[arg(long, value_enum, default_value_t = GroupFormat::V2)]
    pub(crate) format: GroupFormat,
    /// Have messages expire after D, such as 30d, 4w or 1y. `retention` changes it
    #[arg(long, value_name = "D", value_parser = values::age)]
    pub(crate) retention: Option<Duration>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum GroupFormat {
    /// For members whose kinlog knows no other. Each device is a member of its own
    #[value(name = "1")]
    V1,
    /// With accounts, readers, messages that expire or are erased, and more
    #[value(name = "2")]
    V2,
}

#[derive(Debug, Args)]
pub(crate) struct Rename {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// The new name, which is not secret
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum History {
    /// Everything that was ever written
    Shared,
    /// Only what is written after they join
    FromJoin,
}

#[derive(Debug, Args)]
pub(crate) struct Groups {
    /// Also list the groups that you have left, or were excluded from
    #[arg(long)]
    pub(crate) excluded: bool,
}

#[derive(Debug, Args)]
pub(crate) struct OnGroup {
    #[arg(help = GROUP)]
    pub(crate) group: String,
}

#[derive(Debug, Args)]
pub(crate) struct OnMember {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    #[arg(help = WHO)]
    pub(crate) who: String,
}

#[derive(Debug, Args)]
pub(crate) struct Promote {
    #[command(flatten)]
    pub(crate) target: OnMember,
    /// The new role
    #[arg(long, value_name = "ROLE", default_value = "admin", value_parser = values::role(&["member", "admin"]))]
    pub(crate) to: Role,
}

#[derive(Debug, Args)]
pub(crate) struct Demote {
    #[command(flatten)]
    pub(crate) target: OnMember,
    /// The new role. A reader cannot publish
    #[arg(long, value_name = "ROLE", default_value = "member", value_parser = values::role(&["reader", "member"]))]
    pub(crate) to: Role,
}

#[derive(Debug, Args)]
pub(crate) struct RestoreMessages {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    #[arg(help = WHO, required = true)]
    pub(crate) who: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Add {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    #[arg(help = WHO, required_unless_present = "from_file")]
    pub(crate) who: Vec<String>,
    /// The newcomers' role. A reader cannot publish [default: member]
    #[arg(long, value_parser = values::role(&["reader", "member", "admin"]))]
    pub(crate) role: Option<Role>,
    /// The same as `--role admin`
    #[arg(long, conflicts_with = "role")]
    pub(crate) admin: bool,
    /// Add the ids and cards in a list or a spreadsheet's export; `-` is standard input
    #[arg(long, value_name = "F")]
    pub(crate) from_file: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Exclude {
    /// With `--all-groups`, this holds the first WHO.
    #[arg(help = GROUP, long_help = None, required_unless_present = "all_groups")]
    pub(crate) group: Option<String>,
    #[arg(help = WHO, required_unless_present = "all_groups")]
    pub(crate) who: Vec<String>,
    /// Exclude them from every group that you share with them. Give no GROUP
    #[arg(long)]
    pub(crate) all_groups: bool,
    /// Remove only the devices that are named, for good, and leave their people in the group
    #[arg(long, conflicts_with_all = ["all_groups", "keep_invitations"])]
    pub(crate) device: bool,
    /// Write only the exclusion, and leave making the new key to a member's `watch` or `repair`
    #[arg(long)]
    pub(crate) defer: bool,
    /// Keep those of their messages that have not reached this node yet. By default they are
    /// withdrawn
    #[arg(long)]
    pub(crate) keep_messages: bool,
    /// Leave the invitations with several uses open. By default they end, since the excluded may
    /// have a token
    #[arg(long)]
    pub(crate) keep_invitations: bool,
    #[arg(long, help = NO_SYNC)]
    pub(crate) no_sync: bool,
    #[arg(long, value_name = "D", value_parser = values::duration, help = WAIT_CONFIRMED)]
    pub(crate) wait_confirmed: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct Heal {
    #[arg(help = GROUP_OR_ALL)]
    pub(crate) group: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Repair {
    #[arg(help = GROUP_OR_ALL)]
    pub(crate) group: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Members {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// Include former members
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Forget {
    /// A group's whole name, its id, or an unambiguous prefix of its id
    pub(crate) group: String,
    /// On a replica, erase the group whatever its pool says, and refuse it from now on
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Status {
    #[arg(help = GROUP_OR_ALL)]
    pub(crate) group: Option<String>,
    /// Exit with 3 if GROUP is not settled, or if the node has a fault, such as lost entries.
    /// With no GROUP, check all that this node is a member or replica of
    #[arg(long)]
    pub(crate) check: bool,
    /// Let a group pass the check if it has been unsettled for less than D
    #[arg(long, value_name = "D", value_parser = values::duration, requires = "check")]
    pub(crate) grace: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct Publish {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// The message, in quotes if it has spaces. Put `--` before one that starts with a dash
    #[arg(required_unless_present = "lines", conflicts_with = "lines")]
    pub(crate) text: Option<OsString>,
    /// Publish a message for each line of standard input
    #[arg(long)]
    pub(crate) lines: bool,
    /// If a message was published here under KEY before, print its id and write nothing
    #[arg(long, value_name = "KEY", conflicts_with = "lines")]
    pub(crate) once: Option<OsString>,
    /// Mark it as an admin's. Every peer withdraws it if you turn out not to have been one
    #[arg(long)]
    pub(crate) as_admin: bool,
    /// Say what kind of message it is, so that `read --topic` finds it without reading the rest
    #[arg(long)]
    pub(crate) topic: Option<String>,
    #[arg(long, value_name = "D", value_parser = values::duration, help = WAIT_CONFIRMED)]
    pub(crate) wait_confirmed: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct Read {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    /// Print only the last N
    #[arg(long, value_name = "N")]
    pub(crate) last: Option<usize>,
    /// Keep running, and print each new message as it comes
    #[arg(long)]
    pub(crate) follow: bool,
    /// Print only the messages that were withdrawn when their author was excluded or demoted
    #[arg(long)]
    pub(crate) withdrawn: bool,
    /// Print only the messages that were published with this topic
    #[arg(long)]
    pub(crate) topic: Option<String>,
    /// Start each line with the message's id, which `erase` and `holders` take
    #[arg(long)]
    pub(crate) ids: bool,
}

const GROUP_OR_ALL: &str = "A group's name or id, or a prefix of either [default: every group]";
