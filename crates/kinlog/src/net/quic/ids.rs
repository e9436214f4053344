//! Connection ids and stateless resets, by which an endpoint knows the packets of connections that it
//! has lost, and ends those connections.
//!
//! An id is random bytes and a keyed tag of them. Without the key, the ids of one endpoint cannot be told
//! from those of another. quinn's own generator tags with a hash that an observer can invert.

use std::time::Duration;

use quinn::crypto::{CryptoError, HmacKey};
use quinn::{ConnectionId, ConnectionIdGenerator};
use quinn_proto::InvalidCid;
use rand::RngExt;
use zeroize::Zeroizing;

/// An id that came twice would link two connections, which takes about 16 million ids.
const NONCE_BYTES: usize = 6;
/// A guessed tag earns only a stateless reset for an id that is not in use, so it can be short.
const TAG_BYTES: usize = 4;

pub(super) struct TaggedIds(pub(super) Zeroizing<[u8; 32]>);

pub(super) struct ResetKey(pub(super) Zeroizing<[u8; 32]>);

impl TaggedIds {
    fn id(&self, nonce: &[u8; NONCE_BYTES]) -> ConnectionId {
        let hash = blake3::keyed_hash(&self.0, nonce);
        ConnectionId::new(&[nonce, &hash.as_bytes()[..TAG_BYTES]].concat())
    }
}

impl ConnectionIdGenerator for TaggedIds {
    fn generate_cid(&mut self) -> ConnectionId {
        self.id(&rand::rng().random())
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        id.first_chunk().filter(|nonce| self.id(nonce) == *id).map(drop).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        NONCE_BYTES + TAG_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

impl HmacKey for ResetKey {
    fn sign(&self, data: &[u8], signature: &mut [u8]) {
        signature.copy_from_slice(blake3::keyed_hash(&self.0, data).as_bytes());
    }

    fn signature_len(&self) -> usize {
        blake3::OUT_LEN
    }

    fn verify(&self, data: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        (blake3::keyed_hash(&self.0, data) == *signature).then_some(()).ok_or(CryptoError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_id_under_the_same_key_is_valid() {
        let ids = TaggedIds([1; 32].into());
        let id = ids.id(&[7; NONCE_BYTES]);
        assert!(ids.validate(&id).is_ok());
        assert!(TaggedIds([2; 32].into()).validate(&id).is_err());
        for at in 0..id.len() {
            let mut changed = id;
            changed[at] ^= 1;
            assert!(ids.validate(&changed).is_err());
            assert!(ids.validate(&ConnectionId::new(&id[..at])).is_err());
        }
    }
}
