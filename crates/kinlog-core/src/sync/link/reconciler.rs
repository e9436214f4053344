//! Learns the peer's tips from its summaries, at a cost that goes by how much the two differ.
//!
//! Where a fingerprint equals this node's own, the peer holds what this node does, and that counts as
//! its announcement. About the other parts this node asks, and gets finer summaries or the tips
//! themselves. Neither side keeps a snapshot: each frame is true when it is sent, and frames come in
//! order, so a later one always corrects an earlier one.

use std::collections::BTreeMap;

use super::catalog::{Catalog, Item};
use crate::id::GroupId;
use crate::sync::CloseReason;
use crate::sync::frame::{Announce, Expand, Summary};
use crate::sync::ranges::{PARTS, Scope};

#[derive(Default)]
pub(super) struct Reconciler {
    /// How many requests of each scope the peer has yet to answer in full.
    open: BTreeMap<Scope, usize>,
}

/// What follows from a summary.
pub(super) struct Comparison {
    /// What the peer has in effect announced.
    pub(super) same: Vec<Announce>,
    /// The request for the rest, which the caller must send.
    pub(super) expand: Option<Expand>,
}

impl Reconciler {
    /// Whether this node knows all the tips that the peer has summarised.
    pub(super) fn is_done(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether it knows those of membership entries.
    pub(super) fn knows_memberships(&self) -> bool {
        !self.open.contains_key(&Scope::Memberships)
    }

    /// Whether it knows those of one group's message logs.
    pub(super) fn knows_logs(&self, group: GroupId) -> bool {
        [Scope::Messages, Scope::Logs(group)].iter().all(|scope| !self.open.contains_key(scope))
    }

    pub(super) fn compare(&mut self, catalog: &Catalog<'_, '_>, theirs: &Summary) -> Comparison {
        let &Summary { scope, range, .. } = theirs;
        let ours = catalog.summary(scope, range);
        let mut same = Vec::new();
        let mut expand = Expand { scope, range, differing: 0, empty: 0 };
        for digit in 0..PARTS {
            match (theirs.parts[usize::from(digit)], ours.parts[usize::from(digit)]) {
                (None, _) => {}
                (Some(_), None) => expand.empty |= 1 << digit,
                (theirs, ours) if theirs != ours => expand.differing |= 1 << digit,
                _ => announce(&catalog.items(scope, range.part(digit)), &mut same),
            }
        }
        let expand = (expand.differing | expand.empty != 0).then_some(expand);
        if expand.is_some() {
            *self.open.entry(scope).or_default() += 1;
        }
        Comparison { same, expand }
    }

    /// Returns the scope, if that was its last open request.
    pub(super) fn handle_expanded(&mut self, scope: Scope) -> Result<Option<Scope>, CloseReason> {
        let open = self.open.remove(&scope).ok_or(CloseReason::Protocol)?;
        self.open.extend((open > 1).then_some((scope, open - 1)));
        Ok((open == 1).then_some(scope))
    }
}

fn announce(items: &[Item<'_>], out: &mut Vec<Announce>) {
    for &item in items {
        out.push(match item {
            Item::Membership(group) => Announce::update(group, true, []),
            Item::Messages(group) => {
                Announce::update(group, false, group.authors().iter().copied())
            }
            Item::Log(group, &author) => Announce::update(group, false, [author]),
        });
    }
}
