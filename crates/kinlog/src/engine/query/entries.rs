//! A group's audit trail: its membership entries in the order in which they were taken, then its messages.

use kinlog_core::{GroupId, Position};
use kinlog_store::Direction;

use super::page::{ClockBookmark, PageBudget};
use crate::engine::db::Db;
use crate::types::{EntryInfo, Error};

/// How far a walk through a group's entries has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct EntryWalk {
    next_membership: Position,
    messages: ClockBookmark,
}

impl EntryWalk {
    /// The next page. It is empty at the end.
    pub(crate) fn next_page(&mut self, db: &Db, id: GroupId) -> Result<Vec<EntryInfo>, Error> {
        let group = db.group(id)?;
        let mut page = Vec::new();
        let mut budget = PageBudget::default();
        while budget.has_room()
            && let Some(location) = group.membership_location(self.next_membership)
        {
            budget.spend(location.size());
            let entry = db.entry_at(location)?;
            page.push(EntryInfo::new(&group, &entry, group.is_without_effect(&entry.id())));
            self.next_membership = Position::new(self.next_membership.index() + 1);
        }
        if page.is_empty() {
            for row in self.messages.next_page(group, None, Direction::Forward)? {
                let entry = db.entry_at(row.location)?;
                page.push(EntryInfo::new(&group, &entry, !group.shows(&entry, Some(row.branch))));
            }
        }
        Ok(page)
    }
}
