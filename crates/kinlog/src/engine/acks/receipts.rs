//! Receipts, by which an author learns who holds its messages without ever meeting them.
//!
//! ```text
//! Bob fetches Ann's message 8 from a replica, and signs a receipt     Bob ──> replica
//! The replica keeps it until Ann has taken it                                 replica ──> Ann
//! ```
//!
//! Each side stores what the next has taken, so a link that has nothing new carries no receipt.

use std::collections::BTreeSet;

use kinlog_core::sync::{LinkId, Log, Room};
use kinlog_core::{DeviceIndex, GroupId, HeldLog, IdentityId, Receipt, limits};

use crate::engine::db::{self, ChangeSet, Db, GroupRef, RECEIPTS, RECEIPTS_SENT, room};
use crate::engine::effect::Effect;
use crate::engine::keys::Keys;
use crate::engine::peers::Peers;
use crate::types::Error;

/// Signs this node's receipts, carries others' as a replica, and stores those for its own messages.
#[derive(Default)]
pub(crate) struct Receipts {
    /// Whether this node signs any.
    signs: bool,
    /// The peers whose links have opened since the last poll.
    new_peers: BTreeSet<IdentityId>,
    /// The message logs of which this node may hold more than at the last poll. `None` stands for all of a group's.
    changed: BTreeSet<(GroupId, Log)>,
    /// The groups in which no stored receipt names a former member.
    swept: BTreeSet<GroupId>,
    capacity: Capacity,
}

/// Bounds the receipts that a replica keeps for others, which no quota counts. They are counted only when the
/// bound may have been reached.
#[derive(Default)]
struct Capacity {
    /// At least this many more fit.
    free: usize,
    /// Whether none has gone since they were last counted.
    is_exact: bool,
}

impl Receipts {
    pub(crate) fn new(signs: bool) -> Self {
        Self { signs, ..Self::default() }
    }

    pub(crate) fn handle_link(&mut self, peer: IdentityId) {
        self.new_peers.insert(peer);
    }

    pub(crate) fn handle_changes(&mut self, changes: &ChangeSet) {
        for id in changes.membership() {
            self.swept.remove(&id);
            self.capacity.is_exact = false;
        }
        for (id, group) in changes.groups().filter(|_| self.signs) {
            match group.membership || group.history {
                true => _ = self.changed.insert((id, None)),
                false => self.changed.extend(group.grown.keys().map(|&log| (id, log))),
            }
        }
    }

    /// Queues the receipts that linked peers are owed. Nothing may be staged.
    pub(crate) fn poll(&mut self, db: &Db, keys: &Keys, peers: &mut Peers) -> Result<(), Error> {
        for peer in std::mem::take(&mut self.new_peers) {
            for group in db.groups().filter(|&group| has_receipts(group)) {
                if group.is_replica(&db.me()) && group.is_member(&peer) {
                    let kept = db::receipts_for(db.store(), group.id(), peer)?;
                    kept.iter().for_each(|receipt| peers.send_receipt(peer, receipt));
                }
                if self.signs && group.is_replica(&peer) {
                    self.changed.insert((group.id(), None));
                }
            }
        }
        for (id, log) in std::mem::take(&mut self.changed) {
            let group = db.find(id).filter(|&it| has_receipts(it) && it.is_member(&db.me()));
            group.map_or(Ok(()), |group| send_own(db, keys, peers, group, log))?;
        }
        Ok(())
    }

    /// Stages the receipts from a link that are wanted: a member's own if this node is a replica, and those for
    /// this node's messages if the peer is one.
    pub(crate) fn receive(
        &mut self,
        db: &mut Db,
        peers: &mut Peers,
        (link, peer): (LinkId, IdentityId),
        id: GroupId,
        mut receipts: Vec<Receipt>,
    ) -> Result<(), Error> {
        let Some(group) = db.find(id).filter(|&group| has_receipts(group)) else { return Ok(()) };
        let me = db.me();
        receipts.retain(|&Receipt { author, holder, .. }| {
            let is_on_its_way = (holder == peer && group.is_replica(&me))
                || (author == me && group.is_replica(&peer));
            is_on_its_way && author != holder && are_members(group, (author, holder))
        });
        if receipts.is_empty() {
            return Ok(());
        }
        if room::for_group(db, id) < Room::Everything {
            peers.refuse_receipts(link, id);
            return Ok(());
        }
        if self.swept.insert(id) {
            drop_former_members(db, id)?;
            self.capacity.is_exact = false;
        }
        for receipt in receipts {
            let key = (id, (receipt.author, receipt.holder));
            let is_wanted = match db.get(RECEIPTS, &key)? {
                // Each of several replicas has its own copy, and the oldest may come last.
                Some(old) => receipt.holder == peer || old.held.height() <= receipt.held.height(),
                None if receipt.author == me || self.capacity.take_one(|| carried(db))? => true,
                None => {
                    peers.refuse_receipts(link, id);
                    break;
                }
            };
            if is_wanted && db.set(RECEIPTS, &key, Some(&receipt))? {
                match receipt.author == me {
                    true => peers.push_effect(Effect::AcksChanged),
                    false => peers.send_receipt(receipt.author, &receipt),
                }
            }
        }
        Ok(())
    }

