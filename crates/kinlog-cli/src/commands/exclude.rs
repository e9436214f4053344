//! `exclude`, from one group or from all.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use kinlog::{Error, ExcludeOptions, Excluded, Exclusion, Group, IdentityId, Node};
use serde_json::{Value, json};

use super::delivery::{Awaited, late_exclusions, wait_confirmed};
use crate::args::Exclude;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count, quoted};

/// How long the sync before an exclusion or a removal may take.
pub(super) const SYNC_LIMIT: Duration = Duration::from_secs(3);

pub(super) async fn exclude(node: &Node, mut args: Exclude, console: &mut Console) -> Outcome {
    let Some(first) = args.group.take() else {
        return Err(Failure::Usage("--all-groups needs someone to exclude: add WHO".to_owned()));
    };
    let mut options = ExcludeOptions::new()
        .defer(args.defer)
        .keep_messages(args.keep_messages)
        .keep_invitations(args.keep_invitations);
    if !args.no_sync {
        options = options.sync_first(SYNC_LIMIT);
    }
    if args.all_groups {
        args.who.insert(0, first);
        return from_all(node, &args, options, console).await;
    }
    let group = find_group(node, &first).await?;
    let names = Names::of(node).await?;
    let who = match args.device {
        true => names.resolve_all(&args.who)?,
        false => names.resolve_people(&group, &args.who).await?,
    };
    let excluded = match args.device {
        true => group.remove_devices(who.clone(), options).await,
        false => group.exclude_and_report(who.clone(), options).await,
    };
    let Excluded { members, withdrawn, unreached, .. } = excluded.map_err(|error| {
        if is_written(&error) { Failure::new(with_repair_advice(&error)) } else { error.into() }
    })?;

    if args.device
        && let Some(account) = node.account().await?
    {
        let own = account.devices().await?.into_iter().map(|device| device.id);
        let own = Vec::from_iter(own.filter(|id| members.contains(id)));
        if !own.is_empty() {
            let effect =
                "stays in your account and its other groups, but is added to no further group";
            let advice = "`kinlog device remove` removes it everywhere";
            console.warn(format!("{} {effect}: {advice}", names.list(&own))).await;
        }
    }
    let mut seen = BTreeSet::from_iter(members.iter().copied());
    let mut out = Vec::from_iter(who.into_iter().filter(|&id| seen.insert(id)));
    if !args.device {
        out = already_out(&group, out, &members).await?;
    }
    if !out.is_empty() {
        console.note(format!("Already out of the group: {}.", names.list(&out))).await;
    }
    let (object, line) = summary(&group, &members, out.len(), &names).await?;
    let object = report_losses(object, &group, withdrawn, &unreached, &names, console).await;
    console.report(object, line).await?;
    wait_confirmed(node, &group, Awaited::Exclusions, args.wait_confirmed, console).await
}

