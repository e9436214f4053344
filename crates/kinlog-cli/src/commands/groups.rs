//! `create`, `rename`, `upgrade`, `groups`, `forget`, `rotate` and `repair`.

use kinlog::{Error, ForgetOptions, Format, GroupOptions, HistoryPolicy, Node};
use serde_json::json;

use super::history::note_minutes;
use super::replicas;
use super::wording::{NO_GROUPS, served_members};
use crate::args::{Create, Forget, GroupFormat, Groups, History, OnGroup, Rename, Repair};
use crate::console::Console;
use crate::failure::{self, Failure, Outcome};
use crate::names::{Names, find_group, find_group_to_erase};
use crate::text::{self, count, quoted};

pub(super) async fn create(node: &Node, args: Create, console: &mut Console) -> Outcome {
    let history = match args.history {
        History::Shared => HistoryPolicy::Shared,
        History::FromJoin => HistoryPolicy::FromJoin,
    };
    let format = match args.format {
        GroupFormat::V1 => Format::V1,
        GroupFormat::V2 => Format::V2,
    };
    let mut options = GroupOptions::new().history(history).format(format);
    if let Some(retention) = args.retention {
        if format == Format::V1 {
            let what = "a retention needs format 2: leave out --format or --retention";
            return Err(Failure::Usage(what.to_owned()));
        }
        options = options.retention(retention);
    }
    let id = node.create_group_with(&args.name, options).await?.id();
    let object = json!({
        "group": id, "name": args.name, "format": format.number(),
        "retention": text::seconds(args.retention),
    });
    console.report(object, id.to_string()).await?;
    note_minutes(args.retention, console).await;
    note_namesake(node, &args.name, console).await
}

pub(super) async fn rename(node: &Node, args: Rename, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    group.rename(&args.name).await?;
    let changed = group.name() != args.name;
    let line = match changed {
        true => format!("Renamed {} to {}.", quoted(group.name()), quoted(&args.name)),
        false => format!("{} has that name already.", quoted(group.name())),
    };
    console
        .report(json!({ "group": group.id(), "name": args.name, "changed": changed }), line)
        .await?;
    note_namesake(node, &args.name, console).await
}

pub(super) async fn upgrade(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let before = group.status().await?.format;
    group.upgrade().await?;
    let status = group.status().await?;
    let (format, changed) = (status.format.number(), status.format != before);
    let when = if changed { "now" } else { "already" };
    let line = format!("{} is {when} in format {format}.", quoted(group.name()));
    let object = json!({
        "group": group.id(), "format": format, "changed": changed, "old_peers": status.old_peers,
    });
    let printed = console.report(object, line).await;
    if !status.old_peers.is_empty() {
        let who = Names::of(node).await?.list(&status.old_peers);
        let effect =
            "cannot write in the group or count as holding its entries, until it is replaced";
        console
            .warn(format!("{who} last ran a kinlog that knows only format 1, which {effect}"))
            .await;
    } else if changed && status.members > 1 && !console.is_json() {
        let note = "A member whose kinlog knows only format 1 stops writing once it hears of this. \
                    `kinlog status` names each that this node meets.";
        console.note(note).await;
    }
    printed
}

pub(super) async fn list(node: &Node, args: Groups, console: &mut Console) -> Outcome {
    let groups = node.groups().await?;
    let mut hidden = 0;
    for group in &groups {
        let id = group.id();
        let name = group.name();
        let member = group.status().await?.is_member();
        let replica = replicas::includes(&group.replicas().await?, node);
        if !member && !replica && !args.excluded {
            hidden += 1;
            continue;
        }
        let part = match (member, replica) {
            (true, _) => "",
            (false, true) => "(replica)  ",
            (false, false) => "(not a member)  ",
        };
        let object = json!({ "group": id, "name": name, "member": member, "replica": replica });
        console.report(object, format!("{id}  {part}{name}")).await?;
    }
    if groups.is_empty() && !console.is_json() {
        console.note(NO_GROUPS).await;
    } else if hidden > 0 && !console.is_json() {
        let hidden = count(hidden, "group");
        console.note(format!("--excluded also lists {hidden} that you are not in.")).await;
    }
    Ok(())
}

