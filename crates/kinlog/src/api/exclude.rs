//! The steps of an exclusion: a short sync, if that is asked for, and then the entry.
//!
//! An exclusion withdraws those of its target's messages that the admin has not heard of. For example, a
//! phone's last messages may be on a replica and nowhere else. The sync fetches them, so that they stay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog_core::addresses::AddressRecord;
use kinlog_core::sync::Room;
use kinlog_core::{Command, GroupId, IdentityId, Refusal, Role, limits};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::shared::Shared;
use crate::engine::Engine;
use crate::engine::db::{loss, room};
use crate::engine::discovery::remembered;
use crate::net::Visit;
use crate::runtime::{Handle, Pending};
use crate::types::{Address, Error, ExcludeOptions, Excluded};

/// In a group with no other peer to sync with, so many of the members that discovery has found are tried.
const FOUND_PEERS: usize = 3;

/// What became of the exclusion in each group that it concerned, with the group's name.
pub(super) type Outcomes = Vec<(String, GroupId, Result<Excluded, Error>)>;

/// One call's targets and options.
#[derive(Clone)]
pub(super) struct Exclude {
    node: Arc<Shared>,
    who: Arc<Vec<IdentityId>>,
    options: ExcludeOptions,
}

/// The peers to sync with, each with its addresses and the groups that it is asked about.
type Peers = BTreeMap<IdentityId, (BTreeSet<Address>, Vec<GroupId>)>;

/// The peers of each group that may hold more than this node.
type Unreached = BTreeMap<GroupId, Vec<IdentityId>>;

impl Exclude {
    pub(super) fn new(node: &Arc<Shared>, who: Vec<IdentityId>, options: ExcludeOptions) -> Self {
        Self { node: node.clone(), who: Arc::new(who), options }
    }

    /// Excludes from one group. Without a sync it is one job, and so keeps its place ahead of later calls.
    pub(super) fn in_group(self, id: GroupId) -> Pending<'static, Result<Excluded, Error>> {
        Box::pin(async move {
            Refusal::unless_within("identities in one call", self.who.len(), limits::LISTED)?;
            if self.options.sync_first.is_none() {
                return self.write(id, false).await.map(Option::unwrap_or_default);
            }
            let node = self.node.clone();
            let steps = async move {
                let (mut unreached, _links) = self.sync(vec![id]).await?;
                let excluded = self.write(id, false).await?.unwrap_or_default();
                Ok(Excluded { unreached: unreached.remove(&id).unwrap_or_default(), ..excluded })
            };
            node.detach(Box::pin(steps)).await
        })
    }

    /// Excludes from every group that this identity is in, and in which a target has had a seat.
    pub(super) fn in_all_groups(self) -> Pending<'static, Result<Outcomes, Error>> {
        let node = self.node.clone();
        let steps = async move {
            let ids = self.groups().await?.into_iter().map(|(_, id)| id).collect();
            let (mut unreached, _links) = self.sync(ids).await?;
            let mut outcomes = Vec::new();
            // The sync may have shown that a target is in more groups than was known.
            for (name, id) in self.groups().await? {
                let unreached = unreached.remove(&id).unwrap_or_default();
                if let Some(outcome) = self.write(id, true).await.transpose() {
                    outcomes.push((name, id, outcome.map(|done| Excluded { unreached, ..done })));
                }
            }
            Ok(outcomes)
        };
        Box::pin(async move { node.detach(Box::pin(steps)).await })
    }

    fn handle(&self) -> &Handle {
        &self.node.handle
    }

    /// The groups of which this identity is a member, by name, and those of which it may be one by entries
    /// that it has lost. A group that is gone altogether has its id for a name.
    async fn groups(&self) -> Result<BTreeSet<(String, GroupId)>, Error> {
        let list = self.handle().ask(|Engine { db, .. }| {
            let own = db.groups().filter(|group| group.is_member(&db.me())).map(|group| group.id());
            let mut lost = loss::incomplete(db);
            lost.retain(|&id| db.find(id).is_none_or(|group| !group.is_replica(&db.me())));
            let name =
                |id: GroupId| db.find(id).map_or(id.to_string(), |group| group.name().into());
            Ok(own.chain(lost).map(|id| (name(id), id)).collect())
        });
        list.await
    }

    /// Syncs with the peers of some groups, if the options say so. Returns those in each group with which
    /// it did not finish, and the visits. What a peer has announced counts for as long as its visit is kept,
    /// even if a full disk cannot store it.
    async fn sync(&self, groups: Vec<GroupId>) -> Result<(Unreached, Vec<Visit>), Error> {
        let Some(limit) = self.options.sync_first else { return Ok(Default::default()) };
        let targets: BTreeSet<IdentityId> = self.who.iter().copied().collect();
        let peers = self.handle().ask(move |engine| peers_of(engine, &groups, &targets)).await?;
        let mut running = JoinSet::new();
        for (peer, (addresses, groups)) in peers {
            let mut visit = self.node.network.visit(peer, addresses.into_iter().collect());
            running.spawn(async move {
                let has_finished = matches!(timeout(limit, visit.sync()).await, Ok(Ok(_)));
                (visit, (peer, groups, has_finished))
            });
        }
        let (visits, mut outcomes): (Vec<_>, Vec<_>) = running.join_all().await.into_iter().unzip();
        outcomes.sort();
        let unreached = self.handle().ask(move |Engine { db, .. }| {
            let mut unreached = Unreached::new();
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
        Ok((unreached.await?, visits))
    }

    /// Writes the exclusion and, unless it is deferred, the new key. As `one_of_many` groups, it skips the
    /// targets that have never had a seat here, and returns nothing if that is all of them.
    async fn write(&self, id: GroupId, one_of_many: bool) -> Result<Option<Excluded>, Error> {
        let (who, keep_messages) = (self.who.clone(), self.options.keep_messages);
        let verifier = self.handle().verifier.clone();
        let write = self.handle().change_group(!self.options.defer, move |engine| {
            let group = loss::complete_group(&engine.db, id)?;
            let mut targets = who.to_vec();
            targets.retain(|target| !one_of_many || group.role(target).is_some());
            let members: BTreeSet<_> =
                targets.iter().copied().filter(|id| group.is_member(id)).collect();
            verifier.check_identities(&targets).map_err(Refusal::InvalidIdentity)?;
            let command = match group.role(&engine.db.me()) {
                role if one_of_many && (role < Some(Role::Member) || targets.is_empty()) => {
                    return Ok((None, None));
                }
                // An admin has excluded them all already, so at most the new key is still owed.
                Some(Role::Member) if one_of_many && members.is_empty() => Command::Repair,
                _ if keep_messages => Command::ExcludeKeepingMessages(targets),
                _ => Command::Exclude(targets),
            };
            let withdrawn = engine.command(id, &command)?;
            let members = members.into_iter().collect();
            Ok((Some(id), Some(Excluded { members, withdrawn, unreached: Vec::new() })))
        });
        write.await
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
