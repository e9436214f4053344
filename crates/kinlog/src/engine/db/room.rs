//! What more the node can store of a group, given its disk and its quotas.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog_core::sync::Room;
use kinlog_core::{GroupId, Role};

use super::database::Db;
use super::group::GroupRef;
use super::quota::{Allowance, ReplicaUsage, Reserve};
use super::tables::RESERVES;
use crate::types::Error;

/// Which of a group's entries are worth asking peers for.
pub(crate) fn for_group(db: &Db, id: GroupId) -> Room {
    db.space.room_for(id).min(db.quota.room(id))
}

pub(crate) fn on_disk(db: &Db) -> Room {
    db.space.room()
}

/// Fails if the disk is known to be full.
pub(crate) fn check_disk(db: &Db) -> Result<(), Error> {
    db.space.error().map_or(Ok(()), Err)
}

/// Fails if the disk is full, and still has no room for messages of this size.
pub(crate) fn check_for_messages(db: &mut Db, id: GroupId, bytes: usize) -> Result<(), Error> {
    db.space.check(&mut db.store, id, bytes as u64)
}

/// Tries for room on a full disk, if that is due or `at_once`. Says whether there is more than there was.
pub(crate) fn poll_disk(db: &mut Db, now: Duration, at_once: bool) -> bool {
    db.space.poll(&mut db.store, now, at_once)
}

/// When [`poll_disk`] is next due.
pub(crate) fn deadline(db: &Db) -> Option<Duration> {
    db.space.deadline()
}

/// Whether this node can become a replica of one more group. If its quota is why not, that is noted.
pub(crate) fn admit_group(db: &mut Db, id: GroupId) -> Result<bool, Error> {
    let has_room = allowance_as(db, id, true)?.has_room_for_a_new_group();
    db.quota.handle_new_group(id, has_room);
    Ok(has_room && for_group(db, id) == Room::Everything)
}

/// A group has been erased, so those that a quota has limited may try again. Returns them.
pub(crate) fn lift_quota(db: &mut Db) -> Vec<GroupId> {
    db.quota.lift()
}

/// Whether the node took a group in order to be its replica. A seat that it is given later was not asked
/// for, and must not free the group from the quota.
pub(crate) fn was_taken_as_replica(db: &Db, id: GroupId) -> bool {
    db.offers().get(&id).is_some_and(|offer| offer.as_replica)
}

/// The size of the entries of the groups that the node keeps for others.
pub(super) fn replicated_bytes(db: &Db) -> u64 {
    replicated(db).map(GroupRef::bytes).sum()
}

/// What the quotas let one delivery add to a group.
pub(super) fn allowance(db: &Db, id: GroupId) -> Result<Allowance, Error> {
    let as_replica = was_taken_as_replica(db, id)
        || db
            .find(id)
            .is_some_and(|group| group.is_replica(&db.me()) && !group.is_member(&db.me()));
    allowance_as(db, id, as_replica)
}

/// Stages and notes what a delivery has used of its allowance.
pub(super) fn settle(db: &mut Db, id: GroupId, used: Allowance) -> Result<(), Error> {
    db.quota.limit(id, used.room);
    if used.reserve.is_none() || db.find(id).is_none() {
        return Ok(());
    }
    db.set(RESERVES, &id, used.reserve.as_ref())?;
    // Only membership entries draw on the reserve, or bring the members that call for a larger one.
    if used.has_admitted_membership {
        let filled = allowance_as(db, id, true)?.reserve;
        db.set(RESERVES, &id, filled.as_ref())?;
    }
    Ok(())
}

fn allowance_as(db: &Db, id: GroupId, as_replica: bool) -> Result<Allowance, Error> {
    let usage = (as_replica && db.quota.limits_replicas()).then(|| replica_usage(db, id));
    let message_bytes = db.find(id).map_or(0, GroupRef::message_bytes);
    Ok(db.quota.allowance(id, message_bytes, usage.transpose()?))
}

fn replica_usage(db: &Db, id: GroupId) -> Result<ReplicaUsage, Error> {
    let stored: BTreeMap<GroupId, u64> = db.list(RESERVES)?.into_iter().collect();
    let mut usage = ReplicaUsage::default();
    for group in replicated(db) {
        let full = db.quota.full_reserve(group.member_count());
        // A group that was taken before there was a quota starts with a full reserve.
        let left = stored.get(&group.id()).map_or(full, |&left| left.min(full));
        usage.bytes += group.bytes();
        match group.id() == id {
            true => usage.own = Some(Reserve { left, full }),
            false => usage.others.push(Reserve { left, full }),
        }
    }
    Ok(usage)
}

fn replicated(db: &Db) -> impl Iterator<Item = GroupRef<'_>> {
    db.groups().filter(|group| match group.role(&db.me()) {
        None => true,
        Some(Role::Former) if group.is_replica(&db.me()) => true,
        Some(_) => was_taken_as_replica(db, group.id()),
    })
}
