//! Which messages show.

use crate::entry::{Body, Cuts, KnownExtension, Tip};
use crate::{Entry, EntryId, IdentityId, Role};

use super::{Ids, Model, Under};

impl Model<'_> {
    /// The role that a message is published as, and its seats, unless it is inert.
    pub fn published(&self, message: &Entry) -> Option<(Role, Under)> {
        let as_admin = self.has(message, KnownExtension::AsAdmin, &message.header().extensions);
        let role = if as_admin { Role::Admin } else { Role::Member };
        Some((role, self.named_seats(message, role)?))
    }

    /// Whether a message shows. It need not be held, but the membership entries in its past must be.
    pub fn shows(&self, message: &Entry) -> bool {
        self.published(message).is_some_and(|(role, under)| {
            under.both().iter().all(|seat| self.stands(seat.at.entry))
                && (self.withdrawers(message).is_empty()
                    || (role == Role::Member && self.is_restored(message)))
        })
    }

    /// The standing revocations that attack a message.
    pub fn withdrawers(&self, message: &Entry) -> Ids {
        let Some((role, under)) = self.published(message) else { return Ids::new() };
        let bearing = under.both().into_iter().flat_map(|seat| self.revocations(seat));
        let attacks = |&x: &EntryId| {
            let is_kept = role == Role::Member && self.keeps_messages(x, under.seat.person);
            self.leaves(x) < role && !is_kept && !self.is_inside_cut(message, x)
        };
        bearing.filter(attacks).collect()
    }

    /// Whether a message is inside a standing `restore-messages`.
    pub fn is_restored(&self, message: &Entry) -> bool {
        self.standing().map(Entry::id).any(|id| {
            matches!(self.effect(id), Some(Body::RestoreMessages(_)))
                && self.is_inside_cut(message, id)
        })
    }

    /// Whether a revocation is marked to keep the messages of a person that it lists.
    pub fn keeps_messages(&self, revocation: EntryId, person: IdentityId) -> bool {
        match self.entry(revocation).body() {
            Body::ExcludeMember(list) => {
                list.iter().any(|it| it.identity == person && it.cut.is_none())
            }
            Body::RemoveDevice(removal) => removal.keeps_messages,
            _ => self.leaves(revocation) == Role::Member,
        }
    }

    /// The tips that an act gives a device: those of the first of its cuts that has any.
    pub fn cut(&self, act: EntryId, device: IdentityId) -> Vec<Tip> {
        let entry = self.entry(act);
        let further = || match self.has(entry, KnownExtension::Cuts, entry.extensions()) {
            true => KnownExtension::Cuts.read(entry.extensions()).expect("it is not inert"),
            false => Cuts::new(),
        };
        let cuts = match self.effect(act) {
            Some(Body::ExcludeMember(list)) => {
                let own = list.iter().filter_map(|one| Some((one.identity, one.cut.clone()?)));
                own.chain(further()).collect()
            }
            Some(Body::Demote(_)) => further(),
            Some(Body::RemoveDevice(removal)) => removal.cuts.clone(),
            Some(Body::RestoreMessages(cuts)) => cuts.clone(),
            _ => Cuts::new(),
        };
        let first = cuts.into_iter().find(|(of, tips)| *of == device && !tips.is_empty());
        first.map(|(_, tips)| tips).unwrap_or_default()
    }

    /// Whether a message is one of the tips or leads to one along its log. Of a tip that has not
    /// arrived, only the sequence number is known.
    pub fn inside(&self, message: &Entry, cut: &[Tip]) -> bool {
        cut.iter().any(|tip| {
            let arrived = self.graph.entries.get(&tip.id).is_some_and(|entry| {
                entry.is_message()
                    && entry.header().author == message.header().author
                    && entry.tip() == *tip
            });
            let leads = match arrived {
                true => self.past(tip.id).contains(&message.id()),
                false => message.header().seq < tip.seq,
            };
            leads || message.tip() == *tip
        })
    }

    pub(super) fn is_inside_cut(&self, message: &Entry, act: EntryId) -> bool {
        self.inside(message, &self.cut(act, message.header().author))
    }
}
