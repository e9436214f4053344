//! The replicas that this node uses for each group, and what the monitor has found of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog_core::entry::Pool;
use kinlog_core::monitor::{self, Health, ReplicaFault};
use kinlog_core::sync::{PeerView, RefusalReason};
use kinlog_core::{Group, GroupId, IdentityId};
use tokio::sync::mpsc;

use super::{DialTicket, Engine};
use crate::{Address, Error, Replica, Replicas, Trace};

pub(super) struct Pools {
    /// Takes the diallers that are to be started. Absent if this node dials nobody by itself.
    diallers: Option<mpsc::UnboundedSender<PoolErrand>>,
    watched: BTreeMap<GroupId, Watched>,
    /// The groups whose pool, or whose replicas' health, may have changed.
    changed: BTreeSet<GroupId>,
    /// Whether the diallers may not be those of the replicas in use.
    moved: bool,
    /// The dropped replicas that have been visited since the node started.
    notified: BTreeSet<(GroupId, IdentityId)>,
}

/// What the node's network tasks are to do about a pool.
pub(crate) enum PoolErrand {
    Dial(DialTicket),
    /// Sync once with a replica that has been dropped, which then tells those who still use it.
    Notify(Address),
}

#[derive(Default)]
struct Watched {
    health: BTreeMap<IdentityId, Health>,
    /// How many entries each replica held at the last pass.
    held: BTreeMap<IdentityId, u64>,
    in_use: Vec<Address>,
    trace: Option<Arc<Trace>>,
}

/// The groups of one pass of the monitor.
pub(crate) struct Slice {
    pub(crate) index: u64,
    pub(crate) slices: u64,
    /// Each group, with how many entries of it were held when the pass began.
    pub(crate) groups: Vec<(GroupId, u64)>,
    /// Every replica of those groups, with each address that a pool gives it.
    pub(crate) replicas: BTreeMap<IdentityId, BTreeSet<Address>>,
}

/// One replica in one group, as a pass has judged it.
pub(crate) struct Finding {
    pub(crate) group: GroupId,
    pub(crate) replica: IdentityId,
    pub(crate) lag: u64,
    pub(crate) found: Result<(), ReplicaFault>,
}

impl Pools {
    pub(super) fn new() -> Self {
        Self {
            diallers: None,
            watched: BTreeMap::new(),
            changed: BTreeSet::new(),
            moved: false,
            notified: BTreeSet::new(),
        }
    }

    pub(super) fn redial(&mut self) {
        self.moved = true;
    }

    pub(super) fn look_at(&mut self, group: GroupId) {
        self.changed.insert(group);
    }

    /// How many replicas are unhealthy for some group.
    pub(super) fn unhealthy(&self) -> usize {
        let all = self.watched.values().flat_map(|watched| &watched.health);
        all.filter(|(_, health)| health.verdict.is_some())
            .map(|(id, _)| id)
            .collect::<BTreeSet<_>>()
            .len()
    }
}

impl Engine {
    /// From now on the node dials the replicas that it uses.
    pub(crate) fn dial_pools(&mut self) -> mpsc::UnboundedReceiver<PoolErrand> {
        let (diallers, tickets) = mpsc::unbounded_channel();
        self.pools.diallers = Some(diallers);
        tickets
    }

    pub(crate) fn replicas(&self, id: GroupId) -> Result<Replicas, Error> {
        let (group, watched) = (&self.held(id)?.group, self.pools.watched.get(&id));
        let (peers, pool) = (self.peers(id)?, group.pool());
        let replica = |address: Address| {
            let health = watched
                .and_then(|watched| watched.health.get(&address.id()))
                .copied()
                .unwrap_or_default();
            Replica {
                in_use: address.id() == self.me()
                    || watched.is_some_and(|watched| watched.in_use.contains(&address)),
                healthy: health.verdict.is_none(),
                checked: health.observed.is_some(),
                ailment: health.verdict.or(health.observed.and_then(Result::err)),
                lag: peers.iter().find(|peer| peer.id == address.id()).and_then(|peer| peer.lag),
                address,
            }
        };
        Ok(Replicas {
            copies: pool.map_or(0, |pool| pool.copies),
            pool: pool.into_iter().flat_map(|pool| addresses(pool, id)).map(replica).collect(),
            trace: watched.and_then(|watched| watched.trace.as_deref().cloned()),
        })
    }

    pub(crate) fn slice(&self, pass: u64) -> Slice {
        let slices = monitor::slices(self.pools.watched.len());
        let mut slice =
            Slice { index: pass % slices, slices, groups: Vec::new(), replicas: BTreeMap::new() };
        for &id in
            self.pools.watched.keys().filter(|&&id| monitor::slice_of(id, slices) == pass % slices)
        {
            let Some(held) = self.groups.get(&id) else { continue };
            slice.groups.push((id, held.entries()));
            for address in self.pool_of(&held.group) {
                slice.replicas.entry(address.id()).or_default().insert(address);
            }
        }
        slice
    }

