//! The requests to join that a node keeps until a member admits their bearers.

use std::collections::BTreeMap;

use kinlog_core::{GroupId, IdentityId, JoinRequest};

use super::database::Db;
use super::tables::JOIN_REQUESTS;
use crate::types::Error;

/// All of them, by group and bearer.
pub(crate) fn all(db: &Db) -> &BTreeMap<(GroupId, IdentityId), JoinRequest> {
    &db.memory.requests
}

pub(crate) fn in_group(db: &Db, id: GroupId) -> impl Iterator<Item = &JoinRequest> {
    let [first, last] = [0, u8::MAX].map(|byte| (id, IdentityId::from_bytes([byte; 32])));
    all(db).range(first..=last).map(|(_, request)| request)
}

/// Stages a request, in place of any other by its bearer.
pub(crate) fn insert(db: &mut Db, id: GroupId, request: &JoinRequest) -> Result<(), Error> {
    let key = (id, request.claim.bearer.device());
    db.set(JOIN_REQUESTS, &key, Some(request))?;
    db.memory.requests.insert(key, request.clone());
    db.memory.changes.group_mut(id).requests = true;
    Ok(())
}

/// Stages that a group's requests are dropped if they have been admitted, or can no longer be.
pub(crate) fn drop_dead(db: &mut Db, id: GroupId, unix_millis: u64) -> Result<(), Error> {
    let Some(group) = db.find(id) else { return Ok(()) };
    let dead =
        in_group(db, id).filter(|it| group.invites().judge(&it.claim, unix_millis) != Ok(true));
    for key in Vec::from_iter(dead.map(|request| (id, request.claim.bearer.device()))) {
        db.set(JOIN_REQUESTS, &key, None)?;
        db.memory.requests.remove(&key);
    }
    Ok(())
}