    /// Stages that a peer has taken a receipt, so that it is not sent to that peer again.
    pub(crate) fn handle_taken(
        &mut self,
        db: &mut Db,
        peer: IdentityId,
        receipt: &Receipt,
    ) -> Result<(), Error> {
        let Receipt { group: id, author, holder, .. } = *receipt;
        if holder == db.me() && db.find(id).is_some() {
            db.set(RECEIPTS_SENT, &(id, (peer, author)), Some(&receipt.held))?;
        } else if db.get(RECEIPTS, &(id, (author, holder)))?.as_ref() == Some(receipt) {
            db.set(RECEIPTS, &(id, (author, holder)), None)?;
            self.capacity.is_exact = false;
        }
        Ok(())
    }
}

impl Capacity {
    /// Makes room for one more receipt, if there is any. `count` says how many are kept.
    fn take_one(&mut self, count: impl FnOnce() -> Result<usize, Error>) -> Result<bool, Error> {
        if self.free == 0 && !self.is_exact {
            (self.free, self.is_exact) = (limits::CARRIED_RECEIPTS.saturating_sub(count()?), true);
        }
        let fits = self.free > 0;
        self.free -= usize::from(fits);
        Ok(fits)
    }
}

/// How many receipts are kept for other authors, in all groups.
fn carried(db: &Db) -> Result<usize, Error> {
    Ok(db.list(RECEIPTS)?.iter().filter(|(_, receipt)| receipt.author != db.me()).count())
}

/// Queues a receipt for one author's log, or for each, with the linked replicas to which it is news.
fn send_own(
    db: &Db,
    keys: &Keys,
    peers: &mut Peers,
    group: GroupRef<'_>,
    log: Log,
) -> Result<(), Error> {
    let linked = peers.links().map(|(_, peer)| peer);
    let replicas = BTreeSet::from_iter(linked.filter(|peer| group.is_replica(peer)));
    if replicas.is_empty() {
        return Ok(());
    }
    let (id, horizon) =
        (group.id(), db.lacks(group.id())?.map(|it| it.horizon).unwrap_or_default());
    let authors = match log {
        Some(author) => vec![author],
        None => group.identities_from(DeviceIndex::default()).collect(),
    };
    for author in authors.into_iter().filter(|it| *it != db.me() && group.is_member(it)) {
        let held = HeldLog::new(author, group.message_tips(&author), &horizon);
        for &replica in replicas.iter().filter(|_| !held.tips.is_empty()) {
            if db.get(RECEIPTS_SENT, &(id, (replica, author)))?.as_ref() != Some(&held) {
                peers.send_receipt(
                    replica,
                    &Receipt::sign(keys.identity(), id, author, held.clone()),
                );
            }
        }
    }
    Ok(())
}

/// Stages that the receipts of and for former members go, which keeps their number within the limit.
fn drop_former_members(db: &mut Db, id: GroupId) -> Result<(), Error> {
    let (group, mut rows) = (db.group(id)?, db.list_in_group(RECEIPTS, id)?);
    rows.retain(|&(pair, _)| !are_members(group, pair));
    rows.into_iter().try_for_each(|(pair, _)| db.set(RECEIPTS, &(id, pair), None).map(drop))
}

fn has_receipts(group: GroupRef<'_>) -> bool {
    group.member_count() <= limits::RECEIPT_DEVICES
}

fn are_members(group: GroupRef<'_>, (author, holder): (IdentityId, IdentityId)) -> bool {
    group.is_member(&author) && group.is_member(&holder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_replica_counts_its_receipts_again_only_once_some_have_gone() {
        let mut capacity = Capacity::default();
        assert!(capacity.take_one(|| Ok(limits::CARRIED_RECEIPTS - 2)).unwrap());
        let fits = [(); 3].map(|()| capacity.take_one(|| panic!("counted again")).unwrap());
        assert_eq!(fits, [true, false, false]);
        capacity.is_exact = false;
        assert!(capacity.take_one(|| Ok(limits::CARRIED_RECEIPTS - 1)).unwrap());
    }
}
