//! A folder and a bundle that a node wrote in a group whose history ends, and the released folder after an
//! upgrade.

use std::fs;
use std::io::Cursor;
use std::path::Path;
use std::time::Duration;

use kinlog::{
    Confirmed, EventKind, EventOptions, Events, ExportOptions, Group, GroupOptions, Identity, Node,
};
use kinlog_core::retention::{DAY, HOUR};
use serde_json::{Value, json};

use super::chronicle::day;
use crate::bundles::{messages, state};
use crate::clock::Clock;
use crate::files::{bytes, hex, in_repository, list, millis, read_json, text, write_json};
use crate::fixtures::{copy_folder, is_to_be_made};
use crate::format_2::cast::{ALICE, BOB, Who, id, identity};

const FIXTURE: &str = "tests/fixtures/format-2-history";
/// When the folder was closed, and at which time it is opened.
const NOW: u64 = day(40) + HOUR;
const RETENTION: Duration = Duration::from_millis(28 * DAY);
const KEEP: Duration = Duration::from_millis(90 * DAY);
const LISTED: [&str; 4] = ["lasting", "from Bob", "kept", "latest"];

#[tokio::test]
async fn a_compacted_folder_with_a_retention_opens() {
    let fixture = in_repository(FIXTURE);
    if is_to_be_made(&fixture) {
        make(&fixture).await;
    }
    let expected = read_json(&fixture.join("expected.json"));
    assert_eq!((bodies(&expected["messages"]), &expected["now"]), (strings(LISTED), &json!(NOW)));
    let types = Vec::from_iter(list(&expected["events"]).iter().map(|it| text(&it["type"])));
    for kind in ["retention-changed", "key-expired", "messages-gone", "message-erased", "confirmed"]
    {
        assert!(types.contains(&kind), "{kind} is not among {types:?}");
    }

    let (dir, clock) = (tempfile::tempdir().unwrap(), Clock::at(NOW));
    copy_folder(&fixture.join("folder"), dir.path());
    fs::copy(fixture.join("folder/keys"), dir.path().join("keys")).unwrap();
    // The first opening builds the index from the log, and the second reads that index.
    for _ in 0..2 {
        let node = open(&clock, dir.path(), ALICE).await;
        assert!(!node.verify().await.unwrap().keys_rewritten);
        assert!(node.faults().await.unwrap().is_empty());
        assert_eq!(expected, describe(&node).await);
        node.close().await;
    }

    // The consumer had acknowledged a message that has since been compacted away.
    let node = open(&clock, dir.path(), ALICE).await;
    let group = node.groups().await.unwrap().remove(0);
    let status = group.status().await.unwrap();
    assert_eq!(
        (status.retention, status.keep, status.missing_entries),
        (Some(RETENTION), Some(KEEP), 0)
    );
    assert_eq!(texts(node.events("mailer").await.unwrap()).await, LISTED[1..]);
    clock.set(day(70));
    assert_eq!(bodies(&messages(&group).await), ["lasting"]);
    node.close().await;

    // The bundle has a gap and stubs, none of which a newcomer wants.
    let dir = tempfile::tempdir().unwrap();
    fs::copy(fixture.join("folder/keys"), dir.path().join("keys")).unwrap();
    let node = open(&Clock::at(NOW), dir.path(), ALICE).await;
    let imported =
        node.import(fs::File::open(fixture.join("group.bundle")).unwrap()).await.unwrap();
    let group = node.group(imported.group).await.unwrap();
    assert_eq!(
        (&state(&group).await, &messages(&group).await),
        (&expected["state"], &expected["messages"])
    );
    assert_eq!(group.status().await.unwrap().missing_entries, 0);
}

#[test]
fn a_log_and_a_bundle_with_gaps_replay() {
    let fixture = in_repository(FIXTURE);
    let expected = read_json(&fixture.join("expected.json"));
    for name in ["folder/log", "group.bundle"] {
        let mut replay = kinlog::Replay::open(fs::File::open(fixture.join(name)).unwrap()).unwrap();
        let steps = Vec::from_iter(std::iter::from_fn(|| replay.step().unwrap()));
        let digest = replay.status(steps[0].0).unwrap().digest;
        assert_eq!(expected["state"]["digest"], hex(digest), "{name}");
        let is_latest = |id: &[u8; 32]| text(&expected["messages"][3]["id"]).contains(&hex(id));
        assert!(steps.iter().any(|(_, entry)| is_latest(entry.id.as_bytes())), "{name}");
    }
}

