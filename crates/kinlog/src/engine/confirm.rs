//! Which peers hold an entry, and the moment at which enough hold one of this node's own.

use kinlog_core::UnverifiedEntry;
use kinlog_core::entry::Tip;
use kinlog_core::{EntryId, GroupId, IdentityId, MessageId, Place, Span};
use serde::de::IgnoredAny;

use super::journal::{self, Happening};
use super::peers::Acked;
use super::rows::{self, GroupShelf};
use super::{Engine, Held, Table};
use crate::Error;

/// What one peer has acknowledged of one log.
enum Claim {
    /// These entries, and all before them.
    Tips(Vec<Tip>),
    /// All that this node held, up to the record with this number.
    Through(u64),
}

impl Engine {
    /// The other peers that have said that they durably hold a message, and may still be served.
    pub(crate) fn holders(
        &self,
        id: GroupId,
        message: MessageId,
    ) -> Result<Vec<IdentityId>, Error> {
        let held = self.held(id)?;
        let row = self.shelved(held, message)?;
        let record = self.store.read(row.location)?;
        let (number, entry) = (
            record.number,
            UnverifiedEntry::decode(record.data)
                .map(UnverifiedEntry::assume_verified)
                .map_err(Error::index)?,
        );
        let (author, mut holders) = (entry.header().author, Vec::new());
        for (peer, claim) in self.claims(id, Some(author))? {
            let holds = match claim {
                Claim::Tips(tips) => {
                    self.extent(held, author, &tips)?[row.branch.index()] >= entry.header().seq
                }
                Claim::Through(last) => number <= last,
            };
            holders.extend(holds.then_some(peer));
        }
        Ok(holders)
    }

    /// Whether all own messages and exclusions up to a record are confirmed.
    pub(crate) fn is_confirmed(&self, id: GroupId, own: &Unconfirmed) -> Result<bool, Error> {
        let now = self.unconfirmed(id)?;
        let left = |span: &Span| {
            now.messages.iter().any(|rest| rest.place == span.place && rest.first <= span.last)
        };
        Ok(!own.messages.iter().any(left)
            && !own.exclusions.iter().any(|id| now.exclusions.contains(id)))
    }

    pub(crate) fn unconfirmed(&self, id: GroupId) -> Result<Unconfirmed, Error> {
        let held = self.held(id)?;
        let branches = held.group.device(&self.me()).map_or(&[][..], |me| held.group.branches(me));
        let tips: Vec<u64> = branches.iter().map(|branch| branch.tip.seq).collect();
        Ok(Unconfirmed {
            messages: held.own_spans(self.me(), &held.confirmed, &tips),
            exclusions: held.unconfirmed.keys().copied().collect(),
        })
    }

    /// How many own entries no other peer is known to hold.
    pub(crate) fn undelivered(&self, id: GroupId) -> Result<u64, Error> {
        let (held, me) = (self.held(id)?, self.me());
        let claimed = |log| {
            let tips = self.claims(id, log)?.into_iter().flat_map(|(_, claim)| match claim {
                Claim::Tips(tips) => tips,
                Claim::Through(_) => Vec::new(),
            });
            Ok::<Vec<Tip>, Error>(tips.collect())
        };
        let confirmed = self.locals::<IgnoredAny>(Table::Confirmed, id.as_bytes())?.into_iter();
        let exclusions =
            confirmed.filter_map(|(key, _)| key.try_into().ok().map(EntryId::from_bytes));
        let entries = Vec::from_iter(claimed(None)?.iter().map(|tip| tip.id).chain(exclusions));
        let shelf = GroupShelf::new(&self.store, held.number);
        let (membership, messages) =
            held.group.unshared(me, &entries, claimed(Some(me))?, &shelf)?;
        let unconfirmed = |span: &Span| {
            let confirmed = held.confirmed.get(span.place.branch.index()).copied().unwrap_or(0);
            span.entries().min(span.last.saturating_sub(confirmed))
        };
        Ok(membership as u64 + messages.iter().map(unconfirmed).sum::<u64>())
    }

    /// Stages the confirmation of whatever enough peers now hold.
    pub(super) fn confirm(&mut self, id: GroupId) -> Result<(), Error> {
        let (Unconfirmed { messages, exclusions }, needed) =
            (self.unconfirmed(id)?, self.confirm_after);
        if !messages.is_empty() {
            let (held, mut extents) = (self.held(id)?, Vec::new());
            for (_, claim) in self.claims(id, Some(self.me()))? {
                let Claim::Tips(tips) = claim else { continue };
                extents.push(self.extent(held, self.me(), &tips)?);
            }
            let mut confirmed = held.confirmed.clone();
            for Span { place: Place { branch, .. }, first, .. } in messages {
                let branch = branch.index();
                let mut reached: Vec<u64> = extents.iter().map(|extent| extent[branch]).collect();
                reached.sort_unstable_by(|a, b| b.cmp(a));
                if let Some(&seq) = reached.get(needed - 1).filter(|&&seq| seq >= first) {
                    confirmed.resize(confirmed.len().max(branch + 1), 0);
                    confirmed[branch] = seq;
                }
            }
            if confirmed != held.confirmed {
                self.set_local(Table::Confirmed, id.as_bytes(), Some(&confirmed))?;
            }
        }
        let claims = if exclusions.is_empty() { Vec::new() } else { self.claims(id, None)? };
        for exclusion in exclusions {
            let group = &self.held(id)?.group;
            let holds = |(_, claim): &&(IdentityId, Claim)| matches!(claim, Claim::Tips(tips) if group.leads_to(&exclusion, &Vec::from_iter(tips.iter().map(|tip| tip.id))));
            if claims.iter().filter(holds).count() >= needed {
                self.set_local(
                    Table::Confirmed,
                    &[*id.as_bytes(), *exclusion.as_bytes()].concat(),
                    Some(&()),
                )?;
            }
        }
        Ok(())
    }

