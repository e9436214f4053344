//! Signing keys, and the checks on public ones.

use std::fmt;
use std::sync::LazyLock;

use curve25519_dalek::constants::EIGHT_TORSION;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use rand::CryptoRng;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::id::{IdentityId, ParseIdError};
use crate::text;

const SECRET_PREFIX: &str = "kinsecret";

/// The y coordinates of the eight points of small order. Looking one up is quicker than multiplying by 8.
static SMALL_ORDER: LazyLock<[[u8; 32]; 8]> =
    LazyLock::new(|| EIGHT_TORSION.map(|point| y_of(point.compress().to_bytes())));

/// An X25519 secret. It is boxed, so that a growing table leaves no copies in freed memory.
pub(super) type SharedSecret = Box<Zeroizing<[u8; 32]>>;

/// The secret key of one device. Device keys and tree nodes have the same form, but never sign. It is
/// zeroized when dropped, and never printed.
#[derive(Clone)]
pub struct Identity(SigningKey);

/// An identity's key that is canonically encoded, on the curve and not of small order.
#[derive(Clone, Copy, Debug)]
pub struct PublicKey(VerifyingKey);

/// An Ed25519 signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Signature(#[serde(with = "serde_bytes")] pub [u8; 64]);

/// What a signature is for. One made for one purpose is worthless for another.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// An entry's id.
    Entry,
    /// The hash of a whole bundle.
    Bundle,
    /// The hash of an address record's fields.
    Addresses,
    /// The hash of an account and a device, by the key that links the device.
    Link,
    /// The same hash, by the device itself.
    Consent,
    /// The hash of a request to join.
    Request,
    /// The hash of two peers' ids, by a recovery key for which the first one acts.
    Recovery,
    /// The hash of a receipt's fields.
    Receipt,
}

impl Identity {
    /// The identity that 32 secret, random bytes determine.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    /// A fresh seed. It is boxed, so that a growing list leaves no copies in freed memory.
    pub fn random_seed(rng: &mut dyn CryptoRng) -> Box<Zeroizing<[u8; 32]>> {
        let mut seed = Box::<Zeroizing<[u8; 32]>>::default();
        rng.fill_bytes(&mut seed[..]);
        seed
    }

    /// Reads what [`Identity::expose_text`] gave.
    pub fn from_text(text: &str) -> Result<Self, ParseIdError> {
        let bytes = Zeroizing::new(text::decode(text, SECRET_PREFIX, "a secret key")?);
        bytes[..].try_into().map(Self::from_seed).map_err(|_| ParseIdError::Mistyped)
    }

    /// The secret as Bech32, for the file that keeps it.
    pub fn expose_text(&self) -> Zeroizing<String> {
        Zeroizing::new(text::encode(SECRET_PREFIX, self.0.as_bytes()))
    }

    /// The bytes that [`Identity::from_seed`] takes.
    pub fn expose_seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The public half.
    pub fn id(&self) -> IdentityId {
        IdentityId::from_bytes(self.0.verifying_key().to_bytes())
    }

    /// Signs a hash.
    pub fn sign(&self, purpose: Purpose, hash: &[u8; 32]) -> Signature {
        Signature(self.0.sign(&purpose.text(hash)).to_bytes())
    }

    /// Signs the text of a TLS 1.3 handshake, and refuses anything else. Such a text starts with 64
    /// spaces, and no [`Purpose`]'s does, so this cannot be used to sign an entry or a bundle.
    pub fn sign_handshake(&self, text: &[u8]) -> Option<Signature> {
        text.starts_with(&[b' '; 64]).then(|| Signature(self.0.sign(text).to_bytes()))
    }

    /// Derives a secret for another use, which `context` names. It stays the same across restarts.
    pub fn derive(&self, context: &str) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(blake3::derive_key(context, self.0.as_bytes()))
    }

    /// The X25519 secrets that this identity shares with those of `others` that are valid keys.
    pub(super) fn agree(&self, others: &[IdentityId]) -> Vec<(IdentityId, SharedSecret)> {
        let scalar = Zeroizing::new(self.0.to_scalar_bytes());
        let mut valid = Vec::new();
        let mut points = Zeroizing::new(Vec::with_capacity(others.len()));
        for (id, key) in others.iter().filter_map(|id| Some((*id, PublicKey::check(id)?))) {
            // Multiplying on the Edwards curve gives the same point as the Montgomery ladder, and
            // dalek has vector instructions for it.
            points.push(key.0.to_edwards().mul_clamped(*scalar));
            valid.push(id);
        }
        let shared = Zeroizing::new(EdwardsPoint::to_montgomery_batch(&points));
        valid
            .into_iter()
            .zip(shared.iter().map(|u| Box::new(Zeroizing::new(u.to_bytes()))))
            .collect()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.id()).finish()
    }
}

impl PublicKey {
    /// Returns the key, unless the id is not canonical, is off the curve or has small order.
    pub fn check(id: &IdentityId) -> Option<Self> {
        // dalek reduces a y of 2^255 - 19 or more, which would give one key two ids. The only
        // other second encodings are those of x = 0, and those points have small order.
        let [low, middle @ .., high] = id.as_bytes();
        if *low >= 0xed && middle.iter().all(|&byte| byte == 0xff) && high & 0x7f == 0x7f {
            return None;
        }
        if SMALL_ORDER.contains(&y_of(*id.as_bytes())) {
            return None;
        }
        VerifyingKey::from_bytes(id.as_bytes()).ok().map(Self)
    }

