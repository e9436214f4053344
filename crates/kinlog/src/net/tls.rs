//! TLS 1.3 with raw public keys, in which both ends prove their identity keys. QUIC and
//! applications' own streams use the same settings.

use std::pin::Pin;
use std::sync::Arc;

use kinlog_core::IdentityId;
use kinlog_core::crypto::{PublicKey, Signature};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureAlgorithm, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::transport::{HANDSHAKE, Pipe};
use crate::types::{Identity, LinkError, LinkFailure};

const ALPN: &[u8] = b"kinlog";
/// rustls needs a name for the server. It is neither sent nor checked.
pub(super) const SERVER_NAME: &str = "kinlog";
/// Each end of a stream first sends this and 16 random bytes. The end with the greater bytes is the client.
const STREAM_MAGIC: &[u8; 14] = b"kinlog stream\n";
/// An Ed25519 SubjectPublicKeyInfo is these bytes, then the key.
const KEY_PREFIX: [u8; 12] =
    [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// An application's own stream of bytes.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Stream for S {}

/// Sessions are never resumed, so every handshake proves both keys afresh. A client that expects
/// one identity shows its own to no other.
pub(super) fn client(identity: &Identity, expected: Option<IdentityId>) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PeerCheck { expected }))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own_key(
            identity,
        ))));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.resumption = Resumption::disabled();
    config.enable_sni = false;
    config
}

pub(super) fn server(identity: &Identity) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .with_client_cert_verifier(Arc::new(PeerCheck { expected: None }))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own_key(identity))));
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config
}

/// The identity whose key was presented.
pub(super) fn identity_of(key: &CertificateDer<'_>) -> Option<IdentityId> {
    key.strip_prefix(&KEY_PREFIX)?.try_into().ok().map(IdentityId::from_bytes)
}

/// Authenticates and encrypts a stream whose two ends make the same call, each with a random `tie_break`, by
/// which they agree who is the TLS client.
pub(crate) async fn secure(
    mut stream: Pin<Box<dyn Stream>>,
    identity: &Identity,
    tie_break: [u8; 16],
) -> Result<Pipe, LinkError> {
    let handshake = async {
        let ours = [&STREAM_MAGIC[..], &tie_break].concat();
        let mut theirs = [0; STREAM_MAGIC.len() + 16];
        stream.write_all(&ours).await?;
        stream.flush().await?;
        stream.read_exact(&mut theirs).await?;
        if !theirs.starts_with(STREAM_MAGIC) || ours == theirs {
            return Err(std::io::Error::other("the other end is not another kinlog node"));
        }
        let stream: TlsStream<_> = if ours[..] > theirs[..] {
            let name = ServerName::try_from(SERVER_NAME).expect("it is a valid name");
            TlsConnector::from(Arc::new(client(identity, None))).connect(name, stream).await?.into()
        } else {
            TlsAcceptor::from(Arc::new(server(identity))).accept(stream).await?.into()
        };
        Ok(stream)
    };
    let failed = |failure| LinkError::failed(None, failure);
    let stream = timeout(HANDSHAKE, handshake)
        .await
        .map_err(|_| failed(LinkFailure::HandshakeTimeout(HANDSHAKE)))?;
    let stream = stream.map_err(|error| failed(LinkFailure::Handshake(error.to_string())))?;
    let peer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(identity_of);
    let peer = peer
        .filter(|peer| *peer != identity.id())
        .ok_or_else(|| failed(LinkFailure::SameIdentity))?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(Pipe { peer, reader: Box::new(reader), writer: Box::new(writer) })
}

/// rustls discourages ring for its lack of post-quantum key exchange. Entries are sealed with X25519
/// in any case, and ring builds in a fraction of the time.
#[allow(deprecated)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn own_key(identity: &Identity) -> Arc<CertifiedKey> {
    let public = [&KEY_PREFIX[..], identity.id().as_bytes()].concat();
    Arc::new(CertifiedKey::new(vec![public.into()], Arc::new(OwnKey(Arc::new(identity.clone())))))
}

/// Signs with the identity itself, so that its secret is never copied into another library.
#[derive(Clone, Debug)]
struct OwnKey(Arc<Identity>);

impl SigningKey for OwnKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered
            .contains(&SignatureScheme::ED25519)
            .then(|| Box::new(self.clone()) as Box<dyn Signer>)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ED25519
    }
}

impl Signer for OwnKey {
    fn sign(&self, text: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature = self.0.0.sign_handshake(text).map(|signature| signature.0.to_vec());
        signature.ok_or_else(|| rustls::Error::General("not a TLS 1.3 handshake".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

/// Accepts one identity, or any, by the same strict rules as for entries.
#[derive(Debug)]
struct PeerCheck {
    expected: Option<IdentityId>,
}

impl PeerCheck {
    fn key(&self, presented: &CertificateDer<'_>) -> Result<PublicKey, rustls::Error> {
        let id = identity_of(presented).ok_or(CertificateError::BadEncoding)?;
        if self.expected.is_some_and(|expected| expected != id) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(PublicKey::check(&id).ok_or(CertificateError::BadEncoding)?)
    }

    fn signed(
        &self,
        text: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        let signature = signed
            .signature()
            .try_into()
            .ok()
            .filter(|_| signed.scheme == SignatureScheme::ED25519);
        match self
            .key(presented)?
            .signed_text(text, &Signature(signature.ok_or(CertificateError::BadSignature)?))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

type Verdict = Result<HandshakeSignatureValid, rustls::Error>;

/// The methods that rustls asks of both kinds of verifier.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verdict {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            text: &[u8],
            key: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Verdict {
            self.signed(text, key, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PeerCheck {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.key(key).map(|_| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for PeerCheck {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.key(key).map(|_| ClientCertVerified::assertion())
    }

    signature_checks!();
}
