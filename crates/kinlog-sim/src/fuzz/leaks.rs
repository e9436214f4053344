//! Looks on the disks for the secrets that must never be stored: phrases, recovery keys and tokens.
//! A device key's secret must not be in a log either.

use std::sync::OnceLock;

use kinlog::{IdentityId, Phrase, seams};
use kinlog_core::cbor;
use kinlog_core::crypto::Identity;
use kinlog_core::invitation::TokenSecret;

use super::story::{MAX_MACHINES, MachineNo, name};
use super::{Broken, Outcome};

/// The forms in which each secret could have been written, with what it is.
#[derive(Default)]
pub(super) struct Leaks(Vec<(&'static str, Vec<u8>)>);

impl Leaks {
    /// Returns the id of the account that a machine makes, and its phrase.
    pub(super) fn watch_phrase(&mut self, who: MachineNo) -> (IdentityId, Phrase) {
        // Deriving a key from a phrase is slow on purpose, so all runs share these.
        static KEYS: [OnceLock<Identity>; MAX_MACHINES] = [const { OnceLock::new() }; MAX_MACHINES];
        let hash = blake3::hash(&[who as u8]);
        let entropy = *hash.as_bytes().first_chunk().expect("a hash has 32 bytes");
        let phrase = Phrase::from_entropy(entropy);
        let key = KEYS[who].get_or_init(|| seams::recovery_key(&phrase));
        let words = Vec::from_iter(phrase.expose_words().take(3)).join(" ");
        self.0.push(("a phrase's entropy", entropy.to_vec()));
        self.0.push(("a phrase's words", words.into_bytes()));
        self.0.push(("a recovery key", key.expose_seed().to_vec()));
        (key.id(), phrase)
    }

    pub(super) fn watch_token(&mut self, text: String, secret: &TokenSecret) {
        let encoded = cbor::encode(secret);
        self.0.push(("a token", text.into_bytes()));
        self.0.push(("a token's secret", encoded[encoded.len() - 32..].to_vec()));
        self.0.push(("a token's key", secret.signing_key().expose_seed().to_vec()));
    }

    pub(super) fn watch_device_key(&mut self, secret: &[u8; 32]) {
        self.0.push(("a device key's secret", secret.to_vec()));
    }

    /// Checks all that a machine has written, synced or not.
    pub(super) fn check(&self, who: MachineNo, image: impl FnOnce() -> Vec<u8>) -> Outcome {
        if self.0.is_empty() {
            return Ok(());
        }
        match find_any(&image(), self.0.iter().map(|(_, secret)| &secret[..])) {
            Some(at) => {
                Err(Broken::new("leak", format!("{} has stored {}", name(who), self.0[at].0)))
            }
            None => Ok(()),
        }
    }
}

/// Which of some strings, of two bytes or more, comes first in an image.
pub(super) fn find_any<'a>(image: &[u8], strings: impl Iterator<Item = &'a [u8]>) -> Option<usize> {
    let strings = Vec::from_iter(strings);
    // Most places can be passed over by their first two bytes.
    let mut starts = vec![false; 1 << 16];
    let start = |bytes: &[u8], at: usize| (bytes[at] as usize) << 8 | bytes[at + 1] as usize;
    strings.iter().for_each(|string| starts[start(string, 0)] = true);
    let mut places = (0..image.len().saturating_sub(1)).filter(|&at| starts[start(image, at)]);
    places.find_map(|at| strings.iter().position(|string| image[at..].starts_with(string)))
}
