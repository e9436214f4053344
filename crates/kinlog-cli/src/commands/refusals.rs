//! Explains an error from the library, with what the node knows and the error does not carry.

use kinlog::{Error, Group, Refusal};

use crate::args::NodeCommand;
use crate::names::Names;
use crate::text;

/// The GROUP of a command that only an admin may run.
pub(super) fn group_to_administer(command: &NodeCommand) -> Option<String> {
    match command {
        NodeCommand::Add(args) => Some(args.group.clone()),
        NodeCommand::Promote(args) | NodeCommand::Demote(args) => Some(args.group.clone()),
        NodeCommand::Replicas(args) => Some(args.group.clone()),
        NodeCommand::Invite(args) => args.group.clone(),
        NodeCommand::Exclude(args) if !args.all_groups => args.group.clone(),
        _ => None,
    }
}

/// As [`Names::explain`], but a refusal for not being an admin of `group` names a few who are.
pub(super) async fn explain(error: &Error, group: Option<&Group>, names: &Names) -> String {
    let (Error::Refused(Refusal::NotAdmin), Some(group)) = (error, group) else {
        return names.explain(error);
    };
    let Ok(mut admins) = group.admins().await else { return names.explain(error) };
    if admins.is_empty() {
        return "only an admin can do that, and the group has none left: create a new group".into();
    }
    // The list is cut short, and a contact is easier to reach than an id.
    admins.sort_by_key(|&id| names.name(id).is_none());
    let admins = text::list(admins.into_iter().map(|id| names.show(id)), "or");
    format!("only an admin can do that: ask {admins} to do it, or to promote this identity")
}