async fn from_all(
    node: &Node,
    args: &Exclude,
    options: ExcludeOptions,
    console: &mut Console,
) -> Outcome {
    let names = Names::of(node).await?;
    let who = names.resolve_with_accounts(&args.who)?;
    let exclusions = node.exclude_from_all(who.iter().copied(), options).await?;
    if exclusions.is_empty() {
        let mut shown = Vec::from_iter(who.iter().map(|&id| names.show(id)));
        shown.dedup();
        let who = text::list(shown.into_iter(), "or");
        console
            .warn(format!("none of your groups has ever had {who} as a member: check the id"))
            .await;
    }
    let mut done = Vec::new();
    let mut faults = Vec::new();
    let mut printed = Ok(());
    for Exclusion { group, outcome, withdrawn, unreached, .. } in exclusions {
        let id = group.id();
        let name = group.name().to_owned();
        let (mut object, line) = match outcome {
            Ok(excluded) => {
                let already = already_out(&group, who.clone(), &excluded).await?.len();
                let (object, line) = summary(&group, &excluded, already, &names).await?;
                let object =
                    report_losses(object, &group, withdrawn, &unreached, &names, console).await;
                done.push(group);
                (object, line)
            }
            Err(error) => {
                let (name, written) = (quoted(&name), is_written(&error));
                let (line, error) = if written {
                    (
                        format!("Excluded from {name}, with no new key yet."),
                        with_repair_advice(&error),
                    )
                } else {
                    let why = super::refusals::explain(&error, Some(&group), &names).await;
                    (format!("Failed to exclude from {name}."), why)
                };
                faults.push(format!("{name}: {error}"));
                (json!({ "group": id, "error": error, "written": written }), line)
            }
        };
        object["ok"] = object.get("error").is_none().into();
        object["name"] = name.into();
        printed = printed.and(console.report(object, line).await);
    }
    // The exit code must cover every group, so a failure to print does not end the command.
    printed = printed.and(console.flush().await);
    let failed = faults.len();
    if let Some(limit) = args.wait_confirmed {
        faults.extend(late_exclusions(node, done, limit).await?);
    }
    if faults.is_empty() {
        return printed;
    }
    let state = if failed == faults.len() { "failed" } else { "is unfinished" };
    let groups = count(faults.len(), "group");
    let what = format!("the exclusion {state} in {groups}: see why below, then run this again");
    Err(Failure::Failed { what, details: faults })
}

/// One target for each person who was out of the group before the exclusion of these members.
async fn already_out(
    group: &Group,
    mut targets: Vec<IdentityId>,
    excluded: &[IdentityId],
) -> Outcome<Vec<IdentityId>> {
    if targets.is_empty() {
        return Ok(targets);
    }
    let roster = group.roster().await?;
    let mut person_of = HashMap::<_, _>::from_iter(roster.iter().map(|it| (it.person, it.person)));
    person_of.extend(roster.iter().map(|it| (it.id, it.person)));
    let mut seen = BTreeSet::from_iter(excluded.iter().filter_map(|id| person_of.get(id)));
    targets.retain(|id| person_of.get(id).is_some_and(|person| seen.insert(person)));
    Ok(targets)
}

pub(super) fn is_written(error: &Error) -> bool {
    matches!(error, Error::Storage(error) if error.change_is_written())
}

pub(super) fn with_repair_advice(error: &Error) -> String {
    format!("{error}. `kinlog repair` then finishes the exclusion")
}

/// Warns of the messages that the exclusion withdraws, or may, and adds them to its JSON.
pub(super) async fn report_losses(
    mut object: Value,
    group: &Group,
    withdrawn: u64,
    unreached: &[IdentityId],
    names: &Names,
    console: &mut Console,
) -> Value {
    let name = quoted(group.name());
    if withdrawn > 0 {
        let entries = count(withdrawn, "entry");
        console.warn(format!("in {name}, this withdraws messages that had not arrived here: {entries} that peers have announced")).await;
    }
    if !unreached.is_empty() {
        let who = names.list(unreached);
        console.warn(format!("{name} is not fully synced with {who}, for lack of an answer in time or of room here: any messages of the excluded that only they hold are withdrawn")).await;
    }
    object["withdrawn"] = withdrawn.into();
    object["unreached"] = json!(unreached);
    object
}

/// What has happened in one group, as JSON and as text.
async fn summary(
    group: &Group,
    excluded: &[IdentityId],
    already: usize,
    names: &Names,
) -> Outcome<(Value, String)> {
    let settled = group.status().await?.settled;
    let key = if settled {
        "The group's current key is encrypted only for the remaining members."
    } else {
        "The remaining members still need a new key: any member's `kinlog watch` or \
         `kinlog repair` makes it."
    };
    let line = match (excluded, quoted(group.name())) {
        ([], name) => format!("Nobody was left to exclude from {name}. {key}"),
        (_, name) => format!("Excluded {} from {name}. {key}", names.list(excluded)),
    };
    let object = json!({
        "group": group.id(), "excluded": excluded.len(), "already": already, "settled": settled,
    });
    Ok((object, line))
}
