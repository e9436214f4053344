//! Chooses the replicas of each group, and keeps what the monitor has found of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinlog_core::entry::Pool;
use kinlog_core::monitor::{self, Health, ReplicaFault};
use kinlog_core::sync::RefusalReason;
use kinlog_core::{Group, GroupId, IdentityId};

use super::pass::{Finding, HealthChange, Pass, judge};
use crate::engine::db::Db;
use crate::engine::peers::Peers;
use crate::types::{Address, Error, Metrics, Peer, Replica, Replicas, Trace};

/// The pools of the groups in which this node is a member or a replica.
#[derive(Default)]
pub(crate) struct Pools {
    auto_dial: bool,
    by_group: BTreeMap<GroupId, PoolState>,
    /// Whether the replicas that are being dialled may not be those in use.
    dials_are_stale: bool,
    /// The replicas that pools have dropped, and that have been visited since the node started.
    visited: BTreeSet<(GroupId, IdentityId)>,
}

#[derive(Default)]
struct PoolState {
    in_use: Vec<Address>,
    health: BTreeMap<IdentityId, Health>,
    /// How many entries each replica held at the last pass that reached it.
    entries_held: BTreeMap<IdentityId, u64>,
    trace: Option<Arc<Trace>>,
}

impl Pools {
    /// Without `auto_dial`, replicas are chosen but never dialled or visited.
    pub(crate) fn new(auto_dial: bool) -> Self {
        Self { auto_dial, ..Self::default() }
    }

    /// Follows changes in the membership of some groups, which includes their pools. Returns the replicas
    /// that a pool has dropped and that should now be visited once, so that they learn of it.
    pub(crate) fn handle_membership(&mut self, db: &Db, groups: &[GroupId]) -> BTreeSet<Address> {
        let mut to_visit = BTreeSet::new();
        for &id in groups {
            self.choose(db, id);
            if self.auto_dial {
                to_visit.extend(self.newly_dropped(db, id));
            }
        }
        to_visit
    }

    /// The application has stopped a dialler, which may have been one that a pool needs.
    pub(crate) fn handle_disconnect(&mut self) {
        self.dials_are_stale = true;
    }

    /// A replica that did not answer on the old network gets a fresh start.
    pub(crate) fn handle_network_change(&mut self, db: &Db) {
        for id in Vec::from_iter(self.by_group.keys().copied()) {
            self.by_group.entry(id).and_modify(|pool| pool.health.retain(|_, it| !is_silent(it)));
            self.choose(db, id);
        }
    }

    /// Whether the monitor has anything to look at.
    pub(crate) fn is_empty(&self) -> bool {
        self.by_group.is_empty()
    }

    /// Whether every replica has been checked, and none is on its way to another verdict.
    pub(crate) fn is_steady(&self) -> bool {
        let agrees =
            |it: &Health| it.observed.map(|found| found.is_ok()) == Some(it.verdict.is_none());
        self.by_group
            .values()
            .all(|pool| !pool.health.is_empty() && pool.health.values().all(agrees))
    }

    /// The replicas that should be dialled, if they may have changed since this last returned any.
    pub(crate) fn poll_dials(&mut self) -> Option<BTreeMap<IdentityId, Address>> {
        let in_use = self.by_group.values().flat_map(|pool| &pool.in_use);
        (std::mem::take(&mut self.dials_are_stale) && self.auto_dial)
            .then(|| in_use.map(|address| (address.id(), address.clone())).collect())
    }

