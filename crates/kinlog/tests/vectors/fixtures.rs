//! A folder and a bundle that an earlier release wrote, and that this one must open.

use std::fs;
use std::io::Cursor;
use std::net::UdpSocket;
use std::path::Path;
use std::time::Duration;

use kinlog::{
    Address, Change, Confirmed, Event, EventKind, EventOptions, ExportOptions, Fault, Format,
    Group, GroupOptions, Identity, InviteOptions, Node, Retry,
};
use serde_json::{Value, json};

use crate::bundles::{self, messages, state};
use crate::device::{BOB, BUNDLE_PREFIX, CAROL, DAVE, Who, bundle_of, id, identity};
use crate::files::{hex, in_repository, list, millis, read_json, write_json};

const FORMAT_1: &str = "tests/fixtures/format-1";

/// Opens a folder so that the node dials nobody, and writes only when it is called.
async fn open_quietly(dir: &Path) -> Node {
    Node::builder(dir).watcher(false).auto_dial(false).open().await.unwrap()
}

/// Whether the environment asks for new fixtures, and this is one. One that exists is never written again.
pub(crate) fn is_to_be_made(fixture: &Path) -> bool {
    std::env::var_os("KINLOG_WRITE_FIXTURE").is_some() && !fixture.join("folder").exists()
}

pub(crate) fn copy_folder(from: &Path, to: &Path) {
    for name in ["identity", "log"] {
        fs::copy(from.join(name), to.join(name)).unwrap();
    }
}

fn describe_event(event: &Event) -> Value {
    let about = match &event.kind {
        EventKind::MemberAdded { who, by, .. } | EventKind::MemberExcluded { who, by, .. } => {
            format!("{who} by {by}")
        }
        EventKind::EpochChanged { epoch, .. } | EventKind::Settled { epoch, .. } => {
            epoch.to_string()
        }
        EventKind::Unsettled { by, .. } => by.to_string(),
        EventKind::Message(message) => message.id.to_string(),
        EventKind::Confirmed(Confirmed::Message(id)) => id.to_string(),
        EventKind::Confirmed(Confirmed::Exclusion(id)) => id.to_string(),
        other => panic!("the fixture has no {other:?}"),
    };
    json!({"cursor": event.cursor.to_string(), "type": event.kind.event_type().to_string(), "about": about})
}

/// All that a node with one group shows of its folder.
async fn describe(node: &Node) -> Value {
    let [group] = node.groups().await.unwrap().try_into().unwrap();
    let mut stream = node.events_with(EventOptions::new()).await.unwrap();
    let mut events = Vec::new();
    while let Some(event) = stream.next_ready().await.unwrap() {
        events.push(describe_event(&event));
    }
    let (epoch, key) = group.write_key("notes").await.unwrap();
    macro_rules! each {
        ($query:expr, |$one:ident| $json:tt) => {
            Value::from_iter($query.await.unwrap().into_iter().map(|$one| json!($json)))
        };
    }
    json!({
        "identity": node.id(),
        "state": state(&group).await,
        "messages": messages(&group).await,
        "events": events,
        "key_for_notes": [epoch, hex(key.expose())],
        "contacts": each!(node.contacts(), |one| {"name": one.name, "id": one.id}),
        "consumers": each!(node.consumers(), |one| {"name": one.name, "acked": one.acked.to_string()}),
        "remembered": each!(node.remembered(), |one| {"id": one.id(), "host": one.host()}),
        "invites": each!(node.offers(), |one| {"group": one.group, "name": one.name, "by": one.by}),
        "invitations": each!(group.invitations(), |one| {"id": one.id, "uses_left": one.uses_left, "expires": millis(one.expires)}),
        "peers": each!(group.peers(), |one| {"id": one.id, "lag": one.lag, "last_seen": one.last_seen.map(millis)}),
    })
}