pub(super) async fn forget(node: &Node, args: Forget, console: &mut Console) -> Outcome {
    let group = find_group_to_erase(node, &args.group).await?;
    let id = group.id();
    let name = quoted(group.name());
    let had_others = group.roster().await?.iter().any(|member| member.id != node.id());
    let forgotten = match node.forget_with(id, ForgetOptions::new().force(args.force)).await {
        Err(Error::StillInGroup(_)) if group.status().await?.is_member() => {
            return Err(Failure::new(format!(
                "you are still a member of {name}: run `kinlog leave`, sync so that the others \
                 hear of it, and then forget it"
            )));
        }
        Err(Error::StillInGroup(_)) => {
            return Err(Failure::new(format!(
                "this node is still a replica of {name}: have an admin take it out of the pool \
                 with `kinlog replicas`, sync, and then forget it; or else pass --force"
            )));
        }
        forgotten => forgotten?,
    };
    let object = json!({
        "group": id,
        "name": group.name(),
        "entries": forgotten.entries,
        "undelivered": forgotten.undelivered,
    });
    let line = format!("Erased {name}, with its {}.", count(forgotten.entries, "entry"));
    let printed = console.report(object, line).await;
    if forgotten.undelivered > 0 {
        let mut warning = format!(
            "{} of yours had reached no peer, as far as this node knew, and cannot be sent now",
            count(forgotten.undelivered, "entry"),
        );
        if had_others {
            warning += &format!(
                ". If you left the group, the others may still count you in: have an admin exclude {}",
                node.id(),
            );
        }
        console.warn(warning).await;
    }
    printed
}

pub(super) async fn rotate(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    group.rotate().await?;
    let status = group.status().await?;
    let name = quoted(group.name());
    let members = match status.retention {
        Some(_) => served_members(&status).to_owned(),
        None => format!("its {}", count(status.members, "member")),
    };
    let line = format!("Made a new key for {name}, and encrypted it for {members}.");
    console.report(json!({ "group": group.id(), "epoch": status.epoch }), line).await
}

/// With no group named, a failure in one does not keep the others from being repaired.
pub(super) async fn repair(node: &Node, args: Repair, console: &mut Console) -> Outcome {
    let groups = match &args.group {
        Some(wanted) => vec![find_group(node, wanted).await?],
        None => node.groups().await?,
    };
    let mut total = 0;
    let mut repaired = Vec::new();
    let mut lines = Vec::new();
    let mut faults = Vec::new();
    for group in groups {
        if args.group.is_none() && !group.status().await?.is_member() {
            continue;
        }
        let name = quoted(group.name());
        match group.repair().await {
            Ok(0) => {}
            Ok(entries) => {
                total += entries;
                repaired.push(group.id());
                lines.push(format!("Repaired {name}, with {}.", count(entries, "new entry")));
            }
            Err(error) if args.group.is_some() => return Err(error.into()),
            Err(error) => faults.push(format!("{name}: {}", failure::describe(&error))),
        }
    }
    if console.is_json() {
        console.object(&json!({ "entries": total, "repaired": repaired })).await?;
    } else if lines.is_empty() && faults.is_empty() {
        console.line("Nothing to repair.").await?;
    } else {
        for line in lines {
            console.line(&line).await?;
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let what = format!("{} could not be repaired", count(faults.len(), "group"));
    Err(Failure::Failed { what, details: faults })
}

async fn note_namesake(node: &Node, name: &str, console: &mut Console) -> Outcome {
    if node.groups().await?.iter().filter(|group| group.name() == name).count() > 1 {
        let name = quoted(name);
        console.note(format!("Another group here is named {name}: tell them apart by id.")).await;
    }
    Ok(())
}