    /// Takes a value of [`Table::Confirmed`], and perhaps reports the entries that it confirms.
    pub(super) fn apply_confirmed(
        &mut self,
        key: &[u8],
        value: &[u8],
        report: bool,
    ) -> Result<(), Error> {
        let (id, exclusion) = key.split_first_chunk().ok_or_else(rows::bad_row)?;
        let (id, me, mut locations) = (GroupId::from_bytes(*id), self.me(), Vec::new());
        let held = self.groups.get_mut(&id).ok_or_else(rows::bad_row)?;
        if let Ok(exclusion) = exclusion.try_into() {
            locations.extend(held.unconfirmed.remove(&EntryId::from_bytes(exclusion)));
        } else {
            let extent: Vec<u64> = rows::decode(value)?;
            let branches = held.group.device(&me).map_or(&[][..], |me| held.group.branches(me));
            let last = |branch: usize| branches.get(branch).map_or(0, |run| run.tip.seq);
            if extent.iter().enumerate().any(|(branch, &seq)| seq > last(branch)) {
                return Err(rows::bad_row());
            }
            let before = std::mem::replace(&mut held.confirmed, extent);
            for span in held.own_spans(me, &before, &held.confirmed).into_iter().filter(|_| report)
            {
                held.walk(&self.store, span, |_, row| {
                    locations.push(row.location);
                    Ok(true)
                })?;
            }
        }
        for location in locations.into_iter().filter(|_| report) {
            self.note(id, Happening::Confirmed(journal::Place::of(location)));
        }
        Ok(())
    }

    /// Whether everything that a value of [`Table::Confirmed`] speaks of is held.
    pub(super) fn can_confirm(&self, key: &[u8], value: &[u8]) -> bool {
        let Some((id, exclusion)) = key.split_first_chunk() else { return false };
        let Some(held) = self.groups.get(&GroupId::from_bytes(*id)) else { return false };
        if let Ok(exclusion) = exclusion.try_into() {
            return held.unconfirmed.contains_key(&EntryId::from_bytes(exclusion));
        }
        let tips = held.group.message_tips(&self.me());
        let within = |extent: Vec<u64>| {
            extent.len() <= tips.len() && extent.iter().zip(&tips).all(|(&seq, tip)| seq <= tip.seq)
        };
        rows::decode(value).is_ok_and(within)
    }

    /// What each peer says of a log. A link's word overrides what is stored.
    fn claims(
        &self,
        id: GroupId,
        log: Option<IdentityId>,
    ) -> Result<Vec<(IdentityId, Claim)>, Error> {
        let group = &self.held(id)?.group;
        let linked = self.links.exchange.announced(id, log);
        let mut claims: Vec<_> =
            linked.into_iter().map(|(peer, tips)| (peer, Claim::Tips(tips))).collect();
        for (peer, acked) in
            self.locals_by_id::<_, Acked, _>(Table::Acks, id.as_bytes(), IdentityId::from_bytes)?
        {
            let Some(holding) =
                acked.holding.filter(|_| !claims.iter().any(|(linked, _)| *linked == peer))
            else {
                continue;
            };
            let claim = match log {
                None => Claim::Tips(
                    holding.membership.into_iter().map(|id| Tip { seq: 0, id }).collect(),
                ),
                Some(author) => {
                    let partly = holding.partly.into_iter().find(|(log, _)| *log == author);
                    partly.map_or(Claim::Through(acked.through), |(_, tips)| Claim::Tips(tips))
                }
            };
            claims.push((peer, claim));
        }
        claims.retain(|(peer, _)| *peer != self.me() && group.welcomes(peer));
        claims.sort_by_key(|(peer, _)| *peer);
        claims.dedup_by_key(|(peer, _)| *peer);
        Ok(claims)
    }

    fn extent(&self, held: &Held, author: IdentityId, tips: &[Tip]) -> Result<Vec<u64>, Error> {
        Ok(held.group.extent(&author, tips, &GroupShelf::new(&self.store, held.number))?)
    }
}

/// This node's own entries in one group that too few peers hold.
#[derive(Clone)]
pub(crate) struct Unconfirmed {
    messages: Vec<Span>,
    exclusions: Vec<EntryId>,
}

impl Unconfirmed {
    pub(crate) fn only_exclusions(self) -> Self {
        Self { messages: Vec::new(), ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.exclusions.is_empty()
    }
}

impl Held {
    /// The entries of `me` that lie between two extents of its log.
    fn own_spans(&self, me: IdentityId, from: &[u64], to: &[u64]) -> Vec<Span> {
        let Some(author) = self.group.device(&me) else { return Vec::new() };
        let spans =
            self.group.branches(author).iter().zip(to).enumerate().map(|(branch, (run, &last))| {
                let first = run.first.max(from.get(branch).map_or(0, |seq| seq + 1));
                Span {
                    place: Place { author, branch: kinlog_core::BranchNo::new(branch) },
                    first,
                    last,
                }
            });
        spans.filter(|span| span.first <= span.last).collect()
    }
}
