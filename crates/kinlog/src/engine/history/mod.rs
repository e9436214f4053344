//! Ends history when its time is up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::GroupId;
use rand::CryptoRng;

use super::db::{Db, key_state};
use super::keys::Keys;
use super::peers::Now;
use crate::types::Error;

/// When each group next has a secret to erase, in milliseconds since 1970.
#[derive(Default)]
pub(super) struct KeyExpiry(BTreeMap<GroupId, u64>);

impl KeyExpiry {
    /// The membership of these groups may have changed.
    pub(super) fn handle_membership(&mut self, db: &Db, changed: &[GroupId]) {
        let expiring =
            changed.iter().filter(|&&id| db.find(id).is_some_and(|it| it.has_had_retention()));
        self.0.extend(expiring.map(|&id| (id, 0)));
    }

    pub(super) fn take_due(&mut self, now: u64) -> BTreeSet<GroupId> {
        self.0.extract_if(.., |_, due| *due <= now).map(|(id, _)| id).collect()
    }

    pub(super) fn run(
        &mut self,
        db: &mut Db,
        keys: &mut Keys,
        rng: &mut dyn CryptoRng,
        id: GroupId,
        now: u64,
    ) -> Result<(), Error> {
        if db.find(id).is_some() {
            self.0
                .extend(key_state::expire_keys(db, keys, rng, id, now, now)?.map(|due| (id, due)));
        }
        Ok(())
    }

    pub(super) fn deadline(&self, now: Now) -> Option<Duration> {
        let due = self.0.values().min()?;
        Some(now.elapsed + Duration::from_millis(due.saturating_sub(now.unix_millis)))
    }
}
