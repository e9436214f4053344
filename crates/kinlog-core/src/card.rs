//! Cards, which show that a device belongs to an account.
//!
//! An account is a *recovery key*. A card is a chain of signatures from that key, through the devices
//! that linked this one, and the device's own signature of consent. For example, the recovery key signs
//! for a phone when the account is made. The phone later signs for a laptop, whose card then has both
//! signatures. The consent keeps anyone from claiming a device that is not theirs.

use serde::{Deserialize, Serialize};

use crate::crypto::{Identity, PublicKey, Purpose, Signature};
use crate::id::{IdentityId, ParseIdError};
use crate::{cbor, limits, text};

const PREFIX: &str = "kincard";

/// A claim that a device belongs to an account. Nothing is proved until [`Card::is_valid`] says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// The recovery key.
    pub account: IdentityId,
    /// The devices through which this one was linked. The recovery key signs for the first.
    pub through: Vec<Link>,
    /// The device itself.
    pub holder: Link,
    /// The device's own signature.
    pub consent: Signature,
}

/// A device, and the signature for it by the key that comes before it on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The device.
    pub device: IdentityId,
    /// The signature.
    pub signature: Signature,
}

/// Someone who is to be given a seat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Newcomer {
    /// A device that is a person of its own.
    Id(IdentityId),
    /// A device of an account.
    Card(Box<Card>),
}

impl Card {
    /// The card of a device for which the recovery key itself signs.
    pub fn first(recovery_key: &Identity, device: &Identity) -> Self {
        let account = recovery_key.id();
        let holder = Link::sign(recovery_key, account, device.id());
        Self { account, through: Vec::new(), holder, consent: Self::consent(device, account) }
    }

    /// A device's agreement to belong to an account.
    pub fn consent(device: &Identity, account: IdentityId) -> Signature {
        device.sign(Purpose::Consent, &hash(account, device.id()))
    }

    /// The card of a further device. `holder` is this card's device. There is none if the consent is
    /// not good, or if the chain would be too long.
    pub fn link(&self, holder: &Identity, device: IdentityId, consent: Signature) -> Option<Self> {
        let through = self.through.iter().copied().chain([self.holder]).collect();
        let holder = Link::sign(holder, self.account, device);
        Some(Self { account: self.account, through, holder, consent }).filter(Self::is_valid)
    }

    /// The device that it is for.
    pub fn device(&self) -> IdentityId {
        self.holder.device
    }

    /// Whether its device can link another.
    pub fn can_link(&self) -> bool {
        self.through.len() + 1 < limits::CARD_DEVICES
    }

    /// Every key on it, from the recovery key to the device.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = IdentityId> {
        [self.account].into_iter().chain(self.links().map(|link| link.device))
    }

    /// Whether it is within the limit, names the recovery key only as the account, and has only good
    /// signatures.
    pub fn is_valid(&self) -> bool {
        let signed =
            |by: IdentityId, purpose: Purpose, device: IdentityId, signature: &Signature| {
                PublicKey::check(&by)
                    .is_some_and(|key| key.signed(purpose, &hash(self.account, device), signature))
            };
        let is_good = |(by, link): (IdentityId, &Link)| {
            link.device != self.account && signed(by, Purpose::Link, link.device, &link.signature)
        };
        self.through.len() < limits::CARD_DEVICES
            && self.chain().zip(self.links()).all(is_good)
            && signed(self.device(), Purpose::Consent, self.device(), &self.consent)
    }

    /// Reads a valid card from what [`Card::to_text`] gave, as people paste it.
    pub fn from_text(text: &str) -> Result<Self, ParseIdError> {
        let bytes = text::decode(text, PREFIX, "a card")?;
        let card = cbor::decode::<Self>(&bytes, text::MAX_BYTES).ok();
        card.filter(Self::is_valid).ok_or(ParseIdError::Mistyped)
    }

    /// The card as Bech32. It must be within the limit.
    pub fn to_text(&self) -> String {
        text::encode(PREFIX, &cbor::encode(self))
    }

    fn links(&self) -> impl DoubleEndedIterator<Item = &Link> {
        self.through.iter().chain([&self.holder])
    }
}

impl Link {
    fn sign(by: &Identity, account: IdentityId, device: IdentityId) -> Self {
        Self { device, signature: by.sign(Purpose::Link, &hash(account, device)) }
    }
}

impl Newcomer {
    /// The device that is seated.
    pub fn device(&self) -> IdentityId {
        self.card().map_or_else(|| self.person(), Card::device)
    }

    /// The person whose seat it is.
    pub fn person(&self) -> IdentityId {
        match self {
            Self::Id(id) => *id,
            Self::Card(card) => card.account,
        }
    }

    /// Its card, if it has one.
    pub fn card(&self) -> Option<&Card> {
        match self {
            Self::Id(_) => None,
            Self::Card(card) => Some(card),
        }
    }

    /// Every key from the person's id to the device.
    pub fn chain(&self) -> Vec<IdentityId> {
        self.card().map_or_else(|| vec![self.person()], |card| card.chain().collect())
    }

    /// A device with its card, if it has one, and otherwise as a bare id.
    pub fn of(device: IdentityId, card: Option<Card>) -> Self {
        card.map_or(Self::Id(device), Self::from)
    }
}

impl From<Card> for Newcomer {
    fn from(card: Card) -> Self {
        Self::Card(Box::new(card))
    }
}

/// What both a link and a consent sign.
fn hash(account: IdentityId, device: IdentityId) -> [u8; 32] {
    blake3::derive_key("kinlog 2 card", [*account.as_bytes(), *device.as_bytes()].as_flattened())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(n: u8) -> Identity {
        Identity::from_seed(&[n; 32])
    }

    fn linked(card: &Card, by: u8, device: u8) -> Option<Card> {
        card.link(&key(by), key(device).id(), Card::consent(&key(device), card.account))
    }

    #[test]
    fn the_longest_card_survives_its_text_and_links_no_further() {
        let mut card = Card::first(&key(0), &key(1));
        while card.can_link() {
            let last = card.through.len() as u8 + 1;
            card = linked(&card, last, last + 1).unwrap();
        }
        assert_eq!(card.chain().count(), 1 + limits::CARD_DEVICES);
        assert_eq!(Card::from_text(&card.to_text().to_uppercase()), Ok(card.clone()));
        assert_eq!(linked(&card, limits::CARD_DEVICES as u8, 99), None);
    }

    #[test]
    fn a_card_needs_every_signature() {
        let phone = Card::first(&key(0), &key(1));
        assert!(linked(&phone, 1, 2).is_some());
        assert_eq!(linked(&phone, 3, 2), None, "only its holder extends a card");
        assert_eq!(linked(&phone, 1, 0), None, "the recovery key is not a device");
        let for_another_account = Card::consent(&key(2), key(9).id());
        assert_eq!(phone.link(&key(1), key(2).id(), for_another_account), None);
        let forged = Card { account: key(9).id(), ..phone };
        assert_eq!(Card::from_text(&forged.to_text()), Err(ParseIdError::Mistyped));
    }
}
