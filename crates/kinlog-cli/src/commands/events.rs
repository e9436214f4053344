//! `events`, `ack` and `consumers`: the stream that resumes where its reader left off.

use std::time::Duration;

use kinlog::{Cursor, Error, Event, EventKind, EventOptions, GroupId, Node};
use serde_json::json;
use tokio::time::timeout;

use super::event_printer::EventPrinter;
use crate::args::{Ack, Consumers, ConsumersAction, Events, Start};
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::find_group;
use crate::task::boxed;
use crate::text::quoted;

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(5);
/// A batch ends once it has this many events, or this many bytes of messages.
const BATCH_EVENTS: usize = 2048;
const BATCH_BYTES: usize = 256 << 10;

pub(super) async fn events(node: &Node, args: Events, console: &mut Console) -> Outcome {
    let mut groups = Vec::new();
    for wanted in &args.groups {
        groups.push(find_group(node, wanted).await?.id());
    }
    let options = options(&args, &groups, console.handover().resume_after);
    let mut events = node.events_with(options).await?;
    let mut printer = EventPrinter::new(node).await?;
    let heartbeat = args.heartbeat.unwrap_or(DEFAULT_HEARTBEAT);
    loop {
        let mut batch;
        (events, batch) = take_ready(events).await?;
        while !batch.is_empty() {
            if args.follow && console.handover().is_requested() {
                break;
            }
            // The node reads and decrypts the next batch while this one is printed.
            let next = tokio::spawn(boxed(take_ready(events)));
            printer.events(&batch, console).await?;
            (events, batch) = next.await.map_err(|_| Error::Closed)??;
        }
        printer.events(&batch, console).await?;
        if !args.follow {
            return Ok(());
        }
        // Flushing only before a wait prints a burst of events in one write, and delays none.
        console.flush().await?;
        let waited = tokio::select! {
            biased;
            () = console.handover().requested() => break,
            waited = timeout(heartbeat, events.next()) => waited,
        };
        match waited {
            Ok(event) => printer.events(&[event?.ok_or(Error::Closed)?], console).await?,
            Err(_) => {
                let mut heights = node.heights().await?;
                heights.retain(|heights| groups.is_empty() || groups.contains(&heights.group));
                printer.heartbeat(&heights, console).await?;
            }
        }
    }
    console.flush().await?;
    Err(Failure::Handover(Some(events.cursor())))
}

pub(super) async fn ack(node: &Node, args: Ack, console: &mut Console) -> Outcome {
    let cursor: Cursor = args.cursor.parse().map_err(|_| {
        let advice = "copy all of an event's `cursor`, which starts with `kincursor1`";
        Failure::new(format!("{} is not a cursor: {advice}", quoted(&args.cursor)))
    })?;
    node.ack(&args.consumer, cursor).await?;
    let stored = node.consumers().await?.into_iter().find(|stored| stored.name == args.consumer);
    let acked = stored.map_or(cursor, |stored| stored.acked);
    let name = quoted(&args.consumer);
    let line = if acked > cursor {
        format!("{name} had already acked a later event, and resumes after {acked}")
    } else {
        format!("{name} resumes after {acked}")
    };
    console.report(json!({ "consumer": args.consumer, "cursor": acked.to_string() }), line).await
}

pub(super) async fn consumers(node: &Node, args: Consumers, console: &mut Console) -> Outcome {
    if let Some(ConsumersAction::Remove { name }) = args.action {
        if !node.remove_consumer(&name).await? {
            let what = format!("no consumer is named {}: see `kinlog consumers`", quoted(&name));
            return Err(Failure::new(what));
        }
        let line = format!("Forgot the consumer {}.", quoted(&name));
        return console.report(json!({ "consumer": name, "removed": true }), line).await;
    }
    let consumers = node.consumers().await?;
    if consumers.is_empty() && !console.is_json() {
        console.note("No consumers yet: `kinlog events --consumer NAME` makes one.").await;
    }
    for kinlog::Consumer { name, acked, .. } in consumers {
        let object = json!({ "consumer": name, "cursor": acked.to_string() });
        console.report(object, format!("{acked}  {name}")).await?;
    }
    Ok(())
}

/// Reads a batch of the events that are ready. It owns the reader, so that it can run as a task.
async fn take_ready(mut events: kinlog::Events) -> Result<(kinlog::Events, Vec<Event>), Error> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < BATCH_EVENTS
        && bytes < BATCH_BYTES
        && let Some(event) = events.next_ready().await?
    {
        if let EventKind::Message(message) = &event.kind {
            bytes += message.body.len();
        }
        batch.push(event);
    }
    Ok((events, batch))
}

/// `resume` is the last event that this command printed at its previous server, if it had one.
fn options(args: &Events, groups: &[GroupId], resume: Option<Cursor>) -> EventOptions {
    let mut options = EventOptions::new().types(args.types.iter().copied());
    options = groups.iter().fold(options, |options, &group| options.group(group));
    if let Some(cursor) = resume {
        return options.after(cursor);
    }
    options = args.consumer.iter().fold(options, |options, name| options.consumer(name));
    match args.from {
        None => options,
        Some(Start::Beginning) => options.from_beginning(),
        Some(Start::Now) => options.from_now(),
        Some(Start::After(cursor)) => options.after(cursor),
    }
}
