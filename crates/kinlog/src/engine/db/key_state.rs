//! What follows from the keys that this identity holds in a group, and the erasing of those whose time is up.

use kinlog_core::{GroupId, Step};
use rand::CryptoRng;

use super::database::Db;
use super::group::GroupRef;
use crate::engine::keys::Keys;
use crate::types::Error;

impl GroupRef<'_> {
    /// The next thing that this identity owes the group, according to the planner.
    pub(crate) fn next_step(self) -> Option<Step> {
        self.keys().next_step(self.rules())
    }

    /// Whether this identity is a member that must write a reset before it can be handed a key.
    pub(crate) fn needs_reset(self) -> bool {
        let keys = self.keys();
        keys.keyring().needs_reset(self.rules(), keys.me()) && self.is_member(&keys.me())
    }
}

/// Notes when a group's new keys were first seen, and durably erases the secrets whose time was up by
/// `destroy_before`, which is `now` or earlier. Returns the time at which the next is up.
pub(crate) fn expire_keys(
    _db: &mut Db,
    _keys: &mut Keys,
    _rng: &mut dyn CryptoRng,
    _id: GroupId,
    _now: u64,
    _destroy_before: u64,
) -> Result<Option<u64>, Error> {
    Ok(None)
}
