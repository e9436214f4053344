//! Transports that an application adds: how they are chosen, checked and closed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kinlog::{
    Address, BoxFuture, Builder, Error, Identity, IdentityId, InviteOptions, LinkError,
    LinkErrorKind, Node, Pipe, Transport,
};
use tokio::io::{AsyncReadExt, DuplexStream, duplex, split};
use tokio::sync::mpsc;

use crate::support::{device, reads};

/// A network in memory. It reports truthfully who is at a host, whoever was dialled.
#[derive(Clone, Default)]
struct Network(Arc<Mutex<HashMap<String, Listener>>>);

type Listener = (IdentityId, mpsc::UnboundedSender<Pipe>);

struct Port {
    network: Network,
    me: IdentityId,
    host: String,
    incoming: tokio::sync::Mutex<mpsc::UnboundedReceiver<Pipe>>,
}

impl Network {
    fn plug(&self, builder: Builder, host: &'static str) -> Builder {
        let network = self.clone();
        builder.transport(move |identity| {
            let (me, host) = (identity.id(), host.to_owned());
            let (sender, incoming) = mpsc::unbounded_channel();
            network.0.lock().unwrap().insert(host.clone(), (me, sender));
            std::future::ready(Ok(Port {
                network: network.clone(),
                me,
                host,
                incoming: incoming.into(),
            }))
        })
    }

    /// Returns who is at the host, and the caller's end of the stream.
    fn call(&self, from: IdentityId, host: &str) -> Option<(IdentityId, DuplexStream)> {
        let (there, listener) = self.0.lock().unwrap().get(host)?.clone();
        let (ours, theirs) = duplex(4096);
        listener.send(pipe(from, theirs)).ok()?;
        Some((there, ours))
    }

    fn is_empty(&self) -> bool {
        self.0.lock().unwrap().is_empty()
    }
}

impl Transport for Port {
    fn hosts(&self) -> Vec<String> {
        vec![self.host.clone(), "not a host\x1b[2J".to_owned()]
    }

    fn can_dial(&self, address: &Address) -> bool {
        address.host().split(':').next() == self.host.split(':').next()
    }

    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, Result<Pipe, LinkError>> {
        let nobody = || LinkError::new(Some(address.id()), LinkErrorKind::Unreachable, "nobody");
        let called = self.network.call(self.me, address.host()).ok_or_else(nobody);
        Box::pin(async { called.map(|(there, stream)| pipe(there, stream)) })
    }

    fn accept(&self) -> BoxFuture<'_, Option<Pipe>> {
        Box::pin(async { self.incoming.lock().await.recv().await })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.incoming.lock().await.close();
            self.network.0.lock().unwrap().remove(&self.host);
        })
    }
}

fn pipe(peer: IdentityId, stream: DuplexStream) -> Pipe {
    let (reader, writer) = split(stream);
    Pipe::new(peer, reader, writer)
}

async fn failure(node: &Node, peer: IdentityId, host: &str) -> LinkError {
    match node.sync(&Address::new(peer, host).unwrap()).await {
        Err(Error::Link(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn one_token_serves_peers_on_each_transport() {
    let [red, blue] = [(); 2].map(|()| Network::default());
    let ann = device(|b| {
        #[cfg(feature = "quic")]
        let b = b.listen("127.0.0.1:0");
        blue.plug(red.plug(b, "red://ann"), "blue://ann")
    });
    let ann = ann.await;
    let group = ann.node.create_group("club").await.unwrap();
    group.publish("hello").await.unwrap();
    let token = group.invite(InviteOptions::new().uses(3)).await.unwrap();
    let newcomers = [
        device(|b| red.plug(b, "red://bob")).await,
        device(|b| blue.plug(Network::default().plug(b, "green://cy"), "blue://cy")).await,
        #[cfg(feature = "quic")]
        device(|b| b).await,
    ];
    for newcomer in &newcomers {
        newcomer.node.join(&token).await.unwrap();
        reads(&newcomer.node, group.id(), &["hello"]).await;
    }
}

#[tokio::test]
#[cfg(feature = "quic")]
async fn host_and_port_goes_by_quic_even_if_an_added_transport_would_take_it() {
    let ann = device(|b| b.listen("127.0.0.1:0")).await;
    let bob = device(|b| Network::default().plug(b, "127.0.0.1:1")).await;
    assert_eq!(bob.node.sync(&ann.node.addresses()[0]).await.unwrap().peer, ann.node.id());
}

#[tokio::test]
async fn advertising_keeps_the_added_hosts_and_bad_ones_are_left_out() {
    let ann = device(|b| Network::default().plug(b, "red://ann").advertise("127.0.0.1:9")).await;
    let group = ann.node.create_group("club").await.unwrap();
    let text = group.invite(InviteOptions::new()).await.unwrap().expose();
    let token = kinlog_core::invitation::Token::from_text(&text).unwrap();
    assert_eq!(token.hosts, ["red://ann", "127.0.0.1:9"]);
}

#[tokio::test]
async fn an_address_that_nothing_dials_says_what_to_do() {
    let ann = device(|b| Network::default().plug(b, "red://ann")).await;
    for host in ["", "https://relay.invalid"] {
        let error = failure(&ann.node, Identity::generate().id(), host).await;
        assert!(error.to_string().contains("turn one on, such as iroh"), "{error}");
    }
}

#[tokio::test]
async fn a_dialled_pipe_to_anyone_else_is_refused() {
    let red = Network::default();
    let ann = device(|b| red.plug(b, "red://ann")).await;
    let _bob = device(|b| red.plug(b, "red://bob")).await;
    for (host, why) in [("red://bob", "another key"), ("red://ann", "own key")] {
        let error = failure(&ann.node, Identity::generate().id(), host).await;
        assert_eq!(error.kind(), LinkErrorKind::WrongIdentity, "{error}");
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn an_accepted_pipe_from_the_node_itself_is_sent_nothing() {
    let red = Network::default();
    let ann = device(|b| red.plug(b, "red://ann")).await;
    for (from, expected) in [(ann.node.id(), 0), (Identity::generate().id(), 1)] {
        let (_, mut stream) = red.call(from, "red://ann").unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_transport_is_closed_with_its_node_or_when_opening_fails() {
    let red = Network::default();
    let dir = tempfile::tempdir().unwrap();
    let builder = red.plug(Node::builder(&dir), "red://ann");
    let node = builder.clone().open().await.unwrap();
    assert!(!red.is_empty());
    node.close().await;
    assert!(red.is_empty());

    let failing = |_| async { Err::<Port, _>(Error::Listen("no radio".to_owned())) };
    let builder = builder.transport(failing);
    assert_eq!(builder.clone().open().await.unwrap_err().to_string(), "no radio");
    assert!(red.is_empty());
    builder.read_only(true).open().await.unwrap();
}
