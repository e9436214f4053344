//! A value that admins set, such as the group's name or its pool of replicas.
//!
//! Of the entries that set it, the one that stands and has the greatest depth and id counts. For example, if
//! Ann and Bob rename the group at once, every peer picks the same name. If that entry becomes void, the
//! other name counts.

use std::collections::BTreeMap;

use crate::history::History;
use crate::id::EntryId;
use crate::index::Position;
use crate::roster::Roster;

/// Every value that an entry has given a setting, by the entry's depth and id.
pub(super) struct Setting<T>(BTreeMap<(u32, EntryId), (Position, T)>);

impl<T> Setting<T> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn insert(&mut self, history: &History, at: Position, value: T) {
        self.0.insert(history.rank(at), (at, value));
    }

    /// Every entry that sets it, void ones too, earliest first.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &(Position, T)> {
        self.0.values()
    }

    /// The entries that set it and stand, latest first.
    pub(super) fn standing(&self, roster: &Roster) -> impl Iterator<Item = &(Position, T)> {
        self.all().rev().filter(|(at, _)| roster.stands(*at))
    }

    /// The entry that counts, and its value.
    pub(super) fn current(&self, roster: &Roster) -> Option<&(Position, T)> {
        self.standing(roster).next()
    }
}
