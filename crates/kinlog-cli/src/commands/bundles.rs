//! `export` and `import`: sync by file.

use std::io::BufReader;

use kinlog::{Error, ExportOptions, Imported, Inventory, Node, Role, Status};
use serde_json::json;

use super::replicas;
use crate::args::{Export, Import};
use crate::console::{BUFFER_BYTES, Console, Input, Output};
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::spool::{self, BlockingStream, Expected};
use crate::task;
use crate::text::{self, count, quoted, short};

pub(super) async fn export(node: &Node, args: Export, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let mut options = ExportOptions::new();
    if let Some(peer) = &args.peer {
        options = options.for_peer(Names::of(node).await?.resolve(peer)?);
    }
    if args.since.is_some() {
        let input = console.take_input();
        let name = input.name.clone();
        let earlier = inventory(input).await?;
        if earlier.group() != group.id() {
            return Err(Failure::new(format!(
                "{name} is a bundle of another group: give --since one of {}",
                quoted(group.name())
            )));
        }
        options = options.since(earlier);
    }
    let Output { name, is_stdout, file } = console.take_output();
    let written = group.export(file, options).await;
    let (file, exported) = written.map_err(|error| match error {
        Error::Io(error) => Failure::writing(&name, &error),
        other => other.into(),
    })?;
    let finished = task::blocking(move || file.finish()).await.flatten();
    finished.map_err(|error| Failure::writing(&name, &error))?;

    let object = json!({ "group": group.id(), "entries": exported.entries });
    let entries = count(exported.entries, "entry");
    let line = format!("Exported {entries} of {} to {name}.", quoted(group.name()));
    if is_stdout {
        console.note(if console.is_json() { text::json_line(&object) } else { line }).await;
        return Ok(());
    }
    console.report(object, line).await
}

pub(super) async fn import(node: &Node, _: Import, console: &mut Console) -> Outcome {
    let input = console.take_input();
    let name = input.name.clone();
    let bundle = spool::rewindable(input, Expected::Bundle).await?;
    let bundle = BufReader::with_capacity(BUFFER_BYTES, bundle);
    let imported = node.import(bundle).await.map_err(|error| match error {
        Error::Io(error) => Failure::reading(&name, &error),
        Error::Bundle(error) => Failure::new(format!("{name}: {error}")),
        other => other.into(),
    })?;
    let (title, status, is_replica) = match node.group(imported.group).await {
        Ok(group) => {
            let status = group.status().await?;
            let is_replica =
                status.role.is_none() && replicas::includes(&group.replicas().await?, node);
            (Some(group.name().to_owned()), Some(status), is_replica)
        }
        Err(Error::UnknownGroup(_)) => (None, None, false),
        Err(error) => return Err(error.into()),
    };
    let exporter = Names::of(node).await?.show(imported.exporter);
    let object = json!({
        "group": imported.group,
        "name": title,
        "exporter": imported.exporter,
        "member": status.as_ref().is_some_and(Status::is_member),
        "taken": imported.taken,
        "known": imported.known,
        "turned_away": imported.turned_away,
        "past_missing": imported.past_missing,
        "over_quota": imported.over_quota,
        "malformed": imported.malformed,
    });
    let line = format!(
        "Took {} of {} from {exporter}; {} already held.",
        count(imported.taken, "new entry"),
        title.map_or_else(|| short(imported.group), |title| quoted(&title)),
        imported.known,
    );
    // The exit code says whether the bundle may be thrown away, so a closed pipe must not decide
    // it.
    let printed = console.report(object, line).await;
    if !imported.past_missing && !imported.over_quota {
        for remark in remarks(&imported, status.as_ref(), is_replica) {
            console.note(remark).await;
        }
    }
    check_complete(&imported, &name).and(printed)
}

/// Fails if entries that may be needed were left out. A malformed entry is reported before a
/// missing one, because later entries that build on it would otherwise be blamed on a missing
/// bundle.
fn check_complete(imported: &Imported, name: &str) -> Outcome {
    let left_out = count(imported.turned_away, "entry");
    let what = if imported.malformed > 0 {
        format!(
            "refused {} (the first: {}), and took the rest: ask another member for a bundle",
            count(imported.malformed, "malformed entry"),
            imported.first_fault.as_deref().unwrap_or("no reason given"),
        )
    } else if imported.past_missing {
        format!(
            "left out {left_out}, because {name} builds on entries that this node lacks, as one \
             made with --since may: import the earlier bundle, and then this one again",
        )
    } else if imported.over_quota {
        format!(
            "left out {left_out}, because the quota is used up: start `kinlog watch` with a higher \
             --quota, and import {name} again",
        )
    } else {
        return Ok(());
    };
    Err(Failure::new(what))
}

async fn inventory(input: Input) -> Outcome<Inventory> {
    let name = input.name.clone();
    let bundle = BlockingStream::new(input);
    let read = task::blocking(move || Inventory::read(bundle)).await;
    read.unwrap_or_else(|error| Err(error.into())).map_err(|error| match error {
        Error::Io(error) => Failure::reading(&name, &error),
        other => Failure::new(format!("{name}: {other}")),
    })
}

/// Notes on an import that succeeded, but may not have had the effect that the user expects.
fn remarks(imported: &Imported, status: Option<&Status>, is_replica: bool) -> Vec<String> {
    let mut remarks = Vec::new();
    if imported.turned_away > 0 {
        remarks.push(format!(
            "Ignored {} written by someone who has been excluded, or is not known here as a \
             member. If that is wrong, import a bundle from a current member.",
            count(imported.turned_away, "entry"),
        ));
    }
    let remark = match status.map(|status| (status.role, status.settled)) {
        _ if is_replica => return remarks,
        None => {
            "The bundle lacks the group's beginning, as one made with --since does: import the \
             earlier bundle first, and then this one again."
        }
        Some((None, _)) => {
            "This identity has not been added to the group: give an admin what `kinlog id` prints, \
             and import a bundle made after they have added it."
        }
        Some((Some(Role::Former), _)) => {
            "This identity is out of the group: it was excluded, or left. \
             It cannot publish, nor read what is written under later keys."
        }
        Some((_, false)) => "The group is not settled: `kinlog status` says why.",
        Some((_, true)) => return remarks,
    };
    remarks.push(remark.to_owned());
    remarks
}
