//! The arguments of the commands that have to do with peers.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use kinlog::{Address, IdentityId, Role};

use super::help::{GROUP, QR, WHO, example};
use super::values;
use crate::iroh;

#[derive(Debug, Args)]
pub(crate) struct Watch {
    /// Accept peers at this address. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", value_parser = own_host)]
    pub(crate) listen: Option<String>,
    /// Where others reach this node, if that is not where it listens
    #[arg(long, value_name = "HOST:PORT", value_parser = host)]
    pub(crate) advertise: Vec<String>,
    /// Stay connected to this ID@HOST:PORT, and remember it for later runs
    #[arg(long, value_name = "ADDRESS", num_args = 1.., value_parser = address)]
    pub(crate) peer: Vec<Address>,
    /// Also dial and accept peers through NAT, on iroh. An ADDRESS may then be an ID alone, or
    /// ID@URL with the URL of its relay
    #[arg(long)]
    pub(crate) iroh: bool,
    /// The iroh relay at which this node waits, and seeks an ID alone [default: $KINLOG_RELAY]
    #[arg(long, value_name = "URL", requires = "iroh")]
    pub(crate) relay: Option<String>,
    /// Find members on the local network, by mDNS. Without --listen, listen on a free port
    #[arg(long)]
    pub(crate) lan: bool,
    /// Neither share this node's address with other members, nor dial theirs
    #[arg(long)]
    pub(crate) no_discovery: bool,
    /// Send few packets on an idle link, at the price of noticing later that a peer has gone
    #[arg(long)]
    pub(crate) low_power: bool,
    /// Tell authors, through the group's replicas, which of their messages this node holds
    #[arg(long)]
    pub(crate) receipts: bool,
    #[command(flatten)]
    pub(crate) policy: PolicyFlags,
    /// The shortest wait before finishing an interrupted change, such as 500ms [default: 5s]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub(crate) timeout_low: Option<Duration>,
    /// The longest wait before finishing an interrupted change [default: 30s]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    pub(crate) timeout_high: Option<Duration>,
    /// Leave interrupted changes to other members, or to `kinlog repair`
    #[arg(long)]
    pub(crate) no_recovery: bool,
    /// How many other peers must hold your message or exclusion before it counts as confirmed
    /// [default: 1]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) confirm_after: Option<u16>,
    /// The time between checks of the replicas [default: 30s]
    #[arg(long, value_name = "D", value_parser = values::period)]
    pub(crate) monitor_every: Option<Duration>,
    /// Serve /metrics for Prometheus, and /health, over HTTP. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", value_parser = own_host)]
    pub(crate) metrics: Option<String>,
    /// The most to keep as a replica, such as 500MB or 2GiB [default: no limit]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes, requires = "replica")]
    pub(crate) quota: Option<u64>,
    /// The most to keep of any one group's messages, as a member or as a replica [default: no limit]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes)]
    pub(crate) group_quota: Option<u64>,
}

