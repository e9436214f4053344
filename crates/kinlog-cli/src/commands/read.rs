//! `read`: prints a group's messages, and says how many cannot be read, and why.
//!
//! Those that have expired or been erased are neither printed nor counted.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kinlog::{
    Cursor, Error, EventKind, EventOptions, EventType, Group, Message, MessageId, Node, Unreadable,
};
use serde_json::json;

use super::replicas;
use super::wording::message_in_words;
use crate::args::Read;
use crate::console::Console;
use crate::failure::{Failure, Outcome};
use crate::names::{Names, find_group};
use crate::text::{self, count};

struct Printer {
    names: Names,
    with_ids: bool,
    /// The only topic that is printed, if not all messages are.
    topic: Option<String>,
}

pub(super) async fn read(node: &Node, args: Read, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let printer =
        Printer { names: Names::of(node).await?, with_ids: args.ids, topic: args.topic.clone() };
    if group.status().await?.role.is_none() && replicas::includes(&group.replicas().await?, node) {
        return Err(Failure::new(format!(
            "this node is a replica of {}, and has no key: it stores and forwards messages that \
             it cannot read. Read them on a member's node; `kinlog log` lists what is held here",
            text::quoted(group.name())
        )));
    }
    let cursor = match console.handover().resume_after {
        Some(cursor) => cursor,
        None => history(&group, &args, &printer, console).await?,
    };
    if !args.follow {
        return Ok(());
    }
    follow(node, &group, cursor, args.withdrawn, &printer, console).await
}

/// Prints the messages that are there now, and returns the last event that they reflect.
async fn history(
    group: &Group,
    &Read { last, withdrawn, .. }: &Read,
    printer: &Printer,
    console: &mut Console,
) -> Outcome<Cursor> {
    let mut pages = match last {
        Some(_) => group.messages().newest_first(),
        None => group.messages(),
    };
    if withdrawn {
        pages = pages.withdrawn();
    }
    if let Some(topic) = &printer.topic {
        pages = pages.topic(topic);
    }
    let mut unreadable = BTreeMap::<Unreadable, u64>::new();
    let mut newest = Vec::new();
    // Even `--last 0` fetches one page, because that gives the cursor.
    while (last != Some(newest.len()) || pages.cursor().is_none())
        && let Some(page) = pages.next_page().await?
    {
        for message in page.unreadable {
            *unreadable.entry(message.reason).or_default() += 1;
        }
        if let Some(last) = last {
            newest.extend(page.messages.into_iter().take(last - newest.len()));
            continue;
        }
        for message in &page.messages {
            printer.print(message, console).await?;
        }
    }
    for message in newest.iter().rev() {
        printer.print(message, console).await?;
    }
    console.flush().await?;
    let has_retention = !unreadable.is_empty() && group.status().await?.retention.is_some();
    for (reason, number) in unreadable {
        // Neither the messages in a gap nor, if `--last` ended the loop early, older ones have been counted.
        let is_partial = reason == Unreadable::Missing || last == Some(newest.len());
        let bound = if is_partial { "At least " } else { "" };
        let why = why(reason, has_retention);
        let messages = count(number, "message");
        console.note(format!("{bound}{messages} cannot be read: {why}.")).await;
    }
    Ok(pages.cursor().expect("a page has been fetched"))
}

/// Prints each message that becomes readable after `cursor`, in that order. With `withdrawn`, it
/// prints each message that is withdrawn instead.
async fn follow(
    node: &Node,
    group: &Group,
    mut cursor: Cursor,
    withdrawn: bool,
    printer: &Printer,
    console: &mut Console,
) -> Outcome {
    let wanted = if withdrawn { EventType::MessageWithdrawn } else { EventType::Message };
    let options = EventOptions::new().after(cursor).group(group.id()).types([wanted]);
    // An exclusion withdraws many messages at once, so their ids are collected and looked up
    // together.
    let mut withdrawn_ids = HashSet::new();
    let mut events = node.events_with(options).await?;
    loop {
        let event = tokio::select! {
            biased;
            () = console.handover().requested() => break,
            event = events.next_ready() => event?,
        };
        let event = match event {
            Some(event) => event,
            None => {
                print_withdrawn(group, &mut withdrawn_ids, printer, console).await?;
                // Flushing only before a wait prints a burst of messages in one write, and delays
                // none.
                console.flush().await?;
                tokio::select! {
                    () = console.handover().requested() => break,
                    event = events.next() => event?.ok_or(Error::Closed)?,
                }
            }
        };
        match &event.kind {
            EventKind::Message(message) => printer.print(message, console).await?,
            EventKind::MessageWithdrawn { id, .. } => _ = withdrawn_ids.insert(*id),
            _ => {}
        }
        cursor = event.cursor;
    }
    print_withdrawn(group, &mut withdrawn_ids, printer, console).await?;
    console.flush().await?;
    Err(Failure::Handover(Some(cursor)))
}

/// Prints those of `ids` that are still withdrawn, and empties the set.
async fn print_withdrawn(
    group: &Group,
    ids: &mut HashSet<MessageId>,
    printer: &Printer,
    console: &mut Console,
) -> Outcome {
    if ids.is_empty() {
        return Ok(());
    }
    let mut pages = group.messages().withdrawn();
    while let Some(page) = pages.next_page().await? {
        for message in page.messages.iter().filter(|message| ids.contains(&message.id)) {
            printer.print(message, console).await?;
        }
    }
    ids.clear();
    Ok(())
}

impl Printer {
    async fn print(&self, message: &Message, console: &mut Console) -> Outcome {
        if self.topic.is_some() && self.topic != message.topic {
            return Ok(());
        }
        if !console.is_json() {
            let words = message_in_words(message, &self.names);
            let line = if self.with_ids { format!("{}  {words}", message.id) } else { words };
            return console.line(&line).await;
        }
        let mut object = json!({
            "id": message.id,
            "author": message.author,
            "person": message.person,
            "as_admin": message.as_admin,
            "topic": message.topic,
            "clock": message.clock,
            "time": text::exact_time(message.time),
            "expires": message.expires.map(text::exact_time),
        });
        match str::from_utf8(&message.body) {
            Ok(text) => object["text"] = text.into(),
            Err(_) => object["base64"] = STANDARD.encode(&message.body).into(),
        }
        console.object(&object).await
    }
}

fn why(reason: Unreadable, has_retention: bool) -> &'static str {
    match reason {
        // A member hands the key over only once this device has published one of its own.
        Unreadable::KeyPending if has_retention => {
            "the key has not arrived yet; run `kinlog watch` until a member's `watch` hands it over, or \
             else `kinlog repair` on both sides between syncs"
        }
        Unreadable::KeyPending => {
            "the key has not arrived yet; sync with a member, or import a newer bundle"
        }
        Unreadable::NotEntitled => "written while this identity was not a member, so it has no key",
        Unreadable::Garbled => {
            "encrypted wrongly by the author, so even the right key does not decrypt it"
        }
        Unreadable::Missing => {
            "missing from this node; sync with a member or a replica that keeps all history"
        }
        Unreadable::UnknownKind => "written by a later release; upgrade kinlog",
        _ => "this release does not know why; upgrade kinlog",
    }
}