#[tokio::test]
async fn a_folder_and_a_bundle_of_format_1_open() {
    let fixture = in_repository(FORMAT_1);
    if is_to_be_made(&fixture) {
        make(&fixture).await;
    }
    let expected = read_json(&fixture.join("expected.json"));
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&fixture.join("folder"), dir.path());
    for part in ["contacts", "consumers", "remembered", "invites", "invitations", "peers"] {
        list(&expected[part]);
    }
    // The first opening builds the index from the log, and the second reads that index.
    for _ in 0..2 {
        let node = open_quietly(dir.path()).await;
        node.verify().await.unwrap();
        for (part, found) in describe(&node).await.as_object().unwrap() {
            assert_eq!(&expected[part], found, "{part}");
        }
        node.close().await;
    }

    let node = open_quietly(dir.path()).await;
    let group = node.groups().await.unwrap().remove(0);
    let next = node.events("mailer").await.unwrap().next_ready().await.unwrap().unwrap();
    assert_eq!(expected["events"][ACKED], describe_event(&next));
    let again = group.publish_once("order 1", "never written").await.unwrap();
    assert_eq!(list(&expected["messages"])[0]["id"], hex(again.as_bytes()));
    group.exclude([id(BOB)]).await.unwrap();
    assert!(group.status().await.unwrap().settled);
    node.close().await;

    let (outcome, read) =
        bundles::open(fs::read(fixture.join("group.bundle")).unwrap(), [BOB; 32]).await;
    assert_eq!((&outcome["state"], &read), (&expected["state"], &expected["messages"]));
}

#[tokio::test]
async fn a_salvaged_log_of_format_1_keeps_its_orphan() {
    let fixture = in_repository(FORMAT_1);
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&fixture.join("folder"), dir.path());
    fs::copy(fixture.join("salvaged.log"), dir.path().join("log")).unwrap();
    let node = open_quietly(dir.path()).await;
    let group = node.groups().await.unwrap().remove(0);
    assert_eq!(list(&messages(&group).await).len(), 1);
    node.import(fs::File::open(fixture.join("early.bundle")).unwrap()).await.unwrap();
    assert_eq!(messages(&group).await, read_json(&fixture.join("expected.json"))["messages"]);
}

/// How many events the fixture's consumer has acked.
const ACKED: usize = 5;

/// Removes the entries from a bundle, and keeps the opening frame that announces their tips.
fn announcement_only(bundle: &[u8], exporter: Who) -> Vec<u8> {
    let (length, rest) = bundle[BUNDLE_PREFIX.len()..].split_first_chunk().unwrap();
    bundle_of(&identity(exporter), &[&rest[..u32::from_be_bytes(*length) as usize]])
}

async fn hand(group: &Group, to: &Node) -> Group {
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    to.import(Cursor::new(bundle)).await.unwrap();
    to.group(group.id()).await.unwrap()
}