    /// Selects the groups and replicas of the pass with this number.
    pub(crate) fn begin_pass(&self, db: &Db, number: u64) -> Pass {
        let slices = monitor::slices(self.by_group.len());
        let slice = number % slices;
        let mut pass = Pass { slice, slices, ..Pass::default() };
        let ids = self.by_group.keys().filter(|&&id| monitor::slice_of(id, slices) == slice);
        for group in ids.filter_map(|&id| db.find(id)) {
            pass.groups.insert(group.id(), group.entry_count());
            for address in other_replicas(&group, db.me()) {
                let health = self.by_group[&group.id()].health.get(&address.id());
                if health.is_some_and(|health| health.verdict.is_some() && is_silent(health)) {
                    pass.silent.insert(address.id());
                }
                pass.replicas.entry(address.id()).or_default().insert(address);
            }
        }
        pass
    }

    /// Judges each replica of a pass, of which only those `reached` have answered. It is compared with
    /// what this node held when the pass began, so that entries on their way count against nobody.
    pub(crate) fn compare(
        &self,
        db: &Db,
        peers: &Peers,
        pass: &Pass,
        reached: &BTreeSet<IdentityId>,
    ) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        for (&id, &expected) in &pass.groups {
            let Some((group, pool)) = db.find(id).zip(self.by_group.get(&id)) else { continue };
            for replica in other_replicas(&group, db.me()).iter().map(Address::id) {
                let view = peers.view(db, id, replica)?.filter(|_| reached.contains(&replica));
                let (lag, fault) = judge(view, expected, pool.entries_held.get(&replica).copied());
                findings.push(Finding { group: id, replica, lag, fault });
            }
        }
        Ok(findings)
    }

    /// Takes the findings of a pass, and chooses again wherever a replica's health has changed.
    pub(crate) fn decide(
        &mut self,
        db: &Db,
        pass: &Pass,
        findings: &[Finding],
    ) -> Vec<HealthChange> {
        let mut changes = Vec::new();
        for &finding in findings {
            let Finding { group, replica, lag, fault } = finding;
            let Some(pool) = self.by_group.get_mut(&group) else { continue };
            if fault != Some(ReplicaFault::Unreachable) {
                pool.entries_held.insert(replica, pass.groups[&group] - lag);
            }
            if pool.health.entry(replica).or_default().observe(fault.map_or(Ok(()), Err)) {
                changes.push(HealthChange(finding));
            }
        }
        let changed: BTreeSet<GroupId> = changes.iter().map(|change| change.0.group).collect();
        changed.into_iter().for_each(|group| self.choose(db, group));
        changes
    }

    /// Keeps a pass's trace as the latest of each of its groups.
    pub(crate) fn keep_trace(&mut self, pass: &Pass, trace: &Arc<Trace>) {
        for &group in pass.groups.keys() {
            self.by_group.entry(group).and_modify(|pool| pool.trace = Some(trace.clone()));
        }
    }

    /// A group's pool for the application, given the group's peers.
    pub(crate) fn describe(&self, group: &Group, me: IdentityId, peers: &[Peer]) -> Replicas {
        let state = self.by_group.get(&group.id());
        let describe = |address: Address| {
            let health = state.and_then(|state| state.health.get(&address.id()));
            let health = health.copied().unwrap_or_default();
            let peer = peers.iter().find(|peer| peer.id == address.id());
            let refusal = peer.and_then(stated_fault);
            let fault = refusal.or(health.verdict).or(health.observed.and_then(Result::err));
            Replica {
                in_use: address.id() == me
                    || state.is_some_and(|state| state.in_use.contains(&address)),
                healthy: refusal.is_none() && !is_unhealthy(&health),
                checked: health.observed.is_some(),
                fault,
                ailment: fault,
                lag: peer.and_then(|peer| peer.lag),
                address,
            }
        };
        let pool = group.pool();
        Replicas {
            copies: pool.map_or(0, |pool| pool.copies),
            pool: pool
                .into_iter()
                .flat_map(|pool| ranked(pool, group.id()))
                .map(describe)
                .collect(),
            trace: state.and_then(|state| state.trace.as_deref().cloned()),
        }
    }

    /// Fills in the figures about replicas.
    pub(crate) fn report(&self, metrics: &mut Metrics) {
        let all = self.by_group.values().flat_map(|pool| &pool.health);
        let unhealthy = all.filter(|(_, health)| is_unhealthy(health)).map(|(id, _)| *id);
        metrics.unhealthy_replicas = unhealthy.collect::<BTreeSet<_>>().len();
    }

    /// The replicas that a group's pool has dropped, and that this has not returned before.
    fn newly_dropped(&mut self, db: &Db, id: GroupId) -> Vec<Address> {
        let Some(group) = db.find(id).filter(|group| group.is_member(&db.me())) else {
            return Vec::new();
        };
        let dropped: BTreeMap<IdentityId, &String> =
            group.dropped_replicas().map(|(replica, host)| (*replica, host)).collect();
        self.visited.retain(|(of, replica)| *of != id || dropped.contains_key(replica));
        let new = dropped.into_iter().filter(|(replica, _)| self.visited.insert((id, *replica)));
        let others = new.filter(|(replica, _)| *replica != db.me());
        others.filter_map(|(replica, host)| Address::new(replica, host).ok()).collect()
    }

    /// Chooses the replicas that this node uses for a group.
    fn choose(&mut self, db: &Db, id: GroupId) {
        let group = db.find(id);
        let mut replicas = group.map_or(Vec::new(), |group| other_replicas(&group, db.me()));
        let has_pool = !replicas.is_empty();
        let in_pool = |id: IdentityId| replicas.iter().any(|address| address.id() == id);
        let mut state = self.by_group.remove(&id).unwrap_or_default();
        state.health.retain(|&replica, _| in_pool(replica));
        state.entries_held.retain(|replica, _| state.health.contains_key(replica));

        // A replica dials every other one, so members who have chosen differently still meet.
        let member = group.filter(|group| !group.is_replica(&db.me()));
        if let Some(pool) = member.and_then(|group| group.rules().pool()) {
            let is_healthy =
                |id| state.health.get(&id).is_none_or(|health| health.verdict.is_none());
            let chosen = pool.choose(id, |replica| in_pool(replica) && is_healthy(replica));
            replicas.retain(|address| chosen.contains(&address.id()));
        }
        self.dials_are_stale |= replicas != state.in_use;
        if has_pool {
            self.by_group.insert(id, PoolState { in_use: replicas, ..state });
        }
    }
}

