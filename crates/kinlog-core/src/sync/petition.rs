//! What a peer that is not in a group can ask, and the answers that it gets.

use serde::{Deserialize, Serialize};

use super::frame::Message;
use crate::crypto::{Identity, PublicKey, Purpose, Signature};
use crate::id::{GroupId, IdentityId};
use crate::invitation::{TokenRefusal, TokenSecret};
use crate::request::JoinRequest;

/// What one peer asks of another.
#[derive(Clone, Debug)]
pub enum Petition {
    /// Presents a token of format 1 to its issuer.
    Redeem(GroupId, TokenSecret),
    /// A request to join, from its bearer or from a replica that has kept it.
    Join(Box<JoinRequest>),
    /// Presents a token for an account's own group to its issuer, with the sender's consent.
    Link(GroupId, TokenSecret, Signature),
    /// Asks to be served as a recovery key is.
    Recover(RecoveryProof),
}

/// The answer to a [`Petition`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// To the first three.
    Decided(GroupId, Decision),
    /// To [`Petition::Recover`]: the groups in which the key has a live device seat.
    Recoverable(Vec<GroupId>),
}

/// What has become of a token or a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    /// The bearer is a member.
    Admitted,
    /// A replica durably keeps the request, until a member comes by.
    Held,
    /// It is not honoured.
    Refused(TokenRefusal),
}

/// A recovery key's word that one device acts for it towards one peer. It is worth nothing on any other
/// link, so the peer cannot pass it on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RecoveryProof {
    key: IdentityId,
    signature: Signature,
}

impl Petition {
    /// The group that its answer names, if it names one.
    pub fn group(&self) -> Option<GroupId> {
        match self {
            Self::Redeem(group, _) | Self::Link(group, ..) => Some(*group),
            Self::Join(request) => Some(request.claim.group),
            Self::Recover(_) => None,
        }
    }

    pub(super) fn into_message(self) -> Message {
        match self {
            Self::Redeem(group, secret) => Message::Redeem(group, secret),
            Self::Join(request) => Message::Join(request),
            Self::Link(group, secret, consent) => Message::Link(group, secret, consent),
            Self::Recover(proof) => Message::Recover(proof),
        }
    }

    /// The frame that answers it. A token of format 1 gets the frame that version 1 knows.
    pub(super) fn reply(&self, decision: Decision) -> Option<Message> {
        Some(match (self, decision) {
            (Self::Redeem(group, _), Decision::Refused(why)) => {
                // Version 1 knows none of the later reasons.
                let is_later = why as u8 > TokenRefusal::IssuerNotAdmin as u8;
                Message::Redeemed(
                    *group,
                    Some(if is_later { TokenRefusal::BearerExcluded } else { why }),
                )
            }
            (Self::Redeem(group, _), _) => Message::Redeemed(*group, None),
            _ => Message::Decided(self.group()?, decision),
        })
    }
}

impl Answer {
    /// As [`Petition::group`].
    pub fn group(&self) -> Option<GroupId> {
        match self {
            Self::Decided(group, _) => Some(*group),
            Self::Recoverable(_) => None,
        }
    }
}

impl RecoveryProof {
    /// Signs for a device that is about to ask a peer.
    pub fn sign(key: &Identity, device: IdentityId, peer: IdentityId) -> Self {
        Self { key: key.id(), signature: key.sign(Purpose::Recovery, &hash(device, peer)) }
    }

    /// The recovery key, if the proof is good for a device and the peer that it asks.
    pub(super) fn check(&self, device: IdentityId, peer: IdentityId) -> Option<IdentityId> {
        let key = PublicKey::check(&self.key)?;
        key.signed(Purpose::Recovery, &hash(device, peer), &self.signature).then_some(self.key)
    }
}

fn hash(device: IdentityId, peer: IdentityId) -> [u8; 32] {
    blake3::derive_key("kinlog 2 recovery", [*device.as_bytes(), *peer.as_bytes()].as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ALICE, BOB, CAROL, id};

    #[test]
    fn a_recovery_proof_is_good_for_one_device_and_one_peer() {
        let key = Identity::from_seed(&[9; 32]);
        let proof = RecoveryProof::sign(&key, id(ALICE), id(BOB));
        assert_eq!(proof.check(id(ALICE), id(BOB)), Some(key.id()));
        for (device, peer) in [(BOB, ALICE), (BOB, CAROL), (ALICE, CAROL), (CAROL, BOB)] {
            assert_eq!(proof.check(id(device), id(peer)), None);
        }
    }
}
