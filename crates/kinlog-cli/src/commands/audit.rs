//! `log` and `verify`: what a node holds, and whether it is sound.

use kinlog::{EntryInfo, Error, GroupId, Node, Role, Verified};
use serde_json::{Value, json};

use super::wording::role_name;
use crate::args::{OnGroup, Verify};
use crate::console::Console;
use crate::failure::{Failure, Outcome, is_damaged_log};
use crate::names::{Names, find_group};
use crate::text::{self, count, quoted, short, strictly_quoted};

pub(super) async fn log(node: &Node, args: OnGroup, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let mut pages = group.entries();
    while let Some(page) = pages.next_page().await? {
        for entry in &page {
            if console.is_json() {
                console.object(&object(entry)).await?;
            } else {
                console.line(&line(entry, &names)).await?;
            }
        }
    }
    Ok(())
}

pub(super) async fn verify(node: &Node, args: Verify, console: &mut Console) -> Outcome {
    // The salvage step is skipped only if another process serves the folder.
    let in_server = args.salvage && args.salvaged.is_none();
    let was_salvaged = args.salvaged.as_ref().is_some_and(|salvaged| salvaged.set_aside.is_some());
    let mut lost = Vec::new();
    let Verified { records, entries, groups, device_keys, keys_rewritten, .. } = match node
        .verify()
        .await
    {
        Err(error) if in_server && is_damaged_log(&error) => {
            return Err(Failure::new(
                "the log is damaged, and cannot be rewritten while another process has the folder: \
                 stop `kinlog watch`, and any command with --follow, then run this again",
            ));
        }
        Err(Error::EntriesLost { verified, .. }) if args.accept_loss => {
            lost = node.accept_loss().await?;
            verified
        }
        // The salvage has done its job, and has said what comes next.
        Err(Error::EntriesLost { verified, groups, .. }) if was_salvaged => {
            lost = groups;
            verified
        }
        Err(Error::EntriesLost { groups, .. }) => return Err(entries_lost(node, &groups).await),
        verified => verified?,
    };
    let mut line = format!(
        "The log is sound: {}, with {} of {}. The index has been rebuilt.",
        count(records, "record"),
        count(entries, "signed entry"),
        count(groups, "group"),
    );
    if keys_rewritten {
        line += " The file `keys` was damaged or gone, and has been written again.";
    }
    let mut object = json!({
        "ok": true, "records": records, "entries": entries, "groups": groups,
        "device_keys": device_keys, "keys_rewritten": keys_rewritten,
    });
    let concerned = count(lost.len(), "group");
    if args.accept_loss {
        object["loss_accepted"] = json!(lost);
        line += &match lost.is_empty() {
            true => " Nothing has been lost.".to_owned(),
            false => format!(" The loss in {concerned} is accepted: check who is a member there."),
        };
    } else if !lost.is_empty() {
        object["incomplete"] = json!(lost);
        line += &format!(" It may lack entries of {concerned}, and writes nothing there yet.");
    }
    if args.salvage {
        let rewritten = args.salvaged.and_then(|salvaged| {
            Some(json!({
                "damaged_bytes": salvaged.damaged_bytes,
                "kept": salvaged.kept,
                "waiting": salvaged.waiting,
                "damaged_file": salvaged.set_aside?.to_string_lossy(),
            }))
        });
        object["salvaged"] = rewritten.into();
    }
    console.report(object, line).await
}

async fn entries_lost(node: &Node, groups: &[GroupId]) -> Failure {
    let what = format!(
        "the log has lost entries of {}, and the node writes nothing there: run `kinlog sync` with a \
         member or a replica or, if nobody has them, `kinlog verify --accept-loss`",
        count(groups.len(), "group"),
    );
    let mut details = Vec::new();
    for &id in groups {
        let name = node.group(id).await.map(|group| quoted(group.name()));
        details.push(format!("{id}  {}", name.unwrap_or("(gone altogether)".to_owned())));
    }
    Failure::Failed { what, details }
}

pub(super) fn object(entry: &EntryInfo) -> Value {
    json!({
        "id": entry.id,
        "kind": entry.kind,
        "author": entry.author,
        "seq": entry.seq,
        "time": text::exact_time(entry.time),
        "listed": entry.listed,
        "epoch": entry.epoch,
        "messages": entry.messages,
        "void": entry.void,
        "role": entry.role.map(role_name),
        "name": entry.name,
        "invitation": entry.invitation.map(|id| id.to_string()),
        "as_admin": entry.as_admin,
        "sets_retention": entry.sets_retention,
        "retention": text::seconds(entry.retention),
        "expires": entry.expires.map(text::exact_time),
        "erases": entry.erases,
        "stub": entry.stub,
    })
}

/// An entry that `replay` has read from a file, as JSON and as text.
pub(crate) fn replayed_entry(group: GroupId, entry: &EntryInfo) -> (Value, String) {
    let mut object = object(entry);
    object["group"] = json!(group);
    (object, format!("{}  {}", short(group), line(entry, &Names::default())))
}

/// The invitation, the role, the name and the retention that an entry is about, where its kind does not imply them.
pub(super) fn particulars(entry: &EntryInfo) -> Vec<String> {
    let mut parts = Vec::from_iter(entry.invitation.map(|id| format!("invitation {}", short(id))));
    let role = entry.role.filter(|&role| role == Role::Reader || entry.invitation.is_some());
    parts.extend(role.map(|role| format!("role {}", role_name(role))));
    let name = entry.name.as_deref().filter(|_| entry.kind != "create");
    parts.extend(name.map(|name| format!("name {}", strictly_quoted(name))));
    if entry.sets_retention {
        parts.push(format!("retention {}", entry.retention.map_or("off".to_owned(), text::length)));
    }
    parts
}

fn line(entry: &EntryInfo, names: &Names) -> String {
    let time = text::plain_time(entry.time);
    let id = short(entry.id);
    let author = names.show(entry.author);
    let mut parts = vec![format!("{time}  {id}  {:<14}  by {author}", entry.kind)];
    if !entry.listed.is_empty() {
        parts.push(format!("naming {}", names.list(&entry.listed)));
    }
    parts.extend(particulars(entry));
    let mark = if entry.as_admin { " as admin" } else { "" };
    if entry.messages > 0 {
        parts.push(count(entry.messages, "message") + mark);
    }
    if entry.erases > 0 {
        parts.push(format!("erasing {}{mark}", count(entry.erases, "message")));
    }
    parts.extend(entry.epoch.map(|epoch| format!("key {}", short(epoch))));
    parts.extend(entry.expires.map(|time| format!("expires {}", text::plain_time(time))));
    if entry.stub {
        parts.push("header only".to_owned());
    }
    if entry.void {
        let is_in_message_log = entry.messages > 0 || entry.kind == "erase";
        parts.push(if is_in_message_log { "withdrawn" } else { "void" }.to_owned());
    }
    parts.join("; ")
}
