//! The tips that this node serves a link's peer, as ordered sets that can be cut into ranges.
//!
//! Only the groups that the peer is served in full are in them. So a stranger, or someone who has been
//! excluded, learns nothing from a summary, nor from whether its own summaries match.

use super::sessions::Sessions;
use crate::group::Group;
use crate::id::{GroupId, IdentityId};
use crate::sync::context::Context;
use crate::sync::frame::Summary;
use crate::sync::ranges::{Fingerprint, Fingerprinter, Range, Scope};

pub(super) struct Catalog<'a, 'b> {
    pub(super) context: Context<'a>,
    pub(super) peer: IdentityId,
    pub(super) sessions: &'b Sessions,
    /// Those of the link's two greetings.
    pub(super) nonces: [u64; 2],
}

/// One member of a set.
#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Membership(&'a Group),
    Messages(&'a Group),
    Log(&'a Group, &'a IdentityId),
}

impl<'a> Catalog<'a, '_> {
    /// What is in a range, in order.
    pub(super) fn items(&self, scope: Scope, range: Range) -> Vec<Item<'a>> {
        let groups = || {
            let ids = self.sessions.ids_in(range.ids(GroupId::from_bytes));
            ids.filter_map(|id| self.served(id))
        };
        match scope {
            Scope::Memberships => groups().map(Item::Membership).collect(),
            Scope::Messages => groups().map(Item::Messages).collect(),
            Scope::Logs(id) => self.served(id).map_or_else(Vec::new, |group| {
                let authors = group.authors().range(range.ids(IdentityId::from_bytes));
                authors.map(|author| Item::Log(group, author)).collect()
            }),
        }
    }

    pub(super) fn summary(&self, scope: Scope, range: Range) -> Box<Summary> {
        let empty = Fingerprinter::new(self.nonces);
        let of_part = |digit: usize| {
            let items = self.items(scope, range.part(digit as u8));
            (!items.is_empty()).then(|| fingerprint(empty.clone(), &items))
        };
        Box::new(Summary { scope, range, parts: std::array::from_fn(of_part) })
    }

    /// The group, if the peer is served all of it. An exclusion counts even before the next review.
    fn served(&self, id: GroupId) -> Option<&'a Group> {
        self.sessions.get(id).filter(|session| session.serves_everything())?;
        self.context.archive.group(id).filter(|group| group.is_member_or_replica(&self.peer))
    }
}

fn fingerprint(mut fingerprinter: Fingerprinter, items: &[Item<'_>]) -> Fingerprint {
    for &item in items {
        match item {
            Item::Membership(group) => fingerprinter.add_membership(group),
            Item::Messages(group) => fingerprinter.add_messages(group),
            Item::Log(group, author) => fingerprinter.add_log(group, author),
        }
    }
    fingerprinter.finish()
}
