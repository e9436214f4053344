//! The epoch keys that this identity holds in one group.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::crypto::StoredKeys;
use kinlog_core::{Entry, EpochId, Group, IdentityId, Keyring, Plan, Published, Step, Unreadable};

use super::device::Keys;
use crate::types::{Error, Key, Message, display_time};

/// One identity's keyring for one group. Every method takes that group.
pub(crate) struct GroupKeys {
    me: IdentityId,
    keyring: Keyring,
    /// For each key, erased or not, the number of the record that brought it.
    arrivals: BTreeMap<EpochId, u64>,
    /// The erased epochs that are known to have their rows in the table of expired keys.
    reported: BTreeSet<EpochId>,
}

impl GroupKeys {
    pub(crate) fn new(me: IdentityId) -> Self {
        Self {
            me,
            keyring: Keyring::default(),
            arrivals: BTreeMap::new(),
            reported: BTreeSet::new(),
        }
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

    /// Drops the keys that have been erased from what is `stored`. Returns the erased epochs that it has not
    /// returned before.
    pub(crate) fn handle_erasure(&mut self, group: &Group, stored: &StoredKeys) -> Vec<EpochId> {
        self.keyring.handle_erasure(group, stored);
        self.keyring.erased_epochs(group).filter(|&epoch| self.reported.insert(epoch)).collect()
    }

    /// Whether an epoch's key has arrived. It may have been erased since, which must not change the events.
    pub(crate) fn holds(&self, _: &Group, epoch: EpochId) -> bool {
        self.arrivals.contains_key(&epoch)
    }

    /// Whether an epoch's key has arrived, or nobody would hand it over because the epoch is not live.
    pub(crate) fn has_key(&self, group: &Group, epoch: EpochId, unix_millis: u64) -> bool {
        self.holds(group, epoch) || group.lifetime(epoch).is_some_and(|it| !it.is_live(unix_millis))
    }

    /// Whether an epoch's key is held, and came in a later record than this one.
    pub(crate) fn arrived_after(&self, epoch: EpochId, record: u64) -> bool {
        self.arrivals.get(&epoch).is_some_and(|&arrival| arrival > record)
    }

    /// The next thing that this identity owes the group, according to the planner.
    pub(crate) fn next_step(&self, group: &Group, unix_millis: u64) -> Option<Step> {
        Plan::at(unix_millis).next_step(group, &self.keyring, self.me)
    }

    /// When the passing of time may next give this identity a step.
    pub(crate) fn next_change(&self, group: &Group, unix_millis: u64) -> Option<u64> {
        Plan::at(unix_millis).next_change(group, &self.keyring, self.me)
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
        let topic = self.keyring.topic(group, entry);
        let message = |(id, body)| {
            let topic = topic.as_ref().map(|topic| topic.as_str().to_owned());
            Message { id, author, clock, time, body, person, as_admin, expires, topic }
        };
        Ok(entry.message_ids().zip(bodies).map(message).collect())
    }

    /// The key for an application's own data, which follows from an epoch's key and a label.
    pub(crate) fn application_key(
        &self,
        group: &Group,
        epoch: EpochId,
        label: &[u8],
        unix_millis: u64,
    ) -> Result<Key, Error> {
        let key = match group.lifetime(epoch) {
            Some(lifetime) if lifetime.expires <= unix_millis => Err(Unreadable::Expired),
            _ => self.keyring.reading_key(group, self.me, epoch),
        };
        Ok(Key::new(key.map_err(|reason| Error::NoKey { epoch, reason })?.for_label(epoch, label)))
    }
}
