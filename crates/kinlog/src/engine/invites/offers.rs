//! Groups that peers have added this identity to, and whether it wants them.
//!
//! Anyone can add any identity to a group, so the node fetches nothing of a group until it has accepted
//! the offer. For example, a stranger's offer waits for the application's answer, while one from an
//! identity in `accept_from` is accepted at once.

use std::collections::BTreeSet;

use kinlog_core::{EntryId, GroupId, IdentityId};

use crate::engine::account::AccountView;
use crate::engine::db::{ADDRESSES, CONTACTS, DECLINED, Db, OfferAnswer, StoredOffer};
use crate::types::{Address, Error, Offer};

/// How many offers may wait for an answer, and how many of those may come from any one stranger.
const PENDING: usize = 1024;
pub(super) const PENDING_FROM_ONE: usize = 128;
/// How many peers are remembered as having offered one group.
const OFFERERS: usize = 8;

/// An offer as it arrives.
#[derive(Clone)]
pub(crate) struct IncomingOffer {
    pub(crate) group: GroupId,
    pub(crate) name: String,
    /// The entry that adds this identity, and who signed that.
    pub(crate) adding_entry: EntryId,
    pub(crate) by: IdentityId,
    /// Whether the entry names this identity as a replica, and not as a member.
    pub(crate) as_replica: bool,
    /// Whether the group is an account's list of devices.
    pub(crate) is_account: bool,
    /// The peer that makes the offer, and where this node dialled it, if it did.
    pub(crate) peer: IdentityId,
    pub(crate) address: Option<Address>,
}

/// A peer from which accepted groups can be fetched.
pub(crate) struct Offerer {
    pub(crate) peer: IdentityId,
    /// Its `HOST:PORT`, if this node has dialled it.
    pub(crate) host: Option<String>,
    pub(crate) groups: Vec<GroupId>,
}

/// The offers that wait for an answer.
pub(crate) fn pending(db: &Db) -> Vec<Offer> {
    let waiting = db
        .offers()
        .iter()
        .filter(|(group, offer)| offer.answer == OfferAnswer::Pending && !has_joined(db, **group));
    let describe = |(&group, offer): (&GroupId, &StoredOffer)| Offer {
        group,
        name: offer.name.clone(),
        by: offer.by,
        from: offer.peers[0].0,
    };
    waiting.map(describe).collect()
}

/// Stages the acceptance of some offers, or of none if one is unknown. Returns the peers that made them,
/// each once.
pub(crate) fn accept(db: &mut Db, groups: &BTreeSet<GroupId>) -> Result<Vec<Offerer>, Error> {
    let stored = |&group: &GroupId| Some((group, db.offers().get(&group)?.clone()));
    let offers: Option<Vec<_>> = groups.iter().map(stored).collect();
    let mut offerers: Vec<Offerer> = Vec::new();
    for (group, offer) in offers.ok_or(Error::UnknownInvitation)? {
        for (peer, host) in offer.peers.iter().cloned() {
            match offerers.iter_mut().find(|known| known.peer == peer) {
                Some(known) => {
                    known.host = known.host.take().or(host);
                    known.groups.push(group);
                }
                None => offerers.push(Offerer { peer, host, groups: vec![group] }),
            }
        }
        db.set_offer(group, StoredOffer { answer: OfferAnswer::Accepted, ..offer })?;
    }
    Ok(offerers)
}

/// Stages the refusal of an offer. A group that has been joined cannot be declined.
pub(crate) fn decline(db: &mut Db, group: GroupId) -> Result<(), Error> {
    let offer = db.offers().get(&group).filter(|_| !has_joined(db, group));
    let offer = offer.ok_or(Error::UnknownInvitation)?.clone();
    if let Some(entry) = offer.adding_entry {
        db.set(DECLINED, &(group, entry), Some(&()))?;
    }
    db.set_offer(group, StoredOffer { answer: OfferAnswer::Declined, ..offer })
}

/// This node has asked a peer to let it in, which counts as an accepted offer from that peer.
pub(crate) fn join_through(db: &mut Db, group: GroupId, peer: IdentityId) -> Result<(), Error> {
    let earlier = db.offers().get(&group).filter(|offer| offer.answer == OfferAnswer::Accepted);
    let others = earlier.into_iter().flat_map(|offer| &offer.peers).filter(|(id, _)| *id != peer);
    let offer = StoredOffer {
        answer: OfferAnswer::Accepted,
        name: String::new(),
        adding_entry: None,
        by: peer,
        peers: [(peer, None)].into_iter().chain(others.cloned()).take(2 * OFFERERS).collect(),
        as_replica: false,
    };
    db.set_offer(group, offer)
}