/// Whose groups a node takes without asking.
#[derive(Debug, Args)]
#[command(group(ArgGroup::new("replica").multiple(true)))]
pub(crate) struct PolicyFlags {
    #[arg(long, value_name = "WHO", num_args = 1.., help = ACCEPT_FROM)]
    pub(crate) accept_from: Vec<String>,
    /// Act as a replica for these ids or contacts: store those of their groups that list this node
    /// as one
    #[arg(long, value_name = "WHO", num_args = 1.., group = "replica")]
    pub(crate) replica_for: Vec<String>,
    /// Act as a replica for whoever is a member of these groups. Give the id of one that this node
    /// does not hold yet, and list the node in that group's pool
    #[arg(long, value_name = "GROUP", num_args = 1.., group = "replica")]
    pub(crate) replica_for_members_of: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Policy {
    #[command(flatten)]
    pub(crate) flags: PolicyFlags,
    /// Take those that are named off the lists, and do not add them. Groups that are held stay
    #[arg(long)]
    pub(crate) remove: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Replicas {
    #[arg(help = GROUP)]
    pub(crate) group: String,
    #[command(flatten)]
    pub(crate) pool: Pool,
}

/// A change to a pool of replicas, or none.
#[derive(Debug, Args)]
pub(crate) struct Pool {
    /// Replace the pool of replicas with these: each is the ID@HOST:PORT of a replica's `watch`
    #[arg(long, value_name = "ADDRESS", num_args = 1.., requires = "copies", value_parser = address)]
    pub(crate) set: Vec<Address>,
    /// How many of them each member stays connected to
    #[arg(long, value_name = "N", requires = "set")]
    pub(crate) copies: Option<u16>,
    /// Empty the pool. The replicas keep what they have
    #[arg(long, conflicts_with_all = ["set", "copies"])]
    pub(crate) clear: bool,
}

#[derive(Debug, Args)]
pub(crate) struct SyncWith {
    /// A peer's ID@HOST:PORT, as its `watch` prints it
    #[arg(required_unless_present = "accept_from", value_name = "ADDRESS", value_parser = address)]
    pub(crate) addresses: Vec<Address>,
    #[arg(long, value_name = "WHO", num_args = 1.., help = ACCEPT_FROM)]
    pub(crate) accept_from: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Peers {
    #[command(subcommand)]
    pub(crate) action: Option<PeersAction>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum PeersAction {
    /// Forget a peer's address, and stop dialling it
    #[command(after_help = example("peers remove bob"))]
    Remove {
        #[arg(help = WHO)]
        who: String,
    },
}

#[derive(Debug, Args)]
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub(crate) struct Invite {
    #[command(subcommand)]
    pub(crate) action: Option<InviteAction>,
    #[arg(help = GROUP, required = true)]
    pub(crate) group: Option<String>,
    /// How long the token lasts, such as 2h [default: 7d]
    #[arg(long, value_name = "D", value_parser = lifetime)]
    pub(crate) expires: Option<Duration>,
    /// How many people it admits [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) uses: Option<u32>,
    /// The role that it gives. A reader cannot publish [default: member]
    #[arg(long, value_parser = values::role(&["reader", "member"]))]
    pub(crate) role: Option<Role>,
    #[arg(long, help = QR)]
    pub(crate) qr: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum InviteAction {
    /// List a group's invitations, whichever admin made them
    #[command(after_help = example("invite list 'book club'"))]
    List {
        #[arg(help = GROUP)]
        group: String,
    },
    /// Revoke an invitation. Anyone who has already joined with it stays
    #[command(after_help = example("invite revoke kinticket1..."))]
    Revoke {
        /// The id that `invite list` shows, or the token itself
        id: String,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Join {
    #[command(flatten)]
    pub(crate) token: TokenText,
    /// Also ask this member or replica, besides those that the token names. It can be repeated
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub(crate) peer: Vec<Address>,
}

#[derive(Debug, Args)]
pub(crate) struct TokenText {
    /// The token, in pieces if it was wrapped; `-` is standard input
    #[arg(required = true)]
    pub(crate) token: Vec<String>,
}

const ACCEPT_FROM: &str =
    "Join at once the groups that these ids or contacts offer, or add this identity to";

impl TokenText {
    pub(crate) fn reads_input(&self) -> bool {
        self.token == ["-"]
    }
}

pub(super) fn address(text: &str) -> Result<Address, String> {
    let address = text.parse::<Address>().map_err(|error| error.to_string())?;
    iroh::check_built_for(&address).map(|()| address)
}

fn host(text: &str) -> Result<String, String> {
    match Address::new(IdentityId::from_bytes([0; 32]), text).map_err(|error| error.to_string())? {
        address if address.is_host_and_port() => Ok(text.to_owned()),
        _ => Err("expected HOST:PORT, such as example.org:7400".to_owned()),
    }
}

/// Checks only the form. Binding the address shows whether it is this machine's.
fn own_host(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((name, port)) if !name.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(text.to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:7400, or 0.0.0.0:7400 for every interface"),
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    match values::duration(text)? {
        Duration::ZERO => Err("an invitation must last some time".to_owned()),
        lifetime => Ok(lifetime),
    }
}
