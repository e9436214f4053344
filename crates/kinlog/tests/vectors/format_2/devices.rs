//! A folder of a person with several devices, with topics, receipts and the tokens that its node had given out.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use kinlog::{
    Address, Change, ExportOptions, Fault, Group, Identity, InviteOptions, MessageId, Node,
    PeerState, Phrase, PublishOptions, RemoveOptions, Role,
};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::task::JoinSet;

use super::cast::{Who, id, identity};
use crate::bundles::{self, messages, state};
use crate::clock::Clock;
use crate::files::{in_repository, list, read_json, text, write_json};
use crate::fixtures::{copy_folder, is_to_be_made};

const FIXTURE: &str = "tests/fixtures/format-2-devices";
/// The clock stands still, so the tokens are as good as when they were made.
const NOW: u64 = 1_800_000_000_000;
/// The fixture is the laptop's folder.
const LAPTOP: Who = 1;
const PHONE: Who = 2;
const LOST_PHONE: Who = 3;
const FRIEND: Who = 4;
const TABLET: Who = 5;
const NEWCOMER: Who = 6;
const REPLICA: Who = 7;
const TOPIC: &str = "plans";

/// A node, and the folder that goes with it.
struct Device(Node, TempDir);

#[tokio::test]
async fn a_folder_with_several_devices_opens_and_honours_its_tokens() {
    let fixture = in_repository(FIXTURE);
    if is_to_be_made(&fixture) {
        make(&fixture).await;
    }
    let expected = read_json(&fixture.join("expected.json"));
    assert_eq!(expected["devices"], json!([id(LAPTOP), id(PHONE)]));
    let dir = tempdir().unwrap();
    copy_folder(&fixture.join("folder"), dir.path());
    let Device(laptop, _dir) = Device::open(LAPTOP, dir).await;
    laptop.verify().await.unwrap();
    assert_eq!(expected, describe(&laptop).await);
    let group = laptop.groups().await.unwrap().remove(0);
    let plan = group.messages().topic(TOPIC).next().await.unwrap().unwrap();
    assert_eq!(plan.body, b"after the removal");
    let holders = group.holders(plan.id).await.unwrap();
    assert!(holders.peers().contains(&id(FRIEND)), "only a receipt says so");

    let bundle = fs::read(fixture.join("group.bundle")).unwrap();
    let (outcome, read) = bundles::open(bundle.clone(), [FRIEND; 32]).await;
    assert_eq!((&outcome["state"], &read), (&expected["state"], &expected["messages"]));
    let (_, read) = bundles::open(bundle, [LOST_PHONE; 32]).await;
    let is_read = Vec::from_iter(list(&read).iter().map(|it| it["body"].is_string()));
    assert_eq!(is_read, [true, false, false], "the lost phone reads nothing after its removal");

    let tokens = read_json(&fixture.join("tokens.json"));
    let (newcomer, tablet) = (Device::new(NEWCOMER).await, Device::new(TABLET).await);
    let _links = [link(&laptop, &newcomer.0).await, link(&laptop, &tablet.0).await];
    let joined = newcomer.0.join(&text(&tokens["invitation"]).parse().unwrap()).await.unwrap();
    assert_eq!(joined.status().await.unwrap().role, Some(Role::Reader));
    assert_eq!(messages(&joined).await, expected["messages"]);
    let account = tablet.0.join_account(&text(&tokens["device"]).parse().unwrap()).await.unwrap();
    assert_eq!(account.id(), phrase().account());
    assert_eq!(messages(&tablet.0.group(joined.id()).await.unwrap()).await, expected["messages"]);
}

#[tokio::test]
async fn the_tally_of_a_folder_of_format_2_agrees_with_its_log_and_shows_a_loss() {
    let folder = in_repository(FIXTURE).join("folder");
    let log = fs::read(folder.join("log")).unwrap();
    for kept in [log.len(), log.len() / 2] {
        let dir = tempdir().unwrap();
        fs::copy(folder.join("groups.tally"), dir.path().join("groups.tally")).unwrap();
        fs::write(dir.path().join("log"), &log[..kept]).unwrap();
        let Device(laptop, _dir) = Device::open(LAPTOP, dir).await;
        let faults = laptop.faults().await.unwrap();
        assert!(faults.iter().all(|it| matches!(it, Fault::EntriesLost { .. })), "{faults:?}");
        assert_eq!(faults.is_empty(), kept == log.len());
    }
}

