//! Listening and dialling.

use kinlog::{Address, Error, InviteOptions, LinkErrorKind, Node, PeerState, Retry};

use crate::support::{Device, device, eventually, reads, texts};

async fn listening(host: &str) -> (Device, Address) {
    let device = device(|builder| builder.listen(host)).await;
    let address = device.node.addresses().remove(0);
    (device, address)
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
        let (ann, address) = listening(listen).await;
        let bob = device(|b| b.auto_dial(false)).await;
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
    let (_ann, address) = listening("127.0.0.1:0").await;
    let bob = device(|b| b).await;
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

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_that_dial_each_other_at_once_end_with_one_link() {
    for _ in 0..5 {
        let (ann, at_ann) = listening("127.0.0.1:0").await;
        let (bob, at_bob) = listening("127.0.0.1:0").await;
        let group = ann.node.create_group("club").await.unwrap();
        group.add([bob.node.id()]).await.unwrap();
        let (bundle, _) = group.export(Vec::new(), Default::default()).await.unwrap();
        bob.node.import(std::io::Cursor::new(bundle)).await.unwrap();

        let (one, other) = tokio::join!(ann.node.connect(at_bob), bob.node.connect(at_ann));
        for dial in [one, other] {
            dial.unwrap().linked().await.unwrap();
        }
        group.publish("one").await.unwrap();
        reads(&bob.node, group.id(), &["one"]).await;
        let theirs = bob.node.group(group.id()).await.unwrap();
        theirs.publish("two").await.unwrap();
        reads(&ann.node, group.id(), &["one", "two"]).await;
        for node in [&ann.node, &bob.node] {
            let one_link = async || kinlog::seams::link_count(node).await.unwrap() == 1;
            eventually("one link is left", one_link).await;
        }
    }
}
