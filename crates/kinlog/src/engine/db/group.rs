//! What the node keeps of one group: its state in memory, and a view that joins that to the store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use kinlog_core::entry::Kind;
use kinlog_core::retention::Retention;
use kinlog_core::{
    Applied, ApplyError, BranchNo, Clocks, DeviceIndex, Entry, EntryId, EpochId, Format, Group,
    GroupId, IdentityId, LogBranch, Position, Span, cbor,
};
use kinlog_store::{Location, Store};
use serde::{Deserialize, Serialize};

use super::confirmation::Confirmation;
use super::history_state::{HistoryState, HistorySummary};
use super::message_rows::{self, StoredMessages};
use super::rows::{self, Prefix, RowKey};
use crate::engine::keys::{GroupKeys, Keys};
use crate::types::Error;

/// The kinds of entry of which [`Landmarks::last_by_admin`] is one.
const LANDMARK_KINDS: [Kind; 8] = [
    Kind::ADD_MEMBER,
    Kind::DEMOTE,
    Kind::SET_REPLICAS,
    Kind::UPGRADE,
    Kind::ADD_DEVICE,
    Kind::ADMIT,
    Kind::REVOKE_INVITE,
    Kind::DEVICE_KEY,
];

/// The state in memory of a group of which at least `create` is held.
pub(super) struct GroupState {
    pub(super) rules: Group,
    pub(super) keys: GroupKeys,
    pub(super) history: HistoryState,
    /// Stands for the group in the keys of the index.
    number: u32,
    /// Where each membership entry is, by position.
    membership: Vec<Location>,
    message_entries: u64,
    message_logs: u64,
    /// The size of all its entries.
    bytes: u64,
    /// The size of its membership entries.
    membership_bytes: u64,
    landmarks: Landmarks,
    /// The number of the record of its last entry.
    last_record: u64,
    /// The number of the first record with a kind of entry about keys that format 1 lacks.
    first_record_with_named_keys: Option<u64>,
    /// As of the last membership entry.
    milestones: Milestones,
    /// For each branch of this node's own message log, the last sequence number that is confirmed.
    confirmed_messages: Vec<u64>,
    /// This node's own exclusions that are not confirmed.
    unconfirmed_exclusions: BTreeMap<EntryId, Location>,
    /// The authors whose message logs have grown since the last checkpoint. It is absent if nothing at
    /// all has changed.
    unsaved: Option<BTreeSet<DeviceIndex>>,
}

/// Where an entry comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The node's own log, from which a compaction may have removed the message before it.
    Log,
    Elsewhere,
}

/// The entries whose loss would matter most. Until there is one of a kind, the `create` stands for it.
#[derive(Clone, Copy)]
pub(super) struct Landmarks {
    /// How many `exclude-member` and `remove-device` entries there are.
    pub(super) exclusions: u64,
    pub(super) last_exclusion: EntryId,
    /// The last other entry that changes the roster, the pool or the format, revokes an invitation or
    /// publishes a device key.
    pub(super) last_by_admin: EntryId,
}

/// The facts about a whole group whose changes are events.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Milestones {
    pub(super) epoch: Option<EpochId>,
    pub(super) settled: bool,
    pub(super) needs_upgrade: bool,
    pub(super) format: Format,
    pub(super) renamed_by: Option<EntryId>,
    pub(super) retention: Option<Retention>,
}

/// What loading a group needs to know of its messages, so that it need not read them.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) id: GroupId,
    pub(super) membership: usize,
    pub(super) message_entries: u64,
    pub(super) message_logs: u64,
    pub(super) bytes: u64,
    pub(super) last_record: u64,
    pub(super) clocks: Clocks,
    /// The own `device-key` entries whose secrets were lacking when the events were derived.
    pub(super) lost_keys: Vec<Position>,
    /// For each branch of this node's own message log, the last sequence number that is confirmed.
    pub(super) confirmed_messages: Vec<u64>,
    pub(super) history: HistorySummary,
}

/// A view of one group, for reading. It dereferences to the core's [`Group`].
#[derive(Clone, Copy)]
pub(crate) struct GroupRef<'a> {
    store: &'a Store,
    state: &'a GroupState,
}

impl GroupState {
    pub(super) fn new(id: GroupId, number: u32, me: IdentityId) -> Self {
        let create = EntryId::from_bytes(*id.as_bytes());
        Self {
            rules: Group::new(id),
            keys: GroupKeys::new(me),
            history: HistoryState::default(),
            number,
            membership: Vec::new(),
            message_entries: 0,
            message_logs: 0,
            bytes: 0,
            membership_bytes: 0,
            landmarks: Landmarks { exclusions: 0, last_exclusion: create, last_by_admin: create },
            last_record: 0,
            first_record_with_named_keys: None,
            milestones: Milestones::EMPTY,
            confirmed_messages: Vec::new(),
            unconfirmed_exclusions: BTreeMap::new(),
            unsaved: None,
        }
    }

