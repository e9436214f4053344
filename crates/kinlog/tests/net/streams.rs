//! `sync_over`, with another node at the far end, and with things that are not one.

use std::sync::Arc;

use kinlog::{Change, Error, InviteOptions, LinkError, Node, PeerState, Role};
use kinlog_core::crypto;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureAlgorithm, SignatureScheme,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use crate::support::{device, eventually, reads, texts};

/// The lowest value in the coin toss that opens a stream, which makes its sender the TLS server.
const OPENING: &[u8; 30] = b"kinlog stream\n\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// What comes before an Ed25519 key in its SubjectPublicKeyInfo.
const KEY_PREFIX: &[u8; 12] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[tokio::test]
async fn a_stream_carries_an_offer_the_history_and_an_exclusion_but_no_plain_text() {
    let ann = device(|b| b).await;
    let bob = device(|b| b).await;
    let group = ann.node.create_group("a name in the clear").await.unwrap();
    group.add([bob.node.id()]).await.unwrap();
    group.publish("one").await.unwrap();

    let mut changes = bob.node.changes().await.unwrap();
    let (near, tap_near) = duplex(4096);
    let (far, tap_far) = duplex(4096);
    let (mut from_ann, mut to_ann) = tokio::io::split(tap_near);
    let (mut from_bob, mut to_bob) = tokio::io::split(tap_far);
    tokio::spawn(async move { tokio::io::copy(&mut from_bob, &mut to_ann).await });
    let tap = tokio::spawn(async move {
        let mut seen = Vec::new();
        let mut sent = 0;
        while from_ann.read_buf(&mut seen).await.unwrap() > 0
            && to_bob.write_all(&seen[sent..]).await.is_ok()
        {
            sent = seen.len();
        }
        seen
    });
    let [_, at_bob] = [(ann.node.clone(), near), (bob.node.clone(), far)]
        .map(|(node, stream)| tokio::spawn(async move { node.sync_over(stream).await }));

    while !matches!(changes.next().await.unwrap(), Change::Offered { .. }) {}
    assert_eq!(bob.node.offers().await.unwrap()[0].name, "a name in the clear");
    assert!(bob.node.groups().await.unwrap().is_empty());
    let joined = bob.node.accept(group.id()).await.unwrap().unwrap();
    assert_eq!(texts(&joined).await, ["one"]);

    group.publish("two").await.unwrap();
    reads(&bob.node, group.id(), &["one", "two"]).await;

    group.exclude([bob.node.id()]).await.unwrap();
    eventually("told", async || joined.status().await.unwrap().role == Some(Role::Former)).await;
    ann.node.close().await;
    let synced = at_bob.await.unwrap().unwrap();
    assert_eq!((synced.peer, synced.taken), (ann.node.id(), 7));
    let seen = tap.await.unwrap();
    assert!(seen.len() > 1000 && !seen.windows(12).any(|bytes| bytes == b"in the clear"));
}

#[tokio::test]
async fn a_token_is_redeemed_over_a_stream_and_the_key_is_announced() {
    let ann = device(|b| b.advertise("127.0.0.1:1")).await;
    let bob = device(|b| b.auto_dial(false)).await;
    let group = ann.node.create_group("club").await.unwrap();
    let token = group.invite(InviteOptions::new()).await.unwrap();
    let mut changes = bob.node.changes().await.unwrap();
    let (near, far) = duplex(4096);
    for (node, stream) in [(ann.node.clone(), near), (bob.node.clone(), far)] {
        tokio::spawn(async move { node.sync_over(stream).await });
    }
    while !matches!(
        changes.next().await.unwrap(),
        Change::Connection { state: PeerState::Connected, .. }
    ) {}
    let joined = bob.node.join(&token).await.unwrap();
    bob.node.close().await;
    let mut arrivals = Vec::new();
    while let Some(change) = changes.next().await {
        if let Change::KeyArrived { group, .. } = change {
            arrivals.push(group);
        }
    }
    assert_eq!(arrivals, [joined.id()]);
}

/// Runs `sync_over` against a scripted far end, and returns why it fails. The far end stays open if
/// the script returns it.
async fn failure<T>(node: &Node, far_end: impl AsyncFnOnce(DuplexStream) -> T) -> LinkError {
    let (near, far) = duplex(1 << 16);
    match tokio::join!(node.sync_over(near), far_end(far)).0 {
        Err(Error::Link(why)) => why,
        other => panic!("expected a link error, not {other:?}"),
    }
}

#[track_caller]
fn fails_in_handshake(why: LinkError, words: &str) {
    assert!(why.peer().is_none() && why.to_string().contains(words), "{why}");
}

#[tokio::test(start_paused = true)]
async fn garbage_silence_and_a_mirror_are_errors() {
    let ann = device(|b| b).await;
    let saying = async |bytes: &[u8]| {
        failure(&ann.node, async |mut far| far.write_all(bytes).await.map(|()| far)).await
    };
    fails_in_handshake(saying(&[7; 100]).await, "not another kinlog node");
    fails_in_handshake(saying(&[&OPENING[..], &[7; 100]].concat()).await, "handshake failed");
    fails_in_handshake(saying(b"").await, "no answer");
    fails_in_handshake(saying(OPENING).await, "no answer");
    fails_in_handshake(failure(&ann.node, async |far| drop(far)).await, "handshake failed");

    let mirror = async |far| {
        let (mut from, mut to) = tokio::io::split(far);
        tokio::io::copy(&mut from, &mut to).await
    };
    fails_in_handshake(failure(&ann.node, mirror).await, "not another kinlog node");
    let itself = async |far| ann.node.sync_over(far).await;
    fails_in_handshake(failure(&ann.node, itself).await, "same identity");
    assert_eq!(ann.node.connections().await.unwrap(), []);
}

#[tokio::test]
async fn a_peer_that_presents_a_key_it_does_not_own_is_refused() {
    let ann = device(|b| b).await;
    let bob = crypto::Identity::from_seed(&[1; 32]);
    let claiming_to_be_bob = async |signer: [u8; 32]| {
        let spki = [&KEY_PREFIX[..], bob.id().as_bytes()].concat();
        let signer = Arc::new(Key(crypto::Identity::from_seed(&signer)));
        let key = Arc::new(CertifiedKey::new(vec![spki.into()], signer));
        #[allow(deprecated)]
        let mut config = ServerConfig::builder()
            .with_client_cert_verifier(Arc::new(Anyone))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        config.alpn_protocols = vec![b"kinlog".to_vec()];
        let far_end = async |mut far: DuplexStream| {
            far.write_all(OPENING).await?;
            far.read_exact(&mut [0; OPENING.len()]).await?;
            tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(far).await.map(drop)
        };
        failure(&ann.node, far_end).await
    };
    // With Bob's own secret the handshake passes, and the link fails only as the far end hangs up.
    let honest = claiming_to_be_bob([1; 32]).await;
    assert_eq!(honest.peer(), Some(bob.id()), "{honest}");
    fails_in_handshake(claiming_to_be_bob([2; 32]).await, "BadSignature");
}

#[derive(Clone, Debug)]
struct Key(crypto::Identity);

impl SigningKey for Key {
    fn choose_scheme(&self, _: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(self.clone()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ED25519
    }
}

impl Signer for Key {
    fn sign(&self, text: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        Ok(self.0.sign_handshake(text).unwrap().0.to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

#[derive(Debug)]
struct Anyone;

impl ClientCertVerifier for Anyone {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        unreachable!("kinlog speaks only TLS 1.3")
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
