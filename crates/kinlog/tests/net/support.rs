//! Nodes on temporary folders, and ways to wait for them.

use std::time::Duration;

use kinlog::{Builder, Group, GroupId, Node};
use tempfile::TempDir;

pub(crate) struct Device {
    pub(crate) node: Node,
    #[cfg_attr(not(feature = "quic"), expect(dead_code))]
    pub(crate) dir: TempDir,
}

pub(crate) async fn device(set: impl FnOnce(Builder) -> Builder) -> Device {
    let dir = tempfile::tempdir().unwrap();
    Device { node: set(Node::builder(dir.path())).open().await.unwrap(), dir }
}

pub(crate) async fn texts(group: &Group) -> Vec<String> {
    let mut texts = Vec::new();
    let mut messages = group.messages();
    while let Some(page) = messages.next_page().await.unwrap() {
        texts.extend(page.messages.into_iter().map(|m| String::from_utf8(m.body).unwrap()));
    }
    texts
}

/// The deadline only keeps a failure from hanging.
pub(crate) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect(what);
}

pub(crate) async fn reads(node: &Node, group: GroupId, expected: &[&str]) {
    let read = async || match node.group(group).await {
        Ok(group) => texts(&group).await == expected,
        Err(kinlog::Error::UnknownGroup(_)) => false,
        Err(other) => panic!("{other}"),
    };
    eventually("the messages arrive", read).await;
}