    /// Loads a group from the index. It applies the membership entries again, and of the messages it
    /// reads only the tips.
    pub(super) fn load(
        store: &Store,
        keys: &mut Keys,
        number: u32,
        summary: Summary,
    ) -> Result<Self, Error> {
        let log_rows = RowKey::of_group(Prefix::Log, number).rows(store)?;
        let membership_rows = RowKey::of_group(Prefix::Membership, number).rows(store)?;
        if log_rows.len() as u64 != summary.message_logs
            || membership_rows.len() != summary.membership
        {
            return Err(rows::bad_row());
        }
        let mut logs = Vec::with_capacity(log_rows.len());
        for (key, branches) in log_rows {
            let author = u32::from_be_bytes(*key.last_chunk().ok_or_else(rows::bad_row)?);
            logs.push((DeviceIndex::new(author as usize), rows::decode(&branches)?));
        }
        let mut state = Self {
            rules: Group::resume(summary.id, logs, summary.clocks),
            message_entries: summary.message_entries,
            message_logs: summary.message_logs,
            bytes: summary.bytes,
            last_record: summary.last_record,
            confirmed_messages: summary.confirmed_messages,
            history: HistoryState::resume(summary.history),
            ..Self::new(summary.id, number, keys.me())
        };
        for (_, row) in membership_rows {
            let (&is_sound, location) = row.split_last().ok_or_else(rows::bad_row)?;
            let location = rows::decode_location(location)?;
            let record = store.read(location)?;
            let entry = rows::decode_entry(record.data)?;
            if entry.group() != summary.id {
                return Err(rows::bad_row());
            }
            // Checking the signatures on cards again would take most of the time of a start.
            if is_sound == 1 {
                entry.assume_sound();
            }
            state.apply(store, &entry, Origin::Log).map_err(Error::index)?;
            state.membership.push(location);
            state.track(keys, &entry, record.number, location);
        }
        // Which messages have been reported, and which wait for a key, depends on the secrets too.
        if state.keys.keyring().lost_keys() != summary.lost_keys {
            return Err(Error::index("the file `keys` has lost or gained a secret"));
        }
        state.update_milestones();
        Ok(state)
    }

    pub(super) fn view<'a>(&'a self, store: &'a Store) -> GroupRef<'a> {
        GroupRef { store, state: self }
    }

    /// Applies an entry by the core's rules. One that is malformed leaves the group unchanged.
    pub(super) fn apply(
        &mut self,
        store: &Store,
        entry: &Entry,
        origin: Origin,
    ) -> Result<Applied, ApplyError> {
        let (index, author) =
            (StoredMessages { store, group: self.number }, &entry.header().author);
        let (skipped, is_first) =
            (self.rules.log_of(author).skipped(), self.rules.message_height(author) == 0);
        let is_new = entry.is_message()
            && !(self.history.summary.has_stubs && self.rules.holds(entry, &index)?);
        let applied = match origin {
            Origin::Log => self.rules.apply_stored(entry, &index)?,
            Origin::Elsewhere => self.rules.apply(entry, &index)?,
        };
        if is_new {
            self.message_entries += 1;
            self.message_logs += u64::from(is_first);
            let summary = &mut self.history.summary;
            summary.skipped = summary.skipped + self.rules.log_of(author).skipped() - skipped;
        }
        Ok(applied)
    }

    /// Updates what is kept only in memory of an entry that has been applied. Returns the epochs whose
    /// keys the entry has brought.
    pub(super) fn track(
        &mut self,
        keys: &mut Keys,
        entry: &Entry,
        record: u64,
        location: Location,
    ) -> Vec<EpochId> {
        self.last_record = record.max(self.last_record);
        if !entry.is_message() {
            self.membership_bytes += location.size() as u64;
        }
        let kind = entry.header().kind;
        if kind.is_about_keys() && !kind.is_of_format_1() {
            self.first_record_with_named_keys.get_or_insert(record);
        }
        if LANDMARK_KINDS.contains(&kind) {
            self.landmarks.last_by_admin = entry.id();
        } else if matches!(kind, Kind::EXCLUDE_MEMBER | Kind::REMOVE_DEVICE) {
            self.landmarks.exclusions += 1;
            self.landmarks.last_exclusion = entry.id();
            if entry.header().author == keys.me() {
                self.unconfirmed_exclusions.insert(entry.id(), location);
            }
        }
        self.keys.open(keys, &self.rules, entry, record)
    }

