//! A list of lines that several people edit at once, on Automerge. `../README.md` shows how to run it.
//!
//! kinlog says who the editors are, and supplies their keys. The changes travel outside it:
//!
//! - `document` encrypts each change, and publishes the document's heads as a kinlog message;
//! - `shelf` stores encrypted changes, whoever they come from;
//! - `links` carries both those and kinlog's own traffic, over plain TCP.

mod document;
mod links;
mod shelf;
#[path = "../terminal.rs"]
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use document::Document;
use kinlog::{EventKind, EventOptions, Group, IdentityId, Node};
use links::Links;
use shelf::Shelf;
use terminal::{Result, inert, report, typed_lines};
use tokio::net::TcpListener;

const HELP: &str =
    "type a line to append it, or /delete N, /add ID, /exclude ID, /connect HOST:PORT or /quit";

/// A shared document. With neither --create nor --from, it resumes the one in DIR.
#[derive(Parser)]
struct Args {
    /// The folder that keeps this identity and its document.
    dir: PathBuf,
    /// Starts a document.
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    create: Option<String>,
    /// Waits until this identity adds this one to its document.
    #[arg(long, value_name = "ID")]
    from: Option<IdentityId>,
    /// Where other editors reach this one.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: String,
    /// Another editor to keep a link to.
    #[arg(long, value_name = "HOST:PORT")]
    connect: Vec<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    report(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    let node = Node::builder(args.dir.join("node")).accept_from(args.from).open().await?;
    let shelf = Shelf::open(args.dir.join("changes"))?;
    let links = Links { node: node.clone(), shelf: shelf.clone() };
    let listener = TcpListener::bind(&args.listen).await?;
    println!("* {HELP}");
    println!("* you are {}", node.id());
    println!("* listening at {}", listener.local_addr()?);
    links.accept(listener);
    args.connect.iter().for_each(|host| links.dial(host));

    let group = match (node.groups().await?.pop(), args.create) {
        (Some(group), None) => group,
        (None, Some(name)) => node.create_group(&name).await?,
        (None, None) if args.from.is_some() => first_group(&node).await?,
        (None, None) => return Err("this folder has no document: give --create or --from".into()),
        (Some(_), Some(_)) => return Err("this folder has a document: leave out --create".into()),
    };

    // The document lives in memory, so each start replays the events from the beginning.
    let mut events = node.events_with(EventOptions::new().group(group.id())).await?;
    let mut changes = node.changes().await?;
    let mut document = Document::new(group.clone(), shelf.clone());
    let (mut lines, mut arrivals, mut drawn) = (typed_lines(), shelf.watch(), String::new());
    loop {
        while let Some(event) = events.next_ready().await? {
            document.note(event.kind);
        }
        document.refresh().await?;
        let screen = draw(&group, &document).await?;
        if screen != drawn {
            println!("{screen}");
            drawn = screen;
        }
        tokio::select! {
            event = events.next() => match event? {
                Some(event) => document.note(event.kind),
                None => break,
            },
            // One kind of change is a key, which may open what was locked.
            _ = changes.next() => {}
            arrived = arrivals.changed() => arrived?,
            line = lines.recv() => match line.as_deref() {
                None | Some("/quit") => break,
                Some(line) => _ = report(obey(line, &group, &document, &links).await),
            },
        }
    }
    node.close().await;
    Ok(())
}

async fn obey(line: &str, group: &Group, document: &Document, links: &Links) -> Result<()> {
    match line.split_once(' ').unwrap_or((line, "")) {
        ("/add", who) => group.add([who.trim().parse()?]).await?,
        ("/exclude", who) => group.exclude([who.trim().parse()?]).await?,
        ("/connect", host) if !host.is_empty() => links.dial(host.trim()),
        ("/delete", number) => {
            let index = number.trim().parse::<usize>().ok().and_then(|n| n.checked_sub(1));
            document.delete(index.ok_or("give the number of a line")?).await?;
        }
        _ if line.starts_with('/') => return Err(HELP.into()),
        _ => document.append(line).await?,
    }
    Ok(())
}

async fn draw(group: &Group, document: &Document) -> Result<String> {
    let mut screen = format!("== {}\n", inert(group.name()));
    for (index, line) in document.lines().iter().enumerate() {
        screen += &format!("{:3} {}\n", index + 1, inert(line));
    }
    let editors = group.status().await?.members;
    let (locked, ignored) = (document.locked(), document.ignored());
    Ok(screen + &format!("== editors: {editors}, changes locked: {locked}, ignored: {ignored}"))
}

/// Waits until this node has a seat in a group.
async fn first_group(node: &Node) -> Result<Group> {
    println!("* waiting to be added");
    let mut events = node.events_with(EventOptions::new()).await?;
    loop {
        let event = events.next().await?.ok_or(kinlog::Error::Closed)?;
        if matches!(event.kind, EventKind::MemberAdded { who, .. } if who == node.id()) {
            return Ok(node.group(event.group).await?);
        }
    }
}
