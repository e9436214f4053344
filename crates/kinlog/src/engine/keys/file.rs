//! The contents of the file `keys`: the secrets of the device keys that this identity has published.
//!
//! After a fixed start, each secret is encrypted by itself under a key that follows from the identity. So the
//! file is of no use alone, and damage loses only the secrets that it touches.

use kinlog_core::crypto::{EncryptedKey, Identity, Nonce, Secrets, Wrapping};
use rand::CryptoRng;
use zeroize::Zeroizing;

const START: &[u8; 16] = b"kinlog keys v1\r\n";
const NONCE_BYTES: usize = 24;
/// A nonce, and then the secret with its tag.
const RECORD_BYTES: usize = NONCE_BYTES + 48;

/// The secret of a device key. It is boxed, so that a growing list leaves no copies in freed memory.
pub(super) type Seed = Box<Zeroizing<[u8; 32]>>;

/// What could be read of the file.
pub(super) struct Contents {
    pub(super) seeds: Vec<Seed>,
    /// Whether it has bytes that are of no use to this identity.
    pub(super) is_damaged: bool,
}

pub(super) fn decode(bytes: &[u8], identity: &Identity) -> Contents {
    let wrapping = Wrapping::for_key_file(identity);
    let open = |record: &[u8; RECORD_BYTES]| {
        let (nonce, encrypted) = record.split_first_chunk()?;
        wrapping.decrypt_secret(&Nonce(*nonce), &EncryptedKey::from_bytes(encrypted)).map(Box::new)
    };
    let (records, _) = bytes.get(START.len()..).unwrap_or_default().as_chunks();
    let seeds = Vec::from_iter(records.iter().filter_map(open));
    let is_whole =
        bytes.starts_with(START) && bytes.len() == START.len() + seeds.len() * RECORD_BYTES;
    Contents { seeds, is_damaged: !is_whole && !bytes.is_empty() }
}

pub(super) fn encode(secrets: &Secrets, rng: &mut dyn CryptoRng) -> Vec<u8> {
    let wrapping = Wrapping::for_key_file(secrets.identity());
    let mut bytes = START.to_vec();
    for key in secrets.device_keys() {
        let nonce = Nonce::random(rng);
        bytes.extend(nonce.0);
        bytes.extend(wrapping.encrypt_secret(&nonce, key.secret().expose_seed()).1);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kinlog_core::crypto::KeyPair;
    use rand::SeedableRng;
    use rand::rngs::ChaCha8Rng;

    use super::*;

    fn identity(who: u8) -> Identity {
        Identity::from_seed(&[who; 32])
    }

    fn file_of_three_keys() -> Vec<u8> {
        let mut secrets = Secrets::new(identity(0));
        (1..=3).for_each(|key| secrets.insert(KeyPair::new(identity(key))));
        encode(&secrets, &mut ChaCha8Rng::seed_from_u64(1))
    }

    #[test]
    fn only_its_own_identity_opens_the_file() {
        let bytes = file_of_three_keys();
        let (own, other) = (decode(&bytes, &identity(0)), decode(&bytes, &identity(9)));
        let opened = BTreeSet::from_iter(own.seeds.iter().map(|seed| ***seed));
        assert_eq!(opened, BTreeSet::from([[1; 32], [2; 32], [3; 32]]));
        assert!(!own.is_damaged && other.is_damaged && other.seeds.is_empty());
        assert!(!bytes.windows(32).any(|window| (0..=3).any(|key| window == [key; 32])));
    }

    #[test]
    fn damage_is_noticed_and_loses_only_the_secret_that_it_touches() {
        let bytes = file_of_three_keys();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x10;
            let read = decode(&flipped, &identity(0));
            assert_eq!(
                (read.is_damaged, read.seeds.len()),
                (true, if at < START.len() { 3 } else { 2 })
            );
            let whole_records = at.saturating_sub(START.len()) / RECORD_BYTES;
            assert_eq!(decode(&bytes[..at], &identity(0)).seeds.len(), whole_records);
        }
    }
}
