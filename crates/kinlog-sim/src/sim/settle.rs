//! Waits until no peer owes a repair and every entry has been delivered.
//!
//! For example, after a deferred exclusion the simulation is not settled until some member's
//! watcher has started a new epoch, every member holds its key, and the excluded peer has heard
//! that it is out.

use std::collections::BTreeMap;
use std::time::Duration;

use kinlog::{EntryInfo, Error, GroupId, IdentityId, Role, Status, seams};

use super::held::Held;
use super::{Sim, SimError};

/// This is many times longer than the default watcher, a dead link's timeout and the replica
/// monitor take together.
const SETTLE_WITHIN: Duration = Duration::from_secs(600);
/// The clock moves only once every task is waiting, so even this short pause delivers all that is
/// in flight.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The state of a running peer at one moment.
struct PeerSnapshot {
    at: usize,
    id: IdentityId,
    side: usize,
    repair_due: bool,
    groups: BTreeMap<GroupId, GroupSnapshot>,
}

/// The state of one group on that peer.
struct GroupSnapshot {
    name: String,
    status: Status,
    roles: BTreeMap<IdentityId, Role>,
    /// The replicas that it relies on.
    replicas: Vec<IdentityId>,
    entries: Held,
    /// If this peer is one of the group's replicas, every entry that it holds.
    replicated: Vec<EntryInfo>,
    /// Whether it keeps a request to join that no member has answered.
    has_request: bool,
    /// The authors for whom it keeps receipts.
    receipts_for: Vec<IdentityId>,
}

impl Sim {
    /// Lets virtual time pass until nothing is owed and all is delivered: every member is settled
    /// and has the key, members and their replicas hold the same entries, and whoever is out knows.
    /// The requests to join and the receipts that a replica keeps are dealt with, by whoever can reach it.
    /// What has expired, been erased or is beyond a peer's `keep` need not be held.
    ///
    /// Peers that are down do not count, and each side of a partition settles by itself. After ten
    /// virtual minutes it fails, and says what is still missing.
    pub async fn settle(&self) -> Result<(), SimError> {
        let start = self.elapsed();
        let mut pause = FIRST_PAUSE;
        loop {
            self.pass(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let snapshots = self.snapshot_all().await?;
            let Some(reason) = snapshots.iter().find_map(|snapshot| snapshot.problem(&snapshots))
            else {
                return Ok(());
            };
            if self.elapsed() - start >= SETTLE_WITHIN {
                return Err(SimError::Unsettled { seed: self.seed, waited: SETTLE_WITHIN, reason });
            }
        }
    }

    async fn snapshot_all(&self) -> Result<Vec<PeerSnapshot>, Error> {
        let mut snapshots = Vec::new();
        for (at, machine) in self.world.machines.iter().enumerate() {
            match self.snapshot(at).await {
                _ if machine.disk.is_dead() => {}
                Err(Error::Closed) => {}
                snapshot => snapshots.push(snapshot?),
            }
        }
        Ok(snapshots)
    }

    async fn snapshot(&self, at: usize) -> Result<PeerSnapshot, Error> {
        let machine = &self.world.machines[at];
        let mut groups = BTreeMap::new();
        let awaiting_admission = seams::awaiting_admission(&machine.node).await?;
        for group in machine.node.groups().await? {
            let pool = group.replicas().await?.pool;
            let relied_on = pool.iter().filter(|replica| replica.in_use && replica.healthy);
            let mut replicated = Vec::new();
            if pool.iter().any(|replica| replica.address.id() == machine.node.id()) {
                let mut pages = group.entries();
                while let Some(page) = pages.next_page().await? {
                    replicated.extend(page);
                }
            }
            let status = group.status().await?;
            let entries = machine.disk.durable_entries(0).into_iter();
            let entries = entries.filter(|entry| entry.group() == group.id());
            let state = GroupSnapshot {
                entries: Held::new(entries, machine.clock(), status.keep),
                name: group.name().to_owned(),
                status,
                roles: group.roster().await?.iter().map(|who| (who.id, who.role)).collect(),
                replicas: relied_on.map(|replica| replica.address.id()).collect(),
                replicated,
                receipts_for: seams::uncollected_receipts(&machine.node, group.id()).await?,
                has_request: awaiting_admission.contains(&group.id()),
            };
            groups.insert(group.id(), state);
        }
        let repair_due = seams::next_repair(&machine.node).await?.is_some();
        Ok(PeerSnapshot {
            at,
            id: machine.node.id(),
            side: self.configs[at].side,
            repair_due,
            groups,
        })
    }
}

impl PeerSnapshot {
    /// The first thing that keeps this peer from being settled.
    fn problem(&self, all: &[PeerSnapshot]) -> Option<String> {
        let in_a_group = self.groups.iter().find_map(|(&group, state)| {
            let mut reached = all.iter().filter(|other| other.side == self.side);
            let problem = match state.is_member(self.id) {
                true => state
                    .owed()
                    .or_else(|| reached.find_map(|other| self.undelivered(group, other)))?,
                false => reached.find_map(|other| self.undelivered_by_outsider(group, other))?,
            };
            Some(format!("in {:?}, peer {} {problem}", state.name, self.at))
        });
        in_a_group.or_else(|| self.repair_due.then(|| format!("peer {} has a repair due", self.at)))
    }