#[tokio::test]
async fn a_folder_of_format_1_is_compacted_upgraded_and_erased_from() {
    let (fixture, dir) = (in_repository("tests/fixtures/format-1"), tempfile::tempdir().unwrap());
    let expected = read_json(&fixture.join("expected.json"));
    copy_folder(&fixture.join("folder"), dir.path());
    let secret = fs::read_to_string(dir.path().join("identity")).unwrap();
    let clock = Clock::at(
        expected["peers"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|it| it["last_seen"].as_u64())
            .unwrap(),
    );
    let open = async || clock.open(dir.path(), secret.trim().parse().unwrap()).await;

    let node = open().await;
    let group = node.groups().await.unwrap().remove(0);
    let (all, unread) = (events(&node, None).await, events(&node, Some("mailer")).await);
    let cursors = |events: &[Value]| Vec::from_iter(events.iter().map(|it| it["cursor"].clone()));
    assert_eq!(cursors(&all), cursors(list(&expected["events"])));
    assert!(!unread.is_empty() && unread.len() < all.len());
    node.compact().await.unwrap();
    let size = |folder: &Path| fs::metadata(folder.join("log")).unwrap().len();
    assert!(size(dir.path()) < size(&fixture.join("folder")));
    assert_eq!(
        (&state(&group).await, &messages(&group).await),
        (&expected["state"], &expected["messages"])
    );
    assert_eq!((events(&node, None).await, &events(&node, Some("mailer")).await), (all, &unread));

    assert!(group.history().keep(Some(KEEP)).await.is_err(), "a limit needs format 2");
    group.upgrade().await.unwrap();
    let bobs = group.messages().newest_first().next().await.unwrap().unwrap();
    assert_eq!((bobs.author, &bobs.body[..]), (id(BOB), &b"from Bob"[..]));
    assert_eq!(group.history().erase([bobs.id]).await.unwrap(), 1);
    group.history().keep(Some(KEEP)).await.unwrap();
    node.compact().await.unwrap();
    node.close().await;

    let node = open().await;
    node.verify().await.unwrap();
    let group = node.groups().await.unwrap().remove(0);
    assert_eq!(bodies(&messages(&group).await), ["before", "after", "in one entry"]);
    assert_eq!(group.status().await.unwrap().keep, Some(KEEP));
    let left =
        Vec::from_iter(unread.iter().filter(|it| it["about"] != bobs.id.to_string()).cloned());
    let now_unread = events(&node, Some("mailer")).await;
    let (old, new) = now_unread.split_at(left.len());
    assert_eq!((old, unread.len() - left.len()), (&left[..], 1));
    let new = Vec::from_iter(new.iter().map(|event| text(&event["type"])));
    assert_eq!(new, ["upgraded", "message-erased", "messages-gone"]);

    // Once all of it is too old, the consumer still gets every event that is not a message's.
    clock.set(millis(bobs.time) + 91 * DAY);
    node.compact().await.unwrap();
    assert_eq!(messages(&group).await, json!([]));
    let lasts =
        |it: &&Value| !["message", "confirmed", "messages-gone"].contains(&text(&it["type"]));
    let lasting = |events: &[Value]| Vec::from_iter(events.iter().filter(lasts).cloned());
    assert_eq!(lasting(&events(&node, Some("mailer")).await), lasting(&now_unread));
}

async fn open(clock: &Clock, dir: &Path, who: Who) -> Node {
    clock.open(dir, Identity::from_seed([who; 32])).await
}

fn strings<const N: usize>(texts: [&str; N]) -> Vec<String> {
    texts.map(String::from).into()
}

fn bodies(messages: &Value) -> Vec<String> {
    list(messages).iter().map(|it| String::from_utf8(bytes(&it["body"])).unwrap()).collect()
}

async fn texts(mut events: Events) -> Vec<String> {
    let mut texts = Vec::new();
    while let Some(event) = events.next_ready().await.unwrap() {
        if let EventKind::Message(message) = event.kind {
            texts.push(String::from_utf8(message.body).unwrap());
        }
    }
    texts
}

