//! The database itself: the store, and the state in memory that follows from it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kinlog_core::retention::{DAY, HOUR, Retention};
use kinlog_core::{
    Applied, DeviceIndex, Entry, EntryId, GroupId, IdentityId, Inbox, JoinRequest, Malformed, Role,
};
use kinlog_store::{Location, Record, Store};
use rand::CryptoRng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::changes::ChangeSet;
use super::events::EventRecord;
use super::group::{GroupRef, Origin};
use super::history::{self, Endings};
use super::history_state::Lacks;
use super::load::load;
use super::memory::Memory;
use super::message_rows::StoredMessages;
use super::quota::Quota;
use super::rebuilder::Rebuilder;
use super::records::{ENTRY_RECORD, LOCAL_RECORD, LocalRecord};
use super::rows::{self, RowKey};
use super::space::DiskSpace;
use super::tables::{
    ACCOUNT, CONFIRMED_EXCLUSIONS, CONFIRMED_MESSAGES, ERASURES, JOIN_REQUESTS, KEEP, OFFERS,
    OWNER, OfferAnswer, PendingErasure, StoredAccount, StoredOffer, Table, TableKey,
    UNSETTLED_SINCE,
};
use super::tally::Tally;
use crate::engine::keys::Keys;
use crate::types::{
    Change, Error, EventPosition, IdentityError, Metrics, Quotas, Reporter, StorageError,
};

/// One identity's log, its index, and the state of its groups.
pub(crate) struct Db {
    /// This is dropped before the store, which holds the lock on the folder that it writes to.
    pub(super) rebuilder: Option<Rebuilder>,
    /// Whether something may have come back, since its last slice, that a compaction would remove.
    pub(super) has_revived: bool,
    pub(super) store: Store,
    pub(super) memory: Memory,
    pub(super) tally: Tally,
    pub(super) space: DiskSpace,
    pub(super) quota: Quota,
    /// The last failure to read or write the log, until all of it has been verified.
    pub(super) failure: Option<StorageError>,
    /// How many milliseconds this node's clock is ahead of its peers', while they contradict it.
    pub(super) clock_ahead: Option<i64>,
    pub(super) progress: Reporter,
    pub(super) counters: Counters,
    /// Milliseconds since 1970, as of the present turn. Readers and peers are not given what has expired by then.
    now: u64,
    /// The latest time by this node's clock with which the date on another's new entry has agreed.
    clock_confirmed: Option<u64>,
    me: IdentityId,
    /// Stands for this log in cursors. The log's own id keys its checksums, so it is never given out.
    log_tag: u64,
}

/// What the database has done since it was opened.
#[derive(Default)]
pub(super) struct Counters {
    syncs: u64,
    sync_time: Duration,
    pub(super) refused_entries: u64,
    /// How often the log has been replaced, which moves every record.
    pub(super) rewrites: u64,
}

/// Opening and recovering.
impl Db {
    /// Loads a store, and reports every group as changed. A new log is tied to this identity, and
    /// another identity's is refused.
    pub(crate) fn open(
        store: Store,
        keys: &mut Keys,
        quotas: Quotas,
        progress: Reporter,
    ) -> Result<(Self, ChangeSet), Error> {
        let tag = blake3::derive_key("kinlog 1 cursor tag", &store.id());
        let mut db = Self {
            rebuilder: None,
            has_revived: false,
            store,
            memory: Memory::default(),
            tally: Tally::empty(keys.me()),
            space: DiskSpace::default(),
            quota: Quota::new(quotas),
            failure: None,
            clock_ahead: None,
            progress,
            counters: Counters::default(),
            now: 0,
            clock_confirmed: None,
            me: keys.me(),
            log_tag: u64::from_be_bytes(*tag.first_chunk().expect("32 bytes hold 8")),
        };
        let mut changes = ChangeSet::default();
        db.reload(keys, None, &mut changes)?;
        let owner = match db.get(OWNER, &()) {
            Ok(owner) if owner.is_some() || db.store.last_number() == 0 => owner,
            _ => {
                db.reload(keys, Some("it does not name the log's owner"), &mut changes)?;
                db.get(OWNER, &())?
            }
        };
        match owner {
            Some(owner) => db.check_owner(owner)?,
            None if db.store.is_read_only() => {}
            None => {
                db.stage_local(&OWNER.record(&(), Some(&db.me)).encode())?;
                db.store.commit()?;
            }
        }
        db.tally = Tally::open(&db.store, &db.memory, db.me)?;
        db.space = DiskSpace::open(&mut db.store);
        Ok((db, changes))
    }