    /// Describes what this peer still has to deliver to `other` in a group, if anything.
    fn undelivered(&self, group: GroupId, other: &PeerSnapshot) -> Option<String> {
        let ours = &self.groups[&group];
        let theirs = other.groups.get(&group);
        let at = other.at;
        if ours.is_member(other.id) || ours.replicas.contains(&other.id) {
            let Some(theirs) = theirs else {
                return Some(format!("has not brought the group to peer {at}"));
            };
            let missing = ours.entries.due_to(&theirs.entries).len();
            return (missing > 0).then(|| format!("has {missing} entries that peer {at} lacks"));
        }
        // Two peers that have excluded each other have nothing to deliver.
        let unaware = theirs?.is_member(other.id) && theirs?.is_member(self.id);
        unaware.then(|| format!("does not count peer {at} as a member, which has not heard that"))
    }

    /// As [`PeerSnapshot::undelivered`], for a replica or a former member, which may be the only
    /// running peer that has some news. A member does not take all that such a peer holds.
    fn undelivered_by_outsider(&self, group: GroupId, other: &PeerSnapshot) -> Option<String> {
        let ours = &self.groups[&group];
        let at = other.at;
        let is_replica = !ours.replicated.is_empty();
        let Some(theirs) = other.groups.get(&group) else {
            let is_due = is_replica && ours.is_member(other.id);
            return is_due.then(|| format!("has not brought the group to peer {at}"));
        };
        if !ours.is_member(other.id) {
            let is_out = is_replica && ours.roles.contains_key(&other.id);
            let unaware =
                is_out && theirs.is_member(other.id) && theirs.replicas.contains(&self.id);
            return unaware.then(|| format!("has not told peer {at} that it is out"));
        }
        if ours.roles.contains_key(&self.id) && theirs.is_member(self.id) {
            return Some(format!("is out of the group, and peer {at} has not heard that"));
        }
        if ours.has_request && theirs.replicas.contains(&self.id) {
            return Some(format!("has a request to join that peer {at} has not answered"));
        }
        if ours.receipts_for.contains(&other.id) && theirs.replicas.contains(&self.id) {
            return Some(format!("has a receipt that peer {at} has not collected"));
        }
        let is_admitted = |entry: &&EntryInfo| {
            theirs.is_member(entry.author) || (entry.messages > 0 && !entry.void)
        };
        let due = ours.entries.due_to(&theirs.entries);
        let lacked = ours.replicated.iter().filter(|entry| due.contains(&entry.id));
        let missing = lacked.filter(is_admitted).count();
        (missing > 0).then(|| format!("has {missing} entries that peer {at} lacks"))
    }
}

impl GroupSnapshot {
    fn is_member(&self, who: IdentityId) -> bool {
        self.roles.get(&who).is_some_and(|role| *role > Role::Former)
    }

    fn owed(&self) -> Option<String> {
        match &self.status {
            Status { owed: Some(owed), .. } => Some(format!("sees work owed: {owed:?}")),
            Status { settled: true, has_key: true, .. } => None,
            _ => Some("lacks the preferred key".into()),
        }
    }
}
