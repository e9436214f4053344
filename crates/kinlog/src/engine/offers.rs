//! Groups that peers have added this identity to, and whether it wants them.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::{EntryId, GroupId, IdentityId};
use serde::{Deserialize, Serialize};

use super::{Engine, Table};
use crate::{Address, Change, Error, Offer};

/// Anyone can make offers, so only this many wait for an answer, and fewer from any one stranger.
const PENDING: usize = 1024;
const PENDING_FROM_ONE: usize = 128;
/// The peers that are remembered as having offered one group.
const OFFERERS: usize = 8;

/// Through whom this node takes the groups in which it has no seat yet.
pub(super) struct Joining {
    accept_from: BTreeSet<IdentityId>,
    replica_for: BTreeSet<IdentityId>,
    /// A copy of [`Table::Offers`].
    offers: BTreeMap<GroupId, Stored>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    answer: Answer,
    name: String,
    /// The entry that adds this identity, unless it joins by token, and who signed that.
    seating: Option<EntryId>,
    by: IdentityId,
    /// Who offered it, each with its `HOST:PORT` if it was dialled.
    through: Vec<(IdentityId, Option<String>)>,
    /// Whether the entry names this identity as a replica, rather than seat it.
    as_replica: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Answer {
    Pending,
    Accepted,
    Declined,
}

impl Joining {
    pub(super) fn new(
        accept_from: BTreeSet<IdentityId>,
        replica_for: BTreeSet<IdentityId>,
    ) -> Self {
        Self { accept_from, replica_for, offers: BTreeMap::new() }
    }

    pub(super) fn joins_through(&self, group: GroupId, peer: IdentityId) -> bool {
        let accepted = self.offers.get(&group).filter(|offer| offer.answer == Answer::Accepted);
        accepted.is_some_and(|offer| offer.through.iter().any(|(id, _)| *id == peer))
    }

    pub(super) fn is_replica_offer(&self, group: GroupId) -> bool {
        self.offers.get(&group).is_some_and(|offer| offer.as_replica)
    }

    /// Whether this node keeps the groups of one of these identities.
    pub(super) fn serves(&self, who: [IdentityId; 2]) -> bool {
        who.iter().any(|id| self.replica_for.contains(id))
    }

    /// Whether a peer is one from which groups are taken unasked, and so no stranger.
    pub(super) fn expects(&self, peer: IdentityId) -> bool {
        self.accept_from.contains(&peer) || self.replica_for.contains(&peer)
    }

    fn has_room_for(&self, peer: IdentityId, familiar: bool) -> bool {
        let pending = || self.offers.values().filter(|offer| offer.answer == Answer::Pending);
        let from_one = if familiar { PENDING } else { PENDING_FROM_ONE };
        pending().count() < room(PENDING, familiar)
            && pending().filter(|offer| offer.through[0].0 == peer).count() < from_one
    }
}

impl Engine {
    pub(super) fn load_joining(&mut self) -> Result<(), Error> {
        self.joining.offers =
            self.locals_by_id(Table::Offers, &[], GroupId::from_bytes)?.into_iter().collect();
        Ok(())
    }

    pub(crate) fn accept_from(&mut self, who: IdentityId) {
        self.joining.accept_from.insert(who);
    }

    pub(crate) fn offers(&self) -> Vec<Offer> {
        let pending = self.joining.offers.iter().filter(|(group, offer)| {
            offer.answer == Answer::Pending && !self.knows(**group, self.me())
        });
        let listed = |(&group, offer): (&GroupId, &Stored)| Offer {
            group,
            name: offer.name.clone(),
            by: offer.by,
            from: offer.through[0].0,
        };
        pending.map(listed).collect()
    }

    /// Stages the answer to an offer. Returns those who made it, with their addresses if known.
    pub(crate) fn answer_offer(
        &mut self,
        group: GroupId,
        accept: bool,
    ) -> Result<Vec<(IdentityId, Option<String>)>, Error> {
        let offer =
            self.joining.offers.get(&group).filter(|_| accept || !self.knows(group, self.me()));
        let answer = if accept { Answer::Accepted } else { Answer::Declined };
        let offer = Stored { answer, ..offer.ok_or(Error::UnknownInvitation)?.clone() };
        let through = offer.through.clone();
        self.set_offer(group, offer).map(|()| through)
    }

    /// The issuer of a token has honoured it, so the group is taken from that peer.
    pub(crate) fn join_through(&mut self, group: GroupId, issuer: IdentityId) -> Result<(), Error> {
        let through = vec![(issuer, None)];
        self.set_offer(
            group,
            Stored {
                answer: Answer::Accepted,
                name: String::new(),
                seating: None,
                by: issuer,
                through,
                as_replica: false,
            },
        )
    }

    pub(super) fn note_offer(
        &mut self,
        group: GroupId,
        name: String,
        (seating, by, as_replica): (EntryId, IdentityId, bool),
        (peer, address): (IdentityId, Option<Address>),
    ) -> Result<(), Error> {
        let trusted =
            as_replica || [peer, by].iter().any(|id| self.joining.accept_from.contains(id));
        // A refusal stands until this identity is added afresh.
        let standing =
            |offer: &&Stored| offer.answer != Answer::Declined || offer.seating == Some(seating);
        let known = self.joining.offers.get(&group).filter(standing).cloned();
        let new = known.is_none();
        let familiar = trusted || address.is_some() || self.is_familiar(peer)?;
        if new && !trusted && !self.joining.has_room_for(peer, familiar) {
            return Ok(());
        }
        let mut offer = known.unwrap_or(Stored {
            answer: Answer::Pending,
            name,
            seating: Some(seating),
            by,
            through: Vec::new(),
            as_replica,
        });
        if trusted && offer.answer == Answer::Pending {
            offer.answer = Answer::Accepted;
            tracing::info!(%group, %peer, "joining a group");
        }
        let host = address.map(|address| address.host().to_owned());
        match offer.through.iter().position(|(id, _)| *id == peer) {
            Some(at) if host.is_some() => offer.through[at].1 = host,
            None if offer.through.len() < room(OFFERERS, familiar) => {
                offer.through.push((peer, host))
            }
            None if trusted => *offer.through.last_mut().expect("it is full") = (peer, host),
            _ => {}
        }
        if new && offer.answer == Answer::Pending {
            tracing::info!(%group, %peer, "added to a group, which waits to be accepted");
            self.links.notify(Change::Offered { group });
        }
        self.set_offer(group, offer)
    }

    /// Whether a peer is a contact, or in a group here.
    fn is_familiar(&self, peer: IdentityId) -> Result<bool, Error> {
        Ok(self.groups().any(|group| group.welcomes(&peer))
            || self.locals::<IdentityId>(Table::Contacts, &[])?.iter().any(|(_, id)| *id == peer))
    }

    fn set_offer(&mut self, group: GroupId, offer: Stored) -> Result<(), Error> {
        self.set_local(Table::Offers, group.as_bytes(), Some(&offer))?;
        if offer.answer == Answer::Accepted {
            self.links.exchange.handle_joining(group);
        }
        self.joining.offers.insert(group, offer);
        Ok(())
    }
}

/// Throw-away identities cost nothing, so familiar peers have as much room again as those can fill.
fn room(for_strangers: usize, familiar: bool) -> usize {
    for_strangers * if familiar { 2 } else { 1 }
}
