//! Epoch keys: how they are sealed for a recipient, wrapped by a later epoch, and used for
//! messages.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, AeadInOut, KeyInit, Payload};
use orion::hazardous::aead::xchacha20poly1305 as key_cipher;
use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::Identity;
use crate::id::{EntryId, EpochId, GroupId, IdentityId};

const COMMITMENT: &str = "kinlog 1 key commitment";
const PAIRWISE: &str = "kinlog 1 pairwise wrapping";
const EPOCH_WRAPPING: &str = "kinlog 1 link wrapping";
const MESSAGES: &str = "kinlog 1 message key";
const TOPICS: &str = "kinlog 2 topic key";
const APPLICATION: &str = "kinlog 1 application key";
const KEY_FILE: &str = "kinlog 2 key file";

/// The only type of encrypted key so far: XChaCha20-Poly1305 under a [`Wrapping`].
const ENCRYPTED_KEY_TYPE: u8 = 1;
const TAG_BYTES: usize = 16;
/// The key and a tag.
const ENCRYPTED_KEY_BYTES: usize = 32 + TAG_BYTES;

/// The secret of one epoch. It is zeroized when dropped, and never printed.
#[derive(Clone)]
pub struct EpochKey {
    secret: Box<Zeroizing<[u8; 32]>>,
    /// The cipher for messages. Deriving it is much of the cost of a short message, so it is
    /// cached.
    for_messages: OnceLock<Box<(EpochId, XChaCha20Poly1305)>>,
}

/// A hash that only one key matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Commitment(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// 24 random bytes. A nonce is never derived from a sequence number, because a forked log repeats
/// those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nonce(#[serde(with = "serde_bytes")] pub [u8; 24]);

/// An encrypted secret, such as an epoch's key: its type, then its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptedKey(pub u8, #[serde(with = "serde_bytes")] pub Vec<u8>);

/// A derived key that encrypts one secret, such as an epoch's key for one recipient or under one later epoch.
///
/// The cipher is the same as for messages, but comes from another crate. The crate for messages
/// takes three times as long to set up its vector instructions as this one takes to encrypt a key.
pub struct Wrapping(key_cipher::SecretKey);

impl EpochKey {
    /// A fresh key.
    pub fn random(rng: &mut dyn CryptoRng) -> Self {
        let mut key = Self::new(Box::default());
        rng.fill_bytes(&mut key.secret[..]);
        key
    }

    /// Binds the key to the place of the `epoch-init` that starts it.
    pub fn commit(&self, group: GroupId, author: IdentityId, prev: Option<EntryId>) -> Commitment {
        let prev = prev.as_ref().map_or(&[0; 32], EntryId::as_bytes);
        Commitment(*derive(COMMITMENT, &[&self.secret, group.as_bytes(), author.as_bytes(), prev]))
    }

    /// The key that wraps an older epoch's key under this one.
    pub fn wrapping_for(&self, group: GroupId, older: EpochId) -> Wrapping {
        Wrapping(
            (*derive(EPOCH_WRAPPING, &[&self.secret, group.as_bytes(), older.as_bytes()])).into(),
        )
    }

    /// The key that encrypts the topic of a message entry, under that entry's nonce.
    pub fn wrapping_for_topics(&self, epoch: EpochId) -> Wrapping {
        Wrapping((*derive(TOPICS, &[&self.secret, epoch.as_bytes()])).into())
    }

    /// Derives a key for an application's own use. It reveals nothing about this key, or about the
    /// key for another label.
    pub fn for_label(&self, epoch: EpochId, label: &[u8]) -> Zeroizing<[u8; 32]> {
        derive(APPLICATION, &[&self.secret, epoch.as_bytes(), blake3::hash(label).as_bytes()])
    }

    /// Encrypts a batch of messages. The result is 16 bytes longer than `plain`.
    pub fn encrypt(
        &self,
        epoch: EpochId,
        nonce: &Nonce,
        header: &[u8],
        mut plain: Vec<u8>,
    ) -> Vec<u8> {
        self.message_cipher(epoch)
            .encrypt_in_place(&nonce.0.into(), header, &mut plain)
            .expect("an entry is far below the cipher's limit");
        plain
    }

    /// Reverses [`EpochKey::encrypt`]. Returns `None` if any input differs from what was encrypted.
    pub fn decrypt(
        &self,
        epoch: EpochId,
        nonce: &Nonce,
        header: &[u8],
        encrypted: &[u8],
    ) -> Option<Vec<u8>> {
        self.message_cipher(epoch)
            .decrypt(&nonce.0.into(), Payload { msg: encrypted, aad: header })
            .ok()
    }

    /// The key with these bytes.
    pub fn from_secret(secret: &[u8; 32]) -> Self {
        Self::new(Box::new(Zeroizing::new(*secret)))
    }

