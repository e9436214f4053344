//! What follows from the keys that this identity holds in a group, and the erasing of those whose time is up.
//!
//! A secret is erased from the file `keys` first, and from memory next. Its event is staged last, from the mark
//! that the file keeps, so after a crash in between the next start stages it.

use std::collections::BTreeMap;

use kinlog_core::crypto::StoredKeys;
use kinlog_core::{EpochId, Eraser, Erasure, GroupId};
use rand::CryptoRng;

use super::database::Db;
use super::group::GroupRef;
use super::health;
use super::tables::{EXPIRED_KEYS, FIRST_SEEN};
use crate::engine::keys::Keys;
use crate::types::Error;

/// How long to wait, in milliseconds, if a secret that is due could not be erased.
const RETRY: u64 = 60_000;

impl GroupRef<'_> {
    /// Whether this identity is a member that must write a reset before it can be handed a key.
    pub(crate) fn needs_reset(self) -> bool {
        let keys = self.keys();
        keys.keyring().needs_reset(self.rules(), keys.me()) && self.is_member(&keys.me())
    }
}

/// Notes when a group's new keys were first seen, and durably erases the secrets whose time was up by
/// `destroy_before`, which is `now` or earlier. The group need not be held. Returns the time, after `now`, at
/// which to call this again.
pub(crate) fn expire_keys(
    db: &mut Db,
    keys: &mut Keys,
    rng: &mut dyn CryptoRng,
    id: GroupId,
    now: u64,
    destroy_before: u64,
) -> Result<Option<u64>, Error> {
    if db.store.is_read_only() {
        return Ok(None);
    }
    let eraser = Eraser { now, destroy_before, first_seen: &note_first_seen(db, id, now)? };
    let (state, me) = (db.memory.groups.get(&id), keys.me());
    let sweep = |before: &StoredKeys| match state {
        Some(state) => eraser.sweep(&state.rules, state.keys.keyring(), me, before),
        None => eraser.sweep_unheld(before),
    };
    let next = keys.sweep(&mut db.store, rng, id, &sweep).unwrap_or_else(|error| {
        tracing::warn!(group = %id, %error, "keys could not be erased, and that will be tried again");
        health::note_failure(db, &error);
        Some(now)
    });
    if let Some((state, stored)) = db.memory.groups.get_mut(&id).zip(keys.stored(id)) {
        for epoch in state.keys.handle_erasure(&state.rules, stored) {
            db.set(EXPIRED_KEYS, &(id, epoch.entry()), Some(&()))?;
        }
    }
    Ok(next.map(|next| if next > now { next } else { now.saturating_add(RETRY) }))
}

/// Durably erases every secret of a group that has had a retention, and has been forgotten.
pub(crate) fn forget_keys(
    db: &mut Db,
    keys: &mut Keys,
    rng: &mut dyn CryptoRng,
    id: GroupId,
) -> Result<(), Error> {
    let erase = |before: &StoredKeys| Erasure { stored: before.all_erased(), next: None };
    keys.sweep(&mut db.store, rng, id, &erase).map(drop)
}

/// Stages and returns when each epoch that closes too far ahead was first found to. One that no longer does
/// loses its row, so a clock that was behind for a while shortens the life of no key.
fn note_first_seen(db: &mut Db, id: GroupId, now: u64) -> Result<BTreeMap<EpochId, u64>, Error> {
    let mut rows = BTreeMap::from_iter(db.list_in_group(FIRST_SEEN, id)?);
    let mut first_seen = BTreeMap::new();
    for epoch in db.find(id).map(|group| group.early_epochs(now)).unwrap_or_default() {
        let before = rows.remove(&epoch.entry());
        let seen = before.map_or(now, |seen| seen.min(now));
        if before != Some(seen) {
            db.set(FIRST_SEEN, &(id, epoch.entry()), Some(&seen))?;
        }
        first_seen.insert(epoch, seen);
    }
    rows.into_keys().try_for_each(|entry| db.set(FIRST_SEEN, &(id, entry), None).map(drop))?;
    Ok(first_seen)
}
