//! Stores what peers say that they hold, and reads it back.
//!
//! Only a member can make the log grow often. For example, when a member was last heard is stored to the
//! second, but a replica that the monitor visits every 30 s costs one such record an hour.

use std::collections::BTreeMap;

use kinlog_core::sync::{PeerState, PeerView, RefusalReason};
use kinlog_core::{Announced, GroupId, IdentityId, LogTip, limits};

use crate::engine::db::{ACKS, ANNOUNCEMENTS, Db, LAST_SEEN, LOW_POWER, OLD_PEERS, StoredAck};
use crate::engine::peers::{PeerReport, Peers};
use crate::types::{Error, Peer};

/// When a member was last heard is stored to the second.
const MEMBER_PRECISION_MILLIS: u64 = 1000;
/// For everyone else it is stored to the hour, so that neither the monitor's visits nor an excluded
/// peer can make the log grow.
const OTHERS_PRECISION_MILLIS: u64 = 3_600_000;

/// Stages whatever is new in a peer's report.
pub(crate) fn store_report(db: &mut Db, report: PeerReport) -> Result<(), Error> {
    let PeerReport { group: id, peer, view, last_heard, greeting } = report;
    let group = db.group(id)?;
    // A device that is recovering is served before it has a seat.
    if !group.knows(&peer) {
        return Ok(());
    }
    let is_out = !group.is_member_or_replica(&peer);
    let precision = match is_out || group.is_replica(&peer) || group.is_replica(&db.me()) {
        true => OTHERS_PRECISION_MILLIS,
        false => MEMBER_PRECISION_MILLIS,
    };
    let ack = StoredAck {
        holding: view.holding,
        last_record: group.last_record(),
        refusal: view.refusal,
    };

    // A peer that is out gets one record that says so, and its later acknowledgements are ignored.
    let says_out = |ack: StoredAck| {
        matches!(ack.refusal, Some(RefusalReason::PeerIsOut | RefusalReason::WeAreOut))
    };
    if !(is_out && db.get(ACKS, &(id, peer))?.is_some_and(says_out)) {
        db.set(ACKS, &(id, peer), Some(&ack))?;
    }
    let stored = db.get(LAST_SEEN, &peer)?;
    if let Some(heard) = last_heard
        && stored.is_none_or(|stored| stored.abs_diff(heard) >= precision)
    {
        db.set(LAST_SEEN, &peer, Some(&heard))?;
    }
    if let Some(greeting) = greeting.filter(|_| !is_out) {
        db.set(LOW_POWER, &peer, greeting.low_power.then_some(&()))?;
        db.set(OLD_PEERS, &peer, greeting.is_old().then_some(&()))?;
    }
    store_announcement(db, id, peer, &view.unheld)
}

/// Stages those of a member's or a replica's message tips that are not held here, in place of its earlier
/// ones. They go into the cut of an exclusion, or are reported as falling outside it.
pub(super) fn store_announcement(
    db: &mut Db,
    id: GroupId,
    peer: IdentityId,
    tips: &[LogTip],
) -> Result<(), Error> {
    let Some(group) = db.find(id).filter(|group| group.is_member_or_replica(&peer)) else {
        return Ok(());
    };
    let mut unheld = group.unheld(tips, &group.message_index())?;
    unheld.truncate(limits::LISTED);
    db.set(ANNOUNCEMENTS, &(id, peer), Some(&unheld).filter(|tips| !tips.is_empty())).map(drop)
}

/// The message tips that peers have announced, and that have still not arrived.
pub(crate) fn announced(db: &Db, peers: &Peers, id: GroupId) -> Result<Announced, Error> {
    let group = db.group(id)?;
    let mut announced = Announced::new();
    for (peer, tips) in db.list_in_group(ANNOUNCEMENTS, id)? {
        announced.insert(peer, group.unheld(&tips, &group.message_index())?);
    }
    let linked = peers.in_group(db, id)?.into_iter();
    announced.extend(linked.filter_map(|(peer, _, view)| Some((peer, view?.unheld))));
    for (peer, tips) in peers.unheld_so_far(db, id)? {
        let known = announced.entry(peer).or_default();
        known.extend(tips);
        known.sort();
        known.dedup();
    }
    Ok(announced)
}

/// The peers with which the node exchanges a group, or has done. What a peer says on its link overrides
/// what is stored.
pub(crate) fn group_peers(db: &Db, peers: &Peers, id: GroupId) -> Result<Vec<Peer>, Error> {
    let group = db.group(id)?;
    let mut known: BTreeMap<IdentityId, (PeerState, StoredAck)> = BTreeMap::new();
    for (peer, ack) in db.list_in_group(ACKS, id)? {
        known.insert(peer, (PeerState::Offline, ack));
    }
    let dialled = peers.states().iter().filter(|(peer, _)| group.knows(peer));
    let dialled = dialled.map(|(&peer, &state)| (peer, state, None));
    for (peer, state, view) in dialled.chain(peers.in_group(db, id)?) {
        let (known_state, ack) = known.entry(peer).or_insert((state, StoredAck::default()));
        *known_state = state;
        if let Some(PeerView { holding, refusal, .. }) = view {
            *ack = StoredAck { holding, last_record: group.last_record(), refusal };
        }
    }
    let describe = |(id, (state, ack)): (IdentityId, (PeerState, StoredAck))| {
        Ok(Peer {
            id,
            state,
            lag: ack
                .holding
                .map(|holding| group.entry_count_with_gaps().saturating_sub(holding.entries)),
            last_seen: peers.last_seen(db, id)?,
            rebuff: ack.refusal.clone(),
            refusal: ack.refusal,
        })
    };
    known.into_iter().map(describe).collect()
}
