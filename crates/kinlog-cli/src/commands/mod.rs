//! The commands that work on a node.
//!
//! A command may run in a server on behalf of another process. So it reaches its caller only
//! through the [`Console`], and never uses this process's streams, working folder or environment.
//! For example, `import` does not open its FILE argument, but reads the input that the console was
//! given.

mod account;
mod audit;
mod bundles;
mod contacts;
mod delivery;
mod devices;
mod event_printer;
mod events;
mod exclude;
mod faults;
mod graph;
mod groups;
mod heal;
mod history;
mod invitations;
mod peers;
mod policy;
mod publish;
mod read;
mod refusals;
mod removal;
mod replicas;
mod roster;
mod status;
mod sync;
mod tokens;
mod wording;

use kinlog::Node;

pub(crate) use self::audit::replayed_entry;
pub(crate) use self::policy::{no_watch, parse_policy, resolve_policy};
pub(crate) use self::status::replayed_status;
use crate::args::NodeCommand;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::task::BoxFuture;

/// Runs a command. The console must have the input and the output file that the command names.
///
/// The future is boxed, so that the commands are compiled once and not into each caller.
pub(crate) fn run<'a>(
    node: &'a Node,
    command: NodeCommand,
    console: &'a mut Console,
) -> BoxFuture<'a, Outcome> {
    Box::pin(async move {
        let wanted = refusals::group_to_administer(&command);
        match dispatch(node, command, console).await {
            Err(Failure::Library(error)) => match Names::of(node).await {
                Ok(names) => {
                    let group = match wanted {
                        Some(wanted) => find_group(node, &wanted).await.ok(),
                        None => None,
                    };
                    Err(Failure::new(refusals::explain(&error, group.as_ref(), &names).await))
                }
                Err(_) => Err(error.into()),
            },
            outcome => outcome,
        }
    })
}

fn dispatch<'a>(
    node: &'a Node,
    command: NodeCommand,
    console: &'a mut Console,
) -> BoxFuture<'a, Outcome> {
    match command {
        NodeCommand::Init | NodeCommand::Id => Box::pin(contacts::id(node, console)),
        NodeCommand::Account(args) => Box::pin(account::account(node, args, console)),
        NodeCommand::Device(args) => Box::pin(devices::device(node, args, console)),
        NodeCommand::Recover(args) => Box::pin(removal::recover(node, args, console)),
        NodeCommand::Contact(args) => Box::pin(contacts::contact(node, args, console)),
        NodeCommand::Create(args) => Box::pin(groups::create(node, args, console)),
        NodeCommand::Rename(args) => Box::pin(groups::rename(node, args, console)),
        NodeCommand::Upgrade(args) => Box::pin(groups::upgrade(node, args, console)),
        NodeCommand::Groups(args) => Box::pin(groups::list(node, args, console)),
        NodeCommand::Rotate(args) => Box::pin(groups::rotate(node, args, console)),
        NodeCommand::Heal(args) => Box::pin(heal::heal(node, args, console)),
        NodeCommand::Repair(args) => Box::pin(groups::repair(node, args, console)),
        NodeCommand::Add(args) => Box::pin(roster::add(node, args, console)),
        NodeCommand::Exclude(args) => Box::pin(exclude::exclude(node, args, console)),
        NodeCommand::Promote(args) => Box::pin(roster::promote(node, args, console)),
        NodeCommand::Demote(args) => Box::pin(roster::demote(node, args, console)),
        NodeCommand::RestoreMessages(args) => Box::pin(roster::restore(node, args, console)),
        NodeCommand::Leave(args) => Box::pin(roster::leave(node, args, console)),
        NodeCommand::Forget(args) => Box::pin(groups::forget(node, args, console)),
        NodeCommand::Members(args) => Box::pin(roster::members(node, args, console)),
        NodeCommand::Status(args) => Box::pin(status::status(node, args, console)),
        NodeCommand::Publish(args) => Box::pin(publish::publish(node, args, console)),
        NodeCommand::Read(args) => Box::pin(read::read(node, args, console)),
        NodeCommand::Erase(args) => Box::pin(history::erase(node, args, console)),
        NodeCommand::Retention(args) => Box::pin(history::retention(node, args, console)),
        NodeCommand::Keep(args) => Box::pin(history::keep(node, args, console)),
        NodeCommand::Compact => Box::pin(history::compact(node, console)),
        NodeCommand::Holders(args) => Box::pin(delivery::holders(node, args, console)),
        NodeCommand::Events(args) => Box::pin(events::events(node, args, console)),
        NodeCommand::Ack(args) => Box::pin(events::ack(node, args, console)),
        NodeCommand::Consumers(args) => Box::pin(events::consumers(node, args, console)),
        NodeCommand::Replicas(args) => Box::pin(replicas::replicas(node, args, console)),
        NodeCommand::Sync(args) => Box::pin(sync::sync(node, args, console)),
        NodeCommand::Peers(args) => Box::pin(peers::peers(node, args, console)),
        NodeCommand::Policy(args) => Box::pin(policy::policy(node, args, console)),
        NodeCommand::Invite(args) => Box::pin(invitations::invite(node, args, console)),
        NodeCommand::Join(args) => Box::pin(invitations::join(node, args, console)),
        NodeCommand::Invites => Box::pin(invitations::invites(node, console)),
        NodeCommand::Accept(args) => Box::pin(invitations::accept(node, args, console)),
        NodeCommand::Decline(args) => Box::pin(invitations::decline(node, args, console)),
        NodeCommand::Export(args) => Box::pin(bundles::export(node, args, console)),
        NodeCommand::Import(args) => Box::pin(bundles::import(node, args, console)),
        NodeCommand::Log(args) => Box::pin(audit::log(node, args, console)),
        NodeCommand::Graph(args) => Box::pin(graph::graph(node, args, console)),
        NodeCommand::Verify(args) => Box::pin(audit::verify(node, args, console)),
    }
}
