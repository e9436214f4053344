//! A folder and a bundle that a node wrote in format 2, with a record in each of that format's local tables.

use std::fs;
use std::path::Path;

use kinlog::{
    Address, BoxFuture, ExportOptions, GroupId, InviteOptions, LinkError, Node, Phrase, Pipe,
    PublishOptions, Role, Transport,
};
use kinlog_core::entry::Pool;
use kinlog_core::sync::Decision;
use kinlog_core::sync::frame::{Announce, Greeting, Message};
use kinlog_core::{Command, JoinRequest, cbor};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, mpsc};

use super::cast::*;
use super::story::Story;
use crate::bundles::{self, messages, state};
use crate::files::{in_repository, list, read_json, write_json};
use crate::fixtures::{copy_folder, is_to_be_made};

const FORMAT_2: &str = "tests/fixtures/format-2";
const OWNER: Who = DAVE;

#[tokio::test]
async fn a_folder_and_a_bundle_of_format_2_open() {
    let fixture = in_repository(FORMAT_2);
    if is_to_be_made(&fixture) {
        make(&fixture).await;
    }
    let expected = read_json(&fixture.join("expected.json"));
    assert_eq!(expected["account"], json!(phrase().account()));
    assert_eq!(expected["old_peers"], json!([id(BOB)]));
    assert_eq!(expected["contact"], card(CAROL).to_text());
    list(&expected["messages"]);
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&fixture.join("folder"), dir.path());
    let (node, door) = open(dir.path()).await;
    node.verify().await.unwrap();
    assert_eq!(expected, describe(&node).await);

    // The stored request has taken the invitation's one use, so there is no room for another.
    let invite = replicated().1;
    let refused = Decision::Refused(kinlog::TokenRefusal::Unavailable);
    assert_eq!(door.ask(FRED, request(&invite, 1, bare(FRED))).await, refused);
    assert_eq!(door.ask(ERIN, request(&invite, 1, bare(ERIN))).await, Decision::Held);
    node.close().await;

    let bundle = fs::read(fixture.join("group.bundle")).unwrap();
    let (outcome, read) = bundles::open(bundle, [BOB; 32]).await;
    assert_eq!((&outcome["state"], &read), (&expected["state"], &expected["messages"]));
}

fn phrase() -> Phrase {
    Phrase::from_entropy([OWNER; 16])
}

async fn describe(node: &Node) -> Value {
    let groups = node.groups().await.unwrap();
    let group = groups.iter().find(|group| group.name() == "choir").unwrap();
    let account = node.account().await.unwrap().unwrap();
    json!({
        "account": account.id(),
        "card": account.card().await.unwrap().to_string(),
        "contact": node.contacts().await.unwrap()[0].card.as_ref().map(ToString::to_string),
        "old_peers": group.status().await.unwrap().old_peers,
        "invitations": Vec::from_iter(group.invitations().await.unwrap().iter().map(|it| it.id)),
        "state": state(group).await,
        "messages": messages(group).await,
    })
}

/// The bundle of a group whose replica the fixture's node is, and an invitation to it that never expires.
fn replicated() -> (Vec<u8>, kinlog_core::Entry) {
    let mut story = Story::new();
    let replicas = vec![(id(OWNER), "replica.example:7000".into())];
    story.openly(ALICE, Command::SetReplicas(Pool { replicas, copies: 1 }));
    let terms = kinlog_core::entry::Invite { expires: u64::MAX, ..terms(1, 1) };
    let invite = story.openly(ALICE, Command::Invite(terms));
    (story.device(ALICE).bundle(&[]), invite)
}

