//! The command line's grammar, and its help.

mod audit;
mod events;
mod files;
mod graph;
mod groups;
mod help;
mod history;
mod net;
mod people;
mod sim;
mod values;

use std::path::{Path, PathBuf};

use clap::{Parser, Subcommand};
use clap_complete::Shell;
use kinlog::Task;

pub(crate) use self::audit::{Replay, Verify};
pub(crate) use self::events::{Ack, Consumers, ConsumersAction, Events, Holders, Start};
pub(crate) use self::files::{Backup, Export, Import};
pub(crate) use self::graph::{Graph, GraphFormat};
pub(crate) use self::groups::{
    Add, Contact, Create, Demote, Exclude, Forget, GroupFormat, Groups, Heal, History, Members,
    OnGroup, OnMember, Promote, Publish, Read, Rename, Repair, RestoreMessages, Status,
};
use self::help::example;
pub(crate) use self::history::{AgeLimit, Erase, Keep, Retention};
pub(crate) use self::net::{
    Invite, InviteAction, Join, Peers, PeersAction, Policy, PolicyFlags, Pool, Replicas, SyncWith,
    TokenText, Watch,
};
pub(crate) use self::people::{Account, AccountAction, Device, Recover, RemoveDevices};
pub(crate) use self::sim::Sim;

/// Encrypted peer-to-peer groups, in which any member can finish an interrupted exclusion
#[derive(Debug, Parser)]
#[command(name = "kinlog", version, max_term_width = 100, after_help = OVERVIEW)]
pub(crate) struct Cli {
    /// The node's folder [default: $KINLOG_DIR, then the platform's data folder]
    #[arg(long, global = true, value_name = "PATH", display_order = 100)]
    pub(crate) dir: Option<PathBuf>,
    /// Keep the secret key in this file, and not in the folder [default: $KINLOG_IDENTITY_FILE]
    #[arg(long, global = true, value_name = "F", display_order = 101)]
    pub(crate) identity_file: Option<PathBuf>,
    /// Print one JSON object, or one a line for lists and streams
    #[arg(long, global = true, display_order = 102)]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

const OVERVIEW: &str = "\
GROUP is a name, an id or an unambiguous prefix of either. WHO is an id, a card or a contact.
ADDRESS is ID@HOST:PORT. While `watch` runs, the other commands on its folder go through it.
A group is settled when a key that nobody outside the group has is encrypted for every member.
Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 not settled (`status --check`),
4 waiting for a member (`join`).

Example:
  kinlog create 'book club'
  kinlog add book kinid1...
  kinlog publish book hello
  kinlog export book club.bundle";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show members finishing an exclusion whose admin was killed halfway, all on this machine
    #[command(after_help = example("demo"))]
    Demo,
    #[command(flatten)]
    Node(NodeCommand),
    /// Keep running: sync with peers, and finish membership changes that were interrupted
    #[command(after_help = example("watch --listen 192.0.2.1:7400 --peer kinid1...@example.org:7400"))]
    Watch(Watch),
    /// Copy the folder to a new one. The copy is consistent, even while `watch` runs
    #[command(after_help = example("backup /mnt/usb/kinlog-monday"))]
    Backup(Backup),
    /// Print the status of the groups in a bundle or a node's log. It needs no key
    #[command(after_help = example("replay club.bundle --until 12"))]
    Replay(Replay),
    /// Run scenarios in the simulator
    #[command(subcommand, after_help = example("sim run story.txt"))]
    Sim(Sim),
    /// Print a shell completion script
    #[command(after_help = example("completions bash > ~/.local/share/bash-completion/completions/kinlog"))]
    Completions {
        /// The shell
        shell: Shell,
    },
}

