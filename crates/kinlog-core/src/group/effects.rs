//! What applying an entry changed, from which the node makes its events.

use std::collections::HashMap;

use super::{Group, Span};
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position};
use crate::messages::{IndexError, MessageIndex};
use crate::roster::Role;

/// A change in one identity's role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleChange {
    /// The identity.
    pub who: IdentityId,
    /// Its role before, if it had ever had a seat.
    pub before: Option<Role>,
    /// Its role now.
    pub after: Role,
    /// Who ended its seat, if it is now a former member. Otherwise, the author of the entry that
    /// changed its role.
    pub by: IdentityId,
    /// Whether that entry gave it a live seat.
    pub seated: bool,
}

impl Group {
    /// Spans that include every withdrawn entry of an author's message log, and usually little
    /// else. Their size depends on how much lies past the author's cuts, and not on the log's
    /// length.
    pub fn possibly_withdrawn(
        &self,
        author: DeviceIndex,
        index: &dyn MessageIndex,
    ) -> Result<Vec<Span>, IndexError> {
        let id = self.roster.id(author);
        let tips = self.message_tips(&id);
        if self.roster.seats_of(author).any(|seat| self.roster.verdict(seat.entry) != Some(true)) {
            return Ok(self.messages_lacked(&id, &tips, &[], index)?.0);
        }
        let mut spans = Vec::new();
        // What a cut leaves out of a branch runs to the branch's end, so a later cut can only add
        // what lies below this.
        let mut listed_from = HashMap::new();
        for cut in self.roster.standing_cuts(author) {
            let mut inside_below = 0;
            for &tip in cut {
                if self.find_message(&id, tip, index)?.is_none() {
                    inside_below = tip.seq.max(inside_below);
                }
            }
            let outside = self.messages_lacked(&id, &tips, cut, index)?.0.into_iter();
            let unlisted = |span: Span| {
                let listed_from = listed_from.get(&span.place.branch);
                let last = listed_from.map_or(span.last, |&first: &u64| span.last.min(first - 1));
                Span { first: span.first.max(inside_below), last, ..span }
            };
            let new = Vec::from_iter(outside.map(unlisted).filter(|span| span.first <= span.last));
            listed_from.extend(new.iter().rev().map(|span| (span.place.branch, span.first)));
            spans.extend(new);
        }
        Ok(spans)
    }

    pub(super) fn role_change(
        &self,
        entry: Position,
        device: DeviceIndex,
        before: Option<Role>,
    ) -> Option<RoleChange> {
        let after = self.roster.role(device)?;
        let enders = self.roster.seats_of(device).flat_map(|seat| &seat.enders);
        let cause = enders.max().filter(|_| after == Role::Former).map_or(entry, |&ender| ender);
        let seated = self.roster.live_seats(device).any(|seat| seat.entry == entry);
        Some(RoleChange {
            who: self.roster.id(device),
            before,
            after,
            by: self.author_of(cause),
            seated,
        })
    }
}
