//! `heal`, in one group or in all.

use kinlog::{Error, Group, Healing, Node};
use serde_json::{Value, json};

use super::refusals;
use crate::args::Heal;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{count, quoted};

const WHAT_NEXT: &str = "Sync now: each member stops writing for the old key once it has heard of this. \
    Then make a new backup. If a thief may be running the copy, remove the device instead.";

pub(super) async fn heal(node: &Node, args: Heal, console: &mut Console) -> Outcome {
    let Some(wanted) = &args.group else { return in_all_groups(node, console).await };
    let group = find_group(node, wanted).await?;
    group.heal().await?;
    let (object, line) = success(&group);
    console.report(object, line).await?;
    advise(console).await;
    Ok(())
}

async fn in_all_groups(node: &Node, console: &mut Console) -> Outcome {
    let names = Names::of(node).await?;
    let healings = node.heal().await?;
    if healings.is_empty() {
        console.warn("this device is in no group, so it has no key to replace").await;
    }
    let has_healed = healings.iter().any(|healing| healing.outcome.is_ok());
    let mut faults = Vec::new();
    let mut printed = Ok(());
    for Healing { group, outcome, .. } in healings {
        let (object, line) = match outcome {
            Ok(()) => success(&group),
            Err(error) => failure(&group, &error, &names, &mut faults).await,
        };
        printed = printed.and(console.report(object, line).await);
    }
    if has_healed {
        advise(console).await;
    }
    // The exit code must cover every group, so a failure to print does not end the command.
    if faults.is_empty() {
        return printed;
    }
    let groups = count(faults.len(), "group");
    let what = format!("the old key still works in {groups}: see why below, then run this again");
    Err(Failure::Failed { what, details: faults })
}

fn success(group: &Group) -> (Value, String) {
    let line = format!(
        "Replaced this device's key in {}, and made a new key for the group.",
        quoted(group.name())
    );
    (json!({ "group": group.id(), "name": group.name(), "ok": true }), line)
}

async fn failure(
    group: &Group,
    error: &Error,
    names: &Names,
    faults: &mut Vec<String>,
) -> (Value, String) {
    let (name, why) = (quoted(group.name()), refusals::explain(error, Some(group), names).await);
    faults.push(format!("{name}: {why}"));
    let object = json!({ "group": group.id(), "name": group.name(), "ok": false, "error": why });
    (object, format!("Failed to heal in {name}."))
}

async fn advise(console: &mut Console) {
    if !console.is_json() {
        console.note(WHAT_NEXT).await;
    }
}