/// Whether a group is taken without asking, because a device of this node's account has seated it there.
///
/// The device may have been removed since, and is then still to be removed from that group. But a thief
/// must not be able to hand this node groups for ever, so a peer that this node knows or has dialled must
/// offer it.
pub(super) fn is_from_own_account(
    db: &Db,
    by: IdentityId,
    (peer, was_dialled): (IdentityId, bool),
) -> Result<bool, Error> {
    let Some(account) = AccountView::complete(db) else { return Ok(false) };
    Ok(match account.is_removed(&by) {
        None => by == account.id,
        Some(false) => true,
        Some(true) => {
            account.is_removed(&peer) != Some(true)
                && (was_dialled || is_familiar(db, peer)? || db.get(ADDRESSES, &peer)?.is_some())
        }
    })
}

/// Stages an offer, as accepted if it `is_trusted` and otherwise as pending.
pub(super) fn store(db: &mut Db, incoming: IncomingOffer, is_trusted: bool) -> Result<(), Error> {
    let IncomingOffer { group, name, adding_entry, by, as_replica, peer, address, .. } = incoming;
    // Declining holds until this identity is added by another entry. Peers that are behind still show
    // the earlier ones, so each entry that was declined is remembered.
    let was_declined = db.get(DECLINED, &(group, adding_entry))?.is_some();
    let known = db.offers().get(&group).filter(|offer| {
        offer.answer != OfferAnswer::Declined
            || offer.adding_entry == Some(adding_entry)
            || was_declined
    });
    let is_new = known.is_none();
    let is_familiar = is_trusted || address.is_some() || is_familiar(db, peer)?;
    if is_new && !is_trusted && !has_room(db, peer, is_familiar) {
        return Ok(());
    }
    let mut offer = known.cloned().unwrap_or(StoredOffer {
        answer: OfferAnswer::Pending,
        name,
        adding_entry: Some(adding_entry),
        by,
        peers: Vec::new(),
        as_replica,
    });
    if is_trusted && offer.answer == OfferAnswer::Pending {
        offer.answer = OfferAnswer::Accepted;
        offer.as_replica = as_replica;
        tracing::info!(%group, %peer, "joining a group");
    } else if is_new {
        tracing::info!(%group, %peer, "added to a group, which waits to be accepted");
    }
    let host = address.map(|address| address.host().to_owned());
    match offer.peers.iter().position(|(id, _)| *id == peer) {
        Some(at) if host.is_some() => offer.peers[at].1 = host,
        None if offer.peers.len() < limit(OFFERERS, is_familiar) => offer.peers.push((peer, host)),
        None if is_trusted => *offer.peers.last_mut().expect("it is full") = (peer, host),
        _ => {}
    }
    db.set_offer(group, offer)
}

fn has_joined(db: &Db, group: GroupId) -> bool {
    db.find(group).is_some_and(|group| group.knows(&db.me()))
}

/// Whether a peer is a contact, or is a member or a replica of a group here.
fn is_familiar(db: &Db, peer: IdentityId) -> Result<bool, Error> {
    Ok(db.groups().any(|group| group.is_member_or_replica(&peer))
        || db.list(CONTACTS)?.iter().any(|(_, id)| *id == peer))
}

/// Whether one more offer from a peer may wait for an answer.
fn has_room(db: &Db, peer: IdentityId, is_familiar: bool) -> bool {
    let pending = || db.offers().values().filter(|offer| offer.answer == OfferAnswer::Pending);
    let from_one = if is_familiar { PENDING } else { PENDING_FROM_ONE };
    pending().count() < limit(PENDING, is_familiar)
        && pending().filter(|offer| offer.peers[0].0 == peer).count() < from_one
}

/// New identities cost nothing, so strangers can always fill their limit. Familiar peers therefore get
/// as much room again.
fn limit(for_strangers: usize, is_familiar: bool) -> usize {
    for_strangers * if is_familiar { 2 } else { 1 }
}
