//! Derives the events of each record, when it is ingested and again when the log is replayed.
//!
//! An event depends only on the records up to its own and on the file `keys`, so a rebuild of the index gives
//! the same events at the same positions. For example, a message that arrives before its key is reported at
//! the record that brings the key, even in a replay that could look ahead and find that key.
//!
//! A compaction can take away some of a record's events about messages, which moves the later ones up. So in
//! format 2 those come after all its others, and each position has a tag, by which a cursor finds its event again.

use std::collections::HashSet;

use kinlog_core::entry::Body;
use kinlog_core::{
    Applied, DeviceIndex, Entry, EntryId, EpochId, Format, IdentityId, InvitationId, LogBranch,
    Role, RoleChange,
};
use kinlog_store::{Location, Store};

use super::confirmation::Confirmation;
use super::events::EventLog;
use super::group::{GroupRef, GroupState, Milestones};
use super::history::Indexer;
use super::message_rows::{self, MessageRow};
use super::rows::{self, Prefix, RowKey};
use super::stored_event::{StoredEvent, Subject};
use crate::types::Error;

/// Emits the events of one record, which is about one group.
pub(super) struct Emitter<'a> {
    pub(super) store: &'a mut Store,
    pub(super) events: &'a mut EventLog,
    pub(super) state: &'a mut GroupState,
    /// The record's number, and the id of its entry if it has one.
    pub(super) record: (u64, Option<EntryId>),
    /// The events about messages that are held back until the record's end, each with its tag.
    pub(super) held_back: Vec<(u32, StoredEvent)>,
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
        if self.group().is_account() {
            self.state.update_milestones();
            applied.roles.iter().filter_map(account_event).for_each(|event| self.emit(event));
            return Ok(());
        }
        if applied.forks {
            self.emit(StoredEvent::Forked(author));
        }
        // These can be very many, and need no tag, since nothing before them can go.
        applied.roles.iter().filter_map(role_event).for_each(|event| self.emit_tagged(0, event));
        for &author in &applied.rejudged {
            self.emit_restored(author)?;
            self.emit_withdrawn(author, entry.id())?;
        }
        let milestones = applied.place.is_none().then(|| self.state.update_milestones());
        if let Some(place) = applied.place {
            self.emit_message(entry, MessageRow { location, branch: place.branch }, place.author)?;
        }
        milestones.into_iter().for_each(|milestones| self.emit_milestones(author, milestones));
        new_keys.iter().try_for_each(|&epoch| self.emit_newly_readable(epoch))?;
        if let Some(milestones) = milestones {
            self.emit_act(entry, applied);
            self.emit_settings(entry, milestones);
        }
        self.finish();
        Ok(())
    }

    /// Applies a confirmation, and emits an event for each entry that it confirms.
    pub(super) fn emit_confirmed(&mut self, confirmation: Confirmation) -> Result<(), Error> {
        let mut confirmed = Vec::new();
        let extent = match confirmation {
            Confirmation::Exclusion(id) => {
                confirmed.extend(self.state.confirm_exclusion(id).map(|at| (id, at)));
                None
            }
            Confirmation::Messages(extent) => Some(extent),
            Confirmation::Tips(_, tips) => {
                let group = self.group();
                let mut extent = group.extent(&group.keys().me(), &tips, &group.message_index())?;
                extent
                    .iter_mut()
                    .zip(group.confirmed_messages())
                    .for_each(|(seq, &old)| *seq = old.max(*seq));
                Some(extent)
            }
        };
        for span in extent
            .map(|extent| self.state.confirm_messages(extent))
            .transpose()?
            .unwrap_or_default()
        {
            self.group().message_index().walk(span, &mut |tip, row| {
                confirmed.push((tip.id, row.location));
                Ok(true)
            })?;
        }
        confirmed.retain(|_| !self.group().is_account());
        confirmed
            .into_iter()
            .for_each(|(id, at)| self.emit_about(id, StoredEvent::Confirmed(at.into())));
        self.finish();
        Ok(())
    }

    /// Says what an act of format 2 was, if it stands as it arrives.
    fn emit_act(&mut self, entry: &Entry, applied: &Applied) {
        let (group, by) = (self.group(), entry.header().author);
        if entry.header().kind.is_of_format_1() || group.is_without_effect(&entry.id()) {
            return;
        }
        let seated = applied.roles.iter().filter(|change| change.seated).map(Subject::of);
        let events: Vec<StoredEvent> = match entry.body() {
            Body::AddDevice(_) => seated.map(StoredEvent::DeviceAdded).collect(),
            Body::RemoveDevice(removal) => {
                let listed =
                    HashSet::<_>::from_iter(removal.devices.iter().map(|&(_, device)| device));
                let out = applied
                    .roles
                    .iter()
                    .filter(|it| it.after == Role::Former && listed.contains(&it.who));
                out.map(Subject::of).map(StoredEvent::DeviceRemoved).collect()
            }
            Body::Invite(_) => {
                vec![StoredEvent::InvitationCreated(InvitationId::of_invite(entry.id()), by)]
            }
            Body::RevokeInvite(id) => {
                vec![StoredEvent::InvitationRevoked(InvitationId::of_invite(*id), by)]
            }
            Body::Admit(request) => {
                let id = InvitationId::of_invite(request.claim.invite);
                let is_overused = group
                    .invites()
                    .get(&request.claim.invite, 0)
                    .is_some_and(|it| it.used > it.uses);
                let events = |subject: Subject| {
                    let overused =
                        is_overused.then_some(StoredEvent::InvitationOverused(id, subject.who));
                    [StoredEvent::InvitationUsed(id, subject)].into_iter().chain(overused)
                };
                seated.flat_map(events).collect()
            }
            _ => Vec::new(),
        };
        events.into_iter().for_each(|event| self.emit(event));
    }

    fn emit_settings(&mut self, entry: &Entry, (before, now): (Milestones, Milestones)) {
        let by = entry.header().author;
        if now.renamed_by != before.renamed_by {
            self.emit(StoredEvent::Renamed(self.group().name().to_owned(), by));
        }
        if now.format != before.format && entry.founded_format().is_none() {
            self.emit(StoredEvent::Upgraded(by));
        }
        if now.retention != before.retention {
            self.emit(StoredEvent::RetentionChanged(now.retention, by));
        }
    }

    fn emit_milestones(&mut self, author: IdentityId, (before, now): (Milestones, Milestones)) {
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
    fn emit_message(
        &mut self,
        entry: &Entry,
        row: MessageRow,
        author: DeviceIndex,
    ) -> Result<(), Error> {
        let Some(stamp) = entry.header().stamp.filter(|_| !entry.is_stub()) else { return Ok(()) };
        let group = self.group();
        if !is_erase(entry) && !group.keys().holds(&group, stamp.epoch) {
            let key = RowKey::awaiting_key(group.number(), stamp.epoch)
                .with(&message_rows::clock_order(entry, LogBranch { author, branch: row.branch }));
            self.store.put(key.into_bytes(), row.encode());
        } else if !group.shows(entry, Some(row.branch)) {
            let key = RowKey::of_message(Prefix::Withdrawn, group.number(), author, entry.tip());
            self.file_withdrawn(key, row, false);
        } else if is_erase(entry) {
            self.emit_erase(entry, true)?;
        } else {
            self.emit_about(entry.id(), StoredEvent::Messages(row.location.into()));
        }
        Ok(())
    }

    /// Has an `erase` take effect. If it no longer `shows`, the messages that it had erased are reported again.
    fn emit_erase(&mut self, erase: &Entry, shows: bool) -> Result<(), Error> {
        let mut indexer = Indexer { store: self.store, state: self.state };
        for target in indexer.handle_erase(erase, shows, self.record.0)? {
            let group = self.group();
            let is_readable = |(entry, row): &(Entry, MessageRow)| {
                group.shows(entry, Some(row.branch)) && group.keys().decrypt(&group, entry).is_ok()
            };
            if shows {
                self.emit(StoredEvent::Erased(target.named, erase.header().author));
            } else if let Some((entry, row)) = target.held.filter(is_readable) {
                self.emit_about(entry.id(), StoredEvent::Messages(row.location.into()));
            }
        }
        Ok(())
    }

    /// Reports the messages that were waiting for an epoch's key.
    fn emit_newly_readable(&mut self, epoch: EpochId) -> Result<(), Error> {
        for (key, value) in RowKey::awaiting_key(self.group().number(), epoch).rows(self.store)? {
            self.store.delete(key);
            let row = MessageRow::decode(&value)?;
            let entry = self.entry_at(row.location)?;
            let author = self.group().device(&entry.header().author).ok_or_else(rows::bad_row)?;
            self.emit_message(&entry, row, author)?;
            // Before a secret was lost, the message may have been reported.
            let group = self.group();
            if !group.keys().keyring().lost_keys().is_empty()
                && !group.shows(&entry, Some(row.branch))
            {
                self.emit_about(entry.id(), StoredEvent::Withdrawn(row.location.into()));
            }
        }
        Ok(())
    }

    /// Reports those of an author's withdrawn messages that now show.
    fn emit_restored(&mut self, author: DeviceIndex) -> Result<(), Error> {
        let withdrawn = RowKey::of_author(Prefix::Withdrawn, self.group().number(), author);
        for (key, value) in withdrawn.rows(self.store)? {
            let (&was_reported, row) = value.split_last().ok_or_else(rows::bad_row)?;
            let row = MessageRow::decode(row)?;
            let entry = self.entry_at(row.location)?;
            if !self.group().shows(&entry, Some(row.branch)) {
                continue;
            }
            self.store.delete(key);
            let event =
                if was_reported == 1 { StoredEvent::Restored } else { StoredEvent::Messages };
            match is_erase(&entry) {
                true => self.emit_erase(&entry, true)?,
                false => self.emit_about(entry.id(), event(row.location.into())),
            }
        }
        Ok(())
    }

    /// Reports those of an author's messages that had been reported, and no longer show. The entry that is
    /// `arriving` may be one of its messages, but has not been reported.
    fn emit_withdrawn(&mut self, author: DeviceIndex, arriving: EntryId) -> Result<(), Error> {
        for span in self.group().possibly_withdrawn(author, &self.group().message_index())? {
            let group = self.group();
            let mut withdrawn = Vec::new();
            group.message_index().walk(span, &mut |tip, row| {
                let entry = self.entry_at(row.location)?;
                let key = RowKey::of_message(Prefix::Withdrawn, group.number(), author, tip);
                if tip.id != arriving
                    && !group.shows(&entry, Some(row.branch))
                    && self.store.get(key.as_bytes())?.is_none()
                    && (is_erase(&entry) || group.keys().decrypt(&group, &entry).is_ok())
                {
                    withdrawn.push((key, tip.id, row, is_erase(&entry).then_some(entry)));
                }
                Ok(true)
            })?;
            for (key, id, row, erase) in withdrawn {
                self.file_withdrawn(key, row, true);
                match erase {
                    Some(erase) => self.emit_erase(&erase, false)?,
                    None => self.emit_about(id, StoredEvent::Withdrawn(row.location.into())),
                }
            }
        }
        Ok(())
    }

    fn file_withdrawn(&mut self, key: RowKey, row: MessageRow, was_reported: bool) {
        self.store.put(key.into_bytes(), [row.encode(), vec![was_reported.into()]].concat());
    }

    pub(super) fn emit(&mut self, event: StoredEvent) {
        self.emit_tagged(event.tag(None), event);
    }

    /// Emits an event that has the location of this entry. The record's own entry needs no tag.
    fn emit_about(&mut self, entry: EntryId, event: StoredEvent) {
        let tag = if Some(entry) == self.record.1 { 0 } else { event.tag(Some(entry)) };
        self.emit_tagged(tag, event);
    }

    fn emit_tagged(&mut self, tag: u32, event: StoredEvent) {
        match self.group().format() {
            Format::V1 => self.push(0, event),
            _ if event.is_about_messages() => self.held_back.push((tag, event)),
            _ => self.push(tag, event),
        }
    }

    fn finish(&mut self) {
        std::mem::take(&mut self.held_back)
            .into_iter()
            .for_each(|(tag, event)| self.push(tag, event));
    }

    fn push(&mut self, tag: u32, event: StoredEvent) {
        let id = self.group().id();
        self.events.push(self.store, id, event, tag);
    }

    fn group(&self) -> GroupRef<'_> {
        self.state.view(self.store)
    }

    fn entry_at(&self, location: Location) -> Result<Entry, Error> {
        rows::decode_entry(self.store.read(location)?.data)
    }
}

fn is_erase(entry: &Entry) -> bool {
    matches!(entry.body(), Body::Erase(_))
}

/// The event for a change of role. There is none for a seat that was void from the start.
fn role_event(change: &RoleChange) -> Option<StoredEvent> {
    let (subject, role) = (Subject::of(change), change.after);
    match (change.before > Some(Role::Former), role > Role::Former) {
        (true, true) => Some(StoredEvent::RoleChanged(subject, role)),
        (true, false) => Some(StoredEvent::Excluded(subject)),
        (false, true) if change.seated => Some(StoredEvent::Added(subject, role)),
        (false, true) => Some(StoredEvent::Overturned(subject, role)),
        (false, false) => None,
    }
}

/// The same, in an account's own group.
fn account_event(change: &RoleChange) -> Option<StoredEvent> {
    match role_event(change)? {
        StoredEvent::Excluded(subject) => Some(StoredEvent::DeviceUnlinked(subject)),
        _ => Some(StoredEvent::DeviceLinked(Subject::of(change))),
    }
}
