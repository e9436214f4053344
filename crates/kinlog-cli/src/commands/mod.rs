//! The commands that work on a node.
//!
//! Each reaches its caller through a [`Console`] alone: never through this process's streams,
//! working folder or environment, nor by opening a path from the command line.

mod audit;
mod bundles;
mod contacts;
mod delivery;
mod event_lines;
mod events;
mod exclude;
mod graph;
mod groups;
mod invitations;
mod peers;
mod publish;
mod read;
mod replicas;
mod roster;
mod status;
mod sync;

use kinlog::{Node, Role};

pub(crate) use self::status::replayed;
use crate::args::NodeCommand;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::Names;

/// Runs a command. The console must have the input and the output file that the command names.
#[expect(clippy::manual_async_fn, reason = "the signature promises that the future is `Send`")]
pub(crate) fn run(
    node: &Node,
    command: NodeCommand,
    console: &mut Console,
) -> impl Future<Output = Outcome> + Send {
    async move {
        match dispatch(node, command, console).await {
            Err(Failure::Library(error)) => match Names::of(node).await {
                Ok(names) => Err(Failure::new(names.explain(&error))),
                Err(_) => Err(error.into()),
            },
            outcome => outcome,
        }
    }
}

async fn dispatch(node: &Node, command: NodeCommand, console: &mut Console) -> Outcome {
    match command {
        NodeCommand::Init | NodeCommand::Id => contacts::id(node, console).await,
        NodeCommand::Contact(args) => contacts::contact(node, args, console).await,
        NodeCommand::Create(args) => groups::create(node, args, console).await,
        NodeCommand::Groups(args) => groups::list(node, args, console).await,
        NodeCommand::Rotate(args) => groups::rotate(node, args, console).await,
        NodeCommand::Repair(args) => groups::repair(node, args, console).await,
        NodeCommand::Add(args) => roster::add(node, args, console).await,
        NodeCommand::Exclude(args) => exclude::exclude(node, args, console).await,
        NodeCommand::Promote(args) => roster::promote(node, args, console).await,
        NodeCommand::Demote(args) => roster::demote(node, args, console).await,
        NodeCommand::Leave(args) => roster::leave(node, args, console).await,
        NodeCommand::Forget(args) => groups::forget(node, args, console).await,
        NodeCommand::Members(args) => roster::members(node, args, console).await,
        NodeCommand::Status(args) => status::status(node, args, console).await,
        NodeCommand::Publish(args) => publish::publish(node, args, console).await,
        NodeCommand::Read(args) => read::read(node, args, console).await,
        NodeCommand::Holders(args) => delivery::holders(node, args, console).await,
        NodeCommand::Events(args) => events::events(node, args, console).await,
        NodeCommand::Ack(args) => events::ack(node, args, console).await,
        NodeCommand::Consumers(args) => events::consumers(node, args, console).await,
        NodeCommand::Replicas(args) => replicas::replicas(node, args, console).await,
        NodeCommand::Sync(args) => sync::sync(node, args, console).await,
        NodeCommand::Peers(args) => peers::peers(node, args, console).await,
        NodeCommand::Invite(args) => invitations::invite(node, args, console).await,
        NodeCommand::Join(args) => invitations::join(node, args, console).await,
        NodeCommand::Invites => invitations::invites(node, console).await,
        NodeCommand::Accept(args) => invitations::accept(node, args, console).await,
        NodeCommand::Decline(args) => invitations::decline(node, args, console).await,
        NodeCommand::Export(args) => bundles::export(node, args, console).await,
        NodeCommand::Import(args) => bundles::import(node, args, console).await,
        NodeCommand::Log(args) => audit::log(node, args, console).await,
        NodeCommand::Graph(args) => graph::graph(node, args, console).await,
        NodeCommand::Verify(args) => audit::verify(node, args, console).await,
    }
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Admin => "admin",
        Role::Former => "former",
        _ => "member",
    }
}
