//! The further devices of the people whom a replica serves.
//!
//! An operator names a phone, or an account. The groups that the replica holds then show which other devices
//! are that person's. For example, a tablet that has recovered a group through the replica is served from then
//! on, and the devices that it removed are not.

use std::collections::BTreeSet;

use kinlog_core::{GroupId, IdentityId};

use crate::engine::db::{Db, GroupRef};

/// The devices that have been seen as a named identity's person. They are noted so that a stranger's offer
/// costs no walk through every group.
#[derive(Default)]
pub(super) struct Siblings(BTreeSet<IdentityId>);

impl Siblings {
    /// Looks at some groups, and says whether they have shown a further device.
    pub(super) fn note(
        &mut self,
        db: &Db,
        named: &BTreeSet<IdentityId>,
        groups: impl Iterator<Item = GroupId>,
    ) -> bool {
        let before = self.0.len();
        for group in groups.filter_map(|id| db.find(id)) {
            let devices = named.iter().flat_map(|id| group.people().devices_of(id));
            self.0.extend(devices.filter(|device| !named.contains(device)));
        }
        self.0.len() > before
    }

    /// Whether a device is a member as a named identity's person, and that person has removed it nowhere.
    pub(super) fn includes(&self, db: &Db, named: &BTreeSet<IdentityId>, who: IdentityId) -> bool {
        let is_sibling = |group: GroupRef<'_>| {
            group.is_member(&who)
                && named.iter().any(|id| group.people().devices_of(id).contains(&who))
        };
        let is_removed =
            |group: GroupRef<'_>| named.iter().any(|id| group.people().has_removed(id, &who, true));
        self.0.contains(&who) && db.groups().any(is_sibling) && !db.groups().any(is_removed)
    }
}
