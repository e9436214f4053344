//! Which other peers hold an entry.
//!
//! Only members and replicas count, and a linked peer's word overrides what is stored. For example, a
//! peer that is restored from a backup stops counting as a holder as soon as its link opens.

use std::collections::BTreeSet;

use kinlog_core::entry::Tip;
use kinlog_core::sync::Log;
use kinlog_core::{Format, GroupId, IdentityId, MessageId, Role, Span};

use crate::engine::db::{self, ACKS, DELIVERED, Db, GroupRef, OLD_PEERS};
use crate::engine::peers::Peers;
use crate::types::Error;

/// What one peer has acknowledged of one log.
pub(super) enum Claim {
    /// These entries, and all before them.
    Tips(Vec<Tip>),
    /// All that this node held, up to the record with this number.
    UpToRecord(u64),
}

/// The other peers that have said that they durably hold a message.
pub(crate) fn holders(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    message: MessageId,
) -> Result<Vec<IdentityId>, Error> {
    let group = db.group(id)?;
    let row = group.message_index().row(message)?;
    let record = db.record_at(row.location)?;
    let entry = db::decode_entry(record.data)?;
    let author = entry.header().author;
    let mut holders = Vec::new();
    for (peer, claim) in claims(db, peers, id, Some(author))? {
        let holds = match claim {
            Claim::Tips(tips) => {
                let extent = group.extent(&author, &tips, &group.message_index())?;
                extent[row.branch.index()] >= entry.header().seq
            }
            Claim::UpToRecord(last) => record.number <= last,
        };
        holders.extend(holds.then_some(peer));
    }
    Ok(holders)
}

/// How many of this node's own entries no other peer is known to hold.
pub(crate) fn undelivered(db: &Db, peers: &Peers, id: GroupId) -> Result<u64, Error> {
    let group = db.group(id)?;
    let membership_tips = claimed_tips(db, peers, id, None)?.concat();
    let mut held_by_others: Vec<_> = membership_tips.iter().map(|tip| tip.id).collect();
    held_by_others.extend(group.confirmed_exclusions()?);
    let mut message_tips = claimed_tips(db, peers, id, Some(db.me()))?.concat();
    message_tips.extend(db.get(DELIVERED, &id)?.unwrap_or_default());
    let (membership, messages) =
        group.unshared(db.me(), &held_by_others, message_tips, &group.message_index())?;
    let unconfirmed = |span: &Span| {
        let confirmed = group.confirmed_messages().get(span.place.branch.index());
        span.entries().min(span.last.saturating_sub(confirmed.copied().unwrap_or(0)))
    };
    Ok(membership as u64 + messages.iter().map(unconfirmed).sum::<u64>())
}

/// Whether this identity has messages in a group, and is no longer told which of them its peers hold.
pub(crate) fn is_delivery_unknown(db: &Db, group: GroupRef<'_>) -> bool {
    group.role(&db.me()) == Some(Role::Former) && !group.unconfirmed_messages().is_empty()
}

/// Stages that a peer has taken all of this identity's messages. A former member writes no more, so the end
/// of a round shows that, if the peer has refused nothing.
pub(crate) fn store_delivery(db: &mut Db, id: GroupId) -> Result<(), Error> {
    let tips = db.group(id)?.message_tips(&db.me());
    db.set(DELIVERED, &id, Some(&tips)).map(drop)
}

/// A group's members and replicas that know only format 1, by their links or else by their last ones.
pub(crate) fn old_peers(
    db: &Db,
    peers: &Peers,
    group: GroupRef<'_>,
) -> Result<BTreeSet<IdentityId>, Error> {
    let mut old = BTreeSet::from_iter(db.list(OLD_PEERS)?.into_iter().map(|(peer, ())| peer));
    for (peer, is_old) in peers.releases() {
        _ = if is_old { old.insert(peer) } else { old.remove(&peer) };
    }
    old.retain(|peer| group.is_member_or_replica(peer));
    Ok(old)
}

/// The tips that each peer has acknowledged, either of the membership entries or of this node's own
/// message log. For any other log this would miss peers, whose stored claims may name no tips.
pub(super) fn claimed_tips(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    log: Log,
) -> Result<Vec<Vec<Tip>>, Error> {
    let tips = claims(db, peers, id, log)?.into_iter().filter_map(|(_, claim)| match claim {
        Claim::Tips(tips) => Some(tips),
        Claim::UpToRecord(_) => None,
    });
    Ok(tips.collect())
}

/// What each other member or replica says of a log.
fn claims(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    log: Log,
) -> Result<Vec<(IdentityId, Claim)>, Error> {
    let group = db.group(id)?;
    let linked = peers.announced(id, log).into_iter();
    let mut claims: Vec<_> = linked.map(|(peer, tips)| (peer, Claim::Tips(tips))).collect();
    for (peer, ack) in db.list_in_group(ACKS, id)? {
        let Some(holding) = ack.holding else { continue };
        let claim = match log {
            None => {
                Claim::Tips(holding.membership.into_iter().map(|id| Tip { seq: 0, id }).collect())
            }
            Some(author) => {
                let partly = holding.partly.into_iter().find(|(log, _)| *log == author);
                partly.map_or(Claim::UpToRecord(ack.last_record), |(_, tips)| Claim::Tips(tips))
            }
        };
        claims.push((peer, claim));
    }
    claims.retain(|(peer, _)| *peer != db.me() && group.is_member_or_replica(peer));
    // An old release stalls at the first entry that it does not understand, and passes on nothing after it.
    if group.format() >= Format::V2 {
        let old = old_peers(db, peers, group)?;
        claims.retain(|(peer, _)| !old.contains(peer));
    }
    // The sort is stable, so of two claims by one peer it is the link's that stays.
    claims.sort_by_key(|(peer, _)| *peer);
    claims.dedup_by_key(|(peer, _)| *peer);
    Ok(claims)
}
