//! Requests to join, which any member can turn into an `admit`.
//!
//! The bearer of a token signs its request twice: with the key that the token's secret gives, and with its
//! own. So whoever passes the request on never sees the secret, and cannot use it for anyone else.

use rand::CryptoRng;
use serde::{Deserialize, Serialize};

use crate::card::{Card, Newcomer};
use crate::cbor;
use crate::crypto::{Identity, Nonce, PublicKey, Purpose, Signature};
use crate::id::{EntryId, GroupId, IdentityId};
use crate::invitation::TokenSecret;

/// A signed request to join a group. Nothing is proved until [`JoinRequest::is_signed`] says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinRequest {
    /// What is signed.
    pub claim: Claim,
    /// The signature by the invitation's key.
    pub by_token: Signature,
    /// The signature by the bearer's device.
    pub by_bearer: Signature,
}

/// Who asks to join what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The group.
    pub group: GroupId,
    /// The `invite` entry.
    pub invite: EntryId,
    /// The public key in that entry. It is repeated here, so that signatures are checked without it.
    pub key: IdentityId,
    /// Tells this request from the same bearer's others.
    pub nonce: Nonce,
    /// Who is to be seated.
    pub bearer: Newcomer,
    /// A fresh key of the bearer's device, to which expiring epochs are sealed until it publishes another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_key: Option<IdentityId>,
}

impl JoinRequest {
    /// Signs a request for a device, with its card if it has one.
    pub fn sign(
        invitation: (GroupId, EntryId),
        secret: &TokenSecret,
        device: &Identity,
        card: Option<Card>,
        rng: &mut dyn CryptoRng,
    ) -> Self {
        Self::sign_with_key(invitation, secret, device, card, None, rng)
    }

    /// As [`JoinRequest::sign`], for a request that may carry a `device_key`.
    pub fn sign_with_key(
        invitation: (GroupId, EntryId),
        secret: &TokenSecret,
        device: &Identity,
        card: Option<Card>,
        device_key: Option<IdentityId>,
        rng: &mut dyn CryptoRng,
    ) -> Self {
        let token = secret.signing_key();
        let bearer = Newcomer::of(device.id(), card);
        let claim =
            Claim { device_key, ..Claim::new(invitation, token.id(), Nonce::random(rng), bearer) };
        let hash = claim.hash();
        let [by_token, by_bearer] = [&token, device].map(|key| key.sign(Purpose::Request, &hash));
        Self { claim, by_token, by_bearer }
    }

    /// Whether both signatures, and the card and the key if there are any, are good.
    pub fn is_signed(&self) -> bool {
        let Claim { key, bearer, device_key, .. } = &self.claim;
        let hash = self.claim.hash();
        let signed = |by: &IdentityId, signature: &Signature| {
            PublicKey::check(by).is_some_and(|key| key.signed(Purpose::Request, &hash, signature))
        };
        signed(key, &self.by_token)
            && signed(&bearer.device(), &self.by_bearer)
            && bearer.card().is_none_or(Card::is_valid)
            && device_key.is_none_or(|key| PublicKey::check(&key).is_some())
    }
}

impl Claim {
    /// A claim for the invitation that `invite` has opened with `key`. It carries no device key.
    pub fn new(
        (group, invite): (GroupId, EntryId),
        key: IdentityId,
        nonce: Nonce,
        bearer: Newcomer,
    ) -> Self {
        Self { group, invite, key, nonce, bearer, device_key: None }
    }

    /// What the two signatures are over. It also identifies the request.
    pub fn hash(&self) -> [u8; 32] {
        blake3::derive_key("kinlog 2 request to join", &cbor::encode(self))
    }
}