    /// Drops what is staged and all that is in memory, and loads the durable state. Given a reason to
    /// `rebuild` the index, or if that proves to be damaged, it replays the whole log.
    ///
    /// Every group is marked in `changes`, including those that have gone, and even if this fails.
    pub(crate) fn reload(
        &mut self,
        keys: &mut Keys,
        rebuild: Option<&str>,
        changes: &mut ChangeSet,
    ) -> Result<(), Error> {
        let mut rebuild = rebuild.map(str::to_owned);
        for id in std::mem::take(&mut self.memory).groups.into_keys() {
            changes.group_mut(id).membership = true;
        }
        // An index that fails while it is being rebuilt gets one more chance.
        let mut rebuilds_left = 2;
        self.memory = loop {
            let emptied = match &rebuild {
                None => self.store.rewind(),
                Some(why) => {
                    tracing::info!(why, "rebuilding the index from the log");
                    rebuilds_left -= 1;
                    self.store.reset_index()
                }
            };
            let emptied = emptied.map_err(Error::from);
            match emptied.and_then(|()| load(&mut self.store, keys, &self.progress)) {
                Ok(memory) => break memory,
                Err(error) => match error.index_fault() {
                    Some(why) if rebuilds_left > 0 => rebuild = Some(why.to_owned()),
                    _ => return Err(error),
                },
            }
        };
        for &id in self.memory.groups.keys() {
            changes.group_mut(id).membership = true;
            changes.group_mut(id).add_newcomer(DeviceIndex::new(0));
        }
        Ok(())
    }

    pub(super) fn check_owner(&self, owner: IdentityId) -> Result<(), Error> {
        if owner != self.me {
            return Err(IdentityError::WrongOwner { owner, given: self.me }.into());
        }
        Ok(())
    }
}

/// Writing. Nothing is durable before [`Db::commit`], and after any storage error the database must be
/// loaded again.
impl Db {
    /// Applies an entry and stages it. This is the only way in for a new entry, whether it is this
    /// node's `own` or another's. A malformed entry, which is the inner error, changes nothing.
    pub(crate) fn ingest(
        &mut self,
        keys: &mut Keys,
        entry: &Entry,
        own: bool,
    ) -> Result<Result<(), Malformed>, Error> {
        let applied = match self.memory.apply(&self.store, self.me, entry, Origin::Elsewhere)? {
            Ok(applied) => applied,
            Err(malformed) => return Ok(Err(malformed)),
        };
        let (group, who) = (entry.group(), entry.header().author);
        if applied.forks {
            tracing::warn!(%group, %who, "a log has forked, as after a restored backup; both branches are kept");
        }
        let record = self.store.stage(ENTRY_RECORD, entry.bytes());
        let brought_key =
            self.memory.index_entry(&mut self.store, keys, entry, &applied, record)?;
        let first_newcomer = self.first_newcomer(self.group(group)?, &applied);
        self.tally.handle_growth(group);
        self.memory.has_staged_messages |= entry.is_message();
        if who != self.me && entry.header().time.abs_diff(self.now) <= DAY {
            self.clock_confirmed = Some(self.now);
        }
        self.note_history(group)?;

        // A device that one group's removal kept out of the others may be wanted there once that is void.
        let concerns_account = (self.memory.account.as_ref())
            .is_some_and(|account| account.group == Some(group) || applied.overturned);
        let changes = self.memory.changes.group_mut(group);
        changes.concerns_account |= concerns_account;
        // Any entry may be the last that a group had lost, after which its watcher may write again.
        changes.membership |= !entry.is_message() || self.tally.were_short().contains(&group);
        changes.add_growth(entry.is_message().then_some(who), own);
        first_newcomer.into_iter().for_each(|device| changes.add_newcomer(device));
        if brought_key && who != self.me {
            self.memory.changes.notifications.push(Change::KeyArrived { group });
        }
        Ok(Ok(()))
    }

    /// Stages a new value for a key of a table or, with none, its removal. Says whether that changed it.
    pub(crate) fn set<K: TableKey, V: Serialize + DeserializeOwned>(
        &mut self,
        table: Table<K, V>,
        key: &K,
        value: Option<&V>,
    ) -> Result<bool, Error> {
        self.stage_if_different(&table.record(key, value))
    }

