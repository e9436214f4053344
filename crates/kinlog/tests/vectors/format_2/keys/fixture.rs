//! A folder and a bundle that a node wrote in a group with a tree, after it had healed.

use std::fs;
use std::path::Path;

use kinlog::{Error, ExportOptions, Group, Node};
use serde_json::{Value, json};

use crate::bundles::{self, messages, state};
use crate::files::{hex, in_repository, list, read_json, write_json};
use crate::fixtures::{copy_folder, is_to_be_made};
use crate::format_2::cast::{ALICE, BOB, CAROL, Who, id, identity};

const FIXTURE: &str = "tests/fixtures/format-2-keys";
/// Bob builds the tree, and the fixture is his folder.
const OWNER: Who = BOB;
const TEXTS: [&str; 3] = ["before the reset", "after the reset", "after the exclusion"];

#[tokio::test]
async fn a_healed_folder_with_a_tree_opens() {
    let fixture = in_repository(FIXTURE);
    if is_to_be_made(&fixture) {
        make(&fixture).await;
    }
    let expected = read_json(&fixture.join("expected.json"));
    assert_eq!(bodies(&expected["messages"]), TEXTS.map(hex));
    let dir = tempfile::tempdir().unwrap();
    copy_folder(&fixture.join("folder"), dir.path());

    let node = open(dir.path()).await;
    assert!(matches!(node.verify().await, Err(Error::KeyLost { .. })));
    let read = messages(&node.groups().await.unwrap()[0]).await;
    assert_eq!(bodies(&read), [hex(TEXTS[0])], "the identity alone opens no more");
    node.close().await;

    fs::copy(fixture.join("folder/keys"), dir.path().join("keys")).unwrap();
    let node = open(dir.path()).await;
    let verified = node.verify().await.unwrap();
    assert_eq!((verified.device_keys, verified.keys_rewritten), (1, false));
    assert_eq!(expected, describe(&node.groups().await.unwrap()[0]).await);
    node.close().await;

    let bundle = fs::read(fixture.join("group.bundle")).unwrap();
    let (outcome, read) = bundles::open(bundle.clone(), [ALICE; 32]).await;
    assert_eq!((&outcome["state"], &read), (&expected["state"], &expected["messages"]));
    let (_, read) = bundles::open(bundle, [CAROL; 32]).await;
    assert_eq!(bodies(&read), [hex(TEXTS[0]), hex(TEXTS[1])], "Carol has been excluded");
}

fn bodies(messages: &Value) -> Vec<String> {
    list(messages).iter().filter_map(|it| Some(it["body"].as_str()?.into())).collect()
}

async fn open(dir: &Path) -> Node {
    Node::builder(dir).watcher(false).open().await.unwrap()
}

async fn describe(group: &Group) -> Value {
    json!({"state": state(group).await, "messages": messages(group).await})
}

async fn make(fixture: &Path) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("identity"), format!("{}\n", *identity(OWNER).expose_text()))
        .unwrap();
    let node = open(home.path()).await;
    let group = node.create_group("orchestra").await.unwrap();
    group.add((1..=36).filter(|&who| who != OWNER).map(id)).await.unwrap();
    group.publish(TEXTS[0]).await.unwrap();
    group.heal().await.unwrap();
    group.publish(TEXTS[1]).await.unwrap();
    group.exclude([id(CAROL)]).await.unwrap();
    group.publish(TEXTS[2]).await.unwrap();
    let (bundle, _) = group.export(Vec::new(), ExportOptions::new()).await.unwrap();
    let expected = describe(&group).await;
    node.close().await;

    // A consumer that acknowledges an event while the secret is lacking leaves a record in `lost-keys`.
    let keys = fs::read(home.path().join("keys")).unwrap();
    fs::remove_file(home.path().join("keys")).unwrap();
    let node = open(home.path()).await;
    let mut events = node.events("mailer").await.unwrap();
    events.next_ready().await.unwrap().unwrap();
    events.ack(events.cursor()).await.unwrap();
    node.close().await;

    fs::create_dir_all(fixture.join("folder")).unwrap();
    copy_folder(home.path(), &fixture.join("folder"));
    fs::write(fixture.join("folder/keys"), keys).unwrap();
    fs::write(fixture.join("group.bundle"), bundle).unwrap();
    write_json(&fixture.join("expected.json"), &expected);
}
