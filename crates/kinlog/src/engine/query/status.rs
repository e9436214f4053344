//! The state of a group as a whole.

use kinlog_core::{GroupId, IdentityId, Role};

use crate::engine::db::{Db, GroupRef, UNSETTLED_SINCE};
use crate::engine::peers::Peers;
use crate::types::{Error, Heights, Member, Status, display_time};

pub(crate) fn status(db: &Db, id: GroupId) -> Result<Status, Error> {
    let group = db.group(id)?;
    let status = Status::of(&group, Some(db.me()), |epoch| group.keys().holds(&group, epoch));
    let since = db.get(UNSETTLED_SINCE, &id)?.filter(|_| !status.settled);
    Ok(Status { unsettled_since: since.map(display_time), ..status })
}

/// Everyone who has ever had a seat.
pub(crate) fn roster(db: &Db, peers: &Peers, group: GroupId) -> Result<Vec<Member>, Error> {
    let member = |(id, role)| {
        let online = role != Role::Former && (id == db.me() || peers.is_online(group, &id));
        Member { id, role, online }
    };
    Ok(db.group(group)?.roster().into_iter().map(member).collect())
}

pub(crate) fn heights(db: &Db) -> Vec<Heights> {
    let heights = |group: GroupRef<'_>| Heights {
        group: group.id(),
        membership: group.membership_len() as u64,
        messages: group.message_entry_count(),
    };
    db.groups().map(heights).collect()
}

/// How many entries of a group are held, and about how many more a linked peer has announced.
pub(crate) fn backlog(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    peer: IdentityId,
) -> Result<(u64, u64), Error> {
    let group = db.group(id)?;
    let view = peers.view(db, id, peer)?;
    let unheld = view.iter().flat_map(|view| &view.unheld);
    let ahead =
        unheld.map(|theirs| theirs.tip.seq.saturating_sub(group.message_height(&theirs.author)));
    Ok((group.entry_count(), ahead.fold(0, u64::saturating_add)))
}
