//! People, their devices, and the cards by which a device shows whose it is.

use std::fmt;
use std::str::FromStr;

use kinlog_core::{IdentityId, ParseIdError, Role};

/// Proof that a device belongs to an account. It is not secret: hand it to an admin, who
/// [adds](crate::Group::add_as) the person with it.
///
/// Its text is Bech32, and starts with `kincard1`. Parsing checks its signatures.
#[derive(Clone, PartialEq, Eq)]
pub struct Card(pub(crate) kinlog_core::Card);

/// Someone to add to a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Newcomer {
    /// A device, which becomes a person of its own.
    Id(IdentityId),
    /// A device of an account. The person is then known by the account's id, and its phrase has the last
    /// word on which devices it has.
    Card(Card),
}

/// Someone who is in a group, with all its devices.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Person {
    /// Its account's id or, if it joined without an account, the id of the device with which it joined.
    pub id: IdentityId,
    /// The role that all its devices have.
    pub role: Role,
    /// Its devices that are members, longest-standing first.
    pub devices: Vec<IdentityId>,
    /// Whether its phrase can bring it back into this group, should it lose every device.
    pub has_recovery_key: bool,
}

/// One device of this node's account.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its identity.
    pub id: IdentityId,
    /// Whether it is this node.
    pub is_this: bool,
    /// Whether it is this node, or is connected to it.
    pub online: bool,
}

impl Card {
    /// The device that it is for.
    pub fn device(&self) -> IdentityId {
        self.0.device()
    }

    /// The account that the device belongs to.
    pub fn account(&self) -> IdentityId {
        self.0.account
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_text())
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Card")
            .field("device", &self.device())
            .field("account", &self.account())
            .finish()
    }
}

impl FromStr for Card {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        kinlog_core::Card::from_text(text).map(Self)
    }
}

impl Newcomer {
    /// The device that is added.
    pub fn device(&self) -> IdentityId {
        match self {
            Self::Id(id) => *id,
            Self::Card(card) => card.device(),
        }
    }

    pub(crate) fn into_core(self) -> kinlog_core::Newcomer {
        match self {
            Self::Id(id) => kinlog_core::Newcomer::Id(id),
            Self::Card(card) => card.0.into(),
        }
    }
}

impl From<IdentityId> for Newcomer {
    fn from(id: IdentityId) -> Self {
        Self::Id(id)
    }
}

impl From<Card> for Newcomer {
    fn from(card: Card) -> Self {
        Self::Card(card)
    }
}
