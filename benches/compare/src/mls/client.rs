//! One OpenMLS client, whose calls take and give the bytes that would travel.

use ed25519_dalek::SigningKey;
use openmls::prelude::tls_codec::{Deserialize, Serialize};
use openmls::prelude::*;
use openmls_traits::signatures::{Signer, SignerError};

use crate::Result;

/// A cryptography provider, with its storage in memory.
pub(super) trait Provider: OpenMlsProvider + Default + Send + 'static {}

/// Someone who has published a key package, and is in no group yet.
pub(super) struct Client<P> {
    provider: P,
    signer: Key,
    credential: CredentialWithKey,
    pub(super) package: KeyPackage,
}

pub(super) struct Member<P> {
    client: Client<P>,
    pub(super) group: MlsGroup,
}

/// What newcomers need. Inside the welcome, the tree would be hashed once for each of them.
pub(super) struct Invitation {
    welcome: Vec<u8>,
    tree: Vec<u8>,
}

/// Keeps the expanded key, which `openmls_basic_credential` derives again for each signature.
struct Key(SigningKey);

impl<P: OpenMlsProvider + Default + Send + 'static> Provider for P {}

impl<P: Provider> Client<P> {
    pub(super) fn new(number: usize, suite: Ciphersuite) -> Result<Self> {
        let provider = P::default();
        let name = number.to_be_bytes();
        let signer = Key(SigningKey::from_bytes(blake3::hash(&name).as_bytes()));
        let credential = CredentialWithKey {
            credential: BasicCredential::new(name.to_vec()).into(),
            signature_key: signer.0.verifying_key().to_bytes().to_vec().into(),
        };
        let bundle = KeyPackage::builder().leaf_node_capabilities(capabilities(suite)).build(
            suite,
            &provider,
            &signer,
            credential.clone(),
        )?;
        Ok(Self { provider, signer, credential, package: bundle.key_package().clone() })
    }

    pub(super) fn found(self) -> Result<Member<P>> {
        let suite = self.package.ciphersuite();
        let group = MlsGroup::builder()
            .ciphersuite(suite)
            .with_capabilities(capabilities(suite))
            .with_wire_format_policy(PURE_PLAINTEXT_WIRE_FORMAT_POLICY)
            .build(&self.provider, &self.signer, self.credential.clone())?;
        Ok(Member { client: self, group })
    }

    pub(super) fn join(self, invitation: &Invitation) -> Result<Member<P>> {
        let message = MlsMessageIn::tls_deserialize_exact(&invitation.welcome)?;
        let MlsMessageBodyIn::Welcome(welcome) = message.extract() else {
            return Err("that was no welcome".into());
        };
        let tree = RatchetTreeIn::tls_deserialize_exact(&invitation.tree)?;
        let config = MlsGroupJoinConfig::builder()
            .wire_format_policy(PURE_PLAINTEXT_WIRE_FORMAT_POLICY)
            .build();
        let staged = StagedWelcome::new_from_welcome(&self.provider, &config, welcome, Some(tree))?;
        Ok(Member { group: staged.into_group(&self.provider)?, client: self })
    }
}

impl<P: Provider> Member<P> {
    /// Adds members in one commit, which sets no key in the tree.
    pub(super) fn add(&mut self, who: &[KeyPackage]) -> Result<Invitation> {
        let Client { provider, signer, .. } = &self.client;
        let (commit, welcome, _) = self.group.add_members_without_update(provider, signer, who)?;
        self.merge(&commit)?;
        let tree = self.group.export_ratchet_tree().tls_serialize_detached()?;
        Ok(Invitation { welcome: welcome.to_bytes()?, tree })
    }

    /// Sets the keys on this member's path to the root.
    pub(super) fn update(&mut self) -> Result<Vec<u8>> {
        let Client { provider, signer, .. } = &self.client;
        let bundle = self.group.self_update(provider, signer, LeafNodeParameters::default())?;
        self.merge(bundle.commit())
    }

    pub(super) fn remove(&mut self, who: LeafNodeIndex) -> Result<Vec<u8>> {
        let Client { provider, signer, .. } = &self.client;
        let (commit, ..) = self.group.remove_members(provider, signer, &[who])?;
        self.merge(&commit)
    }

    pub(super) fn send(&mut self, body: &[u8]) -> Result<Vec<u8>> {
        let Client { provider, signer, .. } = &self.client;
        Ok(self.group.create_message(provider, signer, body)?.to_bytes()?)
    }

    /// Takes a commit, or a message whose text it returns.
    pub(super) fn receive(&mut self, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let provider = &self.client.provider;
        let message = MlsMessageIn::tls_deserialize_exact(bytes)?.try_into_protocol_message()?;
        match self.group.process_message(provider, message)?.into_content() {
            ProcessedMessageContent::ApplicationMessage(text) => Ok(Some(text.into_bytes())),
            ProcessedMessageContent::StagedCommitMessage(commit) => {
                self.group.merge_staged_commit(provider, *commit)?;
                Ok(None)
            }
            _ => Err("that was neither a commit nor a message".into()),
        }
    }

    /// Whether the two have derived the same secrets for the present epoch.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        self.group.epoch_authenticator().as_slice() == other.group.epoch_authenticator().as_slice()
    }

    fn merge(&mut self, commit: &MlsMessageOut) -> Result<Vec<u8>> {
        self.group.merge_pending_commit(&self.client.provider)?;
        Ok(commit.to_bytes()?)
    }
}

impl Invitation {
    pub(super) fn bytes(&self) -> usize {
        self.welcome.len() + self.tree.len()
    }
}

impl Signer for Key {
    fn sign(&self, payload: &[u8]) -> Result<Vec<u8>, SignerError> {
        Ok(ed25519_dalek::Signer::sign(&self.0, payload).to_bytes().to_vec())
    }

    fn signature_scheme(&self) -> SignatureScheme {
        SignatureScheme::ED25519
    }
}

/// Naming only the suite in use keeps every leaf small.
fn capabilities(suite: Ciphersuite) -> Capabilities {
    Capabilities::new(None, Some(&[suite]), None, None, None)
}
