//! Identities and signatures, and the encryption of keys and messages.

mod identity;
mod keys;
mod secrets;
mod stored;

pub use identity::{Identity, PublicKey, Purpose, Signature};
pub use keys::{Commitment, EncryptedKey, EpochKey, Nonce, Wrapping};
pub use secrets::{AGREED_TOGETHER, KeyPair, Secrets};
pub use stored::{StoredEpoch, StoredKeys, StoredSeed};
