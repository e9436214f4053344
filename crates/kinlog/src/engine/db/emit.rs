//! Derives the events of each record, when it is ingested and again when the log is replayed.
//!
//! An event depends only on the records up to its own, so a rebuild of the index gives the same events
//! at the same positions. For example, a message that arrives before its key is reported at the record
//! that brings the key, even in a replay that could look ahead and find that key.

use kinlog_core::{Applied, DeviceIndex, Entry, EpochId, IdentityId, Role, RoleChange};
use kinlog_store::{Location, Store};

use super::confirmation::Confirmation;
use super::events::{EventLog, StoredEvent};
use super::group::{GroupRef, GroupState};
use super::rows::{self, MessageRow, Prefix, RowKey};
use crate::types::Error;

/// Emits the events of one record, which is about one group.
pub(super) struct Emitter<'a> {
    pub(super) store: &'a mut Store,
    pub(super) events: &'a mut EventLog,
    pub(super) state: &'a mut GroupState,
}

impl Emitter<'_> {
    /// Emits the events of an entry that has been applied and indexed, and has brought `new_keys`.
    /// Consumers' cursors depend on the order here, so a new kind of event goes after all the others.
    pub(super) fn emit_entry(
        &mut self,
        entry: &Entry,
        applied: &Applied,
        new_keys: &[EpochId],
        location: Location,
    ) -> Result<(), Error> {
        let author = entry.header().author;
        if applied.forks {
            self.emit(StoredEvent::Forked(author));
        }
        applied.roles.iter().filter_map(role_event).for_each(|event| self.emit(event));
        for &author in &applied.rejudged {
            self.emit_restored(author)?;
            self.emit_withdrawn(author)?;
        }
        match applied.place {
            Some(place) => self.emit_message(
                entry,
                MessageRow { location, branch: place.branch },
                place.author,
            ),
            None => self.emit_milestones(author),
        }
        new_keys.iter().try_for_each(|&epoch| self.emit_newly_readable(epoch))
    }

    /// Applies a confirmation, and emits an event for each entry that it confirms.
    pub(super) fn emit_confirmed(&mut self, confirmation: Confirmation) -> Result<(), Error> {
        let mut confirmed = Vec::new();
        match confirmation {
            Confirmation::Exclusion(id) => confirmed.extend(self.state.confirm_exclusion(id)),
            Confirmation::Messages(extent) => {
                for span in self.state.confirm_messages(extent)? {
                    self.group().walk(span, &mut |_, row| {
                        confirmed.push(row.location);
                        Ok(true)
                    })?;
                }
            }
        }
        confirmed.into_iter().for_each(|at| self.emit(StoredEvent::Confirmed(at.into())));
        Ok(())
    }

    fn emit_milestones(&mut self, author: IdentityId) {
        let (before, now) = self.state.update_milestones();
        let cause = (before.settled && !now.settled).then(|| self.group().cause()).flatten();
        let events = [
            now.epoch.filter(|_| now.epoch != before.epoch).map(StoredEvent::EpochChanged),
            cause.map(|(cause, by)| StoredEvent::Unsettled(cause, by)),
            now.epoch.filter(|_| now.settled && !before.settled).map(StoredEvent::Settled),
            (now.needs_upgrade && !before.needs_upgrade)
                .then_some(StoredEvent::UpgradeNeeded(author)),
        ];
        events.into_iter().flatten().for_each(|event| self.emit(event));
    }

    /// Reports a message entry for the first time. If its key has not arrived, or it is withdrawn, it
    /// is filed in the index until that changes.
    fn emit_message(&mut self, entry: &Entry, row: MessageRow, author: DeviceIndex) {
        let Some(stamp) = entry.header().stamp else { return };
        let group = self.group();
        if !group.keys().holds(&group, stamp.epoch) {
            let key = RowKey::awaiting_key(group.number(), stamp.epoch)
                .with(&stamp.clock.to_be_bytes())
                .with(entry.id().as_bytes());
            self.store.put(key.into_bytes(), row.encode());
        } else if group.shows(entry, Some(row.branch)) {
            self.emit(StoredEvent::Messages(row.location.into()));
        } else {
            let key = RowKey::of_message(Prefix::Withdrawn, group.number(), author, entry.tip());
            self.file_withdrawn(key, row, false);
        }
    }

    /// Reports the messages that were waiting for an epoch's key.
    fn emit_newly_readable(&mut self, epoch: EpochId) -> Result<(), Error> {
        for (key, value) in RowKey::awaiting_key(self.group().number(), epoch).rows(self.store)? {
            self.store.delete(key);
            let row = MessageRow::decode(&value)?;
            let entry = self.entry_at(row.location)?;
            let author = self.group().device(&entry.header().author).ok_or_else(rows::bad_row)?;
            self.emit_message(&entry, row, author);
        }
        Ok(())
    }

    /// Reports those of an author's withdrawn messages that now show.
    fn emit_restored(&mut self, author: DeviceIndex) -> Result<(), Error> {
        let withdrawn = RowKey::of_author(Prefix::Withdrawn, self.group().number(), author);
        for (key, value) in withdrawn.rows(self.store)? {
            let (&was_reported, row) = value.split_last().ok_or_else(rows::bad_row)?;
            let row = MessageRow::decode(row)?;
            if self.group().shows(&self.entry_at(row.location)?, Some(row.branch)) {
                self.store.delete(key);
                let event =
                    if was_reported == 1 { StoredEvent::Restored } else { StoredEvent::Messages };
                self.emit(event(row.location.into()));
            }
        }
        Ok(())
    }

    /// Reports those of an author's messages that had been reported, and no longer show.
    fn emit_withdrawn(&mut self, author: DeviceIndex) -> Result<(), Error> {
        for span in self.group().possibly_withdrawn(author, &self.group().message_index())? {
            let group = self.group();
            let mut withdrawn = Vec::new();
            group.walk(span, &mut |tip, row| {
                let entry = self.entry_at(row.location)?;
                let key = RowKey::of_message(Prefix::Withdrawn, group.number(), author, tip);
                if !group.shows(&entry, Some(row.branch))
                    && self.store.get(key.as_bytes())?.is_none()
                    && group.keys().decrypt(&group, &entry).is_ok()
                {
                    withdrawn.push((key, row));
                }
                Ok(true)
            })?;
            for (key, row) in withdrawn {
                self.file_withdrawn(key, row, true);
                self.emit(StoredEvent::Withdrawn(row.location.into()));
            }
        }
        Ok(())
    }

    fn file_withdrawn(&mut self, key: RowKey, row: MessageRow, was_reported: bool) {
        self.store.put(key.into_bytes(), [row.encode(), vec![was_reported.into()]].concat());
    }

    fn emit(&mut self, event: StoredEvent) {
        let id = self.group().id();
        self.events.push(self.store, id, event);
    }

    fn group(&self) -> GroupRef<'_> {
        self.state.view(self.store)
    }

    fn entry_at(&self, location: Location) -> Result<Entry, Error> {
        rows::decode_entry(self.store.read(location)?.data)
    }
}

/// The event for a change of role. There is none for a seat that was void from the start.
fn role_event(change: &RoleChange) -> Option<StoredEvent> {
    let &RoleChange { who, before, after, by, seated } = change;
    let admin = after == Role::Admin;
    match (before >= Some(Role::Member), after >= Role::Member) {
        (true, true) => Some(StoredEvent::RoleChanged { who, by, admin }),
        (true, false) => Some(StoredEvent::Excluded { who, by }),
        (false, true) if seated => Some(StoredEvent::Added { who, by, admin }),
        (false, true) => Some(StoredEvent::Overturned { who, admin }),
        (false, false) => None,
    }
}