    /// Its bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.secret
    }

    fn new(secret: Box<Zeroizing<[u8; 32]>>) -> Self {
        Self { secret, for_messages: OnceLock::new() }
    }

    fn message_cipher(&self, epoch: EpochId) -> Cow<'_, XChaCha20Poly1305> {
        let derive_cipher = || {
            XChaCha20Poly1305::new((&*derive(MESSAGES, &[&self.secret, epoch.as_bytes()])).into())
        };
        let (first, kept) = &**self.for_messages.get_or_init(|| Box::new((epoch, derive_cipher())));
        if *first == epoch { Cow::Borrowed(kept) } else { Cow::Owned(derive_cipher()) }
    }
}

impl fmt::Debug for EpochKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EpochKey(..)")
    }
}

impl Nonce {
    /// A fresh nonce.
    pub fn random(rng: &mut dyn CryptoRng) -> Self {
        let mut bytes = [0; 24];
        rng.fill_bytes(&mut bytes);
        Self(bytes)
    }
}

impl EncryptedKey {
    /// One of the only type so far, with these bytes.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(ENCRYPTED_KEY_TYPE, bytes.to_vec())
    }
}

impl Wrapping {
    /// The key under which an identity stores the secrets of its device keys. Each needs a nonce of its own.
    pub fn for_key_file(identity: &Identity) -> Self {
        Self((*identity.derive(KEY_FILE)).into())
    }

    pub(super) fn pairwise(
        secret: &[u8; 32],
        group: GroupId,
        binding: &[u8; 32],
        from: IdentityId,
        to: IdentityId,
    ) -> Self {
        // This computes what `derive` does, without wiping a hasher's 2 KiB, which would cost time
        // for every member. BLAKE3 copies only its input's last block, and that holds no secret
        // here.
        let parts = Zeroizing::new([
            *secret,
            *group.as_bytes(),
            *binding,
            *from.as_bytes(),
            *to.as_bytes(),
        ]);
        Self(blake3::derive_key(PAIRWISE, parts.as_flattened()).into())
    }

    /// Encrypts an epoch's key.
    pub fn encrypt(&self, nonce: &Nonce, key: &EpochKey) -> EncryptedKey {
        self.encrypt_secret(nonce, &key.secret)
    }

    /// Decrypts an epoch's key. The caller must still check it against the epoch's commitment.
    pub fn decrypt(&self, nonce: &Nonce, encrypted: &EncryptedKey) -> Option<EpochKey> {
        self.decrypt_secret(nonce, encrypted).map(|secret| EpochKey::from_secret(&secret))
    }

    /// Encrypts any secret, such as a tree node's.
    pub fn encrypt_secret(&self, nonce: &Nonce, secret: &[u8; 32]) -> EncryptedKey {
        let mut encrypted = vec![0; ENCRYPTED_KEY_BYTES];
        key_cipher::XChaCha20Poly1305::seal(&self.0, &nonce.0.into(), secret, None, &mut encrypted)
            .expect("there is room for the key and the tag");
        EncryptedKey(ENCRYPTED_KEY_TYPE, encrypted)
    }

    /// Reverses [`Wrapping::encrypt_secret`].
    pub fn decrypt_secret(
        &self,
        nonce: &Nonce,
        encrypted: &EncryptedKey,
    ) -> Option<Zeroizing<[u8; 32]>> {
        if encrypted.0 != ENCRYPTED_KEY_TYPE || encrypted.1.len() != ENCRYPTED_KEY_BYTES {
            return None;
        }
        let mut secret = Zeroizing::new([0; 32]);
        let nonce = nonce.0.into();
        key_cipher::XChaCha20Poly1305::open(&self.0, &nonce, &encrypted.1, None, &mut *secret)
            .ok()?;
        Some(secret)
    }

    /// Encrypts a record that has a secret in it. The result is 16 bytes longer.
    pub fn encrypt_bytes(&self, nonce: &Nonce, plain: &[u8]) -> Vec<u8> {
        let mut encrypted = vec![0; plain.len() + TAG_BYTES];
        key_cipher::XChaCha20Poly1305::seal(&self.0, &nonce.0.into(), plain, None, &mut encrypted)
            .expect("there is room for the record and the tag");
        encrypted
    }

    /// Reverses [`Wrapping::encrypt_bytes`].
    pub fn decrypt_bytes(&self, nonce: &Nonce, encrypted: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let mut plain = Zeroizing::new(vec![0; encrypted.len().checked_sub(TAG_BYTES)?]);
        key_cipher::XChaCha20Poly1305::open(&self.0, &nonce.0.into(), encrypted, None, &mut plain)
            .ok()?;
        Some(plain)
    }
}

/// Derives a key from parts. All have the same length, so concatenating them is unambiguous.
fn derive(context: &str, parts: &[&[u8; 32]]) -> Zeroizing<[u8; 32]> {
    let mut hasher = Zeroizing::new(blake3::Hasher::new_derive_key(context));
    for part in parts {
        hasher.update(*part);
    }
    Zeroizing::new(hasher.finalize().into())
}
