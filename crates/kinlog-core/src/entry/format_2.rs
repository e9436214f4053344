//! The bodies of the kinds that format 2 adds.
//!
//! A release that knows only format 1 holds these entries without looking inside. So a fault in one never
//! makes it malformed, which would split those releases from this one. It makes the entry *inert*: held,
//! passed on, and without effect.

use serde::{Deserialize, Serialize};

use super::Tip;
use crate::card::Card;
use crate::id::IdentityId;

/// The payload of `add-device`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddDevice {
    /// The author's own card, unless the author is the recovery key.
    pub own: Option<Box<Card>>,
    /// The devices that get device seats, at the places from 0.
    pub cards: Vec<Card>,
    /// Whether the recovery key gets one too, at the next place.
    pub seats_recovery_key: bool,
}

/// The payload of `remove-device`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoveDevice {
    /// Each person with one of its devices, whose device seats under that person end.
    pub devices: Vec<(IdentityId, IdentityId)>,
    /// The devices' cuts.
    pub cuts: Cuts,
    /// Whether ordinary messages outside the cuts go on showing.
    pub keeps_messages: bool,
}

/// Some tips of each of several devices' message logs. A device that is not named has none.
pub type Cuts = Vec<(IdentityId, Vec<Tip>)>;

/// The payload of `invite`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// The public key that the token's secret gives.
    pub key: IdentityId,
    /// Whether it admits readers, and not members.
    pub reader: bool,
    /// How many different people it admits.
    pub uses: u32,
    /// Milliseconds since 1970. Only honest members go by it.
    pub expires: u64,
}

/// The payload of `set-settings`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The group's new name, if the entry sets it.
    pub name: Option<String>,
}

impl AddDevice {
    /// The account whose devices are added.
    pub fn account(&self, author: IdentityId) -> IdentityId {
        self.own.as_ref().map_or(author, |card| card.account)
    }
}
