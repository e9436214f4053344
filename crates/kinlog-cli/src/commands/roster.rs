//! `add`, `promote`, `demote`, `leave` and `members`.

use std::collections::{HashMap, HashSet};

use kinlog::{Group, IdentityId, Node, RefusalReason, Role};
use serde_json::json;

use super::wording::role_name;
use crate::args::{Add, Members, OnGroup, OnMember};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::id_list;
use crate::names::{Names, find_group};
use crate::task;
use crate::text::{self, quoted, short};

pub(super) async fn add(node: &Node, args: Add, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let mut who = names.resolve_all(&args.who)?;
    // A list is often imported again and again, which must not pester those who have declined.
    let asked_again = not_joined(&group, &who).await?;
    if args.from_file.is_some() {
        who.extend(read_list(console).await?);
    }
    let (present, new) = split_by_membership(&group, &who).await?;
    if args.admin {
        group.add_admins(who).await?
    } else {
        group.add(who).await?
    }

    if !asked_again.is_empty() {
        group.offer_again(asked_again.iter().copied()).await?;
        console
            .note(format!("Not joined yet, so asked again: {}.", names.list(&asked_again)))
            .await;
    }
    if !present.is_empty() {
        let advice =
            if args.admin { " Their roles stay: `kinlog promote` changes one." } else { "" };
        console.note(format!("Already in the group: {}.{advice}", names.list(&present))).await;
    }
    let role = if args.admin && !new.is_empty() { ", with the role of admin" } else { "" };
    let line = format!("Added {} to {}{role}.", names.list(&new), quoted(group.name()));
    let object = json!({ "group": group.id(), "added": new.len(), "already": present.len() });
    console.report(object, line).await
}

pub(super) async fn promote(node: &Node, args: OnMember, console: &mut Console) -> Outcome {
    set_role(node, args, Role::Admin, console).await
}

pub(super) async fn demote(node: &Node, args: OnMember, console: &mut Console) -> Outcome {
    set_role(node, args, Role::Member, console).await
}

pub(super) async fn leave(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    group.leave().await?;
    let mut line = format!("You have left {}.", quoted(group.name()));
    if group.status().await?.members > 0 {
        line += " The others make a new key once they hear of it, by `watch`, `sync` or `export`.";
    }
    console.report(json!({ "group": group.id(), "member": false }), line).await
}

pub(super) async fn members(node: &Node, args: Members, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let members = if args.all { group.roster().await? } else { group.members().await? };
    for member in members {
        let id = member.id;
        let role = role_name(member.role);
        let object =
            json!({ "id": id, "role": role, "online": member.online, "name": names.name(id) });
        // A member with no contact name is shown by its whole id, which other commands need.
        let who = match names.known(id) {
            Some(name) => format!("{name} ({})", short(id)),
            None => id.to_string(),
        };
        let presence = if member.online { "online" } else { "offline" };
        console.report(object, format!("{role:<6}  {presence:<7}  {who}")).await?;
    }
    Ok(())
}

async fn set_role(node: &Node, args: OnMember, role: Role, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let id = names.resolve(&args.who)?;
    let changed = !group.members().await?.iter().any(|m| (m.id, m.role) == (id, role));
    let title = if role == Role::Admin {
        group.promote([id]).await?;
        "an admin"
    } else {
        group.demote([id]).await?;
        "a plain member"
    };
    let verb = if id == node.id() { "are" } else { "is" };
    let when = if changed { "now" } else { "already" };
    let line = format!("In {}, {} {verb} {when} {title}.", quoted(group.name()), names.show(id));
    let object =
        json!({ "group": group.id(), "id": id, "role": role_name(role), "changed": changed });
    console.report(object, line).await
}

/// The members among `who` that had not joined the group when this node last met them.
async fn not_joined(group: &Group, who: &[IdentityId]) -> Outcome<Vec<IdentityId>> {
    let peers = group.peers().await?.into_iter();
    let absent = peers.filter(|peer| peer.refusal == Some(RefusalReason::NotShared));
    let absent = Vec::from_iter(absent.map(|peer| peer.id).filter(|id| who.contains(id)));
    if absent.is_empty() {
        return Ok(absent);
    }
    Ok(split_by_membership(group, &absent).await?.0)
}

async fn read_list(console: &mut Console) -> Outcome<Vec<IdentityId>> {
    let input = console.take_input();
    let name = input.name.clone();
    let bytes = input.into_bytes(id_list::LIMIT).await?;
    let parsed = task::blocking(move || id_list::parse(&bytes)).await;
    let list = parsed
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|fault| Failure::new(format!("nobody was added from {name}: {fault}")))?;
    if !list.skipped.is_empty() {
        let noun = if list.skipped.len() == 1 { "line" } else { "lines" };
        let numbers = text::list(list.skipped.iter().map(usize::to_string), "and");
        console.note(format!("Took no id from {noun} {numbers} of {name}.")).await;
    }
    Ok(list.ids)
}

/// Splits `who` into members and others, without duplicates.
pub(super) async fn split_by_membership(
    group: &Group,
    who: &[IdentityId],
) -> Outcome<(Vec<IdentityId>, Vec<IdentityId>)> {
    let roles: HashMap<_, _> = group.roster().await?.iter().map(|m| (m.id, m.role)).collect();
    let mut seen = HashSet::new();
    let distinct = who.iter().filter(|&id| seen.insert(id));
    Ok(distinct.partition(|&id| roles.get(id) >= Some(&Role::Member)))
}
