//! Which other peers hold an entry.
//!
//! Only members and replicas count, and a linked peer's word overrides what is stored. For example, a
//! peer that is restored from a backup stops counting as a holder as soon as its link opens, unless it
//! has signed a receipt.

use std::collections::BTreeSet;

use kinlog_core::entry::Tip;
use kinlog_core::messages::Horizon;
use kinlog_core::sync::Log;
use kinlog_core::{Format, GroupId, IdentityId, MessageId, Receipt, Role, Span};

use crate::engine::db::{self, ACKS, DELIVERED, Db, Endings, GroupRef, OLD_PEERS};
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
    let mut claims = claims(db, peers, id, Some(author))?;
    if author == db.me() {
        claims.extend(claims_in_receipts(db, group)?);
    }
    let mut holders = BTreeSet::new();
    for (peer, claim, horizon) in claims {
        let holds = horizon.includes(entry.header(), db.now())
            && match claim {
                Claim::Tips(tips) => {
                    let extent = group.extent(&author, &tips, &group.message_index())?;
                    extent[row.branch.index()] >= entry.header().seq
                }
                Claim::UpToRecord(last) => record.number <= last,
            };
        holders.extend(holds.then_some(peer));
    }
    Ok(holders.into_iter().collect())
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
    // A peer that may lack one own entry cannot speak for those after it, since only a log's start is confirmed.
    let group = db.group(id)?;
    let mut claims = claims(db, peers, id, log)?;
    if log.is_some() && claims.iter().any(|(.., horizon)| !horizon.is_whole()) {
        for span in group.unconfirmed_messages() {
            group.message_index().walk_rows(span, &mut |_, row| {
                let oldest = db.entry_at(row.location)?;
                let has_ended = Endings::at(db.now(), None).since(group, &oldest)?.is_some();
                claims.retain(|(.., horizon)| {
                    has_ended || horizon.includes(oldest.header(), db.now())
                });
                Ok(has_ended)
            })?;
        }
    }
    let tips = claims.into_iter().filter_map(|(_, claim, _)| match claim {
        Claim::Tips(tips) => Some(tips),
        Claim::UpToRecord(_) => None,
    });
    Ok(tips.collect())
}

/// What members say of this node's message log in their receipts.
fn claims_in_receipts(
    db: &Db,
    group: GroupRef<'_>,
) -> Result<Vec<(IdentityId, Claim, Horizon)>, Error> {
    let mut receipts = db::receipts_for(db.store(), group.id(), db.me())?;
    receipts.retain(|it| group.is_member(&it.holder));
    let claim = |Receipt { holder, held, .. }| (holder, Claim::Tips(held.tips), held.horizon);
    Ok(receipts.into_iter().map(claim).collect())
}

/// What each other member or replica says of a log, and what it may lack all the same.
fn claims(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    log: Log,
) -> Result<Vec<(IdentityId, Claim, Horizon)>, Error> {
    let group = db.group(id)?;
    let linked = peers.announced(id, log).into_iter();
    let mut claims: Vec<_> =
        linked.map(|(peer, tips, horizon)| (peer, Claim::Tips(tips), horizon)).collect();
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
        claims.push((peer, claim, holding.horizon));
    }
    claims.retain(|(peer, ..)| *peer != db.me() && group.is_member_or_replica(peer));
    // An old release stalls at the first entry that it does not understand, and passes on nothing after it.
    if group.format() >= Format::V2 {
        let old = old_peers(db, peers, group)?;
        claims.retain(|(peer, ..)| !old.contains(peer));
    }
    // The sort is stable, so of two claims by one peer it is the link's that stays.
    claims.sort_by_key(|(peer, ..)| *peer);
    claims.dedup_by_key(|(peer, ..)| *peer);
    Ok(claims)
}
