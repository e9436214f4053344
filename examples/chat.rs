//! A group chat in the terminal. `README.md`, beside this file, shows how to run it.
//!
//! It stores nothing of its own. All that it prints of the group comes from a durable event stream,
//! so after a kill it goes on where it stopped.

mod terminal;

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use kinlog::{
    Change, Confirmed, EventKind, Group, IdentityId, InviteOptions, Message, Node, Token,
};
use terminal::{Result, escape_controls, report, typed_lines};

const HELP: &str = "type a message, or /invite, /who, /history, /erase TAG, /exclude WHO, /connect ADDRESS or /quit";

/// A group chat. With neither --create nor --join, it resumes the one in DIR.
#[derive(Parser)]
struct Args {
    /// The folder that keeps this identity and its chat.
    dir: PathBuf,
    /// Starts a chat.
    #[arg(long, value_name = "NAME", conflicts_with = "join")]
    create: Option<String>,
    /// Joins a chat, with a token from /invite.
    #[arg(long, value_name = "TOKEN")]
    join: Option<Token>,
    /// Where others reach this node. With a fixed port, they find it again after a restart.
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0")]
    listen: String,
}

struct Chat {
    node: Node,
    group: Group,
}

#[tokio::main]
async fn main() -> ExitCode {
    report(run(Args::parse()).await)
}

async fn run(args: Args) -> Result<()> {
    let node = Node::builder(args.dir).listen(args.listen).open().await?;
    let group = match (node.groups().await?.pop(), args.create, args.join) {
        (None, _, Some(token)) => node.join(&token).await?,
        // A join that was interrupted can be repeated.
        (Some(group), _, Some(token)) if group.id() == token.group() => node.join(&token).await?,
        (None, Some(name), _) => node.create_group(&name).await?,
        (Some(group), None, None) => group,
        (Some(_), ..) => return Err("this folder has a chat: give only DIR to resume it".into()),
        (None, ..) => return Err("this folder has no chat: give --create or --join".into()),
    };
    println!("* {HELP}");
    println!("* you are {} in {}", short(node.id()), escape_controls(group.name()));
    for address in node.addresses() {
        println!("* listening at {address}");
    }

    let mut events = node.events("chat").await?;
    let mut changes = node.changes().await?;
    let mut lines = typed_lines();
    let chat = Chat { node, group };
    chat.list_members().await?;
    loop {
        tokio::select! {
            event = events.next() => {
                let Some(event) = event? else { break };
                // Showing comes before the ack, so a kill between the two repeats this one event,
                // under the same tag. The other order would lose it.
                chat.show_event(event.kind).await?;
                events.ack(event.cursor).await?;
            }
            Some(change) = changes.next() => chat.show_change(change).await?,
            line = lines.recv() => match line.as_deref() {
                None | Some("/quit") => break,
                Some(line) => _ = report(chat.handle_line(line).await),
            },
        }
    }
    // Closing tells the peers, so they see at once that this member is offline.
    chat.node.close().await;
    Ok(())
}

impl Chat {
    async fn handle_line(&self, line: &str) -> Result<()> {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("/invite", "") => {
                let token = self.group.invite(InviteOptions::new()).await?;
                println!("* send this privately: {}", token.expose());
            }
            ("/who", "") => self.list_members().await?,
            ("/history", "") => self.list_messages().await?,
            ("/erase", tag) => self.erase(tag.trim()).await?,
            ("/exclude", who) => self.group.exclude([self.find(who.trim()).await?]).await?,
            ("/connect", address) => _ = self.node.connect(address.trim().parse()?).await?,
            _ if line.starts_with('/') => return Err(HELP.into()),
            // It is printed when its event comes, like anyone else's.
            _ => _ = self.group.publish(line).await?,
        }
        Ok(())
    }

    async fn show_event(&self, event: EventKind) -> Result<()> {
        match event {
            EventKind::Message(message) => println!("{}", line_of(&message)),
            EventKind::Confirmed(Confirmed::Message(id)) => println!("[{}] delivered", short(id)),
            EventKind::MessageWithdrawn { id, .. } => println!("[{}] withdrawn", short(id)),
            EventKind::MessageErased { id, .. } => println!("[{}] erased", short(id)),
            EventKind::MessageRestored { id, .. } => {
                println!("{} (restored)", line_of(&self.group.message(id).await?));
            }
            EventKind::MemberAdded { who, .. } => println!("* {} joined", short(who)),
            EventKind::MemberExcluded { who, .. } if who == self.node.id() => {
                println!("* you are out");
            }
            EventKind::MemberExcluded { who, .. } => println!("* {} is out", short(who)),
            EventKind::ExclusionOverturned { who, .. } => println!("* {} is back", short(who)),
            _ => {}
        }
        Ok(())
    }

    async fn show_change(&self, change: Change) -> Result<()> {
        match change {
            Change::Presence { who, online, .. } => show_presence(who, online),
            Change::Missed => self.list_members().await?,
            _ => {}
        }
        Ok(())
    }

    async fn list_members(&self) -> Result<()> {
        for member in self.group.members().await? {
            show_presence(member.id, member.online);
        }
        Ok(())
    }

    /// Lists the messages that have not been withdrawn, in the order on which all members agree.
    async fn list_messages(&self) -> Result<()> {
        let mut messages = self.group.messages();
        while let Some(message) = messages.next().await? {
            println!("| {}", line_of(&message));
        }
        println!("* end of history");
        Ok(())
    }

    /// Erases the newest message with this tag, for everyone.
    async fn erase(&self, tag: &str) -> Result<()> {
        let mut messages = self.group.messages().newest_first();
        while let Some(message) = messages.next().await? {
            if short(message.id) == tag.trim_matches(['[', ']']) {
                self.group.history().erase([message.id]).await?;
                return Ok(());
            }
        }
        Err(format!("no message has the tag \"{tag}\": see /history").into())
    }

    /// The one member with this short or full id.
    async fn find(&self, who: &str) -> Result<IdentityId> {
        let mut members = self.group.members().await?;
        members.retain(|member| short(member.id) == who || member.id.to_string() == who);
        match &members[..] {
            [member] => Ok(member.id),
            _ => Err(format!("\"{who}\" does not name one member: see /who").into()),
        }
    }
}

fn show_presence(who: IdentityId, online: bool) {
    println!("* {} is {}", short(who), if online { "online" } else { "offline" });
}

fn line_of(message: &Message) -> String {
    let text = escape_controls(String::from_utf8_lossy(&message.body));
    format!("[{}] {}: {text}", short(message.id), short(message.author))
}

/// The end of an id, which is enough for people to tell a few apart.
fn short(id: impl Display) -> String {
    let mut text = id.to_string();
    text.split_off(text.len() - 8)
}