    /// Whether this key signed the hash. This uses strict verification, because only that gives
    /// every peer the same answer.
    pub fn signed(&self, purpose: Purpose, hash: &[u8; 32], signature: &Signature) -> bool {
        self.signed_text(&purpose.text(hash), signature)
    }

    /// Whether this key signed exactly these bytes.
    pub fn signed_text(&self, text: &[u8], signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        // dalek stops checking that S is reduced if any crate in the application turns on its
        // `legacy_compatibility` feature. This node would then take entries that its peers refuse.
        let is_reduced = Scalar::from_canonical_bytes(*signature.s_bytes()).is_some();
        bool::from(is_reduced) && self.0.verify_strict(text, &signature).is_ok()
    }
}

impl Purpose {
    fn text(self, hash: &[u8; 32]) -> Vec<u8> {
        let context = match self {
            Self::Entry => "kinlog 1 entry signature",
            Self::Bundle => "kinlog 1 bundle signature",
            Self::Addresses => "kinlog 2 address record signature",
            Self::Link => "kinlog 2 card link signature",
            Self::Consent => "kinlog 2 card consent signature",
            Self::Request => "kinlog 2 request signature",
            Self::Recovery => "kinlog 2 recovery signature",
            Self::Receipt => "kinlog 2 receipt signature",
        };
        [context.as_bytes(), hash].concat()
    }
}

/// An encoded point without the sign of its x.
fn y_of(mut point: [u8; 32]) -> [u8; 32] {
    point[31] &= 0x7f;
    point
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agreement_is_x25519() {
        let a = Identity::from_seed(&[1; 32]);
        let b = Identity::from_seed(&[2; 32]);
        let ladder = b.0.verifying_key().to_montgomery().mul_clamped(a.0.to_scalar_bytes());
        let off_curve =
            IdentityId::from_bytes(std::array::from_fn(|at| if at == 0 { 2 } else { 0 }));
        let agreed = a.agree(&[a.id(), off_curve, b.id()]);
        assert_eq!((agreed.len(), agreed[1].0, **agreed[1].1), (2, b.id(), ladder.to_bytes()));
        assert_eq!(**b.agree(&[a.id()])[0].1, ladder.to_bytes());
    }

    #[test]
    fn weak_and_second_encodings_are_refused() {
        let with_low = |fill: u8, low: u8, high: u8| {
            let mut bytes = [fill; 32];
            (bytes[0], bytes[31]) = (low, high);
            PublicKey::check(&IdentityId::from_bytes(bytes))
        };
        assert!(with_low(0, 3, 0).is_some(), "y = 3 is on the curve");
        assert!(with_low(0xff, 0xed + 3, 0x7f).is_none(), "y = 3 + p");
        assert!(with_low(0, 1, 0).is_none(), "the neutral point");
        assert!(with_low(0, 2, 0).is_none(), "off the curve");
    }

    #[test]
    fn a_point_is_refused_exactly_if_dalek_finds_its_order_small() {
        let honest = Identity::from_seed(&[1; 32]).0.verifying_key().to_edwards();
        for point in EIGHT_TORSION.into_iter().flat_map(|small| [small, small + honest]) {
            for sign in [0, 0x80] {
                let mut bytes = point.compress().to_bytes();
                bytes[31] ^= sign;
                let is_weak = VerifyingKey::from_bytes(&bytes).unwrap().is_weak();
                assert_eq!(PublicKey::check(&IdentityId::from_bytes(bytes)).is_none(), is_weak);
            }
        }
    }

    /// dalek refuses these too, unless this runs with
    /// `--features ed25519-dalek/legacy_compatibility`.
    #[test]
    fn a_signature_whose_s_is_not_reduced_is_refused() {
        let identity = Identity::from_seed(&[1; 32]);
        let key = PublicKey::check(&identity.id()).unwrap();
        for purpose in [Purpose::Entry, Purpose::Bundle] {
            let signature = identity.sign(purpose, &[9; 32]);
            assert!(key.signed(purpose, &[9; 32], &signature));
            assert!(!key.signed(purpose, &[9; 32], &with_order_added(signature)));
        }
        let handshake = [b' '; 100];
        let signature = identity.sign_handshake(&handshake).unwrap();
        assert!(key.signed_text(&handshake, &signature));
        assert!(!key.signed_text(&handshake, &with_order_added(signature)));
    }

    /// Adds the group's order to S, which leaves the signature's equation true.
    fn with_order_added(mut signature: Signature) -> Signature {
        let order_less_one = (-Scalar::ONE).to_bytes();
        let mut carry = 1;
        for (byte, add) in signature.0[32..].iter_mut().zip(order_less_one) {
            let sum = u16::from(*byte) + u16::from(add) + carry;
            (*byte, carry) = (sum as u8, sum >> 8);
        }
        signature
    }

    #[test]
    fn a_signature_serves_one_purpose() {
        let identity = Identity::from_seed(&[1; 32]);
        let key = PublicKey::check(&identity.id()).unwrap();
        let signature = identity.sign(Purpose::Entry, &[9; 32]);
        assert!(key.signed(Purpose::Entry, &[9; 32], &signature));
        assert!(!key.signed(Purpose::Bundle, &[9; 32], &signature));
    }
}
