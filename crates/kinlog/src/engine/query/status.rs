//! The state of a group as a whole.

use std::collections::HashMap;

use kinlog_core::retention::Retention;
use kinlog_core::{GroupId, IdentityId, Role};

use crate::engine::account::{AccountView, chores};
use crate::engine::acks;
use crate::engine::db::{Db, GroupRef, UNSETTLED_SINCE};
use crate::engine::peers::Peers;
use crate::types::{Error, Heights, Member, Person, Status, display_time};

pub(crate) fn status(
    db: &Db,
    peers: &Peers,
    id: GroupId,
    unix_millis: u64,
) -> Result<Status, Error> {
    let group = db.group(id)?;
    let status =
        Status::of(&group, Some(db.me()), |epoch| group.keys().has_key(&group, epoch, unix_millis));
    let since = db.get(UNSETTLED_SINCE, &id)?.filter(|_| !status.settled);
    Ok(Status {
        unsettled_since: since.map(display_time),
        old_peers: acks::old_peers(db, peers, group)?.into_iter().collect(),
        removed_devices: AccountView::live(db)
            .map_or(Vec::new(), |it| it.removed_members_of(group)),
        roster_change_due: chores::next(db, group, unix_millis)?.is_some(),
        keep: db.keep(id).map(Retention::duration),
        missing_entries: db.lacks(id)?.map_or(0, |lacks| lacks.entries.len() as u64),
        ..status
    })
}

/// Everyone who has ever had a seat.
pub(crate) fn roster(db: &Db, peers: &Peers, group: GroupId) -> Result<Vec<Member>, Error> {
    Ok(Member::all_of(&*db.group(group)?, |id| *id == db.me() || peers.is_online(group, id)))
}

/// The people who have a member, in the order of their longest-standing devices.
pub(crate) fn people(db: &Db, id: GroupId) -> Result<Vec<Person>, Error> {
    let group = db.group(id)?;
    let mut people: Vec<Person> = Vec::new();
    let mut places: HashMap<IdentityId, usize> = HashMap::new();
    for Member { id, role, person, .. } in Member::all_of(&group, |_| false) {
        if role != Role::Former {
            let place = *places.entry(person).or_insert_with(|| {
                let has_recovery_key = group.people().has_recovery_key(&id);
                people.push(Person { id: person, role, devices: Vec::new(), has_recovery_key });
                people.len() - 1
            });
            people[place].devices.push(id);
        }
    }
    Ok(people)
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
