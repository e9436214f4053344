//! Every entry that was ever written, as someone who listens to all links would have it.
//!
//! Lifetimes are worked out here from the numbers in the entries, and not by the product's code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog_core::entry::{Body, Kind, KnownExtension};
use kinlog_core::retention::{DAY, Lifetime};
use kinlog_core::{Entry, EntryId, EpochId, MessageId};

#[derive(Default)]
pub(super) struct Recording {
    /// Each entry with its payload, after all that it depends on.
    pub(super) entries: Vec<Arc<Entry>>,
    by_id: BTreeMap<EntryId, Arc<Entry>>,
    /// The entries that carry messages.
    pub(super) messages: Vec<Arc<Entry>>,
    pub(super) epochs: BTreeMap<EpochId, Epoch>,
    /// The `erase` entries that name each message.
    erasures: BTreeMap<MessageId, Vec<Arc<Entry>>>,
}

pub(super) struct Epoch {
    pub(super) lifetime: Option<Lifetime>,
    /// The entries that seal its key, its own first.
    handovers: Vec<EntryId>,
    /// The later epochs that wrap its key.
    wrapped_by: Vec<EpochId>,
}

/// A quarter of a retention, but from one day to seven.
pub(super) fn period_of(retention: u64) -> u64 {
    (retention / 4).clamp(DAY, 7 * DAY)
}

pub(super) fn retention_of(lifetime: Lifetime) -> u64 {
    lifetime.expires - lifetime.closes
}

/// The epoch that an entry starts or hands over.
pub(super) fn sealed_by(entry: &Entry) -> Option<EpochId> {
    match entry.body() {
        Body::EpochInit(_) => Some(EpochId::from_bytes(*entry.id().as_bytes())),
        Body::ReAdd(readd) => Some(readd.epoch),
        Body::ReAddByKey(readd) => Some(readd.epoch),
        _ => None,
    }
}

pub(super) fn epoch_of(message: &Entry) -> EpochId {
    message.header().stamp.expect("it is a message entry").epoch
}

impl Recording {
    /// Adds an entry that its author has just written.
    pub(super) fn add(&mut self, entry: &Arc<Entry>) {
        self.by_id.insert(entry.id(), entry.clone());
        self.entries.push(entry.clone());
        if let Some(id) = sealed_by(entry) {
            let lifetime = KnownExtension::Lifetime.read(entry.extensions());
            let new = Epoch { lifetime, handovers: Vec::new(), wrapped_by: Vec::new() };
            self.epochs.entry(id).or_insert(new).handovers.push(entry.id());
        }
        match entry.body() {
            Body::Message(_) => self.messages.push(entry.clone()),
            Body::EpochInit(init) => {
                for (older, _) in &init.wrapped_keys {
                    let older = self.epochs.get_mut(older).expect("it is in the entry's past");
                    older.wrapped_by.extend(sealed_by(entry));
                }
            }
            Body::Erase(list) => {
                for id in list.iter().flat_map(|erased| erased.message_ids()) {
                    self.erasures.entry(id).or_default().push(entry.clone());
                }
            }
            _ => {}
        }
    }

    pub(super) fn get(&self, id: EntryId) -> Option<&Arc<Entry>> {
        self.by_id.get(&id)
    }

    pub(super) fn entry(&self, id: EntryId) -> &Arc<Entry> {
        &self.by_id[&id]
    }

    pub(super) fn lifetime(&self, message: &Entry) -> Option<Lifetime> {
        self.epochs[&epoch_of(message)].lifetime
    }

    /// When an entry of a message log expires. That is `u64::MAX` if it does not.
    pub(super) fn expiry(&self, entry: &Entry) -> u64 {
        if let Body::Erase(list) = entry.body() {
            let named = list.iter().map(|erased| self.expiry(self.entry(erased.entry)));
            return named.max().unwrap_or(u64::MAX);
        }
        let expiry = |it: Lifetime| it.expires.min(entry.header().time + retention_of(it));
        self.lifetime(entry).map_or(u64::MAX, expiry)
    }

    pub(super) fn erasures_of(&self, message: MessageId) -> &[Arc<Entry>] {
        self.erasures.get(&message).map_or(&[], Vec::as_slice)
    }

    /// Every entry that seals an epoch's key, or the key of an epoch from which that follows.
    pub(super) fn ways_to(&self, epoch: EpochId) -> Vec<EntryId> {
        let (mut found, mut next) = (BTreeSet::from([epoch]), vec![epoch]);
        while let Some(epoch) = next.pop() {
            next.extend(self.epochs[&epoch].wrapped_by.iter().filter(|&&it| found.insert(it)));
        }
        found.iter().flat_map(|epoch| self.epochs[epoch].handovers.clone()).collect()
    }

    /// The retentions of all the expiring epochs.
    pub(super) fn retentions(&self) -> BTreeSet<u64> {
        self.epochs.values().filter_map(|epoch| epoch.lifetime).map(retention_of).collect()
    }

    pub(super) fn longest_period(&self) -> u64 {
        period_of(self.retentions().pop_last().unwrap_or(0))
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        self.entries.iter().any(|entry| entry.header().kind == kind)
    }
}