impl Device {
    async fn new(who: Who) -> Self {
        Self::open(who, tempdir().unwrap()).await
    }

    /// The node has no network. Its address only goes into tokens.
    async fn open(who: Who, dir: TempDir) -> Self {
        let builder = Node::builder(&dir).auto_dial(false).advertise("laptop.example:7400");
        let builder = builder.receipts(true).replica_for((who == REPLICA).then(|| id(LAPTOP)));
        let identity = Identity::from_seed([who; 32]);
        Self(Clock::at(NOW).open_with(builder, dir.path(), identity).await, dir)
    }
}

/// Links two nodes over a stream, until the result is dropped.
async fn link(one: &Node, other: &Node) -> JoinSet<()> {
    let mut changes = other.changes().await.unwrap();
    let (near, far) = tokio::io::duplex(64 << 10);
    let mut ends = JoinSet::new();
    for (node, stream) in [(one.clone(), near), (other.clone(), far)] {
        ends.spawn(async move { drop(node.sync_over(stream).await) });
    }
    while !matches!(
        changes.next().await.unwrap(),
        Change::Connection { state: PeerState::Connected, .. }
    ) {}
    ends
}

fn phrase() -> Phrase {
    Phrase::from_entropy([LAPTOP; 16])
}

async fn describe(node: &Node) -> Value {
    let [group] = node.groups().await.unwrap().try_into().unwrap();
    let account = node.account().await.unwrap().unwrap();
    json!({
        "account": account.id(),
        "devices": Vec::from_iter(account.devices().await.unwrap().iter().map(|it| it.id)),
        "state": state(&group).await,
        "messages": messages(&group).await,
    })
}

/// Waits until a peer is known to hold a message.
async fn held_by(group: &Group, message: MessageId, peer: Who) {
    let mut holders = group.holders(message).await.unwrap();
    while !holders.peers().contains(&id(peer)) {
        holders.changed().await.unwrap();
    }
}

/// The laptop and the friend each publish a message, and get the other's receipt without ever meeting.
async fn exchange_through_a_replica(laptop: &Node, group: &Group) {
    let (friend, replica) = (Device::new(FRIEND).await, Device::new(REPLICA).await);
    let address = Address::new(id(REPLICA), "replica.example:7400").unwrap();
    group.set_replicas([address], 1).await.unwrap();
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    for Device(node, _) in [&friend, &replica] {
        node.import(Cursor::new(bundle.clone())).await.unwrap();
    }
    let _links = [link(laptop, &replica.0).await, link(&replica.0, &friend.0).await];
    let theirs = friend.0.group(group.id()).await.unwrap();
    held_by(&theirs, theirs.publish("from a friend").await.unwrap(), LAPTOP).await;
    let plan = group.publish_with("after the removal", PublishOptions::new().topic(TOPIC));
    held_by(group, plan.await.unwrap(), FRIEND).await;
}

async fn make(fixture: &Path) {
    let Device(laptop, home) = Device::new(LAPTOP).await;
    let account = laptop.create_account(&phrase()).await.unwrap();
    let group = laptop.create_group("family").await.unwrap();
    group.add([id(FRIEND)]).await.unwrap();
    for who in [PHONE, LOST_PHONE] {
        let Device(phone, _dir) = Device::new(who).await;
        let _link = link(&laptop, &phone).await;
        phone.join_account(&account.invite().await.unwrap()).await.unwrap();
        phone.close().await;
    }
    group.publish("before the removal").await.unwrap();
    let with_phrase = RemoveOptions::new().phrase(phrase());
    let removals = account.remove_devices([id(LOST_PHONE)], with_phrase).await.unwrap();
    assert!(removals[0].binding);
    exchange_through_a_replica(&laptop, &group).await;
    let tokens = json!({
        "invitation": group.invite(InviteOptions::new().role(Role::Reader)).await.unwrap().expose(),
        "device": account.invite().await.unwrap().expose(),
    });
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    let expected = describe(&laptop).await;
    laptop.close().await;

    let folder = fixture.join("folder");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("identity"), format!("{}\n", *identity(LAPTOP).expose_text())).unwrap();
    for name in ["log", "groups.tally"] {
        fs::copy(home.path().join(name), folder.join(name)).unwrap();
    }
    fs::write(fixture.join("group.bundle"), bundle).unwrap();
    write_json(&fixture.join("tokens.json"), &tokens);
    write_json(&fixture.join("expected.json"), &expected);
}