/// The commands that work on a node, in this process or in the one that serves its folder.
#[derive(Debug, Subcommand)]
pub(crate) enum NodeCommand {
    /// Make this device's identity if there is none, and print its id
    #[command(after_help = example("--dir ./alice init"))]
    Init,
    /// Print the id by which others add this device
    #[command(after_help = example("id"))]
    Id,
    /// Show this device's account and card. An account makes several devices one person
    #[command(after_help = example("account create"))]
    Account(Account),
    /// Link, list or remove the devices of your account
    #[command(subcommand, after_help = example("device invite --qr"))]
    Device(Device),
    /// Replace all of an account's devices with this one, by its recovery phrase
    #[command(after_help = example("recover --phrase-file - --peer kinid1...@example.org:7400"))]
    Recover(Recover),
    /// Keep local names for identities
    #[command(subcommand, after_help = example("contact add bob kinid1..."))]
    Contact(Contact),
    /// Create a group, with this identity as its admin
    #[command(after_help = example("create 'book club' --history from-join"))]
    Create(Create),
    /// Give a group another name
    #[command(after_help = example("rename 'book club' 'Friday readers'"))]
    Rename(Rename),
    /// Change a group to format 2, for good. Members with an older kinlog then stop writing
    #[command(after_help = example("upgrade 'book club'"))]
    Upgrade(OnGroup),
    /// List the groups that this identity is a member or a replica of
    #[command(after_help = example("groups --excluded"))]
    Groups(Groups),
    /// Add members, and give them the group's key
    #[command(after_help = example("add 'book club' bob carol --from-file readers.csv"))]
    Add(Add),
    /// Exclude people with all their devices, and give those who remain a new key
    #[command(after_help = example("exclude 'book club' carol\n  kinlog exclude --all-groups old-phone"))]
    #[command(
        override_usage = "kinlog exclude [OPTIONS] <GROUP> <WHO>...\n       kinlog exclude [OPTIONS] --all-groups <WHO>..."
    )]
    Exclude(Exclude),
    /// Make someone an admin, or a reader a member
    #[command(after_help = example("promote 'book club' bob"))]
    Promote(Promote),
    /// Make an admin a plain member, or anyone a reader
    #[command(after_help = example("demote 'book club' bob"))]
    Demote(Demote),
    /// Bring back the messages that an exclusion, a removal or a demotion has withdrawn
    #[command(after_help = example("restore-messages 'book club' carol"))]
    RestoreMessages(RestoreMessages),
    /// Leave a group, with all your devices
    #[command(after_help = example("leave 'book club'"))]
    Leave(OnGroup),
    /// Erase a group that you have left, or were excluded from
    #[command(after_help = example("forget 'book club'"))]
    Forget(Forget),
    /// Make a new key, and give it to every member
    #[command(after_help = example("rotate 'book club'"))]
    Rotate(OnGroup),
    /// Replace this device's key, so that secrets which were stolen from it open nothing new
    #[command(after_help = example("heal"))]
    Heal(Heal),
    /// Finish an interrupted membership change now, without waiting for `watch` to do it
    #[command(after_help = example("repair 'book club'"))]
    Repair(Repair),
    /// List a group's members, and who is online
    #[command(after_help = example("members 'book club' --all"))]
    Members(Members),
    /// Show whether a group is settled, what is left to do if not, and the state of its peers
    #[command(after_help = example("status 'book club' --check --grace 2m"))]
    Status(Status),
    /// Encrypt a message for the members, and print its id once it is durable
    #[command(after_help = example("publish 'book club' 'We meet on Friday'"))]
    Publish(Publish),
    /// Print a group's messages, oldest first
    #[command(after_help = example("read 'book club' --last 20"))]
    Read(Read),
    /// Erase messages, for every member and replica
    #[command(after_help = example("erase 'book club' kinmsg1...\n  kinlog erase 'book club' --from carol"))]
    #[command(
        override_usage = "kinlog erase [OPTIONS] <GROUP> <MESSAGE>...\n       kinlog erase [OPTIONS] <GROUP> --from <WHO>...\n       kinlog erase [OPTIONS] <GROUP> --withdrawn"
    )]
    Erase(Erase),
    /// Show or set how long a group's new messages last, on every member and replica
    #[command(after_help = example("retention 'book club' 30d"))]
    Retention(Retention),
    /// Show or set how much of a group's history this node alone keeps
    #[command(after_help = example("keep 'book club' 4w"))]
    Keep(Keep),
    /// Say which other peers hold a message
    #[command(after_help = example("holders 'book club' kinmsg1... --follow"))]
    Holders(Holders),
    /// Print what has happened in every group since a consumer's last ack
    #[command(after_help = example("--json events --consumer ui --follow"))]
    Events(Events),
    /// Record that a consumer has handled every event up to a cursor
    #[command(after_help = example("ack --consumer ui kincursor1..."))]
    Ack(Ack),
    /// List the consumers of events, each with the cursor after which it resumes
    #[command(after_help = example("consumers"))]
    Consumers(Consumers),
    /// Set or show a group's replicas: nodes that store and forward messages, but cannot read them
    #[command(after_help = example("replicas 'book club' --set kinid1...@a.example:7400 kinid1...@b.example:7400 --copies 2"))]
    Replicas(Replicas),
    /// Exchange entries with peers once
    #[command(after_help = example("sync kinid1...@example.org:7400 --accept-from alice"))]
    Sync(SyncWith),
    /// List the addresses that this node remembers, and that `watch` dials
    #[command(after_help = example("peers"))]
    Peers(Peers),
    /// Show or change whose groups the running `watch` joins, or keeps as a replica
    #[command(after_help = example("policy --replica-for alice"))]
    Policy(Policy),
    /// Print a token with which a newcomer joins, through any member or replica
    #[command(after_help = example("invite 'book club' --expires 2d --uses 5"))]
    Invite(Invite),
    /// Join a group with a token, and fetch its history
    #[command(after_help = example("join kininvite1..."))]
    Join(Join),
    /// List the groups to which peers have added this identity, and that wait for an answer
    #[command(after_help = example("invites"))]
    Invites,
    /// Join a group that `invites` lists
    #[command(after_help = example("accept 'book club'"))]
    Accept(OnGroup),
    /// Turn down a group that `invites` lists
    #[command(after_help = example("decline 'book club'"))]
    Decline(OnGroup),
    /// Write a group's entries to a signed bundle
    #[command(after_help = example("export 'book club' club.bundle --for bob"))]
    Export(Export),
    /// Import a bundle, and join its group if this identity has been added to it
    #[command(after_help = example("import club.bundle"))]
    Import(Import),
    /// Print a group's audit trail, a line for each entry
    #[command(after_help = example("log 'book club'"))]
    Log(OnGroup),
    /// Draw the history of a group's members and keys, marking forks and cancelled or unfinished
    /// changes
    #[command(after_help = example("graph 'book club' --format dot | dot -Tsvg > club.svg"))]
    Graph(Graph),
    /// Check every checksum and signature in the folder, and rebuild its index
    #[command(after_help = example("verify --salvage"))]
    Verify(Verify),
    /// Destroy now the messages that have expired, been erased or are not kept, and free their room
    #[command(after_help = example("compact"))]
    Compact,
}

