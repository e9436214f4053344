//! Which entries of a group one peer holds, and which of those another should come to hold.
//!
//! Settled peers need not hold the same. For example, one may have compacted its log since a message expired,
//! and the other not yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kinlog_core::entry::{Body, KnownExtension};
use kinlog_core::retention::Lifetime;
use kinlog_core::{Entry, EntryId, MessageId};

pub(super) struct Held {
    /// The entries that it has with their payloads.
    entries: BTreeMap<EntryId, Arc<Entry>>,
    /// The messages that its `erase` entries name.
    erased: BTreeSet<MessageId>,
    clock: u64,
    keep: Option<Duration>,
}

impl Held {
    pub(super) fn new(
        entries: impl Iterator<Item = Arc<Entry>>,
        clock: u64,
        keep: Option<Duration>,
    ) -> Self {
        let entries =
            BTreeMap::from_iter(entries.filter(|it| !it.is_stub()).map(|it| (it.id(), it)));
        let mut erased = BTreeSet::new();
        for entry in entries.values() {
            if let Body::Erase(list) = entry.body() {
                erased.extend(list.iter().flat_map(|it| it.message_ids()));
            }
        }
        Self { entries, erased, clock, keep }
    }

    /// The entries that `other` lacks, and that have ended for neither peer.
    pub(super) fn due_to(&self, other: &Self) -> BTreeSet<EntryId> {
        let lacked = self.entries.values().filter(|it| !other.entries.contains_key(&it.id()));
        let lasts = |entry: &&Arc<Entry>| {
            let expiry = self.expiry(entry);
            !entry.is_message() || [self, other].iter().all(|peer| peer.wants(entry, expiry))
        };
        lacked.filter(lasts).map(|entry| entry.id()).collect()
    }

    fn expiry(&self, entry: &Entry) -> Option<u64> {
        let header = entry.header();
        if let Body::Erase(_) = entry.body() {
            return KnownExtension::Expires.read(&header.extensions);
        }
        let epoch = self.entries.get(&header.stamp?.epoch.entry())?;
        let lifetime: Lifetime = KnownExtension::Lifetime.read(epoch.extensions())?;
        Some(lifetime.expiry_of(header.time))
    }

    fn wants(&self, entry: &Entry, expiry: Option<u64>) -> bool {
        let age = Duration::from_millis(self.clock.saturating_sub(entry.header().time));
        expiry.is_none_or(|expiry| self.clock < expiry)
            && self.keep.is_none_or(|keep| age < keep)
            && !entry.message_ids().all(|id| self.erased.contains(&id))
    }
}
