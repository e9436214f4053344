//! The way of one entry into a node: into its group's state, the log, and all that follows from those.

use kinlog_core::entry::Kind;
use kinlog_core::{Applied, ApplyError, Entry, EpochId, Group, Malformed};
use kinlog_store::Location;

use super::rows::GroupShelf;
use super::{ENTRY_RECORD, Engine, Held};
use crate::{Change, Error};

impl Engine {
    /// Applies an entry and stages it. This is the one way in for a new entry, own or another's.
    pub(super) fn take(
        &mut self,
        entry: &Entry,
        own: bool,
    ) -> Result<Result<(), Malformed>, Error> {
        let applied = match self.apply(entry)? {
            Ok(applied) => applied,
            Err(malformed) => return Ok(Err(malformed)),
        };
        if applied.forks {
            let (group, who) = (entry.group(), entry.header().author);
            tracing::warn!(%group, %who, "a log has forked, as after a restored backup; both branches are kept");
        }
        let (number, location) = self.store.stage(ENTRY_RECORD, entry.bytes());
        self.absorb(entry, &applied, number, location)?;
        let log = entry.is_message().then_some(entry.header().author);
        self.untimed.extend(log.is_none().then_some(entry.group()));
        self.links.exchange.handle_growth(entry.group(), log, own);
        Ok(Ok(()))
    }

    /// Brings a group up to date with an entry. The inner error leaves it unchanged.
    pub(super) fn apply(&mut self, entry: &Entry) -> Result<Result<Applied, Malformed>, Error> {
        let (id, number) = (entry.group(), self.groups.len() as u32);
        let held = self.groups.entry(id).or_insert_with(|| Held::new(Group::new(id), number));
        match held.group.apply(entry, &GroupShelf::new(&self.store, held.number)) {
            Ok(applied) => {
                if !entry.is_message() {
                    self.changed.insert(id);
                    held.warm_again(&applied.roles);
                }
                Ok(Ok(applied))
            }
            Err(ApplyError::Index(error)) => Err(error.into()),
            Err(ApplyError::Malformed(malformed)) => {
                if held.group.membership_len() == 0 {
                    self.groups.remove(&id);
                }
                Ok(Err(malformed))
            }
        }
    }

    /// Derives all else from an entry that has been applied and has its record: keys, rows, events.
    pub(super) fn absorb(
        &mut self,
        entry: &Entry,
        applied: &Applied,
        record: u64,
        location: Location,
    ) -> Result<(), Error> {
        let gained = self.open_keys(entry, record, location);
        if !gained.is_empty() && entry.header().author != self.me() {
            self.links.notify(Change::KeyArrived { group: entry.group() });
        }
        self.index(entry, applied, location);
        self.journal.begin(record, entry.id().as_bytes());
        self.narrate(entry, applied, &gained, location)
    }

    /// Opens the keys that an entry seals for this identity, and returns their epochs. It also notes
    /// what else is not in the index: the group's last record, and an own exclusion.
    pub(super) fn open_keys(
        &mut self,
        entry: &Entry,
        record: u64,
        location: Location,
    ) -> Vec<EpochId> {
        let held = self.groups.get_mut(&entry.group()).expect("the entry has been applied");
        held.last_record = record.max(held.last_record);
        if entry.header().kind == Kind::EXCLUDE_MEMBER && entry.header().author == self.secrets.id()
        {
            held.unconfirmed.insert(entry.id(), location);
        }
        let gained = held.keys.handle_entry(&held.group, entry, &mut self.secrets);
        held.keyed_at.extend(gained.iter().map(|&epoch| (epoch, record)));
        gained
    }
}