impl NodeCommand {
    /// Whether it runs until it is stopped.
    pub(crate) fn follows(&self) -> bool {
        match self {
            Self::Read(Read { follow, .. })
            | Self::Events(Events { follow, .. })
            | Self::Holders(Holders { follow, .. }) => *follow,
            _ => false,
        }
    }

    /// Whether it must refuse a folder that has no node. With a mistyped `--dir` it would otherwise
    /// make an empty node, and wrongly report that all is well.
    pub(crate) fn needs_existing_node(&self) -> bool {
        match self {
            Self::Verify(_) | Self::Heal(_) | Self::Compact => true,
            Self::Status(status) => status.check,
            Self::Exclude(exclude) => exclude.all_groups,
            _ => false,
        }
    }

    /// Whether it waits to hear from peers, and so needs a node that dials them. `exclude` does its own
    /// dialling, since such a node would dial the target too.
    pub(crate) fn needs_peers(&self) -> bool {
        matches!(
            self,
            Self::Publish(Publish { wait_confirmed: Some(_), .. })
                | Self::Erase(Erase { wait_confirmed: Some(_), .. })
        )
    }

    /// Whether its whole purpose is to store what peers send, so that a read-only folder is of no use.
    pub(crate) fn fetches_entries(&self) -> bool {
        matches!(
            self,
            Self::Sync(_)
                | Self::Join(_)
                | Self::Accept(_)
                | Self::Recover(_)
                | Self::Device(Device::Join(_))
        )
    }

    /// The long task that it starts in the node, if any, for the progress bar.
    pub(crate) fn task(&self) -> Option<Task> {
        match self {
            Self::Import(_) => Some(Task::Import),
            Self::Export(_) => Some(Task::Export),
            Self::Join(_) | Self::Accept(_) | Self::Device(Device::Join(_)) => Some(Task::Join),
            Self::Verify(_) => Some(Task::Verify),
            Self::Forget(_) => Some(Task::Forget),
            Self::Compact => Some(Task::Compact),
            _ => None,
        }
    }

    /// The file that it reads, where `-` is standard input.
    pub(crate) fn input(&self) -> Option<&Path> {
        match self {
            Self::Add(add) => add.from_file.as_deref(),
            Self::Export(export) => export.since.as_deref(),
            Self::Import(import) => Some(&import.file),
            Self::Publish(publish) if publish.lines => Some(Path::new("-")),
            Self::Join(Join { token, .. }) | Self::Device(Device::Join(token)) => {
                token.reads_input().then_some(Path::new("-"))
            }
            _ => self.phrase_file(),
        }
    }

    /// The file that it reads, if that holds a recovery phrase.
    pub(crate) fn phrase_file(&self) -> Option<&Path> {
        match self {
            Self::Recover(recover) => Some(&recover.phrase_file),
            Self::Device(Device::Remove(remove)) => remove.phrase_file.as_deref(),
            _ => None,
        }
    }

    /// The file that it writes, where `-` is standard output.
    pub(crate) fn output(&self) -> Option<&Path> {
        match self {
            Self::Export(export) => Some(&export.file),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example() {
        fn check(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Example:"), "{}", command.get_name());
            command.get_subcommands().for_each(check);
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }

    #[test]
    fn common_flags_go_before_or_after_the_command() {
        for line in ["kinlog --json --dir d contact list", "kinlog contact list --dir d --json"] {
            let cli = Cli::parse_from(line.split(' '));
            assert_eq!((cli.json, cli.dir), (true, Some("d".into())));
        }
    }
}
