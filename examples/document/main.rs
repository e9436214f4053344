//! A list of lines that several people edit at once, on Automerge. `../README.md` shows how to run
//! it.
//!
//! kinlog says who the editors are, and supplies their keys. The changes travel outside it:
//!
//! - `document` encrypts each change, and publishes the document's heads as a kinlog message;
//! - `store` stores encrypted changes, whoever they come from;
//! - `network` carries both those and kinlog's own traffic, over plain TCP.

mod document;
mod network;
mod store;
#[path = "../terminal.rs"]
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use document::Document;
use kinlog::{EventKind, EventOptions, Group, IdentityId, Node};
use network::Network;
use store::ChangeStore;
use terminal::{Result, escape_controls, report, typed_lines};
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
    /// Waits to be added to the document of the editor with this id.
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
    let store = ChangeStore::open(args.dir.join("changes"))?;
    let network = Network { node: node.clone(), store: store.clone() };
    let listener = TcpListener::bind(&args.listen).await?;
    println!("* {HELP}");
    println!("* you are {}", node.id());
    println!("* listening at {}", listener.local_addr()?);
    network.accept(listener);
    args.connect.iter().for_each(|host| network.dial(host));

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
    let mut document = Document::new(group.clone(), store.clone());
    let mut lines = typed_lines();
    let mut arrivals = store.watch();
    let mut drawn = String::new();
    loop {
        while let Some(event) = events.next_ready().await? {
            document.handle_event(event.kind);
        }
        document.refresh().await?;
        let screen = draw(&group, &document).await?;
        if screen != drawn {
            println!("{screen}");
            drawn = screen;
        }
        tokio::select! {
            event = events.next() => match event? {
                Some(event) => document.handle_event(event.kind),
                None => break,
            },
            // A key may have arrived, which may decrypt a change that was locked.
            _ = changes.next() => {}
            arrived = arrivals.changed() => arrived?,
            line = lines.recv() => match line.as_deref() {
                None | Some("/quit") => break,
                Some(line) => _ = report(handle_line(line, &group, &document, &network).await),
            },
        }
    }
    node.close().await;
    Ok(())
}

async fn handle_line(
    line: &str,
    group: &Group,
    document: &Document,
    network: &Network,
) -> Result<()> {
    match line.split_once(' ').unwrap_or((line, "")) {
        ("/add", who) => group.add([who.trim().parse()?]).await?,
        ("/exclude", who) => group.exclude([who.trim().parse()?]).await?,
        ("/connect", host) if !host.is_empty() => network.dial(host.trim()),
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
    let mut screen = format!("== {}\n", escape_controls(group.name()));
    for (index, line) in document.lines().iter().enumerate() {
        screen += &format!("{:3} {}\n", index + 1, escape_controls(line));
    }
    let editors = group.status().await?.members;
    let locked = document.locked();
    let ignored = document.ignored();
    Ok(screen + &format!("== editors: {editors}, changes locked: {locked}, ignored: {ignored}"))
}

/// Waits until this node has been added to a group.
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
