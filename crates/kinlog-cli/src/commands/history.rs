//! `retention`, `keep`, `erase` and `compact`: the ways in which messages end.

use std::time::Duration;

use kinlog::{Compacted, Error, Fault, Group, Node, Refusal};
use serde_json::json;

use super::delivery::{Awaited, wait_confirmed};
use super::faults;
use super::wording::{keep_in_words, one_of, retention_in_words};
use crate::args::{AgeLimit, Erase, Keep, Retention};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group, message_id};
use crate::text::{self, count, quoted};

pub(super) async fn retention(node: &Node, args: Retention, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let before = group.status().await?.retention;
    if let Some(AgeLimit(retention)) = args.limit {
        group.history().set_retention(retention).await?;
    }
    let retention = args.limit.map_or(before, |limit| limit.0);
    let changed = retention != before;
    let mut line = format!("In {}, {}.", quoted(group.name()), retention_in_words(retention));
    if changed {
        line += " Earlier ones last as long as they were going to.";
    }
    let object =
        json!({ "group": group.id(), "retention": text::seconds(retention), "changed": changed });
    let printed = console.report(object, line).await;
    if changed && retention.is_some() {
        note_minutes(retention, console).await;
        warn_of_old_peers(node, &group, console).await?;
    }
    printed
}

pub(super) async fn keep(node: &Node, args: Keep, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let before = group.status().await?.keep;
    if let Some(AgeLimit(limit)) = args.limit {
        group.history().keep(limit).await?;
    }
    let keep = args.limit.map_or(before, |limit| limit.0);
    let changed = keep != before;
    let mut line = format!("In {}, this node keeps {}.", quoted(group.name()), keep_in_words(keep));
    if keep.unwrap_or(Duration::MAX) < before.unwrap_or(Duration::MAX) {
        line += " Older messages go at a compaction: `kinlog compact` does one now.";
    } else if changed {
        line += " It asks its peers for what it has dropped.";
    }
    let object = json!({ "group": group.id(), "keep": text::seconds(keep), "changed": changed });
    let printed = console.report(object, line).await;
    if changed {
        note_minutes(keep, console).await;
    }
    printed
}

pub(super) async fn erase(node: &Node, args: Erase, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let names = Names::of(node).await?;
    let messages = args.messages.iter().map(|id| message_id(id)).collect::<Outcome<Vec<_>>>()?;
    let people = names.resolve_people(&group, &args.from).await?;
    let erased = if args.withdrawn {
        group.history().erase_withdrawn().await
    } else if people.is_empty() {
        group.history().erase(messages).await
    } else {
        group.history().erase_from(people).await
    };
    let erased = match erased {
        Err(Error::Refused(refusal @ (Refusal::NotAdmin | Refusal::Reader))) => {
            return Err(may_not_erase(refusal, &group, &names).await);
        }
        erased => erased?,
    };
    let name = quoted(group.name());
    let line = match erased {
        0 => format!("This node holds no such message of {name} that is left to erase."),
        _ => format!("Erased {} in {name}.", count(erased, "message")),
    };
    match console.report(json!({ "group": group.id(), "erased": erased }), line).await {
        Err(Failure::ClosedPipe) if args.wait_confirmed.is_some() => {}
        printed => printed?,
    }
    if erased > 0 {
        warn_of_old_peers(node, &group, console).await?;
    }
    if erased > 0 && !console.is_json() {
        let note = "Each peer hides what is erased once it has heard of this, and its `watch` destroys \
                    it after a day. `kinlog compact` destroys it here now.";
        console.note(note).await;
    }
    wait_confirmed(node, &group, Awaited::Everything, args.wait_confirmed, console).await
}

pub(super) async fn compact(node: &Node, console: &mut Console) -> Outcome {
    let Compacted { before, after, .. } = node.compact().await?;
    let [from, to] = [before, after].map(text::size);
    // A compaction adds a record of its own and builds a new index, so a small folder can grow a little.
    let line = if after < before {
        format!("Compacted the log and its index, from {from} to {to}.")
    } else {
        format!("Compacted the log and its index. That freed no room, and they take {to}.")
    };
    let printed = console.report(json!({ "before": before, "after": after }), line).await;
    for fault in node.faults().await? {
        if matches!(fault, Fault::ClockOff { .. } | Fault::EntriesLost { .. }) {
            let why = faults::warning(&fault);
            console.warn(format!("messages that have ended may still be in the log: {why}")).await;
        }
    }
    printed
}

/// `6m` is easily typed for six months, and what expires does not come back.
pub(super) async fn note_minutes(age: Option<Duration>, console: &mut Console) {
    if let Some(age) = age.filter(|age| age.as_secs() < 3600 && age.as_secs() % 60 == 0) {
        let (length, number) = (text::length(age), age.as_secs() / 60);
        console.note(format!("That is {length}. If you meant months, give {number}months.")).await;
    }
}

async fn warn_of_old_peers(node: &Node, group: &Group, console: &mut Console) -> Outcome {
    let old_peers = group.status().await?.old_peers;
    if !old_peers.is_empty() {
        let who = Names::of(node).await?.list(&old_peers);
        let effect = "keeps every message and key that it has, until it is replaced";
        console
            .warn(format!("{who} last ran a kinlog that knows only format 1, which {effect}"))
            .await;
    }
    Ok(())
}

async fn may_not_erase(refusal: Refusal, group: &Group, names: &Names) -> Failure {
    let why = match refusal {
        Refusal::Reader => "a reader cannot erase messages",
        _ => "only an admin can erase other people's messages, or all withdrawn ones",
    };
    let advice = match &group.admins().await.unwrap_or_default()[..] {
        [] => "the group has no admin left, so ask each author".to_owned(),
        admins => format!("ask {} to do it", one_of(admins, names)),
    };
    Failure::new(format!("{why}, so none was erased: {advice}"))
}