/// How the fixture was written, with a record in each of the local tables 1 to 13. It is never replaced.
async fn make(fixture: &Path) {
    fs::create_dir_all(fixture.join("folder")).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().join("alice");
    let device = async |who: Who| {
        let builder = Node::builder(scratch.path().join(who.to_string())).watcher(false);
        builder.identity(Identity::from_seed([who; 32])).open().await.unwrap()
    };
    let alice = Node::builder(&home).advertise("alice.example:7000").open().await.unwrap();
    let bob = device(BOB).await;
    let dave = device(DAVE).await;

    let format_1 = GroupOptions::new().format(Format::V1);
    let group = alice.create_group_with("book club", format_1).await.unwrap();
    group.add([id(BOB), id(CAROL)]).await.unwrap();
    group.publish_once("order 1", "before").await.unwrap();
    let early = group.export(Vec::new(), ExportOptions::new()).await.unwrap().0;
    let brief = alice.create_group("forgotten").await.unwrap();
    brief.leave().await.unwrap();
    alice.forget(brief.id()).await.unwrap();
    group.exclude([id(CAROL)]).await.unwrap();
    group.publish_batch(["after", "in one entry"]).await.unwrap();
    let bobs = hand(&group, &bob).await;
    bobs.publish("from Bob").await.unwrap();
    hand(&bobs, &alice).await;
    group.confirmed().await.unwrap();
    bobs.publish("only announced").await.unwrap();
    let (all, _) = bobs.export(Vec::new(), ExportOptions::new()).await.unwrap();
    alice.import(Cursor::new(announcement_only(&all, BOB))).await.unwrap();

    let daves = dave.create_group("choir").await.unwrap();
    daves.add([alice.id()]).await.unwrap();
    group.add([id(DAVE)]).await.unwrap();
    hand(&group, &dave).await;
    let mut changes = alice.changes().await.unwrap();
    let (near, far) = tokio::io::duplex(4096);
    let links = [(alice.clone(), near), (dave.clone(), far)]
        .map(|(node, stream)| tokio::spawn(async move { node.sync_over(stream).await }));
    while !matches!(changes.next().await.unwrap(), Change::Offered { .. }) {}
    dave.close().await;
    for link in links {
        let _ = link.await.unwrap();
    }

    alice.set_contact("bob", id(BOB)).await.unwrap();
    let century = Duration::from_secs(100 * 365 * 86_400);
    group.invite(InviteOptions::new().uses(3).expires(century)).await.unwrap();
    let mut events = alice.events("mailer").await.unwrap();
    for _ in 0..ACKED {
        events.next_ready().await.unwrap().unwrap();
    }
    events.ack(events.cursor()).await.unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    alice.connect(Address::new(id(BOB), silent.local_addr().unwrap()).unwrap()).await.unwrap();
    let bundle = group.export(Vec::new(), ExportOptions::new()).await.unwrap().0;
    alice.close().await;
    bob.close().await;

    copy_folder(&home, &fixture.join("folder"));
    fs::write(fixture.join("group.bundle"), bundle).unwrap();
    let alice = open_quietly(&home).await;
    write_json(&fixture.join("expected.json"), &describe(&alice).await);
    alice.close().await;

    // That bundle's last entry is the first message. Its end is followed by a length and a signature.
    let mut log = fs::read(home.join("log")).unwrap();
    let end = &early[early.len() - 100..][..16];
    let at = log.windows(end.len()).position(|bytes| bytes == end).unwrap();
    log[at] ^= 1;
    fs::write(home.join("log"), log).unwrap();
    assert_eq!(Node::builder(&home).salvage().await.unwrap().waiting, 1);
    fs::copy(home.join("log"), fixture.join("salvaged.log")).unwrap();
    fs::write(fixture.join("early.bundle"), early).unwrap();
}

#[tokio::test]
async fn a_stored_tally_still_shows_its_loss() {
    let fixture = in_repository("tests/fixtures/format-1-tally/folder");
    let node = Node::builder(fixture).read_only(true).open().await.unwrap();
    let faults = node.faults().await.unwrap();
    let [Fault::EntriesLost { group, .. }] = faults[..] else { panic!("{faults:?}") };
    let club = node.group(group).await.unwrap();
    assert_eq!(club.name(), "club");
    assert_eq!(club.messages().next().await.unwrap().unwrap().body, b"hello");
    assert_eq!(node.metrics().await.unwrap().groups, 3);
    assert_eq!(node.offers().await.unwrap(), []);
}

#[tokio::test]
async fn a_stored_earlier_address_is_still_known() {
    let fixture = in_repository("tests/fixtures/format-1-addresses/folder");
    let node = Node::builder(fixture).read_only(true).open().await.unwrap();
    let [last] = node.remembered().await.unwrap().try_into().unwrap();
    node.connect_with(last, Retry::at_most(1)).await.unwrap();
    let [peer] = node.connections().await.unwrap().try_into().unwrap();
    let hosts = Vec::from_iter(peer.addresses.iter().map(Address::host));
    assert_eq!(hosts, ["127.0.0.1:47412", "127.0.0.1:47411"]);
}