async fn make(fixture: &Path) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("identity"), format!("{}\n", *identity(OWNER).expose_text()))
        .unwrap();
    let (node, door) = open(home.path()).await;
    node.create_account(&phrase()).await.unwrap();
    let group = node.create_group("singers").await.unwrap();
    group.add([id(BOB)]).await.unwrap();
    let carol: kinlog::Card = card(CAROL).to_text().parse().unwrap();
    node.set_contact_card("carol", carol.clone()).await.unwrap();
    group.add_as([carol], Role::Reader).await.unwrap();
    group.publish("as a member").await.unwrap();
    group.publish_with("as an admin", PublishOptions::new().as_admin(true)).await.unwrap();
    group.rename("choir").await.unwrap();
    group.invite(InviteOptions::new()).await.unwrap();
    door.greet_as_old_release(BOB, group.id()).await;

    let (bundle, invite) = replicated();
    node.import(std::io::Cursor::new(bundle)).await.unwrap();
    assert_eq!(door.ask(ERIN, request(&invite, 1, bare(ERIN))).await, Decision::Held);
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    let expected = describe(&node).await;
    node.close().await;

    fs::create_dir_all(fixture.join("folder")).unwrap();
    copy_folder(home.path(), &fixture.join("folder"));
    fs::write(fixture.join("group.bundle"), bundle).unwrap();
    write_json(&fixture.join("expected.json"), &expected);
}

/// Opens a node that dials nobody, and that only the test can reach.
async fn open(dir: &Path) -> (Node, Door) {
    let (sender, receiver) = mpsc::channel(1);
    let incoming = std::sync::Arc::new(Mutex::new(receiver));
    let transport = move |_| std::future::ready(Ok(Listener(incoming.clone())));
    let builder = Node::builder(dir).watcher(false).auto_dial(false).replica_for([id(ALICE)]);
    (builder.transport(transport).open().await.unwrap(), Door(sender))
}

struct Listener(std::sync::Arc<Mutex<mpsc::Receiver<Pipe>>>);

impl Transport for Listener {
    fn hosts(&self) -> Vec<String> {
        vec!["test://node".into()]
    }

    fn dial<'a>(&'a self, _: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        Box::pin(std::future::pending())
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.0.lock().await.recv().await })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// Opens links to a node, on which the test writes the frames itself.
struct Door(mpsc::Sender<Pipe>);

impl Door {
    async fn ask(&self, bearer: Who, request: JoinRequest) -> Decision {
        let mut link = self.send(bearer, 2, vec![Message::Join(Box::new(request))]).await;
        loop {
            if let Some(Message::Decided(_, decision)) = next(&mut link).await {
                return decision;
            }
        }
    }

    async fn greet_as_old_release(&self, peer: Who, group: GroupId) {
        let (membership, messages) = (Some(Vec::new()), Vec::new());
        let announce = Announce { group, welcome: true, fresh: true, membership, messages };
        let mut link =
            self.send(peer, 1, vec![Message::Announce(announce), Message::Mark(1)]).await;
        while !matches!(next(&mut link).await, Some(Message::Ack(2))) {}
    }

    /// Greets the node as a peer that speaks up to a `version`, and sends some frames.
    async fn send(&self, peer: Who, version: u16, messages: Vec<Message>) -> DuplexStream {
        let (mut ours, theirs) = tokio::io::duplex(64 << 10);
        let (reader, writer) = tokio::io::split(theirs);
        self.0.send(Pipe::new(id(peer), reader, writer)).await.unwrap();
        let greeting = Greeting { versions: (1, version), instance: 1, nonce: 1, low_power: false };
        let numbered = (1_u64..).zip(messages).map(|frame| cbor::encode(&frame));
        for frame in [greeting.encode()].into_iter().chain(numbered) {
            ours.write_u32(frame.len() as u32).await.unwrap();
            ours.write_all(&frame).await.unwrap();
        }
        ours
    }
}

/// The message in the next frame. The greeting has none.
async fn next(link: &mut DuplexStream) -> Option<Message> {
    let mut frame = vec![0; link.read_u32().await.unwrap() as usize];
    link.read_exact(&mut frame).await.unwrap();
    cbor::decode::<(u64, Message)>(&frame, frame.len()).ok().map(|(_, message)| message)
}
