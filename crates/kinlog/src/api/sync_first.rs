//! The short sync that comes before an exclusion or a removal, if that is asked for.
//!
//! Either withdraws those of its target's messages that the writer has not heard of. For example, a phone's
//! last messages may be on a replica and nowhere else. The sync fetches them, so that they stay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog_core::addresses::AddressRecord;
use kinlog_core::sync::Room;
use kinlog_core::{GroupId, IdentityId};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::db::room;
use crate::engine::discovery::remembered;
use crate::net::Visit;
use crate::types::{Address, Error};

/// In a group with no other peer to sync with, so many of the members that discovery has found are tried.
const FOUND_PEERS: usize = 3;

/// A sync that has ended. What a peer has announced counts for as long as this is kept, even if a full disk
/// cannot store it.
#[derive(Default)]
pub(super) struct SyncedFirst {
    /// The peers of each group that may hold more than this node.
    unreached: BTreeMap<GroupId, Vec<IdentityId>>,
    visits: Vec<Visit>,
}

/// The peers to sync with, each with its addresses and the groups that it is asked about.
type Peers = BTreeMap<IdentityId, (BTreeSet<Address>, Vec<GroupId>)>;

impl SyncedFirst {
    /// Syncs with the peers of some groups, other than the `targets`, for at most so long. With no limit it
    /// does nothing.
    pub(super) async fn run(
        node: &Shared,
        limit: Option<Duration>,
        groups: Vec<GroupId>,
        targets: BTreeSet<IdentityId>,
    ) -> Result<Self, Error> {
        let Some(limit) = limit else { return Ok(Self::default()) };
        let peers = node.handle.ask(move |engine| peers_of(engine, &groups, &targets)).await?;
        let mut running = JoinSet::new();
        for (peer, (addresses, groups)) in peers {
            let mut visit = node.network.visit(peer, addresses.into_iter().collect());
            running.spawn(async move {
                let has_finished = matches!(timeout(limit, visit.sync()).await, Ok(Ok(_)));
                (visit, (peer, groups, has_finished))
            });
        }
        let (visits, mut outcomes): (Vec<_>, Vec<_>) = running.join_all().await.into_iter().unzip();
        outcomes.sort();
        let unreached = node.handle.ask(move |Engine { db, .. }| {
            let mut unreached = BTreeMap::<GroupId, Vec<IdentityId>>::new();
            for (peer, groups, has_finished) in &outcomes {
                // A sync fetches no messages for which there is no room.
                let is_lacking =
                    |id: &&_| !has_finished || room::for_group(db, **id) < Room::Everything;
                for &id in groups.iter().filter(is_lacking) {
                    unreached.entry(id).or_default().push(*peer);
                }
            }
            Ok(unreached)
        });
        Ok(Self { unreached: unreached.await?, visits })
    }

    /// The visits whose sync finished.
    pub(super) fn take_reached(&mut self) -> Vec<Visit> {
        let is_reached = |visit: &mut Visit| {
            !self.unreached.values().flatten().any(|&peer| peer == visit.peer())
        };
        self.visits.extract_if(.., is_reached).collect()
    }

    /// The peers of a group with which the sync did not finish.
    pub(super) fn take_unreached(&mut self, group: GroupId) -> Vec<IdentityId> {
        self.unreached.remove(&group).unwrap_or_default()
    }
}

/// The members and replicas, other than the `targets`, that are linked or whose address was given. A
/// group that has none gets the members whose address records are newest.
fn peers_of(
    engine: &Engine,
    groups: &[GroupId],
    targets: &BTreeSet<IdentityId>,
) -> Result<Peers, Error> {
    let Engine { db, peers: links, discovery, .. } = engine;
    let given = remembered::list(db)?.into_iter().map(|address| address.id());
    let linked = links.states().keys().filter(|&&peer| links.traffic(engine.now, peer).is_some());
    let known: Vec<_> = given.chain(linked.copied()).map(|peer| (peer, None)).collect();
    let mut found = Vec::from_iter(discovery.found(db, links)?);
    found.sort_by_key(|peer| Reverse(links.address_book().get(peer).map(AddressRecord::expires)));
    let mut peers = Peers::new();
    for group in groups.iter().filter_map(|&id| db.find(id)) {
        let is_wanted = |(peer, _): &(IdentityId, _)| {
            group.is_member_or_replica(peer) && *peer != db.me() && !targets.contains(peer)
        };
        let pool = group.rules().pool().into_iter().flat_map(|pool| &pool.replicas);
        let replicas = pool.map(|(id, host)| (*id, Address::new(*id, host).ok()));
        let mut wanted = Vec::from_iter(known.iter().cloned().chain(replicas).filter(is_wanted));
        if wanted.is_empty() {
            wanted.extend(found.iter().map(|&id| (id, None)).filter(is_wanted).take(FOUND_PEERS));
        }
        for (peer, address) in wanted {
            let (addresses, shared) = peers.entry(peer).or_default();
            addresses.extend(address);
            shared.extend(Some(group.id()).filter(|id| shared.last() != Some(id)));
        }
    }
    for (&peer, (addresses, _)) in &mut peers {
        addresses.extend(discovery.hints(db, links, peer)?.addresses);
    }
    Ok(peers)
}