    /// Returns the milestones as they were before the last membership entry, and as they are now.
    pub(super) fn update_milestones(&mut self) -> (Milestones, Milestones) {
        let now = Milestones::of(&self.rules);
        (std::mem::replace(&mut self.milestones, now), now)
    }

    /// Writes the rows of an entry that has been applied.
    pub(super) fn index(
        &mut self,
        store: &mut Store,
        entry: &Entry,
        applied: &Applied,
        location: Location,
    ) {
        let unsaved = self.unsaved.get_or_insert_default();
        self.bytes += location.size() as u64;
        let Some(place) = applied.place else {
            let key = RowKey::membership(self.number, Position::new(self.membership.len()));
            self.membership.push(location);
            let row = [&location.to_bytes()[..], &[entry.is_sound().into()]].concat();
            return store.put(key.into_bytes(), row);
        };
        unsaved.insert(place.author);
        message_rows::insert(store, self.number, entry, place, location);
    }

    /// Writes the group's summary, and the tips of its message logs, if they have changed.
    pub(super) fn save(&mut self, store: &mut Store) {
        let Some(authors) = self.unsaved.take() else { return };
        for author in authors {
            let key = RowKey::of_author(Prefix::Log, self.number, author);
            store.put(key.into_bytes(), cbor::encode(self.rules.branches(author)));
        }
        let summary = Summary {
            id: self.rules.id(),
            membership: self.membership.len(),
            message_entries: self.message_entries,
            message_logs: self.message_logs,
            bytes: self.bytes,
            last_record: self.last_record,
            clocks: self.rules.clocks().clone(),
            lost_keys: self.keys.keyring().lost_keys(),
            confirmed_messages: self.confirmed_messages.clone(),
            history: self.history.summary.clone(),
        };
        store
            .put(RowKey::of_group(Prefix::Group, self.number).into_bytes(), cbor::encode(&summary));
    }

    /// Whether every entry that a confirmation speaks of is held, and an exclusion not yet confirmed.
    pub(super) fn can_confirm(&self, confirmation: &Confirmation) -> bool {
        match confirmation {
            Confirmation::Exclusion(id) => self.unconfirmed_exclusions.contains_key(id),
            Confirmation::Tips(..) => true,
            Confirmation::Messages(extent) => {
                let tips = self.own_tips();
                extent.len() <= tips.len() && extent.iter().zip(&tips).all(|(seq, tip)| seq <= tip)
            }
        }
    }

    /// Marks an own exclusion as confirmed. Returns where it is, unless it was confirmed already.
    pub(super) fn confirm_exclusion(&mut self, id: EntryId) -> Option<Location> {
        self.unconfirmed_exclusions.remove(&id)
    }

    /// Marks the own message log as confirmed up to `extent`. Returns the entries that this adds.
    pub(super) fn confirm_messages(&mut self, extent: Vec<u64>) -> Result<Vec<Span>, Error> {
        let tips = self.own_tips();
        if extent.iter().enumerate().any(|(branch, seq)| seq > tips.get(branch).unwrap_or(&0)) {
            return Err(rows::bad_row());
        }
        self.unsaved.get_or_insert_default();
        let before = std::mem::replace(&mut self.confirmed_messages, extent);
        Ok(self.own_spans(&before, &self.confirmed_messages))
    }

    /// The last sequence number on each branch of this node's own message log.
    fn own_tips(&self) -> Vec<u64> {
        let Some(me) = self.rules.device(&self.keys.me()) else { return Vec::new() };
        self.rules.branches(me).iter().map(|branch| branch.tip.seq).collect()
    }

    /// This node's own message entries that come after `from`, up to and including `to`. Both give a
    /// sequence number for each branch.
    fn own_spans(&self, from: &[u64], to: &[u64]) -> Vec<Span> {
        let Some(author) = self.rules.device(&self.keys.me()) else { return Vec::new() };
        let mut spans = Vec::new();
        for (number, (branch, &last)) in self.rules.branches(author).iter().zip(to).enumerate() {
            let first = branch.first.max(from.get(number).map_or(0, |seq| seq + 1));
            let place = LogBranch { author, branch: BranchNo::new(number) };
            spans.extend((first <= last).then_some(Span { place, first, last }));
        }
        spans
    }
}

impl Milestones {
    /// Those of a group of which nothing is held. It owes nothing, so it counts as settled.
    const EMPTY: Self = Self {
        epoch: None,
        settled: true,
        needs_upgrade: false,
        format: Format::V1,
        renamed_by: None,
        retention: None,
    };

    fn of(group: &Group) -> Self {
        Self {
            epoch: group.preferred(),
            settled: group.is_settled(),
            needs_upgrade: group.needs_upgrade(),
            format: group.format(),
            renamed_by: group.renamed_by(),
            retention: group.retention(),
        }
    }
}

