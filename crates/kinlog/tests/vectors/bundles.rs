//! `bundles.json`: whole bundles, each imported into real nodes.

use std::collections::BTreeMap;
use std::io::Cursor;

use kinlog::{
    BundleError, Error, Format, Group, Identity, IdentityId, MessageId, Node, Role, Unreadable,
};
use serde_json::{Value, json};

use crate::device::STRANGER;
use crate::files::{array, bytes, hex, list, load, millis};
use crate::stories;

/// The state that can be derived from a group's entries without any key.
pub(crate) async fn state(group: &Group) -> Value {
    let mut entries = group.entries();
    let mut void = Vec::new();
    let mut roster = Vec::new();
    while let Some(page) = entries.next_page().await.unwrap() {
        void.extend(page.iter().filter(|entry| entry.void).map(|entry| hex(entry.id.as_bytes())));
    }
    void.sort();
    let status = group.status().await.unwrap();
    for member in group.roster().await.unwrap() {
        let role = match member.role {
            Role::Admin => "admin",
            Role::Member => "member",
            Role::Reader => "reader",
            _ => "former",
        };
        let mut line = json!({"identity": hex(member.id.as_bytes()), "role": role});
        if status.format >= Format::V2 {
            line["person"] = hex(member.person.as_bytes()).into();
        }
        roster.push(line);
    }
    json!({
        "group": hex(group.id().as_bytes()),
        "name": status.name,
        "roster": roster,
        "void": void,
        "preferred": status.epoch.map(|epoch| hex(epoch.as_bytes())),
        "settled": status.settled,
        "upgrade_needed": status.upgrade_needed,
        "digest": hex(status.digest),
    })
}

/// The visible messages, in order, each with its body or the reason why it cannot be read.
pub(crate) async fn messages(group: &Group) -> Value {
    let mut pages = group.messages();
    let has_people = group.status().await.unwrap().format >= Format::V2;
    let mut found = BTreeMap::new();
    let describe = |id: MessageId, author: IdentityId, key: &str, value: &str| json!({"id": hex(id.as_bytes()), "author": hex(author.as_bytes()), key: value});
    while let Some(page) = pages.next_page().await.unwrap() {
        for one in page.messages {
            let mut message = describe(one.id, one.author, "body", &hex(&one.body));
            if has_people {
                message["person"] = hex(one.person.as_bytes()).into();
                message["as_admin"] = one.as_admin.into();
            }
            if let Some(topic) = one.topic {
                message["topic"] = topic.into();
            }
            if let Some(expires) = one.expires {
                message["expires"] = millis(expires).into();
            }
            found.insert(one.id, message);
        }
        for one in page.unreadable {
            let reason = match one.reason {
                Unreadable::KeyPending => "key-pending",
                Unreadable::NotEntitled => "not-entitled",
                Unreadable::Garbled => "garbled",
                Unreadable::Missing => "missing",
                _ => "unknown-kind",
            };
            found.insert(one.id, describe(one.id, one.author, "unreadable", reason));
        }
    }
    found.into_values().collect()
}

/// Imports a bundle into a new node, and returns the outcome and the messages that the node reads.
pub(crate) async fn open(bundle: Vec<u8>, seed: [u8; 32]) -> (Value, Value) {
    open_with_keys(bundle, seed, &[]).await
}

/// The same, in a folder whose file `keys` has these bytes, if there are any.
pub(crate) async fn open_with_keys(bundle: Vec<u8>, seed: [u8; 32], keys: &[u8]) -> (Value, Value) {
    let dir = tempfile::tempdir().unwrap();
    if !keys.is_empty() {
        std::fs::write(dir.path().join("keys"), keys).unwrap();
    }
    let builder = Node::builder(dir.path()).identity(Identity::from_seed(seed)).watcher(false);
    let node = builder.open().await.unwrap();
    let refused = |outcome| (json!({"outcome": outcome}), Value::Null);
    let found = match node.import(Cursor::new(bundle)).await {
        Ok(imported) => {
            assert_eq!(imported.turned_away, 0, "a vector must not depend on admitting");
            let group = node.group(imported.group).await.unwrap();
            let malformed = imported.malformed;
            let state = state(&group).await;
            let outcome = json!({"outcome": "sound", "malformed": malformed, "state": state});
            (outcome, messages(&group).await)
        }
        Err(Error::Bundle(BundleError::NotABundle)) => refused("not-a-bundle"),
        Err(Error::Bundle(BundleError::NewerFormat(_))) => refused("newer-format"),
        Err(Error::Bundle(BundleError::Damaged(_))) => refused("damaged"),
        Err(other) => panic!("{other}"),
    };
    node.close().await;
    found
}

async fn generate() -> Value {
    let mut cases = Vec::new();
    for (name, bundle, who) in stories::sound() {
        let expect = open(bundle.clone(), [STRANGER; 32]).await.0;
        let mut readers = Vec::new();
        for seed in who.iter().map(|&who| [who; 32]) {
            readers
                .push(json!({"seed": hex(seed), "messages": open(bundle.clone(), seed).await.1}));
        }
        cases.push(
            json!({"name": name, "bundle": hex(bundle), "expect": expect, "readers": readers}),
        );
    }
    for (name, outcome, bundle) in stories::damaged() {
        let expect = json!({"outcome": outcome});
        cases.push(json!({"name": name, "bundle": hex(bundle), "expect": expect, "readers": []}));
    }
    json!({"cases": cases})
}

#[tokio::test]
async fn each_bundle_has_its_outcome() {
    for case in list(&load("bundles", generate).await["cases"]) {
        let name = &case["name"];
        let bundle = bytes(&case["bundle"]);
        assert_eq!(case["expect"], open(bundle.clone(), [STRANGER; 32]).await.0, "{name}");
        for reader in case["readers"].as_array().unwrap() {
            let (outcome, messages) = open(bundle.clone(), array(&reader["seed"])).await;
            assert_eq!((&case["expect"], &reader["messages"]), (&outcome, &messages), "{name}");
        }
    }
}
