//! Which groups have lost entries, so that the node must write nothing of its own there.
//!
//! What was lost may be an exclusion, and a message would then go out under a key that the excluded
//! member has. A group is *incomplete* in two cases:
//!
//! - It holds less than the [tally](super::tally) says, until those entries are back.
//! - The log has been salvaged, or was shorter than its index, so that any group may have lost something
//!   that the tally never noted. It is then *in doubt*, until the node has caught up with one of the
//!   group's members or replicas, and no salvaged entry waits for its past.

use std::collections::BTreeSet;

use kinlog_core::invitation::Issued;
use kinlog_core::{GroupId, IdentityId, LogTip, Role};

use super::database::Db;
use super::group::GroupRef;
use super::tables::{IN_DOUBT, INVITATIONS};
use crate::types::Error;

/// Commits what a database that has just been opened shows of a loss, and warns of it. If the tally shows
/// none, the index may still know that the log was longer.
pub(crate) fn check_at_start(db: &mut Db) -> Result<(), Error> {
    if db.store.has_shrunk() && db.tally.were_short().is_empty() {
        for id in Vec::from_iter(db.memory.groups.keys().copied()) {
            set_in_doubt(db, id, true)?;
        }
    }
    let groups = incomplete(db).len();
    if (groups > 0 || db.store.has_shrunk()) && !db.store.is_read_only() {
        revoke_invitations(db, |db, id| db.store.has_shrunk() || is_incomplete(db, id))?;
    }
    db.commit()?;
    if groups > 0 {
        tracing::warn!(
            groups,
            "the log has lost entries, and nothing is written in their groups until they are back"
        );
    }
    Ok(())
}

/// Stages the end of the invitations to some groups, since the record of an invitation's use, or of its
/// revocation, may be among what was lost.
pub(super) fn revoke_invitations(
    db: &mut Db,
    is_concerned: impl Fn(&Db, GroupId) -> bool,
) -> Result<(), Error> {
    for (id, issued) in db.list(INVITATIONS)? {
        if is_concerned(db, issued.group) {
            db.set(INVITATIONS, &id, Some(&Issued { revoked: true, ..issued }))?;
        }
    }
    Ok(())
}

pub(crate) fn is_incomplete(db: &Db, id: GroupId) -> bool {
    let group = db.find(id);
    // Nobody would refill a former member.
    let is_out = || group.and_then(|group| group.role(&db.me())) == Some(Role::Former);
    db.tally.is_short(id, group) || (db.memory.in_doubt.contains(&id) && !is_out())
}

/// A group in which to write, unless it has lost entries on which that might have depended.
pub(crate) fn complete_group(db: &Db, id: GroupId) -> Result<GroupRef<'_>, Error> {
    if is_incomplete(db, id) { Err(Error::IncompleteGroup(id)) } else { db.group(id) }
}

/// The incomplete groups, those of which nothing is left included.
pub(crate) fn incomplete(db: &Db) -> Vec<GroupId> {
    let suspects = db.tally.were_short().union(&db.memory.in_doubt).copied();
    suspects.filter(|&id| is_incomplete(db, id)).collect()
}

pub(crate) fn in_doubt(db: &Db) -> &BTreeSet<GroupId> {
    &db.memory.in_doubt
}

/// Stages that a group is in doubt, or no longer.
pub(super) fn set_in_doubt(db: &mut Db, id: GroupId, is_in_doubt: bool) -> Result<(), Error> {
    if db.set(IN_DOUBT, &id, is_in_doubt.then_some(&()))? {
        db.memory.in_doubt.remove(&id);
        db.memory.in_doubt.extend(is_in_doubt.then_some(id));
        report_change(db, id);
    }
    Ok(())
}

/// What may be written has changed: in a group or, if that is the account's, in any.
fn report_change(db: &mut Db, id: GroupId) {
    let is_account = db.account().is_some_and(|account| account.group == Some(id));
    let changes = db.memory.changes.group_mut(id);
    changes.membership = true;
    changes.concerns_account |= is_account;
}

/// The node holds every membership entry that a peer has, and all its messages but for `unheld`. That ends
/// the doubt, if the peer is a member or a replica and none of this node's own messages is still to come.
pub(crate) fn handle_caught_up(
    db: &mut Db,
    id: GroupId,
    peer: IdentityId,
    unheld: &[LogTip],
) -> Result<(), Error> {
    let is_trusted = peer != db.me() && db.group(id)?.is_member_or_replica(&peer);
    if is_trusted && unheld.iter().all(|log| log.author != db.me()) {
        set_in_doubt(db, id, false)?;
    }
    Ok(())
}

/// Takes what is held as all that there is. Returns the groups that were incomplete. Nothing may be staged.
pub(crate) fn accept(db: &mut Db) -> Result<Vec<GroupId>, Error> {
    let groups = incomplete(db);
    for &id in &groups {
        db.tally.clear(&[id], &mut db.store)?;
        set_in_doubt(db, id, false)?;
        report_change(db, id);
    }
    Ok(groups)
}
