//! `status`: whether a group is settled and, if not, which change is unfinished and who can finish
//! it.
//!
//! A group is settled when a key that nobody outside the group has is encrypted for every member. For
//! example, after `exclude --defer` the excluded member still has the newest key. The group is then
//! not settled, and `status --check` exits with 3, until some member makes a new key.

mod node_view;
mod prose;
mod warnings;

use std::time::Duration;

use kinlog::{GroupId, IdentityId, Node, Role, Status};
use serde_json::{Value, json};

use super::faults;
use super::peers::PeerPrinter;
use super::wording::{NO_GROUPS, cause_fields, role_name};
use crate::args;
use crate::colour::StyledLine;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, short};
use node_view::NodeView;
use prose::{detail_lines, paragraph, summary_line};
use warnings::{warning_lines, warnings};

pub(super) async fn status(node: &Node, args: args::Status, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let groups = match &args.group {
        Some(wanted) => vec![find_group(node, wanted).await?],
        None => node.groups().await?,
    };
    let mut faults = node.faults().await?;
    let is_listed = |id| groups.iter().any(|group| group.id() == id);
    faults.retain(|fault| args.group.is_none() || fault.group().is_none_or(is_listed));
    // A group may be gone from the log, or never have got in.
    for fault in
        faults.iter().filter(|fault| fault.group().map_or(groups.is_empty(), |id| !is_listed(id)))
    {
        console.warn(faults::warning(fault)).await;
    }
    if groups.is_empty() && faults.is_empty() && !console.is_json() {
        console.note(NO_GROUPS).await;
    }
    let peer_printer = PeerPrinter::of(node, &names).await?;
    let duplicates = node.duplicate_identities().await?;
    let mut settled = true;
    let mut lines = Vec::new();
    let mut shown = Vec::new();
    for group in groups {
        let status = group.status().await?;
        let peers = group.peers().await?;
        let local = NodeView::of(node, &group, &status, &peers, &faults, &duplicates).await?;
        let takes_part = status.is_member() || (local.is_replica && status.members > 0);
        // A former member never hears that the group has settled, so it would fail the check for
        // ever.
        settled &= status.settled
            || (args.group.is_none() && !takes_part)
            || is_within_grace(&status, args.grace);
        if console.is_json() {
            let mut object = object(group.id(), group.name(), &status, &local, &names);
            object["replica"] = local.is_replica.into();
            object["faults"] = local.faults.iter().map(faults::name).collect();
            object["peers"] = peers.iter().map(|peer| peer_printer.object(peer)).collect();
            object["dialling"] = peer_printer.dialling(&peers).map(|(object, _)| object).collect();
            lines.push(StyledLine::from(text::json_line(&object)));
        } else if args.group.is_some() {
            lines.extend(detail_lines(&group, &status, &local, &names));
            lines.extend(peers.iter().map(|peer| peer_printer.line(peer).into()));
            shown = peers;
        } else {
            lines.push(summary_line(&group, &status, &local, &peers, &names));
        }
    }
    if !console.is_json() {
        lines.extend(peer_printer.dialling(&shown).map(|(_, line)| line.into()));
    }
    let mut printed = Ok(());
    for line in lines {
        printed = printed.and(console.styled(&line).await);
    }
    if args.check && !(settled && faults.is_empty()) { Err(Failure::NotSettled) } else { printed }
}

/// The status of a group that `replay` rebuilt from a file that `owner` wrote, as JSON and as text.
pub(crate) fn replayed_status(
    id: GroupId,
    name: &str,
    status: &Status,
    owner: Option<IdentityId>,
) -> (Value, Vec<StyledLine>) {
    let local = NodeView::default();
    let names = Names::default();
    let mut object = object(id, name, status, &local, &names);
    object["owner"] = json!(owner);
    let role = match status.role {
        Some(Role::Admin) => "an admin",
        Some(Role::Former) => "no longer a member",
        Some(Role::Reader) => "a reader",
        Some(_) => "a member",
        None => "who has never been a member",
    };
    let owner = owner.map_or_else(|| "someone unnamed".to_owned(), short);
    let mut lines = paragraph(id, name, &format!("As held by {owner}, {role}."), status, &names);
    lines.extend(warning_lines(status, &local, &names));
    lines.push(format!("Digest: {}", digest(status)).into());
    (object, lines)
}

/// Whether a group became unsettled less than `grace` ago. An unknown or future time does not
/// count.
fn is_within_grace(status: &Status, grace: Option<Duration>) -> bool {
    let age = status.unsettled_since.and_then(|since| since.elapsed().ok());
    age.zip(grace).is_some_and(|(age, grace)| age < grace)
}

fn object(id: GroupId, name: &str, status: &Status, local: &NodeView, names: &Names) -> Value {
    let owed = status.owed.as_ref().map(|owed| {
        let (cause, who) = cause_fields(owed.cause);
        json!({ "cause": cause, "who": who, "by": owed.by, "missing": owed.missing.len() })
    });
    json!({
        "group": id,
        "name": name,
        "member": status.is_member(),
        "role": status.role.map(role_name),
        "settled": status.settled,
        "unsettled_since": status.unsettled_since.map(text::exact_time),
        "epoch": status.epoch,
        "epochs": status.epochs,
        "members": status.members,
        "admins": status.admins,
        "people": status.people,
        "person": status.person,
        "format": status.format.number(),
        "retention": text::seconds(status.retention),
        "keep": text::seconds(status.keep),
        "missing_entries": status.missing_entries,
        "old_peers": status.old_peers,
        "removed_devices": status.removed_devices,
        "roster_change_due": status.roster_change_due,
        "digest": digest(status),
        "owed": owed,
        "forked": status.forked,
        "upgrade_needed": status.upgrade_needed,
        "warnings": Vec::from_iter(warnings(status, local, names).into_iter().map(|(what, _)| what)),
    })
}

fn digest(status: &Status) -> String {
    status.digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