/// All events, or those that a consumer has not acknowledged.
async fn events(node: &Node, consumer: Option<&str>) -> Vec<Value> {
    let options = consumer.map_or(EventOptions::new(), |name| EventOptions::new().consumer(name));
    let (mut stream, mut events) = (node.events_with(options).await.unwrap(), Vec::new());
    while let Some(event) = stream.next_ready().await.unwrap() {
        let about = match &event.kind {
            EventKind::Message(message) => json!(message.id.to_string()),
            EventKind::Confirmed(Confirmed::Message(id)) | EventKind::MessageErased { id, .. } => {
                json!(id.to_string())
            }
            EventKind::MessagesGone { messages, .. } => json!(messages),
            EventKind::KeyExpired { epoch, .. } => json!(epoch.to_string()),
            _ => Value::Null,
        };
        let (cursor, kind) = (event.cursor.to_string(), event.kind.event_type().to_string());
        events.push(json!({"cursor": cursor, "type": kind, "about": about}));
    }
    events
}

async fn describe(node: &Node) -> Value {
    let [group] = node.groups().await.unwrap().try_into().unwrap();
    json!({
        "now": NOW,
        "state": state(&group).await,
        "messages": messages(&group).await,
        "events": events(node, None).await,
        "unacknowledged": events(node, Some("mailer")).await.len(),
    })
}

async fn export(group: &Group) -> Vec<u8> {
    group.export(Vec::new(), ExportOptions::new()).await.unwrap().0
}

/// Two nodes swap bundles and repair, until neither has anything left to do.
async fn meet(group: &Group, nodes: [&Node; 2]) {
    for (from, to) in [(0, 1), (1, 0), (0, 1), (1, 0)] {
        let from = nodes[from].group(group.id()).await.unwrap();
        from.repair().await.unwrap();
        nodes[to].import(Cursor::new(export(&from).await)).await.unwrap();
    }
}

async fn make(fixture: &Path) {
    let ([home, away], clock) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Clock::at(day(0)));
    let (alice, bob) =
        (open(&clock, home.path(), ALICE).await, open(&clock, away.path(), BOB).await);
    let group = alice.create_group_with("diary", GroupOptions::new()).await.unwrap();
    group.add([id(BOB)]).await.unwrap();
    group.publish("lasting").await.unwrap();
    group.history().set_retention(Some(RETENTION)).await.unwrap();
    group.history().keep(Some(KEEP)).await.unwrap();
    for text in ["expired 1", "expired 2", "expired 3"] {
        group.publish(text).await.unwrap();
    }
    let mut events = alice.events("mailer").await.unwrap();
    while !matches!(events.next_ready().await.unwrap().unwrap().kind, EventKind::Message(it) if it.body == b"expired 2")
    {
    }
    events.ack(events.cursor()).await.unwrap();
    for number in [0, 10, 20, 30] {
        clock.set(day(number));
        meet(&group, [&alice, &bob]).await;
    }
    let bobs = bob.group(group.id()).await.unwrap();
    bobs.publish("from Bob").await.unwrap();
    meet(&group, [&alice, &bob]).await;
    group.history().erase([group.publish("erased").await.unwrap()]).await.unwrap();
    let batch = group.publish_batch(["kept", "erased from a batch"]).await.unwrap();
    group.history().erase([batch[1]]).await.unwrap();
    clock.set(day(40));
    meet(&group, [&alice, &bob]).await;
    alice.compact().await.unwrap();

    // These leave an erasure that waits, and the record of an epoch that closes too far ahead.
    group.publish("latest").await.unwrap();
    group.history().erase([group.publish("erased last").await.unwrap()]).await.unwrap();
    bob.close().await;
    let bob = open(&Clock::at(day(56)), away.path(), BOB).await;
    let bobs = bob.group(group.id()).await.unwrap();
    bobs.rotate().await.unwrap();
    alice.import(Cursor::new(export(&bobs).await)).await.unwrap();
    clock.set(NOW);
    let bundle = export(&group).await;
    alice.close().await;
    bob.close().await;

    let alice = open(&clock, home.path(), ALICE).await;
    let expected = describe(&alice).await;
    alice.close().await;
    fs::create_dir_all(fixture.join("folder")).unwrap();
    fs::write(fixture.join("folder/identity"), format!("{}\n", *identity(ALICE).expose_text()))
        .unwrap();
    for name in ["log", "keys"] {
        fs::write(fixture.join("folder").join(name), fs::read(home.path().join(name)).unwrap())
            .unwrap();
    }
    fs::write(fixture.join("group.bundle"), bundle).unwrap();
    write_json(&fixture.join("expected.json"), &expected);
}