    /// Stages how much of a group's history this node keeps.
    pub(crate) fn set_keep(&mut self, id: GroupId, keep: Option<Retention>) -> Result<(), Error> {
        if self.keep(id) != keep {
            self.set(KEEP, &id, Some(&keep))?;
            self.memory.keeps.insert(id, keep);
            self.memory.changes.group_mut(id).history = true;
            self.has_revived = true;
        }
        Ok(())
    }

    pub(crate) fn set_time(&mut self, unix_millis: u64) {
        self.now = unix_millis;
    }

    /// Stages an offer of a group, or the answer to it.
    pub(crate) fn set_offer(&mut self, group: GroupId, offer: StoredOffer) -> Result<(), Error> {
        self.set(OFFERS, &group, Some(&offer))?;
        let answer = offer.answer;
        let before = self.memory.offers.insert(group, offer).map(|offer| offer.answer);
        match answer {
            OfferAnswer::Accepted => self.memory.changes.group_mut(group).accepted = true,
            OfferAnswer::Pending if before != Some(answer) => {
                self.memory.changes.notifications.push(Change::Offered { group })
            }
            _ => {}
        }
        Ok(())
    }

    /// Stages which account this device belongs to.
    pub(crate) fn set_account(&mut self, account: Option<StoredAccount>) -> Result<(), Error> {
        self.set(ACCOUNT, &(), account.as_ref())?;
        if let Some(group) = account.as_ref().and_then(|account| account.group) {
            self.memory.changes.group_mut(group).concerns_account = true;
        }
        self.memory.account = account;
        Ok(())
    }

    /// Stages a request to join or, with none, that the bearer's is dropped.
    pub(crate) fn set_request(
        &mut self,
        group: GroupId,
        bearer: IdentityId,
        request: Option<&JoinRequest>,
    ) -> Result<(), Error> {
        self.set(JOIN_REQUESTS, &(group, bearer), request)?;
        match request {
            Some(request) => {
                self.memory.requests.insert((group, bearer), request.clone());
                self.memory.changes.group_mut(group).requests = true;
            }
            None => _ = self.memory.requests.remove(&(group, bearer)),
        }
        Ok(())
    }

    /// Stages that a group's requests are dropped if they have been admitted, or can no longer be.
    pub(crate) fn drop_dead_requests(
        &mut self,
        id: GroupId,
        unix_millis: u64,
    ) -> Result<(), Error> {
        let Some(group) = self.find(id) else { return Ok(()) };
        let dead = self
            .requests_in(id)
            .filter(|it| group.invites().judge(&it.claim, unix_millis) != Ok(true));
        let bearers = Vec::from_iter(dead.map(|request| request.claim.bearer.device()));
        bearers.into_iter().try_for_each(|bearer| self.set_request(id, bearer, None))
    }

    /// Stages how far each branch of this node's own message log is confirmed.
    pub(crate) fn confirm_messages(
        &mut self,
        group: GroupId,
        extent: Vec<u64>,
    ) -> Result<(), Error> {
        self.set(CONFIRMED_MESSAGES, &group, Some(&extent)).map(drop)
    }

    /// Stages that one of this node's own exclusions is confirmed.
    pub(crate) fn confirm_exclusion(&mut self, group: GroupId, id: EntryId) -> Result<(), Error> {
        self.set(CONFIRMED_EXCLUSIONS, &(group, id), Some(&())).map(drop)
    }

    /// Makes the secrets of the device keys durable at once. Says whether they were not yet.
    pub(crate) fn save_keys(
        &mut self,
        keys: &mut Keys,
        rng: &mut dyn CryptoRng,
    ) -> Result<bool, Error> {
        keys.save(&mut self.store, rng)
    }

    /// Ends the batch that is being staged. A crash keeps all of a batch or none of it.
    pub(crate) fn end_batch(&mut self) {
        self.store.end_batch();
    }

    /// Ends a write, and returns what it changed.
    ///
    /// If the write has left a group unsettled, the time is staged in the write's last batch, so that a
    /// crash keeps it with the entry. An entry's own time would not do: it is only its author's word.
    pub(crate) fn finish_write(&mut self, unix_millis: u64) -> Result<ChangeSet, Error> {
        let changes = std::mem::take(&mut self.memory.changes);
        for id in changes.membership() {
            let is_owed = self.find(id).is_some_and(GroupRef::has_work_owed);
            let since = self.get(UNSETTLED_SINCE, &id)?.unwrap_or(unix_millis);
            self.set(UNSETTLED_SINCE, &id, is_owed.then_some(&since))?;
            self.drop_dead_requests(id, unix_millis)?;
        }
        self.end_batch();
        Ok(changes)
    }

