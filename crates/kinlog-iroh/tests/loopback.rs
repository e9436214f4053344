//! Nodes on real iroh endpoints, which are bound to loopback and have no relay.

use std::net::UdpSocket;
use std::time::Duration;

use kinlog::{Address, Error, Identity, IdentityId, InviteOptions, LinkError, LinkErrorKind, Node};
use kinlog_iroh::iroh::address_lookup::MemoryLookup;
use kinlog_iroh::iroh::endpoint::Connection;
use kinlog_iroh::iroh::protocol::{AcceptError, ProtocolHandler, Router};
use kinlog_iroh::iroh::{Endpoint, EndpointAddr, EndpointId};
use kinlog_iroh::{ALPN, Iroh, Options, endpoint_addr, identity_id, secret_key};
use tempfile::{TempDir, tempdir};

const GREETER: &[u8] = b"greeter";

/// An application's own protocol.
#[derive(Debug)]
struct Greeter;

impl ProtocolHandler for Greeter {
    async fn accept(&self, connection: Connection) -> Result<(), AcceptError> {
        let mut stream = connection.open_uni().await?;
        stream.write_all(b"hello").await.map_err(AcceptError::from_err)?;
        stream.finish()?;
        connection.closed().await;
        Ok(())
    }
}

fn loopback() -> Options {
    Options::new().bind("127.0.0.1:0".parse().unwrap())
}

async fn endpoint(identity: &Identity) -> Endpoint {
    loopback().endpoint_builder(identity).bind().await.unwrap()
}

async fn open(iroh: &Iroh, identity: &Identity) -> Result<(Node, TempDir), Error> {
    let dir = tempdir().unwrap();
    Ok((iroh.attach(Node::builder(&dir).identity(identity.clone())).open().await?, dir))
}

/// A node with an endpoint of its own, and with its key in its folder.
async fn own(options: Options) -> (Node, TempDir) {
    let dir = tempdir().unwrap();
    (Iroh::new(options).attach(Node::builder(&dir)).open().await.unwrap(), dir)
}

async fn joins(inviter: &Node, newcomer: &Node) {
    let group = inviter.create_group("club").await.unwrap();
    let body = vec![7; 300_000];
    let message = group.publish(&body).await.unwrap();
    let joined = newcomer.join(&group.invite(InviteOptions::new()).await.unwrap()).await.unwrap();
    assert_eq!(joined.message(message).await.unwrap().body, body);
}

async fn greets(endpoint: &Endpoint) {
    let caller = self::endpoint(&Identity::generate()).await;
    let connection = caller.connect(endpoint.addr(), GREETER).await.unwrap();
    assert_eq!(connection.accept_uni().await.unwrap().read_to_end(5).await.unwrap(), b"hello");
    caller.close().await;
}

