//! Identities, signatures, and the sealing of keys and messages.

mod identity;
mod seal;
mod secrets;

pub use identity::{Identity, PublicKey, Purpose, Signature};
pub use seal::{Commitment, EpochKey, Nonce, SealedKey, Wrapping};
pub use secrets::{AGREED_TOGETHER, PARALLEL_FROM, Secrets};