    /// Makes all that is staged durable, with one sync.
    pub(crate) fn commit(&mut self) -> Result<(), Error> {
        // The real clock is read only for the metrics.
        let start = (self.store.staged_bytes() > 0).then(Instant::now);
        let has_messages = std::mem::take(&mut self.memory.has_staged_messages);
        let outcome = self.space.commit(&mut self.store, has_messages);
        if let Some(start) = start {
            self.memory.overhead_bytes += kinlog_store::COMMIT_OVERHEAD;
            self.counters.syncs += 1;
            self.counters.sync_time += start.elapsed();
        }
        outcome.map(|()| self.tally.update(&mut self.store, &self.memory))
    }

    /// Brings the index up to date, so that the next load replays nothing. Nothing may be staged.
    pub(crate) fn checkpoint(&mut self) -> Result<(), Error> {
        self.memory.checkpoint(&mut self.store)
    }

    /// As [`Db::checkpoint`], if the index has fallen far enough behind.
    pub(crate) fn checkpoint_if_due(&mut self) -> Result<(), Error> {
        self.memory.checkpoint_if_due(&mut self.store)
    }

    pub(super) fn stage_local(&mut self, data: &[u8]) -> Result<(), Error> {
        let (number, _) = self.store.stage(LOCAL_RECORD, data);
        self.memory.index_local(&mut self.store, number, data)
    }

    fn stage_if_different(&mut self, record: &LocalRecord) -> Result<bool, Error> {
        let stored = self.store.get(RowKey::local(record.table, &record.key).as_bytes())?;
        if stored.as_ref() == record.value.as_deref() {
            return Ok(false);
        }
        self.stage_local(&record.encode()).map(|()| true)
    }

    /// Stages that some erased entries are destroyed in a day. That gives a revocation time to arrive, and
    /// withdraw the `erase`.
    pub(super) fn schedule_erasure(&mut self, new: PendingErasure) -> Result<(), Error> {
        let due = self.now.saturating_add(DAY).div_ceil(HOUR).saturating_mul(HOUR);
        let old = self.get(ERASURES, &due)?.unwrap_or_default();
        let both =
            PendingErasure { record: old.record.max(new.record), bytes: old.bytes + new.bytes };
        self.set(ERASURES, &due, Some(&both)).map(drop)
    }

    /// Acts on what the last entry has changed about the end of a group's history.
    fn note_history(&mut self, id: GroupId) -> Result<(), Error> {
        let Some(state) = self.memory.groups.get_mut(&id) else { return Ok(()) };
        let news = state.history.take_news();
        self.memory.changes.group_mut(id).history |= news.lacks || news.erased_bytes > 0;
        self.has_revived |= news.has_revived;
        if news.erased_bytes > 0 {
            let record = self.store.last_number();
            self.schedule_erasure(PendingErasure { record, bytes: news.erased_bytes })?;
        }
        Ok(())
    }

    /// The lowest device that an entry has made a member. If this identity is among them, every other
    /// member is new to it.
    fn first_newcomer(&self, group: GroupRef<'_>, applied: &Applied) -> Option<DeviceIndex> {
        let changes = applied.roles.iter();
        let joined = changes.filter(|c| c.before <= Some(Role::Former) && c.after > Role::Former);
        let device =
            |who| if who == self.me { Some(DeviceIndex::new(0)) } else { group.device(&who) };
        joined.filter_map(|change| device(change.who)).min()
    }
}

/// Reading. All of it includes what is staged.
impl Db {
    /// The identity whose database this is.
    pub(crate) fn me(&self) -> IdentityId {
        self.me
    }

