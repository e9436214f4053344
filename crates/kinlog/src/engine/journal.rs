//! Derives events from records, as each is taken or replayed, and keeps them in the index.
//!
//! An event depends only on the records up to its own, so a rebuild gives the same events in the
//! same places.

use kinlog_core::{
    Applied, Cause, DeviceIndex, Entry, EpochId, GroupId, IdentityId, Role, RoleChange, cbor,
};
use kinlog_store::{Location, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::rows::{self, GroupShelf, Key, Prefix, Shelved};
use super::{Engine, Held};
use crate::Error;

/// Events in one row of the index: about as many as fill one of its pages.
const CHUNK_EVENTS: usize = 48;

/// Where an event is in the stream: the record that caused it, and its place among that record's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Spot {
    pub(crate) record: u64,
    pub(crate) step: u32,
    /// Tells this record from another with the same number, in a copy of the log that has diverged.
    pub(crate) check: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Noted(pub(super) Spot, pub(super) GroupId, pub(super) Happening);

/// One event or, where it has a location, one for each message of the entry there.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Happening {
    Added { who: IdentityId, by: IdentityId, admin: bool },
    Excluded { who: IdentityId, by: IdentityId },
    RoleChanged { who: IdentityId, by: IdentityId, admin: bool },
    Overturned { who: IdentityId, admin: bool },
    EpochChanged(EpochId),
    Unsettled(Cause, IdentityId),
    Settled(EpochId),
    Messages(Place),
    Withdrawn(Place),
    Restored(Place),
    Confirmed(Place),
    Forked(IdentityId),
    UpgradeNeeded(IdentityId),
}

/// A [`Location`] that can be encoded.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place(#[serde(with = "serde_bytes")] [u8; Location::LEN]);

/// Consecutive events. Its row's key is the spot of its last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Chunk {
    /// The event before its first, which shows when the index has lost a chunk.
    pub(super) after: Spot,
    pub(super) events: Vec<Noted>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// The events that are not yet in a row.
    pub(super) tail: Chunk,
    /// The spot of the next event.
    next: Spot,
    /// The last event that is durable.
    pub(super) head: watch::Sender<Spot>,
}

/// What was last reported of a group as a whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Outlook {
    epoch: Option<EpochId>,
    pub(super) settled: bool,
    needs_upgrade: bool,
}

impl Place {
    pub(super) fn of(location: Location) -> Self {
        Self(location.to_bytes())
    }

    pub(super) fn location(self) -> Location {
        Location::from_bytes(&self.0)
    }
}

impl Spot {
    pub(super) fn key(self) -> Key {
        Key::new(Prefix::Events).bytes(&self.record.to_be_bytes()).bytes(&self.step.to_be_bytes())
    }
}

impl Journal {
    pub(super) fn last(&self) -> Spot {
        self.tail.events.last().map_or(self.tail.after, |noted| noted.0)
    }

    /// The events that follow are those of this record, whose content has this hash.
    pub(super) fn begin(&mut self, record: u64, hash: &[u8; 32]) {
        self.next = Spot {
            record,
            step: 0,
            check: u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]),
        };
    }

    pub(super) fn note(&mut self, store: &mut Store, group: GroupId, what: Happening) {
        self.tail.events.push(Noted(self.next, group, what));
        self.next.step += 1;
        if self.tail.events.len() >= CHUNK_EVENTS {
            self.flush(store);
        }
    }

    pub(super) fn flush(&mut self, store: &mut Store) {
        if !self.tail.events.is_empty() {
            store.put(self.last().key().0, cbor::encode(&self.tail));
            self.tail = Chunk { after: self.last(), events: Vec::new() };
        }
    }
}

impl Outlook {
    /// A group of which nothing is held owes nothing.
    pub(super) const EMPTY: Self = Self { epoch: None, settled: true, needs_upgrade: false };

    pub(super) fn of(held: &Held) -> Self {
        let group = &held.group;
        Self {
            epoch: group.preferred(),
            settled: group.is_settled(),
            needs_upgrade: group.needs_upgrade(),
        }
    }
}

impl Engine {
    /// Notes the events of an entry that has been applied and indexed. The order here is stored in
    /// consumers' cursors, so a new kind of event goes after all the others.
    pub(super) fn narrate(
        &mut self,
        entry: &Entry,
        applied: &Applied,
        gained: &[EpochId],
        location: Location,
    ) -> Result<(), Error> {
        let (id, author) = (entry.group(), entry.header().author);
        if applied.forks {
            self.note(id, Happening::Forked(author));
        }
        for change in &applied.roles {
            if let Some(what) = Happening::of(change) {
                self.note(id, what);
            }
        }
        for &person in &applied.rejudged {
            self.rejudge(id, person)?;
        }
        match applied.place {
            Some(place) => {
                self.deliver(entry, Shelved { location, branch: place.branch }, place.author)
            }
            None => self.narrate_outlook(id, author)?,
        }
        gained.iter().try_for_each(|&epoch| self.unlock(id, epoch))
    }

