//! Nodes on real folders, with sled as the index.

use std::fs;

use kinlog::{Contact, Error, Message, Node, Status, StorageErrorKind};
use tempfile::{TempDir, tempdir};

use crate::specimen::files;
use crate::support::*;

const SECRET: &str = "the treasure is under the third oak";

type Snapshot = (Status, Vec<Message>, Vec<String>, Vec<Contact>);

async fn snapshot(node: &Node) -> Snapshot {
    let group = only_group(node).await;
    let status = group.status().await.unwrap();
    let contacts = node.contacts().await.unwrap();
    (status, walk(group.messages()).await, kinds(&group).await, contacts)
}

/// A closed folder with some history, and what its node reported before it closed.
async fn used_folder() -> (TempDir, Snapshot) {
    let dir = tempdir().unwrap();
    let node = Node::open(&dir).await.unwrap();
    let group = club(&node).await;
    node.set_contact("bob", id(BOB)).await.unwrap();
    group.publish(SECRET).await.unwrap();
    group.exclude([id(CAROL)]).await.unwrap();
    group.publish_batch(["two", "three"]).await.unwrap();
    assert_eq!(texts(&group).await, [SECRET, "two", "three"]);
    let snapshot = snapshot(&node).await;
    node.close().await;
    (dir, snapshot)
}

async fn reopened(dir: &TempDir) -> Snapshot {
    snapshot(&Node::open(dir).await.unwrap()).await
}

#[tokio::test]
async fn the_state_is_the_same_after_reopening_with_or_without_the_index() {
    let (dir, before) = used_folder().await;
    assert_eq!(reopened(&dir).await, before);
    fs::remove_dir_all(dir.path().join("index")).unwrap();
    assert_eq!(reopened(&dir).await, before);
}

#[tokio::test]
async fn a_damaged_index_changes_no_answer() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0xA5),
        |bytes| bytes.iter_mut().skip(100).step_by(97).for_each(|byte| *byte ^= 4),
    ];
    let (dir, before) = used_folder().await;
    for damage in damages {
        // The largest file is the one that holds the rows.
        let index = files(&dir.path().join("index"));
        let rows = index.iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        for targets in [std::slice::from_ref(rows), &index] {
            for path in targets.iter().filter(|path| path.exists()) {
                let mut bytes = fs::read(path).unwrap();
                damage(&mut bytes);
                fs::write(path, bytes).unwrap();
            }
            assert_eq!(reopened(&dir).await, before);
        }
    }
}

#[tokio::test]
async fn an_index_that_is_ahead_of_a_restored_log_is_not_believed() {
    let (dir, before) = used_folder().await;
    let log = dir.path().join("log");
    let backup = fs::read(&log).unwrap();
    let node = Node::open(&dir).await.unwrap();
    only_group(&node).await.publish("lost with the old disk").await.unwrap();
    node.remove_contact("bob").await.unwrap();
    node.close().await;

    fs::write(&log, backup).unwrap();
    assert_eq!(reopened(&dir).await, before);
}

#[tokio::test]
async fn damage_in_the_log_is_an_error_and_the_file_is_left_alone() {
    let (dir, _) = used_folder().await;
    let log = dir.path().join("log");
    let mut bytes = fs::read(&log).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&log, &bytes).unwrap();

    let verified = async { Node::open(&dir).await?.verify().await };
    assert_eq!(storage_error(verified.await), StorageErrorKind::Damaged);
    fs::remove_dir_all(dir.path().join("index")).unwrap();
    assert_eq!(storage_error(Node::open(&dir).await), StorageErrorKind::Damaged);
    assert_eq!(fs::read(&log).unwrap(), bytes);
}

#[tokio::test]
async fn a_folder_has_one_owner_until_it_is_closed_or_dropped() {
    let dir = tempdir().unwrap();
    let first = Node::open(&dir).await.unwrap();
    let group = club(&first).await;
    assert!(matches!(Node::open(&dir).await, Err(Error::Locked { .. })));

    first.close().await;
    assert!(matches!(group.publish("late").await, Err(Error::Closed)));
    assert!(matches!(first.stopped().await, Error::Closed));
    let second = Node::open(&dir).await.unwrap();
    assert_eq!(second.id(), first.id());

    let group = only_group(&second).await;
    drop(second);
    group.publish("a group keeps its node open").await.unwrap();
    assert!(matches!(Node::open(&dir).await, Err(Error::Locked { .. })));
    drop(group);
    for round in 1..20 {
        let group = only_group(&Node::open(&dir).await.unwrap()).await;
        assert_eq!(texts(&group).await.len(), round);
        group.publish("again").await.unwrap();
    }
}

