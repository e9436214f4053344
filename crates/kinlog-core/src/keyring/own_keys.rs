//! The keys that one device has published in a group, and when each is replaced and erased.
//!
//! For example, with a retention of 28 days Bob publishes a key on the 1st, and it receives the epoch that closes
//! on the 7th. He replaces it on the 8th. He erases it when that epoch expires, on the 35th day. Until then it
//! opens what members who have not heard of its successor seal to it.

use std::collections::{BTreeMap, BTreeSet};

use crate::crypto::Secrets;
use crate::device_keys::Key;
use crate::group::Group;
use crate::id::IdentityId;
use crate::index::{EpochNo, Position};
use crate::retention::{HOUR, Lifetime};

#[derive(Default)]
pub(super) struct OwnKeys {
    /// By their public keys, since several `admit`s may carry one.
    pub(super) all: BTreeMap<IdentityId, OwnKey>,
    current: Option<IdentityId>,
    /// The entries of those whose secrets are neither held nor erased.
    pub(super) lost: BTreeSet<Position>,
}

pub(super) struct OwnKey {
    pub(super) secret: Secret,
    /// The time in its entry.
    published: u64,
    /// The time in the entry that has made it cease to be current.
    replaced: Option<u64>,
    /// The expiring epochs of which it can open a copy, as its sealer, its recipient, or a key that knows a node.
    opens: BTreeMap<EpochNo, Lifetime>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secret {
    Held,
    Erased,
    Lost,
}

impl OwnKeys {
    pub(super) fn current(&self) -> Option<&OwnKey> {
        self.all.get(&self.current?)
    }

    /// Records an own key that an entry with this `time` has just published.
    pub(super) fn insert(&mut self, group: &Group, secrets: &mut Secrets, key: Key, time: u64) {
        let public = group.public_key(key);
        let is_erased = secrets.stored(group.id()).is_some_and(|it| it.is_erased(&public));
        let secret = match secrets.find(public) {
            Some(_) => Secret::Held,
            None if is_erased => Secret::Erased,
            None => Secret::Lost,
        };
        self.lost.extend(key.entry.filter(|_| secret == Secret::Lost));
        let new = OwnKey { secret, published: time, replaced: None, opens: BTreeMap::new() };
        self.all.entry(public).or_insert(new);

        let current = group.device_keys.current(key.device).filter(|it| it.entry.is_some());
        let before = std::mem::replace(&mut self.current, current.map(|it| group.public_key(it)));
        for id in [before, Some(public), self.current].into_iter().flatten() {
            let key = self.all.get_mut(&id).expect("every own key is recorded");
            key.replaced = key.replaced.or(Some(time)).filter(|_| Some(id) != self.current);
        }
    }

    /// Records that a key can open a copy of an expiring epoch.
    pub(super) fn note_use(&mut self, key: IdentityId, epoch: EpochNo, lifetime: Lifetime) {
        if let Some(key) = self.all.get_mut(&key).filter(|key| key.secret == Secret::Held) {
            key.opens.insert(epoch, lifetime);
        }
    }
}

impl OwnKey {
    /// When to replace it, if it has been used: a period after it was published, or as soon as it opens an
    /// epoch that has expired.
    pub(super) fn replace_at(&self, now: u64) -> Option<u64> {
        let first_expiry = self.opens.values().map(|lifetime| lifetime.expires).min()?;
        let period = self.period()?;
        // It was dated by a clock that was wrong, or this one is.
        if self.published > now.saturating_add(period) {
            return Some(now);
        }
        Some(first_expiry.min(self.published.saturating_add(period)))
    }

    /// When to erase it, if it has been used and replaced: a period after that, but not before the first
    /// epoch that it opens is `due` to be erased, since it gives a thief nothing until then.
    pub(super) fn erase_at(&self, now: u64, due: impl Fn(EpochNo, Lifetime) -> u64) -> Option<u64> {
        let first_due = self.opens.iter().map(|(&epoch, &it)| due(epoch, it)).min()?;
        let (period, replaced) = (self.period()?, self.replaced?);
        let waited = replaced.saturating_add(period);
        Some(match replaced > now.saturating_add(HOUR) {
            true => waited.clamp(first_due, first_due.saturating_add(period)),
            false => waited.max(first_due),
        })
    }

    pub(super) fn erase(&mut self) {
        self.secret = Secret::Erased;
        self.opens.clear();
    }

    fn period(&self) -> Option<u64> {
        self.opens.values().map(|lifetime| lifetime.period()).min()
    }
}
