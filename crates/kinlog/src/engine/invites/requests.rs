//! Requests to join a group of format 2, which any member redeems and any replica keeps.
//!
//! A member admits at once a bearer who asks it directly. A replica cannot, so it stores the request and
//! hands it to each member that it meets. Several may get it at about the same time, so they store it too,
//! and their watchers admit the bearer after the usual random wait.

use std::collections::{BTreeMap, BTreeSet};

use kinlog_core::invitation::TokenRefusal;
use kinlog_core::sync::{Decision, LinkId, Petition, Room};
use kinlog_core::{Announced, Command, IdentityId, JoinRequest};

use crate::engine::db::{ChangeSet, Db, loss, room};
use crate::engine::peers::Peers;
use crate::engine::writer::Writer;
use crate::types::Error;

/// How many requests a node keeps for one group. It keeps no more for an invitation than that has uses left.
const GROUP_REQUESTS: usize = 1024;

/// Hands a replica's requests to the members that are linked, once on each link.
#[derive(Default)]
pub(crate) struct Courier {
    /// The requests that each link has been sent, by their hashes.
    sent: BTreeMap<LinkId, BTreeSet<[u8; 32]>>,
    /// The links that are owed nothing, until a request or a roster changes.
    done: BTreeSet<LinkId>,
}

/// Requests that replicas handed over while the disk was full. A replica sends each only once on a link, so
/// they wait here for room.
#[derive(Default)]
pub(crate) struct Postponed(BTreeMap<[u8; 32], (IdentityId, JoinRequest)>);

/// Answers a request from its own bearer. Its signatures are good.
pub(crate) fn redeem(mut writer: Writer<'_>, request: &JoinRequest) -> Result<Decision, Error> {
    let (id, me, now) = (request.claim.group, writer.db.me(), writer.host.unix_millis());
    // Whoever has no token must not learn whether this node holds the group.
    let Some(group) = writer.db.find(id).filter(|group| group.is_member_or_replica(&me)) else {
        return Ok(Decision::Refused(TokenRefusal::Unknown));
    };
    let must_admit = match group.invites().judge(&request.claim, now) {
        Ok(must_admit) => must_admit,
        Err(refusal) => return Ok(Decision::Refused(refusal)),
    };
    if group.check_writer(me).is_err() || loss::is_incomplete(writer.db, id) {
        return Ok(match must_admit {
            false => Decision::Admitted,
            true if group.is_replica(&me) && keep(writer.db, request, now)? => Decision::Held,
            true => Decision::Refused(TokenRefusal::Unavailable),
        });
    }
    if must_admit {
        writer.command(id, &Command::Admit(Box::new(request.clone())), &Announced::new())?;
        tracing::info!(group = %id, who = %request.claim.bearer.device(), "invitation redeemed");
    }
    writer.repair(id)?;
    Ok(Decision::Admitted)
}

/// Stages a request that a member would admit, and says whether there was room for it. Asking again writes
/// nothing, so the holder of a token cannot make the log grow.
fn keep(db: &mut Db, request: &JoinRequest, unix_millis: u64) -> Result<bool, Error> {
    let (id, invite, bearer) =
        (request.claim.group, request.claim.invite, request.claim.bearer.device());
    db.drop_dead_requests(id, unix_millis)?;
    // A bearer has room for one. If that is of another invitation, this one would be lost when that ends.
    if let Some(kept) = db.requests_in(id).find(|kept| kept.claim.bearer.device() == bearer) {
        return Ok(kept.claim.invite == invite);
    }
    let uses_left =
        db.group(id)?.invites().get(&invite, unix_millis).map_or(0, |it| it.uses - it.used);
    let has_room = room::on_disk(db) == Room::Everything
        && db.requests_in(id).count() < GROUP_REQUESTS
        && db.requests_in(id).filter(|kept| kept.claim.invite == invite).count()
            < uses_left as usize;
    if has_room {
        db.set_request(id, bearer, Some(request))?;
        tracing::info!(group = %id, who = %bearer, "a request to join waits to be admitted");
    }
    Ok(has_room)
}

impl Postponed {
    /// Stages or postpones a request that a peer has passed on, if that is a replica and this node a member.
    pub(crate) fn handle_request(
        &mut self,
        db: &mut Db,
        peer: IdentityId,
        request: &JoinRequest,
        unix_millis: u64,
    ) -> Result<(), Error> {
        let is_wanted = db.find(request.claim.group).is_some_and(|group| {
            group.is_replica(&peer)
                && group.is_member(&db.me())
                && group.invites().judge(&request.claim, unix_millis) == Ok(true)
        });
        if is_wanted && room::on_disk(db) == Room::Everything {
            keep(db, request, unix_millis)?;
        } else if is_wanted && self.0.len() < GROUP_REQUESTS {
            self.0.insert(request.claim.hash(), (peer, request.clone()));
        }
        Ok(())
    }

    /// Whether there are any, and room for them.
    pub(crate) fn is_due(&self, db: &Db) -> bool {
        !self.0.is_empty() && room::on_disk(db) == Room::Everything
    }

    /// Stages them. If that cannot be committed, every link is closed, and the replicas send them again.
    pub(crate) fn retry(&mut self, db: &mut Db, unix_millis: u64) -> Result<(), Error> {
        let mut requests = std::mem::take(&mut self.0).into_values();
        requests
            .try_for_each(|(peer, request)| self.handle_request(db, peer, &request, unix_millis))
    }
}

impl Courier {
    pub(crate) fn handle_changes(&mut self, changes: &ChangeSet) {
        if changes.groups().any(|(_, group)| group.membership || group.requests) {
            self.done.clear();
        }
    }

    /// Queues the requests that can go now. A member gets one only once it has said that it holds the
    /// `invite`, without which it would drop the request.
    pub(crate) fn poll(&mut self, db: &Db, peers: &mut Peers) {
        if db.requests().is_empty() {
            return *self = Self::default();
        }
        self.sent.retain(|&link, _| peers.has_link(link));
        self.done.retain(|&link| peers.has_link(link));
        // A petition goes on a peer's newest link. If that is closed as a duplicate, the other's turn comes.
        let newest = BTreeMap::from_iter(peers.links().map(|(link, peer)| (peer, link)));
        for (peer, link) in
            Vec::from_iter(newest.into_iter().filter(|it| !self.done.contains(&it.1)))
        {
            let before = self.sent.remove(&link).unwrap_or_default();
            let sent = self.sent.entry(link).or_default();
            let mut is_done = true;
            for (&(id, _), request) in db.requests() {
                let Some(group) = db.find(id) else { continue };
                if !group.is_replica(&db.me()) || !group.is_member(&peer) {
                    continue;
                }
                let hash = request.claim.hash();
                if before.contains(&hash) {
                    sent.insert(hash);
                } else if group.leads_to(&request.claim.invite, &peers.membership_tips(link, id)) {
                    peers.petition(peer, Petition::Join(Box::new(request.clone())));
                    sent.insert(hash);
                } else {
                    is_done = false;
                }
            }
            self.done.extend(is_done.then_some(link));
        }
    }
}
