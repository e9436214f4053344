//! `log` and `verify`: what a node holds, and whether it is sound.

use kinlog::{EntryInfo, Node};
use serde_json::{Value, json};

use crate::args::{OnGroup, Verify};
use crate::console::Console;
use crate::failure::{Failure, Outcome, is_damaged_log};
use crate::names::{Names, find_group};
use crate::text::{self, count, short};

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
    let kinlog::Verified { records, entries, groups, .. } = match node.verify().await {
        Err(error) if in_server && is_damaged_log(&error) => {
            return Err(Failure::new(
                "the log is damaged, and cannot be rewritten while another process has the folder: \
                 stop `kinlog watch`, and any command with --follow, then run this again",
            ));
        }
        verified => verified?,
    };
    let line = format!(
        "The log is sound: {}, with {} of {}. The index has been rebuilt.",
        count(records, "record"),
        count(entries, "signed entry"),
        count(groups, "group"),
    );
    let mut object =
        json!({ "ok": true, "records": records, "entries": entries, "groups": groups });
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
    })
}

fn line(entry: &EntryInfo, names: &Names) -> String {
    let time = text::plain_time(entry.time);
    let id = short(entry.id);
    let author = names.show(entry.author);
    let mut parts = vec![format!("{time}  {id}  {:<14}  by {author}", entry.kind)];
    if !entry.listed.is_empty() {
        parts.push(format!("naming {}", names.list(&entry.listed)));
    }
    if entry.messages > 0 {
        parts.push(count(entry.messages, "message"));
    }
    parts.extend(entry.epoch.map(|epoch| format!("key {}", short(epoch))));
    if entry.void {
        parts.push(if entry.messages > 0 { "withdrawn" } else { "void" }.to_owned());
    }
    parts.join("; ")
}