async fn failure(node: &Node, peer: IdentityId, host: &str) -> LinkError {
    match node.sync(&Address::new(peer, host).unwrap()).await {
        Err(Error::Link(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// The deadline only keeps a failure from hanging.
async fn in_the_end<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.unwrap()
}

#[test]
fn a_kinlog_id_is_the_iroh_id() {
    let identity = Identity::generate();
    assert_eq!(secret_key(&identity).public().as_bytes(), identity.id().as_bytes());
    assert_eq!(identity_id(secret_key(&identity).public()), identity.id());
}

#[test]
fn only_a_peers_own_iroh_addresses_say_where_its_endpoint_is() {
    let (identity, other) = (Identity::generate(), Identity::generate().id());
    let hosts = ["iroh://127.0.0.1:1", "https://relay.example", "127.0.0.1:2", "tcp://a:3", ""];
    let mut addresses = Vec::from(hosts.map(|host| Address::new(identity.id(), host).unwrap()));
    addresses.push(Address::new(other, "iroh://127.0.0.1:4").unwrap());
    let expected = EndpointAddr::new(secret_key(&identity).public())
        .with_ip_addr("127.0.0.1:1".parse().unwrap())
        .with_relay_url("https://relay.example".parse().unwrap());
    assert_eq!(endpoint_addr(identity.id(), &addresses), Some(expected));
}

#[tokio::test]
async fn a_token_carries_an_iroh_address_and_closing_frees_the_port() {
    let (ann, _dir) = own(loopback()).await;
    let (bob, _dir) = own(loopback()).await;
    joins(&ann, &bob).await;
    let port = ann.addresses()[0].host().strip_prefix("iroh://").unwrap().to_owned();
    assert!(UdpSocket::bind(&port).is_err());
    ann.close().await;
    let freed = async {
        while UdpSocket::bind(&port).is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    in_the_end(freed).await;
}

#[tokio::test]
async fn a_node_that_only_dials_binds_nothing_until_it_does() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let options = Options::new().bind(taken.local_addr().unwrap());
    let error = open(&Iroh::new(options.clone()), &Identity::generate()).await.unwrap_err();
    assert!(matches!(&error, Error::Listen(why) if why.contains("cannot start iroh")), "{error}");

    let (ann, _dir) = own(loopback()).await;
    let (bob, _dir) = own(options.dial_only(true)).await;
    let error = failure(&bob, ann.id(), ann.addresses()[0].host()).await;
    assert!(error.to_string().contains("cannot start iroh"), "{error}");
    drop(taken);
    joins(&ann, &bob).await;
    assert_eq!(bob.addresses(), []);
}

#[tokio::test]
async fn an_id_alone_is_found_by_the_endpoints_lookup() {
    let [ann_key, bob_key] = [(); 2].map(|()| Identity::generate());
    let ann_endpoint = endpoint(&ann_key).await;
    let iroh = Iroh::shared(ann_endpoint.clone());
    let _router = Router::builder(ann_endpoint.clone()).accept(ALPN, iroh.clone()).spawn();
    let (ann, _dir) = open(&iroh, &ann_key).await.unwrap();

    let lookup = MemoryLookup::new();
    let builder = loopback().endpoint_builder(&bob_key).address_lookup(lookup.clone());
    let (bob, _dir) = open(&Iroh::shared(builder.bind().await.unwrap()), &bob_key).await.unwrap();
    assert!(bob.addresses().contains(&bob.id().to_string().parse().unwrap()));
    let error = failure(&bob, ann.id(), "").await;
    assert!(error.to_string().contains("name its relay"), "{error}");
    lookup.add_endpoint_info(ann_endpoint.addr());
    assert_eq!(bob.sync(&ann.id().to_string().parse().unwrap()).await.unwrap().peer, ann.id());
}

#[tokio::test]
async fn a_routers_endpoint_outlives_its_nodes() {
    let identity = Identity::generate();
    let endpoint = endpoint(&identity).await;
    let iroh = Iroh::shared(endpoint.clone());
    let router = Router::builder(endpoint.clone()).accept(ALPN, iroh.clone());
    let _router = router.accept(GREETER, Greeter).spawn();
    for _ in 0..2 {
        let (bob, _dir) = own(loopback().dial_only(true)).await;
        let (ann, _dir) = open(&iroh, &identity).await.unwrap();
        let second = open(&iroh, &identity).await.unwrap_err();
        assert!(second.to_string().contains("another node is open"), "{second}");
        joins(&ann, &bob).await;
        greets(&endpoint).await;

        let address = ann.addresses().remove(0);
        ann.close().await;
        greets(&endpoint).await;
        let (late, _dir) = own(loopback()).await;
        failure(&late, address.id(), address.host()).await;
    }
}

#[tokio::test]
async fn an_applications_own_loop_hands_connections_over() {
    let identity = Identity::generate();
    let endpoint = endpoint(&identity).await;
    endpoint.set_alpns(vec![GREETER.to_vec(), ALPN.to_vec()]);
    let iroh = Iroh::shared(endpoint.clone());
    let (ann, _dir) = open(&iroh, &identity).await.unwrap();
    let listener = endpoint.clone();
    tokio::spawn(async move {
        while let Some(incoming) = listener.accept().await {
            let iroh = iroh.clone();
            tokio::spawn(async move {
                match incoming.await? {
                    connection if connection.alpn() == ALPN => iroh.accept(connection).await,
                    connection => Greeter.accept(connection).await,
                }
            });
        }
    });
    let (bob, _dir) = own(loopback()).await;
    joins(&ann, &bob).await;
    greets(&endpoint).await;

    // Closing the node ends its connections, although the endpoint stays.
    let caller = self::endpoint(&Identity::generate()).await;
    let connection = caller.connect(endpoint.addr(), ALPN).await.unwrap();
    let (mut writer, mut reader) = connection.open_bi().await.unwrap();
    writer.write_all(&[0]).await.unwrap();
    reader.read_exact(&mut [0]).await.unwrap();
    ann.close().await;
    in_the_end(connection.closed()).await;
    greets(&endpoint).await;
}

#[tokio::test]
async fn an_endpoint_with_another_key_or_a_closed_one_is_refused() {
    let [ours, other] = [(); 2].map(|()| Identity::generate());
    let endpoint = endpoint(&other).await;
    let iroh = Iroh::shared(endpoint.clone());
    let error = open(&iroh, &ours).await.unwrap_err().to_string();
    assert!([&ours, &other].iter().all(|key| error.contains(&key.id().to_string())), "{error}");
    assert!(!endpoint.is_closed());
    endpoint.close().await;
    assert!(open(&iroh, &other).await.unwrap_err().to_string().contains("is closed"));
}

#[tokio::test]
async fn failures_name_their_cause() {
    let (ann, _dir) = own(loopback()).await;
    let (bob, _dir) = own(loopback()).await;
    let stranger = Identity::generate();
    let error = failure(&bob, stranger.id(), ann.addresses()[0].host()).await;
    assert_eq!(error.kind(), LinkErrorKind::WrongIdentity, "{error}");

    let other = Identity::generate();
    let router = Router::builder(endpoint(&other).await).accept(GREETER, Greeter).spawn();
    let other_host = format!("iroh://{}", router.endpoint().bound_sockets()[0]);
    let mut ids = (0..=255).map(|byte| IdentityId::from_bytes([byte; 32]));
    let no_key = ids.find(|id| EndpointId::from_bytes(id.as_bytes()).is_err()).unwrap();
    for (peer, host, why) in [
        (other.id(), other_host.as_str(), "does not accept kinlog"),
        (no_key, other_host.as_str(), "not a public key"),
        (ann.id(), "iroh://nowhere", "IP:PORT"),
        (ann.id(), "https://[", "a relay's URL is"),
        (Identity::generate().id(), "", "name its relay"),
    ] {
        let error = failure(&bob, peer, host).await;
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn a_caller_that_opens_no_stream_or_sends_junk_is_dropped() {
    let (ann, _dir) = own(loopback()).await;
    let host = ann.addresses()[0].host().strip_prefix("iroh://").unwrap().parse().unwrap();
    let to =
        EndpointAddr::new(EndpointId::from_bytes(ann.id().as_bytes()).unwrap()).with_ip_addr(host);
    let caller = endpoint(&Identity::generate()).await;
    let silent = caller.connect(to.clone(), ALPN).await.unwrap();
    let noisy = caller.connect(to, ALPN).await.unwrap();
    let (mut writer, _reader) = noisy.open_bi().await.unwrap();
    writer.write_all(&[0xff; 1000]).await.unwrap();

    let (bob, _dir) = own(loopback()).await;
    joins(&ann, &bob).await;
    in_the_end(async { tokio::join!(silent.closed(), noisy.closed()) }).await;
}

#[test]
fn bad_relays_and_certificates_are_refused() {
    for url in ["", "relay.example", "ftp://relay.example", "https://me:secret@relay.example"] {
        let error = Options::new().relay(url).unwrap_err();
        assert!(!error.to_string().contains("secret"), "{error}");
    }
    let junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for pem in ["", "text", junk, &junk[..35]] {
        assert!(Options::new().relay_ca(pem.as_bytes()).is_err(), "{pem}");
    }
}
