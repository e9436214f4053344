//! The epoch keys that this identity holds in one group.

use std::collections::BTreeMap;

use kinlog_core::{Entry, EpochId, Group, IdentityId, Keyring, Published, Step, Unreadable, plan};

use super::device::Keys;
use crate::types::{Error, Key, Message, display_time};

/// One identity's keyring for one group. Every method takes that group.
pub(crate) struct GroupKeys {
    me: IdentityId,
    keyring: Keyring,
    /// For each key, the number of the record that brought it.
    arrivals: BTreeMap<EpochId, u64>,
}

impl GroupKeys {
    pub(crate) fn new(me: IdentityId) -> Self {
        Self { me, keyring: Keyring::default(), arrivals: BTreeMap::new() }
    }

    pub(crate) fn me(&self) -> IdentityId {
        self.me
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// Opens the keys that the entry in a record seals for this identity, and returns their epochs.
    pub(crate) fn open(
        &mut self,
        keys: &mut Keys,
        group: &Group,
        entry: &Entry,
        record: u64,
    ) -> Vec<EpochId> {
        let opened = self.keyring.handle_entry(group, entry, &mut keys.secrets);
        self.arrivals.extend(opened.iter().map(|&epoch| (epoch, record)));
        opened
    }

    pub(crate) fn holds(&self, group: &Group, epoch: EpochId) -> bool {
        self.keyring.key(group, epoch).is_some()
    }

    /// Whether an epoch's key is held, and came in a later record than this one.
    pub(crate) fn arrived_after(&self, epoch: EpochId, record: u64) -> bool {
        self.arrivals.get(&epoch).is_some_and(|&arrival| arrival > record)
    }

    /// The next thing that this identity owes the group, according to the planner.
    pub(crate) fn next_step(&self, group: &Group) -> Option<Step> {
        plan(group, &self.keyring, self.me)
    }

    /// Decrypts the messages of an entry.
    pub(crate) fn decrypt(&self, group: &Group, entry: &Entry) -> Result<Vec<Message>, Unreadable> {
        let bodies = self.keyring.read(group, self.me, entry)?;
        let header = entry.header();
        let clock = header.stamp.map_or(0, |stamp| stamp.clock);
        let time = display_time(header.time);
        let (author, published) = (header.author, Published::of(group, entry));
        let (person, as_admin) =
            published.map_or((author, false), |it| (it.person(), it.is_as_admin()));
        let lifetime = header.stamp.and_then(|stamp| group.lifetime(stamp.epoch));
        let expires = lifetime.map(|lifetime| display_time(lifetime.expiry_of(header.time)));
        let message =
            |(id, body)| Message { id, author, clock, time, body, person, as_admin, expires };
        Ok(entry.message_ids().zip(bodies).map(message).collect())
    }

    /// The key for an application's own data, which follows from an epoch's key and a label.
    pub(crate) fn application_key(
        &self,
        group: &Group,
        epoch: EpochId,
        label: &[u8],
    ) -> Result<Key, Error> {
        let key = self.keyring.reading_key(group, self.me, epoch);
        Ok(Key::new(key.map_err(|reason| Error::NoKey { epoch, reason })?.for_label(epoch, label)))
    }
}
