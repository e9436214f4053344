//! Counts what an operator needs to see.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Engine;
use crate::{Error, Heights, Metrics};

impl Engine {
    pub(crate) fn metrics(&self) -> Result<Metrics, Error> {
        let ages = self.unsettled_since.values().map(|&since| self.now - since);
        let mut metrics = Metrics {
            groups: self.groups.len(),
            unsettled_groups: self.unsettled_since.len(),
            oldest_unsettled: ages.max().unwrap_or_default(),
            unhealthy_replicas: self.pools.unhealthy(),
            replicated_bytes: self.replicated_bytes(),
            over_quota: self.quota.full,
            waiting_entries: self.inboxes.values().map(|inbox| inbox.len()).sum(),
            peers: BTreeMap::new(),
            ..self.counters.clone()
        };
        for &state in self.links.states.values() {
            *metrics.peers.entry(state).or_default() += 1;
        }
        for (&id, held) in &self.groups {
            let linked = self.links.exchange.peers(&self.holdings(), id)?.into_iter();
            let least = linked.filter_map(|(_, _, view)| Some(view?.holding?.entries)).min();
            metrics.greatest_lag = metrics
                .greatest_lag
                .max(least.map_or(0, |least| held.entries().saturating_sub(least)));
        }
        Ok(metrics)
    }

    pub(crate) fn heights(&self) -> Vec<Heights> {
        let heights = |(&group, held): (_, &super::Held)| Heights {
            group,
            membership: held.membership.len() as u64,
            messages: held.message_entries,
        };
        self.groups.iter().map(heights).collect()
    }

    /// Makes what is staged durable. The real clock is read for the operator alone.
    pub(super) fn commit(&mut self) -> Result<(), Error> {
        if self.store.staged_bytes() == 0 {
            return Ok(self.store.commit()?);
        }
        let (start, outcome) = (Instant::now(), self.store.commit());
        self.counters.disk_syncs += 1;
        self.counters.disk_sync_time += start.elapsed();
        Ok(outcome?)
    }

    /// Notes when a group in which this node has a part was first seen to be unsettled.
    pub(super) fn time_unsettled(&mut self, id: kinlog_core::GroupId) {
        let me = self.me();
        let concerned = self.groups.get(&id).filter(|held| held.group.welcomes(&me));
        if concerned.is_some_and(|held| !held.outlook.settled && held.group.member_count() > 0) {
            self.unsettled_since.entry(id).or_insert(self.now);
        } else {
            self.unsettled_since.remove(&id);
        }
    }
}
