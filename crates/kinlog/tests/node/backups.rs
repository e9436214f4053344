//! Copying a folder that is in use.

use std::fs;

use kinlog::{Error, Node, StorageErrorKind};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_busy_node_has_all_that_was_acknowledged() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("node");
    let node = Node::open(&dir).await.unwrap();
    let group = club(&node).await;
    let busy = group.clone();
    tokio::spawn(async move { while busy.publish([0; 5000]).await.is_ok() {} });
    for round in 0..3 {
        let acknowledged = group.publish("kept").await.unwrap();
        let to = scratch.path().join(round.to_string());
        assert!(Node::builder(&dir).backup(&to).await.unwrap().identity);
        let copy = Node::builder(&to).watcher(false).open().await.unwrap();
        assert_eq!((copy.id(), copy.verify().await.unwrap().groups), (node.id(), 1));
        assert_eq!(only_group(&copy).await.message(acknowledged).await.unwrap().body, b"kept");
    }
    node.close().await;
}

#[tokio::test]
async fn a_backup_replaces_no_node_and_passes_no_damage_on() {
    let scratch = tempfile::tempdir().unwrap();
    let [dir, other, copy] = ["node", "other", "copy"].map(|name| scratch.path().join(name));
    club(&Node::builder(&dir).identity(identity(ALICE)).open().await.unwrap()).await;
    let others = Node::open(&other).await.unwrap().id();
    for taken in [&dir, &other, &dir.join("index/copy"), scratch.path()] {
        let refusal = Node::builder(&dir).backup(taken).await.unwrap_err();
        assert!(refusal.to_string().contains("new or empty folder"), "{refusal}");
    }
    assert_eq!(Node::open(&other).await.unwrap().id(), others);

    for secret in [b"junk".to_vec(), fs::read(other.join("identity")).unwrap()] {
        fs::write(dir.join("identity"), secret).unwrap();
        assert!(matches!(Node::builder(&dir).backup(&copy).await, Err(Error::Identity(_))));
    }
    fs::remove_file(dir.join("identity")).unwrap();

    let mut log = fs::read(dir.join("log")).unwrap();
    log[400] ^= 1;
    fs::write(dir.join("log"), &log).unwrap();
    assert_eq!(storage_error(Node::builder(&dir).backup(&copy).await), StorageErrorKind::Damaged);
    log[400] ^= 1;
    fs::write(dir.join("log"), &log).unwrap();
    let backed_up = Node::builder(&dir).backup(&copy).await.unwrap();
    assert_eq!((backed_up.identity, fs::read(copy.join("log")).unwrap()), (false, log));
}