    /// Compares each replica with what this node held when the pass began, so that entries which
    /// are on their way count against nobody.
    pub(crate) fn compare(
        &self,
        slice: &Slice,
        reached: &BTreeSet<IdentityId>,
    ) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        for &(group, entries) in &slice.groups {
            let (Some(held), Some(watched)) =
                (self.groups.get(&group), self.pools.watched.get(&group))
            else {
                continue;
            };
            for replica in self.pool_of(&held.group).iter().map(Address::id) {
                let view = self
                    .links
                    .exchange
                    .view(&self.holdings(), group, replica)?
                    .filter(|_| reached.contains(&replica));
                let holds = view
                    .as_ref()
                    .and_then(|view| view.holding.as_ref())
                    .map_or(0, |holding| holding.entries);
                let found = match view {
                    None => Err(ReplicaFault::Unreachable),
                    Some(_) if holds >= entries => Ok(()),
                    Some(PeerView { rebuff: Some(RefusalReason::OverQuota), .. }) => {
                        Err(ReplicaFault::OverQuota)
                    }
                    Some(PeerView { holding: None, .. }) => Err(ReplicaFault::Refusing),
                    Some(_) if watched.held.get(&replica).is_none_or(|&before| holds > before) => {
                        Ok(())
                    }
                    Some(_) => Err(ReplicaFault::Behind),
                };
                findings.push(Finding {
                    group,
                    replica,
                    lag: entries.saturating_sub(holds),
                    found,
                });
            }
        }
        Ok(findings)
    }

    /// Takes a pass's findings. Returns, in words, each change of health that they cause.
    pub(crate) fn decide(&mut self, slice: &Slice, findings: &[Finding]) -> Vec<String> {
        let (entries, mut decisions): (BTreeMap<_, _>, _) =
            (slice.groups.iter().copied().collect(), Vec::new());
        for &Finding { group, replica, lag, found } in findings {
            let Some(watched) = self.pools.watched.get_mut(&group) else { continue };
            if found != Err(ReplicaFault::Unreachable) {
                watched.held.insert(replica, entries[&group] - lag);
            }
            if watched.health.entry(replica).or_default().observe(found) {
                self.pools.changed.insert(group);
                decisions.push(match found {
                    Ok(()) => format!("{replica} is healthy again for {group}"),
                    Err(ailment) => format!("{replica} is {ailment}, and is replaced for {group}"),
                });
            }
        }
        decisions
    }

    pub(crate) fn keep_trace(&mut self, slice: &Slice, trace: &Arc<Trace>) {
        for (group, _) in &slice.groups {
            self.pools
                .watched
                .entry(*group)
                .and_modify(|watched| watched.trace = Some(trace.clone()));
        }
    }

    /// Chooses afresh the replicas of each group that has changed, and dials exactly those chosen.
    pub(super) fn update_pools(&mut self) {
        let (mut moved, mut to_notify) = (std::mem::take(&mut self.pools.moved), BTreeSet::new());
        for id in std::mem::take(&mut self.pools.changed) {
            let group = self.groups.get(&id).map(|held| &held.group);
            if let Some(group) = group.filter(|group| group.is_member(&self.secrets.id())) {
                let dropped: BTreeMap<IdentityId, &String> =
                    group.dropped_replicas().map(|(id, host)| (*id, host)).collect();
                self.pools
                    .notified
                    .retain(|(of, replica)| *of != id || dropped.contains_key(replica));
                let new = dropped
                    .into_iter()
                    .filter(|(replica, _)| self.pools.notified.insert((id, *replica)));
                to_notify
                    .extend(new.filter_map(|(replica, host)| Address::new(replica, host).ok()));
            }
            let (mut addresses, mut watched) = (
                group.map_or(Vec::new(), |group| self.pool_of(group)),
                self.pools.watched.remove(&id).unwrap_or_default(),
            );
            watched
                .health
                .retain(|replica, _| addresses.iter().any(|address| address.id() == *replica));
            watched.held.retain(|replica, _| watched.health.contains_key(replica));
            let pooled = !addresses.is_empty();
            // A replica keeps a link to every other, which is how members who chose differently meet.
            if let Some(pool) =
                group.filter(|group| !group.is_replica(&self.me())).and_then(Group::pool)
            {
                let usable = |id| addresses.iter().any(|address| address.id() == id);
                let chosen = pool.choose(id, |id| {
                    usable(id)
                        && watched.health.get(&id).is_none_or(|health| health.verdict.is_none())
                });
                addresses.retain(|address| chosen.contains(&address.id()));
            }
            moved |= addresses != watched.in_use;
            if pooled {
                self.pools.watched.insert(id, Watched { in_use: addresses, ..watched });
            }
        }
        for address in to_notify.into_iter().filter(|address| address.id() != self.me()) {
            let _ = self
                .pools
                .diallers
                .as_ref()
                .map(|errands| errands.send(PoolErrand::Notify(address)));
        }
        if let Some(diallers) = self.pools.diallers.clone().filter(|_| moved) {
            let in_use = self.pools.watched.values().flat_map(|watched| &watched.in_use);
            for ticket in
                self.dial_replicas(in_use.map(|address| (address.id(), address.clone())).collect())
            {
                let _ = diallers.send(PoolErrand::Dial(ticket));
            }
        }
    }

    /// The other replicas of a group in which this node has a part.
    fn pool_of(&self, group: &Group) -> Vec<Address> {
        let me = self.me();
        let pool = group.pool().filter(|_| group.welcomes(&me));
        pool.into_iter()
            .flat_map(|pool| addresses(pool, group.id()))
            .filter(|address| address.id() != me)
            .collect()
    }
}

/// In rendezvous order, less any that could never be dialled.
fn addresses(pool: &Pool, group: GroupId) -> impl Iterator<Item = Address> {
    pool.ranked(group).into_iter().filter_map(|(id, host)| Address::new(*id, host).ok())
}
