//! Identities, a standard group, and helpers that query a group.

use std::fmt::Debug;
use std::io::Cursor;

use kinlog::{
    Error, ExportOptions, Group, Identity, IdentityId, Imported, Message, Messages, Node,
    StorageErrorKind,
};

use crate::machine::Machine;

pub(crate) const ALICE: u32 = 1;
pub(crate) const BOB: u32 = 2;
pub(crate) const CAROL: u32 = 3;
pub(crate) const DAVE: u32 = 4;

pub(crate) fn identity(who: u32) -> Identity {
    let mut seed = [0; 32];
    seed[..4].copy_from_slice(&who.to_be_bytes());
    Identity::from_seed(seed)
}

pub(crate) fn id(who: u32) -> IdentityId {
    identity(who).id()
}

/// A group of this node, Bob and Carol.
pub(crate) async fn club(node: &Node) -> Group {
    let group = node.create_group("club").await.unwrap();
    group.add([id(BOB), id(CAROL)]).await.unwrap();
    group
}

/// Alice's machine, with her node and her club.
pub(crate) async fn alices_club() -> (Machine, Node, Group) {
    let machine = Machine::new(ALICE);
    let node = machine.open().await;
    let group = club(&node).await;
    (machine, node, group)
}

pub(crate) async fn only_group(node: &Node) -> Group {
    let [group] = node.groups().await.unwrap().try_into().unwrap();
    group
}

/// The group as a new node finds it, if the machine's log is cut off at `len`.
pub(crate) async fn group_at(machine: &Machine, len: usize) -> Group {
    only_group(&machine.cut_at(len).open().await).await
}

pub(crate) async fn bundle(group: &Group) -> Vec<u8> {
    group.export(Vec::new(), ExportOptions::new()).await.unwrap().0
}

pub(crate) async fn import(node: &Node, bundle: &[u8]) -> Result<Imported, Error> {
    node.import(Cursor::new(bundle.to_vec())).await
}

/// Hands a node every entry of a group, and returns its copy.
pub(crate) async fn hand(group: &Group, to: &Node) -> Group {
    import(to, &bundle(group).await).await.unwrap();
    to.group(group.id()).await.unwrap()
}

/// The group on a new node of `who`, which has been handed every entry.
pub(crate) async fn joined(group: &Group, who: u32) -> Group {
    hand(group, &Machine::new(who).open().await).await
}

pub(crate) async fn walk(mut pages: Messages) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Some(message) = pages.next().await.unwrap() {
        messages.push(message);
    }
    messages
}

/// The messages that can be read, oldest first.
pub(crate) async fn texts(group: &Group) -> Vec<String> {
    walk(group.messages()).await.into_iter().map(|m| String::from_utf8(m.body).unwrap()).collect()
}

/// The kind of each entry, membership first.
pub(crate) async fn kinds(group: &Group) -> Vec<String> {
    let mut pages = group.entries();
    let mut kinds = Vec::new();
    while let Some(page) = pages.next_page().await.unwrap() {
        kinds.extend(page.into_iter().map(|entry| entry.kind));
    }
    kinds
}

pub(crate) async fn count(group: &Group, kind: &str) -> usize {
    kinds(group).await.iter().filter(|found| *found == kind).count()
}

pub(crate) fn syncs(machine: &Machine) -> usize {
    machine.state().syncs.len()
}

pub(crate) async fn settled(group: &Group) -> bool {
    group.status().await.unwrap().settled
}

#[track_caller]
pub(crate) fn storage_error<T: Debug>(result: Result<T, Error>) -> StorageErrorKind {
    match result {
        Err(Error::Storage(error)) => error.kind(),
        other => panic!("expected a storage error, not {other:?}"),
    }
}