#[tokio::test]
async fn a_log_opens_only_with_the_identity_that_wrote_it() {
    let (dir, before) = used_folder().await;
    let (other, _) = used_folder().await;
    let file = dir.path().join("identity");
    let own = fs::read(&file).unwrap();
    let refused = |result| assert!(matches!(result, Err(Error::Identity(_))), "{result:?}");

    refused(Node::builder(&dir).identity(identity(DAVE)).open().await);
    fs::copy(other.path().join("identity"), &file).unwrap();
    refused(Node::open(&dir).await);
    fs::remove_dir_all(dir.path().join("index")).unwrap();
    refused(Node::open(&dir).await);
    fs::write(&file, &own[..own.len() / 2]).unwrap();
    refused(Node::open(&dir).await);
    fs::remove_file(&file).unwrap();
    refused(Node::open(&dir).await);
    assert!(!file.exists(), "a new identity was made for an old log");

    fs::write(&file, own).unwrap();
    assert_eq!(reopened(&dir).await, before);
}

#[tokio::test]
async fn an_identity_from_the_caller_is_not_written_down() {
    let dir = tempdir().unwrap();
    let open = || Node::builder(&dir).identity(identity(ALICE)).open();
    club(&open().await.unwrap()).await.publish("hello").await.unwrap();
    assert!(!dir.path().join("identity").exists());
    assert_eq!(texts(&only_group(&open().await.unwrap()).await).await, ["hello"]);
}

#[tokio::test]
async fn no_file_holds_the_text_of_a_message() {
    let (dir, _) = used_folder().await;
    let anywhere = |text: &str| {
        let holds = |bytes: Vec<u8>| bytes.windows(text.len()).any(|at| at == text.as_bytes());
        files(dir.path()).iter().any(|path| holds(fs::read(path).unwrap()))
    };
    assert!(anywhere("club"), "a group's name is not secret, so the search must find it");
    assert!(!anywhere(&SECRET[4..16]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn callers_on_many_threads_lose_and_repeat_nothing() {
    let dir = tempdir().unwrap();
    let group = club(&Node::open(&dir).await.unwrap()).await;
    let caller = |n: u32| {
        let group = group.clone();
        async move {
            group.add([id(100 + n)]).await.unwrap();
            let message = group.publish(n.to_string()).await.unwrap();
            group.exclude([id(100 + n)]).await.unwrap();
            (message, n.to_string().into_bytes())
        }
    };
    let mut sent = tokio::task::JoinSet::from_iter((0..16).map(caller)).join_all().await;
    drop(group);

    let group = only_group(&Node::builder(&dir).watcher(false).open().await.unwrap()).await;
    let mut read: Vec<_> =
        walk(group.messages()).await.into_iter().map(|m| (m.id, m.body)).collect();
    sent.sort();
    read.sort();
    assert_eq!(read, sent);
    assert!(settled(&group).await);
    assert_eq!(group.members().await.unwrap().len(), 3);
}

#[tokio::test]
async fn read_only_nodes_share_a_folder_and_change_nothing_in_it() {
    let (dir, before) = used_folder().await;
    let log = dir.path().join("log");
    fs::write(&log, [fs::read(&log).unwrap(), b"a torn write".to_vec()].concat()).unwrap();
    let contents = || {
        let files = files(dir.path()).into_iter();
        std::collections::BTreeMap::from_iter(
            files.map(|path| (path.clone(), fs::read(path).unwrap())),
        )
    };
    let untouched = contents();
    let open = || Node::builder(&dir).read_only(true).open();

    let (node, second) = (open().await.unwrap(), open().await.unwrap());
    assert!(matches!(Node::open(&dir).await, Err(Error::Locked { .. })));
    let group = only_group(&node).await;
    let refusals = [group.publish("more").await.err(), group.exclude([id(BOB)]).await.err()];
    for refusal in refusals {
        let Some(Error::Storage(error)) = refusal else { panic!("{refusal:?}") };
        assert_eq!(error.kind(), StorageErrorKind::ReadOnly);
    }
    node.verify().await.unwrap();
    assert_eq!(snapshot(&node).await, before);
    assert_eq!(node.faults().await.unwrap().len(), 0);
    tokio::join!(node.close(), second.close());
    assert!(contents() == untouched);

    let _writer = Node::open(&dir).await.unwrap();
    assert!(matches!(open().await, Err(Error::Locked { .. })));
    let missing = dir.path().join("missing");
    assert!(Node::builder(&missing).read_only(true).open().await.is_err());
    assert!(!missing.exists());
}

#[tokio::test]
async fn an_identity_can_be_loaded_before_its_node_opens() {
    let root = tempdir().unwrap();
    let builder = Node::builder(root.path().join("new"));
    let id = builder.load_identity().await.unwrap().id();
    let node = builder.clone().open().await.unwrap();
    assert_eq!(node.id(), id);
    assert!(matches!(builder.load_identity().await, Err(Error::Locked { .. })));
    node.close().await;
    assert_eq!(builder.load_identity().await.unwrap().id(), id);

    // A new identity would be of no use to the log.
    fs::remove_file(root.path().join("new/identity")).unwrap();
    assert!(matches!(builder.load_identity().await, Err(Error::Identity(_))));
}
