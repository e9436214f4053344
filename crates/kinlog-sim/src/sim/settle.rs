//! Waiting until nothing is owed and all is delivered.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kinlog::{EntryId, Error, GroupId, IdentityId, Role, Status, seams};

use super::{Sim, SimError};

/// Many times what the default watcher, a dead link and the monitor take together.
const SETTLE_WITHIN: Duration = Duration::from_secs(600);
/// The clock moves only once every task waits, so even this pause lets all that is in flight land.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How things stand on a peer that runs.
struct Sight {
    at: usize,
    id: IdentityId,
    side: usize,
    repair_due: bool,
    groups: BTreeMap<GroupId, Held>,
}

/// How one group stands there.
struct Held {
    name: String,
    status: Status,
    roles: BTreeMap<IdentityId, Role>,
    /// The replicas that it relies on.
    replicas: Vec<IdentityId>,
    entries: BTreeSet<EntryId>,
}

impl Sim {
    /// Lets virtual time pass until nothing is owed and all is delivered: every member is settled
    /// and has the key, members and their replicas hold the same entries, and whoever is out knows.
    ///
    /// Peers that are down do not count, and each side of a partition settles by itself. After ten
    /// virtual minutes it fails, and says what is amiss.
    pub async fn settle(&self) -> Result<(), SimError> {
        let (start, mut pause) = (self.elapsed(), FIRST_PAUSE);
        loop {
            self.pass(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let sights = self.look().await?;
            let Some(reason) = sights.iter().find_map(|sight| sight.amiss(&sights)) else {
                return Ok(());
            };
            if self.elapsed() - start >= SETTLE_WITHIN {
                return Err(SimError::Unsettled { seed: self.seed, waited: SETTLE_WITHIN, reason });
            }
        }
    }

    async fn look(&self) -> Result<Vec<Sight>, Error> {
        let mut sights = Vec::new();
        for (at, machine) in self.world.machines.iter().enumerate() {
            match self.look_at(at).await {
                _ if machine.disk.is_dead() => {}
                Err(Error::Closed) => {}
                sight => sights.push(sight?),
            }
        }
        Ok(sights)
    }

    async fn look_at(&self, at: usize) -> Result<Sight, Error> {
        let (machine, mut groups) = (&self.world.machines[at], BTreeMap::new());
        for group in machine.node.groups().await? {
            let pool = group.replicas().await?.pool;
            let relied_on = pool.iter().filter(|replica| replica.in_use && replica.healthy);
            let held = Held {
                name: group.name().to_owned(),
                status: group.status().await?,
                roles: group.roster().await?.iter().map(|who| (who.id, who.role)).collect(),
                replicas: relied_on.map(|replica| replica.address.id()).collect(),
                entries: BTreeSet::new(),
            };
            groups.insert(group.id(), held);
        }
        for entry in machine.disk.durable_entries(0) {
            groups.entry(entry.group()).and_modify(|held| _ = held.entries.insert(entry.id()));
        }
        let repair_due = seams::next_repair(&machine.node).await?.is_some();
        Ok(Sight { at, id: machine.node.id(), side: self.places[at].side, repair_due, groups })
    }
}

impl Sight {
    /// The first thing that keeps this peer from being settled.
    fn amiss(&self, all: &[Sight]) -> Option<String> {
        let mut seats = self.groups.iter().filter(|(_, held)| held.is_member(self.id));
        let in_a_group = seats.find_map(|(&group, held)| {
            let mut reached = all.iter().filter(|other| other.side == self.side);
            let amiss =
                held.owed().or_else(|| reached.find_map(|other| self.undelivered(group, other)))?;
            Some(format!("in {:?}, peer {} {amiss}", held.name, self.at))
        });
        in_a_group.or_else(|| self.repair_due.then(|| format!("peer {} has a repair due", self.at)))
    }

    fn undelivered(&self, group: GroupId, other: &Sight) -> Option<String> {
        let (ours, theirs, at) = (&self.groups[&group], other.groups.get(&group), other.at);
        if ours.is_member(other.id) || ours.replicas.contains(&other.id) {
            let Some(theirs) = theirs else {
                return Some(format!("has not brought the group to peer {at}"));
            };
            let missing = ours.entries.difference(&theirs.entries).count();
            return (missing > 0).then(|| format!("has {missing} entries that peer {at} lacks"));
        }
        // Those who hold each other to be out go their own ways.
        let unaware = theirs?.is_member(other.id) && theirs?.is_member(self.id);
        unaware.then(|| format!("does not count peer {at} as a member, which has not heard that"))
    }
}

impl Held {
    fn is_member(&self, who: IdentityId) -> bool {
        self.roles.get(&who).is_some_and(|role| *role >= Role::Member)
    }

    fn owed(&self) -> Option<String> {
        match &self.status {
            Status { owed: Some(owed), .. } => Some(format!("sees work owed: {owed:?}")),
            Status { settled: true, has_key: true, .. } => None,
            _ => Some("lacks the preferred key".into()),
        }
    }
}