    pub(crate) fn find(&self, id: GroupId) -> Option<GroupRef<'_>> {
        self.memory.groups.get(&id).map(|state| state.view(&self.store))
    }

    /// As [`Db::find`], for a group that the caller has named and so expects to be held.
    pub(crate) fn group(&self, id: GroupId) -> Result<GroupRef<'_>, Error> {
        self.find(id).ok_or(Error::UnknownGroup(id))
    }

    /// Every group, in the order of their ids.
    pub(crate) fn groups(&self) -> impl ExactSizeIterator<Item = GroupRef<'_>> {
        self.memory.groups.values().map(|state| state.view(&self.store))
    }

    /// A group's message entries, of which a group that is not held has none.
    pub(crate) fn messages_of(&self, id: GroupId) -> StoredMessages<'_> {
        let none = StoredMessages { store: &self.store, group: u32::MAX };
        self.find(id).map_or(none, GroupRef::message_index)
    }

    /// The time of the present turn, in milliseconds since 1970.
    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    /// The last such time with which the date on a new entry by someone else has agreed, to within a day.
    pub(crate) fn clock_confirmed(&self) -> Option<u64> {
        self.clock_confirmed
    }

    /// How much of a group's history this node keeps, unless it keeps all.
    pub(crate) fn keep(&self, id: GroupId) -> Option<Retention> {
        self.memory.keeps.get(&id).copied().flatten()
    }

    /// What this node wants and lacks of a group, unless its history has never been limited in any way.
    pub(crate) fn lacks(&self, id: GroupId) -> Result<Option<Lacks>, Error> {
        let group =
            self.find(id).filter(|it| it.has_endings() || self.memory.keeps.contains_key(&id));
        group.map(|group| history::lacks(group, self.keep(id), self.now)).transpose()
    }

    /// Whether messages can end in any group.
    pub(crate) fn has_endings(&self) -> bool {
        self.groups().any(|group| self.endings(group.id()).apply_to(group))
    }

    /// What has ended by now for this node, in a group.
    pub(crate) fn endings(&self, id: GroupId) -> Endings {
        Endings::at(self.now, self.keep(id))
    }

    pub(crate) fn offers(&self) -> &BTreeMap<GroupId, StoredOffer> {
        &self.memory.offers
    }

    pub(crate) fn account(&self) -> Option<&StoredAccount> {
        self.memory.account.as_ref()
    }

    /// The requests to join that are kept, by group and bearer.
    pub(crate) fn requests(&self) -> &BTreeMap<(GroupId, IdentityId), JoinRequest> {
        &self.memory.requests
    }

    pub(crate) fn requests_in(&self, id: GroupId) -> impl Iterator<Item = &JoinRequest> {
        let [first, last] = [0, u8::MAX].map(|byte| (id, IdentityId::from_bytes([byte; 32])));
        self.memory.requests.range(first..=last).map(|(_, request)| request)
    }

    pub(crate) fn get<K: TableKey, V: Serialize + DeserializeOwned>(
        &self,
        table: Table<K, V>,
        key: &K,
    ) -> Result<Option<V>, Error> {
        table.get(&self.store, key)
    }

    /// Every row of a table, in the order of their keys.
    pub(crate) fn list<K: TableKey, V: Serialize + DeserializeOwned>(
        &self,
        table: Table<K, V>,
    ) -> Result<Vec<(K, V)>, Error> {
        table.scan(&self.store, &[])
    }

    /// One group's rows of a table, each with the second part of its key.
    pub(crate) fn list_in_group<K: TableKey, V: Serialize + DeserializeOwned>(
        &self,
        table: Table<(GroupId, K), V>,
        group: GroupId,
    ) -> Result<Vec<(K, V)>, Error> {
        let rows = table.scan(&self.store, group.as_bytes())?;
        Ok(rows.into_iter().map(|((_, key), value)| (key, value)).collect())
    }

    /// The record at a location, checked against its checksum.
    pub(crate) fn record_at(&self, location: Location) -> Result<Record, Error> {
        Ok(self.store.read(location)?)
    }

    pub(crate) fn entry_at(&self, location: Location) -> Result<Entry, Error> {
        rows::decode_entry(self.record_at(location)?.data)
    }

    /// The store, for what reads the log as a whole.
    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// How often the log has been replaced since it was opened. Offsets do not survive that.
    pub(crate) fn rewrites(&self) -> u64 {
        self.counters.rewrites
    }

    /// The number that stands for this log in cursors.
    pub(crate) fn log_tag(&self) -> u64 {
        self.log_tag
    }

    pub(crate) fn last_event(&self) -> EventPosition {
        self.memory.events.last()
    }

    /// The events at and after a position, from at most so many chunks of the index.
    pub(crate) fn events_from(
        &self,
        from: EventPosition,
        chunks: usize,
    ) -> Result<Vec<EventRecord>, Error> {
        self.memory.events.read(&self.store, from, chunks)
    }

    /// Fills in the database's figures.
    pub(crate) fn report(&self, metrics: &mut Metrics) {
        metrics.groups = self.groups().len();
        metrics.waiting_entries = self.memory.inboxes.values().map(Inbox::len).sum();
        metrics.refused_entries = self.counters.refused_entries;
        metrics.log_rewrites = self.counters.rewrites;
        metrics.disk_syncs = self.counters.syncs;
        metrics.disk_sync_time = self.counters.sync_time;
    }
}
