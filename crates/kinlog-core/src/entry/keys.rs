//! The bodies of the kinds with which format 2 replaces device keys and builds the key tree.
//!
//! They name a key by an entry and an index, which is shorter than the key and says whose it is. The entry
//! is one of three sorts:
//!
//! | Entry | Names |
//! |---|---|
//! | One that gives seats | The identity that is listed at that place |
//! | A `device-key` | Its key, with the index 0 |
//! | A `tree-nodes` | The node at that index |

use serde::{Deserialize, Serialize};

use crate::crypto::{EncryptedKey, Nonce};
use crate::id::{EntryId, EpochId, IdentityId};

/// The payload of `device-key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceKey {
    /// The public key, which is encoded as an identity is.
    pub key: IdentityId,
    /// Whether the device's other keys are stolen or lost.
    pub reset: bool,
}

/// The payload of `tree-nodes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeNodes {
    /// How their secrets are sealed.
    pub sealing: Sealing,
    /// Each node's public key, and its secret as sealed to each recipient.
    pub nodes: Vec<(IdentityId, Vec<SealedKey>)>,
}

/// The payload of `re-add-by-key`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReAddByKey {
    /// Whose key is handed over.
    pub epoch: EpochId,
    /// How it is sealed.
    pub sealing: Sealing,
    /// The key, sealed to each recipient.
    pub keys: Vec<SealedKey>,
}

/// The payload of `reject-node`, which names a node whose secret does not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeRef {
    /// The `tree-nodes`.
    pub entry: EntryId,
    /// The node's index there, counted from 0.
    pub index: u32,
}

/// What all the sealed keys of one entry have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealing {
    /// The author's `device-key` from which they are sealed, unless they are sealed from its identity.
    pub from: Option<EntryId>,
    /// Their nonce.
    pub nonce: Nonce,
    /// The entries that name their recipients.
    pub sources: Vec<EntryId>,
}

/// A secret, sealed to one key: the number of a source, an index there, and the encrypted secret. Sources
/// are counted from 1, and 0 stands for this very entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedKey(pub u32, pub u32, pub EncryptedKey);
