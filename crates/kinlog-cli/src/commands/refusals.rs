//! Explains an error from the library, with what the node knows and the error does not carry.

use kinlog::{Error, Group, Refusal};

use super::wording::one_of;
use crate::args::{Demote, NodeCommand, Promote};
use crate::names::Names;

/// The GROUP of a command that may be refused for the caller's role, or for the group's format.
pub(super) fn group_to_administer(command: &NodeCommand) -> Option<String> {
    match command {
        NodeCommand::Add(args) => Some(args.group.clone()),
        NodeCommand::Promote(Promote { target, .. })
        | NodeCommand::Demote(Demote { target, .. }) => Some(target.group.clone()),
        NodeCommand::Replicas(args) => Some(args.group.clone()),
        NodeCommand::Invite(args) => args.group.clone(),
        NodeCommand::Exclude(args) if !args.all_groups => args.group.clone(),
        NodeCommand::Rename(args) => Some(args.group.clone()),
        NodeCommand::Upgrade(args) => Some(args.group.clone()),
        NodeCommand::RestoreMessages(args) => Some(args.group.clone()),
        NodeCommand::Heal(args) => args.group.clone(),
        NodeCommand::Publish(args) => Some(args.group.clone()),
        NodeCommand::Erase(args) => Some(args.group.clone()),
        NodeCommand::Retention(args) => Some(args.group.clone()),
        NodeCommand::Keep(args) => Some(args.group.clone()),
        _ => None,
    }
}

/// As [`Names::explain`], but a refusal that an admin of `group` can lift names a few of them.
pub(super) async fn explain(error: &Error, group: Option<&Group>, names: &Names) -> String {
    use Refusal::{NeedsFormat2, NotAdmin, Reader};
    let (Error::Refused(refusal @ (NotAdmin | Reader | NeedsFormat2)), Some(group)) =
        (error, group)
    else {
        return names.explain(error);
    };
    let Ok(admins) = group.admins().await else { return names.explain(error) };
    let ask = one_of(&admins, names);
    match refusal {
        NotAdmin if admins.is_empty() => {
            "only an admin can do that, and the group has none left: create a new group".into()
        }
        _ if admins.is_empty() => names.explain(error),
        Reader => format!("a reader cannot publish: ask {ask} to promote this identity"),
        NeedsFormat2 => {
            let is_admin = admins.iter().any(|&id| names.is_me(id));
            let who = if is_admin { String::new() } else { format!("ask {ask} to ") };
            format!(
                "that needs format 2, and the group is in format 1: once its members and replicas all run \
                 this release, {who}run `kinlog upgrade {}`",
                argument_for(group),
            )
        }
        _ => format!("only an admin can do that: ask {ask} to do it, or to promote this identity"),
    }
}

/// A GROUP that is safe to paste into a shell. Someone else may have chosen the name.
fn argument_for(group: &Group) -> String {
    let is_plain = group.name().chars().all(|c| c.is_ascii_alphanumeric());
    if is_plain && !group.name().is_empty() {
        group.name().to_owned()
    } else {
        group.id().to_string()
    }
}
