//! What this node knows of its account.

use kinlog_core::{Card, IdentityId, Role};

use crate::engine::db::{Db, GroupRef, loss};
use crate::types::Error;

/// An account whose group is held, and has given this device a seat. The device may have been removed since.
#[derive(Clone, Copy)]
pub(crate) struct AccountView<'a> {
    db: &'a Db,
    /// The public half of its recovery key.
    pub(crate) id: IdentityId,
    /// Its own group.
    pub(crate) group: GroupRef<'a>,
}

impl<'a> AccountView<'a> {
    /// There is none while a link is under way, and its entry has not arrived.
    pub(crate) fn of(db: &'a Db) -> Option<Self> {
        let stored = db.account()?;
        let group = db.find(stored.group?).filter(|group| group.is_account())?;
        (group.people().person_of(&db.me()) == Some(stored.id)).then_some(Self {
            db,
            id: stored.id,
            group,
        })
    }

    /// As [`AccountView::of`], unless this device has been removed.
    pub(crate) fn live(db: &'a Db) -> Option<Self> {
        Self::of(db).filter(|account| account.group.is_member(&db.me()))
    }

    /// As [`AccountView::live`], unless the log has lost entries of the account's group. One may be a removal.
    pub(crate) fn complete(db: &'a Db) -> Option<Self> {
        Self::live(db).filter(|account| !loss::is_incomplete(db, account.group.id()))
    }

    /// Its present devices, longest-standing first.
    pub(crate) fn devices(self) -> Vec<IdentityId> {
        self.group.people().devices_of(&self.id)
    }

    /// Whether it has removed a device, if it has ever had it.
    pub(crate) fn is_removed(self, device: &IdentityId) -> Option<bool> {
        self.group.role(device).map(|role| role == Role::Former)
    }

    /// The devices that it has removed, and that are members of a group all the same.
    pub(crate) fn removed_members_of(self, group: GroupRef<'_>) -> Vec<IdentityId> {
        let roster = self.group.roster().into_iter();
        roster
            .filter(|(id, role)| *role == Role::Former && group.is_member(id))
            .map(|it| it.0)
            .collect()
    }

    /// The card of one of its present devices.
    pub(crate) fn card_of(self, device: IdentityId) -> Result<Option<Card>, Error> {
        Ok(card_in(self.db, self.group, device)?.filter(|card| card.account == self.id))
    }
}

/// The card with which this device founds and joins groups. One that has been removed has none.
pub(crate) fn own_card(db: &Db) -> Result<Option<Card>, Error> {
    match AccountView::of(db) {
        Some(account) => account.card_of(db.me()),
        None => Ok(db.account().and_then(|stored| stored.card.clone())),
    }
}

/// The card with which a member was seated in a group, if it had one.
pub(crate) fn card_in(
    db: &Db,
    group: GroupRef<'_>,
    device: IdentityId,
) -> Result<Option<Card>, Error> {
    let seated_by = group.people().seated_by(&device).and_then(|at| group.membership_location(at));
    let entry = seated_by.map(|location| db.entry_at(location)).transpose()?;
    Ok(entry.and_then(|entry| entry.card_of(device)))
}

/// Whether a group is an account's list of devices, other than one that this node keeps as a replica.
pub(crate) fn is_hidden(db: &Db, group: GroupRef<'_>) -> bool {
    let is_own = || db.account().is_some_and(|stored| stored.group == Some(group.id()));
    group.is_account() && (is_own() || group.role(&db.me()).is_some())
}