    pub(super) fn note(&mut self, group: GroupId, what: Happening) {
        self.journal.note(&mut self.store, group, what);
    }

    fn narrate_outlook(&mut self, id: GroupId, author: IdentityId) -> Result<(), Error> {
        let held = self.groups.get_mut(&id).ok_or(Error::UnknownGroup(id))?;
        let now = Outlook::of(held);
        let before = std::mem::replace(&mut held.outlook, now);
        let cause = (before.settled && !now.settled).then(|| held.group.cause()).flatten();
        let happenings = [
            now.epoch.filter(|_| now.epoch != before.epoch).map(Happening::EpochChanged),
            cause.map(|(cause, by)| Happening::Unsettled(cause, by)),
            now.epoch.filter(|_| now.settled && !before.settled).map(Happening::Settled),
            (now.needs_upgrade && !before.needs_upgrade)
                .then_some(Happening::UpgradeNeeded(author)),
        ];
        happenings.into_iter().flatten().for_each(|what| self.note(id, what));
        Ok(())
    }

    /// Reports a message entry that has never been reported, or files it until it can be.
    fn deliver(&mut self, entry: &Entry, row: Shelved, author: DeviceIndex) {
        let (held, Some(stamp)) = (&self.groups[&entry.group()], entry.header().stamp) else {
            return;
        };
        if held.keys.key(&held.group, stamp.epoch).is_none() {
            let locked = Key::of_group(Prefix::Locked, held.number).bytes(stamp.epoch.as_bytes());
            self.store.put(
                locked.bytes(&stamp.clock.to_be_bytes()).bytes(entry.id().as_bytes()).0,
                row.encode(),
            );
        } else if held.group.shows(entry, Some(row.branch)) {
            self.note(entry.group(), Happening::Messages(Place::of(row.location)));
        } else {
            self.store.put(
                Key::hidden(held.number, author, entry.tip()).0,
                [&row.encode()[..], &[0]].concat(),
            );
        }
    }

    /// Reports the messages that were waiting for an epoch's key.
    fn unlock(&mut self, id: GroupId, epoch: EpochId) -> Result<(), Error> {
        let locked = Key::of_group(Prefix::Locked, self.held(id)?.number).bytes(epoch.as_bytes());
        for (key, value) in locked.rows(&self.store)? {
            self.store.delete(key);
            let row = Shelved::decode(&value)?;
            let entry = self.entry_at(row.location)?;
            let author =
                self.held(id)?.group.device(&entry.header().author).ok_or_else(rows::bad_row)?;
            self.deliver(&entry, row, author);
        }
        Ok(())
    }

    /// Reports those of an author's messages that have begun, or ceased, to show.
    fn rejudge(&mut self, id: GroupId, author: DeviceIndex) -> Result<(), Error> {
        let number = self.held(id)?.number;
        for (key, value) in
            Key::of_group(Prefix::Hidden, number).small(author.index()).rows(&self.store)?
        {
            let (&reported, row) = value.split_last().ok_or_else(rows::bad_row)?;
            let row = Shelved::decode(row)?;
            if self.held(id)?.group.shows(&self.entry_at(row.location)?, Some(row.branch)) {
                self.store.delete(key);
                let what = if reported == 1 { Happening::Restored } else { Happening::Messages };
                self.note(id, what(Place::of(row.location)));
            }
        }
        for span in self.held(id)?.group.doubtful(author, &GroupShelf::new(&self.store, number))? {
            let (held, mut withdrawn) = (self.held(id)?, Vec::new());
            held.walk(&self.store, span, |tip, row| {
                let (entry, key) = (self.entry_at(row.location)?, Key::hidden(number, author, tip));
                if !held.group.shows(&entry, Some(row.branch))
                    && self.store.get(&key.0)?.is_none()
                    && held.keys.read(&held.group, self.me(), &entry).is_ok()
                {
                    withdrawn.push((key, row));
                }
                Ok(true)
            })?;
            for (key, row) in withdrawn {
                self.store.put(key.0, [&row.encode()[..], &[1]].concat());
                self.note(id, Happening::Withdrawn(Place::of(row.location)));
            }
        }
        Ok(())
    }
}

impl Happening {
    /// A seat that was void from the start changes nobody's roster.
    fn of(&RoleChange { who, before, after, by, seated }: &RoleChange) -> Option<Self> {
        let admin = after == Role::Admin;
        match (before >= Some(Role::Member), after >= Role::Member) {
            (true, true) => Some(Self::RoleChanged { who, by, admin }),
            (true, false) => Some(Self::Excluded { who, by }),
            (false, true) if seated => Some(Self::Added { who, by, admin }),
            (false, true) => Some(Self::Overturned { who, admin }),
            (false, false) => None,
        }
    }
}
