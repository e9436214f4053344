//! Everything that the database keeps in memory and that follows from the log.
//!
//! It is one value, so that recovery can drop it whole. State that belongs here and is kept anywhere
//! else would outlive a rollback.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::retention::Retention;
use kinlog_core::{
    Applied, ApplyError, Entry, EntryId, EpochId, GroupId, IdentityId, Inbox, JoinRequest,
    Malformed, cbor,
};
use kinlog_store::{Location, Store};

use super::changes::ChangeSet;
use super::confirmation::Confirmation;
use super::emit::Emitter;
use super::events::EventLog;
use super::group::{GroupState, Origin};
use super::history::Indexer;
use super::records::LocalRecord;
use super::rows::{self, LAYOUT, Prefix, Root, RowKey};
use super::stored_event::StoredEvent;
use super::tables::{EXPIRED_KEYS, MESSAGES_GONE, StoredAccount, StoredOffer};
use super::topics::TopicIndexer;
use crate::engine::keys::Keys;
use crate::types::Error;

/// A checkpoint is due once this many rows, or this many bytes of log, are not in the index.
const CHECKPOINT_ROWS: usize = 8192;
const CHECKPOINT_BYTES: u64 = 8 << 20;
/// About what a local record takes in the log besides its key and its value.
const RECORD_OVERHEAD: usize = 64;

#[derive(Default)]
pub(super) struct Memory {
    pub(super) groups: BTreeMap<GroupId, GroupState>,
    pub(super) events: EventLog,
    /// A copy of the table of offers, which is read too often to be decoded each time.
    pub(super) offers: BTreeMap<GroupId, StoredOffer>,
    /// A copy of the table that names the account.
    pub(super) account: Option<StoredAccount>,
    /// A copy of the table of requests to join.
    pub(super) requests: BTreeMap<(GroupId, IdentityId), JoinRequest>,
    /// A copy of the table of groups that may have lost entries.
    pub(super) in_doubt: BTreeSet<GroupId>,
    /// A copy of the table of limits on what this node keeps.
    pub(super) keeps: BTreeMap<GroupId, Option<Retention>>,
    /// About how many bytes of the log are superseded local records, or the framing of commits.
    pub(super) overhead_bytes: u64,
    /// Where a check has found the log damaged.
    pub(super) damaged_at: Option<u64>,
    /// Entries from peers that wait for their past, or were turned away.
    pub(super) inboxes: BTreeMap<GroupId, Inbox>,
    /// What the write in progress has changed so far.
    pub(super) changes: ChangeSet,
    /// Whether a message entry waits for the next commit.
    pub(super) has_staged_messages: bool,
}

impl Memory {
    /// Applies an entry to its group, which starts with its `create`. A malformed entry, which is the
    /// inner error, changes nothing.
    pub(super) fn apply(
        &mut self,
        store: &Store,
        me: IdentityId,
        entry: &Entry,
        origin: Origin,
    ) -> Result<Result<Applied, Malformed>, Error> {
        let id = entry.group();
        let number = self.groups.len() as u32;
        let state = self.groups.entry(id).or_insert_with(|| GroupState::new(id, number, me));
        match state.apply(store, entry, origin) {
            Ok(applied) => Ok(Ok(applied)),
            Err(ApplyError::Index(error)) => Err(error.into()),
            Err(ApplyError::Malformed(malformed)) => {
                if state.view(store).membership_len() == 0 {
                    self.groups.remove(&id);
                }
                Ok(Err(malformed))
            }
        }
    }