impl<'a> GroupRef<'a> {
    /// The core's state of the group.
    pub(crate) fn rules(self) -> &'a Group {
        &self.state.rules
    }

    /// The epoch keys that this identity holds in it.
    pub(crate) fn keys(self) -> &'a GroupKeys {
        &self.state.keys
    }

    /// What the core needs in order to look up the group's message entries.
    pub(crate) fn message_index(self) -> StoredMessages<'a> {
        StoredMessages { store: self.store, group: self.state.number }
    }

    /// How many entries are held, of both kinds.
    pub(crate) fn entry_count(self) -> u64 {
        self.state.membership.len() as u64 + self.state.message_entries
    }

    /// The same, with those in gaps. A compaction leaves it as it is, unless a log has forked.
    pub(crate) fn entry_count_with_gaps(self) -> u64 {
        self.entry_count() + self.state.history.summary.skipped
    }

    /// Whether any of its messages may have expired or been erased, or be missing.
    pub(crate) fn has_endings(self) -> bool {
        let summary = &self.state.history.summary;
        summary.has_stubs || summary.has_erases() || self.has_had_retention()
    }

    pub(crate) fn message_entry_count(self) -> u64 {
        self.state.message_entries
    }

    /// The number of the record of the last entry.
    pub(crate) fn last_record(self) -> u64 {
        self.state.last_record
    }

    /// The record from which on a release that knows only format 1 may have missed a key.
    pub(crate) fn first_record_with_named_keys(self) -> Option<u64> {
        self.state.first_record_with_named_keys
    }

    /// Whether the group is unsettled, and this node is one of its members or replicas.
    pub(crate) fn has_work_owed(self) -> bool {
        !self.state.milestones.settled
            && self.is_member_or_replica(&self.state.keys.me())
            && self.member_count() > 0
    }

    /// Where a membership entry is in the log.
    pub(crate) fn membership_location(self, position: Position) -> Option<Location> {
        self.state.membership.get(position.index()).copied()
    }

    /// The message entry that a branch has at a sequence number.
    pub(super) fn message_at(self, place: LogBranch, seq: u64) -> Result<Entry, Error> {
        let mut location = None;
        self.message_index().walk_rows(Span { place, first: seq, last: seq }, &mut |_, row| {
            location = Some(row.location);
            Ok(false)
        })?;
        rows::decode_entry(self.store.read(location.ok_or_else(rows::bad_row)?)?.data)
    }

    /// For each branch of this node's own message log, the last sequence number that is confirmed.
    pub(crate) fn confirmed_messages(self) -> &'a [u64] {
        &self.state.confirmed_messages
    }

    /// This node's own message entries that are not confirmed. No peer announces a branch that has only
    /// stubs, so those are left out.
    pub(crate) fn unconfirmed_messages(self) -> Vec<Span> {
        let mut spans =
            self.state.own_spans(&self.state.confirmed_messages, &self.state.own_tips());
        spans.retain(|Span { place, .. }| {
            self.branches(place.author)[place.branch.index()].has_payload
        });
        spans
    }

    /// This node's own exclusions that are confirmed.
    pub(crate) fn confirmed_exclusions(self) -> Result<Vec<EntryId>, Error> {
        let stored = Confirmation::stored(self.store, Some(self.id()))?.into_iter();
        let exclusions = stored.filter_map(|(_, confirmation)| match confirmation {
            Confirmation::Exclusion(id) => Some(id),
            Confirmation::Messages(_) | Confirmation::Tips(..) => None,
        });
        Ok(exclusions.collect())
    }

    /// This node's own exclusions that are not confirmed.
    pub(crate) fn unconfirmed_exclusions(self) -> Vec<EntryId> {
        self.state.unconfirmed_exclusions.keys().copied().collect()
    }

    pub(super) fn store(self) -> &'a Store {
        self.store
    }

    pub(super) fn history(self) -> &'a HistoryState {
        &self.state.history
    }

    pub(super) fn number(self) -> u32 {
        self.state.number
    }

    /// The size of all its entries.
    pub(super) fn bytes(self) -> u64 {
        self.state.bytes
    }

    /// The size of its message entries.
    pub(super) fn message_bytes(self) -> u64 {
        self.state.bytes.saturating_sub(self.state.membership_bytes)
    }

    pub(super) fn landmarks(self) -> Landmarks {
        self.state.landmarks
    }

    /// How many of this node's own message entries are held, or lie in gaps.
    pub(super) fn own_message_count(self) -> u64 {
        let held: u64 =
            self.state.own_spans(&[], &self.state.own_tips()).iter().map(Span::entries).sum();
        held + self.log_of(&self.state.keys.me()).skipped()
    }
}

impl Deref for GroupRef<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.state.rules
    }
}