/// A replica that does not answer, or is slow, gets the benefit of the doubt for a few passes. One that has
/// said no does not.
fn is_unhealthy(health: &Health) -> bool {
    let said_no =
        matches!(health.observed, Some(Err(ReplicaFault::Refusing | ReplicaFault::OverQuota)));
    said_no || health.verdict.is_some()
}

/// Whether a replica did not answer in the last pass.
fn is_silent(health: &Health) -> bool {
    health.observed == Some(Err(ReplicaFault::Unreachable))
}

/// What is wrong with a replica by its own last word, which needs no monitor.
fn stated_fault(replica: &Peer) -> Option<ReplicaFault> {
    match replica.refusal.as_ref()? {
        RefusalReason::NotShared => Some(ReplicaFault::Refusing),
        RefusalReason::OverQuota if replica.lag != Some(0) => Some(ReplicaFault::OverQuota),
        _ => None,
    }
}

/// The replicas of a group besides this node. There are none unless this node is a member or a replica.
fn other_replicas(group: &Group, me: IdentityId) -> Vec<Address> {
    let pool = group.pool().filter(|_| group.is_member_or_replica(&me));
    let all = pool.into_iter().flat_map(|pool| ranked(pool, group.id()));
    all.filter(|address| address.id() != me).collect()
}

/// A pool's addresses in the order in which members prefer them, without any that cannot be dialled.
fn ranked(pool: &Pool, group: GroupId) -> impl Iterator<Item = Address> {
    pool.ranked(group).into_iter().filter_map(|(id, host)| Address::new(*id, host).ok())
}
