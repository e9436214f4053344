//! `replay`: the status of the groups in a bundle or a log, or their entries. It uses no node, key or lock.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use kinlog::{EntryInfo, Error, GroupId, Replay};
use tokio::sync::mpsc;

use crate::console::{BUFFER_BYTES, Console};
use crate::failure::{self, Failure, Outcome};
use crate::files::open_input;
use crate::spool::{self, Expected};
use crate::task;
use crate::text::count;
use crate::{args, commands};

/// How many entries the replay may be ahead of their printing.
const AHEAD: usize = 256;

pub(crate) async fn run(args: args::Replay, console: &mut Console) -> Outcome {
    let args::Replay { file, until, log } = args;
    let input = open_input(&if file.is_dir() { file.join("log") } else { file })?;
    let name = input.name.clone();
    let file = spool::rewindable(input, Expected::BundleOrLog).await?;
    let file = BufReader::with_capacity(BUFFER_BYTES, file);
    let (sender, steps) = mpsc::channel(AHEAD);
    let sender = Some(sender).filter(|_| log);
    let (played, printed) = tokio::join!(
        task::blocking(move || play(file, until, sender)),
        print_entries(steps, console)
    );
    printed?;
    let played = played.unwrap_or_else(|error| Err(error.into()));
    let (replay, entries) = played.map_err(|error| match error {
        Error::Io(error) => Failure::reading(&name, &error),
        Error::BadEntry { number: 1, reason, .. } => Failure::new(format!(
            "{name}: its first entry is not valid, because {reason}: ask a member for a whole \
             bundle, made without --since"
        )),
        other => Failure::new(format!("{name}: {}", failure::describe(&other))),
    })?;

    let mut groups = Vec::from_iter(replay.groups().filter(|_| !log));
    groups.sort_by_key(|&(id, name)| (name, id));
    for (place, (id, name)) in groups.into_iter().enumerate() {
        let (mut object, lines) =
            commands::replayed_status(id, name, &replay.status(id)?, replay.owner());
        if console.is_json() {
            object["entries"] = entries.get(&id).copied().into();
            console.object(&object).await?;
            continue;
        }
        for line in (place > 0).then(|| String::new().into()).into_iter().chain(lines) {
            console.styled(&line).await?;
        }
    }
    let total: u64 = entries.values().sum();
    if until.is_some_and(|until| total < until) {
        console.note(format!("{name} ends after {}.", count(total, "entry"))).await;
    } else if !console.is_json() {
        console.note(format!("Replayed {}.", count(total, "entry"))).await;
    }
    Ok(())
}

async fn print_entries(
    mut steps: mpsc::Receiver<(GroupId, EntryInfo)>,
    console: &mut Console,
) -> Outcome {
    while let Some((group, entry)) = steps.recv().await {
        let (object, line) = commands::replayed_entry(group, &entry);
        console.report(object, line).await?;
    }
    Ok(())
}

/// Replays the file, and counts the entries of each group. Each entry also goes to `printer`, if there is one.
fn play(
    file: BufReader<File>,
    until: Option<u64>,
    printer: Option<mpsc::Sender<(GroupId, EntryInfo)>>,
) -> Result<(Replay, HashMap<GroupId, u64>), Error> {
    let mut replay = Replay::open(file)?;
    let mut entries = HashMap::new();
    for _ in 0..until.unwrap_or(u64::MAX) {
        let Some((group, entry)) = replay.step()? else { break };
        *entries.entry(group).or_default() += 1;
        if printer.as_ref().is_some_and(|printer| printer.blocking_send((group, entry)).is_err()) {
            break;
        }
    }
    Ok((replay, entries))
}
