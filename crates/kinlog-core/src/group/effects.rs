//! What applying an entry changed, from which the node makes its events.

use std::collections::HashMap;

use super::{Group, Span};
use crate::entry::Format;
use crate::id::IdentityId;
use crate::index::{DeviceIndex, Position, sorted_set};
use crate::messages::{IndexError, MessageIndex};
use crate::roster::{Revocation, Role, Standing, Target};

/// A change in one device's role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleChange {
    /// The device.
    pub who: IdentityId,
    /// Its person.
    pub person: IdentityId,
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
        let seats = &self.roster.seats;
        let people = sorted_set(seats.of_holder(author).map(|(_, seat)| seat.person));
        let theirs = || people.iter().flat_map(|&person| seats.of_person(person));
        if theirs().chain(seats.of_holder(author)).any(|(_, seat)| !self.roster.stands(seat.entry))
        {
            return Ok(self.messages_lacked(&id, &tips, &[], index)?.0);
        }
        let mut spans = Vec::new();
        // What a cut leaves out of a branch runs to the branch's end, so a later cut can only add
        // what lies below this.
        let mut listed_from = HashMap::new();
        // Keeping messages spares neither an admin's, nor an `erase`.
        let keeping_spares_all = self.format() < Format::V2;
        let targets = people.iter().flat_map(|&person| {
            [Target::Person(person), Target::Device { person, device: author }]
        });
        let revocations = targets.flat_map(|target| self.roster.revocations.standing(target));
        for &Revocation { entry, .. } in
            revocations.filter(|it| !(keeping_spares_all && it.keeps_messages))
        {
            let cut = self.roster.revocations.cut(entry, author);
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
        before: Option<Standing>,
    ) -> Option<RoleChange> {
        let Standing { role: after, person } = self.roster.standings.device(device)?;
        let before = before.map(|before| before.role);
        let seats = &self.roster.seats;
        let ender = (after == Role::Former).then(|| self.roster.last_ender(&self.history, device));
        let cause = ender.flatten().unwrap_or(entry);
        let seated = seats.live_of_device(device).any(|seat| seat.entry == entry);
        (before != Some(after)).then(|| RoleChange {
            who: self.roster.id(device),
            person: self.roster.id(person),
            before,
            after,
            by: self.author_of(cause),
            seated,
        })
    }
}
