//! Secrets. Each is a handle and not a value, so no language prints it, and it is zeroized when released.
//! Only a method whose name starts with `expose` copies one out.

use kinlog::{EpochId, GroupId, IdentityId, InvitationId};
use zeroize::Zeroizing;

use crate::error::{KinlogError, Result};

/// The secret key of one device.
#[derive(uniffi::Object)]
pub(crate) struct Identity(pub(crate) kinlog::Identity);

#[uniffi::export]
impl Identity {
    /// A new identity, from the system's randomness.
    #[uniffi::constructor]
    fn generate() -> Self {
        Self(kinlog::Identity::generate())
    }

    /// The identity that 32 secret, random bytes determine.
    #[uniffi::constructor]
    fn from_seed(seed: Vec<u8>) -> Result<Self> {
        let seed = Zeroizing::new(seed);
        let wrong = |_| KinlogError::invalid(format!("a seed has 32 bytes, not {}", seed.len()));
        Ok(Self(kinlog::Identity::from_seed(seed[..].try_into().map_err(wrong)?)))
    }

    /// The public id by which others add this device.
    fn id(&self) -> IdentityId {
        self.0.id()
    }

    /// The 32 secret bytes, for a keystore.
    fn expose_seed(&self) -> Vec<u8> {
        self.0.expose_seed().to_vec()
    }
}

/// The twelve words that recover an account. Have the person write them down, and keep them on no device.
#[derive(uniffi::Object)]
pub(crate) struct Phrase(pub(crate) kinlog::Phrase);

#[uniffi::export]
impl Phrase {
    /// A new phrase, from the system's randomness.
    #[uniffi::constructor]
    fn generate() -> Self {
        Self(kinlog::Phrase::generate())
    }

    /// Reads a phrase as people type it: in any case, with or without numbers and punctuation.
    #[uniffi::constructor]
    fn parse(text: String) -> Result<Self> {
        parse(text).map(Self)
    }

    /// The id of its account.
    fn account(&self) -> IdentityId {
        self.0.account()
    }

    /// The words, to show to their owner.
    fn expose_words(&self) -> Vec<String> {
        self.0.expose_words().map(String::from).collect()
    }
}

/// An invitation to one group. Whoever has it can join.
#[derive(uniffi::Object)]
pub(crate) struct Token(pub(crate) kinlog::Token);

#[uniffi::export]
impl Token {
    /// Reads what `expose` gave.
    #[uniffi::constructor]
    fn parse(text: String) -> Result<Self> {
        parse(text).map(Self)
    }

    /// The id by which it is listed and revoked.
    fn id(&self) -> InvitationId {
        self.0.id()
    }

    /// The group that it admits to.
    fn group(&self) -> GroupId {
        self.0.group()
    }

    /// The text to hand to the newcomer.
    fn expose(&self) -> String {
        self.0.expose()
    }
}

/// Links one device to an account. Whoever has it can act as the person.
#[derive(uniffi::Object)]
pub(crate) struct DeviceLinkToken(pub(crate) kinlog::DeviceLinkToken);

#[uniffi::export]
impl DeviceLinkToken {
    /// Reads what `expose` gave.
    #[uniffi::constructor]
    fn parse(text: String) -> Result<Self> {
        parse(text).map(Self)
    }

    /// The id by which its issuer can revoke it.
    fn id(&self) -> InvitationId {
        self.0.id()
    }

    /// The account that it links to.
    fn account(&self) -> IdentityId {
        self.0.account()
    }

    /// The text to show to the new device.
    fn expose(&self) -> String {
        self.0.expose()
    }
}

/// A key for an application's own data. Many members encrypt under it, so use a cipher with random nonces.
#[derive(uniffi::Object)]
pub(crate) struct Key(pub(crate) EpochId, pub(crate) kinlog::Key);

#[uniffi::export]
impl Key {
    /// The epoch to store beside the data, with which readers ask for this key.
    fn epoch(&self) -> EpochId {
        self.0
    }

    /// The 32 secret bytes.
    fn expose(&self) -> Vec<u8> {
        self.1.expose().to_vec()
    }
}

fn parse<T: std::str::FromStr<Err: ToString>>(text: String) -> Result<T> {
    Zeroizing::new(text).trim().parse().map_err(KinlogError::invalid)
}