    /// Derives the keys, rows and events of an entry that has been applied and has its record. Says
    /// whether it brought a key.
    pub(super) fn index_entry(
        &mut self,
        store: &mut Store,
        keys: &mut Keys,
        entry: &Entry,
        applied: &Applied,
        (record, location): (u64, Location),
    ) -> Result<bool, Error> {
        let state = self.groups.get_mut(&entry.group()).expect("the entry has been applied");
        let new_keys = state.track(keys, entry, record, location);
        state.index(store, entry, applied, location);
        if entry.is_message() {
            Indexer { store, state }.handle_message(entry)?;
        }
        let mut topics = TopicIndexer { store, state, identity: keys.identity() };
        applied.place.into_iter().for_each(|place| topics.handle_message(entry, place, location));
        new_keys.iter().try_for_each(|&epoch| topics.handle_key(epoch))?;
        self.events.begin_record(record, entry.id().as_bytes());
        let mut emitter = Emitter {
            store,
            events: &mut self.events,
            state,
            record: (record, Some(entry.id())),
            held_back: Vec::new(),
        };
        emitter.emit_entry(entry, applied, &new_keys, location)?;
        Ok(!new_keys.is_empty())
    }

    /// Derives the row of a local record, and its events if it has any.
    pub(super) fn index_local(
        &mut self,
        store: &mut Store,
        record: u64,
        data: &[u8],
    ) -> Result<(), Error> {
        let local = LocalRecord::decode(data)?;
        let key = RowKey::local(local.table, &local.key).into_bytes();
        if let Some((id, confirmation)) = Confirmation::in_record(&local)? {
            self.emitter(store, id, record, confirmation.hash(data))
                .ok_or_else(rows::bad_row)?
                .emit_confirmed(confirmation)?;
        } else if let Some((id, event)) = event_of(&local) {
            if let Some(mut emitter) = self.emitter(store, id, record, blake3::hash(data).into()) {
                emitter.emit(event);
            }
        } else if let Ok(Some(old)) = store.get(&key) {
            // This is only an estimate, so an index that fails is left for the next reader to find.
            self.overhead_bytes += (RECORD_OVERHEAD + key.len() + old.len()) as u64;
        }
        match local.value {
            Some(value) => store.put(key, value.into_vec()),
            None => store.delete(key),
        }
        Ok(())
    }

    pub(super) fn checkpoint_if_due(&mut self, store: &mut Store) -> Result<(), Error> {
        let (rows, bytes) = store.unindexed();
        if rows < CHECKPOINT_ROWS && bytes < CHECKPOINT_BYTES {
            return Ok(());
        }
        self.checkpoint(store)
    }

    /// Brings the index up to date, so that the next load need not replay the log up to here.
    pub(super) fn checkpoint(&mut self, store: &mut Store) -> Result<(), Error> {
        self.events.flush(store);
        self.groups.values_mut().for_each(|state| state.save(store));
        if store.unindexed().0 > 0 {
            let root = Root {
                layout: LAYOUT,
                groups: self.groups.len(),
                last_event: self.events.last(),
                overhead_bytes: self.overhead_bytes,
            };
            store.put(RowKey::new(Prefix::Root).into_bytes(), cbor::encode(&root));
        }
        Ok(store.checkpoint()?)
    }

    /// Starts on the events of a local record about a group, if that is held.
    fn emitter<'a>(
        &'a mut self,
        store: &'a mut Store,
        id: GroupId,
        record: u64,
        hash: [u8; 32],
    ) -> Option<Emitter<'a>> {
        let state = self.groups.get_mut(&id)?;
        self.events.begin_record(record, &hash);
        Some(Emitter {
            store,
            events: &mut self.events,
            state,
            record: (record, None),
            held_back: Vec::new(),
        })
    }
}

/// The event that a local record stands for, if it says that something has gone.
fn event_of(record: &LocalRecord) -> Option<(GroupId, StoredEvent)> {
    let key_expired = |((id, epoch), ()): ((_, EntryId), _)| {
        (id, StoredEvent::KeyExpired(EpochId::from_bytes(*epoch.as_bytes())))
    };
    let messages_gone = |(id, (_, messages))| (id, StoredEvent::MessagesGone(messages));
    EXPIRED_KEYS
        .row_in(record)
        .map(key_expired)
        .or_else(|| MESSAGES_GONE.row_in(record).map(messages_gone))
}

/// Writes the row of a salvaged entry that waits for its past.
pub(super) fn index_orphan(store: &mut Store, record: u64, location: Location) {
    let key = RowKey::new(Prefix::Orphans).with(&record.to_be_bytes());
    store.put(key.into_bytes(), location.to_bytes().to_vec());
}
