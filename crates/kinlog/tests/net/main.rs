//! Nodes on real folders, over QUIC on loopback and over in-memory streams.
#![cfg(feature = "quic")]

use std::time::Duration;

use kinlog::{
    Address, Builder, Change, Error, Group, GroupId, InviteOptions, LinkErrorKind, Node, PeerState,
    Retry, Role,
};
use tempfile::TempDir;

struct Device {
    node: Node,
    dir: TempDir,
}

async fn device(set: impl FnOnce(Builder) -> Builder) -> Device {
    let dir = tempfile::tempdir().unwrap();
    Device { node: set(Node::builder(dir.path())).open().await.unwrap(), dir }
}

async fn listening(host: &str) -> (Device, Address) {
    let device = device(|builder| builder.listen(host)).await;
    let address = device.node.addresses().remove(0);
    (device, address)
}

async fn texts(group: &Group) -> Vec<String> {
    let (mut texts, mut messages) = (Vec::new(), group.messages());
    while let Some(page) = messages.next_page().await.unwrap() {
        texts.extend(page.messages.into_iter().map(|m| String::from_utf8(m.body).unwrap()));
    }
    texts
}

/// The deadline only keeps a failure from hanging.
async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect(what);
}

async fn reads(node: &Node, group: GroupId, expected: &[&str]) {
    let read = async || match node.group(group).await {
        Ok(group) => texts(&group).await == expected,
        Err(_) => false,
    };
    eventually("the messages arrive", read).await;
}

#[tokio::test]
async fn a_token_admits_over_ipv4_ipv6_and_a_host_name() {
    for (listen, name) in
        [("127.0.0.1:0", None), ("[::1]:0", None), ("localhost:0", Some("localhost"))]
    {
        if std::net::UdpSocket::bind(listen).is_err() {
            eprintln!("skipped: this machine cannot listen on {listen}");
            continue;
        }
        let ((ann, address), bob) = (listening(listen).await, device(|b| b.redial(false)).await);
        let group = ann.node.create_group("club").await.unwrap();
        group.publish("before").await.unwrap();
        let token = group.invite(InviteOptions::new()).await.unwrap().expose();
        let joined = bob.node.join(&token.parse().unwrap()).await.unwrap();
        assert_eq!(texts(&joined).await, ["before"]);

        joined.publish("after").await.unwrap();
        let (host, port) = address.host().rsplit_once(':').unwrap();
        let address =
            Address::new(address.id(), format!("{}:{port}", name.unwrap_or(host))).unwrap();
        bob.node.sync(&address).await.unwrap();
        assert_eq!(texts(&group).await, ["before", "after"]);
    }
}

#[tokio::test]
async fn another_identity_at_the_address_is_refused_and_a_bounded_dial_says_so() {
    let ((_ann, address), bob) = (listening("127.0.0.1:0").await, device(|b| b).await);
    let impostor = Address::new(kinlog::Identity::generate().id(), address.host()).unwrap();
    let dial = bob.node.connect_with(impostor, Retry::at_most(2)).await.unwrap();
    let Err(Error::Link(why)) = dial.linked().await else { panic!("linked to an impostor") };
    assert_eq!((why.kind(), why.attempts()), (LinkErrorKind::WrongIdentity, 2));
    assert_eq!(bob.node.connections().await.unwrap()[0].state, PeerState::Refused);
    assert_eq!(bob.node.remembered().await.unwrap(), []);
}

#[tokio::test]
async fn a_closed_node_frees_its_port_and_is_dialled_again() {
    let (ann, address) = listening("127.0.0.1:0").await;
    let bob = device(|b| b.accept_from([address.id()]).peer(address.clone())).await;
    let group = ann.node.create_group("club").await.unwrap();
    group.add([bob.node.id()]).await.unwrap();
    group.publish("one").await.unwrap();
    reads(&bob.node, group.id(), &["one"]).await;

    ann.node.close().await;
    let again = Node::builder(ann.dir.path()).listen(address.host()).open().await.unwrap();
    again.group(group.id()).await.unwrap().publish("two").await.unwrap();
    reads(&bob.node, group.id(), &["one", "two"]).await;
}

#[tokio::test]
async fn a_stream_carries_an_offer_the_history_and_an_exclusion_but_no_plain_text() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (ann, bob) = (device(|b| b).await, device(|b| b).await);
    let group = ann.node.create_group("a name in the clear").await.unwrap();
    group.add([bob.node.id()]).await.unwrap();
    group.publish("one").await.unwrap();

    let mut changes = bob.node.changes().await.unwrap();
    let ((near, tap_near), (far, tap_far)) = (tokio::io::duplex(4096), tokio::io::duplex(4096));
    let ((mut from_ann, mut to_ann), (mut from_bob, mut to_bob)) =
        (tokio::io::split(tap_near), tokio::io::split(tap_far));
    tokio::spawn(async move { tokio::io::copy(&mut from_bob, &mut to_ann).await });
    let tap = tokio::spawn(async move {
        let (mut seen, mut sent) = (Vec::new(), 0);
        while from_ann.read_buf(&mut seen).await.unwrap() > 0
            && to_bob.write_all(&seen[sent..]).await.is_ok()
        {
            sent = seen.len();
        }
        seen
    });
    let [_, at_bob] = [(ann.node.clone(), near), (bob.node.clone(), far)]
        .map(|(node, stream)| tokio::spawn(async move { node.sync_over(stream).await }));

    while !matches!(changes.next().await.unwrap(), Change::Invited { .. }) {}
    assert_eq!(bob.node.invites().await.unwrap()[0].name, "a name in the clear");
    assert!(bob.node.groups().await.unwrap().is_empty());
    let joined = bob.node.accept(group.id()).await.unwrap().unwrap();
    assert_eq!(texts(&joined).await, ["one"]);

    group.exclude([bob.node.id()]).await.unwrap();
    eventually("told", async || joined.status().await.unwrap().role == Some(Role::Former)).await;
    ann.node.close().await;
    assert_eq!(at_bob.await.unwrap().unwrap(), ann.node.id());
    let seen = tap.await.unwrap();
    assert!(seen.len() > 1000 && !seen.windows(12).any(|bytes| bytes == b"in the clear"));
}
